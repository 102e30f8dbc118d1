"""One grid's roughness as weighted squares of finite differences, on it or on coarser grids."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations, product
from math import prod
from typing import Self, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import InputError

Bands: TypeAlias = dict[int, FloatArray]
"""A square matrix by its diagonals: bands[d][j] is the entry in row j - d of column j."""


def squares(taps: Sequence[FloatArray | float], weights: FloatArray) -> Bands:
    """Return the matrix of sum over r of weights[r] (sum over t of taps[t][r] w[r + t])^2."""
    rows = len(weights)
    bands: Bands = defaultdict(lambda: np.zeros(rows + len(taps) - 1))
    for (s, left), (t, right) in product(enumerate(taps), repeat=2):
        bands[t - s][t : t + rows] += weights * (left * right)
    return dict(bands)


def kronecker_sum(shape: Sequence[int], products: Sequence[Sequence[Bands]]) -> sparse.csr_array:
    """Add up Kronecker products, each given by its symmetric factor on every axis."""
    size, strides = prod(shape), [prod(shape[:axis]) for axis in range(len(shape))]
    total: Bands = defaultdict(lambda: np.zeros(size), {0: np.zeros(size)})
    for factors in products:
        partial = [(0, np.ones(1))]
        for stride, factor in zip(strides, factors, strict=True):
            partial = [
                (offset + step * stride, np.multiply.outer(band, values).ravel())
                for offset, values in partial
                for step, band in factor.items()
            ]
        for offset, values in partial:
            total[offset] += values
    offsets = sorted(total)
    # The sum is symmetric, so the entry of column j above the diagonal is that of row j below it.
    table = np.array([total.pop(offset) for offset in reversed(offsets)]).T
    present = table != 0
    index = sparse.get_index_dtype(maxval=table.size)
    columns = np.arange(size, dtype=index)[:, None] - np.array(offsets[::-1], index)
    starts = np.concatenate([[0], np.count_nonzero(present, axis=1).cumsum()]).astype(index)
    return sparse.csr_array((table[present], columns[present], starts), (size, size))


Derivative: TypeAlias = tuple[int, ...]
"""The axes to differentiate along: (0,) is a slope, (0, 0) a curvature and (0, 1) a twist."""

STIFFEST_CELL = 1e8  # against the cells around it, which it would otherwise round away
AROUND = 3  # cells
SHORTEST_CELL = 1e-100  # as a share of its axis. The penalty divides by its cube


@dataclass(frozen=True, eq=False)
class AxisRoughness:
    """The weights of the squares along one axis."""

    knots: FloatArray
    values: FloatArray
    """Of the value at each knot."""
    rises: FloatArray
    """Of the rise across each interval."""
    kinks: FloatArray
    """Of the change of slope at each inner knot."""

    @classmethod
    def integrating(cls, knots: FloatArray, positions: FloatArray) -> Self:
        """Weigh each square by the length that it stands for, if the knots lay at `positions`."""
        lengths = np.diff(positions)
        if lengths.min() < SHORTEST_CELL * lengths.sum():
            raise InputError(f"Knots are closer than {SHORTEST_CELL:g} of their axis's range")
        reaches = np.convolve(lengths, [0.5, 0.5])
        # Kinks are taken on the knots, so planes stay free, and only then scaled to the positions.
        # The stretch is a harmonic mean of both sides: a very short cell cannot make it stiff.
        squeezed = lengths**2 / np.diff(knots)
        stretch = 2 * reaches[1:-1] / (squeezed[:-1] + squeezed[1:])
        return cls(knots, reaches, 1 / lengths, stretch**2 / reaches[1:-1])

    def bands(self, times: int) -> Bands:
        """Return the matrix of the squared differences of this order."""
        if times == 0:
            return {0: self.values}
        if times == 1:
            return squares([-1.0, 1.0], self.rises)
        inverse = 1 / np.diff(self.knots)
        return squares([inverse[:-1], -inverse[:-1] - inverse[1:], inverse[1:]], self.kinks)

    def thinned(self, kept: IntArray) -> tuple[Self, sparse.csr_array]:
        """Return the axis of some of the knots, and the linear interpolation from it.

        A smooth function is as rough there as here. Squaring the interpolation instead would
        double the curvature, which it gathers at every other knot.
        """
        knots, count = self.knots[kept], len(self.knots)
        cell = np.minimum(np.searchsorted(kept, np.arange(count), side="right"), len(kept) - 1) - 1
        width = np.diff(knots)[cell]
        right = (self.knots - knots[cell]) / width
        shares, ends = np.column_stack([1 - right, right]), np.column_stack([cell, cell + 1])
        starts = np.arange(0, 2 * count + 1, 2, dtype=np.int32)
        spread = sparse.csr_array((shares.ravel(), ends.ravel().astype(np.int32), starts))
        spread.eliminate_zeros()
        rises = np.add.reduceat(self.rises * (np.diff(self.knots) / width[:-1]) ** 2, kept[:-1])
        gives = (1 / self.kinks) @ spread[1:-1]  # kinks are springs in series
        return type(self)(knots, self.values @ spread, rises, 1 / gives[1:-1]), spread


@dataclass(frozen=True, eq=False)
class GridRoughness:
    """A sum of squared derivatives on a grid, each with a factor."""

    axes: tuple[AxisRoughness, ...]
    factors: dict[Derivative, float]

    @classmethod
    def integral(
        cls,
        knots: Sequence[FloatArray],
        positions: Sequence[FloatArray],
        factors: dict[Derivative, float],
    ) -> Self:
        """The integral over the box of `positions`, which need not follow the knots' spacing."""
        # The Hessian holds each twist twice.
        twists = {ij: 2 * factor for ij, factor in factors.items() if len(set(ij)) == 2}
        order = max(map(len, factors), default=0)
        axes = (
            AxisRoughness.integrating(*[_parted(own, order)] * 2)
            if order and np.array_equal(own, places)
            else AxisRoughness.integrating(own, places)
            for own, places in zip(knots, positions, strict=True)
        )
        return cls(tuple(axes), factors | twists)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of knots on each axis."""
        return tuple(len(axis.knots) for axis in self.axes)

    @cached_property
    def products(self) -> list[list[Bands]]:
        """The Kronecker factors of each derivative's matrix."""
        products = []
        for derivative, factor in self.factors.items():
            first, *rest = (axis.bands(derivative.count(i)) for i, axis in enumerate(self.axes))
            products.append([{step: factor * band for step, band in first.items()}, *rest])
        return products

    def matrix(self) -> sparse.csr_array:
        """Return the quadratic form."""
        return kronecker_sum(self.shape, self.products)

    def stiffness(self, i: int) -> FloatArray:
        """Return how tightly each knot of an axis is tied to its neighbours."""
        axis = self.axes[i]
        ties = (
            factor * axis.bands(len(derivative))[0]
            for derivative, factor in self.factors.items()
            if set(derivative) == {i}
        )
        return np.asarray(sum(ties) / axis.values)

    def thinned(self, kept: Sequence[IntArray]) -> tuple[Self, sparse.csr_array]:
        """Return the roughness on some of each axis's knots, and the interpolation from there."""
        axes, spreads = zip(*map(AxisRoughness.thinned, self.axes, kept), strict=True)
        straight = {(i, i) for i, axis in enumerate(axes) if len(axis.knots) == 2}
        factors = {key: factor for key, factor in self.factors.items() if key not in straight}
        spread = reduce(lambda fast, slow: sparse.kron(slow, fast, format="csr"), spreads)
        return replace(self, axes=axes, factors=factors), spread

    @property
    def entries(self) -> int:
        """At most how many entries the matrix has."""
        reaches = {(i, key.count(i)) for key in self.factors for i in key}
        shares = [1 - 1 / count for count in self.shape]  # of vertices with a neighbour that way
        twists = sum(
            4 * shares[key[0]] * shares[key[1]] for key in self.factors if key[1:] > key[:1]
        )
        return int(prod(self.shape) * (1 + twists + sum(2 * shares[i] for i, _ in reaches)))

    def reach(self) -> float:
        """Return about how many sweeps carry a correction across the grid: a root of Q's spread."""
        order = max(map(len, self.factors), default=0)
        ties = [tie for i in range(len(self.axes)) if (tie := self.stiffness(i)[1:-1]).any()]
        softest = min((tie.min() / (len(tie) + 1) ** (2 * order) for tie in ties), default=1.0)
        return float(np.sqrt(max(map(np.max, ties), default=1.0) / softest))

    @property
    def cut(self) -> int:
        """The fewest vertices that, taken away, split the grid in two."""
        return max(map(len, self.factors), default=0) * prod(self.shape) // max(self.shape)


def derivatives(shape: Sequence[int], order: int) -> list[Derivative]:
    """Return the derivatives of this order on a grid with so many knots on each axis."""
    curvatures = [(i, i) for i, count in enumerate(shape) if count > 2 and order == 2]
    return [*curvatures, *combinations(range(len(shape)), order)]


def _parted(knots: FloatArray, order: int) -> FloatArray:
    """Move knots that nearly coincide apart. Their weights stay as good as tied together."""
    widths = np.diff(knots)
    share = STIFFEST_CELL ** (-1 / order)
    if widths.min() >= share * widths.max():
        return knots
    nearby = sliding_window_view(np.pad(widths, AROUND), 2 * AROUND + 1).max(axis=1)
    usual = np.quantile(widths, 0.5, method="lower")  # a far-off knot makes no other cell short
    least = share * np.minimum(nearby, usual)
    return np.asarray(knots + np.r_[0.0, np.maximum(least - widths, 0.0).cumsum()])
