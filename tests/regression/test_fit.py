import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

from benchmarks import baseline
from mobydic import InputError, OutsideDomainError, TooLargeError, fit
from tests import oracles
from tests.oracles import points_in, random_knots, seeds, smooth_data


def dense(result, X, order):
    terms = result.function.basis.terms
    G = np.hstack([baseline.basis(g.knots, X[:, list(c)]).toarray() for g, c in terms])
    return G, block_diag(*(oracles.roughness_rows(g.knots, order) for g, _ in terms))


@given(seeds, st.integers(0, 2), st.sampled_from([None, [(0, 1), (2,)], [(0, 1), (1, 2), (1,)]]))
def test_the_fit_is_the_dense_minimiser(seed, order, terms):
    rng = np.random.default_rng(seed)
    knots, rows = random_knots(rng, 3, most=4), rng.integers(8, 300)
    X, y, weights = points_in(rng, knots, rows), 5 + rng.normal(size=rows), rng.random(rows)
    lam = 10 ** rng.uniform(-6, 0)
    result = fit(X, y, grid=knots, terms=terms, order=order, lam=lam, weights=weights)

    (G, L), roots = dense(result, X, order), np.sqrt(weights / weights.sum())
    mean = np.average(y, weights=weights)
    expected, dof = oracles.ridge(roots[:, None] * G, roots * (y - mean), L, lam)
    fresh = points_in(rng, knots, 50)
    assert_allclose(
        result.function(fresh), mean + dense(result, fresh, order)[0] @ expected, atol=1e-6
    )
    assert_allclose(result.dof, dof, rtol=1e-6)
    assert_allclose(result.rmse, np.linalg.norm(roots * (mean + G @ expected - y)), rtol=1e-6)


@pytest.mark.parametrize(("order", "integral"), [(1, 8 / 3 + 1 / 3), (2, 4 + 2)])
def test_the_penalty_is_the_integral_over_the_unit_box(order, integral):
    axis = np.linspace(0, 1, 30)
    weights = (axis[:, None] ** 2 + np.outer(axis, axis)).ravel(order="F")
    rows = oracles.roughness_rows([axis, axis], order)
    assert_allclose(np.sum((rows @ weights) ** 2), integral, rtol=0.03)


@pytest.mark.exhaustive(sample=5)
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize(
    ("rows", "dims", "grid", "terms"),
    [(25, 1, 40, None), (400, 2, 9, None), (30, 3, 4, None), (300, 3, 5, [(0, 1), (1, 2)])],
)
def test_gcv_matches_a_dense_scan(rng, order, rows, dims, grid, terms):
    X, y = smooth_data(rng, rows, dims)
    result = fit(X, y, grid=grid, terms=terms, order=order, lam="gcv")
    (G, L), centred = dense(result, X, order), y - y.mean()
    best = min(oracles.gcv(G, centred, L, lam * rows) for lam in np.logspace(-9, 3, 97))
    assert oracles.gcv(G, centred, L, result.lam * rows) <= 1.001 * best
    assert_allclose(result.dof, oracles.ridge(G, centred, L, result.lam * rows)[1], rtol=1e-6)


def test_a_test_set_chooses_lam(rng):
    (X, y), test = smooth_data(rng, 200, 2), smooth_data(rng, 100, 2)
    result = fit(X, y, grid=8, lam="test", test=test)
    scan = [fit(X, y, grid=8, lam=lam, test=test).test_rmse for lam in np.logspace(-9, 0, 46)]
    assert result.test_rmse <= 1.0005 * min(scan)
    assert_allclose(result.test_rmse, np.sqrt(np.mean((result.function(test[0]) - test[1]) ** 2)))


def test_each_output_is_fitted_as_if_alone(rng):
    X, y = smooth_data(rng, 300, 2)
    Y = np.column_stack([y, 1e6 * rng.normal(size=300), 2 * X[:, 0]])
    together = fit(X, Y, grid=7)
    for i, column in enumerate(Y.T):
        alone = fit(X, column, grid=7)
        assert_allclose(together.function(X)[:, i], alone.function(X), atol=1e-3 * column.std())
    again = fit(X, Y, grid=7, lam=together.lam)
    assert_allclose(again.function.weights, together.function.weights, atol=1e-6)


def test_weights_count_as_repeats_and_zero_drops_a_row(rng):
    (X, y), counts = smooth_data(rng, 80, 2), rng.integers(0, 4, 80)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), grid=5, lam=1e-4)
    X[counts == 0], y[counts == 0] = 1e9, np.nan
    weighted = fit(X, y, grid=5, lam=1e-4, weights=counts)
    assert_allclose(weighted.function.weights, repeated.function.weights, atol=1e-10)


@pytest.mark.parametrize("lam", [1e16, 1e300])
@pytest.mark.parametrize("terms", [None, [(0,), (1, 0)]])
def test_a_huge_lam_gives_the_linear_fit(rng, lam, terms):
    X, y = smooth_data(rng, 200, 2)
    design = np.column_stack([np.ones(200), X])
    result = fit(X, y, grid=12, terms=terms, lam=lam)
    assert_allclose(result.function(X), design @ np.linalg.lstsq(design, y)[0], atol=1e-11)
    assert_allclose(result.dof, 3)


def test_no_smoothing_interpolates_and_fills_gaps_smoothly():
    result = fit([0, 1, 4], [0, 2, 2], grid=4, order=1, lam=0)
    assert_allclose(result.function.weights, [0, 2, 2, 2, 2], atol=1e-9)


def test_the_least_slope_wins_where_the_data_are_silent():
    line = np.linspace(0, 1, 9)
    assert_allclose(fit(np.c_[line, line], line, grid=3).function([1, 0]), 0.5)
    one_row = fit([[0.2, 0.7]], [5], grid=3, domain=[[0, 0], [1, 1]])
    assert_allclose(one_row.function.weights, 5)
    assert fit([[0.2, 0.7]], [5], grid=3).function([9, 9]) == pytest.approx(5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": [(0, 2)]}, "terms"),
        ({"terms": [(0, 0)]}, "distinct"),
        ({"terms": []}, "terms"),
        ({"grid": [2, 3, 4]}, "grid"),
        ({"grid": 2.5}, "whole number"),
        ({"lam": "gvc"}, "'gcv'"),
        ({"lam": "test"}, "test="),
        ({"lam": np.nan}, "lam"),
        ({"weights": -np.ones(20)}, "weights has -1.0 in row 0"),
        ({"weights": np.zeros(20)}, "all zero"),
        ({"weights": np.ones(19)}, "19 rows"),
        ({"outside": "clip"}, "outside"),
        ({"domain": [[0, 1], [1, 0]]}, "domain"),
        ({"grid": [[0, 1], [0, 2]], "domain": [[0, 0], [1, 1]]}, "start and end"),
        ({"test": (np.ones((3, 3)), np.ones(3))}, "3 columns"),
    ],
)
def test_bad_options(rng, options, message):
    with pytest.raises(InputError, match=message):
        fit(*smooth_data(rng, 20, 2), **{"grid": 3} | options)


def test_rows_outside_a_given_domain_are_named():
    with pytest.raises(OutsideDomainError, match="row 2, column 0"):
        fit([0, 1, 3], [0, 1, 2], grid=2, domain=[[0], [2]])


@pytest.mark.parametrize(("inputs", "grid"), [(3, 300), (1, 2 * 10**7), (20, 10)])
def test_a_fit_too_large_for_memory_is_refused(rng, inputs, grid):
    with pytest.raises(TooLargeError, match="sum of terms"):
        fit(*smooth_data(rng, 50, inputs), grid=grid)


@pytest.mark.parametrize("gap", [1e-4, 1e-5, 1e-6, 1e-7, 1e-9])
@pytest.mark.parametrize("terms", [None, [0, 1]])
def test_nearly_collinear_inputs_fit_as_well_as_one_of_them(rng, gap, terms):
    X, y = smooth_data(rng, 300, 1)
    both = np.column_stack([X, X + gap * rng.normal(size=X.shape)])
    assert fit(both, y, grid=8, terms=terms).rmse < 1.02 * fit(X, y, grid=8).rmse
