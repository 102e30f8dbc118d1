"""One tick of an observer and a controller, as affine maps between named vectors.

The C, the VHDL, its bit-exact model and the error bounds are all made from these stages, so the
order of a tick is written only here. The vectors, which the code calls registers, are:

    inputs    what is read: [p, r, y], or [x, p, d, r] with no observer, or [u, p, y] with no law
    applied   the u under which y was measured, if u acts on y at once
    point     the law's argument
    move      the law's result
    memory    the last u of an incremental controller, finer than a converter's codes
    outputs   what is written: u, or with no law the estimate of [x, d]
    estimate  z, the observer's prediction of [x, d] for the next tick
"""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, is_sequence, one_of
from mobydic.control.mpc import MPC, IncrementalController, LinearSystem, Observer
from mobydic.control.mpc.increments import Controller, input_limits, law_of, problem_of
from mobydic.control.mpc.limits import SIGNALS
from mobydic.control.mpc.matrices import vector
from mobydic.control.mpc.simulation import ControlLoop
from mobydic.errors import InputError, TooLargeError

MAX_RATIO = 10_000  # ticks in a period of the law, through each of which the error bounds go
PORT_NAMES = {"r": "xref"}  # the toolbox's name for the ports of the reference


class AffineStage(NamedTuple):
    """target = clip(the sum of each matrix times its register + constant, *limits).

    The stage whose target is "move" stands for the law, and holds the law's unconstrained piece.
    """

    target: str
    terms: dict[str, FloatArray]
    constant: FloatArray
    limits: FloatArray

    def columns(self) -> list[tuple[str, int, FloatArray]]:
        """Return the register, the index and the factors of each entry that the stage reads."""
        return [
            (register, k, factors)
            for register, matrix in self.terms.items()
            for k, factors in enumerate(matrix.T)
            if factors.any()
        ]


@dataclass(frozen=True, eq=False, repr=False)
class Dataflow:
    """The signals and the stages of an `EmbeddedSystem`, which explains the fields."""

    controller: Controller | None = None
    observer: Observer | None = None
    ranges: Mapping[str, Any] | None = None
    _: KW_ONLY
    default_output: ArrayLike | None = None
    z0: ArrayLike = 0.0

    def __post_init__(self) -> None:
        if self.controller is None and self.observer is None:
            raise InputError("An embedded system needs a controller, an observer or both")
        # Under a limit on "du", the loop's observer also holds the previous input.
        object.__setattr__(self, "observer", self.loop.observer)
        if self.observer and not self.observer.is_stable:
            raise InputError("With this gain, the error of the observer's estimate does not decay")
        if self.loop.ratio > MAX_RATIO:
            raise TooLargeError(
                f"The observer takes {self.loop.ratio:,} steps for each of the controller's, and "
                f"may take {MAX_RATIO:,}"
            )
        _ = self.start  # checks the ranges and the first values now

    @cached_property
    def loop(self) -> ControlLoop:
        """The parts in a loop with their own model of the plant."""
        return ControlLoop.of(self.controller, self.observer)

    @property
    def dt(self) -> float:
        """The time from one tick to the next."""
        return self.loop.period

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The length of each of x, u, p, d, y and r."""
        return self.loop.plant.sizes | {"r": self.loop.references}

    @property
    def signals(self) -> dict[str, str]:
        """The signals that make up each register which holds physical ones, in order."""
        if self.controller is None:
            return {"inputs": "upy", "outputs": "xd", "estimate": "xd"}
        held = {"point": "xpdr", "outputs": "u"}
        if isinstance(self.controller, IncrementalController):
            held |= {"point": "xupdr", "memory": "u"}
        if self.observer is None:
            return {"inputs": "xpdr", **held}
        applied = {"applied": "u"} if self.observer.system.D.any() else {}
        return {"inputs": "pry", **applied, **held, "estimate": "xd"}

    @cached_property
    def start(self) -> dict[str, FloatArray]:
        """Every register, as it is after a reset."""
        start = {name: np.zeros(self.box(name).shape[1]) for name in self.signals}
        low, high = self.output_limits
        given = np.clip(0.0, low, high) if self.default_output is None else self.default_output
        outputs = vector(given, len(low), "The default output")
        # As for a table, 0 means "no action", and gives the nearest value that is allowed.
        if ((outputs != 0) & ((outputs < low) | (outputs > high))).any():
            raise InputError(
                f"The default output is {outputs.tolist()}, but the outputs keep within "
                f"{low.tolist()} and {high.tolist()}"
            )
        for name in start.keys() & {"applied", "memory", "outputs"}:
            start[name] = np.clip(outputs, low, high)
        if self.observer:
            u = start["outputs"] if self.controller else np.zeros(self.sizes["u"])
            start["estimate"] = self.loop.first_state(self.z0, self.observer.size, "z0", u)
        return start | ({"move": np.zeros(len(low))} if self.controller else {})

    @cached_property
    def output_limits(self) -> FloatArray:
        """What the outputs are clipped to: the law's limits on u, and a range that is given."""
        if self.controller is None:
            return _unlimited(self.sizes["x"] + self.sizes["d"])
        limits, span = input_limits(self.controller), self.box("outputs")
        both = np.array([np.maximum(limits[0], span[0]), np.minimum(limits[1], span[1])])
        if (both[0] > both[1]).any():
            raise InputError("The range of u lies outside the controller's limits on u")
        return both

    def ports(self, register: str) -> list[str]:
        """Name the entries of "inputs" or "outputs", counting from 1."""
        estimated = "est" if register == "outputs" and self.controller is None else ""
        return [
            f"{PORT_NAMES.get(signal, signal)}{estimated}{k + 1}"
            for signal in self.signals[register]
            for k in range(self.sizes[signal])
        ]

    def box(self, register: str) -> FloatArray:
        """Return the range of each entry of a register, 2 x entries. It is infinite if unknown."""
        return np.hstack([self.spans[signal] for signal in self.signals[register]])

    @cached_property
    def stages(self) -> tuple[list[AffineStage], list[AffineStage]]:
        """The stages of the controller's ticks, and then those of every tick."""
        controller, observer = self.controller, self.observer
        known = self._picks("inputs")
        every_tick = []
        if observer:
            z = self._register("estimate")
            written = self._register("outputs") if controller else known["u"]
            # y was sampled before the new u took effect.
            applied = self._register("applied") if "applied" in self.start else written
            seen = np.vstack([z, applied, known["p"], known["y"], self._register("1")])
            estimate = observer.estimate_map @ seen
            known["x"], known["d"] = np.vsplit(estimate, [self.sizes["x"]])
            driven = np.pad(observer.system.B, ((0, self.sizes["d"]), (0, 0))) @ (written - applied)
            every_tick.append(self._stage("estimate", observer.prediction_map @ seen + driven))
            if "applied" in self.start:
                every_tick.append(self._stage("applied", written))
        if controller is None:
            return [self._stage("outputs", estimate)], every_tick
        return self._control_stages(controller, known), every_tick

    def _control_stages(
        self, controller: Controller, known: dict[str, FloatArray]
    ) -> list[AffineStage]:
        law, command = law_of(controller), self._register("move")
        if "memory" in self.start:
            known = known | {"u": self._register("memory")}
        point = np.vstack([known[signal] for signal in self.signals["point"]])
        piece = problem_of(controller).program.unconstrained_law[: self.sizes["u"]]
        stages = [
            self._stage("point", point, law.domain if isinstance(law, MPC) else None),
            self._stage("move", piece @ np.vstack([self._register("point"), self._register("1")])),
        ]
        if "memory" in self.start:
            stages.append(self._stage("memory", known["u"] + command, self.output_limits))
            command = known["u"]
        return [*stages, self._stage("outputs", command, self.output_limits)]

    @cached_property
    def _selectors(self) -> dict[str, FloatArray]:
        """The matrix that picks each register, and "1", from all of them in one vector."""
        ends = np.cumsum([len(values) for values in self.start.values()])
        return dict(zip([*self.start, "1"], np.vsplit(np.eye(ends[-1] + 1), ends), strict=True))

    def _register(self, name: str) -> FloatArray:
        return self._selectors[name]

    def _picks(self, register: str) -> dict[str, FloatArray]:
        """Return the matrix that picks each signal of a register."""
        return self._by_signal(self._register(register), self.signals[register], axis=0)

    def _by_signal(self, array: FloatArray, signals: str, axis: int) -> dict[str, FloatArray]:
        ends = np.cumsum([self.sizes[signal] for signal in signals[:-1]], dtype=int)
        return dict(zip(signals, np.split(array, ends, axis), strict=True))

    def _stage(
        self, target: str, affine: FloatArray, limits: FloatArray | None = None
    ) -> AffineStage:
        terms = {name: affine @ self._register(name).T for name in self.start}
        limits = _unlimited(len(affine)) if limits is None else limits
        return AffineStage(
            target, {k: on for k, on in terms.items() if on.any()}, affine[:, -1], limits
        )

    @cached_property
    def spans(self) -> dict[str, FloatArray]:
        """The range of each signal: that given, or else what the controller implies."""
        found = {signal: _unlimited(size) for signal, size in self.sizes.items()}
        if self.controller:
            law = law_of(self.controller)
            domain = law.domain if isinstance(law, MPC) else law.function.domain
            found |= self._by_signal(domain, self.signals["point"], axis=1)
            found["u"] = input_limits(self.controller)
        if not isinstance(self.ranges, Mapping | None):
            raise InputError("ranges must map signals to (lowest, highest), as in {'y': (0, 5)}")
        given = dict(self.ranges or {})
        for signal, ends in given.items():
            found[signal] = _checked_range(
                ends, self.sizes[one_of(signal, SIGNALS, "signal")], signal
            )
        if "y" not in given:
            found["y"] = _output_range(self.loop.plant, found)
        return found


def _unlimited(size: int) -> FloatArray:
    return np.tile([[-np.inf], [np.inf]], size)


def _checked_range(ends: Any, size: int, signal: str) -> FloatArray:
    name = f"The range of {signal}"
    if not is_sequence(ends) or len(ends) != 2:
        raise InputError(f"{name} must be a pair: the lowest values, and the highest")
    low, high = (vector(end, size, name) for end in ends)
    if (low >= high).any():
        raise InputError(f"{name} must have its lowest values below its highest")
    return np.array([low, high])


def _output_range(plant: LinearSystem, ranges: dict[str, FloatArray]) -> FloatArray:
    """Return the box around y, for x, u, p and d in their ranges."""
    ends = np.hstack([*(ranges[signal] for signal in "xupd"), np.ones((2, 1))])
    factors = plant.output_map
    terms = factors * np.where(factors == 0, 0.0, ends[:, None, :])  # 0 * inf would be NaN
    return np.array([terms.min(axis=0).sum(axis=1), terms.max(axis=0).sum(axis=1)])
