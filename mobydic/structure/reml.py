"""Fit a sum of terms, and tune its lams by restricted maximum likelihood (REML).

With H the Gram matrix and S = sum over j of lam_j S_j the whole penalty, both (n, n), the weights
minimise RSS + w' S w. Read the penalty as a Gaussian prior, w ~ N(0, noise * S^-1), which is flat
on S's null space. Then -2 log of the restricted likelihood is, up to a constant,

    deviance = (RSS + w' S w) / noise + log det(H + S) - log det(S),

summed over the outputs. `modal` and `banded` solve the equations, and this file does the rest.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import exprel

from mobydic.arguments import FloatArray
from mobydic.structure.terms import CandidateTerm, tuning_dof

AIC_PENALTY = 2.0
"""The gain that one more parameter must bring, by Akaike's criterion."""
MIN_NOISE = 1e-10
"""A floor on the noise's variance, which keeps the deviance finite on exact data."""
MIN_DOF = 1e-6
"""A floor on both sides of the update's ratio, which rounding could make zero or negative."""

DAMPING = 0.4
"""Where the likelihood is flat, a step is at most the Fellner-Schall step divided by this."""
MOST_FALL, MOST_RISE = 5.0, 30.0
"""Of a lam in one step. A fall frees modes that the fit has hardly seen, so it is less sure."""
MIN_PENALTY_TO_DATA = 1e-7
"""The least trace of lam_j S_j for each row. It keeps H + S definite where cells are empty."""
MAX_LAM_PER_ROW = 10.0
"""By here a component has removed nearly all that it penalises, so more changes nothing."""
MAX_CONDITION = 1e12
"""The most that a term's stiffest component may outweigh its softest, which rounding would lose."""
MAX_SLOPE_VARIANCE = 10.0
"""The widest prior for an interaction's slopes, against the output's variance. With a wider one,
two terms could swing far in opposite directions, and cancel only at the rows."""


class RemlFit(ABC):
    """The fit of some terms at their present lams.

    Attributes:
        rows: The number of independent rows.
        rss: (q,).
        term_dofs: For each term, each component's dof_j = lam_j trace((S^-1 - (H + S)^-1) S_j).
        dof: The trace of the hat matrix: the dimension of the null space, plus every dof_j.
        noise: REML's estimate of the variance, (RSS + w' S w) / (rows - dim null space), (q,).
    """

    def __init__(
        self,
        terms: Sequence[CandidateTerm],
        rows: int,
        null_dims: int,
        rss: FloatArray,
        term_dofs: Sequence[FloatArray],
        roughness: Sequence[FloatArray],
    ) -> None:
        """`roughness` holds each term's lam_j w' S_j w, as (components, q)."""
        self.terms, self.rows, self.rss, self._roughness = tuple(terms), rows, rss, roughness
        self.term_dofs = [np.maximum(dofs, MIN_DOF) for dofs in term_dofs]
        self.dof = null_dims + float(np.concatenate(self.term_dofs).sum())
        objective = rss + np.concatenate(roughness).sum(axis=0)
        self.noise: FloatArray = np.maximum(objective / max(rows - null_dims, 1), MIN_NOISE)

    @property
    @abstractmethod
    def tables(self) -> list[FloatArray]:
        """Each term's weights, (size, q)."""

    @property
    def gcv(self) -> FloatArray:
        """Each output's squared error by generalised cross-validation (GCV), (q,)."""
        return self._gcv_at(self.dof)

    @property
    def error(self) -> FloatArray:
        """The error by which structures are compared: GCV that also pays for the lams, (q,)."""
        # Near interpolation GCV is too hopeful, and no model predicts better than the noise.
        return np.maximum(self._gcv_at(self.dof + tuning_dof(self.term_dofs)), self.noise)

    @abstractmethod
    def _information(self, precision: FloatArray) -> FloatArray:
        """Return u_j' (S^-1 - (H + S)^-1) u_k for all pairs of components, with u_j = lam_j S_j w.

        It is summed over the outputs, each times its `precision` (q,).
        """

    def updated_terms(self) -> tuple[list[CandidateTerm], float]:
        """Return the terms after one step of their lams, and the gain that the step promises.

        This is average-information REML: Newton's method in log lam, with `_information` for the
        Hessian. For one output, the deviance's gradient is

            roughness_j - dof_j,    roughness_j = lam_j w' S_j w / noise.

        Several outputs are averaged. The step is damped, as by Levenberg and Marquardt, towards
        that of Fellner and Schall, log(dof_j / roughness_j).
        """
        precision = 1 / (self.noise * len(self.noise))
        dofs, by_output = np.concatenate(self.term_dofs), np.concatenate(self._roughness)
        roughness = np.maximum(by_output @ precision, MIN_DOF)
        # The noise is estimated too, and follows the lams. That flattens the likelihood.
        hessian = self._information(precision)
        hessian -= (by_output * precision / self.noise) @ by_output.T / self.rows
        # The logarithmic mean of both sides, which makes the damping alone give the log of a ratio.
        scale = roughness * exprel(np.log(dofs / roughness))
        hessian[np.diag_indices_from(hessian)] += DAMPING * scale
        lams, least, most = map(np.concatenate, zip(*map(self._lam_range, self.terms), strict=True))
        pull = dofs - roughness
        moves = np.where(pull > 0, lams < most, lams > least)
        steps = np.zeros(len(lams))
        steps[moves] = np.linalg.solve(hessian[np.ix_(moves, moves)], pull[moves])
        stepped = np.clip(
            lams * np.exp(steps.clip(-np.log(MOST_FALL), np.log(MOST_RISE))), least, most
        )
        ends = np.cumsum([len(term.lams) for term in self.terms])
        terms = [
            CandidateTerm(term.grid, stepped[end - len(term.lams) : end], term.updates + 1)
            for term, end in zip(self.terms, ends, strict=True)
        ]
        return terms, float(np.abs(pull @ np.log(stepped / lams))) / 2

    def _lam_range(self, term: CandidateTerm) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return a term's lams, and the least and the most that they may become."""
        grid, rows = term.grid, self.rows
        least = MIN_PENALTY_TO_DATA * rows / grid.traces
        if len(grid.orders) > 1:  # slopes are penalised as well as curvatures
            is_slope = grid.counts.sum(axis=1) == 1
            least = np.maximum(least, is_slope * self.noise.min() / MAX_SLOPE_VARIANCE)
        softest = np.maximum(term.lams / MOST_FALL, least).min(initial=rows)
        most = np.minimum(MAX_LAM_PER_ROW * rows, MAX_CONDITION * softest / grid.traces)
        return term.lams, least, most

    def _gcv_at(self, dof: float) -> FloatArray:
        """Return (RSS / rows) / (1 - dof / rows)^2, with at least half a row left over."""
        rows = self.rows
        return np.maximum(self.rss / rows, MIN_NOISE) / max(1 - dof / rows, 0.5 / rows) ** 2
