"""Quadratic forms in the inverse of H + lam Q: leverages, and the variances of predictions."""

from functools import reduce
from operator import matmul

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import TooLargeError
from mobydic.solvers import Pencil
from mobydic.solvers.direct import INVERTIBLE, cheapest, factorise
from mobydic.threads import blas_threads_for

ROWS_AT_ONCE = 2**13


class Leverages:
    """One factorisation, for any number of rows."""

    def __init__(self, pencil: Pencil, lam: float) -> None:
        self._spreads = []
        while thinned := pencil.thinned_for(lam):
            self._spreads.append(thinned[0])
            pencil = thinned[1]
        method = cheapest(pencil, INVERTIBLE)
        self._cost = method.cost(pencil)
        if self._cost == np.inf:
            raise TooLargeError(f"{pencil.size:,} weights on this grid are too many to invert")
        with blas_threads_for(self._cost):
            self._factors = factorise(pencil, lam, method)

    def __call__(self, rows: sparse.csr_array) -> FloatArray:
        """Return g' (H + lam Q)^-1 g for each row g."""
        rows = reduce(matmul, self._spreads, rows)
        forms = np.empty(rows.shape[0])
        with blas_threads_for(self._cost):
            for start in range(0, len(forms), ROWS_AT_ONCE):
                block = slice(start, start + ROWS_AT_ONCE)
                forms[block] = self._factors.quadratic_forms(rows[block])
        return forms
