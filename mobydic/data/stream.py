"""Rows that pass through memory a piece at a time. A subclass says where they come from."""

import mmap
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import add, attrgetter, itemgetter, methodcaller
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray
from mobydic.data.columns import Columns, Schema
from mobydic.data.rows import Block, Rows, Samples, Sum
from mobydic.errors import InputError, TooLargeError
from mobydic.progress import progress
from mobydic.simplicial import Basis

PIECE_VALUES = 2**21  # enough to pay for adding a piece's sums, and to keep the threads busy
MAPPED_PIECE_VALUES = 2**22  # a slice of a memory map is no copy, so it can be larger
MOST_GATHERED = 2**26  # values (512 MB) that an option may bring into memory


class Stream(Rows):
    """Rows that are read anew for each pass.

    A subclass gives `_pieces`. One whose pieces lie in other processes also gives `_total`.
    """

    def __init__(self, like: Schema, rows: int | None = None) -> None:
        """Take the columns of `like`. Unless `rows` is given, the first pass counts them."""
        super().__init__(like)
        self._rows = rows

    @abstractmethod
    def _pieces(self) -> Iterator[Samples]:
        """Yield consecutive pieces, each with its `start`."""

    def pieces(self) -> Iterator[Samples]:
        rows = 0
        with progress("Reading the rows", self._rows, "rows") as report:
            for piece in self._pieces():
                yield piece
                rows += piece.rows
                report(piece.rows)
        if self._rows not in (None, rows):
            raise InputError(
                f"The data gave {self._rows:,} rows, and then {rows:,}. A source that is read "
                "again must give the same rows each time"
            )
        self._rows = rows

    def total(
        self, work: Callable[[Samples], Sum], combine: Callable[[Sum, Sum], Sum] = add
    ) -> Sum:
        found = self._total(partial(_if_weighted, work), partial(_if_both, combine))
        if found is None:
            raise InputError("weights are all zero")
        return found

    def _total(self, work: Callable[[Samples], Any], combine: Callable[[Any, Any], Any]) -> Any:
        """Map and reduce over all the pieces. `combine` takes None for "nothing yet"."""
        return reduce(combine, map(work, self.pieces()), None)

    @property
    def rows(self) -> int:
        if self._rows is None:
            _ = self.box  # any pass counts the rows, and this one's result will be needed too
        return self._rows or 0

    @property
    def most_rows(self) -> float:
        return np.inf if self._rows is None else self._rows

    @cached_property
    def box(self) -> FloatArray:
        return self.total(attrgetter("box"), enclosing)

    def read(self, rows: NDArray[np.intp]) -> Block:
        X, y, weights = zip(*self.total(partial(_picked, rows)), strict=True)
        if all(own is None for own in weights):
            return Block(np.concatenate(X), np.concatenate(y), None)
        filled = [np.ones(len(own)) if w is None else w for own, w in zip(y, weights, strict=True)]
        return Block(np.concatenate(X), np.concatenate(y), np.concatenate(filled))

    def check(self, basis: Basis | None = None) -> None:
        self.total(partial(_checked, basis))

    def output(self, k: int) -> Rows:
        return _OneOutput(self, k)

    def in_memory(self, option: str) -> Samples:
        most = MOST_GATHERED // (self.inputs + self.outputs)
        whole = None if (self._rows or 0) > most else gathered(self._together(), most)
        if whole is None:
            raise TooLargeError(
                f"{option} needs all the rows in memory, and there are more than the {most:,} "
                "that fit would gather. Leave it out, or pass arrays"
            )
        return whole

    def _together(self) -> Iterable[Samples]:
        """Return the pieces for a caller that keeps them all, so that they may be read at once."""
        return self.pieces()


class _OneOutput(Stream):
    """Another stream, with only one of its outputs."""

    def __init__(self, whole: Stream, k: int) -> None:
        super().__init__(whole, whole._rows)
        self._whole, self._pick = whole, methodcaller("output", k)
        self.targets = whole.targets.column(k)

    def _pieces(self) -> Iterator[Samples]:
        return map(self._pick, self._whole._pieces())

    def _total(self, work: Callable[[Samples], Any], combine: Callable[[Any, Any], Any]) -> Any:
        return self._whole._total(partial(_composed, work, self._pick), combine)

    @property
    def rows(self) -> int:
        return self._whole.rows


class Mapped(Stream):
    """Arrays in memory maps. Their pages are released after each piece, so few stay resident."""

    def __init__(self, samples: Samples, maps: list[mmap.mmap]) -> None:
        super().__init__(samples, samples.rows)
        self._samples, self._maps = samples, maps

    def _pieces(self) -> Iterator[Samples]:
        step = 1 + MAPPED_PIECE_VALUES // (self.inputs + self.outputs)
        for start in range(0, self.rows, step):
            yield self._samples.changed(itemgetter(slice(start, start + step)), start=start)
            for pages in self._maps:
                pages.madvise(mmap.MADV_DONTNEED)

    def in_memory(self, option: str) -> Samples:
        return self._samples


def enclosing(box: FloatArray, other: FloatArray) -> FloatArray:
    """Return the least box, minima over maxima, that holds both."""
    return np.array([np.minimum(box[0], other[0]), np.maximum(box[1], other[1])])


def gathered(pieces: Iterable[Samples], most_rows: int) -> Samples | None:
    """Return all the rows in memory, or None as soon as there are more than `most_rows`."""
    kept = []
    for piece in pieces:
        if (piece.start or 0) + piece.rows > most_rows:
            return None
        kept.append(piece.copied())
    return replace(concatenated(kept), start=None)


def coalesced(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Join small blocks into pieces of at least `PIECE_VALUES` numbers, but for the last."""
    waiting: list[Samples] = []
    values = 0
    for block in blocks:
        values += block.rows * (block.inputs + block.outputs)
        if values < PIECE_VALUES:
            waiting.append(block.copied())
            continue
        piece, waiting, values = concatenated([*waiting, block]), [], 0
        yield piece
    if waiting:
        yield concatenated(waiting)


def concatenated(pieces: Sequence[Samples]) -> Samples:
    """Return consecutive pieces as one."""
    first = pieces[0]
    if len(pieces) == 1:
        return first
    *parts, targets = (
        same[0].holding(np.concatenate([own.values for own in same]))
        for same in zip(*((*piece.parts, piece.targets) for piece in pieces), strict=True)
    )
    weights = None
    if any(piece.weights for piece in pieces):
        each = [own.weights.values if own.weights else np.ones((own.rows, 1)) for own in pieces]
        weights = Columns(np.concatenate(each), "weights")
    numbered = [piece.lines for piece in pieces if piece.lines is not None]
    lines = np.concatenate(numbered) if len(numbered) == len(pieces) else None
    return Samples(tuple(parts), targets, weights, first.start, lines, files=first.files)


# These are functions of the module, and not closures, so that Dask can send them to its workers.


def _if_weighted(work: Callable[[Samples], Sum], piece: Samples) -> Sum | None:
    return work(piece) if piece.has_weight else None


def _if_both(combine: Callable[[Sum, Sum], Sum], left: Sum | None, right: Sum | None) -> Sum | None:
    if left is None:
        return right
    return left if right is None else combine(left, right)


def _composed(outer: Callable[[Any], Any], inner: Callable[[Samples], Any], piece: Samples) -> Any:
    return outer(inner(piece))


def _picked(rows: NDArray[np.intp], piece: Samples) -> list[Block]:
    start = piece.start or 0
    first, last = np.searchsorted(rows, [start, start + piece.rows])
    return [piece.read(rows[first:last] - start)]


def _checked(basis: Basis | None, piece: Samples) -> int:
    piece.check(basis)
    return piece.rows
