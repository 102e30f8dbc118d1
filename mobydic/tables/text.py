"""Delimited text, streamed."""

import re
from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa

from mobydic.arguments import IntArray
from mobydic.errors import InputError
from mobydic.tables import chunks
from mobydic.tables.cells import Row, marks_of, text_of
from mobydic.tables.chunks import LINE_FEED, QUOTE, TextFile, count_of, lines_of
from mobydic.tables.layout import FOOTER_ROWS, HEAD_ROWS, Layout, find_layout
from mobydic.tables.parsing import NO_MARK, Chunk, Parser
from mobydic.tables.separators import (
    SPACES,
    OpenQuoteError,
    check_lone_column,
    check_spaced_names,
    find_separator,
    head_rows,
    split,
)
from mobydic.tables.table import TableBlock, option
from mobydic.tables.written import WrittenTable
from mobydic.threads import map_in_threads

HEAD_PIECES = 8
FEWEST_HEAD_ROWS = 30


class TextTable(WrittenTable):
    def __init__(
        self,
        path: Path,
        separator: str | None = None,
        decimal: str | None = None,
        header: int | None = None,
        encoding: str | None = None,
    ) -> None:
        self._file = TextFile(path, encoding)
        lines = _first_lines(self._file, header or 0)
        try:
            self._separator, rows, layout = _analysed(lines, separator, decimal, header)
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from None
        super().__init__(path, rows, layout, decimal)
        width = mode(len(row) for row in rows[layout.start :] if row)
        heading = b"" if layout.header is None else lines[layout.header].strip().encode()
        self._parser = Parser(path.name, self._separator, layout, width, heading)
        if not encoding and self._file.encoding == "cp1252" and not heading.isascii():
            self.note(
                "Read as Western European text. If the names look wrong, give another encoding, "
                f"such as {option('encoding', 'cp1251')}"
            )

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        mark = self._common_mark(columns)

        def block(chunk: Chunk) -> TableBlock:
            plain = self._plain_block(chunk, columns, mark)
            return plain or self._block(*self._parser.cells(chunk), columns)

        return map_in_threads(block, self._chunks())

    def _records(self, columns: list[int]) -> Iterator[tuple[TableBlock, pa.Table]]:
        mark = self._common_mark(columns)

        def record(chunk: Chunk) -> tuple[TableBlock, pa.Table]:
            cells, lines = self._parser.cells(chunk)
            block = self._plain_block(chunk, columns, mark) or self._block(cells, lines, columns)
            texts = [self._respelled(text, column) for column, text in enumerate(cells)]
            return block, pa.Table.from_arrays(texts, self.names)

        return map_in_threads(record, self._chunks())

    def _common_mark(self, columns: list[int]) -> str | None:
        marks = {self._marks[column] or NO_MARK for column in columns}
        return marks.pop() if len(marks) == 1 else None

    def _plain_block(self, chunk: Chunk, columns: list[int], mark: str | None) -> TableBlock | None:
        places = [self._places[column] for column in columns]
        return self._parser.numbers(chunk, places, mark) if mark else None

    def _block(self, cells: list[pa.Array], lines: IntArray, columns: list[int]) -> TableBlock:
        values = [self._parsed(cells[column], column, lines) for column in columns]
        return TableBlock(np.column_stack(values), lines)

    def _texts(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        signs = b'."' if self._separator == "," else b".,"
        marked = (chunk for chunk in self._chunks() if any(sign in chunk.data for sign in signs))
        for cells, _ in map_in_threads(self._parser.cells, marked):
            yield [cells[column] for column in columns]

    def _marks_further_down(self, columns: list[int]) -> dict[int, str | None]:
        # Where commas or spaces separate and no number has a comma, 1.234 needs no more evidence.
        numbers = "".join(chain.from_iterable(self._numbers_in_head()))
        if self._separator in (",", SPACES) and "." in numbers and "," not in numbers:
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
        pieces = self._file.pieces(chunks.CHUNK_BYTES)
        held, following, first = b"", b"", self._layout.start + 1
        for piece in _after_lines(pieces, self._layout.start):
            following += piece
            if not _has_lines(following, FOOTER_ROWS):  # the footer must lie in the last chunk
                continue
            if held and not self._ends_in_quotes(held):
                yield (chunk := Chunk(held, first, count_of(LINE_FEED, held)))
                held, first = b"", first + chunk.lines
            held, following = held + following, b""
        if held := self._without_footer(held + following, first):
            yield Chunk(held, first, count_of(LINE_FEED, held))

    def _ends_in_quotes(self, data: bytes) -> bool:
        if QUOTE not in data or self._separator == SPACES or len(data) > chunks.LONGEST_ROW:
            return False
        return bool(count_of(QUOTE, data) % 2)

    def _without_footer(self, data: bytes, first: int) -> bytes:
        start = len(data)
        for _ in range(FOOTER_ROWS):
            start = data.rfind(b"\n", 0, max(start - 1, 0)) + 1
        lines = lines_of(data[start:])
        try:
            rows = list(split(lines, self._separator))
        except OpenQuoteError:
            return data
        if not (count := self._layout.footer([row for _, row in rows])):
            return data
        kept = data[:start] + "".join(lines[: rows[-count][0]]).encode()
        if self._ends_in_quotes(kept) and not self._ends_in_quotes(data):
            return data  # the lines were those of one cell
        self._note_footer(first + count_of(LINE_FEED, kept), [row for _, row in rows[-count:]])
        return kept


def _first_lines(file: TextFile, header: int) -> list[str]:
    """Read enough lines to find the layout: fewer of them where they are long."""
    lines: list[str] = []
    for read, piece in enumerate(file.pieces(chunks.SAMPLE_BYTES)):
        lines += lines_of(piece)
        if len(lines) >= header + (HEAD_ROWS if read < HEAD_PIECES else FEWEST_HEAD_ROWS):
            break
    del lines[header + HEAD_ROWS :]
    if not any(map(str.strip, lines)):
        raise InputError(f"{file.path.name} is empty")
    if any(a.startswith("# name: ") and b.startswith("# type: ") for a, b in pairwise(lines)):
        raise InputError(f"{file.path.name} is in Octave's own text format. Save it with save -v7")
    return lines


def _analysed(
    lines: list[str], given: str | None, decimal: str | None, header: int | None
) -> tuple[str, list[Row], Layout]:
    """Find the separator, the first rows and the layout."""
    try:
        separator = given or find_separator(lines[(header or 1) - 1 :] or lines, decimal)
    except OpenQuoteError:  # within one line, only the csv module's limit on a cell raises it
        raise InputError("it is not a table: one of its first cells is far too long") from None
    rows = head_rows(lines, separator, whole=len(lines) < HEAD_ROWS)
    layout = find_layout(rows, header)
    if separator == "," and given is None and header is None and layout.header is None:
        check_lone_column(rows, layout.start)
    if separator == SPACES and layout.header is not None:
        check_spaced_names(rows, layout.header, layout.start)
    return separator, rows, layout


def _after_lines(pieces: Iterator[bytes], count: int) -> Iterator[bytes]:
    for piece in pieces:
        *skipped, rest = piece.split(b"\n", count)
        count -= len(skipped)
        if rest:
            yield rest
            break
    yield from pieces


def _has_lines(data: bytes, count: int) -> bool:
    return len(list(islice(re.finditer(b"\n", data), count))) == count
