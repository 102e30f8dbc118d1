"""Conjugate gradients for P + B'DB on a table that is too large to factor at every step.

P is the n x n Hessian of a fit, B holds the rows of its constraints, and the diagonal D weighs
them. An active row outweighs P ten million times, which defeats the multigrid of a plain fit: no
sweep can move one weight of such a row without the others. So the cycle here has three parts.

1. Gauss-Seidel sweeps remove the rough errors of the weights that no heavy row reads.
2. A subspace correction removes those of the other weights. It factors B'DB with a diagonal in
   place of P, which is cheap: under `Monotone`, that matrix is tridiagonal along each grid line.
3. One coarse grid removes the smooth errors. It has the Galerkin matrix I'(P + B'DB)I, for the
   interpolation I, and is factored, since sweeps would fail there for the same reason.
"""

from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.solvers import cost
from mobydic.solvers.conjugate_gradients import conjugate_gradients
from mobydic.solvers.direct import Factorisation, SuperLU, cheapest
from mobydic.solvers.kernels import SymmetricMatrix
from mobydic.solvers.multigrid import Cycle, Level
from mobydic.solvers.pencil import Entries, Penalty, Pencil
from mobydic.solvers.subspaces import LUMPED_SHARE, Subspace

LEAST_LAM = 1e-4  # of the balance. Below it, the steps run into hundreds where rows are sparse
SOLVES_PER_SYSTEM = 2  # an interior-point step solves twice with one D
MOST_STEPS = 2000  # of one solve, where there is no factorisation to fall back on
COARSE_STEPS = 30  # the coarse grid is the finest that can be factored for the work of so many
COARSE_SHIFT = 1e-13  # of its diagonal, added so that rounding cannot make it indefinite


class TwoGridPlan(NamedTuple):
    """How to iterate on one table."""

    interpolation: sparse.csr_array
    """I, of shape (n, coarse unknowns)."""
    step_work: float
    """Of one iteration, without the subspace correction."""
    budget: float
    """The work for one D, past which factoring the whole matrix is quicker."""


def two_grid_plan(pencil: Pencil, lam: float) -> TwoGridPlan | None:
    """Return the plan for P = H + lam Q, or None if it should be factored."""
    is_table = pencil.penalty.profiles is None
    work, factoring = cost.two_grid_system(pencil), cost.factorisation(pencil)
    if not is_table or lam < LEAST_LAM * pencil.balance or factoring <= work:
        return None
    return TwoGridPlan(_interpolation(pencil), cost.multigrid_step(pencil), factoring)


def _interpolation(pencil: Pencil) -> sparse.csr_array:
    """Return I. If no coarse grid is cheap enough, its columns span Q's null space instead."""
    budget, penalty = COARSE_STEPS * cost.multigrid_step(pencil), pencil.penalty
    interpolation = sparse.eye_array(pencil.size, format="csr")
    while penalty.coarser is not None:
        interpolation, penalty = interpolation @ penalty.coarser[0], penalty.coarser[1]
        size = interpolation.shape[1]
        if min(cost.banded_cholesky(size, penalty.cut), cost.dense_cholesky(size)) <= budget:
            return interpolation
    return sparse.csr_array(pencil.penalty.null_space)


class TwoGridSystems:
    """P, B and the interpolation I, with the products that do not depend on D."""

    def __init__(
        self, hessian: sparse.csr_array, rows: sparse.csr_array, plan: TwoGridPlan
    ) -> None:
        self.hessian, self.rows, self.plan, interpolation = hessian, rows, plan, plan.interpolation
        self.coarse_hessian = interpolation.T.tocsr() @ (hessian @ interpolation)
        self.coarse_rows = rows @ interpolation
        self.lumped_hessian = LUMPED_SHARE * abs(hessian).sum(axis=1)
        self.row_scales = rows.power(2) @ (1 / hessian.diagonal())
        """Times its weight, how far a row outweighs P at the unknowns in it."""


class TwoGrid(Cycle):
    """The cycle for D = diag(weights). Building it raises LinAlgError if a factorisation fails."""

    def __init__(self, systems: TwoGridSystems, weights: FloatArray) -> None:
        on_rows = _weighted_gram(systems.rows, weights)
        pencil = Pencil(systems.hessian, Penalty.without_null_space(on_rows))
        self._on_heavy_rows = _heavy_subspace(systems, weights, pencil)
        self._most_steps = _most_steps(systems.plan, self._on_heavy_rows)
        matrix = SymmetricMatrix.sum(systems.hessian, 1.0, on_rows)
        coarsest = _coarse_factors(systems, weights)
        interpolation = None if coarsest is None else systems.plan.interpolation
        super().__init__(
            pencil, 1.0, [Level(matrix, 1, self._on_heavy_rows, interpolation)], coarsest
        )

    def solve(self, rhs: FloatArray, tolerance: float) -> FloatArray:
        """Solve for each column of `rhs`, to a relative error in the energy norm.

        The heavy rows are relaxed first, or their energy would hide that of all other errors. They
        are relaxed last too, since D magnifies what is left in them into errors of the multipliers.

        Raises:
            ConvergenceError: If that takes longer than factoring would.
        """
        x, residual = np.zeros(rhs.shape), np.array(rhs, order="C")
        for subspace in self._on_heavy_rows:
            subspace.relax_down(x, residual)
        tolerances = np.full(rhs.shape[1], tolerance)
        x += conjugate_gradients(self, residual, tolerances, self._most_steps)[0]
        for subspace in self._on_heavy_rows:
            subspace.relax_up(rhs, x)
        return x


def _weighted_gram(rows: sparse.csr_array, weights: FloatArray) -> sparse.csr_array:
    """Return B'DB."""
    used = np.flatnonzero(weights)
    rows = rows[used]
    return rows.T.tocsr() @ (sparse.diags_array(weights[used], format="csr") @ rows)


def _heavy_subspace(systems: TwoGridSystems, weights: FloatArray, pencil: Pencil) -> list[Subspace]:
    """Return the correction on the unknowns of the rows that outweigh P, if there are any."""
    is_heavy = weights * systems.row_scales > 1
    if not is_heavy.any():
        return []
    heavy = _weighted_gram(systems.rows, weights * is_heavy)
    light = _weighted_gram(systems.rows, weights * ~is_heavy)
    read = np.flatnonzero(heavy.diagonal())
    lumped = systems.lumped_hessian + LUMPED_SHARE * abs(light).sum(axis=1)
    block = sparse.csr_array(heavy[read][:, read] + sparse.diags_array(lumped[read]))
    factors = SuperLU(Pencil.alone(block), [Entries.below(block)])
    span = sparse.eye_array(pencil.size, format="csr")[read]
    return [Subspace(span, pencil.gram[read] + pencil.penalty.matrix[read], factors)]


def _most_steps(plan: TwoGridPlan, corrections: list[Subspace]) -> int:
    """Return the steps that one solve may take. Heavy rows along several axes leave few or none."""
    budget, step_work = plan.budget, plan.step_work
    for subspace in corrections:
        lengths = cast(SuperLU, subspace.cholesky).column_lengths()
        budget -= cost.superlu_counted(len(lengths), float(lengths @ lengths))
        step_work += 2 * cost.superlu_solve(lengths.sum())
    return int(min(budget / (SOLVES_PER_SYSTEM * step_work), MOST_STEPS))


def _coarse_factors(systems: TwoGridSystems, weights: FloatArray) -> Factorisation | None:
    if not systems.plan.interpolation.shape[1]:
        return None
    on_rows = _weighted_gram(systems.coarse_rows, weights)
    shift = COARSE_SHIFT * (on_rows.diagonal() + systems.coarse_hessian.diagonal())
    shifted = sparse.csr_array(on_rows + sparse.diags_array(shift))
    pencil = Pencil(systems.coarse_hessian, Penalty.without_null_space(shifted))
    return Factorisation(pencil, 1.0, cheapest(pencil))
