"""The recordings as one path through the signals' space, and the rows in which it repeats itself.

A test that follows one trajectory several times holds less than its rows suggest. Cross-validation
must hold a block out together with its repeats, or else a sensor is scored on what it memorised.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import fft

from mobydic.arguments import FloatArray, IntArray
from mobydic.control.sensors.signals import Signals, interpolated, standardised

PARTS = 3  # of the path, which are held out in turn to assess the chosen sensor
DOMINANT_SHARE = 0.7  # of all the rows: a longer piece is cut into parts, a shorter one stays whole

MATCHED_ROWS = 2**13  # longer data are averaged down to this many, which bounds the cost
BLOCKS = 8  # into which the rows are cut, to look for each one again
SHORTEST_BLOCK = 16  # rows: shorter ones match by chance
MATCH_DISTANCE = 0.2  # the most RMS distance of a repeat, over the block's standard deviation
AT_REST = 0.1  # of the whole standard deviation: a block that moves less would match any rest
REPEATED_SHARE = 0.25  # of the rows: fewer repeats do little harm, and are ignored


@dataclass(frozen=True, eq=False)
class RecordedPath:
    """The recordings as pieces with no gap in u or y. Their rows are numbered one after another."""

    pieces: list[FloatArray]
    """Each is rows x signals."""
    signals: Signals
    recording_length: float
    """The rows of a typical recording: the mean length, weighted by length."""

    @classmethod
    def of(cls, recordings: Sequence[FloatArray], signals: Signals) -> Self:
        """Split the recordings at the gaps in u and y. A gap in z does not stop a free run."""
        pieces, lengths = [], [len(values) for values in recordings]
        for values in recordings:
            whole = ~np.isnan(values[:, : signals.measured]).any(axis=1)
            edges = np.flatnonzero(np.diff(whole, prepend=False, append=False))
            pieces += [values[start:stop] for start, stop in edges.reshape(-1, 2)]
        return cls(pieces, signals, float(np.average(lengths, weights=lengths)))

    @cached_property
    def lengths(self) -> IntArray:
        """The number of rows in each piece."""
        return np.array([len(piece) for piece in self.pieces], np.int64)

    @cached_property
    def places(self) -> IntArray:
        """How far along the path each row lies. Rows that repeat one another share a place."""
        return path_places(interpolated(np.vstack(self.pieces)), self.signals.measured)

    @cached_property
    def distinct_rows(self) -> int:
        """The number of places."""
        return int(self.places.max()) + 1

    @property
    def repeats(self) -> bool:
        """Whether much of the data follows a path that they have taken before."""
        return self.distinct_rows < len(self.places)

    @property
    def longest_part(self) -> int:
        """The most rows of one piece that lie in one part."""
        longest = int(self.lengths.max())
        return -(-longest // PARTS) if longest > DOMINANT_SHARE * self.lengths.sum() else longest

    @cached_property
    def parts(self) -> IntArray:
        """The part in which each row lies. Unless one piece dominates, each goes by its middle."""
        places = self.places
        if not self.repeats and self.longest_part == self.lengths.max():
            places = np.repeat(np.cumsum(self.lengths) - self.lengths // 2 - 1, self.lengths)
        return np.asarray(PARTS * places // self.distinct_rows)


def path_places(values: FloatArray, measured: int) -> IntArray:
    """Number the rows along their path, so that a row has the number of the one that it repeats.

    A block of rows is repeated where either u and y, or z, take the same values again. The
    repeats need not be periodic, nor lie in one recording. `values` is rows x signals with no
    gaps, and its first `measured` columns are u and y.
    """
    rows, step = np.arange(len(values)), -(-len(values) // MATCHED_ROWS)
    means = np.add.reduceat(values, rows[::step]) / np.diff(rows[::step], append=len(rows))[:, None]
    firsts = _first_rows(np.hsplit(standardised(means), [measured]))
    if np.mean(firsts < np.arange(len(firsts))) < REPEATED_SHARE:
        return rows
    return np.asarray(step * np.unique(firsts, return_inverse=True)[1][rows // step] + rows % step)


def _first_rows(groups: Sequence[FloatArray]) -> IntArray:
    """Return the earliest row that each row repeats, in any of the groups of signals."""
    rows, length = np.arange(len(groups[0])), len(groups[0]) // BLOCKS
    firsts = rows.copy()
    if length < SHORTEST_BLOCK:
        return firsts
    for start in range(0, len(rows) - 2 * length + 1, length):
        for order in (rows[::-1][start:], rows[start:]):  # search backward, then forward in time
            lags = (_first_repeat(group[order], length) for group in groups)
            if lag := next(filter(None, lags), None):
                earlier, later = np.sort([order[:length], order[lag : lag + length]], axis=0)
                firsts[later] = earlier
    while (firsts != firsts[firsts]).any():  # a repeat of a repeat points to the original
        firsts = firsts[firsts]
    return firsts


def _first_repeat(values: FloatArray, length: int) -> int | None:
    """Return the least lag at which the first `length` rows come again, after the path left them.

    The squared distance from the block b to the window w at each lag is |w|^2 - 2 w.b + |b|^2.
    Running sums give |w|^2, and a correlation by FFT gives w.b for all lags at once.
    """
    block = values[:length]
    variation = length * block.var(axis=0).sum()
    if variation <= AT_REST**2 * block.size:
        return None
    energies = np.append(0.0, np.cumsum(np.square(values).sum(axis=1)))
    size = fft.next_fast_len(len(values), real=True)  # scipy.signal takes too long to import
    spectrum = fft.rfft(values, size, axis=0) * fft.rfft(block, size, axis=0).conj()
    products = fft.irfft(spectrum.sum(axis=1), size)[: len(values) - length + 1]
    squares = energies[length:] - energies[:-length] - 2 * products + energies[length]
    distances = squares / variation
    has_left = np.maximum.accumulate(distances) > 1
    if not (near := has_left & (distances < MATCH_DISTANCE**2)).any():
        return None
    first = int(near.argmax())  # take the best of the first run of matching lags
    width = int(np.append(near[first:], False).argmin())
    return first + int(distances[first : first + width].argmin())
