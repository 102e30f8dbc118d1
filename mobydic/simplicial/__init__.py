"""PWAS functions themselves: grids, the basis on them, and evaluation."""

from mobydic.simplicial.basis import Basis, Term
from mobydic.simplicial.function import ModelParts, PWASFunction
from mobydic.simplicial.grid import Grid
from mobydic.simplicial.model import Model
from mobydic.simplicial.times import Times

__all__ = ["Basis", "Grid", "Model", "ModelParts", "PWASFunction", "Term", "Times"]
