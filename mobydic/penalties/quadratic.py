"""Roughness penalties: the unit-free ones of `fit`, and the toolbox's in the data's own units."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.data.assembly import require_room_for_penalty
from mobydic.penalties.roughness import AxisRoughness, GridRoughness, derivatives
from mobydic.simplicial import Basis, Grid
from mobydic.solvers.pencil import Coarsening, Penalty

RIGID_EDGE = 1e9
SMALL, SHORT_REACH = 10_000, 12  # within both, sweeps cost less than setting up a coarser grid
LONG_AXIS = 2000  # knots: the stiffness of curvatures spans the fourth power of their count


def unit_free(basis: Basis, order: int) -> Penalty:
    """The integral over the unit box of the squared value, slope or curvature of each term."""
    grids = [term.grid for term in basis.terms]
    return penalty_of([_on_unit_box(grid, order) for grid in grids], [order] * len(grids))


def edge_sum(basis: Basis, order: int, data: float = np.inf) -> Penalty:
    """The sum of the squared weights (order 0), or of every grid edge's squared slope (order 1).

    `data` is the weight of the rows on a vertex, over lam. An edge far stiffer than both that and
    the softest edge is rigid. It is capped, or it would round the two away.
    """
    grids = [term.grid for term in basis.terms]
    return penalty_of([_on_edges(grid, order, data) for grid in grids], [order] * len(grids))


def penalty_of(terms: Sequence[GridRoughness], orders: Sequence[int]) -> Penalty:
    """Return the penalty of a sum, given the lowest order of derivative in each term."""
    require_room_for_penalty([term.shape for term in terms], sum(term.entries for term in terms))
    knots = [[axis.knots for axis in term.axes] for term in terms]
    return replace(
        with_null_space(_side_by_side([term.matrix() for term in terms]), knots, orders),
        coarsen=partial(_coarsened, terms, orders),
        profiles=partial(_profiles, [term.shape for term in terms]) if terms[1:] else None,
        cut=0 if terms[1:] else terms[0].cut,
        is_long=list(orders) == [2] and max(terms[0].shape) > LONG_AXIS,
    )


def with_null_space(
    matrix: sparse.csr_array, knots: Sequence[Sequence[FloatArray]], orders: Sequence[int]
) -> Penalty:
    """Complete a penalty, given each term's unit knots and its lowest order of derivative.

    Ties go to the least slopes. A slope that several terms could carry goes to a term of that
    input alone, and the constant goes to the first term.
    """
    blocks = list(map(_free_functions, knots, orders))
    free = linalg.block_diag(*blocks) if blocks[1:] else blocks[0]
    coefficients = (free / np.einsum("ij,ij->j", free, free)).T  # the columns are orthogonal
    reluctance = np.concatenate(
        [[30.0 if block.shape[1] > 2 else 1.0] * block.shape[1] for block in blocks]
    )
    return Penalty(matrix, free, (reluctance[:, None] * coefficients)[1:])


def _on_unit_box(grid: Grid, order: int) -> GridRoughness:
    factors = dict.fromkeys(derivatives(grid.shape, order), 1.0)
    return GridRoughness.integral(grid.unit_knots, grid.unit_knots, factors)


def _on_edges(grid: Grid, order: int, data: float = np.inf) -> GridRoughness:
    rises = [(1 / np.diff(knots)) ** 2 for knots in grid.knots]
    stiffest = RIGID_EDGE * max(data, min(map(np.min, rises)))
    axes = tuple(
        AxisRoughness(
            knots, np.ones(len(knots)), np.minimum(rise, stiffest), np.ones(len(knots) - 2)
        )
        for knots, rise in zip(grid.unit_knots, rises, strict=True)
    )
    return GridRoughness(axes, dict.fromkeys(derivatives(grid.shape, order), 1.0))


def _coarsened(terms: Sequence[GridRoughness], orders: Sequence[int]) -> Coarsening | None:
    if not terms[1:] and prod(terms[0].shape) <= SMALL and terms[0].reach() <= SHORT_REACH:
        return None
    coarse, spreads = zip(*(term.thinned(kept_knots(term)) for term in terms), strict=True)
    if all(thin.shape == term.shape for thin, term in zip(coarse, terms, strict=True)):
        return None
    return Coarsening(_side_by_side(spreads), penalty_of(coarse, orders))


def _profiles(shapes: Sequence[tuple[int, ...]]) -> sparse.csr_array:
    """Return a row for each knot of each term, with ones at the vertices that lie on it."""
    blocks = []
    for shape in shapes:
        knots = np.indices(shape[::-1]).reshape(len(shape), -1)[::-1]
        rows = knots + np.cumsum([0, *shape[:-1]])[:, None]
        vertices = np.tile(np.arange(knots.shape[1]), len(shape))
        blocks.append(sparse.csr_array((np.ones(rows.size), (rows.ravel(), vertices))))
    return _side_by_side(blocks)


def _side_by_side(matrices: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return sparse.block_diag(matrices, format="csr") if matrices[1:] else matrices[0]


def _free_functions(knots: Sequence[FloatArray], order: int) -> FloatArray:
    """Return the weights of the functions that cost nothing: none, 1, or 1 and each input."""
    shape = [len(axis) for axis in reversed(knots)]
    free = np.ones((*shape, order if order < 2 else 1 + len(knots)))
    for i, axis in enumerate(knots if order == 2 else ()):
        free[..., 1 + i] = (axis - axis.mean()).reshape(-1, *[1] * i)
    return free.reshape(prod(shape), -1)


NEAR = 1.7  # knots up to this many times as far apart as the closest count as just as stiff


def kept_knots(roughness: GridRoughness) -> list[IntArray]:
    """Return the knots to keep on each axis. That is all of them if none can go."""
    ties = [roughness.stiffness(i)[1:-1] for i in range(len(roughness.axes))]
    step = NEAR ** (2 * max(map(len, roughness.factors), default=0))
    least = max(tie.max(initial=0.0) for tie in ties) / step
    return [np.flatnonzero(~np.r_[False, _dropped(tie > least), False]) for tie in ties]


def _dropped(stiff: BoolArray) -> BoolArray:
    """Drop every other knot of each run of stiff ones."""
    places = np.arange(len(stiff))
    last_soft = np.maximum.accumulate(np.where(stiff, -1, places))
    return np.asarray((places - last_soft) % 2 == 1)
