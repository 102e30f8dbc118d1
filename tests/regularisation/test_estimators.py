"""Robust losses, L1 penalties and gradient steps."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import mobydic
from mobydic import Adapter, fit
from mobydic.penalties.elastic_net import differences
from mobydic.selection.select import CRITERIA
from tests.oracles import random_knots, roughness_rows, seeds, smooth_data

UNIT = [[0], [1]]


def spoiled(rng, y, share=0.05, signs=(-1, 1)):
    count, dirty = int(share * len(y)), y.copy()
    dirty[:count] += rng.choice(signs, count) * rng.uniform(3, 10, count)
    return dirty


def error(result, dims):
    X, y = smooth_data(np.random.default_rng(1), 3000, dims, noise=0)
    return np.sqrt(np.mean((result.function(X) - y) ** 2))


@pytest.mark.parametrize("capped", [False, True])
@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_robust_losses_reach_the_convex_optimum(rng, loss, capped):
    X, y = smooth_data(rng, 150, 1)
    y, weights, w = spoiled(rng, y), rng.uniform(0.5, 2, 150), cp.Variable(11)
    options = {"lam": 1e-5, "noise": 0.1, "weights": weights, "loss": loss}
    result = fit(
        X, y, grid=10, domain=UNIT, constraints=[mobydic.Bounds(upper=1)] * capped, **options
    )
    r, L = result.function.basis.matrix(X) @ w - y, roughness_rows([np.linspace(0, 1, 11)], 2)
    level = 0.1 / np.sqrt(weights.mean())
    losses = cp.huber(r, 1.345 * level) if loss == "huber" else 1.6 * level * cp.abs(r)
    objective = weights @ losses / weights.sum() + 1e-5 * cp.sum_squares(L @ w)
    best = cp.Problem(cp.Minimize(objective), [w <= 1] * capped).solve("CLARABEL")
    assert_allclose(result.function.weights, w.value, atol=1e-4 if loss == "huber" else 1e-2)
    w.value = result.function.weights
    assert objective.value < best * (1 + 1e-5)


@pytest.mark.parametrize("grid", [12, None])
def test_huber_with_outliers_is_near_squares_without(rng, grid):
    errors = []
    for _ in range(4):
        X, y = smooth_data(rng, 1000, 2)
        robust = fit(X, spoiled(rng, y), grid=grid, loss="huber")
        errors.append([error(robust, 2), error(fit(X, y, grid=grid), 2)])
        assert robust.outliers[:50].all()
        assert robust.outliers[50:].sum() <= 3
        assert_allclose(robust.noise, 0.1, rtol=0.15)
    assert np.divide(*np.mean(errors, axis=0)) < 1.25


@pytest.mark.parametrize("rule", CRITERIA)
def test_each_rule_ignores_the_outliers(rng, rule):
    X, y = smooth_data(rng, 400, 1)
    options = {"lam": rule, "noise": 0.105, "test": smooth_data(rng, 200, 1)}
    assert error(fit(X, spoiled(rng, y), grid=20, loss="huber", **options), 1) < 0.05


def test_outputs_have_their_own_outliers_and_constraints(rng):
    X, y = smooth_data(rng, 400, 2)
    Y = np.c_[spoiled(rng, y), spoiled(rng, y[::-1])[::-1]]
    options = {"terms": [0, 1, (0, 1)], "grid": 5, "loss": "huber"}
    both = fit(X, Y, constraints=mobydic.Bounds(upper=2, output=1), **options)
    for k, limits in enumerate([None, mobydic.Bounds(upper=2)]):
        alone = fit(X, Y[:, k], constraints=limits, **options)
        assert_allclose(both.function(X)[:, k], alone.function(X), atol=0.02)
    assert both.outliers[:20, 0].all()
    assert both.outliers[-20:, 1].all()
    assert [each.output for each in both.active] == [1]
    assert "outliers" in both.summary()


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_exact_data_and_unread_rows(rng, loss):
    X = rng.random((200, 2))
    y, weights = spoiled(rng, 900 + X @ [1, 2], 0.15, [1]), np.r_[np.ones(199), 0]
    X[-1], y[-1] = np.nan, np.nan
    result = fit(X, y, weights=weights, loss=loss)
    assert_allclose(result.function(X[:-1]), 900 + X[:-1] @ [1, 2], rtol=0, atol=1e-5)


@pytest.mark.parametrize(("noise", "seed"), [(0, 0), (0, 2), (0, 3), (0.01, 0)])
def test_a_narrow_peak_is_not_taken_for_outliers(noise, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((1500, 1))
    peak = np.exp(-(((X[:, 0] - 0.5) / 0.02) ** 2))
    y = peak + noise * rng.normal(size=1500)
    fits = fit(X, spoiled(rng, y), loss="huber"), fit(X, y)
    robust, clean = (np.abs(result.function(X) - peak).max() for result in fits)
    # Without noise Huber's loss is nearly the absolute one, which gives up a little at the tip.
    assert robust < 1.25 * clean + max(2 * noise, 1e-3)


@pytest.mark.parametrize("seed", [4, 7])
def test_an_outlier_on_a_narrow_peak_is_found(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((1500, 1))
    peak = np.exp(-(((X[:, 0] - 0.5) / 0.02) ** 2))
    result = fit(X, spoiled(rng, peak + rng.normal(scale=0, size=1500)), loss="huber")
    assert result.outliers[:75].all()
    assert np.abs(result.function(X) - peak).max() < 0.01


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"loss": "absolute"}, {"l1_ratio": 0.5}])
def test_units_do_not_matter(rng, options):
    X, y = smooth_data(rng, 100, 1)
    plain, scaled = (fit(X, own, grid=10, lam=1e-4, **options) for own in (y, 1e4 * y + 1e6))
    assert_allclose((scaled.function(X) - 1e6) / 1e4, plain.function(X), atol=1e-4)


@given(seeds)
def test_the_differences_are_those_of_the_squared_penalty(seed):
    rng = np.random.default_rng(seed)
    knots, order = random_knots(rng, rng.integers(1, 4), most=3), rng.integers(3)
    rows, volumes = differences(mobydic.Basis.of(mobydic.Grid(knots)), order)
    L, D = roughness_rows(knots, order), rows.toarray()
    assert_allclose(D.T * volumes @ D, L.T @ L, atol=1e-9 * np.square(L).max(initial=0))


@pytest.mark.parametrize("rising", [False, True])
@pytest.mark.parametrize(
    ("order", "ratio", "lam"), [(0, 1, 0.3), (1, 1, 0.02), (2, 0.5, 1e-3), (1, 1, 1e9)]
)
def test_l1_penalties_reach_the_convex_optimum(rng, order, ratio, lam, rising):
    X, y = smooth_data(rng, 80, 1)
    limits = [mobydic.Monotone(0)] * rising
    result = fit(
        X, y, grid=10, domain=UNIT, order=order, lam=lam, l1_ratio=ratio, constraints=limits
    )
    w, volumes = cp.Variable(11), np.r_[0.05, [0.1] * 9, 0.05] if order == 0 else 0.1
    D = np.diff(np.eye(11), order, axis=0) * 10**order @ (w - y.mean())
    charges = ratio * y.std() * cp.abs(D) + (1 - ratio) * cp.square(D)
    misfit = cp.sum_squares(result.function.basis.matrix(X) @ w - y) / 80
    objective = misfit + min(lam, 100) * cp.sum(cp.multiply(volumes, charges))
    cp.Problem(cp.Minimize(objective), [cp.diff(w) >= 0] * rising).solve("CLARABEL")
    assert_allclose(result.function.weights, w.value, atol=1e-4)


@pytest.mark.parametrize("order", [1, 2])
def test_cross_validation_finds_a_few_jumps_or_kinks(rng, order):
    X = rng.random((400, 1))
    truth = np.interp(X[:, 0], *([[0.5, 0.525], [0, 1]], [[0, 0.5, 1], [1, 0, 1]])[order - 1])
    y, options = truth + 0.05 * rng.normal(size=400), {"grid": 40, "domain": UNIT, "order": order}
    sharp, smooth = fit(X, y, l1_ratio=1, **options), fit(X, y, **options)
    used = np.sum(np.abs(np.diff(sharp.function.weights, order)) > 1e-6)
    assert used < 15
    assert_allclose(sharp.dof, used + order, atol=0.05)
    assert np.std(sharp.function(X) - truth) < np.std(smooth.function(X) - truth)
    with pytest.raises(mobydic.InputError, match="l1_ratio"):
        sharp.standard_errors(X)


@pytest.mark.parametrize(
    "options", [{"max_weights": 80}, {"grid": 6, "terms": [0, 1], "loss": "huber"}]
)
def test_l1_with_the_search_sums_weights_and_two_outputs(rng, options):
    X = rng.random((200, 2))
    truth = np.c_[np.abs(X - 0.5).sum(axis=1), np.full(200, 3.0)]
    Y, weights = truth + [0.02, 0] * rng.normal(size=(200, 2)), rng.integers(0, 3, 200)
    result = fit(X, Y, l1_ratio=1, weights=weights, folds=3, **options)
    assert np.sqrt(np.mean((result.function(X) - truth) ** 2)) < 0.015
    assert "lambda" in result.summary()


@pytest.mark.parametrize("lam", [0, 1e-4])
def test_gradient_descent_reaches_the_normal_equations(rng, lam):
    X, y = smooth_data(rng, 300, 2)
    blank = fit(X, 0 * y, grid=3, domain=[[0, 0], [1, 1]])
    G, L = blank.function.basis.matrix(X).toarray(), roughness_rows([np.linspace(0, 1, 4)] * 2, 2)
    expected = np.linalg.solve(G.T @ G + 300 * lam * L.T @ L, G.T @ y)
    assert_allclose(Adapter(blank).descend(X, y, steps=1000, lam=lam).weights, expected, atol=1e-9)


def test_single_steps_settle_on_the_least_squares_table(rng):
    X, y = smooth_data(rng, 200, 2)
    best, rows = (
        fit(X, y, grid=2, lam=0),
        np.concatenate([rng.permutation(200) for _ in range(1500)]),
    )
    adapter = Adapter(fit(X, 0 * y, grid=2), rate=0.5, decay=1e-3)
    adapter.update(X[rows], y[rows])
    assert_allclose(adapter.function.weights, best.function.weights, atol=2e-3)


def test_one_sample_touches_one_simplex_and_bad_ones_nothing():
    table = mobydic.PWASFunction.from_table([[0, 1, 2]] * 2, np.zeros((3, 3)))
    adapter = Adapter(table, rate=1)
    assert adapter.update([0.5, 0.2], 1.0) == 1
    weights = adapter.function.weights
    assert_allclose(np.sort(weights[weights != 0]), [0.2, 0.3, 0.5])
    for X, y in (([[1, 1], [3, 1]], [1, 1]), ([[1, 1], [1, 1]], [1, np.nan]), ([1, 1], [1, 2])):
        with pytest.raises(mobydic.InputError):
            adapter.update(X, y)
    assert_array_equal(adapter.function.weights, weights)
    assert not table.weights.any()


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_a_stated_noise_is_that_of_a_row_of_weight_one(rng, loss):
    X, y = smooth_data(rng, 200, 1, noise=0.05)
    y, options = spoiled(rng, y), {"grid": 8, "lam": 1e-5, "loss": loss}
    heavy = fit(X, y, weights=np.full(200, 100), noise=0.5, **options)
    assert_allclose(heavy.function(X), fit(X, y, noise=0.05, **options).function(X), atol=1e-4)
    assert_allclose(heavy.noise, 0.5)


@pytest.mark.parametrize("seed", [1, 5])
def test_the_search_does_not_follow_the_dents_of_lone_outliers(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((300, 2))
    y = np.sin(3 * X[:, 0]) + X[:, 1] ** 2 + 0.05 * rng.normal(size=300)
    robust = fit(X, y + 5 * (np.arange(300) < 15), loss="huber")
    assert robust.dof < 2 * fit(X[15:], y[15:]).dof
    assert_array_equal(np.flatnonzero(robust.outliers), np.arange(15))


def test_an_empty_batch_is_named():
    adapter = Adapter(mobydic.PWASFunction.from_table([[0, 1]], [0, 1]))
    with pytest.raises(mobydic.InputError, match="a row a sample"):
        adapter.update(np.empty((0, 1)), [])


@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_a_robust_fit_of_zeros_reports_no_noise(rng, loss):
    X, y = rng.random((50, 2)), np.zeros(50)
    assert mobydic.fit(X, y, grid=3, loss=loss).noise == 0
    assert mobydic.fit(X, y, grid=3, loss=loss, noise=0.1).noise == pytest.approx(0.1)
