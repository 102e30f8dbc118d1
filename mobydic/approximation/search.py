"""A small table that meets a given error: find the features, thin the knots, fit and check."""

from itertools import count
from math import prod

import numpy as np

from mobydic.approximation.bisection import bisected, filled
from mobydic.approximation.fitting import Fitter
from mobydic.approximation.result import Approximation
from mobydic.approximation.sampling import (
    Sampled,
    affordable_steps,
    sample_cells,
    subdivided,
    volumes,
)
from mobydic.approximation.thinning import Survey
from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.regression.constraints.rows import merged_knots
from mobydic.regression.results.result import Fit
from mobydic.simplicial import Grid

SAFE = 0.99  # of the tolerance: the search for the worst point may fall a little short
AIM = 0.96
SURVEYED = 2**18
SCOUT_VOLUME = 1e-30  # the lattices already stand for the whole domain
MOST_ROUNDS, REFITS = 24, 4
FEW_INPUTS = 4  # past this, a fine survey takes too long
MISSED = 1.5
HOPELESS = 1 / 16  # interpolation this far within the tolerance should leave any fit within it


class Search:
    """`scouts` are scattered samples, which find features that fall between the knots."""

    def __init__(
        self, fitter: Fitter, domain: FloatArray, tolerance: FloatArray, scouts: Sampled
    ) -> None:
        self._fitter, self._tolerance, self._scouts = fitter, tolerance, scouts
        self._seeds = count()
        self._kept = self._fine = _needed_knots(domain, fitter)

    def run(self) -> Approximation:
        """Return the first table that passes a check at points which it has never seen."""
        # Off the curve, a table can halve the error of interpolation; least squares gains less.
        allowed = AIM * (2.0 if self._fitter.minimax else 1.5)
        surveyed = np.inf
        for _ in range(MOST_ROUNDS):
            if surveyed > allowed:
                surveyed = allowed / 2 if self._fine.dims <= FEW_INPUTS else allowed
                self._refine(surveyed)
                survey, on_lattice = self._survey()
            grid = survey.thinned(self._fine, self._kept, allowed)
            found, error, where = self._attempt(grid, on_lattice)
            if found is not None:
                return found
            if error > MISSED and self._refine(surveyed):  # the check has found a new feature
                survey, on_lattice = self._survey()
            elif (allowed := allowed * np.clip(AIM / error, 0.5, 0.95)) < HOPELESS:
                break
        cause = "the constraints keep the table from it" if self._fitter.constraints else "it jumps"
        raise ConvergenceError(
            f"No table was found that meets max_error: the error near {where.tolist()} is still "
            f"{error:.3g} times as large. Check whether {cause} there"
        )

    def _attempt(
        self, grid: Grid, on_lattice: Sampled
    ) -> tuple[Approximation | None, float, FloatArray]:
        """Return the table if it passes; and its worst error against the tolerance, and where.

        The worst points of a failed check become samples, with which a minimax fit may pass.
        """
        for _ in range(REFITS if self._fitter.minimax else 1):
            fit, error, where = self._fit(grid, on_lattice)
            if error > SAFE:
                break
            check = self._fitter.check(fit.function, next(self._seeds))
            errors = check.worst / self._tolerance
            error, where = float(errors.max()), check.where[errors.argmax()]
            if not error > SAFE:
                return Approximation.of(fit, check), error, where
            self._remember(check.peaks)
        return None, error, where

    def _refine(self, level: float) -> bool:
        """Make the fine grid interpolate within `level` tolerances. Tell whether it changed."""
        target, unit, before = self._fitter.target, level * self._tolerance, self._fine
        scouts = self._scouts._replace(values=self._scouts.values / unit)
        self._fine = bisected(lambda x: target(x) / unit, before, scouts)
        return self._fine is not before

    def _survey(self) -> tuple[Survey, Sampled]:
        """Sample the cells of the fine grid."""
        steps = affordable_steps(self._fine, SURVEYED)
        lattice = subdivided(self._fine, max(steps, 4 if _small(self._fine) else 2))
        points = lattice.vertices()
        values = self._fitter.target(points)
        sampled = Sampled.of(points, values, volumes(lattice))
        corners = filled(values, points, self._fine, Sampled.joined(sampled, self._scouts))
        return Survey(lattice, values / self._tolerance, corners / self._tolerance), sampled

    def _fit(self, grid: Grid, on_lattice: Sampled) -> tuple[Fit, float, FloatArray]:
        """Return the fit, its worst error at the samples against the tolerance, and the place."""
        own = sample_cells(self._fitter.target, grid, affordable_steps(grid))
        sampled = Sampled.joined(own, on_lattice, self._scouts)
        fit = self._fitter.fit(grid, sampled)
        residuals = sampled.values - fit.function(sampled.points).reshape(sampled.values.shape)
        errors = np.abs(residuals / self._tolerance).max(axis=1)
        return fit, float(errors.max()), sampled.points[errors.argmax()]

    def _remember(self, points: FloatArray) -> None:
        found = Sampled.of(points, self._fitter.target(points), SCOUT_VOLUME)
        self._scouts = Sampled.joined(self._scouts, found)


def _small(grid: Grid) -> bool:
    return prod(4 * cells + 1 for cells in grid.intervals) <= 8 * SURVEYED


def _needed_knots(domain: FloatArray, fitter: Fitter) -> Grid:
    """Return the ends of each axis, and a knot wherever a constraint fixes a slice or a point."""
    axes = []
    for axis, (low, high) in enumerate(domain.T):
        fixed = [each.fixes.get(axis, low) for each in fitter.constraints]
        knots = merged_knots([np.clip([low, high, *fixed], low, high)])
        axes.append(np.append(knots[:-1], high))
    return Grid(axes)
