"""What every kind of data file offers: named columns, read whole or block by block."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from mobydic.arguments import FloatArray, IntArray, column_index, places_of_name
from mobydic.errors import InputError, MobydicError
from mobydic.progress import working

if TYPE_CHECKING:
    import pyarrow as pa

Columns: TypeAlias = str | int | Iterable[str | int] | None

# A block is full at either size: large enough to spread its cost, and at most 16 MB.
BLOCK_ROWS = 2**17
BLOCK_CELLS = 2**21
# The unit that ends a name, as in "t [s]", "t (s)", "t/s" or "t in s".
UNIT_SPELLINGS = {
    "rpm": ("1/min", "/min", "min-1", "min−1", "u/min", "r/min", "rev/min", "tr/min"),  # noqa: RUF001
    "degc": ("c", "celsius", "degcelsius", "oc"),
    "degf": ("fahrenheit", "of"),
    "km/h": ("kph", "kmh"),
    "s": ("sec", "secs", "second", "seconds"),
    "h": ("hr", "hour", "hours"),
    "v": ("volt", "volts"),
    "a": ("amp", "amps"),
    "ω": ("ohm", "ohms"),
    "%": ("percent", "pct"),
}
_UNIT = re.compile(r"\s*(?:[\[(]|/| in )\s*(.*?)[\])]?$")


@dataclass(frozen=True, eq=False)
class TableBlock:
    """Consecutive rows of some columns.

    `values` is rows by columns, with NaN for an empty cell. `lines` holds the number that each
    row has in the file, counted from 1 as an editor or a spreadsheet shows it. Of
    several files, `file` counts from 0 which one a block of `blocks` comes from.
    """

    values: FloatArray
    lines: IntArray
    file: int = 0


class Table(ABC):
    """The columns of a data file. `open_table` makes one.

    `names` lists every column. `notes` says in sentences what the reader chose or passed over;
    what lies deep in a file is added when the reading gets there. Methods take `columns` as
    one or several names, or indices from 0.

    Example:
        >>> from pathlib import Path
        >>> from mobydic import open_table
        >>> _ = Path("log.csv").write_text("site,p [bar],flow\\nA,1.5,20\\nB,2.5,\\n")
        >>> table = open_table("log.csv")
        >>> table.numeric, table.column("p")
        (('p [bar]', 'flow'), 1)
        >>> block = table.read("flow")
        >>> block.values.tolist(), block.lines.tolist()
        ([[20.0], [nan]], [2, 3])
    """

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        self.path = path
        self.names = _distinct(names)
        self.units = tuple(split_unit(name)[1] for name in self.names)
        self.clocks: Sequence[int] | None = None
        """Each column's time column, in a file whose channels have their own."""
        self.states_clocks = False
        """Whether the format says so, and not just the names."""
        self.missing_words: dict[int, list[str]] = {}
        """By column, the words that stand for an empty cell among its numbers."""
        self._notes: list[str] = []
        self._headings: list[Sequence[str]] = [self.names]  # rows of names that `column` searches

    def __repr__(self) -> str:
        return f"<Table {self.path.name!r}: {', '.join(self.names)}>"

    @property
    def notes(self) -> list[str]:
        """Sentences on what the reader chose or passed over."""
        return self._notes

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        """The names of the columns that hold numbers, without a saved row index."""
        columns = range(len(self.names))
        held = [column for column in columns if self._holds_numbers(column)]
        if others := [column for column in columns if column not in held]:
            self.note(f"Not columns of numbers, or empty: {self._listed(others)}")
        if len(held) > 1 and (indices := [*filter(self._is_index, held)]):
            self.note(f"Taken for a row index: {self._listed(indices)}")
            held = [column for column in held if column not in indices]
        return tuple(self.names[column] for column in held)

    def column(self, column: str | int) -> int:
        """Return the index of a column. A name may differ in case and spaces, or lack its unit."""
        if isinstance(column, str):
            for names in self._headings:
                if found := places_of_name(column, names):
                    if len(found) > 1:
                        raise self._error(f"{column!r} could be any of {self._listed(found)}")
                    return found[0]
        return column_index(column, len(self.names), self.names, f"column of {self.path.name}")

    def blocks(self, columns: Columns = None) -> Iterator[TableBlock]:
        """Yield the numbers of `columns` (by default the numeric ones), a block of rows at a time.

        Every call starts again from the first row.
        """
        return _gathered(self._blocks(self._indices(columns)))

    @working("Reading the file")
    def read(self, columns: Columns = None) -> TableBlock:
        """Return the numbers of `columns` (by default the numeric ones) in all rows."""
        indices = self._indices(columns)
        nothing = TableBlock(np.empty((0, len(indices))), np.empty(0, np.int64))
        return joined([nothing, *self._blocks(indices)])

    def records(self, columns: Columns = None) -> Iterator[tuple[TableBlock, "pa.Table"]]:
        """Yield the blocks of `columns`, each with all cells of its rows as an Arrow table of text.

        Numbers are spelled with a decimal point and no thousands separators. No cell is null.
        """
        return (pair for pair in self._records(self._indices(columns)) if len(pair[0].lines))

    def note(self, note: str) -> None:
        """Add a sentence to `notes`, unless it is there."""
        if note not in self._notes:
            self._notes.append(note)

    def holds_text(self, column: int) -> bool:
        """Tell whether a column holds words or time stamps."""
        return False

    def holds_stamps(self, column: int) -> bool:
        """Tell whether a column holds dates or times of day, without reading all of it."""
        return False

    def require_same_rows(self, columns: list[int]) -> None:  # noqa: B027
        """Refuse columns that cannot stand side by side, in a format where lengths may differ."""

    def cells(self, like: int) -> Iterator[tuple[IntArray, "pa.Table"]]:
        """Yield lines, and the text of all columns that have the same rows as the column `like`."""
        raise self._error("read its cells with records")

    def text(self, column: int) -> tuple[IntArray, IntArray, list[str]]:
        """Return a column's lines, each cell's place among its distinct texts, and those texts."""
        numbers: dict[str, int] = {}
        lines, places = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for own, cells in self._column_cells(column):
            coded = cells.dictionary_encode()
            known = [numbers.setdefault(t, len(numbers)) for t in coded.dictionary.to_pylist()]
            lines.append(own)
            places.append(np.array(known, np.int64)[coded.indices.to_numpy()])
        return np.concatenate(lines), np.concatenate(places), list(numbers)

    def _column_cells(self, column: int) -> Iterator[tuple[IntArray, "pa.Array"]]:
        for lines, cells in self.cells(column):
            yield lines, cells[self.names[column]].combine_chunks()

    @abstractmethod
    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]: ...

    def _records(self, columns: list[int]) -> Iterator[tuple[TableBlock, "pa.Table"]]:
        """Pair the cells with the numbers, which a format that is streamed does block by block."""
        values = self.read(columns).values
        for lines, cells in self.cells(columns[0]):
            yield TableBlock(values[: len(lines)], lines), cells
            values = values[len(lines) :]

    def _holds_numbers(self, column: int) -> bool:
        """Search all rows, since a channel may start late."""
        with suppress(InputError):
            for index, block in enumerate(self._blocks([column])):
                start = 0 if index else first_sample(len(block.values))
                if not np.isnan(block.values[start:]).all():
                    return True
        return False

    def _is_index(self, column: int) -> bool:
        return self.names[column].startswith(("__index_level_", "__null_dask_"))

    def _indices(self, columns: Columns) -> list[int]:
        if columns is None:
            columns = self.numeric
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            columns = [columns]
        if not (indices := [self.column(column) for column in columns]):
            raise self._error(f"no column of numbers to read among {', '.join(self.names)}")
        return indices

    def _listed(self, columns: Iterable[int]) -> str:
        return ", ".join(repr(self.names[column]) for column in columns)

    def _error(self, message: str) -> InputError:
        return InputError(f"{self.path.name}: {message}")


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a missing or damaged file into an error that names it."""
    try:
        yield
    except (MobydicError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise InputError(f"Cannot read {path} as {kind}: {reason}") from error


@contextmanager
def errors_named(source: str) -> Iterator[None]:
    """Start the messages of errors with the file that they are about."""
    try:
        yield
    except InputError as error:
        if str(error).startswith(source):
            raise
        raise type(error)(f"{source}: {error}") from None


def option(name: str, value: object) -> str:
    """Spell a setting for those who call Python and those who type a command."""
    flag = value if re.fullmatch(r"[\w.,:-]+", str(value)) else f'"{value}"'
    return f"{name}={value!r} (--{name.replace('_', '-')} {flag})"


def split_unit(name: str) -> tuple[str, str]:
    """Return a name without the unit that ends it, and that unit or nothing."""
    found = _UNIT.search(name)
    return (name[: found.start()], found[1]) if found else (name, "")


def is_same_unit(one: str, other: str) -> bool:
    """Tell whether two texts spell one unit, as "N·m" and "Nm" do, or "1/min" and "rpm"."""

    def spelled(unit: str) -> str:
        letters = re.sub(r"[\s*·.^_]", "", unicodedata.normalize("NFKC", unit).casefold())
        letters = re.sub(r"°|degrees?|grad", "deg", letters).replace("μ", "u")
        return next((usual for usual, own in UNIT_SPELLINGS.items() if letters in own), letters)

    return spelled(one) == spelled(other)


def first_sample(rows: int) -> int:
    """Where to seek a column's numbers: one in just the first of over three rows is a setting."""
    return 1 if rows > 3 else 0


def joined(blocks: Sequence[TableBlock], order: Literal["C", "F"] = "C") -> TableBlock:
    """Return consecutive blocks as one, with rows ("C") or columns ("F") contiguous."""
    lines = np.concatenate([block.lines for block in blocks])
    values = np.empty((len(lines), blocks[0].values.shape[1]), order=order)
    return TableBlock(np.concatenate([block.values for block in blocks], out=values), lines)


def _gathered(blocks: Iterable[TableBlock]) -> Iterator[TableBlock]:
    """Join small blocks, since the caller has a fixed cost for each."""
    held: list[TableBlock] = []
    rows = 0
    for block in blocks:
        held.append(block)
        rows += len(block.lines)
        if rows >= min(BLOCK_ROWS, BLOCK_CELLS // block.values.shape[1]):
            yield held[0] if len(held) == 1 else joined(held, "F")
            held, rows = [], 0
    if rows:
        yield held[0] if len(held) == 1 else joined(held, "F")


def _distinct(names: Sequence[str]) -> tuple[str, ...]:
    """Name the nameless columns, and number all that share a name, so none is picked blindly."""
    filled = [name or f"column{place}" for place, name in enumerate(names, 1)]
    counts, taken = Counter(filled), set(filled)
    for place, name in enumerate(filled):
        if counts[name] > 1:
            numbered = (f"{name}_{number}" for number in range(1, len(taken) + 2))
            filled[place] = next(other for other in numbered if other not in taken)
            taken.add(filled[place])
    return tuple(filled)
