"""Find each output's best lam: scan by decades, then refine every promising minimum.

Trials lie on a fixed lattice of ratios to the pencil's balance. So outputs share them, and
neither rounding nor a change of units moves the choice.
"""

from dataclasses import dataclass
from itertools import count

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.regularisation.paths import Path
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
    score: FloatArray
    """Trials x outputs."""
    dof: FloatArray

    @property
    def best(self) -> np.ndarray:
        """Each output's best trial. Of equal scores, the smoothest wins."""
        equal = self.score <= self.score.min(axis=0) * (1 + FLAT / 100)
        return np.asarray(len(self.lam) - 1 - np.argmax(equal[::-1], axis=0))


def search(path: Path, rule: Rule) -> Curve:
    """Return the curve, whose lowest score for each output is within about 0.01% of the best."""
    trials = _Trials(path, rule)
    trials.scan(+1)
    trials.scan(-1)
    if not np.isfinite(trials.lowest).all():
        raise ConvergenceError("No lambda could be tried. Give one, or use a coarser grid")
    scanned = sorted(trials.scores)
    for output in range(len(trials.lowest)):
        scores = np.array([np.inf, *(trials.scores[place][output] for place in scanned), np.inf])
        rise = np.maximum(scores[:-2], scores[2:])
        middle, lowest = scores[1:-1], scores.min()
        dips = (middle <= np.minimum(scores[:-2], scores[2:])) & np.isfinite(middle)
        for i in np.flatnonzero(dips):
            # A dip cannot hide much more between trials than it rises to its neighbours.
            if middle[i] == lowest or min(rise[i] / 2 - middle[i] / 2, lowest) > middle[i] - lowest:
                trials.refine(scanned[i], output)
    return trials.curve()


class _Trials:
    """The scores found so far, by place on the lattice."""

    def __init__(self, path: Path, rule: Rule) -> None:
        self.path, self.rule = path, rule
        self.scores: dict[int, FloatArray] = {}
        self.dofs: dict[int, float] = {}
        self.lowest = np.full_like(path.problem.equations.energy, np.inf)

    def lam(self, place: int) -> float:
        return float(self.path.problem.pencil.balance * 10 ** (place / DECADE))

    def score(self, place: int) -> FloatArray:
        if place not in self.scores:
            trial = self.path.at(self.lam(place))
            self.scores[place] = self.rule(trial) if trial else np.full_like(self.lowest, np.inf)
            self.dofs[place] = trial.dof if trial else np.nan
            self.lowest = np.minimum(self.lowest, self.scores[place])
        return self.scores[place]

    def scan(self, direction: int) -> None:
        """Walk away from the balance until nothing better can be expected."""
        free, idle = self.path.problem.pencil.free.shape[1], 0
        for decades in count():
            place, before = direction * decades * DECADE, self.lowest
            scores = self.score(place)
            if direction > 0:
                # Flat stretches do not count: axes of very different stiffness cause them.
                idle = idle + 1 if (scores > before * (1 + 10 * FLAT)).all() else 0
                step = self.dofs.get(place - DECADE, np.inf) - self.dofs[place]
                ended = self.dofs[place] < free + 1e-4 or (self.path.costly and step < 1e-3)
            else:
                idle = 0 if (scores < before * (1 - FLAT)).any() else idle + (decades > 0)
                ended = np.isinf(scores).all() or (decades >= DEPTH and idle > 0)
            if ended or decades == FARTHEST or (self.path.costly and idle >= PATIENCE):
                return

    def refine(self, place: int, output: int) -> None:
        """Halve the step around a minimum until its neighbours score the same."""
        step = DECADE // 2
        while step:
            around = {
                near: self.score(near)[output] for near in (place, place + step, place - step)
            }
            place = min(around, key=around.__getitem__)
            flat = max(around.values()) <= around[place] * (
                1 + (10 if self.path.costly else 2) * FLAT
            )
            if flat and step <= DECADE // 4:
                return
            step //= 2

    def curve(self) -> Curve:
        places = [place for place in sorted(self.scores) if np.isfinite(self.scores[place]).all()]
        return Curve(
            np.array([self.lam(place) for place in places]),
            np.array([self.scores[place] for place in places]),
            np.array([self.dofs[place] for place in places]),
        )
