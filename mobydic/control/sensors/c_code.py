"""A sensor as C99: a state struct and a step function around the exported table."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import FloatArray, number
from mobydic.control.sensors import exporting
from mobydic.control.sensors.exporting import SensorReport
from mobydic.control.sensors.fixed_point import FixedSensor
from mobydic.control.sensors.recordings import side_by_side
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.signals import Combination, summands_of
from mobydic.errors import InputError
from mobydic.export import FixedPoint, Verification, VerificationError, c_types
from mobydic.export.c_code import CReport, Interface, write_c
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.layout import TableLayout
from mobydic.export.names import SENSOR_NAME, checked_name
from mobydic.export.rendering import render
from mobydic.export.scaling import MAX_BITS
from mobydic.export.tolerance import allowed_rounding
from mobydic.export.verification import run_c
from mobydic.writing import Folder

MADE_UP_STEPS = 10_000  # for `verify` with no recording


@dataclass(frozen=True, eq=False)
class CSensorReport(SensorReport):
    """A sensor's export to C."""

    table: CReport = field(repr=False)
    """The report on the sensor's function, which is one step."""
    dtype: str
    """The C type of the signals."""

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
        """Run the C with gcc, and raise a VerificationError if any step is off.

        Fixed point must equal the model. In floating point, each estimate must be within the
        table's `worst_error` of what Python makes of the same samples and earlier estimates.

        Args:
            u: The inputs of a recording. With no u or y, the table is checked over its domain,
                and the sensor on 10,000 made-up steps.
            y: The recording's measured outputs.
            z0: The first values of z, as in `simulate`.
            tolerance: The largest error to accept.
            sanitize: Whether to build with the address and undefined-behaviour sanitizers.

        Returns:
            The largest distance from Python: over a recording's whole run, or else in one step.
        """
        allowed = np.inf if tolerance is None else number(tolerance, "tolerance", least=0)
        u, y, made_up = self._recording(u, y, MADE_UP_STEPS)
        if made_up:
            self.table.verify(sanitize=sanitize)
        run = self.run(u, y, z0, sanitize=sanitize).reshape(-1, len(self.sensor.signals.z))
        if self.model:
            expected, rounding = self.model.simulate(u, y, z0).reshape(run.shape), np.zeros(1)
        else:
            expected = self._retraced(u, y, z0, run)
            rounding = self.table.worst_error + _own_rounding(self.sensor, self.table.numbers)
        agrees = (np.abs(run - expected) <= rounding).all(axis=1)
        if not agrees.all():
            step = int(agrees.argmin())
            raise VerificationError(
                f"The C strays at step {step}: it gives {run[step].tolist()}, "
                f"not {expected[step].tolist()}"
            )
        found = self._distance(run, u, y, z0, by_step=made_up)
        if (found.error > allowed).any():
            raise VerificationError(
                f"The C strays from Python by {found.error.max():.3g}, which is more than the "
                f"tolerance {allowed:g}"
            )
        return found

    def _retraced(self, u: Any, y: Any, z0: Any, run: FloatArray) -> FloatArray:
        """Return Python's estimate for each step of the C's run, from the C's own past.

        Samples and constants are rounded as the C holds them, so only the table's rounding is left.
        """
        sensor, numbers = self.sensor, self.table.numbers
        assert isinstance(numbers, FloatingPoint)
        constants = _constants(sensor, numbers)
        rounded = replace(sensor, level=constants["level"], limits=constants["limits"])
        with np.errstate(over="ignore"):
            measured = side_by_side(sensor.signals, [u, y]).astype(numbers.real)
            given = sensor.first_values(z0).astype(numbers.real)
        return rounded.retraced(measured.astype(np.float64), rounded.first_values(given), run)

    def _execute(self, samples: NDArray[Any], given: NDArray[Any], sanitize: bool) -> NDArray[Any]:
        """Run the C on rows of u and y, from the first values `given`. Return rows x estimates."""
        kind = np.dtype({"float": "float32"}.get(self.dtype, self.dtype.removesuffix("_t")))
        fields = _template_values(self.sensor, self.name, self.table.numbers, self.model)
        sources = [path for path in self.files if path.suffix == ".c"]
        with np.errstate(over="ignore"):
            inputs = {
                "samples": samples.astype(kind).tobytes(),
                "given": given.astype(kind).tobytes(),
            }
        outputs = run_c(render("sensor/run.c", **fields), sources, inputs, sanitize)
        return np.frombuffer(outputs, kind).reshape(len(samples), given.shape[1])


def export_c(
    sensor: Recurrence,
    folder: Folder,
    name: str = SENSOR_NAME,
    dtype: Any = "float",
    *,
    tolerance: ArrayLike | None = None,
) -> CSensorReport:
    """Write `name_state`, `name_init` and `name_step` to name.h and name.c, beside name_table.c.

    `dtype` and `tolerance` are as for a function. The tolerance is that of one step.
    """
    table_name = checked_name(f"{checked_name(name, 'C')}_table", "C")
    numbers = c_types.numbers_for(TableLayout.of(sensor.function), dtype, tolerance)
    model = None
    if isinstance(numbers, FixedPoint):
        word = numbers.x.word
        wide = word._replace(bits=MAX_BITS)
        model = FixedSensor.of(sensor, word, wide, wide)
        if tolerance is not None:  # it also covers the rounding of the signals, and that of z
            z_step = model.signals.step[sensor.signals.measured :]
            spare = allowed_rounding(tolerance, numbers.layout) - model.table.input_error - z_step
            if not sensor.incremental:  # which would add up a compact table's rounding
                table = c_types.smallest_form(model.table, spare / model.table.y.step)
                model = replace(model, table=table)
            elif (
                spare < model.table.worst_error
            ).any():  # the word was chosen for the change alone
                if c_types.type_named(dtype) != "fixed":
                    raise InputError(f"z needs a wider word than {word} for this tolerance")
                return export_c(sensor, folder, name, "int32", tolerance=tolerance)
        numbers = model.table
    elif tolerance is not None and (own := _own_rounding(sensor, numbers)).any():
        spare = allowed_rounding(tolerance, numbers.layout) - own
        if (spare <= 0).any():
            raise InputError(f"In {numbers.type_name}, the tolerance must be over {own.max():.3g}")
        numbers = FloatingPoint.of(numbers.layout, numbers.real, spare)
    fields = _template_values(sensor, name, numbers, model)
    texts = {f"{name}.{end}": render(f"sensor/sensor.{end}", **fields) for end in "hc"}
    written = write_c(numbers, folder, Interface(table_name, table_name, None), wrappers=texts)
    files, report = exporting.split_files(written, texts)
    return CSensorReport(name, files, report, sensor, model, fields["T"])


def _template_values(
    sensor: Recurrence, name: str, numbers: FixedPoint | FloatingPoint, model: FixedSensor | None
) -> dict[str, Any]:
    """Return what the templates read. W is the C type of the table, and T that of the signals."""
    fields = {
        "name": name,
        "NAME": name.upper(),
        "sensor": sensor,
        "signals": sensor.signals,
        "model": model,
        "memory": exporting.memory(sensor),
        "summands": exporting.summands(sensor),
        "ports": exporting.ports(sensor, "{}[{}]", 0),
        "lines": exporting.signal_lines(sensor, model, "{}[{}]", 0),
        "W": c_types.type_name(numbers),
        "T": c_types.type_name(replace(model.table, x=model.signals) if model else numbers),
    }
    if model:
        ends = np.array([model.signals.lowest, model.signals.highest])
        return fields | {"level": model.stored(model.start), "inside": ends}
    assert isinstance(numbers, FloatingPoint)
    return fields | _constants(sensor, numbers) | {"real": numbers.real}


def _own_rounding(sensor: Recurrence, numbers: FixedPoint | FloatingPoint) -> FloatArray:
    """Bound what rounding the sums of samples, and that of z and its change, adds to a step."""
    assert isinstance(numbers, FloatingPoint)
    precision, shifts = float(np.finfo(numbers.real).eps), np.zeros(len(sensor.taps))
    sizes = np.abs(sensor.domain).max(axis=0)
    for column, tap in enumerate(sensor.taps):
        if isinstance(tap, Combination):
            # A sample is exact unless it is clamped or scaled, and only one with a domain is.
            parts = [abs(gain) * sizes[sample.signal] for sample, gain in summands_of(tap)]
            parts.append(np.abs(sensor.function.domain[:, column]).max())
            shifts[column] = precision * len(parts) * sum(filter(np.isfinite, parts))
    error = numbers.layout.input_error(shifts)
    return error + precision * np.abs(sensor.limits).max(axis=0) if sensor.incremental else error


def _constants(sensor: Recurrence, numbers: FloatingPoint) -> dict[str, Any]:
    """Return the sensor's own numbers as the C holds them."""
    largest = np.finfo(numbers.real).max
    return {"largest": largest} | {
        key: np.clip(getattr(sensor, key), -largest, largest).astype(numbers.real)
        for key in ("level", "inside", "limits", "domain")
    }
