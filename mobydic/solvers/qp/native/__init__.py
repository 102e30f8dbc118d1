"""The project's own back end, on LAPACK's banded and dense Cholesky factorisations.

Tables give banded systems and sums give dense ones. On both, blocked factorisations are several
times as fast as the general sparse ones in the libraries. A few guesses at the tight rows settle
most programs, and an interior-point method takes the rest from the last guess.
"""

import numpy as np

from mobydic.errors import ConvergenceError
from mobydic.progress import DELAY, progress
from mobydic.solvers.qp.native.active_set import guess_active_set
from mobydic.solvers.qp.native.form import OneSided
from mobydic.solvers.qp.native.interior_point import interior_point
from mobydic.solvers.qp.program import Answer, QuadraticProgram
from mobydic.threads import blas_threads_for


def solve(program: QuadraticProgram) -> Answer:
    try:
        with blas_threads_for(program.hessian.nnz / 1e6):
            form = OneSided(program)
    except np.linalg.LinAlgError as error:
        raise ConvergenceError("The native solver could not factor the Hessian") from error
    cost = form.systems.cost
    bar = progress("Solving under constraints", unit="steps", at_once=cost > DELAY)
    with blas_threads_for(cost), np.errstate(all="ignore"), bar as form.systems.report:
        guess, is_solved = guess_active_set(form)
        x, multipliers, _ = guess if guess and is_solved else interior_point(form, guess)
    lower, upper, equal = np.split(multipliers, np.cumsum([side.sum() for side in program.sides]))
    return Answer(x, program.multipliers(-equal, lower, upper))
