"""A function as plain arrays, from which every export and every number format starts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import InputError, TooLargeError
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.grid import EPSILON
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.model import ModelLike, parts_of

MAX_WEIGHTS = 2**22  # the source text is built in memory, and a compiler has to read it
LARGEST_WEIGHT = 1e290  # leaves room in a double for sums, differences and error bounds
NOISE = 1e-11  # an output that varies by less than this share of its size is a constant


@dataclass(frozen=True, eq=False)
class KnotAxis:
    """Knots on one input. Terms with the same knots share an axis, so it is searched once."""

    column: int
    knots: FloatArray

    @property
    def cells(self) -> int:
        """The number of intervals."""
        return len(self.knots) - 1

    @cached_property
    def drift(self) -> float:
        """The largest distance of a knot from where even spacing would put it, in cells."""
        unit = (self.knots - self.knots[0]) / (self.knots[-1] - self.knots[0])
        return float(np.abs(unit * self.cells - np.arange(len(unit))).max())


@dataclass(frozen=True, eq=False)
class TermTable:
    """One term of the sum."""

    axes: tuple[int, ...]
    """Its axes, as indices into those of the layout."""
    shape: tuple[int, ...]
    """The number of knots on each."""
    strides: tuple[int, ...]
    """How many rows of `weights` one step along each moves."""
    weights: FloatArray
    """Vertices x outputs, with the first axis fastest."""
    walked: int
    """How many of the axes, from the first, are read on a simplex. Along each of the others, two
    layers are blended linearly. So it is 0 in a multilinear table."""
    factor: int | None = None
    """The input that multiplies the table, if any."""
    factor_range: tuple[float, float] = (1.0, 1.0)

    @property
    def scale(self) -> float:
        """The largest size of the factor in its range."""
        return max(map(abs, self.factor_range))

    @property
    def value_range(self) -> FloatArray:
        """Two rows: the least and the greatest value of the term, with its factor."""
        ends = np.array([self.weights.min(axis=0), self.weights.max(axis=0)])
        products = np.vstack([factor * ends for factor in self.factor_range])
        return np.array([products.min(axis=0), products.max(axis=0)])

    @property
    def reads(self) -> int:
        """How many weights of each output a point reads."""
        return (self.walked + 1) << (len(self.axes) - self.walked)

    def rises(self, axis: int) -> FloatArray:
        """Return the largest change across each cell of one of its axes, as cells x outputs."""
        values = self.weights.reshape(*self.shape, -1, order="F")
        others = tuple(other for other in range(len(self.shape)) if other != axis)
        return np.abs(np.diff(values, axis=axis)).max(axis=others)

    @cached_property
    def steepest(self) -> FloatArray:
        """The largest change across any cell along each of its axes, as axes x outputs."""
        return np.array([self.rises(axis).max(axis=0) for axis in range(len(self.axes))])


@dataclass(frozen=True, eq=False)
class TableLayout:
    """A function as generated code reads it: find the cell on each axis, then add the tables."""

    function: PWASFunction
    axes: tuple[KnotAxis, ...]
    tables: tuple[TermTable, ...]
    approximation_error: FloatArray
    """Each output's error before any rounding, if the table stands in for another function."""

    @classmethod
    def of(cls, model: ModelLike) -> Self:
        """Lay out the table of any model."""
        parts = parts_of(model)
        function = parts.function
        _require_exportable(function)
        weights = function.weights.reshape(function.basis.size, -1)
        numbers: dict[tuple[int, bytes], int] = {}
        tables = []
        basis = function.basis
        for (grid, columns), factor, span in zip(
            basis.terms, basis.factors, basis.slices, strict=True
        ):
            keys = zip(columns, (knots.tobytes() for knots in grid.knots), strict=True)
            axes = tuple(numbers.setdefault(key, len(numbers)) for key in keys)
            walked = 0 if basis.is_multilinear else grid.dims
            table = TermTable(axes, grid.shape, grid.strides, weights[span], walked)
            if factor:
                low, high = basis.domain[:, factor.column].tolist()
                table = replace(table, factor=factor.column, factor_range=(low, high))
            tables.append(table)
        found = tuple(KnotAxis(column, np.frombuffer(knots)) for column, knots in numbers)
        return cls(function, found, tuple(tables), parts.approximation_error)

    def with_factors_as_axes(self) -> Self:
        """Return the same function over the factors' ranges, with no product left to compute.

        s T is linear in s, so it is a table with one more axis, of the layers low T and high T.
        """
        axes, tables = list(self.axes), []
        numbers = {}
        for table in self.tables:
            if table.factor is not None:
                if table.factor not in numbers:
                    numbers[table.factor] = len(axes)
                    axes.append(KnotAxis(table.factor, np.array(table.factor_range)))
                table = TermTable(
                    (*table.axes, numbers[table.factor]),
                    (*table.shape, 2),
                    (*table.strides, len(table.weights)),
                    np.vstack([end * table.weights for end in table.factor_range]),
                    table.walked,
                )
            tables.append(table)
        return replace(self, axes=tuple(axes), tables=tuple(tables)) if numbers else self

    @cached_property
    def columns(self) -> list[int]:
        """The inputs that some axis reads."""
        return sorted({axis.column for axis in self.axes})

    @cached_property
    def factors(self) -> list[int]:
        """The inputs that multiply some table."""
        return sorted({table.factor for table in self.tables if table.factor is not None})

    @cached_property
    def levels(self) -> dict[int, Levels]:
        """The levels of each categorical input that is read."""
        return {
            k: own for k, own in sorted(self.function.basis.levels.items()) if k in self.columns
        }

    @cached_property
    def of_codes(self) -> PWASFunction:
        """The function with plain axes for its levels, so that it takes any number."""
        return replace(self.function, basis=self.function.basis.changed(levels=None))

    @property
    def has_blends(self) -> bool:
        """Whether some table is not read on simplices alone."""
        return any(table.walked < len(table.axes) for table in self.tables)

    @property
    def size(self) -> int:
        """The number of weights that the code holds."""
        return sum(table.weights.size for table in self.tables)

    @cached_property
    def output_range(self) -> FloatArray:
        """Two rows: the sum of the terms' least values, and that of their greatest."""
        return np.sum([table.value_range for table in self.tables], axis=0)

    @property
    def constant(self) -> BoolArray:
        """Which outputs vary by no more than rounding."""
        return np.ptp(self.output_range, axis=0) <= NOISE * np.abs(self.output_range).max(axis=0)

    @cached_property
    def sensitivity(self) -> FloatArray:
        """The most that a move of one cell along each axis changes the sum, as axes x outputs."""
        found = np.zeros((len(self.axes), self.function.outputs))
        for table in self.tables:
            found[list(table.axes)] += table.scale * table.steepest
        return found

    @cached_property
    def python_error(self) -> FloatArray:
        """A bound on the rounding in each output of the Python function itself."""
        sizes = sum(
            (t.reads + (t.factor is not None)) * np.abs(t.value_range).max(axis=0)
            for t in self.tables
        )
        # A point's place on an axis is off by up to some 10 roundings of the number of cells.
        cells = np.array([axis.cells for axis in self.axes])
        return EPSILON * (sizes + 10 * cells @ self.sensitivity)

    def input_error(self, shifts: FloatArray) -> FloatArray:
        """Bound the change in each output when every input moves by at most its shift."""
        change, shifts = np.zeros(self.function.outputs), shifts.copy()
        shifts[list(self.levels)] = 0.0  # their codes are exact
        for table in self.tables:
            if table.factor is not None:
                change += shifts[table.factor] * np.abs(table.weights).max(axis=0)
            for own, axis in enumerate(self.axes[number] for number in table.axes):
                cells = shifts[axis.column] / np.diff(axis.knots)
                change += table.scale * (table.rises(own) * cells[:, None]).max(axis=0)
        return change


def _require_exportable(function: PWASFunction) -> None:
    if function.size > MAX_WEIGHTS:
        raise TooLargeError(
            f"f has {function.size:,} weights, and the limit for an export is {MAX_WEIGHTS:,}"
        )
    largest = float(np.abs(function.weights).max())
    if largest > LARGEST_WEIGHT:
        raise InputError(f"f has a weight of size {largest:g}, which is too large to export")
