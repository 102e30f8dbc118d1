"""SuperLU in its symmetric mode, for grids whose band is wide but mostly empty."""

from typing import ClassVar

import numpy as np
from scipy.sparse.linalg import splu

from mobydic.arguments import FloatArray
from mobydic.solvers.cholesky import FLOPS, MAX_FACTOR_ENTRIES
from mobydic.solvers.pencil import Entries, Pencil

SYMMETRIC = {
    "permc_spec": "MMD_AT_PLUS_A",
    "diag_pivot_thresh": 0.0,
    "options": {"SymmetricMode": True},
}


class SuperLU:
    """Sparse elimination in minimum-degree order. SciPy has no sparse Cholesky."""

    name: ClassVar[str] = "SuperLU"

    def __init__(self, pencil: Pencil, parts: list[Entries]) -> None:
        matrix = Entries.joined(parts).mirrored(pencil.size).tocsc()
        try:
            self._factor = splu(matrix, **SYMMETRIC)
        except RuntimeError as error:
            raise np.linalg.LinAlgError from error
        self.pivots: FloatArray = self._factor.U.diagonal()[self._factor.perm_c]
        if not (self.pivots > 0).all():
            raise np.linalg.LinAlgError

    @staticmethod
    def cost(pencil: Pencil) -> float:
        # The band is a cut through the grid, and eliminating the cuts is most of the work.
        cut = pencil.width
        if 30 * cut**2 > MAX_FACTOR_ENTRIES:
            return np.inf
        return (200 * cut**3 + 2e5 * pencil.size) / FLOPS

    def solve(self, rhs: FloatArray) -> FloatArray:
        return np.asarray(self._factor.solve(rhs))
