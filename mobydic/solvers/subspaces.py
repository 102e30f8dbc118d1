"""Exact solves for the errors that the data cannot see, where those outweigh the penalty.

A sweep cannot remove such an error, since each weight alone seems rigidly held, and it is too rough
for a coarser grid. There are two kinds. A row ties n + 1 weights together and says nothing of their
differences. And what one term of a sum gains along an input, another can give back.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray
from mobydic.solvers.cholesky import Cholesky
from mobydic.solvers.dense import DenseCholesky
from mobydic.solvers.direct import FAINT
from mobydic.solvers.fill import elimination_cost
from mobydic.solvers.lanes import add_product
from mobydic.solvers.pencil import Entries, Pencil
from mobydic.solvers.superlu import SuperLU
from mobydic.solvers.symmetric import Symmetric

TEST_SWEEPS, STUCK = 6, 0.003  # so many sweeps should leave no more of a random error
MARGIN = 2  # rings of neighbours
SEARCH_STEPS = 50  # what looking for weak spots, and solving there at each step, costs
QUICK = 2e-3  # seconds
LEAST_SPARSE = 3e-7  # seconds an entry, to order and factor a matrix that does not fill in
REDUNDANCY = 1e-11  # of the diagonal: lets a spanning set that is no basis be factored


class Subspace(NamedTuple):
    """Rows Z that span it, Z (H + lam Q), and the factors of the matrix there or a stiffer one."""

    span: sparse.csr_array
    rows: sparse.csr_array
    cholesky: Cholesky

    def relax_down(self, x: FloatArray, residual: FloatArray) -> None:
        """Improve x, and keep its residual up to date."""
        change = np.ascontiguousarray(self.cholesky.solve(self.span @ residual))
        add_product(x, self.span, change, transposed=True)
        add_product(residual, self.rows, change, -1.0, transposed=True)

    def relax_up(self, rhs: FloatArray, x: FloatArray) -> None:
        """Improve x."""
        residual = self.span @ rhs
        add_product(residual, self.rows, x, -1.0)
        change = np.ascontiguousarray(self.cholesky.solve(residual))
        add_product(x, self.span, change, transposed=True)


def subspaces(pencil: Pencil, lam: float, step_seconds: float, plain: bool) -> list[Subspace]:
    """Return those that save more time than they take, given the cost of one iteration."""
    data, stiffness = pencil.diagonals
    held = np.flatnonzero(data > lam * stiffness)
    if not len(held):
        return []
    # The steps saved grow as the root of how far the data outweigh the penalty.
    saved_steps = 10 / np.sqrt(np.quantile(lam * stiffness[held] / data[held], 0.25) + FAINT)
    found = []
    if saved_steps > SEARCH_STEPS and not plain:
        seconds = (saved_steps - SEARCH_STEPS) * step_seconds
        found.append(_factored(pencil, lam, *_weak_spots(pencil, lam, held), seconds))
    if pencil.penalty.profiles is not None:
        span = pencil.penalty.profiles()
        block = _rows(pencil, lam, span) @ span.T
        block += sparse.diags_array(REDUNDANCY * block.diagonal())
        found.append(_factored(pencil, lam, span, block, 4 * saved_steps * step_seconds))
    return [subspace for subspace in found if subspace]


def _rows(pencil: Pencil, lam: float, span: sparse.csr_array) -> sparse.csr_array:
    return span @ pencil.gram + lam * (span @ pencil.penalty.matrix)


def _factored(
    pencil: Pencil, lam: float, span: sparse.csr_array, block: sparse.csr_array, seconds: float
) -> Subspace | None:
    own = Pencil.alone(sparse.csr_array(block))
    if not own.size:
        return None
    costs: dict[type[Cholesky], float] = {DenseCholesky: DenseCholesky.cost(own)}
    if costs[DenseCholesky] > QUICK and seconds > LEAST_SPARSE * own.gram.nnz:
        costs[SuperLU] = elimination_cost(own.gram)
    if costs[method := min(costs, key=costs.__getitem__)] <= seconds:
        with suppress(np.linalg.LinAlgError):
            return Subspace(span, _rows(pencil, lam, span), method(own, [Entries.below(own.gram)]))
    return None


def _weak_spots(
    pencil: Pencil, lam: float, held: IntArray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the unknowns, of those held, that the rows determine poorly; and a matrix for them."""
    # A diagonal for Q keeps the factors sparse. Over half of its row sums, it cannot diverge.
    springs = 0.6 * lam * abs(pencil.penalty.matrix[held]).sum(axis=1)
    block = sparse.csr_array(pencil.gram[held][:, held] + sparse.diags_array(springs))
    weak = _stuck(block)
    return sparse.eye_array(pencil.size, format="csr")[held[weak]], block[weak][:, weak]


def _stuck(block: sparse.csr_array) -> IntArray:
    """Return the unknowns at which sweeps fail to remove a random error, and their neighbours."""
    matrix = Symmetric.sum(block, 0.0, block)
    scale = np.sqrt(matrix.diagonal)[:, None]
    error = np.random.default_rng(0).choice([-1.0, 1.0], scale.shape) / scale
    zero, scratch = np.zeros((2, *error.shape))
    for _ in range(TEST_SWEEPS):
        matrix.sweep_up(zero, error, scratch)
    stuck = np.abs(error * scale)[:, 0] > STUCK
    for _ in range(MARGIN):
        stuck = block @ stuck.astype(np.float64) != 0
    return np.flatnonzero(stuck)
