"""A multigrid cycle: an approximate inverse of H + lam Q that costs a few sweeps of the grid."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.solvers.cholesky import FLOPS
from mobydic.solvers.direct import Factorisation, cheapest, factorise
from mobydic.solvers.lanes import add_product
from mobydic.solvers.pencil import Pencil
from mobydic.solvers.subspaces import Subspace, subspaces
from mobydic.solvers.symmetric import Symmetric

MOST_SWEEPS = 8
BOTTOM_STEPS = 3  # what factoring the coarsest grid may cost
COVERED = 30  # the penalty may be this much stiffer than the data, and need no coarser grid
LEVEL_SECONDS = 1.5e-3  # what Python takes to set up a level, however small


def step_cost(pencil: Pencil) -> float:
    """Estimate the seconds that one iteration takes, for one right-hand side."""
    entries = max(pencil.gram.nnz, pencil.penalty.matrix.nnz)
    return (100 * entries + 300 * pencil.size) / FLOPS + 1e-4


class Level(NamedTuple):
    """One grid's matrix, and how its error is smoothed."""

    matrix: Symmetric
    sweeps: int
    subspaces: list[Subspace]
    interpolation: sparse.csr_array | None
    """From the next grid, if there is one."""


class Multigrid:
    """A symmetric V-cycle. Coarse grids get more sweeps, which cost little there.

    A `plain` one does not look for weak spots, where the rows determine the weights poorly.
    """

    def __init__(self, pencil: Pencil, lam: float, *, plain: bool = False) -> None:
        self.pencil, self.lam = pencil, lam
        self.levels: list[Level] = []
        self.bottom: Factorisation | None = None
        step, grid = step_cost(pencil), pencil
        while True:
            coarser = None if _is_led_by_data(grid, lam) else grid.coarser
            matrix = Symmetric.sum(grid.gram, lam, grid.penalty.matrix)
            unseen = subspaces(grid, lam, step, plain)
            sweeps = min(round(np.sqrt(step / step_cost(grid))), MOST_SWEEPS) + bool(unseen)
            self.levels.append(Level(matrix, sweeps, unseen, coarser and coarser[0]))
            if coarser is None:
                break
            grid = coarser[1]
            if (method := cheapest(grid)).cost(grid) <= BOTTOM_STEPS * step + LEVEL_SECONDS:
                self.bottom = factorise(grid, lam, method)
                break

    @property
    def is_complete(self) -> bool:
        """Whether smooth errors are removed as well as rough ones."""
        return self.levels[0].interpolation is not None

    def workspace(self, lanes: int) -> list[FloatArray]:
        """Return room for one caller's cycles."""
        return [np.empty((3, len(level.matrix.diagonal), lanes)) for level in self.levels]

    def cycle(self, rhs: FloatArray, workspace: list[FloatArray], depth: int = 0) -> FloatArray:
        """Return an approximate solution, which the next cycle in this workspace overwrites."""
        if depth == len(self.levels):
            return self._solve_bottom(rhs)
        matrix, sweeps, unseen, interpolation = self.levels[depth]
        x, residual, change = workspace[depth]
        matrix.sweep_down(rhs, x, residual)
        for _ in range(sweeps - 1):
            matrix.sweep_down(residual, change, residual)
            x += change
        for subspace in unseen:
            subspace.relax_down(x, residual)
        if interpolation is not None:
            coarse_rhs = np.zeros((interpolation.shape[1], rhs.shape[1]))
            add_product(coarse_rhs, interpolation, residual, transposed=True)
            add_product(x, interpolation, self.cycle(coarse_rhs, workspace, depth + 1))
        for subspace in reversed(unseen):
            subspace.relax_up(rhs, x)
        for _ in range(sweeps):
            matrix.sweep_up(rhs, x, residual)
        return np.asarray(x)

    def _solve_bottom(self, rhs: FloatArray) -> FloatArray:
        """Leave out the free part, in which a large lam would magnify the rounding of Q."""
        assert self.bottom is not None
        pencil = self.bottom.pencil
        rest = rhs - pencil.gram_free @ (pencil.free.T @ rhs)
        return np.ascontiguousarray(self.bottom.solve(rest))


def _is_led_by_data(pencil: Pencil, lam: float) -> bool:
    """Tell whether smooth errors cost about as much as rough ones, so that sweeps remove both."""
    data, stiffness = pencil.diagonals
    # The errors of a sum's terms can cancel in the data.
    return pencil.penalty.profiles is None and bool((COVERED * data >= lam * stiffness).all())
