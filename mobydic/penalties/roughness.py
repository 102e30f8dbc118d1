"""The roughness of one table, as a quadratic form w'Qw in its weights.

Q is a weighted sum of squared finite differences, which approximates an integral of squared
derivatives. Each derivative factors over the axes of the grid. With M0, M1 and M2 the banded
matrices of an axis's squared values, slopes and curvatures, the curvature of a table in x and y is

    integral of f_xx^2 + 2 f_xy^2 + f_yy^2  =  w' (M0y (x) M2x + 2 M1y (x) M1x + M2y (x) M0x) w

where (x) is the Kronecker product. The first axis runs fastest in w.

A categorical axis has no order, and so no slopes. A "derivative" along it is each level's deviation
from the mean of all levels. Those deviations are penalised in their values and slopes too, as
random effects are in a mixed model. So a level with few rows stays near what all have in common.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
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

Derivative: TypeAlias = tuple[int, ...]
"""The axes to differentiate along: (0,) is a slope, (0, 0) a curvature and (0, 1) is mixed."""

MOST_STIFFNESS_RATIO = 1e8
"""Of a short interval to its neighbours. Half of their digits then survive in Q's sums."""
NEIGHBOURS = 3
"""How many intervals on each side count as such neighbours."""
LAM_RATIO_PER_ORDER = 10.0
"""About pi^2: with this ratio of lams, slope and curvature cost alike on sin(pi x)."""
SHORTEST_INTERVAL = 1e-100
"""As a share of its axis. The penalty divides by its cube, which must not overflow."""


@dataclass(frozen=True, eq=False)
class AxisRoughness:
    """The quadrature weights of the squared differences along one axis of k knots."""

    knots: FloatArray
    values: FloatArray
    """The weight of the squared value at each knot, of shape (k,)."""
    rises: FloatArray
    """The weight of (w[i + 1] - w[i])^2 on each interval, of shape (k - 1,)."""
    kinks: FloatArray
    """The weight of the squared change of slope at each inner knot, of shape (k - 2,)."""

    @classmethod
    def integrating(cls, knots: FloatArray, positions: FloatArray) -> Self:
        """Return the weights of an integral along an axis on which the knots lie at `positions`.

        With intervals of length h, a knot stands for the length l = (h before + h after) / 2. So
        values weigh l, rises 1 / h and changes of slope 1 / l. Positions that differ from the
        knots warp the axis, as when a skewed input is measured by rank.
        """
        lengths = np.diff(positions)
        if lengths.min() < SHORTEST_INTERVAL * lengths.sum():
            raise InputError(f"Knots are closer than {SHORTEST_INTERVAL:g} of their axis's range")
        knot_lengths = np.convolve(lengths, [0.5, 0.5])
        inner = knot_lengths[1:-1]
        # Changes of slope are taken on the knots, so that planes still cost nothing, and are then
        # scaled by d(knot) / d(position). That is the harmonic mean of both sides, weighted by
        # length, so that one very short interval cannot make it large.
        weighted_inverses = lengths**2 / np.diff(knots)
        stretch = 2 * inner / (weighted_inverses[:-1] + weighted_inverses[1:])
        return cls(knots, knot_lengths, 1 / lengths, stretch**2 / inner)

    def bands(self, order: int) -> Bands:
        """Return the k x k matrix of the squared values (order 0), slopes (1) or curvatures (2)."""
        if order == 0:
            return {0: self.values}
        if order == 1:
            return _sum_of_squares([-1.0, 1.0], self.rises)
        inverse = 1 / np.diff(self.knots)
        change_of_slope = [inverse[:-1], -inverse[:-1] - inverse[1:], inverse[1:]]
        return _sum_of_squares(change_of_slope, self.kinks)

    def coarsened(self, kept: IntArray) -> tuple[Self, sparse.csr_array]:
        """Return the axis on some of its knots, and the interpolation P of shape (k, kept).

        The weights are set anew so that a smooth function is as rough there as here. The Galerkin
        product P'QP would double its squared curvature, which P gathers at every other knot.
        """
        knots, count = self.knots[kept], len(self.knots)
        # For each fine knot: its coarse interval, and the fraction of that at which it lies.
        cell = np.minimum(np.searchsorted(kept, np.arange(count), side="right"), len(kept) - 1) - 1
        width = np.diff(knots)[cell]
        fraction = (self.knots - knots[cell]) / width
        shares = np.column_stack([1 - fraction, fraction]).ravel()
        columns = np.column_stack([cell, cell + 1]).ravel().astype(np.int32)
        starts = np.arange(0, 2 * count + 1, 2, dtype=np.int32)
        interpolation = sparse.csr_array((shares, columns, starts))
        interpolation.eliminate_zeros()
        # A coarse rise is shared between its fine intervals in proportion to their widths.
        rises = np.add.reduceat(self.rises * (np.diff(self.knots) / width[:-1]) ** 2, kept[:-1])
        # A coarse change of slope is shared in the cheapest way, so the inverse weights add up.
        inverse_kinks = (1 / self.kinks) @ interpolation[1:-1]
        coarse = type(self)(knots, self.values @ interpolation, rises, 1 / inverse_kinks[1:-1])
        return coarse, interpolation


class LevelRoughness(AxisRoughness):
    """The same for a categorical axis of k levels, which all weigh alike and are never merged."""

    @classmethod
    def of(cls, knots: FloatArray) -> Self:
        """Return the axis with a level at each knot."""
        return cls(knots, np.full(len(knots), 1 / len(knots)), np.empty(0), np.empty(0))

    def bands(self, order: int) -> Bands:
        """Return the k x k matrix of the levels' mean square (order 0) or their variance (1)."""
        if order == 0:
            return {0: self.values}
        count = len(self.knots)
        rows = np.arange(count) - np.arange(1 - count, count)[:, None]  # of each band's entries
        entries = ((rows >= 0) & (rows < count)) * -1 / count**2
        entries[count - 1] += 1 / count
        return dict(zip(range(1 - count, count), entries, strict=True))

    def coarsened(self, kept: IntArray) -> tuple[Self, sparse.csr_array]:
        return self, sparse.eye_array(len(self.knots), format="csr")


@dataclass(frozen=True, eq=False)
class GridRoughness:
    """A sum of squared derivatives on a grid: Q = sum over d of factors[d] Q_d."""

    axes: tuple[AxisRoughness, ...]
    factors: dict[Derivative, float]
    categorical: Collection[int] = ()
    """The axes that hold levels."""

    @classmethod
    def integral(
        cls,
        knots: Sequence[FloatArray],
        positions: Sequence[FloatArray],
        factors: dict[Derivative, float],
        categorical: Collection[int] = (),
    ) -> Self:
        """Return the integral of these squared derivatives, with each axis's knots at `positions`.

        A mixed derivative counts twice, as it does in the norm of the Hessian.
        """
        order = max((order_of(key, categorical) for key in factors), default=0)
        axes: list[AxisRoughness] = []
        for i, (axis_knots, axis_positions) in enumerate(zip(knots, positions, strict=True)):
            if i in categorical:
                axes.append(LevelRoughness.of(axis_knots))
            elif order and np.array_equal(axis_knots, axis_positions):
                separated = _separated(axis_knots, order)
                axes.append(AxisRoughness.integrating(separated, separated))
            else:
                axes.append(AxisRoughness.integrating(axis_knots, axis_positions))
        mixed = {key: 2 * factor for key, factor in factors.items() if is_mixed(key)}
        return cls(tuple(axes), factors | mixed, categorical)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of knots on each axis."""
        return tuple(len(axis.knots) for axis in self.axes)

    @cached_property
    def order(self) -> int:
        """The highest order of derivative."""
        return max((order_of(key, self.categorical) for key in self.factors), default=0)

    @cached_property
    def products(self) -> list[list[Bands]]:
        """For each derivative, a matrix on each axis. Their Kronecker product is its part of Q."""
        products = []
        for derivative, factor in self.factors.items():
            first, *rest = (axis.bands(derivative.count(i)) for i, axis in enumerate(self.axes))
            products.append([{offset: factor * band for offset, band in first.items()}, *rest])
        return products

    def matrix(self) -> sparse.csr_array:
        """Return Q, with a row and a column for each vertex."""
        return kronecker_sum(self.shape, self.products)

    @property
    def entries(self) -> int:
        """A bound on the number of entries in Q, which is known before Q takes any memory."""
        # A row has its diagonal, two entries for each distance that a derivative spans along an
        # axis, and four for each mixed derivative. Vertices at the boundary lack some of them.
        has_neighbour = [1 - 1 / count for count in self.shape]
        spans = {(i, key.count(i)) for key in self.factors for i in key}
        along = sum(2 * has_neighbour[i] for i, _ in spans)
        across = sum(
            4 * has_neighbour[key[0]] * has_neighbour[key[1]]
            for key in self.factors
            if is_mixed(key)
        )
        coupled_levels = 1 + sum(self.shape[i] - 1 for i in self.categorical)
        return int(prod(self.shape) * (1 + across + along) * coupled_levels)

    @property
    def separator_size(self) -> int:
        """The fewest vertices that, taken away, split the graph of Q in two."""
        ordered = [count for i, count in enumerate(self.shape) if i not in self.categorical]
        return self.order * prod(self.shape) // max(ordered) if ordered else prod(self.shape)

    # For multigrid

    def stiffness(self, i: int) -> FloatArray:
        """Return how strongly each knot of axis i is coupled to its neighbours on that axis.

        It is the diagonal of the unmixed derivatives' matrices, over the length of each knot.
        """
        axis = self.axes[i]
        if i in self.categorical:  # which has no neighbours, and so no coarser grid
            return np.zeros(len(axis.knots))
        diagonals = (
            factor * axis.bands(len(derivative))[0]
            for derivative, factor in self.factors.items()
            if set(derivative) == {i}
        )
        return np.asarray(sum(diagonals) / axis.values)

    def root_condition(self) -> float:
        """Estimate the square root of Q's condition number, outside its null space.

        The steps of conjugate gradients without a coarser grid grow in proportion to it. The
        largest eigenvalue is about the largest stiffness. The smoothest mode of an axis with m
        intervals is softer than its knots by about m^(2 order).
        """
        inner = [self.stiffness(i)[1:-1] for i in range(len(self.axes))]
        inner = [stiffness for stiffness in inner if stiffness.any()]
        if not inner:
            return 1.0
        largest = max(stiffness.max() for stiffness in inner)
        least = min(each.min() / (len(each) + 1) ** (2 * self.order) for each in inner)
        return float(np.sqrt(largest / least))

    def coarsened(self, kept: Sequence[IntArray]) -> tuple[Self, sparse.csr_array]:
        """Return the roughness on some of each axis's knots, and the interpolation from there."""
        axes, along_axes = zip(
            *(axis.coarsened(own) for axis, own in zip(self.axes, kept, strict=True)), strict=True
        )
        # An axis of two knots has no curvature.
        factors = {
            key: factor
            for key, factor in self.factors.items()
            if all(key.count(i) < len(axis.knots) for i, axis in enumerate(axes))
        }
        interpolation = reduce(lambda fast, slow: sparse.kron(slow, fast, format="csr"), along_axes)
        return replace(self, axes=axes, factors=factors), interpolation


def derivatives(
    shape: Sequence[int], order: int, categorical: Collection[int] = ()
) -> list[Derivative]:
    """Return the derivatives of this order on a grid with so many knots on each axis.

    After them come the deviations along each `categorical` axis, of every order up to this one.
    """
    ordered = [i for i in range(len(shape)) if i not in categorical]

    def of_order(count: int) -> list[Derivative]:
        curvatures = [(i, i) for i in ordered if shape[i] > 2 and count == 2]
        return [*curvatures, *combinations(ordered, count)]

    lower = range(order + 1)
    return of_order(order) + [(*key, i) for i in categorical for n in lower for key in of_order(n)]


def order_of(derivative: Derivative, categorical: Collection[int]) -> int:
    """Return a derivative's order along the axes that are not categorical."""
    return len(derivative) - sum(map(derivative.count, categorical))


def default_factors(
    shape: Sequence[int], order: int, categorical: Collection[int]
) -> dict[Derivative, float]:
    """Return each derivative's factor where none is tuned: 1, or more for one of lower order."""
    return {
        key: LAM_RATIO_PER_ORDER ** (order - order_of(key, categorical))
        for key in derivatives(shape, order, categorical)
    }


def is_mixed(derivative: Derivative) -> bool:
    """Tell whether a derivative is taken along two different axes."""
    return len(set(derivative)) == 2


def kronecker_sum(shape: Sequence[int], products: Sequence[Sequence[Bands]]) -> sparse.csr_array:
    """Return the sum of Kronecker products, each given by a symmetric matrix for every axis.

    The work is done on diagonals, with no sparse matrix in between. One diagonal of each factor
    gives one of the product: their outer product, at the sum of their offsets times the strides.
    """
    size, strides = prod(shape), [prod(shape[:axis]) for axis in range(len(shape))]
    total: Bands = defaultdict(lambda: np.zeros(size), {0: np.zeros(size)})
    for factors in products:
        diagonals = [(0, np.ones(1))]
        for stride, factor in zip(strides, factors, strict=True):
            diagonals = [
                (offset + step * stride, np.multiply.outer(band, values).ravel())
                for offset, values in diagonals
                for step, band in factor.items()
            ]
        for offset, values in diagonals:
            total[offset] += values
    # By symmetry total[d][j] is also the entry in row j and column j - d. So with the offsets in
    # falling order, row j of this table lists row j of the matrix from left to right.
    offsets = sorted(total, reverse=True)
    table = np.array([total.pop(offset) for offset in offsets]).T
    present = table != 0
    index = sparse.get_index_dtype(maxval=table.size)
    columns = np.arange(size, dtype=index)[:, None] - np.array(offsets, index)
    starts = np.concatenate([[0], np.count_nonzero(present, axis=1).cumsum()]).astype(index)
    return sparse.csr_array((table[present], columns[present], starts), (size, size))


def _sum_of_squares(coefficients: Sequence[FloatArray | float], weights: FloatArray) -> Bands:
    """Return D' diag(weights) D, where row r of D has coefficients[t][r] in column r + t."""
    rows = len(weights)
    bands: Bands = defaultdict(lambda: np.zeros(rows + len(coefficients) - 1))
    for (s, left), (t, right) in product(enumerate(coefficients), repeat=2):
        bands[t - s][t : t + rows] += weights * (left * right)
    return dict(bands)


def _separated(knots: FloatArray, order: int) -> FloatArray:
    """Move knots that nearly coincide apart, in the penalty only.

    A very short interval would be so stiff that its neighbours are lost to rounding. Widened to
    `MOST_STIFFNESS_RATIO`, it still holds the weights at its two ends together.
    """
    widths = np.diff(knots)
    least_share = MOST_STIFFNESS_RATIO ** (-1 / order)
    if widths.min() >= least_share * widths.max():
        return knots
    nearby = sliding_window_view(np.pad(widths, NEIGHBOURS), 2 * NEIGHBOURS + 1).max(axis=1)
    # Beside one far-off knot, an interval of the usual width must not count as short.
    usual = np.quantile(widths, 0.5, method="lower")
    least = least_share * np.minimum(nearby, usual)
    return np.asarray(knots + np.r_[0.0, np.maximum(least - widths, 0.0).cumsum()])
