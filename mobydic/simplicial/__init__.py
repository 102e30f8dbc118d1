"""PWAS functions themselves: grids, the basis on them, and evaluation."""

from mobydic.simplicial.basis import Basis, Term
from mobydic.simplicial.function import PWASFunction
from mobydic.simplicial.grid import Grid

__all__ = ["Basis", "Grid", "PWASFunction", "Term"]
