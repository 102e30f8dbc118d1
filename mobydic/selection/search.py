"""Find the lam that minimises a score: scan by decades, then refine every promising minimum.

Trials lie on a fixed lattice, lam = balance * 10^(place / DECADE) for whole numbers `place`. So
outputs share them, and neither rounding nor a change of units moves the result.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.selection.criteria import Criterion
from mobydic.selection.paths import LambdaPath, LambdaTrial
from mobydic.solvers.traces import least_dof
from mobydic.threads import one_blas_thread

DECADE = 64  # places
DEPTH = 12  # decades below the balance that are scanned even if the score has stopped falling
FARTHEST = 29  # decades from the balance: just short of what the solvers take as infinite
PATIENCE = 2  # decades that a scan goes past the best, where trials are costly
NEAR_TRIAL = DECADE // 8  # over so few places, a score is very nearly a parabola
NEAR_LEAST_DOF, NEAR_MOST_DOF = 1e-4, 0.1  # this close to its limits, the fit hardly changes
DEPENDENT_SHARE = 1e-3  # of many weights that rows touch, a few add no dof however small lam is
# Relative differences between scores
TIED = 1e-6  # up to which the larger lam wins
FLAT = 1e-4  # up to which a change does not count
CLEAR = 1e-3  # from which a rise or a fall is taken for a trend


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
        equal = self.score <= self.score.min(axis=0) * (1 + TIED)
        return np.asarray(len(self.lam) - 1 - np.argmax(equal[::-1], axis=0))


def search(
    path: LambdaPath, criterion: Criterion, *, fine: bool = False, outputs: BoolArray | None = None
) -> Curve:
    """Return the curve, whose lowest score for each output is within about 0.01% of the best.

    With `fine`, and where trials are cheap, lam itself is found to one place on the lattice.
    `outputs` marks those that decide which trials are made: by default, all.
    """
    if outputs is None:
        outputs = np.ones(len(path.problem.equations.energy), bool)
    fine = fine and not path.is_costly
    with progress("Choosing lambda") as report, one_blas_thread():
        trials = _Lattice(path, criterion, outputs, report)
        trials.scan_up()
        trials.scan_down()
        if not np.isfinite(trials.lowest).all():
            raise ConvergenceError("No lambda could be tried. Give one, or use a coarser grid")
        stride = DECADE // 4 if criterion.has_narrow_minima and fine else DECADE
        for place in range(min(trials.scores), max(trials.scores), stride):
            trials.score(place)
        scanned = sorted(trials.scores)
        for output in range(len(trials.lowest)):
            scores = np.array([trials.scores[place][output] for place in scanned])
            for i in _promising_minima(scores):
                if path.is_slow and not fine:
                    trials.refine_by_parabolas(scanned[i], output)
                else:
                    trials.refine_by_halving(scanned[i], output, stride // 2, fine)
        return trials.curve()


def _promising_minima(scores: FloatArray) -> list[int]:
    """Return the positions of the lowest score, and of local minima that could hide a lower one.

    Between trials, a score cannot dip by much more than it rises from there to its neighbours.
    """
    before, after = np.append(np.inf, scores[:-1]), np.append(scores[1:], np.inf)
    is_minimum = (scores <= np.minimum(before, after)) & np.isfinite(scores)
    lowest, promising = scores.min(), []
    for i in np.flatnonzero(is_minimum):
        possible_dip = min(max(before[i], after[i]) / 2 - scores[i] / 2, lowest)
        if scores[i] == lowest or possible_dip > scores[i] - lowest:
            promising.append(int(i))
    return promising


def _next_step(offsets: IntArray, rises: FloatArray) -> int:
    """Return how far from the best place to try next, or 0 if nothing more is to be gained.

    Args:
        offsets: Those of the nearest trials below and above.
        rises: By what share their scores are higher. It is infinite where there is no score.
    """
    is_known, widths = np.isfinite(rises), np.abs(offsets)
    if widths.max() <= 1 or (is_known.any() and rises[is_known].max() <= FLAT):
        return 0
    if not is_known.all():  # the minimum may lie at the edge of what can be solved, so bisect
        return int(offsets[widths.argmax()] / 2)
    # The parabola through the three trials is: rise = slope * step + curvature * step^2.
    secants = rises / offsets
    curvature = (secants[1] - secants[0]) / widths.sum()
    if curvature <= 0:
        return 0
    vertex = (offsets[1] - secants[1] / curvature) / 2
    if curvature * vertex**2 > FLAT / 2 and offsets[0] < round(vertex) < offsets[1]:
        return round(float(vertex))
    # It promises no gain. That is believed if the score is flat, or both trials are near.
    if rises.max() <= 2 * CLEAR or widths.max() <= 2 * NEAR_TRIAL:
        return 0
    return int(np.sign(offsets[widths.argmax()])) * NEAR_TRIAL


class _Lattice:
    """The trials made so far, by place. `scores` and `lowest` hold the deciding outputs alone."""

    def __init__(
        self,
        path: LambdaPath,
        criterion: Criterion,
        outputs: BoolArray,
        report: Callable[[float], object],
    ) -> None:
        self.path, self.criterion, self.outputs, self.report = path, criterion, outputs, report
        self.stops_early = path.is_costly and not criterion.has_narrow_minima
        self.scores: dict[int, FloatArray] = {}
        self.all_scores: dict[int, FloatArray] = {}
        self.dofs: dict[int, float] = {}
        self.lowest = np.full(outputs.sum(), np.inf)

    def lam(self, place: int) -> float:
        return float(self.path.problem.pencil.balance * 10 ** (place / DECADE))

    def score(self, place: int) -> FloatArray:
        if place not in self.scores:
            self._try(place)
        return self.scores[place]

    def scan_up(self) -> None:
        """Walk up from the balance until only the null space is left, or nothing can be better."""
        least, worse = least_dof(self.path.problem), 0
        for place in range(0, FARTHEST * DECADE, DECADE):
            trial = self._try(place)
            if trial is None and place:
                return
            if trial is None:
                continue
            bounds = np.broadcast_to(self.criterion.bound_above(trial), self.outputs.shape)
            if trial.dof < least + NEAR_LEAST_DOF or (bounds[self.outputs] > self.lowest).all():
                return
            # Flat stretches do not count: axes of very different stiffness cause them.
            worse = worse + 1 if (self.scores[place] > self.lowest * (1 + CLEAR)).all() else 0
            if self.stops_early and worse >= PATIENCE:
                return

    def scan_down(self) -> None:
        """Walk down from the balance until the score stops falling and no more dof can come."""
        problem, idle = self.path.problem, 0  # decades since the last gain
        if self.stops_early and self._falls_from_balance():
            return
        most = min(problem.equations.rows, problem.pencil.support)
        nearly_most = most - max(NEAR_MOST_DOF, DEPENDENT_SHARE * most if self.path.is_slow else 0)
        for decades in range(1, FARTHEST):
            before, trial = self.lowest, self._try(-decades * DECADE)
            idle = 0 if (self.lowest < before * (1 - FLAT)).any() else idle + 1
            if trial is None or np.isinf(self.scores[-decades * DECADE]).all():
                return
            exhausted = decades >= DEPTH or (trial.dof > nearly_most and idle > 1)
            if idle and (exhausted or (self.stops_early and idle >= PATIENCE)):
                return

    def _falls_from_balance(self) -> bool:
        """Tell whether the first decades up each scored clearly better than the one before."""
        first = [self.scores.get(k * DECADE, self.lowest + np.inf) for k in range(PATIENCE + 1)]
        return all((upper * (1 + CLEAR) < lower).all() for lower, upper in pairwise(first))

    def refine_by_halving(self, place: int, output: int, step: int, fine: bool) -> None:
        """Halve the step around a minimum until its neighbours score about the same."""
        while step:
            around = {
                near: self.score(near)[output] for near in (place, place + step, place - step)
            }
            place = min(around, key=around.__getitem__)
            is_flat = max(around.values()) <= around[place] * (1 + 2 * FLAT)
            if is_flat and step <= DECADE // 4 and not fine:
                return
            step //= 2

    def refine_by_parabolas(self, place: int, output: int) -> None:
        """Close in on a minimum by successive parabolic interpolation, in a few trials."""
        while True:
            below = max((tried for tried in self.scores if tried < place), default=place - DECADE)
            above = min((tried for tried in self.scores if tried > place), default=place + DECADE)
            lowest, sides = self.scores[place][output], (below, above)
            ends = [self.scores[side][output] if side in self.scores else np.inf for side in sides]
            if min(ends) < lowest:  # a trial made for another output, or another minimum
                place = sides[int(np.argmin(ends))]
                continue
            step = _next_step(np.subtract(sides, place), np.array(ends) / lowest - 1)
            if not step:
                return
            if self.score(place + step)[output] < lowest:
                place += step

    def _try(self, place: int) -> LambdaTrial | None:
        trial = self.path.at(self.lam(place))
        self.report(1)
        scores = self.criterion.score(trial) if trial else np.full(len(self.outputs), np.inf)
        self.all_scores[place], self.scores[place] = scores, scores[self.outputs]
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
