"""The back ends by name. Each library is loaded only when a program is handed to it."""

import warnings
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

from mobydic.arguments import FloatArray, one_of
from mobydic.errors import InputError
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
    if inner:
        return Backend(f"{name}:{inner}", lambda program: _module(name).solve(program, inner))
    return Backend(name, lambda program: _module(name).solve(program))


def _module(name: str) -> Any:
    return import_module(f"{__package__}.{name}")
