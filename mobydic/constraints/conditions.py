"""Rows that bound a function's values or derivatives, or fix it on a slice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.constraints.rows import (
    ConstraintRows,
    RowBuilder,
    Stencil,
    cells_of,
    merged_knots,
    tables,
)
from mobydic.simplicial import Basis, Term
from mobydic.simplicial.grid import rounding_margin


def range_rows(basis: Basis, lower: float, upper: float) -> list[ConstraintRows]:
    """Return rows for lower <= f <= upper. A single table has its extremes at vertices."""
    if len(basis.terms) == 1:
        return [RowBuilder(basis.size).add(Stencil.of(np.arange(basis.size)), lower, upper).rows()]
    sides = ((1.0, lower), (-1.0, -upper))
    return [_values_of_sum_at_least(basis, sign, least) for sign, least in sides if least > -np.inf]


def _values_of_sum_at_least(basis: Basis, sign: float, least: float) -> ConstraintRows:
    """Each term stays above a sum of curves, one for each input that it shares with another.

    All the curves on one input add up to at least some level, and the levels to `least`. So a
    term may dip wherever the others make up for it along an input that they share.
    """
    builder, curves, levels = RowBuilder(basis.size), defaultdict(list), []
    readers = Counter(column for term in basis.terms for column in term.columns)
    for (grid, columns), numbers in tables(basis):
        shared = [axis for axis, column in enumerate(columns) if readers[column] > 1]
        if not shared:
            levels.append(_level_under(builder, Stencil.of(numbers, sign)))
            continue
        under = _curves_under(builder, numbers, sign, shared)
        for axis, curve in zip(shared, under, strict=True):
            curves[columns[axis]].append((grid.knots[axis], curve))
    for on_column in curves.values():
        points = merged_knots(knots for knots, _ in on_column)
        total = Stencil.total(curve.interpolated(knots, points) for knots, curve in on_column)
        levels.append(_level_under(builder, total))
    return builder.add(Stencil.total(levels), least).rows()


def _level_under(builder: RowBuilder, values: Stencil) -> Stencil:
    level = builder.auxiliaries(1)
    builder.floor(values, level.repeat(len(values.columns)))
    return Stencil.of(level)


def _curves_under(
    builder: RowBuilder, numbers: IntArray, sign: float, axes: list[int]
) -> list[Stencil]:
    """Return a curve on each axis, as a row a knot, whose sum is nowhere above the table.

    A table holds a sum of curves exactly, so it is enough to compare the two at its vertices.
    """
    table = Stencil.of(numbers, sign)
    if numbers.ndim == 1:
        return [table]
    first = builder.auxiliaries(numbers.shape[axes[0]])
    curves, rest = [Stencil.of(first)], [table]
    places = np.indices(numbers.shape).reshape(numbers.ndim, -1)
    for axis in axes[1:]:  # these start at 0, or a constant could move freely between the curves
        later = builder.auxiliaries(numbers.shape[axis] - 1)
        curves.append(Stencil.of(np.append(later[0], later), np.arange(len(later) + 1) > 0))
        rest.append(curves[-1].at(places[axis]).times(-1.0))
    builder.floor(Stencil.total(rest), first[places[axes[0]]])
    return curves


class Differences(NamedTuple):
    """A derivative on one axis, with a value at each place: an interval, or an inner knot."""

    taps: FloatArray
    """Places x the factors of consecutive weights."""
    places: IntArray
    """For each place on the finest knots, the one here that gives its value; -1 if that is 0."""


DifferenceRule = Callable[[FloatArray, FloatArray], Differences]


def slopes(knots: FloatArray, finest: FloatArray) -> Differences:
    """Every simplex takes its slope along an axis from one edge of the grid."""
    inverse = 1 / np.diff(knots)
    middles = finest[:-1] + np.diff(finest) / 2
    return Differences(np.column_stack([-inverse, inverse]), cells_of(knots, middles))


def kinks(knots: FloatArray, finest: FloatArray) -> Differences:
    """The change of slope along the grid lines."""
    edges, cells = slopes(knots, finest)
    before, after = edges[:-1, 1], edges[1:, 1]
    taps = np.column_stack([before, -before - after, after])
    return Differences(taps, np.where(np.diff(cells) > 0, cells[:-1], -1))


def derivative_rows(
    basis: Basis, column: int, derivative: DifferenceRule, lower: float, upper: float
) -> list[ConstraintRows]:
    """Return rows that keep a derivative along this input between the limits."""
    readers = [
        (term.grid.knots[axis], np.moveaxis(numbers, axis, 0).reshape(numbers.shape[axis], -1))
        for term, numbers in tables(basis)
        for axis in range(term.grid.dims)
        if term.columns[axis] == column
    ]
    if not readers:  # the derivative is 0
        return [RowBuilder(basis.size).add(Stencil.of(0, 0.0), lower, upper).rows()]
    finest = merged_knots(knots for knots, _ in readers)
    parts = [(derivative(knots, finest), lines) for knots, lines in readers]
    if not (parts := [part for part in parts if len(part[0].taps)]):
        return []
    if len(parts) == 1:
        (taps, _), lines = parts[0]
        return [RowBuilder(basis.size).add(_on_lines(taps, lines), lower, upper).rows()]
    sides = ((1.0, lower), (-1.0, -upper))
    return [
        _derivatives_of_sum_at_least(basis, parts, sign, least)
        for sign, least in sides
        if least > -np.inf
    ]


def _on_lines(taps: FloatArray, lines: IntArray) -> Stencil:
    """Apply the taps to every grid line, which is a column of `lines`. Rows go place by place."""
    columns = np.column_stack([lines[k : k + len(taps)].ravel() for k in range(taps.shape[1])])
    return Stencil(columns, taps.repeat(lines.shape[1], axis=0))


def _derivatives_of_sum_at_least(
    basis: Basis, parts: list[tuple[Differences, IntArray]], sign: float, least: float
) -> ConstraintRows:
    """At each place, the terms' least derivatives over their other inputs add up to `least`."""
    builder, floors = RowBuilder(basis.size), []
    for (taps, places), lines in parts:
        if lines.shape[1] == 1:
            floor = _on_lines(sign * taps, lines)
        else:
            units, columns = np.abs(taps).max(axis=1), builder.auxiliaries(len(taps))
            builder.floor(
                _on_lines(sign * taps / units[:, None], lines), columns.repeat(lines.shape[1])
            )
            floor = Stencil.of(columns, units)
        floors.append(floor.at(places).times(places >= 0))
    return builder.add(Stencil.total(floors), least).rows()


class Cut(NamedTuple):
    """Where a slice passes through a term: the planes of vertices that it rests on."""

    planes: IntArray
    """The numbers of the weights, as planes x the axes that the slice leaves free."""
    shares: FloatArray
    columns: tuple[int, ...]
    knots: tuple[FloatArray, ...]

    @property
    def corner(self) -> Stencil:
        """The term's value where the free inputs are least."""
        return Stencil(self.planes.reshape(len(self.shares), -1).T[:1], self.shares[None])


def slice_rows(basis: Basis, at: Mapping[int, float], value: float) -> ConstraintRows:
    """Return independent rows for f = value on the slice."""
    cuts = [_cut(term, numbers, at) for term, numbers in tables(basis)]
    builder = RowBuilder(basis.size)
    if len(cuts) == 1 and len(cuts[0].planes) == 1:
        return builder.add(Stencil.of(cuts[0].planes), value, value).rows()
    for change in _changes_in_table(cuts[0]) if len(cuts) == 1 else _changes_in_sum(cuts):
        builder.add(change, 0.0, 0.0)
    return builder.add(Stencil.total(cut.corner for cut in cuts), value, value).rows()


def _cut(term: Term, numbers: IntArray, at: Mapping[int, float]) -> Cut:
    """Walk the Kuhn simplex of the fixed axes alone, as evaluation does for a point."""
    knots, columns = term.grid.knots, term.columns
    fixed = [axis for axis, column in enumerate(columns) if column in at]
    free = sorted(set(range(len(columns))) - set(fixed), key=columns.__getitem__)
    cells, fractions, blurs = np.reshape(
        [_locate(knots[i], at[columns[i]]) for i in fixed], (-1, 3)
    ).T
    walk = np.argsort(-fractions)
    steps = np.tri(len(fixed) + 1, len(fixed), -1)[:, np.argsort(walk)]
    shares = -np.diff([1.0, *fractions[walk], 0.0])
    # A share that is only rounding would flatten a whole plane for nothing.
    real = (shares > blurs.max(initial=0.0)) | (shares == shares.max())
    table = numbers.transpose(fixed + free)
    return Cut(
        np.array([table[tuple(corner)] for corner in (cells + steps).astype(int)[real]]),
        shares[real] / shares[real].sum(),
        tuple(columns[axis] for axis in free),
        tuple(knots[axis] for axis in free),
    )


def _locate(knots: FloatArray, coordinate: float) -> tuple[int, float, float]:
    """Return the interval, the fraction of it, and how far rounding may have moved that."""
    cell = int(cells_of(knots, coordinate))
    width = knots[cell + 1] - knots[cell]
    fraction = float(np.clip((coordinate - knots[cell]) / width, 0.0, 1.0))
    return cell, fraction, float(rounding_margin(knots) / width)


def _difference(plus: IntArray, minus: IntArray) -> Stencil:
    plus, minus = np.broadcast_arrays(plus, minus)
    return Stencil.total([Stencil.of(plus), Stencil.of(minus, -1.0)])


def _changes_in_table(cut: Cut) -> Iterator[Stencil]:
    """Every edge in the planes gives the slope of some simplex that the slice crosses.

    So each plane is flat, which the edges of a spanning tree are enough to say.
    """
    planes = cut.planes
    for _ in cut.columns:
        yield _difference(planes[:, 1:], planes[:, :-1])
        planes = planes[:, 0]


def _changes_in_sum(cuts: list[Cut]) -> Iterator[Stencil]:
    """Split each term's part of the slice into effects of one input, of two, and so on.

    The effects of one input cancel between the terms. So do those of several, between terms that
    have the same knots there.
    """
    curves, interactions = defaultdict(list), defaultdict(list)
    for cut in cuts:
        yield from _unparallel(cut)
        for axis, column in enumerate(cut.columns):
            curves[column].append((cut.knots[axis], _effect(cut.planes[0], (axis,), start=0)))
        for count in range(2, len(cut.columns) + 1):
            for axes in combinations(range(len(cut.columns)), count):
                grid = tuple((cut.columns[axis], cut.knots[axis].tobytes()) for axis in axes)
                interactions[grid].append(_effect(cut.planes[0], axes, start=1))
    for on_column in curves.values():
        points = merged_knots(knots for knots, _ in on_column)[1:]
        yield Stencil.total(curve.interpolated(knots, points) for knots, curve in on_column)
    yield from map(Stencil.total, interactions.values())


def _unparallel(cut: Cut) -> Iterator[Stencil]:
    """Planes that differ by more than a constant would put kinks on the slice, between knots."""
    first, *others = cut.planes.reshape(len(cut.shares), -1)
    for other in others:
        yield Stencil.total([_difference(other[1:], other[0]), _difference(first[0], first[1:])])


def _effect(plane: IntArray, axes: tuple[int, ...], start: int) -> Stencil:
    """The mixed difference on these axes between the first vertex and each from `start` on."""
    face = plane[tuple(slice(None) if axis in axes else 0 for axis in range(plane.ndim))]
    shape = tuple(count - start for count in face.shape)
    corners = []
    for moved in product((True, False), repeat=len(axes)):
        corner = face[tuple(slice(start, None) if move else slice(1) for move in moved)]
        corners.append(Stencil.of(np.broadcast_to(corner, shape), (-1.0) ** moved.count(False)))
    return Stencil.total(corners)
