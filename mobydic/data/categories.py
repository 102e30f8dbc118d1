"""Text and categorical columns of frames and files, as the codes of their levels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from mobydic.arguments import real_array
from mobydic.data.columns import Columns, series_name
from mobydic.errors import InputError
from mobydic.simplicial.levels import Levels, label_of
from mobydic.simplicial.points import as_points, cells_of, column_names, frame_columns, is_dask

# The names of the categorical types of pandas, Polars and Arrow.
CATEGORICAL_TYPES = ("category", "Categorical", "Enum", "dictionary")
LEAST_ROWS_A_LEVEL = 2  # on average. With fewer, a text names its row, as a date or a comment does


def coded_columns(X: Any, known: Mapping[int, Levels] | None, name: str) -> Any:
    """Return inputs in memory as `Columns` of codes, or X as it is if it has no categories.

    `known` holds the levels of an earlier fit or of the training rows. None finds them in X.
    """
    if known == {} or (known is None and isinstance(X, np.ndarray)):
        return X
    if is_dask(X):
        if known:
            raise InputError("Categorical inputs need rows in memory or in a file, not Dask's")
        return X
    is_series = hasattr(X, "to_frame") and len(X.shape) == 1
    columns = [X] if is_series else frame_columns(X)
    names = column_names(X) or (series_name(X) if is_series else None)
    if known is None:
        titles = [f"Column {each!r} of {name}" for each in names or range(len(columns))]
        known = {k: own for k, own in enumerate(map(_levels_in, columns, titles)) if own}
        if not known:
            return X
    inputs = len(columns) or (np.shape(X)[1] if np.ndim(X) == 2 else 1)
    if inputs <= max(known):
        raise InputError(f"{name} has {inputs} columns, but input {max(known)} is categorical")
    points, _ = as_points(X, inputs, names if len(columns) > 1 else None, known)
    return Columns.of(points, name, names)._replace(levels=known)


def holds_labels(column: Any) -> bool:
    """Tell whether a data frame's column is categorical, or has text that is no number."""
    if _type_name(column).startswith(CATEGORICAL_TYPES):
        return True
    try:
        real_array(column, "The column")
    except InputError:  # it may also hold dates, which are refused as they are read
        return any(isinstance(value, str | bytes) for value in cells_of(column))
    return False


def _type_name(column: Any) -> str:
    return str(column.type if hasattr(column, "to_pylist") else getattr(column, "dtype", ""))


def _levels_in(column: Any, title: str) -> Levels | None:
    """Return the levels of a column that holds labels, and otherwise None."""
    if not holds_labels(column):
        return None
    import pandas as pd  # a fit of numbers need not load it

    distinct, kind = list(pd.factorize(cells_of(column))[1]), _type_name(column)
    if kind == "category":  # in the order that the user gave them
        distinct = [value for value in column.cat.categories if value in distinct]
    else:
        distinct.sort(key=label_of)
    levels = Levels.found(distinct, title)
    if not kind.startswith(CATEGORICAL_TYPES):
        require_repeated(levels, len(column), title)
    return levels


def require_repeated(levels: Levels, rows: int, title: str) -> None:
    """Refuse text that is different in most rows, and so is no category."""
    if len(levels.labels) * LEAST_ROWS_A_LEVEL > rows:
        raise InputError(
            f"{title} must hold real numbers or categories, but has {len(levels.labels):,} "
            f"different texts in {rows:,} rows, such as {levels.labels[-1][:80]!r}. "
            "Leave it out of the inputs"
        )
