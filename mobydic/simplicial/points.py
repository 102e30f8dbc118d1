"""Query points as a matrix, from arrays or data frames, whose columns are picked by name.

Frames are read by their own methods, which differ only for Arrow. Wrapping one in narwhals would
take longer than to evaluate a point or to read a short block, and would refuse a repeated label
even in an unused column.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import real_array
from mobydic.errors import InputError
from mobydic.simplicial.levels import Levels


def is_dask(value: Any) -> bool:
    """Tell whether a value is a Dask array, series or data frame, without importing Dask."""
    return type(value).__module__.startswith(("dask.array", "dask.dataframe"))


def is_dask_frame(value: Any) -> bool:
    """Tell whether a value is a Dask series or data frame."""
    return type(value).__module__.startswith("dask.dataframe")


def shuffles(graph: Mapping[Any, Any]) -> set[Any]:
    """Return the keys of the shuffles in a Dask graph that order rows anew on every run.

    Merges, sorts and `set_index` shuffle. On disk or between workers, the rows of a partition are
    then in the order in which they arrived. The method "tasks" is repeatable, and so is `rechunk`.
    """
    return {
        key
        for key, task in graph.items()
        if (isinstance(key, tuple) and str(key[0]).startswith("zpartd-"))
        or type(getattr(task, "spec", None)).__name__ == "DataFrameShuffleSpec"
    }


def unfixed_order(name: str, advice: str) -> InputError:
    """Return the error for rows that cannot be paired by position, because of `shuffles`."""
    return InputError(
        f"{name} comes from a Dask merge, sort, shuffle or set_index, so its rows change their "
        f"order each time they are computed. {advice}"
    )


def is_arrow(value: Any) -> bool:
    """Tell whether a value is a PyArrow table or record batch."""
    return type(value).__module__ == "pyarrow.lib" and hasattr(value, "column_names")


def is_pandas(value: Any) -> bool:
    """Tell whether a value is a series or data frame in memory whose rows have labels."""
    return hasattr(value, "reindex") and hasattr(value, "iloc")


def column_names(table: Any) -> tuple[str, ...] | None:
    """Return a data frame's column labels as text. The default 0, 1, 2 and so on are no names."""
    labels = column_labels(table)
    if labels is None or (labels and labels == list(range(len(labels)))):
        return None
    return tuple(map(str, labels))


def column_labels(table: Any) -> list[Any] | None:
    """Return a data frame's column labels, which pandas lets be of any type, or else None."""
    if is_arrow(table):  # whose `columns` are the values
        return list(table.column_names)
    columns = getattr(table, "columns", None)
    if columns is None or getattr(table, "ndim", 2) == 1:  # a Dask series has `columns` too
        return None
    return list(columns)


def by_name(table: Any, names: Sequence[str] | None, argument: str) -> Any:
    """Return these columns of a data frame, in this order. Without names, position decides."""
    if names is None or (labels := column_labels(table)) is None:
        return table
    found = {str(label): label for label in labels}
    if missing := [name for name in names if name not in found]:
        if column_names(table) is None:
            return table
        raise InputError(f"{argument} has no column {missing[0]!r}. It has: {', '.join(found)}")
    wanted = [found[name] for name in names]
    return table.select(wanted) if is_arrow(table) else table[wanted]


def in_order_of(table: Any, names: Sequence[str] | None, argument: str) -> Any:
    """Return a data frame's columns in the order of a model's, which have `names` or none.

    Without names, columns go by position. Labels such as [1, 0] then contradict their positions,
    and are refused.
    """
    if names is not None:
        return by_name(table, names, argument)
    labels = column_labels(table)
    if labels and column_names(table) and set(labels) == set(range(len(labels))):
        raise InputError(
            f"{argument} has its columns in the order {labels}, but they are read by position. "
            "Put them in order, or pass .to_numpy() to take them as they stand"
        )
    return table


def named_row(value: Any, names: Sequence[Any]) -> Any:
    """Return a pandas series as a frame of one row, whose columns are its index, or else None.

    If there is only one name, a series is a column and not a row, so that gives None too.
    """
    if len(names) > 1 and is_pandas(value) and value.ndim == 1:
        return value.to_frame().T
    return None


def wrong_columns(shape: tuple[int, ...], inputs: int) -> InputError:
    """Return the error for points whose last axis does not hold the inputs."""
    columns = f"{inputs} columns" if inputs > 1 else f"{inputs} column"
    return InputError(f"X must have a row a point and {columns}, not the shape {shape}")


def as_points(
    X: Any,
    inputs: int,
    names: Sequence[str] | None = None,
    levels: Mapping[int, Levels] | None = None,
) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Return the points as N x inputs, and the shape that one output's values should have.

    The last axis of X holds the inputs. With one input, that axis may be left out. A data frame's
    columns are picked by `names`. The labels of inputs that have `levels` become their codes.
    """
    if levels:
        return _coded_points(X, inputs, names, levels)
    if type(X) is not np.ndarray:
        row = named_row(X, range(inputs))
        if row is None:
            X = in_order_of(X, names, "X")
        else:
            X = in_order_of(row, names, "X").to_numpy()[0]
    return _as_matrix(real_array(X, "X"), inputs)


def _as_matrix(array: NDArray[Any], inputs: int) -> tuple[NDArray[Any], tuple[int, ...]]:
    shape = array.shape
    if inputs == 1 and len(shape) < 2:
        return array.reshape(-1, 1), shape
    if not shape or shape[-1] != inputs:
        raise wrong_columns(shape, inputs)
    if len(shape) == 1:  # a single point, for which `reshape` would be a noticeable cost
        return array[None], ()
    return array.reshape(-1, inputs), shape[:-1]


def _coded_points(
    X: Any, inputs: int, names: Sequence[str] | None, levels: Mapping[int, Levels]
) -> tuple[NDArray[Any], tuple[int, ...]]:
    """As `as_points`, for a function with categorical inputs. An array of numbers holds codes."""
    titles = [f"Column {names[k]!r}" if names else f"Column {k}" for k in range(inputs)]
    if isinstance(X, np.ndarray) and X.dtype.kind in "fiub":
        points, shape = as_points(X, inputs)
        for k, own in levels.items():
            own.require_codes(points[:, k], titles[k])
        return points, shape
    row = named_row(X, range(inputs))
    X = in_order_of(X if row is None else row, names, "X")
    if column_labels(X) is None:
        cells, shape = _as_matrix(np.array(X, object), inputs)
        columns = list(cells.T)
    else:
        columns, shape = frame_columns(X), (len(X),) if row is None else ()
        if len(columns) != inputs:
            raise wrong_columns((len(X), len(columns)), inputs)
    coded = [
        levels[k].encode(cells_of(column), title) if k in levels else real_array(column, title)
        for k, (column, title) in enumerate(zip(columns, titles, strict=True))
    ]
    return np.array(coded, np.float64).T, shape


def frame_columns(table: Any) -> list[Any]:
    """Return the columns of a data frame, each of its own type."""
    if is_pandas(table):
        return [table.iloc[:, k] for k in range(table.shape[1])]
    return [table[label] for label in column_labels(table) or ()]


def cells_of(column: Any) -> NDArray[Any]:
    """Return a column of labels as a vector. Arrow's own conversion would lose which are null."""
    return (
        np.array(column.to_pylist(), object) if hasattr(column, "to_pylist") else np.asarray(column)
    )
