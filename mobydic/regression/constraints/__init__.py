"""Constraints that hold on the whole domain: what users state, its rows, and the fit under them."""

from mobydic.regression.constraints.kinds import (
    Bounds,
    Concave,
    Constraint,
    Convex,
    Fixed,
    Monotone,
)
from mobydic.regression.constraints.on_weights import LinearRows, Locked
from mobydic.regression.constraints.resolving import resolve, widened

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
    "widened",
]
