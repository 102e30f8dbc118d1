"""Rows on the slopes along one input, and on their changes at its knots."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.constraints.rows import (
    RowBuilder,
    Rows,
    Stencil,
    cells_of,
    merged_knots,
    tables,
)
from mobydic.simplicial import Basis


class Differences(NamedTuple):
    """A derivative on one axis, with a value at each place: an interval, or an inner knot."""

    taps: FloatArray
    """Places x the factors of consecutive weights."""
    places: IntArray
    """For each place on the finest knots, the one here that gives its value; -1 if that is 0."""


Derivative = Callable[[FloatArray, FloatArray], Differences]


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
    basis: Basis, column: int, derivative: Derivative, lower: float, upper: float
) -> list[Rows]:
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
    return [_sum_at_least(basis, parts, sign, least) for sign, least in sides if least > -np.inf]


def _on_lines(taps: FloatArray, lines: IntArray) -> Stencil:
    """Apply the taps to every grid line, which is a column of `lines`. Rows go place by place."""
    columns = np.column_stack([lines[k : k + len(taps)].ravel() for k in range(taps.shape[1])])
    return Stencil(columns, taps.repeat(lines.shape[1], axis=0))


def _sum_at_least(
    basis: Basis, parts: list[tuple[Differences, IntArray]], sign: float, least: float
) -> Rows:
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
