"""Channels that were sampled at different times, read at the times of one set of rows.

Between two samples (t0, v0) and (t1, v1) of a channel, its value at the time t is

    interpolated:  v0 + (v1 - v0) (t - t0) / (t1 - t0)
    held:          v0

and it has none if t1 - t0 is a long gap, or before its first sample.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.tables.cells import is_missing_code

METHODS = ("hold", "interpolate")
GAP_STEPS = 5.5  # usual steps in a long gap: four lost samples are bridged, whatever the jitter
SURVEYED = 2**14  # steps of a channel, from which its rate and kind are told
MOST_STATES = 32  # whole numbers that a gear, a mode or a switch may have
STEADY_SPREAD = 3.5  # of the steps' ninth decile over their first, which a fixed rate stays below
# Of a step's RMS over the channel's standard deviation. White noise has 1.41, and a sine with six
# samples to its period has 1.
TOO_FAST = 1.0
FEWEST_JUDGED = 30  # samples, below which that ratio says little


@dataclass(frozen=True, eq=False)
class Channel:
    """The samples of one signal, in the order in which they were recorded."""

    times: FloatArray
    values: FloatArray

    @classmethod
    def of(cls, pieces: Iterable[tuple[FloatArray, FloatArray]]) -> Self:
        """Gather the samples from consecutive pieces of two columns that have empty cells."""
        times, values = [np.empty(0)], [np.empty(0)]
        for clock, column in pieces:
            filled = np.flatnonzero(~(np.isnan(column) | np.isnan(clock)))
            times.append(clock.take(filled))
            values.append(column.take(filled))
        return cls(np.concatenate(times), np.concatenate(values))

    @property
    def step(self) -> float:
        """The median time between samples, or 0 if there is none."""
        steps = self._steps()
        return float(np.median(steps)) if len(steps) else 0.0

    @property
    def has_steady_rate(self) -> bool:
        """Whether the samples come at a rate, and not now and then."""
        steps = self._steps()
        short, long = np.quantile(steps, [0.1, 0.9]) if len(steps) > 1 else (0, 0)
        return bool(long < STEADY_SPREAD * short)

    @property
    def is_state(self) -> bool:
        """Whether it keeps to a few whole numbers, between which no value has a meaning."""
        before, after = _neighbours(self.values)
        states = np.unique(after)
        is_few = len(states) <= MOST_STATES and (states == np.round(states)).all()
        return bool(is_few and 2 * np.sum(before == after) > len(after))

    @property
    def is_undersampled(self) -> bool:
        """Whether a sample says little about the next, and so about the time between them."""
        before, after = _neighbours(self.values)
        with np.errstate(all="ignore"):
            change = np.sqrt(np.mean((after - before) ** 2)) if len(after) > FEWEST_JUDGED else 0
            return bool(change and change > TOO_FAST * after.std())

    @property
    def stray_code(self) -> float | None:
        """An extreme such as -999 that stands for "missing", and that interpolation would hide."""
        values = self.values
        if not len(values):
            return None
        for extreme in (values.min(), values.max()):
            if is_missing_code(extreme) and len(rest := values[values != extreme]) > 1:
                distance = min(abs(extreme - rest.min()), abs(extreme - rest.max()))
                if distance > np.ptp(rest) > 0:
                    return float(extreme)
        return None

    def without(self, value: float) -> "Channel":
        """Return the channel without the samples that have this value."""
        kept = self.values != value
        return Channel(self.times[kept], self.values[kept])

    def _steps(self) -> FloatArray:
        """Return the times between samples, but not 0: stamps may be coarser than the samples."""
        before, after = _neighbours(self.times)
        return np.abs(after - before)[after != before]


class Resampler:
    """Reads a channel, whose times must not fall, at other times.

    `_gaps` (2 x count) holds the open intervals of time in which it has no value.
    """

    def __init__(self, channel: Channel, holds: bool, max_gap: float, end: float) -> None:
        """A held value lasts to the `end` of the recording, unless that too is a long gap."""
        self._channel, self._holds, times = channel, holds, channel.times
        if not len(times):
            self._gaps = np.array([[-np.inf], [np.inf]])
            return
        long = np.flatnonzero(np.diff(times) > max_gap)
        last = max(end, times[-1]) if holds and end - times[-1] <= max_gap else times[-1]
        self._gaps = np.array([[-np.inf, *times[long], last], [times[0], *times[long + 1], np.inf]])

    def __call__(self, at: FloatArray) -> FloatArray:
        """Return the values at these times, with NaN where there is none."""
        first, last = np.fmin.reduce(at, initial=np.inf), np.fmax.reduce(at, initial=-np.inf)
        times, values = self._channel.times, self._channel.values
        if first > last or not len(times):
            return np.full(len(at), np.nan)
        # Only the samples around these times are searched, since they fit the processor's cache.
        low, high = np.searchsorted(times, [first, last], side="right")
        times, values = (each[max(low - 1, 0) : high + 1] for each in (times, values))
        if self._holds:
            found = values.take(np.searchsorted(times, at, side="right") - 1)
        else:
            found = np.interp(at, times, values)
        starts, ends = self._gaps[:, (self._gaps[1] > first) & (self._gaps[0] < last)]
        if len(starts):
            latest = np.searchsorted(starts, at) - 1
            found[(latest >= 0) & (at < ends[latest])] = np.nan
        found[np.isnan(at)] = np.nan
        return found


@dataclass
class Aligned:
    """What was done to one channel, over all files."""

    holds: bool
    steps: list[float]
    """Its usual step in each file."""
    filled: int = 0
    unfilled: int = 0
    """Rows that got a value from the channel's other samples, and rows that got none."""
    longest_gap: float = 0.0
    is_undersampled: bool = False
    code: float | None = None
    """A value that was taken to mean "missing"."""

    def remarks(self, name: str, onto: str) -> Sequence[str]:
        """Say it in sentences, for the channel `name` that was read at the times of `onto`."""
        low, high = (f"{step:.3g}" for step in (min(self.steps), max(self.steps)))
        said = (
            f"{'Held' if self.holds else 'Interpolated'} {name!r}, with a sample every "
            f"{low if low == high else f'{low} to {high}'}, at the times of {onto} in "
            f"{self.filled:,} rows"
        )
        if self.unfilled:
            said += (
                f". It has no value in {self.unfilled:,}, which lie beyond its samples or in a gap "
                f"of over {self.longest_gap:.3g}"
            )
        if self.code is not None:
            said += f'. Its samples of {self.code:g} were taken to mean "missing"'
        fast = f"{name!r} jumps from sample to sample, so its values between them are doubtful"
        return [said, fast] if self.is_undersampled else [said]


def _neighbours(series: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return pairs of successive entries: all, or a seeded choice that no period can fool."""
    if len(series) <= SURVEYED:
        return series[:-1], series[1:]
    places = np.random.default_rng(0).integers(1, len(series), SURVEYED)
    return series[places - 1], series[places]
