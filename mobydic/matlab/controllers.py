"""The toolbox's MPC controllers: the exact law, and its PWAS approximation."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mobydic.arguments import FloatArray, flag
from mobydic.control.mpc import MPC, TableController, approximate_mpc
from mobydic.control.mpc.matrices import indices
from mobydic.errors import InputError
from mobydic.matlab.codegen import GeneratesCode, Wrapper, ports
from mobydic.matlab.exact_functions import ApproximateOptions
from mobydic.matlab.functions import pwasFunction
from mobydic.matlab.mpc_constraints import constraints
from mobydic.matlab.options import (
    Value,
    as_columns,
    default_names,
    given_once,
    is_empty,
    read_options,
)
from mobydic.matlab.systems import ltiSys, sorted_signals
from mobydic.simplicial import ModelParts, PWASFunction

REQUIRED = ("N", "Q", "R")
OPTIONS = dict.fromkeys([*REQUIRED, "Nu", "P", "ref", "xref", "trackvariable"]) | dict.fromkeys(
    ["K", "O", "uref", "tracking", "constantInputAfterNu"], 0
)


class _Controller(Value):
    """What the exact law and its table share."""

    controller: Any
    """The core object."""
    _mpc: MPC

    def eval(self, x: Any, *signals: Any, **named: Any) -> FloatArray:
        """`eval(x, [p, d], [ref])` takes columns, of which one may serve all, and gives nu x N."""
        sizes = self._mpc.sizes
        given = {"x": x} | sorted_signals(sizes, signals, named)
        names = [name for name in ("x", "p", "d", "ref") if name in given]
        parts = [as_columns(given[name], sizes[name[0]], name) for name in names]
        counts = {part.shape[1] for part in parts} - {1} or {1}
        if len(counts) > 1:
            raise InputError(f"{', '.join(names)} must each have one column, or equally many")
        points = np.vstack([np.broadcast_to(part, (len(part), *counts)) for part in parts])
        return np.asarray(self.controller(points.T).T)

    def getSamplingTime(self) -> float:
        """Return Ts."""
        return self._mpc.dt


class explicitMPCctrl(_Controller):
    """`explicitMPCctrl(sys, Ts, constr, opts)`: the exact law, NaN where it is infeasible.

    It solves the problem at each point, and lists no regions.

    Args:
        sys: An `ltiSys`, or a state-space model.
        Ts: The sampling time.
        constr: The `constraints`, or `[]`.
        opts: A struct with N, Q and R, and perhaps Nu, P, K, O, constantInputAfterNu, ref (or
            xref), uref, tracking and trackvariable.

    Example:
        >>> sys = ltiSys(1, 1, 1, "ct").setMatrices("B", 1)
        >>> constr = constraints(1, 1, 1, 1).setConstraints("u", -1, 1)
        >>> ctrl = explicitMPCctrl(sys, 1, constr, {"N": 1, "Q": 1, "R": 1})
        >>> ctrl.eval([[1, 4]]).round(6)  # -x / 2, within the limits
        array([[-0.5, -1. ]])
    """

    controller: MPC
    """The core object."""

    def __init__(self, sys: Any, Ts: Any, constr: Any, opts: Any) -> None:
        dt = None if is_empty(Ts) else Ts
        self._sys, options = ltiSys.of(sys, dt), read_options(opts, OPTIONS, "opts")
        for name in REQUIRED:
            if options[name] is None:
                raise InputError(f"opts needs {name}")
        reference = given_once([options["ref"], options["xref"]], "ref, which xref also names,")
        sizes = self._sys.system.sizes
        track = _tracked(options, sizes["x"])
        self.controller = self._mpc = MPC(
            self._sys.system,
            *(options[name] for name in REQUIRED),
            P=options["P"],
            dt=dt,
            limits=() if is_empty(constr) else _limits(constr, sizes | {"r": len(track)}),
            track=track,
            reference=0.0 if reference is None else reference,
            input_reference=options["uref"],
            control_horizon=options["Nu"],
            K=options["K"],
            offset=options["O"],
            hold_input=flag(options["constantInputAfterNu"], "constantInputAfterNu"),
        )

    def __repr__(self) -> str:
        return f"explicitMPCctrl with N = {self._mpc.horizon}, Ts = {self._mpc.dt:g}"


class ApproxMPCctrl(_Controller, GeneratesCode):
    """`ApproxMPCctrl(ctrl, opts)`: an MPC law as a table over [x; p; d; ref].

    Outside its domain it reads the nearest edge, in generated code too. `generateC` writes
    `void control(float *x, float *u)` to controller.h and controller.c.

    Args:
        ctrl: The `explicitMPCctrl` to approximate.
        opts: A struct with `np`, the counts of intervals, or `P`, the knots; and perhaps `nsamples`
            (5) and a box as `domain`.

    Example:
        >>> sys = ltiSys(1, 1, 1, "ct").setMatrices("B", 1)
        >>> constr = constraints(1, 1, 1, 1).setConstraints("u", -1, 1)
        >>> exact = explicitMPCctrl(sys, 1, constr, {"N": 1, "Q": 1, "R": 1})
        >>> table = ApproxMPCctrl(exact, {"np": 4, "domain": {"xmin": -4, "xmax": 4}})
        >>> table.eval([[1, 4]]).round(3)
        array([[-0.5, -1. ]])
    """

    controller: TableController
    """The core object."""
    _c_names = ("controller", "control")
    # Scripts pass `range`, `useADC` and `useDAC`, which the toolbox's class ignores too.
    _c_options: ClassVar[Mapping[str, Any]] = {"range": None}
    _vhdl_options: ClassVar[Mapping[str, Any]] = {
        "defaultOutput": 0,
        **dict.fromkeys(["range", "useADC", "useDAC"]),
    }

    def __init__(self, ctrl: Any, opts: Any) -> None:
        if not isinstance(ctrl, explicitMPCctrl):
            raise InputError(f"ctrl must be an explicitMPCctrl, not {type(ctrl).__name__}")
        self._mpc, sys = ctrl.controller, ctrl._sys
        options = ApproximateOptions.of(opts, len(self._mpc.labels))
        axes, samples, domain = options
        if domain is not None and (np.count_nonzero(domain.rows, axis=1) > 1).any():
            raise InputError("A controller's domain must be a box. Put slanted limits in constr")
        table = approximate_mpc(self._mpc, axes, domain=options.box, samples=samples)
        states = sys.getStateNames()
        inputs = (
            *states,
            *sys.getParameterNames(),
            *default_names("d", self._mpc.sizes["d"]),
            *(f"{states[i]} reference" for i in self._mpc.track),
        )
        named = replace(table.function, input_names=inputs, output_names=tuple(sys.getInputNames()))
        self.controller = replace(table, function=named)

    @property
    def function(self) -> PWASFunction:
        """The core function."""
        return self.controller.function

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return self.controller.model_parts()

    def getFunction(self) -> pwasFunction:
        """Return the table."""
        return pwasFunction.of(self.controller)

    def plot(self, sec: Any = None, idx: Any = None, *, ax: Any = None) -> Any:
        """`plot([sec], [idx])` draws the plant's inputs `idx`, as a `pwasFunction` does."""
        return self.getFunction().plot(sec, idx, ax=ax)

    def _wrapper(self, outputs: int, options: dict[str, Any]) -> Wrapper:
        x, p, d, r = (self._mpc.sizes[signal] for signal in "xpdr")
        inputs = ports(x=x, p=p, d=d, xref=r)
        return Wrapper("controllerInterface", inputs, ports(u=outputs), self._mpc.dt)

    def __repr__(self) -> str:
        return str(self.controller)


def _tracked(options: dict[str, Any], states: int) -> tuple[int, ...]:
    """Return the states that follow a reference, from 0. By default, tracking takes all."""
    tracking, given = flag(options["tracking"], "tracking"), options["trackvariable"]
    if given is None:
        return tuple(range(states)) if tracking else ()
    if not tracking:
        raise InputError("opts has trackvariable, which means nothing unless tracking is true")
    return indices(given, states, "trackvariable", first=1)


def _limits(constr: Any, sizes: dict[str, int]) -> Any:
    """Return the core limits, if `constr` was made for signals of these sizes."""
    if not isinstance(constr, constraints):
        raise InputError(f"constr must come from constraints(...), not {type(constr).__name__}")
    limited = {signal for limit in constr.limits for signal in limit.signal}
    for signal in sorted(limited | {"x", "u"}):
        if constr.sizes[signal] != sizes[signal]:
            raise InputError(
                f"constr was made for {constr.sizes[signal]} entries of {signal}, but the system "
                f"and opts have {sizes[signal]}"
            )
    return constr.limits
