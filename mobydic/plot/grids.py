"""Pictures of a term's grid."""

from itertools import product
from typing import Any

import numpy as np

from mobydic.arguments import whole_number
from mobydic.plot.canvas import single
from mobydic.plot.view import View
from mobydic.simplicial import Grid

LINES = {"color": "0.4", "linewidth": 0.5}


def partition(model: Any, X: Any = None, *, term: int = 0, ax: Any = None) -> Any:
    """Draw the edges of a term's simplices, with the samples if X is given.

    Three inputs need 3-D axes. Of more, the first two are shown: any such face is split alike.
    """
    view = View.of(model, X)
    terms = view.function.basis.terms
    grid, columns = terms[whole_number(term, "term", most=len(terms) - 1)]
    shown = list(columns[:2] if grid.dims > 3 else columns)
    ax = single(ax, "3d" if len(shown) == 3 else None)
    if grid.dims == 1:
        ax.vlines(grid.knots[0], 0, 1, **LINES)
        ax.set(yticks=[], ylabel="knots")
    else:
        ax.plot(*_edges(Grid(grid.knots[: len(shown)])).T, **LINES)
    if view.X is not None:
        height = [np.full(len(view.X), 0.5)] * (grid.dims == 1)
        ax.scatter(*view.X[:, shown].T, *height, s=6, linewidths=0)
    ax.set(
        **{f"{axis}label": view.label(column) for axis, column in zip("xyz", shown, strict=False)}
    )
    ax.set_title(f"{' x '.join(map(str, grid.intervals))} intervals", fontsize="medium")
    return ax


def _edges(grid: Grid) -> np.ndarray:
    """Return one line through every edge, broken by NaN. An edge is a 0/1 step on each axis."""
    mesh = grid.vertices().reshape(*grid.shape, grid.dims, order="F")
    strokes = []
    for steps in list(product((0, 1), repeat=grid.dims))[1:]:
        tails = mesh[tuple(slice(-step or None) for step in steps)]
        heads = mesh[tuple(slice(step, None) for step in steps)]
        strokes.append(np.stack([tails, heads, np.nan * tails], axis=-2).reshape(-1, grid.dims))
    return np.concatenate(strokes)
