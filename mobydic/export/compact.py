"""Fixed-point arithmetic as C is written by hand, for tables whose knots can be held as codes.

An axis is a list of codes, or no list at all if it is even. A fraction f of a cell has F binary
places, where F is 16 or 32. A weight has at most F bits. So the value on a simplex,

    w_0 * 2^F + f_1 * (w_1 - w_0) + ... + f_n * (w_n - w_(n-1)),    f_1 >= ... >= f_n,

which lies between the least and the greatest w * 2^F, is exact in unsigned integers of 2F bits,
whatever wraps round on the way. A multilinear table, or one that an input multiplies, then blends
such values along each further axis, and cuts each blend off. The terms' sum is rounded once.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from math import ceil
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, IntArray
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.layout import KnotAxis, TermTable
from mobydic.export.scaling import Scaling

# Knots this near to a code, or to even spacing, count as such. Both are in codes, and the distance
# still enters the error bound. The first allows for doubles, and the second for single precision.
ON_CODE, EVEN = 2.0**-14, 2.0**-7


@dataclass(frozen=True, eq=False)
class CodeAxis:
    """An axis whose knots are whole numbers of (code - origin) * 2^places."""

    column: int
    origin: int
    places: int
    """The binary places below a code, which hold knots that lie between two codes."""
    bits: int
    """The width of the unsigned type that holds those numbers: 16 or 32."""
    knots: tuple[int, ...]
    """All the knots, or only the two ends if they are even."""
    cells: int
    moved: float
    """The largest distance from a knot of the function to the one that is held, in codes."""

    @classmethod
    def of(cls, axis: KnotAxis, x: Scaling, even_bits: int, uneven_bits: int) -> Self | None:
        """Round an axis's knots, or return None if two would coincide or the type is too narrow.

        Knots on codes take 16 bits if that holds them. Others take the given width, and use all
        that their codes leave of it as binary places.
        """
        own = x[axis.column : axis.column + 1]
        lowest, span = int(own.lowest[0]), int(own.highest[0] - own.lowest[0])
        if x.is_stated:
            exact = own.unrounded(axis.knots) - lowest
        else:
            exact = (axis.knots - axis.knots[0]) / np.ptp(axis.knots) * span
        is_even = axis.drift * np.ptp(exact) / axis.cells <= EVEN
        listed = exact[[0, -1]] if is_even else exact
        bits, places = 16 if span < 2**16 else 32, 0
        if np.abs(listed - np.rint(listed)).max() > ON_CODE:
            bits = even_bits if is_even else uneven_bits
            places = bits - span.bit_length()
        if places < 0:
            return None
        # An even axis may end one past the type, as at the full scale 2^16 of a converter.
        knots = np.clip(np.rint(listed * 2**places), 0, 2**bits if is_even else 2**bits - 1)
        if (np.diff(knots) < 1).any() or (is_even and np.ptp(knots) < axis.cells):
            return None
        held = np.linspace(knots[0], knots[-1], axis.cells + 1) if is_even else knots
        moved = float(np.abs(held / 2**places - exact).max())
        # Listing the codes themselves saves a subtraction, where they need no wider type.
        as_codes = len(knots) > 2 and places == 0 and lowest >= 0
        if as_codes and stored_bits(int(knots[-1]) + lowest) == stored_bits(int(knots[-1])):
            knots, lowest = knots + lowest, 0
        return cls(axis.column, lowest, places, bits, tuple(map(int, knots)), axis.cells, moved)

    @property
    def is_even(self) -> bool:
        """Whether a multiplication finds the cell, in place of a search."""
        return len(self.knots) == 2

    @property
    def knot_bits(self) -> int:
        """The width of a stored knot."""
        return stored_bits(self.knots[-1])

    @property
    def width(self) -> int:
        """The distance from the first knot to the last."""
        return self.knots[-1] - self.knots[0]

    @property
    def is_shift(self) -> bool:
        """Whether the spacing is a power of two, so that a shift and a mask find the place."""
        spacing, rest = divmod(self.width, self.cells)
        return self.is_even and not rest and spacing.bit_count() == 1 and 1 < spacing < 2**self.bits

    @property
    def codes(self) -> FloatArray:
        """Every knot as it is held, in codes and fractions of a code."""
        knots = np.linspace(0, self.width, self.cells + 1) + self.knots[0]
        return self.origin + (knots if self.is_even else np.array(self.knots)) / 2**self.places

    def rate(self, fraction_bits: int) -> int:
        """Return an even axis's cells for each unit, with `fraction_bits + bits` binary places.

        It is rounded up, by less than one place of a position over the whole axis, and the product
        is rounded down. So the last knot is met exactly.
        """
        return ceil(Fraction(self.cells << (fraction_bits + self.bits), self.width))

    def fraction_error(self, fraction_bits: int) -> float:
        """Bound the error of a position, in units of its last place."""
        one = 1 << fraction_bits
        if not self.is_even:
            return 0.5 if any(one % width for width in np.diff(self.knots).tolist()) else 0.0
        return 1.0 if (self.cells * one) % self.width else 0.0

    def positions(self, codes: NDArray[Any], fraction_bits: int) -> NDArray[Any]:
        """Return the cells up to each code, with `fraction_bits` binary places."""
        knots = np.array(self.knots, codes.dtype)
        at = np.clip((codes - self.origin) << self.places, self.knots[0], self.knots[-1])
        if self.is_even:
            return np.asarray((at - knots[0]) * self.rate(fraction_bits) >> self.bits)
        cell = np.searchsorted(self.knots[1:-1], at.astype(np.int64), side="right")
        along, width = at - knots[cell], np.diff(knots)[cell]
        return np.asarray(
            (cell << fraction_bits) + ((along << fraction_bits) + width // 2) // width
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CompactFixedPoint(FixedPoint):
    """A `FixedPoint` with this module's arithmetic. `fraction_bits` is its F."""

    axes: tuple[CodeAxis, ...]
    """One for each axis of the layout."""
    stored_width: int
    """The width of a stored weight."""
    zero_codes: IntArray
    """The output codes that weights of zero stand for."""

    @property
    def weight_bits(self) -> int:
        """The width of a stored weight."""
        return self.stored_width

    @property
    def base(self) -> IntArray:
        """The output codes that a sum of zero stands for."""
        return self.zero_codes

    @cached_property
    def knot_lists(self) -> dict[tuple[int, ...], int]:
        """The lists of knots to store, each with its number. Axes with equal lists share one."""
        lists = dict.fromkeys(axis.knots for axis in self.axes if not axis.is_even)
        return {knots: number for number, knots in enumerate(lists)}

    @property
    def bytes(self) -> int:
        """The size of the weights and of the lists of knots."""
        knots = sum(len(each) * stored_bits(each[-1]) for each in self.knot_lists)
        return (self.layout.size * stored_bits(2**self.stored_width - 1) + knots) // 8

    @property
    def products(self) -> int:
        """The multiplications for one output: one a step on a simplex, and two a blend."""
        return sum((walked + 2) * 2 ** (axes - walked) - 2 for walked, axes in self._readings)

    @property
    def simplices(self) -> list[int]:
        """The numbers of axes that the tables' simplices have."""
        return sorted({walked for walked, _ in self._readings})

    @property
    def has_blends(self) -> bool:
        """Whether some table has more axes than its simplex."""
        return any(walked < axes for walked, axes in self._readings)

    @property
    def has_rates(self) -> bool:
        """Whether some even axis has a rate that is no whole number of a position's last place."""
        return any(axis.is_even and axis.fraction_error(self.fraction_bits) for axis in self.axes)

    @property
    def _readings(self) -> list[tuple[int, int]]:
        """For each table, the axes that are read on a simplex, and all its axes."""
        return [(walked_axes(table), len(table.axes)) for table in self.layout.tables]

    def __call__(self, codes: Any) -> IntArray:
        """Return the output codes for rows of input codes, shaped as the function's values are."""
        return np.clip(super().__call__(codes), *self.y.word.limits)

    @cached_property
    def _integer(self) -> type:
        """int64 where every product fits it, and otherwise Python's unbounded integers."""
        return np.int64 if self.fraction_bits == 16 else object

    def _place(self, number: int, offsets: IntArray) -> tuple[IntArray, IntArray]:
        """Return each row's cell on one axis, and its fraction of that cell in fixed point."""
        axis, places = self.axes[number], self.fraction_bits
        codes = offsets[:, axis.column] + self.x.lowest[axis.column]
        position = axis.positions(codes.astype(self._integer), places).astype(np.int64)
        cell = np.minimum(position >> places, axis.cells - 1)
        return cell, position - (cell << places)

    def _interpolate(
        self, table: TermTable, weights: IntArray, places: list[tuple[IntArray, IntArray]]
    ) -> NDArray[Any]:
        """Return one term's value with `fraction_bits` more places, as rows x outputs."""
        if len(table.axes) == walked_axes(table):
            return super()._interpolate(table, weights, places)
        (cell, fraction), stride = places[table.axes[-1]], table.strides[-1]
        # Both layers are read as one table of fewer axes, from corners further along the first.
        layer = replace(table, axes=table.axes[:-1], strides=table.strides[:-1])
        values, (first, along) = [], places[table.axes[0]]
        for offset in (cell * stride, (cell + 1) * stride):
            shifted = list(places)
            shifted[table.axes[0]] = first + offset, along
            values.append(self._interpolate(layer, weights, shifted))
        rise = (values[1] - values[0]) * fraction.astype(self._integer)[:, None]
        return np.asarray(values[0] + np.sign(rise) * (np.abs(rise) >> self.fraction_bits))


def walked_axes(table: TermTable) -> int:
    """Return the axes that are read exactly, on a simplex. An edge of a cell is one too."""
    return max(table.walked, 1)


def stored_bits(greatest: int) -> int:
    """Return the width of the narrowest unsigned C type that holds a number."""
    return next(bits for bits in (8, 16, 32, 64) if greatest < 2**bits)
