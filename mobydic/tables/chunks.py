"""A text file as UTF-8, in pieces that end where a line ends."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa

from mobydic.errors import InputError, TooLargeError
from mobydic.tables.table import option, reading

CHUNK_BYTES = 2**20
SAMPLE_BYTES = 2**16
ENCODING_BYTES = 2**20
LONGEST_ROW = 2**23  # bytes
# A header has too few letters to tell one code page from another, so only the commonest competes.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "cp1252"),
)
END_MARKS = b"\x1a\0"  # left by DOS programs, and by loggers that reserve space
LINE_FEED, RETURN, QUOTE = b'\n\r"'


class TextFile:
    """Text, perhaps compressed."""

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
            f"{path.name} is not text, Excel, Parquet or MAT data. If it is text, name its "
            f"encoding, as in {option('encoding', 'utf-8')}"
        )
    return codecs.lookup(found).name


def lines_of(data: bytes) -> list[str]:
    return io.StringIO(data.decode(), newline="\n").readlines()


def count_of(code: int, data: bytes) -> int:
    """Count a byte, ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == code))


def _with_line_feeds(data: bytes) -> bytes:
    """Replace the carriage returns that end a line alone."""
    if RETURN not in data:
        return data
    codes = np.frombuffer(data, np.uint8)
    if codes[-1] == LINE_FEED and not ((codes[:-1] == RETURN) & (codes[1:] != LINE_FEED)).any():
        return data
    return re.sub(rb"\r(?!\r?\n)", b"\n", data).replace(b"\r\r\n", b"\r\n")
