"""The hat functions of one grid, or of several whose functions are summed."""

from collections.abc import Iterable, Mapping, Sequence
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
from mobydic.simplicial.grid import MAX_VERTICES, Grid, beyond
from mobydic.simplicial.layout import Group, pack
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.points import as_points
from mobydic.simplicial.times import Factor, StatedTerm, Times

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
        factors: For each term, the input that multiplies its hat functions, or None.
        levels: The levels of each categorical input, by column. Its knots must be their codes.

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
    interpolation: str
    """How every term is read between its knots: "simplicial" or "multilinear"."""
    factors: tuple[Factor | None, ...]
    """For each term, the input that multiplies it, or None."""
    levels: Mapping[int, Levels]
    """The levels of each categorical input, by column."""

    def __init__(
        self,
        terms: Iterable[tuple[Grid, Iterable[int]]],
        inputs: int | None = None,
        *,
        interpolation: str = "simplicial",
        factors: Iterable[Factor | None] | None = None,
        levels: Mapping[int, Levels] | None = None,
    ):
        checked = tuple(_checked_term(grid, columns) for grid, columns in terms)
        if not checked:
            raise InputError("terms must hold at least one term")
        each = (None,) * len(checked) if factors is None else tuple(factors)
        if len(each) != len(checked):
            raise InputError(f"factors must have an entry for each of the {len(checked)} terms")
        levels, given = dict(levels or {}), [factor for factor in each if factor]
        read = [*(max(term.columns) for term in checked), *(own.column for own in given), *levels]
        needed = 1 + max(read)
        count = needed if inputs is None else whole_number(inputs, "inputs", least=needed)
        object.__setattr__(self, "terms", checked)
        object.__setattr__(self, "inputs", count)
        object.__setattr__(self, "domain", _common_domain(checked, given, count))
        object.__setattr__(self, "factors", each)
        object.__setattr__(self, "levels", levels)
        if levels:
            _check_levels(checked, given, levels)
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

    def changed(
        self, terms: Iterable[tuple[Grid, Iterable[int]]] | None = None, **new: Any
    ) -> Self:
        """Return the basis with some of the constructor's arguments replaced."""
        kept = {key: getattr(self, key) for key in ("inputs", "interpolation", "factors", "levels")}
        return type(self)(self.terms if terms is None else terms, **kept | new)

    def part(self, term: int) -> Self:
        """Return the basis of one term alone, which takes the same input columns."""
        return self.changed([self.terms[term]], factors=[self.factors[term]])

    def of_inputs(self, kept: Sequence[int]) -> Self:
        """Return the basis for points that hold only these columns. It must read no other."""
        return self.changed(
            ((grid, map(kept.index, columns)) for grid, columns in self.terms),
            inputs=len(kept),
            factors=[own and own._replace(column=kept.index(own.column)) for own in self.factors],
            levels={kept.index(k): levels for k, levels in self.levels.items() if k in kept},
        )

    @property
    def stated_terms(self) -> list[StatedTerm]:
        """The terms as `fit` takes them: the columns of each, or a `Times`."""
        return [
            Times(factor.column, term.columns) if factor else term.columns
            for term, factor in zip(self.terms, self.factors, strict=True)
        ]

    def term_title(self, term: int, labels: Sequence[str]) -> str:
        """Spell a term with the inputs' labels, as "soc, T" or "I * (soc, T)"."""
        axes, factor = ", ".join(labels[k] for k in self.terms[term].columns), self.factors[term]
        return f"{labels[factor.column]} * ({axes})" if factor else axes

    def term_shape(self, term: int) -> str:
        """Spell the intervals on each axis of a term, as "8 x 4" or "8 x 3 levels"."""
        grid, categorical = self.terms[term].grid, self.categorical_axes(term)
        return " x ".join(
            f"{count + 1} levels" if i in categorical else str(count)
            for i, count in enumerate(grid.intervals)
        )

    @cached_property
    def is_multilinear(self) -> bool:
        """Whether any term is read otherwise than on simplices. On one axis, the two agree."""
        return self.interpolation == "multilinear" and any(len(t.columns) > 1 for t in self.terms)

    @cached_property
    def has_factors(self) -> bool:
        """Whether any term is multiplied by an input."""
        return any(self.factors)

    @cached_property
    def has_axis(self) -> BoolArray:
        """Which inputs an axis reads. Only those can lie outside the domain: a factor cannot."""
        return np.isin(range(self.inputs), [k for term in self.terms for k in term.columns])

    @cached_property
    def units(self) -> FloatArray:
        """For each vertex, the `unit` of its term's factor, or 1."""
        units = [factor.unit if factor else 1.0 for factor in self.factors]
        return np.repeat(units, [term.grid.size for term in self.terms])

    def without_units(self) -> Self:
        """Return the basis whose factors are the inputs as they are. Divide weights by `units`."""
        return self.changed(factors=[own and own._replace(unit=1.0) for own in self.factors])

    def categorical_axes(self, term: int) -> tuple[int, ...]:
        """Return the axes of a term that hold levels."""
        return tuple(i for i, k in enumerate(self.terms[term].columns) if k in self.levels)

    def require_plain(self, user: str, *, allow_multilinear: bool = False) -> None:
        """Raise `InputError` unless this is a sum of simplicial tables of numbers, for `user`."""
        if self.is_multilinear and not allow_multilinear:
            raise InputError(
                f"{user} reads a table on simplices, but this one is multilinear. "
                'Fit it with interpolation="simplicial"'
            )
        if self.has_factors:
            raise InputError(
                f"{user} takes no term that is multiplied by an input, as Times is. "
                "Each of the function's .tables can be used on its own"
            )
        if self.levels:
            raise InputError(f"{user} takes no categorical input, but input {min(self.levels)} is")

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
        """Return the weights of the function 1: ones in the first term that has no factor.

        If every term has one, there is no such function, and all are 0.
        """
        weights = np.zeros(self.size)
        if None in self.factors:
            weights[self.slices[self.factors.index(None)]] = 1.0
        return weights

    def matrix(self, X: ArrayLike, *, outside: str = "clamp") -> sparse.csr_array:
        """Return G (points x vertices), where G[k, v] is vertex v's hat function at X[k].

        Args:
            X: The points, one a row. One that holds a NaN gets a NaN in its row of G.
            outside: A point outside the domain is moved to its edge ("clamp"), gets a NaN in its
                row ("nan"), or is an error ("raise").
        """
        one_of(outside, ("clamp", "nan", "raise"), "outside rule")
        points, _ = as_points(X, self.inputs, levels=self.levels)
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
            The entries of G and their columns, each as slots x N: the barycentric coordinates,
            times any factor, and their vertices. Then a count that is above 0 if any point is
            outside or NaN.
        """
        shape = (self.slots[-1].stop, len(points))
        shares, vertices = np.empty(shape), np.empty(shape, np.uint32)
        points = points.astype(np.float64, copy=False)
        locate = kernels.locate_multilinear if self.is_multilinear else kernels.locate
        outsiders = sum(
            locate(group.dims)(*group.arrays, points, strict, shares, vertices)
            for group in self.groups
        )
        if self.has_factors:
            for factor, slots in zip(self.factors, self.slots, strict=True):
                if factor:
                    values = factor.at(points)
                    shares[slots] *= values
                    outsiders += np.isnan(values).any()
        return shares, vertices, outsiders

    def beyond(self, points: NDArray[Any]) -> BoolArray:
        """Tell which entries of the points lie outside the domain by more than rounding."""
        outside = beyond(self.domain, points)
        return outside & self.has_axis if self.has_factors else outside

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


def _check_levels(
    terms: Iterable[Term], factors: Iterable[Factor], levels: Mapping[int, Levels]
) -> None:
    for grid, columns in terms:
        for knots, k in zip(grid.knots, columns, strict=True):
            is_varied = k in levels and len(levels[k].codes) > 1  # an axis has two knots or more
            if is_varied and not np.array_equal(knots, levels[k].codes):
                raise InputError(f"The knots of column {k} must be the codes of its levels")
    if any(factor.column in levels for factor in factors):
        raise InputError("A categorical input cannot multiply a term. Make it an axis of the table")


def _common_domain(terms: Iterable[Term], factors: Iterable[Factor], inputs: int) -> FloatArray:
    """Return the box that the terms cover. Those that read the same input must agree on it.

    An input that is only a factor has that factor's range.
    """
    domain = np.array([[-np.inf] * inputs, [np.inf] * inputs])
    for grid, columns in terms:
        for column, knots in zip(columns, grid.knots, strict=True):
            ends = knots[0], knots[-1]
            if domain[0, column] > -np.inf and (domain[:, column] != ends).any():
                raise InputError(f"The terms that read column {column} must span the same range")
            domain[:, column] = ends
    for column, low, high, _ in factors:
        if not (-np.inf < low < high < np.inf):
            raise InputError(f"A factor's range must be finite and rise, not be {low} to {high}")
        if np.isinf(domain[0, column]):
            domain[:, column] = low, high
    domain.flags.writeable = False
    return domain
