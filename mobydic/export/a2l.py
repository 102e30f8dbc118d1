"""Describe rewritable weights to a calibration tool, as a fragment of an A2L file (ASAM MCD-2 MC).

Each table is a CHARACTERISTIC with fixed axes, linked to its array by name. Its address is 0 until
a tool reads it from the linked program.
"""

from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, is_sequence
from mobydic.export import c_types
from mobydic.export.compact import CompactFixedPoint
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.names import quoted
from mobydic.export.rendering import render

KINDS = ("CURVE", "MAP", "CUBOID", "CUBE_4", "CUBE_5")  # by the number of axes; A2L has no more
DATA_TYPES = {
    "int16": "SWORD",
    "uint16": "UWORD",
    "int32": "SLONG",
    "uint32": "ULONG",
    "float32": "FLOAT32_IEEE",
    "float64": "FLOAT64_IEEE",
}


class Conversion(NamedTuple):
    """A COMPU_METHOD: value = step * stored + offset. `title` and `unit` are A2L strings."""

    name: str
    title: str
    unit: str
    step: float = 1.0
    offset: float = 0.0

    def limits(self, stored: Any) -> str:
        """Write the values of the first and the last of some stored numbers."""
        return " ".join(repr(self.step * float(stored[end]) + self.offset) for end in (0, -1))


def a2l_fragment(numbers: FixedPoint | FloatingPoint, name: str, units: tuple[Any, Any]) -> str:
    """Return the blocks to merge into a MODULE. `units` holds the inputs' and then the outputs'."""
    layout, function = numbers.layout, numbers.layout.function
    stored = c_types.signal_type(numbers)
    limits = np.iinfo(stored) if isinstance(numbers, FixedPoint) else np.finfo(stored)
    x, y = (numbers.x, numbers.y) if isinstance(numbers, FixedPoint) else (None, None)
    inputs = _conversions(f"{name}_x", function.input_names, units[0], function.inputs, x)
    outputs = _conversions(f"{name}_y", function.output_names, units[1], function.outputs, y)
    axes = [
        (inputs[axis.column], knots)
        for axis, knots in zip(layout.axes, _stored_knots(numbers), strict=True)
    ]
    # Outputs lie side by side, so they form the first axis. An array has only one conversion, so
    # outputs that differ in theirs are shown as they are stored.
    value, leading = outputs[0], []
    if function.outputs > 1:
        is_shared = len({each[2:] for each in outputs}) == 1
        value = Conversion(f"{name}_y", '"outputs"', *(value[2:] if is_shared else ['""']))
        leading = [(Conversion(f"{name}_output", '"output"', '""'), np.arange(function.outputs))]
    # The offset belongs to the first term alone, and a factor changes its table's unit.
    later = value._replace(name=f"{name}_term", offset=0.0)
    factored = later._replace(name=f"{name}_factored", unit='""')
    tables = []
    for number, table in enumerate(layout.tables):
        own = value if number == 0 else later
        tables.append(
            (own if table.factor is None else factored, leading + [axes[k] for k in table.axes])
        )
    used = [each for own, listed in tables for each in (own, *(axis[0] for axis in listed))]
    return render(
        "c/weights.a2l",
        name=name,
        tables=tables,
        conversions=dict.fromkeys(used),
        kinds=KINDS,
        data_type=DATA_TYPES[stored.name],
        limits=(limits.min, limits.max),
    )


def _stored_knots(numbers: FixedPoint | FloatingPoint) -> list[FloatArray]:
    if isinstance(numbers, CompactFixedPoint):
        return [axis.codes for axis in numbers.axes]
    return [axis.knots for axis in numbers.layout.axes]


def _conversions(stem: str, names: Any, units: Any, count: int, scaling: Any) -> list[Conversion]:
    """Return a conversion for each input, or for each output."""
    units = [""] * count if units is None else list(units) if is_sequence(units) else [units]
    found = []
    for k in range(count):
        own = Conversion(f"{stem}{k}", _string(names[k] if names else ""), _string(units[k]))
        if scaling is not None:
            own = own._replace(step=float(scaling.step[k]), offset=float(scaling.offset[k]))
        found.append(own)
    return found


def _string(text: str) -> str:
    """Write text as an A2L string, in which a backslash starts an escape."""
    return quoted(text).replace("\\", "\\\\")
