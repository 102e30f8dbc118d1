"""The hat functions of one grid, or of several whose functions are summed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray, one_of, whole_number
from mobydic.errors import InputError, OutsideDomainError, TooLargeError
from mobydic.simplicial import kernels
from mobydic.simplicial.grid import MAX_VERTICES, Grid, rounding_margin
from mobydic.simplicial.layout import Group, pack
from mobydic.simplicial.points import as_points

INTERPOLATIONS = ("simplicial", "multilinear")
MOST_MULTILINEAR_AXES = 10  # a point reads 2^n weights of a term


class Term(NamedTuple):
    """One table of a sum: a grid, and the input column that each of its axes reads.

    Example:
        >>> from mobydic import Basis, Grid, Term
        >>> term = Term(Grid([[0, 1], [0, 5, 10]]), columns=(2, 0))
        >>> Basis([term]).inputs
        3
    """

    grid: Grid
    columns: tuple[int, ...]


@dataclass(frozen=True, eq=False, init=False)
class Basis:
    """The hat functions of one or more terms. Their vertices are numbered term after term.

    A vertex's hat function is 1 there, 0 at the other vertices of its grid, and linear on each
    simplex. Its value at a point is that vertex's barycentric coordinate. With multilinear
    interpolation it is instead the product of a hat function along each axis.

    Args:
        terms: Pairs of a grid and the input columns that its axes read.
        inputs: The number of input columns. None means up to the last one that is read.
        interpolation: "simplicial" or "multilinear".

    Example:
        >>> from mobydic import Basis, Grid
        >>> basis = Basis([(Grid([[0, 1, 2]]), [0])])
        >>> basis.matrix([0.25, 2]).toarray()
        array([[0.75, 0.25, 0.  ],
               [0.  , 0.  , 1.  ]])
    """

    terms: tuple[Term, ...]
    """Each grid, with the input columns that it reads."""
    inputs: int
    """The number of input columns."""
    domain: FloatArray
    """Minima, then maxima. They are infinite for an input that no term reads."""
    interpolation: str = "simplicial"
    """How every term is read between its knots: "simplicial" or "multilinear"."""

    def __init__(
        self,
        terms: Iterable[tuple[Grid, Iterable[int]]],
        inputs: int | None = None,
        *,
        interpolation: str = "simplicial",
    ):
        checked = tuple(_checked_term(grid, columns) for grid, columns in terms)
        if not checked:
            raise InputError("terms must hold at least one term")
        needed = 1 + max(max(term.columns) for term in checked)
        count = needed if inputs is None else whole_number(inputs, "inputs", least=needed)
        object.__setattr__(self, "terms", checked)
        object.__setattr__(self, "inputs", count)
        object.__setattr__(self, "domain", _common_domain(checked, count))
        object.__setattr__(self, "interpolation", checked_interpolation(interpolation))
        axes = max(term.grid.dims for term in checked)
        if interpolation == "multilinear" and axes > MOST_MULTILINEAR_AXES:
            raise TooLargeError(
                f"A multilinear term of {axes} inputs reads {2**axes:,} weights for each point, "
                f"and the limit is {MOST_MULTILINEAR_AXES} inputs. Use simplices, or a sum of terms"
            )
        if self.size > MAX_VERTICES:
            raise TooLargeError(
                f"The terms have {self.size:,} vertices, and the limit is {MAX_VERTICES:,}"
            )

    @classmethod
    def of(cls, *grids: Grid, interpolation: str = "simplicial") -> Self:
        """Return the basis whose terms read consecutive columns, each column once."""
        spans = _spans(grid.dims for grid in grids)
        columns = (range(span.start, span.stop) for span in spans)
        return cls(zip(grids, columns, strict=True), interpolation=interpolation)

    def part(self, term: int) -> Self:
        """Return the basis of one term alone, which takes the same input columns."""
        return type(self)([self.terms[term]], self.inputs, interpolation=self.interpolation)

    def of_inputs(self, kept: Sequence[int]) -> Self:
        """Return the basis for points that hold only these columns. It must read no other."""
        terms = ((grid, map(kept.index, columns)) for grid, columns in self.terms)
        return type(self)(terms, len(kept), interpolation=self.interpolation)

    def interpolated(self, interpolation: str) -> Self:
        """Return the same terms with another interpolation."""
        return type(self)(self.terms, self.inputs, interpolation=interpolation)

    @cached_property
    def is_multilinear(self) -> bool:
        """Whether any term is read otherwise than on simplices. On one axis, the two agree."""
        return self.interpolation == "multilinear" and any(len(t.columns) > 1 for t in self.terms)

    def require_plain(self, user: str) -> None:
        """Raise `InputError` unless this is a sum of simplicial tables, as `user` needs."""
        if self.is_multilinear:
            raise InputError(
                f"{user} reads a table on simplices, but this one is multilinear. "
                'Fit it with interpolation="simplicial"'
            )

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        """Where each term's weights lie."""
        return _spans(term.grid.size for term in self.terms)

    @property
    def size(self) -> int:
        """The number of vertices."""
        return int(self.slices[-1].stop)

    @cached_property
    def slots(self) -> tuple[slice, ...]:
        """Where each term's entries lie among the non-zeros of one row of the basis matrix.

        A term on n axes has n + 1 such slots, one for each vertex of the point's simplex. A
        multilinear term has 2^n, one for each corner of the point's cell.
        """
        dims = (term.grid.dims for term in self.terms)
        return _spans(2**n if self.is_multilinear else n + 1 for n in dims)

    @cached_property
    def groups(self) -> tuple[Group, ...]:
        """The terms, packed for the compiled kernels."""
        return pack(self.terms, self.slots)

    def constant(self) -> FloatArray:
        """Return the weights of the function 1: ones in the first term, and zeros in the others."""
        weights = np.zeros(self.size)
        weights[self.slices[0]] = 1.0
        return weights

    def matrix(self, X: ArrayLike, *, outside: str = "clamp") -> sparse.csr_array:
        """Return G (points x vertices), where G[k, v] is vertex v's hat function at X[k].

        Args:
            X: The points, one a row. One that holds a NaN gets a NaN in its row of G.
            outside: A point outside the domain is moved to its edge ("clamp"), gets a NaN in its
                row ("nan"), or is an error ("raise").
        """
        one_of(outside, ("clamp", "nan", "raise"), "outside rule")
        points, _ = as_points(X, self.inputs)
        shares, vertices, outsiders = self.locate(points, outside == "nan")
        if outsiders and outside == "raise":
            self.require_inside(points)
        return self.assemble(shares, vertices)

    def assemble(self, shares: FloatArray, vertices: kernels.Indices) -> sparse.csr_array:
        """Return the basis matrix G, given its entries from `locate`."""
        index = sparse.get_index_dtype(maxval=shares.size)
        starts = np.arange(0, shares.size + 1, len(shares), dtype=index)
        entries = shares.T.flatten(), vertices.T.astype(index, order="C").ravel(), starts
        return sparse.csr_array(entries, (shares.shape[1], self.size))

    def locate(
        self, points: NDArray[Any], strict: bool = False
    ) -> tuple[FloatArray, kernels.Indices, int]:
        """Find each point's simplex, or its cell, in each term.

        Args:
            points: N x inputs.
            strict: Whether a point outside the domain gets NaN, and is not clamped.

        Returns:
            The barycentric coordinates and their vertices, which are the entries of G and their
            columns, each as slots x N. Then a count that is above 0 if any point is outside or NaN.
        """
        shape = (self.slots[-1].stop, len(points))
        shares, vertices = np.empty(shape), np.empty(shape, np.uint32)
        points = points.astype(np.float64, copy=False)
        locate = kernels.locate_multilinear if self.is_multilinear else kernels.locate
        outsiders = sum(
            locate(group.dims)(*group.arrays, points, strict, shares, vertices)
            for group in self.groups
        )
        return shares, vertices, outsiders

    def beyond(self, points: NDArray[Any]) -> BoolArray:
        """Tell which entries of the points lie outside the domain by more than rounding."""
        margin = rounding_margin(self.domain)
        return (points < self.domain[0] - margin) | (points > self.domain[1] + margin)

    def require_inside(self, points: NDArray[Any], first_row: int = 0) -> None:
        """Raise an error that names the first point outside the domain, if there is one."""
        if len(outside := np.argwhere(self.beyond(points))):
            row, column = outside[0]
            low, high = self.domain[:, column]
            raise OutsideDomainError(
                f"X has {points[row, column]} in row {first_row + row}, column {column}, "
                f"outside the domain {low} to {high}"
            )

    def __repr__(self) -> str:
        terms = " + ".join(f"{term.columns}: {term.grid.intervals}" for term in self.terms)
        return f"<Basis of {self.size} vertices, inputs and intervals {terms}>"


def checked_interpolation(name: Any) -> str:
    """Return the name of an interpolation, or raise `InputError`."""
    return one_of(name, INTERPOLATIONS, "interpolation")


def _spans(lengths: Iterable[int]) -> tuple[slice, ...]:
    """Return consecutive slices of these lengths."""
    return tuple(slice(*ends) for ends in pairwise(accumulate(lengths, initial=0)))


def _checked_term(grid: Grid, columns: Iterable[int]) -> Term:
    numbers = tuple(whole_number(column, "A column of a term") for column in columns)
    if len(set(numbers)) != len(numbers) or len(numbers) != grid.dims:
        raise InputError(f"A term on {grid.dims} axes needs as many distinct columns: {numbers}")
    return Term(grid, numbers)


def _common_domain(terms: Iterable[Term], inputs: int) -> FloatArray:
    """Return the box that the terms cover. Those that read the same input must agree on it."""
    domain = np.repeat([[-np.inf], [np.inf]], inputs, axis=1)
    for grid, columns in terms:
        for column, ends in zip(columns, grid.domain.T, strict=True):
            if np.isfinite(domain[0, column]) and (domain[:, column] != ends).any():
                raise InputError(f"The terms that read column {column} must span the same range")
            domain[:, column] = ends
    domain.flags.writeable = False
    return domain
