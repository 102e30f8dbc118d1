"""Convex quadratic programs: one statement, several back ends, and one check of their answers."""

from mobydic.solvers.qp.backends import Backend, backend
from mobydic.solvers.qp.polyhedron import Polyhedron
from mobydic.solvers.qp.program import Answer, QuadraticProgram
from mobydic.solvers.qp.solving import Optimum, solve_qp, solve_qp_iteratively

__all__ = [
    "Answer",
    "Backend",
    "Optimum",
    "Polyhedron",
    "QuadraticProgram",
    "backend",
    "solve_qp",
    "solve_qp_iteratively",
]
