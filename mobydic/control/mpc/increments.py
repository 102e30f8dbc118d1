"""Control by the input's increments, which limits its rate and tracks with no offset.

A cost on u - uref pulls the loop off its reference unless uref is just the input that holds it
there, and that input changes with the reference and the load. A cost on the increments of u is zero
at any rest.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.linalg import block_diag

from mobydic.arguments import FloatArray
from mobydic.control.mpc.limits import SIGNALS, Limit
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.system import LinearSystem
from mobydic.control.mpc.table import TableController
from mobydic.errors import InputError


def deltau(system: Any) -> LinearSystem:
    """Return the system with the state [x; u], whose input is the change of u.

    In discrete time the state holds the last u and the input is its increment, so A' = [A B; 0 I],
    B' = [B; I], C' = [C D] and D' = D. In continuous time the input is du/dt, so A' = [A B; 0 0],
    B' = [0; I] and D' = 0.

    Args:
        system: A `LinearSystem`, or a state-space model of python-control or SciPy.

    Example:
        >>> from mobydic.control.mpc import LinearSystem, deltau
        >>> deltau(LinearSystem(A=0.5, B=2, dt=1)).A
        array([[0.5, 2. ],
               [0. , 1. ]])
    """
    plant = LinearSystem.of(system)
    states, inputs = plant.B.shape
    at_once = 0.0 if plant.dt is None else 1.0  # an increment acts in its own step, a rate does not
    zero_rows = ((0, inputs), (0, 0))
    return replace(
        plant,
        A=np.block([[plant.A, plant.B], [at_once * np.eye(inputs, states + inputs, states)]]),
        B=np.vstack([at_once * plant.B, np.eye(inputs)]),
        C=np.hstack([plant.C, plant.D]),
        D=at_once * plant.D,
        Ex=np.pad(plant.Ex, zero_rows),
        Fx=np.pad(plant.Fx, zero_rows),
        Gx=np.pad(plant.Gx, zero_rows),
    )


@dataclass(frozen=True, eq=False)
class IncrementalController:
    """Runs a law for `deltau(plant)` on the plant itself: u = last u + law([x, last u, p, d, r]).

    u is clipped to its limits at step 0. Before the first step, the last u is the value within
    those limits that is nearest 0.

    Args:
        law: An `MPC` on the `deltau` of a discrete plant, or a table for one.

    Example:
        Holding x at 1 takes u = 0.5, which the plain law's cost on u gives up in part.

        >>> from mobydic.control.mpc import MPC, IncrementalController, LinearSystem, simulate
        >>> plain = MPC(LinearSystem(A=0.5, B=1, dt=1), horizon=3, Q=1, R=1, track=0)
        >>> for controller in (plain, IncrementalController.of(plain)):
        ...     print(simulate(controller, 0, steps=50, reference=1).state[-1].round(3))
        [0.793]
        [1.]
    """

    law: MPC | TableController
    """The law that gives the increments."""

    def __post_init__(self) -> None:
        if not isinstance(self.law, MPC | TableController):
            kind = type(self.law).__name__
            raise InputError(f"law must be an MPC or a TableController, not {kind}")
        system = problem_of(self.law).system
        states, inputs = system.B.shape
        if states <= inputs or not np.array_equal(deltau(self.plant).state_map, system.state_map):
            raise InputError("The law's system must be the deltau of a plant in discrete time")

    @classmethod
    def of(cls, mpc: MPC) -> Self:
        """Restate a problem with R as the cost of the increments, and so with no use for uref.

        The limits keep their meaning. After the free moves the input is held, unless the problem
        gives a K or an offset.
        """
        if not isinstance(mpc, MPC):
            raise InputError(f"mpc must be an MPC problem, not {type(mpc).__name__}")
        states, inputs = mpc.system.B.shape
        free = np.zeros((inputs, inputs))
        # The last u has kept the limits on u. Saying so bounds the law's domain along it.
        limits = [Limit("x", *input_limits(mpc), index=range(states, states + inputs), steps=0)]
        for rows in mpc.limits:
            blocks = np.hsplit(rows.matrix, np.cumsum([mpc.sizes[name] for name in SIGNALS[:-1]]))
            terms = {name: on for name, on in zip(SIGNALS, blocks, strict=True) if mpc.sizes[name]}
            terms["x"] = np.hstack([terms["x"], terms["u"]])  # u = last u + increment
            limits.append(Limit(terms, rows.lower, rows.upper, steps=rows.steps, soft=rows.soft))
        has_tail_law = mpc.K.any() or mpc.offset.any()
        law = MPC(
            deltau(mpc.system),
            mpc.horizon,
            block_diag(mpc.Q, free),
            mpc.R,
            P=block_diag(mpc.P, free),
            limits=limits,
            track=mpc.track,
            track_outputs=mpc.track_outputs,
            reference=np.pad(mpc.reference, (0, inputs)),
            # uref becomes the target of the last u, which has no cost. That of an increment is 0.
            targets=np.pad(mpc.targets, ((0, inputs), (0, 0))) if mpc.has_given_targets else None,
            control_horizon=mpc.control_horizon,
            K=np.hstack([mpc.K, -np.eye(inputs)]) if has_tail_law else 0.0,
            offset=mpc.offset,
        )
        return cls(law)

    @cached_property
    def plant(self) -> LinearSystem:
        """The system that takes u itself."""
        system = problem_of(self.law).system
        x = slice(len(system.A) - system.sizes["u"])
        rows = {key: getattr(system, key)[x] for key in ("B", "Ex", "Fx", "Gx")}
        return replace(system, A=system.A[x, x], C=system.C[:, x], **rows)


Controller: TypeAlias = MPC | TableController | IncrementalController


def law_of(controller: Controller) -> MPC | TableController:
    """Return what a controller evaluates at each of its instants."""
    if not isinstance(controller, Controller):
        raise InputError(
            "controller must be an MPC or a TableController, or an IncrementalController of one, "
            f"not {type(controller).__name__}"
        )
    return controller.law if isinstance(controller, IncrementalController) else controller


def problem_of(controller: Controller) -> MPC:
    """Return the problem behind a controller's law."""
    law = law_of(controller)
    return law if isinstance(law, MPC) else law.mpc


def plant_of(controller: Controller) -> LinearSystem:
    """Return a controller's model of the plant that it drives."""
    if isinstance(controller, IncrementalController):
        return controller.plant
    return problem_of(controller).system


def input_limits(controller: Controller) -> FloatArray:
    """Return the hard bounds at step 0 on each input of the plant alone: 2 x inputs."""
    mpc = problem_of(controller)
    states, inputs = mpc.system.B.shape
    picks = np.eye(inputs, sum(mpc.sizes.values()), states)  # each u from [x; u; p; d; y; r]
    if isinstance(controller, IncrementalController):
        picks = picks + np.roll(picks, -inputs, axis=1)  # the increment plus the last u
    bounds = np.tile([[-np.inf], [np.inf]], inputs)
    for limit in mpc.limits:
        if limit.soft or 0 not in limit.steps:
            continue
        for row, *sides in zip(limit.matrix, limit.lower, limit.upper, strict=True):
            k = int(np.argmax(np.abs(row[states : states + inputs])))
            factor = row[states + k]
            if factor and np.array_equal(row, factor * picks[k]):
                low, high = np.sort(np.divide(sides, factor))
                bounds[:, k] = max(bounds[0, k], low), min(bounds[1, k], high)
    return bounds
