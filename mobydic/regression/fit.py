"""`mobydic.fit`: from rows of data to a PWAS function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, finite_array, is_sequence, one_of, whole_number
from mobydic.errors import InputError
from mobydic.regression.assembly import residual_squares
from mobydic.regression.constraints import Constraint, resolve, widened
from mobydic.regression.penalties import unit_free
from mobydic.regression.regress import RULES, pose, regress, with_probes
from mobydic.regression.result import Fit, per_output
from mobydic.regression.samples import Columns, Samples
from mobydic.simplicial import Basis, PWASFunction
from mobydic.simplicial.function import OUTSIDE_RULES
from mobydic.simplicial.partition import (
    checked_axes,
    checked_domain,
    flat_axes,
    grid_over,
    require_span,
    spanned,
)
from mobydic.simplicial.points import column_names
from mobydic.solvers.qp import backend


def fit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    grid: Any,
    terms: Sequence[Sequence[int]] | None = None,
    domain: ArrayLike | None = None,
    order: int = 2,
    lam: ArrayLike | str = "gcv",
    test: tuple[ArrayLike, ArrayLike] | None = None,
    weights: ArrayLike | None = None,
    constraints: Constraint | Sequence[Constraint] | None = None,
    solver: Any = None,
    outside: str = "clamp",
) -> Fit:
    """Minimise the weighted mean squared residual plus `lam` times the function's roughness."""
    one_of(outside, OUTSIDE_RULES, "outside rule")
    order = whole_number(order, "order", most=2)
    row_weights = None if weights is None else Columns.of(weights, "weights")
    samples = Samples((Columns.of(X, "X"),), Columns.of(y, "y"), row_weights)
    held_out = None if test is None else _test_samples(test, samples)
    choice = _checked_lam(lam, samples.outputs, held_out)
    kept = resolve(constraints, samples.inputs, column_names(X), samples.outputs, column_names(y))
    qp_solver = backend(solver)
    basis, left_out = _basis(samples, grid, terms, domain, kept)

    problem = pose(basis, samples, unit_free(basis, order), towards="mean")
    total = problem.equations.total_weight
    if not isinstance(choice, str):
        problem, choice = with_probes(problem, basis, samples, trials=1), choice * total
    found = regress(problem, basis, samples, choice, held_out, kept, qp_solver)

    table = found.weights if np.ndim(y) == 2 else found.weights[:, 0]
    function = PWASFunction(basis, table, outside=outside)
    test_rmse = None
    if held_out is not None:
        squares = residual_squares(replace(function, outside="clamp"), held_out)
        test_rmse = per_output(np.sqrt(squares / held_out.rows), function)
    return Fit(
        function,
        per_output(found.lam / total, function) if isinstance(lam, str) else lam,
        per_output(np.sqrt(found.rss / total), function),
        test_rmse,
        found.curve and replace(found.curve, lam=found.curve.lam / total),
        left_out,
        found,
    )


def _test_samples(test: Any, training: Samples) -> Samples:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test must be a pair: the test rows' X and y")
    samples = Samples((Columns.of(test[0], "The test X"),), Columns.of(test[1], "The test y"))
    samples.require_like(training)
    samples.check()
    return samples


def _checked_lam(lam: Any, outputs: int, test: Samples | None) -> FloatArray | str:
    if isinstance(lam, str):
        if one_of(lam, RULES, "rule for lam") == "test" and test is None:
            raise InputError('lam="test" needs test=(X, y)')
        return lam
    values = finite_array(lam, "lam").ravel()
    if len(values) not in (1, outputs) or (values < 0).any():
        raise InputError(f"lam must be at least 0, as one number or one an output, not {lam}")
    return np.broadcast_to(values, outputs)


def _basis(
    samples: Samples, grid: Any, terms: Any, domain: Any, constraints: Sequence[Constraint]
) -> tuple[Basis, tuple[int, ...]]:
    axes = checked_axes(grid, samples.inputs, "grid")
    if domain is None:
        box = spanned(axes, widened(samples.box, constraints))
    else:
        box = checked_domain(domain, samples.inputs, "domain")
        require_span(axes, box, "grid")
    constant = flat_axes(box)
    groups = [range(samples.inputs)] if terms is None else _checked_terms(terms, samples.inputs)
    kept = [[column for column in group if column not in constant] for group in groups]
    if not any(kept):  # the fit is a constant, which still needs one cell to live on
        first = groups[0][0]
        box[:, first] += np.array([-1, 1]) * max(abs(box[0, first]), 1.0)
        kept, axes[first] = [[first]], 1
    grids = [(grid_over(box[:, group], [axes[i] for i in group]), group) for group in kept if group]
    return Basis(grids, samples.inputs), tuple(constant)


def _checked_terms(terms: Any, inputs: int) -> list[Any]:
    groups = [
        [whole_number(column, "A column in terms", most=inputs - 1) for column in group]
        for group in (term if is_sequence(term) else [term] for term in terms)
    ]
    if not groups or not all(groups):
        raise InputError("terms must list at least one term, each with at least one column")
    return groups
