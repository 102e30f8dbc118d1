"""The MOBY-DIC toolbox's names, in the call forms of both of its releases.

Structs are mappings, cell arrays are lists, `[]` is None, and indices start at 1.
"""

from mobydic.matlab.functions import pwas, pwasFunction
from mobydic.matlab.matrices import GCVcost, QMatrix
from mobydic.matlab.regressions import hierarchicalRidgeRegression, ridgeRegression

__all__ = [
    "GCVcost",
    "QMatrix",
    "hierarchicalRidgeRegression",
    "pwas",
    "pwasFunction",
    "ridgeRegression",
]
