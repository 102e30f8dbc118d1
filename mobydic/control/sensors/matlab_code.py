"""A sensor's free run as one .m file."""

from mobydic.control.sensors import exporting
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.export.layout import TableLayout
from mobydic.export.matlab_code import MatlabReport, ports, write_matlab
from mobydic.export.names import DEFAULT_NAME, quoted
from mobydic.export.report import OUTSIDE_RULES, Description, size_of
from mobydic.writing import Folder

RULES = ["A sample that is not finite repeats the one before.", OUTSIDE_RULES["clamp"]]


def export_matlab(sensor: Recurrence, folder: Folder, name: str = DEFAULT_NAME) -> MatlabReport:
    """Write `z = name(u, y, z0)` to name.m, where each matrix has a row a sample."""
    layout, signals = TableLayout.of(sensor.function), sensor.signals
    columns = [port for kind in "uyz" for port in ports(kind, len(getattr(signals, kind)))]
    listed = list(map("  ".join, zip(columns, map(quoted, signals.names), strict=True)))
    return write_matlab(
        "matlab/sensor.m",
        folder,
        name,
        layout,
        Description(listed, size_of(layout), RULES),
        sensor=sensor,
        taps=[tap.signal + 1 for tap in sensor.taps],
        lags=[tap.lag for tap in sensor.taps],
        summands=exporting.summands(sensor),
    )
