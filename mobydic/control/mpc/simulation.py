"""A plant with its controller and its observer, step by step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, finite_array, number, real_array, whole_number
from mobydic.control.mpc.closed_loop import signal_rows
from mobydic.control.mpc.increments import (
    Controller,
    IncrementalController,
    input_limits,
    law_of,
    plant_of,
    problem_of,
)
from mobydic.control.mpc.matrices import vector, with_one
from mobydic.control.mpc.observer import Observer
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.system import LinearSystem
from mobydic.control.mpc.table import TableController
from mobydic.errors import InputError, TooLargeError
from mobydic.progress import working

MAX_STEPS = 10**7  # a longer run is most likely a duration in the wrong units
SAME_PERIOD = 1e-9  # periods that differ by this share are equal, but for rounding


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
    """The states that follow the run-time reference, or make up an output that does."""
    cost: float
    """The problem's stage cost, summed over the controller's instants but the last."""
    estimate: FloatArray | None = None
    """An observer's estimate of [x; d]."""
    estimated_output: FloatArray | None = None
    """y at that estimate."""

    @property
    def feasible(self) -> bool:
        """Whether the law gave an input at every instant."""
        return not np.isnan(self.input).any()


@working("Simulating")
def simulate(
    controller: Controller | None,
    x0: ArrayLike,
    duration: float | None = None,
    *,
    steps: int | None = None,
    p: ArrayLike | None = None,
    d: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    plant: Any = None,
    law: Callable[[FloatArray], ArrayLike] | None = None,
    observer: Observer | None = None,
    z0: ArrayLike | None = None,
    u: ArrayLike | None = None,
    substeps: int = 1,
) -> Trajectory:
    """Run a plant in closed loop, or with no controller in open loop.

    The instants are the observer's if there is one, and else the controller's or the plant's. At
    each, y is measured and the observer gives its estimate. At the controller's own instants the
    law then sets u from that estimate of x and d, or with no observer from their true values.
    Last, the observer predicts.

    Args:
        controller: An `MPC`, a `TableController`, an `IncrementalController` or None.
        x0: The first state, or a whole point [x, p, d, r] such as an audit's `failing_start`.
            Under a limit on "du", it may leave out the previous input, which is then the allowed
            value nearest 0.
        duration: The length of the run, in the units of the sampling time.
        steps: In place of a duration: a count of steps from instant to instant.
        p: The parameters: constant, or a row for each instant from 0 on.
        d: The disturbances, likewise.
        reference: The run-time reference r, likewise.
        plant: A system to control in place of the observer's or the problem's own model.
        law: Runs in place of the controller's law, from a point [x, p, d, r] to the inputs:
            compiled code, for one.
        observer: An `Observer`. The controller's period must be a whole multiple of its own.
        z0: The observer's first prediction of [x; d], zero by default.
        u: In open loop, the inputs: zero, constant, or a row for each instant.
        substeps: The rows from one instant to the next, for a continuous `plant`.

    Example:
        >>> from mobydic.control.mpc import MPC, Limit, LinearSystem, simulate
        >>> plant = LinearSystem(A=1, B=1, dt=1)
        >>> law = MPC(plant, horizon=1, Q=1, R=1, limits=Limit("u", -1, 1))
        >>> simulate(law, x0=[4], duration=4).state.ravel().round(6)
        array([4. , 3. , 2. , 1. , 0.5])
    """
    loop = ControlLoop.of(controller, observer, plant, substeps)
    if observer is None and z0 is not None:
        raise InputError("z0 is the first estimate of an observer, but there is none")
    if controller is None and law is not None:
        raise InputError("law stands in for a controller, but there is none")
    if controller is not None and u is not None:
        raise InputError("u is for an open loop, but here the controller sets it")
    if controller and observer and observer.kind == "filter" and loop.has_feedthrough:
        raise InputError(
            "With D not 0, a filter needs u to estimate the state, and the controller needs the "
            "state to set u: an algebraic loop. Use a predictor"
        )
    if isinstance(controller, MPC | TableController) and all(v is None for v in (p, d, reference)):
        x0, p, d, reference = _split_point(problem_of(controller), x0)
    signals = loop.signals(duration, steps, p=p, d=d, reference=reference)
    if controller is None:
        inputs = loop.plant.sizes["u"]
        given = signal_rows(np.zeros(inputs) if u is None else u, len(signals["p"]), inputs, "u")
        return loop.run(x0, signals, lambda instant, *_: given[instant], z0)
    return loop.run(x0, signals, _Feedback(loop, controller, law, signals), z0)


def _split_point(mpc: MPC, start: ArrayLike) -> list[Any]:
    """Return x, p, d and r of a whole point. Any other start is x, with None for the rest."""
    point = finite_array(start, "x0").ravel()
    if len(point) != len(mpc.labels):
        return [start, None, None, None]
    parts = np.split(point, np.cumsum([mpc.sizes[name] for name in "xpd"]))
    return [part if len(part) else None for part in parts]


Drive = Callable[[int, FloatArray, FloatArray], FloatArray]
"""Gives u at an instant, from its number, [x; d] or its estimate, and the y that was measured."""


@dataclass(frozen=True, eq=False)
class ControlLoop:
    """A plant, and perhaps a controller and an observer, whose sizes and periods agree."""

    controller: Controller | None
    observer: Observer | None
    plant: LinearSystem
    """In discrete time, with a step for each row of a run."""
    period: float
    """The time from one instant to the next."""
    substeps: int
    """The plant's steps in a period."""
    ratio: int
    """The periods from one of the controller's instants to the next."""

    @classmethod
    def of(
        cls,
        controller: Controller | None,
        observer: Observer | None,
        plant: Any = None,
        substeps: int = 1,
    ) -> "ControlLoop":
        """Check the parts against each other. The plant defaults to the fastest part's model.

        A limit on "du" puts the previous input in the controller's state. An observer and a plant
        that lack it are given it here.
        """
        if not isinstance(observer, Observer | None):
            raise InputError(f"observer must be an Observer, not {type(observer).__name__}")
        if (
            observer
            and controller
            and observer.system.lacks_previous_input_of(plant_of(controller))
        ):
            observer = observer.remembering_input()
        models = {}  # the fastest first
        if observer is not None:
            models["observer"] = observer.system
        if controller is not None:
            models["controller"] = plant_of(controller)
        fastest = next(iter(models.values()), None)
        if fastest is None and plant is None:
            raise InputError("With no controller and no observer, give the plant")
        dt = fastest.dt if fastest else None
        system = LinearSystem.of(fastest if plant is None else plant, dt)
        period = dt or system.dt
        if period is None:
            raise InputError("An open loop needs a sampling time: pass plant.discretize(dt)")
        substeps = whole_number(substeps, "substeps", least=1, most=MAX_STEPS)
        if system.dt is None:
            system = system.discretize(period / substeps)
        elif substeps > 1:
            raise InputError("substeps needs a plant in continuous time")
        else:
            substeps = _multiple(period, system.dt, next(iter(models), "plant"), "plant")
        if fastest and system.lacks_previous_input_of(fastest):
            system = system.remembering_input()
        for part, model in models.items():
            # A controller reads the state, so only an observer's y must be the plant's.
            system.require_sizes_of(model, part, "xupdy" if part == "observer" else "xupd")
        slowest = models.get("controller", fastest or system).dt or period
        ratio = _multiple(slowest, period, "controller", "observer")
        return cls(controller, observer, system, period, substeps, ratio)

    @property
    def references(self) -> int:
        """The length of r."""
        return problem_of(self.controller).sizes["r"] if self.controller else 0

    @property
    def has_feedthrough(self) -> bool:
        """Whether u acts on y at once, in the plant or in the observer's model."""
        return bool(self.plant.D.any() or (self.observer and self.observer.system.D.any()))

    def signals(self, duration: Any, steps: Any, **given: Any) -> dict[str, FloatArray]:
        """Return p, d and the reference of a run, each with a row for each instant."""
        if (duration is None) == (steps is None):
            raise InputError("Give a duration or a count of steps: one of the two")
        if steps is None:  # the factor keeps 0.3 / 0.1 from counting as 2 steps
            count = np.floor(number(duration, "The duration", least=0) / self.period * (1 + 1e-12))
        else:
            count = whole_number(steps, "steps")
        if (rows := count * self.substeps) > MAX_STEPS:
            raise TooLargeError(f"The run has {rows:.3g} steps, and the limit is {MAX_STEPS:,}")
        sizes = self.plant.sizes | {"reference": self.references}
        return {k: signal_rows(value, int(count) + 1, sizes[k], k) for k, value in given.items()}

    def first_state(self, given: ArrayLike, size: int, name: str, u: FloatArray) -> FloatArray:
        """Return x0 or z0. If the state holds the previous input and that is left out, it is u."""
        values, (states, inputs) = finite_array(given, name), self.plant.B.shape
        if not self.plant.remembers_input or values.size == size:
            return vector(values, size, name)
        return np.insert(vector(values, size - inputs, name), states - inputs, u)

    def run(
        self,
        x0: ArrayLike,
        signals: dict[str, FloatArray],
        drive: Drive,
        z0: Any = None,
        u0: ArrayLike = 0.0,
    ) -> Trajectory:
        """Step the plant and the observer under the inputs that `drive` gives, and u0 before."""
        plant, observer, substeps = self.plant, self.observer, self.substeps
        (states, inputs), instants = plant.B.shape, len(signals["p"])
        instant_of = np.arange((instants - 1) * substeps + 1) // substeps
        unknown = np.full((len(instant_of), states + inputs), np.nan)
        # A row is [x, u, p, d, 1] at one step of the plant.
        rows = with_one(np.hstack([unknown, signals["p"][instant_of], signals["d"][instant_of]]))
        state, moves, _ = np.hsplit(rows, [states, states + inputs])
        state_map, output_map = plant.state_map, plant.output_map
        u = vector(u0, inputs, "u0")
        allowed = np.clip(u, *input_limits(self.controller)) if self.controller else u
        x = self.first_state(x0, states, "x0", allowed)
        if observer:
            z = self.first_state(0.0 if z0 is None else z0, observer.size, "z0", x[-inputs:])
            seen = np.full((instants, observer.prediction_map.shape[1]), np.nan)  # [z, u, p, y, 1]
        with np.errstate(over="ignore", invalid="ignore"):  # an unstable loop is a result
            for step, row in enumerate(rows):
                state[step], moves[step] = x, u
                if step % substeps == 0:
                    now = step // substeps
                    p, y = signals["p"][now], output_map @ row
                    if observer:
                        known = observer.estimate_map @ np.concatenate([z, u, p, y, [1.0]])
                    else:
                        known = np.append(x, signals["d"][now])
                    moves[step] = u = drive(now, known, y)
                    if observer:
                        seen[now] = np.concatenate([z, u, p, output_map @ row, [1.0]])
                        z = observer.prediction_map @ seen[now]
                if not np.isfinite(x := state_map @ row).all():
                    break
            time = np.linspace(0.0, (instants - 1) * self.period, len(rows))
            goal = self._goal(state, moves, {k: own[instant_of] for k, own in signals.items()})
            maps = (observer.estimate_map, observer.output_map) if observer else ()
            estimates = [seen[instant_of] @ affine.T for affine in maps]
            return Trajectory(time, state, moves, rows @ output_map.T, *goal, *estimates)

    def _goal(
        self, state: FloatArray, moves: FloatArray, signals: dict[str, FloatArray]
    ) -> tuple[FloatArray, tuple[int, ...], float]:
        """Return a run's `reference`, `tracked` and `cost`."""
        if self.controller is None:
            return np.zeros_like(state), (), 0.0
        mpc, states = problem_of(self.controller), state.shape[1]
        # A plant of the user's own may lack a disturbance that only the model has.
        d = signals["d"]
        d = d if d.shape[1] == mpc.sizes["d"] else np.zeros((len(d), mpc.sizes["d"]))
        targets = with_one(np.hstack([signals["p"], d, signals["reference"]])) @ mpc.targets.T
        target, input_target = np.hsplit(targets, [mpc.sizes["x"]])
        instants = slice(None, None, self.substeps * self.ratio)
        state, moves = state[instants], moves[instants]
        if isinstance(self.controller, IncrementalController):
            last = np.vstack([np.clip(0.0, *input_limits(self.controller)), moves[:-1]])
            state, moves = np.hstack([state, last]), moves - last
        error, effort = (state - target[instants])[:-1], (moves - input_target[instants])[:-1]
        cost = float(np.sum(error @ mpc.Q * error) + np.sum(effort @ mpc.R * effort))
        measured = np.flatnonzero(mpc.system.C[list(mpc.track_outputs)].any(axis=0)).tolist()
        return target[:, :states], tuple(k for k in (*mpc.track, *measured) if k < states), cost


class _Feedback:
    """The `Drive` of a controller, which holds u from one of its instants to the next."""

    def __init__(
        self,
        loop: ControlLoop,
        controller: Controller,
        law: Callable[[FloatArray], ArrayLike] | None,
        signals: dict[str, FloatArray],
    ) -> None:
        self.loop, self.signals, self.mpc = loop, signals, problem_of(controller)
        self.law = law_of(controller) if law is None else law
        self.is_incremental = isinstance(controller, IncrementalController)
        self.limits = input_limits(controller)
        self.u = np.clip(0.0, *self.limits)

    def __call__(self, instant: int, known: FloatArray, y: FloatArray) -> FloatArray:
        if instant % self.loop.ratio:
            return self.u
        x, d = np.split(known, [len(self.loop.plant.A)])
        p, r = self.signals["p"][instant], self.signals["reference"][instant]
        point = np.concatenate([x, self.u if self.is_incremental else [], p, d, r])
        move = self._move(point)
        if self.loop.observer and np.isnan(move).any():
            # An estimate can pass a limit that the plant keeps. It then counts as the nearest value
            # in the law's domain, as it does for a table and in generated code.
            inside = np.clip(point, *self.mpc.domain)
            point[: len(x)] = inside[: len(x)]
            at = slice(len(point) - len(r) - len(d), len(point) - len(r))
            point[at] = inside[at]
            move = self._move(point)
        self.u = np.clip(self.u + move, *self.limits) if self.is_incremental else move
        return self.u

    def _move(self, point: FloatArray) -> FloatArray:
        move = real_array(self.law(point), "The result of law").ravel()
        if len(move) != len(self.u):
            raise InputError(f"law must return {len(self.u)} inputs, not {len(move)}")
        return move


def _multiple(period: float, step: float, slower: str, faster: str) -> int:
    """Return the whole number of steps in a period."""
    count = round(period / step)
    if abs(count * step - period) > SAME_PERIOD * period:
        raise InputError(
            f"The {slower}'s period of {period:g} must be a whole multiple of the {faster}'s, "
            f"which is {step:g}"
        )
    return count
