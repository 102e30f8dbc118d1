"""OSQP: the alternating direction method of multipliers."""

import numpy as np
import osqp
from scipy import sparse

from mobydic.solvers.qp.program import Answer, QuadraticProgram


def solve(program: QuadraticProgram) -> Answer:
    """Return OSQP's answer, at tolerances tight enough to pass the check."""
    solver = osqp.OSQP()
    solver.setup(
        _indexed(sparse.triu(program.hessian)),
        program.linear,
        _indexed(program.rows),
        program.lower,
        program.upper,
        verbose=False,
        eps_abs=1e-10,
        eps_rel=1e-10,
        eps_prim_inf=1e-10,
        eps_dual_inf=1e-10,
        max_iter=200_000,
        # Polishing stays off: it prints a line, whatever `verbose` is, if no row is tight.
    )
    result = solver.solve(raise_error=False)
    return Answer(result.x, result.y)


def _indexed(matrix: sparse.sparray) -> sparse.csc_matrix:
    """OSQP takes the matrix classes only, with 32-bit indices."""
    columns = sparse.csc_matrix(matrix)
    columns.indices, columns.indptr = sparse.safely_cast_index_arrays(columns, np.int32)
    return columns
