"""Delimited text, streamed. Arrow reads the regular stretches and Python's csv module the rest."""

import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from mobydic.arguments import BoolArray, IntArray
from mobydic.errors import InputError
from mobydic.tables import chunks
from mobydic.tables.arrays import floats
from mobydic.tables.cells import EMPTY_SPELLINGS, Row, is_blank, marks_of, text_of
from mobydic.tables.chunks import LINE_FEED, RETURN
from mobydic.tables.layout import EXTRA_CELLS, FOOTER_ROWS, HEAD_ROWS, Layout, find_layout
from mobydic.tables.separators import (
    SPACES,
    OpenQuoteError,
    check_lone_column,
    check_spaced_names,
    find_separator,
    head_rows,
    open_quote,
    split,
)
from mobydic.tables.table import TableBlock, option
from mobydic.tables.written import WrittenTable

ARROW_BLOCK_BYTES = 2**19
QUOTE = ord('"')
_COMMENT = re.compile(rb"\n[ \t]*(?:%|//|#(?!N/A|DIV/0))").search


class Chunk(NamedTuple):
    """Whole rows of the file."""

    data: bytes
    first: int  # the number of the first line
    lines: int


class TextTable(WrittenTable):
    def __init__(
        self,
        path: Path,
        separator: str | None = None,
        decimal: str | None = None,
        header: int | None = None,
        encoding: str | None = None,
    ) -> None:
        self._encoding = encoding or chunks.find_encoding(path)
        lines = _first_lines(path, self._encoding, HEAD_ROWS + (header or 0))
        try:
            self._separator, rows, layout = _analysed(lines, separator, decimal, header)
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from None
        super().__init__(path, rows, layout, decimal)
        self._width = mode(len(row) for row in rows[layout.start :] if row)
        self._heading = b"" if layout.header is None else lines[layout.header].strip().encode()
        if self._encoding == "cp1252" and not encoding and not self._heading.isascii():
            self._note(
                "Read as Western European text. If the names look wrong, give another encoding, "
                f"such as {option('encoding', 'cp1251')}"
            )

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        for chunk in self._chunks():
            block = self._plain_block(chunk, columns) or self._block(*self._cells(chunk), columns)
            if len(block.lines):
                yield block

    def _records(self, columns: list[int]) -> Iterator[tuple[TableBlock, pa.Table]]:
        for chunk in self._chunks():
            cells, lines = self._cells(chunk)
            if len(lines):
                block = self._plain_block(chunk, columns) or self._block(cells, lines, columns)
                texts = [self._respelled(text, column) for column, text in enumerate(cells)]
                yield block, pa.Table.from_arrays(texts, self.names)

    def _texts(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        signs = b'."' if self._separator == "," else b".,"
        for chunk in self._chunks():
            if any(sign in chunk.data for sign in signs):
                cells, _ = self._cells(chunk)
                yield [cells[column] for column in columns]

    def _marks_further_down(self, columns: list[int]) -> dict[int, str | None]:
        # Where commas or spaces separate and no number has a comma, 1.234 needs no more evidence.
        signs = {
            sign for cells in self._numbers_in_head() for sign in ".," if sign in "".join(cells)
        }
        if signs == {"."} and self._separator in (",", SPACES):
            return dict.fromkeys(columns, ".")
        return super()._marks_further_down(columns)

    def _customary_mark(self) -> str | None:
        """Take 1.234 for a fraction where a program wrote a whole column with three decimals."""
        columns = self._numbers_in_head()
        if any("," in text for cells in columns for text in cells) or self._separator == ";":
            return None
        fixed = (cells for cells in columns if all("." in text for text in cells))
        return "." if any(text[-1] != "0" for cells in fixed for text in cells) else None

    def _numbers_in_head(self) -> list[list[str]]:
        return [[text for text in map(text_of, cells) if marks_of(text)] for cells in self._head]

    def _chunks(self) -> Iterator[Chunk]:
        """Yield the rows of data, without what stands above and below them."""
        pieces = chunks.read_chunks(self.path, self._encoding, chunks.CHUNK_BYTES)
        held, first = b"", self._layout.start + 1
        for piece in _after_lines(pieces, self._layout.start):
            # The footer must lie in the last chunk, and a quoted cell in one.
            if held and _has_lines(piece, FOOTER_ROWS) and not self._ends_in_quotes(held):
                yield (chunk := _chunk(held, first))
                held, first = b"", first + chunk.lines
            held += piece
        if held := self._without_footer(held, first):
            yield _chunk(held, first)

    def _ends_in_quotes(self, data: bytes) -> bool:
        if QUOTE not in data or self._separator == SPACES or len(data) > chunks.LONGEST_ROW:
            return False
        return bool(data.count(QUOTE) % 2)

    def _without_footer(self, data: bytes, first: int) -> bytes:
        start = len(data)
        for _ in range(FOOTER_ROWS):
            start = data.rfind(b"\n", 0, max(start - 1, 0)) + 1
        lines = _lines(data[start:])
        try:
            rows = list(split(lines, self._separator))
        except OpenQuoteError:
            return data
        if not (count := self._layout.footer([row for _, row in rows])):
            return data
        kept = data[:start] + "".join(lines[: rows[-count][0]]).encode()
        if self._ends_in_quotes(kept) and not self._ends_in_quotes(data):
            return data  # the lines were those of one cell
        self._note_footer(first + kept.count(b"\n"))
        return kept

    def _plain_block(self, chunk: Chunk, columns: list[int]) -> TableBlock | None:
        """Read numbers directly, if all are spelled plainly."""
        marks = {self._marks[column] for column in columns}
        if len(marks) > 1:
            return None
        places = [self._places[column] for column in columns]
        # With the mark unsettled only whole numbers may pass, so Arrow gets one that none has.
        found = self._regular(chunk, dict.fromkeys(places, pa.float64()), marks.pop() or "\1")
        if found is None:
            return None
        table, lines = found
        values = np.empty((len(lines), len(columns)), order="F")
        for position, place in enumerate(places):
            floats(table[str(place)], values[:, position])
        if np.isnan(values[:, 0]).any():
            kept = ~self._blank(chunk, lines, np.asarray(np.isnan(values).all(axis=1)))
            values, lines = values[kept], lines[kept]
        return TableBlock(values, lines)

    def _block(self, cells: list[pa.Array], lines: IntArray, columns: list[int]) -> TableBlock:
        values = [self._parsed(cells[column], column, lines) for column in columns]
        return TableBlock(np.column_stack(values), lines)

    def _cells(self, chunk: Chunk) -> tuple[list[pa.Array], IntArray]:
        """Return the text of every column, and the rows' numbers."""
        found = self._regular(chunk, dict.fromkeys(self._places, pa.string()), ".")
        if found is None or _has_spaced_quotes(chunk.data, self._separator):
            return self._irregular(chunk)
        table, lines = found
        cells = [table[str(place)].combine_chunks() for place in self._places]
        lengths = np.diff(np.frombuffer(cells[0].buffers()[1], np.int32, len(lines) + 1))
        suspect = lengths == 0 if b" " not in chunk.data else np.ones(len(lines), bool)
        if (blank := self._blank(chunk, lines, suspect)).any():
            return [column.filter(~blank) for column in cells], lines[~blank]
        return cells, lines

    def _blank(self, chunk: Chunk, lines: IntArray, suspect: BoolArray) -> BoolArray:
        """Tell which of the suspect rows hold nothing but separators."""
        if not suspect.any():
            return suspect
        content = chunk.data.translate(None, b' \t\r"' + self._separator.encode())
        ends = np.flatnonzero(np.frombuffer(content, np.uint8) == LINE_FEED)
        return (np.diff(ends, prepend=-1) == 1)[lines - chunk.first]

    def _regular(
        self, chunk: Chunk, types: dict[int, pa.DataType], mark: str
    ) -> tuple[pa.Table, IntArray] | None:
        """Read columns with Arrow, if every line is empty or a row of the usual width."""
        data = chunk.data
        if any(sign in data for sign in b"#%/") and _COMMENT(b"\n" + data):
            return None
        if self._heading and self._heading[0] in data and self._heading in data:
            return None
        if self._separator == SPACES:
            data = _single_spaced(data)
        # Arrow refuses any content in a column of nulls, as it should beyond the last name.
        types = types | dict.fromkeys(range(self._places[-1] + 1, self._width), pa.null())
        named = {str(place): kind for place, kind in types.items()}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(self._width))), block_size=ARROW_BLOCK_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator, newlines_in_values=QUOTE in data
                ),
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
        places = np.arange(chunk.lines) if len(table) == chunk.lines else _filled_lines(data)
        return (table, chunk.first + places) if len(table) == len(places) > 0 else None

    def _irregular(self, chunk: Chunk) -> tuple[list[pa.Array], IntArray]:
        rows, lines, width = [], [], self._places[-1] + 1
        try:
            found = list(split(_lines(chunk.data), self._separator))
        except OpenQuoteError as error:
            raise self._error(open_quote(chunk.first + error.args[0])) from None
        for place, row in found:
            if self._layout.passes_over(row):
                continue
            if len(row) != width:
                row = self._fitted(row, chunk.first + place)
            rows.append(row)
            lines.append(chunk.first + place)
        cells = [pa.array([row[place] for row in rows], pa.string()) for place in self._places]
        return cells, np.array(lines, np.int64)

    def _fitted(self, row: Row, line: int) -> Row:
        """Fill a row that ends early, where it is clear which cells it lacks."""
        width = self._places[-1] + 1
        counts = f"row {line} has {len(row)} cells, but the table has {width} columns"
        if not is_blank(row[width:]):
            raise self._error(f"{counts}. {EXTRA_CELLS}")
        if self._separator == SPACES:
            raise self._error(f"{counts}, and spaces do not show which is missing. Write NaN there")
        return row + [""] * (width - len(row))


def _analysed(
    lines: list[str], given: str | None, decimal: str | None, header: int | None
) -> tuple[str, list[Row], Layout]:
    """Find the separator, the first rows and the layout."""
    separator = given or find_separator(lines[(header or 1) - 1 :] or lines, decimal)
    rows = head_rows(lines, separator, whole=len(lines) < HEAD_ROWS)
    layout = find_layout(rows, header)
    if separator == "," and given is None and header is None and layout.header is None:
        check_lone_column(rows, layout.start)
    if separator == SPACES and layout.header is not None:
        check_spaced_names(rows, layout.header, layout.start)
    return separator, rows, layout


def _first_lines(path: Path, encoding: str | None, count: int) -> list[str]:
    pieces = chunks.read_chunks(path, encoding, chunks.SAMPLE_BYTES)
    lines = list(islice(chain.from_iterable(map(_lines, pieces)), count))
    if not any(map(str.strip, lines)):
        raise InputError(f"{path.name} is empty")
    if any(line.startswith("# name: ") for line in lines) and "# type: " in "".join(lines):
        raise InputError(f"{path.name} is in Octave's own text format. Save it with save -v7")
    lines[0] = lines[0].removeprefix("\N{BYTE ORDER MARK}")
    return lines


def _lines(data: bytes) -> list[str]:
    return io.StringIO(data.decode(), newline="\n").readlines()


def _after_lines(pieces: Iterator[bytes], count: int) -> Iterator[bytes]:
    for piece in pieces:
        *skipped, rest = piece.split(b"\n", count)
        count -= len(skipped)
        if rest:
            yield rest.removeprefix("\N{BYTE ORDER MARK}".encode())
            break
    yield from pieces


def _has_lines(data: bytes, count: int) -> bool:
    return len(list(islice(re.finditer(b"\n", data), count))) == count


def _has_spaced_quotes(data: bytes, separator: str) -> bool:
    """Tell cells such as `1, "a"`, where Arrow would take the quotation marks for text."""
    return QUOTE in data and separator != SPACES and separator.encode() + b' "' in data


def _chunk(data: bytes, first: int) -> Chunk:
    return Chunk(data, first, int(np.count_nonzero(np.frombuffer(data, np.uint8) == LINE_FEED)))


def _filled_lines(data: bytes) -> IntArray:
    """Return the places of the lines that are not empty."""
    codes = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(codes == LINE_FEED)
    return np.flatnonzero(np.diff(ends, prepend=-1) > 1 + (codes[ends - 1] == RETURN))


def _single_spaced(data: bytes) -> bytes:
    """Leave one space between cells, and none around a row."""
    codes = np.frombuffer(data.translate(bytes.maketrans(b"\t\r", b"  ")), np.uint8)
    space = codes == ord(" ")
    codes = codes[~(space & np.roll(space | (codes == LINE_FEED), 1))]
    return codes.tobytes().replace(b" \n", b"\n")
