"""The structure of a fit: the grid that the spec states, or the one that the search finds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.constraints import widened_box
from mobydic.data.columns import Schema
from mobydic.data.rows import Rows, input_box, rereadable
from mobydic.errors import ConvergenceError, InfeasibleError, InputError
from mobydic.regression.lambda_selection import select_lambda
from mobydic.regression.problem import FitSolution, assemble, solve
from mobydic.regression.spec import FitSpec
from mobydic.simplicial import Basis, Grid, Times
from mobydic.simplicial.grid import MAX_VERTICES
from mobydic.simplicial.partition import flat_axes, grid_over, spanned, with_ranges
from mobydic.simplicial.times import Factor, columns_of_term
from mobydic.structure.search import SearchSpace, search_structure
from mobydic.structure.structure import Structure

USUAL_WEIGHTS = 6000  # 24 kB as floats, which most microcontrollers can spare
FEWEST_WEIGHTS_AN_OUTPUT = 1000  # however many outputs share that budget
MOST_TUNED_WEIGHTS = 2500  # in a dense matrix, which tuning a given grid inverts many times
HARMLESS = 0.03  # a rise of the log of the squared error that calls for no other structure
SEARCH = "Without a grid and a domain up front, the search"


def choose_structure(rows: Schema, spec: FitSpec) -> Structure:
    """Return the terms, their knots and their smoothness, searching for whatever is left open."""
    structure = spec.structure or _new_structure(rows, spec)
    size = structure.basis.size * rows.outputs
    if spec.max_weights is not None and size > spec.max_weights:
        raise InputError(f"max_weights is {spec.max_weights}, but this model needs {size} weights")
    return structure


def usual_weights(outputs: int) -> int:
    """Return the weights for each output that the search keeps to, unless it is told otherwise."""
    return max(USUAL_WEIGHTS // outputs, FEWEST_WEIGHTS_AN_OUTPUT)


def _new_structure(rows: Schema, spec: FitSpec) -> Structure:
    if spec.needs_search:
        rereadable(rows, SEARCH)
    box = _box(rows, spec)
    constant = flat_axes(box)
    varying = [column for column in range(rows.inputs) if column not in constant]
    terms, factors = _varying_terms(rows, spec, box, varying)
    reading: dict[str, Any] = {"interpolation": spec.interpolation, "levels": rows.levels}
    if not terms:
        structure = Structure(_one_cell(box, constant[0]).changed(**reading), spec.order)
    elif spec.needs_search:
        if tied := next((each for each in spec.constraints if each.needs_grid), None):
            raise InputError(f"{tied} refers to particular weights, so it needs a grid")
        given = terms if spec.terms else None
        space = _space(rows, spec, box, varying, given, factors)
        structure = _searched(rereadable(rows, SEARCH), spec, space)
    else:
        grids = [(_given_grid(spec, box, term), term) for term in terms]
        structure = Structure(Basis(grids, rows.inputs, factors=factors, **reading), spec.order)
        if isinstance(rows, Rows) and _is_worth_tuning(structure.basis, spec):
            structure = _searched(rows, spec, _space(rows, spec, box, varying, terms, factors))
    return replace(structure, left_out=tuple(constant))


def _varying_terms(
    rows: Schema, spec: FitSpec, box: FloatArray, varying: Sequence[int]
) -> tuple[list[list[int]], list[Factor | None]]:
    """Return the columns and the factor of each term, without the inputs that are constant."""
    terms: list[list[int]] = []
    factors: list[Factor | None] = []
    addresses_terms = any(each.term is not None for each in spec.constraints)
    for place, term in enumerate(spec.terms or [tuple(varying)]):
        columns, factor = [k for k in columns_of_term(term) if k in varying], None
        if isinstance(term, Times):
            if term.factor not in varying:
                name = rows.parts[0].label(term.factor)
                raise InputError(f"The factor of term {place}, {name}, is constant")
            factor = Factor.for_fit(term.factor, *box[:, term.factor])
        if columns:
            terms.append(columns)
            factors.append(factor)
        elif factor or addresses_terms:
            raise InputError(f"The table of term {place} reads no input that varies")
    return terms, factors


def _is_worth_tuning(basis: Basis, spec: FitSpec) -> bool:
    """Tell whether to tune the smoothness on a given grid, as the search does on its own grids.

    How much levels differ has nothing to do with how much the function bends, and a table that an
    input multiplies is another quantity than the one beside it. So one lam cannot suit both.
    """
    if not (basis.levels or basis.has_factors) or spec.l1_ratio or isinstance(spec.lam, np.ndarray):
        return False
    band = basis.size
    if len(basis.terms) == 1:  # a curvature couples two layers along the longest ordered axis
        shape, categorical = basis.terms[0].grid.shape, basis.categorical_axes(0)
        band //= max([1, *(count // 2 for i, count in enumerate(shape) if i not in categorical)])
    return basis.size * band**2 <= MOST_TUNED_WEIGHTS**3


def _box(rows: Schema, spec: FitSpec) -> FloatArray:
    """Return each input's range: that of its knots, else of the domain, else of the rows."""
    if spec.domain is not None:
        return spanned(spec.axes, spec.domain)
    box = np.empty((2, rows.inputs))
    if spec.takes_range_from_rows(rows.inputs).any():  # which costs a pass
        box = widened_box(input_box(rows), spec.constraints)
    return spanned(spec.axes, with_ranges(box, spec.ranges))


def _given_grid(spec: FitSpec, box: FloatArray, columns: Sequence[int]) -> Grid:
    axes = [axis for column in columns if (axis := spec.axes[column]) is not None]
    return grid_over(box[:, columns], axes)


def _one_cell(box: FloatArray, column: int) -> Basis:
    """With no input that varies the fit is a constant, which still needs a cell to live on."""
    centre = box[0, column]
    ends = centre + np.array([[-1.0], [1.0]]) * max(abs(centre), 1.0)
    return Basis([(grid_over(ends, [1]), [column])], box.shape[1])


def open_space(rows: Schema, spec: FitSpec) -> SearchSpace:
    """Return what an automatic fit may choose among, if its terms are left open."""
    box = _box(rows, spec)
    constant = flat_axes(box)
    return _space(rows, spec, box, [k for k in range(rows.inputs) if k not in constant], None, ())


def _space(
    rows: Schema,
    spec: FitSpec,
    box: FloatArray,
    inputs: Sequence[int],
    terms: Sequence[Sequence[int]] | None,
    factors: Sequence[Factor | None],
) -> SearchSpace:
    knots = {k: _given_grid(spec, box, [k]).knots[0] for k in inputs if spec.axes[k] is not None}
    constrained = {k for constraint in spec.constraints for k in constraint.required_inputs}
    budget = usual_weights(rows.outputs)
    if spec.max_weights:
        budget = spec.max_weights // rows.outputs
    elif not spec.needs_search:
        budget = MAX_VERTICES
    return SearchSpace(
        box,
        inputs,
        spec.order,
        budget,
        terms,
        knots,
        frozenset(constrained.union(knots.keys() - rows.levels.keys()).intersection(inputs)),
        spec.constraints,
        has_margins=spec.domain is None,
        ranged=frozenset(spec.ranges),
        interpolation=spec.interpolation,
        factors=factors,
        levels=rows.levels,
    )


def _searched(rows: Rows, spec: FitSpec, space: SearchSpace) -> Structure:
    found, *flexible = search_structure(rows, space)
    if not flexible:
        return found

    # The data may be content with a plane, or a sum, that cannot bend to the constraints. Where
    # they cost it much, the more flexible structure competes with it.
    first = _scored(found, rows, spec)
    if first.constrained <= first.unconstrained + HARMLESS:
        return first.structure
    second = _scored(flexible[0], rows, spec)
    neither_fits = first.constrained == second.constrained == np.inf
    return (second if neither_fits or second.constrained < first.constrained else first).structure


class _Scored(NamedTuple):
    """A structure with its lam under the constraints, and the log of its GCV score both ways."""

    structure: Structure
    unconstrained: float
    constrained: float


def _scored(structure: Structure, rows: Rows, spec: FitSpec) -> _Scored:
    plain = FitSpec(lam="auto" if structure.lam is None else structure.lam, needs_dof=False)
    problem, lam = select_lambda(assemble(structure.basis, structure.penalty(), rows), plain)
    try:
        constrained = replace(plain, constraints=spec.constraints)
        solution = solve(problem, lam._replace(lowered_by="gcv"), constrained)
    except (InfeasibleError, ConvergenceError):  # the fit itself says so, if nothing does better
        return _Scored(structure, 0.0, np.inf)
    structure = replace(structure, lam=solution.lam / problem.system.equations.total_weight)
    if not solution.active:
        return _Scored(structure, 0.0, -np.inf)
    return _Scored(structure, _log_gcv(solve(problem, lam, plain)), _log_gcv(solution))


def _log_gcv(solution: FitSolution) -> float:
    """Return the mean over the outputs. The floors keep an exact fit's score finite."""
    equations = solution.system.equations
    spare = 1 - solution.dof() / equations.independent
    squares = np.maximum(solution.rss, 1e-12 * equations.energy + 1e-300)
    return float(np.mean(np.log(squares / np.maximum(spare, 1e-3) ** 2)))
