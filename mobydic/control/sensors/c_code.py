"""A sensor as C99: a state struct and a step function around the exported table."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import FloatArray, number
from mobydic.control.sensors import exporting
from mobydic.control.sensors.exporting import FixedSensor, SensorReport
from mobydic.control.sensors.recordings import side_by_side
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.export import FixedPoint, Verification, VerificationError, c_types
from mobydic.export.c_code import Interface, write_c
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.layout import Layout
from mobydic.export.names import checked_name
from mobydic.export.rendering import render
from mobydic.export.scaling import MAX_BITS
from mobydic.export.tools import SANITIZERS, STRICT_C, run_tool
from mobydic.writing import Folder, write_files

TRIAL_STEPS = 10_000
DRIFT = {"float": 1e-3, "double": 1e-9}  # of the spread of the estimates, over a whole run
ADVICE = (
    ". A sensor may magnify rounding on made-up signals that its plant never sees, so check it on "
    "a recording, with verify(u, y) or --test"
)


@dataclass(frozen=True, eq=False)
class CSensorReport(SensorReport):
    """A sensor's export to C, whose signals have the type `dtype`."""

    dtype: str

    def run(
        self, u: Any, y: Any = None, z0: ArrayLike | None = None, *, sanitize: bool = False
    ) -> FloatArray:
        """Compile the files as they now are with gcc, and return what `simulate` would."""
        sensor, model = self.sensor, self.model
        if model:
            return model.decode_z(self._execute(model.encode(u, y), model.encode_z(z0), sanitize))
        values = side_by_side(sensor.signals, [u, y])
        results = self._execute(values, sensor.first_values(z0), sanitize).astype(np.float64)
        return results.reshape(len(values), *sensor.function.weights.shape[1:])

    def verify(
        self,
        u: Any = None,
        y: Any = None,
        z0: ArrayLike | None = None,
        *,
        tolerance: float | None = None,
        sanitize: bool = False,
    ) -> Verification:
        """Run the C over a recording, or 10,000 made-up steps, and compare it with Python.

        Fixed point must equal the model. Floating point must keep within `tolerance`: by default
        1e-3 of the spread of the estimates in float, and 1e-9 of it in double.
        """
        if made_up := u is None and y is None:
            u, y = exporting.trial_signals(self.sensor, TRIAL_STEPS)
        found, exact = self.run(u, y, z0, sanitize=sanitize), self.sensor.run(u, y, z0).estimate
        if self.model and not np.array_equal(found, self.model.simulate(u, y, z0)):
            raise VerificationError("The C differs from the fixed-point model")
        error = np.abs(found - exact).reshape(len(found), -1).max(axis=0)
        if tolerance is not None:
            allowed = number(tolerance, "tolerance", least=0)
        else:
            drift = DRIFT.get(self.dtype, np.inf)
            allowed = drift * np.maximum(np.ptp(exact, axis=0), 1e-30) + self.table.worst_error
        if not (error <= allowed).all():
            raise VerificationError(
                f"The C strays from Python by {error}, and {allowed} is allowed{ADVICE * made_up}"
            )
        return Verification(len(found), error)

    def _execute(self, samples: NDArray[Any], given: NDArray[Any], sanitize: bool) -> NDArray[Any]:
        kind = np.dtype({"float": "float32"}.get(self.dtype, self.dtype.removesuffix("_t")))
        facts = _facts(self.sensor, self.name, self.table.numbers, self.model)
        sources = [path for path in self.files if path.suffix == ".c"]
        flags = (*STRICT_C, "-O2", *(SANITIZERS if sanitize else ()), "-iquote", sources[0].parent)
        with TemporaryDirectory() as scratch, np.errstate(over="ignore"):
            write_files(scratch, {"run.c": render("sensor/run.c", **facts)})
            run_tool("gcc", *flags, "run.c", *sources, "-o", "run.exe", folder=scratch)
            samples.astype(kind).tofile(Path(scratch, "samples"))
            given.astype(kind).tofile(Path(scratch, "given"))
            run_tool(Path(scratch, "run.exe"), folder=scratch)
            return np.fromfile(Path(scratch, "estimates"), kind).reshape(
                len(samples), given.shape[1]
            )


def export_c(
    sensor: Recurrence,
    folder: Folder,
    name: str = "sensor",
    dtype: Any = "float",
    *,
    tolerance: ArrayLike | None = None,
) -> CSensorReport:
    """Write `name_state`, `name_init` and `name_step` to name.h and name.c, beside name_table.c.

    `dtype` and `tolerance` are as for a function. The tolerance is that of one step.
    """
    table_name = checked_name(f"{checked_name(name, 'C')}_table", "C")
    numbers = c_types.numbers_for(Layout.of(sensor.function), dtype, tolerance)
    model = None
    if isinstance(numbers, FixedPoint):
        word = numbers.x.word
        wide = word._replace(bits=MAX_BITS)
        model = FixedSensor.of(sensor, word, wide, wide)
        numbers = model.table
    facts = _facts(sensor, name, numbers, model)
    texts = {f"{name}.{end}": render(f"sensor/sensor.{end}", **facts) for end in "hc"}
    table = write_c(numbers, folder, Interface(table_name, table_name, None))
    return CSensorReport(
        name, write_files(folder, texts) + table.files, table, sensor, model, facts["T"]
    )


def _facts(
    sensor: Recurrence, name: str, numbers: FixedPoint | FloatingPoint, model: FixedSensor | None
) -> dict[str, Any]:
    facts = {
        "name": name,
        "NAME": name.upper(),
        "sensor": sensor,
        "signals": sensor.signals,
        "model": model,
        "memory": exporting.memory(sensor),
        "ports": exporting.ports(sensor, "{}[{}]", 0),
        "lines": exporting.signal_lines(sensor, model, "{}[{}]", 0),
        "W": c_types.type_name(numbers),
        "T": c_types.type_name(replace(model.table, x=model.signals) if model else numbers),
    }
    if model:
        ends = np.array([model.signals.lowest, model.signals.highest])
        return facts | {"level": model.start, "inside": ends}
    assert isinstance(numbers, FloatingPoint)
    largest = np.finfo(numbers.real).max
    constants = {"level": sensor.level, "inside": sensor.inside, "limits": sensor.limits}
    rounded = {
        key: np.clip(each, -largest, largest).astype(numbers.real)
        for key, each in constants.items()
    }
    return facts | rounded | {"largest": largest}
