"""`mobydic.fit`: from rows of data to a PWAS function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, number, one_of
from mobydic.errors import InputError
from mobydic.regression.assembly import residual_squares
from mobydic.regression.constraints import Constraint, resolve
from mobydic.regression.estimator import Estimator, one_output
from mobydic.regression.judging import reweighted, with_hints
from mobydic.regression.outliers import Residuals, Screening, screen
from mobydic.regression.planning import Plan
from mobydic.regression.regress import Regression, lowering
from mobydic.regression.result import Fit
from mobydic.regression.robust import LOSSES, robust_fit
from mobydic.regression.samples import Samples
from mobydic.regression.sparsity import Sparsity
from mobydic.regression.tables import held_out_samples, training_samples
from mobydic.regression.uncertainty import Uncertainty
from mobydic.regularisation.choosing import checked_lam
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.function import OUTSIDE_RULES
from mobydic.simplicial.points import by_name
from mobydic.solvers.qp import backend

SPARSE_WEIGHTS = 300  # an output, for the search: each trial of an L1 penalty is a program


def fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    grid: Any = None,
    terms: Sequence[Sequence[int | str] | int | str] | None = None,
    domain: ArrayLike | None = None,
    order: int | None = None,
    lam: ArrayLike | str | None = None,
    max_weights: int | None = None,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    noise: ArrayLike | str | None = None,
    folds: Any = None,
    repeats: ArrayLike | None = None,
    weights: ArrayLike | None = None,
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
        y: A value a sample, or a column for each output.
        grid: One count of intervals; or for each input a count, knots or None, as a list or by
            column; or an earlier result's `structure`, to fit again with no search.
        terms: The input columns of each summed function, such as `[(0, 1), (2,)]`. With a whole
            grid given, None means one function of all the inputs.
        domain: Two rows, the minima and the maxima. None takes the data's own box.
        order: What counts as roughness: the distance from the mean (0), the slope (1) or, by
            default, the curvature (2). It is integrated over the unit box, so units do not matter.
        lam: A number, one for each output, or a rule: "gcv", "loo", "test", "kfold", "aic",
            "bic", "reml", "lcurve", or with `noise` also "upre", "discrepancy" or "chi2". None is
            "gcv" on a given grid, and otherwise what the search found.
        max_weights: A cap on the function's size. The search keeps to 6,000 unless told otherwise.
        test: Held-out rows `(X, y)`, for `lam="test"` and for the result's `test_rmse`.
        noise: The errors' standard deviation in a row of weight 1: a number, one for each output,
            or one for each row, which then also divides that row's weight by its square.
        folds: For "kfold": a count, a label for each row, or a list of each fold's rows.
        repeats: Repeated measurements of y, a column each. They give `noise` if that is None, or
            one for each row if it is "rows", and "chi2" takes its non-central form.
        weights: A weight for each row. Rows of weight 0 are not read.
        loss: "squared", or against outliers "huber" or "absolute".
        l1_ratio: The share of the roughness that is charged by absolute values, not squares. At 1,
            order 1 gives flat patches and order 2 a few sharp kinks. `lam` defaults to "kfold".
        constraints: Such as `Bounds(0, 1)` or `Monotone(0)`. They hold on the whole domain.
        solver: The QP back end for constraints, by name or as an object.
        outside: The function's rule for points outside its domain: "clamp", "extend", "nan" or
            "raise".
    """
    one_of(outside, OUTSIDE_RULES, "outside rule")
    grid = grid.structure if isinstance(grid, Fit) else grid
    samples = training_samples(by_name(X, getattr(grid, "input_names", None), "X"), y, weights)
    names, output_names = samples.parts[0].labels, samples.targets.labels
    held_out = None if test is None else held_out_samples(test, samples)
    one_of(loss, LOSSES, "loss")
    choice = None if lam is None else checked_lam(lam, samples.outputs)
    if ratio := number(l1_ratio, "l1_ratio", least=0):
        choice = _checked_for_l1(choice, ratio)
        if grid is None and max_weights is None:
            max_weights = SPARSE_WEIGHTS * samples.outputs
    samples, hints = with_hints(samples, choice, held_out, noise, folds, repeats, per_weight=True)
    kept = resolve(constraints, samples.inputs, names, samples.outputs, output_names)
    qp_solver = backend(solver)

    plan, screening = Plan(samples, kept, grid, terms, domain, order, max_weights), None
    if loss != "squared":
        screening = screen(samples, hints.noise, lambda own: replace(plan, samples=own).structure())
    structure = plan.structure() if screening is None else screening.structure
    if choice is None:
        known = structure.lam
        choice = known if known is not None and len(known) == samples.outputs else "gcv"
    # A lam that the search chose knows nothing of the constraints, so GCV may lower it for them.
    searched = lam is None and structure is not grid
    rule = lowering(choice) if isinstance(choice, str) else "gcv" if searched else None
    basis, sparsity = structure.basis, None
    if ratio:  # the searched factors are those of a squared penalty
        structure = replace(structure, smoothness=None)
        sparsity = Sparsity.of(basis, structure.order, ratio)

    estimator = Estimator(structure, choice, hints, held_out, kept, qp_solver, rule, sparsity)
    if ratio or screening is not None:
        found = _output_by_output(estimator, samples, screening, loss)
    else:
        found = estimator.fit(samples)
    total = found.problem.equations.total_weight

    function = PWASFunction(
        basis,
        found.weights if np.ndim(y) == 2 else found.weights[:, 0],
        outside=outside,
        input_names=names,
        output_names=output_names,
    )
    test_squares = None
    if held_out is not None:
        test_squares = (
            residual_squares(replace(function, outside="clamp"), held_out) / held_out.rows
        )
    return Fit(
        function,
        replace(structure, lam=None if ratio else found.lam / total, input_names=names),
        plan.constant,
        found,
        Uncertainty(found, basis, samples),
        test_squares,
        _given_lam=None if lam is None or isinstance(lam, str) else lam,
    )


def _checked_for_l1(lam: FloatArray | str | None, ratio: float) -> FloatArray | str:
    if ratio > 1:
        raise InputError(f"l1_ratio must be at most 1, not {ratio:g}")
    if isinstance(lam, str) and lam not in ("kfold", "test"):
        raise InputError(f'With l1_ratio, lam must be a number, "kfold" or "test", not "{lam}"')
    return "kfold" if lam is None else lam


def _output_by_output(
    estimator: Estimator, samples: Samples, screening: Screening | None, loss: str
) -> Regression:
    """Fit outputs that cannot share a factorisation, and join the outcomes."""
    parts = []
    for k in range(samples.outputs):
        own = one_output(samples, k)
        if screening is None:
            single = estimator.for_output(k, own)
            found = single.fit(own)
        else:
            outliers, rows = screening.outliers[:, k], Residuals(own, estimator.hints.noise)
            single = estimator.for_output(k, reweighted(own, ~outliers))
            found = robust_fit(single, rows, outliers, screening.scale[k], loss)
        parts.append(_as_stated(found, single.constraints, estimator.constraints_on(k)))
    if len(parts) == 1:
        return parts[0]
    return Regression.joined(parts, estimator.pose(samples))


def _as_stated(
    found: Regression, used: Sequence[Constraint], stated: Sequence[Constraint]
) -> Regression:
    """Report the active constraints with the outputs that the user gave them."""
    original = dict(zip(map(id, used), stated, strict=True))
    return replace(
        found,
        enforced=tuple(
            own._replace(active=tuple(original[id(each)] for each in own.active))
            for own in found.enforced
        ),
    )
