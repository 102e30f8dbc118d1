"""The toolbox's linear system, and its closed loop."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mobydic.arguments import FloatArray, number, one_of
from mobydic.control.embedded import EmbeddedSystem
from mobydic.control.mpc import LinearSystem, Trajectory, deltau, simulate
from mobydic.control.mpc.matrices import matrix, vector
from mobydic.control.mpc.observer import is_observable
from mobydic.control.mpc.simulation import ControlLoop
from mobydic.control.mpc.system import SHAPES
from mobydic.errors import InputError
from mobydic.matlab.accessors import HasSignals
from mobydic.matlab.mpc_constraints import constraints
from mobydic.matlab.options import (
    Value,
    default_names,
    fields,
    is_empty,
    is_struct,
    shaped_like,
    signal_sizes,
    text,
)
from mobydic.matlab.simulink import write_model

SUBSTEPS = 10  # rows from one instant to the next: enough to draw what a plant does in between
OPEN_LOOP_STEPS = 1000  # of a continuous plant that has nothing attached to give it instants


class HasLoop(Value):
    """A plant's controller and observer."""

    _plant: LinearSystem
    _controller: Any = None
    _observer: Any = None

    def setController(self, ctrl: Any) -> Self:
        """Return a copy with an `implicitMPCctrl`, an `explicitMPCctrl` or an `ApproxMPCctrl`."""
        if not hasattr(ctrl, "controller"):
            raise InputError(
                "ctrl must be an implicitMPCctrl, an explicitMPCctrl or an ApproxMPCctrl, not "
                f"{type(ctrl).__name__}"
            )
        return self._with(_controller=ctrl)._checked()

    def setObserver(self, obs: Any) -> Self:
        """Return a copy with a `kalmanPredictor` or a `kalmanFilter`."""
        if not hasattr(obs, "observer"):
            kind = type(obs).__name__
            raise InputError(f"obs must be a kalmanPredictor or a kalmanFilter, not {kind}")
        return self._with(_observer=obs)._checked()

    def getController(self) -> Any:
        """Return the controller, or None."""
        return self._controller

    def getObserver(self) -> Any:
        """Return the observer, or None."""
        return self._observer

    def hasController(self) -> bool:
        """Tell whether there is a controller."""
        return self._controller is not None

    def hasObserver(self) -> bool:
        """Tell whether there is an observer."""
        return self._observer is not None

    @property
    def _core_parts(self) -> tuple[Any, Any]:
        """The core objects of the controller and the observer, or None for each."""
        controller = self._controller.controller if self.hasController() else None
        observer = self._observer.observer if self.hasObserver() else None
        return controller, observer

    def _checked(self) -> Self:
        """Return the object itself, if the sizes and the periods of its parts agree."""
        ControlLoop.of(*self._core_parts, self._plant)
        return self


class ltiSys(HasLoop, HasSignals):
    """`ltiSys(nx, nu, ny, [np, nd], 'ct')` or `(..., 'dt', Ts)`. Every matrix starts as zero.

    x+ = A x + B u + Ex p + Fx d + Gx, and y = C x + D u + Ey p + Fy d + Gy.

    Args:
        nx: The number of states.
        nu: The number of inputs.
        ny: The number of outputs.
        *rest: The numbers of parameters and disturbances, if any; then 'ct' for continuous time, or
            'dt' and the sampling time.

    Example:
        >>> integrator = ltiSys(1, 1, 1, "ct").setMatrices("B", 2)
        >>> integrator.discretize(0.25).getMatrices("B")
        array([[0.5]])
    """

    def __init__(self, nx: Any, nu: Any, ny: Any, *rest: Any) -> None:
        parameters, disturbances, dt = _call_form(rest)
        sizes = signal_sizes(x=nx, u=nu, y=ny, p=parameters, d=disturbances) | {"1": 1}
        zeros = {name: np.zeros([sizes[k] for k in shape]) for name, shape in SHAPES.items()}
        self._plant = LinearSystem(**zeros, dt=dt)
        self._names = {k: default_names(k, sizes[k]) for k in "xuypd"}

    @property
    def system(self) -> LinearSystem:
        """The core object."""
        return self._plant

    @classmethod
    def of(cls, model: Any, Ts: Any = None) -> Self:
        """Wrap a `LinearSystem`, or a state-space model of python-control or SciPy."""
        if isinstance(model, cls):
            return model
        system = LinearSystem.of(model, Ts)
        return cls(*(system.sizes[k] for k in "xuypd"), "ct")._with(_plant=system)

    def setMatrices(self, name: Any, M: Any) -> Self:
        """Return a copy with one of A, B, C, D, Ex, Ey, Fx, Fy, Gx and Gy replaced."""
        key = one_of(text(name), SHAPES, "matrix")
        rows, columns = getattr(self.system, key).shape
        is_absent = is_empty(M) and 0 in (rows, columns)
        is_zero = np.isscalar(M) and M == 0  # a single 0 stands for a whole matrix
        value = np.zeros((rows, columns)) if is_absent or is_zero else matrix(M, rows, columns, key)
        changes: dict[str, Any] = {key: value}
        return self._with(_plant=replace(self.system, **changes))

    def getMatrices(self, name: Any = None) -> Any:
        """Return one matrix, or all as (A, B, C, D, Ex, Ey, Fx, Fy, Gx, Gy)."""
        if name is None:
            return tuple(map(self.getMatrices, SHAPES))
        return getattr(self.system, one_of(text(name), SHAPES, "matrix")).copy()

    def discretize(self, Ts: Any) -> Self:
        """Return the system in discrete time, by a zero-order hold."""
        return self._with(_plant=self.system.discretize(Ts))

    def deltau(self) -> Self:
        """Return the system with the state [x; u], whose input is the increment or rate of u."""
        states, inputs = self._names["x"], self._names["u"]
        names = {"x": states + inputs, "u": tuple(f"delta-{name}" for name in inputs)}
        return self.of(deltau(self.system))._with(_names=self._names | names)

    def evaluate(self, x: Any, u: Any, *signals: Any, **named: Any) -> FloatArray:
        """`evaluate(x, u, [p], [d])` gives dx/dt, or in discrete time the next state."""
        return shaped_like(x, self.system.state_map @ self._stacked(x, u, signals, named))

    def computeOutput(self, x: Any, u: Any, *signals: Any, **named: Any) -> FloatArray:
        """`computeOutput(x, u, [p], [d])` gives y."""
        return shaped_like(x, self.system.output_map @ self._stacked(x, u, signals, named))

    def isObservable(self) -> bool:
        """Tell whether the outputs reveal the state and a constant d."""
        return is_observable(self.system)

    def isContinuousTime(self) -> bool:
        """Tell whether the system is in continuous time."""
        return self.system.dt is None

    def isDiscreteTime(self) -> bool:
        """Tell whether the system is in discrete time."""
        return self.system.dt is not None

    def sim(self, T: Any, x0: Any, *signals: Any, **named: Any) -> dict[str, FloatArray]:
        """`sim(T, x0, [p, d], [ref], [opts])` gives `time`, `state`, `input` and `output`.

        An observer adds `est_state` and `est_output`, and starts at `xest0` and `dest0` of `opts`.
        With `opts`, the result also has `parameter`, `unmeasurable_input` and `ref`, and a
        continuous plant has rows between the instants. With no controller, u is 0.
        """
        return self._run(T, x0, signals, named)[0]

    def simplot(self, T: Any, x0: Any, *signals: Any, **named: Any) -> dict[str, FloatArray]:
        """Do as `sim` does, and draw the states, their estimates, the inputs and the limits.

        The limits are `constraints` of `opts`, or else the controller's. Soft ones are dashed.
        """
        from mobydic import plot

        result, run, options = self._run(T, x0, signals, named)
        constr = options.get("constraints")
        if is_empty(constr):
            constr = self._controller and self._controller.getInformation()["constr"]
        elif not isinstance(constr, constraints):
            raise InputError("constraints in opts must come from constraints(...)")
        label = "closed loop" if self._controller else "open loop"
        axes = plot.closed_loop({label: run}, names=self._names["x"] + self._names["u"])
        if not is_empty(constr):
            _draw_limits(axes, constr)
        return result

    def generateSimulinkModel(self, opts: Any = None, vhdlOpts: Any = None) -> dict[str, Any]:
        """Write FMI 2 units for Simulink's FMU block, and print that they are no Simulink model.

        plant.fmu is the plant. controller.fmu holds the controller with any observer, and
        observer.fmu an observer alone. `opts` has `folder`, and `simVHDL` to also write the VHDL,
        with the options `vhdlOpts`. The result has the `folder`, the `files` and a `note`.
        """
        parts = self._core_parts
        attached = EmbeddedSystem(*parts) if any(parts) else None
        return write_model(self.system, attached, opts, vhdlOpts)

    def getSamplingTime(self) -> float:
        """Return Ts, or 0 in continuous time."""
        return self.system.dt or 0.0

    def __repr__(self) -> str:
        kind = f"Ts = {self.system.dt:g}" if self.system.dt else "continuous time"
        sizes = ", ".join(f"n{name} = {size}" for name, size in self.system.sizes.items())
        return f"ltiSys with {sizes}, {kind}"

    def _stacked(self, x: Any, u: Any, signals: Sequence[Any], named: dict[str, Any]) -> FloatArray:
        """Return [x; u; p; d; 1]."""
        sizes = self.system.sizes
        given = {"x": x, "u": u} | named_signals(sizes | {"r": 0}, signals, named)
        return np.hstack([*(vector(given[k], sizes[k], k) for k in "xupd" if k in given), 1.0])

    def _run(
        self, T: Any, x0: Any, signals: Sequence[Any], named: dict[str, Any]
    ) -> tuple[dict[str, FloatArray], Trajectory, dict[str, Any]]:
        """Return the result of `sim`, the core's run, and the fields of `opts`."""
        opts = named.pop("opts", None)
        if signals and is_struct(signals[-1]):
            *signals, opts = signals
        # As in the toolbox, other fields pass. ODEsolver is among them, since each step is exact.
        options = fields(opts, "opts")
        controller, observer = self._core_parts
        plant, substeps = self._stepped_plant(T, between_instants=is_struct(opts))
        loop = ControlLoop.of(controller, observer, plant, substeps)
        held = named_signals(plant.sizes | {"r": loop.references}, signals, named)
        task = {"p": held.get("p"), "d": held.get("d"), "reference": held.get("ref")}
        z0 = self._first_estimate(options) if observer else None
        run = simulate(
            controller, x0, T, plant=plant, observer=observer, z0=z0, substeps=substeps, **task
        )
        if (infeasible := np.isnan(run.input[:, 0])).any():
            first = run.time[infeasible][0]
            warnings.warn(f"The controller has no input from time {first:g} on", stacklevel=3)
        result = {name: getattr(run, name) for name in ("time", "state", "input", "output")}
        if observer:
            result |= {"est_state": run.estimate, "est_output": run.estimated_output}
        if is_struct(opts):
            given = loop.signals(T, None, **task)
            instants = np.arange(len(run.time)) // loop.substeps
            names = {"parameter": "p", "unmeasurable_input": "d", "ref": "reference"}
            result |= {name: given[signal][instants] for name, signal in names.items()}
        return result, run, options

    def _stepped_plant(self, T: Any, between_instants: bool) -> tuple[LinearSystem, int]:
        """Return the plant to simulate for a time T, and its rows from one instant to the next."""
        if self.isDiscreteTime():
            return self.system, 1
        if self.hasController() or self.hasObserver():
            return self.system, SUBSTEPS if between_instants else 1
        step = number(T, "The duration", least=0) / OPEN_LOOP_STEPS
        return self.system.discretize(step or 1), 1  # a run of no length may have any step

    def _first_estimate(self, options: dict[str, Any]) -> FloatArray:
        """Return [xest0; dest0], with zeros for one that is not given."""
        parts = []
        for signal in "xd":
            name = f"{signal}est0"
            given = options.get(name)
            parts.append(vector(0.0 if is_empty(given) else given, self._sizes[signal], name))
        return np.concatenate(parts)


def _call_form(rest: Sequence[Any]) -> tuple[Any, Any, Any]:
    """Return np, nd and Ts from the last arguments of `ltiSys`. Ts is None in continuous time."""
    given = list(map(text, rest))
    if given and isinstance(given[0], str):
        given = [0, 0, *given]
    match given:
        case [parameters, disturbances, str("ct")]:
            return parameters, disturbances, None
        case [parameters, disturbances, str("dt"), step] if not is_empty(step):
            return parameters, disturbances, step
    raise InputError("Call ltiSys(nx, nu, ny, [np, nd], 'ct') or ltiSys(..., 'dt', Ts)")


def named_signals(
    sizes: Mapping[str, int], signals: Sequence[Any], named: Mapping[str, Any]
) -> dict[str, Any]:
    """Name the arguments `[p, d], [ref]`. Those that a problem lacks are `[]`, or left out."""
    needed = [name for name in ("p", "d", "ref") if sizes[name[0]]]
    found = {
        one_of(k, ("p", "d", "ref"), "argument"): v for k, v in named.items() if not is_empty(v)
    }
    given = [signal for signal in signals if not is_empty(signal)]
    missing = [name for name in needed if name not in found]
    if len(given) != len(missing) or not set(found) <= set(needed):
        raise InputError(
            f"After the state, this call takes {', '.join(needed) or 'nothing'}, but was "
            f"given {', '.join([f'{len(given)} by position', *found])}"
        )
    return found | dict(zip(missing, given, strict=True))


def _draw_limits(axes: Any, constr: constraints) -> None:
    """Draw each limit on one state or one input as a level line in its panel.

    The limits of each step are H [x; u; ...] <= K. A row with one entry h has the level K / h.
    """
    for kind, style in (("hard", "-"), ("soft", "--")):
        levels = set()
        for H, K in zip(*constr.getAllConstraints(kind), strict=True):
            alone = np.count_nonzero(H, axis=1) == 1
            entries = np.argmax(H[alone] != 0, axis=1)
            levels |= set(zip(entries, K[alone] / H[alone].sum(axis=1), strict=True))
        for entry, level in sorted(levels):
            if entry < min(len(axes), constr.sizes["x"] + constr.sizes["u"]):
                axes[entry].axhline(level, color="C3", linestyle=style, linewidth=1)
