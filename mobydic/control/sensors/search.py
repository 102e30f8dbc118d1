"""Choose a sensor's hyperparameters by its cross-validated free-run error.

The method is coordinate descent on lists of values, from the best of a few starting points. It
minimises mean(log RMSE) + SIZE_PRICE log(weights), within the budgets of `settings`:

1. Linear sensors with ever longer windows.
2. Sums of curves and per-lag tables as starting points, and a descent from the best.
3. The best sum of curves with a cubic penalty.
4. The terms that `fit` finds by itself, and a descent on their smoothness.
5. Mechanical sensors (`mechanics`), and a descent from the best.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.control.sensors import settings
from mobydic.control.sensors.hyperparameters import SPRINGS, Hyperparameters, Motion
from mobydic.control.sensors.settings import EVERY_LAG, MIN_GAIN, WINDOWS, WORK_BUDGET
from mobydic.control.sensors.signals import KINDS
from mobydic.control.sensors.training import SensorTrainer, SensorTrial

SHORT_WINDOW = 3  # linear sensors up to this window are tried with and without saturation
FEWEST_LINEAR_TRIALS = 5  # a delay can hide the input from the first few windows

Move = Callable[[Hyperparameters, int], Hyperparameters | None]
"""Steps one hyperparameter up (1) or down (-1). It gives None at the end of the list of values."""


@dataclass(eq=False)
class SensorSearch:
    """The search on one trainer's segments."""

    trainer: SensorTrainer
    longest_window: int
    """The limit on the windows that the user left open."""
    report: Callable[[float], object]
    """Called with the work of each trial."""
    trials: dict[Hyperparameters, SensorTrial | None] = field(default_factory=dict)
    """All that were tried, with None for those that could not be trained."""

    @property
    def best(self) -> SensorTrial | None:
        """The best trial so far."""
        return min(filter(None, self.trials.values()), key=_score, default=None)

    @property
    def ranking(self) -> list[SensorTrial]:
        """The trials, from the best to the worst."""
        return sorted(filter(None, self.trials.values()), key=_score)

    @property
    def finalists(self) -> list[SensorTrial]:
        """The trials worth training on all the data, in order of preference.

        They are the best mechanical sensor for each kind of spring, the simplest first, and the
        best sensor that is not mechanical. That one goes before them if it scored best of all and
        a mass with no spring does not explain the data, and otherwise after them. The best linear
        sensor comes last, as curves that win on short runs may lose on a new recording.
        """
        best_by_spring: dict[str | None, SensorTrial] = {}
        for trial in self.ranking:
            motion = trial.hyperparameters.motion
            best_by_spring.setdefault(motion.spring if motion else None, trial)
        free = best_by_spring.get("")
        is_last = self.best is not best_by_spring.get(None) or (
            free and self.is_free_mass(free, free.rmse)
        )
        order = (*SPRINGS, None) if is_last else (None, *SPRINGS)
        chosen = [best_by_spring[spring] for spring in order if spring in best_by_spring]
        linear = next((each for each in self.ranking if each.hyperparameters.is_linear), None)
        if linear and all(linear is not each for each in chosen):
            chosen.append(linear)
        return chosen

    def is_free_mass(self, trial: SensorTrial, rmse: FloatArray) -> bool:
        """Tell whether a trial has no spring, and yet with this error explains nearly all of z."""
        motion, deviation = (
            trial.hyperparameters.motion,
            np.nanstd(self.trainer.segments.targets, axis=0),
        )
        return bool(
            motion and motion.is_free and (rmse < settings.FREE_MASS_ERROR * deviation).all()
        )

    def rivals_of(self, trial: SensorTrial) -> list[SensorTrial]:
        """Return a trial, and then the others that rest on the same assumptions, the best first."""

        def assumptions(each: SensorTrial) -> object:
            motion = each.hyperparameters.motion
            return motion and motion.forces

        others = (each for each in self.ranking if each is not trial)
        return [trial, *(each for each in others if assumptions(each) == assumptions(trial))]

    def tamer_than(self, trial: SensorTrial) -> list[SensorTrial]:
        """Return a few others that are about as good, with the straightest feedback first."""

        def wildness(each: SensorTrial) -> tuple[float, ...]:
            hyper = each.hyperparameters
            return hyper.curved[KINDS.index("z")], hyper.degree, -hyper.lam_factor

        most = _score(trial) + settings.STABILITY_PRICE
        near = (each for each in self.rivals_of(trial)[1:] if _score(each) <= most)
        return sorted(near, key=wildness)[: settings.MOST_REPLACEMENTS]

    def try_linear(self) -> None:
        """Try linear sensors with ever longer windows, until two in a row bring nothing."""
        scores: list[float] = []
        for window in WINDOWS[1 : WINDOWS.index(self.longest_window) + 2]:
            linear = self._point("additive", (window,) * 3, 1)
            choices = self._saturation_choices
            if self.best and window > SHORT_WINDOW:
                choices = (self.best.hyperparameters.saturates,)
            scores.append(min(self._try(replace(linear, saturates=each)) for each in choices))
            stalled = (
                len(scores) >= FEWEST_LINEAR_TRIALS
                and min(scores[-2:]) > min(scores[:-2]) - MIN_GAIN
            )
            over_budget = self.trainer.work > settings.LINEAR_BUDGET
            if self._best_is_exact or ((stalled or over_budget) and self._best_is_useful):
                break

    def try_nonlinear(self) -> None:
        """After `try_linear`, try whatever else the search space allows."""
        space, linear = self.trainer.space, self.best
        if space.family not in (None, "linear") or space.axes:
            self.trials.clear()  # the user wants no linear sensor: those only gave the windows
        if space.family == "mechanical":
            self._try_mechanical(linear)
            return
        if space.family != "linear" and not self._best_is_exact:
            self._descend(self._best_start(linear.hyperparameters if linear else None), WORK_BUDGET)
        self._descend(self.best, WORK_BUDGET)
        self._try_cubic_penalty()
        if space.family is None and not space.axes and self.best:
            self._try_automatic(self.best.hyperparameters)
        if space.allows_mechanical and not self._best_is_exact:
            self._try_mechanical(linear)

    @property
    def _saturation_choices(self) -> tuple[bool, ...]:
        piles_up = (self.trainer.saturation != self.trainer.space.limits).any()
        return (False, True) if piles_up else (False,)

    @property
    def _open_kinds(self) -> list[int]:
        """The kinds of signal, as places in `KINDS`, whose window is left to the search."""
        space = self.trainer.space
        pairs = zip(space.signals.kinds, space.lengths, strict=True)
        return [] if space.groups else sorted({kind for kind, length in pairs if length is None})

    @property
    def _best_is_exact(self) -> bool:
        return bool(self.best and (self.best.rmse**2 < 2 * self.trainer.mse_floor).all())

    @property
    def _best_is_useful(self) -> bool:
        deviation = np.nanstd(self.trainer.segments.targets, axis=0)
        return bool(self.best and (self.best.rmse < settings.USEFUL_ERROR * deviation).all())

    def _window_limit(self, kind: int) -> int:
        """A window that starts at lag 0 holds one more sample, and reaches back no further."""
        starts_now = KINDS[kind] != "z" and self.trainer.space.current
        return self.longest_window + 1 if starts_now else self.longest_window

    def _point(self, family: str, windows: Sequence[int], intervals: int) -> Hyperparameters:
        """Return hyperparameters in one normal form, so that no sensor is tried twice."""
        open_kinds = self._open_kinds
        allowed = tuple(
            min(window, self._window_limit(kind)) if kind in open_kinds else 0
            for kind, window in enumerate(windows)
        )
        if family == "additive" and intervals == 1:
            return Hyperparameters(family, allowed, curved=(0, 0, 0))
        return Hyperparameters(family, allowed, intervals=intervals)

    def _best_start(self, linear: Hyperparameters | None) -> SensorTrial | None:
        """Try each nonlinear starting point from smooth to rough, and return the best."""
        factors = settings.STARTING_LAM_FACTORS if self.trainer.lam is None else (1.0,)
        saturates = bool(linear and linear.saturates)
        best, until = None, self.trainer.work + settings.STARTS_BUDGET
        for start in self._starts(linear.windows if linear else (1, 1, 1)):
            if best is None or self.trainer.work < until:
                for factor in factors:
                    hyper = replace(start, lam_factor=factor, saturates=saturates)
                    if self._try(hyper) < _score(best):
                        best = self.trials[hyper]
        return best

    def _starts(self, linear_windows: tuple[int, ...]) -> Iterator[Hyperparameters]:
        """Yield sums of curves, then tables on the finest of three grids that has room."""
        family, intervals = self.trainer.space.family, settings.STARTING_INTERVALS
        if family in (None, "additive"):
            for windows in ((1, 1, 0), (2, 2, 2), (3, 3, 3)):
                yield self._point("additive", windows, intervals)
            curved = (EVERY_LAG,) * 3 if family or self.trainer.space.axes else (1, 1, 1)
            yield replace(self._point("additive", linear_windows, intervals), curved=curved)
        if family != "additive":
            for windows in ((1, 1, 0), (1, 1, 1), (2, 2, 1), (2, 2, 2)):
                tables = (self._point(family or "per-lag", windows, count) for count in (4, 2, 1))
                yield from islice(filter(self.trainer.has_room, tables), 1)

    def _descend(self, start: SensorTrial | None, until: float) -> None:
        """Repeat each move for as long as it helps, until none does or the work reaches `until`."""
        if start is None:
            return
        hyper, score, before = start.hyperparameters, _score(start), None
        while hyper != before:
            before = hyper
            for move in self._moves(hyper):
                for direction in (1, -1):
                    origin = hyper
                    while self.trainer.work < until and (other := move(hyper, direction)):
                        if self._try(other) > score - MIN_GAIN:
                            break
                        hyper, score = other, self._try(other)
                    if hyper != origin:  # going up helped, so going down would not
                        break

    def _moves(self, hyper: Hyperparameters) -> Iterator[Move]:
        """Yield a move for each hyperparameter that the user left open."""
        space = self.trainer.space
        yield _move("saturates", self._saturation_choices)
        if space.family != "linear" and self.trainer.lam is None:
            yield _move("lam_factor", settings.LAM_FACTORS)
        if hyper.family == "automatic":
            return
        if hyper.motion:
            yield _motion_move("step", settings.STEP_WIDTHS)
            if KINDS[hyper.motion.kind] == "z":
                yield _motion_move("lookahead", settings.LOOKAHEADS)
            yield _motion_move("delayed", (False, True))
        if space.family != "linear" and not space.axes:
            # In a mechanical sensor, one interval would be the line that `curved` already gives.
            yield _move("intervals", settings.INTERVALS[1:] if hyper.motion else settings.INTERVALS)
        if hyper.motion or (hyper.family == "additive" and space.family is None and not space.axes):
            for kind in sorted(set(space.signals.kinds)):
                yield _move("curved", settings.CURVED, kind)
        for kind in self._open_kinds:
            yield _move("windows", [w for w in WINDOWS if w <= self._window_limit(kind)], kind)

    def _try_cubic_penalty(self) -> None:
        """A penalty that frees cubics smooths less, so it is also tried ten times as strong."""
        best = self.best
        if best is None or not best.refined:
            return
        hyper = best.hyperparameters
        if hyper.family == "additive" and any(hyper.curved):
            may_tune = self.trainer.lam is None and self.trainer.work < WORK_BUDGET
            for factor in (1, 10) if may_tune else (1,):
                self._try(replace(hyper, degree=3, lam_factor=factor * hyper.lam_factor))

    def _try_automatic(self, found: Hyperparameters) -> None:
        """Let `fit` choose the terms: it can find interactions between lags, and drop lags."""
        for windows in (settings.AUTOMATIC_WINDOWS, np.maximum(found.windows, (2, 2, 0)).tolist()):
            hyper = replace(self._point("automatic", windows, 1), saturates=found.saturates)
            if self._best_is_exact:
                return
            if self._try(hyper) < _score(self.best) + settings.AUTOMATIC_MARGIN:
                until = self.trainer.work + settings.AUTOMATIC_TUNING_BUDGET
                self._descend(self.trials[hyper], min(until, settings.EXTENDED_BUDGET))
            is_winning = self.best and self.best.hyperparameters.family == "automatic"
            if self.trainer.work > settings.EXTENDED_BUDGET and not is_winning:
                return

    def _try_mechanical(self, linear: SensorTrial | None) -> None:
        """Tune the best start, if it is promising. Then try its tuning with the other springs."""
        until = self.trainer.work + settings.MECHANICAL_BUDGET
        start = min(self._mechanical_starts(), key=self._try)
        # On a repeated path the best so far may have learnt a controller, and is no fair bar.
        bar = linear if self.trainer.segments.path.repeats else self.best
        is_close = self._try(start) < _score(bar) + settings.MECHANICAL_MARGIN
        if not (trial := self.trials[start]) or not (
            is_close or self.is_free_mass(trial, trial.rmse)
        ):
            return
        if trial is self.best:
            until += settings.MECHANICAL_BUDGET
        self._descend(trial, until)
        tuned = next((each for each in self.ranking if each.hyperparameters.motion), None)
        if tuned and (motion := tuned.hyperparameters.motion) and motion.is_incremental:
            for spring in SPRINGS:
                hyper = replace(tuned.hyperparameters, motion=motion._replace(spring=spring))
                if self._try(hyper) < _score(tuned) + settings.MECHANICAL_MARGIN:
                    self._descend(self.trials[hyper], until)

    def _mechanical_starts(self) -> Iterator[Hyperparameters]:
        """Yield z as a position and as a speed, and then u and y as positions."""
        z = KINDS.index("z")
        starts = [
            ((3, 3, 2), Motion(z, True, spring, lookahead=1.0, delayed=True)) for spring in SPRINGS
        ]
        starts.append(((2, 2, 1), Motion(z, False)))
        for kind in sorted(set(self.trainer.space.signals.kinds) - {z}):
            starts.append(((3, 3, 0), Motion(kind, True)))
        factor = settings.MECHANICAL_LAM_FACTOR if self.trainer.lam is None else 1.0
        for windows, motion in starts:
            hyper = self._point("mechanical", windows, settings.STARTING_INTERVALS)
            yield replace(hyper, curved=(0, 0, 0), lam_factor=factor, motion=motion)

    def _try(self, hyper: Hyperparameters) -> float:
        """Return a score, from cross-validation unless it is known."""
        if hyper not in self.trials:
            before = self.trainer.work
            self.trials[hyper] = self.trainer.cross_validate(hyper)
            self.report(self.trainer.work - before)
        return _score(self.trials[hyper])


def _score(trial: SensorTrial | None) -> float:
    if trial is None:
        return np.inf
    basis = trial.form.structure.basis
    price = settings.SIZE_PRICE * np.log(basis.size)
    if trial.hyperparameters.motion:
        price += settings.MECHANICAL_SIZE_PRICE * np.log(
            max(basis.size / settings.MECHANICAL_SIZE, 1)
        )
    credit = settings.CUBIC_CREDIT if trial.hyperparameters.degree == 3 else 0.0
    return float(np.log(trial.rmse).mean() + price - credit)


def _move(name: str, values: Sequence[float], kind: int | None = None) -> Move:
    """Return the move of a field, or of its entry for one kind of signal, along sorted values."""

    def move(hyper: Hyperparameters, direction: int) -> Hyperparameters | None:
        value = getattr(hyper, name)
        now = value if kind is None else value[kind]
        if name == "curved" and kind is not None and (window := hyper.windows[kind]):
            if direction > 0 and now >= window:
                return None  # every sample of the window has its curve
            now = min(now, window)
        elif name in ("intervals", "lam_factor") and not hyper.has_curves:
            return None  # lines have neither knots nor roughness
        ahead = [each for each in values[::direction] if (each - now) * direction > 0]
        if not ahead:
            return None
        moved: Any = ahead[0] if kind is None else (*value[:kind], ahead[0], *value[kind + 1 :])
        return replace(hyper, **{name: moved})

    return move


def _motion_move(name: str, values: Sequence[Any]) -> Move:
    """Return the move of a field of a mechanical sensor's `Motion` along a list of values."""

    def move(hyper: Hyperparameters, direction: int) -> Hyperparameters | None:
        assert hyper.motion
        place = values.index(getattr(hyper.motion, name)) + direction
        if not 0 <= place < len(values):
            return None
        return replace(hyper, motion=hyper.motion._replace(**{name: values[place]}))

    return move
