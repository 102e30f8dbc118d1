"""Piecewise-affine simplicial (PWAS) regression: lookup tables fitted to data."""

from mobydic.errors import (
    ConvergenceError,
    InfeasibleError,
    InputError,
    MobydicError,
    OutsideDomainError,
    TooLargeError,
)
from mobydic.matlab import hierarchicalRidgeRegression, ridgeRegression
from mobydic.regression.constraints import (
    Bounds,
    Concave,
    Convex,
    Fixed,
    LinearRows,
    Locked,
    Monotone,
)
from mobydic.regression.fit import fit
from mobydic.regression.result import Fit
from mobydic.simplicial import Basis, Grid, PWASFunction, Term

__all__ = [
    "Basis",
    "Bounds",
    "Concave",
    "ConvergenceError",
    "Convex",
    "Fit",
    "Fixed",
    "Grid",
    "InfeasibleError",
    "InputError",
    "LinearRows",
    "Locked",
    "MobydicError",
    "Monotone",
    "OutsideDomainError",
    "PWASFunction",
    "Term",
    "TooLargeError",
    "fit",
    "hierarchicalRidgeRegression",
    "ridgeRegression",
]
