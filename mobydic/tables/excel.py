"""One sheet of an Excel or OpenDocument workbook."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from mobydic.arguments import FloatArray, IntArray, one_of
from mobydic.errors import InputError
from mobydic.tables.cells import Cell, Kind, Row, kind_of, text_of
from mobydic.tables.layout import FOOTER_ROWS, HEAD_ROWS, find_layout
from mobydic.tables.table import TableBlock, errors_named, option, reading
from mobydic.tables.written import AMONG_THE_DATA, WrittenTable


class SheetTable(WrittenTable):
    """A sheet, held in memory. Its cells are numbers, or text that may spell a number."""

    def __init__(
        self,
        path: Path,
        sheet: str | int | None = None,
        decimal: str | None = None,
        header: int | None = None,
    ) -> None:
        with reading(path, "a workbook"), path.open("rb") as file:
            book = calamine.CalamineWorkbook.from_filelike(file)
            sheets = _visible(book)
            asked = [] if sheet is None else [_sheet_name(book.sheet_names, sheet)]
            name, rows = _first_table(book, asked or sheets or book.sheet_names)
        head, source = rows[: HEAD_ROWS + (header or 0)], f"{path.name}, sheet {name!r}"
        with errors_named(source):
            layout = find_layout(head, header)
        super().__init__(path, head, layout, decimal)
        if sheet is None and len(sheets) > 1:
            other = option("sheet", next(each for each in sheets if each != name))
            self.note(f"Read sheet {name!r} of {', '.join(sheets)}. For another give, say, {other}")
        self._numbered, text = list(enumerate(rows, 1))[len(layout.above) :], dict[int, Row]()
        no_data = self._summaries_and_footer(self._numbered[-FOOTER_ROWS:])
        with errors_named(source):
            kept = dict(layout.data((r for r in self._numbered if r[0] not in no_data), text))
        self._note_passed(AMONG_THE_DATA, text)
        self._lines = np.array(list(kept), np.int64)
        self._columns = [[row[place] for row in kept.values()] for place in self._places]

    def _rows(self) -> list[tuple[int, Row]]:
        return self._numbered

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        values = np.column_stack([self._numbers(column) for column in columns])
        yield TableBlock(values, self._lines.copy())

    def cells(self, like: int) -> Iterator[tuple[IntArray, pa.Table]]:
        cells = [self._spelled_out(column) for column in range(len(self.names))]
        yield self._lines.copy(), pa.table(cells, self.names)

    def _column_cells(self, column: int) -> Iterator[tuple[IntArray, pa.Array]]:
        yield self._lines, self._spelled_out(column)

    def _spelled_out(self, column: int) -> pa.Array:
        texts = self._respelled(self._text(column), column).to_pylist()
        pairs = zip(self._columns[column], texts, strict=True)
        return pa.array([text or text_of(cell) for cell, text in pairs], pa.string())

    def _texts(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        yield [self._text(column) for column in columns]

    def _text(self, column: int) -> pa.Array:
        cells = self._columns[column]
        return pa.array([cell if isinstance(cell, str) else "" for cell in cells], pa.string())

    def _numbers(self, column: int) -> FloatArray:
        cells = self._columns[column]
        values = np.array([np.nan if isinstance(cell, str) else cell for cell in cells], np.float64)
        if any(isinstance(cell, str) and cell for cell in cells):
            written = self._parsed(self._text(column), column, self._lines)
            return np.where(np.isnan(values), written, values)
        return values


def all_sheets(path: Path, sheet: str | int | None) -> list[tuple[str, list[Row]]]:
    """Return the name and the cells of one sheet, or else of each that is not hidden."""
    with reading(path, "a workbook"), path.open("rb") as file:
        book = calamine.CalamineWorkbook.from_filelike(file)
        names = _visible(book) if sheet is None else [_sheet_name(book.sheet_names, sheet)]
        return [(name, _rows(book, name)) for name in names]


def _visible(book: calamine.CalamineWorkbook) -> list[str]:
    on_view = calamine.SheetTypeEnum.WorkSheet, calamine.SheetVisibleEnum.Visible
    return [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == on_view]


def _first_table(book: calamine.CalamineWorkbook, names: list[str]) -> tuple[str, list[Row]]:
    """Return the first sheet with several rows of several numbers, which a cover sheet lacks."""
    found = []
    for name in names:
        found.append((name, rows := _rows(book, name)))
        if sum(_numbers_in(row) > 1 for row in rows[:HEAD_ROWS]) > 1:
            return name, rows
    return max(found, key=lambda each: sum(map(_numbers_in, each[1][:HEAD_ROWS])))


def _numbers_in(row: Row) -> int:
    return sum(kind_of(cell) is Kind.NUMBER for cell in row)


def _sheet_name(names: list[str], sheet: str | int) -> str:
    """Find a sheet by name, or by its number from 1."""
    if isinstance(sheet, str):
        alike = [name for name in names if name.strip().casefold() == sheet.strip().casefold()]
        if alike or not sheet.isdecimal():
            return one_of(alike[0] if len(alike) == 1 else sheet, names, "sheet")
    if not 1 <= int(sheet) <= len(names):
        raise InputError(f"sheet counts from 1, and is {sheet}. Choose from: {', '.join(names)}")
    return names[int(sheet) - 1]


def _rows(book: calamine.CalamineWorkbook, name: str) -> list[Row]:
    """Read a sheet. A merged cell fills its rows, and its columns too unless it is a title."""
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except calamine.MergedCellsNotSupported:  # in OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[cell if type(cell) is float else _cell(cell) for cell in row] for row in cells]
    for (top, left), (bottom, right) in merged:
        if top < len(rows) and left < len(rows[top]):
            cell = rows[top][left]
            width = 1 if isinstance(cell, str) else len(rows[top][left : right + 1])
            for row in rows[top : bottom + 1]:
                row[left : left + width] = [cell] * width
    return rows


def _cell(value: Any) -> Cell:
    if isinstance(value, calamine.CellError):
        return value.value if kind_of(value.value) is Kind.EMPTY else "#N/A"
    return float(value) if isinstance(value, int) else str(value)
