"""The search for a small table that meets a given error.

A `GridSequence` holds grids for ever smaller errors, none with fewer vertices than the one before.
`GridSearch` fits them in turn, and returns the first fit that is within the error.

The sequence depends on the function alone. The error asked for decides only where in it the search
starts, and what passes. That is why a looser error never takes more weights.
"""

from collections.abc import Callable
from math import ceil, log2
from typing import NamedTuple

import numpy as np

from mobydic.approximation.fitting import Fitter
from mobydic.approximation.knots import KnotSelector, bisected, filled
from mobydic.approximation.result import Approximation
from mobydic.approximation.sampling import (
    Function,
    Sampled,
    affordable_steps,
    sample_cells,
    subdivided,
)
from mobydic.arguments import FloatArray
from mobydic.constraints.base import mirror_centre, required_knots
from mobydic.constraints.rows import merged_knots, mirrored_knots
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.simplicial import Grid, PWASFunction

GRIDS_PER_HALVING = 16  # of the error, so they are 4% apart. `candidate` needs a power of two
# The lattice of candidate knots: (steps in a fine cell, the most points to spend on so many). The
# most steps that either pair affords are taken, since more steps place the knots better.
LATTICES = ((32, 2**17), (4, 2**21))
SAFETY = 0.99  # of the tolerance, since the search for the worst point may fall a little short
SCAN_VOLUME = 1e-30  # scattered points only bound the error: the lattices have all the volume
REFITS = 4  # the most minimax fits on one grid
SQUARED_EXCESS = 4 / 3  # on a parabola, the largest error of least squares over that of minimax
# A fit can beat its grid's nominal error. So a grid that is quick to fit is tried even if that
# error is too high by this factor.
OPTIMISM, QUICK_VERTICES = 1.3, 256
# An error of so many times the nominal one has another cause than the size of the grid.
MISSED_FEATURE = 4  # in interpolation: a feature that the scan missed
FORCED_BY_CONSTRAINTS = 8  # in a constrained fit: the constraints
MOST_GRIDS, MOST_RESTARTS = 5 * GRIDS_PER_HALVING, 24  # after which the search gives up


class Resolution(NamedTuple):
    """What the grids within one halving of the error are all made from."""

    fine: Grid
    """A grid that resolves the function's features."""
    selector: KnotSelector
    """Thins that grid."""
    sampled: Sampled
    """Samples of the fine grid's cells."""


class CandidateGrid(NamedTuple):
    """A grid, and samples that cover the function's features."""

    grid: Grid
    sampled: Sampled


class GridSequence:
    """Grids for ever smaller errors, built on request. Grid k aims at `nominal_error(k)`.

    Args:
        function: The function to approximate.
        kept: Grid 0, whose knots every other grid has too.
        scan: Scattered samples, which reveal features that fall between the knots.
        interpolation: How the tables will be read.
    """

    def __init__(self, function: Function, kept: Grid, scan: Sampled, interpolation: str) -> None:
        self._interpolation = interpolation
        self._function, self._kept, self._scan = function, kept, scan
        known = np.vstack([scan.values, function(kept.vertices())])
        self._top = float(np.max(np.nanmax(known, axis=0) - np.nanmin(known, axis=0)))
        self._resolutions: list[Resolution] = []
        self._candidates = {0: CandidateGrid(kept, scan)}

    def nominal_error(self, k: int) -> float:
        """Return the error that grid k aims at. For grid 0 it is the function's whole range."""
        return float(self._top * 2 ** (-k / GRIDS_PER_HALVING))

    def first_within(self, error: float) -> int:
        """Return the index of the first grid that aims at this error or less."""
        return ceil(GRIDS_PER_HALVING * log2(max(self._top / error, 1.0)))

    def candidate(self, k: int) -> CandidateGrid:
        """Return grid k.

        Thinning is greedy, so a smaller error can happen to give a smaller grid. To keep the sizes
        rising without building every grid, the indices form a binary tree: the size of grid k is
        held between those of the grids k - stride and k + stride, by taking one of them instead.
        """
        if k not in self._candidates:
            stride = min(k & -k, GRIDS_PER_HALVING)  # the largest power of two that divides k
            below = self.candidate(k - stride)
            resolution = self._resolution((k - 1) // GRIDS_PER_HALVING)
            found = CandidateGrid(
                resolution.selector.thinned(resolution.fine, self._kept, self.nominal_error(k)),
                resolution.sampled,
            )
            if stride < GRIDS_PER_HALVING:
                above = self.candidate(k + stride)
                found = above if found.grid.size >= above.grid.size else found
            self._candidates[k] = below if found.grid.size < below.grid.size else found
        return self._candidates[k]

    def _resolution(self, halvings: int) -> Resolution:
        """Return the resolution after so many halvings. Each refines the one before it."""
        if halvings == len(self._resolutions):
            unit = self.nominal_error(halvings * GRIDS_PER_HALVING)
            last = self._resolutions[-1] if self._resolutions else None
            scan = self._scan._replace(values=self._scan.values / unit)
            start = last.fine if last else self._kept
            fine = bisected(lambda x: self._function(x) / unit, start, scan, self._interpolation)
            self._resolutions.append(last if last and fine is start else self._resolved_on(fine))
        return self._resolutions[halvings]

    def _resolved_on(self, fine: Grid) -> Resolution:
        steps = max(min(most, affordable_steps(fine, budget)) for most, budget in LATTICES)
        lattice = subdivided(fine, steps)
        points = lattice.vertices()
        values = self._function(points)
        sampled = sample_cells(self._function, fine, affordable_steps(fine))
        corners = filled(values, points, fine, Sampled.joined(sampled, self._scan))
        selector = KnotSelector(lattice, values, corners, self._interpolation == "multilinear")
        return Resolution(fine, selector, sampled)


class FailedFit(NamedTuple):
    """The worst error of a table that failed, and its place."""

    error: float
    where: FloatArray
    unseen: FloatArray
    """Any points on a feature that the sequence of grids has missed."""


class GridSearch:
    """Finds the first grid of a `GridSequence` whose fit is within the tolerance.

    Errors are counted in units that make every output's tolerance the same number.

    Args:
        fitter: The function, the loss and the constraints.
        domain: A row of minima and a row of maxima.
        tolerance: The error allowed in each output.
        scan: Scattered samples, which reveal features that fall between the knots.
        adjusted: Changes each grid before it is fitted.
    """

    def __init__(
        self,
        fitter: Fitter,
        domain: FloatArray,
        tolerance: FloatArray,
        scan: Sampled,
        adjusted: Callable[[Grid], Grid] = lambda grid: grid,
    ) -> None:
        self._fitter, self._scan, self._adjusted = fitter, scan, adjusted
        self._kept = needed_knots(domain, fitter)
        # Ten digits, so that tolerances in the same proportions give the very same units.
        self._units = np.array([float(f"{ratio:.9e}") for ratio in tolerance / tolerance[0]])
        self._allowed = SAFETY * float(tolerance[0])

    def run(self) -> Approximation:
        """Return the first table that is within the tolerance at points that it has never seen.

        If a fit reveals a feature that the scan missed, the search starts again with those points.
        """
        with progress("Searching for a grid", unit="grids") as report:
            for _ in range(MOST_RESTARTS):
                outcome = self._try_grids(report)
                if isinstance(outcome, Approximation):
                    return outcome
                error, where, unseen = outcome
                if not len(unseen):
                    break
                self._scan = self._extended(self._scan, unseen)
        cause = "the constraints keep the table from it" if self._fitter.constraints else "it jumps"
        raise ConvergenceError(
            f"No table was found that meets max_error: the error near {where.tolist()} is "
            f"still {SAFETY * error / self._allowed:.3g} times as large. Check "
            f"whether {cause} there"
        )

    def _try_grids(self, report: Callable[[float], object]) -> Approximation | FailedFit:
        """Try grid after grid, until one passes or shows that the later ones will not."""
        fitter, tried = self._fitter, None
        scan = self._scan._replace(values=self._scan.values / self._units)
        grids = GridSequence(
            lambda x: fitter.target(x) / self._units, self._kept, scan, fitter.interpolation
        )
        aim = self._allowed / (1 if fitter.minimax else SQUARED_EXCESS)
        first = grids.first_within(OPTIMISM * aim)
        for k in range(first, first + MOST_GRIDS):
            candidate, nominal_error = grids.candidate(k), grids.nominal_error(k)
            if candidate is tried or (nominal_error > aim and candidate.grid.size > QUICK_VERTICES):
                continue
            outcome, tried = self._attempt(candidate, nominal_error), candidate
            report(1)
            if isinstance(outcome, Approximation) or len(outcome.unseen):
                break
            hopeless = self._allowed + FORCED_BY_CONSTRAINTS * nominal_error
            if fitter.constraints and outcome.error > hopeless:
                break
        return outcome

    def _attempt(self, candidate: CandidateGrid, nominal_error: float) -> Approximation | FailedFit:
        """Fit one grid. Under minimax, the worst points found join the samples for a refit."""
        fitter = self._fitter
        grid = with_mirrored_knots(self._adjusted(candidate.grid), fitter)
        own = sample_cells(fitter.target, grid, affordable_steps(grid))
        on_fine_grid = candidate.sampled._replace(values=candidate.sampled.values * self._units)
        sampled = Sampled.joined(own, on_fine_grid, self._scan)
        for seed in range(REFITS if fitter.minimax else 1):
            fit = fitter.fit(grid, sampled)
            errors, places = self._errors(fit.function, sampled), sampled.points
            if errors.max() > self._allowed:
                break
            measured = fitter.measure(fit.function, seed)
            errors, places = measured.worst / self._units, measured.where
            if not errors.max() > self._allowed:
                return Approximation.of(fit, measured)
            sampled = self._extended(sampled, measured.peaks)
        # Plain interpolation tells a missed feature from an error that the constraints force.
        unseen = sampled.points[:0]
        if errors.max() > MISSED_FEATURE * nominal_error:
            exact, fitted = fitter.target(grid.vertices()), fit.function.weights
            corners = np.where(np.isnan(exact), fitted.reshape(exact.shape), exact)
            gaps = self._errors(PWASFunction(fit.function.basis, corners), sampled)
            unseen = sampled.points[gaps > max(MISSED_FEATURE * nominal_error, gaps.max() / 2)]
        return FailedFit(float(errors.max()), places[errors.argmax()], unseen)

    def _errors(self, table: PWASFunction, sampled: Sampled) -> FloatArray:
        """Return each sample's largest error over the outputs."""
        residuals = sampled.values - table(sampled.points).reshape(sampled.values.shape)
        return np.asarray(np.abs(residuals / self._units).max(axis=1))

    def _extended(self, sampled: Sampled, points: FloatArray) -> Sampled:
        """Return the samples with more at these points."""
        found = Sampled.of(points, self._fitter.target(points), SCAN_VOLUME)
        return Sampled.joined(sampled, found)


def with_mirrored_knots(grid: Grid, fitter: Fitter) -> Grid:
    """Return the grid with the knots that its symmetric constraints need."""
    return Grid(
        mirrored_knots(knots, mirror_centre(fitter.constraints, axis))
        for axis, knots in enumerate(grid.knots)
    )


def needed_knots(domain: FloatArray, fitter: Fitter) -> Grid:
    """Return the ends of each axis, and a knot wherever a constraint needs one."""
    axes = []
    for axis, (low, high) in enumerate(domain.T):
        required = required_knots(fitter.constraints, axis)
        knots = merged_knots([np.clip([low, high, *required], low, high)])
        axes.append(np.append(knots[:-1], high))
    return Grid(axes)
