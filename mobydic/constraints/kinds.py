"""Constraints on the function itself. They mean the same on any grid, and for any terms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from mobydic.arguments import FloatArray, finite_array, is_sequence, number, real_array
from mobydic.constraints.ranges import range_rows
from mobydic.constraints.rows import Rows
from mobydic.constraints.shapes import derivative_rows, kinks, slopes
from mobydic.constraints.slices import slice_rows
from mobydic.errors import InputError, OutsideDomainError
from mobydic.simplicial import Basis

Column: TypeAlias = Any
"""An index or a name. Once a constraint is resolved, always an index."""

DIRECTIONS = {True: True, False: False, -1: False, "increasing": True, "decreasing": False}


@dataclass(frozen=True, repr=False)
class Constraint(ABC):
    """What all constraints share. All but `rows` can be asked without a basis, once resolved."""

    _: KW_ONLY
    output: Column | None = None
    """The output that it applies to. None means each of them."""
    label: str | None = field(default=None, compare=False)
    """What messages call it."""

    needs_grid: ClassVar[bool] = False
    """Whether it refers to particular weights, and so means nothing unless the grid is given."""
    per_output: ClassVar[tuple[str, ...]] = ()
    """The fields that may hold a number for each output."""

    @property
    def needs(self) -> tuple[int, ...]:
        """The inputs that the function must read, or this cannot hold or flattens it needlessly."""
        return ()

    @property
    def fixes(self) -> Mapping[int, float]:
        """The coordinates of the slice or point that it holds at `value`. Empty if none."""
        return {}

    def indexed(self, index: Callable[[Column], Column], inputs: int) -> Self:
        """Return it with each of its inputs passed through `index`."""
        return self

    @abstractmethod
    def rows(self, basis: Basis) -> list[Rows]:
        """Return blocks of rows on one output's weights that together make it hold."""

    def __str__(self) -> str:
        return self.label or repr(self)

    def __repr__(self) -> str:
        shown = [repr(getattr(self, item.name)) for item in fields(self) if not item.kw_only]
        shown += [
            f"{item.name}={value!r}"
            for item in fields(self)
            if item.kw_only and item.compare and (value := getattr(self, item.name)) is not None
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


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

    def rows(self, basis: Basis) -> list[Rows]:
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
    def needs(self) -> tuple[int, ...]:
        least, greatest = self._slopes
        return () if least <= 0 <= greatest else (self.input,)

    def rows(self, basis: Basis) -> list[Rows]:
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

    def rows(self, basis: Basis) -> list[Rows]:
        return derivative_rows(basis, self.input, kinks, 0.0, np.inf)


@dataclass(frozen=True, repr=False)
class Concave(_Along):
    """The slope along this input never rises. In a term of several inputs: on its grid lines."""

    def rows(self, basis: Basis) -> list[Rows]:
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
    def needs(self) -> tuple[int, ...]:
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

    def rows(self, basis: Basis) -> list[Rows]:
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
