"""A rival for rough data in many inputs: every curve, pair and triple at once, each kept small.

Where many weak interactions add up, picking a few of them overfits those and misses the rest. Here
none is picked. Each term k is a random function of a fixed shape, with a variance v_k against the
noise, and the terms with the same number of inputs draw theirs from one gamma distribution. That
is a hierarchical variance-components model, and its variances are found by empirical Bayes.

Such a sum has more weights than there are rows, so it is fitted in the rows' space. With Z_k
(size, m) scaled so that Z_k' Z_k is term k's covariance at the rows, the residuals are K^-1 y, and

    K = I + sum over k of v_k Z_k' Z_k,    dof_k = v_k trace(Z_k K^-1 Z_k').
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from mobydic.arguments import FloatArray, IntArray
from mobydic.solvers import cost
from mobydic.structure import settings
from mobydic.structure.modal import inverse_factor
from mobydic.structure.state import SearchState
from mobydic.structure.terms import CandidateModel, CandidateTerm, total_size

FEWEST_ROWS, MOST_ROWS = 300, 1500
"""Fewer rows cannot tell so many variances apart. With more, K takes too long."""
FEWEST_INPUTS = 5
"""With fewer, the forward search has tried nearly every group."""
ROUGH_SHARE = 0.3
"""Data are rough if penalties on slopes govern this share of the dof that the search found."""
LEAST_NOISE = 1e-3
"""Against the output's variance. With less, K needs more digits than single precision has."""

LAYOUTS = ((128, 8, 2), (64, 6, 2), (32, 4, 2), (32, 4))
"""The intervals on each axis of curves, pairs and triples. The first that has room is taken."""
CURVATURE_TO_SLOPE = 0.002
"""The ratio of their lams. An interaction is then smooth over about a quarter of a range."""
STARTING_VARIANCES = (1.0, 5.0, 1.5)
"""Of all the curves together, and likewise of the pairs and the triples."""

POOLING = 3.0
"""What the other terms of its size say about a term's variance is worth this many dof."""
UPDATES = 3
SIZE_EXPONENT, TERM_EXPONENT, MOST_FACTOR = 3.0, 1.2, 5.0
"""The Fellner-Schall ratio is raised to these, for all terms of a size and for each among them,
since it creeps where terms overlap. The first is held within the last."""
FAR_BEHIND = 1.4
"""The updates never make up for this ratio of squared errors, so they are then left out."""


class _CrowdTrial(NamedTuple):
    """The fit at some variances, with a `dofs` and a `roughness` for each term."""

    dofs: FloatArray
    roughness: FloatArray
    rss: FloatArray


def crowded_model(
    state: SearchState, found: CandidateModel, to_beat: FloatArray, max_weights: int
) -> CandidateModel | None:
    """Return the sum of all small terms in the inputs of `found`, if it can beat `to_beat`."""
    if not _is_worth_trying(state, found):
        return None
    if not (terms := _all_terms(state, found.inputs, max_weights)):
        return None
    roots = [_covariance_root(state, term) for term in terms]
    spreads = np.array([np.square(root).sum() / state.rows for root in roots])
    owners = np.repeat(np.arange(len(terms)), [len(root) for root in roots])
    Z = np.concatenate(roots, dtype=np.float32)
    sizes = np.array([len(term.columns) - 1 for term in terms])
    variances = np.take(STARTING_VARIANCES, sizes) / np.bincount(sizes)[sizes]

    for update in range(UPDATES + 1):
        trial = _fit(
            state, Z * np.sqrt(variances / spreads, dtype=np.float32)[owners, None], owners
        )
        # A term's variance is tuned only as far as its own dof outweigh the pooling.
        tuning = np.minimum(trial.dofs, 1) * trial.dofs / (trial.dofs + POOLING)
        spare = max(1 - (1 + trial.dofs.sum() + tuning.sum()) / state.rows, 1 / state.rows)
        error = trial.rss / state.rows / spare**2
        if update == UPDATES or np.log(error / to_beat).mean() > np.log(FAR_BEHIND):
            break
        variances = _updated(variances, trial, sizes)
    tuned = [
        replace(term, lams=term.lams * scale)
        for term, scale in zip(terms, spreads / variances, strict=True)
    ]
    dofs = [np.full(len(t.lams), own / len(t.lams)) for t, own in zip(terms, tuning, strict=True)]
    model = CandidateModel(tuned, dofs, error)
    return model if model.improvement_over(to_beat) > 0 else None


def _is_worth_trying(state: SearchState, found: CandidateModel) -> bool:
    """Tell whether the search found many interactions, and those rough, in noisy rows."""
    placements = [state.placements[column] for column in found.inputs]
    of_slopes = sum(
        dofs[term.grid.counts.sum(axis=1) == 1].sum()
        for term, dofs in zip(found.terms, found.dofs, strict=True)
    )
    return bool(
        state.rows >= FEWEST_ROWS
        and len(state.y) <= MOST_ROWS
        and sum(term.is_interaction for term in found.terms) >= len(placements) >= FEWEST_INPUTS
        and not any(placement.is_given for placement in placements)
        and of_slopes > ROUGH_SHARE * sum(map(np.sum, found.dofs))
        and found.error.min() > LEAST_NOISE
    )


def _all_terms(state: SearchState, inputs: list[int], max_weights: int) -> list[CandidateTerm]:
    """Return a term for each small group of inputs, with lams of the right shape, or else none."""
    for layout in LAYOUTS:
        groups = [group for k in range(len(layout)) for group in combinations(inputs, k + 1)]
        if len(groups) > settings.MAX_TERMS:
            continue
        terms = []
        for group in groups:
            grid = state.grid(group, layout[len(group) - 1], penalise_slopes=True)
            if len(group) == 1:
                grid = replace(grid, orders=(1,))
            lams = np.where(grid.counts.sum(axis=1) == 1, 1.0, CURVATURE_TO_SLOPE)
            terms.append(CandidateTerm(grid, lams))
        if total_size(terms) <= max_weights:
            return terms
    return []


def _covariance_root(state: SearchState, term: CandidateTerm) -> FloatArray:
    """Return L^-1 G' W^1/2 (size, m), where L L' is the penalty, without the mean of the rows."""
    size, (rows, columns, values) = term.grid.size, term.penalty_entries()
    penalty = np.zeros((size, size))
    np.add.at(penalty, (rows, columns), values)
    penalty[0, 0] += 1.0  # holds the constant, which the centring then takes out
    functions = state.products.values(term.grid, inverse_factor(penalty).T)
    return _centred(state, functions).T


def _centred(state: SearchState, columns: FloatArray) -> FloatArray:
    """Return W^1/2 times the columns (m, k), each less its weighted mean."""
    centred = columns - np.average(columns, axis=0, weights=state.weights)
    return np.asarray(
        centred if state.weights is None else centred * np.sqrt(state.weights)[:, None]
    )


def _fit(state: SearchState, Z: FloatArray, owners: IntArray) -> _CrowdTrial:
    """Fit with the covariance K = I + Z'Z. `owners` has the term of each row of Z."""
    y = _centred(state, state.y)
    state.spend(2 * cost.dense_elimination(len(y)) + len(Z) * len(y) ** 2 / 2)
    # Single precision halves the time, and the identity keeps K well away from its rounding.
    root = inverse_factor(blas.ssyrk(1.0, Z.T, lower=True) + np.eye(len(y), order="F"))
    residuals = root.T @ (root @ y)
    noise = np.sum(y * residuals, axis=0) / (state.rows - 1)
    weights = Z @ (residuals / np.sqrt(noise * len(noise))).astype(np.float32)
    whitened = blas.strmm(1.0, root, Z.T, lower=True, overwrite_b=True)
    return _CrowdTrial(
        np.bincount(owners, np.einsum("ij,ij->j", whitened, whitened)).astype(np.float64),
        np.bincount(owners, np.square(weights).sum(axis=1)).astype(np.float64),
        np.square(residuals).sum(axis=0),
    )


def _updated(variances: FloatArray, trial: _CrowdTrial, sizes: IntArray) -> FloatArray:
    """Update the mean variance of each size of term, and then each term's share of it."""

    def mean(values: FloatArray) -> FloatArray:
        return np.asarray((np.bincount(sizes, values) / np.bincount(sizes))[sizes])

    ratio, shares = mean(trial.roughness) / mean(trial.dofs), variances / mean(variances)
    shares *= (
        (trial.roughness / ratio + POOLING) / (trial.dofs + POOLING * shares)
    ) ** TERM_EXPONENT
    factor = np.clip(ratio**SIZE_EXPONENT, 1 / MOST_FACTOR, MOST_FACTOR)
    return np.asarray(factor * mean(variances) * shares / mean(shares))
