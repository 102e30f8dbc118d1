"""A text file as UTF-8, in pieces that end where a row ends."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import chardet
import pyarrow as pa

from mobydic.errors import InputError, TooLargeError
from mobydic.tables.table import option, reading

CHUNK_BYTES = 2**22
SAMPLE_BYTES = 2**16
LONGEST_ROW = 2**25  # bytes
# A header has too few letters to tell one code page from another, so only the commonest competes.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *("utf-32", "utf-32-le", "utf-32-be", "cp1252"),
)
_LONE_RETURN = re.compile(rb"\r(?!\n)")


def find_encoding(path: Path) -> str:
    with reading(path, "text"), pa.input_stream(path) as stream:
        sample = stream.read(SAMPLE_BYTES)
    if (encoding := chardet.detect(sample, include_encodings=ENCODINGS)["encoding"]) is None:
        raise InputError(
            f"{path.name} is not text, Excel, Parquet or MAT data. If it is text, name its "
            f"encoding, as in {option('encoding', 'utf-16')}"
        )
    return encoding


def read_chunks(path: Path, encoding: str, size: int) -> Iterator[bytes]:
    """Yield whole lines, about `size` bytes at a time. Every line ends in a line feed."""
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    keeps_ascii = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig", "cp1252", "iso8859-1")
    rest = b""
    with reading(path, "text"), pa.input_stream(path) as stream:
        while data := stream.read(size):
            if not (keeps_ascii and data.isascii() and decoder.getstate() == (b"", 0)):
                data = decoder.decode(data).encode()
            if end := data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1:
                yield _with_line_feeds(b"".join((rest, memoryview(data)[:end])))
                rest = b""
            rest += data[end:]
            if len(rest) > LONGEST_ROW:
                raise TooLargeError(f"{path.name} has a row of more than {LONGEST_ROW} bytes")
    if rest := (rest + decoder.decode(b"", True).encode()).rstrip(b"\x1a\0"):
        yield _with_line_feeds(rest + b"\n")


def _with_line_feeds(data: bytes) -> bytes:
    return _LONE_RETURN.sub(b"\n", data) if b"\r" in data else data
