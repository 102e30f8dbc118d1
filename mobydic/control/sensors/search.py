"""Choose a design by its held-out free-run error: a few seeds, then one change at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from mobydic.control.sensors.designs import EVERY_LAG, Design
from mobydic.control.sensors.training import Trainer, Trial

WINDOWS = (0, 1, 2, 3, 5, 8, 12, 18, 25)
CURVED = (0, 1, 2, 3, 5, EVERY_LAG)
INTERVALS = (1, 2, 4, 8, 16, 32, 64)
STIFFNESS = (1e-6, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4, 1e5)
SEED_STIFFNESS = (1e3, 1.0, 1e-3)
SHORT_WINDOWS = (4, 4, 3)
SIZE_PRICE = 0.01  # ten times the weights must lower the error by about 2%
CUBIC_CREDIT = 0.01  # in a tie the smoother curves win, since they reach further past the data
LEAST_GAIN = 0.005
EFFORT = 18.0  # estimated seconds, after which no new change is tried
OVERTIME = 1.5 * EFFORT  # likewise, for the structures that `fit` finds

Change = Callable[[Design, int], Design | None]


@dataclass(eq=False)
class Search:
    """The search on one course, with windows of at most `longest` where the user gave none."""

    trainer: Trainer
    longest: int
    report: Callable[[float], object]
    trials: dict[Design, Trial | None] = field(default_factory=dict)

    @property
    def best(self) -> Trial | None:
        """The best trial so far."""
        return min(filter(None, self.trials.values()), key=_score, default=None)

    @property
    def ranking(self) -> list[Trial]:
        """The trials, from the best to the worst."""
        return sorted(filter(None, self.trials.values()), key=_score)

    def try_lines(self) -> None:
        """Try linear sensors with ever longer windows, until two in a row bring nothing."""
        scores: list[float] = []
        for window in WINDOWS[1 : WINDOWS.index(self.longest) + 2]:
            line = self._design("additive", (window,) * 3, 1)
            known = [self.best.design.saturates] if self.best and window > 3 else self._saturations
            scores.append(min(self._judge(replace(line, saturates=each)) for each in known))
            stalled = len(scores) > 4 and min(scores[-2:]) > min(scores[:-2]) - LEAST_GAIN
            dear = self.trainer.spent > EFFORT / 8
            if self._is_exact or ((stalled or dear) and self._explains(0.3)):
                break

    def complete(self) -> None:
        """Try what else the wishes allow."""
        wishes, line = self.trainer.wishes, self.best
        if wishes.family not in (None, "linear") or wishes.axes:
            self.trials.clear()  # the lines only pointed to the windows
        if wishes.family != "linear" and not self._is_exact:
            self._descend(self._best_seed(line.design if line else None), EFFORT)
        self._descend(self.best, EFFORT)
        self._try_cubics()
        if wishes.family is None and not wishes.axes and self.best:
            self._try_automatic(self.best.design)

    @property
    def _saturations(self) -> tuple[bool, ...]:
        piles_up = (self.trainer.saturation != self.trainer.wishes.limits).any()
        return (False, True) if piles_up else (False,)

    def _most(self, kind: int) -> int:
        """A window that starts at lag 0 reaches back no further for one more sample."""
        return self.longest + (kind < 2 and self.trainer.wishes.current)

    @property
    def _open_kinds(self) -> list[int]:
        wishes = self.trainer.wishes
        pairs = zip(wishes.signals.kinds, wishes.lengths, strict=True)
        return [] if wishes.groups else sorted({kind for kind, length in pairs if length is None})

    @property
    def _is_exact(self) -> bool:
        return bool(self.best and (self.best.rmse**2 < 2 * self.trainer.exact).all())

    def _explains(self, share: float) -> bool:
        spread = np.nanstd(self.trainer.course.targets, axis=0)
        return bool(self.best and (self.best.rmse < share * spread).all())

    def _design(self, family: str, windows: Sequence[int], intervals: int) -> Design:
        kinds = self._open_kinds
        own = tuple(min(w, self._most(kind)) * (kind in kinds) for kind, w in enumerate(windows))
        if family == "additive" and intervals == 1:
            return Design(family, own, curved=(0, 0, 0))
        return Design(family, own, intervals=intervals)

    def _try_cubics(self) -> None:
        best = self.best
        if best and best.refined and best.design.family == "additive" and any(best.design.curved):
            free = self.trainer.lam is None and self.trainer.spent < EFFORT
            for factor in (1, 10) if free else (1,):
                stiffness = factor * best.design.stiffness
                self._judge(replace(best.design, degree=3, stiffness=stiffness))

    def _try_automatic(self, found: Design) -> None:
        """`fit` drops what it has no use for, and may find a use that sums of curves cannot."""
        for windows in (SHORT_WINDOWS, np.maximum(found.windows, (2, 2, 0)).tolist()):
            design = replace(self._design("automatic", windows, 1), saturates=found.saturates)
            if not self._is_exact and self._judge(design) < _score(self.best) + 0.2:
                self._descend(self.trials[design], min(self.trainer.spent + EFFORT / 8, OVERTIME))
            if (
                self.trainer.spent > OVERTIME
                and self.best
                and self.best.design.family != "automatic"
            ):
                break

    def _best_seed(self, line: Design | None) -> Trial | None:
        """Try each curved seed from smooth to rough, since lam can hide what a seed is worth."""
        stiffnesses = SEED_STIFFNESS if self.trainer.lam is None else (1.0,)
        best, until = None, self.trainer.spent + EFFORT / 3
        for seed in self._seeds(line.windows if line else (1, 1, 1)):
            if best is None or self.trainer.spent < until:
                for stiffness in stiffnesses:
                    design = replace(
                        seed, stiffness=stiffness, saturates=bool(line and line.saturates)
                    )
                    best = self.trials[design] if self._judge(design) < _score(best) else best
        return best

    def _seeds(self, found: tuple[int, ...]) -> Iterator[Design]:
        family = self.trainer.wishes.family
        if family in (None, "additive"):
            for windows in ((1, 1, 0), (2, 2, 2), (3, 3, 3)):
                yield self._design("additive", windows, 8)
            curved = (EVERY_LAG,) * 3 if family or self.trainer.wishes.axes else (1, 1, 1)
            yield replace(self._design("additive", found, 8), curved=curved)
        if family != "additive":
            for windows in ((1, 1, 0), (1, 1, 1), (2, 2, 1), (2, 2, 2)):
                designs = (self._design(family or "per-lag", windows, count) for count in (4, 2, 1))
                yield from islice(filter(self.trainer.has_room, designs), 1)

    def _descend(self, start: Trial | None, until: float) -> None:
        """Follow each change in turn for as long as it helps, until none does."""
        if start is None:
            return
        design, score, before = start.design, _score(start), None
        while design != before:
            before = design
            for change in self._changes(design):
                for direction in (1, -1):
                    origin = design
                    while self.trainer.spent < until and (other := change(design, direction)):
                        if self._judge(other) > score - LEAST_GAIN:
                            break
                        design, score = other, self._judge(other)
                    if design != origin:
                        break

    def _changes(self, design: Design) -> Iterator[Change]:
        trainer, wishes = self.trainer, self.trainer.wishes
        yield _along("saturates", self._saturations)
        if wishes.family != "linear" and trainer.lam is None:
            yield _along("stiffness", STIFFNESS)
        if design.family == "automatic":
            return
        if wishes.family != "linear" and not wishes.axes:
            yield _along("intervals", INTERVALS)
        if design.family == "additive" and wishes.family is None and not wishes.axes:
            for kind in sorted(set(wishes.signals.kinds)):
                yield _along("curved", CURVED, kind)
        for kind in self._open_kinds:
            yield _along("windows", [w for w in WINDOWS if w <= self._most(kind)], kind)

    def _judge(self, design: Design) -> float:
        if design not in self.trials:
            before = self.trainer.spent
            self.trials[design] = self.trainer.judge(design)
            self.report(self.trainer.spent - before)
        return _score(self.trials[design])


def _score(trial: Trial | None) -> float:
    if trial is None:
        return np.inf
    price = SIZE_PRICE * np.log(trial.shape.structure.basis.size)
    return float(np.log(trial.rmse).mean() + price - CUBIC_CREDIT * (trial.design.degree == 3))


def _along(name: str, ladder: Sequence[float], kind: int | None = None) -> Change:
    """Return the change that moves a field, or one entry of it, a rung up or down."""

    def change(design: Design, direction: int) -> Design | None:
        value = getattr(design, name)
        now = value if kind is None else value[kind]
        if name == "curved" and kind is not None and (window := design.windows[kind]):
            if direction > 0 and now >= window:
                return None
            now = min(now, window)
        elif kind is None and name != "saturates" and not any(design.curved):
            return None  # lines have neither knots nor roughness
        rungs = [rung for rung in ladder[::direction] if (rung - now) * direction > 0]
        if not rungs:
            return None
        moved: Any = rungs[0] if kind is None else (*value[:kind], rungs[0], *value[kind + 1 :])
        return replace(design, **{name: moved})

    return change
