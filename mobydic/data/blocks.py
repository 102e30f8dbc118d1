"""Rows from an iterable of blocks, or from a function that starts one."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from mobydic.data.samples import Samples
from mobydic.data.source import Examine, Source
from mobydic.data.stream import Stream, coalesced
from mobydic.data.summed import ReadOnce, Summed
from mobydic.errors import InputError
from mobydic.simplicial import Basis

Reader = Callable[[Any, int, Source | None], Samples | None]
"""From a block, the index of its first row and the rows before, to its own. None if it is empty."""


class Blocks(Stream):
    """Blocks that `start` gives anew for each pass."""

    def __init__(self, start: Callable[[], Iterable[Any]], reader: Reader) -> None:
        self._start, self._reader = start, reader
        blocks = self._blocks(None)
        if (first := next(blocks, None)) is None:
            raise InputError("The blocks hold no rows. An iterator can be used only once")
        super().__init__(first)
        self._begun: Iterator[Samples] | None = chain([first], blocks)

    def _pieces(self) -> Iterator[Samples]:
        blocks, self._begun = self._begun or self._blocks(self), None
        return coalesced(blocks)

    def _blocks(self, like: Source | None) -> Iterator[Samples]:
        rows = 0
        for block in self._start():
            if (samples := self._reader(block, rows, like)) is not None:
                yield samples
                like, rows = self, rows + samples.rows


class OneShot(Blocks, ReadOnce):
    """Blocks from an iterator. Its one pass goes into sums, and the fit works from those."""

    def on(self, basis: Basis, *, searches: bool, examine: Examine | None = None) -> Summed:
        summed = Summed(self, basis, searches=searches, examine=examine)
        for piece in self.pieces():
            summed = summed.after(piece)
        return summed
