"""Export to one .m file, for MATLAB with no toolbox and for Octave."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.errors import InputError
from mobydic.export.description import (
    NAN_RULE,
    OUTSIDE_RULES,
    Description,
    signal_ranges,
    size_of,
)
from mobydic.export.layout import Layout
from mobydic.export.names import checked_name, quoted
from mobydic.export.rendering import render, rows
from mobydic.writing import Folder, write_files

# The drop-in classes call these files where they lie, and an export carries a copy of them.
EVALUATOR = [
    Path(__file__).parents[1] / "matlab" / "dropin" / "private" / name
    for name in ("pwas_evaluate.m", "pwas_locate.m", "pwas_prepare.m")
]
LONGEST_LITERAL = 2**14  # entries; a longer vector loads faster from text
SENSOR_RULES = [
    "A sample that is not finite repeats the one before.",
    OUTSIDE_RULES["clamp"],
]


@dataclass(frozen=True, eq=False)
class MatlabReport:
    """An export to MATLAB. `bytes` is the size of its knots and weights, as doubles."""

    name: str
    files: tuple[Path, ...]
    bytes: int
    description: Description = field(repr=False)

    def __str__(self) -> str:
        lines = [
            f"{self.name}: MATLAB and Octave, {self.description.size}",
            f"{self.bytes:,} bytes of constants",
            *self.description.signals,
            f"Files: {self.files[0].name}",
        ]
        return "\n  ".join(lines)


def export_matlab(
    f: Any,
    folder: Folder,
    name: str = "lookup_table",
    *,
    input_units: Sequence[str] | None = None,
    output_units: Sequence[str] | None = None,
) -> MatlabReport:
    """Write `y = name(x)` to name.m, where x and y have a row a point.

    `f` is a function, a fit or a controller. A sensor gives its free run, `z = name(u, y, z0)`.
    """
    checked_name(name, "MATLAB")
    layout, units = Layout.of(f), (input_units, output_units)
    if hasattr(f, "taps"):
        template, facts = "matlab/sensor.m", _sensor_facts(f, layout, units)
    else:
        template, facts = "matlab/function.m", {"description": _describe(layout, units)}
    text = render(
        template,
        name=name,
        layout=layout,
        function=layout.function,
        evaluator="\n".join(path.read_text(encoding="ascii") for path in EVALUATOR),
        vector=_vector,
        from_one=lambda indices: np.add(indices, 1),
        **facts,
    )
    size = 8 * sum(table.weights.size + sum(table.shape) for table in layout.tables)
    return MatlabReport(name, write_files(folder, {f"{name}.m": text}), size, facts["description"])


def _describe(layout: Layout, units: tuple[Any, Any]) -> Description:
    function = layout.function
    ports = _ports("x", function.inputs) + _ports("y", function.outputs)
    signals = list(map("  ".join, zip(ports, signal_ranges(layout, units), strict=True)))
    return Description(signals, size_of(layout), [OUTSIDE_RULES[function.outside], NAN_RULE])


def _sensor_facts(sensor: Any, layout: Layout, units: tuple[Any, Any]) -> dict[str, Any]:
    if any(given is not None for given in units):
        raise InputError("The export of a sensor takes no input_units or output_units")
    ports = [port for kind in "uyz" for port in _ports(kind, len(getattr(sensor.signals, kind)))]
    signals = list(map("  ".join, zip(ports, map(quoted, sensor.signals.names), strict=True)))
    return {
        "sensor": sensor,
        "taps": [tap.signal + 1 for tap in sensor.taps],
        "lags": [tap.lag for tap in sensor.taps],
        "description": Description(signals, size_of(layout), SENSOR_RULES),
    }


def _ports(matrix: str, columns: int) -> list[str]:
    return [f"{matrix}(:, {k + 1})" for k in range(columns)]


def _vector(values: ArrayLike, length: int | None = None) -> str:
    """Write a row vector that reads back to the same bits. Each run of `length` starts a line."""
    entries = [repr(value).replace("inf", "Inf") for value in np.ravel(values).tolist()]
    if len(entries) > LONGEST_LITERAL:  # with no padding, since MATLAB limits a file to 128 MB
        lines = [f"'{' '.join(entries[at : at + 5])} '" for at in range(0, len(entries), 5)]
        return f"sscanf({_continued(lines)}, '%f', [1, Inf])"
    lines = rows(entries, length).split("\n")
    return _continued(lines) if len(lines) > 1 else f"[{', '.join(entries)}]"


def _continued(lines: list[str]) -> str:
    return " ...\n    ".join(["[", *lines]) + "]"
