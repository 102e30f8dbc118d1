"""Hand a program to a back end, and accept its answer only if it is feasible and optimal."""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import ConvergenceError
from mobydic.progress import progress
from mobydic.solvers.qp import native
from mobydic.solvers.qp.backends import Backend, bundled
from mobydic.solvers.qp.newton import suits_lapack
from mobydic.solvers.qp.program import ACCEPTED, Answer, KKTErrors, QuadraticProgram
from mobydic.solvers.two_grid import TwoGridPlan

PIQP_ENTRIES = 4_000_000  # of a Hessian. A second try with more would take many minutes


class Optimum(NamedTuple):
    """A checked solution, which rows are active there, and the back end that found it."""

    x: FloatArray
    tight: BoolArray
    solver: str


def solve_qp(program: QuadraticProgram, backend: Backend | None = None) -> Optimum:
    """Solve the program, or raise `ConvergenceError`: also if it has no solution.

    The default is the native method wherever a banded or dense factorisation suits the program,
    and else PIQP. If one of the two fails, the other has a try.
    """
    if backend is not None:
        return _checked(program, backend)
    first, second = ("native", "piqp") if suits_lapack(program) else ("piqp", "native")
    try:
        return _checked(program, bundled(first))
    except ConvergenceError:
        hopeless = second == "piqp" and program.hessian.nnz > PIQP_ENTRIES
        if hopeless or feasible_point(program.rows, program.lower, program.upper) is None:
            raise
    return _checked(program, bundled(second))


def solve_qp_iteratively(program: QuadraticProgram, plan: TwoGridPlan) -> Optimum:
    """Solve by the native method with no large factorisation, or raise `ConvergenceError`."""
    return _checked(program, Backend("native", partial(native.solve, plan=plan)))


def feasible_point(
    rows: sparse.csr_array, lower: FloatArray, upper: FloatArray
) -> FloatArray | None:
    """Return an x with lower <= rows @ x <= upper, or None if there is proven to be none."""
    from mobydic.solvers.qp import highs  # loaded on use

    return highs.feasible_point(rows, lower, upper)


def _checked(program: QuadraticProgram, backend: Backend) -> Optimum:
    """Run a back end, and raise unless its answer meets the Karush-Kuhn-Tucker conditions."""
    # Only the native method counts its steps.
    named = progress(f"Solving under constraints with {backend.name}", unit="")
    with nullcontext() if backend.name == "native" else named:
        answer = _well_formed(backend.solve(program), program, backend.name)
    errors = program.errors(answer)
    for name, found, most in zip(KKTErrors._fields, errors, ACCEPTED, strict=True):
        if not found <= most:
            raise ConvergenceError(
                f"The answer of the solver {backend.name!r} fails the check of {name}: its error "
                f"is {found:.1e}, and {most:.0e} is allowed. Try another solver, or a coarser grid"
            )
    return Optimum(answer.x, program.tight(answer), backend.name)


def _well_formed(returned: object, program: QuadraticProgram, name: str) -> Answer:
    count, size = program.rows.shape
    if isinstance(returned, tuple | list) and len(returned) == 2:
        x, multipliers = (np.asarray(part, np.float64).ravel() for part in returned)
        if (len(x), len(multipliers)) == (size, count):
            return Answer(x, multipliers)
    raise ConvergenceError(
        f"The solver {name!r} must return x and the multipliers, of {size} and {count} entries"
    )
