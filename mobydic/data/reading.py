"""Recognise the form of a fit's rows (arrays, frames, files, blocks or Dask) and open them."""

import mmap
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import IntArray
from mobydic.data.blocks import OneShot, from_blocks, gives_blocks
from mobydic.data.categories import coded_columns
from mobydic.data.columns import Schema, by_role, in_row_order, names_columns, split_off_groups
from mobydic.data.rows import Rows, Samples, in_memory
from mobydic.data.stream import Mapped
from mobydic.errors import InputError
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.points import by_name, column_names, in_order_of, is_dask

LEAST_MAPPED_VALUES = 2**24  # 128 MB. A smaller memory map may as well stay resident

Read = TypeVar("Read", bound=Rows | OneShot, covariant=True)


class Reading(NamedTuple, Generic[Read]):
    """The rows that an argument gave, and what came with them."""

    data: Read
    file: Any = None
    """The `File` that they came from, if any."""
    groups: IntArray | None = None
    """The number of each row's group, if the user stated groups."""

    @property
    def skipped(self) -> int:
        """How many rows were left out for an empty cell, once all have been read."""
        return 0 if self.file is None else int(self.file.skipped)

    @property
    def remarks(self) -> tuple[str, ...]:
        """What the file's reader left out or assumed, once all the rows have been read."""
        return () if self.file is None else tuple(self.file.remarks)


def as_rows(
    X: Any,
    y: Any,
    weights: Any,
    inputs: Any,
    names: Sequence[str] | None = None,
    groups: Any = None,
    levels: Mapping[int, Levels] | None = None,
    mentioned: Sequence[str] = (),
) -> Reading[Rows | OneShot]:
    """Return the training rows, from any form that `fit` takes.

    The arguments are those of `fit`, except for three. `names` are the input columns that an
    earlier structure reads, which are then picked from X in that order, and `levels` are its
    categories. `mentioned` are the columns that other options name, which a file must supply.
    """
    if _is_table(X):
        inputs = names if inputs is None else inputs
        reading = _from_table(X, y, weights, inputs, levels, groups, mentioned)
        return _grouped(reading, reading.file.group_labels)
    if hasattr(X, "collect_schema") and not hasattr(X, "shape"):
        raise InputError("X is a lazy frame of Polars. Pass X.collect(), or X.collect_batches()")
    if isinstance(groups, str):
        X, groups = split_off_groups(X, groups, inputs)
    if are_blocks(X, y):
        if levels:
            raise InputError("Categorical inputs need rows in memory or in a file, not in blocks")
        return _grouped(Reading(from_blocks(X, y, weights, inputs, names)), groups)
    if y is None:
        raise InputError("y is missing. Only an iterable of blocks (X, y) can do without it")
    groups = in_row_order(groups, "groups", X, y)
    X, y, weights = by_role(X, y, weights, inputs)
    return _grouped(Reading(_from_arrays(by_name(X, names, "X"), y, weights, levels)), groups)


def _grouped(reading: Reading[Rows | OneShot], labels: Any) -> Reading[Rows | OneShot]:
    """Number the groups. A group may span any pieces, so the rows are brought into memory."""
    if labels is None:
        return reading
    import pandas as pd  # a fit without groups need not load it

    samples, labels = in_memory(reading.data, "groups"), np.asarray(labels)
    if labels.shape not in ((samples.rows,), (samples.rows, 1)):
        raise InputError(
            f"groups must have a label for each of the {samples.rows} rows, or name their column. "
            f"It has the shape {labels.shape}"
        )
    numbers = pd.factorize(labels.ravel())[0]
    if len(missing := np.flatnonzero((numbers < 0) & samples.in_use)):
        raise InputError(f"groups has no label in row {missing[0]}")
    return Reading(samples, reading.file, numbers)


def held_out_rows(test: Any, training: Schema) -> Reading[Rows]:
    """Return the test rows, with their columns in the order of the training rows."""
    inputs, targets = training.parts[0].labels, training.targets.labels
    if _is_table(test) or column_names(test):
        if inputs is None or targets is None:
            raise InputError("test is a table, so the training rows' columns must have names")
        if _is_table(test):
            reading = _from_table(test, list(targets), None, inputs, training.levels)
            reading.data.check()
            return reading
        test = test, test
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test must be a pair (X, y). Or a data frame, a path or a table")
    X, y, _ = by_role(test[0], test[1], None, None)
    X, y = in_order_of(X, inputs, "The test X"), in_order_of(y, targets, "The test y")
    rows = _from_arrays(X, y, None, training.levels, "The test ")
    rows.require_like(training)
    rows.check()
    return Reading(rows)


def held_out_remarks(test: Reading[Any] | None, training: Reading[Any]) -> list[str]:
    """Return the remarks on a file of test rows that were not made on the training rows too."""
    remarks = test.remarks if test else ()
    return [f"Test rows: {remark}" for remark in remarks if remark not in training.remarks]


def is_one_block(X: Any, y: Any) -> bool:
    """Tell whether X and y are rows in memory, and not a file, several blocks or Dask's."""
    return not (y is None or is_dask(X) or is_dask(y) or _is_table(X) or are_blocks(X, y))


def are_blocks(X: Any, y: Any) -> bool:
    """Tell a collection, iterator or function of blocks from one array or data frame."""
    if hasattr(X, "shape") or column_names(X) is not None or isinstance(X, Mapping):
        return False
    is_listed = isinstance(X, list | tuple) and bool(X)
    if y is not None and not names_columns(y):  # a list of matrices is blocks; of vectors, rows
        return len(getattr(X[0], "shape", ())) == 2 if is_listed else gives_blocks(X)
    if is_listed and y is None:  # a list of lists of numbers is one X, whose y was forgotten
        return not isinstance(X[0], list | tuple) or any(hasattr(x, "__len__") for x in X[0])
    return callable(X) or isinstance(X, Iterable)


def streamed_if_mapped(samples: Samples) -> Rows:
    """Return rows in large memory maps as a stream, which keeps few of their pages resident."""
    if samples.rows * (samples.inputs + samples.outputs) <= LEAST_MAPPED_VALUES:
        return samples
    columns = (*samples.parts, samples.targets, samples.weights or samples.targets)
    maps = [pages for own in columns if (pages := _shared_map(own.values)) is not None]
    return Mapped(samples, maps) if maps and hasattr(mmap, "MADV_DONTNEED") else samples


def _shared_map(array: NDArray[Any]) -> mmap.mmap | None:
    """Return the memory map behind an array, if it is known not to be copy-on-write.

    Dropping the pages of a copy-on-write map would lose the changes made to it.
    """
    while (base := getattr(array, "base", None)) is not None:
        if isinstance(base, mmap.mmap):
            return base if getattr(array, "mode", None) in ("r", "r+", "w+") else None
        array = base
    return None


def _from_arrays(
    X: Any, y: Any, weights: Any, levels: Mapping[int, Levels] | None, prefix: str = ""
) -> Rows:
    if (coded := coded_columns(X, levels, f"{prefix}X")) is not X:
        y, weights = in_row_order(y, f"{prefix}y", X), in_row_order(weights, "weights", X, y)
        return Samples.of(coded, y, weights, prefix=prefix)
    if is_dask(X) or is_dask(y) or is_dask(weights):
        from mobydic.data.dask_rows import Argument, DaskRows  # Dask is optional

        weighing = None if weights is None else Argument(weights, "weights")
        return DaskRows([Argument(X, f"{prefix}X")], Argument(y, f"{prefix}y"), weighing)
    return streamed_if_mapped(Samples.of(X, y, weights, prefix=prefix))


def _is_table(X: Any) -> bool:
    return _are_all(X, _is_path) or _are_all(X, _is_open)


def _are_all(X: Any, test: Callable[[Any], bool]) -> bool:
    """Test a value, or each entry of a list."""
    return all(map(test, X if isinstance(X, list | tuple) and X else [X]))


def _is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def _is_open(X: Any) -> bool:
    """Tell an open table without loading the readers. If they are not loaded, X cannot be one."""
    readers = sys.modules.get("mobydic.tables.table")
    return readers is not None and isinstance(X, readers.Table)


def _from_table(
    X: Any,
    y: Any,
    weights: Any,
    inputs: Any,
    levels: Mapping[int, Levels] | None,
    groups: Any = None,
    mentioned: Sequence[str] = (),
) -> Reading[Rows]:
    from mobydic.data.files import File, Roles  # a fit of arrays need not load the readers
    from mobydic.tables import open_table
    from mobydic.tables.logs import Logs

    table = open_table(X) if _are_all(X, _is_path) else X if _is_open(X) else Logs.of_tables(X)
    file = File(table, Roles.of(table, y, inputs, weights, groups, mentioned), levels)
    return Reading(file.in_memory_if_small(), file)
