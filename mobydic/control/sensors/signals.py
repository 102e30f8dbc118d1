"""A sensor's signals, and the delayed samples of them that its function reads."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mobydic.arguments import FloatArray, entries, is_sequence, one_of, whole_number
from mobydic.errors import InputError, OutsideDomainError, TooLargeError

KINDS = ("u", "y", "z")  # inputs, measured outputs, and the signals to estimate
MAX_LAG = 1000  # bounds the state that a sensor, or a model file, can ask for
OUTWARD = np.array([[-1.0], [1.0]])  # times a margin, it widens a box


class Tap(NamedTuple):
    """One regressor: a signal, `lag` samples before the one that is estimated."""

    signal: int
    lag: int


class Combination(NamedTuple):
    """One regressor: a sample plus multiples of others, such as a position's difference."""

    signal: int
    lag: int
    added: tuple[tuple[Tap, float], ...]
    """The other samples, each with its gain."""


Regressor: TypeAlias = Tap | Combination


def difference(signal: int, lag: int) -> Combination:
    """Return the regressor that is a sample less the one before it."""
    return Combination(signal, lag, ((Tap(signal, lag + 1), -1.0),))


def summands_of(regressor: Regressor) -> list[tuple[Tap, float]]:
    """Return the samples that a regressor adds up, each with its gain."""
    added = regressor.added if isinstance(regressor, Combination) else ()
    return [(Tap(regressor.signal, regressor.lag), 1.0), *added]


@dataclass(frozen=True)
class Signals:
    """The names of the inputs, measured outputs and estimated signals, numbered in that order."""

    u: tuple[str, ...]
    """The inputs."""
    y: tuple[str, ...]
    """The measured outputs."""
    z: tuple[str, ...]
    """The estimated signals."""

    def __post_init__(self) -> None:
        for name, count in Counter(self.names).items():
            if count > 1:
                raise InputError(f"{count} signals are named {name!r}. Each needs its own name")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """All the names."""
        return self.u + self.y + self.z

    @cached_property
    def measured(self) -> int:
        """The number of signals that are measured when the sensor is in use: those of u and y."""
        return len(self.u) + len(self.y)

    @cached_property
    def kinds(self) -> tuple[int, ...]:
        """For each signal, its kind's place in `KINDS`."""
        return (0,) * len(self.u) + (1,) * len(self.y) + (2,) * len(self.z)

    def label(self, regressor: Regressor) -> str:
        """Name a regressor, as in "speed[t-2]" or "angle[t-1] - angle[t-2]"."""
        words = []
        for (signal, lag), gain in summands_of(regressor):
            factor = [] if abs(gain) == 1 else [f"{abs(gain):.3g}"]
            time = f"t-{lag}" if lag else "t"
            words += ["-" if gain < 0 else "+", *factor, f"{self.names[signal]}[{time}]"]
        return " ".join(words[1:])

    def parse(self, label: str, newest: Sequence[int]) -> Tap:
        """Read a label. A bare name means the signal's shortest lag, which `newest` lists."""
        match = (
            None if label in self.names else re.fullmatch(r"(.*)\[t *(?:- *(\d{1,9}))?\]", label)
        )
        signal = self.names.index(one_of(match[1] if match else label, self.names, "signal"))
        lag = int(match[2] or 0) if match else newest[signal]
        if lag < newest[signal]:
            first = self.label(Tap(signal, newest[signal]))
            raise InputError(f"The sensor cannot read {label}: its newest sample is {first}")
        if lag > MAX_LAG:
            raise TooLargeError(f"{label} is past the limit of {MAX_LAG} on a lag")
        return Tap(signal, lag)


def window_lengths(value: Any, count: int, name: str) -> list[Any]:
    """Return a window for each of `count` signals, given one for all or one for each."""
    given = entries(value) if is_sequence(value) else [value]
    if len(given) not in (1, count):
        raise InputError(f"{name} must be one length, or one for each of the {count} signals")
    lengths = [None if each is None else whole_number(each, name, most=MAX_LAG) for each in given]
    return lengths if len(lengths) == count else lengths * count


def require_within(box: FloatArray, domain: FloatArray, names: Sequence[str]) -> None:
    """Raise an error unless the box around some named signals lies in their domain."""
    outside = (box[0] < domain[0]) | (box[1] > domain[1])
    if outside.any():
        k = int(outside.argmax())
        raise OutsideDomainError(
            f"{names[k]} runs from {box[0, k]} to {box[1, k]}, "
            f"outside the domain {domain[0, k]} to {domain[1, k]}"
        )


def depth_of(taps: Iterable[Regressor]) -> int:
    """Return the longest lag."""
    return max((sample.lag for tap in taps for sample, _ in summands_of(tap)), default=0)


def delayed(values: FloatArray, taps: Sequence[Regressor]) -> FloatArray:
    """Turn rows x signals into rows x taps. What lies before the first row is NaN."""
    columns = np.full((len(taps), len(values)), np.nan)
    for column, tap in zip(columns, taps, strict=True):
        depth, summands = depth_of([tap]), summands_of(tap)
        rows = max(len(values) - depth, 0)
        column[depth:] = values[depth - tap.lag :, tap.signal][:rows]
        for (signal, lag), gain in summands[1:]:
            column[depth:] += gain * values[depth - lag :, signal][:rows]
    return columns.T


def interpolated(values: FloatArray) -> FloatArray:
    """Return rows x signals with straight lines across the gaps."""
    times, filled = np.arange(len(values)), values.copy()
    for column in filled.T:
        if (gaps := np.isnan(column)).any():
            column[gaps] = np.interp(times[gaps], times[~gaps], column[~gaps])
    return filled


def standardised(values: FloatArray) -> FloatArray:
    """Return each column with a mean of 0 and, unless it is constant, a deviation of 1."""
    deviation = np.where(np.ptp(values, axis=0), values.std(axis=0), 1)
    return np.asarray((values - values.mean(axis=0)) / deviation)
