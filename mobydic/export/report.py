"""What an export says about itself: in the header of its code, and in the report it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from math import isfinite
from pathlib import Path
from typing import Any, Self

from mobydic.arguments import FloatArray, is_sequence
from mobydic.errors import InputError
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.layout import TableLayout
from mobydic.export.names import quoted
from mobydic.export.scaling import Scaling
from mobydic.simplicial import ComposedFunction

OUTSIDE_RULES = {
    "clamp": "An input outside its range counts as the nearest value inside.",
    "extend": "Outside the inputs' ranges, the slopes of the edge cells carry on.",
    "nan": "An input outside its range makes every output NaN.",
    "raise": "An input outside its range is an error.",
}
NAN_RULE = "An input that is NaN makes every output NaN."
LEVEL_RULE = "So does a categorical input that is none of its codes."
PLAIN_TABLE = "piecewise-affine lookup table"
RANGE_DIGITS = 6  # of a range's width, to which its ends are written
SURE_DIGITS = 12  # of a computed number. Further ones may be rounding


@dataclass(frozen=True)
class Description:
    """Lines of plain ASCII for a header: on each signal, on the size, and on the outside rule."""

    signals: list[str]
    size: str
    outside: list[str]
    kind: str = PLAIN_TABLE

    @classmethod
    def of(
        cls,
        numbers: FixedPoint | FloatingPoint,
        ports: tuple[Sequence[str], Sequence[str]],
        units: tuple[Any, Any],
        for_any_weights: bool = False,
    ) -> Self:
        """Describe a function. `ports` and `units` each hold the inputs' and then the outputs'.

        `for_any_weights` leaves out the outputs' ranges and errors, which follow the weights.
        """
        function, ranges = numbers.layout.function, signal_ranges(numbers.layout, units)
        details = [_input_lines(numbers, k) for k in range(function.inputs)]
        details += [_output_lines(numbers, k) for k in range(function.outputs)]
        if for_any_weights:
            titles = _titles(function.output_names, units[1], function.outputs, "output_units")
            ranges[function.inputs :] = [f"{title}as the weights give it" for title in titles]
            details[function.inputs :] = [
                [scaling_text(numbers.y, k)] if isinstance(numbers, FixedPoint) else []
                for k in range(function.outputs)
            ]
        entries = [[first, *rest] for first, rest in zip(ranges, details, strict=True)]
        labels = [*ports[0], *ports[1]]
        signals = [
            f"{'' if row else label:{max(map(len, labels))}}  {line}"
            for label, lines in zip(labels, entries, strict=True)
            for row, line in enumerate(lines)
        ]
        layout = numbers.layout
        return cls(signals, size_of(layout), _outside_lines(numbers), kind_of(layout))


def kind_of(layout: TableLayout) -> str:
    """Say what the function is, for the first line of a header."""
    function = layout.function
    if not isinstance(function, ComposedFunction):
        return "multilinear lookup table" if function.basis.is_multilinear else PLAIN_TABLE
    if function.is_sum_on_combinations:
        return "piecewise-affine function of combinations of inputs"
    return "piecewise-affine function with limits"


def size_of(layout: TableLayout) -> str:
    """Say how many weights there are, and in what shape."""
    if isinstance(layout.function, ComposedFunction):
        return layout.function.parts_in_words()
    tables = layout.tables
    shape = " x ".join(map(str, tables[0].shape))
    kind = f"on {shape} knots" if len(tables) == 1 else f"in a sum of {len(tables)} tables"
    reading = ", multilinear" if layout.function.basis.is_multilinear else ""
    return f"{layout.size} weights {kind}{reading}"


def signal_ranges(layout: TableLayout, units: tuple[Any, Any]) -> list[str]:
    """Give the name, the unit and the range of each input, and then of each output."""
    function = layout.function
    titles = _titles(function.input_names, units[0], function.inputs, "input_units")
    titles += _titles(function.output_names, units[1], function.outputs, "output_units")
    ranges = [*function.domain.T, *layout.output_range.T]
    texts = [range_text(low, high) if isfinite(low) else "not used" for low, high in ranges]
    for k, levels in layout.levels.items():
        named = zip(levels.codes, map(quoted, levels.labels), strict=True)
        texts[k] = "one of " + ", ".join(f"{code:.12g} for {label}" for code, label in named)
    for k in layout.factors:
        texts[k] += "; as a factor it may pass that range"
    return [title + text for title, text in zip(titles, texts, strict=True)]


def range_text(low: float, high: float) -> str:
    """Write a finite range as "from 0.5 to 2", with the digits that its width calls for.

    The ends are rounded inward, so that they are valid inputs. Whole numbers keep every digit.
    """
    width, ends = Decimal(float(high)) - Decimal(float(low)), []
    for value, rounding in ((low, ROUND_CEILING), (high, ROUND_FLOOR)):
        end = Decimal(f"{value:.{SURE_DIGITS}g}")
        if width:
            beyond_width = max(end.adjusted() - width.adjusted(), 0)
            digits = max(RANGE_DIGITS + beyond_width, end.adjusted() + 1)
            end = Context(digits, rounding).plus(end)
        ends.append(f"{float(end):.{SURE_DIGITS}g}")
    return f"from {ends[0]} to {ends[1]}"


def scaling_text(scaling: Scaling, k: int) -> str:
    """Say what the codes of signal k stand for. An offset that is mere rounding is written as 0."""
    step, offset = scaling.step[k], scaling.offset[k]
    if abs(offset) < 10.0**-RANGE_DIGITS * step:
        offset = 0.0
    return (
        f"value = {step} * code {'-' if offset < 0 else '+'} {abs(offset)}, "
        f"for codes from {scaling.lowest[k]} to {scaling.highest[k]}"
    )


def _titles(names: Sequence[str] | None, units: Any, count: int, argument: str) -> list[str]:
    """Return a lead-in such as '"speed" in "rpm", ' for each signal."""
    blank = ("",) * count
    listed = blank if units is None else tuple(units) if is_sequence(units) else (units,)
    if len(listed) != count or not all(isinstance(unit, str) for unit in listed):
        raise InputError(f"{argument} must be {count} strings, not {units!r}")
    titles = []
    for name, unit in zip(names or blank, listed, strict=True):
        words = [quoted(name)] if name else []
        if unit:
            words.append(f"in {quoted(unit)}")
        titles.append(f"{' '.join(words)}, " if words else "")
    return titles


def _input_lines(numbers: FixedPoint | FloatingPoint, k: int) -> list[str]:
    if isinstance(numbers, FixedPoint) and k in numbers.layout.columns:
        return [scaling_text(numbers.x, k)]
    return []


def _output_lines(numbers: FixedPoint | FloatingPoint, k: int) -> list[str]:
    lines, rounding = [], _rounded_up(numbers.worst_error[k])
    if isinstance(numbers, FixedPoint):
        lines.append(scaling_text(numbers.y, k))
        rounding += f" ({_rounded_up(numbers.error_codes[k])} code)"
    from_inputs = f"plus {_rounded_up(numbers.input_error[k])} from rounding the inputs"
    if not (approximating := numbers.layout.approximation_error[k]):
        return [*lines, f"worst error {rounding}, {from_inputs}"]
    found = _rounded_up(approximating)
    return [
        *lines,
        f"worst error {_rounded_up(approximating + numbers.worst_error[k])}, {from_inputs}",
        f"of that, a search found {found} between the table and what it approximates,",
        f"and the arithmetic adds up to {rounding}",
    ]


def _outside_lines(numbers: FixedPoint | FloatingPoint) -> list[str]:
    if isinstance(numbers, FixedPoint):
        return ["An input code outside its range counts as the nearest code inside."]
    rule = numbers.layout.function.outside
    lines = [OUTSIDE_RULES["nan" if rule == "raise" else rule], NAN_RULE]  # C cannot raise
    return [*lines, LEVEL_RULE] if numbers.layout.levels else lines


def _rounded_up(bound: float) -> str:
    """Write a bound with three digits, rounded up so that it is still a bound."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(float(bound))):g}"


@dataclass(frozen=True, eq=False)
class Report:
    """The files of an export, the size of its constants, and its accuracy.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> report = mobydic.export_c(f, "code", name="gain")
        >>> report.name, report.output_range.ravel()
        ('gain', array([ 0., 12.]))
        >>> bool(report.worst_error[0] < 1e-5 * 12)
        True
    """

    name: str
    """The name of the entry point or the entity."""
    files: tuple[Path, ...]
    """The paths written."""
    bytes: int
    """The size of the weights, in all their copies, and of the tables that describe the axes."""
    numbers: FixedPoint | FloatingPoint = field(repr=False)
    """The function's constants, as the code holds them."""
    description: Description = field(repr=False)
    """What the code's header says about the signals."""

    @property
    def model(self) -> FixedPoint | None:
        """The bit-exact model, whose `x` and `y` hold the scaling. Floating point has none."""
        return self.numbers if isinstance(self.numbers, FixedPoint) else None

    @property
    def output_range(self) -> FloatArray:
        """Two rows: limits on each output in the domain. For a sum they may not be reached."""
        return self.numbers.layout.output_range.copy()

    @property
    def worst_error(self) -> FloatArray:
        """Each output's whole error at the same inputs: that of approximating and of rounding."""
        return self.approximation_error + self.rounding_error

    @property
    def approximation_error(self) -> FloatArray:
        """The `max_error` of an approximation or a controller, and 0 for any other table."""
        return self.numbers.layout.approximation_error.copy()

    @property
    def rounding_error(self) -> FloatArray:
        """For each output, a bound on the distance from the Python table at the same inputs."""
        return self.numbers.worst_error

    @property
    def input_error(self) -> FloatArray:
        """For each output, the most that rounding physical inputs to the input type adds."""
        return self.numbers.input_error

    def _summary(self, kind: str, cost: str) -> str:
        lines = [
            f"{self.name}: {kind}, {self.description.size}",
            f"{self.bytes:,} bytes of constants; {cost}",
            *self.description.signals,
            "Files: " + ", ".join(path.name for path in self.files),
        ]
        return "\n  ".join(lines)
