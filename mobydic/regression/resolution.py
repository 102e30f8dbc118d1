"""The error of a grid too coarse for the true function, which the posterior variance leaves out.

Where rows fill the cells, it shows in the residuals: see `lack_of_fit`. Where they do not, as
between the levels of a factorial design, it can only be inferred from the curvature: see `Gaps`.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import prod
from typing import Self

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.data.rows import Block, Samples
from mobydic.dependence.pilot import unit_box
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.threads import BLOCK_ROWS

FEWEST_ROWS = 50  # fewer give too few close pairs to fit a line through
NEIGHBOURS, QUERIES = 4, 2**12  # each of at most QUERIES rows is paired with its nearest NEIGHBOURS
CLOSEST_SHARE = 0.6  # of those pairs are kept, since the variogram is straight only near 0
EQUAL_DISTANCES = 1e-3  # distances that vary by a smaller share, as on a lattice, give no slope
SIGNIFICANT = 2.5  # standard errors, within which a lack of fit is taken for chance
BINS = 256  # along an input, in which the presence of rows is noted
# A point is in a gap if the nearest row is farther than a reach: 1/16 of the range or, among few
# rows, five of their mean spacings, which chance rarely leaves empty on both sides. Coverage falls
# from 1 to 0 between 1 - FADE and 1 + FADE reaches.
LEAST_REACH, REACH_IN_SPACINGS, FADE = 1 / 16, 5, 0.2
INTERPOLATION_SIGMAS = 1.6  # the estimated error of interpolation counts as so many standard errors
FEWEST_INTERVALS = 2  # that `thinned` leaves on an axis. One would hide even an empty half


def lack_of_fit(function: PWASFunction, block: Block, spare_share: FloatArray) -> FloatArray:
    """Return the share of each output's residual variance that neighbouring rows have in common.

    Half the squared difference of two residuals, the variogram, tends to the noise's variance as
    the rows close in, since the grid's error is then the same in both. So for close rows i and j,

        shortfall = (r_i^2 + r_j^2) / (2 spare_share) - (r_i - r_j)^2 / 2

    tends to the variance of the grid's error. That limit is the intercept of a least-squares line
    of the shortfalls against the distances. The rows must be independent. `spare_share` is each
    output's 1 - dof / rows, by which the fit has shrunk the residuals' variance.
    """
    from scipy.spatial import KDTree  # loaded on use

    points = unit_box(block.X[:, np.isfinite(function.domain[0])])
    if len(points) < FEWEST_ROWS or not points.size:
        return np.zeros(function.outputs)
    residuals = block.y - function(block.X).reshape(block.y.shape)
    if block.weights is not None:
        residuals *= np.sqrt(block.weights)[:, None]
    some = np.arange(0, len(points), 1 + len(points) // QUERIES)
    distances, near = KDTree(points).query(points[some], NEIGHBOURS + 1, eps=0.2)
    is_pair = (near != some[:, None]) & (distances <= np.quantile(distances[:, 1:], CLOSEST_SHARE))
    own, other = residuals[some[np.nonzero(is_pair)[0]]], residuals[near[is_pair]]
    variances = (own**2 + other**2) / 2 / spare_share
    shortfalls = variances - (own - other) ** 2 / 2
    line = np.column_stack([np.ones(len(own)), distances[is_pair]])
    # The line's intercept is linear in the shortfalls, with these coefficients.
    intercept = np.linalg.pinv(line, EQUAL_DISTANCES * line[:, 1].mean())[0]
    shared = intercept @ shortfalls
    scatter = shortfalls - line @ np.linalg.lstsq(line, shortfalls)[0]
    error = np.sqrt(2 * intercept**2 @ scatter**2)  # most pairs are found from both ends
    shares = shared / (variances.mean(axis=0) + 1e-300)
    return np.where(shared > SIGNIFICANT * error, shares.clip(0, 1), 0.0)


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where the rows lie along each input. It keeps a few numbers a cell, and no row."""

    function: PWASFunction
    unseen: list[list[FloatArray]]
    """For each term, axis and cell: 0 if rows spread across it, up to 1 if none is off a knot."""
    covered: dict[int, FloatArray]
    """For each input in use and each bin along it: 1 near rows, falling to 0 in a gap."""

    @classmethod
    def of(cls, function: PWASFunction, samples: Samples) -> Self:
        """Find `unseen` from a sample of the rows, and `covered` from all of them."""
        terms, domain = function.basis.terms, function.domain
        X = samples.read(slice(None, None, 1 + samples.rows // BLOCK_ROWS)).X
        unseen = [
            [
                _unseen(knots, X[:, column])
                for knots, column in zip(grid.knots, columns, strict=True)
            ]
            for grid, columns in terms
        ]
        used = np.flatnonzero(function.basis.has_axis).tolist()
        occupied = {column: np.zeros(BINS, bool) for column in used}
        for start in range(0, samples.rows, BLOCK_ROWS):
            X = samples.read(slice(start, start + BLOCK_ROWS)).X
            for column, marks in occupied.items():
                marks[_bins(X[:, column], domain[:, column])] = True
        reach = BINS * max(LEAST_REACH, REACH_IN_SPACINGS / np.count_nonzero(samples.in_use))
        covered = {}
        for column, marks in occupied.items():
            distances = np.abs(np.arange(BINS)[:, None] - np.flatnonzero(marks)).min(axis=1)
            covered[column] = np.interp(distances / reach, [1 - FADE, 1 + FADE], [1, 0])
        return cls(function, unseen, covered)

    def coverage(self, points: FloatArray) -> FloatArray:
        """Return 1 for points among the rows, falling to 0 in a gap along any one input."""
        domain = self.function.domain
        shares = [own[_bins(points[:, k], domain[:, k])] for k, own in self.covered.items()]
        return np.asarray(np.min(shares, axis=0))

    def squared_errors(self, points: FloatArray) -> FloatArray:
        """Return the variance that stands for interpolating across cells that no row has seen.

        At the place t in a cell with widths h, a simplex misses a quadratic by the sum over the
        axes i and j of f_ij h_i h_j (min(t_i, t_j) - t_i t_j) / 2. The table's own second
        differences stand in for f_ij. A multilinear table misses only the parts with i = j.
        """
        function = self.function
        errors = np.zeros((len(points), function.outputs))
        weights = function.weights.reshape(function.basis.size, -1)
        for term, span, unseen in zip(
            function.terms, function.basis.slices, self.unseen, strict=True
        ):
            if not any(cells.any() for cells in unseen):
                continue
            grid, columns = term.basis.terms[0]
            table = weights[span].reshape((*grid.shape, -1), order="F")
            cells, t = zip(*map(_located, grid.knots, points.T[list(columns)]), strict=True)
            widths = [np.diff(knots)[at] for knots, at in zip(grid.knots, cells, strict=True)]
            for i, j in combinations_with_replacement(range(grid.dims), 2):
                if i != j and function.basis.is_multilinear:
                    continue
                share = np.maximum(unseen[i][cells[i]], unseen[j][cells[j]])
                reach = widths[i] * widths[j] * (np.minimum(t[i], t[j]) - t[i] * t[j])
                bend = _second_derivative(table, grid.knots, i, j).reshape(grid.size, -1, order="F")
                at_points = replace(term, weights=bend, output_names=None)(points)
                errors += np.abs(at_points) * (share * reach / (2 if i == j else 1))[:, None]
        return (errors / INTERPOLATION_SIGMAS) ** 2


def thinned(support: PWASFunction, most_vertices: int, whole_axes: Collection[int]) -> PWASFunction:
    """Move one table of each vertex's rows' worth of data onto fewer of its knots.

    An automatic table may have many more cells than there are rows, so that it follows a smooth
    curve closely. An empty cell is then no hole in the data. With about as many vertices as rows,
    it is. The `whole_axes` keep all their knots.
    """
    grid, columns = support.basis.terms[0]
    for most in range(max(*grid.intervals, FEWEST_INTERVALS), FEWEST_INTERVALS - 1, -1):
        shape = [n if i in whole_axes else min(n, most + 1) for i, n in enumerate(grid.shape)]
        if prod(shape) <= most_vertices:
            break
    coarse = Grid(
        knots[np.linspace(0, len(knots) - 1, count).round().astype(int)]
        for knots, count in zip(grid.knots, shape, strict=True)
    )
    shares = Basis([(coarse, range(grid.dims))]).matrix(grid.vertices())
    basis = Basis([(coarse, columns)], support.inputs)
    return replace(support, basis=basis, weights=shares.T @ support.weights)


def _bins(values: FloatArray, ends: FloatArray) -> IntArray:
    places = np.nan_to_num((values - ends[0]) / (ends[1] - ends[0])).clip(0, 1)
    return np.asarray(np.minimum(places * BINS, BINS - 1), np.int64)


def _located(knots: FloatArray, values: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return each value's cell, and its place there from 0 to 1."""
    cells = (np.searchsorted(knots, values, "right") - 1).clip(0, len(knots) - 2)
    return cells, ((values - knots[cells]) / np.diff(knots)[cells]).clip(0, 1)


def _unseen(knots: FloatArray, values: FloatArray) -> FloatArray:
    """Return how little the rows show of each cell's inside, from 0 to 1.

    With t a row's place in its cell, 6 t (1 - t) averages 1 over evenly spread rows, and is 0 on
    the knots. A cell counts as fully seen from a mean of 1/2.
    """
    cells, t = _located(knots, values)
    counts = np.bincount(cells, minlength=len(knots) - 1)
    inside = 6 * np.bincount(cells, t * (1 - t), len(counts)) / np.maximum(counts, 1)
    return np.asarray((1 - 2 * inside).clip(0, 1))


def _second_derivative(
    table: FloatArray, knots: tuple[FloatArray, ...], i: int, j: int
) -> FloatArray:
    """Return the divided differences of a table along axes i and j, at every vertex."""
    if i == j and len(knots[i]) < 3:
        return np.zeros_like(table)
    slopes = np.gradient(table, knots[i], axis=i, edge_order=2 if i == j else 1)
    return np.asarray(np.gradient(slopes, knots[j], axis=j))
