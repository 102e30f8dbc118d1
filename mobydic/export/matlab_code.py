"""Export to one .m file, for MATLAB with no toolbox and for Octave."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.export.composed_numbers import ComposedFloat, ComposedLayout, layout_of
from mobydic.export.layout import TableLayout
from mobydic.export.names import DEFAULT_NAME, checked_name
from mobydic.export.rendering import render, rows
from mobydic.export.report import (
    NAN_RULE,
    OUTSIDE_RULES,
    Description,
    kind_of,
    signal_ranges,
    size_of,
)
from mobydic.progress import working
from mobydic.simplicial.model import (
    ModelLike,
    own_export,
    stateful_of,
)
from mobydic.writing import Folder, write_generated

# The MATLAB code that evaluates a table. The drop-in classes call it, and an export includes it.
EVALUATOR = [
    Path(__file__).parents[1] / "matlab" / "dropin" / "private" / name
    for name in ("pwas_evaluate.m", "pwas_locate.m", "pwas_prepare.m")
]
LONGEST_LITERAL = 2**14  # entries; a longer vector loads faster from text
TABLE_CAUTION = "In MATLAB, table.m clashes with the built-in table. Prefer another name there"


@dataclass(frozen=True, eq=False)
class MatlabReport:
    """What `export_matlab` returns.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> report = mobydic.export_matlab(f, "scripts")
        >>> report.name, report.bytes
        ('lookup_table', 48)
    """

    name: str
    """The name of the function."""
    files: tuple[Path, ...]
    """The path written."""
    bytes: int
    """The size of the knots and weights, as doubles."""
    description: Description = field(repr=False)
    """What the file's help says about the signals."""

    def __str__(self) -> str:
        lines = [
            f"{self.name}: MATLAB and Octave, {self.description.size}",
            f"{self.bytes:,} bytes of constants",
            *self.description.signals,
            f"Files: {self.files[0].name}",
        ]
        if self.name == "table":
            lines.append(TABLE_CAUTION)
        return "\n  ".join(lines)


@working("Exporting")
def export_matlab(
    f: ModelLike,
    folder: Folder,
    name: str = DEFAULT_NAME,
    *,
    input_units: Sequence[str] | None = None,
    output_units: Sequence[str] | None = None,
) -> MatlabReport:
    """Write `y = name(x)` to name.m, where x and y have a row a point.

    Args:
        f: A function, or any model that holds one. A sensor gives its free run,
            `z = name(u, y, z0)`, and takes no units.
        folder: Where the file goes. It is made if it is missing.
        name: An identifier that is no keyword or common built-in.
        input_units: A string for each input, for the help text.
        output_units: The same for each output.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> mobydic.export_matlab(f, "scripts", name="gain").files[0].name
        'gain.m'
    """
    if stateful := stateful_of(f):
        units = {"input_units": input_units, "output_units": output_units}
        return own_export(stateful, "export_matlab", folder, name=name, **units)
    layout = layout_of(f)
    function = layout.function
    columns = ports("x", function.inputs) + ports("y", function.outputs)
    ranges = signal_ranges(layout, (input_units, output_units))
    signals = list(map("  ".join, zip(columns, ranges, strict=True)))
    rules = [OUTSIDE_RULES[function.outside], NAN_RULE]
    description = Description(signals, size_of(layout), rules, kind_of(layout))
    if isinstance(layout, ComposedLayout):
        table, numbers = layout.table or layout, ComposedFloat(layout, np.float64, ())
        report = write_matlab(
            "composed/function.m",
            folder,
            name,
            table,
            description,
            whole=layout,
            bounds=numbers.bounds,
        )
        return replace(report, bytes=report.bytes + numbers.own_bytes)
    return write_matlab("matlab/function.m", folder, name, layout, description)


def write_matlab(
    template: str,
    folder: Folder,
    name: str,
    layout: TableLayout,
    description: Description,
    **facts: Any,
) -> MatlabReport:
    """Write name.m from a template that includes the evaluator and the tables."""
    text = render(
        template,
        name=checked_name(name, "MATLAB"),
        layout=layout,
        function=layout.function,
        description=description,
        evaluator="\n".join(path.read_text(encoding="ascii") for path in EVALUATOR),
        vector=_vector,
        from_one=lambda indices: np.add(indices, 1),
        **facts,
    )
    size = 8 * sum(table.weights.size + sum(table.shape) for table in layout.tables)
    return MatlabReport(name, write_generated(folder, {f"{name}.m": text}), size, description)


def ports(matrix: str, columns: int) -> list[str]:
    """Spell each column of a matrix, for the help text."""
    return [f"{matrix}(:, {k + 1})" for k in range(columns)]


def _vector(values: ArrayLike, length: int | None = None) -> str:
    """Write a row vector that reads back to the same bits. Every `length` entries start a line."""
    entries = [repr(value).replace("inf", "Inf") for value in np.ravel(values).tolist()]
    if len(entries) > LONGEST_LITERAL:  # with no padding, since MATLAB limits a file to 128 MB
        lines = [f"'{' '.join(entries[at : at + 5])} '" for at in range(0, len(entries), 5)]
        return f"sscanf({_continued(lines)}, '%f', [1, Inf])"
    lines = rows(entries, length).split("\n")
    return _continued(lines) if len(lines) > 1 else f"[{', '.join(entries)}]"


def _continued(lines: list[str]) -> str:
    return " ...\n    ".join(["[", *lines]) + "]"
