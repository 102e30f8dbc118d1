"""Rows of delimited text as columns. Arrow reads the regular stretches, and `csv` the rest."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mobydic.arguments import BoolArray, IntArray
from mobydic.errors import InputError
from mobydic.tables.arrays import floats
from mobydic.tables.cells import EMPTY_SPELLINGS, Row, is_blank
from mobydic.tables.chunks import LINE_FEED, QUOTE, RETURN, lines_of
from mobydic.tables.layout import EXTRA_CELLS, Layout
from mobydic.tables.separators import SPACES, OpenQuoteError, open_quote, split
from mobydic.tables.table import TableBlock

NO_MARK = "\1"  # a decimal mark that lets only whole numbers pass
_COMMENT = re.compile(rb"\n[ \t]*(?:%|//|#(?!N/A|DIV/0))").search
_NUMBER_STARTS = frozenset("0123456789-")


class Chunk(NamedTuple):
    """Whole rows of the file."""

    data: bytes
    first: int  # the number of the first line
    lines: int


@dataclass(frozen=True)
class Parser:
    file: str  # for messages
    separator: str
    layout: Layout
    width: int  # cells in most rows, the empty ones at the end included
    heading: bytes  # the line of names, which comes again where files were joined

    def numbers(self, chunk: Chunk, places: list[int], mark: str) -> TableBlock | None:
        """Read columns directly as numbers, if the rows are regular and all is spelled plainly."""
        if (found := self._regular(chunk, dict.fromkeys(places, pa.float64()), mark)) is None:
            return None
        table, lines = found
        values = np.empty((len(lines), len(places)), order="F")
        for position, place in enumerate(places):
            floats(table[str(place)], values[:, position])
        if np.isnan(values[:, 0]).any() and (blank := self._blank(chunk, lines)).any():
            return TableBlock(values[~blank], lines[~blank])
        return TableBlock(values, lines)

    def cells(self, chunk: Chunk) -> tuple[list[pa.Array], IntArray]:
        """Return the text of every column, and the rows' numbers."""
        places = self.layout.places
        if (found := self._regular(chunk, dict.fromkeys(places, pa.string()), ".")) is None:
            return self._irregular(chunk)
        table, lines = found
        cells = [table[str(place)].combine_chunks() for place in places]
        if (blank := self._blank(chunk, lines)).any():
            return [column.filter(~blank) for column in cells], lines[~blank]
        return cells, lines

    def _blank(self, chunk: Chunk, lines: IntArray) -> BoolArray:
        """Tell which rows hold nothing but separators."""
        content = chunk.data.translate(None, b' \t\r"' + self.separator.encode())
        return _line_lengths(content)[lines - chunk.first] == 0

    def _regular(
        self, chunk: Chunk, types: dict[int, pa.DataType], mark: str
    ) -> tuple[pa.Table, IntArray] | None:
        """Read columns with Arrow, if every line is empty or a row of the usual width."""
        if self._needs_care(data := chunk.data):
            return None
        if self.separator == SPACES:
            data = _single_spaced(data)
        # Arrow refuses any content in a column of nulls, as it should beyond the last name.
        types = types | dict.fromkeys(range(self.layout.places[-1] + 1, self.width), pa.null())
        named = {str(place): kind for place, kind in types.items()}
        names = list(map(str, range(self.width)))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self.separator),
                pyarrow.csv.ConvertOptions(
                    column_types=named,
                    include_columns=list(named),
                    null_values=EMPTY_SPELLINGS,
                    decimal_point=mark,
                    check_utf8=False,
                ),
            )
        except (pa.ArrowInvalid, pa.ArrowKeyError):
            return None
        full = len(table) == chunk.lines
        places = np.arange(chunk.lines) if full else np.flatnonzero(_line_lengths(data))
        return (table, chunk.first + places) if len(table) == len(places) > 0 else None

    def _needs_care(self, data: bytes) -> bool:
        """Tell comments, repeated names and cells such as `1, "a"`, which Arrow takes for data."""
        if any(sign in data for sign in b"#%/") and _COMMENT(b"\n" + data):
            return True
        if self.heading and all(sign in data for sign in self.heading) and self.heading in data:
            return True
        spaced_quote = self.separator.encode() + b' "'
        return QUOTE in data and self.separator != SPACES and spaced_quote in data

    def _irregular(self, chunk: Chunk) -> tuple[list[pa.Array], IntArray]:
        places = self.layout.places
        width = places[-1] + 1
        columns: list[list[str | float]] = [[] for _ in places]
        appends = [(place, cells.append) for place, cells in zip(places, columns, strict=True)]
        lines = []
        try:
            for at, row in split(lines_of(chunk.data), self.separator):
                surely_data = row and str(row[0])[:1] in _NUMBER_STARTS
                if not surely_data and self.layout.passes_over(row):
                    continue
                if len(row) != width:
                    row = self._fitted(row, width, chunk.first + at)
                for place, append in appends:
                    append(row[place])
                lines.append(chunk.first + at)
        except OpenQuoteError as error:
            raise InputError(f"{self.file}: {open_quote(chunk.first + error.args[0])}") from None
        return [pa.array(cells, pa.string()) for cells in columns], np.array(lines, np.int64)

    def _fitted(self, row: Row, width: int, line: int) -> Row:
        """Fill a row that ends early, where it is clear which cells it lacks."""
        if len(row) > width and not is_blank(row[width:]):
            advice = EXTRA_CELLS
        elif self.separator == SPACES:
            advice = "Spaces do not show which cell is empty, so write NaN there"
        else:
            return row + [""] * (width - len(row))
        raise InputError(
            f"{self.file}: row {line} has {len(row)} cells, but the table has {width} columns. "
            + advice
        )


def _line_lengths(data: bytes) -> IntArray:
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == LINE_FEED)
    return np.diff(ends, prepend=-1) - 1 - (codes[ends - 1] == RETURN)


def _single_spaced(data: bytes) -> bytes:
    """Leave one space between cells, and none around a row."""
    if RETURN in data or b"\t" in data:
        data = data.translate(bytes.maketrans(b"\t\r", b"  "))
    codes = np.frombuffer(data, np.uint8)
    for step in (1, -1):  # after a gap, then before one
        space = codes == ord(" ")
        if (spare := space & np.roll(space | (codes == LINE_FEED), step)).any():
            codes = codes[~spare]
    return codes.tobytes()
