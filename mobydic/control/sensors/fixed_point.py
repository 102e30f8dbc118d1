"""A sensor's arithmetic in fixed point, which the C and the VHDL follow bit for bit."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from math import frexp
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, IntArray
from mobydic.control.sensors.recordings import side_by_side
from mobydic.control.sensors.recurrence import Recurrence
from mobydic.control.sensors.signals import OUTWARD, Combination, summands_of
from mobydic.errors import InputError
from mobydic.export import FixedPoint, Scaling
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import MAX_BITS, Word

PRODUCT_BITS = 62  # so that a product and its bias fit in a signed 64-bit integer
GAIN_BITS = 29  # GHDL cannot synthesise a product with a constant of over 32 bits


class Summand(NamedTuple):
    """A part of a sum, whose value is step * code + offset, for a code in this word."""

    step: Fraction
    offset: Fraction
    word: Word


class Rescale(NamedTuple):
    """From some codes to one in another scaling: (gains . codes + bias) >> shift, saturated."""

    gains: tuple[int, ...]
    bias: int
    shift: int
    lowest: int
    highest: int

    @classmethod
    def of(
        cls, summands: Sequence[Summand], step: Fraction, offset: Fraction, ends: IntArray
    ) -> Self:
        """Return the sum's nearest code between two ends, with the largest shift that is safe."""
        gains = [each.step / step for each in summands]
        bias = (sum(each.offset for each in summands) - offset) / step + Fraction(1, 2)
        largest = sum(abs(each.step) / step * 2**each.word.bits for each in summands) + abs(bias)
        shift = PRODUCT_BITS - int(largest + 1).bit_length()
        shift = min(shift, GAIN_BITS - frexp(max(map(abs, gains)))[1])
        if shift < 0:
            raise InputError(
                "The weights lie too far from the range of z for fixed point, or a difference "
                "spans too few codes"
            )
        scaled = tuple(round(gain * 2**shift) for gain in gains)
        # The bias makes up for the gains' rounding in the middle of each word, where the data lie.
        bias *= 2**shift
        for each, gain, rounded in zip(summands, gains, scaled, strict=True):
            bias += (gain * 2**shift - rounded) * ((sum(each.word.limits) + 1) // 2)
        return cls(scaled, round(bias), shift, *ends.tolist())

    def __call__(self, *codes: int) -> int:
        total = sum(gain * int(code) for gain, code in zip(self.gains, codes, strict=True))
        return min(max(total + self.bias >> self.shift, self.lowest), self.highest)


@dataclass(frozen=True, eq=False)
class FixedSensor:
    """A sensor from codes to codes, which the C and the VHDL follow bit for bit.

    `signals` scales u, y and z, in that order. The table's output has a wider word, since the sum
    of its terms can reach far past the range of z, and is then rounded to the codes of z.

    An incremental sensor's change in one step is often under a code of z, and its speed is the
    difference of two estimates. So it stores those in 32 bits, and rounds only what it gives out.
    """

    sensor: Recurrence
    signals: Scaling
    table: FixedPoint

    @classmethod
    def of(cls, sensor: Recurrence, word: Word, table_word: Word, sum_word: Word) -> Self:
        """Quantise a sensor.

        Args:
            sensor: The sensor in floating point.
            word: The word of u, y and z.
            table_word: The word of the table's inputs, which take the signals' codes unchanged.
            sum_word: The word of the table's output.
        """
        layout, ranges = TableLayout.of(sensor.function), sensor.domain.copy()
        # The codes of z span its domain if it is fed back, and else what the table can give.
        # They also span any finite limits.
        z = ranges[:, sensor.signals.measured :]
        reach = np.clip(layout.output_range, *sensor.limits)
        fed_back, limited = np.isfinite(z[0]), np.isfinite(sensor.limits).all(axis=0)
        z[:] = np.where(fed_back, z, reach)
        z[:, limited] = np.sort(np.vstack([z, sensor.limits]), axis=0)[[0, -1]][:, limited]
        # A signal that is not read still has a port, and so needs some range.
        ranges = np.where(np.isfinite(ranges), ranges, sensor.level + OUTWARD)
        signals = Scaling.onto(word, ranges, ranges[0] == ranges[1], "the codes")
        # The table takes each regressor in its signal's codes, so stored samples need no rescaling.
        own = [tap.signal for tap in sensor.taps]
        domain = np.clip(sensor.function.domain, *ranges[:, own])
        codes = np.rint((domain - signals.offset[own]) / signals.step[own])
        codes = np.clip(codes, signals.lowest[own], signals.highest[own])
        # The others are converted anyway, so they can use the whole word.
        codes[:, _rescaled_columns(sensor)] = table_word._replace(codes=None).code_range(1, "")
        return cls(
            sensor, signals, FixedPoint.of(layout, table_word._replace(codes=codes), sum_word)
        )

    @cached_property
    def start(self) -> IntArray:
        """The codes of the signals' levels."""
        return self.signals.encode(self.sensor.level)

    @property
    def extra_bits(self) -> int:
        """The binary places that an incremental sensor keeps of its past estimates, beyond z's."""
        return MAX_BITS - self.signals.word.bits if self.sensor.incremental else 0

    def stored(self, codes: IntArray) -> IntArray:
        """Return codes of u, y and z (the last axis) as the past holds them.

        The extra bits start at one half, so that dropping them rounds to nearest.
        """
        return (codes << self._places) + (1 << self._places >> 1)

    @cached_property
    def rescales(self) -> list[Rescale]:
        """For each estimate, the conversion from the table's output code to the stored code of z.

        An incremental sensor adds the stored code before to it.
        """
        sensor, sums, found = self.sensor, self.table.y, []
        measured = sensor.signals.measured
        ends = self.stored(self.signals.encode(np.pad(sensor.limits, ((0, 0), (measured, 0)))))
        for k, signal in enumerate(range(measured, len(self.start))):
            z = self._as_stored(signal)
            summands = [Summand(Fraction(sums.step[k]), Fraction(sums.offset[k]), sums.word)]
            if sensor.incremental:
                summands.append(z)
            found.append(Rescale.of(summands, z.step, z.offset, ends[:, signal]))
        return found

    @cached_property
    def feeds(self) -> dict[int, Rescale]:
        """For the table's inputs that need one, the conversion from the stored codes."""
        x, found = self.table.x, {}
        for column in _rescaled_columns(self.sensor):
            read = summands_of(self.sensor.taps[column])
            summands = [self._as_stored(sample.signal, gain) for sample, gain in read]
            scaling = Fraction(x.step[column]), Fraction(x.offset[column])
            ends = np.array([x.lowest[column], x.highest[column]])
            found[column] = Rescale.of(summands, *scaling, ends)
        return found

    @cached_property
    def _places(self) -> IntArray:
        """Each signal's extra bits."""
        return self.extra_bits * (np.arange(len(self.start)) >= self.sensor.signals.measured)

    def _as_stored(self, signal: int, gain: float = 1.0) -> Summand:
        """Return what a signal's stored code stands for, times a gain."""
        places = int(self._places[signal])
        step = Fraction(self.signals.step[signal]) / 2**places
        offset = Fraction(self.signals.offset[signal]) - step * (2**places // 2)
        word = self.signals.word._replace(bits=self.signals.word.bits + places)
        return Summand(Fraction(gain) * step, Fraction(gain) * offset, word)

    def encode(self, u: Any, y: Any = None) -> IntArray:
        """Return the codes of u and y side by side. Values outside the domain saturate."""
        values = side_by_side(self.sensor.signals, [u, y])
        padded = np.pad(values, ((0, 0), (0, len(self.rescales))))
        return self.signals.encode(padded)[:, : values.shape[1]]

    def encode_z(self, z: ArrayLike | None) -> IntArray:
        """Return the codes of some values of z."""
        measured = self.sensor.signals.measured
        padded = np.pad(self.sensor.first_values(z), ((0, 0), (measured, 0)))
        return self.signals.encode(padded)[:, measured:]

    def decode_z(self, codes: IntArray) -> FloatArray:
        """Return the estimates that rows of codes stand for, shaped as `simulate` gives them."""
        z = slice(self.sensor.signals.measured, None)
        values = codes * self.signals.step[z] + self.signals.offset[z]
        return np.asarray(values.reshape(len(codes), *self.sensor.function.weights.shape[1:]))

    def __call__(self, codes: IntArray, first: IntArray | None = None) -> IntArray:
        """Return the codes of z for rows of codes of u and y. `first` holds z's first ones."""
        sensor, measured = self.sensor, self.sensor.signals.measured
        given, depth = 0 if first is None else min(len(first), len(codes)), sensor.depth
        history = np.tile(self.start, (depth + len(codes), 1))
        history[depth:, :measured] = codes
        if first is not None:
            history[depth : depth + given, measured:] = first[:given]
        history[:depth] = history[min(depth, len(history) - 1)]
        history = self.stored(history)
        signals, lags = np.array([tap[:2] for tap in sensor.taps]).T
        for t in range(depth + given, len(history)):
            x = history[t - lags, signals]
            for column, feed in self.feeds.items():
                read = summands_of(sensor.taps[column])
                x[column] = feed(*(history[t - lag, signal] for (signal, lag), _ in read))
            sums = self.table(x[None]).ravel().tolist()
            for signal, (to, code) in enumerate(zip(self.rescales, sums, strict=True), measured):
                before = [history[t - 1, signal]] if sensor.incremental else []
                history[t, signal] = to(code, *before)
        return history[depth:, measured:] >> self.extra_bits

    def simulate(self, u: Any, y: Any = None, z0: ArrayLike | None = None) -> FloatArray:
        """Return what the target computes, in physical units: encode, run and decode."""
        return self.decode_z(self(self.encode(u, y), self.encode_z(z0)))


def _rescaled_columns(sensor: Recurrence) -> list[int]:
    """Return the table's inputs that are not simply codes of a signal."""
    return [
        column
        for column, tap in enumerate(sensor.taps)
        if isinstance(tap, Combination)
        or (sensor.incremental and tap.signal >= sensor.signals.measured)
    ]
