"""A rectangular grid whose cells are split into Kuhn simplices."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import permutations
from math import factorial, prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import BoolArray, FloatArray, IntArray, finite_array
from mobydic.errors import InputError, TooLargeError

MAX_VERTICES = 2**26  # 512 MiB of weights an output
EPSILON = float(np.finfo(np.float64).eps)
EVEN_TOLERANCE = 8 * EPSILON  # of an axis: about what `linspace` and scaling it leave in a knot
EDGE_TOLERANCE = 4 * EPSILON  # of an end's size: a few operations' rounding in a point on it
SAME_BREAKPOINT = 1e-6  # of an axis's largest value: what a file in single precision keeps


@dataclass(frozen=True, eq=False, init=False)
class Grid:
    """A rectangular grid with the Kuhn triangulation.

    Each cell of n axes is split into n! simplices that share its main diagonal. Each simplex is a
    path from the cell's lowest corner to its highest, by one step along every axis in some order.
    Vertices are numbered with the first axis fastest.

    Args:
        knots: The increasing knots of each axis.

    Example:
        >>> from mobydic import Grid
        >>> grid = Grid([[0, 1, 3], [0, 20]])
        >>> grid.intervals, grid.size
        ((2, 1), 6)
        >>> grid.simplices().tolist()
        [[0, 1, 4], [0, 3, 4], [1, 2, 5], [1, 4, 5]]
    """

    knots: tuple[FloatArray, ...]
    """The knots of each axis."""

    def __init__(self, knots: Iterable[ArrayLike]) -> None:
        axes = tuple(checked_knots(axis, f"knots[{i}]") for i, axis in enumerate(knots))
        if not axes:
            raise InputError("knots must hold at least one axis")
        check_size([len(axis) for axis in axes])
        object.__setattr__(self, "knots", axes)

    @property
    def dims(self) -> int:
        """The number of axes."""
        return len(self.knots)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of knots on each axis."""
        return tuple(len(axis) for axis in self.knots)

    @property
    def intervals(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return tuple(count - 1 for count in self.shape)

    @property
    def size(self) -> int:
        """The number of vertices."""
        return prod(self.shape)

    @property
    def simplex_count(self) -> int:
        """The number of simplices: n! in each cell."""
        return prod(self.intervals) * factorial(self.dims)

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """How far a vertex's number moves with one step along each axis."""
        return tuple(prod(self.shape[:axis]) for axis in range(self.dims))

    @property
    def domain(self) -> FloatArray:
        """Two rows: the minima, then the maxima."""
        return np.array([[axis[0] for axis in self.knots], [axis[-1] for axis in self.knots]])

    @cached_property
    def even(self) -> tuple[bool, ...]:
        """For each axis, whether its knots are evenly spaced to within rounding."""
        return tuple(
            bool(np.abs(unit - even_unit_knots(len(unit))).max() <= EVEN_TOLERANCE)
            for unit in self.unit_knots
        )

    @cached_property
    def unit_knots(self) -> tuple[FloatArray, ...]:
        """The knots with each axis mapped onto 0 to 1."""
        return tuple((axis - axis[0]) / (axis[-1] - axis[0]) for axis in self.knots)

    def vertices(self) -> FloatArray:
        """Return the coordinates of every vertex, one a row."""
        mesh = np.meshgrid(*self.knots, indexing="ij", copy=False)
        return np.column_stack([axis.ravel(order="F") for axis in mesh])

    def simplices(self) -> IntArray:
        """Return the n + 1 vertex numbers of every simplex, one simplex a row, cell by cell."""
        if self.simplex_count * (self.dims + 1) > MAX_VERTICES:
            raise TooLargeError(f"The grid has {self.simplex_count:,} simplices: too many to list")
        numbers = np.arange(self.size).reshape(self.shape, order="F")
        corners = numbers[(slice(-1),) * self.dims].ravel(order="F")
        walks = np.cumsum([(0, *steps) for steps in permutations(self.strides)], axis=1)
        return (corners[:, None, None] + walks).reshape(-1, self.dims + 1)

    def __repr__(self) -> str:
        return f"<Grid of {' x '.join(map(str, self.intervals))} intervals>"


def even_unit_knots(count: int) -> FloatArray:
    """Return so many evenly spaced knots from 0 to 1."""
    return np.arange(count) / (count - 1)


def checked_knots(value: Any, name: str) -> FloatArray:
    """Return one axis's knots, given as a row or a column."""
    knots = finite_array(value, name).squeeze()
    if knots.ndim != 1 or len(knots) < 2:
        raise InputError(f"{name} must be a vector of at least two knots")
    with np.errstate(over="ignore"):
        steps, span = knots[1:] - knots[:-1], knots[-1] - knots[0]
    if (narrowest := float(steps.min())) <= 0:
        before, after = knots[np.argmax(steps <= 0) :][:2]
        raise InputError(f"{name} must increase, but the knot {after} follows {before}")
    # The kernels multiply by up to a few times the reciprocal of the narrowest cell.
    if span == np.inf or 4 / narrowest == np.inf:
        raise InputError(f"{name} has knots too far apart, or too close, for double precision")
    return knots


def check_size(shape: Sequence[int]) -> None:
    """Refuse a grid with this many knots on each axis if it is past the limit."""
    if prod(shape) > MAX_VERTICES:
        size = prod(Decimal(int(count)) for count in shape)  # a float could overflow
        raise TooLargeError(
            f"A grid of {' x '.join(f'{count - 1:.6g}' for count in shape)} intervals has about "
            f"{size:.3g} vertices, whose weights alone would take {8 * size / 10**9:.3g} "
            f"GB. The limit is {MAX_VERTICES:,} vertices. Use fewer intervals, or split the "
            "function into a sum of terms with a few inputs each"
        )


def rounding_margin(domain: FloatArray) -> FloatArray:
    """How far past each axis's ends a point still counts as on the edge."""
    return EDGE_TOLERANCE * np.abs(domain).max(axis=0)


def beyond(domain: FloatArray, points: FloatArray) -> BoolArray:
    """Tell which entries of the points lie outside a domain by more than rounding."""
    margin = rounding_margin(domain)
    return (points < domain[0] - margin) | (points > domain[1] + margin)
