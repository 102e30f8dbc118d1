"""The training data as stretches to run freely over, and the blocks of them that are held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.control.sensors import kernels
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.repeats import path_places
from mobydic.control.sensors.signals import Signals
from mobydic.errors import InputError

SHORTEST, LONGEST = 256, 2048  # steps of a stretch, where the recording is long enough
SETTLING = 4  # after a cold start, one part in this many of a stretch is not scored
FOLDS = 4
ROWS_TO_TRAIN = 33_000  # over all the folds
PARTS = 3  # of the path, which are held out in turn to assess the chosen sensor
DOMINANT = 0.7  # of all the rows: a piece with more is cut into parts, and others are kept whole


@dataclass(frozen=True, eq=False)
class Path:
    """The recordings as unbroken pieces, whose rows are numbered through."""

    pieces: list[FloatArray]
    signals: Signals
    recording_length: float
    """That of the recording in which a typical row lies."""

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
        return path_places(_bridged(np.vstack(self.pieces)), self.signals.measured)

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
        """The rows that one sensor of the assessment can run over without having seen them."""
        longest = int(self.lengths.max())
        return -(-longest // PARTS) if longest > DOMINANT * self.lengths.sum() else longest

    @cached_property
    def parts(self) -> IntArray:
        """The part of the path in which each row lies: whole pieces, if there are enough."""
        places = self.places
        if not self.repeats and self.longest_part == self.lengths.max():
            places = np.repeat(np.cumsum(self.lengths) - self.lengths // 2 - 1, self.lengths)
        return np.asarray(PARTS * places // self.distinct_rows)


@dataclass(frozen=True, eq=False)
class Course:
    """Stretches one after another. Each has some rows to start from, and then its steps."""

    values: FloatArray
    """A column a signal. Only those of z have gaps."""
    bridged: FloatArray
    """The same, with straight lines across the gaps."""
    blank: FloatArray
    """The same, with z known only in the rows to start from."""
    steps: tuple[slice, ...]
    scored: BoolArray
    path: Path
    rows: IntArray
    """Each row's number in the path."""

    @classmethod
    def of(
        cls,
        path: Path,
        depth: int,
        most_rows: int,
        cold: FloatArray | None,
        length: int | None = None,
    ) -> Self:
        """Cut unbroken pieces into stretches. They start from true values, or else from `cold`."""
        measured, firsts = path.signals.measured, np.cumsum(path.lengths) - path.lengths
        length = length or int(np.clip(min(path.lengths.sum(), most_rows) // 16, SHORTEST, LONGEST))
        cuts = [
            (piece[own], first + own)
            for piece, first in zip(path.pieces, firsts, strict=True)
            for own in _cut(piece, measured, depth, length)
        ]
        if not cuts:
            raise InputError(
                f"Lags of up to {depth} need {depth + 1} samples in a row with no gap in u or y, "
                "and a value of z in the last, but the recordings have none"
            )
        if (rows := sum(len(stretch) for stretch, _ in cuts)) > most_rows:
            count = max(len(cuts) * most_rows // rows, 1)
            cuts = [cuts[round(k)] for k in np.linspace(0, len(cuts) - 1, count)]
        stretches, numbers = zip(*cuts, strict=True)
        values = np.vstack(stretches)
        bridged = np.vstack([_bridged(stretch) for stretch in stretches])
        blank, scored, steps = bridged.copy(), np.zeros(len(values), bool), []
        for start, stop in pairwise(np.cumsum([0, *map(len, stretches)]).tolist()):
            first, z = start + depth, blank[start:stop, measured:]
            if cold is not None:
                z[:depth] = cold
            z[depth:] = np.nan
            scored[first + (0 if cold is None else (stop - first) // SETTLING) : stop] = True
            steps.append(slice(first, stop))
        scored &= ~np.isnan(values).any(axis=1)
        return cls(values, bridged, blank, tuple(steps), scored, path, np.concatenate(numbers))

    @property
    def measured(self) -> int:
        """The number of signals in u and y."""
        return self.path.signals.measured

    @property
    def targets(self) -> FloatArray:
        """The true z."""
        return self.values[:, self.measured :]

    def run(self, model: Recurrence) -> FloatArray:
        """Return the signals with the model's estimates in place of z."""
        history = self.blank.copy()
        kernels.run_free()(*model.arrays, history, self.steps[0].start, len(history))
        return history

    def estimates(self, model: Recurrence) -> FloatArray:
        """Return the model's estimates alone."""
        return self.run(model)[:, self.measured :]

    def squares(self, history: FloatArray, rows: BoolArray) -> FloatArray:
        """Return the sum of each estimate's squared errors over some of the scored rows."""
        errors = (history[:, self.measured :] - self.targets)[rows]
        return np.asarray(np.einsum("ij,ij->j", errors, errors))

    def folds(self) -> list[BoolArray]:
        """Return the rows that each fold holds out. Plenty of rows need fewer folds."""
        count = int(self.scored.sum())
        if self.path.repeats:  # a block goes with all its repeats, or else it would be trained on
            block = 2 * FOLDS * self.path.places[self.rows] // self.path.distinct_rows
        elif len(self.steps) >= 3 * FOLDS:  # whole stretches, so a slow signal cannot be memorised
            block = np.searchsorted(
                [span.start for span in self.steps], np.arange(len(self.values)), "right"
            )
        else:
            block = (np.cumsum(self.scored) - 1) // -(-count // (2 * FOLDS))
        wanted = (2, 0, 1, 3)[: int(np.clip(ROWS_TO_TRAIN // count, 1, FOLDS))]
        folds = [self.scored & (block % FOLDS == k) for k in wanted]
        return [rows for rows in folds if rows.any()]


def _cut(piece: FloatArray, measured: int, depth: int, length: int) -> Iterator[IntArray]:
    """Yield the rows of each stretch."""
    steps = len(piece) - depth
    if steps < 1:
        return
    for start, stop in pairwise(np.linspace(0, steps, max(round(steps / length), 1) + 1)):
        stretch = np.arange(round(start), round(stop) + depth)
        known = np.isfinite(piece[stretch, measured:].sum(axis=1))
        if known[depth:].any():
            # Start from a full set of true values, unless waiting for one would waste the rest.
            whole = sliding_window_view(known[:-1], depth).all(axis=1).argmax()
            yield stretch[whole if 2 * known[whole + depth :].sum() >= known.sum() else 0 :]


def _bridged(stretch: FloatArray) -> FloatArray:
    times, filled = np.arange(len(stretch)), stretch.copy()
    for column in filled.T:
        if (gaps := np.isnan(column)).any():
            column[gaps] = np.interp(times[gaps], times[~gaps], column[~gaps])
    return filled
