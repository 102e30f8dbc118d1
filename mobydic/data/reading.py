"""From the forms in which `fit` takes its rows to a source."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import IntArray
from mobydic.data.block_forms import are_blocks, from_blocks
from mobydic.data.frames import by_role, in_row_order, training_samples, without_column
from mobydic.data.mapped import released
from mobydic.data.source import Source
from mobydic.errors import InputError
from mobydic.simplicial.points import as_before, by_name, column_names, is_lazy


class Reading(NamedTuple):
    """A source, the file that it came from if any, and the number of each row's stated group."""

    source: Source
    file: Any = None
    groups: IntArray | None = None

    @property
    def skipped(self) -> int:
        """How many rows were left out for an empty cell, once all have been read."""
        return 0 if self.file is None else int(self.file.skipped)

    @property
    def remarks(self) -> tuple[str, ...]:
        """What the file's reader left out or assumed, once all the rows have been read."""
        return () if self.file is None else tuple(self.file.remarks)


def training_rows(
    X: Any,
    y: Any,
    weights: Any,
    inputs: Any,
    names: Sequence[str] | None = None,
    groups: Any = None,
) -> Reading:
    """Return the rows to fit. `names` are the inputs that an earlier structure reads."""
    if _is_table(X):
        reading = _from_table(X, y, weights, names if inputs is None else inputs, groups)
        return _grouped(reading, reading.file.group_labels)
    if hasattr(X, "collect_schema") and not hasattr(X, "shape"):
        raise InputError("X is a lazy frame of Polars. Pass X.collect(), or X.collect_batches()")
    if isinstance(groups, str):
        X, groups = without_column(X, groups, inputs)
    if are_blocks(X, y):
        return _grouped(Reading(from_blocks(X, y, weights, inputs, names)), groups)
    if y is None:
        raise InputError("y is missing. Only an iterable of blocks (X, y) can do without it")
    groups = in_row_order(groups, "groups", X, y)
    X, y, weights = by_role(X, y, weights, inputs)
    return _grouped(Reading(_from_arrays(by_name(X, names, "X"), y, weights)), groups)


def _grouped(reading: Reading, labels: Any) -> Reading:
    """Number the groups. A group may span any pieces, so the rows are brought into memory."""
    if labels is None:
        return reading
    import pandas as pd  # loaded on use

    samples, labels = reading.source.in_memory("groups"), np.asarray(labels)
    if labels.shape not in ((samples.rows,), (samples.rows, 1)):
        raise InputError(
            f"groups must have a label for each of the {samples.rows} rows, or name their column. "
            f"It has the shape {labels.shape}"
        )
    numbers = pd.factorize(labels.ravel())[0]
    if len(missing := np.flatnonzero((numbers < 0) & samples.in_use)):
        raise InputError(f"groups has no label in row {missing[0]}")
    return Reading(samples, reading.file, numbers)


def held_out_rows(test: Any, training: Source) -> Reading:
    """Return the test rows, with their columns in the order of the training rows."""
    inputs, targets = training.parts[0].labels, training.targets.labels
    if _is_table(test) or column_names(test):
        if inputs is None or targets is None:
            raise InputError("test is a table, so the training rows' columns must have names")
        if _is_table(test):
            reading = _from_table(test, list(targets), None, inputs)
            reading.source.check()
            return reading
        test = test, test
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test must be a pair (X, y). Or a data frame, a path or a table")
    X, y, _ = by_role(test[0], test[1], None, None)
    X, y = as_before(X, inputs, "The test X"), as_before(y, targets, "The test y")
    source = _from_arrays(X, y, None, "The test ")
    source.require_like(training)
    source.check()
    return Reading(source)


def is_one_block(X: Any, y: Any) -> bool:
    """Tell rows in memory from a file, from several blocks and from Dask's."""
    return not (y is None or is_lazy(X) or is_lazy(y) or _is_table(X) or are_blocks(X, y))


def _from_arrays(X: Any, y: Any, weights: Any, prefix: str = "") -> Source:
    if is_lazy(X) or is_lazy(y) or is_lazy(weights):
        from mobydic.data.lazy import Given, Lazy

        weighing = None if weights is None else Given(weights, "weights")
        return Lazy([Given(X, f"{prefix}X")], Given(y, f"{prefix}y"), weighing)
    return released(training_samples(X, y, weights, prefix=prefix))


def _is_table(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) or (hasattr(X, "blocks") and hasattr(X, "names"))


def _from_table(X: Any, y: Any, weights: Any, inputs: Any, groups: Any = None) -> Reading:
    from mobydic.data.files import File, Roles
    from mobydic.tables import open_table

    table = open_table(X) if isinstance(X, str | os.PathLike) else X
    file = File(table, Roles.of(table, y, inputs, weights, groups))
    return Reading(file.at_its_best(), file)
