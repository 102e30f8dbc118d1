"""Lasso and elastic net on a matrix, by scikit-learn's coordinate descent."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mobydic.arguments import FloatArray, number
from mobydic.errors import ConvergenceError, InputError
from mobydic.regularisation.folds import checked_folds
from mobydic.regularisation.inverse.matrices import (
    Matrix,
    as_dense,
    checked_columns,
    checked_matrix,
    column_scales,
)
from mobydic.regularisation.inverse.solution import LinearModel
from mobydic.regularisation.inverse.system import checked_weights
from mobydic.regularisation.inverse.tikhonov import tikhonov

FINAL_GAP, ACCEPTED_GAP, TRIAL_GAP = 1e-10, 1e-5, 1e-5  # duality gaps, against |b|^2
MOST_SWEEPS, TRIAL_SWEEPS = 200_000, 2000


@dataclass(frozen=True, eq=False, repr=False)
class SparseSolution(LinearModel):
    """What `lasso` and `elastic_net` return. With several right-hand sides, each has an alpha."""

    alpha: Any
    l1_ratio: float

    def __repr__(self) -> str:
        used = np.count_nonzero(self.x)
        return f"<SparseSolution: {used} of {self.x.size} entries in use, alpha {self.alpha}>"


def elastic_net(
    A: Any,
    b: ArrayLike,
    *,
    alpha: float | None = None,
    l1_ratio: float = 0.5,
    intercept: bool = True,
    standardise: bool = False,
    weights: ArrayLike | None = None,
    folds: Any = None,
) -> SparseSolution:
    """Minimise RSS / 2m + alpha (l1_ratio |x|_1 + (1 - l1_ratio) |x|^2 / 2).

    Without `alpha`, cross-validation over `folds` chooses it. The other options are those of
    `tikhonov`, and the weights are scaled to a mean of 1.
    """
    matrix = checked_matrix(A, "A")
    matrix = matrix if sparse.issparse(matrix) else as_dense(matrix)
    targets = checked_columns(b, "b", matrix.shape[0])
    shares = checked_weights(weights, len(targets))
    if (ratio := number(l1_ratio, "l1_ratio", least=0)) > 1:
        raise InputError(f"l1_ratio must be at most 1, not {ratio:g}")
    strength = None if alpha is None else number(alpha, "alpha", least=0)
    if strength is not None and folds is not None:
        raise InputError("folds is only for choosing alpha, which is given")
    if ratio == 0 or strength == 0:  # no L1 part, where coordinate descent cannot tell when to stop
        lam = "kfold" if strength is None else strength * shares.sum()
        options: dict[str, Any] = {"intercept": intercept, "standardise": standardise}
        ridge = tikhonov(matrix, b, lam=lam, weights=shares, folds=folds, **options)
        return SparseSolution(ridge.x, ridge.intercept, ridge.lam / shares.sum(), ratio)

    scales = column_scales(matrix, shares, intercept) if standardise else np.ones(matrix.shape[1])
    scaled, used = matrix * (1 / scales) if standardise else matrix, shares > 0
    splits = [] if strength else [(s.training(used), s.held) for s in checked_folds(folds, used)]
    models = [_descend(scaled, y, shares, strength, ratio, intercept, splits) for y in targets.T]
    x = np.column_stack([model.coef_ / scales for model in models])
    constants, alphas = np.array([(model.intercept_, model.alpha) for model in models]).T
    if np.ndim(b) == 2:
        return SparseSolution(x, constants, alphas, ratio)
    return SparseSolution(x[:, 0], float(constants[0]), float(alphas[0]), ratio)


def lasso(A: Any, b: ArrayLike, **options: Any) -> SparseSolution:
    """Minimise RSS / 2m + alpha |x|_1, with the options of `elastic_net`."""
    return elastic_net(A, b, l1_ratio=1.0, **options)


def _descend(
    matrix: Matrix,
    y: FloatArray,
    weights: FloatArray,
    alpha: float | None,
    ratio: float,
    intercept: bool,
    splits: list[Any],
) -> Any:
    from sklearn.exceptions import ConvergenceWarning  # loaded on use
    from sklearn.linear_model import ElasticNet, ElasticNetCV

    if sparse.issparse(matrix):
        matrix = sparse.csc_array(matrix)
        matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
    shared = {"l1_ratio": ratio, "fit_intercept": intercept}
    unequal = weights if np.ptp(weights) else None  # weights cost scikit-learn copies of the matrix
    centred = y - intercept * np.average(y, weights=weights)
    with warnings.catch_warnings():
        # The faintest trials only mark the end of the path, and the answer is checked below.
        warnings.simplefilter("ignore", ConvergenceWarning)
        if alpha is None:
            # scikit-learn's own trials stop at 1e-15, whatever the units.
            emptying = np.abs(matrix.T @ (weights * centred)).max() / (ratio * weights.sum())
            trials = (emptying or 1.0) * np.geomspace(1, 1e-4, 100)
            search = ElasticNetCV(
                alphas=trials, cv=splits, tol=TRIAL_GAP, max_iter=TRIAL_SWEEPS, **shared
            )
            alpha = search.fit(matrix, y, sample_weight=unequal).alpha_
        model = ElasticNet(alpha, tol=FINAL_GAP, max_iter=MOST_SWEEPS, **shared)
        model.fit(matrix, y, sample_weight=unequal)
    allowed = ACCEPTED_GAP * np.average(centred**2, weights=weights)
    if model.n_iter_ >= MOST_SWEEPS and model.dual_gap_ > allowed:
        raise ConvergenceError(
            "Coordinate descent did not converge. Try standardise=True, or a larger alpha"
        )
    return model
