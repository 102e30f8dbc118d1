"""From the forms in which `fit` takes its rows to a source."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from mobydic.errors import InputError
from mobydic.regression.rows.blocks import Blocks, OneShot
from mobydic.regression.rows.frames import by_role, names_columns, training_samples
from mobydic.regression.rows.mapped import released
from mobydic.regression.rows.samples import Samples
from mobydic.regression.rows.source import Source
from mobydic.simplicial.points import by_name, column_names, is_lazy, named_row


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
    if _are_blocks(X, y):
        return Reading(_from_blocks(X, y, weights, inputs, names))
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
    X, y = by_name(X, inputs, "The test X"), by_name(y, targets, "The test y")
    source = _from_arrays(X, y, None, "The test ")
    source.require_like(training)
    source.check()
    return Reading(source)


def is_one_block(X: Any, y: Any) -> bool:
    """Tell rows in memory from a file, from several blocks and from Dask's."""
    return not (y is None or is_lazy(X) or is_lazy(y) or _is_table(X) or _are_blocks(X, y))


def block_samples(
    block: Sequence[Any], inputs: Any, names: Any, start: int, like: Source | None
) -> Samples | None:
    """Return (X, y, weights) with its columns in the order of the rows before, or None if empty."""
    X, y, weights = block
    if _is_empty(X) and (names_columns(y) or _is_empty(y)):
        return None
    X, y, weights = by_role(X, y, weights, inputs)
    if _is_one_row(X, y, like):
        X, y = _as_row(X), _as_row(y) if np.ndim(y) else y
    X = by_name(X, like.parts[0].labels if like else names, "X")
    y = by_name(y, like.targets.labels if like else None, "y")
    samples = training_samples(X, y, weights, start)
    if like is not None:
        for own, before in ((samples.parts[0], like.parts[0]), (samples.targets, like.targets)):
            if own.width != before.width:
                raise InputError(
                    f"{own.name} has {own.width} columns from row {start} on, but {before.width} "
                    "before"
                )
    return samples


def _is_empty(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not value
    return getattr(value, "shape", ())[:1] == (0,)


def _is_one_row(X: Any, y: Any, like: Source | None) -> bool:
    """A vector is otherwise the one input of several rows."""
    if len(getattr(X, "shape", ()) or np.shape(X)) != 1:
        return False
    return np.isscalar(y) or getattr(y, "shape", None) == () or bool(like and like.inputs > 1)


def _as_row(values: Any) -> Any:
    row = named_row(values, range(len(values)))
    return np.asarray(values)[None] if row is None else row


def _from_arrays(X: Any, y: Any, weights: Any, prefix: str = "") -> Source:
    if is_lazy(X) or is_lazy(y) or is_lazy(weights):
        from mobydic.regression.rows.lazy import Given, Lazy

        weighing = None if weights is None else Given(weights, "weights")
        return Lazy([Given(X, f"{prefix}X")], Given(y, f"{prefix}y"), weighing)
    return released(training_samples(X, y, weights, prefix=prefix))


def _from_blocks(X: Any, y: Any, weights: Any, inputs: Any, names: Any) -> Source:
    given = [X]
    if y is not None and not names_columns(y):
        given, y, weights = [X, y] if weights is None else [X, y, weights], None, None
        if not all(map(_gives_blocks, given)):
            raise InputError(
                "X gives blocks, so y must be in them, as (X, y) or (X, y, weights). Or let y and "
                "any weights give blocks too"
            )
    elif weights is not None and not isinstance(weights, str):
        raise InputError("With blocks, each brings its own weights, as (X, y, weights)")
    kind = OneShot if any(isinstance(own, Iterator) for own in given) else Blocks
    start = partial(_side_by_side, given) if given[1:] else partial(_started, X)
    return kind(start, partial(_listed_block, y, weights, inputs, names))


def _started(blocks: Any) -> Iterable[Any]:
    return blocks() if callable(blocks) else blocks


def _side_by_side(given: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
    for count, block in enumerate(zip_longest(*map(_started, given))):
        if any(own is None for own in block):
            raise InputError(f"X, y and any weights need as many blocks, but one has only {count}")
        yield block


def _listed_block(
    y: Any, weights: Any, inputs: Any, names: Any, block: Any, start: int, like: Source | None
) -> Samples | None:
    if y is not None:
        given = [block, y, weights]
    elif isinstance(block, tuple | list) and len(block) in (2, 3):
        if len(block) == 3 and weights is not None:
            raise InputError("weights is given twice: as an option, and in the blocks")
        given = [*block, weights][:3]
    else:
        raise InputError(
            "Without y, X must give blocks (X, y) or (X, y, weights), but it gave a "
            f"{type(block).__name__}. For blocks that are data frames, y names the target"
        )
    if type(given[0]).__module__ == "dask.delayed":
        raise InputError("A block is delayed. Join the blocks with Dask's from_delayed")
    return block_samples(given, inputs, names, start, like)


def _are_blocks(X: Any, y: Any) -> bool:
    if hasattr(X, "shape") or column_names(X) is not None or isinstance(X, Mapping):
        return False
    is_listed = isinstance(X, list | tuple) and bool(X)
    if y is not None and not names_columns(y):
        return len(getattr(X[0], "shape", ())) == 2 if is_listed else _gives_blocks(X)
    if is_listed and y is None:  # a table of numbers, with y forgotten
        return not isinstance(X[0], list | tuple) or any(hasattr(x, "__len__") for x in X[0])
    return callable(X) or isinstance(X, Iterable)


def _gives_blocks(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and hasattr(value[0], "__len__")
    return callable(value) or isinstance(value, Iterator)


def _is_table(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) or (hasattr(X, "blocks") and hasattr(X, "names"))


def _from_table(X: Any, y: Any, weights: Any, inputs: Any) -> Reading:
    from mobydic.regression.rows.files import File, Roles
    from mobydic.tables import open_table

    table = open_table(X) if isinstance(X, str | os.PathLike) else X
    file = File(table, Roles.of(table, y, inputs, weights))
    return Reading(file.at_its_best(), file)
