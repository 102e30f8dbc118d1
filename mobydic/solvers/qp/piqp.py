"""PIQP: a proximal interior-point method with a sparse factorisation."""

import numpy as np
import piqp
from scipy import sparse

from mobydic.solvers.qp.program import Answer, QuadraticProgram

# Aiming at more digits than rounding allows spoils the last iterate.
TOLERANCES = (1e-11, 1e-9, 1e-7)


def solve(program: QuadraticProgram) -> Answer:
    """Return the answer at the tightest tolerance that passes the check."""
    return program.first_accepted(_solve(program, tolerance) for tolerance in TOLERANCES)


def _solve(program: QuadraticProgram, tolerance: float) -> Answer:
    solver = piqp.SparseSolver()
    settings = solver.settings
    settings.eps_abs = settings.eps_rel = tolerance
    settings.eps_duality_gap_abs, settings.eps_duality_gap_rel = tolerance / 100, tolerance
    settings.max_iter = 200
    equal, limited = program.equal, np.logical_or(*program.sides)
    solver.setup(
        sparse.csc_matrix(program.hessian),
        program.linear,
        sparse.csc_matrix(program.rows[equal]),
        program.lower[equal],
        sparse.csc_matrix(program.rows[limited]),
        program.lower[limited],
        program.upper[limited],
    )
    solver.solve()
    result, (lower, upper) = solver.result, (side[limited] for side in program.sides)
    multipliers = program.multipliers(result.y, result.z_l[lower], result.z_u[upper])
    return Answer(np.array(result.x), multipliers)
