"""The arrays and data frames that `fit` takes, as samples whose columns keep their names."""

from collections import Counter
from typing import Any

import numpy as np

from mobydic.arguments import column_index, is_sequence, real_array
from mobydic.errors import InputError
from mobydic.regression.samples import Samples
from mobydic.regression.source import Columns
from mobydic.simplicial.points import column_names, is_lazy, is_lazy_frame


def names_columns(y: Any) -> bool:
    """Tell the name of a column, or a list of them, from values."""
    return isinstance(y, str) or (
        isinstance(y, list | tuple) and bool(y) and all(isinstance(each, str) for each in y)
    )


def by_role(X: Any, y: Any, weights: Any, inputs: Any) -> tuple[Any, Any, Any]:
    """Return the inputs, targets and weights, of which some may be names of columns of X."""
    if inputs is None and not names_columns(y) and not isinstance(weights, str):
        return X, y, weights
    if (names := column_names(X)) is None:
        raise InputError("Columns are given by name, so X must be a data frame, a path or a table")

    def named(columns: Any, role: str) -> list[str]:
        return [names[column_index(each, len(names), names, role)] for each in listed(columns)]

    targets = named(y, "target") if names_columns(y) else []
    weighing = named(weights, "column of weights") if isinstance(weights, str) else []
    read = [name for name in names if name not in targets + weighing]
    if inputs is not None:
        read = named(inputs, "input")
    for name in set(read).intersection(targets):
        raise InputError(f"{name!r} is both an input and a target")
    if targets:
        y = X[targets[0] if isinstance(y, str) else targets]
    return X[read], y, X[weighing[0]] if weighing else weights


def training_samples(X: Any, y: Any, weights: Any, start: int | None = None) -> Samples:
    """Return the rows to fit."""
    row_weights = None if weights is None else Columns.of(weights, "weights")
    return Samples((columns_of(X, "X"),), columns_of(y, "y"), row_weights, start)


def columns_of(table: Any, name: str) -> Columns:
    """Check an array, a series or a data frame."""
    labels = column_names(table)
    if not labels:
        is_keyed = is_lazy(table) and not is_lazy_frame(table)  # a Dask array's name is its key
        series = None if is_keyed else getattr(table, "name", None)
        return Columns.of(table, name, (series,) if isinstance(series, str) else None)
    for label, count in Counter(labels).items():
        if count > 1:
            raise InputError(f"{name} has {count} columns named {label!r}")
    # Column by column, so that an error can name the one that holds text or dates.
    columns = [real_array(table[label], f"Column {label!r} of {name}") for label in labels]
    return Columns.of(np.array(columns, np.float64).T, name, labels)


def listed(columns: Any) -> list[Any]:
    """Return none, one or several columns as a list."""
    return [] if columns is None else list(columns) if is_sequence(columns) else [columns]
