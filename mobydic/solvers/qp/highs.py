"""HiGHS: an active-set method for quadratic programs, and the simplex method for linear ones."""

from collections.abc import Iterator

import highspy
import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.solvers.qp.program import Answer, QuadraticProgram
from mobydic.threads import interruptibly

# HiGHS has fixed, absolute tolerances and wants a definite Hessian. So each attempt scales x
# by a factor, and adds a proximal term that pulls towards the last optimum: (factor, its weight).
ATTEMPTS = ((1e3, 1e-12), (1.0, 1e-7), (1e3, 1e-7), (1e5, 1e-5), (1e5, 1e-5))
SIMPLEX_WORK = 1e5  # flops that take about as long as the simplex method does, for each entry
LEAST_PIVOT = 3e-8  # its active-set method breaks down on smaller entries, so they are dropped


def solve(program: QuadraticProgram) -> Answer:
    """Return the first of the attempts that passes the check."""
    return program.first_accepted(_attempts(program))


def _attempts(program: QuadraticProgram) -> Iterator[Answer]:
    size, triangular = len(program.linear), int(highspy.HessianFormat.kTriangular)
    lower, centre = sparse.csc_array(sparse.tril(program.hessian)), np.zeros(size)
    for factor, proximal in ATTEMPTS:
        costs = factor * (program.linear - proximal * centre)
        highs = _model(
            costs, program.rows, factor * program.lower, factor * program.upper, LEAST_PIVOT
        )
        highs.passHessian(size, lower.nnz, triangular, lower.indptr, lower.indices, lower.data)
        highs.setOptionValue("qp_regularization_value", proximal)
        highs.setOptionValue("qp_nullspace_limit", size)
        highs.setOptionValue("qp_iteration_limit", 1000 + 20 * sum(program.rows.shape))
        highs.run()
        solution = highs.getSolution()
        answer = Answer(
            np.array(solution.col_value) / factor, -np.array(solution.row_dual) / factor
        )
        yield answer
        if (
            highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
            and np.isfinite(answer.x).all()
        ):
            centre = answer.x


def feasible_point(
    rows: sparse.csr_array, lower: FloatArray, upper: FloatArray
) -> FloatArray | None:
    """Solve a linear program with no objective. None means that it is infeasible."""
    highs = _model(np.zeros(rows.shape[1]), rows, lower, upper, 1e-12)
    highs.setOptionValue("primal_feasibility_tolerance", 1e-10)
    interruptibly(highs.run, SIMPLEX_WORK * rows.nnz)
    if highs.getModelStatus() == highspy.HighsModelStatus.kInfeasible:
        return None
    return np.array(highs.getSolution().col_value)


def _model(
    costs: FloatArray,
    rows: sparse.csr_array,
    lower: FloatArray,
    upper: FloatArray,
    least_entry: float,
) -> highspy.Highs:
    highs, (count, size) = highspy.Highs(), rows.shape
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("small_matrix_value", least_entry)
    highs.addVars(size, np.full(size, -np.inf), np.full(size, np.inf))
    highs.changeColsCost(size, np.arange(size), costs)
    highs.addRows(count, lower, upper, rows.nnz, rows.indptr[:-1], rows.indices, rows.data)
    return highs
