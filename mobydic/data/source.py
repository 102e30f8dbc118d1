"""What a fit needs of its rows, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import FloatArray, real_array
from mobydic.errors import InputError
from mobydic.simplicial import Basis

if TYPE_CHECKING:
    from mobydic.data.samples import Samples

Sum = TypeVar("Sum")


class Columns(NamedTuple):
    """Some columns of data as the user gave them, and what errors should call them."""

    values: NDArray[Any]
    name: str
    labels: tuple[str, ...] | None = None
    first: int = 0  # the number of the first row and column
    is_vector: bool = False

    @classmethod
    def of(
        cls, value: Any, name: str, labels: tuple[str, ...] | None = None, first: int = 0
    ) -> "Columns":
        """Check an array of rows. A vector is one column."""
        array = real_array(value, name)
        if array.ndim > 2 or array.size == 0:
            raise InputError(f"{name} must have a row a sample, not the shape {array.shape}")
        if array.ndim == 2:
            return cls(array, name, labels, first)
        return cls(array.reshape(-1, 1), name, labels, first, is_vector=True)

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.values.shape[1])

    def label(self, column: int) -> str:
        """Name one of the columns."""
        return f"column {repr(self.labels[column]) if self.labels else column + self.first}"

    def holding(self, values: NDArray[Any]) -> "Columns":
        """Return other rows of the same columns."""
        return self._replace(values=values)

    def column(self, k: int) -> "Columns":
        """Return one of the columns."""
        return self._replace(values=self.values[:, [k]], labels=self.labels and (self.labels[k],))


class Block(NamedTuple):
    """Rows as float64, without those of zero weight."""

    X: FloatArray
    y: FloatArray
    weights: FloatArray | None


class Findings(NamedTuple):
    """What an examination of some rows has shown, in words. Those of two pieces can be joined."""

    remarks: tuple[str, ...] = ()
    dependence: tuple[str, ...] = ()

    def joined(self, other: "Findings") -> "Findings":
        """Keep all the remarks, and the first account of which rows share their errors."""
        return Findings(self.remarks + other.remarks, self.dependence or other.dependence)


Examine = Callable[["Samples"], tuple["Samples", Findings]]
"""From a piece of a stream, to the rows as they should be summed."""


class Source(ABC):
    """Inputs, whose parts stand side by side, and targets. They come in pieces that fit in memory.

    Only in `Samples` do `parts` and `targets` hold the values. Elsewhere they name the columns.
    """

    parts: tuple[Columns, ...]
    targets: Columns
    findings = Findings()
    """Of a stream whose pieces were examined in its last pass."""

    @property
    @abstractmethod
    def rows(self) -> int:
        """The number of rows, those of zero weight included."""

    @property
    @abstractmethod
    def box(self) -> FloatArray:
        """The minima and maxima of the inputs."""

    @property
    def most_rows(self) -> float:
        """A bound on `rows` that costs no pass."""
        return self.rows

    @property
    def inputs(self) -> int:
        """The number of input columns."""
        return sum(part.values.shape[1] for part in self.parts)

    @property
    def outputs(self) -> int:
        """The number of target columns."""
        return self.targets.width

    @abstractmethod
    def pieces(self) -> Iterator["Samples"]:
        """Bring the rows here, a piece at a time and in order."""

    @abstractmethod
    def total(
        self, work: Callable[["Samples"], Sum], combine: Callable[[Sum, Sum], Sum] = add
    ) -> Sum:
        """Apply `work` to each piece that has some weight, where it lies, and combine in order."""

    @abstractmethod
    def read(self, rows: NDArray[np.intp]) -> Block:
        """Return the rows with these indices, which must rise."""

    @abstractmethod
    def check(self, basis: Basis | None = None) -> None:
        """Raise an error that names a value that is not finite, or is outside `basis`."""

    @abstractmethod
    def output(self, k: int) -> "Source":
        """Return the rows with one of their outputs."""

    @abstractmethod
    def in_memory(self, option: str) -> "Samples":
        """Return all the rows at once, for an option that needs them so, or refuse it."""

    def require_passes(self, option: str) -> None:  # noqa: B027  (most sources allow them)
        """Refuse an option that must read the rows more than once, unless they can be."""

    def on(self, basis: Basis, *, searches: bool, examine: Examine | None = None) -> "Source":
        """Return a source that serves any sums over this basis, and `searches` for lam."""
        return self

    def require_like(self, other: "Source") -> None:
        """Raise an error unless these rows have the same columns as `other`."""
        for own, theirs in zip(
            (*self.parts, self.targets), (*other.parts, other.targets), strict=True
        ):
            if own.width != theirs.width:
                raise InputError(
                    f"{own.name} has {own.width} columns but {theirs.name} has {theirs.width}"
                )
            ours, known = own.labels or (), theirs.labels or ()
            if ours != known and set(ours) == set(known):
                raise InputError(f"{own.name} must have its columns as before: {', '.join(known)}")
