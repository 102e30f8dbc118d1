"""Pictures of a function's values and its grids, with the data if X and y are given.

Inputs that a picture does not show are held at `at`, a mapping from input to value, or else at
their medians. Each sample is then drawn as its partial residual: the function there, plus the
sample's own residual.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from textwrap import fill
from typing import Any

import numpy as np

from mobydic.arguments import whole_number
from mobydic.errors import InputError
from mobydic.plot.canvas import panels, plain, single
from mobydic.plot.view import View
from mobydic.simplicial import ComposedFunction, Grid, PWASFunction
from mobydic.simplicial.model import ModelLike, parts_of

Column = int | str
SHIFTED = "shifted"  # the id of the label on samples that are not drawn as they were measured
ABOVE_LABEL = (0, 0.06, 1, 0.94)  # the part of the axes in which a legend cannot hide that label
DATA = {"s": 8, "color": "0.35", "linewidths": 0, "label": "data"}

LINES = {"color": "0.4", "linewidth": 0.5}
MOST_IN_LEGEND = 20  # levels. A longer legend would hide the curves


def function(
    model: ModelLike,
    X: Any = None,
    y: Any = None,
    *,
    at: Any = None,
    output: Column = 0,
    ax: Any = None,
) -> Any:
    """Draw a curve, a surface or slices, by the number of inputs that `at` leaves free.

    Args:
        model: A function, or any model that holds one.
        X: Points to draw with it, one a row.
        y: The measured values at X.
        at: Maps inputs that are not shown to their values. The default is their medians.
        output: The output to draw, by index or name.
        ax: Axes that suit that picture. None makes a figure.

    Example:
        >>> from mobydic import PWASFunction, plot
        >>> f = PWASFunction.from_table([[0, 1, 2], [0, 4]], [[0, 1], [2, 5], [3, 9]])
        >>> plot.function(f, at={0: 1.5}).get_xlabel()
        'x1'
    """
    drawers: dict[int, Callable[..., Any]] = {1: curve, 2: surface}
    view = View.of(model, at=at, output=output)
    free = set(view.used) - set(view.given)
    if any(map(view.levels, free)):
        drawers[2] = contour
    draw = drawers.get(len(free), slices)
    return draw(model, X, y, at=at, output=output, ax=ax)


def curve(
    model: ModelLike,
    X: Any = None,
    y: Any = None,
    *,
    input: Column | None = None,
    at: Any = None,
    output: Column = 0,
    ax: Any = None,
) -> Any:
    """Draw the function along one input and, for a `Fit`, its 95% band.

    Args:
        model: A function, or any model that holds one.
        X: Points to draw with it, one a row.
        y: The measured values at X.
        input: The input to draw along, by index or name. None is the first that `at` leaves free.
        at: Maps inputs that are not shown to their values. The default is their medians.
        output: The output to draw, by index or name.
        ax: The axes to draw on. None makes a figure.

    Example:
        >>> from mobydic import PWASFunction, plot
        >>> f = PWASFunction.from_table([[0, 1, 2], [0, 4]], [[0, 1], [2, 5], [3, 9]])
        >>> plot.curve(f, input=0, at={"x1": 3}).get_title()
        'at x1 = 3'
    """
    view = View.of(model, X, y, at, output)
    columns = view.shown(input, 1)
    ax = _draw_curve(single(ax), view, columns[0])
    ax.set_title(fill(view.held(columns), 70), fontsize="medium")
    ax.legend(bbox_to_anchor=ABOVE_LABEL)
    return ax


def slices(
    model: ModelLike,
    X: Any = None,
    y: Any = None,
    *,
    at: Any = None,
    output: Column = 0,
    ax: Any = None,
) -> Any:
    """Draw a `curve` for each input, all through one point, which a dotted line marks.

    Args:
        model: A function, or any model that holds one.
        X: Points to draw with it, one a row.
        y: The measured values at X.
        at: Maps inputs to their values at that point. The default is their medians.
        output: The output to draw, by index or name.
        ax: As many axes as there are panels. None makes a figure.

    Example:
        >>> from mobydic import PWASFunction, plot
        >>> f = PWASFunction.from_table([[0, 1, 2], [0, 4]], [[0, 1], [2, 5], [3, 9]])
        >>> [ax.get_xlabel() for ax in plot.slices(f)]
        ['x0', 'x1']
    """
    view = View.of(model, X, y, at, output)
    axes = panels(ax, len(view.used))
    for panel, column in zip(axes, view.used, strict=True):
        _draw_curve(panel, view, column).axvline(view.centre[column], color="0.5", ls=":")
    limits = np.array([panel.get_ylim() for panel in axes])
    for panel in axes:
        panel.set_ylim(limits.min(), limits.max())
    return axes


def contour(
    model: ModelLike,
    X: Any = None,
    y: Any = None,
    *,
    inputs: Sequence[Column] | None = None,
    at: Any = None,
    output: Column = 0,
    ax: Any = None,
) -> Any:
    """Draw filled contours over two inputs. Samples take the same colours, so misfits stand out.

    If one of the two is categorical, each of its levels gets a curve instead.

    Args:
        model: A function, or any model that holds one.
        X: Points to draw with it, one a row.
        y: The measured values at X.
        inputs: The two inputs to draw over. None is the first two that `at` leaves free.
        at: Maps inputs that are not shown to their values. The default is their medians.
        output: The output to draw, by index or name.
        ax: The axes to draw on. None makes a figure.

    Example:
        >>> from mobydic import PWASFunction, plot
        >>> f = PWASFunction.from_table([[0, 1, 2], [0, 4]], [[0, 1], [2, 5], [3, 9]])
        >>> plot.contour(f, inputs=[1, 0]).get_xlabel()
        'x1'
    """
    view = View.of(model, X, y, at, output)
    columns = view.shown(inputs, 2)
    ax = _draw_contour(single(ax), view, columns)
    ax.set_title(fill(view.held(columns), 70), fontsize="medium")
    return ax


def surface(
    model: ModelLike,
    X: Any = None,
    y: Any = None,
    *,
    inputs: Sequence[Column] | None = None,
    at: Any = None,
    output: Column = 0,
    ax: Any = None,
) -> Any:
    """Draw the surface over two inputs, on 3-D axes.

    Args:
        model: A function, or any model that holds one.
        X: Points to draw with it, one a row.
        y: The measured values at X.
        inputs: The two inputs to draw over. None is the first two that `at` leaves free.
        at: Maps inputs that are not shown to their values. The default is their medians.
        output: The output to draw, by index or name.
        ax: The 3-D axes to draw on. None makes a figure.

    Example:
        >>> from mobydic import PWASFunction, plot
        >>> f = PWASFunction.from_table([[0, 1, 2], [0, 4]], [[0, 1], [2, 5], [3, 9]])
        >>> plot.surface(f).get_zlabel()
        'y'
    """
    view = View.of(model, X, y, at, output)
    columns = view.shown(inputs, 2)
    ax, points = single(ax, "3d"), view.points(columns, 60)
    mesh = (points[..., column] for column in columns)
    ax.plot_surface(
        *mesh, view(points), cmap="viridis", rcount=130, ccount=130, linewidth=0, alpha=0.85
    )
    if samples := view.samples(columns):
        ax.scatter(*samples[0].T, samples[1], **DATA | {"s": 3})
        _say_if_shifted(ax, view, columns)
    ax.locator_params(nbins=4)
    for axis, column in zip("xy", columns, strict=True):
        view.name_axis(ax, axis, column)
    ax.set_zlabel(view.output_label)
    ax.set_title(fill(view.held(columns), 70), fontsize="medium")
    for each in (ax.xaxis, ax.yaxis, ax.zaxis):  # 3-D axes leave no room for long tick labels
        longest = max((len(label.get_text()) for label in each.get_ticklabels()), default=0)
        each.labelpad = 2.5 * longest
        each.set_tick_params(pad=0.7 * longest)
    ax.set_box_aspect(None, zoom=0.85)  # otherwise the labels are cut off
    return ax


def terms(
    model: ModelLike,
    X: Any = None,
    y: Any = None,
    *,
    at: Any = None,
    output: Column = 0,
    ax: Any = None,
) -> Any:
    """Draw each term of a sum: a curve, or contours over its first two inputs.

    Of a term that an input multiplies, this is the table alone, with no samples.

    Args:
        model: A function, or any model that holds one.
        X: Points to draw with it, one a row.
        y: The measured values at X.
        at: Maps inputs that are not shown to their values. The default is their medians.
        output: The output to draw, by index or name.
        ax: As many axes as there are panels. None makes a figure.

    Example:
        >>> from mobydic import PWASFunction, plot
        >>> f = PWASFunction.from_table([[0, 1, 2], [0, 4]], [[0, 1], [2, 5], [3, 9]])
        >>> [ax.get_title() for ax in plot.terms(f)]
        ['term 0']
    """
    if isinstance(composed := parts_of(model).whole, ComposedFunction):
        outer = View.of(model, X, y, output=output)
        model, X = _own_table(composed, outer.X)
        if outer.X is not None and outer.y is not None:  # each row keeps its residual
            y = (model(X).T + outer.y - outer(outer.X)).T
    whole = View.of(model, X, y, at, output)
    hidden = {column for term in whole.table.basis.terms for column in term.columns[2:]}
    whole.require_held(set(whole.used) - hidden)
    axes = panels(ax, len(whole.table.terms))
    for i, (panel, term) in enumerate(zip(axes, whole.table.terms, strict=True)):
        view, columns = replace(whole, function=term, fit=None), term.basis.terms[0].columns
        factor = term.basis.factors[0]
        if factor:
            view = replace(
                view, function=replace(term, basis=term.basis.changed(factors=None)), y=None
            )
        elif whole.X is not None and whole.y is not None:
            view = replace(view, y=whole.y - whole(whole.X) + view(whole.X), is_term=len(axes) > 1)
        if len(columns) == 1:
            _draw_curve(panel, view, columns[0])
        else:
            _draw_contour(panel, view, columns[:2])
        share = f": {whole.pick(whole.fit.shares)[i]:.0%} of the variance" if whole.fit else ""
        times = f", per unit of {view.label(factor.column)}" if factor else ""
        panel.set_title(
            f"term {i}{times}{share}\n{view.held(columns[:2])}".strip(), fontsize="medium"
        )
    return axes


def _say_if_shifted(ax: Any, view: View, columns: Sequence[int]) -> None:
    """Label samples that are drawn as partial residuals, so that none is read as a measurement."""
    if view.is_term or set(view.used) - set(columns):
        text = "samples less the other terms" if view.is_term else "samples shifted onto this slice"
        box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
        # In 3-D, the axes' own labels fill the lower corners.
        height, edge = (0.99, "top") if ax.name == "3d" else (0.01, "bottom")
        place = {"xy": (0.99, height), "xycoords": "axes fraction", "ha": "right", "va": edge}
        ax.annotate(text, **place, size="x-small", bbox=box, gid=SHIFTED, annotation_clip=False)


def _own_table(function: ComposedFunction, X: Any) -> tuple[PWASFunction, Any]:
    """Return the table inside a composed function with its signals named, and X as its inputs."""
    if (table := function.named_table) is None:
        raise InputError("This function has no table, so it has no terms or partition to draw")
    if X is not None:
        X = function.table_points(function.clamped(function.as_points(X)[0]))
    return table, X


def _draw_curve(ax: Any, view: View, column: int) -> Any:
    points = view.points([column], 400)
    along, values = points[:, column], view(points)
    if samples := view.samples([column]):
        ax.scatter(*samples, alpha=min(0.6, 12 / np.sqrt(len(samples[1]))), **DATA)
        _say_if_shifted(ax, view, [column])
    reach = view.band(points)
    if view.levels(column):
        ax.errorbar(along, values, reach, fmt="o", label="function")
    else:
        if reach is not None:
            ax.fill_between(
                along, values - reach, values + reach, alpha=0.25, linewidth=0, label="95% band"
            )
        ax.plot(along, values, label="function")
    view.name_axis(ax, "x", column)
    ax.set_ylabel(view.output_label)
    return ax


def _draw_levels(ax: Any, view: View, column: int, categorical: int) -> Any:
    """Draw a curve along one input for each level of another."""
    points, samples = view.points([categorical, column], 400), view.samples([categorical, column])
    for own, label in zip(points, view.function.input_levels[categorical].labels, strict=True):
        style = "o" if view.levels(column) else "-"
        (line,) = ax.plot(own[:, column], view(own), style, label=plain(label))
        if samples:
            rows = samples[0][:, 0] == own[0, categorical]
            dots = {"s": DATA["s"], "color": line.get_color(), "linewidths": 0, "alpha": 0.4}
            ax.scatter(samples[0][rows, 1], samples[1][rows], **dots)
    if samples:
        _say_if_shifted(ax, view, [categorical, column])
    if len(points) <= MOST_IN_LEGEND:
        ax.legend(title=view.label(categorical), bbox_to_anchor=ABOVE_LABEL)
    view.name_axis(ax, "x", column)
    ax.set_ylabel(view.output_label)
    return ax


def _draw_contour(ax: Any, view: View, columns: Sequence[int]) -> Any:
    if any(map(view.levels, columns)):
        return _draw_levels(ax, view, *sorted(columns, key=lambda k: bool(view.levels(k))))
    points = view.points(columns, 150)
    filled = ax.contourf(*(points[..., column] for column in columns), view(points), levels=20)
    if samples := view.samples(columns):
        size = float(np.clip(3000 / len(samples[1]), 1, 20))
        ax.scatter(
            *samples[0].T,
            c=samples[1],
            norm=filled.norm,
            s=size,
            edgecolors="k",
            linewidths=size / 50,
        )
        _say_if_shifted(ax, view, columns)
    elif view.X is not None:
        ax.scatter(*view.X[:, list(columns)].T, **DATA | {"s": 3})
    ax.figure.colorbar(filled, ax=ax, label=view.output_label)
    ax.set(xlabel=view.label(columns[0]), ylabel=view.label(columns[1]))
    return ax


def partition(model: ModelLike, X: Any = None, *, term: int = 0, ax: Any = None) -> Any:
    """Draw the edges of a term's simplices or cells, with the samples if X is given.

    Three inputs need 3-D axes. Of more, the first two are shown: every such face of a cell is split
    in the same way.

    Args:
        model: A function, or any model that holds one.
        X: Points to draw with it, one a row.
        term: The index of the term.
        ax: The axes to draw on. None makes a figure.

    Example:
        >>> from mobydic import PWASFunction, plot
        >>> f = PWASFunction.from_table([[0, 1, 2], [0, 4]], [[0, 1], [2, 5], [3, 9]])
        >>> plot.partition(f).get_title()
        '2 x 1 intervals'
    """
    if isinstance(composed := parts_of(model).whole, ComposedFunction):
        model, X = _own_table(composed, X)
    view = View.of(model, X)
    terms = view.table.basis.terms
    term = whole_number(term, "term", most=len(terms) - 1)
    (grid, columns), basis = terms[term], view.table.basis
    shown = list(columns[:2] if grid.dims > 3 else columns)
    ax = single(ax, "3d" if len(shown) == 3 else None)
    if grid.dims == 1:
        ax.vlines(grid.knots[0], 0, 1, **LINES)
        ax.set(yticks=[], ylabel="knots")
    else:
        unsplit = range(grid.dims) if basis.is_multilinear else basis.categorical_axes(term)
        ax.plot(*_edges(Grid(grid.knots[: len(shown)]), unsplit).T, **LINES)
    if view.X is not None:
        height = [np.full(len(view.X), 0.5)] if grid.dims == 1 else []
        ax.scatter(*view.X[:, shown].T, *height, s=6, linewidths=0)
    for axis, column in zip("xyz", shown, strict=False):
        view.name_axis(ax, axis, column)
    ax.set_title(f"{' x '.join(map(str, grid.intervals))} intervals", fontsize="medium")
    return ax


def _edges(grid: Grid, unsplit: Sequence[int]) -> np.ndarray:
    """Return a polyline through every edge of the simplices, with NaN between the edges.

    In Kuhn's triangulation, an edge takes one step along each of some set of axes. No diagonal
    runs along the `unsplit` axes.
    """
    mesh = grid.vertices().reshape(*grid.shape, grid.dims, order="F")
    strokes = []
    for steps in list(product((0, 1), repeat=grid.dims))[1:]:
        if sum(steps) > 1 and any(step for i, step in enumerate(steps) if i in unsplit):
            continue
        tails = mesh[tuple(slice(-step or None) for step in steps)]
        heads = mesh[tuple(slice(step, None) for step in steps)]
        strokes.append(np.stack([tails, heads, np.nan * tails], axis=-2).reshape(-1, grid.dims))
    return np.concatenate(strokes)
