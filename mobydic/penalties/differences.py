"""The finite differences whose squares `penalties.unit_free` sums, one by one."""

from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.simplicial import Basis, Grid


def differences(basis: Basis, order: int) -> tuple[sparse.csr_array, FloatArray]:
    """Return a row for each derivative of this order at each place, and that place's volume."""
    matrices, volumes = zip(*(_of_grid(term.grid, order) for term in basis.terms), strict=True)
    return sparse.csr_array(sparse.block_diag(matrices)), np.concatenate(volumes)


def _of_grid(grid: Grid, order: int) -> tuple[sparse.csr_array, FloatArray]:
    matrices, volumes = [], []
    for axes in combinations_with_replacement(range(grid.dims), order):
        along = [_along(knots, axes.count(i)) for i, knots in enumerate(grid.unit_knots)]
        factors, lengths = zip(*reversed(along), strict=True)  # the first axis runs fastest
        matrices.append(reduce(sparse.kron, factors))
        twice = len(set(axes)) == 2  # the Hessian holds each twist twice
        volumes.append(reduce(np.kron, lengths) * (1 + twice))
    return sparse.vstack(matrices, format="csr"), np.concatenate(volumes)


def _along(knots: FloatArray, times: int) -> tuple[sparse.csr_array, FloatArray]:
    matrix, places = sparse.eye_array(len(knots), format="csr"), knots
    lengths = np.convolve(np.diff(knots), [0.5, 0.5])
    for _ in range(times):
        lengths, places = np.diff(places), (places[1:] + places[:-1]) / 2
        matrix = sparse.csr_array((matrix[1:] - matrix[:-1]) * (1 / lengths[:, None]))
    return matrix, lengths
