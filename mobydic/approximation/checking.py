"""A table's errors at fresh points: scattered at first, and then climbing to the worst."""

from typing import NamedTuple

import numpy as np

from mobydic.approximation.sampling import (
    Function,
    cells_at,
    in_cells,
    places_of,
    points_at,
    spread_over,
    worst_of_each,
)
from mobydic.arguments import FloatArray
from mobydic.simplicial import Grid

FRESH_POINTS = 2**13  # over the domain, and at least as many again over the cells
POINTS_A_VERTEX, MOST_POINTS = 16, 2**20
CLIMBERS, TRIES = 256, 4
FINALISTS = (32, 4)  # the highest climbers, which start again in many copies
STRIDES = np.geomspace(0.3, 0.002, 12)  # in cells


class Check(NamedTuple):
    """What a search found, with an entry for each kind of error."""

    worst: FloatArray
    where: FloatArray
    """The point of each worst error, a row each."""
    rms: FloatArray
    """Over points spread evenly on the part of the domain where the error is defined."""
    peaks: FloatArray
    """Points near many of the largest errors."""


def check(errors: Function, grid: Grid, seed: int = 0) -> Check:
    """Search for the largest errors. `errors` gives a column a kind, and NaN where undefined."""
    rng = np.random.default_rng(seed)
    count = int(np.clip(POINTS_A_VERTEX * grid.size, FRESH_POINTS, MOST_POINTS))
    scattered = spread_over(grid.domain, FRESH_POINTS, rng), in_cells(grid, count, rng)
    points = np.vstack([*scattered, grid.vertices()])  # a singularity often lies on a vertex
    found = errors(points)
    even = found[:FRESH_POINTS][~np.isnan(found[:FRESH_POINTS, 0])]
    rms = np.sqrt(np.mean(even**2, axis=0)) if len(even) else np.full(found.shape[1], np.nan)

    cells = np.ravel_multi_index(tuple(cells_at(grid, points)), grid.intervals)
    peaks, worst, where = [], [], []
    for kind, scores in enumerate(_scores(found).T):
        starts = worst_of_each(cells, scores)
        starts = starts[np.argsort(-scores[starts])[: max(CLIMBERS, len(starts) // 8)]]
        starts = np.resize(starts, max(CLIMBERS, len(starts)))
        tops, heights = _climb(errors, kind, grid, points[starts], scores[starts], rng)
        peaks.append(tops[heights > -np.inf])
        for finalists in FINALISTS:
            best = np.resize(np.argsort(-heights)[:finalists], CLIMBERS)
            tops, heights = _climb(errors, kind, grid, tops[best], heights[best], rng)
        worst.append(heights.max() if len(peaks[-1]) else np.nan)
        where.append(tops[heights.argmax()])
    return Check(
        np.array(worst), np.array(where), rms, np.unique(np.vstack([*peaks, *where]), axis=0)
    )


def _scores(errors: FloatArray) -> FloatArray:
    return np.where(np.isnan(errors), -np.inf, errors)


def _climb(
    errors: Function,
    kind: int,
    grid: Grid,
    points: FloatArray,
    heights: FloatArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Move each point by ever shorter random steps, keeping those that raise its score."""
    climbers = np.arange(len(points))
    for stride in STRIDES:
        steps = rng.normal(0, stride, (TRIES, *points.shape))
        # The ridges of an error run along the axes and the cells' diagonals.
        steps[0] = steps[0, :, :1]
        steps[:2] *= rng.random(steps[:2].shape) < 0.6
        trials = points_at(grid, (places_of(grid, points) + steps).reshape(-1, grid.dims))
        scores = np.vstack([heights, _scores(errors(trials)[:, kind]).reshape(TRIES, -1)])
        best = scores.argmax(axis=0)
        points = np.vstack([points, trials]).reshape(-1, *points.shape)[best, climbers]
        heights = scores[best, climbers]
    return points, heights
