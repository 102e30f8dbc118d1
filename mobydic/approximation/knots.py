"""Placing knots for a given error: refine by bisection, and then thin the knots greedily.

Bisection finds the function's features, but leaves more knots than are needed. Thinning then goes
along each axis in turn, and makes every interval as long as the error allows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from math import prod

import numpy as np
from numba import boolean, float64, int64

from mobydic.approximation.sampling import (
    Function,
    Sampled,
    argmax_by_group,
    cells_at,
    require_samples,
    subdivided,
)
from mobydic.arguments import FloatArray, IntArray
from mobydic.compiling import kernel, reads
from mobydic.errors import ConvergenceError, TooLargeError
from mobydic.regression.fit import fit
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.simplicial.grid import rounding_margin

MOST_VERTICES = 2**18  # bounds the time and memory of a search that cannot succeed
# An interval is not halved below this share of its axis, or this many rounding errors of a knot.
# An error that is still there by then comes from a jump or from noise.
NARROWEST, NARROWEST_IN_ROUNDINGS = 2.0**-44, 64
WORTH_HALVING = 0.5  # an axis is halved if it gains this share of what the best axis gains

EVENING_TRIALS = 4  # bisections of the limit in `_even_steps`, which find it to 4%

IntervalError = Callable[[int, int], float]
"""Maps two candidate knots on one axis, by index, to the largest error of the cells between."""


def bisected(function: Function, grid: Grid, scan: Sampled, interpolation: str) -> Grid:
    """Halve intervals until interpolating the function on the grid is off by at most 1.

    The function's values, and those of the scan, are in units of the error allowed. The error is
    tested at the scan's points and at the midpoints of the cells, faces and edges.
    """
    while True:
        lattice = subdivided(grid, 2)
        points = lattice.vertices()
        values = function(points)
        sampled = require_samples(Sampled.joined(Sampled.of(points, values, 1.0), scan))
        at_knots = function(grid.vertices())
        basis = Basis.of(grid, interpolation=interpolation)
        table = PWASFunction(basis, filled(at_knots, grid.vertices(), grid, sampled))
        errors = np.abs(sampled.values - table(sampled.points)).max(axis=1)
        if errors.max() <= 1:
            return grid
        bad, errors = sampled.points[errors > 1], errors[errors > 1]
        worst = np.unique(np.hstack([argmax_by_group(at, errors) for at in cells_at(grid, bad)]))
        grid = _halved(grid, bad[worst], _gains(function, table, bad[worst]))


def filled(values: FloatArray, points: FloatArray, grid: Grid, sampled: Sampled) -> FloatArray:
    """Return the values at the points, with NaN replaced by a linear continuation of the samples.

    A cell on the edge of the region where the function is defined needs values at all its corners.
    """
    missing = np.isnan(values[:, 0])
    if not missing.any():
        return values
    continued = fit(sampled.points, sampled.values, grid=grid, order=2, lam=0).function
    return np.where(missing[:, None], continued(points), values)


def _gains(function: Function, table: PWASFunction, points: FloatArray) -> FloatArray:
    """Return how much of the error at each point a finer axis would remove, as axes x points.

    Refining an axis leaves the errors on the cell's two faces across it as they are. So the gain is
    the error at the point, less the linear interpolation of the errors on those faces.
    """
    grid = table.basis.terms[0].grid
    errors, gains = function(points) - table(points), []
    for axis, (knots, cells) in enumerate(zip(grid.knots, cells_at(grid, points), strict=True)):
        low, high = points.copy(), points.copy()
        low[:, axis], high[:, axis] = knots[cells], knots[cells + 1]
        share = ((points - low)[:, axis] / np.diff(knots)[cells])[:, None]
        kept = (1 - share) * (function(low) - table(low)) + share * (function(high) - table(high))
        gains.append(np.abs(errors - np.nan_to_num(kept)).max(axis=1))
    return np.array(gains)


def _halved(grid: Grid, points: FloatArray, gains: FloatArray) -> Grid:
    """Halve the cell of each point along the axes that gain most there."""
    chosen, axes = gains >= WORTH_HALVING * gains.max(axis=0), []
    for knots, cells, wanted in zip(grid.knots, cells_at(grid, points), chosen, strict=True):
        least = max(
            NARROWEST * np.ptp(knots), NARROWEST_IN_ROUNDINGS * float(rounding_margin(knots))
        )
        if len(stuck := points[wanted & (np.diff(knots)[cells] < least)]):
            raise ConvergenceError(
                f"No table meets max_error near {stuck[0].tolist()}: the function jumps there, or "
                "is noisier than max_error. Raise max_error, or give a grid"
            )
        axes.append(np.union1d(knots, (knots[cells] + knots[cells + 1])[wanted] / 2))
    if prod(map(len, axes)) > MOST_VERTICES:
        raise TooLargeError(
            f"The search for max_error has passed its limit of {MOST_VERTICES:,} vertices, and the "
            f"error is still too large near {points[0].tolist()}. Check that the function does "
            "not jump there; raise max_error, or give a grid"
        )
    return Grid(axes)


@dataclass(frozen=True, eq=False)
class KnotSelector:
    """Selects knots among the coordinates of a fine lattice, on which the function is known.

    A cell's error is taken as half the range of the interpolation's residuals there. That is about
    what a minimax fit leaves, since it can shift the table to the middle of the range.

    The methods hold a grid as `picks`: for each axis, the indices of its knots in the lattice.
    """

    lattice: Grid
    values: FloatArray
    """The function at the lattice's vertices (vertices x outputs), NaN where it is undefined."""
    corners: FloatArray
    """The same with the NaN filled in, to serve as the corners of cells."""
    is_multilinear: bool

    def thinned(self, start: Grid, kept: Grid, allowed: float) -> Grid:
        """Return a small grid that has the knots of `kept`, and errors within `allowed`.

        Beginning with the fine grid `start`, one axis is thinned at a time. The limit rises in
        equal steps from the error of `start` to `allowed`, so that the first axis cannot use it all
        up. A second sweep, at the full limit, takes what is left.
        """
        picks, required = self._picks(start), self._picks(kept)
        dims = self.lattice.dims
        if (least := self._error(picks)) > allowed / 2:  # too little is left to share out
            picks = [np.union1d(own, (own[:-1] + own[1:]) // 2) for own in picks]
            least = self._error(picks)
        shares = np.linspace(np.clip(least, allowed / 4, allowed), allowed, dims + 1)[1:]
        walk = _even_steps if dims > 1 else _longest_steps
        limits = [*shares, *[allowed] * dims] if dims > 1 else [allowed]
        for turn, limit in enumerate(limits):
            axis = turn % dims
            if len(picks[axis]) == len(required[axis]):  # only the required knots are left
                continue
            found = walk(self._interval_error(picks, axis, limit), limit, required[axis])
            # Where the other axes use up the allowed error, the walk takes every candidate. The
            # earlier knots are then kept.
            if len(found) <= len(picks[axis]):
                picks[axis] = found
        return Grid(knots[own] for knots, own in zip(self.lattice.knots, picks, strict=True))

    def _error(self, picks: Sequence[IntArray]) -> float:
        """Return the largest error of any cell."""
        error = self._interval_error(picks, 0, np.inf)
        return max(error(low, high) for low, high in pairwise(picks[0].tolist()))

    def _interval_error(self, picks: Sequence[IntArray], axis: int, limit: float) -> IntervalError:
        """Return the error of any interval on one axis, with the knots of the other axes fixed.

        An error above `limit` may be understated, since the computation stops there.
        """
        knots = list(self.lattice.knots)
        along = knots.pop(axis)
        located = _located(knots, [*picks[:axis], *picks[axis + 1 :]], self.is_multilinear)
        half_range = partial(_half_range(), *self._lines[axis], along, *located)
        return cache(partial(half_range, self.is_multilinear, limit))

    @cached_property
    def _lines(self) -> list[list[FloatArray]]:
        """For each axis, `values` and `corners` as outputs x lines along that axis x candidates."""
        shape = self.lattice.shape

        def lines(rows: FloatArray, axis: int) -> FloatArray:
            table = np.moveaxis(rows.reshape(*shape, -1, order="F"), [-1, axis], [0, -1])
            return np.ascontiguousarray(table).reshape(len(table), -1, shape[axis])

        return [[lines(self.values, k), lines(self.corners, k)] for k in range(len(shape))]

    def _picks(self, grid: Grid) -> list[IntArray]:
        return list(map(np.searchsorted, self.lattice.knots, grid.knots))


def _located(
    axes: Sequence[FloatArray], picks: Sequence[IntArray], is_multilinear: bool
) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
    """Locate the P points of a lattice on d axes in the Kuhn triangulation of the picked knots.

    The points are listed cell by cell, and one on a face is listed for both cells.

    Returns:
        Where each cell starts in the list (cells + 1). Then for each point: its index in C order
        (P), those of its simplex's vertices (P x d + 1), and its fractions of the cell in falling
        order, between a leading 1 and a trailing 0 (P x d + 2). Their differences are the vertices'
        shares. If `is_multilinear`, the vertices are all 2^d corners, with differences to match.
    """
    cells, points, origins = np.zeros((3, 1), np.int64)
    fractions, strides = np.empty((1, 0)), np.empty((1, 0), np.int64)
    for knots, own in zip(axes, picks, strict=True):
        cell = np.repeat(np.arange(len(own) - 1), np.diff(own) + 1)
        at, low, high = np.arange(len(cell)) - cell, own[cell], own[cell + 1]
        old, new = np.divmod(np.arange(len(points) * len(at)), len(at))
        cells = cells[old] * len(own) + cell[new]
        points, origins = points[old] * len(knots) + at[new], origins[old] * len(knots) + low[new]
        fraction = (knots[at] - knots[low]) / (knots[high] - knots[low])
        fractions = np.column_stack([fractions[old], fraction[new]])
        strides = np.column_stack([strides[old] * len(knots), (high - low)[new]])
    if is_multilinear:
        vertices, shares = origins[:, None], np.ones((len(origins), 1))
        for stride, fraction in zip(strides.T[..., None], fractions.T[..., None], strict=True):
            vertices = np.hstack([vertices, vertices + stride])
            shares = np.hstack([shares * (1 - fraction), shares * fraction])
        falling = 1 - np.pad(shares.cumsum(axis=1), [(0, 0), (1, 0)])
    else:
        walk = np.argsort(-fractions, axis=1)
        vertices = np.column_stack([origins, np.take_along_axis(strides, walk, 1)]).cumsum(axis=1)
        falling = np.pad(np.take_along_axis(fractions, walk, 1), [(0, 0), (1, 1)])
        falling[:, 0] = 1.0
    order = np.argsort(cells, kind="stable")
    starts = np.flatnonzero(np.diff(cells[order], prepend=-1, append=-1))
    return starts, points[order], vertices[order], falling[order]


@kernel(
    *[reads(float64, 3)] * 2,
    reads(float64, 1),
    *[reads(int64, 1)] * 2,
    reads(int64, 2),
    reads(float64, 2),
    boolean,
    float64,
    int64,
    int64,
)
def _half_range(
    values: FloatArray,
    corners: FloatArray,
    along: FloatArray,
    starts: IntArray,
    lines: IntArray,
    vertices: IntArray,
    fractions: FloatArray,
    is_multilinear: bool,
    limit: float,
    low: int,
    high: int,
) -> float:
    """Return the largest error of the cells from `low` to `high`, or the first that passes `limit`.

    The cells are scanned along lines of the lattice, parallel to the axis whose candidates are
    `along`. `values` and `corners` come from `KnotSelector._lines`. The next four arrays come from
    `_located` on the other axes, where each line is a point.

    In Kuhn's triangulation, a line passes into the next simplex whenever its fraction of the way
    from `low` to `high` passes one of its `fractions` on the other axes. From fractions[j + 1] to
    fractions[j], the table along the line has the slope of the cell's edge at vertex j. A
    multilinear table has one slope along the whole line: the blend of all those edges' slopes.
    """
    worst, rises = 0.0, np.empty(vertices.shape[1])
    places = (along[low : high + 1] - along[low]) / (along[high] - along[low])
    for output in range(len(values)):
        for cell in range(len(starts) - 1):
            least = most = 0.0
            for k in range(starts[cell], starts[cell + 1]):
                at_low = 0.0
                for j in range(len(rises)):
                    corner = corners[output, vertices[k, j], low]
                    rises[j] = corners[output, vertices[k, j], high] - corner
                    at_low += (fractions[k, j] - fractions[k, j + 1]) * corner
                if is_multilinear:
                    blend = 0.0
                    for j in range(len(rises)):
                        blend += (fractions[k, j] - fractions[k, j + 1]) * rises[j]
                    rises[:] = blend
                j, passed = len(rises) - 1, 0.0
                for i in range(len(places)):
                    while places[i] > fractions[k, j]:
                        passed += (fractions[k, j] - fractions[k, j + 1]) * rises[j]
                        j -= 1
                    rise = passed + (places[i] - fractions[k, j + 1]) * rises[j]
                    residual = values[output, lines[k], low + i] - at_low - rise
                    least = residual if residual < least else least  # unlike min, this skips NaN
                    most = residual if residual > most else most
            worst = max(worst, (most - least) / 2)
            if worst > limit:
                return worst
    return worst


def _even_steps(error: IntervalError, limit: float, required: IntArray) -> IntArray:
    """Return as few knots as `_longest_steps` does, under the lowest limit that needs no more.

    That evens out the intervals' errors, and leaves more of the allowed error to the other axes.
    """
    picks, too_low = _longest_steps(error, limit, required), limit / 2
    for _ in range(EVENING_TRIALS):
        trial = (too_low * limit) ** 0.5
        if len(found := _longest_steps(error, trial, required)) <= len(picks):
            picks, limit = found, trial
        else:
            too_low = trial
    return picks


def _longest_steps(error: IntervalError, limit: float, required: IntArray) -> IntArray:
    """Return knots that include the required ones, making each interval as long as `limit` allows.

    Each interval's end is found by exponential search: double the length until it fails, and then
    bisect.
    """
    picks, step = [int(required[0])], 2
    for stop in required[1:].tolist():
        while (low := picks[-1]) < stop:
            good, bad = low + 1, stop + 1
            trial = min(low + max(step, 2), stop)
            while bad - good > 1:
                good, bad = (trial, bad) if error(low, trial) <= limit else (good, trial)
                trial = min(2 * good - low, stop) if bad > stop else (good + bad) // 2
            picks.append(good)
            step = good - low
    return np.array(picks)
