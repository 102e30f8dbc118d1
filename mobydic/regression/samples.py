"""Rows of data, read in blocks so that no whole copy is ever made."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, real_array
from mobydic.errors import InputError, OutsideDomainError
from mobydic.simplicial import Basis, kernels
from mobydic.threads import BLOCK_ROWS, map_blocks


class Columns(NamedTuple):
    """Some columns of data as the user gave them, and what errors should call them."""

    values: NDArray[Any]
    name: str
    labels: tuple[str, ...] | None = None
    first: int = 0  # the number of the first row and column

    @classmethod
    def of(
        cls, value: Any, name: str, labels: tuple[str, ...] | None = None, first: int = 0
    ) -> "Columns":
        """Check an array of rows. A vector is one column."""
        array = real_array(value, name)
        if array.ndim > 2 or array.size == 0:
            raise InputError(f"{name} must have a row a sample, not the shape {array.shape}")
        return cls(array if array.ndim == 2 else array.reshape(-1, 1), name, labels, first)

    def label(self, column: int) -> str:
        """Name one of the columns."""
        return f"column {repr(self.labels[column]) if self.labels else column + self.first}"

    def describe(self, row: int, column: int) -> str:
        """Say what one entry holds, and where it is."""
        value = self.values[row, column]
        return f"{self.name} has {value} in row {row + self.first}, {self.label(column)}"


class Block(NamedTuple):
    """Consecutive rows as float64, without those of zero weight."""

    X: FloatArray
    y: FloatArray
    weights: FloatArray | None


@dataclass(frozen=True, eq=False)
class Samples:
    """Inputs, whose parts stand side by side, with targets and optional row weights."""

    parts: tuple[Columns, ...]
    targets: Columns
    weights: Columns | None = None

    def __post_init__(self) -> None:
        for other in (*self.parts, self.weights or self.targets):
            if len(other.values) != self.rows:
                raise InputError(
                    f"{other.name} has {len(other.values)} rows but {self.targets.name} has "
                    f"{self.rows}. Each needs a row a sample"
                )
        if self.weights is not None:
            _check_weights(self.weights)

    @property
    def rows(self) -> int:
        """The number of rows, those of zero weight included."""
        return len(self.targets.values)

    @property
    def inputs(self) -> int:
        """The number of input columns."""
        return sum(part.values.shape[1] for part in self.parts)

    @property
    def outputs(self) -> int:
        """The number of target columns."""
        return int(self.targets.values.shape[1])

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
        """The minima and maxima of the inputs."""

        def measure(rows: slice) -> FloatArray:
            box = np.empty((2, self.inputs))
            kernels.measure_box()(self.read(rows).X, box)
            return box

        boxes = np.array(list(map_blocks(measure, self.rows)))
        box = np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)])
        if not np.isfinite(box).all():
            self.check()
        return box

    def require_like(self, other: "Samples") -> None:
        """Raise an error unless these rows have the same columns as `other`."""
        for own, theirs in zip(
            (*self.parts, self.targets), (*other.parts, other.targets), strict=True
        ):
            if own.values.shape[1] != theirs.values.shape[1]:
                raise InputError(
                    f"{own.name} has {own.values.shape[1]} columns but {theirs.name} has "
                    f"{theirs.values.shape[1]}"
                )

    def check(self, basis: Basis | None = None) -> None:
        """Raise an error that names the first value that is not finite, or is outside `basis`.

        The kernels only count such values, so this slow pass runs only when there is one.
        """
        for start in range(0, self.rows, BLOCK_ROWS):
            rows = np.arange(start, min(start + BLOCK_ROWS, self.rows))
            if self.weights is not None:
                rows = rows[self.weights.values[rows, 0] > 0]
            for columns in (*self.parts, self.targets):
                for row, column in np.argwhere(~np.isfinite(columns.values[rows]))[:1]:
                    raise InputError(f"{columns.describe(rows[row], column)}, which is not finite")
            if basis is not None:
                self._check_inside(basis, rows)

    def _check_inside(self, basis: Basis, rows: NDArray[np.intp]) -> None:
        beyond, first = basis.beyond(self.read(rows).X), 0
        for part in self.parts:
            width = part.values.shape[1]
            for row, column in np.argwhere(beyond[:, first : first + width])[:1]:
                low, high = basis.domain[:, first + column]
                raise OutsideDomainError(
                    f"{part.describe(rows[row], column)}, outside the domain {low} to {high}"
                )
            first += width


def _check_weights(weights: Columns) -> None:
    values = weights.values
    if values.shape[1] != 1:
        raise InputError(f"{weights.name} must hold one number a row, not {values.shape[1]}")
    if not (values.min() >= 0 and values.max() < np.inf):
        row = int(np.argmin((values >= 0) & (values < np.inf)))
        raise InputError(
            f"{weights.name} has {values[row, 0]} in row {row}. Each must be finite and at least 0"
        )
    if values.max() == 0:
        raise InputError(f"{weights.name} are all zero")
