"""`mobydic export`."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.cli import values
from mobydic.cli.console import answer, note
from mobydic.cli.files import (
    check_outputs,
    complete_rows,
    recording,
    take_optional_table,
    tell_notes,
)
from mobydic.cli.model_columns import as_points, as_signals, coded, input_columns
from mobydic.cli.models import is_dcm, take_model, take_model_for
from mobydic.control.fmu import export_fmu
from mobydic.control.sensors import c_code, matlab_code, vhdl_code
from mobydic.errors import InputError
from mobydic.export import export_c, export_matlab, export_vhdl
from mobydic.io import Saved, save
from mobydic.io.files import is_sheet
from mobydic.io.sheets import interpolation_notes
from mobydic.tables.logs import Logs

Exports = dict[str, Callable[..., Any]]

CODE: Exports = {"c": export_c, "vhdl": export_vhdl, "matlab": export_matlab}
SENSOR_CODE: Exports = {
    "c": c_code.export_c,
    "vhdl": vhdl_code.export_vhdl,
    "matlab": matlab_code.export_matlab,
}
CODE_SUFFIXES = {".c": "c", ".vhd": "vhdl", ".m": "matlab"}
FILES = ("mat", "csv", "tsv", "xlsx", "dcm", "json", "fmu")  # the formats that are one file
# What --json prints of a report, which has only those that apply to its language.
FIGURES = ("name", "bytes", "dtype", "worst_error", "input_error", "latency", "multipliers")


def run(
    model: Path, output: Path, verify: bool, test: Path | None, as_json: bool, **given: Any
) -> None:
    """Write the model, and check the code if asked."""
    kind, is_file = _format(given.pop("format"), output)
    if (verify or test) and kind not in ("c", "vhdl"):
        raise InputError("--verify and --test check C and VHDL only")
    check_outputs([output] if is_file else [], [model, test])
    reading = {"has_data": bool(test), "interpolation": given.pop("interpolation")}
    if kind in FILES and kind not in ("dcm", "fmu"):  # which have no use for the name
        name = given.pop("name") if is_dcm(model) or is_sheet(model) else None
        saved = take_model(given, model, name, **reading)
    else:
        saved = take_model_for(given, model, given["name"], **reading)
    table = take_optional_table(given, test)
    options, check_on = _options(given), _check_arguments(saved, table)
    if kind == "fmu":
        _require_known(options, export_fmu, "a .fmu file")
        unit = export_fmu(saved.model, output, **options)
        return answer(str(unit), {"files": [str(unit.path)], "name": unit.name}, as_json)
    if kind in FILES:
        _require_known(options, save if kind == "dcm" else lambda: None, f"a .{kind} file")
        path = save(saved, output, **options)
        if kind in ("csv", "tsv", "xlsx"):
            for remark in interpolation_notes(saved.function):
                note(remark)
        return answer(f"Wrote {path}", {"files": [str(path)]}, as_json)
    if is_file and options.setdefault("name", output.stem) != output.stem:
        raise InputError(f"--name differs from the name of {output.name}. Give a folder instead")
    is_sensor = saved.kind == "sensor"
    export = (SENSOR_CODE if is_sensor else CODE)[kind]
    _require_known(
        options, export, f"a sensor in --format {kind}" if is_sensor else f"--format {kind}"
    )
    report = export(saved.model, output.parent if is_file else output, **options)
    check = report.verify(*check_on) if verify or test else None
    tell_notes([table])
    _print_report(report, check, as_json)


def _format(asked: str | None, output: Path) -> tuple[str, bool]:
    """Return the format, and whether the output names a file and not a folder."""
    suffix = output.suffix.lower()
    if suffix in CODE_SUFFIXES and output.suffix != suffix:
        raise InputError(f"Code is written to {suffix}, so --output cannot end in {output.suffix}")
    implied = CODE_SUFFIXES.get(suffix, suffix[1:] if suffix[1:] in FILES else None)
    if not (asked or implied) and suffix[1:2].isalpha() and not output.is_dir():
        known = ", ".join([*CODE_SUFFIXES, *(f".{kind}" for kind in FILES)])
        raise InputError(
            f"--output must be a folder, or end in one of {known}. For a folder named "
            f"{output.name!r}, give --format"
        )
    kind = asked or implied or "c"
    if implied not in (None, kind) or (kind in FILES and implied is None):
        wanted = f"end in .{kind}" if kind in FILES else "be a folder"
        raise InputError(f"With --format {kind}, --output must {wanted}, not {output.name!r}")
    return kind, implied is not None


def _options(given: dict[str, Any]) -> dict[str, Any]:
    """Turn the flags that were given into the options of an export."""
    options = values.stated(given)
    for key, text in options.items():
        flag = f"--{key.replace('_', '-')}"
        if key in ("tolerance", "default_output"):
            options[key] = values.numbers(text, flag)
        elif key.endswith("_units"):
            options[key] = [unit.strip() for unit in text.split(",")]
        elif key.endswith("_scaling"):
            options[key] = values.pairs(text, flag)
        elif key.endswith("_codes"):  # the lowest codes, and then the highest
            options[key] = list(zip(*values.pairs(text, flag), strict=True))
    return options


def _require_known(options: dict[str, Any], export: Callable[..., Any], what: str) -> None:
    if unknown := options.keys() - signature(export).parameters:
        raise InputError(f"--{min(unknown).replace('_', '-')} does not apply to {what}")


def _check_arguments(saved: Saved, table: Logs | None) -> list[Any]:
    """Return the arguments of the check: a sensor's whole recording, or a function's full rows."""
    if table is None:
        return []
    columns = input_columns(saved, table)
    if saved.kind == "sensor":
        return as_signals(saved.model, recording(table, columns).values)
    rows = complete_rows(coded(saved.function, table, columns), columns)
    return [as_points(saved.function, np.vstack(list(rows)))]


def _print_report(report: Any, check: Any, as_json: bool) -> None:
    facts = {key: getattr(report, key) for key in FIGURES if hasattr(report, key)}
    facts["files"], lines = list(map(str, report.files)), [str(report)]
    if check:
        facts["verification"] = check._asdict()
        lines.append(str(check))
    answer("\n".join(lines), facts, as_json)
