"""Export to VHDL that is valid as VHDL-93 and as VHDL-2008."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import IntArray, finite_array, flag, one_of, whole_number
from mobydic.errors import InputError
from mobydic.export.composed_fixed import ComposedFixed, quantised
from mobydic.export.composed_numbers import layout_of
from mobydic.export.fixed_point import FixedPoint, require_clear_codes
from mobydic.export.names import DEFAULT_NAME, checked_name
from mobydic.export.rendering import render
from mobydic.export.report import Description, Report
from mobydic.export.scaling import MAX_BITS, MIN_BITS, Scaling, Word
from mobydic.export.tolerance import first_within
from mobydic.export.verification import (
    SHIPPED,
    Verification,
    measure_codes,
    run_bench,
    trial_codes,
)
from mobydic.progress import working
from mobydic.simplicial.model import (
    ModelLike,
    own_export,
    parts_of,
    stateful_of,
)
from mobydic.writing import Folder, write_generated

ARCHITECTURES = ("fast", "small")
DEFAULT_BITS = 12
TRIALS = 1_000  # the points that `verify` simulates
TABLE_CAUTION = "`table` is a keyword of Verilog. To use the entity from there, give another name"


@dataclass(frozen=True, eq=False)
class Circuit:
    """A fixed-point function as a VHDL entity of one architecture, with its size and timing."""

    name: str
    architecture: str
    model: FixedPoint
    reset_codes: IntArray
    """What the outputs show from a reset to the first result."""

    @property
    def searches(self) -> bool:
        """Whether any axis has several segments, among which the circuit must search."""
        return any(len(segments) > 1 for segments in self.model.segments)

    @property
    def products(self) -> int:
        """The multiplications of one evaluation: one for each axis and each weight that is read."""
        layout = self.model.layout
        vertices = sum(len(table.axes) + 1 for table in layout.tables)
        return len(layout.axes) + vertices * layout.function.outputs

    @property
    def latency(self) -> int:
        """Clock cycles from the one in which `start` is high to the one in which `done` is."""
        terms = len(self.model.layout.tables)
        if self.architecture == "fast":
            return 6 + self.searches + (terms > 1)
        return 2 + 2 * self.products + terms

    @property
    def interval(self) -> int:
        """The fewest clock cycles from one `start` to the next."""
        return 1 if self.architecture == "fast" else self.latency

    @property
    def slope_bits(self) -> int:
        """The width of a slope, with a spare bit: GHDL's netlists lose a product's top bit."""
        slopes = (segment.slope for segments in self.model.segments for segment in segments)
        return max(slopes).bit_length() + 1

    @property
    def bytes(self) -> int:
        """The size of the weights and the segments.

        The fast circuit reads n + 1 weights of a table at once, and each read takes a copy of it.
        """
        model = self.model
        segment = model.x.word.bits + model.position_bits + self.slope_bits
        bits = model.weight_bits * sum(
            table.weights.size * (len(table.axes) + 1 if self.architecture == "fast" else 1)
            for table in model.layout.tables
        )
        return (bits + segment * sum(map(len, model.segments)) + 7) // 8

    def needs_spare(self, *tables: IntArray) -> bool:
        """Tell whether the constant that holds these weights needs a dummy weight at its end.

        GHDL 2.0's synthesis turns a constant into zeros if it is a whole number of 32-bit words,
        and only the first word holds a one. A further weight changes its length.
        """
        weights, bits = np.concatenate(tables).ravel(order="F"), self.model.weight_bits
        return weights.size * bits % 32 == 0 and not weights[-(-32 // bits) :].any()

    @property
    def multipliers(self) -> int:
        """The number of multipliers."""
        return self.products if self.architecture == "fast" else 1

    def source(self, units: tuple[Any, Any] = (None, None)) -> tuple[str, Description]:
        """Return the entity's text, and what its header says about the signals."""
        function = self.model.layout.function
        inputs = [f"x{k + 1}" for k in range(function.inputs)]
        outputs = [f"y{k + 1}" for k in range(function.outputs)]
        description = Description.of(self.model, (inputs, outputs), units)
        return self._entity(description), description

    def _entity(self, description: Description) -> str:
        return self.render(self.architecture, description=description)

    def render(self, template: str, **facts: Any) -> str:
        """Fill in one of the VHDL templates."""
        layout = self.model.layout
        known = {"model": self.model, "layout": layout, "function": layout.function}
        return render(f"vhdl/{template}.vhd", circuit=self, name=self.name, **known, **facts)

    def test_bench(self, codes: IntArray) -> str:
        """Return a bench that checks the results and their timing for rows of input codes."""
        results = self.model(codes).reshape(len(codes), -1)
        return self.render("test_bench", inputs=codes, results=results)


@dataclass(frozen=True, eq=False)
class ComposedCircuit(Circuit):
    """A composed function as an entity that runs its program, and waits for its table's entity.

    "fast" takes a cycle for each instruction, and "small" one for each product.
    """

    model: ComposedFixed

    @property
    def table(self) -> Circuit | None:
        """The circuit of its table, which goes in the same file."""
        if (own := self.model.table) is None:
            return None
        return Circuit(f"{self.name}_table", self.architecture, own, default_codes(own.y, None))

    @property
    def lanes(self) -> int:
        """The products of its program in one cycle."""
        return self.model.registers if self.architecture == "fast" else 1

    @property
    def latency(self) -> int:
        """Its program, the table with a cycle to load the result, and a cycle at each end."""
        lookup = self.table.latency + 1 if self.table else 0
        return self.model.own_products // self.lanes + lookup + 2

    @property
    def interval(self) -> int:
        """It works on one point at a time."""
        return self.latency

    @property
    def multipliers(self) -> int:
        """Its own and its table's."""
        return self.lanes + (self.table.multipliers if self.table else 0)

    @property
    def bytes(self) -> int:
        """The size of the program and of the table."""
        return self.model.own_bytes + (self.table.bytes if self.table else 0)

    def _entity(self, description: Description) -> str:
        facts = {"name": self.name, "model": self.model, "function": self.model.layout.function}
        table = self.table.source()[0] if self.table else ""
        return render(
            "composed/circuit.vhd", circuit=self, description=description, table=table, **facts
        )


def circuit_of(name: str, architecture: str, model: FixedPoint, reset_codes: IntArray) -> Circuit:
    """Return the circuit of a plain table or of a composed function."""
    if isinstance(model, ComposedFixed):
        return ComposedCircuit(name, architecture, model, reset_codes)
    return Circuit(name, architecture, model, reset_codes)


@dataclass(frozen=True, eq=False)
class VHDLReport(Report):
    """What `export_vhdl` returns for a table.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> report = mobydic.export_vhdl(f, "circuit", architecture="small")
        >>> report.latency, report.multipliers
        (9, 1)
    """

    latency: int
    """Clock cycles from `start` to `done`."""
    interval: int
    """The fewest clock cycles from one `start` to the next."""
    multipliers: int
    """The number of multipliers."""
    circuit: Circuit = field(repr=False)
    """What the files were written from."""

    @property
    def model(self) -> FixedPoint:
        """The bit-exact model, whose `x` and `y` hold the scaling."""
        return self.circuit.model

    @working("Verifying")
    def verify(self, X: ArrayLike | None = None) -> Verification:
        """Simulate the circuit's file with GHDL, and raise a VerificationError if it is off.

        Every bit and the timing must equal the model's. X holds physical points; the default
        covers the domain, its edges and the codes outside.
        """
        codes = trial_codes(self.model, TRIALS, X)
        run_bench(self.name, self.circuit.test_bench(codes), self.files[:1])
        return measure_codes(self.model, codes, self.model(codes).reshape(len(codes), -1))

    def __str__(self) -> str:
        summary = self._summary(
            f"VHDL, {self.circuit.architecture}",
            f"multipliers {self.multipliers}, latency {self.latency} cycles, "
            f"a new input every {self.interval}",
        )
        return f"{summary}\n  {TABLE_CAUTION}" if self.name.lower() == "table" else summary


@working("Exporting")
def export_vhdl(
    f: ModelLike,
    folder: Folder,
    name: str | None = None,
    bits: int | None = None,
    *,
    architecture: str = "fast",
    tolerance: ArrayLike | None = None,
    signed: bool = True,
    output_bits: int | None = None,
    output_signed: bool | None = None,
    input_units: Sequence[str] | None = None,
    output_units: Sequence[str] | None = None,
    default_output: ArrayLike | None = None,
    input_scaling: Any = None,
    output_scaling: Any = None,
    input_codes: Any = None,
    output_codes: Any = None,
    weight_bits: int | None = None,
) -> VHDLReport:
    """Write the entity `name` to name.vhd, and a self-checking bench to name_tb.vhd.

    Args:
        f: A function, or any model that holds one. A sensor or an `EmbeddedSystem` gets code for
            its whole run, from its own `export_vhdl`, which may have further options.
        folder: Where the files go. It is made if it is missing.
        name: An identifier that is no keyword or library name, in Verilog either. None is
            "lookup_table", or "sensor".
        bits: The width of the inputs: 12, or the fewest that meet `tolerance` if that is given.
        architecture: "fast" takes an input every clock cycle, and "small" has one multiplier.
        tolerance: The largest error to accept, in the outputs' own units. It covers the `max_error`
            of an approximation or a controller.
        signed: Whether the inputs are signed.
        output_bits: The width of the outputs, if it differs from that of the inputs.
        output_signed: Whether the outputs are signed, if that differs.
        input_units: A string for each input, for the header.
        output_units: The same for each output.
        default_output: The physical value that the outputs show in reset, one for all or for each.
            Without it a controller shows 0, and any other table code 0.
        input_scaling: A pair (step, offset) for all inputs or for each, where
            value = step * code + offset. `(1, 0)` is for a table on a converter's own codes.
        output_scaling: The same for the outputs.
        input_codes: Without a scaling, the lowest and highest codes to stretch the domain over.
        output_codes: The same for the outputs' ranges.
        weight_bits: The width of a stored weight.

    Returns:
        A `VHDLReport`, a `VHDLSensorReport` or a `VHDLEmbeddedReport`.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> report = mobydic.export_vhdl(f, "circuit", name="gain", bits=10)
        >>> [path.name for path in report.files]
        ['gain.vhd', 'gain_tb.vhd']
    """
    if stateful := stateful_of(f):
        return own_export(
            stateful,
            "export_vhdl",
            folder,
            name=name,
            bits=bits,
            architecture=architecture,
            tolerance=tolerance,
            signed=signed,
            output_bits=output_bits,
            output_signed=output_signed,
            input_units=input_units,
            output_units=output_units,
            default_output=default_output,
            input_scaling=input_scaling,
            output_scaling=output_scaling,
            input_codes=input_codes,
            output_codes=output_codes,
            weight_bits=weight_bits,
        )
    parts = parts_of(f)
    name = checked_name(DEFAULT_NAME if name is None else name, "VHDL")
    one_of(architecture, ARCHITECTURES, "architecture")
    layout = layout_of(f)
    if layout.tables:
        layout.of_codes.basis.require_plain("VHDL")
    x = Word(MAX_BITS, flag(signed, "signed"), input_codes)
    y_signed = x.signed if output_signed is None else flag(output_signed, "output_signed")
    y = Word(MAX_BITS, y_signed, output_codes)
    if bits is None and tolerance is not None:
        if input_codes is not None or output_codes is not None:
            raise InputError("input_codes and output_codes belong to one word length: give bits")
        widths: Sequence[int] = range(MIN_BITS, MAX_BITS + 1)
    else:
        widths = [checked_bits(DEFAULT_BITS if bits is None else bits, "bits")]
    output_width = None if output_bits is None else checked_bits(output_bits, "output_bits")

    def quantise(width: int) -> FixedPoint:
        words = x._replace(bits=width), y._replace(bits=output_width or width)
        return quantised(layout, *words, weight_bits, (input_scaling, output_scaling))

    model = first_within(quantise, widths, tolerance)
    if input_codes is not None:
        require_clear_codes(model)
    if default_output is None:
        default_output = parts.default_output
    circuit = circuit_of(name, architecture, model, default_codes(model.y, default_output))
    return write_vhdl(circuit, folder, (input_units, output_units))


@working("Finding the word length")
def word_length(f: ModelLike, tolerance: ArrayLike) -> int:
    """Return the fewest bits of signed inputs and outputs that keep f within a tolerance.

    Args:
        f: A function, or any model that has one.
        tolerance: One number, or one for each output. It covers the rounding of the inputs too, and
            the `max_error` of an approximation or a controller.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> mobydic.export.word_length(f, 0.1), mobydic.export.word_length(f, 0.01)
        (9, 12)
    """
    layout = layout_of(f)
    words = [Word(bits) for bits in range(MIN_BITS, MAX_BITS + 1)]
    return first_within(lambda w: quantised(layout, w, w), words, tolerance).x.word.bits


def default_codes(y: Scaling, given: ArrayLike | None, name: str = "default_output") -> IntArray:
    """Return the codes of the physical values that the outputs show in reset, or else code 0.

    A value that no code stands for is an error. The exception is 0, which means "no action" to a
    controller: an output that cannot be 0 shows the nearest value that it can be.
    """
    if given is None:
        return np.zeros_like(y.lowest)
    values = finite_array(given, name).ravel()
    if len(values) not in (1, len(y.step)):
        raise InputError(f"{name} must be one number, or one for each of the {len(y.step)} outputs")
    values = np.broadcast_to(values, len(y.step))
    # A stated scaling gives every code of the word a meaning, also those that no result takes.
    ends = np.reshape(y.word.limits, (2, 1)) if y.is_stated else np.array([y.lowest, y.highest])
    nearest = np.rint(y.unrounded(values))
    codes = np.clip(nearest, *ends)
    if (beyond := (codes != nearest) & (values != 0)).any():
        k = int(np.argmax(beyond))
        low, high = (ends * y.step + y.offset)[:, k]
        raise InputError(
            f"{name} is {values[k]:.12g}, but the codes of that output stand for {low:.12g} to "
            f"{high:.12g}"
        )
    return np.asarray(codes, np.int64)


def write_vhdl(
    circuit: Circuit,
    folder: Folder,
    units: tuple[Any, Any] = (None, None),
    wrappers: Mapping[str, str] | None = None,
) -> VHDLReport:
    """Write a circuit and its test bench.

    `wrappers` are further sources by file name, written with these or not at all, and listed last.
    """
    name, model, (source, description) = circuit.name, circuit.model, circuit.source(units)
    texts = {
        f"{name}.vhd": source,
        f"{name}_tb.vhd": circuit.test_bench(trial_codes(model, SHIPPED)),
    }
    costs = circuit.latency, circuit.interval, circuit.multipliers
    files = write_generated(folder, {**texts, **(wrappers or {})})
    return VHDLReport(name, files, circuit.bytes, model, description, *costs, circuit)


def checked_bits(value: Any, name: str) -> int:
    """Return the width of a word."""
    return whole_number(value, name, least=MIN_BITS, most=MAX_BITS)
