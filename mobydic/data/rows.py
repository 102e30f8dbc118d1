"""What a fit asks of its data, and rows that can be read any number of times.

    Schema              the columns' names and counts             columns.py
      OneShot           an iterator, which can become RowSums     blocks.py
      Data              normal equations and residual sums
        RowSums         sums that stand for rows no longer kept   running_sums.py
        Rows            rows that can be read again
          Samples       in memory
          Stream        a piece at a time: files, blocks, Dask    stream.py

Throughout, G (rows x vertices) holds the basis functions at the inputs, and W is the diagonal
matrix of the row weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.data.columns import Columns, Schema, columns_of, in_row_order
from mobydic.data.products import choose_products
from mobydic.errors import InputError, OutsideDomainError
from mobydic.simplicial import Basis, PWASFunction, kernels
from mobydic.solvers import NormalEquations
from mobydic.threads import BLOCK_ROWS, map_blocks

Sum = TypeVar("Sum")
NO_SCALES = np.empty(0)  # tells the kernels that the rows are not weighted
LINES_A_FILE = 2**40  # more than any file has, so that one number tells a row's file and line
MEDIAN_ROWS = 64  # for `typical_target`, which need only remove a large offset


class Block(NamedTuple):
    """Rows as float64, without those of zero weight."""

    X: FloatArray  # rows x inputs
    y: FloatArray  # rows x outputs
    weights: FloatArray | None  # one a row. None is all 1


class Findings(NamedTuple):
    """Sentences for the summary, on what was found in some rows."""

    remarks: tuple[str, ...] = ()
    """Which rows were left out as wild."""
    dependence: tuple[str, ...] = ()
    """Which rows share their errors."""

    def joined(self, other: "Findings") -> "Findings":
        """Return the findings of two pieces: all the remarks, and the first one's dependence."""
        return Findings(self.remarks + other.remarks, self.dependence or other.dependence)


Examine = Callable[["Samples"], tuple["Samples", Findings]]
"""Takes a piece of a stream, and returns its rows as they should be summed, with the findings."""


class Data(Schema, ABC):
    """Whatever a penalised least-squares fit can be made from: rows, or their sums."""

    findings = Findings()
    """What was found in the pieces, if they were examined as they passed."""
    kept_probes: FloatArray | None = None
    """G' W^1/2 z (vertices x probes), where that was summed while the rows were at hand."""

    @property
    @abstractmethod
    def rows(self) -> int:
        """The number of rows, those of zero weight included."""

    @property
    def most_rows(self) -> float:
        """An upper bound on `rows` that is known without reading them."""
        return self.rows

    @abstractmethod
    def output(self, k: int) -> "Data":
        """Return the data with only one of its outputs."""

    @abstractmethod
    def normal_equations(self, basis: Basis, origin: FloatArray | None = None) -> NormalEquations:
        """Return G'WG, G'Wr and r'Wr for the residuals r = y - G origin.

        `origin` is vertices x outputs. None takes a constant near the targets, so that an offset
        in them costs no digits.
        """

    @abstractmethod
    def residual_squares(self, function: PWASFunction) -> FloatArray:
        """Return each output's weighted sum of squared residuals."""


class Rows(Data):
    """Rows that can be read any number of times, in pieces that each fit in memory."""

    @property
    @abstractmethod
    def box(self) -> FloatArray:
        """The inputs' minima over their maxima: 2 x inputs."""

    @abstractmethod
    def pieces(self) -> Iterator["Samples"]:
        """Yield the rows in order, a piece at a time, in this process."""

    @abstractmethod
    def total(
        self, work: Callable[["Samples"], Sum], combine: Callable[[Sum, Sum], Sum] = add
    ) -> Sum:
        """Map and reduce: apply `work` to each piece, and `combine` the results in order.

        Pieces whose weights are all zero are skipped. With Dask, both functions run on the
        workers, so they must be picklable, and only the results travel.
        """

    @abstractmethod
    def read(self, rows: NDArray[np.intp]) -> Block:
        """Return the rows with these indices, which must be in increasing order."""

    @abstractmethod
    def check(self, basis: Basis | None = None) -> None:
        """Raise an error that names a value that is not finite, or is outside `basis`."""

    @abstractmethod
    def output(self, k: int) -> "Rows":
        """Return the rows with one of their outputs."""

    @abstractmethod
    def in_memory(self, option: str) -> "Samples":
        """Return all the rows at once, for an option that needs them so, or refuse it."""

    def normal_equations(
        self, basis: Basis, origin: FloatArray | None = None, *, clamp: bool = False
    ) -> NormalEquations:
        """Sum the rows in one pass. One outside the domain is an error, unless `clamp` is set."""
        return self.total(partial(_equations_of, basis, origin, clamp))

    def residual_squares(self, function: PWASFunction) -> FloatArray:
        """Sum the residuals themselves in one pass, so that no digits cancel."""
        return self.total(partial(_squares_of, function))


@dataclass(frozen=True, eq=False)
class Samples(Rows):
    """Rows in memory: a whole data set, or one piece of a stream.

    They keep the user's own arrays, and are converted to float64 a block at a time, so that no
    whole copy is made.
    """

    parts: tuple[Columns, ...]
    targets: Columns
    weights: Columns | None = None
    start: int | None = None
    """For a piece, the index of its first row in the whole stream. None for a whole data set."""
    lines: IntArray | None = None
    """Each row's number in its file, plus `LINES_A_FILE` times that file's place in `files`."""
    redundancy: FloatArray | None = None
    """For each output, how many rows it takes to make one independent row. None is 1."""
    files: tuple[Path, ...] = ()
    """The files that the rows come from, if there are several."""

    @classmethod
    def of(
        cls, X: Any, y: Any, weights: Any = None, start: int | None = None, prefix: str = ""
    ) -> Self:
        """Check arrays or data frames. In errors, `prefix` comes before the names X and y."""
        y, weights = in_row_order(y, f"{prefix}y", X), in_row_order(weights, "weights", X, y)
        row_weights = None if weights is None else Columns.of(weights, "weights")
        return cls((columns_of(X, f"{prefix}X"),), columns_of(y, f"{prefix}y"), row_weights, start)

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
        """Whether any row has a weight above zero, as a whole data set must."""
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
        """Return some of the rows, less those of zero weight."""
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
        """Return the rows with each weight multiplied by its factor."""
        weights = 1.0 if self.weights is None else self.weights.values[:, 0]
        return replace(self, weights=Columns.of(weights * factors, "weights"))

    def changed(self, change: Callable[[NDArray[Any]], NDArray[Any]], **fields: Any) -> Self:
        """Apply `change`, such as a slice of rows, to each array, and replace any `fields`."""
        *parts, targets = (own.holding(change(own.values)) for own in (*self.parts, self.targets))
        weights = self.weights and self.weights.holding(change(self.weights.values))
        lines = None if self.lines is None else change(self.lines)
        return replace(
            self, parts=tuple(parts), targets=targets, weights=weights, lines=lines, **fields
        )

    def copied(self) -> Self:
        """Return a copy, which is safe from a generator that fills the same arrays again."""
        return self.changed(partial(np.copy, order="F"))  # long columns copy faster than short rows

    @cached_property
    def typical_target(self) -> FloatArray:
        """The median of each output over a few evenly spaced rows."""
        rows = np.arange(0, self.rows, 1 + self.rows // MEDIAN_ROWS)
        if self.weights is not None:
            rows[0] = np.argmax(self.weights.values)  # so that at least one is read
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
                if len(faults := np.argwhere(~np.isfinite(columns.values[rows]))):
                    row, column = faults[0]
                    entry = self._describe(columns, rows[row], column)
                    raise InputError(f"{entry}, which is not finite")
            if basis is not None:
                self._check_inside(basis, rows)

    def _check_inside(self, basis: Basis, rows: NDArray[np.intp]) -> None:
        beyond, first = basis.beyond(self.read(rows).X), 0
        for part in self.parts:
            if len(faults := np.argwhere(beyond[:, first : first + part.width])):
                row, column = faults[0]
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
                f"{weights.name} has {values[row, 0]} in row {self._row_number(weights, row)}. "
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
        value, number = columns.values[row, column], self._row_number(columns, row)
        return f"{columns.name} has {value} in row {number}, {columns.label(column)}"

    def _row_number(self, columns: Columns, row: int) -> int | str:
        """Return the number by which the user knows a row: in its file, or in the whole data."""
        if self.lines is not None:
            file, line = divmod(int(self.lines[row]), LINES_A_FILE)
            return f"{line} of {self.files[file].name}" if self.files else line
        return columns.first + (self.start or 0) + row


def rereadable(data: Schema, option: str) -> Rows:
    """Return the data as rows that can be read again, or refuse the `option` that needs them."""
    if not isinstance(data, Rows):
        raise InputError(
            f"{option} must read the rows again, but an iterator or partial_fit gives them only "
            "once. Pass arrays, a file, a list of blocks, or a function that starts the blocks anew"
        )
    return data


def in_memory(data: Schema, option: str) -> Samples:
    """Return all the rows at once, or refuse the `option` that needs them so."""
    return rereadable(data, option).in_memory(option)


def input_box(data: Schema) -> FloatArray:
    """Return the inputs' minima over their maxima, for a fit whose domain is not given."""
    if not isinstance(data, Rows):
        raise InputError(
            "Rows that are read only once need the domain up front: give domain, or knots for "
            "every input. Or pass a list of blocks, or a function that starts them anew"
        )
    return data.box


def _equations_of(
    basis: Basis, origin: FloatArray | None, clamp: bool, samples: Samples
) -> NormalEquations:
    """Sum the normal equations of rows in memory, with blocks of them on several threads."""
    layout = choose_products(basis, samples.rows)
    function = None if origin is None else PWASFunction(basis, origin)
    level = np.zeros(samples.outputs)
    if origin is None and None in basis.factors:  # otherwise the basis holds no constant
        level = samples.typical_target

    def sum_block(rows: slice) -> list[Any]:
        block = samples.read(rows)
        residuals, scales = _scaled_residuals(
            block, level if function is None else function(block.X)
        )
        weight = len(block.X) if block.weights is None else block.weights.sum()
        energy = np.einsum("ij,ij->i", residuals, residuals)
        return [*layout.of(block.X, residuals, scales), energy, len(block.X), weight]

    blocks = map_blocks(sum_block, samples.rows, layout.block_rows)
    sums = next(blocks)
    for block_sums in blocks:
        for i, value in enumerate(block_sums):
            sums[i] += value
    products, moments, outsiders, energy, rows, total_weight = sums
    if outsiders or not np.isfinite(energy).all():
        samples.check(None if clamp else basis)
    if not np.isfinite(energy).all():
        raise InputError(f"{samples.targets.name} is too large to square. Scale it down")
    origin = np.outer(basis.constant(), level) if origin is None else origin
    moment = np.ascontiguousarray(moments.T)
    return NormalEquations(
        layout.gram(products), moment, energy, origin, rows, float(total_weight), samples.redundancy
    )


def _squares_of(function: PWASFunction, samples: Samples) -> FloatArray:
    def sum_block(rows: slice) -> FloatArray:
        block = samples.read(rows)
        residuals, _ = _scaled_residuals(block, function(block.X).reshape(block.y.shape))
        return np.asarray(np.einsum("ij,ij->i", residuals, residuals))

    return np.asarray(sum(map_blocks(sum_block, samples.rows)))


def _scaled_residuals(block: Block, fitted: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return W^1/2 (y - fitted) as outputs x rows, and the diagonal of W^1/2 or `NO_SCALES`."""
    with np.errstate(invalid="ignore", over="ignore"):  # the caller reports what is not finite
        residuals = np.subtract(block.y.T, np.atleast_2d(fitted).T, order="C")
        if block.weights is None:
            return residuals, NO_SCALES
        scales = np.sqrt(block.weights)
        return np.multiply(residuals, scales, out=residuals), scales
