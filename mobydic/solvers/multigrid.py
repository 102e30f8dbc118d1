"""Geometric multigrid: an approximate inverse of H + lam Q that costs a few sweeps of the grid."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.solvers import cost
from mobydic.solvers.direct import Factorisation, cheapest, factorise
from mobydic.solvers.kernels import SymmetricMatrix, add_product
from mobydic.solvers.pencil import Pencil
from mobydic.solvers.subspaces import Subspace, subspaces

MOST_SWEEPS = 8  # on one level
COARSEST_STEPS = 3  # coarsening stops at a grid that can be factored for the work of so many steps
LEVEL_WORK = 4.5e7  # what Python takes to set up one more level, however small
MILD_PENALTY = 30  # lam Q may outweigh H by this much on the diagonal, and need no coarser grid
MILD_DATA = 10  # H may outweigh lam Q by this much, before weak spots slow the sweeps
SMALL_TABLE = 10_000  # unknowns, up to which a coarser grid takes as long to build as to solve
SHORT_AXES = 10  # unknowns over those of a separator: under order 2, half the longest axis's knots
VERY_SHORT_AXES = 7  # the same, up to which the data need not cover the grid
COVERED_SHARE = 2 / 3  # of the unknowns: if the data touch so many, holes and weak spots are rare


class Level(NamedTuple):
    """One grid's matrix H + lam Q, and how its error is smoothed."""

    matrix: SymmetricMatrix
    sweeps: int
    subspaces: list[Subspace]
    interpolation: sparse.csr_array | None
    """From the next coarser grid, if there is one."""


class Cycle:
    """A symmetric V-cycle for H + lam Q, so that it can precondition conjugate gradients.

    Each level smooths by Gauss-Seidel sweeps, forward on the way down and backward on the way up,
    and by exact solves on the subspaces that sweeps miss. The coarsest grid is factored.
    """

    def __init__(
        self, pencil: Pencil, lam: float, levels: list[Level], coarsest: Factorisation | None
    ) -> None:
        self.pencil, self.lam, self.levels, self.coarsest = pencil, lam, levels, coarsest

    @property
    def has_coarse_grid(self) -> bool:
        """Whether smooth errors are removed as well as rough ones."""
        return self.levels[0].interpolation is not None

    def workspace(self, lanes: int) -> list[FloatArray]:
        """Return the arrays that one thread's cycles work in."""
        return [np.empty((3, len(level.matrix.diagonal), lanes)) for level in self.levels]

    def cycle(self, rhs: FloatArray, workspace: list[FloatArray], depth: int = 0) -> FloatArray:
        """Return an approximate solution, which the next cycle in this workspace overwrites."""
        if depth == len(self.levels):
            return self._solve_coarsest(rhs)
        matrix, sweeps, corrections, interpolation = self.levels[depth]
        x, residual, change = workspace[depth]
        if sweeps == 1 and not corrections and interpolation is None:  # nothing needs a residual
            matrix.sweep_down_and_up(rhs, x)
            return np.asarray(x)
        matrix.sweep_down(rhs, x, residual)
        for _ in range(sweeps - 1):
            matrix.sweep_down(residual, change, residual)
            x += change
        for subspace in corrections:
            subspace.relax_down(x, residual)
        if interpolation is not None:
            coarse_rhs = np.zeros((interpolation.shape[1], rhs.shape[1]))
            add_product(coarse_rhs, interpolation, residual, transposed=True)
            add_product(x, interpolation, self.cycle(coarse_rhs, workspace, depth + 1))
        for subspace in reversed(corrections):
            subspace.relax_up(rhs, x)
        for _ in range(sweeps):
            matrix.sweep_up(rhs, x, residual)
        return np.asarray(x)

    def _solve_coarsest(self, rhs: FloatArray) -> FloatArray:
        """Deflate first: in the null space, a large lam would magnify the rounding of Q."""
        assert self.coarsest is not None
        return np.ascontiguousarray(self.coarsest.solve(self.coarsest.pencil.deflate_rhs(rhs)))


class Multigrid(Cycle):
    """The cycle over all the coarser grids of a penalty. They get more sweeps, which cost little.

    `seek_weak_spots` says whether to look for unknowns that the rows determine poorly, which
    takes time. See `subspaces`.
    """

    def __init__(self, pencil: Pencil, lam: float, *, seek_weak_spots: bool = True) -> None:
        super().__init__(pencil, lam, [], None)
        step_work, grid = cost.multigrid_step(pencil), pencil
        is_easy = needs_no_coarse_grid(pencil, lam)
        while True:
            coarser = None if is_easy or _sweeps_suffice(grid, lam) else grid.coarser
            matrix = SymmetricMatrix.sum(grid.gram, lam, grid.penalty.matrix)
            corrections = subspaces(grid, lam, step_work, seek_weak_spots)
            sweeps = min(round(np.sqrt(step_work / cost.multigrid_step(grid))), MOST_SWEEPS)
            if corrections:
                sweeps += 1
            interpolation = None if coarser is None else coarser[0]
            self.levels.append(Level(matrix, sweeps, corrections, interpolation))
            if coarser is None:
                break
            grid = coarser[1]
            if (method := cheapest(grid)).work(grid) <= COARSEST_STEPS * step_work + LEVEL_WORK:
                self.coarsest = factorise(grid, lam, method)
                break


def needs_no_coarse_grid(pencil: Pencil, lam: float) -> bool:
    """Tell whether a coarser grid would cost more time than its fewer steps save.

    That is so on a small table with short axes, where the penalty is mild and any hole in the data
    is only a few knots wide. Axes that are very short leave no room for wider holes.
    """
    size, cut = pencil.size, pencil.penalty.cut
    if size > min(SMALL_TABLE, SHORT_AXES * cut) or lam > MILD_PENALTY * pencil.balance:
        return False
    if pencil.support >= COVERED_SHARE * size:
        return True
    return size <= VERY_SHORT_AXES * cut and MILD_DATA * lam >= pencil.balance


def _sweeps_suffice(pencil: Pencil, lam: float) -> bool:
    """Tell whether the data dominate everywhere, so that sweeps remove smooth errors too."""
    data, stiffness = pencil.diagonals
    is_table = pencil.penalty.profiles is None  # the errors of a sum's terms can cancel in the data
    return is_table and bool((MILD_PENALTY * data >= lam * stiffness).all())
