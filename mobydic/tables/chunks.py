"""A text file as UTF-8, in pieces that end where a row ends."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import chardet
import numpy as np
import pyarrow as pa

from mobydic.errors import InputError, TooLargeError
from mobydic.tables.table import option, reading

CHUNK_BYTES = 2**22
SAMPLE_BYTES = 2**16
LONGEST_ROW = 2**25  # bytes
# A header has too few letters to tell one code page from another, so only the commonest competes.
ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "cp1252"),
)
END_MARKS = b"\x1a\0"  # left by DOS programs, and by loggers that reserve space
LINE_FEED, RETURN = b"\n\r"


def find_encoding(path: Path) -> str | None:
    """Return the encoding, or None if the file starts in ASCII, which fits several."""
    with reading(path, "text"), pa.input_stream(path) as stream:
        encoding = _detected(stream.read(SAMPLE_BYTES).rstrip(END_MARKS[:1]), path)
    return None if encoding == "ascii" else encoding


def _detected(sample: bytes, path: Path) -> str:
    if (encoding := chardet.detect(sample, include_encodings=ENCODINGS)["encoding"]) is None:
        raise InputError(
            f"{path.name} is not text, Excel, Parquet or MAT data. If it is text, name its "
            f"encoding, as in {option('encoding', 'utf-16')}"
        )
    return codecs.lookup(encoding).name


def read_chunks(path: Path, encoding: str | None, size: int) -> Iterator[bytes]:
    """Yield whole lines, about `size` bytes at a time. Every line ends in a line feed."""
    rest = b""
    for data in _as_utf8(path, encoding, size):
        if end := data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1:
            yield _with_line_feeds(b"".join((rest, memoryview(data)[:end])))
            rest = b""
        rest += data[end:]
        if len(rest) > LONGEST_ROW:
            raise TooLargeError(f"{path.name} has a row of more than {LONGEST_ROW} bytes")
    if rest := rest.rstrip(END_MARKS):
        yield _with_line_feeds(rest + b"\n")


def _as_utf8(path: Path, encoding: str | None, size: int) -> Iterator[bytes]:
    with reading(path, "text"), pa.input_stream(path) as stream:
        pieces = iter(lambda: stream.read(size), b"")
        while encoding is None and (data := next(pieces, b"")):
            if data.isascii():
                yield data
            else:
                data += stream.read(SAMPLE_BYTES)  # the piece may end inside its first character
                start = int((np.frombuffer(data, np.uint8) > 127).argmax())
                encoding = _detected(data[start : start + SAMPLE_BYTES], path)
                pieces = chain([data], pieces)
        yield from map(str.encode, codecs.iterdecode(pieces, encoding or "ascii", "replace"))


def _with_line_feeds(data: bytes) -> bytes:
    """Replace the carriage returns that end a line alone."""
    if b"\r" not in data:
        return data
    codes = np.frombuffer(data, np.uint8)
    if codes[-1] == LINE_FEED and not ((codes[:-1] == RETURN) & (codes[1:] != LINE_FEED)).any():
        return data
    return re.sub(rb"\r(?!\r?\n)", b"\n", data).replace(b"\r\r\n", b"\r\n")
