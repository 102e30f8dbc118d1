"""How a function was fitted, as plain values that are kept beside it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from mobydic.io.fields import Fields

if TYPE_CHECKING:
    from mobydic.regression.constraints import Constraint
    from mobydic.regression.result import Fit

COUNTS = ("rows", "skipped_rows", "order")
FIGURES = ("lam", "dof", "rmse", "cv_rmse", "test_rmse", "max_error", "outliers")
WORDS = ("solver", "loss")
LISTS = ("constraints", "active")


def record_of(fit: "Fit", constraints: "Iterable[Constraint] | None" = None) -> dict[str, Any]:
    """Return a fit's figures, each with an entry an output. What is not known is left out."""
    worst = getattr(fit, "max_error", None)  # an approximation's, from fresh points
    figures = {
        "lam": fit.lam,
        "dof": fit.dof,
        "rmse": fit.rmse,
        "cv_rmse": fit.cv_rmse if worst is None else None,
        "test_rmse": fit.test_rmse,
        "max_error": worst,
        "outliers": None if fit.outliers is None else fit.outliers.sum(axis=0),
    }
    record = {
        "rows": int(fit.rows),
        "skipped_rows": int(fit.skipped_rows),
        "order": int(fit.structure.order),
        **{
            key: np.broadcast_to(np.ravel(values), fit.function.outputs).astype(float).tolist()
            for key, values in figures.items()
            if values is not None
        },
        "solver": fit.solver,
        "active": list(map(str, fit.active)),
    }
    return record if constraints is None else record | {"constraints": list(map(str, constraints))}


def read_record(fields: Fields, outputs: int) -> dict[str, Any]:
    """Return the record in a file."""
    readers: dict[tuple[str, ...], Any] = {
        COUNTS: fields.count,
        FIGURES: lambda key: fields.array(key, outputs).tolist(),
        WORDS: fields.text,
        LISTS: lambda key: list(fields.texts(key)),
    }
    return {key: read(key) for keys, read in readers.items() for key in keys if fields.has(key)}
