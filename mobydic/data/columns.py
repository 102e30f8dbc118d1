"""The user's arrays and data frames as named columns: picked by role, and paired row by row."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import column_index, is_sequence, real_array
from mobydic.errors import InputError
from mobydic.simplicial.points import (
    by_name,
    column_names,
    is_arrow,
    is_dask,
    is_dask_frame,
    is_pandas,
    shuffles,
    unfixed_order,
)


class Columns(NamedTuple):
    """Some columns of data as the user gave them, and what errors should call them."""

    values: NDArray[Any]
    name: str
    labels: tuple[str, ...] | None = None
    first: int = 0  # the number of the first row and column
    is_vector: bool = False

    @classmethod
    def of(
        cls, value: Any, name: str, labels: tuple[str, ...] | None = None, first: int = 0
    ) -> "Columns":
        """Check an array of rows. A vector is one column."""
        array = real_array(value, name)
        if array.ndim > 2 or array.size == 0:
            raise InputError(f"{name} must have a row a sample, not the shape {array.shape}")
        if array.ndim == 2:
            return cls(array, name, labels, first)
        return cls(array.reshape(-1, 1), name, labels, first, is_vector=True)

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.values.shape[1])

    def label(self, column: int) -> str:
        """Name one of the columns."""
        return f"column {repr(self.labels[column]) if self.labels else column + self.first}"

    def holding(self, values: NDArray[Any]) -> "Columns":
        """Return other rows of the same columns."""
        return self._replace(values=values)

    def column(self, k: int) -> "Columns":
        """Return one of the columns."""
        return self._replace(values=self.values[:, [k]], labels=self.labels and (self.labels[k],))


class Schema:
    """The names and counts of the input and target columns, with no promise of any rows.

    Args:
        like: Data whose columns are taken over, without their values.
    """

    parts: tuple[Columns, ...]
    """The inputs, as matrices that stand side by side. Only the MATLAB calls give several."""
    targets: Columns

    def __init__(self, like: "Schema") -> None:
        *parts, self.targets = (
            own.holding(np.empty((0, own.width))) for own in (*like.parts, like.targets)
        )
        self.parts = tuple(parts)

    @property
    def inputs(self) -> int:
        """The number of input columns."""
        return sum(part.values.shape[1] for part in self.parts)

    @property
    def outputs(self) -> int:
        """The number of target columns."""
        return self.targets.width

    def require_like(self, other: "Schema") -> None:
        """Raise an error unless these rows have the same columns as `other`."""
        for own, theirs in zip(
            (*self.parts, self.targets), (*other.parts, other.targets), strict=True
        ):
            if own.width != theirs.width:
                raise InputError(
                    f"{own.name} has {own.width} columns but {theirs.name} has {theirs.width}"
                )
            ours, known = own.labels or (), theirs.labels or ()
            if ours != known and set(ours) == set(known):
                raise InputError(f"{own.name} must have its columns as before: {', '.join(known)}")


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
    if is_dask(X) and _may_be_per_row(value, y):
        if shuffles(X.__dask_graph__()):
            raise unfixed_order("X", f"Persist it first, and take {name} from the persisted rows")
        if is_dask_frame(X) and is_pandas(value):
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
    return is_dask(value) or len(value) > outputs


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
