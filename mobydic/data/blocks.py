"""Rows that come in blocks: tuples, data frames or single rows, from an iterable or a function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from mobydic.data.columns import Schema, by_role, names_columns
from mobydic.data.rows import Examine, Samples
from mobydic.data.running_sums import RowSums
from mobydic.data.stream import Stream, coalesced
from mobydic.errors import InputError
from mobydic.simplicial import Basis
from mobydic.simplicial.points import by_name, in_order_of, is_dask_frame, named_row

BlockReader = Callable[[Any, int, Schema | None], Samples | None]
"""Takes a block as the user gave it, the index of its first row, and the columns of earlier blocks.

Returns its rows, or None if it has none.
"""


class Blocks(Stream):
    """Blocks that `start` gives anew for each pass.

    The first block is read at once, to learn the columns. The first pass then goes on from there.
    """

    def __init__(self, start: Callable[[], Iterable[Any]], reader: BlockReader) -> None:
        self._start, self._reader = start, reader
        blocks = self._blocks(None)
        if (first := next(blocks, None)) is None:
            raise InputError("The blocks hold no rows. An iterator can be used only once")
        super().__init__(first)
        self._begun: Iterator[Samples] | None = chain([first], blocks)

    def _pieces(self) -> Iterator[Samples]:
        blocks, self._begun = self._begun or self._blocks(self), None
        return coalesced(blocks)

    def _blocks(self, like: Schema | None) -> Iterator[Samples]:
        rows = 0
        for block in self._start():
            if (samples := self._reader(block, rows, like)) is not None:
                yield samples
                like, rows = self, rows + samples.rows


class OneShot(Schema):
    """Blocks from an iterator, which allows a single pass. A fit works from that pass's sums."""

    def __init__(self, blocks: Blocks) -> None:
        super().__init__(blocks)
        self._blocks = blocks

    def pieces(self) -> Iterator[Samples]:
        """Use the iterator up, a piece at a time."""
        return self._blocks.pieces()

    def summed(self, basis: Basis, *, searches: bool, examine: Examine | None = None) -> RowSums:
        """Use the iterator up, and return its sums. The arguments are those of `RowSums`."""
        sums = RowSums(self, basis, searches=searches, examine=examine)
        for piece in self.pieces():
            sums = sums.after(piece)
        return sums


def from_blocks(X: Any, y: Any, weights: Any, inputs: Any, names: Any) -> Blocks | OneShot:
    """Return the rows of an X that gives blocks. The arguments are those of `as_rows`.

    Without y, each block is (X, y) or (X, y, weights). If y names columns, each block is a data
    frame. Otherwise y and any weights give blocks of their own, in step with those of X.
    """
    if y is not None and not names_columns(y):
        given = [X, y] if weights is None else [X, y, weights]
        if not all(map(gives_blocks, given)):
            raise InputError(
                "X gives blocks, so y must be in them, as (X, y) or (X, y, weights). Or let y and "
                "any weights give blocks too"
            )
        start, y, weights = partial(_side_by_side, given), None, None
    elif weights is not None and not isinstance(weights, str):
        raise InputError("With blocks, each brings its own weights, as (X, y, weights)")
    else:
        given, start = [X], partial(_started, X)
    blocks = Blocks(start, partial(_read_block, y, weights, inputs, names))
    return OneShot(blocks) if any(isinstance(own, Iterator) for own in given) else blocks


def block_samples(
    block: Sequence[Any], inputs: Any, names: Any, start: int, like: Schema | None
) -> Samples | None:
    """Return the rows of one block (X, y, weights), or None if it has none.

    `start` is the index of its first row. Its columns are put in the order of `like`, the earlier
    blocks. With none of those, `inputs` and `names` pick them as in `as_rows`.
    """
    X, y, weights = block
    if is_dask_frame(X):
        raise InputError("A block is a Dask data frame. Join the blocks with Dask's concat")
    if _is_empty(X) and (names_columns(y) or _is_empty(y)):
        return None
    X, y, weights = by_role(X, y, weights, inputs)
    if _is_one_row(X, y, like):
        X, y = _as_row(X), _as_row(y) if np.ndim(y) else y
    if like is None:
        X = by_name(X, names, "X")
    else:
        X, y = in_order_of(X, like.parts[0].labels, "X"), in_order_of(y, like.targets.labels, "y")
    samples = Samples.of(X, y, weights, start)
    if like is not None:
        for own, before in ((samples.parts[0], like.parts[0]), (samples.targets, like.targets)):
            if own.width != before.width:
                raise InputError(
                    f"{own.name} has {own.width} columns from row {start} on, but {before.width} "
                    "before"
                )
    return samples


def gives_blocks(value: Any) -> bool:
    """Tell a list, iterator or function of blocks from a list of numbers."""
    if isinstance(value, list | tuple):
        return bool(value) and hasattr(value[0], "__len__")
    return callable(value) or isinstance(value, Iterator)


def _started(blocks: Any) -> Iterable[Any]:
    return blocks() if callable(blocks) else blocks


def _side_by_side(given: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
    for count, block in enumerate(zip_longest(*map(_started, given))):
        if any(own is None for own in block):
            raise InputError(f"X, y and any weights need as many blocks, but one has only {count}")
        yield block


def _read_block(
    y: Any, weights: Any, inputs: Any, names: Any, block: Any, start: int, like: Schema | None
) -> Samples | None:
    """A `BlockReader`, once the first four arguments are bound. y is None or names columns."""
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


def _is_one_row(X: Any, y: Any, like: Schema | None) -> bool:
    """Tell whether a vector X is one row, and not the single input of several rows.

    It is if y is one number, or if earlier blocks had several inputs.
    """
    if len(getattr(X, "shape", ()) or np.shape(X)) != 1:
        return False
    return np.isscalar(y) or getattr(y, "shape", None) == () or bool(like and like.inputs > 1)


def _as_row(values: Any) -> Any:
    row = named_row(values, range(len(values)))
    return np.asarray(values)[None] if row is None else row
