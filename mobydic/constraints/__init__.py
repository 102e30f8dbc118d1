"""Constraints that hold on the whole domain: what users state, its rows, and the fit under them."""

from mobydic.constraints.kinds import (
    Bounds,
    Concave,
    Constraint,
    Convex,
    Fixed,
    Monotone,
)
from mobydic.constraints.on_weights import LinearRows, Locked
from mobydic.constraints.resolving import resolve, widened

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
