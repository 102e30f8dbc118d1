"""Compare any law with an exact one in closed loop, on the model or on the user's own plant."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, real_array, whole_number
from mobydic.control.mpc.audit_result import Audit
from mobydic.control.mpc.closed_loop import next_states
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.runs import AT_REST, Baseline, Loop, Step, feasible_starts
from mobydic.control.mpc.standing import StandingLimits
from mobydic.control.mpc.system import LinearSystem
from mobydic.control.mpc.table import AUDIT_RUNS, AUDIT_SEED, TableController
from mobydic.errors import InputError
from mobydic.progress import working
from mobydic.simplicial.composed import whole_function
from mobydic.simplicial.model import parts_of
from mobydic.simplicial.partition import checked_domain

MOST_RUNS = 10**6  # each holds a few rows of numbers


@working("Auditing")
def audit(
    controller: Any,
    plant: Any = None,
    *,
    exact: Callable[[FloatArray], ArrayLike] | None = None,
    law: Callable[[FloatArray], ArrayLike] | None = None,
    domain: ArrayLike | None = None,
    limits: ArrayLike | None = None,
    cost: Callable[[FloatArray, FloatArray], ArrayLike] | None = None,
    runs: int = AUDIT_RUNS,
    seed: int = AUDIT_SEED,
) -> Audit:
    """Run a controller and the exact law from the same random starts, and compare them.

    A point is a state, followed by any signals that stay constant, such as [x, p, d, r].

    Args:
        controller: A `TableController`, or any model of a law, such as what `approximate` returns.
        plant: A function from rows of points and rows of inputs to rows of next states. A
            `TableController` also takes a linear system, and by default its own model.
        exact: The law to compare with, on rows of points. A `TableController` has its own.
        law: Runs in place of the controller, on rows of points: compiled code, for one.
        domain: The box of starts, as minima and maxima. The default is the controller's.
        limits: The states' minima and maxima, in place of the limits of an MPC problem.
        cost: A function from rows of points and of inputs to the cost of each step, in place of
            that of an MPC problem.
        runs: The number of starts, all where the exact law is not NaN.
        seed: Another seed gives other starts.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> from mobydic.control.mpc import audit
        >>> def exact(X):
        ...     return -np.sin(X[:, 0]) - 0.5 * X[:, 0]
        >>> def plant(X, u):
        ...     return X + np.sin(X) + u
        >>> table = mobydic.approximate(exact, [[-2], [3]], equilibrium=[0])
        >>> audit(table, plant, exact=exact).settled
        1.0
    """
    parts = parts_of(controller)
    function, source = whole_function(parts), parts.source
    own = source if isinstance(source, TableController) else None
    if exact is None and own:
        exact = own.mpc
    if exact is None or (plant is None and not own):
        raise InputError("A law that is no MPC controller needs its plant, and the exact law")
    if domain is None:
        domain = own.audit.domain if own and own.audit else function.domain
    box = checked_domain(domain, function.inputs, "domain")
    count = whole_number(runs, "runs", least=1, most=MOST_RUNS)
    reference = _on_rows(exact, "exact", function.outputs)
    starts = feasible_starts(
        reference, box, count, np.random.default_rng(whole_number(seed, "seed"))
    )
    inputs = reference(starts)
    if own:
        loop = Loop.of(own.mpc, box, np.array([inputs.min(axis=0), inputs.max(axis=0)]))
        if plant is not None:
            loop = replace(loop, plant=_plant_of(own.mpc, plant), at_rest=AT_REST)
    else:
        loop = _bare_loop(_on_rows(plant, "plant"), box, starts, inputs)
    if limits is not None:
        loop = _with_state_limits(loop, limits, function.inputs + function.outputs)
    if cost is not None:
        each = _on_rows(cost, "cost", 1)
        loop = replace(loop, cost=lambda points, moves: each(points, moves)[:, 0])
    tested = _on_rows(function if law is None else law, "law", function.outputs)
    return Audit.of(Baseline.of(loop, reference, starts), tested, box)


def _on_rows(given: Any, name: str, width: int | None = None) -> Callable[..., FloatArray]:
    """Wrap a user's function so that it gets copies, and gives a row of numbers for each point."""
    if not callable(given):
        raise InputError(f"{name} must be a function, not {type(given).__name__}")

    def checked(*arguments: FloatArray) -> FloatArray:
        count = len(arguments[0])
        result = real_array(given(*map(np.copy, arguments)), f"The result of {name}")
        if (
            result.ndim > 2
            or result.shape[:1] != (count,)
            or width not in (None, result.size // count)
        ):
            raise InputError(
                f"{name} must return a row of {width or 'numbers'} for each of {count} points, "
                f"not the shape {result.shape}"
            )
        return result.reshape(count, -1).astype(np.float64)

    return checked


def _plant_of(mpc: MPC, plant: Any) -> Step:
    """Return the step of a user's plant under an MPC controller.

    Where the problem remembers the previous input, the plant may leave that out of its state.
    """
    states, inputs = mpc.system.B.shape
    if callable(plant) and not hasattr(plant, "A"):
        own = _on_rows(plant, "plant")

        def step(points: FloatArray, moves: FloatArray) -> FloatArray:
            following = own(points, moves)
            if mpc.system.remembers_input and following.shape[1] == states - inputs:
                return np.hstack([following, moves])
            if following.shape[1] != states:
                raise InputError(f"plant must return {states} states, not {following.shape[1]}")
            return following

        return step
    system = LinearSystem.of(plant, mpc.dt).discretize(mpc.dt)
    if system.lacks_previous_input_of(mpc.system):
        system = system.remembering_input()
    system.require_sizes_of(mpc.system, "controller")
    return lambda points, moves: next_states(system, points, moves)


def _bare_loop(plant: Step, box: FloatArray, starts: FloatArray, inputs: FloatArray) -> Loop:
    """Return a plant's loop with no limits and no cost. One step tells how many states it has."""
    states, width = plant(starts, inputs).shape[1], box.shape[1] + inputs.shape[1]
    if states > box.shape[1]:
        raise InputError(f"plant returns {states} states, but the law has {box.shape[1]} inputs")
    none, never = np.empty(0), np.empty(0, bool)
    limits = StandingLimits(np.empty((0, width)), none, none, never)
    spans = np.ptp(box, axis=0)[:states]
    return Loop(plant, spans, limits, none, lambda points, _: np.zeros(len(points)))


def _with_state_limits(loop: Loop, given: ArrayLike, width: int) -> Loop:
    """Return the loop with a box on the states as its limits. A side may be infinite."""
    states, box = len(loop.spans), real_array(given, "limits").astype(np.float64)
    if box.shape != (2, states) or not (box[0] < box[1]).all():
        raise InputError(f"limits must be a row of {states} minima and a row of larger maxima")
    limits = StandingLimits(np.eye(states, width), box[0], box[1], np.zeros(states, bool))
    return replace(
        loop, limits=limits, limit_spans=limits.spans(np.pad(loop.spans, (0, width - states)))
    )
