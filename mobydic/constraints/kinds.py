"""The constraints that users state."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np
from scipy import sparse

from mobydic.arguments import (
    FloatArray,
    finite_array,
    is_sequence,
    number,
    real_array,
    whole_number,
)
from mobydic.constraints.base import Column, Constraint
from mobydic.constraints.conditions import derivative_rows, kinks, range_rows, slice_rows, slopes
from mobydic.constraints.rows import NO_CAP, ConstraintRows, RowBuilder, Stencil
from mobydic.errors import InputError, OutsideDomainError
from mobydic.simplicial import Basis

DIRECTIONS = {True: True, False: False, -1: False, "increasing": True, "decreasing": False}


@dataclass(frozen=True, repr=False)
class Bounds(Constraint):
    """lower <= f <= upper on the whole domain. Either may be None, or hold one number an output."""

    lower: Any = None
    upper: Any = None

    per_output = ("lower", "upper")

    def __post_init__(self) -> None:
        lower, upper = limits(self.lower, self.upper, "Bounds")
        for name, values in (("lower", lower), ("upper", upper)):
            if getattr(self, name) is not None:
                self._set(name, _plain(values))

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        lower = -np.inf if self.lower is None else self.lower
        return range_rows(basis, lower, np.inf if self.upper is None else self.upper)


@dataclass(frozen=True, repr=False)
class _Along(Constraint):
    input: Column

    def indexed(self, index: Callable[[Column], Column], inputs: int) -> Self:
        return replace(self, input=index(self.input))


@dataclass(frozen=True, repr=False)
class Monotone(_Along):
    """f never falls as this input grows or, with `increasing=False`, never rises.

    `min_slope` and `max_slope` limit df/dx further. They are in the data's units and carry their
    sign, so those of a decreasing function are at most 0.
    """

    increasing: Any = True
    _: KW_ONLY
    min_slope: float | None = None
    max_slope: float | None = None

    def __post_init__(self) -> None:
        if is_sequence(self.increasing) or self.increasing not in DIRECTIONS:
            raise InputError(f"increasing must be True or False, not {self.increasing!r}")
        self._set("increasing", DIRECTIONS[self.increasing])
        for name, none in (("min_slope", -np.inf), ("max_slope", np.inf)):
            given = getattr(self, name)
            slope = None if given is None or np.array_equal(given, none) else number(given, name)
            if slope and (slope > 0) != self.increasing:
                way = (
                    "an increasing function's are at least"
                    if self.increasing
                    else "a decreasing function's are at most"
                )
                raise InputError(f"{name} is {slope:g}, but slopes carry their sign: {way} 0")
            self._set(name, slope)
        if (span := self._slopes)[0] > span[1]:
            raise InputError(f"min_slope {span[0]:g} is above max_slope {span[1]:g}")

    @property
    def required_inputs(self) -> tuple[int, ...]:
        least, greatest = self._slopes
        return () if least <= 0 <= greatest else (self.input,)

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        return derivative_rows(basis, self.input, slopes, *self._slopes)

    @property
    def _slopes(self) -> tuple[float, float]:
        least, greatest = (0.0, np.inf) if self.increasing else (-np.inf, 0.0)
        return (
            least if self.min_slope is None else self.min_slope,
            greatest if self.max_slope is None else self.max_slope,
        )


@dataclass(frozen=True, repr=False)
class Convex(_Along):
    """The slope along this input never falls. In a term of several inputs: on its grid lines."""

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        return derivative_rows(basis, self.input, kinks, 0.0, np.inf)


@dataclass(frozen=True, repr=False)
class Concave(_Along):
    """The slope along this input never rises. In a term of several inputs: on its grid lines."""

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        return derivative_rows(basis, self.input, kinks, -np.inf, 0.0)


@dataclass(frozen=True, repr=False)
class Fixed(Constraint):
    """f = value wherever the inputs in `at`, {input: coordinate}, have those coordinates.

    That is a slice or, if it names every input, a point. A point may also be a list of its
    coordinates. `value` may hold one number an output.
    """

    at: Any
    value: Any

    per_output = ("value",)

    def __post_init__(self) -> None:
        name = "A coordinate of Fixed"
        if isinstance(self.at, Mapping):
            self._set("at", {column: number(x, name) for column, x in self.at.items()})
        else:
            self._set("at", tuple(finite_array(self.at, name).ravel().tolist()))
        if not self.at:
            raise InputError("Fixed needs the coordinate of at least one input")
        self._set("value", _plain(finite_array(self.value, "The value of Fixed")))

    @property
    def required_inputs(self) -> tuple[int, ...]:
        return tuple(self.fixes)

    @property
    def fixes(self) -> Mapping[int, float]:
        return self.at if isinstance(self.at, dict) else dict(enumerate(self.at))

    def indexed(self, index: Callable[[Column], Column], inputs: int) -> Self:
        if isinstance(self.at, tuple) and len(self.at) != inputs:
            raise InputError(
                f"{self} needs a coordinate for each of the {inputs} inputs. "
                "For a slice, give {input: coordinate}"
            )
        at = {index(column): coordinate for column, coordinate in self.fixes.items()}
        if len(at) < len(self.at):
            raise InputError(f"{self} names an input twice")
        return replace(self, at=at)

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        point = np.array([self.at.get(column, np.nan) for column in range(basis.inputs)])
        for column in np.flatnonzero(basis.beyond(point)):
            low, high = basis.domain[:, column]
            raise OutsideDomainError(
                f"{self} lies at {point[column]}, outside the domain {low} to {high}. "
                "Give a domain that holds it"
            )
        return [slice_rows(basis, self.at, self.value)]


def limits(lower: Any, upper: Any, owner: str) -> tuple[FloatArray, FloatArray]:
    """Return checked lower and upper limits as vectors, infinite where None was given."""
    if lower is None and upper is None:
        raise InputError(f"{owner} needs a lower limit, an upper limit or both")
    low, high = (
        np.array(real_array(none if given is None else given, f"{name} of {owner}"), float).ravel()
        for given, none, name in ((lower, -np.inf, "lower"), (upper, np.inf, "upper"))
    )
    if not low.size or not high.size or len({len(low), len(high)} - {1}) > 1:
        raise InputError(f"{owner} has {len(low)} lower limits but {len(high)} upper limits")
    for least, most in np.column_stack(np.broadcast_arrays(low, high))[
        ~((low <= high) & (low < np.inf) & (high > -np.inf))
    ]:
        raise InputError(f"{owner} leaves no value between lower {least:g} and upper {most:g}")
    return low, high


def _plain(values: FloatArray) -> float | tuple[float, ...]:
    return float(values.item()) if values.size == 1 else tuple(values.ravel().tolist())


@dataclass(frozen=True, repr=False)
class Locked(Constraint):
    """Table entries that keep given values.

    `entries` is {place: value}, where a place is a weight's number or, for a single table, its
    indices (i, j, ...). Or it is the whole table, or all the weights, with NaN wherever free.
    """

    entries: Any

    needs_grid = True
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        entries: Any
        if isinstance(self.entries, Mapping):
            entries = {at: number(value, "A locked value") for at, value in self.entries.items()}
        else:
            entries = np.array(real_array(self.entries, "The table of Locked"), np.float64)
            finite_array(entries[~np.isnan(entries)], "A locked value")
        self._set("entries", entries)

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        shape = basis.terms[0].grid.shape if len(basis.terms) == 1 else (basis.size,)
        if isinstance(self.entries, dict):
            numbers = np.array([self._number(at, shape) for at in self.entries], np.int64)
            values = np.array(list(self.entries.values()))
        elif self.entries.shape in (shape, (basis.size,)):
            weights = self.entries.ravel(order="F")
            numbers = np.flatnonzero(~np.isnan(weights))
            values = weights[numbers]
        else:
            raise InputError(f"{self} must have the shape {shape}, not {self.entries.shape}")
        return [RowBuilder(basis.size).add(Stencil.of(numbers), values, values).rows()]

    def _number(self, place: Any, shape: tuple[int, ...]) -> int:
        name = f"The place {place} in {self}"
        if not is_sequence(place):
            return whole_number(place, name, most=prod(shape) - 1)
        if len(place) != len(shape):
            raise InputError(f"{name} must be a weight's number, or indices into the shape {shape}")
        indices = [whole_number(i, name, most=n - 1) for i, n in zip(place, shape, strict=True)]
        return int(np.ravel_multi_index(indices, shape, order="F"))

    def __repr__(self) -> str:
        listed = isinstance(self.entries, dict)
        count = len(self.entries) if listed else np.count_nonzero(~np.isnan(self.entries))
        return f"Locked({count} {'entry' if count == 1 else 'entries'})"


@dataclass(frozen=True, repr=False)
class LinearRows(Constraint):
    """lower <= matrix @ weights <= upper. The matrix, dense or sparse, has a column a weight."""

    matrix: Any
    lower: Any = None
    upper: Any = None

    needs_grid = True
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        name, given = "The matrix of LinearRows", self.matrix
        if not sparse.issparse(given):
            given = real_array(given, name).astype(np.float64)
        if given.ndim not in (1, 2):
            raise InputError(f"{name} must be rows x weights, not of shape {given.shape}")
        matrix = sparse.csr_array(given.reshape(-1, given.shape[-1]), copy=True)
        matrix.data = finite_array(matrix.data, name).copy()
        self._set("matrix", matrix)
        count, sides = matrix.shape[0], limits(self.lower, self.upper, "LinearRows")
        for side, values in zip(("lower", "upper"), sides, strict=True):
            if len(values) not in (1, count):
                raise InputError(f"LinearRows has {count} rows but {len(values)} {side} limits")
            self._set(side, np.broadcast_to(values, count))

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        count, width = self.matrix.shape
        if width != basis.size:
            raise InputError(f"{self} needs a column for each of the {basis.size} weights")
        caps = np.full(count, NO_CAP)
        return [ConstraintRows.scaled(self.matrix.copy(), self.lower, self.upper, width, caps)]

    def __repr__(self) -> str:
        return "LinearRows({} x {})".format(*self.matrix.shape)
