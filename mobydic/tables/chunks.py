"""Delimited text in chunks of whole lines: decoding them, and parsing them into columns.

Arrow parses a chunk whose lines are all alike. Any other goes row by row through `csv`.
"""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.csv

from mobydic.arguments import BoolArray, IntArray
from mobydic.errors import InputError, TooLargeError
from mobydic.tables.arrays import as_numbers
from mobydic.tables.cells import EMPTY_SPELLINGS, Kind, Row, is_blank
from mobydic.tables.layout import QUOTE_ADVICE, FileLayout
from mobydic.tables.separators import SPACES, split
from mobydic.tables.table import TableBlock, option, reading

CHUNK_BYTES = 2**20  # what one thread parses at a time
ENCODING_BYTES = 2**20  # from which the encoding is told
LONGEST_ROW = 2**23  # bytes
# A header has too few letters to tell one code page from another, so only the commonest competes.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "cp1252"),
)
END_MARKS = b"\x1a\0"  # left by DOS programs, and by loggers that reserve space
LINE_FEED, RETURN, QUOTE = b'\n\r"'
NO_MARK = "\1"  # a decimal mark that lets only whole numbers pass
_COMMENT = re.compile(rb"\n[ \t]*(?:%|//|#(?!N/A|DIV/0))").search
# A line that starts with a word, which the commonest spellings of numbers and gaps are not.
_WORD = re.compile(rb'\n[ \t",;|]*+(?!(?i:nan?|inf|true|false)\b)[^-+.\d\r\n]').search


class TextFile:
    """Text in any encoding, perhaps compressed, that is read as UTF-8."""

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.encoding = encoding or _detected(path)
        self.ends_in_a_row = False  # without a line end; known once the end has been read

    def pieces(self, size: int) -> Iterator[bytes]:
        """Yield whole lines, about `size` bytes at a time. Every line ends in a line feed."""
        rest = b""
        for data in self._as_utf8(size):
            if end := data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1:
                yield _with_line_feeds(b"".join((rest, memoryview(data)[:end])))
                rest = b""
            rest += data[end:]
            if len(rest) > LONGEST_ROW:
                raise TooLargeError(f"{self.path.name} has a row of over {LONGEST_ROW} bytes")
        if rest := rest.rstrip(END_MARKS):
            self.ends_in_a_row = not rest.endswith(b"\r")
            yield _with_line_feeds(rest + b"\n")

    def _as_utf8(self, size: int) -> Iterator[bytes]:
        with reading(self.path, "text"), pa.input_stream(self.path) as stream:
            pieces = iter(lambda: stream.read(size), b"")
            texts = codecs.iterdecode(pieces, self.encoding, "replace")
            yield next(texts, "").removeprefix("\N{BYTE ORDER MARK}").encode()
            yield from map(str.encode, texts)


def _detected(path: Path) -> str:
    with reading(path, "text"), pa.input_stream(path) as stream:
        start = stream.read(ENCODING_BYTES)
    found = chardet.detect(start, max_bytes=ENCODING_BYTES, include_encodings=ENCODINGS)["encoding"]
    if found is None:
        raise InputError(
            f"{path.name} is not text, Excel, Parquet, MAT, MDF or TDMS data. Export it as one of "
            f"those. If it is text, name its encoding, as in {option('encoding', 'utf-8')}"
        )
    return codecs.lookup(found).name


def lines_of(data: bytes) -> list[str]:
    return io.StringIO(data.decode(), newline="\n").readlines()


def _with_line_feeds(data: bytes) -> bytes:
    """Replace the carriage returns that end a line alone."""
    if RETURN not in data:
        return data
    codes = np.frombuffer(data, np.uint8)
    if codes[-1] == LINE_FEED and not ((codes[:-1] == RETURN) & (codes[1:] != LINE_FEED)).any():
        return data
    return re.sub(rb"\r(?!\r?\n)", b"\n", data).replace(b"\r\r\n", b"\r\n")


class Chunk(NamedTuple):
    """Whole rows of the file."""

    data: bytes
    first: int  # the number of the first line
    lines: int


@dataclass(frozen=True)
class ChunkParser:
    """Turns the chunks of one file into columns. Several threads may use it at once."""

    separator: str
    layout: FileLayout
    width: int  # cells in most rows, the empty ones at the end included
    heading: bytes  # the line of names, which comes again where files were joined
    text: dict[int, Row] = field(default_factory=dict)  # the rows passed over, by their numbers

    def numbers(self, chunk: Chunk, places: list[int], mark: str) -> TableBlock | None:
        """Read columns directly as numbers, or return None if the chunk needs `cells`."""
        if (found := self._with_arrow(chunk, dict.fromkeys(places, pa.float64()), mark)) is None:
            return None
        table, lines = found
        values = as_numbers([table[str(place)].combine_chunks() for place in places])
        if not np.isnan(values[:, 0]).any():
            return TableBlock(values, lines)
        if (blank := self._blank(chunk, lines)).any():
            values, lines = values[~blank], lines[~blank]
        may_be_text = np.isnan(values).all(axis=1).any() and self._has_text(chunk)
        return None if may_be_text else TableBlock(values, lines)

    def cells(self, chunk: Chunk) -> tuple[list[pa.Array], IntArray]:
        """Return the text of every column, and the rows' numbers."""
        places = self.layout.places
        types = dict.fromkeys(places, pa.string())
        if self._has_text(chunk) or (found := self._with_arrow(chunk, types, ".")) is None:
            return self._row_by_row(chunk)
        table, lines = found
        cells = [table[str(place)].combine_chunks() for place in places]
        if (blank := self._blank(chunk, lines)).any():
            return [column.filter(~blank) for column in cells], lines[~blank]
        return cells, lines

    def _has_text(self, chunk: Chunk) -> bool:
        """Tell whether a row may be text that is padded to the width of the data."""
        kinds = self.layout.kinds
        return kinds[kinds.filled[0]] is not Kind.WORD and bool(_WORD(b"\n" + chunk.data))

    def _blank(self, chunk: Chunk, lines: IntArray) -> BoolArray:
        """Tell which rows hold nothing but separators."""
        content = chunk.data.translate(None, b' \t\r"' + self.separator.encode())
        return _line_lengths(content)[lines - chunk.first] == 0

    def _with_arrow(
        self, chunk: Chunk, types: dict[int, pa.DataType], mark: str
    ) -> tuple[pa.Table, IntArray] | None:
        """Read columns with Arrow, if every line is empty or a row of the usual width."""
        if self._misleads_arrow(data := chunk.data):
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

    def _misleads_arrow(self, data: bytes) -> bool:
        """Find comments, repeated names and cells such as `1, "a"`, which Arrow takes for data."""
        if any(sign in data for sign in b"#%/") and _COMMENT(b"\n" + data):
            return True
        # Most chunks lack one of the names' letters, which is far quicker to find than the line.
        if self.heading and all(sign in data for sign in self.heading) and self.heading in data:
            return True
        spaced_quote = self.separator.encode() + b' "'
        return QUOTE in data and self.separator != SPACES and spaced_quote in data

    def rows(self, chunk: Chunk) -> Iterator[tuple[int, Row]]:
        """Yield each row with its number."""
        return split(lines_of(chunk.data), self.separator, chunk.first)

    def emptied(self, chunk: Chunk, rows: list[int]) -> Chunk:
        """Empty the rows with these numbers, so that the others keep theirs."""
        starts = [line for line, _ in self.rows(chunk)]
        gone = np.repeat(np.isin(starts, rows), np.diff([*starts, chunk.first + chunk.lines]))
        pairs = zip(chunk.data.split(b"\n"), [*gone, False], strict=True)
        return chunk._replace(data=b"\n".join(b"" if is_gone else line for line, is_gone in pairs))

    def _row_by_row(self, chunk: Chunk) -> tuple[list[pa.Array], IntArray]:
        places, data = self.layout.places, self.layout.data(self.rows(chunk), self.text)
        width = places[-1] + 1
        kept = {n: row if len(row) == width else self._padded(row, width, n) for n, row in data}
        columns = [pa.array([row[i] for row in kept.values()], pa.string()) for i in places]
        return columns, np.array(list(kept), np.int64)

    def _padded(self, row: Row, width: int, line: int) -> Row:
        """Fill a row that ends early, where it is clear which cells it lacks."""
        if len(row) > width and not is_blank(row[width:]):
            advice = QUOTE_ADVICE
        elif self.separator == SPACES:
            advice = "Spaces do not show which cell is empty, so write NaN there"
        else:
            return row + [""] * (width - len(row))
        raise InputError(f"row {line} has {len(row)} cells for {width} columns. {advice}")


def _line_lengths(data: bytes) -> IntArray:
    """Count the bytes of each line, without its end."""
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
