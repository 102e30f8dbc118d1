"""What the exports of a sensor share: the report, the signals' names, and made-up signals."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.control.sensors.fixed_point import FixedSensor
from mobydic.control.sensors.recordings import side_by_side
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.signals import Tap, summands_of
from mobydic.errors import InputError
from mobydic.export import Report, Verification
from mobydic.export.names import quoted
from mobydic.export.report import range_text

TableReport = TypeVar("TableReport", bound=Report)


@dataclass(frozen=True, eq=False)
class SensorReport:
    """The files of a sensor's export."""

    name: str
    """The name of the entity, or the start of each name in C."""
    files: tuple[Path, ...]
    """The paths written."""
    table: Report = field(repr=False)
    """The report on the sensor's function, which is one step."""
    sensor: Recurrence = field(repr=False)
    """The sensor that was exported."""
    model: FixedSensor | None = field(repr=False)
    """The bit-exact model, whose `signals` holds the scaling. Floating point has none."""

    @property
    def bytes(self) -> int:
        """The size of the constants."""
        return self.table.bytes

    def __str__(self) -> str:
        lines = [
            f"{self.name}: a virtual sensor, {self.table.description.size}",
            f"{self.bytes:,} bytes of constants; {sum(memory(self.sensor))} samples of state",
            *signal_lines(self.sensor, self.model, "{}[{}]", 0),
            "Files: " + ", ".join(path.name for path in self.files),
        ]
        return "\n  ".join(lines)

    def _distance(self, run: FloatArray, u: Any, y: Any, z0: Any, by_step: bool) -> Verification:
        """Compare a run with Python's own, or `by_step` with single steps from the run's past."""
        sensor, run = self.sensor, run.reshape(len(run), -1)
        if by_step:
            measured = side_by_side(sensor.signals, [u, y])
            exact = sensor.retraced(measured, sensor.first_values(z0), run)
        else:
            exact = sensor.run(u, y, z0).estimate.reshape(run.shape)
        return Verification(len(run), np.abs(run - exact).max(axis=0))

    def _recording(self, u: Any, y: Any, steps: int) -> tuple[Any, Any, bool]:
        """Return u and y to verify with, and whether they had to be made up."""
        if u is None and y is None:
            u, y = made_up_signals(self.sensor, steps, gaps=not self.model)
            return u, y, True
        if not len(side_by_side(self.sensor.signals, [u, y])):
            raise InputError("The recording must hold at least one sample")
        return u, y, False


def split_files(written: TableReport, own: Collection[str]) -> tuple[tuple[Path, ...], TableReport]:
    """Return all the files, with those named in `own` first, and a report on the others alone."""
    first = tuple(path for path in written.files if path.name in own)
    rest = tuple(path for path in written.files if path.name not in own)
    return first + rest, replace(written, files=rest)


def memory(sensor: Recurrence) -> list[int]:
    """Return the number of earlier samples that are kept of each signal, which is at least 1."""
    read = [sample for own in summands(sensor) for sample, _ in own]
    return [
        max([1, *(sample.lag for sample in read if sample.signal == signal)])
        for signal in range(len(sensor.level))
    ]


def summands(sensor: Recurrence) -> list[list[tuple[Tap, float]]]:
    """Return for each regressor the samples that it adds up, with their gains."""
    return list(map(summands_of, sensor.taps))


def ports(sensor: Recurrence, pattern: str, first: int) -> list[str]:
    """Name each signal by a pattern for its kind and its number, which counts from `first`."""
    signals = sensor.signals
    return [
        pattern.format(kind, first + k)
        for kind in "uyz"
        for k in range(len(getattr(signals, kind)))
    ]


def signal_lines(
    sensor: Recurrence, model: FixedSensor | None, pattern: str, first: int
) -> list[str]:
    """Describe each signal in a line of plain ASCII."""
    lines = []
    for k, port in enumerate(ports(sensor, pattern, first)):
        low, high = sensor.domain[:, k]
        line = f"{port}  {quoted(sensor.signals.names[k])}"
        if np.isfinite(low):
            line += f", read {range_text(low, high)}"
        elif k < sensor.signals.measured:
            line += ", not used"
        if model:
            line += f"; value = {model.signals.step[k]} * code + ({model.signals.offset[k]})"
        lines.append(line)
    return lines


def made_up_signals(sensor: Recurrence, steps: int, gaps: bool = False) -> list[FloatArray | None]:
    """Return a u and a y that wander over the middle of the domain, and now and then leave it.

    Levels are held for eight steps with a little noise, so the feedback has time to act. Once in 97
    steps a sample lies above the domain, one below it and, with `gaps`, one is missing.
    """
    random, signals = np.random.default_rng(0), sensor.signals
    domain = sensor.domain[:, : signals.measured]
    low, high = np.where(np.isfinite(domain), domain, [[0.0], [1.0]])
    units = np.repeat(random.uniform(0.3, 0.7, (steps // 8 + 1, len(low))), 8, axis=0)[:steps]
    units += random.uniform(-0.03, 0.03, units.shape)
    units[20::97], units[50::97] = 1.2, -0.2
    if gaps:
        units[70::97] = np.nan
    parts = np.hsplit(low + (high - low) * units, [len(signals.u)])
    return [part if part.size else None for part in parts]
