"""Write an MPC problem as a quadratic program in its moves, with the states eliminated."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.control.mpc.parametric import ParametricQP
from mobydic.errors import InputError

if TYPE_CHECKING:
    from mobydic.control.mpc.problem import MPC

SLACK_COST = 1e4
CANCELLED = 1e-13  # a coefficient this small, against its own terms, is rounding


def condense(mpc: "MPC") -> ParametricQP:
    """Return the program, whose unknowns start with the first move.

    Every signal is a matrix on [moves; slack; x; p; d; r; 1], so sums of signals are too.
    """
    moves = mpc.control_horizon * mpc.sizes["u"]
    unknowns = moves + any(limit.soft for limit in mpc.limits)
    basis = np.eye(unknowns + len(mpc.labels) + 1)
    slack, one = basis[moves:unknowns], basis[-1:]
    with np.errstate(over="ignore", invalid="ignore"):
        signals = list(_predicted(mpc, basis[:moves], basis[unknowns:]))
        reference = np.outer(mpc.reference, one)
        reference[list(mpc.track)] = signals[0]["r"]
        cost = SLACK_COST * slack.T @ slack
        for step, now in enumerate(signals):
            error, effort = now["x"] - reference, now["u"] - np.outer(mpc.input_reference, one)
            if step < mpc.horizon:
                cost += error.T @ mpc.Q @ error + effort.T @ mpc.R @ effort
            else:
                cost += error.T @ mpc.P @ error
    if not np.isfinite(cost[:unknowns]).all():
        raise InputError("The predicted cost overflows. Shorten the horizon, or give a gain K")
    hessian, linear = np.hsplit(cost[:unknowns], [unknowns])
    _require_definite(hessian)
    with np.errstate(over="ignore", invalid="ignore"):
        rows, lower, upper, steps = _limit_rows(mpc, signals, slack)
    on_z, on_point = np.hsplit(rows, [unknowns])
    return ParametricQP(hessian, linear, on_z, on_point, lower, upper, steps)


def _predicted(mpc: "MPC", moves: FloatArray, given: FloatArray) -> Iterator[dict[str, FloatArray]]:
    """Yield the signals at steps 0 to N, in the order of a limit's columns."""
    x, p, d, r, one = np.vsplit(given, np.cumsum([mpc.sizes[name] for name in "xpdr"]))
    free_moves = np.vsplit(moves, mpc.control_horizon)
    u, gain = free_moves[0], _steadying_gain(mpc)
    for step in range(mpc.horizon + 1):
        if 0 < step < mpc.control_horizon:
            u = gain @ x + free_moves[step]
        elif step and not mpc.hold_input:
            u = mpc.K @ x + np.outer(mpc.offset, one)
        stacked = np.vstack([x, u, p, d, one])
        yield {"x": x, "u": u, "p": p, "d": d, "y": mpc.system.output_map @ stacked, "r": r}
        x = mpc.system.state_map @ stacked


def _steadying_gain(mpc: "MPC") -> FloatArray:
    """Return the LQR gain over the horizon.

    The unknowns after the first move are corrections to it. That changes no solution, and keeps
    the powers of an unstable A out of the Hessian.
    """
    A, B, cost = mpc.system.A, mpc.system.B, mpc.P
    gain = np.zeros_like(B.T)
    for _ in range(mpc.horizon):
        if not np.isfinite(cost).all():
            break
        gain = -np.linalg.pinv(mpc.R + B.T @ cost @ B) @ B.T @ cost @ A
        closed = A + B @ gain
        cost = mpc.Q + gain.T @ mpc.R @ gain + closed.T @ cost @ closed
    return np.asarray(gain)


def _limit_rows(
    mpc: "MPC", signals: list[dict[str, FloatArray]], slack: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
    blocks = [np.empty((0, slack.shape[1] + 3))]
    for limit in mpc.limits:
        free = np.full(len(limit.matrix), np.inf)
        for step in limit.steps:
            stacked = np.vstack(list(signals[step].values()))
            rows = limit.matrix @ stacked
            if not np.isfinite(sizes := np.abs(limit.matrix) @ np.abs(stacked)).all():
                raise InputError(f"A limited signal overflows at step {step} of the prediction")
            rows[np.abs(rows) <= CANCELLED * sizes] = 0.0
            sides = (
                [(rows + slack, limit.lower, free), (rows - slack, -free, limit.upper)]
                if limit.soft
                else [(rows, limit.lower, limit.upper)]
            )
            blocks += [np.column_stack([*side, np.full(len(rows), step)]) for side in sides]
    table = np.vstack(blocks)
    table = table[np.isfinite(table[:, -3:-1]).any(axis=1)]
    return table[:, :-3], table[:, -3], table[:, -2], table[:, -1].astype(np.int64)


def _require_definite(hessian: FloatArray) -> None:
    scales = np.sqrt(hessian.diagonal().clip(min=1e-300))
    if np.linalg.eigvalsh(hessian / np.outer(scales, scales))[0] < 1e-13:
        raise InputError(
            "The cost does not decide every move. Make R positive definite; for an unstable "
            "system, also lengthen the control horizon or give a stabilising gain K"
        )
