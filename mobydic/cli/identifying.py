"""`mobydic identify`: read recordings from files, identify a sensor, and test and save it."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mobydic.arguments import FloatArray
from mobydic.cli import values
from mobydic.cli.console import answer, note
from mobydic.cli.constraints import take_constraints
from mobydic.cli.describing import facts
from mobydic.cli.files import (
    check_outputs,
    matched,
    recording,
    resolver,
    stretches,
    take_opener,
    tell_notes,
)
from mobydic.cli.model_columns import free_run
from mobydic.control.sensors import Validation, VirtualSensor, identify
from mobydic.control.sensors.search_space import STRUCTURES
from mobydic.control.sensors.signals import KINDS, Signals
from mobydic.errors import InputError
from mobydic.io import Saved, save
from mobydic.io.files import OTHER_FORMATS, checked_target
from mobydic.tables import TableBlock
from mobydic.tables.logs import Logs

SCORES = ("rmse", "max_error", "bias", "fit_percent")


def run(
    data: Sequence[Path], output: Path | None, report: Path | None, as_json: bool, **given: Any
) -> None:
    """Identify a sensor, save it, and run it on the test recording.

    `given` holds the command's other options. Each step removes those that it reads, and the rest
    go to `identify`.
    """
    check_outputs([output, report], [*data, given["test"]])
    if output and checked_target(output).suffix.lower() in OTHER_FORMATS:
        raise InputError(f"A sensor is saved as .json, not {output.suffix}. Export it from there")
    opener, rows, known = take_opener(given), given.pop("rows"), given.pop("given")
    tables = list(map(opener, data))
    signals = _take_signals(given, tables[0])
    recordings = []
    for table in tables:
        columns = matched(table, signals.names)
        recordings += stretches(table, columns[0], _read(table, columns, rows, "--rows"))
    tests_on_training_rows = given["test_rows"] and not (
        rows or given["test"] or given["test_columns"]
    )
    test = _take_test(given, opener, tables[0], signals)
    if known is not None and (test is None or known >= len(test)):
        raise InputError("--given needs a test that has more rows than that")
    gaps = sum(int((~np.isfinite(each)).any(axis=1).sum()) for each in recordings)
    options = _options(given, signals, resolver(tables[0]))

    sensor = identify(*(_frames(recordings, signals, kind) for kind in KINDS), **options)

    if output:
        save(sensor, output)
    tell_notes(tables)
    if tests_on_training_rows:
        note("The test rows were trained on too. Keep them out with --rows")
    counts = {"rows": sum(map(len, recordings)), "rows_with_gaps": gaps}
    lines = [str(sensor), f"  {counts['rows']:,} rows, of which {gaps:,} have empty cells"]
    found = facts(Saved(sensor)) | counts
    if check := None if test is None else free_run(sensor, test, known):
        lines.append(f"Test: {check}")
        found["test"] = {key: np.ravel(getattr(check, key)) for key in SCORES}
    if report:
        _report(report, data, "\n".join(lines), sensor, recordings[0], check)
    answer("\n".join(lines), found, as_json)


def _take_signals(given: dict[str, Any], table: Logs) -> Signals:
    """Read --u, --y and --z as names of the table's columns."""
    u, y, z = (tuple(values.names(given.pop(kind), resolver(table))) for kind in KINDS)
    if not z or not u + y:
        raise InputError(
            "Name the signals to estimate with --z, and those to read with --u or --y. "
            f"{table.path.name} has: {', '.join(table.names)}"
        )
    return Signals(u, y, z)


def _take_test(
    given: dict[str, Any], opener: "partial[Logs]", first: Logs, signals: Signals
) -> FloatArray | None:
    """Return the test recording as rows x signals, or None if no option asks for a test."""
    path, names, rows = (given.pop(key) for key in ("test", "test_columns", "test_rows"))
    if not (path or names or rows):
        return None
    table = opener(path) if path else first
    columns = values.names(names, resolver(table)) or matched(table, signals.names)
    if len(columns) != len(signals.names):
        raise InputError(f"--test-columns needs a column for each of {', '.join(signals.names)}")
    found = _read(table, columns, rows, "--test-rows")
    table.jumps(table.column(columns[0]))  # a test runs on across them, so the notes must tell
    tell_notes([table] if path else [])
    return found.values


def _read(table: Logs, columns: Sequence[str], span: str | None, flag: str) -> TableBlock:
    """Read some columns, over a span such as "1:500" that counts from 1 and includes its end."""
    whole = recording(table, columns)
    if span is None:
        return whole
    rows = whole.values
    first, last = values.ends(span, flag)
    first, last = 1.0 if first is None else first, float(len(rows)) if last is None else last
    if not (1 <= first <= last <= len(rows) and first.is_integer() and last.is_integer()):
        raise InputError(f"{flag} must lie within 1:{len(rows)} for {table.path.name}, not {span}")
    kept = slice(int(first) - 1, int(last))
    return TableBlock(rows[kept], whole.lines[kept])


def _frames(recordings: list[FloatArray], signals: Signals, kind: str) -> Any:
    """Return each recording's signals of one kind, with their names."""
    if not (names := list(getattr(signals, kind))):
        return None
    picked = names if len(names) > 1 else names[0]
    return [pd.DataFrame(rows, columns=list(signals.names))[picked] for rows in recordings]


def _options(given: dict[str, Any], signals: Signals, spell: values.Resolver) -> dict[str, Any]:
    """Turn the options' text into the keyword arguments of `identify`."""
    signal = values.among(signals.names, "signal", spell)

    def regressor(text: str) -> str:
        name, *lag = re.split(r"(\[t *(?:- *\d+)?\])$", text)
        return signal(name) + "".join(lag)

    constraints = take_constraints(given, regressor, signal)
    structure, grid = given["structure"], values.grid(given["grid"], signals.names, signal)
    if grid and any(axis is None for axis in grid):
        raise InputError(f"--grid needs an entry for each of {', '.join(signals.names)}")
    is_family = len(structure) == 1 and structure[0] in STRUCTURES
    groups = structure[0] if is_family else [values.names([text], regressor) for text in structure]
    translated = {
        "windows": _windows(given["windows"]),
        "structure": groups or None,
        "grid": grid,
        "domain": values.ranges(given["domain"], signal, "--domain") or None,
        "constraints": constraints or None,
    }
    return values.stated(given | translated)


def _windows(text: str | None) -> Any:
    """Read one length, or one for each kind of signal. An empty one is left to the search."""
    if text is None or "," not in text:
        return values.numbers(text, "--windows")
    return [values.numbers(part.strip() or None, "--windows") for part in text.split(",")]


def _report(
    path: Path,
    sources: Sequence[Path],
    summary: str,
    sensor: VirtualSensor,
    training: FloatArray,
    check: Validation | None,
) -> None:
    """Write the HTML report, with pictures of the test and of the first training recording."""
    from mobydic.cli.report import run_pictures, write_report  # it loads matplotlib

    runs = {"test": check, "first training recording": free_run(sensor, training)}
    pictures = (each for what, run in runs.items() if run for each in run_pictures(run, what))
    write_report(path, f"Sensor for {', '.join(sensor.signals.z)}", sources, summary, pictures)
