"""Export to C99."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import one_of
from mobydic.errors import InputError
from mobydic.export import c_types
from mobydic.export.a2l import a2l_fragment
from mobydic.export.compact import CompactFixedPoint, stored_bits
from mobydic.export.composed_fixed import ComposedFixed
from mobydic.export.composed_numbers import ComposedFloat, layout_of
from mobydic.export.enums import enums_of
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.names import checked_name
from mobydic.export.rendering import render
from mobydic.export.report import Description, Report
from mobydic.export.verification import (
    SHIPPED,
    Verification,
    VerificationError,
    expected_values,
    measure_codes,
    run_c,
    trial_codes,
    trial_points,
)
from mobydic.progress import working
from mobydic.simplicial import ModelParts
from mobydic.simplicial.model import (
    ModelLike,
    own_export,
    parts_of,
    stateful_of,
)
from mobydic.writing import Folder, write_generated

TRIALS = 20_000  # the points that `verify` runs
SECTION_NAME = re.compile(r"[A-Za-z_.][A-Za-z0-9_.]*")


@dataclass(frozen=True)
class Interface:
    """How C code is called: `void entry(const T *x, T *output)`, in `stem`.h and `stem`.c."""

    stem: str
    entry: str
    test_file: str | None
    """The name of the self-test's file, or None to write none."""
    test_has_main: bool = False
    """If false, the test has a `main` only under a macro, so that any program can link it."""
    output: str = "y"
    """The name of the output argument."""
    const_input: bool = True
    """Whether x is declared `const`."""
    macros: Mapping[str, int] = field(default_factory=dict)
    """Further constants for the header to define."""
    section: str | None = None
    """The linker section of rewritable weights."""


@dataclass(frozen=True, eq=False)
class CReport(Report):
    """What `export_c` returns for a table.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> report = mobydic.export_c(f, "code")
        >>> report.dtype, report.operations["weights read"]
        ('float', 2)
    """

    dtype: str
    """The C type of the inputs and outputs."""
    operations: dict[str, int]
    """The reads, multiplications, divisions and search steps of one call."""
    interface: Interface = field(repr=False)
    """How the code is called."""

    def run(self, inputs: ArrayLike, *, sanitize: bool = False) -> NDArray[Any]:
        """Compile the files as they now are with gcc, and return the outputs for rows of inputs.

        In fixed point, both are codes.
        """
        function, kind = self.numbers.layout.function, c_types.signal_type(self.numbers)
        is_array = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fiu"
        rows, shape = (self.numbers.layout.of_codes if is_array else function).as_points(inputs)
        with np.errstate(over="ignore"):
            rows = (self.model.x.checked(rows) if self.model else rows).astype(kind)
        main = render("c/run.c", **_facts(self.numbers, self.interface))
        outputs = run_c(main, [self.files[1]], {"inputs": rows.tobytes()}, sanitize)
        results = np.frombuffer(outputs, kind).copy()
        return results.reshape(shape + function.value_shape)

    @working("Verifying")
    def verify(self, X: ArrayLike | None = None, *, sanitize: bool = False) -> Verification:
        """Compile and run the files with gcc, and raise a VerificationError if any result is off.

        Fixed point must equal the model, and floating point be within `rounding_error` of Python.
        X holds physical points; the default covers the domain, its edges and the outside.
        """
        numbers, function = self.numbers, self.numbers.layout.function
        if isinstance(numbers, FixedPoint):
            codes = trial_codes(numbers, TRIALS, X)
            results = self.run(codes, sanitize=sanitize).reshape(len(codes), -1)
            _require_close(codes, results, numbers(codes).reshape(results.shape), 0)
            return measure_codes(numbers, codes, results)
        points = trial_points(numbers, TRIALS, X)
        results = self.run(points, sanitize=sanitize).reshape(len(points), -1)
        expected, allowed = expected_values(numbers, points)
        _require_close(points, results, expected, allowed)
        inside = ~function.beyond(points).any(axis=1)
        errors = np.fmax.reduce(np.abs(results[inside] - expected[inside]), initial=0)
        return Verification(len(points), errors)

    def __str__(self) -> str:
        counts = ", ".join(f"{step} {count}" for step, count in self.operations.items() if count)
        return self._summary(f"C99 in {self.dtype}", f"in a call: {counts}")


@working("Exporting")
def export_c(
    f: ModelLike,
    folder: Folder,
    name: str | None = None,
    dtype: Any = None,
    *,
    tolerance: ArrayLike | None = None,
    input_units: Sequence[str] | None = None,
    output_units: Sequence[str] | None = None,
    input_scaling: Any = None,
    output_scaling: Any = None,
    input_codes: Any = None,
    output_codes: Any = None,
    weight_bits: int | None = None,
    storage: str = "flash",
    section: str | None = None,
) -> CReport:
    """Write `void name(const T *x, T *y)` to name.h and name.c, and its test to name_test.c.

    Args:
        f: A function, or any model that holds one. A sensor or an `EmbeddedSystem` gets code for
            its whole run, from its own `export_c`, which may have further options.
        folder: Where the files go. It is made if it is missing.
        name: An identifier that is no keyword or library name. None is "table", or "sensor".
        dtype: "float", "double", "int16", "int32", "uint16", "uint32", or "fixed" for the shorter
            signed word that meets `tolerance`. None is "float", unless `approximate` aimed at
            another type. For that type, its scalings and tolerance are the defaults too.
        tolerance: The largest error to accept, in the outputs' own units. It covers the `max_error`
            of an approximation or a controller. Without it, float may add 1e-5 of each range.
        input_units: A string for each input, for the header.
        output_units: The same for each output.
        input_scaling: In fixed point, a pair (step, offset) for all inputs or for each, where
            value = step * code + offset. `(1, 0)` is for a table on a converter's own codes.
        output_scaling: The same for the outputs.
        input_codes: Without a scaling, the lowest and highest codes to stretch the domain over.
        output_codes: The same for the outputs' ranges.
        weight_bits: In fixed point, the width of a stored weight.
        storage: "flash" for constants. With "ram" the weights are the array `name_weights`, which a
            running program may rewrite, and name.a2l describes it to a calibration tool.
        section: The linker section of that array.

    Returns:
        A `CReport`, a `CSensorReport` or a `CEmbeddedReport`.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> report = mobydic.export_c(f, "code", name="gain", dtype="int16")
        >>> [path.name for path in report.files]
        ['gain.h', 'gain.c', 'gain_test.c']
    """
    fixed_point = {
        "input_codes": input_codes,
        "output_codes": output_codes,
        "input_scaling": input_scaling,
        "output_scaling": output_scaling,
        "weight_bits": weight_bits,
    }
    in_ram = one_of(storage, ("flash", "ram"), "storage") == "ram"
    _require_section(section, in_ram)
    if stateful := stateful_of(f):
        given = {"name": name, "dtype": dtype, "tolerance": tolerance, **fixed_point}
        given |= {"input_units": input_units, "output_units": output_units}
        return own_export(
            stateful, "export_c", folder, storage=storage if in_ram else None, **given
        )
    name = checked_name("table" if name is None else name, "C")
    options = _with_defaults(parts_of(f), dtype=dtype, tolerance=tolerance, **fixed_point)
    numbers = c_types.numbers_for(layout_of(f), **options, in_ram=in_ram)
    interface = Interface(name, name, f"{name}_test.c", section=section)
    return write_c(numbers, folder, interface, (input_units, output_units))


def _with_defaults(parts: ModelParts, **options: Any) -> dict[str, Any]:
    """Fill in the options that a table was made for, unless another type is asked for."""
    given = {key: value for key, value in options.items() if value is not None}
    defaults = {"dtype": "float", **(parts.export_options or {})}
    if c_types.type_named(given.get("dtype", defaults["dtype"])) != defaults["dtype"]:
        return given
    for side in ("input", "output"):
        if f"{side}_codes" in given:  # which are another way to state the scaling
            defaults.pop(f"{side}_scaling", None)
    return defaults | given


def _require_section(section: object, in_ram: bool) -> None:
    if section is None:
        return
    if not in_ram:
        raise InputError("section places the weights that a program rewrites: give storage='ram'")
    if not (isinstance(section, str) and SECTION_NAME.fullmatch(section)):
        raise InputError(
            f"section must be a name of letters, digits, dots and underscores, not {section!r}"
        )


def write_c(
    numbers: FixedPoint | FloatingPoint,
    folder: Folder,
    interface: Interface,
    units: tuple[Any, Any] = (None, None),
    wrappers: Mapping[str, str] | None = None,
) -> CReport:
    """Write a function's numbers as C with any interface.

    `wrappers` are further sources by file name, written with these or not at all, and listed last.
    """
    texts, description = _sources(numbers, interface, units)
    files = write_generated(folder, {**texts, **(wrappers or {})})
    counts = c_types.operations(numbers)
    size, type_name = c_types.constant_bytes(numbers), c_types.type_name(numbers)
    return CReport(interface.entry, files, size, numbers, description, type_name, counts, interface)


def _sources(
    numbers: FixedPoint | FloatingPoint, interface: Interface, units: tuple[Any, Any]
) -> tuple[dict[str, str], Description]:
    """Return the text of each file by its name, and the description for the report."""
    function, size = numbers.layout.function, c_types.constant_bytes(numbers)
    inputs = [f"x[{k}]" for k in range(function.inputs)]
    outputs = [f"{interface.output}[{k}]" for k in range(function.outputs)]
    description = Description.of(numbers, (inputs, outputs), units)
    in_header = Description.of(numbers, (inputs, outputs), units, numbers.is_rewritable)
    facts: dict[str, Any] = _facts(numbers, interface) | {"description": in_header, "bytes": size}
    facts["enums"] = enums_of(numbers.layout, interface.stem)
    source = "c/fixed_point.c" if facts["fixed"] else "c/floating_point.c"
    if isinstance(numbers, CompactFixedPoint):
        source = "c/compact.c"
    if isinstance(numbers, ComposedFixed | ComposedFloat):
        source, facts["table"] = source.replace("c/", "composed/"), _inner_table(numbers, interface)
    texts = {
        f"{interface.stem}.h": render("c/header.h", **facts),
        f"{interface.stem}.c": render(source, **facts),
    }
    if interface.test_file:
        texts[interface.test_file] = render("c/test.c", **facts, **_test_vectors(numbers))
    if numbers.is_rewritable:
        texts[f"{interface.stem}.a2l"] = a2l_fragment(numbers, interface.entry, units)
    return texts, description


def _inner_table(numbers: ComposedFixed | ComposedFloat, interface: Interface) -> str:
    """Return the header and the source of a composed function's table, to go inside its own."""
    if numbers.table is None:
        return ""
    inner = Interface(f"{interface.stem}_table", f"{interface.entry}_table", None)
    header, source = _sources(numbers.table, inner, (None, None))[0].values()
    return header + source.partition(f'#include "{inner.stem}.h"\n')[2]


def _facts(numbers: FixedPoint | FloatingPoint, interface: Interface) -> dict[str, Any]:
    """Return what every C template may use."""
    layout, type_name = numbers.layout, c_types.type_name(numbers)
    largest = max((table.weights.size for table in layout.tables), default=0)
    return {
        "numbers": numbers,
        "layout": layout,
        "function": layout.function,
        "interface": interface,
        "name": interface.entry,
        "NAME": interface.stem.upper(),
        "y": interface.output,
        "T": type_name,
        "input_type": f"const {type_name}" if interface.const_input else type_name,
        "integer": c_types.integer_name,
        "index": "int" if largest < 2**15 else "int32_t",  # an int may have only 16 bits
        "count": "unsigned" if largest < 2**15 else "uint32_t",
        "section": interface.section,
        "stored_bits": stored_bits,
        "orders": c_types.order_tables(numbers),
        "fixed": isinstance(numbers, FixedPoint),
        "widths": c_types.IntegerWidths.of(numbers) if type(numbers) is FixedPoint else None,
    }


def _test_vectors(numbers: FixedPoint | FloatingPoint) -> dict[str, Any]:
    """Return the inputs of the self-test, their results, and in floating point the tolerance."""
    if isinstance(numbers, FixedPoint):
        codes = trial_codes(numbers, SHIPPED)
        return {"inputs": codes, "results": numbers(codes).reshape(len(codes), -1)}
    points = trial_points(numbers, SHIPPED)
    expected, allowed = expected_values(numbers, points)
    results = expected.astype(numbers.real)
    allowed = np.fmax.reduce(allowed + np.abs(results - expected)).astype(numbers.real)
    return {"inputs": points, "results": results, "allowed": np.nextafter(allowed, np.inf)}


def _require_close(
    inputs: NDArray[Any], results: NDArray[Any], expected: NDArray[Any], allowed: Any
) -> None:
    with np.errstate(invalid="ignore"):
        close = (results == expected) | (np.abs(results - expected) <= allowed)
    wrong = ~(close | (np.isnan(results) & np.isnan(expected))).all(axis=1)
    if wrong.any():
        row = np.argmax(wrong)
        raise VerificationError(
            f"The C is wrong at {wrong.sum():,} of {len(wrong):,} points. "
            f"At {inputs[row].tolist()} it gives {results[row].tolist()}, "
            f"not {expected[row].tolist()}"
        )
