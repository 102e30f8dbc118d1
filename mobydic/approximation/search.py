"""A small table that meets a given error: the first rung of a ladder of grids that passes.

The error asked for decides only where the climb starts and what passes. What is tried on a rung
does not depend on it, which is why a looser error never takes more weights.
"""

from collections.abc import Callable
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from mobydic.approximation.fitting import Fitter
from mobydic.approximation.knots import Survey, bisected, filled
from mobydic.approximation.result import Approximation
from mobydic.approximation.sampling import (
    Function,
    Sampled,
    affordable_steps,
    sample_cells,
    subdivided,
)
from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.regression.constraints.rows import merged_knots
from mobydic.simplicial import Grid, PWASFunction

RUNGS = 16  # to each halving of the error. A power of two
SAFE = 0.99  # of the tolerance: the search for the worst point may fall a little short
SCOUT_VOLUME = 1e-30  # the lattices already stand for the whole domain
REFITS = 4
SQUARED_EXCESS = 4 / 3  # on a parabola, the largest error of least squares against minimax's
HOPEFUL, QUICK_VERTICES = 1.3, 256  # a small grid is tried even if its level is this much too high
MISSED = 4  # times a rung's level: interpolation that is so far off has met an unknown feature
BEYOND_THE_GRID = 8  # times a rung's level: so large an error is the constraints' doing
MOST_RUNGS, MOST_LADDERS = 5 * RUNGS, 24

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


class Miss(NamedTuple):
    """The worst error of a table that failed, and its place."""

    error: float
    where: FloatArray
    unseen: FloatArray
    """Any points on a feature that the ladder has passed over."""


class GridSearch:
    """`scouts` are scattered samples, which find features that fall between the knots.

    Errors are counted in units that make every output's tolerance the same number.
    """

    def __init__(
        self, fitter: Fitter, domain: FloatArray, tolerance: FloatArray, scouts: Sampled
    ) -> None:
        self._fitter, self._scouts = fitter, scouts
        self._kept = _needed_knots(domain, fitter)
        # Ten digits, so that tolerances in the same proportions give the very same units.
        self._units = np.array([float(f"{ratio:.9e}") for ratio in tolerance / tolerance[0]])
        self._allowed = SAFE * float(tolerance[0])

    def run(self) -> Approximation:
        """Return the first table that passes a check at points which it has never seen."""
        with progress("Searching for a grid", unit="grids") as report:
            for _ in range(MOST_LADDERS):
                outcome = self._climb(report)
                if isinstance(outcome, Approximation):
                    return outcome
                error, where, unseen = outcome
                if not len(unseen):
                    break
                self._scouts = self._with(self._scouts, unseen)
        cause = "the constraints keep the table from it" if self._fitter.constraints else "it jumps"
        raise ConvergenceError(
            f"No table was found that meets max_error: the error near {where.tolist()} is "
            f"still {SAFE * error / self._allowed:.3g} times as large. Check "
            f"whether {cause} there"
        )

    def _climb(self, report: Callable[[float], object]) -> Approximation | Miss:
        """Try rung after rung, until one passes or shows that the later ones will not."""
        fitter, tried = self._fitter, None
        scouts = self._scouts._replace(values=self._scouts.values / self._units)
        ladder = Ladder(lambda x: fitter.target(x) / self._units, self._kept, scouts)
        aim = self._allowed / (1 if fitter.minimax else SQUARED_EXCESS)
        first = ladder.first_within(HOPEFUL * aim)
        for k in range(first, first + MOST_RUNGS):
            rung, level = ladder.rung(k), ladder.level(k)
            if rung is tried or (level > aim and rung.grid.size > QUICK_VERTICES):
                continue
            outcome, tried = self._attempt(rung, level), rung
            report(1)
            if isinstance(outcome, Approximation) or len(outcome.unseen):
                break
            if fitter.constraints and outcome.error > self._allowed + BEYOND_THE_GRID * level:
                break
        return outcome

    def _attempt(self, rung: Rung, level: float) -> Approximation | Miss:
        """Fit a rung. The worst points of a failed check become samples for a minimax refit."""
        fitter, grid = self._fitter, rung.grid
        own = sample_cells(fitter.target, grid, affordable_steps(grid))
        surveyed = rung.sampled._replace(values=rung.sampled.values * self._units)
        sampled = Sampled.joined(own, surveyed, self._scouts)
        for seed in range(REFITS if fitter.minimax else 1):
            fit = fitter.fit(grid, sampled)
            errors, places = self._errors(fit.function, sampled), sampled.points
            if errors.max() > self._allowed:
                break
            check = fitter.check(fit.function, seed)
            errors, places = check.worst / self._units, check.where
            if not errors.max() > self._allowed:
                return Approximation.of(fit, check)
            sampled = self._with(sampled, check.peaks)
        unseen = sampled.points[:0]
        if errors.max() > MISSED * level:
            exact, fitted = fitter.target(grid.vertices()), fit.function.weights
            corners = np.where(np.isnan(exact), fitted.reshape(exact.shape), exact)
            gaps = self._errors(PWASFunction(fit.function.basis, corners), sampled)
            unseen = sampled.points[gaps > max(MISSED * level, gaps.max() / 2)]
        return Miss(float(errors.max()), places[errors.argmax()], unseen)

    def _errors(self, table: PWASFunction, sampled: Sampled) -> FloatArray:
        residuals = sampled.values - table(sampled.points).reshape(sampled.values.shape)
        return np.asarray(np.abs(residuals / self._units).max(axis=1))

    def _with(self, sampled: Sampled, points: FloatArray) -> Sampled:
        found = Sampled.of(points, self._fitter.target(points), SCOUT_VOLUME)
        return Sampled.joined(sampled, found)


def _needed_knots(domain: FloatArray, fitter: Fitter) -> Grid:
    """Return the ends of each axis, and a knot wherever a constraint fixes a slice or a point."""
    axes = []
    for axis, (low, high) in enumerate(domain.T):
        fixed = [each.fixes.get(axis, low) for each in fitter.constraints]
        knots = merged_knots([np.clip([low, high, *fixed], low, high)])
        axes.append(np.append(knots[:-1], high))
    return Grid(axes)
