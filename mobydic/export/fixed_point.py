"""The integer arithmetic that the C and the VHDL follow bit for bit, and its error bound.

An input code becomes a *position*: cells along an axis, with `fraction_bits` binary places.
Weights count up from their term's least, in output codes with `guard_bits` binary places. The
products of the two are added exactly, over all terms, and rounded once. So, in output codes,

    error <= 1/2 + the weights' rounding + the largest rises across a cell * the positions' error

and the two kinds of binary places are chosen to keep the last two parts within 1/2.

A multilinear table multiplies fractions with each other, which no word could hold exactly. There
each product is cut off, `stage_bits` places below a weight's last, and the bound allows for that.
An input that multiplies a table becomes one more axis of it, and is treated in the same way.
"""

from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import pairwise
from math import ceil, floor, log2
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import FloatArray, IntArray, whole_number
from mobydic.errors import InputError
from mobydic.export.layout import KnotAxis, TableLayout, TermTable
from mobydic.export.scaling import MIN_BITS, Scaling, ShortWordError, Word, fitting_scaling
from mobydic.simplicial.points import as_points

POSITION_ERROR = 2  # in units of a position's last place, as `_segments` explains
MAX_WEIGHT_BITS = 48  # the weights are scaled in doubles, which have 53
# A domain could be in codes already if it passes their range by at most CODE_MARGIN of that, as a
# fit's may, and its largest value is over CODE_SHARE of the largest code.
CODE_MARGIN, CODE_SHARE = 0.1, 0.25
STAGE_ERROR = 1 / 16  # in output codes: what cutting off all the products may add
SCALING_ROUNDING = 2.0**-49  # the relative error of scaling the weights in doubles


class Segment(NamedTuple):
    """One linear piece of the map from an input's codes to positions on an axis.

    From the code `first` on, position = start + ((code - first) * slope >> input bits), where codes
    count up from the input's lowest. An even axis is one segment, and any other has one for each
    cell. A code that lies past an end of the axis has a segment of its own, with a slope of 0.
    """

    first: int
    start: int
    slope: int


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """A function from input codes to output codes, with every bit as the exported code gives it.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> scalings = {"input_scaling": (0.001, 0), "output_scaling": (0.01, 0)}
        >>> model = mobydic.export_c(f, "code", dtype="int16", **scalings).model
        >>> model([500, 2000])
        array([ 500, 1100])
        >>> model.predict([0.5, 2.0])
        array([ 5., 11.])
    """

    layout: TableLayout
    """The exact function, as plain tables."""
    x: Scaling
    """What the input codes stand for."""
    y: Scaling
    """What the output codes stand for."""
    weights: tuple[IntArray, ...]
    """Each term's stored weights, counted up from its least."""
    guard_bits: int
    """The binary places of a weight below an output code."""
    fraction_bits: int
    """The binary places of a position in a cell."""
    error_codes: FloatArray
    """For each output, a bound on the distance from the exact function at the same input codes."""
    stage_bits: int | None = None
    """The binary places below a weight's last that a product keeps. None keeps them all."""
    is_rewritable: bool = field(default=False, kw_only=True)
    """If so, the weights are output codes in the output's own type, and a sum saturates."""

    @classmethod
    def of(
        cls,
        layout: TableLayout,
        x: Word,
        y: Word,
        weight_bits: int | None = None,
        scalings: tuple[Any, Any] = (None, None),
    ) -> Self:
        """Quantise a function. By default the weights are wide enough for a bound of 1 code.

        `scalings` are those stated for the inputs and the outputs. Without one, each range is
        spread over the word's codes.
        """
        layout = layout.with_factors_as_axes()
        inputs = input_scaling(layout, x, scalings[0])
        if scalings[1] is None:
            outputs = Scaling.onto(y, layout.output_range, layout.constant, "output_codes")
        else:
            outputs = Scaling.stated(y, scalings[1], layout.output_range, "output")
        if weight_bits is None:
            weight_bits = y.bits + guard_bits_for(len(layout.tables))
        width = whole_number(weight_bits, "weight_bits", least=MIN_BITS, most=MAX_WEIGHT_BITS)
        guard_bits = width - y.bits
        weights, error = rounded_weights(layout, outputs, guard_bits)
        # All in output codes. The positions may add what the weights leave of half a code, or a
        # quarter of the weights' own error if those are too narrow to leave any.
        rounding = error * 2.0**-guard_bits + SCALING_ROUNDING * 2.0**y.bits
        stage_bits = None
        if layout.has_blends:  # each axis costs a term less than one of the last places
            stages = sum(len(table.axes) for table in layout.tables)
            stage_bits = max(ceil(log2(stages / STAGE_ERROR)) - guard_bits, 0)
            rounding = rounding + stages * 2.0 ** -(guard_bits + stage_bits)
        rises = (POSITION_ERROR + inputs.is_stated) * layout.sensitivity.sum(axis=0) / outputs.step
        allowed = np.where(rounding < 0.5, 0.5 - rounding, rounding / 4)
        needed = ceil(log2(max((rises / allowed).max(), 4)))
        # A fraction of up to 30 places fits int32_t, and a position with up to 41 fits uint64_t.
        fraction_bits = max(min(needed, 30 if y.bits <= 16 else 41), 2 - guard_bits)
        bound = 0.5 + rounding + rises * 2.0**-fraction_bits
        return cls(layout, inputs, outputs, weights, guard_bits, fraction_bits, bound, stage_bits)

    @property
    def weight_bits(self) -> int:
        """The width of a stored weight, and of the sum of one from each term."""
        return self.y.word.bits + self.guard_bits

    @property
    def shift(self) -> int:
        """The binary places of the sum, which the one rounding drops."""
        return self.guard_bits + (
            self.fraction_bits if self.stage_bits is None else self.stage_bits
        )

    @property
    def position_bits(self) -> int:
        """The width of the greatest position."""
        return self.fraction_bits + max(axis.cells for axis in self.layout.axes).bit_length()

    @property
    def worst_error(self) -> FloatArray:
        """`error_codes` in the outputs' own units."""
        return self.error_codes * self.y.step

    @cached_property
    def input_error(self) -> FloatArray:
        """The most that rounding the inputs to their nearest codes adds to each output's error."""
        x, domain = self.x, self.layout.function.domain
        if not x.is_stated:
            return self.layout.input_error(x.step / 2)
        are_codes = (x.step == 1) & (x.offset % 1 == 0)  # so there is nothing to round
        first, last = x.unrounded(domain)
        codes = np.maximum(0.5, np.maximum(x.lowest - first, last - x.highest))
        return self.layout.input_error(np.where(are_codes, 0, codes * x.step))

    @cached_property
    def base(self) -> IntArray:
        """The output codes that a sum of zero stands for."""
        return self.y.lowest if self.y.is_stated else self.y.encode(self.layout.output_range[0])

    @cached_property
    def segments(self) -> tuple[tuple[Segment, ...], ...]:
        """For each axis, the map from codes to positions."""
        return tuple(_segments(axis, self.x, self.fraction_bits) for axis in self.layout.axes)

    def __call__(self, codes: ArrayLike) -> IntArray:
        """Return the output codes for rows of input codes, shaped as the function's values are."""
        function = self.layout.function
        rows, shape = as_points(codes, function.inputs)
        offsets = np.clip(self.x.checked(rows), self.x.lowest, self.x.highest) - self.x.lowest
        places = [self._place(number, offsets) for number in range(len(self.layout.axes))]
        interpolate = self._interpolate if self.stage_bits is None else self._interpolate_in_stages
        total = sum(
            interpolate(table, weights, places)
            for table, weights in zip(self.layout.tables, self.weights, strict=True)
        )
        rounded = np.asarray((total + (1 << self.shift - 1)) >> self.shift, np.int64)
        return (self.base + rounded).reshape(shape + function.value_shape)

    def predict(self, X: ArrayLike) -> FloatArray:
        """Return what the target computes at X, in physical units: encode, evaluate and decode."""
        function = self.layout.function
        points, shape = function.as_points(X)
        values = self.y.decode(self(self.x.encode(points)))
        return values.reshape(shape + function.value_shape)

    @cached_property
    def _integer(self) -> type:
        """int64 where every product fits it, and otherwise Python's unbounded integers."""
        products = self.fraction_bits + self.weight_bits + (self.stage_bits or 0)
        widest = max(self.position_bits + self.x.word.bits, products)
        return np.int64 if widest < 63 else object

    def _place(self, number: int, offsets: IntArray) -> tuple[IntArray, IntArray]:
        """Return each row's cell on one axis, and its fraction of that cell in fixed point."""
        axis = self.layout.axes[number]
        first, start, slope = np.array(self.segments[number], self._integer).T
        offset = offsets[:, axis.column]
        at = np.searchsorted(first.astype(np.int64), offset, side="right") - 1
        position = start[at] + ((offset - first[at]) * slope[at] >> self.x.word.bits)
        cell = np.minimum(position >> self.fraction_bits, axis.cells - 1)
        return cell.astype(np.int64), (position - (cell << self.fraction_bits)).astype(np.int64)

    def _interpolate(
        self, table: TermTable, weights: IntArray, places: list[tuple[IntArray, IntArray]]
    ) -> NDArray[Any]:
        """Return one term's value with no rounding, as rows x outputs.

        In Kuhn's triangulation, the simplex steps along the axes in the order of falling fractions,
        and the barycentric coordinates are the differences of those fractions.
        """
        cells, fractions = np.transpose([places[number] for number in table.axes], (1, 2, 0))
        order, strides = np.argsort(-fractions, axis=1), np.array(table.strides)
        vertices = np.column_stack([cells @ strides, strides[order]]).cumsum(axis=1)
        falling = np.take_along_axis(fractions, order, axis=1)
        shares = -np.diff(falling, prepend=1 << self.fraction_bits, append=0)
        return (shares.astype(self._integer)[:, :, None] * weights[vertices]).sum(axis=1)

    def _interpolate_in_stages(
        self, table: TermTable, weights: IntArray, places: list[tuple[IntArray, IntArray]]
    ) -> NDArray[Any]:
        """Return one term's value with `stage_bits` more places, as rows x outputs.

        Each layer is read on its simplex, if it has axes, and the layers are blended axis by axis.
        """
        cells, fractions = np.transpose([places[number] for number in table.axes], (1, 2, 0))
        strides, values = np.array(table.strides), weights.astype(self._integer) << self.stage_bits
        order = np.argsort(-fractions[:, : table.walked], axis=1, kind="stable")

        def part(fraction: IntArray, rise: NDArray[Any]) -> NDArray[Any]:
            """Return fraction * rise, rounded towards 0."""
            size = np.abs(rise) * fraction.astype(self._integer)[:, None] >> self.fraction_bits
            return np.where(rise < 0, -size, size)

        def read(corner: IntArray, axes: int) -> NDArray[Any]:
            """Return the value on the first `axes` axes, from this corner."""
            if axes > table.walked:
                below, above = read(corner, axes - 1), read(corner + strides[axes - 1], axes - 1)
                return below + part(fractions[:, axes - 1], above - below)
            total = values[corner]
            for axis in order.T:
                fraction, head = fractions[np.arange(len(axis)), axis], corner + strides[axis]
                total, corner = total + part(fraction, values[head] - values[corner]), head
            return total

        return read(cells @ strides, len(table.axes))

    def __repr__(self) -> str:
        return (
            f"<FixedPoint: inputs {self.x.word}; outputs {self.y.word}; weights "
            f"{self.weight_bits} bits; error at most {self.error_codes.max():.3g} codes>"
        )


def require_clear_codes(model: FixedPoint) -> None:
    """Refuse `input_codes` where the domain could itself be in those codes.

    A table on the codes 135 to 3977 of a converter would be stretched over 0 to 4095, and give
    wrong values that no check could notice. Only the user knows which of the two is meant.
    """
    x, domain = model.x, model.layout.function.domain
    codes = np.array([x.lowest, x.highest])
    margin = CODE_MARGIN * (x.highest - x.lowest)
    inside = (domain[0] >= x.lowest - margin) & (domain[1] <= x.highest + margin)
    as_large = np.abs(domain).max(axis=0) > CODE_SHARE * np.abs(codes).max(axis=0)
    unclear = inside & as_large & (np.abs(domain - codes) > 0.5).any(axis=0)
    if unclear.any():
        k = int(np.argmax(unclear))
        stretched = list(zip(x.step.tolist(), x.offset.tolist(), strict=True))
        raw = [(1, 0) if own else pair for own, pair in zip(unclear, stretched, strict=True)]
        raise InputError(
            f"input_codes would stretch input {k}, which runs from {domain[0, k]:.12g} to "
            f"{domain[1, k]:.12g}, over the codes {x.lowest[k]} to {x.highest[k]}. If its values "
            f"are codes already, give input_scaling={raw} instead. To stretch it all the same, "
            f"give input_scaling={stretched}"
        )


def guard_bits_for(terms: int) -> int:
    """Return the bits that keep the rounding of all the terms' weights within 1/4 of a code."""
    return 1 if terms == 1 else 2 + (terms - 1).bit_length()


def input_scaling(layout: TableLayout, word: Word, stated: Any) -> Scaling:
    """Return the inputs' scaling.

    Fixed point cannot extrapolate, so under the rule "extend" the domain must take every code. A
    categorical input keeps the codes of its levels, whatever is stated.
    """
    function = layout.function
    extends, unused = function.outside == "extend", np.isinf(function.domain[0])
    domain = np.where(unused, 0.0, function.domain)
    is_categorical = np.isin(range(function.inputs), list(layout.levels))
    for k, levels in layout.levels.items():
        if (levels.codes % 1).any():
            raise InputError(
                f"Fixed point needs whole codes, but input {k} has the levels {levels}"
            )
        if levels.codes[0] < word.limits[0] or levels.codes[-1] > word.limits[1]:
            raise ShortWordError(f"A word of {word} cannot hold the levels of input {k}: {levels}")
    if stated is None:
        if extends and word.codes is None:
            word = word._replace(codes=word.limits)
        if layout.levels:
            codes = word.code_range(function.inputs, "input_codes")
            word = word._replace(codes=np.where(is_categorical, domain, codes))
        scaling = Scaling.onto(word, domain, unused, "input_codes")
        spans = scaling.highest - scaling.lowest
    else:
        if layout.levels and np.shape(stated) in ((2,), (1, 2), (function.inputs, 2)):
            stated = np.where(is_categorical[:, None], (1.0, 0.0), stated)
        scaling = Scaling.stated(word, stated, np.where(unused, np.nan, domain), "input")
        spans = np.ptp(scaling.unrounded(function.domain), axis=0)
        if (spans < 1).any():
            k = int(spans.argmin())
            raise InputError(
                f"input_scaling has a step that is wider than the range of input {k}. Use a "
                f"scaling that fits, such as {fitting_scaling(word, *domain[:, k].tolist())}"
            )
    if extends and (spans < 2**word.bits - 1)[~is_categorical].any():
        raise InputError(
            f"input_{'scaling' if scaling.is_stated else 'codes'} leaves codes outside the domain, "
            "where fixed point cannot extend: the outputs would overflow. Use every code, or a "
            "function with outside='clamp'"
        )
    return scaling


def rounded_weights(
    layout: TableLayout, y: Scaling, guard_bits: int
) -> tuple[tuple[IntArray, ...], FloatArray]:
    """Return each term's weights as integers, and the sum of the terms' largest rounding errors.

    Both are in units of 2^-guard_bits output codes. No weight is rounded up so far that a sum could
    pass the highest code.
    """
    places = 2.0**guard_bits
    exact = [(t.weights - t.weights.min(axis=0)) / (y.step / places) for t in layout.tables]
    headroom = np.zeros(layout.function.outputs)
    if y.is_stated:  # the range starts above the lowest code, and ends below the highest
        first, last = y.unrounded(layout.output_range)
        exact[0] = exact[0] + (first - y.lowest) * places
        headroom = (y.highest - last) * places / len(exact)
    weights, error = [], np.zeros(layout.function.outputs)
    for table in exact:
        rounded = np.minimum(
            np.rint(table), np.floor((table.max(axis=0) + headroom) * (1 + SCALING_ROUNDING))
        )
        weights.append(rounded.astype(np.int64))
        error += np.abs(rounded - table).max(axis=0)
    return tuple(weights), error


def _segments(axis: KnotAxis, x: Scaling, fraction_bits: int) -> tuple[Segment, ...]:
    """Return the segments of an axis, worked out in rational arithmetic.

    A position is then off by at most two units in its last place. One is from the slope, which is
    rounded up by less than that over the whole span, and the product, which is rounded down. The
    other is from rounding `start`, or from treating nearly even knots as even. Under a stated
    scaling an axis can have both of those, which makes a third unit.
    """
    one, own = 1 << fraction_bits, x[axis.column : axis.column + 1]
    lowest, span = int(own.lowest[0]), int(own.highest[0] - own.lowest[0])
    bottom, top = Fraction(0), Fraction(span)
    if x.is_stated:
        bottom, top = (Fraction(end) - lowest for end in own.unrounded(axis.knots[[0, -1]]))
    cells = axis.cells if axis.drift <= 0.5 / one else 1  # in each segment
    knots = [Fraction(knot) for knot in axis.knots[::cells]]
    codes = [bottom + (k - knots[0]) / (knots[-1] - knots[0]) * (top - bottom) for k in knots]
    segments = {0: Segment(0, 0, 0)}
    for number, (left, right) in enumerate(pairwise(codes)):
        first, rate = max(ceil(left), 0), cells * one / (right - left)
        if first <= right and first <= span:  # otherwise no code falls in the segment
            start = floor(number * one + (first - left) * rate)
            slope = ceil(rate * (1 << x.word.bits)) if first + 1 <= right else 0
            segments[first] = Segment(first, start, slope)
    if top < span:
        segments[span] = Segment(span, axis.cells * one, 0)
    return tuple(segments.values())
