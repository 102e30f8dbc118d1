"""The toolbox's linear system, and its closed loop."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy

from mobydic.arguments import FloatArray, one_of, whole_number
from mobydic.control.mpc import LinearSystem, Trajectory, simulate
from mobydic.control.mpc.matrices import matrix
from mobydic.control.mpc.system import SHAPES
from mobydic.errors import InputError
from mobydic.matlab.options import MAX_SIGNALS, Value, default_names, is_empty, strings, text


class ltiSys(Value):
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

    system: LinearSystem
    """The core object."""

    def __init__(self, nx: Any, nu: Any, ny: Any, *rest: Any) -> None:
        given = list(map(text, rest))
        if given and isinstance(given[0], str):
            given = [0, 0, *given]
        np, nd, kind, *step = given if len(given) > 2 else (0, 0, None)
        if str(kind) not in ("ct", "dt") or len(step) != (kind == "dt") or any(map(is_empty, step)):
            raise InputError("Call ltiSys(nx, nu, ny, [np, nd], 'ct') or ltiSys(..., 'dt', Ts)")
        sizes = signal_sizes(x=nx, u=nu, y=ny, p=np, d=nd) | {"1": 1}
        zeros = {name: numpy.zeros([sizes[k] for k in shape]) for name, shape in SHAPES.items()}
        self.system = LinearSystem(**zeros, dt=step[0] if step else None)
        self._names = {k: list(default_names(k, sizes[k])) for k in "xuypd"}
        self._controller: Any = None

    @classmethod
    def of(cls, model: Any, Ts: Any = None) -> Self:
        """Wrap a `LinearSystem`, or a state-space model of python-control or SciPy."""
        if isinstance(model, cls):
            return model
        system = LinearSystem.of(model, Ts)
        return cls(*(system.sizes[k] for k in "xuypd"), "ct")._with(system=system)

    def setMatrices(self, name: Any, M: Any) -> Self:
        """Return a copy with one of A, B, C, D, Ex, Ey, Fx, Fy, Gx and Gy replaced."""
        key = one_of(text(name), SHAPES, "matrix")
        rows, columns = getattr(self.system, key).shape
        zero = (is_empty(M) and not rows * columns) or (numpy.isscalar(M) and M == 0)
        value = numpy.zeros((rows, columns)) if zero else matrix(M, rows, columns, key)
        changes: dict[str, Any] = {key: value}
        return self._with(system=replace(self.system, **changes))

    def getMatrices(self, name: Any = None) -> Any:
        """Return one matrix, or all as (A, B, C, D, Ex, Ey, Fx, Fy, Gx, Gy)."""
        if name is None:
            return tuple(map(self.getMatrices, SHAPES))
        return getattr(self.system, one_of(text(name), SHAPES, "matrix")).copy()

    def discretize(self, Ts: Any) -> Self:
        """Return the system in discrete time, by a zero-order hold."""
        return self._with(system=self.system.discretize(Ts))

    def setController(self, ctrl: Any) -> Self:
        """Return a copy in closed loop with an `explicitMPCctrl` or an `ApproxMPCctrl`."""
        if not hasattr(ctrl, "controller"):
            kind = type(ctrl).__name__
            raise InputError(f"ctrl must be an explicitMPCctrl or an ApproxMPCctrl, not {kind}")
        return self._with(_controller=ctrl.controller)

    def sim(self, T: Any, x0: Any, *signals: Any, **named: Any) -> dict[str, FloatArray]:
        """`sim(T, x0, [p, d], [ref])` gives `time`, `state`, `input` and `output`."""
        return _as_struct(self._run(T, x0, signals, named))

    def simplot(self, T: Any, x0: Any, *signals: Any, **named: Any) -> dict[str, FloatArray]:
        """Do as `sim` does, and draw the states and inputs."""
        from mobydic import plot

        run = self._run(T, x0, signals, named)
        plot.closed_loop({"closed loop": run}, names=self._names["x"] + self._names["u"])
        return _as_struct(run)

    def getSamplingTime(self) -> float:
        """Return Ts, or 0 in continuous time."""
        return self.system.dt or 0.0

    def setStateNames(self, names: Any) -> Self:
        """Return a copy with these names for x."""
        return self._named("x", names)

    def setInputNames(self, names: Any) -> Self:
        """Return a copy with these names for u."""
        return self._named("u", names)

    def setOutputNames(self, names: Any) -> Self:
        """Return a copy with these names for y."""
        return self._named("y", names)

    def setParameterNames(self, names: Any) -> Self:
        """Return a copy with these names for p."""
        return self._named("p", names)

    def getStateNames(self) -> list[str]:
        """Return the names of x."""
        return list(self._names["x"])

    def getInputNames(self) -> list[str]:
        """Return the names of u."""
        return list(self._names["u"])

    def getOutputNames(self) -> list[str]:
        """Return the names of y."""
        return list(self._names["y"])

    def getParameterNames(self) -> list[str]:
        """Return the names of p."""
        return list(self._names["p"])

    def __repr__(self) -> str:
        kind = f"Ts = {self.system.dt:g}" if self.system.dt else "continuous time"
        sizes = ", ".join(f"n{name} = {size}" for name, size in self.system.sizes.items())
        return f"ltiSys with {sizes}, {kind}"

    def _run(self, T: Any, x0: Any, signals: Sequence[Any], named: dict[str, Any]) -> Trajectory:
        if (controller := self._controller) is None:
            raise InputError("This system has no controller. Call sys = sys.setController(ctrl)")
        held = sorted_signals(getattr(controller, "mpc", controller).sizes, signals, named)
        p, d, reference = (held.get(name) for name in ("p", "d", "ref"))
        run = simulate(controller, x0, T, p=p, d=d, reference=reference, plant=self.system)
        if (infeasible := numpy.isnan(run.input[:, 0])).any():
            first = run.time[infeasible][0]
            warnings.warn(f"The controller has no input from time {first:g} on", stacklevel=3)
        return run

    def _named(self, signal: str, names: Any) -> Self:
        listed = list(strings(names, len(self._names[signal])))
        return self._with(_names=self._names | {signal: listed})


def signal_sizes(**counts: Any) -> dict[str, int]:
    """Return the checked length of each signal. `[]` is 0."""
    return {
        signal: whole_number(
            0 if is_empty(count) else count,
            f"n{signal}",
            least=int(signal in "xu"),
            most=MAX_SIGNALS,
        )
        for signal, count in counts.items()
    }


def sorted_signals(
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
            f"After the state, this controller takes {', '.join(needed) or 'nothing'}, but was "
            f"given {', '.join([f'{len(given)} by position', *found])}"
        )
    return found | dict(zip(missing, given, strict=True))


def _as_struct(run: Trajectory) -> dict[str, FloatArray]:
    return {name: getattr(run, name) for name in ("time", "state", "input", "output")}
