"""How far a fit can be trusted: standard errors, and the leave-one-out error."""

from typing import Any

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.regression.regress import Regression
from mobydic.regression.rows.source import Source
from mobydic.regularisation.leverages import Leverages
from mobydic.simplicial import Basis

KEPT_ROWS = 4096


class Uncertainty:
    """Figures that need the inverse of H + lam Q, which is found when first asked for."""

    def __init__(self, regression: Regression, basis: Basis, samples: Source) -> None:
        self._regression, self._basis = regression, basis
        self._leverages: dict[float, Leverages] = {}
        self._rows = samples.at_hand(KEPT_ROWS)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_leverages": {}}  # far larger than the rest, and can be found again

    def noise(self) -> FloatArray:
        """Return each output's noise variance for a row of weight 1, or NaN if no row is spare."""
        if self._regression.variance is not None:
            return self._regression.variance
        spare = self._spare_rows()
        return np.asarray(self._regression.rss / np.where(spare > 1e-6, spare, np.nan))

    def standard_errors(self, rows: sparse.csr_array) -> FloatArray:
        """Return the Bayesian standard errors at rows of the basis matrix, a column an output."""
        found = self._regression
        if found.is_sparse:
            raise InputError("Standard errors need a squared penalty, but this fit has l1_ratio")
        return np.sqrt(np.maximum(self._forms(rows), 0.0) * self.noise() * found.inflation)

    def cross_validated(self) -> FloatArray:
        """Return each output's leave-one-out mean squared error, or GCV's estimate of it.

        With many rows, those kept tell by how much leaving a row out raises its error.
        """
        found, rows = self._regression, self._rows
        equations = found.problem.equations
        training = found.rss / equations.total_weight
        if found.is_held or found.problem.probes is not None or rows is None or not len(rows.X):
            return np.asarray(
                training * (equations.rows / np.maximum(self._spare_rows(), 1e-9)) ** 2
            )
        X, y, weights = rows
        basis, weights = self._basis.matrix(X), np.ones(len(X)) if weights is None else weights
        squares = weights[:, None] * (y - basis @ found.weights) ** 2
        kept = 1 - weights[:, None] * self._forms(basis)
        left_out = squares / np.maximum(kept, 1e-9) ** 2
        inflation = (left_out.sum(axis=0) + 1e-300) / (squares.sum(axis=0) + 1e-300)
        return np.where(self._spare_rows() > 1e-6, training * inflation, np.nan)

    def _spare_rows(self) -> FloatArray:
        found = self._regression
        return found.problem.equations.rows - np.array([freedom.dof for freedom in found.freedom])

    def _forms(self, rows: sparse.csr_array) -> FloatArray:
        lams = self._regression.lam.tolist()
        forms = {}
        for lam in dict.fromkeys(lams):
            if lam not in self._leverages:  # only the last is kept: each can be large
                self._leverages = {lam: Leverages(self._regression.problem.pencil, lam)}
            forms[lam] = self._leverages[lam](rows)
        return np.column_stack([forms[lam] for lam in lams])
