"""Piecewise-affine simplicial (PWAS) regression: lookup tables fitted to data."""

from mobydic.errors import (
    ConvergenceError,
    InputError,
    MobydicError,
    OutsideDomainError,
    TooLargeError,
)
from mobydic.matlab import hierarchicalRidgeRegression, ridgeRegression
from mobydic.regression.fit import fit
from mobydic.regression.result import Fit
from mobydic.simplicial import Basis, Grid, PWASFunction, Term

__all__ = [
    "Basis",
    "ConvergenceError",
    "Fit",
    "Grid",
    "InputError",
    "MobydicError",
    "OutsideDomainError",
    "PWASFunction",
    "Term",
    "TooLargeError",
    "fit",
    "hierarchicalRidgeRegression",
    "ridgeRegression",
]
