"""Sensors for mechanical systems: a sum of curves with a sharp step at zero speed.

Newton's law for a sampled position z, with the speed d[t] = z[t] - z[t-1], is

    z[t] = z[t-1] + friction(d[t-1]) + spring(z[t-1]) + lines or curves of u and y

A sum of curves of plain samples cannot hold it, since dry friction jumps where the difference of
two samples is 0. The speed may also be z itself, or be measured, or be the difference of a measured
position, as when z is a force.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.ndimage import gaussian_filter1d

from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.sensors.hyperparameters import Hyperparameters, Motion
from mobydic.control.sensors.search_space import SensorSearchSpace
from mobydic.control.sensors.segments import Segments
from mobydic.control.sensors.signals import (
    OUTWARD,
    Combination,
    Regressor,
    Tap,
    delayed,
    difference,
    summands_of,
)
from mobydic.simplicial import Basis, Grid, PWASFunction

# The domain reaches past the data by these shares of a range, on each side. That is further than
# other sensors', since the curves go on as straight lines, and a free mass can travel anywhere.
MARGIN, TRAVEL_MARGIN = 2.0, 8.0
SMOOTHING_WIDTHS = (0, 1, 2, 4, 8, 16, 32)  # in samples: standard deviations of a Gaussian filter
SMOOTHING_GAIN = 2.0  # the factor in free-run error for which a wider filter is worth its bias
FILTER_REACH = 3  # in those widths
STEP_CLEARANCE = 2.0  # in half-widths of the step: no other knot lies nearer to zero speed
STEP_PRICE = 1e-6  # of the step's height beside a kink. It settles a step that no row crosses
FEWEST_SHARE = 0.25  # of the scored rows: a filter that leaves fewer is too wide
LEAST_INERTIA = 0.1  # the share of a speed that is taken to outlast a sample, at least
LEAST_FRICTION = 0.05  # of a speed's RMS change in a sample, so that a step has some width
RANK_TOLERANCE = 1e-10  # singular values below this share are the terms' interchangeable levels


class MechanicalForm(NamedTuple):
    """The curves of a mechanical sensor, and how they are fitted one step ahead."""

    taps: tuple[Regressor, ...]
    basis: Basis
    """A curve for each tap."""
    penalty: FloatArray
    """The roughness, as vertices x vertices."""
    incremental: bool
    """Whether the curves give the change of z."""
    smoothing: int
    """The width of the filter on the signals of the one-step fit."""


class Forces(NamedTuple):
    """A first estimate of what each force adds to a speed in one sample."""

    slopes: FloatArray
    """For each tap."""
    constant: float
    friction: float
    """What dry friction takes away. A step of this half-width stops a mass without chatter."""


def regressors_of(hyper: Hyperparameters, space: SensorSearchSpace) -> tuple[Regressor, ...]:
    """Return the samples in the windows. Those of a position become its newest and differences."""
    motion, signals = hyper.motion, space.signals
    assert motion
    taps: list[Regressor] = []
    for tap in space.taps(hyper.windows):
        signal, is_newest = tap.signal, tap.lag == space.newest[tap.signal]
        is_z = signal >= signals.measured
        if signal in space.constant:
            continue
        if motion.of_position and signals.kinds[signal] == motion.kind:
            if not is_newest:
                taps.append(difference(signal, tap.lag - 1))
            elif motion.spring or not is_z:
                taps.append(tap)
        elif is_z or not (motion.delayed and tap.lag == 0 and space.lengths[signal] is None):
            taps.append(tap)
    return tuple(taps)


def mechanical_form(
    hyper: Hyperparameters, space: SensorSearchSpace, segments: Segments, smoothing: int
) -> MechanicalForm | None:
    """Place the knots by the smoothed signals. None if too few rows are left to do so."""
    motion, taps = hyper.motion, regressors_of(hyper, space)
    assert motion
    points, z = _one_step_rows(segments, taps, motion.is_incremental, smoothing)
    changes = np.diff(points, axis=0)
    complete = segments.scored[1:] & ~np.isnan(changes).any(axis=1)
    if not taps or complete.sum() < FEWEST_SHARE * segments.scored.sum():
        return None
    # With no feedback, a step need only be as sharp as the sampling can show.
    is_speed = [_is_speed(tap, motion, space) for tap in taps]
    usual = np.sqrt(np.mean(changes[complete] ** 2, axis=0)) * is_speed
    steps, read, rests = motion.step * usual, list(taps), np.zeros(len(taps))
    for column in np.flatnonzero(steps).tolist():
        if (output := taps[column].signal - segments.measured) >= 0:
            forces = _forces(points[1:][complete], z[1:][complete, output], column, usual[column])
            steps[column] = motion.step * forces.friction
            if motion.lookahead:
                read[column] = _speed_ahead(taps, column, motion.lookahead * forces.slopes)
                rests[column] = -motion.lookahead * forces.constant
    cells = [hyper.intervals if _is_curved(tap, taps, hyper, space) else 1 for tap in taps]
    raw, domain = delayed(segments.interpolated, read), space.domain_with(MARGIN)
    grids, penalties = [], []
    for column, (tap, rest) in enumerate(zip(read, rests, strict=True)):
        if isinstance(tap, Tap):
            box, ends = space.box[:, tap.signal], domain[:, tap.signal]
        else:
            own = np.concatenate([raw[span, column] for span in segments.spans]) - rest
            box = np.array([own.min(), own.max()])
            ends = (1 + 2 * MARGIN) * np.abs(box).max() * OUTWARD[:, 0]
        if box[0] == box[1]:
            return None
        knots, penalty = _curve(box, ends, cells[column], steps[column])
        grids.append(Grid([knots + rest]))
        penalties.append(penalty)
    basis, penalty = Basis.of(*grids), linalg.block_diag(*penalties)
    return MechanicalForm(tuple(read), basis, penalty, motion.is_incremental, smoothing)


def fit_one_step(
    form: MechanicalForm, segments: Segments, rows: BoolArray, lam: float
) -> tuple[PWASFunction, FloatArray]:
    """Minimise MSE + lam * roughness one step ahead. Return the curves, and each estimate's MSE.

    Noise in a position swamps its differences and biases such a fit. So all signals pass through
    one zero-phase filter first, which keeps a linear relation between them as it is.
    """
    points, z = _one_step_rows(segments, form.taps, form.incremental, form.smoothing)
    complete = segments.scored & ~np.isnan(points).any(axis=1)
    usable = complete & rows if (complete & rows).any() else complete
    design, z = form.basis.matrix(points[usable]).toarray(), z[usable]
    sizes, directions = linalg.eigh(form.penalty)
    root = np.sqrt(lam * len(z) * np.maximum(sizes, 0))[:, None] * directions.T
    padded = np.pad(z, ((0, len(root)), (0, 0)))
    weights = linalg.lstsq(np.vstack([design, root]), padded, RANK_TOLERANCE)[0]
    return PWASFunction(form.basis, weights), np.mean((design @ weights - z) ** 2, axis=0)


def limits_of(motion: Motion, space: SensorSearchSpace) -> FloatArray:
    """Return the least over the greatest estimates."""
    return space.limits_within(space.domain_with(TRAVEL_MARGIN if motion.is_free else MARGIN))


def _forces(points: FloatArray, target: FloatArray, column: int, usual: float) -> Forces:
    """Fit `target` (rows) by a plane through `points` (rows x taps) and the sign of one column.

    That column is a speed, and `usual` is its RMS change in a sample.
    """
    design = np.column_stack([points, np.clip(points[:, column] / usual, -1, 1)])
    means, scales = design.mean(axis=0), design.std(axis=0)
    scales[scales == 0] = 1
    slopes = linalg.lstsq((design - means) / scales, target, RANK_TOLERANCE)[0] / scales
    kept = max(slopes[column], LEAST_INERTIA)
    friction = max(-slopes[-1] / kept, LEAST_FRICTION * usual)
    return Forces(slopes[:-1] / kept, (target.mean() - slopes @ means) / kept, friction)


def _speed_ahead(taps: tuple[Regressor, ...], column: int, slopes: FloatArray) -> Regressor:
    """Return the speed in a column, plus what the other signals add to it with these slopes.

    This treats friction implicitly, as time-stepping methods for contact do. A step in the old
    speed acts late at each reversal, and lets a mass creep that should stick.

    A fit cannot tell a smooth signal's lags apart, so their total goes evenly to the newest two.
    """
    speed, added = taps[column], summands_of(taps[column])[1:]
    for signal in sorted({tap.signal for tap in taps}):
        own = {
            k: tap for k, tap in enumerate(taps) if tap.signal == signal and isinstance(tap, Tap)
        }
        if column not in own:
            newest = list(own.values())[:2]
            added += [(tap, float(slopes[list(own)].sum()) / len(newest)) for tap in newest]
    return Combination(speed.signal, speed.lag, tuple(added)) if added else speed


def _is_speed(tap: Regressor, motion: Motion, space: SensorSearchSpace) -> bool:
    is_newest = tap.lag == space.newest[tap.signal]
    is_own_kind = space.signals.kinds[tap.signal] == motion.kind
    return is_newest and is_own_kind and isinstance(tap, Combination) == motion.of_position


def _is_curved(
    tap: Regressor, taps: tuple[Regressor, ...], hyper: Hyperparameters, space: SensorSearchSpace
) -> bool:
    motion, kind = hyper.motion, space.signals.kinds[tap.signal]
    assert motion
    if motion.is_incremental and kind == motion.kind and isinstance(tap, Tap):
        return motion.spring == "curve"
    newest = min(each.lag for each in taps if each.signal == tap.signal)
    return tap.lag - newest < hyper.curved[kind]


def _curve(
    box: FloatArray, ends: FloatArray, cells: int, step: float
) -> tuple[FloatArray, FloatArray]:
    """Return a curve's knots and its penalty: the squared changes of slope from cell to cell.

    The cells are even over the data's `box`, and the outer two reach to the domain's `ends`.
    One more, from -`step` to `step`, holds the jump at zero. The penalty passes over it.
    """
    inner, clearance = np.linspace(box[0], box[1], cells + 1)[1:-1], STEP_CLEARANCE * step
    has_step = step > 0 and box[0] < step and -step < box[1]
    has_step = has_step and ends[0] < -clearance and clearance < ends[1]
    if has_step:
        inner = np.sort(np.append(inner[np.abs(inner) > clearance], [-step, step]))
    knots = np.concatenate([ends[:1], inner, ends[1:]])
    rises = np.diff(np.eye(len(knots)), axis=0)
    slopes = rises * np.ptp(box) / np.diff(knots)[:, None]
    is_step = (knots[:-1] == -step) & has_step
    kinks = np.diff(slopes[~is_step], axis=0)
    return knots, cells * kinks.T @ kinks + STEP_PRICE * rises[is_step].T @ rises[is_step]


def _one_step_rows(
    segments: Segments, taps: tuple[Regressor, ...], incremental: bool, smoothing: int
) -> tuple[FloatArray, FloatArray]:
    """Return the smoothed regressors (rows x taps), and z or its change (rows x estimates).

    The regressors are NaN in the rows that the filter or a lag leaves incomplete.
    """
    values = _smoothed(segments, smoothing)
    points, z = delayed(values, taps), values[:, segments.measured :]
    if incremental:
        z = np.diff(z, axis=0, prepend=np.nan)
    points[np.isnan(z).any(axis=1)] = np.nan
    return points, z


def _smoothed(segments: Segments, width: int) -> FloatArray:
    """Return the filtered signals, with NaN wherever the filter would reach out of a segment."""
    values = np.full(segments.values.shape, np.nan)
    for span in segments.spans:
        rows = slice(span.start - segments.depth, span.stop)
        values[rows] = segments.interpolated[rows]
        if width:
            values[rows] = gaussian_filter1d(
                values[rows], width, axis=0, mode="constant", cval=np.nan, truncate=FILTER_REACH
            )
    return values
