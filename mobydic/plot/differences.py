"""The picture of what has changed between two tables, beside the data behind it."""

from typing import Any

import numpy as np
from matplotlib.colors import CenteredNorm, LogNorm

from mobydic.arguments import FloatArray, whole_number
from mobydic.errors import InputError
from mobydic.plot.canvas import panels, plain
from mobydic.plot.view import View
from mobydic.regression.changes import Changes, breakpoints
from mobydic.simplicial import Term
from mobydic.simplicial.model import ModelLike

MOST_TICKS = 9  # breakpoints named on an axis, before their labels collide
BLANK = "0.85"  # the grey of an entry that is unchanged, or has no data
PANEL_INCHES = 5.0, 4.0  # room for a colour bar and a title


def changes(
    result: ModelLike | Changes, *, term: int = 0, output: int | str = 0, ax: Any = None
) -> Any:
    """Draw the change of each entry of a table and, beside it, how much data the entry has.

    Each entry is one tile, as in a calibration tool. Of a term with more than two inputs, a tile
    shows the largest change, and all the data, along the others.

    Args:
        result: A fit with `base`, or the `Changes` between any two tables. Without their
            `support` there is one panel.
        term: The index of the term.
        output: The output to draw, by index or name.
        ax: The axes to draw on, one for each panel. None makes a figure.

    Example:
        >>> from mobydic import Changes, PWASFunction, plot
        >>> old = PWASFunction.from_table([[0, 1], [0, 5]], [[1, 2], [3, 4]])
        >>> new = PWASFunction.from_table([[0, 1], [0, 5]], [[1, 2], [3, 6]])
        >>> plot.changes(Changes(old, new))[0].get_title()
        '1 of 4 entries changed'
    """
    if not isinstance(result, Changes):
        if (fit := View.of(result).fit) is None:
            raise InputError("This plot needs a fit with base, or mobydic.Changes(old, new)")
        result = fit.changes
    view, basis = View.of(result.difference, output=output), result.new.basis
    term = whole_number(term, "term", most=len(basis.terms) - 1)
    own, span = basis.terms[term], basis.slices[term]
    axes = panels(ax, 1 if result.support is None else 2)
    if ax is None:
        axes[0].figure.set_size_inches(len(axes) * PANEL_INCHES[0], PANEL_INCHES[1])

    moves = result.difference.weights.reshape(basis.size, -1)[span, view.output]
    stacked = _stacked(moves, own)
    largest = np.take_along_axis(stacked, np.abs(stacked).argmax(axis=2)[..., None], 2)[..., 0]
    colours = {"cmap": "RdBu_r", "norm": CenteredNorm(halfrange=np.abs(moves).max() or 1.0)}
    _draw(axes[0], view, term, largest, f"change of {view.output_label}", colours)
    axes[0].set_title(f"{np.count_nonzero(moves)} of {len(moves)} entries changed", size="medium")
    if result.support is not None:
        support = result.support[span]
        totals = _stacked(support, own).sum(axis=2)
        most = totals.max() or 1.0
        colours = {"norm": LogNorm(min(0.1, most / 10), most, clip=True)}
        _draw(axes[1], view, term, totals, "rows of data on the entry", colours)
        axes[1].set_title(f"{np.count_nonzero(support)} entries have data", size="medium")
    return axes


def _stacked(values: FloatArray, term: Term) -> FloatArray:
    """Arrange a term's entries as first axis x second axis x all the others."""
    first, second, *_ = *term.grid.shape, 1
    return values.reshape(first, second, -1, order="F")


def _draw(
    ax: Any, view: View, term: int, table: FloatArray, label: str, colours: dict[str, Any]
) -> None:
    """Draw a curve's entries as bars, and a map's as tiles, of which those at 0 are blank."""
    axes, columns = breakpoints(view.table.basis, term), view.table.basis.terms[term].columns
    if len(axes) == 1:
        ax.bar(range(len(table)), table[:, 0])
        ax.set_ylabel(label)
    else:
        tiles = ax.imshow(np.ma.masked_equal(table.T, 0), origin="lower", aspect="auto", **colours)
        ax.set_facecolor(BLANK)
        ax.figure.colorbar(tiles, ax=ax, label=label)
    for axis, knots, column in zip((ax.xaxis, ax.yaxis), axes, columns, strict=False):
        ticks = range(0, len(knots), -(-len(knots) // MOST_TICKS))
        axis.set_ticks(ticks, [_tick(knots[i]) for i in ticks])
        axis.set_label_text(view.label(column))


def _tick(breakpoint: float | str) -> str:
    return plain(breakpoint) if isinstance(breakpoint, str) else f"{breakpoint:.5g}"
