"""A linear MPC problem, its condensing into a quadratic program, and its exact law."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.approximation.polytopes import Polytope
from mobydic.arguments import (
    BoolArray,
    FloatArray,
    IntArray,
    finite_array,
    flag,
    is_sequence,
    whole_number,
)
from mobydic.control.mpc.limits import Limit, LimitRows
from mobydic.control.mpc.matrices import cost_matrix, indices, matrix, vector
from mobydic.control.mpc.parametric import POINT_TOLERANCE, ParametricQP
from mobydic.control.mpc.system import LinearSystem
from mobydic.errors import InfeasibleError, InputError, TooLargeError
from mobydic.simplicial.points import as_points

MAX_HORIZON, MAX_MOVES, MAX_ROWS = 1000, 1000, 20_000  # the program is held in dense matrices

SLACK_COST = 1e4  # of the square of the soft limits' slack
CANCELLED = 1e-13  # a coefficient this small, relative to the terms of its sum, is rounding
SINGULAR = 1e-13  # so is an eigenvalue this small, of a Hessian scaled to a unit diagonal
UNREACHABLE = 1e-8  # a steady state that misses its equations by this share solves none
CONDITIONING = 1e-6  # of a cost's largest entry: what `looking_ahead` adds to its diagonal


class MPC:
    """A linear MPC problem, and its exact law.

    The law is the first move u_0(x, p, d, r) of the sequence that keeps the limits and minimises

        sum over i < N of (x_i - ref)' Q (x_i - ref) + (u_i - uref)' R (u_i - uref),
        plus (x_N - ref)' P (x_N - ref) + 1e4 s^2.

    Call it on rows [x, p, d, r] for a row of inputs each, NaN where no sequence keeps the limits.
    A limit on the rate "du" appends the previous input to the state, so x is then [x, previous u].

    Args:
        system: A `LinearSystem`, or a state-space model of python-control or SciPy.
        horizon: N.
        Q: The cost of the state's error: a matrix, its diagonal or one number.
        R: The cost of the inputs, likewise.
        P: The cost of the last state's error, Q by default.
        dt: The sampling time, which a continuous system needs.
        limits: `Limit`s.
        track: The states whose entries of ref come from the run-time reference r.
        track_outputs: In place of `track`: the outputs that follow r. ref and uref are then the
            steady state that gives those outputs, and is nearest to the two arguments below.
        reference: The other entries of ref.
        input_reference: uref.
        targets: In place of those four: the matrix that takes [p; d; r; 1] to [ref; uref].
        control_horizon: The number of free moves, N by default.
        K: After the free moves, u = K x + offset.
        offset: The constant part of that input.
        hold_input: Repeat the last free move instead.

    Example:
        For x+ = x + u and one step, the cost u^2 + (x + u)^2 is least at u = -x / 2.

        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem
        >>> plant = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(plant, horizon=1, Q=1, R=1, limits=Limit("u", -1, 1))
        >>> law([[1], [4]]).round(6)
        array([[-0.5],
               [-1. ]])
    """

    system: LinearSystem
    """The plant, in discrete time."""
    horizon: int
    """N."""
    control_horizon: int
    """The number of free moves."""
    P: FloatArray
    """The cost of the last state's error."""
    Q: FloatArray
    """The cost of the state's error."""
    R: FloatArray
    """The cost of the inputs."""
    track: tuple[int, ...]
    """The states that follow the run-time reference."""
    track_outputs: tuple[int, ...]
    """The outputs that follow the run-time reference."""
    targets: FloatArray
    """The matrix that takes [p; d; r; 1] to [ref; uref]."""
    has_given_targets: bool
    """Whether that matrix was given, and not made from the tracked signals and the references."""
    reference: FloatArray
    """The reference of the other states."""
    input_reference: FloatArray
    """uref."""
    K: FloatArray
    """The gain after the free moves."""
    offset: FloatArray
    """The constant input after the free moves."""
    hold_input: bool
    """Whether the last free move is repeated instead."""
    sizes: dict[str, int]
    """The length of each of x, u, p, d, y and r."""
    limits: tuple[LimitRows, ...]
    """The limits, as rows on [x; u; p; d; y; r]."""
    program: ParametricQP
    """The quadratic program that a call solves at each point."""

    def __init__(
        self,
        system: Any,
        horizon: int,
        Q: ArrayLike,
        R: ArrayLike,
        *,
        P: ArrayLike | None = None,
        dt: float | None = None,
        limits: Limit | Sequence[Limit] = (),
        track: int | Sequence[int] = (),
        track_outputs: int | Sequence[int] = (),
        reference: ArrayLike = 0.0,
        input_reference: ArrayLike = 0.0,
        targets: ArrayLike | None = None,
        control_horizon: int | None = None,
        K: ArrayLike = 0.0,
        offset: ArrayLike = 0.0,
        hold_input: bool = False,
    ) -> None:
        self.system = LinearSystem.of(system, dt).discretize(dt)
        states, inputs = self.system.B.shape
        self.horizon = whole_number(horizon, "The horizon N", least=1, most=MAX_HORIZON)
        moves = self.horizon if control_horizon is None else control_horizon
        self.control_horizon = whole_number(
            moves, "The control horizon", least=1, most=self.horizon
        )
        self.Q, self.R = cost_matrix(Q, states, "Q"), cost_matrix(R, inputs, "R")
        self.P = self.Q if P is None else cost_matrix(P, states, "P")
        self.track = indices(track, states, "A tracked state")
        self.track_outputs = indices(track_outputs, self.system.sizes["y"], "A tracked output")
        if self.track and self.track_outputs:
            raise InputError("Give track or track_outputs, not both")
        self.sizes = self.system.sizes | {"r": len(self.track + self.track_outputs)}
        self.reference = vector(reference, states, "The reference")
        self.input_reference = vector(input_reference, inputs, "The input reference")
        self.has_given_targets = targets is not None
        if targets is not None:
            self._take_targets(targets)
        gain = finite_array(K, "K")
        if gain.size == 1 and not gain.any():  # a single 0 stands for a whole matrix
            gain = np.zeros((inputs, states))
        self.K = matrix(gain, inputs, states, "K")
        self.offset = vector(offset, inputs, "The offset")
        self.hold_input = flag(hold_input, "hold_input")
        if self.hold_input and (self.K.any() or self.offset.any()):
            raise InputError("The input after the free moves is held, or K x + offset: not both")
        listed = _listed(limits)
        remembers = any(limit.is_on_rate for limit in listed)
        self.limits = tuple(limit.rows(self.sizes, self.horizon, remembers) for limit in listed)
        if remembers:
            self._remember_input()
        if not self.has_given_targets:
            self.targets = _steady_targets(self) if self.track_outputs else _stated_targets(self)
        self._require_small()
        self.program = _condensed(self)
        self._require_possible_constants()

    @property
    def dt(self) -> float:
        """The sampling time."""
        return float(self.system.dt or 0.0)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the law's arguments: x0, x1, ..., last_u0, ..., p0, ..., d0, ..., r0, ..."""
        kept = self.sizes["u"] if self.system.remembers_input else 0
        sizes = {"x": self.sizes["x"] - kept, "last_u": kept} | {k: self.sizes[k] for k in "pdr"}
        return tuple(f"{name}{i}" for name, size in sizes.items() for i in range(size))

    @cached_property
    def domain(self) -> FloatArray:
        """The box around the feasible set: minima, then maxima. It may be infinite."""
        box = self._feasible_box(np.ones(len(self.program.steps), bool))
        if (box[0] == np.inf).any():
            raise self._contradiction()
        box.flags.writeable = False
        return box

    def __call__(self, X: ArrayLike) -> FloatArray:
        """Return the first move for each row [x, p, d, r], or NaN where there is none."""
        points, shape = as_points(X, len(self.labels))
        inputs = self.sizes["u"]
        return self.program.solve(points.astype(np.float64), inputs).reshape(*shape, inputs)

    def __repr__(self) -> str:
        return f"<MPC law of {', '.join(self.labels)}: horizon {self.horizon}, dt {self.dt:g}>"

    def looking_ahead(self, limits: Sequence[LimitRows], horizon: int) -> ParametricQP:
        """Return a program that is feasible where free moves can keep these limits for so long."""
        longer = copy(self)
        longer.horizon = longer.control_horizon = horizon
        longer.limits = tuple(limits)
        # The cost only conditions the program. With every state in it, the prediction is
        # stabilised, and with every input, each move is decided.
        longer.Q = longer.P = self.Q + CONDITIONING * _largest(self.Q) * np.eye(len(self.Q))
        longer.R = self.R + CONDITIONING * _largest(self.R) * np.eye(len(self.R))
        return _condensed(longer)

    def _take_targets(self, targets: ArrayLike) -> None:
        """Keep a given matrix of targets, whose width says how long r is."""
        if self.sizes["r"] or self.reference.any() or self.input_reference.any():
            raise InputError("targets takes the place of the tracked signals and the references")
        self.targets = matrix(targets, self.sizes["x"] + self.sizes["u"], None, "targets")
        self.sizes["r"] = self.targets.shape[1] - self.sizes["p"] - self.sizes["d"] - 1
        if self.sizes["r"] < 0:
            raise InputError("targets needs a column for each entry of [p; d; r; 1]")

    def _remember_input(self) -> None:
        """Append the previous input to the state, at no cost."""
        inputs = self.sizes["u"]
        self.system = self.system.remembering_input()
        self.sizes |= self.system.sizes
        self.Q, self.P = np.pad(self.Q, (0, inputs)), np.pad(self.P, (0, inputs))
        self.K = np.pad(self.K, ((0, 0), (0, inputs)))
        self.reference = np.append(self.reference, self.input_reference)
        if self.has_given_targets:
            self.targets = np.vstack([self.targets, self.targets[-inputs:]])

    def _feasible_box(self, kept: BoolArray) -> FloatArray:
        """Return the box around the points at which the `kept` rows of the program are feasible.

        If there is no such point, the minima are inf.
        """
        qp = self.program
        rows = np.hstack([qp.on_point[:, :-1], qp.on_z])
        upper = np.append(qp.upper - qp.on_point[:, -1], qp.on_point[:, -1] - qp.lower)
        used = np.isfinite(upper) & np.tile(kept, 2)
        return Polytope(np.vstack([rows, -rows])[used], upper[used]).ranges(len(self.labels))

    def _require_possible_constants(self) -> None:
        """A limited signal that nothing can change, such as a fixed input, must keep its limit."""
        qp = self.program
        values = qp.on_point[:, -1]
        broken = np.maximum(qp.lower - values, values - qp.upper) > POINT_TOLERANCE * np.abs(values)
        if (broken & ~qp.depends_on_z & ~qp.on_point[:, :-1].any(axis=1)).any():
            raise self._contradiction()

    def _contradiction(self) -> InfeasibleError:
        """Return the error for limits that no point can keep, with the likely cause.

        If they can be kept during the free moves, the cause is the fixed input after those.
        """
        moves, is_free = self.control_horizon, self.program.steps < self.control_horizon
        is_fixed = moves < self.horizon and not self.hold_input
        if not is_fixed or (self._feasible_box(is_free)[0] == np.inf).any():
            return InfeasibleError("The limits contradict each other at every state")
        rule = "K x + offset" if self.K.any() else f"the offset, {self.offset.tolist()}"
        return InfeasibleError(
            f"The limits cannot be kept after the control_horizon of {moves}, where the input is "
            f"fixed at {rule}. Pass hold_input=True, an offset that keeps the limits, or a longer "
            "control_horizon"
        )

    def _require_small(self) -> None:
        moves = self.control_horizon * self.sizes["u"]
        rows = sum(len(limit.matrix) * len(limit.steps) for limit in self.limits)
        if moves > MAX_MOVES or rows > MAX_ROWS:
            raise TooLargeError(
                f"The problem has {moves:,} unknowns and {rows:,} limits over its horizon, and "
                f"may have {MAX_MOVES:,} and {MAX_ROWS:,}"
            )


def _listed(limits: Any) -> list[Limit]:
    listed = list(limits) if is_sequence(limits) else [limits]
    for limit in listed:
        if not isinstance(limit, Limit):
            raise InputError(f'limits must hold such as Limit("u", -1, 1), not {limit!r}')
    return listed


def _largest(cost: FloatArray) -> float:
    return float(np.abs(cost).max()) or 1.0


def _stated_targets(mpc: MPC) -> FloatArray:
    """Return the matrix of [ref; uref] as given, with the tracked states' entries read from r."""
    measured, references = mpc.sizes["p"] + mpc.sizes["d"], mpc.sizes["r"]
    targets = np.zeros((mpc.sizes["x"] + mpc.sizes["u"], measured + references + 1))
    targets[:, -1] = np.append(mpc.reference, mpc.input_reference)
    targets[list(mpc.track)] = np.eye(references, targets.shape[1], measured)
    return targets


def _steady_targets(mpc: MPC) -> FloatArray:
    """Return the matrix of the steady state [x; u] at which the tracked outputs equal r.

    It solves x+ = x and y = r. Where that leaves a choice, it is nearest to the stated targets.
    """
    states, references = mpc.sizes["x"], mpc.sizes["r"]
    rows = np.vstack([mpc.system.state_map, mpc.system.output_map[list(mpc.track_outputs)]])
    rows[:, :states] -= np.eye(len(rows), states)
    on_steady, on_measured, constant = np.hsplit(rows, [states + mpc.sizes["u"], -1])
    wanted = np.hstack([-on_measured, np.eye(len(rows), references, -states), -constant])
    scales = np.abs(on_steady).max(axis=1, keepdims=True)
    scales[scales == 0] = 1.0
    on_steady, wanted, stated = on_steady / scales, wanted / scales, _stated_targets(mpc)
    targets = stated + np.linalg.lstsq(on_steady, wanted - on_steady @ stated)[0]
    misses = np.abs(on_steady @ targets - wanted).max(axis=0)
    if (misses > UNREACHABLE * np.abs(np.vstack([wanted, stated])).max(axis=0)).any():
        raise InputError(
            "The inputs cannot hold the tracked outputs at every reference. Track at most as many "
            "outputs as there are inputs, and none that returns to 0 whatever the input"
        )
    return np.asarray(targets)


def _condensed(mpc: MPC) -> ParametricQP:
    """Eliminate the states, which leaves a quadratic program in z = [moves; slack].

    Each predicted signal is held as the matrix that maps [z; x; p; d; r; 1] to it, so the cost and
    the limits are sums and products of such matrices. z starts with the first move u_0.
    """
    moves = mpc.control_horizon * mpc.sizes["u"]
    unknowns = moves + any(limit.soft for limit in mpc.limits)
    basis = np.eye(unknowns + len(mpc.labels) + 1)
    slack, states = basis[moves:unknowns], mpc.sizes["x"]
    with np.errstate(over="ignore", invalid="ignore"):
        signals = list(_predicted(mpc, basis[:moves], basis[unknowns:]))
        reference, input_reference = np.vsplit(mpc.targets @ basis[unknowns + states :], [states])
        cost = SLACK_COST * slack.T @ slack
        for step, now in enumerate(signals):
            error, effort = now["x"] - reference, now["u"] - input_reference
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


def _predicted(mpc: MPC, moves: FloatArray, given: FloatArray) -> Iterator[dict[str, FloatArray]]:
    """Yield the matrix of each signal at the steps 0 to N, in the order of a limit's columns.

    `moves` and `given` are the matrices of the free moves and of [x; p; d; r; 1].
    """
    x, p, d, r, one = np.vsplit(given, np.cumsum([mpc.sizes[name] for name in "xpdr"]))
    free_moves = np.vsplit(moves, mpc.control_horizon)
    u, gain = free_moves[0], _prestabilising_gain(mpc)
    for step in range(mpc.horizon + 1):
        if 0 < step < mpc.control_horizon:
            u = gain @ x + free_moves[step]
        elif step and not mpc.hold_input:
            u = mpc.K @ x + np.outer(mpc.offset, one)
        stacked = np.vstack([x, u, p, d, one])
        yield {"x": x, "u": u, "p": p, "d": d, "y": mpc.system.output_map @ stacked, "r": r}
        x = mpc.system.state_map @ stacked


def _prestabilising_gain(mpc: MPC) -> FloatArray:
    """Return the finite-horizon LQR gain L (inputs x states), by the Riccati recursion.

    Each free move after the first is written as u = L x + v, with v as the unknown. That changes
    no solution, and keeps the powers of an unstable A out of the Hessian.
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
    mpc: MPC, signals: list[dict[str, FloatArray]], slack: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray, IntArray]:
    """Return the matrix, both bounds and the step of every limit along the horizon.

    A soft limit gives two one-sided rows, since the slack widens each side.
    """
    blocks = [np.empty((0, slack.shape[1] + 3))]  # the last columns are lower, upper and step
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
    if np.linalg.eigvalsh(hessian / np.outer(scales, scales))[0] < SINGULAR:
        raise InputError(
            "The cost does not decide every move. Make R positive definite; for an unstable "
            "system, also lengthen the control horizon or give a stabilising gain K"
        )
