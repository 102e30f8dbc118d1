"""Rows from a table in a file. Those with an empty cell in a column in use are counted out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from mobydic.arguments import is_sequence
from mobydic.errors import InputError
from mobydic.regression.rows.frames import listed
from mobydic.regression.rows.samples import Samples
from mobydic.regression.rows.source import Columns, Source
from mobydic.regression.rows.stream import Stream, coalesced, gathered
from mobydic.tables import Table

COMFORTABLE = 2**23  # values, up to which a file is parsed once and held in memory


class Roles(NamedTuple):
    """Which columns of one table are the inputs, the targets and the weights."""

    inputs: list[int]
    targets: list[int]
    weights: list[int]
    is_vector: bool

    @classmethod
    def of(cls, table: Table, y: Any, inputs: Any, weights: Any) -> Self:
        """Look the columns up. Without `inputs`, they are all the others that hold numbers."""
        names, find = table.names, table.column
        if not _are_columns(y):
            raise InputError(f"y must name the target among the columns: {', '.join(names)}")
        if weights is not None and (is_sequence(weights) or not _are_columns(weights)):
            raise InputError("When y names a column, weights must name one too")
        targets, weighing = ([find(each) for each in listed(own)] for own in (y, weights))
        others = [i for i in map(names.index, table.numeric) if i not in targets + weighing]
        read = others if inputs is None else [find(each) for each in listed(inputs)]
        if not read:
            raise InputError("No column is left for the inputs")
        for column, count in Counter(read + targets).items():
            if count > 1:
                raise InputError(f"The inputs and targets name {names[column]!r} {count} times")
        return cls(read, targets, weighing, not is_sequence(y))

    @property
    def columns(self) -> list[int]:
        """All the columns in use."""
        return self.inputs + self.targets + self.weights


class File(Stream):
    """Some columns of a table, parsed anew for each pass."""

    def __init__(self, table: Table, roles: Roles) -> None:
        self._table, self._roles = table, roles
        self.skipped = 0
        """How many rows the last pass left out."""
        super().__init__(self._samples(np.zeros((1, len(roles.columns))), 0))

    def at_its_best(self) -> Source:
        """Return the rows in memory if they fit with ease, or else this stream."""
        most_rows = COMFORTABLE // (len(self._roles.columns) + 1)  # each row has its number too
        return gathered(self.pieces(), most_rows) or self

    def _pieces(self) -> Iterator[Samples]:
        return coalesced(self._blocks())

    def _blocks(self) -> Iterator[Samples]:
        rows = skipped = 0
        for block in self._table.blocks(self._roles.columns):
            values, lines = block.values, block.lines
            if (empty := np.isnan(values)).any():
                full = ~empty.any(axis=1)
                values, lines, skipped = values[full], lines[full], skipped + int(np.sum(~full))
            if len(values):
                yield self._samples(values, rows, lines)
                rows += len(values)
        if not rows:
            names = ", ".join(self._names(self._roles.columns))
            raise InputError(f"No row of the table has a number in each of the columns {names}")
        self.skipped = skipped

    def _samples(self, values: Any, start: int, lines: Any = None) -> Samples:
        inputs, targets, weights, is_vector = self._roles
        X, y, w = np.split(values, [len(inputs), len(inputs) + len(targets)], axis=1)
        return Samples(
            (Columns(X, "The table", self._names(inputs)),),
            Columns(y, "The table", self._names(targets), is_vector=is_vector),
            Columns(w, f"Column {self._names(weights)[0]!r}") if weights else None,
            start,
            lines,
        )

    def _names(self, columns: Sequence[int]) -> tuple[str, ...]:
        return tuple(self._table.names[column] for column in columns)


def _are_columns(value: Any) -> bool:
    listed = value if isinstance(value, list | tuple) else [value]
    return bool(listed) and all(isinstance(each, str | int | np.integer) for each in listed)
