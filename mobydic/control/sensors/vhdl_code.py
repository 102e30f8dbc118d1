"""A sensor as VHDL: registers for the past around the exported table."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mobydic.arguments import IntArray, flag, one_of
from mobydic.control.sensors import exporting
from mobydic.control.sensors.exporting import SensorReport
from mobydic.control.sensors.fixed_point import FixedSensor
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.export import Verification, VHDLReport
from mobydic.export.names import SENSOR_NAME, checked_name
from mobydic.export.rendering import render
from mobydic.export.scaling import MAX_BITS, Word
from mobydic.export.verification import SHIPPED, run_bench
from mobydic.export.vhdl_code import ARCHITECTURES, Circuit, checked_bits, write_vhdl
from mobydic.writing import Folder

DEFAULT_BITS = 16  # feedback adds up the rounding of many steps
SUM_BITS = 8  # extra bits of the table's output, whose sum can reach far past the range of z
MADE_UP_STEPS = 500  # for `verify` with no recording. Simulation is slow


@dataclass(frozen=True, eq=False)
class SensorCircuit:
    """A fixed-point sensor as a VHDL entity, around the circuit of its table."""

    name: str
    model: FixedSensor
    table: Circuit

    @classmethod
    def of(
        cls, name: str, architecture: str, sensor: Recurrence, word: Word, sum_bits: int
    ) -> "SensorCircuit":
        """Quantise a sensor whose signals are in `word`."""
        table_name = checked_name(f"{checked_name(name, 'VHDL')}_table", "VHDL")
        one_of(architecture, ARCHITECTURES, "architecture")
        model = FixedSensor.of(sensor, word, word, Word(min(sum_bits, MAX_BITS)))
        # Any output will do in reset, since the sensor reads its table only at `done`.
        in_reset = np.zeros_like(model.table.base)
        return cls(name, model, Circuit(table_name, architecture, model.table, in_reset))

    @property
    def latency(self) -> int:
        """Clock cycles from `start` to `done`, which is also the fewest between two samples."""
        return self.table.latency + 1

    def render(self, template: str, **fields: Any) -> str:
        """Fill in one of the templates."""
        sensor = self.model.sensor
        return render(
            f"sensor/{template}.vhd",
            circuit=self,
            name=self.name,
            model=self.model,
            sensor=sensor,
            word=self.model.signals.word,
            measured=sensor.signals.measured,
            memory=exporting.memory(sensor),
            summands=exporting.summands(sensor),
            ports=exporting.ports(sensor, "{}{}", 1),
            lines=exporting.signal_lines(sensor, self.model, "{}{}", 1),
            **fields,
        )

    def test_bench(self, codes: IntArray) -> str:
        """Return a bench that checks a run, and its timing, for rows of codes of u and y."""
        return self.render("test_bench", rows=np.hstack([codes, self.model(codes)]).tolist())


@dataclass(frozen=True, eq=False)
class VHDLSensorReport(SensorReport):
    """A sensor's export to VHDL."""

    table: VHDLReport = field(repr=False)
    """The report on the sensor's function, which is one step."""
    latency: int
    """Clock cycles from `start` to `done`, which is also the fewest between two samples."""
    multipliers: int
    """The number of multipliers."""
    circuit: SensorCircuit = field(repr=False)
    """What the files were written from."""

    def verify(self, u: Any = None, y: Any = None) -> Verification:
        """Simulate the files with GHDL, and raise a VerificationError if any step is off.

        Every bit and the timing must equal the model's. With no u or y, the table is checked over
        its domain, and the sensor on made-up steps. The result has the largest distance from
        Python: over a recording's whole run, or else in one step.
        """
        model = self.circuit.model
        u, y, made_up = self._recording(u, y, MADE_UP_STEPS)
        if made_up:
            self.table.verify()
        bench = self.circuit.test_bench(model.encode(u, y))
        run_bench(self.name, bench, [self.table.files[0], self.files[0]])
        return self._distance(model.simulate(u, y), u, y, None, by_step=made_up)


def export_vhdl(
    sensor: Recurrence,
    folder: Folder,
    name: str = SENSOR_NAME,
    bits: int | None = None,
    *,
    architecture: str = "fast",
    signed: bool = True,
) -> VHDLSensorReport:
    """Write the entity `name` to name.vhd, beside name_table.vhd and a bench for each.

    `bits` is the width of u, y and z, and defaults to 16.
    """
    width = checked_bits(DEFAULT_BITS if bits is None else bits, "bits")
    word = Word(width, flag(signed, "signed"))
    return write_circuit(
        SensorCircuit.of(name, architecture, sensor, word, width + SUM_BITS), folder
    )


def write_circuit(circuit: SensorCircuit, folder: Folder) -> VHDLSensorReport:
    """Write a sensor's circuit, its table and their test benches."""
    name, model = circuit.name, circuit.model
    codes = model.encode(*exporting.made_up_signals(model.sensor, SHIPPED))
    texts = {f"{name}.vhd": circuit.render("sensor"), f"{name}_tb.vhd": circuit.test_bench(codes)}
    files, table = exporting.split_files(write_vhdl(circuit.table, folder, wrappers=texts), texts)
    sums = sum(len(feed.gains) for feed in model.feeds.values())
    costs = circuit.latency, table.multipliers + len(model.rescales) + sums
    return VHDLSensorReport(name, files, table, model.sensor, model, *costs, circuit)
