"""Grids for ever smaller errors, none with fewer vertices than the one before.

The ladder belongs to the function alone: it never sees the error that was asked for. So the first
rung that meets a looser error cannot come after the first that meets a tighter one.
"""

from math import ceil, log2
from typing import NamedTuple

import numpy as np

from mobydic.approximation.bisection import bisected, filled
from mobydic.approximation.sampling import (
    Function,
    Sampled,
    affordable_steps,
    sample_cells,
    subdivided,
)
from mobydic.approximation.thinning import Survey
from mobydic.simplicial import Grid

RUNGS = 16  # to each halving of the error. A power of two
# Steps to a fine cell, and the points that they are worth. More steps place the knots better.
SURVEYS = ((32, 2**17), (4, 2**21))


class Stage(NamedTuple):
    """What the rungs of one halving of the error share."""

    fine: Grid
    """A grid that resolves the function's features."""
    survey: Survey
    sampled: Sampled
    """Samples of the fine grid's cells."""


class Rung(NamedTuple):
    """A grid, and samples that cover the function's features."""

    grid: Grid
    sampled: Sampled


class Ladder:
    """Rung k aims at the error `level(k)`. Rung 0 has only the knots of `kept`, as all others do.

    `scouts` are scattered samples, which find features that fall between the knots.
    """

    def __init__(self, function: Function, kept: Grid, scouts: Sampled) -> None:
        self._function, self._kept, self._scouts = function, kept, scouts
        known = np.vstack([scouts.values, function(kept.vertices())])
        self._top = float(np.max(np.nanmax(known, axis=0) - np.nanmin(known, axis=0)))
        self._stages: list[Stage] = []
        self._rungs = {0: Rung(kept, scouts)}

    def level(self, k: int) -> float:
        """Return the error that a rung aims at."""
        return float(self._top * 2 ** (-k / RUNGS))

    def first_within(self, error: float) -> int:
        """Return the first rung that aims at this error or less."""
        return ceil(RUNGS * log2(max(self._top / error, 1.0)))

    def rung(self, k: int) -> Rung:
        """Return a rung, whose size is held between those of its neighbours in a binary tree.

        So all the sizes rise, although only a few rungs are ever built.
        """
        if k not in self._rungs:
            stride = min(k & -k, RUNGS)
            below = self.rung(k - stride)
            stage = self._stage((k - 1) // RUNGS)
            found = Rung(stage.survey.thinned(stage.fine, self._kept, self.level(k)), stage.sampled)
            if stride < RUNGS and found.grid.size >= (above := self.rung(k + stride)).grid.size:
                found = above
            self._rungs[k] = below if found.grid.size < below.grid.size else found
        return self._rungs[k]

    def _stage(self, halvings: int) -> Stage:
        if halvings == len(self._stages):
            unit, before = self.level(halvings * RUNGS), self._stages[-1:]
            scouts = self._scouts._replace(values=self._scouts.values / unit)
            start = before[0].fine if before else self._kept
            fine = bisected(lambda x: self._function(x) / unit, start, scouts)
            self._stages.append(before[0] if before and fine is start else self._surveyed(fine))
        return self._stages[halvings]

    def _surveyed(self, fine: Grid) -> Stage:
        steps = max(min(most, affordable_steps(fine, budget)) for most, budget in SURVEYS)
        lattice = subdivided(fine, steps)
        points = lattice.vertices()
        values = self._function(points)
        sampled = sample_cells(self._function, fine, affordable_steps(fine))
        corners = filled(values, points, fine, Sampled.joined(sampled, self._scouts))
        return Stage(fine, Survey(lattice, values, corners), sampled)
