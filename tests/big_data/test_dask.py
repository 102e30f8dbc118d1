import os
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from mobydic import InputError, OutsideDomainError, fit
from mobydic.data.dask_rows import DaskRows
from mobydic.matlab import hierarchicalRidgeRegression, ridgeRegression
from mobydic.sklearn import PWASRegressor
from tests.big_data.cases import BOX, REREAD, SUMMABLE, assert_same_fit, simulate
from tests.big_data.test_labels import SHUFFLES, check_shuffled

X, Y, W = simulate(3000)
y = Y[:, 0]
FRAME = pd.DataFrame(np.column_stack([X, y, W]), columns=[*"abc", "out", "w"])
dX, dY, dW = da.from_array(X, (700, 2)), da.from_array(Y, (450, 1)), da.from_array(W, 1100)
dy = dY[:, 0]


def never(*arguments, **options):
    raise AssertionError("Nothing should be computed")


@pytest.mark.parametrize(
    "options", [*SUMMABLE.values(), *REREAD.values()], ids=[*SUMMABLE, *REREAD]
)
def test_chunks_that_all_differ_give_the_local_result(options):
    expected = fit(X, Y, weights=W, grid=4, **options)
    assert_same_fit(fit(dX, dY, weights=dW, grid=4, **options), expected)


def test_the_search_and_lazy_test_rows():
    assert_same_fit(fit(dX, dy, max_weights=60), fit(X, y, max_weights=60))
    found = fit(X[:500], dy[:500], grid=5, lam="test", test=(dX[500:], y[500:]))
    expected = fit(X[:500], y[:500], grid=5, lam="test", test=(X[500:], y[500:]))
    assert_same_fit(found, expected)
    assert found.test_rmse == pytest.approx(expected.test_rmse)


def test_unknown_and_empty_chunks():
    keep = W > 0
    mask = da.from_array(keep, 700)
    found = fit(da.from_array(X, (700, 3))[mask], dy[mask], grid=4)
    assert_same_fit(found, fit(X[keep], y[keep], grid=4))


def test_data_frames_keep_their_names():
    frame = dd.from_pandas(FRAME, npartitions=5)
    frame, local = frame[frame.w > 0], FRAME[FRAME.w > 0]
    expected = fit(local[[*"abc"]], local.out, weights=local.w, grid=4)
    other = dd.from_pandas(local.out, npartitions=3)
    for found in (
        fit(frame[[*"abc"]], frame.out, weights=frame.w, grid=4),
        fit(frame, "out", weights="w", grid={"a": 4, "b": 4, "c": 4}),
        fit(frame[[*"abc"]], other, weights=local.w, grid=4),
        fit(frame[[*"abc"]], other.repartition(npartitions=5), weights=frame.w.values, grid=4),
    ):
        assert_same_fit(found, expected)
        assert found.function.input_names == ("a", "b", "c")
        assert found.function.output_names == ("out",)


def test_errors_name_the_row_among_all():
    bad = X.copy()
    bad[2345, 2] = np.inf
    with pytest.raises(InputError, match="X has inf in row 2345, column 2"):
        fit(da.from_array(bad, 500), dy, grid=2)
    with pytest.raises(InputError, match="X has inf in row 2346, column 3"):
        ridgeRegression(da.from_array(bad, 500), dy, 2)
    with pytest.raises(InputError, match="X has 3000 rows but y has 2999"):
        fit(dX, dy[1:], grid=2)
    with dask.config.set(scheduler=never), pytest.raises(InputError, match="Column 'day' of X"):
        fit(dd.from_pandas(FRAME.assign(day="Monday"), npartitions=2), "out", grid=2)


def assert_same_tables(found, expected, tolerance=1e-10):
    for own, theirs in zip(np.ravel(found[0]), np.ravel(expected[0]), strict=True):
        assert own.getWeights().shape == theirs.getWeights().shape
        assert_allclose(own.getWeights(), theirs.getWeights(), rtol=0, atol=tolerance)
    for name in ("wnorm", "residual", "lambda", "test_error"):
        assert (found[1][name] or 0) == pytest.approx(expected[1][name] or 0, rel=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"order": 1, "lambda": 0.1}, {"constraints": {"type": "bounds", "lbound": 1}}]
)
def test_the_matlab_regressions(options):
    def both(X, y):
        parts, tests = [X[:2000, :2], X[:2000, 2:]], [X[2000:, :2], X[2000:, 2:]]
        yield ridgeRegression(X, y[:, None], 4, options)
        yield ridgeRegression(X, y[None, :], {"np": 3, **options})
        yield hierarchicalRidgeRegression(parts, [y[:2000]] * 2, 4, tests, y[2000:], options)

    for found, expected in zip(both(dX, dy), both(X, y), strict=True):
        # The sums agree to rounding, but a quadratic program is solved to its own tolerance.
        assert_same_tables(found, expected, 1e-8 if "constraints" in options else 1e-10)


def test_the_matlab_regressions_take_data_frames():
    frame = dd.from_pandas(FRAME, npartitions=3)
    for target in ("out", ["out"]):
        found = ridgeRegression(frame[[*"abc"]], frame[target], 3)
        assert_same_tables(found, ridgeRegression(X, FRAME[target], 3))
    with pytest.raises(InputError, match="Y must be one"):
        ridgeRegression(dX, dY, 3)


@pytest.mark.parametrize("targets", [y, Y])
def test_prediction_is_lazy(targets):
    result = fit(FRAME[[*"abc"]], targets, grid=3)
    frame = dd.from_pandas(FRAME[["out", "c", "a", "b"]], npartitions=4)
    function = result.function
    for method in (function, function.gradient, result.standard_errors, result.coverage):
        for points in (dX, frame):
            with dask.config.set(scheduler=never):
                values = method(points)
            assert values.shape[1:] == method(X).shape[1:]
            assert_allclose(values.compute(), method(X), atol=1e-14)
    mesh = X.reshape(30, 100, 3)
    assert_array_equal(function(da.from_array(mesh, (7, 40, 2))).compute(), function(mesh))
    with pytest.raises(InputError, match="3 columns"):
        function(dY)


def test_lazy_values_of_one_input_and_of_matlab_tables():
    curve = fit(X[:, 0], y, grid=5, outside="raise").function
    assert_array_equal(curve(dX[:, 0]).compute(), curve(X[:, 0]))
    with pytest.raises(OutsideDomainError, match="row 3000"):
        curve(da.concatenate([dX[:, 0], dX[:, 0] + 2])[:3001]).compute()
    first, second = ridgeRegression(X, y, 3)[0], ridgeRegression(X, y, {"np": 3})[0]
    assert_array_equal(first.eval(dX).compute(), first.eval(X))
    assert_array_equal(second.eval(dX.T, 1).compute(), second.eval(X.T, 1))


def test_series_nullable_columns_and_lazy_blocks():
    frame = dd.from_pandas(FRAME.astype("Float64"), npartitions=3)
    for inputs in ("a", ["a", "b"]):
        found, expected = fit(frame[inputs], frame.out, grid=4), fit(FRAME[inputs], y, grid=4)
        assert_same_fit(found, expected)
        assert_allclose(found.function(frame[inputs]).compute(), expected.function(FRAME[inputs]))
    assert fit([(dX, dy)], grid=2).function.output_names is None
    with pytest.raises(InputError, match="y has no rows"):
        fit(frame[frame.a > 2], "out", grid=2)


def test_estimated_traces_agree_too(monkeypatch):
    monkeypatch.setattr("mobydic.solvers.cost.EXACT_TRACE_BUDGET", 0)
    found = fit(dX, dy, weights=dW, grid=6)
    assert found.dof_is_estimated
    assert_same_fit(found, fit(X, y, weights=W, grid=6))


def test_the_estimator():
    frame, local = dd.from_pandas(FRAME, npartitions=4), FRAME[[*"abc"]]
    expected = PWASRegressor(grid=4, domain=BOX).fit(local, y, W)
    for method in ("fit", "partial_fit"):
        model = PWASRegressor(grid=4, domain=BOX)
        getattr(model, method)(frame[[*"abc"]], frame.out, frame.w)
        assert list(model.feature_names_in_) == [*"abc"]
        predicted = frame.assign(predicted=model.predict(frame[[*"abc"]])).compute().predicted
        assert_allclose(predicted, expected.predict(local), atol=1e-10)
    assert PWASRegressor(grid=4).fit(dX, dy).score(dX, dy) > 0.95


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


def test_only_sums_travel_even_after_a_shuffle(client, monkeypatch):
    expected = fit(FRAME, "out", weights="w", grid=4)
    frame = dd.from_pandas(FRAME.assign(key=np.arange(3000) % 7), npartitions=6).shuffle("key")
    monkeypatch.setattr(DaskRows, "_pieces", never)
    monkeypatch.setattr(DaskRows, "read", never)
    assert_same_fit(fit(frame[[*"abc"]], frame.out, weights=frame.w, grid=4), expected)
    assert_same_tables(ridgeRegression(dX, dy, 4), ridgeRegression(X, y, 4))


@pytest.mark.exhaustive
def test_a_worker_may_be_lost_midway(client, tmp_path):
    test_process, marker = os.getpid(), tmp_path / "stopped"

    def fragile(block, block_id=None):
        time.sleep(0.01)
        if block_id == (17, 0) and os.getpid() != test_process and not marker.exists():
            marker.write_text(str(os.getpid()))
            os._exit(1)
        return block

    rows = da.from_array(X, (100, 3)).map_blocks(fragile, meta=X[:0])
    before = set(client.run(os.getpid).values())
    found = fit(rows, dY, weights=dW, grid=4, domain=BOX)
    assert int(marker.read_text()) in before
    assert_same_fit(found, fit(X, Y, weights=W, grid=4, domain=BOX))


@pytest.mark.exhaustive
def test_shuffles_between_workers_are_not_paired_by_position(client):
    check_shuffled(SHUFFLES["merge"]())
    rechunked = dX.rechunk((1000, 3), method="p2p")
    assert_same_fit(fit(rechunked, dy, grid=4), fit(X, y, grid=4))
