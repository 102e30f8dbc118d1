"""Every cell of a text file or a workbook, for layouts that are no list of rows."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError, TooLargeError
from mobydic.tables.cells import Cell, Kind, Row, count_units, kind_of, marks_of, number_in, text_of
from mobydic.tables.chunks import CHUNK_BYTES, TextFile, lines_of
from mobydic.tables.excel import all_sheets
from mobydic.tables.opening import READERS, file_options, kind_of_file
from mobydic.tables.separators import SPACES, declared_separator, find_separator, split
from mobydic.tables.table import option

MOST_CELLS = 2**21  # of a sheet, each of which is an object in memory
# A dash right after the digits, as in "1.5-", may be the number's sign, so it is taken for no unit.
_NUMBER_AND_UNIT = re.compile(r"([-+]?[\d.,]*\d)(?!-) ?([^\d.,\s].*)").fullmatch


@dataclass(frozen=True, eq=False)
class Sheet:
    """A rectangle of cells. Rows and columns count from 0."""

    name: str
    """The sheet's name in a workbook, and nothing for a text file."""
    rows: list[Row]
    mark: str
    """The decimal mark of numbers that are written as text."""

    @cached_property
    def numbers(self) -> FloatArray:
        """Each cell's number, which may have a unit after it, or NaN."""
        return np.array([[self._number(cell) for cell in row] for row in self.rows], ndmin=2)

    def text(self, row: int, column: int) -> str:
        """Return a cell as text, or nothing for one that is empty or off the sheet."""
        is_inside = 0 <= row < len(self.rows) and 0 <= column < len(self.rows[row])
        return text_of(self.rows[row][column]) if is_inside else ""

    def unit(self, row: int, column: int) -> str:
        """Return the unit that follows a cell's number, if any."""
        return _split_number(self.rows[row][column])[1]

    def address(self, row: int, column: int) -> str:
        """Name a cell as a spreadsheet does."""
        letters, count = "", column + 1
        while count:
            count, letter = divmod(count - 1, 26)
            letters = chr(ord("A") + letter) + letters
        return f"{self.name}!{letters}{row + 1}" if self.name else f"{letters}{row + 1}"

    def _number(self, cell: Cell) -> float:
        if not isinstance(cell, str):
            return cell
        text = _split_number(cell)[0]
        return number_in(text, self.mark) if self.mark in marks_of(text) else np.nan


def read_sheets(path: Path, **given: Any) -> list[Sheet]:
    """Return the sheets of a workbook, or a text file as one. The options are `open_table`'s."""
    options, kind = file_options(**given), kind_of_file(path)
    if kind not in ("text", "a workbook"):
        raise InputError(f"it is {kind}, and no sheet")
    if name := next((name for name in options if name not in READERS[kind]), None):
        raise InputError(f"{name} (--{name}) does not apply to {kind}")
    decimal = options.get("decimal")
    if kind == "a workbook":
        sheets = all_sheets(path, options.get("sheet"))
        return [_sheet(name, rows, decimal, None) for name, rows in sheets]
    lines: list[str] = []
    for piece in TextFile(path, options.get("encoding")).pieces(CHUNK_BYTES):
        lines += lines_of(piece)
        _require_room(len(lines), 2)
    if not any(map(str.strip, lines)):
        raise InputError("it is empty")
    separator = options.get("separator") or find_separator(lines, decimal)
    rows: list[Row] = [[] for _ in lines]
    for line, row in split(lines, separator):
        rows[line - 1] = _with_whole_labels(row, lines[line - 1]) if separator == SPACES else row
    if declared_separator(lines[0]):
        rows[0] = []
    return [_sheet("", rows, decimal, separator)]


def _sheet(name: str, rows: list[Row], decimal: str | None, separator: str | None) -> Sheet:
    _require_room(len(rows), width := max(map(len, rows), default=0))
    padded = [row + [""] * (width - len(row)) for row in rows]
    return Sheet(name, padded, decimal or _decimal_mark(rows, separator))


def _require_room(rows: int, columns: int) -> None:
    if rows * columns > MOST_CELLS:
        raise TooLargeError(
            f"a sheet may have {MOST_CELLS:,} cells, and this one has more. Is it data?"
        )


def _decimal_mark(rows: list[Row], separator: str | None) -> str:
    """Return the mark that most cells need, or refuse cells that could have either."""
    texts = [_split_number(cell)[0] for row in rows for cell in row if isinstance(cell, str)]
    texts = [text for text in texts if "." in text or "," in text]
    votes = Counter(marks := list(map(marks_of, texts)))
    if votes["."] or votes[","]:
        return "." if votes["."] >= votes[","] else ","
    open_ones = [text for text, own in zip(texts, marks, strict=True) if own]
    if not open_ones or (separator in (",", SPACES) and "," not in "".join(open_ones)):
        return "."
    raise InputError(
        f"{open_ones[0]!r} may be a fraction or thousands, and no other cell settles it. Give "
        f"{option('decimal', '.')} or {option('decimal', ',')}"
    )


def _split_number(cell: Cell) -> tuple[str, str]:
    """Return "20 kPa" as "20" and "kPa", and any other cell whole."""
    text = text_of(cell)
    found = _NUMBER_AND_UNIT(text)
    return (found[1], found[2]) if found and count_units([found[2]]) else (text, "")


def _with_whole_labels(row: Row, line: str) -> Row:
    """Join words that spaces have divided: those before a row's numbers, or between wide gaps."""
    words = list(takewhile(lambda cell: kind_of(cell) is Kind.WORD, row))
    if len(words) == len(row):
        return [*parts] if len(parts := re.split(r"\s{2,}", line.strip())) > 1 else row
    return [" ".join(map(text_of, words)), *row[len(words) :]] if words else row
