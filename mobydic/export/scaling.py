"""Integer words, and the affine map between their codes and physical values."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import BoolArray, FloatArray, IntArray, finite_array, real_array
from mobydic.errors import InputError

MIN_BITS, MAX_BITS = 2, 32


class Word(NamedTuple):
    """An integer type. `codes` are the lowest and highest in use, for all signals or for each."""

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
    """value = step * code + offset, for codes from `lowest` to `highest`; an entry a signal."""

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

    @classmethod
    def onto(cls, word: Word, values: FloatArray, constant: BoolArray, name: str) -> Self:
        """Map each signal's range of values onto its codes.

        A constant takes the code nearest 0, with a power of two as its step, so it is exact.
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

    def decode(self, codes: ArrayLike) -> FloatArray:
        """Return the values that codes stand for; the last axis holds the signals."""
        return self._signals(codes, "codes") * self.step + self.offset

    def checked(self, codes: ArrayLike) -> IntArray:
        """Return codes as integers, if the word can hold them."""
        array, (least, most) = self._signals(codes, "codes"), self.word.limits
        for code in array[(array != np.rint(array)) | (array < least) | (array > most)][:1]:
            raise InputError(f"codes must be whole numbers from {least} to {most}, not {code:.12g}")
        return array.astype(np.int64)

    def _signals(self, given: ArrayLike, name: str) -> FloatArray:
        array = real_array(given, name).astype(np.float64)
        if len(self.step) > 1 and array.shape[-1:] != self.step.shape:
            raise InputError(
                f"{name} must have {len(self.step)} columns, not the shape {array.shape}"
            )
        return array
