"""Find a function's features: halve intervals until interpolation meets the tolerance."""

from math import prod

import numpy as np

from mobydic.approximation.sampling import (
    Function,
    Sampled,
    cells_at,
    required,
    subdivided,
    worst_of_each,
)
from mobydic.arguments import FloatArray
from mobydic.errors import ConvergenceError, TooLargeError
from mobydic.regression.fit import fit
from mobydic.simplicial import Basis, Grid, PWASFunction
from mobydic.simplicial.grid import rounding_margin

MOST_VERTICES = 2**18
NARROWEST = 2.0**-44  # of an axis
WORTH_HALVING = 0.5  # against the axis that gains most


def bisected(function: Function, grid: Grid, scouts: Sampled) -> Grid:
    """Refine the grid until it interpolates within 1, at its midpoints and at the scouts.

    The function's values, and the scouts', are in units of the tolerance.
    """
    while True:
        lattice = subdivided(grid, 2)
        points = lattice.vertices()
        values = function(points)
        sampled = required(Sampled.joined(Sampled.of(points, values, 1.0), scouts))
        at_knots = function(grid.vertices())
        table = PWASFunction(Basis.of(grid), filled(at_knots, grid.vertices(), grid, sampled))
        errors = np.abs(sampled.values - table(sampled.points)).max(axis=1)
        if errors.max() <= 1:
            return grid
        bad, errors = sampled.points[errors > 1], errors[errors > 1]
        worst = np.unique(np.hstack([worst_of_each(at, errors) for at in cells_at(grid, bad)]))
        grid = _halved(grid, bad[worst], _gains(function, table, bad[worst]))


def filled(values: FloatArray, points: FloatArray, grid: Grid, sampled: Sampled) -> FloatArray:
    """Replace NaN by a straight continuation of the samples, so that edge cells have corners."""
    missing = np.isnan(values[:, 0])
    if not missing.any():
        return values
    continued = fit(sampled.points, sampled.values, grid=grid, order=2, lam=0).function
    return np.where(missing[:, None], continued(points), values)


def _gains(function: Function, table: PWASFunction, points: FloatArray) -> FloatArray:
    """Return how much of the error at each point a finer axis would remove, as axes x points.

    That is the part which is not already there on the cell's two faces across that axis.
    """
    grid = table.basis.terms[0].grid
    errors, gains = function(points) - table(points), []
    for axis, (knots, cells) in enumerate(zip(grid.knots, cells_at(grid, points), strict=True)):
        low, high = points.copy(), points.copy()
        low[:, axis], high[:, axis] = knots[cells], knots[cells + 1]
        share = ((points - low)[:, axis] / np.diff(knots)[cells])[:, None]
        kept = (1 - share) * (function(low) - table(low)) + share * (function(high) - table(high))
        gains.append(np.abs(errors - np.nan_to_num(kept)).max(axis=1))
    return np.array(gains)


def _halved(grid: Grid, points: FloatArray, gains: FloatArray) -> Grid:
    chosen, axes = gains >= WORTH_HALVING * gains.max(axis=0), []
    for knots, cells, wanted in zip(grid.knots, cells_at(grid, points), chosen, strict=True):
        least = max(NARROWEST * np.ptp(knots), 64 * float(rounding_margin(knots)))
        if len(stuck := points[wanted & (np.diff(knots)[cells] < least)]):
            raise ConvergenceError(
                f"No table meets max_error near {stuck[0].tolist()}: the function jumps there, or "
                "is noisier than max_error. Raise max_error, or give a grid"
            )
        axes.append(np.union1d(knots, (knots[cells] + knots[cells + 1])[wanted] / 2))
    if prod(map(len, axes)) > MOST_VERTICES:
        raise TooLargeError(
            f"The search for max_error has passed its limit of {MOST_VERTICES:,} vertices, and the "
            f"error is still too large near {points[0].tolist()}. Check that the function does "
            "not jump there; raise max_error, or give a grid"
        )
    return Grid(axes)
