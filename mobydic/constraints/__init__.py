"""Constraints on a fitted function that hold on its whole domain, not only at the samples.

The function is linear in its weights w, so each constraint becomes linear rows
lower <= A w <= upper, and the fit under them is a convex quadratic program. In reading order:

- `kinds`: what users state, such as `Bounds` and `Monotone`.
- `symmetry`: `Periodic` and `Symmetric`, with their rows.
- `base`: their base class, and `resolve`, which checks them against the data's columns.
- `conditions`: the rows that make each kind hold, for one table and for a sum of terms.
- `rows`: how rows are stored and built.
- `solving`: the fit under the rows, and what becomes of lambda.
- `objective`: the program's objective, scaled so that any lambda can be resolved.
- `active_set`: the degrees of freedom of the solution.
"""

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
from mobydic.constraints.symmetry import Periodic, Symmetric

__all__ = [
    "Bounds",
    "Concave",
    "Constraint",
    "Convex",
    "Fixed",
    "LinearRows",
    "Locked",
    "Monotone",
    "Periodic",
    "Symmetric",
    "resolve",
    "widened_box",
]
