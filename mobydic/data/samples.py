"""Rows of data in memory, read in blocks so that no whole copy is ever made."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.data.source import Block, Columns, Source, Sum
from mobydic.errors import InputError, OutsideDomainError
from mobydic.simplicial import Basis, kernels
from mobydic.threads import BLOCK_ROWS, map_blocks


@dataclass(frozen=True, eq=False)
class Samples(Source):
    """Inputs, whose parts stand side by side, with targets and optional row weights."""

    parts: tuple[Columns, ...]
    targets: Columns
    weights: Columns | None = None
    start: int | None = None
    """In a piece of a larger source, the index there of the first row."""
    lines: IntArray | None = None
    """Each row's number in its file."""
    redundancy: FloatArray | None = None
    """For each output, how many rows it takes to make one independent row. None is 1."""

    def __post_init__(self) -> None:
        for other in (*self.parts, self.weights or self.targets):
            if len(other.values) != self.rows:
                where = "" if self.start is None else f" in the block from row {self.start}"
                raise InputError(
                    f"{other.name} has {len(other.values)} rows but {self.targets.name} has "
                    f"{self.rows}{where}. Each needs a row a sample"
                )
        if self.weights is not None:
            self._check_weights(self.weights)

    @property
    def rows(self) -> int:
        return len(self.targets.values)

    @property
    def has_weight(self) -> bool:
        """Whether any row counts. Only in a piece can none."""
        return self.weights is None or bool(self.weights.values.max() > 0)

    @property
    def in_use(self) -> BoolArray:
        """Which rows have some weight."""
        if self.weights is None:
            return np.ones(self.rows, bool)
        return np.asarray(self.weights.values[:, 0] > 0)

    def pieces(self) -> Iterator["Samples"]:
        yield self

    def total(
        self, work: Callable[["Samples"], Sum], combine: Callable[[Sum, Sum], Sum] = add
    ) -> Sum:
        return work(self)

    def read(self, rows: slice | NDArray[np.intp]) -> Block:
        """Return some of the rows."""
        parts = [part.values[rows] for part in self.parts]
        X = parts[0] if len(parts) == 1 else np.vstack([part.T for part in parts], dtype=float).T
        X, y = np.asarray(X, np.float64), np.asarray(self.targets.values[rows], np.float64)
        if self.weights is None:
            return Block(X, y, None)
        weights = np.asarray(self.weights.values[rows, 0], np.float64)
        if weights.all():
            return Block(X, y, weights)
        return Block(X[weights > 0], y[weights > 0], weights[weights > 0])

    def output(self, k: int) -> Self:
        redundancy = None if self.redundancy is None else self.redundancy[[k]]
        return replace(self, targets=self.targets.column(k), redundancy=redundancy)

    def in_memory(self, option: str) -> Self:
        return self

    def reweighted(self, factors: Any) -> Self:
        """Return the rows with their weights multiplied."""
        weights = 1.0 if self.weights is None else self.weights.values[:, 0]
        return replace(self, weights=Columns.of(weights * factors, "weights"))

    def changed(self, change: Callable[[NDArray[Any]], NDArray[Any]], **fields: Any) -> Self:
        """Return the same columns with each array of values changed alike."""
        *parts, targets = (own.holding(change(own.values)) for own in (*self.parts, self.targets))
        weights = self.weights and self.weights.holding(change(self.weights.values))
        lines = None if self.lines is None else change(self.lines)
        return replace(
            self, parts=tuple(parts), targets=targets, weights=weights, lines=lines, **fields
        )

    def copied(self) -> Self:
        """Return rows that stay as they are when a source fills the same arrays again."""
        return self.changed(partial(np.copy, order="F"))  # long columns copy faster than short rows

    @cached_property
    def level(self) -> FloatArray:
        """A typical value of each output, from a few rows."""
        rows = np.arange(0, self.rows, 1 + self.rows // 64)
        if self.weights is not None:
            rows[0] = np.argmax(self.weights.values)
        values = np.sort(self.read(rows).y, axis=0)
        return np.asarray(values[len(values) // 2])

    @cached_property
    def box(self) -> FloatArray:
        def measure(rows: slice) -> FloatArray:
            box = np.empty((2, self.inputs))
            kernels.measure_box()(self.read(rows).X, box)
            return box

        boxes = np.array(list(map_blocks(measure, self.rows)))
        box = np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])
        if not np.isfinite(box).all():
            self.check()
        return box

    def check(self, basis: Basis | None = None) -> None:
        """Raise an error that names the first value that is not finite, or is outside `basis`.

        The kernels only count such values, so this slow pass runs only when there is one.
        """
        for start in range(0, self.rows, BLOCK_ROWS):
            block = slice(start, min(start + BLOCK_ROWS, self.rows))
            X, y, _ = self.read(block)
            is_finite = np.isfinite(X).all() and np.isfinite(y).all()
            if is_finite and (basis is None or not basis.beyond(X).any()):
                continue
            rows = np.arange(block.start, block.stop)
            if self.weights is not None:
                rows = rows[self.weights.values[rows, 0] > 0]
            for columns in (*self.parts, self.targets):
                for row, column in np.argwhere(~np.isfinite(columns.values[rows]))[:1]:
                    entry = self._describe(columns, rows[row], column)
                    raise InputError(f"{entry}, which is not finite")
            if basis is not None:
                self._check_inside(basis, rows)

    def _check_inside(self, basis: Basis, rows: NDArray[np.intp]) -> None:
        beyond, first = basis.beyond(self.read(rows).X), 0
        for part in self.parts:
            for row, column in np.argwhere(beyond[:, first : first + part.width])[:1]:
                low, high = basis.domain[:, first + column]
                raise OutsideDomainError(
                    f"{self._describe(part, rows[row], column)}, outside the domain {low} to {high}"
                )
            first += part.width

    def _check_weights(self, weights: Columns) -> None:
        values = weights.values
        if weights.width != 1:
            raise InputError(f"{weights.name} must hold one number a row, not {weights.width}")
        if not (values.min() >= 0 and (largest := values.max()) < np.inf):
            row = int(np.argmin((values >= 0) & (values < np.inf)))
            raise InputError(
                f"{weights.name} has {values[row, 0]} in row {self._number(weights, row)}. "
                "Each must be finite and at least 0"
            )
        if largest == 0 and self.start is None:
            raise InputError(f"{weights.name} are all zero")

    def describe(self, row: int, column: int) -> str:
        """Say what one entry holds and where it is. The targets' columns follow the inputs'."""
        for columns in self.parts:
            if column < columns.width:
                return self._describe(columns, row, column)
            column -= columns.width
        return self._describe(self.targets, row, column)

    def _describe(self, columns: Columns, row: int, column: int) -> str:
        """Say what one entry holds, and where it is."""
        value, number = columns.values[row, column], self._number(columns, row)
        return f"{columns.name} has {value} in row {number}, {columns.label(column)}"

    def _number(self, columns: Columns, row: int) -> int:
        if self.lines is not None:
            return int(self.lines[row])
        return columns.first + (self.start or 0) + row
