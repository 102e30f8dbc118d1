"""Penalty matrices on a grid, as sums of Kronecker products of banded matrices on its axes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import TypeAlias

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import TooLargeError
from mobydic.simplicial import Grid

MAX_ENTRIES = 10**8
VECTORS = 10  # what a vertex costs a fit besides its diagonals, in the same unit

Bands: TypeAlias = dict[int, FloatArray]
"""A square matrix by its diagonals: bands[d][j] is the entry in row j - d of column j."""


def squares(taps: Sequence[FloatArray], weights: FloatArray) -> Bands:
    """Return the matrix of sum over r of weights[r] (sum over t of taps[t][r] w[r + t])^2."""
    rows = len(weights)
    bands: Bands = defaultdict(lambda: np.zeros(rows + len(taps) - 1))
    for (s, left), (t, right) in product(enumerate(taps), repeat=2):
        bands[t - s][t : t + rows] += weights * (left * right)
    return bands


def slope_squares(knots: FloatArray, weights: FloatArray) -> Bands:
    """Return the matrix of the weighted sum of each interval's squared slope."""
    inverse = 1 / np.diff(knots)
    return squares([-inverse, inverse], weights)


def kink_squares(knots: FloatArray, weights: FloatArray) -> Bands:
    """Return the matrix of the weighted sum of each inner knot's squared change of slope."""
    inverse = 1 / np.diff(knots)
    return squares([inverse[:-1], -inverse[:-1] - inverse[1:], inverse[1:]], weights)


def kronecker_sum(grid: Grid, products: Iterable[Sequence[Bands]]) -> sparse.csr_array:
    """Add up Kronecker products, each given by its symmetric factor on every axis."""
    products = list(products)
    _check_size(grid, products)
    total: Bands = defaultdict(lambda: np.zeros(grid.size), {0: np.zeros(grid.size)})
    for factors in products:
        partial = [(0, np.ones(1))]
        for stride, factor in zip(grid.strides, factors, strict=True):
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
    columns = np.arange(grid.size, dtype=index)[:, None] - np.array(offsets[::-1], index)
    starts = np.concatenate([[0], np.count_nonzero(present, axis=1).cumsum()]).astype(index)
    return sparse.csr_array((table[present], columns[present], starts), (grid.size, grid.size))


def _check_size(grid: Grid, products: Sequence[Sequence[Bands]]) -> None:
    """Refuse a matrix that, with what a fit builds from it, would take more than about 5 GB."""
    if grid.size * (3**grid.dims + 2 * grid.dims + VECTORS) <= MAX_ENTRIES:
        return
    diagonals = {steps for factors in products for steps in product(*factors)}
    if (entries := grid.size * (len(diagonals) + VECTORS)) > MAX_ENTRIES:
        raise TooLargeError(
            f"Fitting a grid of {' x '.join(map(str, grid.intervals))} intervals would take about "
            f"{entries * 50 / 1e9:.0f} GB, and the limit is 5 GB. Use fewer intervals, or split "
            "the function into a sum of terms with a few inputs each"
        )
