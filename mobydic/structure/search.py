"""The entry to the search: from the user's rows, and what is left open, to a structure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import comb, log, prod

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.constraints import Bounds, Constraint, Fixed, Periodic, Symmetric
from mobydic.constraints.base import mirror_centre, required_knots
from mobydic.data.rows import Rows
from mobydic.progress import progress
from mobydic.simplicial import Basis, Grid
from mobydic.simplicial.levels import Levels
from mobydic.simplicial.times import Factor
from mobydic.structure import settings
from mobydic.structure.crowd import crowded_model
from mobydic.structure.forward import ForwardSearch
from mobydic.structure.knots import KnotPlacement, margins
from mobydic.structure.rows import SearchRows, search_rows
from mobydic.structure.state import SearchState
from mobydic.structure.structure import Smoothness, Structure
from mobydic.structure.terms import (
    CandidateModel,
    CandidateTerm,
    TermGrid,
    basis_of,
    total_size,
    tuning_dof,
)

FLAT_LAM = 1e32
"""A penalty on the slope that leaves less of it than doubles resolve."""


@dataclass(frozen=True)
class SearchSpace:
    """The structures that the search may choose among, given what the user has decided."""

    domain: FloatArray
    """The lower and upper ends of every input, (2, d)."""
    inputs: Sequence[int]
    """The columns that may be used."""
    order: int
    """Of the derivatives that count as roughness."""
    max_weights: int
    """For each output."""
    terms: Sequence[Sequence[int]] | None = None
    """The columns of each term. None leaves them to the search."""
    knots: Mapping[int, FloatArray] = field(default_factory=dict)
    """For the columns whose knots are given."""
    needed: frozenset[int] = frozenset()
    """The columns that must be used."""
    constraints: Sequence[Constraint] = ()
    """The search does not apply them, but leaves the fit room to."""
    has_margins: bool = False
    """Whether the domain may reach past the rows, where the knots are not given."""
    ranged: frozenset[int] = frozenset()
    """The columns that get no margins even so, since the user stated their range."""
    interpolation: str = "simplicial"
    factors: Sequence[Factor | None] = ()
    """For each of the given terms, the input that multiplies it, or None."""
    levels: Mapping[int, Levels] = field(default_factory=dict)
    """Of the categorical columns, whose knots must be among those given."""


def search_structure(samples: Rows, space: SearchSpace) -> list[Structure]:
    """Search for the terms, knots and smoothness that the space leaves open.

    Returns the best structure and, if constraints may call for one, a more flexible rival. The
    caller compares the two under the constraints.
    """
    whole_domain = [(Grid([space.domain[:, column]]), [column]) for column in space.inputs]
    samples.check(Basis(whole_domain, samples.inputs))
    slices = [
        constraint
        for constraint in space.constraints
        if isinstance(constraint, Fixed)
        and constraint.term is None
        and len(constraint.fixes) < len(space.inputs)
    ]
    rows = search_rows(samples, slices, centres=not space.terms or None in space.factors)
    model, state = _best_model(rows, space)

    search_dof = _search_dof(model, space)
    may_be_constant = not (space.terms or space.needed or space.constraints)
    if may_be_constant and not _beats_mean(model, search_dof, state.rows):
        return [_constant_structure(model, samples, space)]
    rival = _flexible_rival(state, model, space)
    models = [model] if rival is None else [model, rival]
    return [_as_structure(each, samples, space, rows, search_dof) for each in models]


def _best_model(rows: SearchRows, space: SearchSpace) -> tuple[CandidateModel, SearchState]:
    """Search on some of the rows and, if there are many more, go on from there with them all."""
    placements = {column: _knot_placement(rows, space, column) for column in space.inputs}
    has_second_stage = rows.independent > settings.SEARCH_ROWS
    budget = settings.WORK_BUDGET + (settings.REFINING_BUDGET if has_second_stage else 0.0)
    with progress("Choosing the structure", budget) as report:
        independent = min(rows.independent, settings.SEARCH_ROWS)
        block = rows.first(settings.SEARCH_ROWS)
        shared = placements, space.order, report, space.interpolation
        state = SearchState(block, independent, *shared)
        search = ForwardSearch(state, space.max_weights, space.needed)
        if space.terms is None:
            model = search.find_terms()
        else:
            model = search.refine_terms(space.terms, space.factors)

        if has_second_stage:
            state = SearchState(rows.block, rows.independent, *shared)
            search = ForwardSearch(state, space.max_weights, space.needed)
            changes_terms = space.terms is None and len(model.terms) > 1  # one table stays one
            model = search.grow(model.terms, settings.REFINING_BUDGET, changes_terms=changes_terms)
        # Constraints on so large a sum would be slow, and its slopes are penalised.
        if space.terms is None and space.order == 2 and not space.constraints:
            # Unlike the crowd, this model has picked its terms, which its error does not show.
            picking = _search_dof(model, space) - tuning_dof(model.dofs)
            to_beat = model.error * np.exp(2 * picking / state.rows)
            if crowd := crowded_model(state, model, to_beat, space.max_weights):
                return crowd, state
        return search.smoothed(model), state


def knot_placements(samples: Rows, space: SearchSpace) -> dict[int, KnotPlacement]:
    """Return where the search would put each input's knots, with no slice fixed."""
    rows = search_rows(samples, [])
    return {column: _knot_placement(rows, space, column) for column in space.inputs}


def _knot_placement(rows: SearchRows, space: SearchSpace, column: int) -> KnotPlacement:
    if column in space.knots:
        given = KnotPlacement.for_knots(space.knots[column])
        return replace(given, is_categorical=column in space.levels)
    values, weights = rows.block.X[:, column], rows.block.weights
    if weights is None:
        weights = np.ones(len(values))
    low, high = ends = space.domain[:, column]
    required = required_knots(space.constraints, column)
    if (centre := mirror_centre(space.constraints, column)) is not None:
        values, weights = np.append(values, 2 * centre - values), np.tile(weights, 2)
        required += [centre, *(2 * centre - x for x in required)]
    placement = replace(KnotPlacement.for_values(values, weights, ends, required), centre=centre)
    is_period = any(
        isinstance(each, Periodic) and each.input == column for each in space.constraints
    )
    if not space.has_margins or column in space.ranged or is_period:
        return placement
    below, above = margins(rows.block.X[:, column], round(rows.independent))
    if centre is not None:
        below = above = max(below, above)
    # The domain may already reach past these rows, to a constraint or to rows not in the sample.
    return placement.widened(
        max(low - values.min() + below, 0), max(values.max() + above - high, 0)
    )


def _search_dof(model: CandidateModel, space: SearchSpace) -> float:
    """Return what the search's choices are worth in degrees of freedom.

    Each tuned lam counts as up to one. Picking k of c candidates, whether inputs or interactions
    of one size, counts as log C(c, k): half of what that choice would gain on pure noise.
    """
    if space.terms:
        return tuning_dof(model.dofs)
    used = len(model.inputs)
    by_size = Counter(len(term.columns) for term in model.terms if term.is_interaction)
    interactions = prod(comb(comb(used, size), count) for size, count in by_size.items())
    return tuning_dof(model.dofs) + log(max(comb(len(space.inputs), used) * interactions, 1))


def _beats_mean(model: CandidateModel, search_dof: float, rows: int) -> bool:
    """Tell whether the model predicts some output better than its mean, once the search is paid.

    As in Akaike's criterion, a degree of freedom raises the error by a factor of exp(2 / rows).
    The outputs have variance 1, and the mean spends one degree of freedom.
    """
    rows = min(rows, settings.SEARCH_ROWS)  # the terms were first chosen on these
    return bool((model.error < np.exp(-2 * (search_dof - 1) / rows)).any())


def _constant_structure(model: CandidateModel, samples: Rows, space: SearchSpace) -> Structure:
    """Return one cell of one input, with a slope so costly that only the mean is left."""
    grid, columns = model.terms[0].grid.basis_term
    cell = Grid([grid.knots[0] if columns[0] in space.levels else grid.domain[:, 0]])
    basis = Basis(
        [(cell, columns[:1])],
        samples.inputs,
        interpolation=space.interpolation,
        levels=space.levels,
    )
    slope_penalty = Smoothness(cell.unit_knots, {(0,): 1.0})
    return Structure(basis, space.order, (slope_penalty,), np.full(samples.outputs, FLAT_LAM))


def _as_structure(
    model: CandidateModel, samples: Rows, space: SearchSpace, rows: SearchRows, search_dof: float
) -> Structure:
    """Split the terms' lams into one overall lam, and factors whose typical value is 1."""
    if not space.terms:
        model = model.in_order()
    typical = model.typical_lam
    smoothness = tuple(
        Smoothness(
            term.grid.positions,
            dict(zip(term.grid.derivatives, (term.lams / typical).tolist(), strict=True)),
        )
        for term in model.terms
    )
    basis = basis_of(model.terms, samples.inputs, space.interpolation).changed(levels=space.levels)
    # A structure's lam weighs against the mean of the squares, and the search's against their sum.
    # Several outputs differ in noise, so the lam that they shared suits none: the fit chooses anew.
    lam = np.array([typical / rows.independent_in_source]) if samples.outputs == 1 else None
    error = model.error * rows.variances
    return Structure(basis, space.order, smoothness, lam, search_dof=search_dof, search_error=error)


def _flexible_rival(
    state: SearchState, model: CandidateModel, space: SearchSpace
) -> CandidateModel | None:
    """Return a model of the same inputs that can bend more, if the constraints may call for one.

    The data may be content with a plane, or a sum, that cannot bend to the constraints. A bound in
    an empty corner would then tilt the whole fit, and fixed points could conflict.
    """
    if not any(
        isinstance(each, Bounds | Fixed | Periodic | Symmetric) for each in space.constraints
    ):
        return None
    size, changes_terms = total_size(model.terms), not space.terms
    rival_size = min(space.max_weights, settings.RIVAL_SIZE)

    if changes_terms and len(model.inputs) <= settings.MAX_RIVAL_TABLE_INPUTS:
        table = state.grid(model.inputs, settings.RIVAL_TABLE_INTERVALS).coarsened_to(rival_size)
        if table is None or (len(model.terms) == 1 and size >= table.size):
            return None
        return _with_grids(model, [], [table])

    grids = []
    coupled = _inputs_fixed_at_several_places(space.constraints)
    if changes_terms and len(coupled) > 1:
        # A sum of curves cannot take any values at the corners of a box, but one joint cell can.
        grids.append(state.grid(coupled, 1, penalise_slopes=True))
    elif size > settings.SMALL_SIZE:  # it can bend enough already
        return None
    # Of searched terms, the lines become curves. The user's own terms all get finer.
    refined = [term for term in model.terms if term.is_line or not changes_terms]
    for term in refined:
        finest = state.grid(term.columns, settings.RIVAL_TERM_INTERVALS)
        finest = replace(finest, factor=term.grid.factor)
        finer = finest.coarsened_to(rival_size // len(model.terms))
        grids.append(finer if finer and finer.size > term.grid.size else term.grid)
    rival = _with_grids(model, [term for term in model.terms if term not in refined], grids)
    return rival if size < total_size(rival.terms) <= space.max_weights else None


def _with_grids(
    model: CandidateModel, kept: list[CandidateTerm], grids: Sequence[TermGrid]
) -> CandidateModel:
    """Return the `kept` terms, and new ones on `grids` that take the model's typical lam."""
    new = [CandidateTerm(grid, np.full(len(grid.derivatives), model.typical_lam)) for grid in grids]
    terms = kept + new
    return CandidateModel(terms, [np.ones(len(term.lams)) for term in terms], model.error)


def _inputs_fixed_at_several_places(constraints: Sequence[Constraint]) -> list[int]:
    places = {place for constraint in constraints for place in constraint.fixes.items()}
    counts = Counter(column for column, _ in places)
    return sorted(column for column, count in counts.items() if count > 1)
