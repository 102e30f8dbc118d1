"""From the forms in which `fit` takes its rows to a source."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from mobydic.arguments import is_sequence
from mobydic.errors import InputError
from mobydic.regression.samples import Samples
from mobydic.regression.source import Source
from mobydic.regression.sources.blocks import Blocks, OneShot
from mobydic.regression.sources.mapped import released
from mobydic.regression.tables import by_role, columns_of, names_columns, training_samples
from mobydic.simplicial.points import by_name, column_names, is_lazy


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
    if _are_blocks(X, y):
        if weights is not None and not isinstance(weights, str):
            raise InputError("With blocks, each brings its own weights, as (X, y, weights)")
        reader = partial(_listed_block, y, weights, inputs, names)
        kind = OneShot if isinstance(X, Iterator) else Blocks
        return Reading(kind(X if callable(X) else partial(iter, X), reader))
    if y is None:
        raise InputError("y is missing. Only an iterable of blocks (X, y) can do without it")
    X, y, weights = by_role(X, y, weights, inputs)
    X = by_name(X, names, "X")
    if is_lazy(X) or is_lazy(y) or is_lazy(weights):
        from mobydic.regression.sources.lazy import Given, Lazy

        weighing = None if weights is None else Given(weights, "weights")
        return Reading(Lazy([Given(X, "X")], Given(y, "y"), weighing))
    return Reading(released(training_samples(X, y, weights)))


def held_out_rows(test: Any, training: Source) -> Reading:
    """Return the test rows, with their columns in the order of the training rows."""
    inputs, targets = training.parts[0].labels, training.targets.labels
    if _is_table(test):
        if inputs is None or targets is None:
            raise InputError("test is a table, so the training rows' columns must have names")
        reading = _from_table(test, list(targets), None, inputs)
        reading.source.check()
        return reading
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test must be a pair: the test rows' X and y. Or a path, or a table")
    X, y = by_name(test[0], inputs, "The test X"), by_name(test[1], targets, "The test y")
    source: Source
    if is_lazy(X) or is_lazy(y):
        from mobydic.regression.sources.lazy import Given, Lazy

        source = Lazy([Given(X, "The test X")], Given(y, "The test y"))
    else:
        source = Samples((columns_of(X, "The test X"),), columns_of(y, "The test y"))
    source.require_like(training)
    source.check()
    return Reading(source)


def block_samples(X: Any, y: Any, weights: Any, start: int, like: Source | None) -> Samples | None:
    """Return a block with its columns in the order of the rows before it, or None if empty."""
    if all(is_sequence(own) and not len(own) for own in (X, y)):
        return None
    if like is None:
        return training_samples(X, y, weights, start)
    X, y = by_name(X, like.parts[0].labels, "X"), by_name(y, like.targets.labels, "y")
    samples = training_samples(X, y, weights, start)
    for own, before in ((samples.parts[0], like.parts[0]), (samples.targets, like.targets)):
        if own.width != before.width:
            raise InputError(
                f"{own.name} has {own.width} columns from row {start} on, but {before.width} before"
            )
    return samples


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
    X, targets, row_weights = by_role(given[0], given[1], given[2], inputs)
    return block_samples(by_name(X, names, "X"), targets, row_weights, start, like)


def _are_blocks(X: Any, y: Any) -> bool:
    if y is not None and not names_columns(y):
        if callable(X) or isinstance(X, Iterator):
            raise InputError("X gives blocks, so y must be in them: let each block be (X, y)")
        return False
    if hasattr(X, "shape") or column_names(X) is not None or isinstance(X, Mapping):
        return False
    if isinstance(X, list | tuple) and X and y is None:  # a table of numbers, with y forgotten
        return not isinstance(X[0], list | tuple) or any(hasattr(x, "__len__") for x in X[0])
    return callable(X) or isinstance(X, Iterable)


def _is_table(X: Any) -> bool:
    return isinstance(X, str | os.PathLike) or (hasattr(X, "blocks") and hasattr(X, "names"))


def _from_table(X: Any, y: Any, weights: Any, inputs: Any) -> Reading:
    from mobydic.regression.sources.files import File, Roles
    from mobydic.tables import open_table

    table = open_table(X) if isinstance(X, str | os.PathLike) else X
    file = File(table, Roles.of(table, y, inputs, weights))
    return Reading(file.at_its_best(), file)
