"""The matrix L: what it leaves free, and how to undo it on the rest."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import FloatArray, whole_number
from mobydic.errors import InputError, TooLargeError
from mobydic.regularisation.inverse.matrices import (
    Matrix,
    as_sparse,
    checked_columns,
    checked_matrix,
    require_room,
)
from mobydic.solvers import Penalty, Pencil
from mobydic.solvers.cholesky import Cholesky
from mobydic.solvers.direct import cheapest
from mobydic.solvers.pencil import Entries

EPSILON = float(np.finfo(np.float64).eps)
VANISHING = 1e-12  # of L's largest entry: a unit vector that costs less is free
MOST_FREE = 512
POLYNOMIALS = 4
NEEDS_NULL_SPACE = (
    "L's null space could not be resolved. Give columns that span all of it as null_space"
)


@dataclass(frozen=True, eq=False)
class Roughness:
    """|L x|^2. `known_free` spans L's null space, if that is known."""

    matrix: sparse.csr_array
    known_free: FloatArray | None = None

    @classmethod
    def of(cls, L: Any, null_space: Any, size: int) -> Self:
        """Read a matrix, one row, the order of a difference, or None for the identity."""
        free = None
        if L is None or np.isscalar(L):
            order = whole_number(L or 0, "L, as an order of differences,", most=size - 1)
            matrix = sparse.eye_array(size, format="csr")
            for _ in range(order):
                matrix = matrix[1:] - matrix[:-1]
            if 0 < order <= POLYNOMIALS:
                free = linalg.qr(_polynomials(size, order), mode="economic")[0]
        else:
            matrix = as_sparse(checked_matrix(L, "L"), "L")
            matrix = sparse.csr_array(matrix.T) if np.ndim(L) == 1 else matrix
        if matrix.shape[1] != size:
            raise InputError(f"L has {matrix.shape[1]} columns but A has {size}")
        if null_space is None:
            return cls(matrix, free)
        free = linalg.orth(checked_columns(null_space, "null_space", size))
        if np.abs(matrix @ free).max(initial=0.0) > 1e-9 * abs(matrix).max():
            raise InputError("L @ null_space must be zero")
        return cls(matrix, free)

    def on_scaled(self, scales: FloatArray) -> Self:
        """Return the roughness of `scales * x`."""
        free = None if self.known_free is None else linalg.orth(self.known_free / scales[:, None])
        return type(self)(sparse.csr_array(self.matrix * scales), free)

    def with_intercept(self) -> Self:
        """Append an unknown that costs nothing."""
        own, free = self.matrix, self.known_free
        matrix = sparse.csr_array((own.data, own.indices, own.indptr), np.add(own.shape, (0, 1)))
        return type(self)(matrix, None if free is None else linalg.block_diag(free, 1.0))

    @cached_property
    def square(self) -> sparse.csr_array:
        """Q = L'L."""
        return sparse.csr_array(self.matrix.T @ self.matrix)

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether Q is."""
        return bool(np.diff(self.matrix.indptr).max() <= 1)

    @cached_property
    def penalty(self) -> Penalty:
        """Q with its null space, found with no dense decomposition."""
        free = self._idle if self.is_diagonal else self.known_free
        free = self._search_null_space() if free is None else free
        return Penalty(self.square, free, free.T)

    @cached_property
    def standard_form(self) -> tuple[Matrix, FloatArray]:
        """T and N, such that x = T z + N c has the roughness |z|^2."""
        size = self.matrix.shape[1]
        if self.is_diagonal:
            inverse = sparse.diags_array(np.sqrt(self._inverse_diagonal), format="csc")
            return inverse[:, self._diagonal > 0], self._idle
        require_room(max(self.matrix.shape), size, "Decomposing L")
        _, values, right = linalg.svd(self.matrix.toarray(), self.matrix.shape[0] < size)
        rank = np.count_nonzero(values > size * EPSILON * values[0])
        return right[:rank].T / values[:rank], right[rank:].T

    def undo(self, force: FloatArray) -> FloatArray:
        """Return an x with Q x = force, for a force that has no part in the null space."""
        if self.is_diagonal:
            return force if self._is_identity else force * self._inverse_diagonal
        x = self._solve_pinned(force)
        return x + self._solve_pinned(force - self.apply(x))  # Q's factor has half of L's digits

    def apply(self, x: FloatArray) -> FloatArray:
        """Return Q x."""
        if self._is_identity:
            return x
        if self.is_diagonal:
            return np.asarray(x * self._diagonal)
        return np.asarray(self._transposed @ (self.matrix @ x))

    def norm(self, x: FloatArray) -> float:
        """Return |L x|."""
        image = x if self._is_identity else self.matrix @ x
        return float(np.sqrt(image @ image))

    def __getstate__(self) -> dict[str, Any]:
        return {"matrix": self.matrix, "known_free": self.known_free}  # SuperLU cannot be copied

    def _solve_pinned(self, force: FloatArray) -> FloatArray:
        pencil, factors = self._pinned
        x = factors.solve(force[:, None])[:, 0]
        x[pencil.anchors] = 0.0
        return x

    @cached_property
    def _transposed(self) -> sparse.csr_array:
        return self.matrix.T.tocsr()

    @cached_property
    def _diagonal(self) -> FloatArray:
        own = self.matrix
        return np.bincount(own.indices, own.data**2, own.shape[1]).astype(np.float64)

    @cached_property
    def _is_identity(self) -> bool:
        return self.is_diagonal and bool((self._diagonal == 1).all())

    @cached_property
    def _inverse_diagonal(self) -> FloatArray:
        return np.asarray(1 / np.where(self._diagonal > 0, self._diagonal, np.inf))

    @cached_property
    def _idle(self) -> FloatArray:
        """The unit vectors of the unknowns that L does not read."""
        idle = np.flatnonzero(self._diagonal == 0)
        require_room(len(self._diagonal), len(idle), "L's null space")
        return (np.arange(len(self._diagonal))[:, None] == idle).astype(np.float64)

    @cached_property
    def _pinned(self) -> tuple[Pencil, Cholesky]:
        pencil = Pencil(sparse.eye_array(len(self._diagonal), format="csr"), self.penalty)
        return pencil, _factor(pencil, [pencil.pinned_penalty, pencil.pins])

    def _search_null_space(self) -> FloatArray:
        """Look among polynomials, which rounding would blur, and inverse iterates."""
        size = len(self._diagonal)
        shift = sparse.eye_array(size, format="csr") * (1e-13 * self._diagonal.max())
        pencil = Pencil(shift, Penalty.with_nothing_free(self.square))
        factors = _factor(pencil, [pencil.pinned_gram, pencil.pinned_penalty])
        polynomials = _polynomials(size, POLYNOMIALS) * (self._diagonal > 0)[:, None]
        count = 8
        while count <= MOST_FREE:
            block = np.random.default_rng(0).normal(size=(size, min(count, size)))
            for _ in range(3):
                block = linalg.qr(factors.solve(block), mode="economic")[0]
            span = linalg.qr(np.hstack([self._idle, polynomials, block]), mode="economic")[0]
            _, values, right = linalg.svd(np.linalg.qr(self.matrix @ span, mode="r"))
            free = span @ right[np.count_nonzero(values > VANISHING * abs(self.matrix).max()) :].T
            if free.shape[1] < count:
                return np.asarray(free)
            count *= 4
        raise InputError(NEEDS_NULL_SPACE)


def _polynomials(size: int, count: int) -> FloatArray:
    return np.vander(np.linspace(-1, 1, size), count, increasing=True)


def _factor(pencil: Pencil, parts: list[Entries]) -> Cholesky:
    if (method := cheapest(pencil)).cost(pencil) == np.inf:
        raise TooLargeError(f"L'L, of {pencil.size:,} unknowns, is too large to factor")
    try:
        return method(pencil, parts)
    except np.linalg.LinAlgError:
        raise InputError(NEEDS_NULL_SPACE) from None
