"""The record of a fit: how a function was fitted, as plain values that are saved beside it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mobydic.io.json_text import Fields

if TYPE_CHECKING:
    from mobydic.regression.result import Fit
    from mobydic.simplicial import ModelParts

# The keys of a record, by the type of their values. FIGURES have a number for each output.
COUNTS = ("rows", "skipped_rows", "skipped_test_rows", "order")
NUMBERS = ("l1_ratio",)
FIGURES = ("lam", "dof", "rmse", "cv_rmse", "test_rmse", "noise", "max_error", "outliers")
FLAGS = ("dof_is_estimated",)
WORDS = ("solver", "loss")
LISTS = ("constraints", "active")
SCALINGS = ("input_scaling", "output_scaling")  # in "export", with "dtype" and "tolerance"


def record_of(fit: "Fit") -> dict[str, Any]:
    """Return how a fit was made, as plain values. What is unknown is left out."""
    is_approximation = fit.model_parts().max_error is not None
    # An approximation's samples have no noise, and it may have been refitted under another norm.
    unknown = ("cv_rmse", "noise", "loss") if is_approximation else ("max_error",)
    special: dict[str, Any] = dict.fromkeys(unknown) | {"order": fit.structure.order}
    if fit.outliers is not None:
        special["outliers"] = fit.outliers.sum(axis=0)
    writers: dict[tuple[str, ...], Any] = {
        COUNTS: int,
        NUMBERS: float,
        FIGURES: lambda values: np.full(fit.function.outputs, np.ravel(values), float).tolist(),
        FLAGS: bool,
        WORDS: str,
        LISTS: lambda constraints: list(dict.fromkeys(map(str, constraints))),
    }
    return {
        key: write(value)
        for keys, write in writers.items()
        for key in keys
        if (value := special[key] if key in special else getattr(fit, key)) is not None
    } | export_record(fit.model_parts())


def export_record(parts: "ModelParts") -> dict[str, Any]:
    """Return the part of a record that holds the export which a table was made for, if any."""
    if not (options := parts.export_options):
        return {}
    pairs = {key: np.reshape(options[key], (-1, 2)) for key in SCALINGS if key in options}
    return {
        "export": {**options, **{key: own.astype(float).tolist() for key, own in pairs.items()}}
    }


def read_record(fields: Fields, outputs: int) -> dict[str, Any]:
    """Return the record in a file."""
    readers: dict[tuple[str, ...], Any] = {
        COUNTS: fields.count,
        NUMBERS: fields.number,
        FIGURES: lambda key: fields.array(key, outputs).tolist(),
        FLAGS: fields.flag,
        WORDS: fields.text,
        LISTS: lambda key: list(fields.texts(key)),
        ("export",): lambda key: _read_export(fields.part(key), outputs),
    }
    return {key: read(key) for keys, read in readers.items() for key in keys if fields.has(key)}


def _read_export(fields: Fields, outputs: int) -> dict[str, Any]:
    options: dict[str, Any] = {"dtype": fields.text("dtype")[:80]}
    options |= {key: fields.matrix(key, None, 2).tolist() for key in SCALINGS if fields.has(key)}
    if fields.has("tolerance"):
        options["tolerance"] = fields.array("tolerance", outputs).tolist()
    return options
