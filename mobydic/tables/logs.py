"""Logs as one table: files matched by their columns' names, and rows kept by a condition."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, IntArray, one_of
from mobydic.errors import InputError
from mobydic.tables.alignment import Aligned
from mobydic.tables.cells import Kind, level_of, marks_of
from mobydic.tables.clocks import seconds
from mobydic.tables.condition import Name, Operand
from mobydic.tables.log import Levels, Log, LogOptions, Request
from mobydic.tables.table import Columns, Table, TableBlock, errors_named, is_same_unit, joined

if TYPE_CHECKING:
    import pyarrow as pa

# Beside the first file, so many stay open between passes if they are small. The others are opened
# anew, so that memory does not grow with their number.
KEPT_FILES, KEPT_BYTES = 4, 2**19
LISTED_FILES = 3  # that a note names

Coder = Callable[[NDArray[Any], str], FloatArray]
"""Takes labels, and what an error should call their column. It returns their codes."""


class Logs(Table):
    """The rows of one or more files, one file after another.

    The columns are those of the first. Text is read as codes 0, 1, ..., which `levels` explains,
    and time stamps as seconds.
    """

    def __init__(
        self,
        files: Sequence[Path | Table],
        opener: Callable[[Path], Table] | None = None,
        options: LogOptions = LogOptions(),  # noqa: B008
    ) -> None:
        self._files, self._opener, self._options = files, opener, options
        self.paths = tuple(each.path if isinstance(each, Table) else each for each in files)
        self._open: dict[int, Log] = {}
        self._file_notes: dict[int, list[str]] = {}
        self._pass_notes: list[str] = []
        self._levels: dict[int, tuple[str, ...]] = {}
        self._is_text: dict[int, bool] = {}
        self._coders: Mapping[int, Coder] = {}
        self._first = self._log(0)
        super().__init__(self.paths[0], self._first.table.names)
        self.units, self.clocks = self._first.table.units, self._first.clocks
        with errors_named("where (--where)"):
            self._tested = list(map(self.column, options.where.names if options.where else ()))

    @classmethod
    def of(cls, table: Table) -> Self:
        """Return a table as logs, with the default options unless it has its own."""
        return table if isinstance(table, cls) else cls([table])

    @classmethod
    def of_tables(cls, tables: Sequence[Table]) -> Self:
        """Return open files as one, so that each may have its own separator or sheet."""
        for table in tables:
            if isinstance(table, Logs) and (table.paths[1:] or table._options != LogOptions()):
                raise InputError(
                    "Each table in a list must be one file, with no option such as where or "
                    "missing. Give those to one open_table of all the files"
                )
        return cls([own.first_table if isinstance(own, Logs) else own for own in tables])

    @property
    def first_table(self) -> Table:
        """The first file as it stands."""
        return self._first.table

    @property
    def title(self) -> str:
        """What messages call the files."""
        return _some_files([path.name for path in self.paths])

    @property
    def notes(self) -> list[str]:
        """The files' own notes, then what the last pass aligned and left out."""
        files: dict[str, list[str]] = {}
        for number, notes in self._file_notes.items():
            for note in notes:
                files.setdefault(note, []).append(self.paths[number].name)
        is_one = len(self.paths) == 1
        own = (note if is_one else f"{_some_files(names)}: {note}" for note, names in files.items())
        return [*own, *self._notes, *self._pass_notes]

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The names of the columns that hold numbers in every file."""
        names = self._first.table.numeric
        shared = [n for n in names if self._first.kind(self.column(n)) is Kind.NUMBER]
        others = dict.fromkeys(names)
        for log in map(self._log, range(1, len(self.paths))):
            own, found = log.table.numeric, {}
            for name in names:
                with suppress(InputError):
                    found[name] = log.table.names[log.find(name)]
            shared = [name for name in shared if found.get(name) in own]
            others |= dict.fromkeys(name for name in own if name not in found.values())
        if others := {name: None for name in others if name not in shared}:
            where = " in every file" if len(self.paths) > 1 else ""
            self.note(f"Not columns of numbers{where}: {', '.join(map(repr, others))}")
        return tuple(shared)

    def note(self, note: str) -> None:
        """Add a sentence to `notes`. That on a single file goes to its own table."""
        if len(self.paths) > 1:
            super().note(note)
        else:
            self._first.table.note(note)

    def column(self, column: str | int) -> int:
        """Return the index of a column of the first file."""
        first = self._first
        return first.find(column) if isinstance(column, str) else first.table.column(column)

    def holds_text(self, column: int) -> bool:
        """Tell whether a column holds words in any file, and so is read as codes."""
        return bool(self.text_among([column]))

    def text_among(self, columns: Sequence[int]) -> list[int]:
        """List the columns that hold text. Each file is opened once for all that are new."""
        found = dict.fromkeys((c for c in columns if c not in self._is_text), False)
        if found:
            for log in self._logs():
                for column, own in zip(found, self._matched(log, list(found)), strict=True):
                    found[column] |= log.kind(own) is Kind.WORD
            self._is_text.update(found)
        return [column for column in columns if self._is_text[column]]

    def levels(self, column: str | int) -> tuple[str, ...]:
        """Return the texts that a column has in all the files, in the order of their codes."""
        if (place := self.column(column)) not in self._levels:
            texts = {t for log, own in self._in_each_file(place) for t in log.text(own).texts}
            self._levels[place] = tuple(sorted(texts, key=_natural_order))
        return self._levels[place]

    def first_word(self, column: int) -> str | None:
        """Say where a column first has a word, if it has one."""
        if not self.holds_text(column):
            return None
        for log, own in self._in_each_file(column):
            lines, places, texts = log.text(own)
            word = next((k for k, text in enumerate(texts) if not marks_of(text)), None)
            if word is not None:
                return (
                    f"{log.table.path.name}: row {lines[np.argmax(places == word)]}, column "
                    f"{log.table.names[own]!r}: {texts[word]!r} is not a number"
                )
        return None

    def require_numbers(self, column: int) -> None:
        """Refuse a column of text, where its codes would be taken for measurements."""
        if self.holds_text(column):
            stated = f"{self.names[column]!r} must be numbers here, so text (--text) cannot name it"
            raise InputError(self.first_word(column) or stated)

    def coded(self, coders: Mapping[int, Coder]) -> Self:
        """Return the same logs with some columns read as text, and given a model's own codes."""
        other = copy(self)  # which shares the open files and the notes
        other._coders = {**self._coders, **coders}
        return other

    def blocks(self, columns: Columns = None) -> Iterator[TableBlock]:
        """Yield the numbers of `columns` a block at a time. No block spans two files."""
        return self._blocks(self._indices(columns))

    def recording(self, columns: list[int]) -> TableBlock:
        """Return all rows of one file with their gaps, since a row stands for a step in time.

        Only channels that have their own times are aligned, on those of the first of `columns`.
        """
        if self._options.where or self._options.align:
            raise InputError("A sensor reads every row as it is, so where and align do not apply")
        report: dict[int, Aligned] = {}
        blocks = self._first.unfilled_blocks(Request(columns, {}, None, report))
        whole = joined([TableBlock(np.empty((0, len(columns))), np.empty(0, np.int64)), *blocks])
        self._pass_notes[:] = self._aligned(report, columns, None)
        return whole

    def jumps(self, column: int) -> IntArray:
        """Return the lines of a `recording` that do not follow the one before in time."""
        if len(lines := self._first.jumps(column)):
            more = f" and {len(lines) - 1:,} later rows" if len(lines) > 1 else ""
            self.note(f"The time jumps before row {lines[0]}{more}")
        return lines

    def samples(
        self, columns: list[int], target: int | None, labels: Collection[int] = ()
    ) -> Iterator[TableBlock]:
        """Yield the rows that meet the condition, with channels of other rates aligned.

        Args:
            columns: The columns to read.
            target: The one among them at whose samples the others are read. None is every row.
            labels: Columns to read as text, whatever they hold.
        """
        read = [*columns, *(column for column in self._tested if column not in columns)]
        as_text = {*labels, *self._coders, *self.text_among(read)}
        levels = {column: self.levels(column) for column in read if column in as_text}
        report: dict[int, Aligned] = {}
        where, rows, kept = self._options.where, 0, 0
        test = where and where.test(partial(self._number_for, as_text))
        tested = [read.index(column) for column in self._tested]
        for number, log in enumerate(self._logs()):
            own = self._matched(log, read)
            own_levels: Levels = {own[read.index(column)]: each for column, each in levels.items()}
            base = None if target is None else columns.index(target)
            for block in log.blocks(Request(own, own_levels, base, report)):
                values, lines = block.values, block.lines
                if where and test:
                    keeps = test(dict(zip(where.names, values.T[tested], strict=True)))
                    keeps &= ~np.isnan(values[:, tested]).any(axis=1)
                    rows, kept = rows + len(keeps), kept + int(keeps.sum())
                    values, lines = values[keeps, : len(columns)], lines[keeps]
                for place, column in enumerate(columns):
                    if column in self._coders:
                        values[:, place] = self._recoded(column, values[:, place], number)
                if len(lines):
                    yield TableBlock(values, lines, number)
        self._pass_notes[:] = self._aligned(report, read, target)
        if where and not kept:
            raise InputError(f"None of the {rows:,} rows of {self.title} has {where.text}")
        if where:
            self._pass_notes.append(f"Kept {kept:,} of {rows:,} rows, where {where.text}")

    def _recoded(self, column: int, codes: FloatArray, file: int) -> FloatArray:
        """Turn places among the column's levels into the codes of its coder."""
        labels, places = np.array([*self.levels(column), ""], object), _places(codes)
        present, new = np.unique(places), np.full(len(labels), np.nan)
        title = f"{self.paths[file].name}: column {self.names[column]!r}"
        new[present] = self._coders[column](labels[present], title)
        return new[places]

    def _aligned(
        self, report: dict[int, Aligned], read: list[int], target: int | None
    ) -> list[str]:
        """Return the remarks on each channel that a pass read at other times than its own."""
        onto = "the rows" if target is None else repr(self.names[target])
        return [
            remark
            for place, done in report.items()
            if done.filled or done.unfilled
            for remark in done.remarks(self.names[read[place]], onto)
        ]

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        return self.samples(columns, None)

    def _records(self, columns: list[int]) -> Iterator[tuple[TableBlock, "pa.Table"]]:
        """Yield the file's own cells or, if its channels share no rows, the columns as aligned."""
        from mobydic.tables.arrays import text_table  # it loads Arrow

        if len(self.paths) > 1:
            raise InputError(f"{self.title} need not have the same cells. Read one file at a time")
        table = self._first.table
        if self.clocks and len({self.clocks[column] for column in columns}) > 1:
            shown = list(dict.fromkeys([self.clocks[columns[0]], *columns]))
            uncoded = copy(self)
            uncoded._coders = {}
            for block, plain in zip(self._blocks(shown), uncoded._blocks(shown), strict=True):
                cells = (self._spelled(*each) for each in zip(shown, plain.values.T, strict=True))
                values = block.values[:, list(map(shown.index, columns))]
                yield TableBlock(values, block.lines), text_table(cells, self._named(shown))
            return
        if not self._coders and self._first.reads_as_it_stands(columns):
            yield from table.records(columns)
            return
        whole = self.read(columns)
        order = np.argsort(whole.lines)
        for lines, cells in table.cells(columns[0]):
            kept = np.isin(lines, whole.lines[order], assume_unique=True)
            rows = order[np.searchsorted(whole.lines, lines[kept], sorter=order)]
            yield TableBlock(whole.values[rows], lines[kept]), cells.filter(kept)

    def _named(self, columns: Sequence[int]) -> list[str]:
        return [self.names[column] for column in columns]

    def _spelled(self, column: int, values: np.ndarray) -> np.ndarray:
        """Return a column as its cells would show it: codes as their texts, and NaN as empty."""
        if not self.holds_text(column):
            return np.ma.masked_invalid(values)
        return np.array([*self.levels(column), ""])[_places(values)]

    def _logs(self) -> Iterator[Log]:
        return map(self._log, range(len(self.paths)))

    def _log(self, number: int) -> Log:
        """Open one of the files, with the notes that it got when it was open before."""
        if number in self._open:
            return self._open[number]
        file = self._files[number]
        table = file if isinstance(file, Table) else self._opener and self._opener(file)
        assert isinstance(table, Table)
        for note in self._file_notes.get(number, ()):
            table.note(note)
        self._file_notes[number] = table.notes
        log = Log(table, self._options)
        if not number or (number <= KEPT_FILES and table.path.stat().st_size <= KEPT_BYTES):
            self._open[number] = log
        return log

    def _in_each_file(self, column: int) -> Iterator[tuple[Log, int]]:
        for log in self._logs():
            yield log, self._matched(log, [column])[0]

    def _matched(self, log: Log, columns: list[int]) -> list[int]:
        """Return a file's own columns for those of the first file, or refuse another unit."""
        if log is self._first:
            return columns
        own = list(map(log.find, self._named(columns)))
        for column, found in zip(columns, own, strict=True):
            unit, other = self.units[column], log.table.units[found]
            if unit and other and not is_same_unit(unit, other):
                raise InputError(
                    f"{self.names[column]!r} is in {unit} in {self.path.name}, but in {other} in "
                    f"{log.table.path.name}. Convert one of them or, if those are the same unit, "
                    "spell it alike in both"
                )
        return own

    def _number_for(
        self, as_text: Collection[int], name: str, other: Operand, by_order: bool
    ) -> float | None:
        """Return the number that stands in a column for a constant of the condition."""
        column = self.column(name)
        if column in as_text:
            if by_order or isinstance(other, Name):
                raise InputError(
                    f"where (--where): {name!r} holds text, so compare it with text in quotes by "
                    "==, != or in"
                )
            levels = self.levels(column)
            return levels.index(one_of(level_of(str(other)), levels, f"value of {name!r}"))
        if not isinstance(other, str):
            return None if isinstance(other, Name) else other
        with errors_named(f"where (--where), column {name!r}"):
            if self._first.kind(column) is Kind.DATE:
                return float(seconds([other], self._options.dates)[0])
            with suppress(ValueError):
                return float(other)
            raise InputError(f"it holds numbers, and so never {other!r}")


def _places(codes: FloatArray) -> NDArray[np.intp]:
    """Return codes as indices, with -1 for an empty cell."""
    return np.nan_to_num(codes, nan=-1).astype(np.intp)


def _natural_order(text: str) -> tuple[bool, float, list[str | int]]:
    """Sort numbers first, by value, and "D2" before "D10"."""
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return False, float(text), []
    return True, 0, [int(p) if k % 2 else p for k, p in enumerate(re.split(r"(\d{1,18})", text))]


def _some_files(names: Sequence[str]) -> str:
    if len(names) > LISTED_FILES:
        return f"{names[0]} and {len(names) - 1:,} more files"
    return ", ".join(names)
