"""cvxpy, and through it any solver that it has. Clarabel, which it always has, is the default."""

import warnings
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from mobydic.arguments import one_of
from mobydic.errors import ConvergenceError
from mobydic.solvers.qp.program import Answer, QuadraticProgram

# Where a solver's own tolerances are too loose to pass the check.
SETTINGS: dict[str, dict[str, Any]] = {
    "clarabel": {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-11, "tol_feas": 1e-11},
    "scs": {"eps_abs": 1e-10, "eps_rel": 1e-10},
    "osqp": {"eps_abs": 1e-10, "eps_rel": 1e-10, "max_iter": 200_000},
    "piqp": {"eps_abs": 1e-11, "eps_rel": 1e-11, "eps_duality_gap_abs": 1e-13},
}


def has(solver: str) -> bool:
    """Tell whether a solver is installed. One that cvxpy does not know is an error."""
    known = [name.lower() for name in cp.settings.SOLVERS]
    return one_of(solver, known, "solver of cvxpy").upper() in cp.installed_solvers()


def solve(program: QuadraticProgram, solver: str = "clarabel") -> Answer:
    """Return the named solver's answer: with tight settings if they work, else with its own."""
    if solver in SETTINGS:
        with suppress(ConvergenceError):  # they may be more than rounding allows
            return _solve(program, solver, SETTINGS[solver])
    return _solve(program, solver, {})


def _solve(program: QuadraticProgram, solver: str, settings: dict[str, Any]) -> Answer:
    x, rows = cp.Variable(len(program.linear)), program.rows
    equal, (low, high) = program.equal, program.sides
    conditions = [
        rows[equal] @ x == program.lower[equal] if equal.any() else None,
        rows[low] @ x >= program.lower[low] if low.any() else None,
        rows[high] @ x <= program.upper[high] if high.any() else None,
    ]
    cost = cp.quad_form(x, program.hessian, assume_PSD=True) / 2 + program.linear @ x
    problem = cp.Problem(cp.Minimize(cost), [some for some in conditions if some is not None])
    try:
        with warnings.catch_warnings():  # the caller judges the accuracy
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            problem.solve(solver=solver.upper(), **settings)
    except cp.SolverError as error:
        raise ConvergenceError(f"cvxpy could not solve the program: {error}") from error
    if x.value is None:
        raise ConvergenceError(f"cvxpy's solver {solver!r} ended as {problem.status}")
    duals = (np.empty(0) if some is None else some.dual_value for some in conditions)
    return Answer(np.asarray(x.value), program.multipliers(*duals))
