"""Choose few knots among many: along each axis in turn, every interval as long as it can be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.simplicial import Grid, PWASFunction

SHARING_SWEEPS = 2


@dataclass(frozen=True, eq=False)
class Survey:
    """A function's values on a fine lattice, whose coordinates are the candidates for knots."""

    lattice: Grid
    values: FloatArray
    """A row a vertex, in units of the tolerance, and NaN where the function is undefined."""
    corners: FloatArray
    """The same without NaN."""

    def thinned(self, start: Grid, kept: Grid, allowed: float) -> Grid:
        """Return a small grid that has the knots of `kept`, and interpolates within `allowed`.

        From the error of `start`, the allowance grows axis by axis, so that each gets a share.
        """
        picks, stops = self._picks(start), self._picks(kept)
        dims = self.lattice.dims
        least = np.clip(self._error(picks), allowed / 4, allowed)
        turns = SHARING_SWEEPS * dims if dims > 1 else 0
        shares = np.linspace(least, allowed, turns + 1)[1:]
        for turn, limit in enumerate([*shares, *[allowed] * dims]):
            axis = turn % dims
            picks[axis] = _longest_steps(partial(self._fits, picks, axis, limit), stops[axis])
        return Grid(self._knots(picks))

    def _fits(self, picks: list[IntArray], axis: int, limit: float, low: int, high: int) -> bool:
        return self._error([*picks[:axis], np.array([low, high]), *picks[axis + 1 :]]) <= limit

    def _error(self, picks: Sequence[IntArray]) -> float:
        """Return the largest error of interpolation on these knots, over the box that they span."""
        points, values, corners = self._tables
        table = PWASFunction.from_table(self._knots(picks), corners[np.ix_(*picks)])
        box = tuple(slice(own[0], own[-1] + 1) for own in picks)
        return float(np.fmax.reduce(np.abs(values[box] - table(points[box])), None, initial=0.0))

    @cached_property
    def _tables(self) -> list[FloatArray]:
        return [
            np.ascontiguousarray(rows.reshape(*self.lattice.shape, -1, order="F"))
            for rows in (self.lattice.vertices(), self.values, self.corners)
        ]

    def _picks(self, grid: Grid) -> list[IntArray]:
        return list(map(np.searchsorted, self.lattice.knots, grid.knots))

    def _knots(self, picks: Sequence[IntArray]) -> list[FloatArray]:
        return [knots[own] for knots, own in zip(self.lattice.knots, picks, strict=True)]


def _longest_steps(fits: Callable[[int, int], bool], stops: IntArray) -> IntArray:
    """Walk through all the stops, each step as long as fits: double it, then halve the doubt."""
    picks, step = [int(stops[0])], 2
    for stop in stops[1:]:
        while (low := picks[-1]) < stop:
            good, bad = low + 1, stop + 1
            trial = min(low + max(step, 2), stop)
            while bad - good > 1:
                good, bad = (trial, bad) if fits(low, trial) else (good, trial)
                trial = min(2 * good - low, stop) if bad > stop else (good + bad) // 2
            picks.append(good)
            step = good - low
    return np.array(picks)
