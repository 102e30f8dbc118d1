"""`mobydic.fit` as a scikit-learn estimator."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mobydic.regression.fit import fit
from mobydic.simplicial.points import column_names


class PWASRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A PWAS function, fitted by `mobydic.fit`, whose options these are.

    Attributes:
        result_: The `mobydic.Fit`.
        function_: Its `PWASFunction`, ready to export.
    """

    def __init__(
        self,
        *,
        grid: Any = None,
        terms: Any = None,
        domain: ArrayLike | None = None,
        order: int | None = None,
        lam: ArrayLike | str | None = None,
        max_weights: int | None = None,
        noise: ArrayLike | None = None,
        folds: Any = None,
        loss: str = "squared",
        l1_ratio: float = 0.0,
        constraints: Any = None,
        solver: Any = None,
        outside: str = "clamp",
    ) -> None:
        self.grid = grid
        self.terms = terms
        self.domain = domain
        self.order = order
        self.lam = lam
        self.max_weights = max_weights
        self.noise = noise
        self.folds = folds
        self.loss = loss
        self.l1_ratio = l1_ratio
        self.constraints = constraints
        self.solver = solver
        self.outside = outside

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the function. Data frames keep their column names."""
        rows, targets = validate_data(self, X, y, multi_output=True, y_numeric=True)
        self.result_ = fit(
            X if column_names(X) else rows,
            y if column_names(y) or isinstance(getattr(y, "name", None), str) else targets,
            weights=sample_weight,
            **self.get_params(deep=False),
        )
        self.function_ = self.result_.function
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the values at X and, if asked, their standard errors too."""
        check_is_fitted(self)
        rows = validate_data(self, X, reset=False)
        values = self.function_(rows)
        return (values, self.result_.standard_errors(rows)) if return_std else values
