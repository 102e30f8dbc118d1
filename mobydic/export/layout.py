"""A function as plain arrays, from which every export and every number format starts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import InputError, TooLargeError
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.grid import EPSILON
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
        for (grid, columns), span in zip(function.basis.terms, function.basis.slices, strict=True):
            keys = zip(columns, (knots.tobytes() for knots in grid.knots), strict=True)
            axes = tuple(numbers.setdefault(key, len(numbers)) for key in keys)
            tables.append(TermTable(axes, grid.shape, grid.strides, weights[span]))
        found = tuple(KnotAxis(column, np.frombuffer(knots)) for column, knots in numbers)
        return cls(function, found, tuple(tables), parts.approximation_error)

    @cached_property
    def columns(self) -> list[int]:
        """The inputs that some term reads."""
        return sorted({axis.column for axis in self.axes})

    @cached_property
    def output_range(self) -> FloatArray:
        """Two rows: the sum of the terms' least weights, and that of their greatest."""
        return np.sum([(t.weights.min(axis=0), t.weights.max(axis=0)) for t in self.tables], axis=0)

    @property
    def constant(self) -> BoolArray:
        """Which outputs vary by no more than rounding."""
        return np.ptp(self.output_range, axis=0) <= NOISE * np.abs(self.output_range).max(axis=0)

    @cached_property
    def sensitivity(self) -> FloatArray:
        """The most that a move of one cell along each axis changes the sum, as axes x outputs."""
        found = np.zeros((len(self.axes), self.function.outputs))
        for table in self.tables:
            found[list(table.axes)] += table.steepest
        return found

    @cached_property
    def python_error(self) -> FloatArray:
        """A bound on the rounding in each output of the Python function itself."""
        sizes = sum((len(t.axes) + 1) * np.abs(t.weights).max(axis=0) for t in self.tables)
        # A point's place on an axis is off by up to some 10 roundings of the number of cells.
        cells = np.array([axis.cells for axis in self.axes])
        return EPSILON * (sizes + 10 * cells @ self.sensitivity)

    def input_error(self, shifts: FloatArray) -> FloatArray:
        """Bound the change in each output when every input moves by at most its shift."""
        change = np.zeros(self.function.outputs)
        for table in self.tables:
            for own, axis in enumerate(self.axes[number] for number in table.axes):
                cells = shifts[axis.column] / np.diff(axis.knots)
                change += (table.rises(own) * cells[:, None]).max(axis=0)
        return change


def _require_exportable(function: PWASFunction) -> None:
    function.basis.require_plain("An export")
    if function.size > MAX_WEIGHTS:
        raise TooLargeError(
            f"f has {function.size:,} weights, and the limit for an export is {MAX_WEIGHTS:,}"
        )
    largest = float(np.abs(function.weights).max())
    if largest > LARGEST_WEIGHT:
        raise InputError(f"f has a weight of size {largest:g}, which is too large to export")
