"""A user's problem, brought to the form |M d - t|^2 + lam |L d|^2 with d = x - x0.

M = W^1/2 A and t = W^1/2 (b - A x0), so the errors in t are independent and alike.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import aslinearoperator

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import InputError
from mobydic.regularisation.inverse.matrices import (
    Matrix,
    as_dense,
    checked_columns,
    is_operator,
    scaled_rows,
)
from mobydic.regularisation.inverse.regulariser import Regulariser

ASYMMETRY = 1e-10  # of a covariance's largest entry: what rounding may have caused


@dataclass(frozen=True, eq=False)
class Weighting:
    """W: a weight for each row, or else the inverse of a covariance with this Cholesky factor."""

    weights: FloatArray
    root: FloatArray | None = None

    @classmethod
    def of_covariance(cls, covariance: Any, rows: int) -> Self:
        """Check and factor the noise's covariance."""
        given = as_dense(covariance, "noise") if sparse.issparse(covariance) else covariance
        matrix = checked_columns(given, "noise", rows)
        if np.abs(matrix - matrix.T).max() > ASYMMETRY * np.abs(matrix).max():
            raise InputError("noise, as a covariance, must be symmetric")
        try:
            return cls(np.ones(rows), linalg.cholesky(matrix, lower=True))
        except np.linalg.LinAlgError:
            raise InputError("noise, as a covariance, must be positive definite") from None

    @cached_property
    def used(self) -> IntArray:
        """The rows of non-zero weight."""
        return np.flatnonzero(self.weights)

    def whiten(self, matrix: Matrix) -> Matrix:
        """Return W^1/2 @ matrix, without the rows of zero weight."""
        if self.root is None:
            if (self.weights == 1).all():
                return matrix
            return scaled_rows(matrix, self.used, np.sqrt(self.weights[self.used]))
        if isinstance(matrix, np.ndarray):
            return linalg.solve_triangular(self.root, matrix, lower=True)
        inverse = self.whiten(np.eye(len(self.root)))
        return aslinearoperator(inverse) @ matrix if is_operator(matrix) else inverse @ matrix


@dataclass(frozen=True, eq=False)
class System:
    """M of shape (m, n), t of shape (m, outputs), and L. An intercept is the last unknown."""

    matrix: Matrix
    targets: FloatArray
    regulariser: Regulariser


def checked_weights(weights: Any, rows: int) -> FloatArray:
    """Return a weight for each row."""
    if weights is None:
        return np.ones(rows)
    values = checked_columns(weights, "weights", rows)
    if values.shape[1] != 1 or values.min() < 0 or values.max() == 0:
        raise InputError("weights must hold one number a row, each at least 0 and not all 0")
    return values[:, 0]
