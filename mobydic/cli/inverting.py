"""`mobydic invert`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mobydic.cli import values
from mobydic.cli.console import answer
from mobydic.cli.describing import facts
from mobydic.cli.files import check_outputs
from mobydic.cli.models import take_model
from mobydic.inversion import invert
from mobydic.io import Saved, save
from mobydic.io.files import checked_target
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.model import parts_of


def run(model: Path, output: Path | None, as_json: bool, **given: Any) -> None:
    """Invert, save and summarise."""
    check_outputs([output], [model])
    if output:
        checked_target(output)
    loaded = take_model(given, model, given.pop("name")).model
    function = parts_of(loaded).function
    named = values.among(function.input_labels, "input")
    solved = values.names(given["input"], named)
    axes = _inverse_inputs(function, solved)
    translated = {
        "input": solved or None,
        "grid": values.grid(given["grid"], axes, values.among(axes, "input of the inverse")),
        "max_error": values.numbers(given["max_error"], "--max-error"),
        "domain": values.ranges(given["domain"], named, "--domain") or None,
    }
    inverse = invert(loaded, **values.stated(given | translated))
    if output:
        save(inverse, output)
    errors = {"max_error": np.ravel(inverse.max_error), "rmse": np.ravel(inverse.rmse)}
    answer(inverse.summary(), facts(Saved(inverse.function, errors)), as_json)


def _inverse_inputs(function: PWASFunction, solved: Sequence[str]) -> list[str]:
    """Name the axes of the inverse, in which the outputs stand for the solved inputs."""
    ends = zip(function.input_labels, function.domain[0], strict=True)
    read = [name for name, low in ends if np.isfinite(low)]
    replaced = dict(zip(solved or read, function.output_labels, strict=False))
    return [replaced.get(name, name) for name in read]
