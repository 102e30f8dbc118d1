"""The closed loop, step by step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, number, real_array, whole_number
from mobydic.control.mpc.closed_loop import held_signals
from mobydic.control.mpc.matrices import vector, with_one
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.system import LinearSystem
from mobydic.control.mpc.table import TableController
from mobydic.errors import InputError, TooLargeError

MAX_STEPS = 10**7  # a longer run is most likely a duration in the wrong units


@dataclass(frozen=True, eq=False)
class Trajectory:
    """What `simulate` returns, with a row for each sampling instant.

    If the law is infeasible at some state, the input there and all later rows are NaN.

    Example:
        >>> from mobydic.control.mpc import MPC, LinearSystem, simulate
        >>> plant = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(plant, horizon=1, Q=1, R=1)
        >>> run = simulate(law, x0=[4], steps=2)
        >>> run.time, run.input.ravel().round(6), run.feasible
        (array([0., 1., 2.]), array([-2. , -1. , -0.5]), True)
    """

    time: FloatArray
    """The instants, from 0 on."""
    state: FloatArray
    """x at each instant."""
    input: FloatArray
    """u, which holds until the next instant."""
    output: FloatArray
    """y at each instant."""
    reference: FloatArray
    """The state's reference, with the run-time entries filled in."""
    tracked: tuple[int, ...]
    """The states that follow the run-time reference."""
    cost: float
    """The problem's stage cost, summed over every instant but the last."""

    @property
    def feasible(self) -> bool:
        """Whether the law gave an input at every instant."""
        return not np.isnan(self.input).any()


def simulate(
    controller: MPC | TableController,
    x0: ArrayLike,
    duration: float | None = None,
    *,
    steps: int | None = None,
    p: ArrayLike | None = None,
    d: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    plant: Any = None,
    law: Callable[[FloatArray], ArrayLike] | None = None,
) -> Trajectory:
    """Run a controller in closed loop.

    Args:
        controller: An `MPC` or a `TableController`.
        x0: The first state.
        duration: The length of the run, in the units of the sampling time.
        steps: In place of a duration: a count of steps.
        p: The parameters: constant, or a row for each instant from 0 on.
        d: The disturbances, likewise.
        reference: The run-time reference r, likewise.
        plant: A system to control in place of the problem's own model.
        law: Runs in place of the controller, from a point [x, p, d, r] to the inputs: compiled
            code, for one.

    Example:
        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, simulate
        >>> plant = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(plant, horizon=1, Q=1, R=1, limits=Limit("u", -1, 1))
        >>> simulate(law, x0=[4], duration=4).state.ravel().round(6)
        array([4. , 3. , 2. , 1. , 0.5])
    """
    mpc = controller.mpc if isinstance(controller, TableController) else controller
    if not isinstance(mpc, MPC):
        kind = type(controller).__name__
        raise InputError(f"controller must be an MPC or a TableController, not {kind}")
    system = mpc.system if plant is None else _checked_plant(plant, mpc)
    law = controller if law is None else law
    count = _instants(duration, steps, mpc.dt)
    held = held_signals(mpc, count, p, d, reference)
    measured, references = np.hsplit(held, [held.shape[1] - mpc.sizes["r"]])
    states, inputs = system.B.shape
    # A row is [x, u, p, d, 1] at one instant.
    rows = with_one(np.hstack([np.full((count, states + inputs), np.nan), measured]))
    x, state_map = vector(x0, states, "x0"), system.state_map
    with np.errstate(over="ignore", invalid="ignore"):  # an unstable loop is a result
        for row, now in zip(rows, held, strict=True):
            row[:states] = x
            row[states : states + inputs] = _move(law, np.append(x, now), inputs)
            if not np.isfinite(x := state_map @ row).all():
                break
        state, moves, _ = np.hsplit(rows, [states, states + inputs])
        target = np.tile(mpc.reference, (count, 1))
        target[:, list(mpc.track)] = references
        error, effort = (state - target)[:-1], (moves - mpc.input_reference)[:-1]
        cost = float(np.sum(error @ mpc.Q * error) + np.sum(effort @ mpc.R * effort))
        output = rows @ system.output_map.T
    time = np.linspace(0.0, (count - 1) * mpc.dt, count)
    return Trajectory(time, state, moves, output, target, mpc.track, cost)


def _instants(duration: Any, steps: Any, dt: float) -> int:
    """Return the number of sampling instants in a run, the first at time 0 included."""
    if (duration is None) == (steps is None):
        raise InputError("Give a duration or a count of steps: one of the two")
    if steps is None:  # the factor keeps 0.3 / 0.1 from counting as 2 steps
        count = np.floor(number(duration, "The duration", least=0) / dt * (1 + 1e-12))
    else:
        count = whole_number(steps, "steps")
    if count > MAX_STEPS:
        raise TooLargeError(f"The run has {count:.3g} steps, and the limit is {MAX_STEPS:,}")
    return int(count) + 1


def _checked_plant(plant: Any, mpc: MPC) -> LinearSystem:
    system = LinearSystem.of(plant, mpc.dt).discretize(mpc.dt)
    for name in "xupd":
        if system.sizes[name] != mpc.sizes[name]:
            raise InputError(
                f"The plant's {name} has {system.sizes[name]} entries, but the controller's has "
                f"{mpc.sizes[name]}"
            )
    return system


def _move(law: Callable[[FloatArray], ArrayLike], point: FloatArray, inputs: int) -> FloatArray:
    move = real_array(law(point), "The result of law").ravel()
    if len(move) != inputs:
        raise InputError(f"law must return {inputs} inputs, not {len(move)}")
    return move
