"""The limits that a closed loop keeps at every instant, and its stage cost."""

from typing import NamedTuple, Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.mpc.limits import SIGNALS, LimitRows
from mobydic.control.mpc.problem import MPC
from mobydic.simplicial.composed import mapped


class StandingLimits(NamedTuple):
    """lower <= rows @ [x; p; d; r; u] <= upper at every instant.

    The exact law keeps a limit for as long as it is feasible, if the limit covers step 0 of the
    horizon, or covers step 1 and does not depend on u. Others, such as a terminal set, only shape
    its plan. Limits on p, d and r alone say which tasks are allowed, and are left out too.
    """

    rows: FloatArray
    lower: FloatArray
    upper: FloatArray
    on_input: BoolArray
    """Whether each row depends on u."""

    @classmethod
    def of(cls, mpc: MPC, soft: bool = False) -> Self:
        """Return the hard limits, or else the soft ones."""
        states, inputs, system = mpc.sizes["x"], mpc.sizes["u"], mpc.system
        blocks = [np.empty((0, len(mpc.labels) + inputs + 3))]  # then lower, upper and first step
        for limit in mpc.limits:
            if limit.steps and limit.soft == soft:
                x, u, p, d, y, r = np.hsplit(limit.matrix, _ends(mpc))
                on = x + y @ system.C, p + y @ system.Ey, d + y @ system.Fy, r, u + y @ system.D
                sides = np.column_stack([limit.lower, limit.upper]) - y @ system.Gy
                blocks.append(np.column_stack([*on, sides, np.full(len(x), limit.steps[0])]))
        table = np.vstack(blocks)
        rows, lower, upper, first = table[:, :-3], *table[:, -3:].T
        on_input = np.count_nonzero(rows[:, -inputs:], axis=1) > 0
        kept = np.where(on_input, first == 0, (first <= 1) & rows[:, :states].any(axis=1))
        kept &= np.isfinite(lower) | np.isfinite(upper)
        return cls(rows[kept], lower[kept], upper[kept], on_input[kept])

    def spans(self, ranges: FloatArray) -> FloatArray:
        """Return the width of each limit, or else its row's swing over these ranges of signals."""
        widths = self.upper - self.lower
        spans = np.where(np.isfinite(widths) & (widths > 0), widths, np.abs(self.rows) @ ranges)
        return np.where(spans > 0, spans, 1.0)

    def excess(self, signals: FloatArray) -> FloatArray:
        """Return by how much each row [x, p, d, r, u] passes each limit. Inside, it is negative."""
        values = signals @ self.rows.T
        return np.asarray(np.maximum(values - self.upper, self.lower - values))

    def over_horizon(self, mpc: MPC, horizon: int) -> list[LimitRows]:
        """Return them as limits of a plan: on u from step 0, and on the state from step 1."""
        x, p, d, r, u = np.hsplit(self.rows, np.cumsum([mpc.sizes[name] for name in "xpdr"]))
        rows = np.hstack([x, u, p, d, np.zeros((len(x), mpc.sizes["y"])), r])
        groups = (self.on_input, range(horizon)), (~self.on_input, range(1, horizon + 1))
        return [
            LimitRows(rows[own], self.lower[own], self.upper[own], tuple(steps), False)
            for own, steps in groups
            if own.any()
        ]


def stage_cost(mpc: MPC, points: FloatArray, inputs: FloatArray) -> FloatArray:
    """Return (x - ref)' Q (x - ref) + (u - uref)' R (u - uref) for each point and its inputs."""
    states = mpc.sizes["x"]
    targets = mapped(mpc.targets, points[:, states:])
    error, effort = points[:, :states] - targets[:, :states], inputs - targets[:, states:]
    return np.asarray(
        np.einsum("ki,ki->k", error @ mpc.Q, error) + np.einsum("ki,ki->k", effort @ mpc.R, effort)
    )


def _ends(mpc: MPC) -> list[int]:
    """Return where each signal but the last ends, among the columns of a limit."""
    return list(np.cumsum([mpc.sizes[signal] for signal in SIGNALS[:-1]]))
