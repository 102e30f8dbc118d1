"""`mobydic.identify`: from recordings to a virtual sensor.

It reads the recordings, searches for the hyperparameters (`search`), trains the best on all the
rows (`training`, `refinement`), and estimates its error on a new recording (`assessment`). If z
turns out to hold wild values (`glitches`), it does all that once more without them.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, flag, number, whole_number
from mobydic.constraints import Constraint
from mobydic.control.sensors import settings
from mobydic.control.sensors.assessment import assess, runs_away
from mobydic.control.sensors.glitches import find_glitches
from mobydic.control.sensors.recorded_path import RecordedPath
from mobydic.control.sensors.recordings import is_vector, read_recordings
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.results import Identification
from mobydic.control.sensors.search import SensorSearch
from mobydic.control.sensors.search_space import SensorSearchSpace
from mobydic.control.sensors.segments import Segments
from mobydic.control.sensors.sensor import VirtualSensor
from mobydic.control.sensors.signals import Signals, depth_of, standardised
from mobydic.control.sensors.training import SensorTrainer, SensorTrial
from mobydic.errors import InputError
from mobydic.progress import progress, working
from mobydic.threads import one_blas_thread

# When to look for an observer, which finds z with no start value. Errors are shares of z's
# standard deviation.
OBSERVABLE_ERROR = 0.5  # the most that a plane through the present u and y may leave
OBSERVER_ERROR = 0.25  # the most that an observer may have, to be preferred
FORGETTING_STEPS = 100  # a shorter run cannot show whether a sensor forgets a wrong start

PIECE_PER_WINDOW = 4  # a window is at most a quarter of a typical piece, so most rows are scored
ROWS_PER_LAG = 30  # and it needs this many rows for each of its samples

TrainerFactory = Callable[[int, int, bool], SensorTrainer]
"""Gives a trainer for a longest lag, a limit on the rows, and whether runs start cold."""


class Finalist(NamedTuple):
    """A trial's sensor as trained on all the data, and its estimated error on a new recording."""

    trial: SensorTrial
    model: Recurrence
    refined: bool
    rmse: FloatArray
    caveats: tuple[str, ...]


@working("Identifying the sensor")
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
            (one table), "mechanical" (curves with a step at zero speed), or groups of regressors
            such as `[("u[t]", "z[t-1]"), "u[t-1]"]`.
        grid: One count of even intervals, or a count or knots for each signal.
        lam: The smoothness of the one-step fit: a number, as in `fit`.
        domain: Minima over maxima with a column a signal, or `{name: (low, high)}`.
        constraints: As in `fit`, on regressors such as "u[t]". `Bounds` saturate the estimate.
        current: Whether the estimate of z[t] may read u[t] and y[t].
        refine: Whether the weights are refined on the free-run error.
        cold_start: Whether the sensor must find z with no start value. By default it must,
            unless the data do not allow that.
        max_weights: A cap on the sensor's size.

    Example:
        A simulated plant, z[t] = 0.8 z[t-1] + 0.2 u[t]:

        >>> import numpy as np, mobydic
        >>> from scipy.signal import lfilter
        >>> u = np.random.default_rng(0).uniform(-1, 1, 300)
        >>> z = lfilter([0.2], [1, -0.8], u)
        >>> sensor = mobydic.identify(u, None, z)
        >>> sensor.regressors
        ('u[t]', 'z[t-1]')
        >>> sensor.simulate([0.0, 1.0, 1.0], z0=0.0).round(3).tolist()
        [0.0, 0.2, 0.36]
    """
    signals, recordings = read_recordings(u, y, z)
    if not signals.measured:
        raise InputError("u and y are both missing, so there is nothing to estimate z from")
    current = flag(current, "current")
    refine = None if refine is None else flag(refine, "refine")
    cold = None if cold_start is None else flag(cold_start, "cold_start")
    lam = None if lam is None else number(lam, "lam", least=0)
    max_weights = whole_number(max_weights, "max_weights", least=2 * len(signals.z))

    def train() -> tuple[Recurrence, Identification]:
        box, level = _extent(signals, recordings)
        space = SensorSearchSpace(
            signals, box, windows, structure, grid, domain, constraints, current
        )
        return _trained(recordings, space, level, max_weights, lam, refine, cold)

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
        output_names=tuple(f"change of {z}" if model.incremental else z for z in signals.z),
    )
    return VirtualSensor(
        function,
        signals,
        model.taps,
        model.level,
        model.limits,
        found,
        incremental=model.incremental,
    )


def _trained(
    recordings: list[FloatArray],
    space: SensorSearchSpace,
    level: FloatArray,
    max_weights: int,
    lam: float | None,
    refine: bool | None,
    cold: bool | None,
) -> tuple[Recurrence, Identification]:
    """Search for the best hyperparameters, train on all the data, and estimate the error."""
    path = RecordedPath.of(recordings, space.signals)

    def segments(depth: int, rows: int, cold: bool, length: int | None = None) -> Segments:
        start = level[space.signals.measured :] if cold else None
        return Segments.of(path, max(depth, 1), rows, start, length)

    def trainer_for(depth: int, rows: int, cold: bool) -> SensorTrainer:
        return SensorTrainer(space, segments(depth, rows, cold), level, max_weights, lam, refine)

    expected_work = 2 * settings.WORK_BUDGET  # the search may overrun, or start again cold
    with one_blas_thread(), progress("Identifying the sensor", expected_work) as report:
        search, cold = _linear_search(trainer_for, space, _longest_window(path), cold, report)
        search.try_nonlinear()
        if search.best is None:
            raise InputError(
                f"No such sensor fits in max_weights={max_weights} and has complete rows to train "
                "on. Give shorter windows, a coarser grid, smaller groups or more data"
            )

        def segments_of(length: int) -> Segments:
            depth, rows = search.trainer.segments.depth, settings.ASSESSED_ROWS
            return segments(depth, rows, cold, min(length, rows // 2))

        def finished(trial: SensorTrial) -> Finalist:
            model, refined = _final_model(trainer_for, search.trainer, trial, cold)
            if runs_away(model, space.box):
                for other in search.tamer_than(trial):
                    final = _final_model(trainer_for, search.trainer, other, cold)
                    if not runs_away(final[0], space.box):
                        trial, (model, refined) = other, final
                        break
            ranking = search.rivals_of(trial)
            return Finalist(
                trial, model, refined, *assess(model, ranking, search.trainer, segments_of)
            )

        best, model, refined, rmse, caveats = _winner(search, finished)
    if refine and model.size > settings.MAX_REFINED_SIZE:
        raise InputError(
            f"refine takes at most {settings.MAX_REFINED_SIZE} weights, not {model.size}"
        )
    chosen = best.hyperparameters
    family = space.family or ("linear" if chosen.is_linear else chosen.family)
    unrefined_rmse = np.maximum(best.unrefined_rmse, rmse)
    return model, Identification(
        family, rmse, unrefined_rmse, refined, cold, len(search.trials), caveats=caveats
    )


def _winner(search: SensorSearch, finished: Callable[[SensorTrial], Finalist]) -> Finalist:
    """Keep the first finalist, unless a later one has a lower estimated error on a new recording.

    The search's short runs do not show drift, nor a sensor that has learnt a controller. A later
    finalist must win by `FINALIST_GAIN`, except a linear one against a winner that is not
    mechanical: lines are the safer guess beyond the data, so there any gain will do.
    """
    first, *others = search.finalists
    winner = finished(first)
    for trial in others:
        if not trial.hyperparameters.motion and search.is_free_mass(winner.trial, winner.rmse):
            continue
        is_safer = trial.hyperparameters.is_linear and not winner.trial.hyperparameters.motion
        needed = np.log(winner.rmse).mean() - (0 if is_safer else settings.FINALIST_GAIN)
        if np.log(trial.rmse).mean() < needed:  # the estimate is never below the search's figure
            other = finished(trial)
            if np.log(other.rmse).mean() < needed:
                winner = other
    return winner


def _linear_search(
    trainer_for: TrainerFactory,
    space: SensorSearchSpace,
    longest_window: int,
    cold: bool | None,
    report: Callable[[float], object],
) -> tuple[SensorSearch, bool]:
    """Start a search with linear sensors, and return it with whether its runs start cold.

    From true start values the best sensor may be an integrator, which never recovers from a wrong
    one. If so, and z can be observed through u and y, the search is started again cold.
    """
    taps = space.taps((0, 0, 0) if space.groups else (longest_window,) * 3)
    if not taps:
        raise InputError("The windows are all 0, so the sensor would read nothing")
    depth = depth_of(taps)
    if None in space.lengths and not space.groups:
        depth = max(depth, longest_window)

    def started(cold: bool) -> SensorSearch:
        trainer = trainer_for(depth, settings.SEARCH_ROWS, cold)
        search = SensorSearch(trainer, longest_window, report)
        search.try_linear()
        return search

    search = started(bool(cold))
    if cold is not None or (best := search.best) is None:
        return search, bool(cold)
    cold_runs = trainer_for(depth, settings.SEARCH_ROWS, True).segments
    if not (_is_observable(cold_runs) and _keeps_a_wrong_start(search.trainer, best, cold_runs)):
        return search, False
    cold_search, deviation = started(True), np.nanstd(cold_runs.targets, axis=0)
    if cold_search.best and (cold_search.best.rmse < OBSERVER_ERROR * deviation).all():
        return cold_search, True
    return search, False


def _is_observable(segments: Segments) -> bool:
    """Tell whether the present u and y say enough about z for a sensor to find it from them."""
    values = segments.values[segments.scored]
    if len(values) < FORGETTING_STEPS:
        return False
    measured, z = np.hsplit(standardised(values), [segments.measured])
    residuals = z - measured @ np.linalg.lstsq(measured, z)[0]
    return bool((residuals.std(axis=0) < OBSERVABLE_ERROR).all())


def _keeps_a_wrong_start(trainer: SensorTrainer, best: SensorTrial, cold_runs: Segments) -> bool:
    """Tell whether over half of a cold start's error is left at the ends of the segments."""
    if len(cold_runs.values) < FORGETTING_STEPS * len(cold_runs.spans):
        return False
    model = trainer.retrain(best, trainer.segments.scored)
    apart = np.abs(cold_runs.estimates(model) - trainer.segments.estimates(model))
    ends = np.array([[span.start, span.stop] for span in cold_runs.spans]) - 1
    before, after = apart[ends].sum(axis=0)
    return bool((after > before / 2).any())


def _final_model(
    trainer_for: TrainerFactory, searched: SensorTrainer, best: SensorTrial, cold: bool
) -> tuple[Recurrence, bool]:
    """Train the best trial on all the rows, with the constraints, and say whether it was refined.

    Refinement takes as many of the rows as its budget allows.
    """
    hyper, form = best.hyperparameters, best.form
    constraints, depth = searched.space.constraints(form.taps), depth_of(form.taps)
    whole = trainer_for(depth, settings.FINAL_ROWS, cold)
    if whole.lam is None:  # more rows need less smoothing
        ratio = min(len(searched.segments.values) / len(whole.segments.values), 1)
        hyper = replace(hyper, lam_factor=hyper.lam_factor * ratio)
    start = whole.fit_one_step(hyper, form, whole.segments.scored, constraints)
    # The search did not see the constraints, so under them refinement may help after all.
    if not best.refined and not (constraints and whole.refine is None):
        return start, False
    steps = settings.REFINEMENT_STEPS
    affordable_share = settings.FINAL_BUDGET / (steps * whole.step_work(form))
    rows = max(int(affordable_share * len(whole.segments.values)), settings.SEARCH_ROWS)
    if affordable_share > 2:
        steps *= 2
    some = trainer_for(depth, rows, cold)
    model = some.refined(hyper, form, start, some.segments.scored, steps, constraints)
    if whole.training_cost(model) < whole.training_cost(start):
        return model, True
    return start, False


def _extent(signals: Signals, recordings: list[FloatArray]) -> tuple[FloatArray, FloatArray]:
    """Return the box around the signals (2 x signals), and their means."""
    values = np.vstack(recordings)
    if (empty := np.isnan(values).all(axis=0)).any():
        raise InputError(f"The signal {signals.names[empty.argmax()]} has no finite value")
    box = np.array([np.nanmin(values, axis=0), np.nanmax(values, axis=0)])
    return box, np.clip(np.nanmean(values, axis=0), *box)


def _longest_window(path: RecordedPath) -> int:
    """Return the longest of the search's windows that the data support."""
    lengths = path.lengths if path.pieces else np.ones(1)
    typical = np.average(lengths, weights=lengths)
    most = min(typical / PIECE_PER_WINDOW, lengths.sum() / ROWS_PER_LAG)
    return max(window for window in settings.WINDOWS if window <= max(most, 1))
