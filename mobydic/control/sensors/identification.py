"""`mobydic.identify`: from recordings to a virtual sensor."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, flag, number, whole_number
from mobydic.constraints import Constraint
from mobydic.control.sensors.assessment import assess
from mobydic.control.sensors.course import Course, Path
from mobydic.control.sensors.glitches import find_glitches
from mobydic.control.sensors.recordings import is_vector, read_recordings
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.results import Identification
from mobydic.control.sensors.search import EFFORT, WINDOWS, Search
from mobydic.control.sensors.sensor import VirtualSensor
from mobydic.control.sensors.signals import Signals, depth_of
from mobydic.control.sensors.training import MOST_REFINED, STEPS, Trainer, Trial
from mobydic.control.sensors.wishes import Wishes
from mobydic.errors import InputError
from mobydic.progress import progress
from mobydic.threads import blas_threads_for

SEARCH_ROWS, ASSESSED_ROWS, FINAL_ROWS = 2**14, 2**17, 2**18
FINAL_EFFORT = 8.0  # estimated seconds
FOUND = 0.25  # a useful error after a cold start, against the standard deviation of z
SHOWS = 0.5  # the most of that deviation which a plane through the present samples may leave
LONG_ENOUGH = 100  # steps in which to forget a start

Trainers = Callable[[int, int, bool], Trainer]


def identify(
    u: Any,
    y: Any,
    z: Any,
    *,
    windows: Any = None,
    structure: str | Sequence[Sequence[str | int] | str | int] | None = None,
    grid: Any = None,
    lam: float | None = None,
    domain: Any = None,
    constraints: Constraint | Sequence[Constraint] | None = None,
    current: bool = True,
    refine: bool | None = None,
    cold_start: bool | None = None,
    max_weights: int = 2000,
) -> VirtualSensor:
    """Fit a sensor that estimates z from recent u and y, and from its own past estimates.

    Whatever is left as None is chosen by the free-run error on held-out blocks of the data.
    The sensor's `identification` holds a separate estimate of its error on a new recording.

    Args:
        u: The inputs, with a row a sample: an array or a data frame, or a list of recordings.
            NaN marks a gap. No lag reaches across a gap or from one recording into another.
        y: The measured outputs, likewise. Either u or y may be None.
        z: The signals to estimate, likewise. A lone wild value that u and y do not explain
            counts as a gap.
        windows: How many samples of u, y and z are read, as `(mu, my, mz)` or by those keys.
            Each is a length, one a signal, or None.
        structure: "linear", "additive" (a curve a regressor), "per-lag" (a table a lag), "full"
            (one table), or groups of regressors such as `[("u[t]", "z[t-1]"), "u[t-1]"]`.
        grid: One count of even intervals, or a count or knots for each signal.
        lam: The smoothness of the one-step fit: a number, as in `fit`.
        domain: Minima over maxima with a column a signal, or `{name: (low, high)}`.
        constraints: As in `fit`, on regressors such as "u[t]". `Bounds` saturate the estimate.
        current: Whether the estimate of z[t] may read u[t] and y[t].
        refine: Whether the weights are refined on the free-run error.
        cold_start: Whether the sensor must find z with no start value. By default it must,
            unless the data do not allow that.
        max_weights: A cap on the sensor's size.
    """
    signals, recordings = read_recordings(u, y, z)
    if not signals.measured:
        raise InputError("u and y are both missing, so there is nothing to estimate z from")
    current = flag(current, "current")
    refine = None if refine is None else flag(refine, "refine")
    cold = None if cold_start is None else flag(cold_start, "cold_start")
    lam = None if lam is None else number(lam, "lam", least=0)
    room = whole_number(max_weights, "max_weights", least=2 * len(signals.z))

    def train() -> tuple[Recurrence, Identification]:
        box, level = _extent(signals, recordings)
        wishes = Wishes(signals, box, windows, structure, grid, domain, constraints, current)
        return _trained(recordings, wishes, level, room, lam, refine, cold)

    model, found = train()
    glitches = find_glitches(model, recordings)
    if any(marks.any() for marks in glitches):
        for values, marks in zip(recordings, glitches, strict=True):
            values[:, signals.measured :][marks] = np.nan
        model, found = train()
        rows = [np.flatnonzero(marks.any(axis=1)).tolist() for marks in glitches]
        found = found._replace(glitches=tuple((k, t) for k, own in enumerate(rows) for t in own))
    weights = model.function.weights
    function = replace(
        model.function,
        weights=weights[:, 0] if is_vector(z) else weights,
        input_names=model.regressors,
        output_names=signals.z,
    )
    return VirtualSensor(function, signals, model.taps, model.level, model.limits, found)


def _trained(
    recordings: list[FloatArray],
    wishes: Wishes,
    level: FloatArray,
    room: int,
    lam: float | None,
    refine: bool | None,
    cold: bool | None,
) -> tuple[Recurrence, Identification]:
    """Search for the best design, train it on all the data, and estimate its error."""
    signals = wishes.signals
    path = Path.of(recordings, signals)

    def course(depth: int, rows: int, cold: bool, length: int | None = None) -> Course:
        start = level[signals.measured :] if cold else None
        return Course.of(path, max(depth, 1), rows, start, length)

    def trainer(depth: int, rows: int, cold: bool) -> Trainer:
        return Trainer(wishes, course(depth, rows, cold), level, room, lam, refine)

    with blas_threads_for(0), progress("Identifying the sensor", 2 * EFFORT) as report:
        search, cold = _started(trainer, wishes, _longest_window(path.pieces), cold, report)
        search.complete()
        if (best := search.best) is None:
            raise InputError(
                f"No such sensor fits in max_weights={room} and has complete rows to train on. "
                "Give shorter windows, a coarser grid, smaller groups or more data"
            )
        model, refined = _final(trainer, search, best, cold)
        depth = search.trainer.course.steps[0].start

        def runs_of(length: int) -> Course:
            return course(depth, ASSESSED_ROWS, cold, min(length, ASSESSED_ROWS // 2))

        rmse, caveats = assess(model, search.ranking, search.trainer, runs_of)
    if refine and model.size > MOST_REFINED:
        raise InputError(f"refine takes at most {MOST_REFINED} weights, not {model.size}")
    family = wishes.family or (best.design.family if any(best.design.curved) else "linear")
    one_step = np.maximum(best.one_step, rmse)
    return model, Identification(
        family, rmse, one_step, refined, cold, len(search.trials), caveats=caveats
    )


def _started(
    trainer: Trainers, wishes: Wishes, longest: int, cold: bool | None, report: Any
) -> tuple[Search, bool]:
    """Try linear sensors. If the best never finds z from a cold start, see whether others do."""
    taps = wishes.taps((0, 0, 0) if wishes.groups else (longest,) * 3)
    if not taps:
        raise InputError("The windows are all 0, so the sensor would read nothing")
    depth = max(depth_of(taps), longest * (None in wishes.lengths and not wishes.groups))

    def lines(cold: bool) -> Search:
        search = Search(trainer(depth, SEARCH_ROWS, cold), longest, report)
        search.try_lines()
        return search

    search = lines(bool(cold))
    if cold is not None or (best := search.best) is None:
        return search, bool(cold)
    chilled = trainer(depth, SEARCH_ROWS, True).course
    if not (_z_shows(chilled) and _keeps_its_offset(search.trainer, best, chilled)):
        return search, False
    other, spread = lines(True), np.nanstd(chilled.targets, axis=0)
    finds = other.best is not None and bool((other.best.rmse < FOUND * spread).all())
    return other if finds else search, finds


def _z_shows(course: Course) -> bool:
    """Tell whether the present u and y say enough about z for a sensor to find it from them."""
    values = course.values[course.scored]
    if len(values) < LONG_ENOUGH:
        return False
    spread = np.where(np.ptp(values, axis=0), values.std(axis=0), 1)
    scaled = (values - values.mean(axis=0)) / spread
    measured, z = np.hsplit(scaled, [course.measured])
    return bool(((z - measured @ np.linalg.lstsq(measured, z)[0]).std(axis=0) < SHOWS).all())


def _keeps_its_offset(warm: Trainer, best: Trial, chilled: Course) -> bool:
    """Tell whether most of a wrong start is left at the ends of the stretches."""
    if len(chilled.values) < LONG_ENOUGH * len(chilled.steps):
        return False
    model = warm.one_step(best.design, best.shape, warm.course.scored)
    if best.refined:
        model = warm.refined(best.design, best.shape, model, warm.course.scored, STEPS)
    apart = np.abs(chilled.run(model) - warm.course.run(model))[:, chilled.measured :]
    ends = np.array([[span.start, span.stop] for span in chilled.steps]) - 1
    before, after = apart[ends].sum(axis=0)
    return bool((after > before / 2).any())


def _final(trainer: Trainers, search: Search, best: Trial, cold: bool) -> tuple[Recurrence, bool]:
    """Train the chosen design on all the rows, or refine it on as many as the effort allows."""
    design, shape, searched = best.design, best.shape, search.trainer
    constraints, depth = searched.wishes.constraints(shape.taps), depth_of(shape.taps)
    whole = trainer(depth, FINAL_ROWS, cold)
    if whole.lam is None:  # more rows need less smoothing
        ratio = min(len(searched.course.values) / len(whole.course.values), 1)
        design = replace(design, stiffness=design.stiffness * ratio)
    start = whole.one_step(design, shape, whole.course.scored, constraints)
    if not best.refined and not (constraints and whole.refine is None):
        return start, False
    share = FINAL_EFFORT / (STEPS * whole.step_seconds(shape))
    some = trainer(depth, max(int(share * len(whole.course.values)), SEARCH_ROWS), cold)
    steps = 2 * STEPS if share > 2 else STEPS
    model = some.refined(design, shape, start, some.course.scored, steps, constraints)
    return (model, True) if whole.cost(model) < whole.cost(start) else (start, False)


def _extent(signals: Signals, recordings: list[FloatArray]) -> tuple[FloatArray, FloatArray]:
    """Return the box around the signals, and their means."""
    values = np.vstack(recordings)
    for signal in np.flatnonzero(np.isnan(values).all(axis=0)):
        raise InputError(f"The signal {signals.names[signal]} has no finite value")
    box = np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
    return box, np.clip(np.nanmean(values, axis=0), *box)


def _longest_window(pieces: list[FloatArray]) -> int:
    """Keep windows short beside a typical piece, and beside the number of rows."""
    lengths = np.array([len(piece) for piece in pieces] or [1])
    most = min(np.average(lengths, weights=lengths) / 4, lengths.sum() / 30)
    return max(window for window in WINDOWS if window <= max(most, 1))
