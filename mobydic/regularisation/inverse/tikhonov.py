"""`mobydic.tikhonov`: regularised least squares for any linear problem."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.arguments import FloatArray, number, one_of
from mobydic.errors import InputError
from mobydic.progress import working
from mobydic.regularisation.inverse.matrices import (
    Matrix,
    checked_columns,
    checked_matrix,
    column_scales,
    with_ones,
)
from mobydic.regularisation.inverse.methods import METHODS, TikhonovSpec, solve_system
from mobydic.regularisation.inverse.regulariser import Regulariser
from mobydic.regularisation.inverse.solution import TikhonovSolution
from mobydic.regularisation.inverse.system import System, Weighting, checked_weights
from mobydic.selection.options import (
    Noise,
    Split,
    checked_folds,
    checked_lam,
    checked_noise,
    require_needs,
)


@working("Solving")
def tikhonov(
    A: Any,
    b: ArrayLike,
    *,
    lam: ArrayLike | str | None = "stable",
    L: Any = None,
    x0: ArrayLike | None = None,
    noise: Any = None,
    weights: ArrayLike | None = None,
    test: tuple[Any, ArrayLike] | None = None,
    folds: Any = None,
    repeats: ArrayLike | bool | None = None,
    intercept: bool = False,
    standardise: bool = False,
    null_space: ArrayLike | None = None,
    method: str = "auto",
    tolerance: float | None = None,
) -> TikhonovSolution:
    """Minimise |A x - b|_W^2 + lam |L (x - x0)|^2. Lambda is not squared.

    Args:
        A: A dense or sparse matrix, or a `LinearOperator`.
        b: A vector, or a column for each right-hand side.
        lam: A number, one for each right-hand side, or a rule: "stable", "auto", "gcv",
            "local", "loo", "test", "kfold", "aic", "bic", "reml", "lcurve", or with `noise` also
            "upre", "discrepancy" or "chi2". "stable" is GCV with a price on the noise that
            reaches x.
        L: A matrix of any rank and height, or the order of a difference. None is the identity.
        x0: The solution that the penalty pulls towards.
        noise: The errors' standard deviation in a row of weight 1, as a number or one for each
            right-hand side. One for each row, or a covariance matrix, also sets W.
        weights: The diagonal of W.
        test: Held-out rows `(A, b)`, for `lam="test"` and for the result's `test_rmse`.
        folds: For "kfold": a count, a label for each row, or a list of each fold's rows.
        repeats: Repeated measurements of b, a column each. They give `noise` if that is None, or
            one for each row if it is "rows", and "chi2" takes its non-central form. True says
            that b holds the measurements, and solves for their mean.
        intercept: Whether to add a constant that is not penalised.
        standardise: Whether L acts on the coefficients that A's columns would have if they were
            scaled to a spread of 1. The result is in the original units.
        null_space: Columns that span L's null space, to spare a large problem the search for it.
        method: "svd", "cholesky" (sparse) or "hybrid" (LSQR, from products alone).
        tolerance: Hybrid LSQR's bound on the relative error of L (x - x0). None is 1e-3 where a
            rule chooses lam, and 1e-8 otherwise.

    Returns:
        The solution `x`, with the `lam` that was used and figures of the fit.

    Example:
        Recover a smooth signal from its simulated running sum, with noise.

        >>> import numpy as np
        >>> import mobydic
        >>> x = np.sin(np.linspace(0, 3, 50))
        >>> A = np.tri(50)
        >>> b = A @ x + 0.2 * np.random.default_rng(0).normal(size=50)
        >>> found = mobydic.tikhonov(A, b, L=2)
        >>> bool(np.abs(found.x - x).max() < 0.15)
        True
        >>> bool(np.abs(np.linalg.solve(A, b) - x).max() < 0.15)  # without a penalty
        False
    """
    one_of(method, METHODS, "method")
    if tolerance is not None and not 0 < number(tolerance, "tolerance") < 1:
        raise InputError(f"tolerance must lie between 0 and 1, not {tolerance}")
    matrix = checked_matrix(A, "A")
    rows, size = matrix.shape
    targets, several = checked_columns(b, "b", rows), np.ndim(b) == 2
    # With repeats=True, b's columns are the measurements, and their mean is the one output.
    averaged = isinstance(repeats, bool | np.bool_) and bool(repeats)
    if isinstance(repeats, bool | np.bool_):
        repeats = targets if averaged else None
    outputs = 1 if averaged else targets.shape[1]
    weighting, known = _weighting(noise, repeats, weights, rows, outputs)
    stated_noise = noise if weighting.root is not None else known.by_row
    if averaged and known.level is not None and known.mean is not None:
        known = Noise(known.level / np.sqrt(targets.shape[1]))
        targets, several = targets.mean(axis=1, keepdims=True), False
    lams_or_rule = checked_lam("stable" if lam is None else lam, outputs)
    require_needs(
        lams_or_rule, noise=known.level is not None, test=test is not None, folds=folds is not None
    )

    start, regulariser = _start(x0, size, outputs), Regulariser.of(L, null_space, size)
    if standardise:
        regulariser = regulariser.on_scaled(column_scales(matrix, weighting.weights, intercept))

    def about_start(matrix: Matrix, values: FloatArray) -> tuple[Matrix, FloatArray]:
        """Return rows and targets for the unknowns x - x0, and the intercept if there is one."""
        shifted = values if x0 is None else values - matrix @ start
        return with_ones(matrix) if intercept else matrix, shifted

    whitened, offsets = map(weighting.whiten, about_start(matrix, targets))
    system = System(whitened, offsets, regulariser.with_intercept() if intercept else regulariser)
    held_out = None if test is None else about_start(*_test_rows(test, size, outputs))
    splits = []
    if isinstance(lams_or_rule, str) and lams_or_rule == "kfold":
        splits = _splits(folds, weighting)
    mean = None if known.mean is None else weighting.whiten(about_start(matrix, known.mean)[1])
    spec = TikhonovSpec(lams_or_rule, known.variance, held_out, splits, mean, tolerance)
    outcome = solve_system(system, spec, method)
    outcome.selection.warn()
    x, constant = start + outcome.steps[:size], outcome.steps[size:].sum(axis=0)
    return TikhonovSolution(
        x if several else x[:, 0],
        constant if several else float(constant[0]),
        system,
        weighting,
        outcome,
        known.level,
        stated_noise,
        held_out,
    )


def _weighting(
    noise: Any, repeats: Any, weights: Any, rows: int, outputs: int
) -> tuple[Weighting, Noise]:
    """Return W, from the weights and from noise that differs by row, and the noise level."""
    given = checked_weights(weights, rows)
    shape = getattr(noise, "shape", None) or np.shape(np.asarray(noise, object))
    if rows > 1 and tuple(shape) == (rows, rows):
        if weights is not None:
            raise InputError("A covariance as noise sets W, so weights cannot be given too")
        return Weighting.of_covariance(noise, rows), checked_noise(1.0, repeats, rows, outputs)
    known = checked_noise(noise, repeats, rows, outputs, given)
    return Weighting(given if known.by_row is None else given / known.by_row**2), known


def _start(x0: Any, size: int, outputs: int) -> FloatArray:
    if x0 is None or np.isscalar(x0):
        return np.full((size, outputs), number(x0 or 0.0, "x0"))
    start = checked_columns(x0, "x0", size)
    if start.shape[1] not in (1, outputs):
        raise InputError(f"x0 has {start.shape[1]} columns but b has {outputs}")
    return np.broadcast_to(start, (size, outputs))


def _test_rows(test: Any, size: int, outputs: int) -> tuple[Matrix, FloatArray]:
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test must be a pair: the test rows' A and b")
    matrix = checked_matrix(test[0], "The test A")
    targets = checked_columns(test[1], "The test b", matrix.shape[0])
    if (matrix.shape[1], targets.shape[1]) != (size, outputs):
        raise InputError(f"The test A and b must have {size} and {outputs} columns, like A and b")
    return matrix, targets


def _splits(folds: Any, weighting: Weighting) -> list[Split]:
    """Number the rows as the system does, which has none of zero weight."""
    used = weighting.weights > 0
    place = np.cumsum(used) - 1
    return [Split(place[s.held], place[s.training(used)]) for s in checked_folds(folds, used)]
