"""The options of a fit, checked once against the rows' columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, Self, TypeVar

import numpy as np

from mobydic.arguments import (
    BoolArray,
    FloatArray,
    column_index,
    is_sequence,
    number,
    one_of,
    whole_number,
)
from mobydic.constraints import Bounds, Concave, Constraint, Convex, Monotone, resolve
from mobydic.data.columns import Schema
from mobydic.data.rows import Rows, Samples, in_memory, rereadable
from mobydic.errors import InputError
from mobydic.regression.base_table import BaseTable
from mobydic.selection.options import (
    Noise,
    Split,
    checked_fold_count,
    checked_folds,
    checked_lam,
    checked_noise,
    is_fold_count,
    require_needs,
)
from mobydic.simplicial import Grid, Times
from mobydic.simplicial.basis import checked_interpolation
from mobydic.simplicial.composed import frame_of
from mobydic.simplicial.function import OUTSIDE_RULES
from mobydic.simplicial.partition import (
    Axis,
    checked_axis,
    checked_domain,
    checked_ranges,
    listed_axes,
    require_span,
    with_ranges,
)
from mobydic.simplicial.points import by_name
from mobydic.simplicial.times import StatedTerm, columns_of_term, indexed_term
from mobydic.solvers.qp import Backend, backend
from mobydic.structure.structure import Combinations, Structure

LOSSES = ("squared", "huber", "absolute")
L1_WEIGHTS = 300  # an output, for the search: each trial of an L1 penalty is a quadratic program
LISTED_ROWS = 2**20  # past which random folds are not listed, so they need no rows in memory
# The criteria that count rows which share their errors as fewer. Others take the rows as given.
DISCOUNTING = ("auto", "local", "loo", "kfold", "aic", "bic", "reml")

Given = TypeVar("Given", bound=Schema)


@dataclass(frozen=True, eq=False, kw_only=True)
class FitSpec:
    """What to fit, and how. Columns are numbers from 0, and None means "choose it".

    `mobydic.fit` documents each option. The spec holds no training rows.
    """

    structure: Structure | None = None
    """An earlier fit's, to use as it is. Otherwise the next fields describe one."""
    axes: Sequence[Axis | None] = ()
    """A count of intervals, or knots, for each input. A categorical one's knots are its codes."""
    has_grid: bool = True
    """Whether the user gave any of those."""
    terms: Sequence[StatedTerm] | None = None
    domain: FloatArray | None = None
    ranges: Mapping[int, FloatArray] = field(default_factory=dict)
    """In place of `domain`, the (low, high) of some inputs. The rest are taken from the rows."""
    interpolation: str = "simplicial"
    order: int = 2
    max_weights: int | None = None
    base: BaseTable | None = None
    """The table to start from. `structure` then has its basis."""
    combinations: Combinations | None = None
    """If given, the tables read these. `structure`, `axes` and `terms` then refer to them too."""
    spent_dof: float = 0.0
    """What was learned from the rows before this fit, which `cv_rmse` must allow for."""
    is_order_stated: bool = True
    """Whether the caller has said what counts as roughness, which rules out a Gaussian process."""

    lam: FloatArray | str | None = None
    """One for each output, on the user's scale; or the name of a criterion."""
    lam_per_weight: bool = True
    """Whether the user's lam weighs against the mean squared residual, as in `fit`.

    In the MATLAB regressions it weighs against the sum, as every lam does inside the pipeline.
    """
    lam_is_searched: bool = False
    """Whether `lam` is the structure search's, which knew nothing of the constraints."""
    is_log: bool = False
    """Whether consecutive rows were found to share their errors."""
    noise: Noise = field(default_factory=Noise)
    splits: list[Split] | int = field(default_factory=list)
    """The folds of "kfold" or, for many rows, a count of random ones."""
    has_named_folds: bool = False
    """Whether the user has said which rows each fold holds."""
    test: Rows | None = None
    needs_dof: bool = True
    """Whether the result can be asked for its dof, so that a large fit must prepare for that."""

    loss: str = "squared"
    l1_ratio: float = 0.0
    constraints: Sequence[Constraint] = ()
    backend: Backend | None = None
    outside: str = "clamp"

    @classmethod
    def checked(
        cls,
        given: Given,
        test: Rows | None = None,
        *,
        grid: Any = None,
        terms: Any = None,
        domain: Any = None,
        interpolation: Any = None,
        order: Any = None,
        lam: Any = None,
        max_weights: Any = None,
        noise: Any = None,
        folds: Any = None,
        repeats: Any = None,
        loss: str = "squared",
        l1_ratio: float = 0.0,
        constraints: Any = None,
        solver: Any = None,
        outside: str | None = None,
        base: Any = None,
        max_change: Any = None,
        step: Any = None,
    ) -> tuple[Given | Samples, Self]:
        """Check the options as users give them, and return the rows with the spec.

        The rows can change: a noise level for each row joins their weights, and options that
        refer to single rows bring them into memory.
        """
        base = BaseTable.checked(base, max_change, step, given)
        if outside is None:
            outside = base.function.outside if base else "clamp"
        one_of(outside, OUTSIDE_RULES, "outside rule")
        one_of(loss, LOSSES, "loss")
        l1_ratio = number(l1_ratio, "l1_ratio", least=0)
        lam = _checked_lam(lam, given.outputs, l1_ratio)
        inputs, outputs = given.parts[0].labels, given.targets.labels
        order = None if order is None else whole_number(order, "order", most=2)
        if base:
            settled = {"grid": grid, "terms": terms, "domain": domain, "l1_ratio": l1_ratio or None}
            _refuse_beside_base(base, interpolation, **settled)
            grid = Structure(base.function.basis, 2 if order is None else order)
            inputs = inputs or base.function.input_names
            outputs = outputs or base.function.output_names
        terms = None if terms is None else _checked_terms(terms, given)
        stated = grid.basis.stated_terms if isinstance(grid, Structure) else terms or ()
        constraints = resolve(
            constraints, given.inputs, inputs, given.outputs, outputs, stated, given.levels
        )
        if base:
            constraints = (*constraints, *base.limits())
        qp_backend = backend(solver)

        rows = given if loss == "squared" else in_memory(given, f'loss="{loss}"')
        has_noise = noise is not None or repeats is not None
        require_needs(lam, noise=has_noise, test=test is not None, folds=folds is not None)
        criterion, known = lam if isinstance(lam, str) else None, Noise()
        if criterion in ("loo", "kfold"):
            rereadable(rows, f'The rule "{criterion}"')
        if has_noise:
            rows, known = _with_noise(rows, noise, repeats)
        has_named_folds = not is_fold_count(folds)
        rows, splits = _with_folds(rows, folds) if criterion == "kfold" else (rows, [])

        if max_weights is not None:
            max_weights = whole_number(max_weights, "max_weights", least=2 * given.outputs)
        elif l1_ratio and grid is None:
            max_weights = L1_WEIGHTS * given.outputs
        domain, ranges = _checked_domain(domain, given)
        known_ranges = ranges if domain is None else dict(enumerate(domain.T))
        if interpolation is not None:
            checked_interpolation(interpolation)
        if isinstance(grid, Structure):
            structure, axes = _checked_structure(grid, given, terms, order, known_ranges), []
            if interpolation is not None:
                structure = replace(
                    structure, basis=structure.basis.changed(interpolation=interpolation)
                )
        else:
            structure, axes = None, _checked_axes(grid, given, known_ranges, stated)

        return rows, cls(
            structure=structure,
            axes=axes,
            has_grid=grid is not None,
            terms=terms,
            domain=domain,
            ranges=ranges,
            interpolation=interpolation or "simplicial",
            order=2 if order is None else order,
            max_weights=max_weights,
            base=base,
            combinations=structure.combinations if structure else None,
            is_order_stated=order is not None,
            lam=lam,
            noise=known,
            splits=splits,
            has_named_folds=has_named_folds,
            test=test,
            loss=loss,
            l1_ratio=l1_ratio,
            constraints=constraints,
            backend=qp_backend,
            outside=outside,
        )

    @property
    def needs_search(self) -> bool:
        """Whether any knots or terms are left to be chosen."""
        is_open = not self.has_grid or any(axis is None for axis in self.axes)
        return self.structure is None and is_open

    @property
    def allows_process(self) -> bool:
        """Whether the options leave room for a Gaussian process as the prior."""
        suits = self.loss == "squared" or (self.loss == "huber" and self.structure is None)
        is_plain = suits and not (self.l1_ratio or self.base or self.combinations)
        has_only_shapes = all(
            isinstance(each, Bounds | Monotone | Convex | Concave) and each.term is None
            for each in self.constraints
        )
        if self.is_order_stated or not (is_plain and has_only_shapes):
            return False
        if self.structure is not None:
            return self.structure.process is not None and not isinstance(self.lam, str)
        is_open = self.terms is None and all(axis is None for axis in self.axes)
        return is_open and self.lam is None

    @property
    def discounts_dependent_rows(self) -> bool:
        """Whether lam is chosen in a way that counts rows which share their errors as fewer."""
        if isinstance(self.lam, str):
            return self.lam in DISCOUNTING and not self.has_named_folds
        return self.lam is None

    @property
    def free_to_change(self) -> Self:
        """The spec with no step or constraint on a base's change: this very one, if it has none."""
        if self.base is None or (self.base.step is None and not self.constraints):
            return self
        return replace(self, base=replace(self.base, step=None), constraints=())

    def takes_range_from_rows(self, inputs: int) -> BoolArray:
        """Tell, for each input, whether no option states its range."""
        if self.structure is not None or self.domain is not None or not self.axes:
            return np.zeros(inputs, bool)
        return np.array(
            [
                not isinstance(axis, np.ndarray) and k not in self.ranges
                for k, axis in enumerate(self.axes)
            ]
        )

    def lam_for(self, structure: Structure, outputs: int) -> FloatArray | str:
        """Return the user's lam or criterion; by default the structure's own lam, or "auto"."""
        if self.lam is not None:
            return self.lam
        if structure.lam is not None and len(structure.lam) == outputs:
            return structure.lam
        return "auto"

    def constraints_on(self, k: int) -> list[Constraint]:
        """Return the constraints that apply to output k."""
        return [each for each in self.constraints if each.output in (None, k)]

    def output(self, k: int) -> Self:
        """Return the spec for fitting output k alone, as output 0."""
        level = self.noise.level
        return replace(
            self,
            lam=self.lam[[k]] if isinstance(self.lam, np.ndarray) else self.lam,
            noise=self.noise._replace(level=None if level is None else level[[k]]),
            test=self.test and self.test.output(k),
            constraints=[
                replace(each, output=0) if each.output else each for each in self.constraints_on(k)
            ],
        )


def states_grid(grid: Any, domain: Any) -> bool:
    """Tell, before any row is seen, whether these options could fix the grid and its domain."""
    if grid is None or domain is not None or isinstance(grid, Grid | Structure):
        return grid is not None
    axes = list(grid.values()) if isinstance(grid, Mapping) else grid
    if not is_sequence(axes):
        return hasattr(grid, "structure")  # an earlier result
    # Numbers that are not all counts of intervals are the knots of a single input.
    return any(
        is_sequence(axis) or (isinstance(axis, Real) and (axis < 1 or axis % 1)) for axis in axes
    )


def _refuse_beside_base(base: BaseTable, interpolation: Any, **options: Any) -> None:
    """Refuse the options that a base table settles, or that have no meaning for a change."""
    if interpolation != base.function.interpolation:
        options["interpolation"] = interpolation
    if option := next((name for name, value in options.items() if value is not None), None):
        raise InputError(
            f"{option} cannot be used with base, whose breakpoints and interpolation are kept, and "
            "whose change is smooth. Leave it out"
        )


def _checked_lam(lam: Any, outputs: int, l1_ratio: float) -> FloatArray | str | None:
    checked = None if lam is None else checked_lam(lam, outputs)
    if not l1_ratio:
        return checked
    if l1_ratio > 1:
        raise InputError(f"l1_ratio must be at most 1, not {l1_ratio:g}")
    if isinstance(checked, str) and checked not in ("kfold", "test"):
        raise InputError(f'With l1_ratio, lam must be a number, "kfold" or "test", not "{lam}"')
    return "kfold" if checked is None else checked


def _with_noise(given: Given, noise: Any, repeats: Any) -> tuple[Given | Samples, Noise]:
    """Check the noise. A level for each row divides that row's weight by its square."""
    rows: Given | Samples = given
    if repeats is not None or np.size(noise) not in (1, rows.outputs):
        rows = in_memory(rows, "noise for each row" if repeats is None else "repeats")
    if not isinstance(rows, Samples):
        return rows, checked_noise(noise, None, 0, rows.outputs)
    weights = None if rows.weights is None else rows.weights.values[:, 0]
    known = checked_noise(noise, repeats, rows.rows, rows.outputs, weights)
    return rows if known.by_row is None else rows.reweighted(known.by_row**-2.0), known


def _with_folds(rows: Given, folds: Any) -> tuple[Given | Samples, list[Split] | int]:
    if is_fold_count(folds) and (count := rereadable(rows, "folds").rows) > LISTED_ROWS:
        return rows, checked_fold_count(folds, count)
    samples = in_memory(rows, "folds that name their rows")
    return samples, checked_folds(folds, samples.in_use)


def _input_index(column: Any, columns: Schema, argument: str) -> int:
    return column_index(column, columns.inputs, columns.parts[0].labels, f"column in {argument}")


def _checked_terms(terms: Any, columns: Schema) -> list[StatedTerm]:
    index = partial(_input_index, columns=columns, argument="terms")
    listed = [indexed_term(term, index) for term in terms] if is_sequence(terms) else []
    groups = list(map(columns_of_term, listed))
    if not groups or not all(group and len(set(group)) == len(group) for group in groups):
        raise InputError("terms must list one or more terms, each of one or more distinct columns")
    for term, given in zip(listed, terms, strict=True):
        if isinstance(term, Times) and term.factor in columns.levels:
            raise InputError(f"The factor of {given} is categorical. Make it an axis of the table")
    return listed


def _checked_domain(
    domain: Any, columns: Schema
) -> tuple[FloatArray | None, dict[int, FloatArray]]:
    """Return the whole box, or else the ranges of those inputs that the user gave one.

    Whatever is given for a categorical input gives way to that input's codes.
    """
    if domain is None:
        return None, {}
    if isinstance(domain, Mapping):
        given = checked_ranges(domain, columns.inputs, columns.parts[0].labels)
        ranges = {k: ends for k, ends in given.items() if k not in columns.levels}
        if len(ranges) + len(columns.levels) < columns.inputs:
            return None, ranges
        domain = with_ranges(np.zeros((2, columns.inputs)), ranges)
    domain = by_name(domain, columns.parts[0].labels, "domain")
    if columns.levels and np.shape(domain := np.array(domain, object)) == (2, columns.inputs):
        for k, levels in columns.levels.items():
            domain[:, k] = levels.codes[0], levels.codes[-1] + (len(levels.codes) == 1)
    return checked_domain(domain, columns.inputs, "domain"), {}


def _checked_axes(
    grid: Any, columns: Schema, ranges: Mapping[int, FloatArray], terms: Sequence[StatedTerm]
) -> list[Axis | None]:
    listed: list[Any] = [None] * columns.inputs
    if isinstance(grid, Mapping):
        for column, axis in grid.items():
            listed[_input_index(column, columns, "grid")] = axis
    else:
        listed = listed_axes(grid, columns.inputs, "grid")
    axes = [None if axis is None else checked_axis(axis, "grid") for axis in listed]
    if ranges:
        require_span([axes[k] for k in ranges], np.transpose(list(ranges.values())), "grid")
    for k, levels in columns.levels.items():
        if isinstance(knots := axes[k], np.ndarray) and not np.array_equal(knots, levels.codes):
            raise InputError(
                f"grid has knots for {columns.parts[0].label(k)}, which is categorical and so has "
                "a knot for each level. Give None for it"
            )
        axes[k] = levels.codes
    on_axes = {k for term in terms for k in columns_of_term(term)}
    for term in terms:  # an input that only multiplies has a range, and no knots to choose
        if isinstance(term, Times) and term.factor not in on_axes and axes[term.factor] is None:
            axes[term.factor] = 1
    return axes


def _checked_structure(
    structure: Structure,
    columns: Schema,
    terms: list[StatedTerm] | None,
    order: int | None,
    ranges: Mapping[int, FloatArray],
) -> Structure:
    """Return an earlier structure for new rows, unless other options contradict it."""
    basis = structure.basis
    if combinations := structure.combinations:
        basis = frame_of(combinations.domain)
    if basis.inputs != columns.inputs:
        raise InputError(
            f"grid is a structure for {basis.inputs} inputs, but X has {columns.inputs}"
        )
    if basis.levels != columns.levels:
        raise InputError("grid is a structure whose categorical inputs are not those of X")
    used = np.isfinite(basis.domain[0])
    agrees = {
        "terms": terms is None or (terms == basis.stated_terms and not combinations),
        "order": order in (None, structure.order),
        "domain": all((ends == basis.domain[:, k]).all() for k, ends in ranges.items() if used[k]),
    }
    if option := next((name for name, is_same in agrees.items() if not is_same), None):
        raise InputError(f"grid is a structure, which has its own {option}. Leave {option} out")
    return replace(structure, search_dof=0.0, left_out=(), search_error=None)
