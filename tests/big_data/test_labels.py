"""Rows and columns are paired by their labels, or refused."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mobydic import IncrementalFit, InputError, fit, identify, plot
from mobydic.matlab import hierarchicalRidgeRegression, ridgeRegression
from mobydic.sklearn import PWASRegressor

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.random((200, 3)), columns=["a", "b", "w"])
FRAME["y"] = np.sin(3 * FRAME.a) + 2 * FRAME.b + RNG.normal(0, 0.1, 200)
FRAME["key"] = np.arange(200) % 7
X, y = FRAME[["a", "b"]], FRAME.y
OPTIONS = {"grid": 3, "domain": [[0, 0], [1, 1]]}
EXPECTED = fit(X.to_numpy(), y.to_numpy(), **OPTIONS).function
INDEXES = [
    FRAME.index,
    pd.date_range("2020-01-01", periods=200),
    pd.Index([f"run {i}" for i in range(200)]),
    pd.MultiIndex.from_product([range(20), range(10)]),
]


def assert_same(function, expected=EXPECTED):
    assert_allclose(function.weights, expected.weights, atol=1e-6)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from(INDEXES))
def test_every_argument_may_come_in_its_own_order(seed, index):
    def mixed(columns, k):
        return FRAME.set_axis(index)[columns].sample(frac=1, random_state=seed + k)

    options = {"lam": "kfold", **OPTIONS}
    arrays = {"weights": FRAME.w.values, "folds": FRAME.key.values, "noise": FRAME.b.values + 1}
    expected = fit(X.values, y.values, test=(X.values, y.values), **arrays, **options)
    series = {"weights": mixed("w", 2), "folds": mixed("key", 3), "noise": mixed("b", 4) + 1}
    test = mixed(["b", "a"], 5), mixed("y", 6)
    found = fit(mixed(["a", "b"], 0), mixed("y", 1), test=test, **series, **options)
    assert_same(found.function, expected.function)
    assert found.test_rmse == pytest.approx(expected.test_rmse)


def test_blocks_and_the_estimator_pair_by_label():
    ordered = X.sort_values("a")
    assert_same(fit([(ordered, y)], **OPTIONS).function)
    assert_same(IncrementalFit(**OPTIONS).partial_fit(ordered, y).result.function)
    unnamed = ordered.set_axis([0, 1], axis=1)
    model = PWASRegressor(**OPTIONS).fit(unnamed, y.rename(None))
    assert_same(model.function_)
    assert model.score(unnamed, y) == pytest.approx(model.score(X.values, y.values))


def test_the_matlab_regressions_pair_by_label():
    def weights(order):
        options = {"lambda": "kfold", "folds": order("key"), "noise": order("w") + 1}
        parts = [order(["a"]), order(["b"])]
        one, info = ridgeRegression(order(["a", "b"]), order("y"), 3, order(["a", "b"]), order("y"))
        terms, _ = hierarchicalRidgeRegression(parts, [order("y"), order("y")], 3, options)
        return np.hstack([info["test_error"], *(f.getWeights().ravel() for f in [one, *terms])])

    shuffled = weights(lambda columns: FRAME[columns].sample(frac=1, random_state=RNG))
    assert_allclose(shuffled, weights(lambda columns: FRAME[columns].to_numpy()), rtol=1e-5)


def test_the_matlab_regressions_pair_a_dask_frame_by_label():
    lazy = dd.from_pandas(X.sort_values("a"), 2, sort=False)
    found, expected = (ridgeRegression(each, y, 3, {"lambda": 1})[0] for each in (lazy, X.values))
    assert_allclose(found.getWeights(), expected.getWeights())


def test_plots_pair_by_label():
    drawn = plot.residuals(EXPECTED, X.sort_values("a"), y).collections[0].get_offsets()
    plt.close("all")
    assert_allclose(np.sort(drawn[:, 1]), np.sort(y - EXPECTED(X.to_numpy())))


def test_sensors_pair_by_label():
    u, z = FRAME.a, (2 * FRAME.a.shift(fill_value=0) + FRAME.a).rename("z")
    sensor = identify(u, None, z.sample(frac=1, random_state=0), structure="linear")
    assert_allclose(sensor.simulate(u)[50:], z[50:], atol=1e-3)
    with pytest.raises(InputError, match="z has no row labelled 0"):
        identify(u[:-1], None, z[1:])


def test_indexes_that_cannot_be_paired():
    with pytest.raises(InputError, match="y has no row labelled 0"):
        fit(X[:-1], y[1:], **OPTIONS)
    twice = FRAME.set_index("key")
    with pytest.raises(InputError, match="is on several rows"):
        fit(twice[["a", "b"]].sort_values("a"), twice.y, **OPTIONS)
    assert_same(fit(twice[["a", "b"]], twice.y, **OPTIONS).function)
    assert_same(fit(X.set_axis(INDEXES[1]), y, **OPTIONS).function)


@pytest.mark.parametrize("labels", [[1, 0], [10, 20], [0.5, "b"], [("p", 1), ("p", 2)]])
def test_column_labels_need_not_be_text(labels):
    frame = X.set_axis(labels, axis=1)
    swapped = frame.iloc[:, ::-1]
    result = fit(frame, y, test=(swapped, y), **OPTIONS)
    assert result.test_rmse == pytest.approx(np.sqrt(np.mean((EXPECTED(X) - y) ** 2)))
    assert_allclose(result.function(swapped), EXPECTED(X))
    assert_allclose(result.function(swapped.iloc[3]), EXPECTED(X)[3])
    assert_same(fit([(frame[:90], y[:90]), (swapped[90:], y[90:])], **OPTIONS).function)


def test_numbered_columns_out_of_order():
    frame = X.set_axis([0, 1], axis=1)
    model = PWASRegressor(**OPTIONS).fit(frame, y)
    for predict in (model.predict, model.function_):
        with pytest.raises(InputError, match=r"in the order \[1, 0\]"):
            predict(frame[[1, 0]])
    assert_allclose(model.fit(frame[[1, 0]], y).predict(frame), EXPECTED(X))
    assert_same(fit(frame[[1, 0]], y, inputs=[0, 1], **OPTIONS).function)


LAZY = dd.from_pandas(FRAME, npartitions=4)
KEYS = dd.from_pandas(pd.DataFrame({"key": range(7), "z": range(7)}), npartitions=3)
SHUFFLES = {
    "merge": lambda: LAZY.merge(KEYS, on="key", broadcast=False),
    "sort": lambda: LAZY.sort_values("key"),
    "shuffle": lambda: LAZY.shuffle("key"),
    "set_index": lambda: LAZY.set_index("key"),
}


def check_shuffled(m):
    for inputs, targets in (
        (m[["a", "b"]].values, m.y.values),
        (m[["a", "b"]], m.y.values),
        (m[["a", "b"]], m.y.compute()),
        (m[["a", "b"]], LAZY.y),
    ):
        with pytest.raises(InputError, match="change their order"):
            fit(inputs, targets, **OPTIONS)
    with pytest.raises(InputError, match="change their order"):
        fit(m[["a", "b"]], m.y, lam="kfold", folds=FRAME.key.values, **OPTIONS)
    whole, kept = m[["a", "b", "y"]].values, m.persist()
    assert_same(fit(m[["a", "b"]], m.y, **OPTIONS).function)
    assert_same(fit(whole[:, :2], whole[:, 2], **OPTIONS).function)
    assert_same(fit(kept[["a", "b"]].values, kept.y.values, **OPTIONS).function)
    both = m.assign(value=EXPECTED(m[["a", "b"]])).compute()
    assert_allclose(both.value, EXPECTED(both[["a", "b"]]))


@pytest.mark.parametrize("shuffled", SHUFFLES.values(), ids=SHUFFLES)
def test_dask_rows_whose_order_is_not_fixed(shuffled):
    check_shuffled(shuffled())


def test_dask_rows_with_labels_in_another_order():
    backwards = LAZY.map_partitions(lambda rows: rows[::-1], clear_divisions=True)
    assert_same(fit(backwards[["a", "b"]], LAZY.y, **OPTIONS).function)
    assert_same(fit(backwards[["a", "b"]], y, **OPTIONS).function)
    assert_same(fit(LAZY[["a", "b"]].reset_index(drop=True), y, **OPTIONS).function)
    with pytest.raises(InputError, match="different labels"):
        fit(LAZY[["a", "b"]], y[::-1], **OPTIONS)
