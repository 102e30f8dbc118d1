"""PWAS functions themselves: grids, the basis on them, and evaluation."""

from mobydic.simplicial.basis import Basis, Term
from mobydic.simplicial.composed import ComposedFunction
from mobydic.simplicial.function import ModelParts, PWASFunction
from mobydic.simplicial.grid import Grid
from mobydic.simplicial.model import Model
from mobydic.simplicial.projection import Projection
from mobydic.simplicial.times import Times

__all__ = [
    "Basis",
    "ComposedFunction",
    "Grid",
    "Model",
    "ModelParts",
    "PWASFunction",
    "Projection",
    "Term",
    "Times",
]
