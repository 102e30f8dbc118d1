"""Delimited text, streamed."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa

from mobydic.arguments import IntArray
from mobydic.errors import InputError
from mobydic.tables import chunks
from mobydic.tables.cells import Row, marks_of, number_in, text_of
from mobydic.tables.chunks import NO_MARK, QUOTE, Chunk, ChunkParser, TextFile, lines_of
from mobydic.tables.layout import FOOTER_ROWS, HEAD_ROWS, NumberedRows, find_layout
from mobydic.tables.separators import SPACES, check_names, find_separator, head_rows
from mobydic.tables.table import TableBlock, errors_named, option
from mobydic.tables.written import AMONG_THE_DATA, WrittenTable
from mobydic.threads import map_in_threads

# The layout is found from HEAD_ROWS lines, or from fewer if those would take over half a megabyte.
HEAD_PIECES, HEAD_PIECE_BYTES, FEWEST_HEAD_ROWS = 8, 2**16, 30


class TextTable(WrittenTable):
    """The first lines give the separator and the layout. Each pass parses chunks in threads."""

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
        with errors_named(path.name):
            below = lines[(header or 1) - 1 :] or lines
            self._separator = separator or find_separator(below, decimal)
            rows = head_rows(lines, self._separator, whole=len(lines) < HEAD_ROWS)
            layout = find_layout(rows, header)
            check_names(rows, layout, self._separator, guessed=separator is None and header is None)
        super().__init__(path, rows, layout, decimal)
        width = mode(len(row) for row in rows[len(layout.above) :] if row)
        heading = b"" if layout.header is None else lines[layout.header].strip().encode()
        self._parser = ChunkParser(self._separator, layout, width, heading)
        if not encoding and self._file.encoding == "cp1252" and not heading.isascii():
            self.note(
                "Read as Western European text. If the names look wrong, give another encoding, "
                f"such as {option('encoding', 'cp1251')}"
            )

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        return self._each_chunk(partial(self._block, columns))

    def cells(self, like: int) -> Iterator[tuple[IntArray, pa.Table]]:
        return self._each_chunk(self._cells)

    def _cells(self, chunk: Chunk) -> tuple[IntArray, pa.Table]:
        cells, lines = self._parser.cells(chunk)
        texts = [self._respelled(text, column) for column, text in enumerate(cells)]
        return lines, pa.Table.from_arrays(texts, self.names)

    def _column_cells(self, column: int) -> Iterator[tuple[IntArray, pa.Array]]:
        for cells, lines in self._each_chunk(self._parser.cells):
            yield lines, self._respelled(cells[column], column)

    def _records(self, columns: list[int]) -> Iterator[tuple[TableBlock, pa.Table]]:
        def record(chunk: Chunk) -> tuple[TableBlock, pa.Table]:
            lines, cells = self._cells(chunk)
            block = self._block(columns, chunk)
            kept = np.isin(block.lines, lines) if len(lines) < len(block.lines) else slice(None)
            return TableBlock(block.values[kept], lines), cells

        return self._each_chunk(record)

    def _each_chunk(self, work: Callable[[Chunk], Any]) -> Iterator[Any]:
        with errors_named(self.path.name):
            _ = self._marks  # found once, before the threads start
            yield from map_in_threads(work, self._chunks())
        self._note_passed(AMONG_THE_DATA, self._parser.text)

    def _block(self, columns: list[int], chunk: Chunk) -> TableBlock:
        mark, *other_marks = {self._marks[column] or NO_MARK for column in columns}
        places = [self._places[column] for column in columns]
        if not other_marks and (plain := self._parser.numbers(chunk, places, mark)):
            return plain
        cells, lines = self._parser.cells(chunk)
        values = [self._parsed(cells[column], column, lines) for column in columns]
        return TableBlock(np.column_stack(values), lines)

    def _texts(self, columns: list[int]) -> Iterator[list[pa.Array]]:
        """Only chunks with a sign that could be a decimal mark are parsed."""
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
        """Yield the rows of data. Summaries, the footer and a cut row are left as empty lines."""
        no_data = self._summaries_and_footer([])
        for chunk, is_last in self._all_chunks():
            if is_last:
                late = self._summaries_and_footer(last := self._last_rows(chunk)) - no_data
                if late and min(late) < chunk.first:  # it has already been passed on as data
                    raise InputError(f"row {min(late)} is a subtotal. Remove all such rows")
                no_data |= late | self._cut_row(last, no_data | late)
            inside = [line for line in no_data if 0 <= line - chunk.first < chunk.lines]
            yield self._parser.emptied(chunk, inside) if inside else chunk

    def _all_chunks(self) -> Iterator[tuple[Chunk, bool]]:
        """Yield the file from its first row of data on, each chunk with whether it is the last.

        The footer must lie in the last chunk, so one is `held` until enough lines are `following`.
        """
        above = len(self._layout.above)
        held, following, first = b"", b"", above + 1
        for piece in self._file.pieces(chunks.CHUNK_BYTES):
            *skipped, rest = piece.split(b"\n", above) if above else [piece]
            above, following = above - len(skipped), following + rest
            if len(list(islice(re.finditer(b"\n", following), FOOTER_ROWS))) < FOOTER_ROWS:
                continue
            if held and not self._ends_in_quotes(held):
                yield (chunk := Chunk(held, first, held.count(b"\n"))), False
                held, first = b"", first + chunk.lines
            held, following = held + following, b""
        if held := held + following:
            yield Chunk(held, first, held.count(b"\n")), True

    def _rows(self) -> NumberedRows:
        return chain.from_iterable(self._parser.rows(chunk) for chunk, _ in self._all_chunks())

    def _ends_in_quotes(self, data: bytes) -> bool:
        """Tell whether the last line end lies inside a quoted cell, where no chunk may end."""
        if QUOTE not in data or self._separator == SPACES or len(data) > chunks.LONGEST_ROW:
            return False
        return bool(data.count(QUOTE) % 2)

    def _last_rows(self, chunk: Chunk) -> list[tuple[int, Row]]:
        """Return the rows that could be a footer, without parsing the rest of the chunk."""
        head, *tail = chunk.data.rsplit(b"\n", FOOTER_ROWS + 1)
        if len(tail) > FOOTER_ROWS and not self._ends_in_quotes(head):
            chunk = Chunk(b"\n".join(tail), chunk.first + chunk.lines - FOOTER_ROWS, FOOTER_ROWS)
        return list(self._parser.rows(chunk))[-FOOTER_ROWS:]

    def _cut_row(self, last: list[tuple[int, Row]], no_data: set[int]) -> set[int]:
        """Return the last row's line if it was cut off, as when a logger loses power.

        Such a row has no line end, and either lacks cells or ends in a number that is shorter than
        the three above it and over twice the column's range away from the one before.
        """
        data, line = dict(self._layout.data(last)), last[-1][0]
        if not self._file.ends_in_a_row or len(data) < 4 or line not in data or line in no_data:
            return set()
        *above, row = data.values()
        *cells, cell = (text_of(r[len(row) - 1]) for r in data.values() if len(r) >= len(row))
        is_cut = len(row) < min(map(len, above))
        if is_cut or len(cell) < min(map(len, cells[-3:]), default=0):
            *values, value = (number_in(each.replace(",", "."), ".") for each in [*cells, cell])
            is_cut = is_cut or abs(value - values[-1]) > 2 * (max(values) - min(values))
            fate = "is left out as cut off: end its line to keep it" if is_cut else "may be cut off"
            self.note(f"Row {line}, the last, is short and has no line end. It {fate}")
        return {line} if is_cut else set()


def _first_lines(file: TextFile, header: int) -> list[str]:
    """Read enough lines to find the layout: fewer of them where they are long."""
    lines: list[str] = []
    for read, piece in enumerate(file.pieces(HEAD_PIECE_BYTES)):
        lines += lines_of(piece)
        if len(lines) >= header + (HEAD_ROWS if read < HEAD_PIECES else FEWEST_HEAD_ROWS):
            break
    del lines[header + HEAD_ROWS :]
    if not any(map(str.strip, lines)):
        raise InputError(f"{file.path.name} is empty")
    if any(a.startswith("# name: ") and b.startswith("# type: ") for a, b in pairwise(lines)):
        raise InputError(f"{file.path.name} is in Octave's own text format. Save it with save -v7")
    return lines
