"""Rows that hold the function at one value wherever some inputs have given coordinates."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, product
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
from mobydic.simplicial import Basis, Term
from mobydic.simplicial.grid import rounding_margin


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


def slice_rows(basis: Basis, at: Mapping[int, float], value: float) -> Rows:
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
