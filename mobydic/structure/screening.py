"""A quick look for groups of inputs on which the residuals still depend."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.structure.rulers import Ruler

BINS = {1: (4, 16, 64), 2: (2, 4, 8, 16), 3: (2, 4, 8), 4: (2, 4)}  # an axis, by group size
FINEST = 64
SURE = 3.0  # a score that noise rarely reaches


class Lead(NamedTuple):
    """A group of inputs, and the coarsest bins in which its residuals show, or nearly."""

    score: float
    """Standard deviations above what noise would give."""
    gain: float
    """The fall in deviance that one random offset a bin would bring."""
    noise_to_signal: float
    columns: tuple[int, ...]
    bins: int


class Screen:
    """Chi-squared tests of the mean residuals in bins."""

    def __init__(self, rulers: dict[int, Ruler], X: FloatArray, weights: FloatArray) -> None:
        self._bins = {column: ruler.bins(X[:, column], FINEST) for column, ruler in rulers.items()}
        self._weights = weights

    def leads(self, groups: Iterable[tuple[int, ...]], residuals: FloatArray) -> list[Lead]:
        """Return each group's lead, the strongest first."""
        weighted = residuals.T * self._weights
        spread = np.sqrt(
            np.mean(weighted * residuals.T, axis=1, keepdims=True) / self._weights.mean()
        )
        weighted = weighted / np.maximum(spread, 1e-150)
        return sorted((self._lead(group, weighted) for group in groups), reverse=True)

    def _lead(self, columns: Sequence[int], weighted: FloatArray) -> Lead:
        dims, counts = len(columns), BINS[len(columns)]
        finest, cells = counts[-1], np.zeros(len(self._weights), np.intp)
        for column in columns:
            cells = cells * finest + self._bins[column] // (FINEST // finest)
        sums = np.array(
            [np.bincount(cells, row, finest**dims) for row in (self._weights, *weighted)]
        )
        leads = []
        for count in counts:
            merged = sums.reshape(-1, *(count, finest // count) * dims)
            merged = merged.sum(axis=tuple(range(2, 2 * dims + 1, 2))).reshape(len(sums), -1)
            filled = merged[:, merged[0] > 0]
            freedom = max(filled.shape[1] - 1, 1)
            ratio = float(np.sum(filled[1:] ** 2 / filled[0], axis=1).max()) / freedom
            spread = 2 / (9 * freedom)  # Wilson and Hilferty's cube root makes it nearly normal
            score = round((ratio ** (1 / 3) - 1 + spread) / np.sqrt(spread), 5)
            gain = freedom * (ratio - 1 - np.log(ratio)) if ratio > 1 else 0.0
            leads.append(Lead(score, gain, 1 / max(ratio - 1, 0.03), tuple(columns), count))
        return next((lead for lead in leads if lead.score >= SURE), max(leads))
