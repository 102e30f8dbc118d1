"""What delimited text and spreadsheets share: cells that spell numbers, with text around them."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from mobydic.arguments import FloatArray, IntArray
from mobydic.tables import arrays
from mobydic.tables.cells import (
    FAILURE,
    NUMBER,
    OTHER_MARK,
    Kind,
    Row,
    count_filled,
    count_units,
    kind_of,
    level_of,
    marks_of,
    text_of,
)
from mobydic.tables.clocks import own_clocks
from mobydic.tables.layout import TYPICAL_ROWS, FileLayout, NumberedRows
from mobydic.tables.summaries import MOST_ROWS, SummarySearch
from mobydic.tables.table import Table, first_sample, option

NUMERIC = (Kind.NUMBER, Kind.EMPTY)  # a column that starts empty may hold numbers further down
# What is meant as a number, but is none: $5, (5), ="5", 5-, 5;, 5% and 5 V
_QUANTITY = re.compile(
    r'(?:[$€£(]|=")-?[\d.,]+[)"]?|-?[\d.,]*\d(?:[-;,]| ?[%€°]C?| [^\W\d]{1,3})'
).fullmatch
MOST_GEARS = 24  # distinct cells in a column of labels of which some are numbers
TITLE_ROWS = 10  # a title of numbers above the names is taken for data
SCREENED_ROWS = 300  # those at the top that are looked over for summaries in every file
MOST_SEARCHED = 2**24  # cells, since the search for summaries holds them in memory
AMONG_THE_DATA = "of text among the data, from row {}"
MARK_NAMES = {".": "point", ",": "comma"}


class WrittenTable(Table):
    """A table with a layout, whose columns each have a decimal mark that must be found.

    `head` holds the file's first rows. `_top` keeps the data among them by line, and `_head` the
    same by column. `_places` gives each column's place in a row.
    """

    def __init__(
        self, path: Path, head: list[Row], layout: FileLayout, decimal: str | None
    ) -> None:
        self._layout, self._places, self._decimal = layout, layout.places, decimal
        super().__init__(path, [layout.names[place] for place in self._places])
        above, header, start = layout.above, layout.header, len(layout.above)
        self._top = dict(layout.data(enumerate(head[start:], start + 1)))
        padded = [row + [""] * len(layout.names) for row in self._top.values()]
        self._head = [[row[place] for row in padded] for place in self._places]
        self._summaries: list[int] | None = None
        if header is None:
            self.note(f"No row names the columns. Data from row {start + 1}")
            self._note_passed("above the data", dict(enumerate(above)))
        else:
            if start > 1:
                self.note(f"Names from row {header + 1}, data from row {start + 1}")
            self._note_passed("under the names", dict(enumerate(above[header + 1 :])))
            self._note_passed("above the names", dict(enumerate(above[:header])))
            self._headings += layout.possible_names(header)
            self.units = self._with_units_row(above[header + 1 :])
        self.clocks = own_clocks(self.names)

    def holds_text(self, column: int) -> bool:
        if self._kind(column) not in NUMERIC and not self._holds_numbers(column):
            return True
        if self._kind(column) is Kind.EMPTY and not self._holds_numbers(column):  # it starts late
            kinds = set(map(kind_of, self.text(column)[2]))
            return Kind.NUMBER not in kinds and kinds != {Kind.EMPTY}
        # Gears such as N, 1, 2 are few, whole and recur, which no mistyped measurement does.
        if len(cells := set(self._head[column])) > MOST_GEARS:
            return False
        words = {cell for cell in cells if kind_of(cell) is Kind.WORD}
        words -= set(self.missing_words.get(column, ()))
        numbers = (level_of(text_of(cell)) for cell in cells if kind_of(cell) is Kind.NUMBER)
        is_label = (not (FAILURE(word) or _QUANTITY(word)) for word in map(text_of, words))
        recurs = any(self._head[column].count(word) > 1 for word in words)
        return recurs and all(is_label) and all(text.lstrip("-").isdigit() for text in numbers)

    def holds_stamps(self, column: int) -> bool:
        return self._kind(column) is Kind.DATE

    def _with_units_row(self, rows: list[Row]) -> tuple[str, ...]:
        """Return the units, with those of a row under the names where a name has none."""
        row = next((row for row in rows if 2 * count_units(row) >= count_filled(row) > 0), [])
        below = [text_of(cell).strip("[]()") for cell in row] + [""] * len(self._layout.names)
        return tuple(own or below[at] for own, at in zip(self.units, self._places, strict=True))

    @abstractmethod
    def _rows(self) -> NumberedRows:
        """Yield every row from the first of the data on, with its number."""

    def _summaries_and_footer(self, last: list[tuple[int, Row]]) -> set[int]:
        """Return the lines of the summary rows and the footer, given the last rows if known.

        The whole file is searched at most once, and only if its first or last rows give cause.
        """
        layout, some = self._layout, [cell for cells in self._head for cell in cells[:TYPICAL_ROWS]]
        search = partial(SummarySearch, layout.kinds, self._decimal or _mark_in_head(some) or ".")
        top, text = islice(self._top.items(), SCREENED_ROWS), layout.footer(last, ())
        seen = {line: row for line, row in [*top, *layout.data(last)] if line not in text}
        if self._summaries is None and search(seen.items()).is_promising(has_end=bool(last)):
            rows, most = layout.data(self._rows()), MOST_SEARCHED // len(layout.names)
            self._summaries = search(islice(rows, most)).found()
            if next(rows, None):
                self._summaries = []
                self.note("A first or last row stands out. The file is too long to check why")
        footer = layout.footer(last, summaries := self._summaries or [])
        if last and (rest := [str(line) for line in summaries if line not in footer]):
            self.note(f"Passed over as statistics of the other rows: row {_few(rest, MOST_ROWS)}")
        self._note_passed("as a footer, from row {}", footer)
        no_data = {*summaries, *footer}
        kept = search(each for each in seen.items() if each[0] not in no_data)
        if last and (odd := kept.odd_last_row()):
            shown = _shown(", ".join(map(text_of, seen[odd])))
            self.note(
                f"Row {odd}, the last, stands out but is read as data: {shown}. If it is a total "
                "or a mean, remove it"
            )
        return no_data

    def _holds_numbers(self, column: int) -> bool:
        cells = self._head[column]
        if self._kind(column) not in NUMERIC:
            # If a quarter is meant as numbers, the rest must be an error and not lose an input.
            texts = [text for text in map(text_of, cells[:TYPICAL_ROWS]) if text]
            meant = sum(bool(marks_of(text) or _QUANTITY(text)) for text in texts)
            return 4 * meant >= len(texts) > 0
        early = any(kind_of(cell) is Kind.NUMBER for cell in cells[first_sample(len(cells)) :])
        return early or super()._holds_numbers(column)

    def _is_index(self, column: int) -> bool:
        nameless = column == 0 and self._layout.names[self._places[0]] in ("", "Unnamed: 0")
        cells = self._head[0][:TYPICAL_ROWS]  # a summary row has a word there
        labels = (text_of(cell) for cell in cells if kind_of(cell) is not Kind.WORD)
        return self._layout.header is not None and nameless and all(map(str.isdigit, labels))

    @abstractmethod
    def _texts(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        """Yield the text cells of some columns, block by block."""

    def _kind(self, column: int) -> Kind:
        return self._layout.kinds[self._places[column]]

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
        """Return the columns' marks in the first block of the file that settles any."""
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
        values, faulty = arrays.parse(cells, mark or ".")
        if mark is None:  # a cell is then good if it has just one reading
            other, faulty_too = arrays.parse(cells, ",")
            differ = ~faulty & ~faulty_too & (values != other) & ~np.isnan(values)
            values, faulty = np.where(faulty, other, values), differ | (faulty & faulty_too)
        if faulty.any() and (words := self.missing_words.get(column)):
            faulty &= ~arrays.matches(cells, f"^(?:{'|'.join(map(re.escape, words))})$")
        if faulty.any():
            row = int(faulty.argmax())
            line, kinds = int(lines[row]), self._layout.kinds
            fault, top = self._fault(cells[row].as_py().strip(), mark), self._top.get(line, [])
            early = self._layout.header is None and line <= len(self._layout.above) + TITLE_ROWS
            if kinds.names_all(top) or (early and kinds.count_stray_words(top)):
                fault += f". If that row names the columns, give {option('header', line)}"
            elif len(set(self._head[column])) <= MOST_GEARS < len(self._head[column]):
                fault += f". If it holds labels, give {option('text', self.names[column])}"
            raise self._error(f"row {line}, column {self.names[column]!r}: {fault}")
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
        if not mark or self._kind(column) not in NUMERIC:
            return cells
        plain = b"0123456789+-eE." if mark == "." else b"0123456789+-eE"
        others = arrays.characters(cells).translate(None, plain)
        return arrays.respelled(cells, mark) if others else cells

    def _note_passed(self, where: str, rows: dict[int, Row]) -> None:
        """Count and quote rows that are not taken for data, so that a wrong guess shows."""
        texts = (", ".join(filter(None, map(text_of, rows[line]))) for line in sorted(rows))
        if quoted := [_shown(text) for text in texts if text]:
            count = "1 row" if len(quoted) == 1 else f"{len(quoted)} rows"
            self.note(f"Passed over {count} {where.format(min(rows))}: {_few(quoted, 3)}")


def _few(texts: list[str], most: int) -> str:
    return ", ".join(texts if len(texts) <= most else [*texts[:most], "..."])


def _shown(text: str) -> str:
    return repr(text if len(text) <= 40 else text[:37] + "...")


def _mark_in_head(cells: Row) -> str | None:
    """Return the mark that most cells need. `_mark_in` is faster for many, but loads pandas."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    if not any("," in text for text in texts):  # then one vote settles it
        return next(("." for text in texts if "." in text and marks_of(text) == "."), None)
    votes = Counter(map(marks_of, texts))
    return _winner({mark: votes[mark] for mark in OTHER_MARK})


def _mark_in(cells: pa.Array) -> str | None:
    point, comma = (arrays.matches(cells, NUMBER[mark]) for mark in ".,")
    return _winner({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())})


def _winner(votes: dict[str, int]) -> str | None:
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None
