"""The constraints that users state. Each checks its arguments, and gives its rows for a basis.

`Bounds`, `Monotone`, `Convex`, `Concave` and `Fixed` speak of the function, so they mean the same
on any grid. Their rows are derived in `conditions`. `Locked` and `LinearRows` speak of particular
weights, so they are rows already, and need a grid that the user gives.
"""

from collections.abc import Callable, Mapping, Sequence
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
from mobydic.constraints.base import Column, Constraint, as_floats
from mobydic.constraints.conditions import (
    DifferenceRule,
    derivative_rows,
    slice_rows,
    slope_changes,
    slopes,
    value_rows,
)
from mobydic.constraints.rows import NO_CAP, ConstraintRows, RowBuilder, Stencil
from mobydic.errors import InputError, OutsideDomainError
from mobydic.simplicial import Basis
from mobydic.simplicial.levels import Levels

IS_INCREASING = {True: True, False: False, -1: False, "increasing": True, "decreasing": False}
"""The ways to write the direction of `Monotone`. The key True also matches 1."""


@dataclass(frozen=True, repr=False)
class Bounds(Constraint):
    """Keep lower <= f <= upper on the whole domain.

    Args:
        lower: The least value, or one for each output. None sets no limit.
        upper: The greatest value, likewise.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> x, y = [0, 1, 2, 3], [-1.0, 0.25, 0.5, 2.0]
        >>> result = mobydic.fit(x, y, grid=3, lam=0, constraints=mobydic.Bounds(0, 1))
        >>> result.function(x).round(3).tolist()
        [0.0, 0.25, 0.5, 1.0]
    """

    lower: Any = None
    upper: Any = None

    per_output = ("lower", "upper")

    def __post_init__(self) -> None:
        lower, upper = limits(self.lower, self.upper, "Bounds")
        for name, values in (("lower", lower), ("upper", upper)):
            if getattr(self, name) is not None:
                self._set(name, as_floats(values))

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        lower = -np.inf if self.lower is None else self.lower
        upper = np.inf if self.upper is None else self.upper
        return value_rows(basis, lower, upper)


@dataclass(frozen=True, repr=False)
class AlongInput(Constraint):
    """A constraint on the function along one input."""

    input: Column

    def indexed(self, convert: Callable[[Column], Column], inputs: int) -> Self:
        return replace(self, input=convert(self.input))


@dataclass(frozen=True, repr=False)
class _Shape(AlongInput):
    """A limit on a derivative along one input: on all of it, or `between` two coordinates."""

    _: KW_ONLY
    between: Any = None

    def __post_init__(self) -> None:
        self._set("between", checked_range(self.between, type(self).__name__))

    @property
    def required_knots(self) -> Mapping[int, Sequence[float]]:
        return {self.input: [end for end in self.between or () if end is not None]}

    def _limited(
        self, basis: Basis, rule: DifferenceRule, lower: float, upper: float
    ) -> list[ConstraintRows]:
        """Return the rows that keep the derivative between the limits."""
        start, end = self.between or (None, None)
        span = -np.inf if start is None else start, np.inf if end is None else end
        low, high = basis.domain[:, self.input]
        if span[0] >= high or span[1] <= low:
            raise OutsideDomainError(f"{self} lies outside the domain {low:g} to {high:g}")
        return derivative_rows(basis, self.input, rule, lower, upper, span)


@dataclass(frozen=True, repr=False)
class Monotone(_Shape):
    """Keep f from falling as one input grows or, with `increasing=False`, from rising.

    Args:
        input: The index or name of the input.
        increasing: The direction.
        min_slope: The least df/dx, in the data's units. Slopes carry their sign, so those of a
            decreasing function are at most 0.
        max_slope: The greatest df/dx, likewise.
        between: (low, high) of the part of the input on which it holds. Either may be None.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> x, y = [0, 1, 2, 3], [1.0, 3.0, 2.0, 4.0]
        >>> result = mobydic.fit(x, y, grid=3, lam=0, constraints=mobydic.Monotone(0))
        >>> result.function(x).round(3).tolist()
        [1.0, 2.5, 2.5, 4.0]
    """

    increasing: Any = True
    _: KW_ONLY
    min_slope: float | None = None
    max_slope: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if is_sequence(self.increasing) or self.increasing not in IS_INCREASING:
            raise InputError(f"increasing must be True or False, not {self.increasing!r}")
        self._set("increasing", IS_INCREASING[self.increasing])
        self._set("min_slope", self._checked_slope(self.min_slope, "min_slope", -np.inf))
        self._set("max_slope", self._checked_slope(self.max_slope, "max_slope", np.inf))
        least, greatest = self._slopes
        if least > greatest:
            raise InputError(f"min_slope {least:g} is above max_slope {greatest:g}")

    @property
    def required_inputs(self) -> tuple[int, ...]:
        least, greatest = self._slopes
        return () if least <= 0 <= greatest else (self.input,)

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        return self._limited(basis, slopes, *self._slopes)

    def _checked_slope(self, given: Any, name: str, unlimited: float) -> float | None:
        if given is None or np.array_equal(given, unlimited):
            return None
        slope = number(given, name)
        problem = f"{name} is {slope:g}, but slopes carry their sign"
        if self.increasing and slope < 0:
            raise InputError(f"{problem}: an increasing function's are at least 0")
        if not self.increasing and slope > 0:
            raise InputError(f"{problem}: a decreasing function's are at most 0")
        return slope

    @property
    def _slopes(self) -> tuple[float, float]:
        """The least and the greatest slope that are allowed."""
        least, greatest = (0.0, np.inf) if self.increasing else (-np.inf, 0.0)
        return (
            least if self.min_slope is None else self.min_slope,
            greatest if self.max_slope is None else self.max_slope,
        )


@dataclass(frozen=True, repr=False)
class Convex(_Shape):
    """Keep the slope along one input from falling as that input grows.

    In a term of several inputs, this holds on the grid lines only. Between them it would also fix
    the sign of the mixed derivatives, which a convex function need not do.

    Args:
        input: The index or name of the input.
        between: (low, high) of the part of the input on which it holds. Either may be None.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> x, y = [0, 1, 2, 3], [1.0, 5.0, 3.0, 9.0]
        >>> result = mobydic.fit(x, y, grid=3, lam=0, constraints=mobydic.Convex(0))
        >>> result.function(x).round(3).tolist()
        [2.0, 3.0, 4.0, 9.0]
    """

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        return self._limited(basis, slope_changes, 0.0, np.inf)


@dataclass(frozen=True, repr=False)
class Concave(_Shape):
    """Keep the slope along one input from rising as that input grows.

    In a term of several inputs, this holds on the grid lines only, as `Convex` does.

    Args:
        input: The index or name of the input.
        between: (low, high) of the part of the input on which it holds. Either may be None.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> x, y = [0, 1, 2, 3], [1.0, 7.0, 5.0, 9.0]
        >>> result = mobydic.fit(x, y, grid=3, lam=0, constraints=mobydic.Concave(0))
        >>> result.function(x).round(3).tolist()
        [1.0, 6.0, 7.0, 8.0]
    """

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        return self._limited(basis, slope_changes, -np.inf, 0.0)


@dataclass(frozen=True, repr=False)
class Fixed(Constraint):
    """Make f = value on a whole slice of the domain, or at a point.

    Args:
        at: {input: coordinate}, with inputs by index or name. The slice is where those inputs
            have those coordinates, whatever the others are. With every input it is a point, which
            may also be given as a list of its coordinates. A categorical input takes a level.
        value: The value there, or one for each output.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> X, y = [[0, 0], [1, 0], [0, 1], [1, 1]], [0.9, 1.2, 2.0, 3.0]
        >>> at_rest = mobydic.Fixed({1: 0.0}, value=1.0)
        >>> result = mobydic.fit(X, y, grid=1, lam=0, constraints=at_rest)
        >>> result.function([[0.3, 0], [0.8, 0], [1, 1]]).round(3).tolist()
        [1.0, 1.0, 3.0]
    """

    at: Any
    value: Any

    per_output = ("value",)

    def __post_init__(self) -> None:
        name = "A coordinate of Fixed"
        if isinstance(self.at, Mapping):
            at = {k: x if isinstance(x, str) else number(x, name) for k, x in self.at.items()}
            self._set("at", at)
        else:
            self._set("at", tuple(finite_array(self.at, name).ravel().tolist()))
        if not self.at:
            raise InputError("Fixed needs the coordinate of at least one input")
        self._set_per_output("value", "The value of Fixed")

    @property
    def required_inputs(self) -> tuple[int, ...]:
        return tuple(self.fixes)

    @property
    def fixes(self) -> Mapping[int, float]:
        return self.at if isinstance(self.at, dict) else dict(enumerate(self.at))

    def indexed(self, convert: Callable[[Column], Column], inputs: int) -> Self:
        if isinstance(self.at, tuple) and len(self.at) != inputs:
            raise InputError(
                f"{self} needs a coordinate for each of the {inputs} inputs. "
                "For a slice, give {input: coordinate}"
            )
        at = {convert(column): coordinate for column, coordinate in self.fixes.items()}
        if len(at) < len(self.at):
            raise InputError(f"{self} names an input twice")
        return replace(self, at=at)

    def coded(self, levels: Mapping[int, Levels], inputs: int) -> Self:
        def coordinate(k: int, x: Any) -> float:
            if k in levels:
                return levels[k].code(x, str(self))
            return number(x, f"A coordinate of {self}")

        return replace(self, at={k: coordinate(k, x) for k, x in self.fixes.items()})

    def rows(self, basis: Basis) -> list[ConstraintRows]:
        point = np.array([self.at.get(column, np.nan) for column in range(basis.inputs)])
        outside = np.flatnonzero(basis.beyond(point))
        if outside.size:
            column = outside[0]
            low, high = basis.domain[:, column]
            raise OutsideDomainError(
                f"{self} lies at {point[column]}, outside the domain {low} to {high}. "
                "Give a domain that holds it"
            )
        return [slice_rows(basis, self.at, self.value)]


@dataclass(frozen=True, repr=False)
class Locked(Constraint):
    """Make some entries of the table keep given values. This needs a given grid.

    Args:
        entries: {place: value}, where a place is a weight's number or, for a single table, its
            indices (i, j, ...). Or the whole table, or all the weights, with NaN in each entry
            that is to be fitted.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> x, y = [0, 1, 2, 3], [1.0, 2.0, 3.0, 4.0]
        >>> result = mobydic.fit(x, y, grid=3, lam=0, constraints=mobydic.Locked({2: 3.5}))
        >>> result.function.weights.round(3).tolist()
        [1.0, 2.0, 3.5, 4.0]
    """

    entries: Any

    needs_grid = True
    __eq__, __hash__ = object.__eq__, object.__hash__  # arrays have no plain equality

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
            numbers = np.array([self._weight_number(at, shape) for at in self.entries], np.int64)
            values = np.array(list(self.entries.values()))
        elif self.entries.shape in (shape, (basis.size,)):
            weights = self.entries.ravel(order="F")
            numbers = np.flatnonzero(~np.isnan(weights))
            values = weights[numbers]
        else:
            raise InputError(f"{self} must have the shape {shape}, not {self.entries.shape}")
        return [RowBuilder(basis.size).add(Stencil.of(numbers), values, values).rows()]

    def _weight_number(self, place: Any, shape: tuple[int, ...]) -> int:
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
    """Keep lower <= matrix @ weights <= upper. This needs a given grid.

    Args:
        matrix: Dense or sparse, of shape (rows, weights). Weights are numbered term after term,
            with the first axis fastest.
        lower: One limit, or one for each row. None sets no limit.
        upper: Likewise.
        output: The index or name of the one output that it applies to. By default, all.

    Example:
        >>> import mobydic
        >>> x, y = [0, 1, 2, 3], [1.0, 2.0, 3.0, 4.0]
        >>> small_rise = mobydic.LinearRows([[-1, 0, 0, 1]], upper=2)  # last weight less first
        >>> result = mobydic.fit(x, y, grid=3, lam=0, constraints=small_rise)
        >>> result.function.weights.round(3).tolist()
        [1.5, 2.0, 3.0, 3.5]
    """

    matrix: Any
    lower: Any = None
    upper: Any = None

    needs_grid = True
    __eq__, __hash__ = object.__eq__, object.__hash__  # arrays have no plain equality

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


def limits(lower: Any, upper: Any, owner: str) -> tuple[FloatArray, FloatArray]:
    """Return checked lower and upper limits as vectors, infinite where None was given.

    Their lengths are equal, or one of them is 1. Messages call the constraint `owner`.
    """
    if lower is None and upper is None:
        raise InputError(f"{owner} needs a lower limit, an upper limit or both")
    low = _vector(-np.inf if lower is None else lower, f"lower of {owner}")
    high = _vector(np.inf if upper is None else upper, f"upper of {owner}")
    lengths_match = len(low) == len(high) or 1 in (len(low), len(high))
    if not (low.size and high.size and lengths_match):
        raise InputError(f"{owner} has {len(low)} lower limits but {len(high)} upper limits")
    has_room = (low <= high) & (low < np.inf) & (high > -np.inf)  # false for NaN too
    if not has_room.all():
        least, most = (side[~has_room][0] for side in np.broadcast_arrays(low, high))
        raise InputError(f"{owner} leaves no value between lower {least:g} and upper {most:g}")
    return low, high


def checked_range(between: Any, owner: str) -> tuple[float | None, float | None] | None:
    """Return the two ends of a part of an axis, with None for an end that is open."""
    if between is None:
        return None
    name = f"between of {owner}"
    if not is_sequence(between) or len(between) != 2:
        raise InputError(f"{name} must be (low, high), not {between!r}")
    low, high = (
        None if end is None or np.array_equal(end, unlimited) else number(end, name)
        for end, unlimited in zip(between, (-np.inf, np.inf), strict=True)
    )
    if low is not None and high is not None and low >= high:
        raise InputError(f"{name} must rise, but goes from {low:g} to {high:g}")
    return low, high


def _vector(given: Any, name: str) -> FloatArray:
    return np.array(real_array(given, name), np.float64).ravel()
