"""Rows from a table in a file. Those with an empty cell in a column in use are left out."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import BoolArray, IntArray, is_sequence
from mobydic.data.coded_table import labels_in, levels_in, with_codes
from mobydic.data.columns import Columns, listed
from mobydic.data.default_inputs import default_inputs
from mobydic.data.rows import Rows, Samples
from mobydic.data.stream import Stream, coalesced, gathered
from mobydic.errors import InputError
from mobydic.simplicial.levels import Levels
from mobydic.tables import Table, TableBlock

MOST_HELD = 2**23  # values (64 MB), up to which a file is parsed once and held in memory


class Roles(NamedTuple):
    """Which columns of one table are the inputs, the targets, the weights and the groups."""

    inputs: list[int]
    targets: list[int]
    weights: list[int]
    is_vector: bool
    """Whether y named one column, and not a list of them."""
    groups: int | None = None

    @classmethod
    def of(
        cls,
        table: Table,
        y: Any,
        inputs: Any,
        weights: Any,
        groups: Any = None,
        mentioned: Sequence[str] = (),
    ) -> Self:
        """Look up the columns that `fit` was given.

        Without `inputs`, `default_inputs` chooses, and those `mentioned` in other options follow.
        """
        names, find = table.names, table.column
        if not _are_columns(y):
            raise InputError(f"y must name the target among the columns: {', '.join(names)}")
        for role, column in {"weights": weights, "groups": groups}.items():
            if column is not None and (is_sequence(column) or not _are_columns(column)):
                raise InputError(f"When y names a column, {role} must name one too")
        targets, weighing = ([find(each) for each in listed(own)] for own in (y, weights))
        grouping = None if groups is None else find(groups)
        if inputs is None:
            read = default_inputs(table, targets, taken=[*targets, *weighing, grouping])
            named = dict.fromkeys(names.index(name) for name in mentioned if name in names)
            read += [column for column in named if column not in read + targets]
        else:
            read = [find(each) for each in listed(inputs)]
        if not read:
            raise InputError("No column is left for the inputs")
        for column, count in Counter(read + targets).items():
            if count > 1:
                raise InputError(f"The inputs and targets name {names[column]!r} {count} times")
        return cls(read, targets, weighing, not is_sequence(y), grouping)

    @property
    def columns(self) -> list[int]:
        """The columns of numbers in use."""
        return self.inputs + self.targets + self.weights


class CompleteRows:
    """Blocks of the rows that have a number in each of `columns`.

    If `labels` is the index of a column of groups, a row must have a label there too.
    """

    def __init__(self, table: Table, columns: Sequence[int], labels: int | None = None) -> None:
        self._table, self._columns, self._label_column = table, list(columns), labels
        self.skipped = 0
        """How many rows the last pass left out."""
        self.remarks: tuple[str, ...] = ()
        """A sentence that counts each column's empty cells, if any row was left out."""

    def __iter__(self) -> Iterator[TableBlock]:
        used = self._columns + ([] if self._label_column is None else [self._label_column])
        names = [self._table.names[column] for column in used]
        rows, kept, gaps = 0, 0, np.zeros(len(used), int)
        for block in self._table.blocks(self._columns):
            empty = np.isnan(block.values)
            if self._label_column is not None:
                empty = np.column_stack([empty, _are_empty(self.labels_at(block.lines))])
            rows += len(empty)
            if empty.any():
                gaps += empty.sum(axis=0)
                full = ~empty.any(axis=1)
                block = TableBlock(block.values[full], block.lines[full])
            kept += len(block.lines)
            if len(block.lines):
                yield block
        counts = dict(zip(names, gaps, strict=True))
        costs = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items() if count)
        if not kept:
            raise InputError(
                f"No row of the table has a number in each of the columns {', '.join(names)}. "
                f"Empty cells in the {rows:,} rows of {self._table.path.name}: {costs or 'none'}"
            )
        self.skipped = rows - kept
        remark = f"Left out {self.skipped:,} of {rows:,} rows for an empty cell: {costs}"
        self.remarks = (remark,) if self.skipped else ()

    def labels_at(self, lines: IntArray) -> NDArray[Any]:
        """Return the labels of the rows with these numbers in the file."""
        every_line, labels = self._labels
        return labels[np.searchsorted(every_line, lines)]

    @cached_property
    def _labels(self) -> tuple[IntArray, NDArray[Any]]:
        """Every row's number and label: a number if all labels are numbers, or else text."""
        assert self._label_column is not None
        table, name = self._table, self._table.names[self._label_column]
        lines, texts = [np.empty(0, np.int64)], [np.empty(0, str)]
        for block, cells in table.records(self._columns[0]):
            lines.append(block.lines)
            texts.append(labels_in(cells, name))
        labels = np.concatenate(texts)
        with suppress(ValueError):  # as numbers, 1 and 1.0 are one label
            labels = np.where(labels == "", "nan", labels).astype(float)
        return np.concatenate(lines), labels


class File(Stream):
    """Some columns of a table, parsed anew for each pass.

    `levels` are those of the categorical inputs, by their place. None finds them in the table.
    """

    def __init__(
        self, table: Table, roles: Roles, levels: Mapping[int, Levels] | None = None
    ) -> None:
        if levels is None:
            levels = levels_in(table, roles.inputs, roles.targets + roles.weights)
        table = with_codes(table, [table.names[column] for column in roles.inputs], levels)
        self._table, self._roles, self._levels = table, roles, levels
        self._complete = CompleteRows(table, roles.columns, roles.groups)
        super().__init__(self._samples(np.zeros((1, len(roles.columns))), 0))

    @property
    def skipped(self) -> int:
        """How many rows the last pass left out."""
        return self._complete.skipped

    @property
    def remarks(self) -> tuple[str, ...]:
        """Sentences on every row and column that was left out, once the rows have been read."""
        return (*self._table.notes, *self._complete.remarks)

    @cached_property
    def group_labels(self) -> NDArray[Any] | None:
        """A label for each row that is kept, if a column has that role."""
        if self._roles.groups is None:
            return None
        return np.concatenate([self._complete.labels_at(block.lines) for block in self._complete])

    def in_memory_if_small(self) -> Rows:
        """Return the rows in memory if they are few enough, or else this stream."""
        most_rows = MOST_HELD // (len(self._roles.columns) + 1)  # each row has its number too
        return gathered(self.pieces(), most_rows) or self

    def _pieces(self) -> Iterator[Samples]:
        return coalesced(self._blocks())

    def _blocks(self) -> Iterator[Samples]:
        rows = 0
        for block in self._complete:
            yield self._samples(block.values, rows, block.lines)
            rows += len(block.lines)

    def _samples(self, values: Any, start: int, lines: Any = None) -> Samples:
        inputs, targets, weights, is_vector, _ = self._roles
        X, y, w = np.split(values, [len(inputs), len(inputs) + len(targets)], axis=1)
        return Samples(
            (Columns(X, "The table", self._names(inputs), levels=self._levels),),
            Columns(y, "The table", self._names(targets), is_vector=is_vector),
            Columns(w, f"Column {self._names(weights)[0]!r}") if weights else None,
            start,
            lines,
        )

    def _names(self, columns: Sequence[int]) -> tuple[str, ...]:
        return tuple(self._table.names[column] for column in columns)


def _are_columns(value: Any) -> bool:
    """Tell whether a value is a column's name or index, or a list of them."""
    given = value if isinstance(value, list | tuple) else [value]
    return bool(given) and all(isinstance(each, str | int | np.integer) for each in given)


def _are_empty(labels: NDArray[Any]) -> BoolArray:
    return np.isnan(labels) if labels.dtype.kind == "f" else labels == ""
