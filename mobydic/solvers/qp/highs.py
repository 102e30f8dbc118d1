"""HiGHS: an active-set method for quadratic programs, and the simplex method for linear ones."""

import highspy
import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.solvers.qp.program import Answer, QuadraticProgram


def solve(program: QuadraticProgram) -> Answer:
    highs = _model(program.linear, program.rows, program.lower, program.upper)
    lower = sparse.csc_array(sparse.tril(program.hessian))
    size, triangular = lower.shape[0], int(highspy.HessianFormat.kTriangular)
    highs.passHessian(size, lower.nnz, triangular, lower.indptr, lower.indices, lower.data)
    highs.setOptionValue("qp_regularization_value", 1e-12)
    highs.setOptionValue("qp_nullspace_limit", size)
    highs.setOptionValue("qp_iteration_limit", 1000 + 20 * sum(program.rows.shape))
    highs.run()
    solution = highs.getSolution()
    return Answer(np.array(solution.col_value), -np.array(solution.row_dual))


def feasible_point(
    rows: sparse.csr_array, lower: FloatArray, upper: FloatArray
) -> FloatArray | None:
    """Return an x with lower <= rows @ x <= upper, or None if there is proven to be none."""
    highs = _model(np.zeros(rows.shape[1]), rows, lower, upper)
    highs.setOptionValue("primal_feasibility_tolerance", 1e-10)
    highs.run()
    if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
        return None
    return np.array(highs.getSolution().col_value)


def _model(
    costs: FloatArray, rows: sparse.csr_array, lower: FloatArray, upper: FloatArray
) -> highspy.Highs:
    highs, (count, size) = highspy.Highs(), rows.shape
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("small_matrix_value", 1e-12)
    highs.addVars(size, np.full(size, -np.inf), np.full(size, np.inf))
    highs.changeColsCost(size, np.arange(size), costs)
    highs.addRows(count, lower, upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
    return highs
