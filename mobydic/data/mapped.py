"""Rows in memory maps, whose pages are handed back once they have been read."""

import mmap
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from numpy.typing import NDArray

from mobydic.data.samples import Samples
from mobydic.data.source import Source
from mobydic.data.stream import PIECE_VALUES, Stream


class Mapped(Stream):
    """Arrays like any others, but a pass leaves only one piece of them resident."""

    def __init__(self, samples: Samples, maps: list[mmap.mmap]) -> None:
        super().__init__(samples, samples.rows)
        self._samples, self._maps = samples, maps

    def _pieces(self) -> Iterator[Samples]:
        step = 1 + 2 * PIECE_VALUES // (self.inputs + self.outputs)
        for start in range(0, self.rows, step):
            yield self._samples.changed(itemgetter(slice(start, start + step)), start=start)
            for pages in self._maps:
                pages.madvise(mmap.MADV_DONTNEED)

    def in_memory(self, option: str) -> Samples:
        return self._samples


def released(samples: Samples) -> Source:
    """Return the rows as `Mapped`, if they are many and lie in maps whose pages can be dropped."""
    if samples.rows * (samples.inputs + samples.outputs) <= 8 * PIECE_VALUES:
        return samples
    columns = (*samples.parts, samples.targets, samples.weights or samples.targets)
    maps = [pages for own in columns if (pages := _shared_map(own.values)) is not None]
    return Mapped(samples, maps) if maps and hasattr(mmap, "MADV_DONTNEED") else samples


def _shared_map(array: NDArray[Any]) -> mmap.mmap | None:
    """Dropping the pages of a copy-on-write map would lose its changes, so the mode must show."""
    while (base := getattr(array, "base", None)) is not None:
        if isinstance(base, mmap.mmap):
            return base if getattr(array, "mode", None) in ("r", "r+", "w+") else None
        array = base
    return None
