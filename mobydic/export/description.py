"""What an export says about itself, in its header and in its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Any, Self

from mobydic.arguments import is_sequence
from mobydic.errors import InputError
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.names import quoted
from mobydic.export.scaling import Scaling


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
        function, tables = numbers.layout.function, numbers.layout.tables
        inputs = _titles(function.input_names, units[0], function.inputs, "input_units")
        outputs = _titles(function.output_names, units[1], function.outputs, "output_units")
        entries = [_input_lines(numbers, k, title) for k, title in enumerate(inputs)]
        entries += [_output_lines(numbers, k, title) for k, title in enumerate(outputs)]
        labels = [*ports[0], *ports[1]]
        signals = [
            f"{'' if row else label:{max(map(len, labels))}}  {line}"
            for label, lines in zip(labels, entries, strict=True)
            for row, line in enumerate(lines)
        ]
        shape = " x ".join(map(str, tables[0].shape))
        kind = f"on {shape} knots" if len(tables) == 1 else f"in a sum of {len(tables)} tables"
        return cls(signals, f"{function.size} weights {kind}", _outside_lines(numbers))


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


def _input_lines(numbers: FixedPoint | FloatingPoint, k: int, title: str) -> list[str]:
    if k not in numbers.layout.columns:
        return [f"{title}not used"]
    low, high = numbers.layout.function.domain[:, k]
    lines = [f"{title}from {low:.12g} to {high:.12g}"]
    return lines + _code_lines(numbers.x, k) if isinstance(numbers, FixedPoint) else lines


def _output_lines(numbers: FixedPoint | FloatingPoint, k: int, title: str) -> list[str]:
    low, high = numbers.layout.output_range[:, k]
    lines, error = [f"{title}from {low:.12g} to {high:.12g}"], _up(numbers.worst_error[k])
    if isinstance(numbers, FixedPoint):
        lines += _code_lines(numbers.y, k)
        error += f" ({_up(numbers.error_codes[k])} code)"
    return [
        *lines,
        f"worst error {error}, plus {_up(numbers.input_error[k])} from rounding the inputs",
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
    rule = {
        "clamp": "An input outside its range counts as the nearest value inside.",
        "extend": "Outside the inputs' ranges, the slopes of the edge cells carry on.",
    }.get(numbers.layout.function.outside, "An input outside its range makes every output NaN.")
    return [rule, "An input that is NaN makes every output NaN."]


def _up(bound: float) -> str:
    """Print a bound with three digits, so that it is still a bound."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(float(bound))):g}"
