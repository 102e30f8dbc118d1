"""Penalty matrices on a grid, as sums of Kronecker products of banded matrices on its axes."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import TypeAlias

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray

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
