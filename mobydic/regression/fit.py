"""`mobydic.fit`, and the pipeline behind it.

`fit` reads the rows and checks the options. `fit_rows` looks for wild values and shared errors.
`_fit_once` then chooses the structure, assembles the problem, selects lam and solves.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, IntArray, whole_number
from mobydic.constraints import Constraint
from mobydic.data.columns import Schema, in_row_order
from mobydic.data.reading import as_rows, held_out_remarks, held_out_rows
from mobydic.data.rows import Rows, Samples, in_memory
from mobydic.dependence.examining import ExaminedRows, Examiner
from mobydic.errors import InputError
from mobydic.export.sizing import ExportFormat
from mobydic.penalties.elastic_net import ElasticNet
from mobydic.progress import working
from mobydic.regression.base_table import function_of
from mobydic.regression.byte_limit import fit_within_bytes
from mobydic.regression.combined_fit import CombinedFit, on_combinations
from mobydic.regression.combining import fit_with_combinations, tries_combinations
from mobydic.regression.lambda_selection import select_lambda
from mobydic.regression.problem import FitProblem, FitSolution, assemble, solve
from mobydic.regression.process_choice import choose_blend, process_rows
from mobydic.regression.process_fit import Blend, BlendUncertainty
from mobydic.regression.recalibration import anchored, finished
from mobydic.regression.result import Fit
from mobydic.regression.robust import Screening, fit_robustly, pseudo_targets, screen_outliers
from mobydic.regression.spec import FitSpec
from mobydic.regression.structure_choice import choose_structure
from mobydic.regression.uncertainty import Uncertainty
from mobydic.selection.options import USUAL_FOLDS, group_folds
from mobydic.simplicial import PWASFunction, Times
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.times import names_in
from mobydic.structure.structure import Structure
from mobydic.threads import one_blas_thread

# The independent rows are first counted from polynomials' residuals. One refit corrects that count
# by the table's residuals. A second corrects it again, in case that table was overfitted.
MOST_REFITS = 2
LEAVING_OUT_FOLDS = 10  # stand in for "loo" where whole groups must be left out


@working("Fitting")
def fit(
    X: Any,
    y: Any = None,
    *,
    inputs: Sequence[int | str] | str | None = None,
    grid: Any = None,
    terms: Sequence[Sequence[int | str] | int | str | Times] | None = None,
    domain: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    interpolation: str | None = None,
    order: int | None = None,
    lam: ArrayLike | str | None = None,
    combinations: bool | None = None,
    max_weights: int | None = None,
    max_bytes: int | None = None,
    dtype: Any = None,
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
    outside: str | None = None,
    base: Any = None,
    max_change: ArrayLike | None = None,
    step: ArrayLike | None = None,
) -> Fit:
    """Minimise the weighted mean squared residual plus `lam` times the function's roughness.

    Whatever is left as None is chosen from the training rows.

    Args:
        X: A row a sample: an array, or a data frame, whose columns may then be given by name.
            Either may be Dask's. Or the path of a table, a list or a pattern of paths, or what
            `open_table` returns. Each of several files is a group. Or blocks `(X, y)` or
            `(X, y, weights)`: an iterable, or a function that returns one for each pass.
            X, y and weights may also each give their own blocks. A data frame's text and
            categorical columns are categorical inputs, as are a file's that `inputs` name.
        y: A value a sample, or a column for each output. Or the name of a column of X, or a list.
        inputs: The columns of a table or data frame to read. None takes all that have no other use.
        grid: One count of intervals; or for each input a count, knots or None, as a list or by
            column; or an earlier result's `structure`, to fit again with no search.
        terms: The input columns of each summed function, such as `[(0, 1), (2,)]`. With a whole
            grid given, None means one function of all the inputs. `Times(2, (0, 1))` is a table
            multiplied by an input.
        domain: The ranges of some or all inputs, as in `{"speed": (0, 6000)}`; or two rows, the
            minima and the maxima. Any other input has the data's range and, where its knots are
            chosen, a margin for new rows.
        interpolation: How a table is read between its knots: "simplicial", the default, or
            "multilinear", as in Simulink's and AUTOSAR's lookups.
        order: What counts as roughness: the distance from the mean (0), the slope (1) or, by
            default, the curvature (2). It is integrated over the unit box, so units do not matter.
            With None, an automatic fit may take a Gaussian process's measure in its place.
        lam: A number, one for each output, or a rule: "auto", "gcv", "local", "loo", "test",
            "kfold", "aic", "bic", "reml", "stable", "lcurve", or with `noise` also "upre",
            "discrepancy" or "chi2". None is "auto" on a given grid, and otherwise what the search
            found.
        combinations: Whether the tables read learned combinations of the inputs, z = M x, in place
            of the inputs. None allows it with more than four inputs, where it lowers the error on
            held-out rows by at least 15%. `function` is then a `ComposedFunction`.
        max_weights: A cap on the function's size. The search keeps to 6,000 unless told otherwise.
        max_bytes: A cap on the `bytes` that `export_c` reports: the weights and the knots.
        dtype: The type of that export, as in `export_c`. None is "float".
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
            "raise". None is "clamp", or the rule of `base`.
        base: An existing table to start from, on its own breakpoints. Its entries change smoothly
            where the rows say so, and not at all far from them. The result lists its `changes`.
        max_change: With `base`, the most by which an entry may move. Or one for each output.
        step: With `base`, the ECU's step, or one for each output. The changed entries are rounded
            to it without breaking a constraint.

    Returns:
        The function, with its lam, its errors and a summary to print.

    Raises:
        InputError: An argument cannot be used. The message names it, and any row or column.
        ConvergenceError: A solver found no answer that passes its check.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> X = np.random.default_rng(0).random((500, 2))
        >>> result = mobydic.fit(X, X[:, 0] ** 2 + X[:, 1], grid=8)
        >>> round(float(result.function([0.5, 0.25])), 2)
        0.5
    """
    export = ExportFormat.checked(dtype)
    if max_bytes is not None:
        max_bytes = whole_number(max_bytes, "max_bytes", least=1)
    elif dtype is not None:
        raise InputError("dtype is the type in which max_bytes is counted, so it needs max_bytes")
    grid, names, levels = earlier_structure(grid, base, inputs)
    training = as_rows(X, y, weights, inputs, names, groups, levels, names_in(terms))
    held_out = None if test is None else held_out_rows(test, training.data)
    rows, spec = FitSpec.checked(
        training.data,
        held_out and held_out.data,
        grid=grid,
        terms=terms,
        domain=domain,
        interpolation=interpolation,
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
        base=base,
        max_change=max_change,
        step=step,
    )
    fit_to: Callable[[FitSpec], Fit] = partial(fit_rows, rows, groups=training.groups)
    if max_bytes is not None:
        fit_to = partial(
            fit_within_bytes, fit_to, outputs=rows.outputs, max_bytes=max_bytes, export=export
        )
    if tries_combinations(combinations, rows, spec):
        most_words = max_bytes and max_bytes // export.word_bytes
        result = fit_with_combinations(fit_to, spec, most_words, is_required=bool(combinations))
    else:
        result = fit_to(spec)
    return replace(
        result,
        lam=result.lam if lam is None or isinstance(lam, str) else lam,
        skipped_rows=training.skipped,
        skipped_test_rows=held_out.skipped if held_out else 0,
        remarks=(*training.remarks, *result.remarks, *held_out_remarks(held_out, training)),
    )


@one_blas_thread()
@working("Fitting")
def fit_rows(data: Schema, spec: FitSpec, groups: IntArray | None = None) -> Fit:
    """Examine the rows and fit them. Refit if the residuals change the independent rows."""
    rows = ExaminedRows(data, groups)
    if examiner := examiner_for(data, spec):
        rows = ExaminedRows.of(data, groups, examiner, balanced=spec.discounts_dependent_rows)
    # A change that is rounded or held back would look like errors that neighbouring rows share.
    trial = spec.free_to_change if rows.dependence else spec
    for _ in range(MOST_REFITS):
        result = _fit_with_best_prior(rows, trial)
        if (revised := rows.revised(result.function, result._solution.dof)) is None:
            return result if trial is spec else _fit_with_best_prior(rows, spec)
        rows = revised
    return _fit_with_best_prior(rows, spec)


def _fit_with_best_prior(rows: ExaminedRows, spec: FitSpec) -> Fit:
    """Fit under a penalty or, where that predicts better, with a Gaussian process."""
    if not spec.allows_process:
        return _fit_once(rows, spec)
    penalised = cache(partial(_fit_once, rows))
    robust = None
    if spec.loss == "squared":
        blend = choose_blend(rows, spec, penalised)
    else:
        robust = penalised(spec)._solution
        blend = _blend_under_huber(rows, spec, penalised(spec))
    if blend is None or (solution := blend.solution(rows, spec)) is None:
        return penalised(spec)
    if robust is not None:
        solution = replace(solution, variance=robust.variance, outliers=robust.outliers)
    return _result(solution, blend.structure, rows, spec, partial(BlendUncertainty, blend))


def _blend_under_huber(rows: ExaminedRows, spec: FitSpec, robust: Fit) -> Blend | None:
    """Choose the process on targets that the penalised `robust` fit has rid of their outliers."""
    if process_rows(rows) is None:
        return None
    samples = in_memory(rows.for_fit, "loss")
    targets = pseudo_targets(samples, spec, robust.structure.basis, robust._solution)
    pseudo = rows.on_copy(replace(in_memory(rows.source, "loss"), targets=targets))
    return choose_blend(pseudo, replace(spec, loss="squared"), cache(partial(_fit_once, pseudo)))


def _fit_once(rows: ExaminedRows, spec: FitSpec) -> Fit:
    """The pipeline: choose the structure, assemble the problem, select lam, and solve."""
    if spec.combinations:
        return CombinedFit.of(_fit_once(*on_combinations(rows, spec)), rows, spec)
    screening = None
    if spec.loss == "squared":
        structure = choose_structure(rows.for_search, spec)
    else:
        screening = screen_outliers(in_memory(rows.for_search, "loss"), spec)
        structure = screening.structure
    if structure.process:  # its lam would not suit the tables' own penalty
        structure = replace(structure, process=None, lam=None)
    elastic_net = None
    if spec.l1_ratio:
        structure = replace(structure, smoothness=None)  # which was tuned for a squared penalty
        elastic_net = ElasticNet.of(structure.basis, structure.order, spec.l1_ratio)
    spec = _with_default_lam(spec, structure, rows)

    penalty = structure.penalty()  # one that is too large is refused before an iterator is used up
    rows = rows.summed_if_read_once(structure.basis, searches=isinstance(spec.lam, str))
    problem = assemble(structure.basis, penalty, rows.for_fit)
    stated = spec
    if spec.base:
        outliers = None if screening is None else screening.outliers
        problem, spec, search_dof = anchored(problem, spec, spec.base, outliers)
        structure = replace(structure, search_dof=search_dof)
    if screening is None and elastic_net is None:
        problem, lam = select_lambda(problem, spec)
        solution = solve(problem, lam, spec)
    else:
        solution = _fit_each_output(problem, spec, screening, elastic_net)
    if spec.base:
        solution = finished(solution, problem, spec, spec.base)
    return _result(solution, structure, rows, stated)


def earlier_structure(
    grid: Any, base: Any, inputs: Any
) -> tuple[Any, tuple[str, ...] | None, Mapping[int, Levels] | None]:
    """Return `grid`, with a result replaced by its structure; and the columns and levels to read.

    Those are the structure's or the base table's. Given `inputs` may name a base's otherwise.
    """
    if base is not None:
        function = function_of(base)
        return grid, function.input_names if inputs is None else None, function.basis.levels
    grid = grid.structure if isinstance(grid, Fit) else grid
    if isinstance(grid, Structure):
        return grid, grid.input_names, grid.basis.levels
    return grid, None, None


def examiner_for(columns: Schema, spec: FitSpec) -> Examiner | None:
    """Return what to look for in the rows. With a given grid and lam, that is nothing.

    Rows outside a base table are left out even then.
    """
    base = spec.base.everywhere if spec.base else None
    if isinstance(spec.lam, np.ndarray) and not spec.needs_search:
        return Examiner(np.zeros(columns.inputs, bool), False, False, base) if base else None
    counts = spec.needs_search or spec.discounts_dependent_rows
    return Examiner(
        spec.takes_range_from_rows(columns.inputs), spec.loss == "squared", counts, base
    )


def _with_default_lam(spec: FitSpec, structure: Structure, rows: ExaminedRows) -> FitSpec:
    """Fill in lam or its criterion, and adapt that to rows which share their errors.

    The default is the structure's own lam, as after a search, and otherwise "auto". Where errors
    are shared, "loo" and "kfold" hold out whole groups. So does the default, given a batch for
    each fold.
    """
    is_default, lam = spec.lam is None, spec.lam_for(structure, rows.source.outputs)
    if not isinstance(lam, str):
        return replace(spec, lam=lam, lam_is_searched=is_default and spec.structure is None)
    dependence = rows.dependence
    if not (rows.is_balanced and dependence and dependence.is_found):
        return replace(spec, lam=lam)
    count = len(spec.splits) if isinstance(spec.splits, list) else spec.splits
    count = count or (LEAVING_OUT_FOLDS if lam == "loo" else USUAL_FOLDS)
    splits = group_folds(dependence.labels, count)
    has_enough_batches = dependence.pattern.has_batches and len(splits) == USUAL_FOLDS
    if len(splits) > 1 and (lam in ("loo", "kfold") or (is_default and has_enough_batches)):
        return replace(spec, lam="kfold", splits=splits)
    return replace(spec, lam=lam, is_log=dependence.correlation.is_serial)


def _fit_each_output(
    problem: FitProblem, spec: FitSpec, screening: Screening | None, elastic_net: ElasticNet | None
) -> FitSolution:
    """Fit each output alone: under a robust loss or an L1 penalty they share no factorisation."""
    parts = []
    for k in range(problem.rows.outputs):
        own, own_spec = problem.output(k), spec.output(k)
        if screening is None:
            part = solve(*select_lambda(own.with_elastic_net(elastic_net), own_spec), own_spec)
        else:
            outliers, scale = screening.outliers[:, k], screening.scale[k]
            part = fit_robustly(own, own_spec, outliers, scale, elastic_net)
        # Report the active constraints as the user stated them, and not as those of output 0.
        stated = dict(zip(map(id, own_spec.constraints), spec.constraints_on(k), strict=True))
        constrained = tuple(
            output._replace(active=tuple(stated[id(each)] for each in output.active))
            for output in part.constrained
        )
        parts.append(replace(part, constrained=constrained))
    return FitSolution.joined(parts, problem.system)


def _result(
    solution: FitSolution,
    structure: Structure,
    rows: ExaminedRows,
    spec: FitSpec,
    uncertainty_of: Callable[..., Uncertainty] = Uncertainty,
) -> Fit:
    """Wrap the solution for the user, with the columns' names and lam on the user's scale."""
    structure = replace(structure, search_dof=structure.search_dof + spec.spent_dof)
    columns, lam = rows.source, solution.lam / solution.system.equations.total_weight
    is_vector = columns.targets.is_vector
    base = spec.base.function if spec.base else None
    function = PWASFunction(
        structure.basis,
        solution.weights[:, 0] if is_vector else solution.weights,
        outside=spec.outside,
        input_names=columns.parts[0].labels or (base.input_names if base else None),
        output_names=columns.targets.labels or (base.output_names if base else None),
    )
    own_rows = in_memory(rows.source, "rmse") if rows.is_reweighted else None
    return Fit(
        function,
        # Under another penalty, lam would mean nothing to a later fit on this structure.
        replace(
            structure,
            lam=None if solution.has_l1 or base else lam,
            input_names=function.input_names,
        ),
        float(lam[0]) if is_vector else lam,
        tuple(spec.constraints),
        spec.loss,
        spec.l1_ratio,
        solution,
        uncertainty_of(solution, structure.basis, function, rows, structure.search_dof),
        None if spec.test is None else _mean_squares(function, spec.test),
        None if own_rows is None else _mean_squares(function, own_rows),
        base=base,
        remarks=(*rows.findings.remarks, *_caveats(solution, structure, spec)),
    )


def _caveats(solution: FitSolution, structure: Structure, spec: FitSpec) -> list[str]:
    is_stated = ~spec.takes_range_from_rows(structure.basis.inputs)
    caveats = (each.caveat(structure.basis, is_stated.tolist()) for each in spec.constraints)
    on_base = spec.base.remarks(solution.weights, isinstance(spec.lam, str)) if spec.base else []
    return [*dict.fromkeys(filter(None, caveats)), *on_base]


def _mean_squares(function: PWASFunction, rows: Rows) -> FloatArray:
    weights = rows.weights if isinstance(rows, Samples) else None
    total = rows.rows if weights is None else weights.values.sum()
    return np.asarray(rows.residual_squares(replace(function, outside="clamp")) / total)
