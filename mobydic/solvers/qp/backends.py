"""The back ends by name. Each library is loaded only when a program is handed to it."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray, one_of
from mobydic.errors import ConvergenceError, InputError
from mobydic.isolating import CRASHED, isolated
from mobydic.solvers import cost
from mobydic.solvers.pencil import Penalty, Pencil
from mobydic.solvers.qp.program import QuadraticProgram

LIBRARIES = {
    "native": "scipy",
    "piqp": "piqp",
    "osqp": "osqp",
    "highs": "highspy",
    "cvxpy": "cvxpy",
}
THROUGH_CVXPY = ("clarabel", "scs", "ecos", "cvxopt", "daqp", "proxqp", "cplex", "gurobi", "mosek")
NAMES = (*LIBRARIES, *THROUGH_CVXPY)
CROWDED = 500  # entries in one row or column of B
LONG_PROGRAM = 1e9  # flops for one factorisation, from which a library takes several seconds


class Backend(NamedTuple):
    """A function from a program to its x and multipliers, and the name that results report.

    It may return its best effort, since every answer is checked. If it has none, it raises
    `ConvergenceError`.
    """

    name: str
    solve: Callable[[QuadraticProgram], tuple[FloatArray, FloatArray]]


def backend(solver: Any) -> Backend | None:
    """Return the back end for a name, "cvxpy:NAME" or a function. None stands for the default.

    The optimum does not depend on the solver, so one that is not installed only gives a warning.
    """
    if solver is None or isinstance(solver, Backend):
        return solver
    if callable(solver):
        return Backend(getattr(solver, "__name__", type(solver).__name__), solver)
    if not isinstance(solver, str):
        raise InputError(f"solver must be a name or a function, not {solver!r}")
    name, _, inner = solver.lower().partition(":")
    if name != "cvxpy":
        name = one_of(solver.lower(), NAMES, "solver")
    if name in THROUGH_CVXPY:
        name, inner = "cvxpy", name
    if find_spec(LIBRARIES[name]) and (not inner or _module(name).has(inner)):
        return bundled(name, inner)
    warnings.warn(
        f"The solver {solver!r} is not installed, so the default runs. The optimum is the same",
        stacklevel=3,
    )
    return None


def bundled(name: str, inner: str = "") -> Backend:
    """Return one of the back ends in this package. `inner` is a solver for cvxpy to call."""
    return Backend(f"{name}:{inner}" if inner else name, partial(_solve, name, inner))


def _solve(name: str, inner: str, program: QuadraticProgram) -> Any:
    """Give a long program to a child process, since Ctrl-C cannot stop a library in this one."""
    if name == "native" or not _is_long(program):
        return _solve_here(name, inner, program)
    try:
        return isolated(_solve_here, name, inner, program)
    except ChildProcessError as error:
        reason = "it crashed" if str(error) == CRASHED else error
        raise ConvergenceError(f"The solver {name!r} failed: {reason}") from error


def _solve_here(name: str, inner: str, program: QuadraticProgram) -> Any:
    return _module(name).solve(program, inner) if inner else _module(name).solve(program)


def _is_long(program: QuadraticProgram) -> bool:
    """Estimate the work from the band of P + B'B. A library deals with crowded lines apart."""
    if cost.dense_cholesky(len(program.linear)) < LONG_PROGRAM:
        return False
    rows = abs(program.rows[np.diff(program.rows.indptr) <= CROWDED])
    rows = sparse.csr_array(rows * (np.bincount(rows.indices, minlength=rows.shape[1]) <= CROWDED))
    rows.eliminate_zeros()
    on_rows = Penalty.without_null_space(sparse.csr_array(rows.T @ rows))
    return cost.factorisation(Pencil(program.hessian, on_rows)) >= LONG_PROGRAM


def _module(name: str) -> Any:
    return import_module(f"{__package__}.{name}")
