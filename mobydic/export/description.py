"""What an export says about itself, in its header and in its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from math import isfinite
from typing import Any, Self

from mobydic.arguments import is_sequence
from mobydic.errors import InputError
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.layout import Layout
from mobydic.export.names import quoted
from mobydic.export.scaling import Scaling

OUTSIDE_RULES = {
    "clamp": "An input outside its range counts as the nearest value inside.",
    "extend": "Outside the inputs' ranges, the slopes of the edge cells carry on.",
    "nan": "An input outside its range makes every output NaN.",
    "raise": "An input outside its range is an error.",
}
NAN_RULE = "An input that is NaN makes every output NaN."


@dataclass(frozen=True)
class Description:
    """Lines of plain ASCII on each signal, and on the size and the outside rule."""

    signals: list[str]
    size: str
    outside: list[str]

    @classmethod
    def of(
        cls,
        numbers: FixedPoint | FloatingPoint,
        ports: tuple[Sequence[str], Sequence[str]],
        units: tuple[Any, Any],
    ) -> Self:
        """Describe a function whose inputs and outputs have these ports and these units."""
        function, ranges = numbers.layout.function, signal_ranges(numbers.layout, units)
        details = [_input_lines(numbers, k) for k in range(function.inputs)]
        details += [_output_lines(numbers, k) for k in range(function.outputs)]
        entries = [[first, *rest] for first, rest in zip(ranges, details, strict=True)]
        labels = [*ports[0], *ports[1]]
        signals = [
            f"{'' if row else label:{max(map(len, labels))}}  {line}"
            for label, lines in zip(labels, entries, strict=True)
            for row, line in enumerate(lines)
        ]
        return cls(signals, size_of(numbers.layout), _outside_lines(numbers))


def size_of(layout: Layout) -> str:
    """Say how many weights there are, and in what shape."""
    tables = layout.tables
    shape = " x ".join(map(str, tables[0].shape))
    kind = f"on {shape} knots" if len(tables) == 1 else f"in a sum of {len(tables)} tables"
    return f"{layout.function.size} weights {kind}"


def signal_ranges(layout: Layout, units: tuple[Any, Any]) -> list[str]:
    """Give the name, the unit and the range of each input, and then of each output."""
    function = layout.function
    titles = _titles(function.input_names, units[0], function.inputs, "input_units")
    titles += _titles(function.output_names, units[1], function.outputs, "output_units")
    ranges = [*function.domain.T, *layout.output_range.T]
    return [
        title + (f"from {low:.12g} to {high:.12g}" if isfinite(low) else "not used")
        for title, (low, high) in zip(titles, ranges, strict=True)
    ]


def _titles(names: Sequence[str] | None, units: Any, count: int, argument: str) -> list[str]:
    """Return a lead-in such as '"speed" in "rpm", ' for each signal."""
    blank = ("",) * count
    listed = blank if units is None else tuple(units) if is_sequence(units) else (units,)
    if len(listed) != count or not all(isinstance(unit, str) for unit in listed):
        raise InputError(f"{argument} must be {count} strings, not {units!r}")
    titles = []
    for name, unit in zip(names or blank, listed, strict=True):
        words = [quoted(name)] * bool(name) + [f"in {quoted(unit)}"] * bool(unit)
        titles.append(" ".join(words) + ", " * bool(words))
    return titles


def _input_lines(numbers: FixedPoint | FloatingPoint, k: int) -> list[str]:
    if isinstance(numbers, FixedPoint) and k in numbers.layout.columns:
        return _code_lines(numbers.x, k)
    return []


def _output_lines(numbers: FixedPoint | FloatingPoint, k: int) -> list[str]:
    lines, rounding = [], _up(numbers.worst_error[k])
    if isinstance(numbers, FixedPoint):
        lines += _code_lines(numbers.y, k)
        rounding += f" ({_up(numbers.error_codes[k])} code)"
    from_inputs = f"plus {_up(numbers.input_error[k])} from rounding the inputs"
    if not (approximating := numbers.layout.approximation_error[k]):
        return [*lines, f"worst error {rounding}, {from_inputs}"]
    return [
        *lines,
        f"worst error {_up(approximating + numbers.worst_error[k])}, {from_inputs}",
        f"of that, a search found {_up(approximating)} between the table and what it approximates,",
        f"and the arithmetic adds up to {rounding}",
    ]


def _code_lines(scaling: Scaling, k: int) -> list[str]:
    offset = scaling.offset[k]
    return [
        f"value = {scaling.step[k]} * code {'-' if offset < 0 else '+'} {abs(offset)}, "
        f"for codes from {scaling.lowest[k]} to {scaling.highest[k]}"
    ]


def _outside_lines(numbers: FixedPoint | FloatingPoint) -> list[str]:
    if isinstance(numbers, FixedPoint):
        return ["An input code outside its range counts as the nearest code inside."]
    rule = numbers.layout.function.outside
    return [OUTSIDE_RULES["nan" if rule == "raise" else rule], NAN_RULE]  # C cannot raise


def _up(bound: float) -> str:
    """Print a bound with three digits, so that it is still a bound."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(float(bound))):g}"
