"""The hard limits of an MPC problem that its first move alone decides, and so a table can keep."""

from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.control.mpc.matrices import with_one
from mobydic.control.mpc.problem import MPC


class MoveLimits(NamedTuple):
    """on_input @ u + on_point @ [x; p; d; r; 1] <= 0."""

    on_input: FloatArray
    on_point: FloatArray

    def excess(self, points: FloatArray, inputs: FloatArray) -> FloatArray:
        """Return by how much the inputs break each row, as points x rows."""
        return inputs @ self.on_input.T + with_one(points) @ self.on_point.T

    def rescaled(self, centre: FloatArray, unit: FloatArray) -> "MoveLimits":
        """Return them as rows of unit length on (u - centre) / unit."""
        on_input, on_point = self.on_input * unit, self.on_point.copy()
        on_point[:, -1] += self.on_input @ centre
        lengths = np.linalg.norm(on_input, axis=1, keepdims=True)
        return MoveLimits(on_input / lengths, on_point / lengths)


def first_move_limits(mpc: MPC) -> tuple[MoveLimits, MoveLimits]:
    """Return the limits on the inputs alone, and the others of steps 0 and 1."""
    qp = mpc.program
    first, later = np.hsplit(qp.on_z, [mpc.sizes["u"]])
    on_input, on_point = np.vstack([first, -first]), np.vstack([qp.on_point, -qp.on_point])
    on_point[:, -1] -= np.append(qp.upper, -qp.lower)
    decided = first.any(axis=1) & ~later.any(axis=1) & (qp.steps <= 1)
    kept = np.tile(decided, 2) & np.isfinite(on_point[:, -1])
    mixed = on_point[:, :-1].any(axis=1)
    alone, others = (MoveLimits(on_input[at], on_point[at]) for at in (kept & ~mixed, kept & mixed))
    return alone, others
