"""A term that is a table multiplied by an input: as users state it, and as a basis holds it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mobydic.arguments import FloatArray, is_sequence
from mobydic.errors import InputError


@dataclass(frozen=True, repr=False)
class Times:
    """An entry of `terms`: a table on some inputs, multiplied by an input.

    The factor enters as it is. It is never clamped, so the term stays proportional to it past the
    range of the training rows.

    Args:
        factor: The index or name of the input that multiplies the table.
        columns: The inputs of the table: one, or several in a tuple.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> soc, current = np.random.default_rng(0).random((2, 200))
        >>> X, volts = np.column_stack([soc, current]), 3 + soc + current * (0.2 - 0.1 * soc)
        >>> result = mobydic.fit(X, volts, terms=[0, mobydic.Times(1, 0)], grid=4)
        >>> open_circuit, resistance = result.function.tables
        >>> round(float(open_circuit(0.5)), 3), round(float(resistance(0.5)), 3)
        (3.5, 0.15)
    """

    factor: Any
    columns: Any

    def __post_init__(self) -> None:
        columns = tuple(self.columns) if is_sequence(self.columns) else (self.columns,)
        object.__setattr__(self, "columns", columns)
        if is_sequence(self.factor) or not columns:
            raise InputError(
                f"{self} must name one input as the factor, and then one or more for its table"
            )

    def __repr__(self) -> str:
        return f"Times({self.factor!r}, {self.columns!r})"


class Factor(NamedTuple):
    """The input that multiplies a term of a basis. The term is x[column] / unit times its table."""

    column: int
    low: float
    """With `high`, the range that fixed point provides for, and over which constraints hold."""
    high: float
    unit: float = 1.0
    """A fit measures the factor against its largest size, so that all its weights are in the
    output's units and one penalty suits them. In a function it is always 1."""

    @classmethod
    def for_fit(cls, column: int, low: float, high: float) -> "Factor":
        """Return the factor with the unit that a fit needs."""
        return cls(column, float(low), float(high), float(max(abs(low), abs(high))))

    def at(self, points: FloatArray) -> FloatArray:
        """Return the factor at each point, or NaN where the input is not finite."""
        values = points[:, self.column] / self.unit
        return np.where(np.isfinite(values), values, np.nan)


StatedTerm: TypeAlias = tuple[int, ...] | Times
"""An entry of `terms`, with its inputs as indices."""


def indexed_term(term: Any, index: Callable[[Any], int]) -> StatedTerm:
    """Return a user's term, which is one input, several or a `Times`, with `index` of each."""
    if isinstance(term, Times):
        return Times(index(term.factor), tuple(map(index, term.columns)))
    return tuple(map(index, term if is_sequence(term) else [term]))


def columns_of_term(term: StatedTerm) -> tuple[int, ...]:
    """Return the inputs that a term's table reads."""
    return term.columns if isinstance(term, Times) else term


def names_in(terms: Any) -> list[str]:
    """Return the columns that a user's terms give by name, before anything is checked."""
    if isinstance(terms, Times):
        return names_in([terms.factor, terms.columns])
    if isinstance(terms, list | tuple):
        return [name for term in terms for name in names_in(term)]
    return [terms] if isinstance(terms, str) else []
