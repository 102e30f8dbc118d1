"""H + lam Q factored with its free part kept apart, on top of any Cholesky factorisation."""

from collections.abc import Iterable
from contextlib import suppress
from typing import cast

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray
from mobydic.solvers.banded import BandedCholesky
from mobydic.solvers.cholesky import Cholesky, InvertibleCholesky
from mobydic.solvers.dense import DenseCholesky
from mobydic.solvers.pencil import Pencil
from mobydic.solvers.superlu import SuperLU

INVERTIBLE: tuple[type[Cholesky], ...] = (BandedCholesky, DenseCholesky)
METHODS: tuple[type[Cholesky], ...] = (*INVERTIBLE, SuperLU)
FAINT = 1e-10
"""Below this share of the balance, lam may be lost in the rounding of H."""
SOUND_PIVOT = 1e-11  # against its diagonal entry: five digits survive the cancellation


def cheapest(pencil: Pencil, methods: Iterable[type[Cholesky]] = METHODS) -> type[Cholesky]:
    """Return the method with the least estimated cost, which may still be infinite."""
    return min(methods, key=lambda method: method.cost(pencil))


class Factorisation:
    """The inverse of H + lam Q as A^-1 + R R'. It raises LinAlgError if rounding prevents that.

    A is the matrix with the anchors pinned, so it has no free direction to lose to rounding.
    R, the `border`, holds the free directions, each relaxed against A.
    """

    def __init__(self, pencil: Pencil, lam: float, method: type[Cholesky]) -> None:
        self.pencil, self.lam = pencil, lam
        penalty = pencil.pinned_penalty._replace(values=lam * pencil.pinned_penalty.values)
        self.cholesky = method(pencil, [pencil.pinned_gram, penalty, pencil.pins])

        bend = self._solve_pinned(pencil.gram_free)
        relaxed = pencil.free - bend
        # The Schur complement as a sum of squares: the usual difference cancels at a small lam.
        data = relaxed.T @ (pencil.gram @ relaxed)
        root = np.linalg.cholesky(data + lam * (bend.T @ (pencil.penalty.matrix @ bend)))
        scaling = np.linalg.inv(root).T
        self.border: FloatArray = relaxed @ scaling
        self.bend: FloatArray = -bend @ scaling
        """The border without its free part."""
        pivots = np.append(self.cholesky.pivots, root.diagonal() ** 2)
        self.log_determinant = float(np.log(pivots).sum())

    @property
    def sound(self) -> bool:
        """Whether the penalty stands clear of rounding wherever the data need it."""
        data, stiffness = self.pencil.diagonals
        enough = self.cholesky.pivots >= SOUND_PIVOT * (data + self.lam * stiffness)
        enough[self.pencil.anchors] = True
        return bool(enough.all())

    def solve(self, rhs: FloatArray) -> FloatArray:
        """Solve for each column of `rhs`."""
        return self._solve_pinned(rhs) + self.border @ (self.border.T @ rhs)

    def solve_penalised(self, rhs: FloatArray) -> FloatArray:
        """Return the solution less the free function that equals it at the anchors."""
        return self._solve_pinned(rhs) + self.bend @ (self.border.T @ rhs)

    def pinned_inverse_at(self, rows: IntArray, columns: IntArray) -> FloatArray:
        """Return entries of A^-1, or NaN for those that the factor's band does not reach."""
        return cast(InvertibleCholesky, self.cholesky).inverse_at(rows, columns)

    def dof(self) -> float:
        """Return the trace of (H + lam Q)^-1 H. The method must be one of `INVERTIBLE`."""
        rows, columns, values = self.pencil.pinned_gram
        products = values * self.pinned_inverse_at(rows, columns)
        pinned = 2 * products.sum() - products[rows == columns].sum()
        return float(pinned + np.sum(self.border * (self.pencil.gram @ self.border)))

    def quadratic_forms(self, rows: sparse.csr_array) -> FloatArray:
        """Return g' (H + lam Q)^-1 g for each row g. The method must be one of `INVERTIBLE`."""
        counts = np.diff(rows.indptr)
        within = np.arange(counts.max(initial=0))
        present = within < counts[:, None]
        entries = np.minimum(rows.indptr[:-1, None] + within * present, rows.nnz - 1)
        columns = rows.indices[entries]
        values = rows.data[entries] * (present & ~np.isin(columns, self.pencil.anchors))
        forms = np.square(rows @ self.border).sum(axis=1)
        for i in within:
            forms += values[:, i] * np.sum(
                values * self.pinned_inverse_at(columns[:, [i]], columns), axis=1
            )
        for row in np.flatnonzero(np.isnan(forms)):
            vector = rows[[row]].toarray().T
            forms[row] = np.sum(vector * self.solve(vector))
        return np.asarray(forms)

    def _solve_pinned(self, rhs: FloatArray) -> FloatArray:
        if not rhs.size:
            return rhs
        solution = self.cholesky.solve(rhs)
        solution[self.pencil.anchors] = 0.0
        return solution


def factorise(pencil: Pencil, lam: float, method: type[Cholesky]) -> Factorisation:
    """Factor at `lam` or, if rounding hides that, at the least lam that it does not."""
    with suppress(np.linalg.LinAlgError):
        factorisation = Factorisation(pencil, lam, method)
        if lam >= FAINT * pencil.balance or factorisation.sound:
            return factorisation
    while lam < pencil.balance:
        lam = max(10 * lam, FAINT * pencil.balance)
        with suppress(np.linalg.LinAlgError):
            return Factorisation(pencil, lam, method)
    raise pencil.failure(method.name)
