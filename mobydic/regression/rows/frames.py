"""The arrays and data frames that `fit` takes, as samples whose columns keep their names."""

from collections import Counter
from typing import Any

import numpy as np

from mobydic.arguments import column_index, is_sequence, real_array
from mobydic.errors import InputError
from mobydic.regression.rows.samples import Samples
from mobydic.regression.rows.source import Columns
from mobydic.simplicial.points import by_name, column_names, is_arrow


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
        raise InputError(
            "Columns are given by name or picked by inputs, so X must be a data frame, a path or "
            f"a table, or give data frames as blocks. Found: {type(X).__name__}"
        )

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
        y = _column(X, y) if isinstance(y, str) else by_name(X, targets, "X")
    return by_name(X, read, "X"), y, X[weighing[0]] if weighing else weights


def _column(X: Any, name: str) -> Any:
    if is_arrow(X):  # its columns do not know their names
        return Columns.of(X[name], f"Column {name!r}", (name,))
    return X[name]


def training_samples(
    X: Any, y: Any, weights: Any, start: int | None = None, prefix: str = ""
) -> Samples:
    """Return arrays or frames as rows. In errors, `prefix` comes before the names X and y."""
    row_weights = None if weights is None else Columns.of(weights, "weights")
    return Samples((columns_of(X, f"{prefix}X"),), columns_of(y, f"{prefix}y"), row_weights, start)


def columns_of(table: Any, name: str) -> Columns:
    """Check an array, a series or a data frame."""
    if isinstance(table, Columns):
        return table._replace(name=name)
    if not (labels := column_names(table)):
        # The name of a Dask array is its key, and that of an HDF5 dataset its path.
        is_series = hasattr(table, "to_frame") or hasattr(table, "to_series")
        label = getattr(table, "name", None) if is_series and len(table.shape) == 1 else None
        return Columns.of(table, name, (label,) if isinstance(label, str) and label else None)
    for label, count in Counter(labels).items():
        if count > 1:
            raise InputError(f"{name} has {count} columns named {label!r}")
    # Column by column, so that an error can name the one that holds text or dates.
    columns = [real_array(table[label], f"Column {label!r} of {name}") for label in labels]
    return Columns.of(np.array(columns, np.float64).T, name, labels)


def listed(columns: Any) -> list[Any]:
    """Return none, one or several columns as a list."""
    return [] if columns is None else list(columns) if is_sequence(columns) else [columns]
