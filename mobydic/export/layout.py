"""A function as plain tables: the one record that every exporter and number format starts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import InputError, TooLargeError
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.grid import EPSILON
from mobydic.simplicial.model import ModelLike, parts_of

MAX_WEIGHTS = 2**22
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
        """How far the knots lie from evenly spaced ones, in cells."""
        unit = (self.knots - self.knots[0]) / (self.knots[-1] - self.knots[0])
        return float(np.abs(unit * self.cells - np.arange(len(unit))).max())


@dataclass(frozen=True, eq=False)
class TermTable:
    """One term: a row of weights a vertex, with the first axis fastest, and a column an output."""

    axes: tuple[int, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    weights: FloatArray

    def rises(self, axis: int) -> FloatArray:
        """Return the largest change across each cell of one of its axes, as cells x outputs."""
        values = self.weights.reshape(*self.shape, -1, order="F")
        others = tuple(other for other in range(len(self.shape)) if other != axis)
        return np.abs(np.diff(values, axis=axis)).max(axis=others)

    @cached_property
    def steepest(self) -> FloatArray:
        """The largest change across any cell, as its axes x outputs."""
        return np.array([self.rises(axis).max(axis=0) for axis in range(len(self.axes))])


@dataclass(frozen=True, eq=False)
class TableLayout:
    """The axes to search and the tables to add."""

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
        """The most that a move of one cell can change the sum, as axes x outputs."""
        found = np.zeros((len(self.axes), self.function.outputs))
        for table in self.tables:
            found[list(table.axes)] += table.steepest
        return found

    @cached_property
    def python_error(self) -> FloatArray:
        """A bound on the rounding in each output of the Python function itself."""
        sizes = sum((len(t.axes) + 1) * np.abs(t.weights).max(axis=0) for t in self.tables)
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
    if function.size > MAX_WEIGHTS:
        raise TooLargeError(
            f"f has {function.size:,} weights, and the limit for an export is {MAX_WEIGHTS:,}"
        )
    largest = float(np.abs(function.weights).max())
    if largest > 1e290:
        raise InputError(f"f has a weight of size {largest:g}, which is too large to export")
