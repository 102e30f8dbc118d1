"""Backward elimination: drop the terms whose loss would raise the deviance too little to matter.

Nothing is refitted. The posterior of the weights is Gaussian, so the gain of a term, and the
posterior once that term is held at zero, both follow from the present fit.
"""

from collections.abc import Callable, Sequence
from functools import partial
from heapq import heappop, heappush
from math import comb

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.structure.modal import ModalFit, inverse_factor
from mobydic.structure.reml import AIC_PENALTY
from mobydic.structure.state import SearchState
from mobydic.structure.terms import CandidateTerm, inputs_of

Threshold = Callable[[int, Sequence[int]], float]
"""From a term's index, and those of the terms dropped so far, to the gain that it must bring."""

MIN_UPDATES_TO_TEST = 2
"""Before this many updates, a term's lams say too little about it."""
VANISHED_DOF = 0.1
"""A term with fewer is tested at once, since its penalty has all but removed it."""
CLEARLY_NEEDED_DOF = 40
"""A term with more is not tested: it would pass, and its covariance is costly."""
FEW_RESIDUAL_DOF = 20
"""With this many, a threshold doubles, since the estimate of the noise is then itself unsure."""
MAX_EXPONENT = 50
"""Keeps a threshold finite where next to no residual dof are left."""


def pruned_terms(
    state: SearchState, fit: ModalFit, terms: list[CandidateTerm], needed: frozenset[int]
) -> list[CandidateTerm]:
    """Drop the weak ones of `terms`, which are the fit's own but for their lams. One always stays.

    A weak curve becomes a line, which the next call tests. A line stays for as long as its input
    is `needed` or an interaction reads it, so that planes remain unpenalised.
    """
    held = needed | inputs_of(term for term in terms if term.is_interaction)
    droppable = [
        i for i, term in enumerate(terms) if not (term.is_line and term.columns[0] in held)
    ]
    weak = _weak_terms(state, fit, droppable)
    kept = []
    for i, term in enumerate(terms):
        if i not in weak:
            kept.append(term)
        elif not (term.is_interaction or term.is_line):
            kept.append(state.line(term.columns[0]))
    return kept or [terms[weak[-1]]]


def _weak_terms(state: SearchState, fit: ModalFit, droppable: Sequence[int]) -> list[int]:
    """Return the indices of the droppable terms that fail their test, in the order of dropping."""
    penalised, slopes = [], []
    for i in droppable:
        term, dof = fit.terms[i], fit.term_dofs[i].sum()
        if term.is_penalised:
            is_tuned = term.updates >= MIN_UPDATES_TO_TEST
            if dof < VANISHED_DOF or (is_tuned and dof < CLEARLY_NEEDED_DOF):
                penalised.append(i)
        elif term.grid.size == 2:
            slopes.append(i)

    tested = {i: fit.penalised_spans[i] for i in penalised}
    weak = _eliminate(fit, tested, partial(_penalised_threshold, state, fit))
    if any(term.is_penalised for term in fit.terms) and _residual_dof(fit) < state.rows / 2:
        return weak  # curves that may yet go use so many dof that the lines would look weak
    # A line's second mode is its slope.
    tested = {i: slice(fit.free_spans[i].start + 1, fit.free_spans[i].stop) for i in slopes}
    return weak + _eliminate(fit, tested, partial(_slope_threshold, state, fit))


def _residual_dof(fit: ModalFit) -> float:
    return max(fit.rows - fit.dof, 1)


def _penalised_threshold(
    state: SearchState, fit: ModalFit, index: int, dropped: Sequence[int]
) -> float:
    """Return the gain that a penalised term must bring: Akaike's, plus the cost of its selection.

    If k of the C(d, s) groups of its size s have a term, the selection costs 2 log(C(d, s) / k).
    The fewer are in use, the likelier it is that one got in by chance.
    """
    size, residual_dof = len(fit.terms[index].columns), _residual_dof(fit)
    in_use = sum(
        term.is_penalised and len(term.columns) == size and i not in dropped
        for i, term in enumerate(fit.terms)
    )
    chance = 2 * np.log(comb(len(state.placements), size) / in_use) + AIC_PENALTY
    threshold = max(state.negligible_gain, chance * (1 + FEW_RESIDUAL_DOF / residual_dof))
    # A gain g takes the noise as known. With the noise estimated from r residual dof, it is worth
    # only r log(1 + g / r). This is the g at which that reaches the threshold.
    return float(residual_dof * np.expm1(min(threshold / residual_dof, MAX_EXPONENT)))


def _slope_threshold(
    state: SearchState, fit: ModalFit, index: int, dropped: Sequence[int]
) -> float:
    """Return the squared t statistic that a line must reach, which is the same for every line.

    It is low while most inputs are in use, since a linear fit would keep them all. It rises as the
    model uses up the rows.
    """
    used = inputs_of(term for i, term in enumerate(fit.terms) if i not in dropped)
    crowding = fit.dof / _residual_dof(fit) / 2
    return float(state.negligible_gain + crowding + state.chance_gain(len(used)))


def _eliminate(fit: ModalFit, tested: dict[int, slice], threshold: Threshold) -> list[int]:
    """Drop the weakest term and condition on its being zero, until all that remain pass.

    `tested` has each term's coefficients. With R the fit's `root`, holding some of them at zero
    takes the span of their columns of R out of all its other columns.

    Terms go one at a time, because of two that say the same thing each looks weak. Of those that
    fail, the one with the most inputs goes first. A term that has passed is not tested again.
    """
    scores = fit.scores / np.sqrt(fit.noise)
    dropped: list[int] = []
    held = np.empty((len(scores), 0))  # orthonormal columns for that span
    # Each entry ends in the term's index, and in how many had been dropped when it was tested.
    queue = [(-np.inf, 0.0, i, -1) for i in tested]
    directions: dict[int, FloatArray] = {}
    while queue:
        *_, i, age = heappop(queue)
        if age == len(dropped):
            dropped.append(i)
            held = np.hstack([held, directions[i]])
            continue
        root = fit.root[:, tested[i]]
        directions[i], gain = _term_gain(fit, i, root - held @ (held.T @ root), scores)
        margin = round(gain - threshold(i, dropped), 4)  # so that units cannot flip a tie
        if margin < 0:
            heappush(queue, (-len(fit.terms[i].columns), margin, i, len(dropped)))
    return dropped


def _term_gain(
    fit: ModalFit, index: int, root: FloatArray, scores: FloatArray
) -> tuple[FloatArray, float]:
    """Return orthonormal columns that span `root` (h, p), and the rise in deviance without a term.

    Its posterior has the mean root' scores and the covariance C = root' root. The rise is 2 log of
    the Savage-Dickey ratio, of the prior's density at zero to the posterior's. With S the term's
    penalty, each output adds

        mean' C^-1 mean + log det C + log det S.

    An unpenalised line has no prior, so only the first part counts: its squared t statistic.
    """
    scaling = inverse_factor(root.T @ root)
    directions = root @ scaling.T
    gain = np.square(directions.T @ scores).sum()
    if fit.terms[index].is_penalised:
        log_dets = fit.penalty_log_dets[index] - 2 * np.log(scaling.diagonal()).sum()
        gain += scores.shape[1] * log_dets
    return directions, float(gain)
