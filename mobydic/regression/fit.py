"""`mobydic.fit`: from rows of data to a PWAS function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, finite_array, one_of
from mobydic.errors import InputError
from mobydic.regression.assembly import residual_squares
from mobydic.regression.constraints import Constraint, resolve
from mobydic.regression.planning import Plan
from mobydic.regression.regress import RULES, constrain, pose, regress, with_probes
from mobydic.regression.result import Fit
from mobydic.regression.samples import Samples
from mobydic.regression.tables import held_out_samples, training_samples
from mobydic.regression.uncertainty import Uncertainty
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.function import OUTSIDE_RULES
from mobydic.simplicial.points import by_name
from mobydic.solvers.qp import backend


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
    weights: ArrayLike | None = None,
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
        lam: A number, one for each output, "gcv" or "test". None is "gcv" on a given grid, and
            otherwise what the search found.
        max_weights: A cap on the function's size. The search keeps to 6,000 unless told otherwise.
        test: Held-out rows `(X, y)`, for `lam="test"` and for the result's `test_rmse`.
        weights: A weight for each row. Rows of weight 0 are not read.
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
    choice = _checked_lam(lam, samples.outputs, held_out)
    kept = resolve(constraints, samples.inputs, names, samples.outputs, output_names)
    qp_solver = backend(solver)
    plan = Plan(samples, kept, grid, terms, domain, order, max_weights)
    structure = plan.structure()
    if choice is None:
        known = structure.lam
        choice = known if known is not None and len(known) == samples.outputs else "gcv"
    chosen = lam is None and (structure is not grid or isinstance(choice, str))

    basis = structure.basis
    problem = pose(basis, samples, structure.penalty(), towards="mean")
    total = problem.equations.total_weight
    if not isinstance(choice, str):
        problem, choice = with_probes(problem, basis, samples, trials=1), choice * total
    # A lam that the search chose knows nothing of the constraints, so GCV may lower it for them.
    rule = lam if isinstance(lam, str) else "gcv" if chosen else None
    found = regress(problem, basis, samples, choice, held_out)
    found = constrain(found, basis, samples, kept, qp_solver, rule, held_out)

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
        replace(structure, lam=found.lam / total, input_names=names),
        plan.constant,
        found,
        Uncertainty(found, basis, samples),
        test_squares,
        _given_lam=None if lam is None or isinstance(lam, str) else lam,
    )


def _checked_lam(lam: Any, outputs: int, test: Samples | None) -> FloatArray | str | None:
    if lam is None:
        return None
    if isinstance(lam, str):
        if one_of(lam, RULES, "rule for lam") == "test" and test is None:
            raise InputError('lam="test" needs test=(X, y)')
        return lam
    values = finite_array(lam, "lam").ravel()
    if len(values) not in (1, outputs) or (values < 0).any():
        raise InputError(f"lam must be at least 0, as one number or one an output, not {lam}")
    return np.broadcast_to(values, outputs)
