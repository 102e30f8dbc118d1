"""Backward elimination: drop the terms whose loss would raise the deviance too little to matter.

Nothing is refitted. The posterior of the weights is Gaussian, so the gain of a term, and the
posterior once that term is held at zero, both follow from the present fit.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import comb

import numpy as np
from scipy import linalg

from mobydic.arguments import FloatArray, IntArray
from mobydic.structure.reml import AIC_PENALTY, RemlFit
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
COLLINEARITY_JITTER = 1e-9
"""Added to the slopes' variances, as a share, so that equal inputs leave them invertible."""


def pruned_terms(
    state: SearchState, fit: RemlFit, terms: list[CandidateTerm], needed: frozenset[int]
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


def _weak_terms(state: SearchState, fit: RemlFit, droppable: Sequence[int]) -> list[int]:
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

    if len(fit.terms) == 1 and penalised:
        # A lone table's factor is banded, and so does not give its whole covariance.
        is_weak = _gain_over_null_space(fit) < _penalised_threshold(state, fit, 0, [])
        return penalised if is_weak else []
    weak = _weak_penalised(fit, penalised, partial(_penalised_threshold, state, fit))
    if any(term.is_penalised for term in fit.terms) and _residual_dof(fit) < state.rows / 2:
        return weak  # curves that may yet go use so many dof that the lines would look weak
    return weak + _weak_slopes(fit, slopes, partial(_slope_threshold, state, fit))


def _residual_dof(fit: RemlFit) -> float:
    return max(fit.rows - fit.dof, 1)


def _penalised_threshold(
    state: SearchState, fit: RemlFit, index: int, dropped: Sequence[int]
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


def _slope_threshold(state: SearchState, fit: RemlFit, index: int, dropped: Sequence[int]) -> float:
    """Return the squared t statistic that a line must reach, which is the same for every line.

    It is low while most inputs are in use, since a linear fit would keep them all. It rises as the
    model uses up the rows.
    """
    used = inputs_of(term for i, term in enumerate(fit.terms) if i not in dropped)
    crowding = fit.dof / _residual_dof(fit) / 2
    return float(state.negligible_gain + crowding + state.chance_gain(len(used)))


def _gain_over_null_space(fit: RemlFit) -> float:
    """Return by how much the deviance is below that of the unpenalised part alone."""
    rss = fit.problem.equations.rss(fit.problem.null_space_fit)
    return float(np.sum(rss / fit.noise)) - fit.deviance(fit.noise)


def _weak_penalised(fit: RemlFit, tested: list[int], threshold: Threshold) -> list[int]:
    """Test whether each of these terms' weights are zero, apart from their unpenalised part."""
    if not tested:
        return []
    factors, every = fit.factors, np.arange(fit.basis.size)
    of_term = [np.setdiff1d(every[fit.basis.slices[i]], factors.pencil.anchors) for i in tested]
    at = np.concatenate(of_term)
    border = factors.penalised_border[at]
    covariance = factors.pinned_inverse_at(at[:, None], at) + border @ border.T
    mean = fit.penalised_weights[at] / np.sqrt(fit.noise)
    owners = np.repeat(tested, list(map(len, of_term)))
    return _eliminate(fit, mean, covariance, owners, threshold)


def _weak_slopes(fit: RemlFit, tested: list[int], threshold: Threshold) -> list[int]:
    """Test whether each of these unpenalised lines has the same weight at both ends."""
    if not tested:
        return []
    left = np.array([fit.basis.slices[i].start for i in tested])
    root = fit.factors.border[left + 1] - fit.factors.border[left]
    covariance = root @ root.T
    covariance += np.diag(COLLINEARITY_JITTER * covariance.diagonal() + 1e-30)
    rises = (fit.weights[left + 1] - fit.weights[left]) / np.sqrt(fit.noise)
    return _eliminate(fit, rises, covariance, np.array(tested), threshold)


def _eliminate(
    fit: RemlFit, mean: FloatArray, covariance: FloatArray, owners: IntArray, threshold: Threshold
) -> list[int]:
    """Drop the weakest term and condition on its being zero, until all that remain pass.

    `mean` (p, q) and `covariance` (p, p) are the posterior of p coefficients, in units of the
    noise. `owners` (p,) has each one's term, and a term's coefficients are adjacent.

    Terms go one at a time, because of two that say the same thing each looks weak. Of those that
    fail, the one with the most inputs goes first.
    """
    dropped: list[int] = []
    while len(owners):
        failing = []
        for i in np.unique(owners).tolist():
            own = _span(owners, i)
            gain = _term_gain(fit, i, mean[own], covariance[own, own])
            margin = round(gain - threshold(i, dropped), 4)  # so that units cannot flip a tie
            if margin < 0:
                failing.append((-len(fit.terms[i].columns), margin, i))
        if not failing:
            break
        *_, weakest = min(failing)
        dropped.append(weakest)
        own = _span(owners, weakest)
        mean, covariance = _conditioned_on_zero(mean, covariance, own)
        owners = np.delete(owners, own)
    return dropped


def _span(owners: IntArray, index: int) -> slice:
    places = np.flatnonzero(owners == index)
    return slice(places[0], places[-1] + 1)


def _term_gain(fit: RemlFit, index: int, mean: FloatArray, covariance: FloatArray) -> float:
    """Return the rise in deviance without a term, whose posterior is N(mean, C).

    That is 2 log of the Savage-Dickey ratio, of the prior's density at zero to the posterior's.
    With S the term's penalty, each output adds

        mean' C^-1 mean + log det C + log det S.

    An unpenalised line has no prior, so only the first part counts: its squared t statistic.
    """
    root = np.linalg.cholesky(covariance)
    distance = np.sum(linalg.solve_triangular(root, mean, lower=True) ** 2)
    if not fit.terms[index].is_penalised:
        return float(distance)
    log_dets = 2 * np.log(root.diagonal()).sum() + fit.penalty_log_dets[index]
    return float(distance + mean.shape[1] * log_dets)


def _conditioned_on_zero(
    mean: FloatArray, covariance: FloatArray, zero: slice
) -> tuple[FloatArray, FloatArray]:
    """Return a Gaussian's other coefficients r, given that those in the slice z are zero.

    With K = C_rz C_zz^-1, their mean is mean_r - K mean_z, and their covariance C_rr - K C_zr.
    """
    columns = np.delete(covariance, zero, axis=1)
    regression = np.linalg.solve(covariance[zero, zero], columns[zero]).T
    rest = np.delete(columns, zero, axis=0)
    rest -= regression @ columns[zero]
    return np.delete(mean, zero, axis=0) - regression @ mean[zero], rest
