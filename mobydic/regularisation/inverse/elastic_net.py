"""Lasso and elastic net on a matrix, by scikit-learn's coordinate descent."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mobydic.arguments import FloatArray, number
from mobydic.errors import ConvergenceError, InputError
from mobydic.progress import working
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
from mobydic.selection.options import checked_folds

FINAL_GAP, ACCEPTED_GAP, TRIAL_GAP = 1e-10, 1e-5, 1e-5  # duality gaps, against |b|^2
MOST_SWEEPS, TRIAL_SWEEPS = 200_000, 2000  # a trial only has to rank its alpha


@dataclass(frozen=True, eq=False, repr=False)
class SparseSolution(LinearModel):
    """What `lasso` and `elastic_net` return. With several right-hand sides, each has an alpha.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> found = mobydic.lasso(np.eye(2), [3.0, 0.5], alpha=0.5, intercept=False)
        >>> found
        <SparseSolution: 1 of 2 entries in use, alpha 0.5>
        >>> found.predict([[2.0, 1.0]])
        array([4.])
    """

    alpha: Any
    l1_ratio: float

    def __repr__(self) -> str:
        used = np.count_nonzero(self.x)
        return f"<SparseSolution: {used} of {self.x.size} entries in use, alpha {self.alpha}>"


@working("Solving")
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

    Args:
        A: A dense or sparse matrix of m rows, or a `LinearOperator`.
        b: A vector, or a column for each right-hand side.
        alpha: The weight of the penalty. If None, cross-validation chooses it.
        l1_ratio: From 0, which is ridge regression, to 1, which is the lasso.
        intercept: Whether to add a constant that is not penalised.
        standardise: Whether the penalty acts on the coefficients that A's columns would have if
            they were scaled to a spread of 1. The result is in the original units.
        weights: One for each row. They are scaled to a mean of 1.
        folds: For choosing alpha: a count, a label for each row, or a list of each fold's rows.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> mobydic.elastic_net(np.eye(2), [3.5, 0.25], alpha=0.5, intercept=False).x
        array([2., 0.])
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
    """Minimise RSS / 2m + alpha |x|_1.

    Args:
        A: A dense or sparse matrix of m rows, or a `LinearOperator`.
        b: A vector, or a column for each right-hand side.
        **options: Those of `elastic_net`, except `l1_ratio`.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> A = np.random.default_rng(0).normal(size=(100, 6))
        >>> found = mobydic.lasso(A, 3 * A[:, 0] - A[:, 4], alpha=0.1)
        >>> np.flatnonzero(found.x).tolist()
        [0, 4]
    """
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
    """Fit one right-hand side, and return scikit-learn's model."""
    from sklearn.exceptions import ConvergenceWarning  # loaded on use
    from sklearn.linear_model import ElasticNet, ElasticNetCV

    if sparse.issparse(matrix):
        matrix = sparse.csc_array(matrix)
        matrix.indices, matrix.indptr = sparse.safely_cast_index_arrays(matrix)
    shared = {"l1_ratio": ratio, "fit_intercept": intercept}
    unequal = weights if np.ptp(weights) else None  # weights cost scikit-learn copies of the matrix
    centred = y - np.average(y, weights=weights) if intercept else y
    with warnings.catch_warnings():
        # The smallest alphas only mark the end of the path, and the answer is checked below.
        warnings.simplefilter("ignore", ConvergenceWarning)
        if alpha is None:
            # scikit-learn's own trials stop at 1e-15, whatever the units. These start from the
            # least alpha that makes x zero.
            largest = np.abs(matrix.T @ (weights * centred)).max() / (ratio * weights.sum())
            trials = (largest or 1.0) * np.geomspace(1, 1e-4, 100)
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
