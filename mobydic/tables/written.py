"""Tables whose cells people wrote, as text or in a spreadsheet, and their decimal marks."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import InputError
from mobydic.tables.arrays import characters, matches, parse, respelled
from mobydic.tables.cells import NUMBER, OTHER_MARK, Kind, Row, is_blank, kind_of, marks_of, text_of
from mobydic.tables.layout import TYPICAL_ROWS, Layout
from mobydic.tables.rows import names_in
from mobydic.tables.table import CellError, Table, option

NUMERIC = (Kind.NUMBER, Kind.EMPTY)  # a column that starts empty may hold numbers further down
# $5, (5), ="5", 5-, 5;, 5% and 5 V
_QUANTITY = re.compile(
    r'(?:[$€£(]|=")-?[\d.,]+[)"]?|-?[\d.,]*\d(?:[-;,]| ?[%€°]C?| [^\W\d]{1,3})'
).fullmatch
TITLE_ROWS = 10  # a title of numbers above the names is taken for data
MARK_NAMES = {".": "point", ",": "comma"}


class WrittenTable(Table):
    """A table with a layout to find and numbers to tell from text."""

    def __init__(self, path: Path, head: list[Row], layout: Layout, decimal: str | None) -> None:
        self._layout = layout
        self._places = layout.places
        self._decimal = decimal
        super().__init__(path, [layout.names[place] for place in self._places])
        data = [row for row in head[layout.start :] if not layout.passes_over(row)]
        self._head = [[row[at] if at < len(row) else "" for row in data] for at in self._places]
        if layout.header is None:
            self.note(f"No row names the columns. Data from row {layout.start + 1}")
        elif layout.start > 1:
            self.note(f"Names from row {layout.header + 1}, data from row {layout.start + 1}")
        if layout.header is not None:
            self._note_passed("under the names", head[layout.header + 1 : layout.start])
            above = head[layout.header - 1] if layout.header else []
            if names_in(above) in layout.other_names:
                self._note_passed("above the names", [above])

    @cached_property
    def numeric(self) -> tuple[str, ...]:
        held = [column for column in range(len(self.names)) if self._holds_numbers(column)]
        if others := [column for column in range(len(self.names)) if column not in held]:
            self.note(f"Not columns of numbers: {self._listed(others)}")
        if len(held) > 1 and held[0] == 0 and self._starts_with_index():
            self.note(f"{self.names[0]!r} is taken for a row index")
            held = held[1:]
        return tuple(self.names[column] for column in held)

    def _spellings(self) -> list[Sequence[str]]:
        rows = (row + [""] * len(self._layout.names) for row in self._layout.other_names)
        return [self.names, *([row[place] for place in self._places] for row in rows)]

    @abstractmethod
    def _texts(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        """Yield the text cells of some columns, block by block."""

    def _kind(self, column: int) -> Kind:
        return self._layout.kinds[self._places[column]]

    def _holds_numbers(self, column: int) -> bool:
        cells = self._head[column]
        if self._kind(column) not in NUMERIC:
            # What is meant as numbers must fail by row and cell, not drop out of a model.
            texts = [text for text in map(text_of, cells[:TYPICAL_ROWS]) if text]
            meant = sum(bool(marks_of(text) or _QUANTITY(text)) for text in texts)
            return 4 * meant >= len(texts) > 0
        if any(kind_of(cell) is Kind.NUMBER for cell in cells[len(cells) > 3 :]):
            return True
        # A channel may start late. A lone value in the first row is a setting, such as a period.
        try:
            blocks = enumerate(self._blocks([column]))
            return any(not np.isnan(block.values[not at :]).all() for at, block in blocks)
        except InputError:
            return False

    def _starts_with_index(self) -> bool:
        nameless = self._layout.names[self._places[0]] in ("", "Unnamed: 0")
        labels = [text_of(cell) for cell in self._head[0][:TYPICAL_ROWS]]
        return self._layout.header is not None and nameless and all(map(str.isdigit, labels))

    @cached_property
    def _marks(self) -> list[str | None]:
        """Each column's decimal mark: by its own cells, or else by those of all the others."""
        if self._decimal:
            return [self._decimal] * len(self.names)
        columns = [i for i in range(len(self.names)) if self._kind(i) in NUMERIC]
        own = {column: _mark_in_head(self._head[column]) for column in columns}
        if not any(own.values()):
            own = self._marks_further_down(columns)
        found = {mark for mark in own.values() if mark}
        shared = self._customary_mark() if not found else found.pop() if len(found) == 1 else None
        return [own.get(column) or shared for column in range(len(self.names))]

    def _marks_further_down(self, columns: list[int]) -> dict[int, str | None]:
        for block in self._texts(columns):
            own = dict(zip(columns, map(_mark_in, block), strict=True))
            if any(own.values()):
                return own
        return {}

    def _customary_mark(self) -> str | None:
        """The mark to take where no cell of the file settles it."""
        return None

    def _parsed(self, cells: pa.Array, column: int, lines: IntArray) -> FloatArray:
        """Return the numbers in a column's cells, or name the first cell that is none."""
        mark = self._marks[column]
        values, faulty = parse(cells, mark or ".")
        if mark is None:
            other, faulty_too = parse(cells, ",")
            differ = ~faulty & ~faulty_too & (values != other) & ~np.isnan(values)
            values, faulty = np.where(faulty, other, values), differ | (faulty & faulty_too)
        if faulty.any():
            row = int(faulty.argmax())
            cell = cells[row].as_py().strip()
            where = f"row {lines[row]}, column {self.names[column]!r}"
            heads = self._layout.header is None and lines[row] <= self._layout.start + TITLE_ROWS
            hint = f". If that row names the columns, give {option('header', int(lines[row]))}"
            fault = self._fault(cell, mark) + (hint if heads else "")
            raise CellError(f"{self.path.name}: {where}: {fault}", self.names[column])
        return values

    def _fault(self, cell: str, mark: str | None) -> str:
        shown = _shown(cell)
        if not marks_of(cell):
            return f"{shown} is not a number"
        if mark is None:
            used = "," if "," in cell else "."
            return (
                f"the {MARK_NAMES[used]} in {shown} may be a decimal mark or separate thousands, "
                f"and no other cell settles it. Give {option('decimal', used)} for "
                f"{cell.replace(used, '.')}, or {option('decimal', OTHER_MARK[used])} for "
                f"{cell.replace(used, '')}"
            )
        source = "the option decimal (--decimal) asks for" if self._decimal else "other cells have"
        return f"{shown} is not a number with the decimal {MARK_NAMES[mark]} that {source}"

    def _respelled(self, cells: pa.Array, column: int) -> pa.Array:
        """Respell a column of numbers, where the file's notation is not the plain one."""
        mark = self._marks[column]
        if mark is None or self._kind(column) not in NUMERIC or _is_plain(cells, mark):
            return cells
        return respelled(cells, mark)

    def _note_passed(self, where: str, rows: Sequence[Row]) -> None:
        """Count and quote rows that are not taken for data, so that a wrong guess shows."""
        if filled := [row for row in rows if not is_blank(row)]:
            quoted = [_shown(", ".join(filter(None, map(text_of, row)))) for row in filled[:3]]
            quoted += ["..."] * (len(filled) > 3)
            count = f"{len(filled)} row" + "s" * (len(filled) > 1)
            self.note(f"Passed over {count} {where}: {', '.join(quoted)}")

    def _note_footer(self, line: int, rows: Sequence[Row]) -> None:
        self._note_passed(f"as a footer, from row {line}", rows)


def _shown(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def _is_plain(cells: pa.Array, mark: str) -> bool:
    return not characters(cells).translate(None, b"0123456789+-eE" + b"." * (mark == "."))


def _mark_in_head(cells: Row) -> str | None:
    if not any(isinstance(cell, str) and "," in cell for cell in cells):  # then one vote settles it
        return next(
            ("." for cell in cells if isinstance(cell, str) and marks_of(cell) == "."), None
        )
    votes = Counter(marks_of(cell) for cell in cells if isinstance(cell, str))
    return _winner({mark: votes[mark] for mark in OTHER_MARK})


def _mark_in(cells: pa.Array) -> str | None:
    point, comma = (matches(cells, NUMBER[mark]) for mark in ".,")
    return _winner({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})


def _winner(votes: dict[str, int]) -> str | None:
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None
