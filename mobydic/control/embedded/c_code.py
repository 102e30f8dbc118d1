"""An embedded system as C99: a state struct, a step function, and a main loop around converters."""

import ctypes
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, flag, positive, whole_number
from mobydic.control.embedded import exporting
from mobydic.control.embedded.accuracy import loop_errors
from mobydic.control.embedded.dataflow import AffineStage, Dataflow
from mobydic.control.embedded.exporting import Converters, EmbeddedReport, Tick
from mobydic.control.embedded.online_solver import MAX_ITERATIONS, PENALTY, OnlineSolver
from mobydic.control.mpc import MPC, Trajectory
from mobydic.control.mpc.increments import law_of
from mobydic.control.mpc.matrices import matrix
from mobydic.errors import InputError
from mobydic.export import c_code as table_code
from mobydic.export.c_types import REALS, type_named
from mobydic.export.floating_point import Real, rounded_inward
from mobydic.export.names import checked_name
from mobydic.export.rendering import c_number, render
from mobydic.export.verification import build_library
from mobydic.export.vhdl_code import DEFAULT_BITS
from mobydic.writing import Folder, write_files, write_generated

MAX_CONVERTER_BITS = {"float": 24, "double": 31}  # whose codes both the type and int32_t hold


class LawCode(NamedTuple):
    """The C of a law, which is called as `entry(point, move)`."""

    header: str
    entry: str
    sources: Mapping[str, str]
    error: FloatArray
    """Each move's distance from Python's."""
    report: Any = None
    """The report on a table. None stands for an online solver, which returns a status."""


@dataclass(frozen=True, eq=False)
class CEmbeddedReport(EmbeddedReport):
    """What an `EmbeddedSystem`'s `export_c` returns. Print it for a summary.

    `state_error` and `output_error` are for physical values, as `name_step` takes them.
    """

    dtype: str
    """The C type of the physical values."""
    errors_with_codes: tuple[FloatArray, FloatArray] | None
    """The two bounds for `name_step_codes`, where the converters round too."""

    def run(self, inputs: ArrayLike, *, codes: bool = False) -> FloatArray:
        """Compile the files with gcc, and return the outputs for a row of inputs at each tick.

        With `codes`, the values pass through the converters' codes on their way in and out.
        """
        rows = matrix(inputs, None, len(self.system.start["inputs"]), "inputs")
        with self._compiled(codes) as tick:
            return np.array([tick(row) for row in rows])

    def simulate(
        self, x0: ArrayLike, duration: float | None = None, *, codes: bool = False, **task: Any
    ) -> Trajectory:
        """Compile the files with gcc, and run them in closed loop with the plant.

        `task` holds `steps`, `p`, `d`, `reference` and `plant`, as for `simulate`.
        """
        with self._compiled(codes) as tick:
            return self._in_loop(tick, x0, duration, **task)

    @contextmanager
    def _compiled(self, codes: bool) -> Iterator[Tick]:
        """Build the files, less the main loop, as a library, and yield a tick that calls it."""
        converters = self.converters if flag(codes, "codes") else None
        if codes and converters is None:
            raise InputError("This code has no converters, since it was exported with bits=None")
        kind = np.int32 if converters else REALS[self.dtype]
        harness = render("embedded/run.c", name=self.name, T=self.dtype, codes=codes)
        home = self.files[0].parent
        mains = "main.c", f"{self.name}_main.c"
        sources = [path for path in self.files if path.suffix == ".c" and path.name not in mains]
        # Windows cannot delete a library that is loaded.
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            sources += write_files(scratch, {"run.c": harness})
            built = build_library(sources, Path(scratch, "run.so"), "-O1", "-iquote", home)
            step = ctypes.CDLL(str(built)).mobydic_tick

            def tick(values: FloatArray) -> FloatArray:
                given = converters.inputs.encode(values) if converters else values
                with np.errstate(over="ignore"):
                    inputs = given.astype(kind)
                outputs = np.zeros(len(self.system.start["outputs"]), kind)
                step(inputs.ctypes, outputs.ctypes)
                return converters.outputs.decode(outputs) if converters else outputs.astype(float)

            yield tick


def export_c(
    flow: Dataflow,
    folder: Folder,
    name: str = exporting.DEFAULT_NAME,
    dtype: Any = "float",
    *,
    bits: int | None = DEFAULT_BITS,
    main: bool = True,
    max_iterations: int = MAX_ITERATIONS,
    penalty: float = PENALTY,
    **words: Any,
) -> CEmbeddedReport:
    """Write `name_init`, `name_step` and `name_step_codes` to name.h and name.c, beside the law.

    A table's law is its own export, as name_law.c. An exact law is solved online by OSQP.

    Args:
        folder: Where the files go. It is made if it is missing.
        name: An identifier that is no keyword or library name.
        dtype: "float" or "double".
        bits: The width of the converters' codes. None leaves out the codes and the main loop.
        main: Whether to write name_main.c, a loop around a timer and the converters.
        max_iterations: The most iterations that OSQP takes in a call.
        penalty: The first value of OSQP's rho.
        **words: `signed`, `output_bits`, `output_signed`, `input_codes` and `output_codes`, as in
            `mobydic.export_vhdl`.
    """
    name, dtype = checked_name(name, "C"), real_type(dtype)
    if bits is None and words:
        raise InputError(f"{min(words)} is about the converters, which bits=None leaves out")
    converters = None if bits is None else Converters.of(flow, bits, **words)
    law = law_code(flow, f"{name}_law", dtype, max_iterations, penalty)
    main_file = f"{name}_main.c" if flag(main, "main") and converters else None
    return write_c(flow, folder, name, dtype, law, converters, main_file)


def real_type(dtype: Any) -> str:
    """Return "float" or "double"."""
    if (kind := type_named(dtype)) not in REALS:
        raise InputError(f"An embedded system's C is in float or double, not {kind}")
    return kind


def law_code(
    flow: Dataflow, name: str, dtype: str, max_iterations: Any, penalty: Any
) -> LawCode | None:
    """Return the C of the system's law, if it has one."""
    if flow.controller is None:
        return None
    law, name = law_of(flow.controller), checked_name(name, "C")
    if isinstance(law, MPC):
        most = whole_number(max_iterations, "The limit of iterations", least=1, most=2**31 - 1)
        solver = OnlineSolver(law, name, REALS[dtype], most, positive(penalty, "The penalty"))
        return LawCode(f"{name}.h", name, solver.sources(dtype), solver.error(flow.box("point")))
    report, sources = exporting.drafted(table_code.export_c, law, name=name, dtype=dtype)
    return LawCode(f"{name}.h", name, sources, report.rounding_error, report)


def write_c(
    flow: Dataflow,
    folder: Folder,
    name: str,
    dtype: str,
    law: LawCode | None,
    converters: Converters | None,
    main_file: str | None,
) -> CEmbeddedReport:
    """Write the module around a law's C, and that too."""
    real, is_online = REALS[dtype], law is not None and law.report is None
    errors = _rounding_errors(flow, real) | ({"move": law.error} if law else {})
    plain, with_codes = loop_errors(flow, errors), None
    lines = [
        exporting.title(flow, "an MPC law, solved online," if is_online else "a table's law"),
        *exporting.port_lines(flow, converters),
        exporting.error_line(plain, flow, f"In {dtype},"),
    ]
    facts: dict[str, Any] = {"name": name, "NAME": name.upper(), "T": dtype, "real": real}
    if converters:
        if max(side.word.bits for side in converters) > MAX_CONVERTER_BITS[dtype]:
            raise InputError(
                f"In {dtype}, a converter has at most {MAX_CONVERTER_BITS[dtype]} bits"
            )
        rounded = {side: errors[side] + more for side, more in converters.errors.items()}
        with_codes = loop_errors(flow, errors | rounded)
        lines.append(exporting.error_line(with_codes, flow, "With codes,"))
        facts["output_codes"] = exporting.codes_within(converters.outputs, flow.output_limits)
    if law and is_online:
        found = ", ".join(f"{error:.2g}" for error in law.error)
        lines.append(f"That allows {found} for the solver, whose error is sampled and not bounded")
    start = {key: values for key, values in flow.start.items() if key != "inputs"}
    for key in start.keys() & {"applied", "memory", "outputs"}:
        start[key] = np.clip(start[key], *rounded_inward(flow.output_limits, real))
    control, every_tick = ([_statements(stage, real) for stage in part] for part in flow.stages)
    facts |= {"flow": flow, "law": law, "is_online": is_online, "converters": converters}
    facts |= {"lines": lines, "start": start, "control": control, "every_tick": every_tick}
    texts = {f"{name}.{end}": render(f"embedded/module.{end}", **facts) for end in "hc"}
    if main_file:
        texts[main_file] = render("embedded/main.c", file=main_file, **facts)
    files = write_generated(folder, {**texts, **(law.sources if law else {})})
    table = exporting.moved(law.report, files[0].parent) if law and law.report else None
    return CEmbeddedReport(name, files, flow, converters, table, *plain, lines, dtype, with_codes)


def _statements(stage: AffineStage, real: Real) -> dict[str, Any]:
    """Return a stage's target, and for each of its entries a sum in C and the limits on it."""
    rows = []
    with np.errstate(over="ignore"):
        numbers = np.column_stack([*stage.terms.values(), stage.constant]).astype(real)
    if not np.isfinite(numbers).all():
        raise InputError("A factor of the observer or the law is too large for float: use double")
    for k, (constant, limits) in enumerate(zip(stage.constant, stage.limits.T, strict=True)):
        terms = [c_number(real(constant))] if real(constant) else []
        for register, index, factors in stage.columns():
            operand = f"{'' if register == 'inputs' else 'state->'}{register}[{index}]"
            if factor := real(factors[k]):
                terms.append(operand if factor == 1 else f"{c_number(factor)} * {operand}")
        ends = [c_number(end) if np.isfinite(end) else None for end in rounded_inward(limits, real)]
        rows.append((terms or [c_number(real(0))], *ends))
    return {"target": stage.target, "rows": rows}


def _rounding_errors(flow: Dataflow, real: Real) -> dict[str, FloatArray]:
    """Bound the error of writing each register, for signals within their ranges.

    A sum of n products, with rounded factors, is within (n + 1) eps / 2 of its terms' total size.
    """
    unit = np.finfo(real).eps / 2
    sizes = {name: np.abs(flow.box(name)).max(axis=0) for name in flow.signals}
    sizes["move"] = 2 * sizes["outputs"]  # an increment can cross the whole range
    errors = {"inputs": unit * sizes["inputs"]}
    for stage in [*flow.stages[0], *flow.stages[1]]:
        total, count = np.abs(stage.constant), np.ones(len(stage.constant))
        for register, index, factors in stage.columns():
            total = total + np.abs(factors) * np.where(factors == 0, 0, sizes[register][index])
            count += factors != 0
        errors[stage.target] = (count + 1) * unit * total
    return errors
