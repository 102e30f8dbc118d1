"""Sampling the user's function: on a lattice in every cell, and at scattered points."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from mobydic.arguments import FloatArray, IntArray, real_array, whole_number
from mobydic.constraints.rows import cells_of
from mobydic.data.columns import Columns
from mobydic.data.rows import Samples
from mobydic.errors import InputError, TooLargeError
from mobydic.export.scaling import Scaling
from mobydic.simplicial import Grid
from mobydic.threads import BLOCK_ROWS

MAX_SAMPLES = 2**24  # on one grid, which bounds the memory
DEFAULT_SAMPLES = 2**16  # the budget that decides the steps in a cell, unless the user does
MOST_STEPS = 32  # along one axis of a cell
ON_A_KNOT = 0.25  # the chance that `random_in_cells` puts a coordinate on a knot

Function = Callable[[FloatArray], FloatArray]
"""Maps N x n points to N x outputs values, with a row of NaN where it is undefined."""


class Target:
    """The user's function as a `Function`: called in batches, with its results checked.

    A row of the result is all NaN wherever some output is undefined.
    """

    def __init__(self, func: Any, vectorized: bool = True, name: str = "func") -> None:
        if not callable(func):
            raise InputError(f"{name} must be callable, not {type(func).__name__}")
        self._func: Callable[[FloatArray], Any] = func
        self._vectorized, self.name = vectorized, name
        self.shape: tuple[int, ...] | None = None
        """The shape of the value at one point: () or (outputs,). None until the first call."""

    def __call__(self, points: FloatArray) -> FloatArray:
        starts = range(0, len(points), BLOCK_ROWS)
        values = np.vstack([self._batch(points[start : start + BLOCK_ROWS]) for start in starts])
        if not np.isfinite(values).all():
            if np.isinf(values).any():
                row, output = np.argwhere(np.isinf(values))[0]
                raise InputError(
                    f"{self.name} is {values[row, output]} at the sample {points[row].tolist()}, "
                    "and no table can hold an infinite value. Move the domain off that point, "
                    "or return NaN there to skip it"
                )
            values[np.isnan(values).any(axis=1)] = np.nan
        return values

    def _batch(self, points: FloatArray) -> FloatArray:
        points = points.copy()  # the function may write to its argument
        with np.errstate(all="ignore"):  # NaN is how it says "undefined"
            result = self._func(points) if self._vectorized else [self._func(x) for x in points]
        values = real_array(result, f"The result of {self.name}")
        if values.ndim not in (1, 2) or len(values) != len(points) or not values.size:
            raise InputError(
                f"{self.name} must return a value or a row for each row that it is given, but "
                f"gave the shape {values.shape} for {points.shape}. If it takes one point at a "
                "time, pass vectorized=False"
            )
        if self.shape not in (None, values.shape[1:]):
            raise InputError(f"{self.name} must return equally many outputs in every call")
        self.shape = values.shape[1:]
        return values.reshape(len(points), -1).astype(np.float64, copy=False)


def between_codes(target: Target, x: Scaling, domain: FloatArray) -> Target:
    """Return the function at the input codes, interpolated on simplices between them.

    What it does between two codes, such as a jump, is then no reason for a finer table.
    """

    def interpolated(points: FloatArray) -> FloatArray:
        codes = x.unrounded(points)
        corner = np.floor(codes)
        fractions = codes - corner
        order = np.argsort(-fractions, axis=1)
        shares = -np.diff(np.take_along_axis(fractions, order, axis=1), prepend=1, append=0)
        total = np.zeros(1)
        for step, share in enumerate(shares.T[:, :, None]):
            if step:
                corner[np.arange(len(corner)), order[:, step - 1]] += 1
            values = target(np.clip(x.decode(corner), *domain))
            total = total + np.where(share > 0, share * values, 0)
        return total.reshape(len(points), *(target.shape or ()))

    return Target(interpolated, name=target.name)


class Sampled(NamedTuple):
    """Points where a function is defined, its values, and the volume that each stands for."""

    points: FloatArray
    """N x n."""
    values: FloatArray
    """N x outputs."""
    volumes: FloatArray
    """N quadrature weights, with which a sum over the samples estimates an integral."""

    @classmethod
    def of(cls, points: FloatArray, values: FloatArray, volumes: FloatArray | float) -> Self:
        """Keep the points that have values."""
        kept = ~np.isnan(values[:, 0])
        return cls(points[kept], values[kept], np.broadcast_to(volumes, len(points))[kept])

    @classmethod
    def joined(cls, *parts: "Sampled") -> Self:
        """Return the samples of all the parts."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def for_regression(self) -> Samples:
        """Return them as the rows of a fit."""
        points, values, volumes = map(Columns.of, self, self._fields)
        return Samples((points,), values, volumes)


def sample_cells(function: Function, grid: Grid, steps: int, upper_faces: bool = True) -> Sampled:
    """Sample the function on a lattice that cuts each cell into `steps` even steps an axis.

    Without `upper_faces` the upper end of each axis is left out, as the MATLAB toolbox does.
    """
    lattice = subdivided(grid, steps)
    points, shares = lattice.vertices(), volumes(lattice, upper_faces)
    points, shares = points[shares > 0], shares[shares > 0]
    return require_samples(Sampled.of(points, function(points), shares))


def require_samples(sampled: Sampled) -> Sampled:
    """Return the samples, of which there must be some."""
    if not len(sampled.points):
        raise InputError(
            "The function is undefined (NaN) at every sample. Check the domain, or sample it "
            "more finely"
        )
    return sampled


def subdivided(grid: Grid, steps: int) -> Grid:
    """Return the grid with every interval cut into even steps."""
    count = prod(steps * cells + 1 for cells in grid.intervals)
    if count > MAX_SAMPLES:
        raise TooLargeError(
            f"A grid of {' x '.join(map(str, grid.intervals))} intervals, with {steps + 1} samples "
            f"a cell and axis, takes {count:,} samples, and the limit is {MAX_SAMPLES:,}"
        )
    return Grid(
        np.unique(_from_cell_units(knots, np.arange(steps * cells + 1) / steps))
        for knots, cells in zip(grid.knots, grid.intervals, strict=True)
    )


def volumes(lattice: Grid, upper_faces: bool = True) -> FloatArray:
    """Return each vertex's share of the domain, as the weight of a product quadrature rule.

    The rule is the trapezoid rule or, without `upper_faces`, the left rectangle rule.
    """
    rule = [0.5, 0.5] if upper_faces else [1.0, 0.0]
    shares = [np.convolve(np.diff(knots), rule) for knots in lattice.unit_knots]
    return np.asarray(reduce(np.kron, shares[::-1]))


def checked_steps(samples: Any, grid: Grid) -> int:
    """Return the steps along one axis of a cell, for the user's count of samples or None."""
    if samples is None:
        return affordable_steps(grid)
    return whole_number(samples, "samples", least=2) - 1


def affordable_steps(grid: Grid, budget: int = DEFAULT_SAMPLES) -> int:
    """Return the most steps along an axis of a cell that keep the samples within the budget.

    The count is even and at least 2, so that the midpoints of the cells are sampled.
    """
    fitting = (
        steps
        for steps in range(MOST_STEPS, 2, -2)
        if prod(steps * cells + 1 for cells in grid.intervals) <= budget
    )
    return next(fitting, 2)


def _from_cell_units(knots: FloatArray, places: FloatArray) -> FloatArray:
    """Do as `from_cell_units` on one axis."""
    return np.asarray(np.interp(places, np.arange(len(knots)), knots))


def from_cell_units(grid: Grid, places: FloatArray) -> FloatArray:
    """The inverse of `to_cell_units`. A place beyond the grid gives the nearest edge."""
    return np.column_stack(list(map(_from_cell_units, grid.knots, places.T)))


def to_cell_units(grid: Grid, points: FloatArray) -> FloatArray:
    """Return N x n points in units of cells: 2.5 is halfway between the knots 2 and 3."""
    pairs = zip(points.T, grid.knots, strict=True)
    return np.column_stack([np.interp(x, knots, np.arange(len(knots))) for x, knots in pairs])


def cells_at(grid: Grid, points: FloatArray) -> Sequence[IntArray]:
    """Return, for each axis, the interval that holds each point."""
    return list(map(cells_of, grid.knots, points.T))


def random_in_cells(grid: Grid, count: int, rng: np.random.Generator) -> FloatArray:
    """Return random points, equally likely in every cell. Some lie on faces, where errors peak."""
    places = rng.uniform(0, grid.intervals, (count, grid.dims))
    on_knot = rng.random(places.shape) < ON_A_KNOT
    on_knot[on_knot.all(axis=1)] = False
    return from_cell_units(grid, np.where(on_knot, places.round(), places))


def latin_hypercube(domain: FloatArray, count: int, rng: np.random.Generator) -> FloatArray:
    """Return `count` points of a Latin hypercube sample, which leaves no gap along any one axis."""
    strata = rng.permuted(np.tile(np.arange(count), (domain.shape[1], 1)), axis=1).T
    unit = (strata + rng.random(strata.shape)) / count
    return np.asarray(np.minimum(domain[0] + unit * (domain[1] - domain[0]), domain[1]))


def argmax_by_group(groups: IntArray, scores: FloatArray) -> IntArray:
    """Return the index of the highest score in each group."""
    highest = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(highest, groups, scores)
    tops = np.flatnonzero(scores == highest[groups])
    return tops[np.unique(groups[tops], return_index=True)[1]]
