"""The C types that hold a function's numbers and the steps of its arithmetic."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import FloatArray, one_of
from mobydic.errors import InputError
from mobydic.export.compact import CompactFixedPoint, stored_bits
from mobydic.export.composed_fixed import ComposedFixed
from mobydic.export.composed_numbers import ComposedFloat, ComposedLayout
from mobydic.export.fixed_point import FixedPoint, require_clear_codes
from mobydic.export.floating_point import FloatingPoint, Real
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import Word
from mobydic.export.storage import compact_forms, rewritable
from mobydic.export.tolerance import allowed_rounding, first_within
from mobydic.simplicial.function import PLAIN_TABLES_HINT

REALS: dict[str, Real] = {"float": np.float32, "double": np.float64}
WORDS = {
    "int16": [Word(16)],
    "int32": [Word(32)],
    "uint16": [Word(16, signed=False)],
    "uint32": [Word(32, signed=False)],
    "fixed": [Word(16), Word(32)],
}
ORDER_TABLE_FROM = 512  # weights: in a smaller term, a table of orders would add too many bytes
SYNONYMS = {
    "float32": "float",
    "single": "float",
    "float64": "double",
    "fixed16": "int16",
    "fixed32": "int32",
    "q15": "int16",
    "q31": "int32",
}


def type_named(dtype: Any) -> str:
    """Return the key of `REALS` or `WORDS` that a user's `dtype` stands for."""
    given = np.dtype(dtype).name if isinstance(dtype, type | np.dtype) else str(dtype)
    given = given.removesuffix("_t")
    return one_of(SYNONYMS.get(given, given), [*REALS, *WORDS], "dtype")


def numbers_for(
    layout: TableLayout,
    dtype: Any,
    tolerance: ArrayLike | None = None,
    *,
    input_codes: Any = None,
    output_codes: Any = None,
    input_scaling: Any = None,
    output_scaling: Any = None,
    weight_bits: int | None = None,
    in_ram: bool = False,
) -> FixedPoint | FloatingPoint:
    """Return a function's numbers in the type that `dtype` names, as constants or to rewrite."""
    kind = type_named(dtype)
    if in_ram and isinstance(layout, ComposedLayout):
        raise InputError(
            "storage='ram' is for a plain table. A function with limits or combinations is "
            "exported whole, since its error bounds, and a controller's audit and certificate, "
            f"hold only for the weights that it has. {PLAIN_TABLES_HINT}"
        )
    if kind in REALS:
        options = input_codes, output_codes, input_scaling, output_scaling, weight_bits
        if any(option is not None for option in options):
            raise InputError(
                "input_scaling, output_scaling, input_codes, output_codes and weight_bits are for "
                f"fixed point, not for {kind}"
            )
        if isinstance(layout, ComposedLayout):
            return ComposedFloat.around(layout, REALS[kind], tolerance)
        return FloatingPoint.of(layout, REALS[kind], tolerance, is_rewritable=in_ram)
    if in_ram and (kind == "fixed" or weight_bits is not None):
        raise InputError(
            "storage='ram' holds the weights as output codes, whatever their values. "
            "Name the word, as in dtype='int16', and give no weight_bits"
        )

    def quantise(word: Word) -> FixedPoint:
        x, y = word._replace(codes=input_codes), word._replace(codes=output_codes)
        scalings = input_scaling, output_scaling
        if isinstance(layout, ComposedLayout):
            return ComposedFixed.around(layout, x, y, weight_bits, scalings)
        model = _without_spare_guard_bits(layout, x, y, weight_bits, scalings)
        if in_ram:
            if tolerance is None:
                return rewritable(model, np.ones(layout.function.outputs))
            whole = allowed_rounding(tolerance, layout) + layout.approximation_error
            return rewritable(model, whole / model.y.step)  # nothing that follows the weights
        return smallest_form(model, _allowed_codes(model, tolerance), weight_bits)

    model = first_within(quantise, WORDS[kind], tolerance)
    if input_codes is not None:
        require_clear_codes(model)
    return model


def smallest_form(
    model: FixedPoint, allowed: FloatArray, weight_bits: int | None = None
) -> FixedPoint:
    """Return the form of a model with the fewest bytes that is within `allowed` codes, if any.

    With even axes, 32-bit fractions and weights no narrower, a compact form would only move the
    segments' few constants into its code, which would be the longer.
    """
    forms = [
        form
        for form in compact_forms(model, allowed, weight_bits)
        if form.fraction_bits == 16 or form.knot_lists or form.weight_bits < model.weight_bits
    ]
    return min([*forms, model], key=constant_bytes)


def _allowed_codes(model: FixedPoint, tolerance: ArrayLike | None) -> FloatArray:
    """Return what a tolerance leaves for the arithmetic, in output codes. The default is 1."""
    if tolerance is None:
        return np.maximum(model.error_codes, 1)
    return (allowed_rounding(tolerance, model.layout) - model.input_error) / model.y.step


def _without_spare_guard_bits(
    layout: TableLayout, x: Word, y: Word, weight_bits: int | None, scalings: tuple[Any, Any]
) -> FixedPoint:
    """Quantise with weights as wide as the output, if the error bound is then still 1 code.

    Any guard bit would need the next wider C type, which doubles the size of the table.
    """
    if weight_bits is None:
        model = FixedPoint.of(layout, x, y, y.bits, scalings)
        if model.error_codes.max() <= 1:
            return model
    return FixedPoint.of(layout, x, y, weight_bits, scalings)


@dataclass(frozen=True)
class IntegerWidths:
    """The widths that fixed-point C computes in."""

    weight: int
    """The bits of the type that stores a weight."""
    position: int
    """Those of a position on an axis."""
    fraction: int
    """Those of a fraction of a cell."""
    split: int
    """If a sum of products would overflow 64 bits, each fraction is split in two, and this is the
    width of the lower part. Otherwise it is 0."""

    @classmethod
    def of(cls, model: FixedPoint) -> Self:
        """Choose the narrowest types that cannot overflow."""
        places, weight_bits = model.fraction_bits, model.weight_bits
        carries = (max(len(table.axes) for table in model.layout.tables) + 1).bit_length()
        room = 63 - weight_bits - carries
        split = 0 if places <= room else min(places // 2, model.shift - 1)
        if model.stage_bits is not None:  # one product at a time, of sizes without their signs
            carries, room = model.stage_bits, 63 - weight_bits - model.stage_bits
            split = 0 if places <= room else places // 2
        if places - split > room:
            raise InputError(
                f"Weights of {weight_bits} bits overflow the sums of fixed-point C. "
                f"Give a weight_bits of at most {63 - carries - (places + 1) // 2}, or use double"
            )
        weight = stored_bits(2**weight_bits - 1)
        position = 32 if model.position_bits <= 32 else 64
        return cls(weight, position, 32 if places <= 30 and weight_bits <= 31 else 64, split)


def order_tables(numbers: FixedPoint | FloatingPoint) -> dict[int, NDArray[Any]]:
    """Return a table of offsets for each large floating-point term of four axes, by term.

    The six comparisons between four fractions, as the bits of a number, pick one of 64 rows. That
    row holds, for each axis, the offset of the vertex from which the simplex steps along it. With
    four axes this is faster than computing the offsets. With more, the table would be too long.
    """
    layout, found = numbers.layout, {}
    for number, table in enumerate(layout.tables):
        is_worth_it = table.walked == 4 and table.weights.size >= ORDER_TABLE_FROM
        if isinstance(numbers, FixedPoint) or not is_worth_it:
            continue
        later_first = np.array(list(product((0, 1), repeat=6))).T
        starts = np.zeros((64, 4), np.int64)
        for (i, j), swapped in zip(combinations(range(4), 2), later_first, strict=True):
            starts[:, i] += swapped * table.strides[j] * layout.function.outputs
            starts[:, j] += (1 - swapped) * table.strides[i] * layout.function.outputs
        found[number] = starts.astype(np.min_scalar_type(starts.max()))
    return found


def signal_type(numbers: FixedPoint | FloatingPoint) -> np.dtype[Any]:
    """Return the type of the inputs and outputs."""
    if isinstance(numbers, FloatingPoint):
        return np.dtype(numbers.real)
    return np.dtype(f"{'' if numbers.x.word.signed else 'u'}int{numbers.x.word.bits}")


def type_name(numbers: FixedPoint | FloatingPoint) -> str:
    """Return the type of the inputs and outputs as C names it."""
    if isinstance(numbers, FloatingPoint):
        return numbers.type_name
    return f"{signal_type(numbers)}_t"


def integer_name(bits: int, signed: bool) -> str:
    """Name an integer type. A DSP whose smallest type has 16 bits has `char`, but no `uint8_t`."""
    if bits == 8:
        return "signed char" if signed else "unsigned char"
    return f"int{bits}_t" if signed else f"uint{bits}_t"


def constant_bytes(numbers: FixedPoint | FloatingPoint) -> int:
    """Return the size of the weights and of the tables that describe the axes."""
    if isinstance(numbers, ComposedFixed | ComposedFloat):
        return numbers.own_bytes + (constant_bytes(numbers.table) if numbers.table else 0)
    size, weights = signal_type(numbers).itemsize, numbers.layout.size
    if isinstance(numbers, CompactFixedPoint):
        return numbers.bytes
    if isinstance(numbers, FixedPoint):
        widths = IntegerWidths.of(numbers)
        position = widths.position // 8
        segment = 2 * position + max(2 * size, position)  # with its padding
        return weights * widths.weight // 8 + segment * sum(map(len, set(numbers.segments)))
    lists = [numbers.locators[number] for number in set(numbers.knot_owners)]
    axes = sum(
        {"even": 3, "search": len(axis.knots), "exact": 2 * len(axis.knots)}[axis.method]
        for axis in lists
    )
    return size * (weights + axes) + sum(table.nbytes for table in order_tables(numbers).values())


def operations(numbers: FixedPoint | FloatingPoint) -> dict[str, int]:
    """Count the costly steps of one call at a point inside the domain."""
    if isinstance(numbers, ComposedFixed | ComposedFloat):
        counts = operations(numbers.table) if numbers.table else {"multiplications": 0}
        return counts | {"multiplications": counts["multiplications"] + numbers.own_products}
    layout = numbers.layout
    outputs, reads = layout.function.outputs, sum(table.reads for table in layout.tables)
    # Each weight but a term's first costs a multiplication, and so does a factor.
    steps = reads - sum(table.factor is None for table in layout.tables)
    if isinstance(numbers, CompactFixedPoint):
        searched = [len(axis.knots) for axis in numbers.axes if not axis.is_even]
        scaled = sum(axis.is_even and not axis.is_shift for axis in numbers.axes)
        multiplications, divisions = outputs * numbers.products + scaled, len(searched)
    elif isinstance(numbers, FixedPoint):
        searched = [len(segments) for segments in numbers.segments]
        products = outputs * steps * (2 if IntegerWidths.of(numbers).split else 1)
        multiplications, divisions = products + 2 * len(searched), 0
    else:
        searched = [len(axis.knots) - 1 for axis in numbers.locators if axis.method != "even"]
        divisions = len(searched)
        multiplications = outputs * steps + len(layout.axes) - divisions
    return {
        "weights read": outputs * reads,
        "multiplications": multiplications,
        "divisions": divisions,
        "search steps": sum((count - 1).bit_length() for count in searched),
    }
