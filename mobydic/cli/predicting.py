"""`mobydic predict`."""

import sys
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.cli import csv_text, values
from mobydic.cli.console import note
from mobydic.cli.files import check_outputs, recording, take_opener, tell_notes
from mobydic.cli.model_columns import as_signals, coded, input_columns, narrowed
from mobydic.cli.models import take_model
from mobydic.errors import InputError, OutsideDomainError
from mobydic.progress import line_cleared
from mobydic.simplicial.composed import AnyFunction
from mobydic.tables import Table, TableBlock
from mobydic.writing import write_file

# Suffixes that promise something other than CSV. Plain text has too many to list those instead.
OTHER_FORMATS = (
    *(
        ".xlsx",
        ".xlsm",
        ".xlsb",
        ".xls",
        ".ods",
        ".mat",
        ".parquet",
        ".json",
        ".dcm",
        ".tsv",
        ".html",
    ),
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
    saved = take_model(given, model, given.pop("name"), has_data=True)
    table, counts = take_opener(given)(data), Counter[str]()
    function, columns = saved.function, input_columns(saved, table, inputs)
    labels = function.output_labels
    if saved.kind == "sensor":
        labels = saved.model.signals.z
        predict = _free_run(
            saved.model, recording(table, columns), values.numbers(z0, "--z0"), counts
        )
    elif z0 is None:
        table, predict = coded(function, table, columns), _lookup(narrowed(function), counts)
    else:
        raise InputError("--z0 starts a sensor, and this model is not one")
    pieces = _csv(table, columns, predict, labels)
    if output:
        text = b"".join(pieces)
        write_file(output, text if text.isascii() else BOM_UTF8 + text)  # or Excel misreads it
    else:
        with line_cleared() if sys.stdout.isatty() else nullcontext():
            sys.stdout.buffer.writelines(pieces)
            sys.stdout.buffer.flush()
    tell_notes([table])
    for what, count in (+counts).items():
        note(f"{count:,} {'row' if count == 1 else 'rows'} {what}")


def _lookup(function: AnyFunction, counts: Counter[str]) -> Predictor:
    """Predict with a function, and add the empty and outside rows to `counts`, by their remark."""

    def predict(block: TableBlock) -> FloatArray:
        points = block.values
        beyond = function.beyond(points)
        if function.outside == "raise" and beyond.any():
            row, k = np.argwhere(beyond)[0]
            raise OutsideDomainError(
                f"{function.input_labels[k]} is {points[row, k]} in row {block.lines[row]}, "
                f"outside the domain {function.domain[0, k]} to {function.domain[1, k]}"
            )
        counts["with an empty input, and so no prediction"] += np.isnan(points).any(axis=1).sum()
        counts[f"outside the domain, where the rule is {function.outside}"] += beyond.any(1).sum()
        return function(points).reshape(len(points), -1)

    return predict


def _free_run(sensor: Any, rows: TableBlock, z0: Any, counts: Counter[str]) -> Predictor:
    """Run a sensor over all rows at once, since each estimate needs the earlier ones."""
    u, y = as_signals(sensor, rows.values)
    found = sensor.run(u, y, z0)
    counts["with an empty input, which was held"] += len(found.missing)
    counts["outside the domain, and clamped"] += len(found.outside)
    estimates = found.estimate.reshape(-1, len(sensor.signals.z))
    return lambda block: estimates[np.searchsorted(rows.lines, block.lines)]


def _csv(
    table: Table, columns: Sequence[str], predict: Predictor, outputs: Sequence[str]
) -> Iterator[bytes]:
    """Yield the output. The header comes with the first block, so an early error prints nothing."""
    started = False
    for block, cells in table.records(columns):
        own = [column.combine_chunks() for column in cells.columns]
        text = csv_text.lines([*own, *map(csv_text.spelled, predict(block).T)])
        yield text if started else _header(cells.column_names, outputs) + text
        started = True
    if not started:
        yield _header(table.names, outputs)


def _header(names: Sequence[str], outputs: Sequence[str]) -> bytes:
    """Add a name for each prediction, with a number if the data already have that name."""
    listed = list(names)
    for output in outputs:
        spellings = (f"{output}_predicted{k or ''}" for k in range(len(listed) + 1))
        listed.append(next(name for name in spellings if name not in listed))
    return csv_text.header(listed)
