"""Rows from data files. Those with an empty cell in a column in use are left out."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, is_sequence, places_of_name
from mobydic.data.categories import require_repeated
from mobydic.data.columns import Columns, listed
from mobydic.data.default_inputs import default_inputs
from mobydic.data.rows import LINES_A_FILE, Rows, Samples
from mobydic.data.stream import Stream, coalesced, gathered
from mobydic.errors import InputError
from mobydic.simplicial.levels import Levels, label_of
from mobydic.tables import Table, TableBlock
from mobydic.tables.logs import Logs
from mobydic.tables.table import option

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
            read = default_inputs(Logs.of(table), targets, taken=[*targets, *weighing, grouping])
            named = dict.fromkeys(k for name in mentioned for k in places_of_name(name, names))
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
    """Blocks of the rows that have a value in each of `columns`.

    Channels of other rates are first read at the times of `target`. `labels` are read as text.
    """

    def __init__(
        self,
        table: Logs,
        columns: Sequence[int],
        target: int | None = None,
        labels: Collection[int] = (),
    ) -> None:
        self._table, self._columns = table, list(columns)
        self._target, self._labels = target, labels
        self.skipped = 0
        """How many rows the last pass left out."""
        self.remarks: tuple[str, ...] = ()
        """Sentences that count each column's empty cells, and name files that gave no row."""

    def __iter__(self) -> Iterator[TableBlock]:
        table = self._table
        names = [table.names[column] for column in self._columns]
        rows, kept, gaps = 0, np.zeros(len(table.paths), int), np.zeros(len(names), int)
        for block in table.samples(self._columns, self._target, self._labels):
            empty = np.isnan(block.values)
            rows += len(empty)
            if empty.any():
                gaps += empty.sum(axis=0)
                full = ~empty.any(axis=1)
                block = TableBlock(block.values[full], block.lines[full], block.file)
            kept[block.file] += len(block.lines)
            if len(block.lines):
                yield block
        counts = dict(zip(names, gaps, strict=True))
        costs = ", ".join(f"{count:,} in {name!r}" for name, count in counts.items() if count)
        if not kept.any():
            unaligned = [note for note in table.notes if "align" in note or "gap of" in note]
            advice = (
                "If the channels have different rates, name the column of time, as in "
                + option("time", table.names[0])
            )
            raise InputError(
                f"No row of the table has a number in each of the columns {', '.join(names)}. "
                f"Empty cells in the {rows:,} rows of {table.title}: {costs or 'none'}"
                + "".join(
                    f". {each}" for each in unaligned or [advice] if np.count_nonzero(gaps) > 1
                )
            )
        self.skipped = rows - int(kept.sum())
        remark = f"Left out {self.skipped:,} of {rows:,} rows for an empty cell: {costs}"
        self.remarks = (remark,) if self.skipped else ()
        if unused := [path.name for path, n in zip(table.paths, kept, strict=True) if not n]:
            self.remarks += (f"No row is left of {', '.join(unused)}",)


class File(Stream):
    """Some columns of one or more files, parsed anew for each pass.

    `levels` are those of the categorical inputs, by their place. None finds them in the table.
    """

    def __init__(
        self, table: Table, roles: Roles, levels: Mapping[int, Levels] | None = None
    ) -> None:
        logs, self._roles = Logs.of(table), roles
        for column in logs.text_among(roles.columns):
            if column not in roles.inputs:
                logs.require_numbers(column)
        labels = [] if roles.groups in (None, *roles.columns) else listed(roles.groups)
        self._columns = roles.columns + labels
        if levels is None:
            levels = _levels_in(
                CompleteRows(logs, self._columns, roles.targets[0], labels), logs, roles.inputs
            )
            coders = {roles.inputs[k]: partial(_codes_if_known, own) for k, own in levels.items()}
            self._table = logs.coded(coders)
        else:
            self._table = with_codes(logs, [logs.names[k] for k in roles.inputs], levels)
        self._levels = levels
        self._complete = CompleteRows(self._table, self._columns, roles.targets[0], labels)
        super().__init__(self._samples(np.zeros((1, len(self._columns))), 0))

    @property
    def skipped(self) -> int:
        """How many rows the last pass left out."""
        return self._complete.skipped

    @property
    def remarks(self) -> tuple[str, ...]:
        """Sentences on every row and column that was left out, once the rows have been read."""
        remarks = (*self._table.notes, *self._complete.remarks)
        if self._roles.groups is not None or (count := len(self._table.paths)) == 1:
            return remarks
        if self._held is None:
            return *remarks, f"The {count} files have too many rows to hold, so they are no groups"
        return *remarks, f"Each of the {count} files is a group of rows that may share errors"

    @cached_property
    def group_labels(self) -> NDArray[Any] | None:
        """A label for each row that is kept: from a column, or else that of its file."""
        if self._roles.groups is not None:
            place = self._columns.index(self._roles.groups)
            return np.concatenate([block.values[:, place] for block in self._complete])
        if len(self._table.paths) == 1 or self._held is None or self._held.lines is None:
            return None
        return self._held.lines // LINES_A_FILE

    def in_memory_if_small(self) -> Rows:
        """Return the rows in memory if they are few enough, or else this stream."""
        return self._held or self

    @cached_property
    def _held(self) -> Samples | None:
        most_rows = MOST_HELD // (len(self._roles.columns) + 1)  # each row has its number too
        return gathered(self.pieces(), most_rows)

    def _pieces(self) -> Iterator[Samples]:
        return coalesced(self._blocks())

    def _blocks(self) -> Iterator[Samples]:
        rows = 0
        for block in self._complete:
            yield self._samples(block.values, rows, block.lines + block.file * LINES_A_FILE)
            rows += len(block.lines)

    def _samples(self, values: Any, start: int, lines: Any = None) -> Samples:
        inputs, targets, weights, is_vector, _ = self._roles
        X, y, w, _ = np.split(values, np.cumsum([len(inputs), len(targets), len(weights)]), axis=1)
        paths = self._table.paths
        return Samples(
            (Columns(X, "The table", self._names(inputs), levels=self._levels),),
            Columns(y, "The table", self._names(targets), is_vector=is_vector),
            Columns(w, f"Column {self._names(weights)[0]!r}") if weights else None,
            start,
            lines,
            files=paths if len(paths) > 1 else (),
        )

    def _names(self, columns: Sequence[int]) -> tuple[str, ...]:
        return tuple(self._table.names[column] for column in columns)


def with_codes(table: Logs, columns: Sequence[str], levels: Mapping[int, Levels]) -> Logs:
    """Return the table with codes in those of `columns` whose places are the keys of `levels`.

    Any other label is an error, and so is text in the rest of `columns`.
    """
    places = list(map(table.column, columns))
    for column in (column for k, column in enumerate(places) if k not in levels):
        table.require_numbers(column)
    return table.coded({places[k]: own.encode for k, own in levels.items()})


def _levels_in(rows: CompleteRows, table: Logs, inputs: Sequence[int]) -> dict[int, Levels]:
    """Return the levels that the rows have of each input that holds text, by its place."""
    seen = {
        k: np.zeros(len(table.levels(c)), bool) for k, c in enumerate(inputs) if table.holds_text(c)
    }
    if not seen:
        return {}
    count, found = 0, {}
    for block in rows:
        count += len(block.lines)
        for k, is_seen in seen.items():
            is_seen[block.values[:, k].astype(int)] = True
    for k, is_seen in seen.items():
        try:
            found[k] = Levels.found(sorted(compress(table.levels(inputs[k]), is_seen)), "It")
            require_repeated(found[k], count, "It")
        except InputError as error:
            fault = table.first_word(inputs[k]) or f"Column {table.names[inputs[k]]!r} is text"
            raise InputError(f"{fault}. It cannot be a categorical input: {error}") from None
    return found


def _codes_if_known(levels: Levels, labels: NDArray[Any], name: str) -> FloatArray:
    """Encode labels, with NaN for one that was seen only in rows that are left out anyway."""
    known = [label if label_of(label) in levels.labels else "" for label in labels]
    return levels.encode(np.array(known, object), name)


def _are_columns(value: Any) -> bool:
    """Tell whether a value is a column's name or index, or a list of them."""
    given = value if isinstance(value, list | tuple) else [value]
    return bool(given) and all(isinstance(each, str | int | np.integer) for each in given)
