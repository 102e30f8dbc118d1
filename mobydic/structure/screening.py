"""Cheap tests for the inputs, and groups of inputs, on which the residuals still depend.

None of them fits a table. They only say which terms are worth the cost of a fit.
"""

from collections.abc import Iterable, Sequence
from math import comb, log
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.structure.knots import KnotPlacement
from mobydic.structure.settings import SEARCH_ROWS

BIN_COUNTS = {1: (4, 16, 64), 2: (2, 4, 8, 16), 3: (2, 4, 8), 4: (2, 4)}
"""The bins on each axis, by the number of inputs. Coarse ones find weak and broad effects, and
fine ones narrow effects. Each count divides the next, so coarse bins are sums of fine ones."""
FINEST_BINS = 64
SIGNIFICANT_SCORE = 3.0
"""In standard deviations. Noise passes one test in about 700."""
MIN_SIGNAL_TO_NOISE = 0.03
"""Keeps the starting lams finite for a group that shows no signal."""

PLANE_P_VALUE = 0.01
"""The level of the F test that keeps all the inputs. Strict, since they could fit any noise."""
ROWS_PER_SLOPE = 3
"""Forward selection takes at most one input for this many rows, short of interpolating."""
COLLINEAR = 1e-12
"""The squared length, from 1, below which an input only repeats those already picked."""


class GroupScore(NamedTuple):
    """The outcome of the score test on one group of inputs. Outcomes sort by their scores."""

    score: float
    """The statistic, in standard deviations above what noise would give."""
    gain: float
    """What a random offset in each bin would take off the deviance."""
    noise_to_signal: float
    """The variance of a bin's mean residual that is due to noise, over that of the offsets."""
    columns: tuple[int, ...]
    bins: int
    """On each axis."""

    @property
    def is_significant(self) -> bool:
        """Whether noise is unlikely to explain it."""
        return self.score >= SIGNIFICANT_SCORE


class ResidualScreen:
    """The score test for adding a step function of some inputs to the model.

    Sort the rows into the bins of a coarse grid on those inputs. With residuals r scaled to
    variance 1 and row weights v, the statistic is

        T = sum over bins of (sum of v r)^2 / (sum of v).

    If r does not depend on those inputs, T is chi-squared with k = (bins that hold rows) - 1
    degrees of freedom. Of several outputs, the largest T counts.
    """

    def __init__(
        self, placements: dict[int, KnotPlacement], X: FloatArray, weights: FloatArray | None
    ) -> None:
        """Bin the first `SEARCH_ROWS` of X (m, d), which must be in random order."""
        X = X[:SEARCH_ROWS]
        self._weights = np.ones(len(X)) if weights is None else weights[:SEARCH_ROWS]
        self._bins = {
            column: placement.bins(X[:, column], FINEST_BINS)
            for column, placement in placements.items()
        }

    def scores(self, groups: Iterable[tuple[int, ...]], residuals: FloatArray) -> list[GroupScore]:
        """Test each group of columns on the residuals (m, q). The strongest comes first."""
        by_output = residuals[:SEARCH_ROWS].T
        weighted = by_output * self._weights
        variances = np.mean(weighted * by_output, axis=1, keepdims=True) / self._weights.mean()
        weighted = weighted / np.maximum(np.sqrt(variances), 1e-150)
        return sorted((self._score(group, weighted) for group in groups), reverse=True)

    def _score(self, columns: tuple[int, ...], weighted: FloatArray) -> GroupScore:
        """Return the outcome in the coarsest bins that are significant, or else the best one."""
        dims, counts = len(columns), BIN_COUNTS[len(columns)]
        finest, cells = counts[-1], np.zeros(len(self._weights), np.intp)
        for column in columns:
            cells = cells * finest + self._bins[column] // (FINEST_BINS // finest)
        # (1 + q, bins): the sum of v, and then each output's sum of v r.
        sums = np.array([np.bincount(cells, v, finest**dims) for v in (self._weights, *weighted)])
        outcomes = []
        for count in counts:
            # Split each axis into (coarse bin, fine bin within it), and sum over the second.
            split = sums.reshape(-1, *(count, finest // count) * dims)
            merged = split.sum(axis=tuple(range(2, 2 * dims + 1, 2))).reshape(len(sums), -1)
            outcomes.append(_chi_squared_test(merged[:, merged[0] > 0], columns, count))
        return next((outcome for outcome in outcomes if outcome.is_significant), max(outcomes))


def _chi_squared_test(sums: FloatArray, columns: tuple[int, ...], bins: int) -> GroupScore:
    """Judge the sums (1 + q, k + 1) of the bins that hold rows."""
    k = max(sums.shape[1] - 1, 1)
    ratio = float(np.sum(sums[1:] ** 2 / sums[0], axis=1).max()) / k  # T / k = 1 + signal / noise
    # Wilson-Hilferty: (T / k)^(1/3) is nearly normal, with this variance and mean 1 - variance.
    variance = 2 / (9 * k)
    # Rounded, so that a change of units cannot flip a tie.
    score = round((ratio ** (1 / 3) - 1 + variance) / np.sqrt(variance), 5)
    gain = k * (ratio - 1 - np.log(ratio)) if ratio > 1 else 0.0
    return GroupScore(score, gain, 1 / max(ratio - 1, MIN_SIGNAL_TO_NOISE), columns, bins)


def slope_gain(x: FloatArray, targets: FloatArray, weights: FloatArray | None) -> float:
    """Return the most that a line in x (m,) takes off the sum of squares of a target (m, q).

    For x centred, that is (x' V t)^2 / (x' V x), with V the row weights. On residuals of variance
    1, it is the score test's statistic for a slope.
    """
    centred = x - np.average(x, weights=weights)
    weighted = centred if weights is None else centred * weights
    return float(np.max((weighted @ targets) ** 2) / (weighted @ centred + 1e-300))


def select_slopes(
    X: FloatArray, y: FloatArray, weights: FloatArray | None, rows: int
) -> Sequence[int]:
    """Pick among the columns of X (m, d), where d is so large that some would fit any noise.

    All are kept if a plane through them passes an F test. Otherwise forward selection, by
    orthogonal least squares, takes the k >= 1 of them that minimise the extended BIC,

        rows log RSS + k log rows + 2 log C(d, k).

    `y` (m, q) must be centred, and `rows` is the number of independent rows.
    """
    from scipy.special import fdtrc  # slow to import, and rarely needed

    roots = np.sqrt(np.ones(len(y)) if weights is None else weights)[:, None]
    X, y = roots * (X - np.average(X, axis=0, weights=weights)), roots * y
    X /= np.linalg.norm(X, axis=0) + 1e-300
    inputs, total = X.shape[1], np.sum(y**2) + 1e-300

    residual_dof = rows - inputs - 1
    if residual_dof >= 1:
        rss = np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2) + 1e-20 * total
        f_statistic = (total - rss) / inputs / (rss / residual_dof)
        if fdtrc(inputs, residual_dof, f_statistic) < PLANE_P_VALUE:
            return range(inputs)

    picks, criteria = [], []
    for k in range(1, max(min(rows // ROWS_PER_SLOPE, inputs), 1) + 1):
        lengths = np.sum(X**2, axis=0)
        gains = np.sum((y.T @ X) ** 2, axis=0) / np.where(lengths > COLLINEAR, lengths, np.inf)
        best = int(np.argmax((gains / total).round(10)))  # so that units cannot flip a tie
        direction = X[:, [best]] / np.sqrt(max(lengths[best], COLLINEAR))
        X, y = X - direction @ (direction.T @ X), y - direction @ (direction.T @ y)
        misfit = rows * np.log(np.sum(y**2) / total + 1e-20)
        picks.append(best)
        criteria.append(misfit + k * np.log(rows) + 2 * log(comb(inputs, k)))
    return picks[: 1 + int(np.argmin(criteria))]
