"""Whole columns of Arrow cells as numbers and as text.

Arrow's compute functions are loaded on first use, since a file of plain numbers needs none.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mobydic.arguments import BoolArray, FloatArray
from mobydic.tables.cells import EMPTY, GAPS, MINUS, NUMBER, OTHER_MARK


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
    changes, present = dict.fromkeys(OTHER_MARK[mark] + GAPS, ""), characters(text)
    changes |= {mark: ".", MINUS: "-", "d": "e", "true": "1", "false": "0"}
    for old, new in changes.items():
        if old != new and old.encode() in present:
            text = pc.replace_substring(text, old, new)
    return pc.if_else(is_number, text, cells)


def parse(cells: pa.Array, mark: str) -> tuple[FloatArray, BoolArray]:
    """Return the cells' numbers, and which cells are neither a number nor empty."""
    import pyarrow.compute as pc

    is_number, values = matches(cells, NUMBER[mark]), np.full(len(cells), np.nan)
    values[is_number] = respelled(cells.filter(is_number), mark).cast(pa.float64()).to_numpy()
    others, faulty = pc.utf8_lower(pc.utf8_trim_whitespace(cells.filter(~is_number))), ~is_number
    faulty[~is_number] = ~pc.is_in(others, pa.array(EMPTY)).to_numpy(zero_copy_only=False)
    return values, faulty


def as_numbers(columns: Sequence[pa.Array]) -> FloatArray:
    """Return Arrow columns of doubles side by side, with NaN for null."""
    # Unlike a column's `to_numpy`, a tensor does not load pandas, which takes 0.2 s.
    batch = pa.RecordBatch.from_arrays(columns, [""] * len(columns))
    return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()


def text_table(columns: Iterable[Any], names: Iterable[str]) -> pa.Table:
    """Spell NumPy or Arrow columns of any type as text, with nothing for null."""

    def spelled(column: pa.Array) -> pa.Array:
        try:
            return column.cast(pa.string())
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs and raw bytes
            return pa.array([None if c is None else str(c) for c in column.to_pylist()], "str")

    return pa.table([spelled(pa.array(each)).fill_null("") for each in columns], list(names))


def characters(cells: pa.Array) -> bytes:
    """Return the text of all cells, run together: one search of it can spare work on each cell."""
    return bytes(cells.buffers()[2] or b"")
