"""From the options of `fit` to a recipe, and from that and the rows to a result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mobydic.arguments import FloatArray, IntArray, number, one_of
from mobydic.constraints import Constraint, resolve
from mobydic.data.columns import Schema
from mobydic.data.rows import Data, Rows, Samples, in_memory
from mobydic.dependence.examining import Examination, Examiner
from mobydic.errors import InputError
from mobydic.penalties.elastic_net import ElasticNet
from mobydic.regression.estimator import Estimator
from mobydic.regression.lambda_selection import SelectionOptions
from mobydic.regression.losses.outliers import Residuals, Screening, screen
from mobydic.regression.losses.robust import LOSSES, robust_fit
from mobydic.regression.planning import Plan
from mobydic.regression.regress import Regression, lowering
from mobydic.regression.results.result import Fit
from mobydic.regression.results.uncertainty import Uncertainty
from mobydic.selection.options import USUAL_FOLDS, checked_lam, group_folds, is_fold_count
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.function import OUTSIDE_RULES
from mobydic.solvers.qp import Backend, backend
from mobydic.structure.structure import Structure

SPARSE_WEIGHTS = 300  # an output, for the search: each trial of an L1 penalty is a program
# The other rules take the rows as given.
DISCOUNTING = ("auto", "local", "loo", "kfold", "aic", "bic", "reml")
LEAVING_OUT_FOLDS = 10
MOST_REFITS = 2


@dataclass(eq=False, kw_only=True)
class Options:
    """The options of `fit` that are not rows, as the user gave them."""

    grid: Any = None
    terms: Any = None
    domain: Any = None
    order: Any = None
    lam: Any = None
    max_weights: Any = None
    noise: Any = None
    folds: Any = None
    repeats: Any = None
    loss: str = "squared"
    l1_ratio: float = 0.0
    constraints: Any = None
    solver: Any = None
    outside: str = "clamp"

    def __post_init__(self) -> None:
        one_of(self.outside, OUTSIDE_RULES, "outside rule")
        one_of(self.loss, LOSSES, "loss")
        self.grid = self.grid.structure if isinstance(self.grid, Fit) else self.grid

    @property
    def input_names(self) -> tuple[str, ...] | None:
        """The columns that an earlier structure reads."""
        return getattr(self.grid, "input_names", None)


@dataclass(frozen=True, eq=False)
class Recipe:
    """The checked options, and the structure. It holds no training rows."""

    estimator: Estimator
    options: Options
    left_out: tuple[int, ...]
    screening: Screening | None

    def fit(self, rows: Examination) -> Fit:
        """Fit the rows."""
        estimator, options = self.estimator, self.options
        structure, test, is_sparse = estimator.structure, estimator.test, bool(estimator.sparsity)
        _ = estimator.penalty  # one that is too large is refused before any row is used up
        rows = rows.on(structure.basis, searches=estimator.searches)
        source = rows.fitted
        if is_sparse or self.screening is not None:
            found = _output_by_output(estimator, source, self.screening, options.loss)
        else:
            found = estimator.fit(source)
        function = PWASFunction(
            structure.basis,
            found.weights[:, 0] if source.targets.is_vector else found.weights,
            outside=options.outside,
            input_names=source.parts[0].labels,
            output_names=source.targets.labels,
        )
        lam = None if is_sparse else found.lam / found.problem.equations.total_weight
        return Fit(
            function,
            replace(structure, lam=lam, input_names=function.input_names),
            self.left_out,
            tuple(estimator.constraints),
            options.loss,
            number(options.l1_ratio, "l1_ratio"),
            found,
            Uncertainty(found, function, rows, structure.search_dof),
            None if test is None else _mean_squares(function, test),
            _given_lam=None if isinstance(options.lam, str) else options.lam,
            _training_squares=_mean_squares(function, in_memory(rows.source, "rmse"))
            if rows.is_reweighted
            else None,
            remarks=rows.findings.remarks,
        )


@dataclass(frozen=True, eq=False)
class Request:
    """The options of `fit`, checked against the columns of the rows."""

    options: Options
    lam: FloatArray | str | None
    constraints: Sequence[Constraint]
    backend: Backend | None
    selection: SelectionOptions
    test: Rows | None

    @classmethod
    def checked(cls, source: Schema, test: Rows | None, options: Options) -> tuple[Schema, Self]:
        """Check the options. Some of them weigh the rows, or bring them into memory."""
        lam = None if options.lam is None else checked_lam(options.lam, source.outputs)
        if ratio := number(options.l1_ratio, "l1_ratio", least=0):
            lam = _checked_for_l1(lam, ratio)
        names, targets = source.parts[0].labels, source.targets.labels
        constraints = resolve(options.constraints, source.inputs, names, source.outputs, targets)
        qp_solver = backend(options.solver)
        if options.loss != "squared":
            source = in_memory(source, f'loss="{options.loss}"')
        source, selection = SelectionOptions.checked(
            source, lam, test, options.noise, options.folds, options.repeats, lam_per_weight=True
        )
        return source, cls(options, lam, constraints, qp_solver, selection, test)

    def examine(self, source: Schema, groups: IntArray | None = None) -> Examination:
        """Look for wild and dependent rows, as far as anything will be chosen from the rows."""
        examiner = self.examiner(source)
        if examiner is None:
            return Examination(source, groups)
        return Examination.of(source, groups, examiner, balanced=self._lam_discounts)

    def examiner(self, source: Schema) -> Examiner | None:
        """Return what to look for in such rows. With a given grid and lam, that is nothing."""
        plan = self._plan(source)
        if isinstance(self.lam, np.ndarray) and not plan.searches:
            return None
        counts = plan.searches or self._lam_discounts
        return Examiner(plan.open_ranges, self.options.loss == "squared", counts)

    def recipe(self, rows: Examination) -> Recipe:
        """Find the structure, and settle how lam is chosen."""
        options, ratio = self.options, number(self.options.l1_ratio, "l1_ratio")
        plan, screening = self._plan(rows.searched), None
        if options.loss != "squared":
            samples, noise = in_memory(rows.searched, "loss"), self.selection.noise
            screening = screen(samples, noise, lambda own: replace(plan, samples=own).structure())
        structure = plan.structure() if screening is None else screening.structure
        lam, selection = self._rule(structure, rows)
        # The search's own lam knows nothing of the constraints, so GCV may lower it for them.
        searched = options.lam is None and not isinstance(options.grid, Structure)
        rule = lowering(lam) if isinstance(lam, str) else "gcv" if searched else None
        sparsity = None
        if ratio:  # the searched factors are those of a squared penalty
            structure = replace(structure, smoothness=None)
            sparsity = ElasticNet.of(structure.basis, structure.order, ratio)
        estimator = Estimator(
            structure, lam, selection, self.test, self.constraints, self.backend, rule, sparsity
        )
        return Recipe(estimator, options, plan.constant, screening)

    @property
    def _lam_discounts(self) -> bool:
        """Whether lam comes from a rule that counts dependent rows as fewer."""
        if isinstance(self.lam, str):
            return self.lam in DISCOUNTING and is_fold_count(self.options.folds)
        return self.lam is None

    def _plan(self, source: Schema) -> Plan:
        options, size = self.options, self.options.max_weights
        if options.l1_ratio and options.grid is None and size is None:
            size = SPARSE_WEIGHTS * source.outputs
        return Plan(
            source,
            self.constraints,
            options.grid,
            options.terms,
            options.domain,
            options.order,
            size,
        )

    def _rule(
        self, structure: Structure, rows: Examination
    ) -> tuple[FloatArray | str, SelectionOptions]:
        """Return lam or its rule. A cross-validation holds out dependent rows together."""
        lam, dependence = self.lam, rows.dependence
        if lam is None:
            known = structure.lam
            lam = known if known is not None and len(known) == rows.source.outputs else "auto"
        if (
            not isinstance(lam, str)
            or not rows.is_balanced
            or not (dependence and dependence.is_found)
        ):
            return lam, self.selection
        count = (
            len(self.selection.splits)
            if isinstance(self.selection.splits, list)
            else self.selection.splits
        )
        splits = group_folds(
            dependence.labels, count or (LEAVING_OUT_FOLDS if lam == "loo" else USUAL_FOLDS)
        )
        by_batches = (
            self.lam is None and dependence.pattern.has_batches and len(splits) == USUAL_FOLDS
        )
        if len(splits) > 1 and (lam in ("loo", "kfold") or by_batches):
            return "kfold", replace(self.selection, splits=splits)
        return lam, replace(self.selection, is_log=dependence.correlation.is_serial)


def fit_until_settled(rows: Examination, recipe: Callable[[Examination], Recipe]) -> Fit:
    """Fit, and fit again while the residuals give another account of the rows' dependence."""
    for _ in range(MOST_REFITS):
        result = recipe(rows).fit(rows)
        function = replace(result.function, outside="clamp")
        if (revised := rows.revised(function, result._regression.dofs)) is None:
            return result
        rows = revised
    return recipe(rows).fit(rows)


def _mean_squares(function: PWASFunction, source: Rows) -> FloatArray:
    weights = source.weights if isinstance(source, Samples) else None
    total = source.rows if weights is None else weights.values.sum()
    return np.asarray(source.residual_squares(replace(function, outside="clamp")) / total)


def _checked_for_l1(lam: FloatArray | str | None, ratio: float) -> FloatArray | str:
    if ratio > 1:
        raise InputError(f"l1_ratio must be at most 1, not {ratio:g}")
    if isinstance(lam, str) and lam not in ("kfold", "test"):
        raise InputError(f'With l1_ratio, lam must be a number, "kfold" or "test", not "{lam}"')
    return "kfold" if lam is None else lam


def _output_by_output(
    estimator: Estimator, samples: Data, screening: Screening | None, loss: str
) -> Regression:
    """Fit outputs that cannot share a factorisation, and join the outcomes."""
    parts = []
    for k in range(samples.outputs):
        own = samples.output(k)
        if screening is None:
            single = estimator.for_output(k, own)
            found = single.fit(own)
        else:
            outliers = screening.outliers[:, k]
            rows = Residuals(in_memory(own, "loss"), estimator.selection.noise)
            single = estimator.for_output(k, rows.samples.reweighted(~outliers))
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
