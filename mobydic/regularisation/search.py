"""Find each output's best lam: scan by decades, then refine every promising minimum.

Trials lie on a fixed lattice of ratios to the pencil's balance. So outputs share them, and
neither rounding nor a change of units moves the choice.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.regularisation.paths import Path, Trial
from mobydic.regularisation.rules import Rule

DECADE = 64  # lattice steps
DEPTH = 12  # decades below the balance that are scanned even if the score has stopped falling
FARTHEST = 29  # decades
PATIENCE = 2  # decades past the best, where trials are costly
FLAT = 1e-4  # a relative change of score that does not count


@dataclass(frozen=True, eq=False)
class Curve:
    """The trials of a search, in order of lam."""

    lam: FloatArray
    """The lams that were tried."""
    score: FloatArray
    """The rule's score, with a row a trial and a column an output. The lowest wins."""
    dof: FloatArray
    """Each trial's degrees of freedom."""
    rule: str = "gcv"
    """The name of the rule that gave the scores."""
    dof_is_estimated: bool = False
    """Whether `dof` comes from seeded random probes."""

    @property
    def best(self) -> IntArray:
        """Each output's best trial. Of equal scores, the smoothest wins."""
        equal = self.score <= self.score.min(axis=0) * (1 + FLAT / 100)
        return np.asarray(len(self.lam) - 1 - np.argmax(equal[::-1], axis=0))


def search(path: Path, rule: Rule, *, fine: bool = False, judged: BoolArray | None = None) -> Curve:
    """Return the curve, whose lowest score for each output is within about 0.01% of the best.

    With `fine`, and where trials are cheap, lam itself is found to one step of the lattice.
    Only the `judged` outputs, by default all, decide which trials are made.
    """
    if judged is None:
        judged = np.ones(len(path.problem.equations.energy), bool)
    with progress("Choosing lambda") as report:
        return _search(_Trials(path, rule, judged, report), fine and not path.costly)


def _search(trials: "_Trials", fine: bool) -> Curve:
    trials.climb()
    trials.descend()
    if not np.isfinite(trials.lowest).all():
        raise ConvergenceError("No lambda could be tried. Give one, or use a coarser grid")
    stride = DECADE // 4 if trials.rule.spiky and fine else DECADE
    for place in range(min(trials.scores), max(trials.scores), stride):
        trials.score(place)
    scanned = sorted(trials.scores)
    for output in range(len(trials.lowest)):
        scores = np.array([np.inf, *(trials.scores[place][output] for place in scanned), np.inf])
        rise = np.maximum(scores[:-2], scores[2:])
        middle, lowest = scores[1:-1], scores.min()
        dips = (middle <= np.minimum(scores[:-2], scores[2:])) & np.isfinite(middle)
        for i in np.flatnonzero(dips):
            # A dip cannot hide much more between trials than it rises to its neighbours.
            if middle[i] == lowest or min(rise[i] / 2 - middle[i] / 2, lowest) > middle[i] - lowest:
                trials.refine(scanned[i], output, stride // 2, fine)
    return trials.curve()


class _Trials:
    """The judged outputs' scores found so far, by place on the lattice."""

    def __init__(
        self, path: Path, rule: Rule, judged: BoolArray, report: Callable[[float], object]
    ) -> None:
        self.path, self.rule, self.judged, self.report = path, rule, judged, report
        self.hurried = path.costly and not rule.spiky
        self.scores: dict[int, FloatArray] = {}
        self.all_scores: dict[int, FloatArray] = {}
        self.dofs: dict[int, float] = {}
        self.lowest = np.full(judged.sum(), np.inf)

    def lam(self, place: int) -> float:
        return float(self.path.problem.pencil.balance * 10 ** (place / DECADE))

    def score(self, place: int) -> FloatArray:
        if place not in self.scores:
            self._try(place)
        return self.scores[place]

    def climb(self) -> None:
        """Walk up from the balance until only the free part is left, or nothing can be better."""
        free, worse = self.path.problem.least_dof, 0
        for place in range(0, FARTHEST * DECADE, DECADE):
            trial = self._try(place)
            if trial is None and place:
                return
            if trial is None:
                continue
            bound = np.broadcast_to(self.rule.bound_above(trial), self.judged.shape)[self.judged]
            if trial.dof < free + 1e-4 or (bound > self.lowest).all():
                return
            # Flat stretches do not count: axes of very different stiffness cause them.
            worse = worse + 1 if (self.scores[place] > self.lowest * (1 + 10 * FLAT)).all() else 0
            if self.hurried and worse >= PATIENCE:
                return

    def descend(self) -> None:
        """Walk down from the balance until the score stops falling and no more dof can come."""
        problem, idle = self.path.problem, 0
        if self.hurried and self._falls_from_balance():
            return
        most = min(problem.equations.rows, problem.pencil.support)
        for decades in range(1, FARTHEST):
            before, trial = self.lowest, self._try(-decades * DECADE)
            idle = 0 if (self.lowest < before * (1 - FLAT)).any() else idle + 1
            if trial is None or np.isinf(self.scores[-decades * DECADE]).all():
                return
            exhausted = decades >= DEPTH or (trial.dof > most - 0.1 and idle > 1)
            if idle and (exhausted or (self.hurried and idle >= PATIENCE)):
                return

    def _falls_from_balance(self) -> bool:
        """Tell whether the first decades up each scored clearly better than the one before."""
        first = [self.scores.get(k * DECADE, self.lowest + np.inf) for k in range(PATIENCE + 1)]
        return all((upper * (1 + 10 * FLAT) < lower).all() for lower, upper in pairwise(first))

    def refine(self, place: int, output: int, step: int, fine: bool) -> None:
        """Halve the step around a minimum until its neighbours score the same."""
        while step:
            around = {
                near: self.score(near)[output] for near in (place, place + step, place - step)
            }
            place = min(around, key=around.__getitem__)
            flat = max(around.values()) <= around[place] * (
                1 + (10 if self.path.costly else 2) * FLAT
            )
            if flat and step <= DECADE // 4 and not fine:
                return
            step //= 2

    def _try(self, place: int) -> Trial | None:
        trial = self.path.at(self.lam(place))
        self.report(1)
        scores = self.rule.score(trial) if trial else np.full(len(self.judged), np.inf)
        self.all_scores[place], self.scores[place] = scores, scores[self.judged]
        self.dofs[place] = trial.dof if trial else np.nan
        self.lowest = np.minimum(self.lowest, self.scores[place])
        return trial

    def curve(self) -> Curve:
        places = [place for place in sorted(self.scores) if np.isfinite(self.scores[place]).any()]
        return Curve(
            np.array([self.lam(place) for place in places]),
            np.array([self.all_scores[place] for place in places]),
            np.array([self.dofs[place] for place in places]),
            dof_is_estimated=self.path.problem.probes is not None,
        )
