"""Pictures that show whether a fit can be trusted."""

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm

from mobydic.approximation import Approximation
from mobydic.arguments import whole_number
from mobydic.errors import InputError
from mobydic.plot.canvas import single
from mobydic.plot.view import View
from mobydic.regression.result import Fit
from mobydic.simplicial.model import ModelLike


def residuals(
    model: ModelLike,
    X: Any,
    y: Any,
    *,
    input: int | str | None = None,
    output: int | str = 0,
    ax: Any = None,
) -> Any:
    """Draw y less the function, against the function's values or against one input.

    Args:
        model: A function, or any model that holds one.
        X: The points, one a row.
        y: The measured values at X.
        input: The input to draw against, by index or name. None is the function's values.
        output: The output to draw, by index or name.
        ax: The axes to draw on. None makes a figure.

    Example:
        >>> from mobydic import fit, plot
        >>> x, y = [0, 0.5, 1, 3, 3.5, 4], [0, 1, 3, 4, 4.5, 4]
        >>> result = fit(x, y, grid=4, lam=0.01)
        >>> plot.residuals(result, x, y).get_xlabel()
        'fitted y'
    """
    view = View.of(model, X, y, output=output)
    if view.X is None or view.y is None:
        raise InputError("Residuals need X and y")
    values = view(view.X)
    along, ax = values if input is None else view.X[:, view.index(input)], single(ax)
    ax.scatter(along, view.y - values, s=8, linewidths=0, alpha=0.6)
    ax.axhline(0, color="0.3", linewidth=1)
    ax.set(xlabel=f"fitted {view.output_label}", ylabel=f"residual of {view.output_label}")
    if input is not None:
        view.name_axis(ax, "x", view.index(input))
    return ax


def coverage(result: ModelLike, *, term: int = 0, ax: Any = None) -> Any:
    """Draw how much data each vertex of a term has, and mark those that have none.

    A term of more than two inputs is added up onto its first two.

    Args:
        result: A `Fit`, or a model that holds one.
        term: The index of the term.
        ax: The axes to draw on. None makes a figure.

    Example:
        >>> from mobydic import fit, plot
        >>> x, y = [0, 0.5, 1, 3, 3.5, 4], [0, 1, 3, 4, 4.5, 4]
        >>> result = fit(x, y, grid=4, lam=0.01)
        >>> plot.coverage(result).get_title()
        '1 of 5 vertices have no data (red crosses)'
    """
    _, fit = _fitted(result)
    view, basis = View.of(fit._table), fit._table.basis
    term = whole_number(term, "term", most=len(basis.terms) - 1)
    (grid, columns), span = basis.terms[term], basis.slices[term]
    support = (fit.support * fit.supported)[span].reshape(grid.shape, order="F")
    support = support.sum(axis=tuple(range(2, grid.dims)))
    mesh, empty = np.meshgrid(*grid.knots[:2], indexing="ij"), support == 0
    ax, amount = single(ax), "rows of data on the vertex"
    size = float(np.clip(30_000 / support.size, 3, 40))
    if grid.dims == 1:
        ax.vlines(mesh[0], 0, support)
        ax.set_ylabel(amount)
        mesh = (mesh[0], support)
    else:
        norm = LogNorm(min(0.1, support.max() / 10), support.max(), clip=True)
        dots = ax.scatter(
            *(axis[~empty] for axis in mesh), c=support[~empty], s=size, norm=norm, linewidths=0
        )
        ax.figure.colorbar(dots, ax=ax, label=amount)
        view.name_axis(ax, "y", columns[1])
    ax.scatter(*(axis[empty] for axis in mesh), s=size, marker="x", color="crimson", linewidths=0.8)
    view.name_axis(ax, "x", columns[0])
    title = f"{empty.sum()} of {empty.size} vertices have no data (red crosses)"
    ax.set_title(title if empty.any() else "Every vertex has data", fontsize="medium")
    return ax


def lambda_curve(result: ModelLike, *, output: int | str = 0, ax: Any = None) -> Any:
    """Draw the rule's score against lambda, and mark the lambda that the fit has.

    Args:
        result: A `Fit`, or a model that holds one.
        output: The output to draw, by index or name.
        ax: The axes to draw on. None makes a figure.

    Example:
        >>> from mobydic import fit, plot
        >>> x, y = [0, 0.5, 1, 3, 3.5, 4], [0, 1, 3, 4, 4.5, 4]
        >>> result = fit(x, y, grid=4, lam=0.01)
        >>> plot.lambda_curve(result).get_legend_handles_labels()[1]
        ['trials', 'lambda = 0.01']
    """
    view, fit = _fitted(result, output)
    if isinstance(fit, Approximation):
        raise InputError("An approximation has no penalty, and so no lambda to draw")
    trials, ax = fit.curve, single(ax)
    scores, label = np.sqrt(trials.score[:, view.output]), f"estimated RMSE of {view.output_label}"
    if trials.rule == "lcurve":  # its score is exp(-arsinh(curvature))
        scores, label = -np.sinh(np.log(scores**2)), "curvature of the L-curve"
    elif trials.rule in ("bic", "reml"):
        label = f"{trials.rule.upper()} score of {view.output_label}"
    ax.semilogx(trials.lam, scores, marker=".", label="trials")
    used = np.broadcast_to(np.ravel(fit.lam), fit.function.outputs)[view.output]
    ax.axvline(
        np.clip(used, trials.lam[0], trials.lam[-1]), color="crimson", label=f"lambda = {used:.3g}"
    )
    ax.set(xlabel="lambda", ylabel=label)
    ax.legend()
    return ax


def _fitted(result: ModelLike, output: int | str = 0) -> tuple[View, Fit]:
    view = View.of(result, output=output)
    if view.fit is None:
        raise InputError(
            f"This plot needs the result of mobydic.fit, not a {type(result).__name__}"
        )
    return view, view.fit
