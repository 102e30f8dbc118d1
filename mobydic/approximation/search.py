"""A small table that meets a given error: the first rung of a ladder of grids that passes.

The error asked for decides only where the climb starts and what passes. What is tried on a rung
does not depend on it, which is why a looser error never takes more weights.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mobydic.approximation.fitting import Fitter
from mobydic.approximation.ladder import RUNGS, Ladder, Rung
from mobydic.approximation.result import Approximation
from mobydic.approximation.sampling import Sampled, affordable_steps, sample_cells
from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.regression.constraints.rows import merged_knots
from mobydic.simplicial import Grid, PWASFunction

SAFE = 0.99  # of the tolerance: the search for the worst point may fall a little short
SCOUT_VOLUME = 1e-30  # the lattices already stand for the whole domain
REFITS = 4
SQUARED_EXCESS = 4 / 3  # on a parabola, the largest error of least squares against minimax's
HOPEFUL, QUICK_VERTICES = 1.3, 256  # a small grid is tried even if its level is this much too high
MISSED = 4  # times a rung's level: interpolation that is so far off has met an unknown feature
BEYOND_THE_GRID = 8  # times a rung's level: so large an error is the constraints' doing
MOST_RUNGS, MOST_LADDERS = 5 * RUNGS, 24


class Miss(NamedTuple):
    """The worst error of a table that failed, and its place."""

    error: float
    where: FloatArray
    unseen: FloatArray
    """Any points on a feature that the ladder has passed over."""


class Search:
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
