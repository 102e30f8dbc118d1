"""Whole columns of Arrow cells as numbers and as text."""

import numpy as np
import pyarrow as pa

from mobydic.arguments import BoolArray, FloatArray
from mobydic.tables.cells import EMPTY, GAPS, MINUS, NUMBER, OTHER_MARK


def floats(column: pa.Array | pa.ChunkedArray, out: FloatArray) -> None:
    """Copy doubles, with NaN for null. Arrow's own `to_numpy` would spend 0.25 s loading pandas."""
    start = 0
    for chunk in getattr(column, "chunks", [column]):
        if not len(chunk):
            continue
        present, data = chunk.buffers()
        part = out[start : start + len(chunk)]
        part[:] = np.frombuffer(data, np.float64, len(chunk), 8 * chunk.offset)
        if chunk.null_count:
            bits = np.unpackbits(np.frombuffer(present, np.uint8), bitorder="little")
            part[bits[chunk.offset :][: len(chunk)] == 0] = np.nan
        start += len(chunk)


def matches(cells: pa.Array, pattern: str) -> BoolArray:
    """Tell which cells match a pattern, whatever their case and the spaces around them."""
    import pyarrow.compute as pc

    found = pc.match_substring_regex(pc.utf8_trim_whitespace(cells), pattern, ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def respelled(cells: pa.Array, mark: str) -> pa.Array:
    """Spell the numbers with a decimal point and no thousands separators. Text stays as it is."""
    import pyarrow.compute as pc

    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    is_number = pc.match_substring_regex(text, NUMBER[mark])
    present = characters(text)
    changes = dict.fromkeys(OTHER_MARK[mark] + GAPS, "")
    changes |= {mark: ".", MINUS: "-", "d": "e", "true": "1", "false": "0"}
    for old, new in changes.items():
        if old != new and old.encode() in present:
            text = pc.replace_substring(text, old, new)
    return pc.if_else(is_number, text, cells)


def parse(cells: pa.Array, mark: str) -> tuple[FloatArray, BoolArray]:
    """Return the cells' numbers, and which cells are neither a number nor empty."""
    import pyarrow.compute as pc

    is_number = matches(cells, NUMBER[mark])
    found = np.empty(is_number.sum())
    floats(respelled(cells.filter(is_number), mark).cast(pa.float64()), found)
    values, faulty = np.full(len(cells), np.nan), np.zeros(len(cells), bool)
    values[is_number] = found
    others = pc.utf8_lower(pc.utf8_trim_whitespace(cells.filter(~is_number)))
    faulty[~is_number] = ~pc.is_in(others, pa.array(EMPTY)).to_numpy(zero_copy_only=False)
    return values, faulty


def as_text(column: pa.Array) -> pa.Array:
    """Spell cells of any type, with nothing for null."""
    try:
        text = column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs and raw bytes
        text = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], "str")
    return text.fill_null("")


def characters(cells: pa.Array) -> bytes:
    """Return the text of all cells, run together."""
    data = cells.buffers()[2]
    return data.to_pybytes() if data else b""
