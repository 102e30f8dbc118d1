"""A fit in a few lines of text."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mobydic.aligning import aligned

if TYPE_CHECKING:
    from mobydic.regression.results.result import Fit

MOST_TERMS = 15


def summarise(fit: "Fit") -> str:
    """Return the figures, then a table of the terms with the largest share first."""
    function = fit.function
    names = function.input_labels
    unused = [i for i in np.flatnonzero(np.isinf(function.domain[0])) if i not in fit.left_out]
    active = list(map(str, fit.active))
    facts = {
        "rows skipped": _skipped(fit.skipped_rows),
        "test rows skipped": _skipped(fit.skipped_test_rows),
        "shared errors": fit.shared_errors,
        "lambda": _figures(fit.lam),
        "degrees of freedom": _figures(fit.dof) + " (estimated)" * fit.dof_is_estimated,
        "training RMSE": _figures(fit.rmse),
        "cross-validated RMSE": _figures(fit.cv_rmse),
        "test RMSE": "" if fit.test_rmse is None else _figures(fit.test_rmse),
        "outliers": "" if fit.outliers is None else _figures(fit.outliers.sum(axis=0), ","),
        "vertices with data": f"{fit.supported.mean():.0%}",
        "constant, left out": ", ".join(names[i] for i in fit.left_out),
        "not used": ", ".join(names[i] for i in unused),
        "active constraints": ", ".join(active),
        "inactive constraints": ", ".join(
            dict.fromkeys(str(each) for each in fit.constraints if str(each) not in active)
        ),
        "solver": fit.solver,
    }
    terms = len(fit.terms)
    title = (
        f"PWAS fit of {', '.join(function.output_labels)} to {fit.rows:,} rows: "
        f"{function.size:,} weights in {terms} term{'s' * (terms > 1)}"
    )
    lines = aligned((name, value) for name, value in facts.items() if value)
    remarks = ["", *fit.remarks] if fit.remarks else []
    return "\n".join([title, *lines, "", *aligned(_term_rows(fit)), *remarks])


def _term_rows(fit: "Fit") -> Iterator[tuple[str, ...]]:
    function = fit.function
    shares = fit.shares.reshape(len(fit.terms), -1)
    ranked = np.argsort(-shares.mean(axis=1), kind="stable")
    yield "term", "intervals", "weights", "share"
    for i in ranked[:MOST_TERMS]:
        grid, columns = function.basis.terms[i]
        yield (
            ", ".join(function.input_labels[column] for column in columns),
            " x ".join(map(str, grid.intervals)),
            f"{grid.size * function.outputs:,}",
            _figures(shares[i], ".1%"),
        )
    if len(rest := ranked[MOST_TERMS:]):
        size = sum(function.terms[i].size for i in rest)
        yield f"{len(rest)} more", "", f"{size:,}", _figures(shares[rest].sum(axis=0), ".1%")


def _skipped(rows: int) -> str:
    return f"{rows:,}, for empty cells" if rows else ""


def _figures(values: Any, layout: str = ".4g") -> str:
    return ", ".join(format(value, layout) for value in np.ravel(values))
