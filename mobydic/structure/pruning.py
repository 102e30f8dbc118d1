"""Which pieces do not earn their place."""

from collections.abc import Callable, Sequence
from math import comb

import numpy as np
from scipy import linalg

from mobydic.arguments import FloatArray
from mobydic.structure.evidence import AKAIKE, Evidence
from mobydic.structure.pieces import Piece
from mobydic.structure.workshop import Workshop

Bar = Callable[[int, Sequence[int]], float]
"""The gain that a piece must bring, given the pieces dropped so far."""

SETTLED = 2  # steps of tuning, before which a piece's lams say too little about it
FEW_ROWS = 20
CLEARLY_NEEDED = 40  # degrees of freedom


def pruned(
    shop: Workshop, evidence: Evidence, pieces: list[Piece], needed: frozenset[int]
) -> list[Piece]:
    """Drop the weak ones of `pieces`, which have the evidence's shapes.

    An input that loses its curve keeps a line, to be tested next. The line stays for as long as
    the input is `needed` or a joint piece reads it, so that planes remain free.
    """
    held = needed.union(*(piece.shape.columns for piece in pieces if piece.joint))
    candidates = [
        i for i, piece in enumerate(pieces) if not (piece.line and piece.shape.columns[0] in held)
    ]
    weak = _weak(shop, evidence, candidates)
    kept = [
        shop.line(piece.shape.columns[0]) if i in weak else piece
        for i, piece in enumerate(pieces)
        if i not in weak or not (piece.joint or piece.line)
    ]
    return kept or [pieces[weak[-1]]]


def _weak(shop: Workshop, evidence: Evidence, candidates: Sequence[int]) -> list[int]:
    """Return those candidates whose loss would raise the deviance too little to matter."""
    pieces, dofs = evidence.pieces, [dofs.sum() for dofs in evidence.piece_dofs]
    penalised = {i for i, piece in enumerate(pieces) if piece.lams.size}
    lines = [i for i in candidates if i not in penalised and pieces[i].shape.size == 2]
    curves = [
        i
        for i in penalised.intersection(candidates)
        if dofs[i] < 0.1 or (pieces[i].age >= SETTLED and dofs[i] < CLEARLY_NEEDED)
    ]
    spare = max(shop.rows - evidence.dof, 1)

    def curve_bar(owner: int, dropped: Sequence[int]) -> float:
        # The fewer of the possible groups are in use, the likelier that one got in by chance.
        size = len(pieces[owner].shape.columns)
        peers = sum(len(pieces[i].shape.columns) == size for i in penalised.difference(dropped))
        chance = 2 * np.log(comb(len(shop.rulers), size) / peers) + AKAIKE
        # Gains take the noise level as known, which flatters a piece when few rows are spare.
        bar = max(shop.negligible, chance * (1 + FEW_ROWS / spare))
        return float(spare * np.expm1(min(bar / spare, 50)))

    def line_bar(owner: int, dropped: Sequence[int]) -> float:
        # Low while most inputs are in use, since a linear fit would keep them all.
        kept = [piece for i, piece in enumerate(pieces) if i not in dropped]
        used = {column for piece in kept for column in piece.shape.columns}
        return float(shop.negligible + evidence.dof / spare / 2 + shop.luck(len(used)))

    if len(pieces) == 1 and curves:
        return curves if _gain_over_free_part(evidence) < curve_bar(0, []) else []
    weak = _weak_curves(evidence, curves, curve_bar)
    if penalised and spare < shop.rows / 2:
        return weak  # curves that may yet go would make the lines look weak
    return weak + _weak_lines(evidence, lines, line_bar)


def _gain_over_free_part(evidence: Evidence) -> float:
    problem, noise = evidence.problem, evidence.noise
    return float(np.sum(problem.equations.rss(problem.null_space_fit) / noise)) - evidence.deviance(
        noise
    )


def _weak_curves(evidence: Evidence, candidates: list[int], bar: Bar) -> list[int]:
    if not candidates:
        return []
    factors, numbers = evidence.factors, np.arange(evidence.basis.size)
    loose = [
        np.setdiff1d(numbers[evidence.basis.slices[i]], factors.pencil.anchors) for i in candidates
    ]
    at = np.concatenate(loose)
    covariance = (
        factors.pinned_inverse_at(at[:, None], at)
        + factors.penalised_border[at] @ factors.penalised_border[at].T
    )
    estimate = evidence.penalised[at] / np.sqrt(evidence.noise)
    owners = np.repeat(candidates, list(map(len, loose)))
    return _eliminate(estimate, covariance, owners, evidence, bar)


def _weak_lines(evidence: Evidence, candidates: list[int], bar: Bar) -> list[int]:
    if not candidates:
        return []
    first = np.array([evidence.basis.slices[i].start for i in candidates])
    spread = evidence.factors.border[first + 1] - evidence.factors.border[first]
    covariance = spread @ spread.T
    covariance += np.diag(1e-9 * covariance.diagonal() + 1e-30)  # collinear inputs
    slopes = (evidence.weights[first + 1] - evidence.weights[first]) / np.sqrt(evidence.noise)
    return _eliminate(slopes, covariance, np.array(candidates), evidence, bar)


def _eliminate(
    estimate: FloatArray,
    covariance: FloatArray,
    owners: np.ndarray,
    evidence: Evidence,
    bar: Bar,
) -> list[int]:
    """Drop the weakest owner and condition on its being zero, until all that remain clear the bar.

    One at a time, because of two pieces that say the same thing each looks weak; the one of more
    inputs goes first. An owner's gain is the Savage-Dickey ratio of its prior to its posterior at
    zero or, for a line, which has no prior, its squared t statistic.
    """
    pieces = evidence.pieces

    def span(owner: int) -> slice:
        places = np.flatnonzero(owners == owner)
        return slice(places[0], places[-1] + 1)

    def gain(owner: int) -> float:
        own = span(owner)
        root = np.linalg.cholesky(covariance[own, own])
        distance = np.sum(linalg.solve_triangular(root, estimate[own], lower=True) ** 2)
        if not pieces[owner].lams.size:
            return float(distance)
        narrowing = 2 * np.log(root.diagonal()).sum() + evidence.log_priors[owner]
        return float(distance + estimate.shape[1] * narrowing)

    dropped: list[int] = []
    while len(owners):
        # Rounded, so that a change of units cannot flip a tie.
        margins = {i: round(gain(i) - bar(i, dropped), 4) for i in np.unique(owners).tolist()}
        weak = [
            (-len(pieces[i].shape.columns), margin, i)
            for i, margin in margins.items()
            if margin < 0
        ]
        if not weak:
            break
        weakest = min(weak)[-1]
        own = span(weakest)
        columns = np.delete(covariance, own, axis=1)
        carried = np.linalg.solve(covariance[own, own], columns[own]).T
        estimate = np.delete(estimate, own, axis=0) - carried @ estimate[own]
        covariance, owners = np.delete(columns, own, axis=0), np.delete(owners, own)
        covariance -= carried @ columns[own]
        dropped.append(weakest)
    return dropped
