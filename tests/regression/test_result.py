import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag

from benchmarks import baseline
from mobydic import InputError, Monotone, fit, progress
from tests import oracles
from tests.oracles import smooth_data


@pytest.mark.parametrize(("grid", "terms"), [([30, 3, 1], None), (4, [(0, 1), (2,)])])
def test_standard_errors_match_the_dense_formula(rng, grid, terms):
    (X, y), weights = smooth_data(rng, 60, 3), rng.uniform(0.5, 2, 60)
    result = fit(X, y, grid=grid, terms=terms, lam=1e-4, weights=weights)
    parts, fresh = result.function.basis.terms, rng.uniform(*result.function.domain, (200, 3))
    G, queries = (
        np.hstack([baseline.basis(g.knots, rows[:, list(at)]).toarray() for g, at in parts])
        for rows in (X, fresh)
    )
    L = block_diag(*(oracles.roughness_rows(g.knots, 2) for g, _ in parts))
    inverse = np.linalg.pinv((G.T * weights) @ G + 1e-4 * weights.sum() * L.T @ L, rcond=1e-12)
    noise = weights @ (result.function(X) - y) ** 2 / (60 - result.dof)
    expected = np.sqrt(noise * np.sum(queries @ inverse * queries, axis=1))
    excess = result.standard_errors(fresh) / expected - 1
    # Cells that hold no row add the error of interpolating across them.
    assert np.median(np.abs(excess)) < 1e-6
    assert -1e-6 < excess.min() <= excess.max() < 0.01
    assert np.isnan(result.standard_errors([[2, 0.5, 0.5], [np.nan, 0.5, 0.5]])).all()


def test_the_bands_cover_the_truth(rng):
    covered = []
    for inputs in (1, 1, 1, 2, 2, 3) * 3:
        X, truth = smooth_data(rng, 600, inputs, noise=0)
        result = fit(X, truth + 0.2 * rng.normal(size=600))
        covered.append(np.abs(result.function(X) - truth) < 1.96 * result.standard_errors(X))
    assert 0.90 <= np.mean(covered) <= 0.98


def test_the_cross_validated_error_is_that_of_refitting(rng):
    (X, y), weights = smooth_data(rng, 40, 2), rng.uniform(0.5, 2, 40)
    options = {"grid": 5, "domain": [[0, 0], [1, 1]]}
    errors = []
    for others in weights * (1 - np.eye(40)):
        refit = fit(X, y, lam=1e-4 * weights.sum() / others.sum(), weights=others, **options)
        errors.append((refit.function(X) - y)[others == 0][0])
    result = fit(X, y, lam=1e-4, weights=weights, **options)
    assert_allclose(result.cv_rmse**2, np.average(np.square(errors), weights=weights))


def test_shares_are_covariances_with_the_whole(rng):
    X, y = smooth_data(rng, 300, 3)
    result = fit(X, y + 1e6, grid=5, terms=[(0, 2), (1,), (2,)])
    whole = result.function(X)
    expected = [np.cov(term(X), whole)[0, 1] / whole.var(ddof=1) for term in result.function.terms]
    assert_allclose(result.shares, expected, atol=1e-8)


def test_coverage_finds_the_hole():
    result = fit([0, 0.5, 1, 5, 6], [0, 1, 0, 1, 0], grid=6)
    assert_allclose(result.support, [1.5, 1.5, 0, 0, 0, 1, 1])
    assert_array_equal(result.supported, [1, 1, 0, 0, 0, 1, 1])
    assert_allclose(result.coverage([0.3, 1.25, 3, 7]), [1, 0.75, 0, 0])


@pytest.fixture
def frame(rng):
    X, y = smooth_data(rng, 200, 2)
    return pd.DataFrame({"speed": X[:, 0], "gear": 3, "load": X[:, 1], "torque": y, "heat": -y})


def test_names_reach_terms_constraints_and_the_summary(frame):
    X = frame[["speed", "gear", "load"]]
    result = fit(
        X, frame["torque"], terms=[("load", "speed"), "gear"], constraints=Monotone("load")
    )
    assert result.terms == [(2, 0)]
    assert (result.function.input_names, result.function.output_names) == (tuple(X), ("torque",))
    summary = str(result)
    for text in ("torque", "load, speed", "Monotone('load'", "gear", "cross-validated", "lambda"):
        assert text in summary


def test_frames_are_read_by_name_not_by_position(frame):
    X, Y = frame[["speed", "load"]], frame[["torque", "heat"]]
    backwards = frame.iloc[:, ::-1]
    result = fit(X, Y, grid=5, test=(backwards, backwards))
    assert_array_equal(result.function(backwards), result.function(X.to_numpy()))
    assert_allclose(result.test_rmse, result.rmse)
    assert_allclose(fit(backwards, Y, grid=result).function.weights, result.function.weights)
    with pytest.raises(InputError, match="no column 'load'"):
        result.function(frame[["speed", "gear"]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"load": [f"{k} Nm" for k in range(200)]}, "Column 'load' of X"),
        ({"load": pd.Timestamp("2020-01-01")}, "Column 'load' of X"),
        ({"load": pd.array([1, None] * 100, dtype="Int64")}, "row 1, column 'load'"),
    ],
)
def test_bad_columns_are_named(frame, change, message):
    with pytest.raises(InputError, match=message):
        fit(frame[["speed", "load"]].assign(**change), frame["torque"])


def test_a_result_survives_pickling(rng):
    X, y = smooth_data(rng, 200, 2)
    result = fit(X, y)
    before = result.standard_errors(X), str(result)
    copy = pickle.loads(pickle.dumps(result))
    assert_array_equal(copy.standard_errors(X), before[0])
    assert str(copy) == before[1]


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("grid", [None, 5])
def test_progress_shows_only_on_a_terminal(rng, monkeypatch, terminal, grid):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "DELAY", 0)
    fit(*smooth_data(rng, 100, 2), grid=grid)
    assert ("Choosing" in stream.getvalue()) == terminal
    assert terminal or not stream.getvalue()


def test_a_row_and_a_domain_are_read_by_name(frame):
    domain = pd.DataFrame({"load": [0, 9], "speed": [0, 1]})
    function = fit(frame[["speed", "load"]], frame["torque"], grid=2, domain=domain).function
    assert_array_equal(function.domain, [[0, 0], [1, 9]])
    assert function(frame.iloc[3, ::-1]) == function(frame)[3]
    assert function(pd.Series([0.1, 0.7])) == function([0.1, 0.7])


@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_coverage_of_a_fine_automatic_table_tells_a_hole_from_an_empty_cell(rng, noise):
    points = rng.random((1000, 2))
    points = points[np.hypot(*(points - 0.5).T) > 0.3]
    X, fresh = points[:150], points[150:]
    result = fit(X, np.sin(6 * X[:, 0] * X[:, 1]) + noise * rng.normal(size=150))
    assert result.function.size > 3 * result.rows
    assert (result.coverage(X) == 1).all()
    assert result.coverage(fresh).mean() > 0.95
    assert result.coverage([0.5, 0.5]) == 0
