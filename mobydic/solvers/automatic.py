"""Choose a solver from the problem's size and structure, run it, and check its answer."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError
from mobydic.solvers.conjugate_gradients import conjugate_gradients
from mobydic.solvers.direct import FAINT, Factorisation, cheapest, factorise
from mobydic.solvers.multigrid import Multigrid, step_cost
from mobydic.solvers.pencil import Pencil
from mobydic.solvers.symmetric import Symmetric
from mobydic.threads import blas_threads_for

RIGID = 1e30
"""From this multiple of the balance on, the free part is all that remains."""

BACKWARD_ERROR = 1e-9
FORWARD_ERROR = 1e-3
USUAL_STEPS, MOST_STEPS = 40, 20_000  # the first includes the setting up
REFINEMENTS = 2
SMOOTHING_SWEEPS = 8
MOST_VERTICES = 2 / 3
PLAIN_STEPS, MODEST_STEPS = 100, 1000


class Solution(NamedTuple):
    """The weights, a column for each right-hand side, and the method that found them."""

    weights: FloatArray
    solver: str
    steps: int = 0
    """Of an iterative method."""


def solve(
    pencil: Pencil,
    lam: float,
    rhs: FloatArray,
    *,
    tolerance: float | FloatArray = 0.0,
    start: FloatArray | None = None,
    most_steps: int = MOST_STEPS,
) -> Solution:
    """Solve (H + lam Q) w = rhs. With lam = 0, the least penalty decides what the data do not.

    An iterative method begins at `start`, and goes on until it is as accurate as a direct one or
    until each column's relative error in the energy norm is under its `tolerance`.
    """
    if lam < RIGID * pencil.balance and (thinned := pencil.thinned_for(lam)):
        spread, coarse = thinned
        found = solve(coarse, lam, spread.T @ rhs, tolerance=tolerance, most_steps=most_steps)
        weights = _smoothed(pencil, lam, rhs, spread @ found.weights)
        return found._replace(weights=pencil.settle(weights))
    tolerances = np.broadcast_to(tolerance, rhs.shape[1])
    free_part = pencil.free.T @ rhs
    rest, rest_rhs = Solution(np.zeros_like(rhs), "free part"), rhs - pencil.gram_free @ free_part
    if lam < RIGID * pencil.balance and pencil.penalty.free.shape[1] < pencil.size:
        rest = _solve_rest(pencil, lam, rest_rhs, tolerances, start, most_steps)
        data, stiffness = pencil.diagonals
        scale = (data + lam * stiffness).max() * np.abs(rest.weights).max(0) + np.abs(rhs).max(0)
        residual = rest_rhs - pencil.apply(lam, rest.weights)
        # Nearly collinear inputs leave a faint pull along open directions, which is not solved for.
        unsolved = 1e3 * np.abs(pencil.open.T @ residual).max(axis=0, initial=0.0)
        allowed = np.maximum(BACKWARD_ERROR, 100 * tolerances) * scale + unsolved
        if not (np.abs(residual).max(axis=0) <= allowed).all():
            raise pencil.failure(rest.solver)
    return rest._replace(weights=pencil.settle(pencil.free @ free_part + rest.weights))


def _smoothed(pencil: Pencil, lam: float, rhs: FloatArray, weights: FloatArray) -> FloatArray:
    """Spread the curvature, which interpolation gathers at every other knot."""
    matrix = Symmetric.sum(pencil.gram, lam, pencil.penalty.matrix)
    columns, scratch = weights.T[:, :, None].copy(), np.empty((pencil.size, 1))
    for k, column in enumerate(columns):
        for _ in range(SMOOTHING_SWEEPS):
            matrix.sweep_up(rhs[:, [k]], column, scratch)
    return np.ascontiguousarray(columns[:, :, 0].T)


def _solve_rest(
    pencil: Pencil,
    lam: float,
    rhs: FloatArray,
    tolerances: FloatArray,
    start: FloatArray | None,
    most_steps: int,
) -> Solution:
    """Iterate, if that should be quicker, for as long as factoring would take. Then factor."""
    method = cheapest(pencil)
    cost = method.cost(pencil)
    steps = min(cost / (step_cost(pencil) * (1 + (rhs.shape[1] - 1) / 3)), MOST_STEPS)
    is_faint = lam < FAINT * pencil.balance  # a factorisation may still resolve it
    if steps > (10 if is_faint else 1) * USUAL_STEPS:
        for plain, limit in _attempts(pencil, int(steps)):
            with suppress(ConvergenceError), blas_threads_for(0.0):
                multigrid = Multigrid(pencil, max(lam, FAINT * pencil.balance), plain=plain)
                return _iterated(multigrid, lam, rhs, tolerances, start, min(limit, most_steps))
    if cost == np.inf or steps > 10 * max(most_steps, USUAL_STEPS):
        raise pencil.failure("conjugate gradients")
    with blas_threads_for(cost):
        factors = factorise(pencil, lam, method)
        weights = factors.solve(rhs)
        for _ in range(REFINEMENTS * (factors.lam != lam)):
            weights += factors.solve(rhs - pencil.apply(lam, weights))
        if not factors.sound:
            _check_by_refinement(factors, lam, rhs, weights)
    return Solution(weights, method.name)


def _attempts(pencil: Pencil, steps: int) -> list[tuple[bool, int]]:
    """Return (is plain, steps) for each cycle to try, where factoring costs `steps`.

    Where the data cover the grid, weak spots are rare. If there are some, they are everywhere,
    and solving for them costs about as much as factoring a modest grid whole.
    """
    plain, full = (True, min(steps, PLAIN_STEPS)), (False, steps)
    if pencil.support < MOST_VERTICES * pencil.size:
        return [full]
    return [plain] if steps < MODEST_STEPS else [plain, full]


def _iterated(
    multigrid: Multigrid,
    lam: float,
    rhs: FloatArray,
    tolerances: FloatArray,
    start: FloatArray | None,
    most_steps: int,
) -> Solution:
    """Iterate at a lam that rounding does not hide, and remove the bias of that by refinement."""
    weights, steps = conjugate_gradients(multigrid, rhs, tolerances, most_steps, start)
    for _ in range(REFINEMENTS * (multigrid.lam != lam)):
        pull = rhs + (multigrid.lam - lam) * (multigrid.pencil.penalty.matrix @ weights)
        weights, more = conjugate_gradients(multigrid, pull, tolerances, most_steps, weights)
        steps += more
    name = "multigrid" if multigrid.is_complete else "conjugate gradients"
    return Solution(weights, name, steps)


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
