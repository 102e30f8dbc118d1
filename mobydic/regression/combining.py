"""Whether a fit uses learned combinations of its inputs, and which.

The plain tables are fitted first. `mobydic.combinations` then races sums of ridge functions against
them. If those win clearly, tables are fitted to their combinations, and must win as clearly.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.combinations.pursuit import CLEAR_GAIN, WORK_BUDGET, Pursuit
from mobydic.combinations.ridges import RidgeRows
from mobydic.data.columns import Schema
from mobydic.data.rows import Block, Samples
from mobydic.dependence.finding import Dependence
from mobydic.errors import ConvergenceError, InputError
from mobydic.progress import progress, working
from mobydic.regression.result import Fit
from mobydic.regression.spec import FitSpec
from mobydic.regression.structure_choice import usual_weights
from mobydic.simplicial.partition import flat_axes, with_ranges
from mobydic.structure.knots import margins
from mobydic.structure.structure import Combinations
from mobydic.threads import one_blas_thread

FEWEST_INPUTS = 5  # with fewer, one table or a sum of a few can take any shape
MOST_INPUTS = 50  # the work of a step grows as their square
MOST_ROWS = 2**20  # z is held in memory, with some 40 columns at most
READ_ROWS = 2**14  # the directions are learned from so many, and the tables from all
FEWEST_ROWS, FEWEST_ROWS_IF_ASKED = 100, 30  # independent ones. Fewer leave too few to hold out
FOLDS = 5  # one in so many groups is held out
GRADIENTS = 256  # rows at which the plain tables' gradients are taken, to start ridges from
NEGLIGIBLE = 1e-4  # of an output's variance: plain tables that are off by 1% are good enough
WORSE = 1.1**2  # no output's squared error may rise by more, whatever the others gain
WEIGHTS_A_RIDGE = 12  # a coarser table would lose what its ridge has gained
DECIMALS = 4  # two directions that agree to so many are one


def tries_combinations(choice: Any, rows: Schema, spec: FitSpec) -> bool:
    """Check the user's `combinations` against the other options, and tell whether to learn any."""
    if choice is not None and not isinstance(choice, bool | np.bool_):
        raise InputError(f"combinations must be True, False or None, not {choice!r}")
    unsuited = {
        "constraints": spec.constraints,
        "l1_ratio": spec.l1_ratio,
        "multilinear interpolation": spec.interpolation == "multilinear",
        'outside="extend"': spec.outside == "extend",
    }
    if spec.combinations:  # an earlier structure has them
        unsuited["multilinear interpolation"] = (
            spec.structure and spec.structure.basis.is_multilinear
        )
        unsuited["combinations=False"] = choice is not None and not choice
        if option := next((name for name, is_given in unsuited.items() if is_given), None):
            raise InputError(
                f"grid is a structure on combinations of the inputs, which rules out {option}. "
                "Take it from a fit with combinations=False"
            )
        return False
    unsuited = {
        "base": spec.base,
        "grid": spec.has_grid,
        "terms": spec.terms,
        **unsuited,
        "categorical inputs": rows.levels,
        "a number for lam": isinstance(spec.lam, np.ndarray),
        "an order below 2": spec.order < 2,
        "rows that are not in memory": not isinstance(rows, Samples),
        "test rows that are not in memory": not isinstance(spec.test, Samples | None),
        f"more than {MOST_ROWS:,} rows": isinstance(rows, Samples) and rows.rows > MOST_ROWS,
        f"more than {MOST_INPUTS} inputs": rows.inputs > MOST_INPUTS,
    }
    option = next((name for name, is_given in unsuited.items() if is_given), None)
    if choice and option:
        raise InputError(f"combinations=True cannot be used with {option}")
    return bool(rows.inputs >= FEWEST_INPUTS and not option if choice is None else choice)


@working("Fitting")
@one_blas_thread()
def fit_with_combinations(
    fit_to: Callable[[FitSpec], Fit], spec: FitSpec, most_words: int | None, *, is_required: bool
) -> Fit:
    """Return the fit on combinations if it `is_required` or clearly better, or else the plain one.

    `most_words` is how many numbers the export may hold, if `max_bytes` limits that.
    """
    plain = fit_to(spec)
    combinations = _learned(plain, spec, most_words, is_required)
    if combinations is None:
        return plain
    if is_required:
        return fit_to(replace(spec, combinations=combinations))
    try:
        combined = fit_to(replace(spec, combinations=combinations))
    except ConvergenceError:  # a rival that fails must not cost the user a fit that worked
        return plain
    except InputError:  # they do not fit into max_bytes
        if most_words is None:
            raise
        return plain
    # Under a robust loss, cv_rmse is mostly that of the outliers.
    before, after = (
        np.square(each.cv_rmse if spec.loss == "squared" else each.noise)
        for each in (plain, combined)
    )
    floor = np.finfo(float).tiny + NEGLIGIBLE * _variances(plain)
    ratios = (after + floor) / (before + floor)
    is_better = np.log(ratios).mean() <= np.log(CLEAR_GAIN) and ratios.max() <= WORSE
    return combined if is_better else plain


def _variances(fit: Fit) -> FloatArray:
    return fit._equations.spread(fit.structure.basis.constant()) ** 2


def _learned(
    plain: Fit, spec: FitSpec, most_words: int | None, is_required: bool
) -> Combinations | None:
    """Learn combinations from the rows of the plain fit. None if they do not clearly beat it."""
    dependence = plain._uncertainty.dependence
    assert dependence is not None
    samples = dependence.balanced
    varying = np.setdiff1d(range(samples.inputs), flat_axes(samples.box))
    worth = dependence.correlation.counts.min() / np.count_nonzero(samples.in_use)
    (X, y, weights), groups = _shuffled(dependence)
    weights = worth * (np.ones(len(y)) if weights is None else weights / weights.mean())
    most_ridges = _most_ridges(samples, spec, most_words)
    lacks = {
        "two inputs that vary": len(varying) < (2 if is_required else FEWEST_INPUTS),
        f"{FEWEST_ROWS_IF_ASKED} independent rows": round(weights.sum())
        < (FEWEST_ROWS_IF_ASKED if is_required else FEWEST_ROWS),
        f"{FOLDS} groups": groups.max() + 1 < FOLDS,
        "room for one combination in max_weights and max_bytes": most_ridges < 1,
    }
    if lack := next((name for name, is_lacking in lacks.items() if is_lacking), None):
        if is_required:
            raise InputError(f"combinations=True needs at least {lack}")
        return None

    residuals = y - plain.function(X).reshape(y.shape)
    y = y - np.average(y, axis=0, weights=weights)
    variances = np.average(y**2, axis=0, weights=weights)
    errors, residuals = _on_new_rows(plain, residuals, spec)
    if not is_required and (errors <= (1 / CLEAR_GAIN - 1) * NEGLIGIBLE * variances).all():
        return None
    units = np.sqrt(errors + NEGLIGIBLE * variances)
    units[units == 0] = 1.0
    u, spreads = X[:, varying] - X[:, varying].mean(axis=0), np.ptp(samples.box, axis=0)[varying]
    spreads = np.where(np.ptp(u, axis=0) > 0, u.std(axis=0), spreads)
    gradients = plain.function.gradient(X[:GRADIENTS]).reshape(-1, samples.inputs)[:, varying]
    with progress("Trying combinations of inputs", WORK_BUDGET) as report:
        found = Pursuit(
            RidgeRows(u / spreads, y / units, weights),
            groups,
            groups % FOLDS == 0,
            residuals / units,
            gradients * spreads,
            np.where(variances > 0, NEGLIGIBLE * variances / units**2, 1.0),
            spec.loss != "squared",
            report,
        ).run(most_ridges, must_win=not is_required)
    if found is None:
        return None
    gains = _readable(found.directions, spreads)
    coordinates = np.zeros((len(gains), samples.inputs + 1))
    coordinates[:, varying] = gains
    domain = _domain(
        samples, X, round(weights.sum()), np.count_nonzero(coordinates[:, :-1], axis=0) > 0, spec
    )
    return Combinations(coordinates, domain, found.dof, weights.sum(), found.unresolved * units**2)


def _most_ridges(samples: Samples, spec: FitSpec, most_words: int | None) -> int:
    """Return how many the limits of size allow. An export holds each one's gains and knots too."""
    outputs = samples.outputs
    most = (spec.max_weights or usual_weights(outputs) * outputs) // (WEIGHTS_A_RIDGE * outputs)
    if most_words is None:
        return most
    return min(most, most_words // (WEIGHTS_A_RIDGE * (outputs + 2) + 2 * samples.inputs))


def _shuffled(dependence: Dependence) -> tuple[Block, IntArray]:
    """Return up to `READ_ROWS` rows in random order, and the number of each one's group.

    The rows are sorted first, so that their given order changes nothing.
    """
    samples, random = dependence.balanced, np.random.default_rng(0)
    rows = np.flatnonzero(samples.in_use)
    rows = np.sort(random.choice(rows, min(len(rows), READ_ROWS), replace=False))
    X, y, weights = samples.read(rows)
    order = np.lexsort((*y.T, *X.T))[random.permutation(len(rows))]
    _, firsts, groups = np.unique(
        dependence.labels[rows][order], return_index=True, return_inverse=True
    )
    block = Block(X[order], y[order], None if weights is None else weights[order])
    return block, np.argsort(np.argsort(firsts))[groups]


def _on_new_rows(plain: Fit, residuals: FloatArray, spec: FitSpec) -> tuple[FloatArray, FloatArray]:
    """Return the plain fit's squared errors on new rows (q,), and its residuals scaled to those.

    The search's own estimate is taken if there is one, since `cv_rmse` costs a tenth of a fit.
    Under a robust loss, the search saw no outliers, and the noise level stands in for it.
    """
    if spec.loss != "squared":
        spare = np.maximum(1 - plain.dof / plain.independent_rows, 0.5)
        equations = plain._equations
        noise = plain._uncertainty.noise() * equations.rows / equations.total_weight
        return noise / spare, residuals / spare
    errors = plain.structure.search_error
    errors = np.nan_to_num(np.square(np.ravel(plain.cv_rmse)) if errors is None else errors)
    training = np.square(np.ravel(plain.rmse))
    return errors, residuals * np.sqrt(errors / np.maximum(training, np.finfo(float).tiny))


def _readable(directions: FloatArray, spreads: FloatArray) -> FloatArray:
    """Return M in the inputs' units, where the input that matters most to each row has gain 1."""
    largest = np.abs(directions).argmax(axis=1)
    directions = directions / np.take_along_axis(directions, largest[:, None], axis=1)
    firsts = np.sort(np.unique(directions.round(DECIMALS) + 0.0, axis=0, return_index=True)[1])
    return np.asarray((directions * spreads[largest, None] / spreads)[firsts] + 0.0)


def _domain(
    samples: Samples, X: FloatArray, independent: int, is_read: BoolArray, spec: FitSpec
) -> FloatArray:
    """Return the stated domain, or the rows' box with the margins that plain tables would have."""
    box = spec.domain
    if box is None:
        box = samples.box + np.transpose([margins(x, independent) for x in X.T]) * [[-1], [1]]
    return np.where(is_read, with_ranges(box, spec.ranges), [[-np.inf], [np.inf]])
