"""From the options of `fit` to a recipe, and from that and the rows to a result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from mobydic.arguments import FloatArray, number, one_of
from mobydic.errors import InputError
from mobydic.regression.constraints import Constraint, resolve
from mobydic.regression.estimator import Estimator
from mobydic.regression.judging.hints import with_hints
from mobydic.regression.losses.outliers import Residuals, Screening, screen
from mobydic.regression.losses.robust import LOSSES, robust_fit
from mobydic.regression.penalties.sparsity import Sparsity
from mobydic.regression.planning import Plan
from mobydic.regression.regress import Regression, lowering
from mobydic.regression.results.result import Fit
from mobydic.regression.results.uncertainty import Uncertainty
from mobydic.regression.rows.source import Source
from mobydic.regression.sums.assembly import residual_squares
from mobydic.regularisation.choosing import checked_lam
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.function import OUTSIDE_RULES
from mobydic.solvers.qp import backend

SPARSE_WEIGHTS = 300  # an output, for the search: each trial of an L1 penalty is a program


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

    def fit(self, source: Source) -> Fit:
        """Fit the rows."""
        estimator, options = self.estimator, self.options
        structure, test, is_sparse = estimator.structure, estimator.test, bool(estimator.sparsity)
        _ = estimator.penalty  # one that is too large is refused before any row is used up
        source = source.on(structure.basis, searches=estimator.searches)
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
        test_squares = None
        if test is not None:
            test_squares = residual_squares(replace(function, outside="clamp"), test) / test.rows
        lam = None if is_sparse else found.lam / found.problem.equations.total_weight
        return Fit(
            function,
            replace(structure, lam=lam, input_names=function.input_names),
            self.left_out,
            tuple(estimator.constraints),
            options.loss,
            number(options.l1_ratio, "l1_ratio"),
            found,
            Uncertainty(found, structure.basis, source),
            test_squares,
            _given_lam=None if isinstance(options.lam, str) else options.lam,
        )


def prepare(source: Source, test: Source | None, options: Options) -> tuple[Source, Recipe]:
    """Check the options, and find the structure. Some of them bring the rows into memory."""
    grid, lam, max_weights = options.grid, options.lam, options.max_weights
    names, outputs = source.parts[0].labels, source.outputs
    choice = None if lam is None else checked_lam(lam, outputs)
    if ratio := number(options.l1_ratio, "l1_ratio", least=0):
        choice = _checked_for_l1(choice, ratio)
        if grid is None and max_weights is None:
            max_weights = SPARSE_WEIGHTS * outputs
    kept = resolve(options.constraints, source.inputs, names, outputs, source.targets.labels)
    qp_solver = backend(options.solver)
    if options.loss != "squared":
        source = source.in_memory(f'loss="{options.loss}"')
    source, hints = with_hints(
        source, choice, test, options.noise, options.folds, options.repeats, per_weight=True
    )

    plan = Plan(source, kept, grid, options.terms, options.domain, options.order, max_weights)
    screening = None
    if options.loss != "squared":
        rows = source.in_memory("loss")
        screening = screen(rows, hints.noise, lambda own: replace(plan, samples=own).structure())
    structure = plan.structure() if screening is None else screening.structure
    if choice is None:
        known = structure.lam
        choice = known if known is not None and len(known) == outputs else "gcv"
    # A lam that the search chose knows nothing of the constraints, so GCV may lower it for them.
    searched = lam is None and structure is not grid
    rule = lowering(choice) if isinstance(choice, str) else "gcv" if searched else None
    sparsity = None
    if ratio:  # the searched factors are those of a squared penalty
        structure = replace(structure, smoothness=None)
        sparsity = Sparsity.of(structure.basis, structure.order, ratio)
    estimator = Estimator(structure, choice, hints, test, kept, qp_solver, rule, sparsity)
    return source, Recipe(estimator, options, plan.constant, screening)


def _checked_for_l1(lam: FloatArray | str | None, ratio: float) -> FloatArray | str:
    if ratio > 1:
        raise InputError(f"l1_ratio must be at most 1, not {ratio:g}")
    if isinstance(lam, str) and lam not in ("kfold", "test"):
        raise InputError(f'With l1_ratio, lam must be a number, "kfold" or "test", not "{lam}"')
    return "kfold" if lam is None else lam


def _output_by_output(
    estimator: Estimator, samples: Source, screening: Screening | None, loss: str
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
            rows = Residuals(own.in_memory("loss"), estimator.hints.noise)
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
