"""A sensor's arithmetic in fixed point, which the C and the VHDL follow bit for bit."""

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
from mobydic.control.sensors.signals import OUTWARD
from mobydic.errors import InputError
from mobydic.export import FixedPoint, Scaling
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import Word

PRODUCT_BITS = 62  # so that a product and its bias fit in a signed 64-bit integer
GAIN_BITS = 29  # GHDL cannot synthesise a product with a constant of over 32 bits


class Rescale(NamedTuple):
    """From a code of the table's output to one of z: (code * gain + bias) >> shift, saturated."""

    gain: int
    bias: int
    shift: int
    lowest: int
    highest: int

    def __call__(self, code: int) -> int:
        return min(max(code * self.gain + self.bias >> self.shift, self.lowest), self.highest)


@dataclass(frozen=True, eq=False)
class FixedSensor:
    """A sensor from codes to codes, which the C and the VHDL follow bit for bit.

    `signals` scales u, y and z, in that order. The table's output has a wider word, since the sum
    of its terms can reach far past the range of z, and is then rounded to the codes of z.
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
        return cls(
            sensor, signals, FixedPoint.of(layout, table_word._replace(codes=codes), sum_word)
        )

    @cached_property
    def start(self) -> IntArray:
        """The codes of the signals' levels."""
        return self.signals.encode(self.sensor.level)

    @cached_property
    def rescales(self) -> list[Rescale]:
        """For each estimate, the conversion from the table's output code to the code of z.

        It is (sum's step * code + sum's offset - z's offset) / z's step, rounded to nearest, with
        the largest shift at which nothing overflows.
        """
        measured, signals, sums = self.sensor.signals.measured, self.signals, self.table.y
        ends = signals.encode(np.pad(self.sensor.limits, ((0, 0), (measured, 0)))).tolist()
        found = []
        for k, signal in enumerate(range(measured, len(self.start))):
            step = Fraction(signals.step[signal])
            gain = Fraction(sums.step[k]) / step
            offset = Fraction(sums.offset[k]) - Fraction(signals.offset[signal])
            bias = offset / step + Fraction(1, 2)
            shift = PRODUCT_BITS - int(gain * 2**sums.word.bits + abs(bias) + 1).bit_length()
            shift = min(shift, GAIN_BITS - frexp(gain)[1])
            if shift < 0:
                raise InputError("The weights lie too far from the range of z for fixed point")
            scaled = round(gain * 2**shift), round(bias * 2**shift)
            found.append(Rescale(*scaled, shift, ends[0][signal], ends[1][signal]))
        return found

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
        signals, lags = np.array(sensor.taps).T
        for t in range(depth + given, len(history)):
            sums = self.table(history[t - lags, signals][None]).ravel().tolist()
            history[t, measured:] = [to(code) for to, code in zip(self.rescales, sums, strict=True)]
        return history[depth:, measured:]

    def simulate(self, u: Any, y: Any = None, z0: ArrayLike | None = None) -> FloatArray:
        """Return what the target computes, in physical units: encode, run and decode."""
        return self.decode_z(self(self.encode(u, y), self.encode_z(z0)))
