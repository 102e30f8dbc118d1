"""Integer words, and the affine map between their codes and physical values."""

from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, floor, log2
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import BoolArray, FloatArray, IntArray, finite_array, real_array
from mobydic.errors import InputError

MIN_BITS, MAX_BITS = 2, 32


class ShortWordError(InputError):
    """A word has too few bits for the codes or the tolerance asked for."""


class Word(NamedTuple):
    """An integer type, and the part of it that is in use.

    `codes` holds the lowest and the highest code in use, each for all signals or for each one.
    None means all codes, but for the most negative.
    """

    bits: int
    signed: bool = True
    codes: Any = None

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest code that the type holds."""
        lowest = -(1 << self.bits - 1) if self.signed else 0
        return lowest, lowest + (1 << self.bits) - 1

    def code_range(self, signals: int, name: str) -> IntArray:
        """Return two rows: each signal's lowest code, and its highest."""
        least, most = self.limits
        if self.codes is None:  # symmetric, so that the middle of a range is exactly code 0
            return np.repeat([[-most if self.signed else least], [most]], signals, axis=1)
        try:
            low, high = (np.broadcast_to(np.ravel(end), signals) for end in self.codes)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} must be the lowest and the highest code, each one number or {signals}"
            ) from error
        ends = finite_array([low, high], name)
        if (ends % 1).any() or (ends[0] >= ends[1]).any():
            raise InputError(f"{name} must be whole numbers, the lower first, not {ends.tolist()}")
        if ends.min() < least or ends.max() > most:
            raise InputError(
                f"{name} must lie from {least} to {most}, the codes of a word of {self}, "
                f"but reaches from {ends.min():.0f} to {ends.max():.0f}"
            )
        return ends.astype(np.int64)

    def __str__(self) -> str:
        return f"{self.bits} bits, {'signed' if self.signed else 'unsigned'}"


@dataclass(frozen=True, eq=False)
class Scaling:
    """value = step * code + offset, for codes from `lowest` to `highest`; an entry a signal.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> scaling = mobydic.export_c(f, "code", dtype="int16", output_scaling=(0.01, 0)).model.y
        >>> scaling.encode([[2.5]]), scaling.decode([[1200]])
        (array([[250]]), array([[12.]]))
    """

    word: Word
    """The integer type of the codes."""
    lowest: IntArray
    """Each signal's lowest code."""
    highest: IntArray
    """Each signal's highest code."""
    step: FloatArray
    """The value of one code."""
    offset: FloatArray
    """The value that code 0 stands for."""
    is_stated: bool = False
    """Whether the user gave the steps and offsets. A range may then end between two codes."""

    @classmethod
    def stated(cls, word: Word, given: ArrayLike, values: FloatArray, side: str) -> Self:
        """Return the scaling with the user's pairs (step, offset), if the word holds all values.

        Args:
            word: The integer type.
            given: One pair for all signals, or one for each.
            values: Each signal's least and greatest value (2 x signals), NaN if it is not used.
            side: "input" or "output".
        """
        name, signals, (least, most) = f"{side}_scaling", values.shape[1], word.limits
        if word.codes is not None:
            raise InputError(f"{name} decides the codes, so give it without {side}_codes")
        pairs = finite_array(given, name)
        if pairs.shape not in ((2,), (1, 2), (signals, 2)) or (pairs[..., 0] <= 0).any():
            raise InputError(
                f"{name} must be a pair (step, offset) with a step above 0, for all {side}s or for "
                f"each of the {signals}, not {pairs.tolist()}"
            )
        step, offset = np.broadcast_to(pairs, (signals, 2)).T
        ends = np.where(np.isnan(values), [[least], [most]], _unrounded(values, step, offset))
        # An input may pass the word by one code: a converter of n bits has 2^n as its full scale,
        # although its codes end at 2^n - 1.
        spare = int(side == "input")
        short = (ends[0] < least - spare) | (ends[1] > most + spare)
        if short.any():
            k = int(np.argmax(short))
            low, high = values[:, k].tolist()
            raise ShortWordError(
                f"Under {name}, {side} {k} runs from code {ends[0, k]:.12g} to {ends[1, k]:.12g}, "
                f"but a word of {word} holds {least} to {most}. Use another word, or a scaling "
                f"that fits, such as {fitting_scaling(word, low, high)}"
            )
        lowest, highest = np.clip([np.floor(ends[0]), np.ceil(ends[1])], least, most).astype(int)
        return cls(word, lowest, highest, step, offset, is_stated=True)

    @classmethod
    def onto(cls, word: Word, values: FloatArray, constant: BoolArray, name: str) -> Self:
        """Return the scaling that stretches each signal's range (2 x signals) over its codes.

        A `constant` signal takes the code nearest 0, and a power of two as its step, so it is
        exact.
        """
        lowest, highest = word.code_range(values.shape[1], name)
        step, offset = np.empty((2, len(lowest)))
        for k, (first, last) in enumerate(zip(lowest.tolist(), highest.tolist(), strict=True)):
            low, high = map(Fraction, values[:, k])
            exact = (high - low) / (last - first)
            if constant[k]:
                exact = Fraction(2) ** (int(np.frexp(float(low))[1]) - word.bits)
                first = min(max(0, first), last)
            step[k], offset[k] = exact, low - exact * first
        if step.min() < np.finfo(np.float64).tiny:
            raise InputError(f"A range is too narrow to spread over {name}: rescale the function")
        return cls(word, lowest, highest, step, offset)

    def __getitem__(self, signals: slice) -> Self:
        """Return the scaling of some of the signals."""
        parts = {
            key: getattr(self, key)[signals] for key in ("lowest", "highest", "step", "offset")
        }
        return replace(self, **parts)

    def encode(self, values: ArrayLike) -> IntArray:
        """Return the nearest codes; the last axis holds the signals. Values outside saturate."""
        array = self._signals(values, "values")
        if np.isnan(array).any():
            raise InputError("values hold a NaN, which has no code")
        with np.errstate(over="ignore"):
            codes = np.rint((array - self.offset) / self.step)
        return np.clip(codes, self.lowest, self.highest).astype(np.int64)

    def unrounded(self, values: FloatArray) -> FloatArray:
        """Return values in codes and fractions of a code, with no limits."""
        return _unrounded(values, self.step, self.offset)

    def decode(self, codes: ArrayLike) -> FloatArray:
        """Return the values that codes stand for; the last axis holds the signals."""
        return self._signals(codes, "codes") * self.step + self.offset

    def checked(self, codes: ArrayLike) -> IntArray:
        """Return codes as integers, if the word can hold them."""
        array, (least, most) = self._signals(codes, "codes"), self.word.limits
        wrong = array[(array != np.rint(array)) | (array < least) | (array > most)]
        if len(wrong):
            raise InputError(
                f"codes must be whole numbers from {least} to {most}, not {wrong[0]:.12g}"
            )
        return array.astype(np.int64)

    def _signals(self, given: ArrayLike, name: str) -> FloatArray:
        array = real_array(given, name).astype(np.float64)
        if len(self.step) > 1 and array.shape[-1:] != self.step.shape:
            raise InputError(
                f"{name} must have {len(self.step)} columns, not the shape {array.shape}"
            )
        return array


def _unrounded(values: FloatArray, step: FloatArray, offset: FloatArray) -> FloatArray:
    """Return (values - offset) / step, made whole where it is within rounding of that.

    Otherwise 0.3 / 0.1 would fall just short of code 3.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        codes = (values - offset) / step
        rounding = 4 * np.finfo(np.float64).eps * (np.abs(values) + np.abs(offset)) / step
        return np.where(np.abs(codes - np.rint(codes)) <= rounding, np.rint(codes), codes)


def fitting_scaling(word: Word, low: float, high: float) -> tuple[float, float]:
    """Return a step and an offset with which a word holds a range. The step is a power of two."""
    least, most = word.limits
    step = 2.0 ** ceil(log2((high - low) / (most - least - 1) or 1))
    return step, step * (floor(low / step) - least)
