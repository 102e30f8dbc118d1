"""Query points as rows, from arrays or data frames."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from mobydic.arguments import real_array
from mobydic.errors import InputError


def is_lazy(value: Any) -> bool:
    """Tell whether a value is an array, series or data frame of Dask's, without loading Dask."""
    return type(value).__module__.startswith(("dask.array", "dask.dataframe"))


def is_lazy_frame(value: Any) -> bool:
    """Tell a series or data frame of Dask's from its arrays, and from all else."""
    return type(value).__module__.startswith("dask.dataframe")


def is_arrow(value: Any) -> bool:
    """Tell whether a value is a table or a record batch of PyArrow's."""
    return type(value).__module__ == "pyarrow.lib" and hasattr(value, "column_names")


def column_names(table: Any) -> tuple[str, ...] | None:
    """Return a data frame's column names, or None if its columns are not named with text."""
    if is_arrow(table):
        return tuple(table.column_names)
    columns = getattr(table, "columns", None)
    if columns is None or getattr(table, "ndim", 2) == 1:  # a Dask series has `columns` too
        return None
    if not all(isinstance(name, str) for name in columns):
        return None
    return tuple(columns)


def by_name(table: Any, names: Sequence[str] | None, argument: str) -> Any:
    """Return these columns of a data frame, in this order. Without names, position decides."""
    if names is None or (found := column_names(table)) is None:
        return table
    if missing := [name for name in names if name not in found]:
        raise InputError(f"{argument} has no column {missing[0]!r}. It has: {', '.join(found)}")
    return table.select(list(names)) if is_arrow(table) else table[list(names)]


def named_row(value: Any, names: Sequence[Any]) -> Any:
    """Return a series whose index holds column names as a frame of one row, or else None.

    With a single name, a series is that column.
    """
    if len(names) > 1 and hasattr(value, "to_frame") and hasattr(value, "index"):
        return row if column_names(row := value.to_frame().T) else None
    return None


def wrong_columns(shape: tuple[int, ...], inputs: int) -> InputError:
    """Return the error for points whose last axis does not hold the inputs."""
    columns = f"{inputs} column{'s' * (inputs > 1)}"
    return InputError(f"X must have a row a point and {columns}, not the shape {shape}")


def as_rows(
    X: Any, inputs: int, names: Sequence[str] | None = None
) -> tuple[NDArray[Any], tuple[int, ...]]:
    """Return the points one a row, and the shape that their values should have.

    The last axis of X holds the inputs. With one input, that axis may be left out.
    """
    if names is not None and (row := named_row(X, names)) is not None:
        X = by_name(row, names, "X").to_numpy()[0]
    array = real_array(X if names is None else by_name(X, names, "X"), "X")
    shape = array.shape
    if inputs == 1 and len(shape) < 2:
        return array.reshape(-1, 1), shape
    if not shape or shape[-1] != inputs:
        raise wrong_columns(shape, inputs)
    if len(shape) == 1:  # a single point, where even `reshape` shows in the time
        return array[None], ()
    return array.reshape(-1, inputs), shape[:-1]
