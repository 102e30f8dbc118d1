"""The user's arrays and data frames as named columns: picked by role, and paired row by row."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import column_index, is_sequence, real_array
from mobydic.errors import InputError
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.points import (
    by_name,
    column_labels,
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
    """Rows x columns, of any real type. An array of the user's is not copied."""
    name: str
    """What errors call the whole, such as "X"."""
    labels: tuple[str, ...] | None = None
    """The name of each column."""
    first: int = 0
    """The number that errors give the first row and column: 1 in the MATLAB calls."""
    is_vector: bool = False
    """Whether the one column came as a vector, so that results should be vectors too."""
    levels: Mapping[int, Levels] | None = None
    """Of each categorical column. `values` then holds their codes."""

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
        """Return what an error calls one of the columns."""
        return f"column {repr(self.labels[column]) if self.labels else column + self.first}"

    def holding(self, values: NDArray[Any]) -> "Columns":
        """Return the same columns with other values in them."""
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

    @property
    def levels(self) -> Mapping[int, Levels]:
        """The levels of each categorical input, by column."""
        return self.parts[0].levels or {}

    def require_like(self, other: "Schema") -> None:
        """Raise an error if `other` has more or fewer columns, or the same in another order."""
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
    """Return the inputs, targets and weights, with names of columns of X replaced by the columns.

    Without `inputs`, the inputs are all the columns that have no other role.
    """
    if inputs is None and not names_columns(y) and not isinstance(weights, str):
        return X, y, weights
    if (names := column_names(X)) is None:
        raise InputError(
            "Columns are given by name or picked by inputs, so X must be a data frame, a path or "
            f"a table, or give data frames as blocks. Found: {type(X).__name__}"
        )

    def name_of(column: Any, role: str) -> str:
        if isinstance(column, int | np.integer) and column in (column_labels(X) or []):
            column = str(column)  # it means the column with that label, not that position
        return names[column_index(column, len(names), names, role)]

    targets = [name_of(each, "target") for each in listed(y)] if names_columns(y) else []
    weight_name = name_of(weights, "column of weights") if isinstance(weights, str) else None
    if inputs is None:
        read = [name for name in names if name not in (*targets, weight_name)]
    else:
        read = [name_of(each, "input") for each in listed(inputs)]
    if both := [name for name in read if name in targets]:
        raise InputError(f"{both[0]!r} is both an input and a target")
    if isinstance(y, str):
        y = targets[0]
        # An Arrow column does not know its name, as a series does.
        y = Columns.of(X[y], f"Column {y!r}", (y,)) if is_arrow(X) else _column(X, y)
    elif targets:
        y = by_name(X, targets, "X")
    return by_name(X, read, "X"), y, weights if weight_name is None else _column(X, weight_name)


def split_off_groups(X: Any, name: str, inputs: Any) -> tuple[Any, Any]:
    """Return a data frame and its column of groups.

    The frame loses that column, so that it is no default input, unless `inputs` are given.
    """
    if (names := column_names(X)) is None:
        raise InputError(
            f"groups names a column, so X must be a data frame, a path or a table. Found: "
            f"{type(X).__name__}. Pass a label for each row instead"
        )
    name = names[column_index(name, len(names), names, "column of groups")]
    others = [other for other in names if other != name]
    return X if inputs is not None else by_name(X, others, "X"), _column(X, name)


def _column(frame: Any, name: str) -> Any:
    """Return the column of a data frame whose label, as text, is `name`."""
    return frame[next(label for label in column_labels(frame) or [] if str(label) == name)]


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
            # Dask numbers each partition of a file from 0. Such an index identifies no row.
            index = X.index.compute()
            return by_label(value, name, index, "X") if index.is_unique else value
    if is_pandas(value) and is_pandas(X):
        return by_label(value, name, X.index, "X")
    if is_pandas(value) and is_pandas(y):
        return by_label(value, name, y.index, "y")
    return value


def _may_be_per_row(value: Any, y: Any) -> bool:
    """Tell an entry for each row from one for each output, without counting Dask's rows."""
    if names_columns(y):
        return is_dask(value) or len(value) > len(listed(y))
    outputs = y.shape[1] if np.ndim(y) == 2 else 1
    return is_dask(value) or len(value) > outputs


def by_label(value: Any, name: str, index: Any, owner: str) -> Any:
    """Return a pandas series or frame with its rows in the order of `index`.

    With no label in common the rows stay as they are. Indexes that agree only in part are refused.
    In that error, `name` is the value and `owner` the argument that the index belongs to.
    """
    own = value.index
    if len(own) != len(index) or own.equals(index):  # a wrong length is reported later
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
    """Check an array, a series or a data frame, and keep the names of its columns."""
    if isinstance(table, Columns):
        return table._replace(name=name)
    if not (names := column_names(table)):
        return Columns.of(table, name, series_name(table))
    for label, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name} has {count} columns named {label!r}")
    # Column by column, so that an error can name the one that holds text or dates.
    labels = names if is_arrow(table) else table.columns
    columns = [real_array(table[label], f"Column {label!r} of {name}") for label in labels]
    return Columns.of(np.array(columns, np.float64).T, name, names)


def series_name(value: Any) -> tuple[str] | None:
    """Return the name of a series, as that of its one column."""
    # Only a series counts: the name of a Dask array is its key, and an HDF5 dataset's its path.
    is_series = hasattr(value, "to_frame") or hasattr(value, "to_series")
    name = getattr(value, "name", None) if is_series and len(value.shape) == 1 else None
    return (name,) if isinstance(name, str) and name else None


def listed(columns: Any) -> list[Any]:
    """Return none, one or several columns as a list."""
    if columns is None:
        return []
    return list(columns) if is_sequence(columns) else [columns]
