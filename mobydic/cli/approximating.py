"""`mobydic approximate`."""

from pathlib import Path
from typing import Any

from mobydic.approximation import approximate
from mobydic.cli import values
from mobydic.cli.console import answer
from mobydic.cli.describing import facts
from mobydic.cli.files import check_outputs
from mobydic.cli.models import take_model
from mobydic.errors import InputError
from mobydic.io import Saved, save
from mobydic.io.files import checked_target
from mobydic.io.records import record_of


def run(model: Path, output: Path | None, as_json: bool, **given: Any) -> None:
    """Approximate a model by one table, save that and summarise it."""
    check_outputs([output], [model])
    if output:
        checked_target(output)
    saved = take_model(given, model, given.pop("name"))
    if saved.kind != "function":
        raise InputError(f"{model.name} holds a {saved.kind}, which is more than its function")
    inputs = saved.function.input_labels
    named = values.among(inputs, "input")
    ranges = values.ranges(given["domain"], named, "--domain")
    translated = {
        "grid": values.grid(given["grid"], inputs, named),
        "max_error": values.numbers(given["max_error"], "--max-error"),
        "domain": {inputs.index(name): ends for name, ends in ranges.items()},
    }
    for side in ("input", "output"):
        if (text := given[f"{side}_scaling"]) is not None:
            translated[f"{side}_scaling"] = values.pairs(text, f"--{side}-scaling")
    result = approximate(saved.function, **values.stated(given | translated))
    if output:
        save(result, output)
    answer(result.summary(), facts(Saved(result.function, record_of(result))), as_json)
