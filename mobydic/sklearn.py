"""`mobydic.fit` as a scikit-learn estimator."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mobydic.data.categories import holds_labels
from mobydic.data.columns import in_row_order
from mobydic.errors import InputError
from mobydic.regression.fit import fit
from mobydic.regression.incremental import IncrementalFit
from mobydic.regression.result import Fit
from mobydic.regression.spec import states_grid
from mobydic.simplicial import ModelParts, PWASFunction
from mobydic.simplicial.points import column_names, frame_columns, is_dask, is_dask_frame, is_pandas


class _NoGridError(InputError, AttributeError):
    """Tells a user what is missing, and scikit-learn's `hasattr` that the method is not there."""


class _NeedsGrid:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, model: "PWASRegressor | None", owner: type | None = None) -> Any:
        if model is not None and model.base is None and not states_grid(model.grid, model.domain):
            raise _NoGridError(
                "partial_fit needs the grid and domain up front: give grid and domain, or knots "
                "for every input, or an earlier structure, or base"
            )
        return self._method.__get__(model, owner)


class PWASRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A PWAS function as a scikit-learn regressor, for pipelines and cross-validation.

    The options are those of `mobydic.fit`, whose `weights` are `sample_weight` here.
    `forgetting` is that of `mobydic.IncrementalFit`, which serves `partial_fit`.
    """

    def __init__(
        self,
        *,
        grid: Any = None,
        terms: Any = None,
        domain: Any = None,
        interpolation: str | None = None,
        order: int | None = None,
        lam: ArrayLike | str | None = None,
        combinations: bool | None = None,
        max_weights: int | None = None,
        max_bytes: int | None = None,
        dtype: Any = None,
        noise: ArrayLike | None = None,
        folds: Any = None,
        loss: str = "squared",
        l1_ratio: float = 0.0,
        constraints: Any = None,
        solver: Any = None,
        outside: str | None = None,
        base: Any = None,
        max_change: ArrayLike | None = None,
        step: ArrayLike | None = None,
        forgetting: float = 1.0,
    ) -> None:
        self.grid = grid
        self.terms = terms
        self.domain = domain
        self.interpolation = interpolation
        self.order = order
        self.lam = lam
        self.combinations = combinations
        self.max_weights = max_weights
        self.max_bytes = max_bytes
        self.dtype = dtype
        self.noise = noise
        self.folds = folds
        self.loss = loss
        self.l1_ratio = l1_ratio
        self.constraints = constraints
        self.solver = solver
        self.outside = outside
        self.base = base
        self.max_change = max_change
        self.step = step
        self.forgetting = forgetting

    def fit(
        self, X: Any, y: Any, sample_weight: ArrayLike | None = None, groups: Any = None
    ) -> Self:
        """Fit the function. Data frames keep their column names, and Dask's stay where they are.

        `groups` has a label for each row. Rows with the same label share their errors.
        """
        if isinstance(groups, str):
            raise InputError("Here groups must be a label for each row, since all of X are inputs")
        X, y = self._validated(X, y, reset=True)
        options = dict(stated := self.get_params(deep=False))
        if options["forgetting"] == 1:
            del options["forgetting"]
            self._model: Fit | IncrementalFit = fit(
                X, y, weights=sample_weight, groups=groups, **options
            )
        elif groups is not None:
            raise InputError("groups cannot be used with forgetting, which keeps only sums")
        else:
            model = _incremental(options).partial_fit(X, y, sample_weight)
            _ = model.result  # so that an error shows here
            self._model = model
        self._model_options = stated
        return self

    @_NeedsGrid
    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows to those of earlier calls, and of `fit`. It needs `grid` and `domain`."""
        model, options = getattr(self, "_model", None), self.get_params(deep=False)
        X, y = self._validated(X, y, reset=model is None)
        if not isinstance(model, IncrementalFit) or not all(
            _is_same(value, self._model_options[name]) for name, value in options.items()
        ):
            model = _incremental(options, None if model is None else self.result_)
        self._model, self._model_options = model.partial_fit(X, y, sample_weight), options
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the values at X and, if asked, their standard errors too. Dask's stay lazy."""
        result = self.result_
        rows = X if self._is_like_fitted(X) else self._points(X)
        values = result.function(rows)
        return (values, result.standard_errors(rows)) if return_std else values

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Return R squared, with the rows paired by their labels as in `fit`."""
        weights = in_row_order(sample_weight, "sample_weight", X, y)
        return float(super().score(X, in_row_order(y, "y", X), weights))

    @property
    def result_(self) -> Fit:
        """The `mobydic.Fit` of all the rows so far, with its errors and its summary."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)  # which raises scikit-learn's own error
        return self._model if isinstance(self._model, Fit) else self._model.result

    @property
    def function_(self) -> PWASFunction:
        """The fitted function, ready to save or export."""
        return self.result_.function

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        if not self.__sklearn_is_fitted__():
            raise InputError(
                f"The model must be fitted first, and this {type(self).__name__} is not"
            )
        return self.result_.model_parts()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def _validated(self, X: Any, y: Any, *, reset: bool) -> tuple[Any, Any]:
        if is_dask(X) or is_dask(y):
            return self._lazy(X, reset=reset), y
        if _is_plain(X, 2) and _is_plain(y, 1) and len(X) == len(y):
            validate_data(self, X, y, reset=reset, skip_check_array=True)
            return X, y
        numbers = _with_zeros_for_labels(X)
        rows, targets = validate_data(
            self, numbers, y, reset=reset, multi_output=True, y_numeric=True
        )
        is_named = column_names(y) or isinstance(getattr(y, "name", None), str)
        has_labels = column_names(X) or is_pandas(X)
        return X if has_labels else rows, y if is_named or is_pandas(y) else targets

    def _is_like_fitted(self, X: Any) -> bool:
        """Tell whether X is a plain array of the columns of a fit that had no names."""
        is_named = hasattr(self, "feature_names_in_")
        return not is_named and _is_plain(X, 2) and X.shape[1] == self.n_features_in_

    def _points(self, X: Any) -> Any:
        if is_dask(X):
            return self._lazy(X, reset=False)
        if self.function_.input_levels and column_names(X):
            validate_data(self, _with_zeros_for_labels(X), reset=False)
            return X
        names = tuple(getattr(self, "feature_names_in_", ()))
        if names and column_names(X) == names and _is_plain(rows := np.asarray(X), 2):
            return rows
        rows = validate_data(self, X, reset=False)
        return X if is_pandas(X) else rows  # scikit-learn overlooks labels that are not text

    def _lazy(self, X: Any, *, reset: bool) -> Any:
        """Check or record the columns alone, which computes nothing."""
        stand_in = X
        if is_dask(X):
            stand_in = X._meta if is_dask_frame(X) else np.empty((0, *X.shape[1:]))
        validate_data(self, stand_in, "no_validation", reset=reset, skip_check_array=True)
        return X


def _incremental(options: dict[str, Any], start: Fit | None = None) -> IncrementalFit:
    """Pass on the options that are set, so that one which needs all the rows is refused."""
    given = {name: value for name, value in options.items() if value is not None}
    if given.keys() & {"max_bytes", "dtype"}:
        raise InputError("max_bytes and dtype apply to neither partial_fit nor forgetting")
    if given.pop("combinations", False):
        raise InputError("combinations=True applies to neither partial_fit nor forgetting")
    return IncrementalFit(start=start, **given)


def _is_plain(array: Any, ndim: int) -> bool:
    """Tell a finite array of floats, which needs none of scikit-learn's slow checks."""
    is_floats = type(array) is np.ndarray and array.ndim == ndim and array.dtype.kind == "f"
    return bool(is_floats and 0 < np.count_nonzero(np.isfinite(array)) == array.size)


def _with_zeros_for_labels(X: Any) -> Any:
    """Return a data frame that scikit-learn can check: with 0 throughout a column of labels."""
    if not (names := column_names(X)) or not any(map(holds_labels, columns := frame_columns(X))):
        return X
    import pandas as pd

    checked = [np.zeros(len(X)) if holds_labels(own) else np.asarray(own) for own in columns]
    return pd.DataFrame(dict(zip(names, checked, strict=True)))


def _is_same(value: Any, other: Any) -> bool:
    """Pickling keeps the identity of containers, but not that of numbers."""
    return value is other or (np.isscalar(value) and np.isscalar(other) and bool(value == other))
