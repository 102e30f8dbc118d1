"""The roughness penalty w'Qw of a function, with what the solvers need to know about it.

Q is block diagonal, with a block from `roughness` for each term. Besides Q, a `Penalty` holds its
null space, a tie break for directions that the data do not identify either, and the coarser grids
of multigrid. `fit` uses `unit_free`, and the MATLAB calls use the toolbox's `edge_sum`.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.data.assembly import require_room_for_penalty
from mobydic.penalties.roughness import AxisRoughness, GridRoughness, default_factors, derivatives
from mobydic.simplicial import Basis, Grid
from mobydic.simplicial.grid import even_unit_knots
from mobydic.solvers.pencil import Coarsening, Penalty

RIGID_EDGE = 1e9
"""An edge this much stiffer than all that pulls on it is rigid. More would only round that away."""
TIE_COST_OF_INTERACTION = 30.0
"""How much more a slope costs the tie break in a term of several inputs than in a term of one."""
LONG_AXIS = 2000
"""From about so many knots, the condition number of a curvature, knots^4, uses up the digits."""
SMALL_GRID, WELL_CONDITIONED = 10_000, 12
"""Within this many weights and this `root_condition`, a coarser grid costs more than it saves."""
SIMILAR_SPACING = 1.7
"""Knots up to this many times as far apart as the closest are coarsened along with those. It is
below 2, so that an axis that has just been halved waits for the others."""
KEPT_PENALTIES, KEPT_VERTICES = 16, 1100
"""So many penalties of up to this size are kept, since a loop over many maps asks for the same one
each time, and building it takes longer than solving with it."""

PackedKnots: TypeAlias = tuple[bytes, ...]
"""The knots of each axis of a grid, in a form that can be a key of that cache."""


def unit_free(basis: Basis, order: int) -> Penalty:
    """Return the integral of each term's squared values (order 0), slopes (1) or curvatures (2).

    Each term's domain is mapped onto the unit box, so the inputs' units do not matter.
    """
    terms = (
        (_packed_unit_knots(term.grid), basis.categorical_axes(k))
        for k, term in enumerate(basis.terms)
    )
    build = _kept if basis.size <= KEPT_VERTICES else _built
    return build(_on_unit_box, order, *terms)


def edge_sum(basis: Basis, order: int, data: float = np.inf) -> Penalty:
    """Return the sum of the squared weights (order 0), or of each grid edge's squared slope (1).

    Slopes are in the data's units, so edges can differ in stiffness by more than double precision
    holds. Each is therefore capped at `RIGID_EDGE` times the larger of the softest edge and `data`.
    That is the number of rows for each vertex, divided by lam. By default nothing is capped.
    """
    if order == 0:  # which has no units, so that grids over any domain share it
        terms = [(_packed_unit_knots(grid), np.inf) for grid, _ in basis.terms]
    else:
        terms = [(tuple(axis.tobytes() for axis in grid.knots), data) for grid, _ in basis.terms]
    build = _kept if basis.size <= KEPT_VERTICES else _built
    return build(_on_edges, order, *terms)


def penalty_of(terms: Sequence[GridRoughness], orders: Sequence[int]) -> Penalty:
    """Return the penalty of a sum of terms, given the lowest order of derivative in each."""
    shapes, is_sum = [term.shape for term in terms], len(terms) > 1
    require_room_for_penalty(shapes, sum(term.entries for term in terms))
    matrix = _block_diagonal([term.matrix() for term in terms])
    knots = [[axis.knots for axis in term.axes] for term in terms]
    return replace(
        with_null_space(matrix, knots, orders, [term.categorical for term in terms]),
        coarsen=partial(_coarsened, terms, orders),
        profiles=partial(_functions_of_one_input, shapes) if is_sum else None,
        cut=0 if is_sum else terms[0].separator_size,
        is_long=not is_sum and orders[0] == 2 and max(shapes[0]) > LONG_AXIS,
    )


def with_null_space(
    matrix: sparse.csr_array,
    knots: Sequence[Sequence[FloatArray]],
    orders: Sequence[int],
    categorical: Sequence[Collection[int]],
) -> Penalty:
    """Return Q with its null space and tie break, given each term's unit knots and lowest order.

    `categorical` lists each term's axes that hold levels.

    The data may not identify all of the null space: a constant can move between two terms, for
    one. The tie break then minimises the coefficients of the terms' constants and slopes. It
    leaves out the first term's constant, which so carries the level. A slope that several terms
    could carry goes to a term of that input alone, if there is one.
    """
    blocks = list(map(_null_space, knots, orders, categorical))
    null_space = linalg.block_diag(*blocks) if len(blocks) > 1 else blocks[0]
    # The columns are orthogonal, so these rows give the coefficient of each in the weights.
    coefficients = (null_space / np.einsum("ij,ij->j", null_space, null_space)).T
    counts = np.array([block.shape[1] for block in blocks])
    has_several_slopes = counts > 2
    costs = np.where(has_several_slopes, TIE_COST_OF_INTERACTION, 1.0).repeat(counts)
    return Penalty(matrix, null_space, (costs[:, None] * coefficients)[1:])


def _packed_unit_knots(grid: Grid) -> PackedKnots:
    """Even axes lose the rounding of their own domain, so that they all give the same key."""
    return tuple(
        (even_unit_knots(len(knots)) if is_even else knots).tobytes()
        for knots, is_even in zip(grid.unit_knots, grid.even, strict=True)
    )


def _built(
    roughness: Callable[[list[FloatArray], int, Any], GridRoughness],
    order: int,
    *terms: tuple[PackedKnots, Any],
) -> Penalty:
    """Return the penalty of terms, each given by its knots and `roughness`'s last argument."""
    each = [roughness([*map(np.frombuffer, knots)], order, last) for knots, last in terms]
    penalty = penalty_of(each, [order] * len(each))
    for shared in (penalty.matrix.data, penalty.null_space, penalty.tie_break):
        shared.flags.writeable = False
    return penalty


_kept = lru_cache(KEPT_PENALTIES)(_built)


def _on_unit_box(
    knots: list[FloatArray], order: int, categorical: Collection[int]
) -> GridRoughness:
    factors = default_factors([len(axis) for axis in knots], order, categorical)
    return GridRoughness.integral(knots, knots, factors, categorical)


def _on_edges(grid_knots: list[FloatArray], order: int, data: float) -> GridRoughness:
    rises = [(1 / np.diff(knots)) ** 2 for knots in grid_knots]
    stiffest = RIGID_EDGE * max(data, min(map(np.min, rises)))
    axes = tuple(
        AxisRoughness(
            (knots - knots[0]) / (knots[-1] - knots[0]),
            values=np.ones(len(knots)),
            rises=np.minimum(rise, stiffest),
            kinks=np.ones(len(knots) - 2),
        )
        for knots, rise in zip(grid_knots, rises, strict=True)
    )
    return GridRoughness(axes, dict.fromkeys(derivatives([*map(len, grid_knots)], order), 1.0))


def _null_space(
    knots: Sequence[FloatArray], order: int, categorical: Collection[int]
) -> FloatArray:
    """Return orthogonal columns that span the tables with no roughness, as (vertices, k).

    Order 0 has none, order 1 the constant, and order 2 the constant and a slope along each axis
    that is not categorical.
    """
    shape = [len(axis) for axis in reversed(knots)]  # the first axis runs fastest
    sloped = [i for i in range(len(knots)) if order == 2 and i not in categorical]
    columns = np.ones((*shape, min(order, 1) + len(sloped)))
    for column, i in enumerate(sloped, start=1):
        columns[..., column] = (knots[i] - knots[i].mean()).reshape(-1, *[1] * i)
    return columns.reshape(prod(shape), -1)


def _block_diagonal(matrices: Sequence[sparse.csr_array]) -> sparse.csr_array:
    return sparse.block_diag(matrices, format="csr") if len(matrices) > 1 else matrices[0]


# What multigrid needs. Only a large problem asks for it.


def _coarsened(terms: Sequence[GridRoughness], orders: Sequence[int]) -> Coarsening | None:
    """Return the penalty on the next coarser grid, or None if there is none worth having."""
    is_small_table = len(terms) == 1 and prod(terms[0].shape) <= SMALL_GRID
    if is_small_table and terms[0].root_condition() <= WELL_CONDITIONED:
        return None
    coarsenings = [term.coarsened(_coarse_knots(term)) for term in terms]
    coarse_terms, interpolations = zip(*coarsenings, strict=True)
    if all(coarse.shape == term.shape for coarse, term in zip(coarse_terms, terms, strict=True)):
        return None
    return Coarsening(_block_diagonal(interpolations), penalty_of(coarse_terms, orders))


def _coarse_knots(roughness: GridRoughness) -> list[IntArray]:
    """Return the indices of the knots that the next coarser grid keeps on each axis.

    This is semi-coarsening. A relaxation sweep smooths the error only along the axes that are
    coupled most strongly, so only there can a coarser grid represent it. Stiff axes and crowded
    stretches lose knots first, and the grid evens out as it shrinks. The end knots always stay.
    """
    inner = [roughness.stiffness(i)[1:-1] for i in range(len(roughness.axes))]
    stiffest = max(stiffness.max(initial=0.0) for stiffness in inner)
    least = stiffest / SIMILAR_SPACING ** (2 * roughness.order)  # it falls as spacing^(2 order)
    dropped = [_every_other(stiffness > least) for stiffness in inner]
    return [np.flatnonzero(~np.r_[False, each, False]) for each in dropped]


def _every_other(mask: BoolArray) -> BoolArray:
    """Return a mask of the first, third, fifth, ... entry of each run of True."""
    places = np.arange(len(mask))
    last_false = np.maximum.accumulate(np.where(mask, -1, places))
    return np.asarray((places - last_false) % 2 == 1)


def _functions_of_one_input(shapes: Sequence[tuple[int, ...]]) -> sparse.csr_array:
    """Return a row for each knot of each axis of each term, with ones at the vertices on it.

    Terms that share an input can trade such functions unseen by the data, which makes those
    directions slow for an iterative solver unless it treats them apart.
    """
    blocks = []
    for shape in shapes:
        knot_of_vertex = np.indices(shape[::-1]).reshape(len(shape), -1)[::-1]  # axes x vertices
        rows = knot_of_vertex + np.cumsum([0, *shape[:-1]])[:, None]
        vertices = np.tile(np.arange(prod(shape)), len(shape))
        blocks.append(sparse.csr_array((np.ones(rows.size), (rows.ravel(), vertices))))
    return _block_diagonal(blocks)
