"""Roughness penalties: the unit-free ones of `fit`, and the toolbox's in the data's own units."""

from collections.abc import Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import FloatArray
from mobydic.regression.stencils import Bands, kink_squares, kronecker_sum, slope_squares
from mobydic.simplicial import Basis, Grid
from mobydic.solvers import Penalty

RIGID_EDGE = 1e9

Derivative: TypeAlias = tuple[int, ...]
"""The axes to differentiate along: (0,) is a slope, (0, 0) a curvature and (0, 1) a twist."""


def unit_free(basis: Basis, order: int) -> Penalty:
    """The integral over the unit box of the squared value, slope or curvature of each term."""
    matrices = [
        kronecker_sum(grid, squared_derivatives(grid, order, grid.unit_knots).values())
        for grid, _ in basis.terms
    ]
    return joined(basis, matrices, order)


def edge_sum(basis: Basis, order: int, data: float = np.inf) -> Penalty:
    """The sum of the squared weights (order 0), or of every grid edge's squared slope (order 1).

    `data` is the weight of the rows on a vertex, over lam. An edge far stiffer than both that and
    the softest edge is rigid. It is capped, or it would round the two away.
    """
    return joined(basis, [edge_matrix(term.grid, order, data) for term in basis.terms], order)


def edge_matrix(grid: Grid, order: int, data: float = np.inf) -> sparse.csr_array:
    """Return the matrix of `edge_sum` for one grid."""
    ones = [{0: np.ones(count)} for count in grid.shape]
    squares = [np.diff(knots) ** 2 for knots in grid.knots]
    stiffest = RIGID_EDGE * max(data, 1 / max(map(np.max, squares)))
    slopes = [
        slope_squares(knots, np.minimum(stiffest * lengths, 1.0))
        for knots, lengths in zip(grid.knots, squares, strict=True)
    ]
    products = [_swapped(ones, slopes, [i]) for i in range(grid.dims)] if order else [ones]
    return kronecker_sum(grid, products)


def squared_derivatives(
    grid: Grid, order: int, positions: Sequence[FloatArray]
) -> dict[Derivative, list[Bands]]:
    """Return the Kronecker factors of the integral of each squared derivative of this order.

    They are finite differences, each weighted by the volume that it stands for. Distance is
    measured by the knots' `positions` from 0 to 1, which need not follow the knots' own spacing.
    """
    axes = range(grid.dims)
    volumes = [{0: _reaches(places)} for places in positions]
    if order == 0:
        return {(): volumes}
    # The Hessian holds each twist twice, so each of its two factors gets the root of 2.
    slopes = [slope_squares(places, np.sqrt(order) * np.diff(places)) for places in positions]
    if order == 1:
        return {(i,): _swapped(volumes, slopes, [i]) for i in axes}
    kinks = list(map(_curvature_squares, grid.unit_knots, positions))
    curvatures: dict[Derivative, list[Bands]] = {
        (i, i): _swapped(volumes, kinks, [i]) for i in axes if grid.shape[i] > 2
    }
    return {**curvatures, **{ij: _swapped(volumes, slopes, ij) for ij in combinations(axes, 2)}}


def _reaches(positions: FloatArray) -> FloatArray:
    return np.convolve(np.diff(positions), [0.5, 0.5])


def _curvature_squares(knots: FloatArray, positions: FloatArray) -> Bands:
    """Kinks are taken on the knots, so planes stay free, and only then scaled to the positions."""
    reaches = _reaches(positions)[1:-1]
    # A harmonic mean of the stretch on both sides: a very short cell cannot make it stiff.
    squeezed = np.diff(positions) ** 2 / np.diff(knots)
    stretch = 2 * reaches / (squeezed[:-1] + squeezed[1:])
    return kink_squares(knots, stretch**2 / reaches)


def _swapped(usual: Sequence[Bands], special: Sequence[Bands], axes: Sequence[int]) -> list[Bands]:
    return [(special if i in axes else usual)[i] for i in range(len(usual))]


def joined(basis: Basis, matrices: list[sparse.csr_array], orders: int | Sequence[int]) -> Penalty:
    """Join the terms' penalty matrices, given the lowest order of derivative in each.

    Ties go to the least slopes. A slope that several terms could carry goes to a term of that
    input alone, and the constant goes to the first term.
    """
    each = np.broadcast_to(orders, len(basis.terms))
    blocks = list(map(_free_functions, (term.grid for term in basis.terms), each))
    matrix = sparse.block_diag(matrices, format="csr") if matrices[1:] else matrices[0]
    free = linalg.block_diag(*blocks) if blocks[1:] else blocks[0]
    coefficients = (free / np.einsum("ij,ij->j", free, free)).T  # the columns are orthogonal
    reluctance = np.concatenate(
        [[30.0 if block.shape[1] > 2 else 1.0] * block.shape[1] for block in blocks]
    )
    return Penalty(matrix, free, (reluctance[:, None] * coefficients)[1:])


def _free_functions(grid: Grid, order: int) -> FloatArray:
    """Return the weights of the functions that cost nothing: none, 1, or 1 and each input."""
    if order < 2:
        return np.ones((grid.size, order))
    centred = Grid(knots - knots.mean() for knots in grid.unit_knots)
    return np.column_stack([np.ones(grid.size), centred.vertices()])
