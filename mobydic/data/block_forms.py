"""The forms in which blocks of rows come: tuples, data frames, single rows, or side by side."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from mobydic.data.blocks import Blocks, OneShot
from mobydic.data.frames import by_role, names_columns, training_samples
from mobydic.data.samples import Samples
from mobydic.data.source import Source
from mobydic.errors import InputError
from mobydic.simplicial.points import as_before, by_name, column_names, named_row


def are_blocks(X: Any, y: Any) -> bool:
    """Tell a collection, iterator or function of blocks from one array or data frame."""
    if hasattr(X, "shape") or column_names(X) is not None or isinstance(X, Mapping):
        return False
    is_listed = isinstance(X, list | tuple) and bool(X)
    if y is not None and not names_columns(y):
        return len(getattr(X[0], "shape", ())) == 2 if is_listed else _gives_blocks(X)
    if is_listed and y is None:  # a table of numbers, with y forgotten
        return not isinstance(X[0], list | tuple) or any(hasattr(x, "__len__") for x in X[0])
    return callable(X) or isinstance(X, Iterable)


def from_blocks(X: Any, y: Any, weights: Any, inputs: Any, names: Any) -> Source:
    """Return the source of blocks that hold their y, name it, or have it beside them."""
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
    if like is None:
        X = by_name(X, names, "X")
    else:
        X, y = as_before(X, like.parts[0].labels, "X"), as_before(y, like.targets.labels, "y")
    samples = training_samples(X, y, weights, start)
    if like is not None:
        for own, before in ((samples.parts[0], like.parts[0]), (samples.targets, like.targets)):
            if own.width != before.width:
                raise InputError(
                    f"{own.name} has {own.width} columns from row {start} on, but {before.width} "
                    "before"
                )
    return samples


def _gives_blocks(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and hasattr(value[0], "__len__")
    return callable(value) or isinstance(value, Iterator)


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
