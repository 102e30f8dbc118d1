"""`mobydic.fit`: from rows of data to a PWAS function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from mobydic.constraints import Constraint
from mobydic.data.columns import in_row_order
from mobydic.data.reading import as_rows, held_out_rows
from mobydic.regression.recipe import Options, Request, fit_until_settled
from mobydic.regression.results.result import Fit


def fit(
    X: Any,
    y: Any = None,
    *,
    inputs: Sequence[int | str] | str | None = None,
    grid: Any = None,
    terms: Sequence[Sequence[int | str] | int | str] | None = None,
    domain: ArrayLike | None = None,
    order: int | None = None,
    lam: ArrayLike | str | None = None,
    max_weights: int | None = None,
    test: Any = None,
    noise: ArrayLike | str | None = None,
    folds: Any = None,
    repeats: ArrayLike | None = None,
    weights: ArrayLike | str | None = None,
    groups: Any = None,
    loss: str = "squared",
    l1_ratio: float = 0.0,
    constraints: Constraint | Sequence[Constraint] | None = None,
    solver: Any = None,
    outside: str = "clamp",
) -> Fit:
    """Minimise the weighted mean squared residual plus `lam` times the function's roughness.

    Whatever is left as None is chosen from the training rows.

    Args:
        X: A row a sample: an array, or a data frame, whose columns may then be given by name.
            Either may be Dask's. Or the path of a table, or an open one. Or blocks `(X, y)` or
            `(X, y, weights)`: an iterable, or a function that returns one for each pass.
            X, y and weights may also each give their own blocks.
        y: A value a sample, or a column for each output. Or the name of a column of X, or a list.
        inputs: The columns of a table or data frame to read. None takes all that have no other use.
        grid: One count of intervals; or for each input a count, knots or None, as a list or by
            column; or an earlier result's `structure`, to fit again with no search.
        terms: The input columns of each summed function, such as `[(0, 1), (2,)]`. With a whole
            grid given, None means one function of all the inputs.
        domain: Two rows, the minima and the maxima. None takes the data's own box, and
            where the knots are chosen, a margin for new rows.
        order: What counts as roughness: the distance from the mean (0), the slope (1) or, by
            default, the curvature (2). It is integrated over the unit box, so units do not matter.
        lam: A number, one for each output, or a rule: "auto", "gcv", "local", "loo", "test",
            "kfold", "aic", "bic", "reml", "stable", "lcurve", or with `noise` also "upre",
            "discrepancy" or "chi2". None is "auto" on a given grid, and otherwise what the search
            found.
        max_weights: A cap on the function's size. The search keeps to 6,000 unless told otherwise.
        test: Held-out rows `(X, y)`, a data frame or a table, for `lam="test"` and for `test_rmse`.
        noise: The errors' standard deviation in a row of weight 1: a number, one for each output,
            or one for each row, which then also divides that row's weight by its square.
        folds: For "kfold": a count, a label for each row, or a list of each fold's rows.
        repeats: Repeated measurements of y, a column each. They give `noise` if that is None, or
            one for each row if it is "rows", and "chi2" takes its non-central form.
        weights: A weight for each row, or the name of their column. Rows of weight 0 are not read.
        groups: A label for each row, or the name of their column. Rows with the same label share
            their errors, as those of one batch or recording do. None finds copies, repeats at an
            operating point and neighbours in a log from the data.
        loss: "squared", or against outliers "huber" or "absolute".
        l1_ratio: The share of the roughness that is charged by absolute values, not squares. At 1,
            order 1 gives flat patches and order 2 a few sharp kinks. `lam` defaults to "kfold".
        constraints: Such as `Bounds(0, 1)` or `Monotone(0)`. They hold on the whole domain.
        solver: The QP back end for constraints and `l1_ratio`, by name or as an object.
        outside: The function's rule for points outside its domain: "clamp", "extend", "nan" or
            "raise".

    Returns:
        The function, with its lam, its errors and a summary to print.

    Raises:
        InputError: An argument cannot be used. The message names it, and any row or column.
        ConvergenceError: A solver found no answer that passes its check.
    """
    options = Options(
        grid=grid,
        terms=terms,
        domain=domain,
        order=order,
        lam=lam,
        max_weights=max_weights,
        noise=in_row_order(noise, "noise", X, y),
        folds=in_row_order(folds, "folds", X, y),
        repeats=in_row_order(repeats, "repeats", X, y),
        loss=loss,
        l1_ratio=l1_ratio,
        constraints=constraints,
        solver=solver,
        outside=outside,
    )
    training = as_rows(X, y, weights, inputs, options.input_names, groups)
    held_out = None if test is None else held_out_rows(test, training.data)
    source, request = Request.checked(training.data, held_out and held_out.data, options)
    result = fit_until_settled(request.examine(source, training.groups), request.recipe)
    return replace(
        result,
        skipped_rows=training.skipped,
        skipped_test_rows=held_out.skipped if held_out else 0,
        remarks=(*training.remarks, *result.remarks, *(held_out.remarks if held_out else ())),
    )
