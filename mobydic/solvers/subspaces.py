"""Subspace corrections for multigrid: exact solves for the errors that the data cannot see.

Where the data outweigh the penalty, an error that leaves the fitted values unchanged is hard to
remove. A Gauss-Seidel sweep misses it, since each weight alone seems firmly held, and it is too
rough for a coarser grid. There are two kinds:

- Weak spots. A lone row fixes one combination of its simplex's weights, and none of the others.
- Profiles. In a sum, what one term gains along an input, another can give back.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numba import float64, uint32
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray
from mobydic.compiling import kernel, reads
from mobydic.solvers import cost
from mobydic.solvers.direct import SUPERLU_SYMMETRIC, Cholesky, DenseCholesky, SuperLU
from mobydic.solvers.kernels import Indices, SymmetricMatrix, add_product, compressed_rows
from mobydic.solvers.pencil import TINY_LAM, Entries, Pencil

TEST_SWEEPS, LEFT_OVER = 6, 0.003  # a weak spot keeps more than this of an error after the sweeps
MARGIN = 2  # rings of neighbours that are solved for with a weak spot
SEARCH_STEPS = 50  # the iterations that finding weak spots, and solving there, must save to pay
CHEAP_WORK = 6e7  # a dense factorisation that is not worth comparing with a sparse one
REDUNDANCY = 1e-11  # added to the diagonal, so that linearly dependent profiles can be factored
MOST_COLUMN_SQUARES = 2e11  # of a sparse factor, which then takes a few GB
DENSE_ROW = 100  # mean entries a row, from which ordering takes long and saves nothing
LUMPED_SHARE = 0.6
"""Of a matrix's absolute row sums, for a diagonal that stands in for it and keeps factors sparse.
With over a half, a correction cannot diverge."""


class Subspace(NamedTuple):
    """The correction x += S' (S M S')^-1 S (rhs - M x), for M = H + lam Q."""

    span: sparse.csr_array
    """S, of shape (dimension, n)."""
    rows: sparse.csr_array
    """S M."""
    cholesky: Cholesky
    """The factors of S M S', or of a sparser matrix that is safe in its place."""

    def relax_down(self, x: FloatArray, residual: FloatArray) -> None:
        """Correct x in place, given its residual, and keep that up to date."""
        change = np.ascontiguousarray(self.cholesky.solve(self.span @ residual))
        add_product(x, self.span, change, transposed=True)
        add_product(residual, self.rows, change, -1.0, transposed=True)

    def relax_up(self, rhs: FloatArray, x: FloatArray) -> None:
        """Correct x in place, given the right-hand side."""
        residual = self.span @ rhs
        add_product(residual, self.rows, x, -1.0)
        change = np.ascontiguousarray(self.cholesky.solve(residual))
        add_product(x, self.span, change, transposed=True)


def subspaces(
    pencil: Pencil, lam: float, step_work: float, seek_weak_spots: bool
) -> list[Subspace]:
    """Return the corrections that save more work than they take, given that of one iteration."""
    data, stiffness = pencil.diagonals
    data_led = np.flatnonzero(data > lam * stiffness)
    if not len(data_led):
        return []
    # Conjugate gradients take steps as the root of the condition number, here of data / penalty.
    penalty_share = np.quantile(lam * stiffness[data_led] / data[data_led], 0.25)
    saved_steps = 10 / np.sqrt(penalty_share + TINY_LAM)
    found = []
    if seek_weak_spots and saved_steps > SEARCH_STEPS:
        budget = (saved_steps - SEARCH_STEPS) * step_work
        found.append(_factored(pencil, lam, *_weak_spots(pencil, lam, data_led), budget))
    if pencil.penalty.profiles is not None:
        span = pencil.penalty.profiles()
        block = _rows(pencil, lam, span) @ span.T
        block += sparse.diags_array(REDUNDANCY * block.diagonal())
        found.append(_factored(pencil, lam, span, block, 4 * saved_steps * step_work))
    return [subspace for subspace in found if subspace]


def _rows(pencil: Pencil, lam: float, span: sparse.csr_array) -> sparse.csr_array:
    return span @ pencil.gram + lam * (span @ pencil.penalty.matrix)


def _factored(
    pencil: Pencil, lam: float, span: sparse.csr_array, block: sparse.csr_array, budget: float
) -> Subspace | None:
    """Factor the subspace's matrix, `block`, unless that is over the budget or fails."""
    own = Pencil.alone(sparse.csr_array(block))
    if not own.size:
        return None
    works: dict[type[Cholesky], float] = {DenseCholesky: DenseCholesky.work(own)}
    if works[DenseCholesky] > CHEAP_WORK and budget > cost.superlu_at_least(own.gram.nnz):
        works[SuperLU] = cost.superlu_counted(own.size, column_squares(own.gram))
    if works[method := min(works, key=works.__getitem__)] <= budget:
        with suppress(np.linalg.LinAlgError):
            return Subspace(span, _rows(pencil, lam, span), method(own, [Entries.below(own.gram)]))
    return None


def _weak_spots(
    pencil: Pencil, lam: float, candidates: IntArray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return S for those candidates that the rows determine poorly, and a matrix for S M S'."""
    lumped = LUMPED_SHARE * lam * abs(pencil.penalty.matrix[candidates]).sum(axis=1)
    block = sparse.csr_array(pencil.gram[candidates][:, candidates] + sparse.diags_array(lumped))
    weak = _missed_by_sweeps(block)
    return sparse.eye_array(pencil.size, format="csr")[candidates[weak]], block[weak][:, weak]


def _missed_by_sweeps(block: sparse.csr_array) -> IntArray:
    """Return the unknowns at which sweeps fail to remove a random error, and their neighbours."""
    matrix = SymmetricMatrix.sum(block, 0.0, block)
    scale = np.sqrt(matrix.diagonal)[:, None]
    error = np.random.default_rng(0).choice([-1.0, 1.0], scale.shape) / scale
    zero, scratch = np.zeros((2, *error.shape))
    for _ in range(TEST_SWEEPS):
        matrix.sweep_up(zero, error, scratch)
    missed = np.abs(error * scale)[:, 0] > LEFT_OVER
    for _ in range(MARGIN):
        missed = block @ missed.astype(np.float64) != 0
    return np.flatnonzero(missed)


def column_squares(matrix: sparse.csr_array) -> float:
    """Return the sum of the squared lengths of the columns of SuperLU's factor, without factoring.

    The bandwidth says little of weak spots, whose pattern is wide yet almost a tree. So this is a
    symbolic factorisation. The answer is infinite if the factor would be too large.
    """
    size = matrix.shape[0]
    if matrix.nnz > DENSE_ROW * size:
        return np.inf
    # SciPy gives the order only with factors, so ask for some that drop all but the diagonal.
    dominant = matrix + sparse.diags_array(np.full(size, size * matrix.max()))
    order = np.argsort(
        sparse.linalg.spilu(dominant.T, drop_tol=1.0, fill_factor=1, **SUPERLU_SYMMETRIC).perm_c
    )
    starts, columns, _ = compressed_rows(matrix[order][:, order])
    return float(_count_column_squares()(starts, columns, MOST_COLUMN_SQUARES))


@kernel(reads(uint32, 1), reads(uint32, 1), float64)
def _count_column_squares(starts: Indices, columns: Indices, most: float) -> float:
    """Each row of the factor fills the paths from its entries up the elimination tree."""
    size, squares = len(starts) - 1, 0.0
    parent, visitor, length = np.full(size, -1), np.full(size, -1), np.ones(size)
    for i in range(size):
        for entry in range(starts[i], starts[i + 1]):
            j = np.int64(columns[entry])
            while j < i and visitor[j] != i:
                visitor[j] = i
                squares += 2 * length[j] + 1
                length[j] += 1
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]
        if squares > most:
            return np.inf
    return squares
