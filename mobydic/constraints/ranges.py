"""Rows that keep the function's values within bounds."""

from collections import Counter, defaultdict

import numpy as np

from mobydic.arguments import IntArray
from mobydic.constraints.rows import RowBuilder, Rows, Stencil, merged_knots, tables
from mobydic.simplicial import Basis


def range_rows(basis: Basis, lower: float, upper: float) -> list[Rows]:
    """Return rows for lower <= f <= upper. A single table has its extremes at vertices."""
    if len(basis.terms) == 1:
        return [RowBuilder(basis.size).add(Stencil.of(np.arange(basis.size)), lower, upper).rows()]
    sides = ((1.0, lower), (-1.0, -upper))
    return [_sum_at_least(basis, sign, least) for sign, least in sides if least > -np.inf]


def _sum_at_least(basis: Basis, sign: float, least: float) -> Rows:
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
