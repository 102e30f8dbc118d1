"""`mobydic info`: a saved model as facts for programs, and as text for people."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.aligning import aligned
from mobydic.cli.console import answer
from mobydic.cli.models import take_model
from mobydic.io import Saved
from mobydic.io.model_file import part_for
from mobydic.simplicial import ComposedFunction, PWASFunction
from mobydic.simplicial.composed import AnyFunction, combination_lines

LABELS = {
    "rows": "rows",
    "skipped_rows": "rows skipped for empty cells",
    "skipped_test_rows": "test rows skipped",
    "order": "order of the penalty",
    "loss": "loss",
    "l1_ratio": "L1 ratio",
    "lam": "lambda",
    "dof": "degrees of freedom",
    "rmse": "training RMSE",
    "cv_rmse": "cross-validated RMSE",
    "test_rmse": "test RMSE",
    "noise": "noise",
    "max_error": "largest error",
    "outliers": "outliers",
    "constraints": "constraints",
    "active": "active constraints",
    "solver": "solver",
}
SHOWN_UNLESS_ZERO = ("skipped_rows", "skipped_test_rows", "l1_ratio")


def run(model: Path, name: str | None, as_json: bool, **given: Any) -> None:
    """Describe the model in a file."""
    saved = take_model(given, model, name)
    answer("" if as_json else description(saved), facts(saved), as_json)


def facts(saved: Saved) -> dict[str, Any]:
    """Return what --json prints: all but the weights, with the fit's figures at the top level."""
    kind, function = saved.kind, saved.function
    table = _table(function)
    names = table.input_labels if table else ()
    found = {
        "kind": kind,
        "inputs": function.input_labels,
        "outputs": function.output_labels,
        "weights": function.size,
        **(saved.record or {}),
        "outside": function.outside,
        "domain": function.domain,
        "interpolation": function.interpolation,
        "terms": [
            {"inputs": [names[k] for k in at], "intervals": grid.intervals, "knots": grid.knots}
            | ({"factor": names[factor.column]} if factor else {})
            for (grid, at), factor in (
                zip(table.basis.terms, table.basis.factors, strict=True) if table else ()
            )
        ],
    }
    if isinstance(function, ComposedFunction) and function.combinations:
        found |= {"combinations": function.combinations, "coordinates": function.coordinates}
    if function.levels:
        found["levels"] = function.levels
    if kind != "function":
        found[kind] = part_for(kind).written(saved.model)
    return found


def description(saved: Saved) -> str:
    """Return the model's own summary, its inputs and terms, and the record of its fit."""
    function = saved.function
    title = (
        f"PWAS function for {', '.join(function.output_labels)}: {function.size:,} weights; "
        f"outside the domain: {function.outside}"
    )
    if function.interpolation == "multilinear":
        title += "; multilinear"
    blocks = [
        [title if saved.model is function else str(saved.model)],
        aligned(_record_rows(saved.record or {})),
        aligned(_input_rows(function)),
        aligned(_term_rows(function)),
        combination_lines(function) if isinstance(function, ComposedFunction) else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _record_rows(record: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    remarks = {"dof": " (estimated)"} if record.get("dof_is_estimated") else {}
    for key, label in LABELS.items():
        value = record.get(key, [])
        if key in SHOWN_UNLESS_ZERO and not value:
            continue
        if text := ", ".join(map(_shown, value if isinstance(value, list) else [value])):
            yield label, text + remarks.get(key, "")
    if export := record.get("export"):
        yield "made for C with", ", ".join(f"{key} {value}" for key, value in export.items())


def _shown(value: Any) -> str:
    return format(value, {float: ".4g", int: ","}.get(type(value), ""))


def _input_rows(function: AnyFunction) -> Iterator[tuple[str, str]]:
    yield "input", "range"
    for k, (name, low, high) in enumerate(
        zip(function.input_labels, *function.domain, strict=True)
    ):
        values = str(function.input_levels.get(k, f"{low:g} to {high:g}"))
        yield name, values if np.isfinite(low) else "not used"


def _term_rows(function: AnyFunction) -> Iterator[tuple[str, str, str]]:
    if (table := _table(function)) is None:
        return
    yield "term", "intervals", "weights"
    basis = table.basis
    for k, (grid, _) in enumerate(basis.terms):
        title = basis.term_title(k, table.input_labels)
        yield title, basis.term_shape(k), f"{grid.size * function.outputs:,}"


def _table(function: AnyFunction) -> PWASFunction | None:
    return function if isinstance(function, PWASFunction) else function.named_table
