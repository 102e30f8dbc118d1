"""Columns of text as CSV, with quotes only where needed and nothing that a spreadsheet runs."""

import csv
from collections.abc import Sequence
from io import StringIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import WriteOptions, write_csv

from mobydic.arguments import FloatArray
from mobydic.tables.arrays import characters
from mobydic.tables.cells import FORMULA, NO_FORMULA, NUMBER, inert

IN_NUMBERS = b"0123456789.+-eE"


def header(names: Sequence[str]) -> bytes:
    """Return the first line."""
    csv.writer(line := StringIO(), lineterminator="\n").writerow(map(inert, names))
    return line.getvalue().encode()


def lines(columns: Sequence[pa.Array]) -> bytes:
    """Return a line for each row."""
    if all(map(_holds_only_numbers, columns)):
        file, names = pa.BufferOutputStream(), list(map(str, range(len(columns))))
        options = WriteOptions(include_header=False, quoting_style="none")
        write_csv(pa.Table.from_arrays(columns, names), file, options)
        return bytes(file.getvalue())
    cells = [column if _holds_only_numbers(column) else _cells(column) for column in columns]
    rows = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    return ("\n".join(rows.to_pylist()) + "\n").encode()


def spelled(numbers: FloatArray) -> pa.Array:
    """Return the shortest text that reads back as each number, and nothing for NaN."""
    known, data = np.packbits(~np.isnan(numbers), bitorder="little"), np.ascontiguousarray(numbers)
    buffers = [pa.py_buffer(known), pa.py_buffer(data)]  # pa.array would spend 0.2 s loading pandas
    return pa.Array.from_buffers(pa.float64(), len(numbers), buffers).cast(pa.string())


def _holds_only_numbers(column: pa.Array) -> bool:
    return not characters(column).translate(None, IN_NUMBERS)


def _cells(texts: pa.Array) -> pa.Array:
    """Put an apostrophe before what could be a formula, and quotes around what needs them."""
    safe = pc.replace_substring_regex(texts, FORMULA, NO_FORMULA)
    texts = pc.if_else(pc.match_substring_regex(texts, NUMBER["."], ignore_case=True), texts, safe)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, '[",\r\n]'), quoted, texts)
