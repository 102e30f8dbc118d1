"""Choose a solver from the problem's size and structure, run it, and check its answer."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.solvers.cholesky import Cholesky
from mobydic.solvers.conjugate_gradients import conjugate_gradients, step_cost
from mobydic.solvers.direct import Factorisation, cheapest
from mobydic.solvers.pencil import Pencil
from mobydic.threads import blas_threads_for

FAINT = 1e-10
"""Below this share of the balance, lam may be lost in the rounding of H."""

RIGID = 1e30
"""From this multiple of the balance on, the free part is all that remains."""

FULL_ACCURACY = 1e-15  # iterating this far matches a direct solver, in holes of the data too
BACKWARD_ERROR = 1e-9
FORWARD_ERROR = 1e-3
FEW_STEPS, MOST_STEPS = 80, 50_000
COVERED_SIZE = 3000  # unknowns
REFINEMENTS = 2

Solver = Callable[[FloatArray], FloatArray | None]


class Solution(NamedTuple):
    """The weights, a column for each right-hand side, and the method that found them."""

    weights: FloatArray
    solver: str


def solve(
    pencil: Pencil,
    lam: float,
    rhs: FloatArray,
    *,
    tolerance: float = FULL_ACCURACY,
    most_steps: int = MOST_STEPS,
) -> Solution:
    """Solve (H + lam Q) w = rhs. With lam = 0, the least penalty decides what the data do not.

    `tolerance` and `most_steps` apply if the method is iterative.
    """
    free_part = pencil.free.T @ rhs
    rest, rest_rhs = Solution(np.zeros_like(rhs), "free part"), rhs - pencil.gram_free @ free_part
    if lam < RIGID * pencil.balance and pencil.penalty.free.shape[1] < pencil.size:
        rest = _solve_rest(pencil, lam, rest_rhs, tolerance, most_steps)
        data, stiffness = pencil.diagonals
        scale = (data + lam * stiffness).max() * np.abs(rest.weights).max(0) + np.abs(rhs).max(0)
        residual = rest_rhs - pencil.apply(lam, rest.weights)
        # Nearly collinear inputs leave a faint pull along open directions, which is not solved for.
        unsolved = 1e3 * np.abs(pencil.open.T @ residual).max(axis=0, initial=0.0)
        allowed = max(BACKWARD_ERROR, 100 * tolerance) * scale + unsolved
        if not (np.abs(residual).max(axis=0) <= allowed).all():
            raise _failure(rest.solver, pencil)
    return Solution(pencil.settle(pencil.free @ free_part + rest.weights), rest.solver)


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
    raise _failure(method.name, pencil)


def _solve_rest(
    pencil: Pencil, lam: float, rhs: FloatArray, tolerance: float, most_steps: int
) -> Solution:
    """Iterate for up to half the time that factoring would take, and then factor.

    Where the data cover the grid, a few dozen steps beat any factorisation. Holes take thousands.
    """
    visible = max(lam, FAINT * pencil.balance)

    def iterated(steps: int) -> Solution | None:
        solver = partial(
            conjugate_gradients, pencil, visible, tolerance=tolerance, most_steps=steps
        )
        with blas_threads_for(0.0):
            weights = _refine(pencil, lam, visible, solver, rhs)
        return None if weights is None else Solution(weights, "conjugate gradients")

    # Tried before the factorisations are priced, which itself takes as long.
    covered = pencil.support == pencil.size >= COVERED_SIZE and lam == visible < pencil.balance
    if covered and rhs.shape[1] == 1 and (found := iterated(min(FEW_STEPS, most_steps))):
        return found
    method = cheapest(pencil)
    cost = method.cost(pencil)
    steps = int(min(cost / (step_cost(pencil) * (1 + rhs.shape[1])), most_steps))
    if (cost == np.inf or (steps > FEW_STEPS and lam == visible)) and (found := iterated(steps)):
        return found
    if cost < np.inf:
        with blas_threads_for(cost):
            factors = factorise(pencil, lam, method)
            if (weights := _refine(pencil, lam, factors.lam, factors.solve, rhs)) is not None:
                if not factors.sound:
                    _check_by_refinement(factors, lam, rhs, weights)
                return Solution(weights, method.name)
    raise _failure("conjugate gradients", pencil)


def _refine(
    pencil: Pencil, lam: float, solver_lam: float, solver: Solver, rhs: FloatArray
) -> FloatArray | None:
    """Solve with a solver made for a larger lam, and remove the bias of that by refinement."""
    weights = solver(rhs)
    for _ in range(REFINEMENTS * (solver_lam != lam)):
        if weights is None or (change := solver(rhs - pencil.apply(lam, weights))) is None:
            return None
        weights = weights + change
    return weights


def _check_by_refinement(
    factors: Factorisation, lam: float, rhs: FloatArray, weights: FloatArray
) -> None:
    """Raise if rounding moves the fitted values, which a small residual does not rule out."""
    pencil = factors.pencil
    change = factors.solve(rhs - pencil.apply(lam, weights))
    moved = np.einsum("ij,ij->j", change, pencil.gram @ change)
    size = np.sum(rhs**2, axis=0) / pencil.diagonals[0].max()
    if lam > pencil.balance and (moved > FORWARD_ERROR**2 * size).any():
        raise ConvergenceError(
            "At this lambda the penalty is so much stiffer along one axis than along another that "
            "rounding spoils the fit. Bring the inputs to similar scales, or lower lambda"
        )


def _failure(solver: str, pencil: Pencil) -> ConvergenceError:
    return ConvergenceError(
        f"The solver ({solver}) found no accurate solution for {pencil.size:,} weights. Try a "
        f"coarser grid, or a lambda nearer {pencil.balance:.1g}, where data and penalty balance"
    )
