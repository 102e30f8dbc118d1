import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import mobydic
from mobydic.sklearn import PWASRegressor
from tests.oracles import smooth_data


@parametrize_with_checks([PWASRegressor()])
def test_the_estimator_checks(estimator, check):
    check(estimator)


def test_it_keeps_to_max_bytes(rng, tmp_path):
    X, y = smooth_data(rng, 200, 2)
    estimator = PWASRegressor(max_bytes=100, dtype="int16").fit(X, y)
    assert mobydic.export_c(estimator, tmp_path, dtype="int16").bytes <= 100
    with pytest.raises(mobydic.InputError, match="max_bytes"):
        estimator.set_params(grid=[[0, 1], [0, 1]]).partial_fit(X, y)


def test_it_is_fit_with_names_and_constraints(rng):
    X, y = smooth_data(rng, 200, 2)
    X, options = pd.DataFrame(X, columns=["a", "b"]), {"constraints": [mobydic.Monotone("a")]}
    estimator, direct = PWASRegressor(**options).fit(X, y), mobydic.fit(X, y, **options)
    values, errors = pickle.loads(pickle.dumps(estimator)).predict(X, return_std=True)
    assert_array_equal(values, direct.function(X))
    assert_allclose(errors, direct.standard_errors(X))


def test_a_parallel_grid_search_over_a_pipeline(rng):
    pipeline = make_pipeline(StandardScaler(), PWASRegressor())
    search = GridSearchCV(
        pipeline, {"pwasregressor__grid": [1, 8]}, n_jobs=2, cv=3, error_score="raise"
    )
    assert search.fit(*smooth_data(rng, 300, 2)).best_params_ == {"pwasregressor__grid": 8}


def test_predict_checks_points_that_only_look_valid(rng):
    X = pd.DataFrame(rng.random((50, 2)), columns=["a", "b"])
    named, plain = (PWASRegressor(grid=2).fit(rows, X.a * X.b) for rows in (X, X.to_numpy()))
    assert_allclose(named.predict(X), plain.predict(X.to_numpy()))
    for points in (np.full((1, 2), np.inf), np.ones((1, 3)), np.ones(2), np.ones((0, 2))):
        with pytest.raises(ValueError, match=r"infinity|features|2D|0 sample"):
            plain.predict(points)
    with pytest.raises(ValueError, match="order"):
        named.predict(X[["b", "a"]])
    with pytest.warns(UserWarning, match="feature names"):
        named.predict(X.to_numpy())
