"""Linear systems (H + lam Q) w = b, where H and Q are sparse and positive semidefinite."""

from mobydic.solvers.automatic import Solution, solve
from mobydic.solvers.pencil import Penalty, Pencil

__all__ = ["Penalty", "Pencil", "Solution", "solve"]
