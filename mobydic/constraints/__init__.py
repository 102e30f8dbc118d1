"""Constraints that hold on the whole domain: what users state, its rows, and the fit under them."""

from mobydic.constraints.base import Constraint, resolve, widened_box
from mobydic.constraints.kinds import (
    Bounds,
    Concave,
    Convex,
    Fixed,
    LinearRows,
    Locked,
    Monotone,
)

__all__ = [
    "Bounds",
    "Concave",
    "Constraint",
    "Convex",
    "Fixed",
    "LinearRows",
    "Locked",
    "Monotone",
    "resolve",
    "widened_box",
]
