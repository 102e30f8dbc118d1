"""The levels of a categorical input, and the numbers that stand for them in a table.

Such an input is an axis with a knot at each level's code. A point on a knot reads that layer of
the table alone, so the kernels and the exports need to know nothing of categories.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from math import floor, isfinite
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, number
from mobydic.errors import InputError

MAX_LEVELS = 256  # the penalty couples every pair of levels
MOST_FRACTIONS = 0.5  # of the labels. With more such as "2.71", the column is a measurement
MOST_NUMBERS = 32  # beside text. With more, too, the text is a fault in a measurement
LISTED_LEVELS = 12  # in an error


@dataclass(frozen=True)
class Levels:
    """The labels of one input's levels, in the order of their codes.

    A label that spells a number is its own code, so that gear 3 is 3 in an array and in C. Those
    come first. The others count on from the highest of them, or from 0.
    """

    labels: tuple[str, ...]

    def __post_init__(self) -> None:
        labels = self.labels
        if len(labels) > MAX_LEVELS:
            raise InputError(f"it has {len(labels):,} levels, and the limit is {MAX_LEVELS}")
        is_spelled_well = all(label and label == label_of(label) for label in labels)
        if not (labels and is_spelled_well and len(set(labels)) == len(labels)):
            raise InputError(f"levels must be distinct labels, not {self}")
        if (np.diff(self.codes) <= 0).any():
            raise InputError(f"levels that are numbers must come first, and rise: {self}")

    @classmethod
    def found(cls, values: Iterable[Any], name: str) -> Self:
        """Return the levels among a column's distinct values. Text keeps the order that it has."""
        labels = [label for label in dict.fromkeys(map(label_of, values)) if label]
        numbers = sorted(x for x in map(_number_in, labels) if x is not None)
        texts = [label for label in labels if _number_in(label) is None]
        fractions = sum(not x.is_integer() for x in numbers)
        if texts and (fractions > MOST_FRACTIONS * len(labels) or len(numbers) > MOST_NUMBERS):
            raise InputError(f"{name} must hold real numbers, but has the text {texts[0]!r}")
        if not labels:
            raise InputError(f"{name} is empty")
        if len(labels) > MAX_LEVELS:
            raise InputError(
                f"{name} has {len(labels):,} different texts, and a categorical input may have "
                f"{MAX_LEVELS}. Make it a column of numbers, or leave it out of the inputs"
            )
        return cls((*map(label_of, numbers), *texts))

    @cached_property
    def codes(self) -> FloatArray:
        """The number that stands for each level."""
        codes: list[float] = []
        for label in self.labels:
            spelled = _number_in(label)
            following = max(floor(codes[-1]) + 1, 0) if codes else 0
            codes.append(following if spelled is None else spelled)
        return np.array(codes, np.float64)

    def encode(self, values: NDArray[Any], name: str) -> FloatArray:
        """Return the code of each label in a vector, or NaN where it is missing.

        Where no label is a number, a number may also be a code already.
        """
        import pandas as pd  # a function without categories need not load it

        known = dict(zip(self.labels, self.codes, strict=True)) | {"": np.nan}
        takes_codes = _number_in(self.labels[0]) is None
        places, distinct = pd.factorize(values)
        codes: list[Any] = []
        for value in distinct:
            if takes_codes and isinstance(value, Real) and value in self.codes:
                codes.append(value)
            elif (label := label_of(value)) in known:
                codes.append(known[label])
            else:
                raise self._unknown(label, name)
        return np.array([*codes, np.nan], np.float64)[places]  # a missing one has the place -1

    def label(self, code: float) -> str:
        """Return the label of the level with this code."""
        return self.labels[int(np.searchsorted(self.codes, code))]

    def code(self, label: Any, name: str) -> float:
        """Return the code of one level. In an error, `name` is what gave its label."""
        return number(self.encode(np.array([label], object), name), name)

    def require_codes(self, values: NDArray[Any], name: str) -> None:
        """Raise an error that names the first number which is neither a level's code nor NaN."""
        is_wrong = ~(np.isin(values, self.codes) | np.isnan(values))
        if is_wrong.any():
            raise self._unknown(label_of(values[is_wrong][0]), name)

    def _unknown(self, label: str, name: str) -> InputError:
        return InputError(f"{name} has the unknown level {label[:80]!r}. The levels are {self}")

    def __str__(self) -> str:
        more = len(self.labels) - LISTED_LEVELS
        listed = ", ".join(repr(label[:80]) for label in self.labels[:LISTED_LEVELS])
        return f"{listed} and {more} more" if more > 0 else listed


def label_of(value: Any) -> str:
    """Spell a level, so that 3, 3.0 and " 3" are one. A missing value gives ""."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if value is None or (isinstance(value, Real) and value != value):
        return ""
    text = str(value).strip()
    spelled = _number_in(text)
    return text if spelled is None else repr(spelled + 0.0).removesuffix(".0")


def _number_in(label: str) -> float | None:
    """Return the finite number that a label spells, if it does. Python would read 1_2 as 12."""
    try:
        value = float(label)
    except ValueError:
        return None
    return value if isfinite(value) and "_" not in label else None
