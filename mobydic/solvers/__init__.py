"""Penalised least squares at a given lam: the sparse systems (H + lam Q) w = b.

- `problem`: the problem, and `solve`, which picks a method and checks its answer. Start here.
- `pencil`: H + lam Q for any lam, and the penalty's null space.
- `cost`: the estimates of work from which every method is chosen.
- `direct`: banded, dense and sparse Cholesky. `dense` takes a large dense matrix in steps.
- `conjugate_gradients`, `multigrid`, `subspaces`, `kernels`: the iterative method.
- `traces`: degrees of freedom and leverages.
- `qp`: quadratic programs, for fits under constraints. `two_grid` iterates on the large ones.
"""

from mobydic.solvers.pencil import Penalty, Pencil
from mobydic.solvers.problem import NormalEquations, Problem, Solution, solve

__all__ = ["NormalEquations", "Penalty", "Pencil", "Problem", "Solution", "solve"]
