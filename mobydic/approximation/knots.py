"""Find a function's features: halve intervals until interpolation meets the tolerance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from math import prod

import numpy as np
from numba import float64, int64

from mobydic.approximation.sampling import (
    Function,
    Sampled,
    cells_at,
    required,
    subdivided,
    worst_of_each,
)
from mobydic.arguments import FloatArray, IntArray
from mobydic.compiling import kernel, reads
from mobydic.errors import ConvergenceError, TooLargeError
from mobydic.regression.fit import fit
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.simplicial.grid import rounding_margin

MOST_VERTICES = 2**18
NARROWEST = 2.0**-44  # of an axis
WORTH_HALVING = 0.5  # against the axis that gains most

EVENING_TRIALS = 4

Slab = Callable[[int, int], float]
"""From two candidates on an axis to the error of the cells between them."""


def bisected(function: Function, grid: Grid, scouts: Sampled) -> Grid:
    """Refine the grid until it interpolates within 1, at its midpoints and at the scouts.

    The function's values, and the scouts', are in units of the tolerance.
    """
    while True:
        lattice = subdivided(grid, 2)
        points = lattice.vertices()
        values = function(points)
        sampled = required(Sampled.joined(Sampled.of(points, values, 1.0), scouts))
        at_knots = function(grid.vertices())
        table = PWASFunction(Basis.of(grid), filled(at_knots, grid.vertices(), grid, sampled))
        errors = np.abs(sampled.values - table(sampled.points)).max(axis=1)
        if errors.max() <= 1:
            return grid
        bad, errors = sampled.points[errors > 1], errors[errors > 1]
        worst = np.unique(np.hstack([worst_of_each(at, errors) for at in cells_at(grid, bad)]))
        grid = _halved(grid, bad[worst], _gains(function, table, bad[worst]))


def filled(values: FloatArray, points: FloatArray, grid: Grid, sampled: Sampled) -> FloatArray:
    """Replace NaN by a straight continuation of the samples, so that edge cells have corners."""
    missing = np.isnan(values[:, 0])
    if not missing.any():
        return values
    continued = fit(sampled.points, sampled.values, grid=grid, order=2, lam=0).function
    return np.where(missing[:, None], continued(points), values)


def _gains(function: Function, table: PWASFunction, points: FloatArray) -> FloatArray:
    """Return how much of the error at each point a finer axis would remove, as axes x points.

    That is the part which is not already there on the cell's two faces across that axis.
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
    chosen, axes = gains >= WORTH_HALVING * gains.max(axis=0), []
    for knots, cells, wanted in zip(grid.knots, cells_at(grid, points), chosen, strict=True):
        least = max(NARROWEST * np.ptp(knots), 64 * float(rounding_margin(knots)))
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
class Survey:
    """A function's values on a fine lattice, whose coordinates are the candidates for knots."""

    lattice: Grid
    values: FloatArray
    """A row a vertex, and NaN where the function is undefined."""
    corners: FloatArray
    """The same without NaN."""

    def thinned(self, start: Grid, kept: Grid, allowed: float) -> Grid:
        """Return a small grid that has the knots of `kept`, and errors within `allowed`.

        From the error of `start`, the allowance grows axis by axis, so that each gets a share. A
        second sweep takes up what is left.
        """
        picks, stops = self._picks(start), self._picks(kept)
        dims = self.lattice.dims
        if (least := self._error(picks)) > allowed / 2:
            picks = [np.union1d(own, (own[:-1] + own[1:]) // 2) for own in picks]
            least = self._error(picks)
        shares = np.linspace(np.clip(least, allowed / 4, allowed), allowed, dims + 1)[1:]
        walk = _even_steps if dims > 1 else _longest_steps
        for turn, limit in enumerate([*shares, *[allowed] * dims] if dims > 1 else [allowed]):
            if len(picks[axis := turn % dims]) == len(stops[axis]):
                continue
            found = walk(self._slab(picks, axis, limit), limit, stops[axis])
            # Where the other axes use up the allowance, a walk crawls from candidate to candidate.
            if len(found) <= len(picks[axis]):
                picks[axis] = found
        return Grid(knots[own] for knots, own in zip(self.lattice.knots, picks, strict=True))

    def _error(self, picks: Sequence[IntArray]) -> float:
        error = self._slab(picks, 0, np.inf)
        return max(error(low, high) for low, high in pairwise(picks[0].tolist()))

    def _slab(self, picks: Sequence[IntArray], axis: int, limit: float) -> Slab:
        """Hold the knots of the other axes, on which each line along this one has its simplex."""
        knots = list(self.lattice.knots)
        along = knots.pop(axis)
        simplices = _simplices(knots, [*picks[:axis], *picks[axis + 1 :]])
        return cache(partial(_half_range(), *self._lines[axis], along, *simplices, limit))

    @cached_property
    def _lines(self) -> list[list[FloatArray]]:
        """For each axis, the values and the corners as outputs x lines along it x candidates."""
        shape = self.lattice.shape

        def lines(rows: FloatArray, axis: int) -> FloatArray:
            table = np.moveaxis(rows.reshape(*shape, -1, order="F"), [-1, axis], [0, -1])
            return np.ascontiguousarray(table).reshape(len(table), -1, shape[axis])

        return [[lines(self.values, k), lines(self.corners, k)] for k in range(len(shape))]

    def _picks(self, grid: Grid) -> list[IntArray]:
        return list(map(np.searchsorted, self.lattice.knots, grid.knots))


def _simplices(
    axes: Sequence[FloatArray], picks: Sequence[IntArray]
) -> tuple[IntArray, IntArray, IntArray, FloatArray]:
    """List a lattice's points cell by cell, for the knots picked. One on a face is in both cells.

    Returns:
        Where each cell starts in the list. Then for each point its index in C order, those of its
        simplex's vertices, and its fractions of the cell in falling order, from a 1 to a 0.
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
    limit: float,
    low: int,
    high: int,
) -> float:
    """Return the largest error of the cells from `low` to `high`, or the first that passes `limit`.

    A line crosses Kuhn's simplices at its own `fractions` of the way from `low` to `high`. From
    fractions[j + 1] to fractions[j], the table along it has the slope of the edge at vertex j.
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
                j, passed = len(rises) - 1, 0.0
                for i in range(len(places)):
                    while places[i] > fractions[k, j]:
                        passed += (fractions[k, j] - fractions[k, j + 1]) * rises[j]
                        j -= 1
                    rise = passed + (places[i] - fractions[k, j + 1]) * rises[j]
                    residual = values[output, lines[k], low + i] - at_low - rise
                    least = residual if residual < least else least  # which passes over NaN
                    most = residual if residual > most else most
            worst = max(worst, (most - least) / 2)
            if worst > limit:
                return worst
    return worst


def _even_steps(error: Slab, limit: float, stops: IntArray) -> IntArray:
    """Take the fewest steps, under the lowest limit that needs no more. That leaves room."""
    picks, too_low = _longest_steps(error, limit, stops), limit / 2
    for _ in range(EVENING_TRIALS):
        trial = (too_low * limit) ** 0.5
        if len(found := _longest_steps(error, trial, stops)) <= len(picks):
            picks, limit = found, trial
        else:
            too_low = trial
    return picks


def _longest_steps(error: Slab, limit: float, stops: IntArray) -> IntArray:
    """Walk through all the stops, each step as long as fits: double it, then halve the doubt."""
    picks, step = [int(stops[0])], 2
    for stop in stops[1:].tolist():
        while (low := picks[-1]) < stop:
            good, bad = low + 1, stop + 1
            trial = min(low + max(step, 2), stop)
            while bad - good > 1:
                good, bad = (trial, bad) if error(low, trial) <= limit else (good, trial)
                trial = min(2 * good - low, stop) if bad > stop else (good + bad) // 2
            picks.append(good)
            step = good - low
    return np.array(picks)
