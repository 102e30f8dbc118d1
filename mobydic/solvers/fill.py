"""What sparse elimination would cost, counted before any is done.

On scattered rows the band says little: such a pattern is wide, yet almost a tree.
"""

import numpy as np
from numba import float64, uint32
from scipy import sparse
from scipy.sparse.linalg import spilu

from mobydic.compiling import kernel, reads
from mobydic.solvers.lanes import Indices, compressed_rows
from mobydic.solvers.superlu import SYMMETRIC

SPARSE_FLOPS = 3.5e9  # a nominal rate, in squared entries of the factor's columns
MOST_WORK = 2e11  # its factors then take a few GB
DENSE_ROW = 100  # entries: ordering such rows takes long, and saves nothing


def elimination_cost(matrix: sparse.csr_array) -> float:
    """Estimate the seconds that SuperLU takes: infinite if that is past all bounds."""
    size = matrix.shape[0]
    if matrix.nnz > DENSE_ROW * size:
        return np.inf
    # SciPy gives the order only with factors, so ask for some that drop all but the diagonal.
    dominant = matrix + sparse.diags_array(np.full(size, size * matrix.max()))
    order = np.argsort(spilu(dominant.T, drop_tol=1.0, fill_factor=1, **SYMMETRIC).perm_c)
    work = _count_work()(*compressed_rows(matrix[order][:, order])[:2], MOST_WORK)
    return float(work / SPARSE_FLOPS + 2e-6 * size)


@kernel(reads(uint32, 1), reads(uint32, 1), float64)
def _count_work(starts: Indices, columns: Indices, most: float) -> float:
    """Each row of the factor fills the paths from its entries up the elimination tree."""
    size, work = len(starts) - 1, 0.0
    parent, visitor, count = np.full(size, -1), np.full(size, -1), np.ones(size)
    for i in range(size):
        for entry in range(starts[i], starts[i + 1]):
            j = np.int64(columns[entry])
            while j < i and visitor[j] != i:
                visitor[j] = i
                work += 2 * count[j] + 1
                count[j] += 1
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]
        if work > most:
            return np.inf
    return work
