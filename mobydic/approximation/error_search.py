"""A table's largest errors: by random sampling and hill climbing, or at every input code."""

from math import prod
from typing import NamedTuple

import numpy as np

from mobydic.approximation.sampling import (
    Function,
    argmax_by_group,
    cells_at,
    from_cell_units,
    latin_hypercube,
    random_in_cells,
    to_cell_units,
)
from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.export.scaling import Scaling
from mobydic.simplicial import Grid
from mobydic.threads import BLOCK_ROWS

# These counts trade calls of the function against how near the search comes to the true maximum.
FRESH_POINTS = 2**13  # over the domain, and at least as many again over the cells
POINTS_A_VERTEX, MOST_POINTS = 16, 2**20  # over the cells, so that a fine grid gets more
CLIMBERS, TRIES = 256, 4  # the fewest points that climb, and the steps that each tries at a time
FINALISTS = (32, 4)  # in each further round, how many of the highest points climb again
STRIDES = np.geomspace(0.3, 0.002, 12)  # the standard deviations of the steps, in cells
AXIS_CHANCE = 0.6  # that a step meant for a ridge moves along any one axis
MOST_CODES = 2**24  # the combinations of input codes that can all be tried, in some seconds


class MeasuredErrors(NamedTuple):
    """What `measure_errors` found, with an entry for each column of errors, such as each output."""

    worst: FloatArray
    """The largest error, or NaN if the error is undefined everywhere."""
    where: FloatArray
    """The point of each worst error, a row each."""
    rms: FloatArray
    """Over points spread evenly on the part of the domain where the error is defined."""
    peaks: FloatArray
    """Points near many of the largest errors."""


def measure_errors(errors: Function, grid: Grid, seed: int = 0) -> MeasuredErrors:
    """Search for the largest errors at points that the table was not fitted to.

    The errors are sampled over the domain, in the cells and at the vertices. The worst sample of
    each of the worst cells then climbs to a local maximum, and the highest of those climb again in
    many copies. The result is a lower bound on the true maximum.

    Args:
        errors: Maps N x n points to N x k absolute errors, with NaN where they are undefined.
        grid: The table's grid, whose cells set the scale of the search.
        seed: Another seed gives other points.
    """
    rng = np.random.default_rng(seed)
    count = int(np.clip(POINTS_A_VERTEX * grid.size, FRESH_POINTS, MOST_POINTS))
    scattered = latin_hypercube(grid.domain, FRESH_POINTS, rng), random_in_cells(grid, count, rng)
    points = np.vstack([*scattered, grid.vertices()])  # a singularity often lies on a vertex
    found = errors(points)
    even = found[:FRESH_POINTS][~np.isnan(found[:FRESH_POINTS, 0])]
    rms = np.sqrt(np.mean(even**2, axis=0)) if len(even) else np.full(found.shape[1], np.nan)

    cells = np.ravel_multi_index(tuple(cells_at(grid, points)), grid.intervals)
    peaks, worst, where = [], [], []
    for kind, scores in enumerate(_scores(found).T):
        starts = argmax_by_group(cells, scores)
        starts = starts[np.argsort(-scores[starts])[: max(CLIMBERS, len(starts) // 8)]]
        starts = np.resize(starts, max(CLIMBERS, len(starts)))
        tops, heights = _climb(errors, kind, grid, points[starts], scores[starts], rng)
        peaks.append(tops[heights > -np.inf])
        for finalists in FINALISTS:
            best = np.resize(np.argsort(-heights)[:finalists], CLIMBERS)
            tops, heights = _climb(errors, kind, grid, tops[best], heights[best], rng)
        worst.append(heights.max() if len(peaks[-1]) else np.nan)
        where.append(tops[heights.argmax()])
    return MeasuredErrors(
        np.array(worst), np.array(where), rms, np.unique(np.vstack([*peaks, *where]), axis=0)
    )


def measure_every_code(errors: Function, x: Scaling, domain: FloatArray) -> MeasuredErrors:
    """Return the exact largest errors over all combinations of input codes.

    A code just outside the domain counts as its edge, as it does in an export.
    """
    counts = (x.highest - x.lowest + 1).tolist()
    total, highest, places, squares, defined = prod(counts), [], [], 0.0, 0
    for start in range(0, total, BLOCK_ROWS):
        offsets = np.unravel_index(np.arange(start, min(start + BLOCK_ROWS, total)), counts)
        points = np.clip(x.decode(x.lowest + np.column_stack(offsets)), *domain)
        scores = _scores(found := errors(points))
        highest.append(scores.max(axis=0))
        places.append(points[scores.argmax(axis=0)])
        squares, defined = (
            squares + np.nansum(found**2, axis=0),
            defined + (scores >= 0).sum(axis=0),
        )
    if not np.all(defined):
        raise InputError("The function is undefined (NaN) at every input code")
    blocks = np.argmax(highest, axis=0)
    where = np.array(places)[blocks, np.arange(len(blocks))]
    return MeasuredErrors(np.max(highest, axis=0), where, np.sqrt(squares / defined), where)


def _scores(errors: FloatArray) -> FloatArray:
    """Rank an undefined error below every other."""
    return np.where(np.isnan(errors), -np.inf, errors)


def _climb(
    errors: Function,
    kind: int,
    grid: Grid,
    points: FloatArray,
    heights: FloatArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Move each point by ever shorter random steps, keeping those that raise its error.

    `heights` holds column `kind` of the errors at the points. Return both after the climb.
    """
    climbers = np.arange(len(points))
    for stride in STRIDES:
        steps = rng.normal(0, stride, (TRIES, *points.shape))
        # The error has ridges along the axes and the cells' diagonals, which a step in a random
        # direction would fall off. So the first try is diagonal, and two leave some axes out.
        steps[0] = steps[0, :, :1]
        steps[:2] *= rng.random(steps[:2].shape) < AXIS_CHANCE
        trials = from_cell_units(grid, (to_cell_units(grid, points) + steps).reshape(-1, grid.dims))
        scores = np.vstack([heights, _scores(errors(trials)[:, kind]).reshape(TRIES, -1)])
        best = scores.argmax(axis=0)
        points = np.vstack([points, trials]).reshape(-1, *points.shape)[best, climbers]
        heights = scores[best, climbers]
    return points, heights
