"""`mobydic predict`."""

import sys
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.cli import csv_text, values
from mobydic.cli.console import note
from mobydic.cli.data import take_opener, tell_notes
from mobydic.cli.paths import check_outputs
from mobydic.cli.reading import as_signals, input_columns, narrowed
from mobydic.errors import InputError, OutsideDomainError
from mobydic.io import read
from mobydic.simplicial import PWASFunction
from mobydic.tables import Table, TableBlock
from mobydic.writing import write_file

# Suffixes that promise something other than CSV. Plain text has too many to list those instead.
OTHER_FORMATS = (
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".mat", ".parquet", ".json", ".tsv", ".html"),
    *(".h5", ".npy", ".npz", ".pkl", ".gz", ".bz2", ".zst", ".zip"),
)

Predictor = Callable[[TableBlock], FloatArray]
"""It is given the blocks of a table in order, and returns a column an output."""


def run(
    model: Path,
    data: Path,
    inputs: Sequence[str],
    z0: str | None,
    output: Path | None,
    **given: Any,
) -> None:
    """Write every row of the data with its prediction."""
    check_outputs([output], [model, data])
    if output and output.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"predict writes CSV, so --output cannot end in {output.suffix}")
    saved, table, strays = read(model), take_opener(given)(data), Counter[str]()
    function, columns = saved.function, input_columns(saved, table, inputs)
    if saved.kind == "sensor":
        predict = _free_run(saved.model, table.read(columns), values.numbers(z0, "--z0"), strays)
    elif z0 is None:
        predict = _lookup(narrowed(function), strays)
    else:
        raise InputError("--z0 starts a sensor, and this model is not one")
    pieces = _csv(table, columns, predict, function.output_labels)
    if output:
        text = b"".join(pieces)
        write_file(output, text if text.isascii() else BOM_UTF8 + text)  # or Excel misreads it
    else:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
    tell_notes([table])
    for what, count in (+strays).items():
        note(f"{count:,} row{'s' * int(count > 1)} {what}")


def _lookup(function: PWASFunction, strays: Counter[str]) -> Predictor:
    def predict(block: TableBlock) -> FloatArray:
        points = block.values
        beyond = function.basis.beyond(points)
        for row, k in np.argwhere(beyond)[:1] if function.outside == "raise" else ():
            raise OutsideDomainError(
                f"{function.input_labels[k]} is {points[row, k]} in row {block.lines[row]}, "
                f"outside the domain {function.domain[0, k]} to {function.domain[1, k]}"
            )
        strays["with an empty input, and so no prediction"] += np.isnan(points).any(axis=1).sum()
        strays[f"outside the domain, where the rule is {function.outside}"] += beyond.any(1).sum()
        return function(points).reshape(len(points), -1)

    return predict


def _free_run(sensor: Any, rows: TableBlock, z0: Any, strays: Counter[str]) -> Predictor:
    u, y = as_signals(sensor, rows.values)
    found = sensor.run(u, y, z0)
    strays["with an empty input, which was held"] += len(found.missing)
    strays["outside the domain, and clamped"] += len(found.outside)
    estimates = found.estimate.reshape(-1, len(sensor.signals.z))
    return lambda block: estimates[np.searchsorted(rows.lines, block.lines)]


def _csv(
    table: Table, columns: Sequence[str], predict: Predictor, outputs: Sequence[str]
) -> Iterator[bytes]:
    """The header waits for the first block, so that a fault in a short file prints nothing."""
    started = False
    for block, cells in table.records(columns):
        own = [column.combine_chunks() for column in cells.columns]
        text = csv_text.lines([*own, *map(csv_text.spelled, predict(block).T)])
        yield text if started else _header(cells.column_names, outputs) + text
        started = True
    if not started:
        yield _header(table.names, outputs)


def _header(names: Sequence[str], outputs: Sequence[str]) -> bytes:
    listed = list(names)
    for output in outputs:
        spellings = (f"{output}_predicted{k or ''}" for k in range(len(listed) + 1))
        listed.append(next(name for name in spellings if name not in listed))
    return csv_text.header(listed)
