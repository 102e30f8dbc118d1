"""The training data as stretches to run freely over, and the blocks of them that are held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mobydic.arguments import BoolArray, FloatArray
from mobydic.control.sensors import kernels
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.errors import InputError

SHORTEST, LONGEST = 256, 2048  # steps of a stretch, where the recording is long enough
SETTLING = 4  # after a cold start, one part in this many of a stretch is not scored
FOLDS = 4
ROWS_TO_TRAIN = 33_000  # over all the folds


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
    measured: int

    @classmethod
    def of(
        cls,
        pieces: Sequence[FloatArray],
        measured: int,
        depth: int,
        most_rows: int,
        cold: FloatArray | None,
    ) -> Self:
        """Cut unbroken pieces into stretches. They start from true values, or else from `cold`."""
        length = int(np.clip(min(sum(map(len, pieces)), most_rows) // 16, SHORTEST, LONGEST))
        stretches = [part for piece in pieces for part in _cut(piece, measured, depth, length)]
        if not stretches:
            raise InputError(
                f"Lags of up to {depth} need {depth + 1} samples in a row with no gap in u or y, "
                "and a value of z in the last, but the recordings have none"
            )
        if (rows := sum(map(len, stretches))) > most_rows:
            count = max(len(stretches) * most_rows // rows, 1)
            stretches = [stretches[round(k)] for k in np.linspace(0, len(stretches) - 1, count)]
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
        return cls(values, bridged, blank, tuple(steps), scored, measured)

    @property
    def targets(self) -> FloatArray:
        """The true z."""
        return self.values[:, self.measured :]

    def run(self, model: Recurrence) -> FloatArray:
        """Return the signals with the model's estimates in place of z."""
        history = self.blank.copy()
        kernels.run_free()(*model.arrays, history, self.steps[0].start, len(history))
        return history

    def squares(self, history: FloatArray, rows: BoolArray) -> FloatArray:
        """Return the sum of each estimate's squared errors over some of the scored rows."""
        errors = (history[:, self.measured :] - self.targets)[rows]
        return np.asarray(np.einsum("ij,ij->j", errors, errors))

    def folds(self) -> list[BoolArray]:
        """Return the rows that each fold holds out. Plenty of rows need fewer folds."""
        count = int(self.scored.sum())
        if len(self.steps) >= 3 * FOLDS:  # whole stretches, so a slow signal cannot be memorised
            block = np.searchsorted(
                [span.start for span in self.steps], np.arange(len(self.values)), "right"
            )
        else:
            block = (np.cumsum(self.scored) - 1) // -(-count // (2 * FOLDS))
        wanted = (2, 0, 1, 3)[: int(np.clip(ROWS_TO_TRAIN // count, 1, FOLDS))]
        folds = [self.scored & (block % FOLDS == k) for k in wanted]
        return [rows for rows in folds if rows.any()]


def unbroken(recordings: Sequence[FloatArray], measured: int) -> list[FloatArray]:
    """Split the recordings at the gaps in u and y. A gap in z does not stop a free run."""
    pieces = []
    for values in recordings:
        whole = ~np.isnan(values[:, :measured]).any(axis=1)
        edges = np.flatnonzero(np.diff(whole, prepend=False, append=False))
        pieces += [values[start:stop] for start, stop in edges.reshape(-1, 2)]
    return pieces


def _cut(piece: FloatArray, measured: int, depth: int, length: int) -> Iterator[FloatArray]:
    steps = len(piece) - depth
    if steps < 1:
        return
    for start, stop in pairwise(np.linspace(0, steps, max(round(steps / length), 1) + 1)):
        stretch = piece[round(start) : round(stop) + depth]
        known = np.isfinite(stretch[:, measured:].sum(axis=1))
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
