"""`mobydic diff`, and the list of changes that `fit` also writes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.cli.console import answer, note
from mobydic.cli.files import check_outputs
from mobydic.cli.flags import SHEET_OPTIONS
from mobydic.cli.models import is_dcm, take_model, take_model_for
from mobydic.errors import InputError
from mobydic.io import Saved
from mobydic.io.dcm import DcmFile
from mobydic.io.files import is_sheet
from mobydic.regression.changes import MOST_LISTED, Changes, comparable_tables
from mobydic.simplicial import Grid, PWASFunction
from mobydic.tables.cells import inert
from mobydic.tables.table import errors_named
from mobydic.writing import write_file

SAME_AXIS = 0.5  # the share of their joint range above which two axes are taken for one signal


def run(
    old: Path,
    new: Path,
    name: str | None,
    new_name: str | None,
    lists_all: bool,
    changes: Path | None,
    report: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Compare two tables, or all those of two DCM files."""
    check_outputs([changes, report], [old, new])
    most = None if lists_all else MOST_LISTED
    is_whole = is_dcm(old) and is_dcm(new) and not (name or new_name or any(given.values()))
    if is_whole and any(len(_dcm(path).tables) > 1 for path in (old, new)):
        if changes or report:
            raise InputError("--changes and --report are for one table. Pick it with --name")
        return answer(*_all_entries(old, new, most), as_json)
    # The flags of a sheet go to whichever file is one.
    flags = [
        dict(given) if is_sheet(path) or not is_sheet(other) else dict.fromkeys(SHEET_OPTIONS)
        for path, other in ((old, new), (new, old))
    ]
    before = _table(flags[0], old, name)
    after = take_model(flags[1], new, new_name) if new_name else _table(flags[1], new, name)
    labels = _dcm(old).axis_labels(before.function.output_labels[0]) if is_dcm(old) else []
    found, remarks = _compared(*comparable_tables(before, after), labels)
    for remark in remarks:
        note(remark)
    if changes:
        write_changes(changes, found)
    if report:
        from mobydic.cli.report import change_pictures, write_report  # it loads matplotlib

        summary = "\n".join([*remarks, found.summary(most)])
        title = f"Changes of {', '.join(found.new.output_labels)}"
        write_report(report, title, [old, new], summary, change_pictures(found))
    answer(found.summary(most), _facts(found), as_json)


def write_changes(path: Path, changes: Changes) -> None:
    """Write CSV, in which a spreadsheet cannot take a name for a formula."""
    entries = changes.to_frame().map(lambda cell: inert(cell) if isinstance(cell, str) else cell)
    write_file(path, entries.rename(columns=inert).to_csv(index=False, lineterminator="\n"))


def _table(flags: dict[str, Any], path: Path, name: str | None) -> Saved:
    """Read a table. The name must be that of a DCM entry, but the other file may have just one."""
    take = take_model if is_dcm(path) else take_model_for
    return take(flags, path, name)


def _dcm(path: Path) -> DcmFile:
    with errors_named(path.name):
        return DcmFile(path)


def _all_entries(old: Path, new: Path, most: int | None) -> tuple[str, dict[str, Any]]:
    """Compare the curves and maps of two DCM files by name."""
    before, after = _dcm(old), _dcm(new)
    old_names, new_names = dict.fromkeys(before.tables), dict.fromkeys(after.tables)
    lines, changed, unread = [], {}, []
    for name in (shared := [name for name in old_names if name in new_names]):
        if before.text_of(name) == after.text_of(name):
            continue
        try:
            found, remarks = _compared(
                before.function(name), after.function(name), before.axis_labels(name)
            )
        except InputError as error:
            unread.append(name)
            lines.append(f"{name}: differs, and cannot be compared: {error}")
            continue
        if len(found) or remarks:
            changed[name] = _facts(found)
            lines += [f"{name}: {text}" for text in (*remarks, found.summary(most))]
    removed = [name for name in old_names if name not in new_names]
    added = [name for name in new_names if name not in old_names]
    for path, names in ((old, removed), (new, added)):
        if names:
            lines.append(f"Only in {path.name}: {', '.join(names)}")
    lines.append(f"{len(changed) + len(unread):,} of {len(shared):,} curves and maps differ")
    facts = {"tables": changed, "not_compared": unread, "removed": removed, "added": added}
    return "\n".join(lines), facts


def _compared(
    old: PWASFunction, new: PWASFunction, labels: Sequence[str]
) -> tuple[Changes, list[str]]:
    """Return the changes, with remarks on differences that the entries do not show.

    `labels` stand for the old table's inputs if neither table names them.
    """
    remarks = []
    if old.basis.is_multilinear != new.basis.is_multilinear:
        remarks.append(
            f"The old table is {old.interpolation} and the new one {new.interpolation}, so they "
            "differ inside the cells even where their entries agree"
        )
    names = old.input_names
    if names and new.input_names and sorted(names) == sorted(new.input_names):
        order = list(map(new.input_names.index, names))
        new = replace(new, basis=new.basis.of_inputs(order), input_names=names)
    elif _are_swapped(old, new):
        remarks.append("The new table has its axes in the other order, so they were swapped")
        new = replace(
            new,
            basis=new.basis.of_inputs([1, 0]),
            input_names=new.input_names and new.input_names[::-1],
        )
    if not new.input_names and old.inputs == new.inputs:
        new = replace(new, input_names=names or tuple(labels) or None)
    try:
        return Changes(old, new), remarks
    except InputError:
        has_same_sizes = (old.inputs, old.outputs) == (new.inputs, new.outputs)
        if not (has_same_sizes and _is_plain(old) and _is_plain(new)):
            raise
    axes = [_knots_by_input(old), _knots_by_input(new)]
    knots = list(map(np.union1d, *axes))
    if any(len(own) != len(both) for each in axes for own, both in zip(each, knots, strict=True)):
        remarks.append("The breakpoints differ, so both tables are read at those of either")
    return Changes(_on(old, knots), _on(new, knots)), remarks


def _are_swapped(old: PWASFunction, new: PWASFunction) -> bool:
    """Tell whether each axis of a map matches the other map's other axis, and not its own.

    A sheet's first input runs down, and a DCM entry's across, so one map often comes both ways.
    """
    if not (old.inputs == new.inputs == 2 and _is_plain(old) and _is_plain(new)):
        return False

    def overlap(box: Any) -> Any:
        shared = np.minimum(old.domain[1], box[1]) - np.maximum(old.domain[0], box[0])
        return shared / np.ptp([*old.domain, *box], axis=0)

    straight, crossed = overlap(new.domain), overlap(new.domain[:, ::-1])
    return bool(((crossed > SAME_AXIS) & (straight < SAME_AXIS)).all())


def _is_plain(function: PWASFunction) -> bool:
    basis = function.basis
    is_one_table = len(basis.terms) == 1 and not (basis.levels or basis.has_factors)
    return is_one_table and bool(basis.has_axis.all())


def _knots_by_input(function: PWASFunction) -> list[Any]:
    grid, columns = function.basis.terms[0]
    return [grid.knots[axis] for axis in np.argsort(columns)]


def _on(function: PWASFunction, knots: Sequence[Any]) -> PWASFunction:
    """Return a table of the function's values on other breakpoints."""
    grid = Grid(knots)
    values = replace(function, outside="clamp")(grid.vertices())
    return replace(
        function, basis=function.basis.changed([(grid, range(grid.dims))]), weights=values
    )


def _facts(changes: Changes) -> dict[str, Any]:
    listed = [own._asdict() for own in changes]
    return {"entries": changes.new.size, "largest": changes.largest, "changes": listed}
