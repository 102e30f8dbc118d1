"""Piecewise-affine simplicial (PWAS) regression: lookup tables fitted to data."""

from mobydic.errors import (
    ConvergenceError,
    InputError,
    MobydicError,
    OutsideDomainError,
    TooLargeError,
)
from mobydic.simplicial import Basis, Grid, PWASFunction, Term

__all__ = [
    "Basis",
    "ConvergenceError",
    "Grid",
    "InputError",
    "MobydicError",
    "OutsideDomainError",
    "PWASFunction",
    "Term",
    "TooLargeError",
]
