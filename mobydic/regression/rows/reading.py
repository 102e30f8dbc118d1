"""From the forms in which `fit` takes its rows to a source."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from mobydic.errors import InputError
from mobydic.regression.rows.block_forms import are_blocks, from_blocks
from mobydic.regression.rows.frames import by_role, training_samples
from mobydic.regression.rows.mapped import released
from mobydic.regression.rows.source import Source
from mobydic.simplicial.points import as_before, by_name, column_names, is_lazy


class Reading(NamedTuple):
    """A source, and the file that it came from if any."""

    source: Source
    file: Any = None

    @property
    def skipped(self) -> int:
        """How many rows were left out for an empty cell, once all have been read."""
        return 0 if self.file is None else int(self.file.skipped)


def training_rows(
    X: Any, y: Any, weights: Any, inputs: Any, names: Sequence[str] | None = None
) -> Reading:
    """Return the rows to fit. `names` are the inputs that an earlier structure reads."""
    if _is_table(X):
        return _from_table(X, y, weights, names if inputs is None else inputs)
    if hasattr(X, "collect_schema") and not hasattr(X, "shape"):
        raise InputError("X is a lazy frame of Polars. Pass X.collect(), or X.collect_batches()")
    if are_blocks(X, y):
        return Reading(from_blocks(X, y, weights, inputs, names))
    if y is None:
        raise InputError("y is missing. Only an iterable of blocks (X, y) can do without it")
    X, y, weights = by_role(X, y, weights, inputs)
    return Reading(_from_arrays(by_name(X, names, "X"), y, weights))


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
        from mobydic.regression.rows.lazy import Given, Lazy

        weighing = None if weights is None else Given(weights, "weights")
        return Lazy([Given(X, f"{prefix}X")], Given(y, f"{prefix}y"), weighing)
    return released(training_samples(X, y, weights, prefix=prefix))


def _is_table(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) or (hasattr(X, "blocks") and hasattr(X, "names"))


def _from_table(X: Any, y: Any, weights: Any, inputs: Any) -> Reading:
    from mobydic.regression.rows.files import File, Roles
    from mobydic.tables import open_table

    table = open_table(X) if isinstance(X, str | os.PathLike) else X
    file = File(table, Roles.of(table, y, inputs, weights))
    return Reading(file.at_its_best(), file)
