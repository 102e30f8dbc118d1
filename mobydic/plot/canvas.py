"""Axes to draw on: the user's, or new ones."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from mobydic.errors import InputError

PANELS_A_ROW = 4


def single(ax: Any, projection: str | None = None) -> Any:
    """Return one set of axes."""
    if ax is None:
        return plt.figure(layout="constrained").add_subplot(projection=projection)
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one set of matplotlib axes, not {type(ax).__name__}")
    if ax.name != (projection or "rectilinear"):
        raise InputError(f"ax must have the projection {projection!r}, not {ax.name!r}")
    return ax


def panels(axes: Any, count: int) -> NDArray[Any]:
    """Return `count` sets of axes, as a flat array."""
    if axes is not None:
        if np.size(axes) < count:
            raise InputError(f"ax must hold {count} sets of axes, not {np.size(axes)}")
        return np.array([single(ax) for ax in np.ravel(axes)[:count]])
    rows = -(-count // PANELS_A_ROW)
    columns = -(-count // rows)
    figure = plt.figure(figsize=(0.8 + 3.2 * columns, 0.6 + 2.5 * rows), layout="constrained")
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)])


def plain(text: str) -> str:
    """Escape dollar signs, between which matplotlib would typeset a name as mathematics."""
    return text.replace("$", r"\$")
