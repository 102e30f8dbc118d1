"""The rows on the weights that make a function bounded, monotone, convex or fixed on a slice.

A table interpolates its weights linearly on the simplices of a Kuhn triangulation. So its extreme
values lie at vertices, and each simplex takes its slope along an axis from one edge of the grid.
A multilinear table's values and slopes are averages of those at a cell's vertices and edges.
Finitely many rows therefore say what holds everywhere. For one table with weights w:

    bounds       lower <= w[i] <= upper                         at each vertex
    monotone     lower <= (w[i + 1] - w[i]) / width <= upper    on each edge along the input
    convex       (slope after) - (slope before) >= 0            at each inner knot of a grid line
    fixed        w[i] = value                                   at each vertex of a slice on knots

A sum of tables would need such rows on the product of all its grids, which is far too large.
Instead, auxiliary variables (see `rows`) bound each term from below, and the rows are put on the
sum of those bounds. That is always sufficient. docs/reference/constraints.md says when it is
also necessary.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.constraints.rows import (
    SAME_KNOT,
    ConstraintRows,
    RowBuilder,
    Stencil,
    cells_of,
    merged_knots,
    numbered_terms,
)
from mobydic.simplicial import Basis, Term
from mobydic.simplicial.grid import rounding_margin

# Bounds on the values


def value_rows(basis: Basis, lower: float, upper: float) -> list[ConstraintRows]:
    """Return rows for lower <= f <= upper on the whole domain."""
    if len(basis.terms) == 1:
        every_weight = Stencil.of(np.arange(basis.size))
        return [RowBuilder(basis.size).add(every_weight, lower, upper).rows()]
    return [_sum_at_least(basis, sign, least) for sign, least in _as_lower_limits(lower, upper)]


def _as_lower_limits(lower: float, upper: float) -> list[tuple[float, float]]:
    """Write each finite side of lower <= g <= upper as sign * g >= least: (sign, least)."""
    return [(sign, least) for sign, least in ((1.0, lower), (-1.0, -upper)) if least > -np.inf]


def _sum_at_least(basis: Basis, sign: float, least: float) -> ConstraintRows:
    """Return rows for sign * f >= least, where f is a sum of terms.

    Adding up the terms' minima would be too strict, since one term may dip where another makes up
    for it along an input that they share. So each term is bounded below by auxiliary curves, one
    for each of its shared inputs. For f = A(x, y) + B(y, z) + C(u), the rows are

        A(x, y) >= a(y),    B(y, z) >= b(y)     at every vertex
        a(y) + b(y) >= s                        at every knot of either
        C(u) >= t                               at every vertex
        s + t >= least
    """
    builder = RowBuilder(basis.size)
    terms_reading = Counter(column for term in basis.terms for column in term.columns)
    curves: dict[int, list[tuple[FloatArray, Stencil]]] = defaultdict(list)  # by input
    minima = []
    for (grid, columns), numbers in numbered_terms(basis):
        shared = [axis for axis, column in enumerate(columns) if terms_reading[column] > 1]
        if not shared:
            minima.append(_number_below(builder, Stencil.of(numbers, sign)))
            continue
        below = _curves_below(builder, numbers, sign, shared)
        for axis, curve in zip(shared, below, strict=True):
            curves[columns[axis]].append((grid.knots[axis], curve))
    minima += [_number_below(builder, _sum_of_curves(on_input)) for on_input in curves.values()]
    return builder.add(Stencil.total(minima), least).rows()


def _number_below(builder: RowBuilder, values: Stencil) -> Stencil:
    """Return a new auxiliary that is at most each of the values, as a stencil of one row."""
    auxiliary = builder.new_auxiliaries(1)
    builder.cap(auxiliary.repeat(len(values.columns)), by=values)
    return Stencil.of(auxiliary)


def _curves_below(
    builder: RowBuilder, numbers: IntArray, sign: float, axes: list[int]
) -> list[Stencil]:
    """Return a curve on each of these axes, such that their sum is at most sign * table.

    `numbers` are those of the table's weights, in its shape. Each curve has a row for each knot.
    A table represents a sum of curves exactly, so it is enough to compare the two at its vertices.
    """
    table = Stencil.of(numbers, sign)
    if numbers.ndim == 1:
        return [table]
    knot_of_vertex = np.indices(numbers.shape).reshape(numbers.ndim, -1)  # axes x vertices
    first = builder.new_auxiliaries(numbers.shape[axes[0]])
    curves, remainder = [Stencil.of(first)], [table]
    for axis in axes[1:]:
        # The other curves are 0 at their first knot, or a constant could move between curves.
        own = builder.new_auxiliaries(numbers.shape[axis] - 1)
        curve = Stencil.of(np.append(own[0], own), np.append(0.0, np.ones(len(own))))
        curves.append(curve)
        remainder.append(curve.at(knot_of_vertex[axis]).times(-1.0))
    builder.cap(first[knot_of_vertex[axes[0]]], by=Stencil.total(remainder))
    return curves


def _sum_of_curves(curves: list[tuple[FloatArray, Stencil]]) -> Stencil:
    """Add curves on one input, each given as (knots, values). Return a row for every knot."""
    points = merged_knots(knots for knots, _ in curves)
    return Stencil.total(values.interpolated(knots, points) for knots, values in curves)


# Limits on the slopes along one input, or on their changes


class FiniteDifference(NamedTuple):
    """A derivative along one axis of a term. It has a value at each of the axis's places.

    The places of a slope are the intervals, and those of a change of slope are the inner knots.
    """

    coefficients: FloatArray
    """Of shape (places, 2 or 3). Row p multiplies the weights at the knots p, p + 1, ..."""
    own_place: IntArray
    """For each place on the merged knots of all the terms, the place on this axis that gives the
    derivative there. It is -1 where the derivative is 0, because this term has no knot there."""


DifferenceRule: TypeAlias = Callable[[FloatArray, FloatArray], FiniteDifference]
"""`slopes` or `slope_changes`. It takes a term's knots, and the merged knots of all the terms."""


def slopes(knots: FloatArray, merged: FloatArray) -> FiniteDifference:
    """Return the slope on each interval: (w[p + 1] - w[p]) / width."""
    inverse = 1 / np.diff(knots)
    middles = merged[:-1] + np.diff(merged) / 2
    return FiniteDifference(np.column_stack([-inverse, inverse]), cells_of(knots, middles))


def slope_changes(knots: FloatArray, merged: FloatArray) -> FiniteDifference:
    """Return the slope after each inner knot, less the slope before it."""
    slope, cells = slopes(knots, merged)
    before, after = slope[:-1, 1], slope[1:, 1]
    coefficients = np.column_stack([before, -before - after, after])
    return FiniteDifference(coefficients, np.where(np.diff(cells) > 0, cells[:-1], -1))


def derivative_rows(
    basis: Basis,
    column: int,
    rule: DifferenceRule,
    lower: float,
    upper: float,
    span: tuple[float, float],
) -> list[ConstraintRows]:
    """Return rows that keep a derivative along the input `column` between the limits.

    They cover the intervals that reach into `span`, and the knots that lie strictly inside it.
    """
    # For each term that reads the input: its knots there, and its grid lines along that axis, as
    # the numbers of their weights in an array of shape (knots, lines).
    terms = [
        (term.grid.knots[axis], np.moveaxis(numbers, axis, 0).reshape(numbers.shape[axis], -1))
        for term, numbers in numbered_terms(basis)
        for axis in range(term.grid.dims)
        if term.columns[axis] == column
    ]
    if not terms:  # the derivative is 0, and a row of zeros tells whether the limits allow that
        return [RowBuilder(basis.size).add(Stencil.of(0, 0.0), lower, upper).rows()]
    terms = [(knots[_over(knots, span)], lines[_over(knots, span)]) for knots, lines in terms]
    start, end = max(knots[0] for knots, _ in terms), min(knots[-1] for knots, _ in terms)
    merged = merged_knots(knots.clip(start, end) for knots, _ in terms)
    parts = [(rule(knots, merged), lines) for knots, lines in terms]
    # An axis of one interval has no change of slope.
    parts = [(difference, lines) for difference, lines in parts if len(difference.coefficients)]
    if not parts:
        return []
    if len(parts) == 1:
        difference, lines = parts[0]
        derivatives = _on_lines(difference.coefficients, lines)
        return [RowBuilder(basis.size).add(derivatives, lower, upper).rows()]
    return [
        _summed_derivative_at_least(basis, parts, sign, least)
        for sign, least in _as_lower_limits(lower, upper)
    ]


def _over(knots: FloatArray, span: tuple[float, float]) -> slice:
    """Return the fewest knots whose intervals cover the span. Rounding adds no interval."""
    margin = SAME_KNOT * np.ptp(knots)
    first, last = cells_of(knots, [span[0] + margin, span[1] - margin])
    return slice(first, max(first, last) + 2)


def _on_lines(coefficients: FloatArray, lines: IntArray) -> Stencil:
    """Return the difference at every place of every grid line, with the line running fastest."""
    places, width = coefficients.shape
    columns = np.column_stack([lines[k : k + places].ravel() for k in range(width)])
    return Stencil(columns, coefficients.repeat(lines.shape[1], axis=0))


def _summed_derivative_at_least(
    basis: Basis, parts: list[tuple[FiniteDifference, IntArray]], sign: float, least: float
) -> ConstraintRows:
    """Return rows for sign * (derivative of f) >= least, where several terms read the input.

    Term k gets an auxiliary m[k, p] for each place p, which is at most its derivative there on
    every grid line. The sum over k of m[k, p] must then reach `least` at each place.
    """
    builder, minima = RowBuilder(basis.size), []
    for (coefficients, own_place), lines in parts:
        if lines.shape[1] == 1:  # a term of one input is its own minimum
            minimum = _on_lines(sign * coefficients, lines)
        else:
            # The auxiliaries hold m / scale, which is in the output's units as the weights are.
            scales = np.abs(coefficients).max(axis=1)
            auxiliaries = builder.new_auxiliaries(len(coefficients))
            scaled = _on_lines(sign * coefficients / scales[:, None], lines)
            builder.cap(auxiliaries.repeat(lines.shape[1]), by=scaled)
            minimum = Stencil.of(auxiliaries, scales)
        minima.append(minimum.at(own_place).times(np.where(own_place >= 0, 1.0, 0.0)))
    return builder.add(Stencil.total(minima), least).rows()


# A fixed value on a slice


class TermSlice(NamedTuple):
    """Where a slice passes through one term.

    The slice fixes some axes, and the others remain. A plane is a sub-table along the remaining
    axes. A slice on knots lies in one plane, and a slice between knots interpolates several.
    """

    planes: IntArray
    """The numbers of the weights, of shape (planes, knots on each remaining axis...)."""
    shares: FloatArray
    """Each plane's share in the interpolation. They add up to 1."""
    columns: tuple[int, ...]
    """The input of each remaining axis, in rising order."""
    knots: tuple[FloatArray, ...]
    """The knots of each remaining axis."""
    is_multilinear: bool
    """If so, the term is on the slice just the table that blends its planes by their shares."""

    @property
    def blend(self) -> Stencil:
        """The term's value on the slice at each vertex of the remaining axes."""
        columns = self.planes.reshape(len(self.shares), -1).T
        return Stencil(columns, np.broadcast_to(self.shares, columns.shape))

    @property
    def first_corner(self) -> Stencil:
        """The term's value on the slice where every remaining input is least, as one row."""
        return self.blend.at(np.zeros(1, np.int64))

    def effect(self, axes: tuple[int, ...], start: int) -> Stencil:
        """Return the term's `_effect` of these remaining axes on the slice."""
        if not self.is_multilinear:  # the planes then differ by constants, so any one will do
            return _effect(self.planes[0], axes, start)
        blended = zip(self.planes, self.shares, strict=True)
        return Stencil.total(_effect(plane, axes, start).times(share) for plane, share in blended)


def slice_rows(basis: Basis, at: Mapping[int, float], value: float) -> ConstraintRows:
    """Return equalities for f = value wherever the inputs in `at` have those coordinates.

    They say that f does not vary along the slice, and that it has the value at one corner. Unlike
    f = value at many points, these rows are linearly independent, which the solvers prefer.
    """
    parts = [_slice_of(*numbered, at, basis.is_multilinear) for numbered in numbered_terms(basis)]
    builder = RowBuilder(basis.size)
    if len(parts) == 1 and (basis.is_multilinear or len(parts[0].planes) == 1):
        return builder.add(parts[0].blend, value, value).rows()
    variations = _variations_of_table(parts[0]) if len(parts) == 1 else _variations_of_sum(parts)
    for variation in variations:
        builder.add(variation, 0.0, 0.0)
    return builder.add(Stencil.total(part.first_corner for part in parts), value, value).rows()


def _slice_of(
    term: Term, numbers: IntArray, at: Mapping[int, float], is_multilinear: bool
) -> TermSlice:
    """Find the planes and their shares, by interpolation on the fixed axes alone."""
    knots, columns = term.grid.knots, term.columns
    fixed = [axis for axis, column in enumerate(columns) if column in at]
    remaining = sorted(set(range(len(columns))) - set(fixed), key=columns.__getitem__)
    located = [_locate(knots[axis], at[columns[axis]]) for axis in fixed]
    cells, fractions, roundings = np.reshape(located, (-1, 3)).T
    steps, shares = _cell_corners(fractions) if is_multilinear else _simplex_corners(fractions)
    # Every plane that is kept is made flat, so drop those whose share is only rounding.
    kept = (shares > roundings.max(initial=0.0)) | (shares == shares.max())
    table = numbers.transpose(fixed + remaining)
    return TermSlice(
        np.array([table[tuple(corner)] for corner in (cells + steps).astype(int)[kept]]),
        shares[kept] / shares[kept].sum(),
        tuple(columns[axis] for axis in remaining),
        tuple(knots[axis] for axis in remaining),
        is_multilinear,
    )


def _simplex_corners(fractions: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the steps to the vertices of a point's simplex (vertices x axes), and their shares.

    The simplex starts at the cell's lowest corner and takes one step along each axis, that with
    the largest fraction first. The shares are the gaps between the sorted fractions.
    """
    order = np.argsort(-fractions)
    steps = np.tri(len(order) + 1, len(order), -1)[:, np.argsort(order)]
    return steps, -np.diff([1.0, *fractions[order], 0.0])


def _cell_corners(fractions: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the steps to all the corners of a cell, and their multilinear shares."""
    steps = np.array(list(product((0.0, 1.0), repeat=len(fractions))))
    return steps, np.where(steps, fractions, 1 - fractions).prod(axis=1)


def _locate(knots: FloatArray, coordinate: float) -> tuple[int, float, float]:
    """Return a coordinate's interval, its fraction of that, and the fraction's rounding error."""
    cell = int(cells_of(knots, coordinate))
    width = knots[cell + 1] - knots[cell]
    fraction = float(np.clip((coordinate - knots[cell]) / width, 0.0, 1.0))
    return cell, fraction, float(rounding_margin(knots) / width)


def _variations_of_table(part: TermSlice) -> Iterator[Stencil]:
    """Yield differences that are all 0 exactly if a single table is constant on the slice.

    Each edge in each plane gives the slope of some simplex that the slice crosses, so every plane
    must be flat. The edges of a spanning tree of each plane are enough to say so.
    """
    planes = part.planes
    for _ in part.columns:
        yield _difference(planes[:, 1:], planes[:, :-1])
        planes = planes[:, 0]


def _variations_of_sum(parts: list[TermSlice]) -> Iterator[Stencil]:
    """Yield expressions that, if they are all 0, make a sum of terms constant on the slice.

    Each term is split into main effects of one remaining input and interactions of several (an
    ANOVA decomposition, anchored at the first corner). The main effects of an input must cancel
    between all the terms. Interactions must cancel between the terms that have the same knots
    on those inputs.
    """
    main_effects: dict[int, list[tuple[FloatArray, Stencil]]] = defaultdict(list)  # by input
    interactions = defaultdict(list)  # by their inputs and knots
    for part in parts:
        if not part.is_multilinear:
            yield from _differences_between_planes(part)
        for axis, column in enumerate(part.columns):
            main_effects[column].append((part.knots[axis], part.effect((axis,), start=0)))
        for count in range(2, len(part.columns) + 1):
            for axes in combinations(range(len(part.columns)), count):
                grid = tuple((part.columns[axis], part.knots[axis].tobytes()) for axis in axes)
                interactions[grid].append(part.effect(axes, start=1))
    for on_input in main_effects.values():
        total = _sum_of_curves(on_input)
        yield total.at(np.arange(1, len(total.columns)))  # at the first knot it is 0 anyway
    yield from map(Stencil.total, interactions.values())


def _differences_between_planes(part: TermSlice) -> Iterator[Stencil]:
    """Yield expressions that are all 0 if a term's planes differ only by constants.

    Otherwise the term would bend on the slice between its knots, where no other term can cancel it.
    """
    first, *others = part.planes.reshape(len(part.shares), -1)
    for other in others:
        yield Stencil.total([_difference(other[1:], other[0]), _difference(first[0], first[1:])])


def _effect(plane: IntArray, axes: tuple[int, ...], start: int) -> Stencil:
    """Return a plane's effect of these axes, with every other axis at its first knot.

    That is w[i] - w[0] for one axis, w[i, j] - w[i, 0] - w[0, j] + w[0, 0] for two, and so on.
    There is a row for each vertex whose indices i, j, ... are at least `start`.
    """
    table = plane[tuple(slice(None) if axis in axes else 0 for axis in range(plane.ndim))]
    shape = tuple(count - start for count in table.shape)
    corners = []
    for varies in product((True, False), repeat=len(axes)):
        corner = table[tuple(slice(start, None) if each else slice(1) for each in varies)]
        corners.append(Stencil.of(np.broadcast_to(corner, shape), (-1.0) ** varies.count(False)))
    return Stencil.total(corners)


def _difference(plus: IntArray, minus: IntArray) -> Stencil:
    """Return the rows w[plus] - w[minus]."""
    plus, minus = np.broadcast_arrays(plus, minus)
    return Stencil.total([Stencil.of(plus), Stencil.of(minus, -1.0)])
