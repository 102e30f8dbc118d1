"""Errors that consecutive rows of a log share, measured by their correlation time.

The correlation time is tau = 1 + 2 (rho_1 + rho_2 + ...), over the autocorrelations rho of the
errors. A mean over m rows is then as uncertain as one over m / tau independent rows.

Residuals also correlate where sorted rows follow a feature that the fit has missed. That must not
be smoothed away, so correlation counts only if it looks like noise: see `correlation_time_of`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.dependence.pilot import unit_box
from mobydic.dependence.repeats import count_distinct, row_keys

FEWEST_ROWS = 100  # fewer cannot show a spectrum over several octaves
MOST_LEVELS = 32  # of each input of a designed experiment
LOGGED_INPUT = 0.9  # rows may be a log if some input's lag-1 autocorrelation is above this
STEADY_INPUT = 0.5  # a fit can follow the errors if some input's, at a lag of tau, is above this
BEYOND_CHANCE = 3  # standard errors of a correlation among m independent rows, each 1 / sqrt(m)
MOST_ABSORBED = 0.5  # of tau. The correction for what a fit absorbs holds only while it is small
NOTICEABLE = 1.5  # the least correlation time that is worth acting on
WIDEST_RESIDUAL = 5.0  # robust standard deviations, at which residuals are clipped
# Daubechies' wavelet of three vanishing moments, which is blind to any parabola.
LOW_PASS = np.array([0.332670553, 0.806891509, 0.459877502, -0.13501102, -0.085441274, 0.035226292])
HIGH_PASS = LOW_PASS[::-1] * [1, -1, 1, -1, 1, -1]
MEDIAN_SQUARE = 0.455  # of a standard normal variable
DECIMATED_ROWS = 512  # a longer series is halved after each octave, which keeps the work linear
# An octave's power is the residuals' spectral density at a scale of 2, 4, 8 ... rows. A rise is its
# ratio to the next finer octave's. White noise has 1, first-order noise reaches 4, a moving
# average 7, and a smooth feature far more.
STEEP = 7.5
FIRST_ORDER = 1.8, 5.0  # the least and the most, for each of the three finest rises
PLATEAU, PLATEAU_IF_STEEP = 0.1, 0.42  # of tau: the power that three octaves in a row must hold
FALL = 0.7  # of a finer octave's power, below which a coarser one shows a ripple
# The correlation between the residuals of two visits to the same inputs, above which they are a
# function of the inputs. Noise gives about 0, and terrain 0.25 and more.
SHARED_ELSEWHERE = 0.18
COMPARED_VISITS = 512  # the most that are compared, which gives that correlation to about 0.05


def is_ordered(X: FloatArray) -> bool:
    """Tell whether the rows could be a log: they are enough, and some input changes slowly."""
    return len(X) >= FEWEST_ROWS and _slowest(X, 1) > LOGGED_INPUT and not _is_design(X)


def _is_design(X: FloatArray) -> bool:
    """Tell whether the rows list combinations of a few levels, each about once.

    Consecutive rows then share most of their levels, and so every interaction that a fit misses.
    """
    has_levels = all(len(np.unique(column)) <= MOST_LEVELS for column in X.T)
    return has_levels and count_distinct(row_keys(X)) > len(X) / 2


def _slowest(X: FloatArray, lag: int) -> float:
    """Return the inputs' largest autocorrelation, 1 - mean (x[t + lag] - x[t])^2 / (2 var x)."""
    columns = unit_box(X).T
    steps = np.square(columns[:, lag:] - columns[:, :-lag]).mean(axis=1)
    return float(1 - np.min(steps / (2 * columns.var(axis=1)), initial=1.0))


def _median(values: FloatArray) -> float:
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


@dataclass(frozen=True, eq=False)
class Series:
    """One output's residuals in the order of the log, with their inputs and the fit's dof."""

    X: FloatArray  # rows x inputs
    residuals: FloatArray  # one a row
    dof: float

    @cached_property
    def _standardised(self) -> FloatArray:
        """The residuals with a variance of 1, clipped so that outliers hide no correlation."""
        centred = self.residuals - _median(self.residuals)
        limit = WIDEST_RESIDUAL * np.sqrt(_median(centred**2) / MEDIAN_SQUARE)
        clipped = centred.clip(-limit, limit)
        clipped -= clipped.mean()
        return np.asarray(clipped / (clipped.std() or 1.0))

    @cached_property
    def _partial_sums(self) -> FloatArray:
        """1 + 2 (rho_1 + ... + rho_k), for each lag k."""
        from scipy import fft  # loaded on use

        rows = len(self.residuals)
        length = fft.next_fast_len(2 * rows, real=True)
        power = np.abs(fft.rfft(self._standardised, length)) ** 2
        return np.asarray(2 * np.cumsum(fft.irfft(power, length)[:rows] / rows) - 1)

    @cached_property
    def _decay_lag(self) -> int:
        """The first lag at which the autocorrelation is no longer positive."""
        return 1 + int(np.argmax(np.diff(self._partial_sums) <= 0))

    @cached_property
    def apparent_time(self) -> float:
        """The residuals' correlation time, summed up to the first negative autocorrelation."""
        values, rows = self._standardised, len(self.residuals)
        if values[1:] @ values[:-1] < BEYOND_CHANCE * np.sqrt(rows):  # the lag-1 correlation
            return 1.0
        return float(self._partial_sums[self._decay_lag - 1])

    @property
    def correlation_time(self) -> float:
        """The errors' correlation time tau, or 1 if it is too short to matter.

        It is longer than the residuals', since the fit has absorbed their slowest part. Among m
        rows, that lowers the autocovariance at each lag by about tau dof / m of the variance.
        Summed up to the decay lag L, apparent_time = tau (1 - (2 L - tau) dof / m).
        """
        if self.apparent_time < NOTICEABLE:
            return 1.0
        absorbed = (2 * self._decay_lag - self.apparent_time) * self.dof / len(self.residuals)
        return self.apparent_time / (1 - min(absorbed, MOST_ABSORBED))

    @property
    def clearance(self) -> float:
        """How many independent rows the residuals are worth for each dof of the fit."""
        return len(self.residuals) / self.apparent_time / max(self.dof, 1.0)

    @property
    def looks_like_noise(self) -> bool:
        """Whether the residuals' power levels off towards slow scales, as filtered noise's does.

        A smooth feature rises steeply towards its own scale, so a steep rise must be followed by
        a clear plateau. A ripple's power falls again beyond its period.
        """
        powers, rows = self._octave_powers, len(self.residuals)
        plateau = max(powers[i : i + 3].min() for i in range(len(powers) - 2))
        is_steep = (powers[1:] > STEEP * powers[:-1]).any()
        counts = rows / 2.0 ** np.arange(1, len(powers) + 1)  # of independent coefficients
        # A power's relative error is about 2 / sqrt(count), so a fall must clear error bars on
        # both sides. An octave with no more coefficients than dof falls because the fit took it.
        sure = np.maximum.accumulate(powers * np.exp(-2 / np.sqrt(counts)))
        falls = (powers * np.exp(4 / np.sqrt(counts)) < FALL * sure) & (counts > self.dof)
        least = (PLATEAU_IF_STEEP if is_steep else PLATEAU) * self.apparent_time
        return bool(plateau >= least and not falls.any())

    @property
    def is_first_order(self) -> bool:
        """Whether the power rises from the very finest scale as a random walk's does.

        So does that of white noise behind a first-order filter or a moving average, however slow.
        Independent noise would leave the finest octaves level, and a smooth function rises faster.
        """
        rises = self._octave_powers[1:4] / (self._octave_powers[:3] + 1e-300)
        return bool(np.all((rises > FIRST_ORDER[0]) & (rises < FIRST_ORDER[1])))

    @cached_property
    def _octave_powers(self) -> FloatArray:
        """Return the power at scales of 2, 4, 8 ... rows. For noise it levels off at tau.

        Each is the median square of an octave's wavelet coefficients, which a few peaks or steps
        do not move.
        """
        smooth, step, powers = self._standardised, 1, []
        while len(smooth) > 5 * step + len(smooth) // 8:
            count = len(smooth) - 5 * step
            taps = np.array([smooth[k * step :][:count] for k in range(len(LOW_PASS))])
            powers.append(_median((HIGH_PASS @ taps) ** 2) / MEDIAN_SQUARE)
            smooth = LOW_PASS @ taps
            # Go one octave down: halve a long series, and spread the taps over a short one.
            smooth, step = (
                (smooth[::2], step) if len(smooth) > DECIMATED_ROWS else (smooth, 2 * step)
            )
        return np.array(powers)

    @property
    def can_pass_for_signal(self) -> bool:
        """Whether a fit could follow these errors, and would be wrong to.

        The inputs must change no faster than the errors do, or the errors average out. And the
        residuals must not be a function of the inputs.
        """
        lag = int(self.apparent_time)
        return _slowest(self.X, lag) > STEADY_INPUT and not self._is_shared_elsewhere()

    def _is_shared_elsewhere(self) -> bool:
        """Tell whether the residuals recur when the log returns to about the same inputs.

        They are then a function of the inputs, as between the lines of a raster. Each of some
        rows is paired with the row that is nearest in the inputs, among those more than 1.5 decay
        lags away in time. Noise would leave the pairs' residuals uncorrelated.
        """
        from scipy.spatial import KDTree  # loaded on use

        stride = max(self._decay_lag // 6, 1)  # rows so close in time tell the same
        window = max(3 * self._decay_lag // (2 * stride), 3)  # nearer in time is no return
        points, values = unit_box(self.X[::stride]), self._standardised[::stride]
        if not points.size:
            return False
        some = np.arange(0, len(points), max(window // 3, 1 + len(points) // COMPARED_VISITS))
        near = KDTree(points).query(points[some], min(2 * window + 4, len(points)))[1]
        is_later = np.abs(near - some[:, None]) > window
        found = is_later.any(axis=1)
        own, other = values[some[found]], values[near[found, is_later[found].argmax(axis=1)]]
        scale = np.sqrt((own @ own) * (other @ other))
        return bool(
            own @ other > max(SHARED_ELSEWHERE, BEYOND_CHANCE / np.sqrt(len(own) + 1)) * scale
        )


def correlation_time_of(fits: Iterable[Series], clearance: float) -> float:
    """Return the errors' correlation time from the residuals of ever closer fits, or 1 for none.

    1. If any fit leaves residuals that do not correlate, neither do the errors.
    2. A feature that is slightly too fine for a fit looks like slow noise. So a fit has a vote only
       if its residuals are worth `clearance` independent rows for each of its dof.
    3. Most voters' residuals must look like noise, or else the closest fit's must be first-order.
    4. At least half of those must be able to pass for signal. tau is the median of their times.
    """
    tried = []
    for series in fits:
        if series.correlation_time == 1:  # this fit explains what the others left
            return 1.0
        tried.append(series)
    voters = [series for series in tried if series.clearance >= clearance]
    noisy = [series for series in voters if series.looks_like_noise]
    if 2 * len(noisy) <= len(voters):
        if not tried[-1].is_first_order:
            return 1.0
        noisy = voters or [max(tried, key=lambda series: series.clearance)]
    times = [series.correlation_time for series in noisy if series.can_pass_for_signal]
    return float(np.median(times)) if 2 * len(times) >= len(noisy) else 1.0
