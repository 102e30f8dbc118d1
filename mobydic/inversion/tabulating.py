"""The knots and weights of an inverse g, from samples of the function f that it inverts.

No equation is solved. Each point (u, z) of a lattice over f's domain gives the row
g(f(u, z), z) = u, and g is fitted to those rows. Its residuals are the round-trip errors.

Three things lower the largest error of a table of a given size:

- A pattern search shares the intervals out between the axes.
- The knots follow de Boor's equidistribution. An interval's error grows with its squared width, so
  they move until the roots of the intervals' errors are equal.
- As in Lawson's algorithm, the rows with the largest errors gain weight from fit to fit.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil, log, prod
from typing import NamedTuple

import numpy as np

from mobydic.approximation.error_search import MeasuredErrors, measure_errors
from mobydic.approximation.sampling import Sampled, cells_at, subdivided
from mobydic.arguments import FloatArray
from mobydic.constraints import Constraint
from mobydic.errors import InputError
from mobydic.inversion.swap import Swap
from mobydic.regression.fit import fit
from mobydic.simplicial import Grid, PWASFunction
from mobydic.simplicial.partition import Axis, grid_over

FEWEST_SAMPLES, SAMPLES_A_VERTEX = 2**15, 48  # so that each cell of g has dozens
SMOOTHING = 1e-3  # lam over (cell width)^4: it decides only the entries that f does not reach
NORM = 8  # of the errors, by which grids compete. Unlike their maximum, it gains from every cell
TRADES = (1.6, 1.25, 1.1)  # the factors by which one axis gains knots from the others, in turn
NOTICEABLE = 0.01  # the least relative gain for which a trade is made
DAMPING = 0.5  # of a move of the knots, since an interval's error depends on the other axes too
LEAST_ERROR_SHARE = 0.02  # of the worst interval's error: with less, an exact one would take all
RELAXATIONS = 6  # moves of the knots, before the pattern search and after it
SEARCHED_CELLS = 2**12  # the fewest in which the largest error is sought
REWEIGHTINGS = 16  # after which the largest error falls by only a few percent more
TOLERATED = 0.7  # of the largest error. Rows below it keep their weight, so the RMS error stays low


class Trial(NamedTuple):
    """A least-squares table, and each sample's largest error in the `units` of its outputs."""

    table: PWASFunction
    errors: FloatArray

    @property
    def grid(self) -> Grid:
        """The table's grid."""
        return self.table.basis.terms[0].grid

    @property
    def score(self) -> float:
        """The log of the errors' `NORM`, which is lower for a better grid."""
        return log(np.mean(self.errors**NORM) + np.finfo(float).tiny) / NORM


@dataclass(frozen=True, eq=False)
class Tabulator:
    """Fits tables of the inverse of a swap, with up to about `size` vertices."""

    swap: Swap
    size: int
    units: FloatArray
    """For each solved input, the error that counts as 1."""
    interpolation: str
    constraints: Sequence[Constraint]

    @cached_property
    def box(self) -> FloatArray:
        """The range of g's inputs that f reaches, 2 x inputs."""
        swapped = self._sampled.points
        return np.array([swapped.min(axis=0), swapped.max(axis=0)])

    def grid_of(self, axes: Sequence[Axis]) -> Grid:
        """Return the grid of these counts or knots over `box`. Levels keep their own knots."""
        own = self.swap.grid.knots
        return grid_over(
            self.box, [own[k] if k in self.swap.levels else x for k, x in enumerate(axes)]
        )

    def best_grid(self) -> Grid:
        """Search for the grid of at most `size` vertices with the least errors."""
        numeric = [k for k in range(self.swap.grid.dims) if k not in self.swap.levels]
        dims, intervals = len(numeric), self._scaled_to_size(np.ones(self.swap.grid.dims))
        best = self._relaxed(self._trial(self.grid_of(intervals)))
        if dims == 1:
            return self._relaxed(best).grid
        for factor in TRADES:
            # The list grows: a trade that helps is made again.
            trades = [(axis, power) for axis in numeric for power in (1, -1)]
            for axis, power in trades:
                shape = np.array(best.grid.shape, float)
                shape[axis] *= factor ** (power * dims / (dims - 1))
                rival = self._moved(best, self._scaled_to_size(shape))
                if rival.score < best.score - NOTICEABLE:
                    best = rival
                    trades.append((axis, power))
        return self._relaxed(best).grid

    def table(self, grid: Grid) -> tuple[PWASFunction, MeasuredErrors]:
        """Return a table on the grid with nearly the least largest error, and its errors."""
        sampled = _within(grid, self._sampled)
        if not len(sampled.points):
            raise InputError("grid lies outside the values that the function takes")
        # The worst errors lie on kinks, between the samples. A first fit shows where.
        first = self._least_squares(grid, sampled, ())
        peaks = self._rows(round_trip_errors(self.swap, first, seed=1).peaks)
        points, values, _ = Sampled.joined(sampled, _within(grid, peaks))
        weights = np.column_stack([self._lawson(grid, points, own) for own in values.T])
        # Entries that f never reaches continue the others, but need not go past them all.
        reached = weights[first.basis.matrix(points).sum(axis=0) > 0]
        table = PWASFunction(first.basis, weights.clip(reached.min(axis=0), reached.max(axis=0)))
        return table, round_trip_errors(self.swap, table)

    @cached_property
    def _sampled(self) -> Sampled:
        return self._rows(self.swap.lattice(max(FEWEST_SAMPLES, SAMPLES_A_VERTEX * self.size)))

    def _rows(self, points: FloatArray) -> Sampled:
        return Sampled.of(self.swap(points), points[:, self.swap.solved], 1.0)

    def _least_squares(
        self, grid: Grid, sampled: Sampled, constraints: Sequence[Constraint]
    ) -> PWASFunction:
        return fit(
            sampled.points,
            sampled.values,
            weights=sampled.volumes,
            grid=grid,
            interpolation=self.interpolation,
            lam=SMOOTHING / max(grid.intervals) ** 4 / sampled.volumes.mean(),
            constraints=constraints,
        ).function

    def _lawson(self, grid: Grid, points: FloatArray, values: FloatArray) -> FloatArray:
        """Return one output's weights. The constraints join only for the last fit."""
        rows = best = Sampled(points, values, np.ones(len(points)))
        least = np.inf
        for _ in range(REWEIGHTINGS):
            errors = np.abs(self._least_squares(grid, rows, ())(points) - values)
            if errors.max() < least:
                best, least = rows, errors.max()
            if not least:
                break
            factors = np.maximum(errors / (TOLERATED * errors.max()), 1.0) ** 2
            rows = rows._replace(volumes=rows.volumes * factors)
        return self._least_squares(grid, best, self.constraints).weights

    def _trial(self, grid: Grid) -> Trial:
        points, values, _ = self._sampled
        table = self._least_squares(grid, self._sampled, ())
        return Trial(table, (np.abs(table(points) - values) / self.units).max(axis=1))

    def _scaled_to_size(self, shape: FloatArray) -> list[int]:
        """Return the intervals of the largest grid allowed whose knots are in these proportions."""
        least, levels = self.swap.least_shape, self.swap.levels
        intervals = [count - 1 for count in least]
        room = self.size // prod(least[k] for k in levels)
        left = [axis for axis in np.argsort(shape).tolist() if axis not in levels]
        while left:  # the shortest axis first, so that the longest takes up the rounding
            axis, scale = left[0], (room / shape[left].prod()) ** (1 / len(left))
            count = int(np.clip(round(scale * shape[axis]), 2, room // 2 ** (len(left) - 1)))
            intervals[axis], room, left = count - 1, room // count, left[1:]
        return intervals

    def _relaxed(self, start: Trial) -> Trial:
        """Move the knots several times, and return the best grid on the way."""
        best = last = start
        for _ in range(RELAXATIONS):
            last = self._moved(last, last.grid.intervals)
            best = last if last.score < best.score else best
        return best

    def _moved(self, trial: Trial, intervals: Sequence[int]) -> Trial:
        """Try so many intervals on each axis, shorter where the trial's errors are large."""
        axes = []
        for axis, cells in enumerate(cells_at(trial.grid, self._sampled.points)):
            knots, count = trial.grid.knots[axis], intervals[axis]
            errors = np.bincount(cells, trial.errors**NORM, len(knots) - 1) ** (1 / NORM)
            errors = np.maximum(errors, LEAST_ERROR_SHARE * errors.max() or 1.0)
            needed = np.append(0.0, np.cumsum(errors ** (DAMPING / 2)))
            moved = np.interp(np.linspace(0, needed[-1], count + 1), needed, knots)
            is_solved = axis in self.swap.solved
            axes.append(moved if is_solved else _snapped(moved, self.swap.grid.knots[axis]))
        return self._trial(self.grid_of(axes))


def round_trip_errors(swap: Swap, table: PWASFunction, seed: int = 0) -> MeasuredErrors:
    """Search f's domain for the largest |g(f(u, z), z) - u|, as far as g's domain reaches."""

    def errors(points: FloatArray) -> FloatArray:
        points = swap.on_levels(points)
        swapped = swap(points)
        found = np.abs(table(swapped).reshape(len(points), -1) - points[:, swap.solved])
        found[table.basis.beyond(swapped).any(axis=1)] = np.nan
        return found

    # The errors vary from cell to cell of g, so the search takes smaller cells than those.
    cells = max(SEARCHED_CELLS, 4 * table.basis.size)
    steps = ceil((cells / prod(swap.grid.intervals)) ** (1 / swap.grid.dims))
    found = measure_errors(errors, subdivided(swap.grid, steps), seed)
    return found._replace(where=swap.on_levels(found.where), peaks=swap.on_levels(found.peaks))


def _within(grid: Grid, sampled: Sampled) -> Sampled:
    inside = (sampled.points == sampled.points.clip(*grid.domain)).all(axis=1)
    return Sampled(*(part[inside] for part in sampled))


def _snapped(knots: FloatArray, kinks: FloatArray) -> FloatArray:
    """Move the nearest inner knot onto each kink that f, and so g, has along a kept input."""
    snapped, places = knots.copy(), np.interp(kinks, knots, np.arange(len(knots)))
    nearest = places.round().astype(int)
    order = np.argsort(-np.abs(places - nearest))  # of several kinks, the closest is written last
    snapped[nearest[order]] = kinks[order]
    return snapped
