"""The "extend" rule: each term carried past the domain along the slopes of its edge cells.

With c the clamped point, and c_i that point moved one cell inward along axis i, a term gives

    f(c) + sum over i of t_i (f(c) - f(c_i)),   t_i = |x_i - c_i| / (width of that cell)

This is continuous and keeps planes. Carrying each edge simplex's own plane outward would not
be continuous.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.simplicial.basis import Term


class Overhang(NamedTuple):
    """The points that lie past one end of one axis of a term."""

    rows: BoolArray
    column: int
    inward: FloatArray  # the points c_i, before clamping
    step: float  # from c_i to c along the axis
    cells: FloatArray  # t_i

    def times(self, differences: FloatArray) -> FloatArray:
        """Multiply each point's differences by t_i. Flat stays flat, even at infinity."""
        with np.errstate(invalid="ignore", over="ignore"):
            return np.where(differences == 0, 0.0, (differences.T * self.cells).T)


def overhangs(term: Term, points: FloatArray, beyond: BoolArray) -> Iterator[Overhang]:
    """Yield the term's overhangs, given which entries of the points are outside the domain."""
    for knots, column in zip(term.grid.knots, term.columns, strict=True):
        below = points[:, column] < knots[0]
        for side, edge, inner in ((below, knots[0], knots[1]), (~below, knots[-1], knots[-2])):
            rows = beyond[:, column] & side
            if rows.any():
                inward = points[rows]
                with np.errstate(over="ignore"):
                    cells = (inward[:, column] - edge) / (edge - inner)
                inward[:, column] = inner
                yield Overhang(rows, column, inward, edge - inner, cells)
