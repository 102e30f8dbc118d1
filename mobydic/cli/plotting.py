"""`mobydic plot`."""

from collections.abc import Sequence
from inspect import signature
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.backend_bases import FigureCanvasBase

from mobydic import plot
from mobydic.arguments import one_of
from mobydic.cli import values
from mobydic.cli.files import (
    check_outputs,
    matched,
    recording,
    rows_to_draw,
    take_optional_table,
    tell_notes,
)
from mobydic.cli.model_columns import as_points, coded, free_run, input_columns
from mobydic.cli.models import take_model
from mobydic.cli.report import image
from mobydic.errors import InputError
from mobydic.io import Saved
from mobydic.progress import line_cleared
from mobydic.simplicial.composed import AnyFunction
from mobydic.tables.logs import Logs
from mobydic.writing import write_file

FLAGS = {"input": "inputs", "output": "target"}  # for the options whose flag has another name


def run(
    model: Path, data: Path | None, output: Path | None, kind: str | None, **given: Any
) -> None:
    """Draw one picture, into a file or a window."""
    check_outputs([output], [model, data])
    suffix, saved = _image_format(output), take_model(given, model, given.pop("name"), bool(data))
    table = take_optional_table(given, data)
    function = saved.function
    options = _options(function, **given)
    suited = kind or _default_kind(options)
    arguments: list[Any] = [function]
    if table and saved.kind == "sensor":
        suited = one_of(kind or "validation", ["validation"], "--kind for a sensor with data")
        rows = recording(table, matched(table, saved.model.signals.names)).values
        arguments = [free_run(saved.model, rows)]
    elif kind == "validation":
        raise InputError("--kind validation needs a sensor and a data file")
    elif kind == "residuals" and not table:
        raise InputError("--kind residuals needs a data file")
    elif table:
        arguments += _rows(function, table, suited)
    axes = _draw(suited, arguments, options)
    tell_notes([table])
    if output:
        write_file(output, image(axes, suffix))
    else:
        with line_cleared():
            plt.show()


def _image_format(output: Path | None) -> str:
    """Return the picture's format, and make sure that there is somewhere to show it."""
    if output is None:
        if plt.get_backend().lower() == "agg":
            raise InputError("No window can open here. Give a file, as in --output plot.png")
        return ""
    plt.switch_backend("agg")
    kinds = [kind for kind in FigureCanvasBase.get_supported_filetypes() if kind != "pgf"]
    return one_of(output.suffix[1:].lower(), kinds, "suffix of --output")


def _options(
    function: AnyFunction,
    inputs: Sequence[str],
    at: Sequence[str],
    target: str | None,
    term: int | None,
) -> dict[str, Any]:
    named = values.among(function.input_labels, "input")
    shown, held = values.names(inputs, named), values.by_name(at, named, "--at")
    if both := [name for name in shown if name in held]:
        raise InputError(f"--at cannot hold {both[0]!r}, since --inputs draws along it")
    places = {k: x if k in function.levels else values.number(x, "--at") for k, x in held.items()}
    return values.stated(
        {
            "input": shown[0] if len(shown) == 1 else None,
            "inputs": shown if len(shown) > 1 else None,
            "at": places or None,
            "output": target and values.among(function.output_labels, "output")(target),
            "term": term,
        }
    )


def _rows(function: AnyFunction, table: Logs, kind: str) -> list[Any]:
    columns = input_columns(Saved(function), table)
    targets = [] if kind == "partition" else matched(table, function.output_labels)
    table = coded(function, table, columns)
    X, y = np.hsplit(rows_to_draw(table, columns, targets), [len(columns)])
    return [as_points(function, X), y] if targets else [as_points(function, X)]


def _default_kind(options: dict[str, Any]) -> str:
    """Return the kind of picture that takes these options."""
    if "input" in options or "inputs" in options:
        return "curve" if "input" in options else "contour"
    return "slices" if "at" in options else "partition" if "term" in options else "function"


def _draw(kind: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    draw = getattr(plot, kind)
    if unknown := options.keys() - signature(draw).parameters:
        key = min(unknown)
        raise InputError(f"--kind {kind} cannot use this --{FLAGS.get(key, key)}")
    return draw(*arguments, **options)
