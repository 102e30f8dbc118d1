"""Quadratic forms in the inverse of H + lam Q: leverages, and the variances of predictions."""

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import TooLargeError
from mobydic.solvers import Pencil
from mobydic.solvers.automatic import factorise
from mobydic.solvers.direct import INVERTIBLE, cheapest
from mobydic.threads import BLOCK_ROWS, blas_threads_for


def leverages(pencil: Pencil, lam: float, rows: sparse.csr_array) -> FloatArray:
    """Return g' (H + lam Q)^-1 g for each row g of the matrix that H was summed from."""
    method = cheapest(pencil, INVERTIBLE)
    if method.cost(pencil) == np.inf:
        raise TooLargeError(f"{pencil.size:,} weights on this grid are too many for leverages")
    with blas_threads_for(method.cost(pencil)):
        factors = factorise(pencil, lam, method)
        starts = range(0, rows.shape[0], BLOCK_ROWS)
        return np.concatenate([factors.quadratic_forms(rows[k : k + BLOCK_ROWS]) for k in starts])
