"""Find the rows of a recording that follow a path which it has taken before."""

from collections.abc import Sequence

import numpy as np
from scipy import fft

from mobydic.arguments import FloatArray, IntArray

MATCHED_ROWS = 2**13  # longer data are averaged down to this many
BLOCKS = 8  # into which the rows are cut, to look for each one again
SHORTEST_BLOCK = 16  # rows: shorter ones match by chance
ALIKE = 0.2  # the RMS distance of a repeat, against the block's standard deviation
STILL = 0.1  # of the whole standard deviation: a block that moves less is no path
REPEATED = 0.25  # the least share of rows that makes a recording repetitive


def path_places(values: FloatArray, measured: int) -> IntArray:
    """Number the rows along their path, so that a row has the number of the one that it repeats.

    A block of rows is repeated where either u and y, or z, take the same course again. The
    repeats need not be periodic, nor lie in one recording. `values` has no gaps.
    """
    rows, step = np.arange(len(values)), -(-len(values) // MATCHED_ROWS)
    means = np.add.reduceat(values, rows[::step]) / np.diff(rows[::step], append=len(rows))[:, None]
    firsts = _first_rows(np.hsplit(_standardised(means), [measured]))
    if np.mean(firsts < np.arange(len(firsts))) < REPEATED:
        return rows
    return np.asarray(step * np.unique(firsts, return_inverse=True)[1][rows // step] + rows % step)


def _first_rows(groups: Sequence[FloatArray]) -> IntArray:
    """Return the earliest row that each row repeats, in any of the groups of signals."""
    rows, length = np.arange(len(groups[0])), len(groups[0]) // BLOCKS
    firsts = rows.copy()
    if length < SHORTEST_BLOCK:
        return firsts
    for start in range(0, len(rows) - 2 * length + 1, length):
        for order in (rows[::-1][start:], rows[start:]):  # the last rows can only look back
            lags = (_first_repeat(group[order], length) for group in groups)
            if lag := next(filter(None, lags), None):
                earlier, later = np.sort([order[:length], order[lag : lag + length]], axis=0)
                firsts[later] = earlier
    while (firsts != firsts[firsts]).any():
        firsts = firsts[firsts]
    return firsts


def _first_repeat(values: FloatArray, length: int) -> int | None:
    """Return the least lag at which the first rows come again, after the path has left them."""
    block = values[:length]
    variation = length * block.var(axis=0).sum()
    if variation <= STILL**2 * block.size:
        return None
    energies = np.append(0.0, np.cumsum(np.square(values).sum(axis=1)))
    size = fft.next_fast_len(len(values), real=True)  # scipy.signal takes too long to import
    spectrum = fft.rfft(values, size, axis=0) * fft.rfft(block, size, axis=0).conj()
    products = fft.irfft(spectrum.sum(axis=1), size)[: len(values) - length + 1]
    squares = energies[length:] - energies[:-length] - 2 * products + energies[length]
    distances = squares / variation
    has_left = np.maximum.accumulate(distances) > 1
    if not (near := has_left & (distances < ALIKE**2)).any():
        return None
    first = int(near.argmax())
    width = int(np.append(near[first:], False).argmin())
    return first + int(distances[first : first + width].argmin())


def _standardised(values: FloatArray) -> FloatArray:
    spread = np.where(np.ptp(values, axis=0), values.std(axis=0), 1)
    return np.asarray((values - values.mean(axis=0)) / spread)
