"""`mobydic fit`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.cli import values
from mobydic.cli.comparing import write_changes
from mobydic.cli.console import answer, note
from mobydic.cli.constraints import take_constraints
from mobydic.cli.describing import facts
from mobydic.cli.files import check_outputs, resolver, rows_to_draw, take_opener
from mobydic.cli.models import is_dcm, take_model, take_model_for
from mobydic.data.files import Roles, with_codes
from mobydic.errors import InputError
from mobydic.io import Saved, save
from mobydic.io.dcm import DcmFile, dcm_with
from mobydic.io.files import checked_target, is_sheet
from mobydic.io.records import record_of
from mobydic.regression.base_table import function_of
from mobydic.regression.fit import fit
from mobydic.regression.result import Fit
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.times import Times, names_in
from mobydic.tables.logs import Logs
from mobydic.tables.opening import files_of
from mobydic.tables.table import errors_named


def run(
    data: Sequence[Path], output: Path | None, report: Path | None, as_json: bool, **given: Any
) -> None:
    """Fit, save and summarise."""
    listing, name, source = (given.pop(flag) for flag in ("changes", "name", "base"))
    data, tests = files_of(data), files_of(given["test"]) if given["test"] else []
    # A DCM file may be both the base and the output, since its other entries are kept.
    check_outputs(
        [output, report, listing],
        [*data, *tests, None if is_dcm(output) and is_dcm(source) else source],
    )
    check_outputs([report, listing], [source])
    if listing and not source:
        raise InputError("--changes needs --base")
    if name and not is_dcm(output) and not (source and (is_dcm(source) or is_sheet(source))):
        raise InputError("--name is for a --base that is a DCM file or a sheet, or a DCM --output")
    base = given["base"] = source and _base(source, name, output)
    if output:
        checked_target(output)
    opener = take_opener(given)
    table, test = opener(data), opener(tests) if tests else None
    targets, inputs, weights, groups = _take_columns(given, table, base)
    options = _options(given | {"test": test}, table, inputs, targets)
    if output and (is_dcm(output) or is_sheet(output) or output.suffix.lower() == ".mat"):
        if options.get("combinations"):
            raise InputError(f"{output.name} can hold no combinations. Write a .json or .m file")
        options["combinations"] = False
    entry: dict[str, Any] = {}
    if output and is_dcm(output):
        entry = {"name": name, "template": None}
        if is_dcm(source):
            entry = {"name": base and base.output_labels[0], "template": source}
        _prepare_for_dcm(options, output, entry, table, inputs, targets)

    result = fit(
        table,
        targets if len(targets) > 1 else targets[0],
        inputs=inputs,
        weights=weights,
        groups=groups,
        **options,
    )

    saved, summary = Saved(result.function, record_of(result)), result.summary()
    if output:
        save(saved, output, **entry)
    for remark in result.remarks:
        note(remark)
    if report:
        rows = rows_to_draw(
            with_codes(table, inputs, result.function.input_levels), inputs, targets, weights
        )
        _report(report, result, f"{summary}\n\n{result.changes}" if base else summary, table, rows)
    text, found = replace(result, remarks=()).summary(), facts(saved)
    if base:
        if listing:
            write_changes(listing, result.changes)
        text += f"\n\n{result.changes}"
        found["changes"] = [own._asdict() for own in result.changes]
    answer(text, found, as_json)


def _base(source: Path, name: str | None, output: Path | None) -> PWASFunction:
    """Read --base. Unless it is a DCM file, --name may be meant for the output alone."""
    take = take_model_for if is_dcm(output) and not is_dcm(source) else take_model
    return function_of(take({}, source, name, has_data=True).model)


def _prepare_for_dcm(
    options: dict[str, Any],
    output: Path,
    entry: dict[str, Any],
    table: Logs,
    inputs: list[str],
    targets: list[str],
) -> None:
    """Ask for one multilinear table, and refuse before the fit what the file could not take."""
    if base := options.get("base"):
        source = output if output.exists() else entry["template"]
        dcm_with(replace(base, output_names=targets), source, entry["name"], None)
        return
    options.setdefault("interpolation", "multilinear")
    terms = options.setdefault("terms", [inputs])
    is_one_table = len(terms) == len(targets) == 1 and not isinstance(terms[0], Times)
    if (
        not is_one_table
        or len(terms[0]) > 2
        or any(map(table.holds_text, map(table.column, inputs)))
    ):
        raise InputError(
            "A DCM entry is one table of one or two inputs that are numbers, with one target. "
            f"Here the inputs are {', '.join(inputs)}. Pick them with --inputs, and the rows of "
            "one level with --where"
        )
    if len(terms[0]) == 2 and options["interpolation"] != "multilinear":
        raise InputError("A DCM map is read bilinearly, so --interpolation must be multilinear")
    if output.exists():
        _keep_breakpoints(options, output, entry["name"] or targets[0], inputs)


def _keep_breakpoints(options: dict[str, Any], output: Path, name: str, inputs: list[str]) -> None:
    """Fit on the breakpoints of an entry that must keep them, and refuse any others."""
    with errors_named(output.name):
        file = DcmFile(output)
        if not ((entry := file.entry(name)) and entry.has_fixed_breakpoints):
            return
        stored = file.function(name)
    axes = options.get("grid") or [None] * len(inputs)
    columns = [inputs.index(column) for column in options["terms"][0]]
    for k, knots in zip(columns, stored.to_table()[0], strict=False):
        if axes[k] is None or np.array_equal(axes[k], len(knots) - 1):
            axes[k] = knots
    # Any count that is left cannot match, so some knots stand in for it.
    asked = [axes[k] if np.ndim(axes[k]) else [0, 1] for k in columns]
    blank = PWASFunction.from_table(
        asked, np.zeros(list(map(len, asked))), interpolation="multilinear"
    )
    dcm_with(blank, output, name, None)
    if "grid" not in options:
        note(f"Fitting on the breakpoints of {name}, which cannot change")
    options["grid"] = axes


def _take_columns(
    given: dict[str, Any], table: Logs, base: PWASFunction | None
) -> tuple[list[str], list[str], str | None, str | None]:
    """Remove the columns' flags, and return the targets, inputs, weights and groups by name.

    Those that are not given are the base's, if it names them.
    """
    named = resolver(table)
    if base:
        # A table's title, such as KFZW, need not be a column.
        known = [name for name in base.output_names or () if values.is_name(name, resolver(table))]
        given["target"] = given["target"] or known
        given["inputs"] = given["inputs"] or base.input_names or ()
    if not (targets := values.names(given.pop("target"), named)):
        raise InputError(
            f"Name the column to fit with --target. {table.path.name} has: {', '.join(table.names)}"
        )
    weights, groups = (given.pop(role) for role in ("weights", "groups"))
    weights, groups = (None if typed is None else named(typed) for typed in (weights, groups))
    inputs = values.names(given.pop("inputs"), named) or None
    mentioned = names_in([_term(text, named) for text in given["terms"]])
    roles = Roles.of(table, targets, inputs, weights, groups, mentioned)
    return targets, [table.names[column] for column in roles.inputs], weights, groups


def _options(
    given: dict[str, Any], table: Logs, inputs: Sequence[str], targets: Sequence[str]
) -> dict[str, Any]:
    """Turn the remaining flags into the options of `fit`."""
    named = values.among(inputs, "input", resolver(table))
    constraints = take_constraints(given, named, values.among(targets, "target", resolver(table)))
    lam, ranges = given["lam"], values.ranges(given["domain"], named, "--domain")
    translated = {
        "grid": values.grid(given["grid"], inputs, named),
        "terms": [_term(text, named) for text in given["terms"]] or None,
        "domain": ranges or None,
        "lam": lam.lower() if lam and lam[0].isalpha() else values.numbers(lam, "--lam"),
        "noise": values.numbers(given["noise"], "--noise"),
        "max_change": values.numbers(given["max_change"], "--max-change"),
        "step": values.numbers(given["step"], "--step"),
        "constraints": constraints,
    }
    _require_used(given, translated, named)
    return values.stated(given | translated)


def _term(text: str, named: values.Resolver) -> list[str] | Times:
    """Read "a,b", or a product "I*a,b" or "I*(a,b)". A name may itself hold a star."""
    try:
        return values.names([text], named)
    except InputError:
        if "*" not in text:
            raise
    factor, _, table = (part.strip() for part in text.partition("*"))
    is_bracketed = table.startswith("(") and table.endswith(")")
    return Times(named(factor), values.names([table[1:-1] if is_bracketed else table], named))


def _require_used(given: dict[str, Any], options: dict[str, Any], named: values.Resolver) -> None:
    """Refuse flags that would have no effect."""
    if given["solver"] is not None and not (
        options["constraints"] or given["l1_ratio"] or given["max_change"]
    ):
        raise InputError("--solver is only for constraints and --l1-ratio")
    gridded = values.by_name((text for text in given["grid"] if "=" in text), named, "--grid")
    for name in gridded:
        if options["terms"] and name not in names_in(options["terms"]):
            raise InputError(f"--grid names {name!r}, which none of the --terms reads")


def _report(path: Path, result: Fit, summary: str, table: Logs, rows: FloatArray) -> None:
    from mobydic.cli.report import fit_pictures, write_report  # it loads matplotlib

    title = f"Fit of {', '.join(result.function.output_labels)}"
    pictures = fit_pictures(result, *np.hsplit(rows, [result.function.inputs]))
    write_report(path, title, table.paths, summary, pictures)
