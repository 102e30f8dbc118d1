"""The toolbox's MPC controllers: the exact laws, and their PWAS approximation."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np

from mobydic.arguments import FloatArray, flag
from mobydic.control.embedded import EmbeddedSystem
from mobydic.control.embedded.c_code import LawCode
from mobydic.control.mpc import MPC, IncrementalController, TableController, approximate_mpc
from mobydic.control.mpc.increments import input_limits, problem_of
from mobydic.control.mpc.matrices import vector
from mobydic.errors import InputError
from mobydic.export.rendering import render
from mobydic.matlab.accessors import HasSignals
from mobydic.matlab.approximating import ApproximateOptions, box_rows
from mobydic.matlab.codegen import GeneratesCode, Wrapper, ports
from mobydic.matlab.drawing import plot_samples
from mobydic.matlab.embedded_codegen import (
    C_OPTIONS,
    CONVERTER_OPTIONS,
    GeneratesEmbeddedCode,
    write_module,
)
from mobydic.matlab.functions import pwasFunction
from mobydic.matlab.mpc_options import checked_options, stated_problem, tracked_indices
from mobydic.matlab.options import (
    as_columns,
    fields,
    is_empty,
    is_struct,
    output_indices,
)
from mobydic.matlab.systems import ltiSys, named_signals
from mobydic.matlab.unported import REGION_METHODS, REGIONS, not_ported
from mobydic.simplicial import ComposedFunction, ModelParts
from mobydic.simplicial.composed import AnyFunction

INTERFACE = "controllerInterface"  # the name of the C module or the entity around a law


class _Controller(HasSignals):
    """What the exact laws and their table share."""

    controller: Any
    """The core object."""
    _mpc: MPC
    """The problem as it was stated: on the plant's own state, even if the law takes increments."""
    _information: dict[str, Any]
    """What `getInformation` returns."""

    def eval(self, x: Any, *signals: Any, **named: Any) -> FloatArray:
        """`eval(x, [p, d], [ref])` takes columns, of which one may serve all, and gives nu x N."""
        sizes = self._mpc.sizes
        given = {"x": x} | named_signals(sizes, signals, named)
        names = [name for name in ("x", "p", "d", "ref") if name in given]
        parts = [as_columns(given[name], sizes[name[0]], name) for name in names]
        try:
            (count,) = np.broadcast_shapes(*(part.shape[1] for part in parts))
        except ValueError:
            message = f"{', '.join(names)} must each have one column, or equally many"
            raise InputError(message) from None
        points = np.vstack([np.broadcast_to(part, (len(part), count)) for part in parts])
        return self._on_rows(points.T).T

    def getSamplingTime(self) -> float:
        """Return Ts."""
        return self._mpc.dt

    def isTracking(self) -> bool:
        """Tell whether the controller follows a run-time reference."""
        return bool(self._mpc.sizes["r"])

    def getTrackingVariable(self) -> list[int]:
        """Return the states or outputs that follow that reference, counting from 1."""
        return [k + 1 for k in self._tracked]

    def getReference(self) -> FloatArray:
        """Return the fixed reference of the states or the outputs."""
        options = self._information["options"]
        return vector(options["ref"], len(self._controlled_names), "ref").copy()

    def getControlVariable(self) -> str:
        """Return what the cost weighs: 'state' or 'output'."""
        return str(self._information["options"]["ctrlvariable"])

    def getNumberOfDimensions(self) -> int:
        """Return the length of [x; p; d; ref]."""
        return len(self._mpc.labels)

    def getDomain(self) -> tuple[FloatArray, FloatArray]:
        """Return Hd and Kd, where `Hd @ [x; p; d; ref] <= Kd` is the box that holds the law."""
        return box_rows(self._box)

    def getInformation(self) -> dict[str, Any]:
        """Return `sys`, `constr`, and the `options` with their defaults filled in."""
        return self._information | {"options": deepcopy(self._information["options"])}

    @property
    def _box(self) -> FloatArray:
        """The least and the greatest [x; p; d; ref] at which the law is defined."""
        return self._mpc.domain

    @property
    def _controlled_names(self) -> tuple[str, ...]:
        """The names of what the cost weighs: the states or the outputs."""
        return self._names["x" if self.getControlVariable() == "state" else "y"]

    @property
    def _tracked(self) -> tuple[int, ...]:
        return tracked_indices(self._information["options"], len(self._controlled_names))

    @property
    def _argument_names(self) -> tuple[str, ...]:
        """The names of [x; p; d; ref]."""
        references = (f"{self._controlled_names[k]} reference" for k in self._tracked)
        return (*self._names["x"], *self._names["p"], *self._names["d"], *references)

    def _on_rows(self, points: FloatArray) -> FloatArray:
        """Return a row of inputs for each row [x, p, d, ref]."""
        return np.asarray(self.controller(points))


class _ExactController(_Controller, GeneratesEmbeddedCode):
    """A controller that solves its problem at each point."""

    _code_name = INTERFACE

    def __init__(self, sys: Any, Ts: Any, constr: Any, opts: Any) -> None:
        dt = None if is_empty(Ts) else Ts
        plant, options = ltiSys.of(sys, dt), checked_options(opts)
        self._names = plant._names
        self._information = {"sys": plant, "constr": constr, "options": options}
        self.controller = self._mpc = stated_problem(plant.system, dt, constr, options)

    def __repr__(self) -> str:
        return f"{type(self).__name__} with N = {self._mpc.horizon}, Ts = {self._mpc.dt:g}"

    @property
    def _core_parts(self) -> tuple[Any, None]:
        return self.controller, None

    def _with_extras(
        self, law: LawCode | None, system: EmbeddedSystem, dtype: str
    ) -> LawCode | None:
        """Add controller.h and controller.c, for `void control(float *x, float *u)`."""
        if law is None:
            return None
        facts = {"name": INTERFACE, "flow": system, "T": dtype}
        texts = {f"controller.{end}": render(f"embedded/toolbox.{end}", **facts) for end in "hc"}
        return law._replace(sources={**texts, **law.sources})


class implicitMPCctrl(_ExactController):
    """`implicitMPCctrl(sys, Ts, constr, opts)`: the exact law, clipped to its limits at step 0.

    When tracking, R weighs the input's increments, so it leaves no offset. It then remembers its
    last input: `eval` of one point moves that on, and `eval` of several leaves it. `sim` always
    starts afresh, from the input nearest 0 within the limits.

    Args:
        sys: An `ltiSys`, or a state-space model.
        Ts: The sampling time.
        constr: The `constraints`, or `[]`.
        opts: As for `explicitMPCctrl`.

    Example:
        >>> sys = ltiSys(1, 1, 1, "dt", 1).setMatrices("B", 1)  # x+ = u
        >>> ctrl = implicitMPCctrl(sys, 1, [], {"N": 1, "Q": 1, "R": 1, "tracking": True})
        >>> [ctrl.eval(0, 8).round(6).item() for _ in range(3)]  # halfway from the last u to 8
        [4.0, 6.0, 7.0]
    """

    controller: MPC | IncrementalController
    """The core object."""

    def __init__(self, sys: Any, Ts: Any, constr: Any, opts: Any) -> None:
        super().__init__(sys, Ts, constr, opts)
        self._input_limits = input_limits(self._mpc)
        self._last_input = np.clip(0.0, *self._input_limits)
        if self.isTracking():
            self.controller = IncrementalController.of(self._mpc)
            if np.any(self._information["options"]["uref"]):
                warnings.warn("When tracking, R weighs increments: uref is not used", stacklevel=2)

    @property
    def _box(self) -> FloatArray:
        if isinstance(self.controller, MPC):
            return self.controller.domain
        states, inputs = self._mpc.system.B.shape
        last_input = slice(states, states + inputs)  # which the law reads, and `eval` does not
        return np.delete(problem_of(self.controller).domain, last_input, axis=1)

    def _on_rows(self, points: FloatArray) -> FloatArray:
        if isinstance(self.controller, MPC):
            return np.asarray(np.clip(self.controller(points), *self._input_limits))
        last, states = np.tile(self._last_input, (len(points), 1)), self._mpc.sizes["x"]
        increments = self.controller.law(np.hstack([points[:, :states], last, points[:, states:]]))
        inputs = np.clip(last + increments, *self._input_limits)
        if len(inputs) == 1 and np.isfinite(inputs).all():
            self._last_input = inputs[0].copy()
        return np.asarray(inputs)


class explicitMPCctrl(_ExactController):
    """`explicitMPCctrl(sys, Ts, constr, opts)`: the exact law, NaN where it is infeasible.

    It solves the problem at each point, and lists no regions.

    Args:
        sys: An `ltiSys`, or a state-space model.
        Ts: The sampling time.
        constr: The `constraints`, or `[]`.
        opts: A struct with N, Q and R, and perhaps Nu, P, K, O, constantInputAfterNu, ref (or
            xref), uref, tracking, trackvariable, ctrlvariable, rho and norm (2).

    Example:
        >>> from mobydic.matlab import constraints, ltiSys
        >>> sys = ltiSys(1, 1, 1, "ct").setMatrices("B", 1)
        >>> constr = constraints(1, 1, 1, 1).setConstraints("u", -1, 1)
        >>> ctrl = explicitMPCctrl(sys, 1, constr, {"N": 1, "Q": 1, "R": 1})
        >>> ctrl.eval([[1, 4]]).round(6)  # -x / 2, within the limits
        array([[-0.5, -1. ]])
    """

    controller: MPC
    """The core object."""

    def plot(self, sec: Any = None, idx: Any = None, *, ax: Any = None) -> Any:
        """`plot([sec], [idx])` draws the plant's inputs `idx`, from samples of the law."""
        names = self._argument_names, self._names["u"]
        return plot_samples(self._on_rows, self._box, names, sec, idx, ax)


for _name in REGION_METHODS:
    setattr(explicitMPCctrl, _name, not_ported(f"explicitMPCctrl.{_name}", REGIONS))


class _ControlLaw(pwasFunction):
    """A controller's law as a `pwasFunction`. Its weights are the law's values at the vertices.

    It evaluates, plots, saves and generates the whole law. `setWeights` gives a plain table.
    """

    _law: ComposedFunction

    @classmethod
    def of(cls, function: Any) -> Self:
        """Wrap a controller on a given grid."""
        law = function.function
        return super().of(law.at_vertices())._with(_law=law, max_error=function.max_error)

    def eval(self, X: Any, idx: Any = None) -> FloatArray:
        """Return outputs x N values for n x N points, and NaN outside the domain."""
        points = as_columns(X, self._law.inputs, "X").T
        is_outside = self.function.basis.beyond(points).any(axis=1)
        values = np.where(is_outside, np.nan, self._law(points).T)
        return values if is_empty(idx) else values[output_indices(idx, len(values))]

    def setWeights(self, w: Any) -> Any:
        """Return a plain table on the same grid, with these weights."""
        return pwasFunction.of(self.function).setWeights(w)

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self._named, max_error=self.max_error)

    @property
    def _named(self) -> Any:
        """The whole law, under the names that the setters have given the table."""
        names = self.function.input_names, self.function.output_names
        return replace(self._law, input_names=names[0], output_names=names[1])


class ApproxMPCctrl(_Controller, GeneratesCode):
    """`ApproxMPCctrl(ctrl, opts)`: an MPC law on a grid over [x; p; d; ref], within its limits.

    Outside its domain it reads the nearest edge, in generated code too. `generateC` writes
    `void control(float *x, float *u)` to controller.h and controller.c.

    Args:
        ctrl: The `explicitMPCctrl` to approximate.
        opts: A struct with `np`, the counts of intervals, or `P`, the knots; and perhaps `nsamples`
            (5) and a box as `domain`.

    Example:
        >>> from mobydic.matlab import constraints, ltiSys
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
        self._mpc, self._names, self._information = ctrl._mpc, ctrl._names, ctrl._information
        options = ApproximateOptions.of(opts, len(self._mpc.labels))
        if options.has_slanted_domain:
            raise InputError("A controller's domain must be a box. Put slanted limits in constr")
        table = approximate_mpc(
            self._mpc, options.axes, domain=options.box, samples=options.samples
        )
        inputs, outputs = self._argument_names, self._names["u"]
        named = replace(table.function, input_names=inputs, output_names=outputs)
        self.controller = replace(table, function=named)

    @property
    def function(self) -> AnyFunction:
        """The core function."""
        return self.controller.function

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return self.controller.model_parts()

    def getFunction(self) -> pwasFunction:
        """Return the whole law as a function."""
        return _ControlLaw.of(self.controller)

    def plot(self, sec: Any = None, idx: Any = None, *, ax: Any = None) -> Any:
        """`plot([sec], [idx])` draws the plant's inputs `idx`, as a `pwasFunction` does."""
        return self.getFunction().plot(sec, idx, ax=ax)

    def plotPartition(self, *, ax: Any = None) -> Any:
        """Draw the simplices of `getFunction`, and return the axes."""
        return self.getFunction().plotPartition(ax=ax)

    def getNumberOfRegions(self) -> int:
        """Return the number of simplices."""
        return self.getFunction().getNumberOfSimplices()

    def generateC(self, idx: Any = None, opts: Any = None) -> dict[str, Any]:
        """Write `void control(float *x, float *u)` to controller.h and controller.c.

        The options and the result are a function's. With `generate_main` or a converter's option,
        such as `inputResolution`, main.c is a loop around converters as for an `embeddedSystem`.
        The result then has the report on that as `module`.
        """
        if opts is None and is_struct(idx):
            idx, opts = None, idx
        own = {key: value for key, value in fields(opts, "opts").items() if not is_empty(value)}
        loop = {key: own.pop(key) for key in [*CONVERTER_OPTIONS, "generate_main"] if key in own}
        if not loop:
            return super().generateC(idx, own)
        wants_main = flag(loop.get("generate_main", own.get("generateMain", 1)), "generate_main")
        own["generateMain"] = 0  # the function's own main.c would run test vectors
        if not wants_main:
            return super().generateC(idx, own)
        if not is_empty(idx):
            raise InputError("The main loop drives every input of the plant, so it takes no idx")
        return self._c_with_main_loop(own, loop)

    def _c_with_main_loop(self, own: dict[str, Any], loop: dict[str, Any]) -> dict[str, Any]:
        """Write the law under a function's options `own`, in a module with the options `loop`."""
        # The law is drafted elsewhere, so that a refusal of the module leaves no files behind.
        with TemporaryDirectory() as scratch:
            result = super().generateC(own | {"folder": scratch})
            table = result["report"]
            sources = {path.name: path.read_text("utf-8") for path in table.files}
        law = LawCode("controller.h", "control", sources, table.rounding_error, table)
        options = CONVERTER_OPTIONS | C_OPTIONS | loop | {"dtype": table.dtype}
        system = EmbeddedSystem(self.controller)
        module = write_module(system, INTERFACE, law, options | {"folder": own.get("folder")})
        written = module["report"]
        return result | {"folder": module["folder"], "report": written.law, "module": written}

    @property
    def _box(self) -> FloatArray:
        return self.function.domain

    def _wrapper(self, outputs: int, options: dict[str, Any]) -> Wrapper:
        x, p, d, r = (self._mpc.sizes[signal] for signal in "xpdr")
        inputs = ports(x=x, p=p, d=d, xref=r)
        return Wrapper(INTERFACE, inputs, ports(u=outputs), self._mpc.dt)

    def __repr__(self) -> str:
        return str(self.controller)
