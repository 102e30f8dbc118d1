"""The training data as segments to run freely over, and the folds that cross-validation holds out.

Each segment restarts the run, as in multiple shooting. That keeps a poor sensor's error from
growing without bound, and lets long data be sampled.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.control.sensors.recorded_path import RecordedPath
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.signals import interpolated
from mobydic.errors import InputError

FOLDS = 4
FOLD_ORDER = (2, 0, 1, 3)  # if only some folds are used, the first lies inside the data
ROWS_TO_TRAIN = 33_000  # over all the folds. Long data give a steady error from fewer folds
USUAL_COUNT = 4 * FOLDS  # of segments, so that each fold samples the whole recording
SHORTEST, LONGEST = 256, 2048  # steps: long enough to show the feedback, short enough to be many
SETTLING_PARTS = 4  # after a cold start, the first quarter of a segment is not scored


@dataclass(frozen=True, eq=False)
class Segments:
    """Segments stacked in arrays of rows x signals. Each has rows to start from, then its steps."""

    values: FloatArray
    """The recorded values. Only z has gaps."""
    interpolated: FloatArray
    """The same, with straight lines across the gaps."""
    initial: FloatArray
    """The same before a free run: z is known in the rows to start from, and NaN in the steps."""
    spans: tuple[slice, ...]
    """The rows of each segment's steps."""
    scored: BoolArray
    """The rows whose errors count."""
    path: RecordedPath
    """What the segments were cut from."""
    path_rows: IntArray
    """Each row's number in the path."""

    @classmethod
    def of(
        cls,
        path: RecordedPath,
        depth: int,
        most_rows: int,
        cold_start: FloatArray | None,
        length: int | None = None,
    ) -> Self:
        """Cut the path into segments.

        Args:
            path: The recordings.
            depth: The rows to start from, which is the longest lag.
            most_rows: Of longer data, evenly spread segments are kept.
            cold_start: The values of z to start from. None takes the true ones.
            length: The steps of a segment, roughly. By default it suits the amount of data.
        """
        measured, firsts = path.signals.measured, np.cumsum(path.lengths) - path.lengths
        if length is None:
            usual = min(path.lengths.sum(), most_rows) // USUAL_COUNT
            length = int(np.clip(usual, SHORTEST, LONGEST))
        cuts = [
            (piece[rows], first + rows)
            for piece, first in zip(path.pieces, firsts, strict=True)
            for rows in _cut(piece, measured, depth, length)
        ]
        if not cuts:
            raise InputError(
                f"Lags of up to {depth} need {depth + 1} samples in a row with no gap in u or y, "
                "and a value of z in the last, but the recordings have none"
            )
        if (total := sum(len(segment) for segment, _ in cuts)) > most_rows:
            count = max(len(cuts) * most_rows // total, 1)
            cuts = [cuts[round(k)] for k in np.linspace(0, len(cuts) - 1, count)]
        segments, path_rows = zip(*cuts, strict=True)
        values = np.vstack(segments)
        filled = np.vstack([interpolated(segment) for segment in segments])
        initial, scored, spans = filled.copy(), np.zeros(len(values), bool), []
        for start, stop in pairwise(np.cumsum([0, *map(len, segments)]).tolist()):
            first, z, settling = start + depth, initial[start:stop, measured:], 0
            if cold_start is not None:
                z[:depth], settling = cold_start, (stop - first) // SETTLING_PARTS
            z[depth:] = np.nan
            scored[first + settling : stop] = True
            spans.append(slice(first, stop))
        scored &= ~np.isnan(values).any(axis=1)
        return cls(values, filled, initial, tuple(spans), scored, path, np.concatenate(path_rows))

    @property
    def measured(self) -> int:
        """The number of signals in u and y."""
        return self.path.signals.measured

    @property
    def depth(self) -> int:
        """The number of rows that each segment starts from."""
        return int(self.spans[0].start)

    @property
    def targets(self) -> FloatArray:
        """The true z, as rows x estimates."""
        return self.values[:, self.measured :]

    def run(self, model: Recurrence) -> FloatArray:
        """Return rows x signals, with the model's free run in place of z."""
        history = self.initial.copy()
        model.fill(history, self.depth)
        return history

    def estimates(self, model: Recurrence) -> FloatArray:
        """Return the model's free run alone, as rows x estimates."""
        return self.run(model)[:, self.measured :]

    def squared_errors(self, history: FloatArray, rows: BoolArray) -> FloatArray:
        """Return the sum of each estimate's squared errors over some of the scored rows."""
        errors = (history[:, self.measured :] - self.targets)[rows]
        return np.asarray(np.einsum("ij,ij->j", errors, errors))

    def folds(self) -> list[BoolArray]:
        """Return the rows that each fold holds out: every fourth block of the data."""
        count = int(self.scored.sum())
        if self.path.repeats:  # a block goes with all its repeats, or else it would be trained on
            block = 2 * FOLDS * self.path.places[self.path_rows] // self.path.distinct_rows
        elif len(self.spans) >= 3 * FOLDS:  # whole segments, so a slow signal cannot be memorised
            starts = [span.start for span in self.spans]
            block = np.searchsorted(starts, np.arange(len(self.values)), "right")
        else:
            block = (np.cumsum(self.scored) - 1) // -(-count // (2 * FOLDS))
        wanted = FOLD_ORDER[: int(np.clip(ROWS_TO_TRAIN // count, 1, FOLDS))]
        folds = [self.scored & (block % FOLDS == k) for k in wanted]
        return [rows for rows in folds if rows.any()]


def _cut(piece: FloatArray, measured: int, depth: int, length: int) -> Iterator[IntArray]:
    """Yield the rows of each segment that has a z to score. Neighbours share `depth` rows."""
    steps = len(piece) - depth
    if steps < 1:
        return
    for start, stop in pairwise(np.linspace(0, steps, max(round(steps / length), 1) + 1)):
        rows = np.arange(round(start), round(stop) + depth)
        known = np.isfinite(piece[rows, measured:].sum(axis=1))
        if known[depth:].any():
            # Start where z is known `depth` times in a row, unless that skips over half its values.
            first = sliding_window_view(known[:-1], depth).all(axis=1).argmax()
            yield rows[first if 2 * known[first + depth :].sum() >= known.sum() else 0 :]
