"""An embedded system as one VHDL entity around the table's own, with a timer and a test bench."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, IntArray, positive
from mobydic.control.embedded import exporting
from mobydic.control.embedded.accuracy import loop_errors
from mobydic.control.embedded.dataflow import Dataflow
from mobydic.control.embedded.exporting import Converters, EmbeddedReport
from mobydic.control.embedded.fixed_point import WORD, FixedDataflow, FixedStage
from mobydic.control.mpc import MPC, IncrementalController, Trajectory, approximate_mpc
from mobydic.control.mpc.increments import law_of
from mobydic.control.mpc.matrices import matrix
from mobydic.errors import InputError
from mobydic.export import Verification
from mobydic.export import vhdl_code as table_code
from mobydic.export.names import checked_name
from mobydic.export.rendering import render
from mobydic.export.scaling import MAX_BITS, Word
from mobydic.export.verification import SHIPPED, run_bench
from mobydic.writing import Folder, write_generated

# The bits that a law has beyond its converters. It stays inside its limits by its own rounding,
# which a high gain magnifies, so a word as short as theirs would cost it part of its range.
GUARD_BITS = 12
MAX_PERIOD = 2**31 - 1  # clock cycles: VHDL's largest integer
SECOND_PASS = 16  # the ticks that a bench runs again, after a reset and with pauses
TRIALS = 300  # the ticks that `verify` simulates
IS_A_TABLE = (
    "The circuit does not solve the MPC problem. It holds a table that approximates the law:"
)
AUDIT_SCOPE = "That is for the table on the true state, with no observer and no converters."


@dataclass(frozen=True, eq=False)
class Sequencer:
    """The entity that runs the stages in turn, with a multiplier for each entry of a target.

    A stage takes a cycle for each operand, one for the last product and one to store its sums.
    The law takes its own latency, and a cycle each to start it and to store its result.
    """

    name: str
    model: FixedDataflow
    law_latency: int

    def cycles(self, stages: list[FixedStage]) -> int:
        """Return the clock cycles that these stages take."""
        return sum(
            2 + (self.law_latency if stage.target == "move" else len(stage.operands))
            for stage in stages
        )

    @property
    def latencies(self) -> tuple[int, int]:
        """Clock cycles from `sample` to `done`: in a controller's tick, and in any other."""
        control, every_tick = map(self.cycles, self.model.stages)
        return 1 + control + every_tick, 1 + every_tick

    @property
    def multipliers(self) -> int:
        """The most entries that a stage's target has."""
        return max(len(stage.rows) for part in self.model.stages for stage in part)

    def render(self, template: str, **facts: Any) -> str:
        """Fill in one of the VHDL templates."""
        flow = self.model.flow
        known = {"name": self.name, "model": self.model, "flow": flow, "bits": WORD.bits}
        ports = {side: flow.ports(side) for side in ("inputs", "outputs")}
        facts["limit_word"] = Word(MAX_BITS + 1)  # holds any code, signed or not
        return render(f"embedded/{template}.vhd", circuit=self, ports=ports, **known, **facts)

    def test_bench(self, codes: IntArray) -> tuple[str, IntArray]:
        """Return a self-checking bench for ticks of input codes, and the output codes in it."""
        tick = self.model.started()
        results = np.array([tick(row) for row in codes])
        bench = self.render("test_bench", inputs=codes, results=results, second_pass=SECOND_PASS)
        return bench, results

    def trial_codes(self, ticks: int) -> IntArray:
        """Return inputs that wander over their ranges, and now and then jump to a word's ends."""
        scaling, random = self.model.converters.inputs, np.random.default_rng(0)
        levels = random.uniform(0.1, 0.9, (ticks // 16 + 1, len(scaling.step)))
        units = np.repeat(levels, 16, axis=0)[:ticks]
        units += random.uniform(-0.01, 0.01, units.shape)
        codes = np.rint(scaling.lowest + units * (scaling.highest - scaling.lowest))
        codes[40::97], codes[50::97] = scaling.word.limits
        return codes.astype(np.int64)


@dataclass(frozen=True, eq=False)
class VHDLEmbeddedReport(EmbeddedReport):
    """What an `EmbeddedSystem`'s `export_vhdl` returns. Print it for a summary.

    The errors include the converters'. They are against the Python loop of `system`.
    """

    latency: int
    """The most clock cycles from `sample` to `done`."""
    multipliers: int
    """The number of multipliers, with the table's."""
    period: int
    """The clock cycles of a tick."""
    approximates: bool
    """Whether a table stands in for an exact law. `system.controller` then holds it."""
    circuit: Sequencer = field(repr=False)
    """What the files were written from."""

    @property
    def audit(self) -> str:
        """What is known of a table that stands in for an exact law. It is empty if none does."""
        return "\n".join(self.lines[self.lines.index(IS_A_TABLE) :]) if self.approximates else ""

    def run(self, inputs: ArrayLike) -> FloatArray:
        """Simulate the files with GHDL, and return the outputs for a row of inputs at each tick."""
        x, y = self.circuit.model.converters
        return y.decode(self._checked(x.encode(matrix(inputs, None, len(x.step), "inputs"))))

    def simulate(self, x0: ArrayLike, duration: float | None = None, **task: Any) -> Trajectory:
        """Run the circuit in closed loop with the plant.

        The bit-exact model closes the loop. GHDL then runs the files on that loop's inputs, and
        must give every one of its outputs. `task` holds `steps`, `p`, `d`, `reference` and `plant`.
        """
        (x, y), step, seen = self.circuit.model.converters, self.circuit.model.started(), []

        def tick(values: FloatArray) -> FloatArray:
            seen.append(x.encode(values))
            return y.decode(step(seen[-1]))

        run = self._in_loop(tick, x0, duration, **task)
        self._checked(np.array(seen))
        return run

    def verify(self) -> Verification:
        """Simulate the files with GHDL, and raise a VerificationError if a bit or a cycle is off.

        The result's error is the distance from the bit-exact model, and so is 0.
        """
        results = self._checked(self.circuit.trial_codes(TRIALS))
        return Verification(len(results), np.zeros(results.shape[1]))

    def _checked(self, codes: IntArray) -> IntArray:
        if not len(codes):
            raise InputError("inputs must hold at least one row")
        bench, results = self.circuit.test_bench(codes)
        run_bench(self.name, bench, [path for path in self.files if not _is_bench(path.name)])
        return results


def export_vhdl(
    flow: Dataflow,
    folder: Folder,
    name: str = exporting.DEFAULT_NAME,
    bits: int = table_code.DEFAULT_BITS,
    *,
    frequency: float = 50e6,
    architecture: str = "fast",
    law_bits: int | None = None,
    grid: Any = None,
    samples: int | None = None,
    **words: Any,
) -> VHDLEmbeddedReport:
    """Write the entity `name` to name.vhd, its table to name_law.vhd, and a bench to name_tb.vhd.

    An exact law is first replaced by its table from `approximate_mpc`, and the report says so.

    Args:
        folder: Where the files go. It is made if it is missing.
        name: An identifier that is no keyword or library name, in Verilog either.
        bits: The width of the converters' codes.
        frequency: That of the clock, in cycles for each unit of the sampling time.
        architecture: That of the table: "fast", or "small" with one multiplier.
        law_bits: The width of the table's inputs and outputs: 12 more than the converters'.
        grid: For an exact law, the grid of its table. None lets `approximate_mpc` choose.
        samples: With a grid, as in `approximate_mpc`.
        **words: `signed`, `output_bits`, `output_signed`, `input_codes` and `output_codes`, as in
            `mobydic.export_vhdl`.
    """
    law_name = checked_name(f"{checked_name(name, 'VHDL')}_law", "VHDL")
    converters = Converters.of(flow, bits, **words)
    cycles = positive(frequency, "frequency") * flow.dt
    if not 1 <= cycles <= MAX_PERIOD:
        raise _no_time(cycles, "1")
    if law_bits is None:
        law_bits = min(max(side.word.bits for side in converters) + GUARD_BITS, MAX_BITS)
    law_bits = table_code.checked_bits(law_bits, "The width of the table's words")
    exact, flow = flow, _with_table(flow, grid, samples, law_bits)
    law_texts: dict[str, str] = {}
    law, errors = None, {}
    if flow.controller:
        options = {"name": law_name, "bits": law_bits, "architecture": architecture}
        law, law_texts = exporting.drafted(
            table_code.export_vhdl, law_of(flow.controller), **options
        )
        errors["move"] = law.rounding_error
    model = FixedDataflow(flow, converters, law and law.model)
    circuit, period = Sequencer(name, model, law.latency if law else 0), round(cycles)
    if period < (latency := circuit.latencies[0]):
        raise _no_time(cycles, f"{latency}, which the circuit takes,")
    bounds = loop_errors(flow, model.errors | errors)
    multipliers = circuit.multipliers + (law.multipliers if law else 0)
    lines = [
        exporting.title(flow, "a table's law"),
        *exporting.port_lines(flow, converters),
        exporting.error_line(bounds, flow, "In fixed point,"),
        f"At a clock of {frequency:g}, a tick is {period} cycles and lasts {period / frequency:g}",
        f"multipliers {multipliers}, latency {latency} cycles",
    ]
    if flow.controller and flow is not exact:
        audit = str(law_of(flow.controller)).encode("ascii", "replace").decode()
        lines += [IS_A_TABLE, *audit.splitlines(), AUDIT_SCOPE]
    texts = {
        **law_texts,  # first, as they must be analysed
        f"{name}.vhd": circuit.render("entity", lines=lines, period=period),
        f"{name}_tb.vhd": circuit.test_bench(circuit.trial_codes(SHIPPED))[0],
    }
    files = write_generated(folder, texts)
    table = law and exporting.moved(law, files[0].parent)
    costs = latency, multipliers, period
    return VHDLEmbeddedReport(
        name, files, flow, converters, table, *bounds, lines, *costs, flow is not exact, circuit
    )


def _with_table(flow: Dataflow, grid: Any, samples: int | None, bits: int) -> Dataflow:
    """Return the system with a table in place of an exact law, or else the system itself."""
    law = law_of(flow.controller) if flow.controller else None
    if not isinstance(law, MPC):
        if grid is not None or samples is not None:
            raise InputError("A grid and samples are for an exact law, but this system has none")
        return flow
    is_bounded = np.isfinite(law.domain)
    domain = np.where(is_bounded, law.domain, flow.box("point"))
    needs_domain = not is_bounded.all() and np.isfinite(domain).all()
    options: dict[str, Any] = {"domain": domain if needs_domain else None, "samples": samples}
    table = approximate_mpc(law, grid, bits=bits, **options)
    is_incremental = isinstance(flow.controller, IncrementalController)
    return replace(flow, controller=IncrementalController(table) if is_incremental else table)


def _no_time(cycles: float, least: str) -> InputError:
    return InputError(
        f"At this frequency a tick is {cycles:.6g} clock cycles, but must be {least} to 2^31 - 1"
    )


def _is_bench(file: str) -> bool:
    return file.endswith("_tb.vhd")
