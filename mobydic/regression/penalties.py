"""Roughness penalties: the unit-free ones of `fit`, and the toolbox's in the data's own units."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import linalg, sparse

from mobydic.arguments import FloatArray
from mobydic.regression.stencils import Bands, kink_squares, kronecker_sum, slope_squares
from mobydic.simplicial import Basis, Grid
from mobydic.solvers import Penalty


def unit_free(basis: Basis, order: int) -> Penalty:
    """The integral over the unit box of the squared value, slope or curvature of each term."""
    return _of_terms(basis, [_integral(term.grid, order) for term in basis.terms], order)


def edge_sum(basis: Basis, order: int) -> Penalty:
    """The sum of the squared weights (order 0), or of every grid edge's squared slope (order 1)."""
    return _of_terms(basis, [edge_matrix(term.grid, order) for term in basis.terms], order)


def edge_matrix(grid: Grid, order: int) -> sparse.csr_array:
    """Return the matrix of `edge_sum` for one grid."""
    ones = [{0: np.ones(count)} for count in grid.shape]
    slopes = [slope_squares(knots, np.ones(len(knots) - 1)) for knots in grid.knots]
    products = [_swapped(ones, slopes, [i]) for i in range(grid.dims)] if order else [ones]
    return kronecker_sum(grid, products)


def _integral(grid: Grid, order: int) -> sparse.csr_array:
    """Finite differences, each weighted by the volume that it stands for."""
    axes, units = range(grid.dims), grid.unit_knots
    reaches = [np.convolve(np.diff(knots), [0.5, 0.5]) for knots in units]
    volumes = [{0: reach} for reach in reaches]
    if order == 0:
        return kronecker_sum(grid, [volumes])
    slopes = [slope_squares(knots, np.diff(knots)) for knots in units]
    if order == 1:
        return kronecker_sum(grid, [_swapped(volumes, slopes, [i]) for i in axes])
    kinks = [
        kink_squares(knots, 1 / reach[1:-1]) for knots, reach in zip(units, reaches, strict=True)
    ]
    pure = [_swapped(volumes, kinks, [i]) for i in axes]
    # The Hessian holds each mixed derivative twice: that is, each of its two factors gets root 2.
    twists = [slope_squares(knots, np.sqrt(2) * np.diff(knots)) for knots in units]
    return kronecker_sum(
        grid, pure + [_swapped(volumes, twists, pair) for pair in combinations(axes, 2)]
    )


def _swapped(usual: Sequence[Bands], special: Sequence[Bands], axes: Sequence[int]) -> list[Bands]:
    return [(special if i in axes else usual)[i] for i in range(len(usual))]


def _of_terms(basis: Basis, matrices: list[sparse.csr_array], order: int) -> Penalty:
    """Join the terms' penalties. Ties go to the least mean slopes, and later terms average 0."""
    blocks = [_free_functions(term.grid, order) for term in basis.terms]
    if len(blocks) == 1:
        matrix, free = matrices[0], blocks[0]
    else:
        matrix, free = sparse.block_diag(matrices, format="csr"), linalg.block_diag(*blocks)
    coefficients = (free / np.einsum("ij,ij->j", free, free)).T  # the columns are orthogonal
    return Penalty(matrix, free, coefficients[1:])


def _free_functions(grid: Grid, order: int) -> FloatArray:
    """Return the weights of the functions that cost nothing: none, 1, or 1 and each input."""
    if order < 2:
        return np.ones((grid.size, order))
    centred = Grid(knots - knots.mean() for knots in grid.unit_knots)
    return np.column_stack([np.ones(grid.size), centred.vertices()])
