"""The arrays and data frames that `fit` takes, as samples whose columns keep their names."""

from collections import Counter
from typing import Any

import numpy as np

from mobydic.arguments import column_index, is_sequence, real_array
from mobydic.data.samples import Samples
from mobydic.data.source import Columns
from mobydic.errors import InputError
from mobydic.simplicial.points import (
    by_name,
    column_names,
    is_arrow,
    is_lazy,
    is_lazy_frame,
    is_pandas,
    shuffles,
    unfixed_order,
)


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
        # A number that labels a column means that column, and not the one at that position.
        given = [str(each) if _is_label(each, X) else each for each in listed(columns)]
        return [names[column_index(each, len(names), names, role)] for each in given]

    targets = named(y, "target") if names_columns(y) else []
    weighing = named(weights, "column of weights") if isinstance(weights, str) else []
    read = [name for name in names if name not in targets + weighing]
    if inputs is not None:
        read = named(inputs, "input")
    if both := [name for name in read if name in targets]:
        raise InputError(f"{both[0]!r} is both an input and a target")
    if targets:
        y = _column(X, y) if isinstance(y, str) else by_name(X, targets, "X")
    return by_name(X, read, "X"), y, _column(X, weighing[0]) if weighing else weights


def without_column(X: Any, name: str, inputs: Any) -> tuple[Any, Any]:
    """Return a data frame less its column of groups, unless `inputs` picks; and that column."""
    if (names := column_names(X)) is None:
        raise InputError(
            f"groups names a column, so X must be a data frame, a path or a table. Found: "
            f"{type(X).__name__}. Pass a label for each row instead"
        )
    name = names[column_index(name, len(names), names, "column of groups")]
    labels = X[name] if is_arrow(X) else _column(X, name)
    others = [other for other in names if other != name]
    return X if inputs is not None else by_name(X, others, "X"), labels


def _is_label(column: Any, X: Any) -> bool:
    return isinstance(column, int | np.integer) and not is_arrow(X) and column in list(X.columns)


def _column(X: Any, name: str) -> Any:
    if is_arrow(X):  # its columns do not know their names
        return Columns.of(X[name], f"Column {name!r}", (name,))
    return X[next((label for label in X.columns if str(label) == name), name)]


def in_row_order(value: Any, name: str, X: Any, y: Any = None) -> Any:
    """Return an argument that has an entry for each row, in the order of the rows of X.

    A series or data frame is paired by its index with X, or with y if X has no index. Position
    decides where there are no labels, or none in common. Any other argument is returned as it is.
    """
    if not is_sequence(value):
        return value
    if is_lazy(X) and _may_be_per_row(value, y):
        if shuffles(X.__dask_graph__()):
            raise unfixed_order("X", f"Persist it first, and take {name} from the persisted rows")
        if is_lazy_frame(X) and is_pandas(value):
            # Dask numbers each partition of a file from 0, and such an index labels nothing.
            index = X.index.compute()
            return by_label(value, name, index, "X") if index.is_unique else value
    if is_pandas(value) and is_pandas(X):
        return by_label(value, name, X.index, "X")
    if is_pandas(value) and is_pandas(y):
        return by_label(value, name, y.index, "y")
    return value


def _may_be_per_row(value: Any, y: Any) -> bool:
    """Tell an entry for each row from one for each output, without counting the rows."""
    outputs = len(listed(y)) if names_columns(y) else y.shape[1] if np.ndim(y) == 2 else 1
    return is_lazy(value) or len(value) > outputs


def by_label(value: Any, name: str, index: Any, owner: str) -> Any:
    """Return a series or data frame in the order of `index`, which is that of `owner`."""
    own = value.index
    if len(own) != len(index) or own.equals(index):  # whoever reads it reports a wrong length
        return value
    index, own = index.to_flat_index(), own.to_flat_index()
    shared = index.isin(own)
    if not shared.any():
        return value
    if not shared.all():
        cause = f"{name} has no row labelled {index[~shared].tolist()[0]!r}"
    elif not index.is_unique:
        cause = f"the label {index[index.duplicated()].tolist()[0]!r} is on several rows"
    else:
        return value.iloc[own.get_indexer(index)]
    raise InputError(
        f"The indexes of {owner} and {name} differ, and {cause}. Give them the same index, or "
        f"pass {name} as .to_numpy() to pair the rows by position"
    )


def training_samples(
    X: Any, y: Any, weights: Any, start: int | None = None, prefix: str = ""
) -> Samples:
    """Return arrays or frames as rows. In errors, `prefix` comes before the names X and y."""
    y, weights = in_row_order(y, f"{prefix}y", X), in_row_order(weights, "weights", X, y)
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
    keys = labels if is_arrow(table) else table.columns
    columns = [real_array(table[key], f"Column {key!r} of {name}") for key in keys]
    return Columns.of(np.array(columns, np.float64).T, name, labels)


def listed(columns: Any) -> list[Any]:
    """Return none, one or several columns as a list."""
    return [] if columns is None else list(columns) if is_sequence(columns) else [columns]
