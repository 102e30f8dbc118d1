"""One round of growth: propose new terms and finer axes, and take those for which there is room.

A term gets into the model in four steps:

1. `_groups_to_screen` lists groups of inputs that have no term yet.
2. `propose_terms` ranks them by a score test on the residuals, and gives the best a coarse grid.
3. `apply_proposals` adds them, by gain for each weight, until the round's size is used up.
4. The forward search then tunes all the lams, and `pruning` drops the term unless it proved useful.

Terms already fitted absorb part of a weak effect, so the tests miss it. While the model is small,
the best few proposals that fail their test are therefore tried too. They are called speculative.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.structure.reml import AIC_PENALTY, RemlFit
from mobydic.structure.screening import GroupScore, slope_gain
from mobydic.structure.settings import MAX_INTERVALS, MAX_TERMS, SPECULATIVE_SIZE
from mobydic.structure.state import SearchState
from mobydic.structure.terms import CandidateTerm, TermGrid, inputs_of, total_size

MAX_GROUPS = 1500
"""Of each size, screened in one round. Each costs a pass over the rows."""
MAX_EXHAUSTIVE_SIZE = 3
"""Larger groups are sought only as extensions of terms in the model, as in MARS."""
ROWS_PER_SPECULATION = 20
"""One more speculative term is tried for this many residual dof, so that the rows can judge it."""
MIN_SPECULATIVE_SCORE = 1.0
"""For groups of three or more inputs, which are too many and too large to try blindly."""
MIN_STARTING_PENALTY = 0.1
"""Against the data. However strong its signal, a new term does not start by interpolating."""
ALL_LEVELS, MOST_LEVELS_GROWTH = 3, 4
"""An input with few levels starts with a knot on each, if that takes at most this many times the
usual intervals, and the usual weights. A coarser grid would hide what sets the levels apart."""
TIE_BREAK_GAIN = 1e-3
"""Times exp(score), it is added to a group's gain, so that those with none still rank by score."""

MIN_DOF_PER_WEIGHT = 0.005
"""A term with fewer is limited by its penalty and not by its grid, so no finer one is tried."""
HIGH_DOF_PER_WEIGHT = 0.1
"""An interaction with more is probably limited by its grid, so it may be refined speculatively."""
OVERLAPPING_INTERACTIONS = 3
"""From this many on, the others hide much of what a finer grid would gain for any one."""
LOOK_AHEAD = 2
"""Doublings of a curve that are tried together. One can gain nothing by where its knots fall."""
MIN_REFINEMENT = 1.15
"""A smaller factor on the intervals moves every knot, for next to no more resolution."""

ROUGH_INTERVALS = (32, 128, MAX_INTERVALS)
ROUGH_PENALTIES = (0.4, 3.0, 20.0, 150.0)
"""The grids, and the penalties against the data, among which a rough curve starts."""
MIN_TERMS_FOR_ROUGH = 3
"""With fewer, one table of the inputs competes, and the curves only prepare for that."""
MIN_ROUGH_GAIN = 20.0
"""Such a curve has no free slope, so its deviance compares only roughly with a smooth one's."""


class Proposal(NamedTuple):
    """A term to add, or an axis to refine."""

    gain: float
    """The fall in deviance that it promises."""
    term: CandidateTerm
    axis: int | None = None
    """The axis to refine, of a term that is in the model. None adds the term."""
    is_speculative: bool = False


class SizeLimit(NamedTuple):
    """The most weights that the model may have after a round."""

    size: int
    is_final: bool
    """Whether it is the user's `max_weights`. No later round then has more room, so what does not
    fit whole is cut down to fit."""


def grown_terms(
    state: SearchState, fit: RemlFit, limit: SizeLimit, group_size: int | None
) -> tuple[list[CandidateTerm], float]:
    """Return the fit's terms after one round of growth, not yet tuned, and the gain they promise.

    New terms have up to `group_size` inputs. With None, the present terms are only refined.
    """
    residuals = state.y.copy()
    for term, table in zip(fit.terms, fit.tables, strict=True):
        residuals -= state.products.values(term.grid, table)
    proposals = propose_refinements(state, fit, residuals, limit)
    if group_size is not None:
        proposals += propose_lines(state, fit, residuals)
        proposals += propose_rough_curves(state, fit, residuals, limit)
        proposals += propose_terms(state, fit, residuals, group_size)
    return apply_proposals(state, fit.terms, proposals, limit)


def propose_lines(state: SearchState, fit: RemlFit, residuals: FloatArray) -> Iterator[Proposal]:
    """Propose a line in each unused input that passes a score test for a slope.

    An input may have been dropped early on, while effects not yet fitted still hid its slope.
    """
    if fit.dof >= state.rows / 2:  # the residuals then say too little
        return
    used = inputs_of(fit.terms)
    # Under pure noise the statistic has mean 1.
    threshold = 1 + state.negligible_gain + state.chance_gain(len(used) + 1)
    standardised = residuals / np.sqrt(fit.noise)
    for column in state.placements:
        if column not in used:
            gain = slope_gain(state.X[:, column], standardised, state.weights)
            if gain > threshold:
                yield Proposal(gain, state.line(column))


def propose_rough_curves(
    state: SearchState, fit: RemlFit, residuals: FloatArray, limit: SizeLimit
) -> Iterator[Proposal]:
    """Propose a fine curve that is held by its slopes, where a smooth one leaves a pattern.

    Each value of an input may have an offset of its own, as when it identifies a batch. A penalty
    on curvature reaches that only after many updates, and then overshoots between the values.
    """
    if len(fit.terms) < MIN_TERMS_FOR_ROUGH:
        return
    room = limit.size - total_size(fit.terms)
    for term, table in zip(fit.terms, fit.tables, strict=True):
        most = term.grid.placements[0].max_intervals
        if term.is_interaction or term.grid.orders != (2,) or most < ROUGH_INTERVALS[0]:
            continue
        if not state.screen.scores([term.columns], residuals)[0].is_significant:
            continue
        counts = sorted({min(count, most) for count in ROUGH_INTERVALS})
        grids = [replace(term.grid, intervals=(n,), orders=(k,)) for n in counts for k in (1, 2)]
        trials = [
            CandidateTerm.starting(grid, state.rows, ratio ** grid.orders[0])
            for grid in grids
            for ratio in ROUGH_PENALTIES
            if grid.size <= room
        ]
        partial = residuals + state.products.values(term.grid, table)
        with suppress(np.linalg.LinAlgError):
            before, *after = (
                state.deviance_alone(each, partial, fit.noise) for each in (term, *trials)
            )
            charges = [AIC_PENALTY * np.log2(each.grid.size) for each in trials]
            gains = before - np.add(after, charges)
            if trials and gains.max() > MIN_ROUGH_GAIN:
                best = trials[gains.argmax()]
                if best.grid.orders == (1,):  # or else the usual doublings will do
                    yield Proposal(gains.max(), best)


def propose_terms(
    state: SearchState, fit: RemlFit, residuals: FloatArray, group_size: int
) -> Iterator[Proposal]:
    """Propose curves and interactions of up to `group_size` inputs, by the score test."""
    present = {term.columns for term in fit.terms if not term.is_line}
    groups = [group for group in _groups_to_screen(state, fit, group_size) if group not in present]
    scores = state.screen.scores(groups, residuals)
    chosen = _groups_to_try(state, fit, scores)
    for group in scores:
        if group.columns not in chosen:
            continue
        term = _starting_term(state, group)
        # An input with only two values has no curve. The levels of a categorical one can matter
        # with no slope along their codes, so this test may bring their line back.
        if not term.is_line or (term.grid.categorical and group.is_significant):
            gain = group.gain + TIE_BREAK_GAIN * np.exp(min(group.score, 0))
            yield Proposal(gain, term, is_speculative=not group.is_significant)


def _groups_to_screen(
    state: SearchState, fit: RemlFit, group_size: int
) -> Iterator[tuple[int, ...]]:
    """Yield every group of each size or, if they are too many, a term's inputs plus one more.

    The terms with the most degrees of freedom are extended first.
    """
    inputs = sorted(state.placements)
    by_dof = np.argsort([-round(dofs.sum(), 3) for dofs in fit.term_dofs], kind="stable")
    parents = [fit.terms[i].columns for i in by_dof]
    for size in range(1, group_size + 1):
        if size == 1 or (size <= MAX_EXHAUSTIVE_SIZE and comb(len(inputs), size) <= MAX_GROUPS):
            yield from combinations(inputs, size)
            continue
        extended = (
            tuple(sorted((*parent, column)))
            for parent in parents
            for column in inputs
            if len(parent) == size - 1 and column not in parent
        )
        yield from list(dict.fromkeys(extended))[:MAX_GROUPS]


def _groups_to_try(
    state: SearchState, fit: RemlFit, scores: Sequence[GroupScore]
) -> set[tuple[int, ...]]:
    """Return the significant groups, the best few others not yet tried, and their subgroups."""
    significant = [group.columns for group in scores if group.is_significant]
    speculative = [
        group.columns
        for group in scores
        if not group.is_significant
        and group.columns not in state.tried
        and (len(group.columns) <= 2 or group.score >= MIN_SPECULATIVE_SCORE)
    ]
    allowance = 1 + int(max(state.rows - fit.dof, 0)) // ROWS_PER_SPECULATION
    chosen = {*significant, *speculative[:allowance]}
    # If (a, b, c) scores only because of (a, b), pruning can see that only with both in the model.
    return chosen | {part for group in chosen for part in combinations(group, len(group) - 1)}


def _starting_term(state: SearchState, group: GroupScore) -> CandidateTerm:
    """Return a group's first term: as fine as its bins, and the smoother the weaker its signal."""
    inputs = len(group.columns)
    intervals = state.starting_intervals(inputs)
    # Pairs are many. They start coarse, which leaves room for them all, and finer on a second try.
    is_new_pair = inputs == 2 and group.columns not in state.tried
    if group.is_significant and not is_new_pair:
        intervals = max(intervals, group.bins)
    most = [state.placements[column].max_intervals for column in group.columns]
    counts = [own if own <= ALL_LEVELS * intervals else intervals for own in most]
    usual, on_levels = (state.grid(group.columns, own, inputs > 1) for own in (intervals, counts))
    grid = on_levels if on_levels.size <= MOST_LEVELS_GROWTH * usual.size else usual
    penalty_to_data = max(group.noise_to_signal, MIN_STARTING_PENALTY)
    return CandidateTerm.starting(grid, state.rows, penalty_to_data)


def propose_refinements(
    state: SearchState, fit: RemlFit, residuals: FloatArray, limit: SizeLimit
) -> list[Proposal]:
    """Propose the doublings of an axis that lower the deviance.

    Each term is refitted alone to its partial residuals, y less all the other terms, as in
    backfitting. That is far cheaper than refitting the sum.
    """
    proposals: list[Proposal] = []
    room = limit.size - total_size(fit.terms)
    is_overlapping = sum(term.is_interaction for term in fit.terms) >= OVERLAPPING_INTERACTIONS
    for term, table, dofs in zip(fit.terms, fit.tables, fit.term_dofs, strict=True):
        dof_per_weight = dofs.sum() / term.grid.size
        if dof_per_weight < MIN_DOF_PER_WEIGHT:
            continue
        partial = residuals + state.products.values(term.grid, table)
        speculates = is_overlapping and term.is_interaction and dof_per_weight > HIGH_DOF_PER_WEIGHT
        min_gain = 0.0 if speculates else AIC_PENALTY
        with suppress(np.linalg.LinAlgError):  # a grid too fine to factor is not proposed
            proposals += _doublings(state, term, partial, fit.noise, min_gain, room, limit.is_final)
    return proposals


def _doublings(
    state: SearchState,
    term: CandidateTerm,
    partial_residuals: FloatArray,
    noise: FloatArray,
    min_gain: float,
    room: int,
    fills_room: bool,
) -> Iterator[Proposal]:
    """Yield a proposal for each doubling of an axis that gains more than `min_gain`.

    An interaction gets at most one for each axis. A curve is cheap, so it may get several.
    """

    @cache
    def deviance(grid: TermGrid) -> float:
        return state.deviance_alone(term.on(grid), partial_residuals, noise)

    for axis in range(len(term.columns)):
        accepted = trial = term.grid
        pending = 0  # the doublings from `accepted` to `trial`
        while pending < LOOK_AHEAD and (finer := _refined(trial, axis, room, fills_room)):
            trial, pending = finer, pending + 1
            gain = (deviance(accepted) - deviance(trial)) / pending
            if gain > min_gain:
                for _ in range(pending):
                    yield Proposal(gain, term, axis, is_speculative=gain <= AIC_PENALTY)
                accepted, pending = trial, 0
            if term.is_interaction:
                break


def _refined(grid: TermGrid, axis: int, room: int, fills_room: bool) -> TermGrid | None:
    """Double an axis with at most `room` more weights, or else, if `fills_room`, use those."""
    intervals, most = grid.intervals[axis], grid.placements[axis].max_intervals
    counts = [min(2 * intervals, most)]
    if fills_room:
        weights_per_knot = grid.size // grid.shape[axis]
        counts.append(min(intervals + room // weights_per_knot, most))
    for count in counts:
        if count == most or MIN_REFINEMENT * intervals <= count <= 2 * intervals:
            finer = grid.with_intervals(axis, count)
            if 0 < finer.size - grid.size <= room:
                return finer
    return None


def apply_proposals(
    state: SearchState,
    terms: Sequence[CandidateTerm],
    proposals: Sequence[Proposal],
    limit: SizeLimit,
) -> tuple[list[CandidateTerm], float]:
    """Take the proposals greedily, in order of `_priority`, skipping those that do not fit.

    Returns the terms, and the sum of the gains of the proposals that were taken.
    """
    promised = 0.0
    current = {term: term for term in terms}  # from each term as proposals name it, to its latest
    for proposal in sorted(proposals, key=_priority, reverse=True):
        size = min(limit.size, SPECULATIVE_SIZE) if proposal.is_speculative else limit.size
        before = total_size(current.values())
        room = size - before
        if proposal.axis is None:
            may_coarsen = limit.is_final and not proposal.is_speculative
            _add_term(state, current, proposal.term, room, may_coarsen)
        elif proposal.term in current:  # unless a new term has replaced it
            term = current[proposal.term]
            if finer := _refined(term.grid, proposal.axis, room, limit.is_final):
                current[proposal.term] = term.on(finer)
        if total_size(current.values()) > before:
            promised += proposal.gain
    return list(current.values()), promised


def _priority(proposal: Proposal) -> tuple[bool, int, float]:
    """Rank by gain for each weight. Speculative proposals come last, those of few inputs first."""
    # Rounded, so that a change of units cannot flip a tie.
    log_rate = round(float(np.log(proposal.gain / proposal.term.grid.size + 1e-300)), 4)
    if proposal.is_speculative:
        return False, -len(proposal.term.columns), log_rate
    return True, 0, log_rate


def _add_term(
    state: SearchState,
    current: dict[CandidateTerm, CandidateTerm],
    new: CandidateTerm,
    room: int,
    may_coarsen: bool,
) -> None:
    """Add a term to `current` if it fits in `room` more weights.

    Each input in use has exactly one line or curve, which carries its slope. So a curve replaces
    its input's line or curve, and an interaction brings a line for each input that has neither.
    """
    by_columns = {term.columns: term for term in current}
    replaced = by_columns.get(new.columns)
    is_outdone = replaced and (new.is_line or new.grid.orders > replaced.grid.orders)
    if is_outdone or len(current) >= MAX_TERMS:
        return
    lines = []
    if new.is_interaction:
        lines = [state.line(column) for column in new.columns if (column,) not in by_columns]
    room -= total_size(lines)
    if replaced:
        room += current[replaced].grid.size
    grid = new.grid.coarsened_to(room) if may_coarsen else new.grid
    if grid is None or grid.size > room:
        return
    if replaced:
        del current[replaced]
    current.update({term: term for term in (*lines, new.on(grid))})
