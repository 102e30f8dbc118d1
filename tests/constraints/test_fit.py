"""Constrained fits on the default back end: lam, dof, outputs, and awkward data."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from scipy import linalg
from scipy.optimize import isotonic_regression

import mobydic
from mobydic import Bounds, Concave, Convex, Fixed, LinearRows, Locked, Monotone
from tests.constraints.judges import dense_objective, violation
from tests.oracles import points_in, random_knots, seeds, smooth_data


@given(seeds)
def test_random_constraints_hold_for_any_lam(seed):
    rng = np.random.default_rng(seed)
    knots = random_knots(rng, rng.integers(1, 4), most=4)
    X = points_in(rng, knots, rng.choice([2, 20, 200]))
    y, last = rng.normal(size=len(X)), len(knots) - 1
    pool = [Bounds(-0.3, 0.4), Monotone(0), Monotone(last, False), Convex(0), Concave(last)]
    pool.append(Fixed({last: rng.uniform(*knots[last][[0, -1]])}, 0.1))
    constraints = [pool[i] for i in rng.permutation(6)[: rng.integers(1, 5)]]
    lam = [0, 1e-6, 1, 1e16, "gcv"][rng.integers(5)]
    options = {"order": rng.integers(3), "lam": lam, "constraints": constraints}
    f = mobydic.fit(X, y, grid=knots, **options).function
    for constraint in constraints:
        assert violation(f, constraint, rng, 5000) <= 1e-9


@given(seeds)
def test_weighted_isotonic_regression(seed):
    rng = np.random.default_rng(seed)
    y, weights = np.cumsum(rng.normal(0.2, 1, 200)), rng.uniform(0.1, 5, 200)
    result = mobydic.fit(
        np.arange(200), y, grid=199, lam=0, weights=weights, constraints=Monotone(0)
    )
    expected = isotonic_regression(y, weights=weights)
    np.testing.assert_allclose(result.function.weights, expected.x, atol=1e-5)
    assert result.dof == pytest.approx(len(expected.weights), abs=1e-2)


@pytest.mark.parametrize("lam", [0, 1e-12])
def test_the_least_penalty_fills_a_hole(lam):
    x = np.array([0, 1, 2, 8, 9, 10])
    options = {"grid": 10, "order": 1, "lam": lam, "constraints": [Monotone(0), Bounds(0.5)]}
    weights = mobydic.fit(x, [0, 2, 1, 7.5, 9, 10], **options).function.weights
    np.testing.assert_allclose(weights, [0.5, 1.5, *np.arange(1.5, 8), 9, 10], atol=1e-4)


def test_the_least_slope_wins_where_one_row_leaves_it_open():
    options = {"grid": 3, "domain": [[0, 0], [1, 1]], "constraints": Monotone(0, min_slope=2)}
    f = mobydic.fit([[0.3, 0.6]], [5.0], **options).function
    np.testing.assert_allclose(f([[0, 0], [1, 0], [1, 1]]), [4.4, 6.4, 6.4], atol=1e-4)


def test_a_stiff_fit_bends_as_little_as_the_constraints_allow(rng):
    x = rng.random(50)
    points = [Fixed([0], 0), Fixed([0.5], 1), Fixed([1], 0)]
    stiff, firm = (mobydic.fit(x, x, grid=40, lam=lam, constraints=points) for lam in (1e16, 1e3))
    np.testing.assert_allclose(stiff.function(x), firm.function(x), atol=1e-5)
    assert stiff.function(0.25) == pytest.approx(11 / 16, abs=1e-3)  # the natural cubic spline


def test_an_offset_of_1e9_changes_nothing(rng):
    X, y = smooth_data(rng, 300, 2)
    low, high = (
        mobydic.fit(
            X, y + k, grid=6, lam=1e-5, constraints=[Monotone(0), Bounds(k, k + 2), Concave(1)]
        )
        for k in (0, 1e9)
    )
    np.testing.assert_allclose(high.function(X) - 1e9, low.function(X), atol=2e-5)


def test_inactive_constraints_change_nothing(rng):
    X, y = smooth_data(rng, 300, 2)
    free = mobydic.fit(X, y + 9 * X[:, 0], grid=6)
    held = mobydic.fit(X, y + 9 * X[:, 0], grid=6, constraints=[Monotone(0), Bounds(-9, 99)])
    assert (held.function.weights == free.function.weights).all()
    assert (held.lam, held.dof, held.solver, held.active) == (free.lam, free.dof, free.solver, ())


def test_the_result_names_the_active_constraints_and_pickles(rng):
    result = mobydic.fit(
        *smooth_data(rng, 300, 2), grid=6, constraints=[Bounds(-9, 9), Monotone(0)]
    )
    copy = pickle.loads(pickle.dumps(result))
    assert copy.active == (Monotone(0),)
    assert copy.dof == result.dof


@pytest.mark.parametrize("intervals", [5, 16])  # on the finer grid, the mean is a long row
def test_dof_is_the_trace_on_the_tight_rows(intervals, rng):
    X, y = smooth_data(rng, 400, 2)
    size = (intervals + 1) ** 2
    constraints = [Bounds(upper=1.5), LinearRows(np.ones(size) / size, 0.8, 0.8)]
    result = mobydic.fit(X, y, grid=intervals, lam=1e-5, constraints=constraints)
    A, _ = dense_objective(result.function, X, y, 2, 1e-5)
    tight = np.vstack([np.eye(size)[result.function.weights > 1.5 - 1e-8], np.ones(size)])
    expected = np.sum(linalg.orth(A @ linalg.null_space(tight))[:400] ** 2)
    assert len(tight) > 1
    assert result.dof == pytest.approx(expected, abs=1e-3)


def test_lam_is_kept_where_constraints_agree_with_the_data(rng):
    x = rng.random(2000)
    y = np.tanh(20 * (x - 0.5)) + 0.1 * rng.normal(size=2000)
    held = mobydic.fit(x, y, grid=40, constraints=Monotone(0))
    assert held.active
    assert held.lam == mobydic.fit(x, y, grid=40).lam


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("rule", ["gcv", "test"])
def test_lam_comes_down_where_constraints_force_a_bend(rule, noise, rng):
    x, fresh = rng.uniform(0, 0.5, (2, 300))
    test = (fresh, 2 * fresh + noise * rng.normal(size=300))
    options = {
        "grid": 20,
        "domain": [0, 1],
        "lam": rule,
        "test": test,
        "constraints": Bounds(0, 1.05),
    }
    f = mobydic.fit(x, 2 * x + noise * rng.normal(size=300), **options).function
    assert np.abs(f(fresh) - 2 * fresh).max() < 0.02  # the best straight line is 0.3 off
    assert f.weights.max() <= 1.05


def test_each_output_has_its_own_constraints(rng):
    X, y = smooth_data(rng, 300, 2)
    frame, targets = pd.DataFrame(X, columns=["a", "b"]), pd.DataFrame({"u": y, "v": -3 * y})
    constraints = [Bounds([0, -4], [1.5, 0]), Monotone("b", output="v")]
    both = mobydic.fit(frame, targets, grid=5, lam=1e-5, constraints=constraints)
    for k, own in enumerate([[Bounds(0, 1.5)], [Bounds(-4, 0), Monotone(1)]]):
        alone = mobydic.fit(X, targets.to_numpy()[:, k], grid=5, lam=1e-5, constraints=own)
        np.testing.assert_allclose(both.function.weights[:, k], alone.function.weights, atol=1e-7)
        assert both.dof[k] == pytest.approx(alone.dof)


def test_the_domain_grows_to_hold_a_slice(rng):
    X, y = smooth_data(rng, 300, 2)
    f = mobydic.fit(X, y, grid=5, constraints=Fixed({1: 0.0}, value=0.0)).function
    assert f.domain[0, 1] == 0
    assert (f.to_table()[1][:, 0] == 0).all()


def test_a_slice_within_rounding_of_a_knot_is_on_it(rng):
    X, y = smooth_data(rng, 300, 2)
    knots = [np.linspace(0, 1, 11)] * 2
    assert knots[1][3] != 0.3
    table = mobydic.fit(X, y, grid=knots, constraints=Fixed({1: 0.3}, 1)).function.to_table()[1]
    assert np.flatnonzero(np.ptp(table, axis=0) < 1e-6).tolist() == [3]


def test_a_table_with_gaps_locks_the_rest(rng):
    table = np.full((4, 3), np.nan)
    table[0], table[2, 1] = [1, 2, 3], 7
    f = mobydic.fit(*smooth_data(rng, 99, 2), grid=[3, 2], constraints=Locked(table)).function
    assert np.array_equal(np.where(np.isnan(table), np.nan, f.to_table()[1]), table, equal_nan=True)


def test_convexity_on_grid_lines_converges(rng):
    X = rng.random((20_000, 2))
    y = X[:, 0] ** 2 + X[:, 0] * X[:, 1]
    coarse, fine = (mobydic.fit(X, y, grid=n, constraints=Convex(0)).rmse for n in (4, 16))
    assert fine < coarse / 12


@pytest.mark.exhaustive
def test_a_grid_that_cannot_be_solved_is_refused_only_if_a_constraint_is_active(rng):
    X, y = smooth_data(rng, 200, 8)
    options = {"grid": 3, "order": 1, "lam": 1e-12}
    assert not mobydic.fit(X, y, constraints=Bounds(-99, 99), **options).active
    with pytest.raises(mobydic.TooLargeError, match="65,536 weights"):
        mobydic.fit(X, y, constraints=Bounds(upper=y.mean()), **options)


def test_rounding_does_not_add_up_along_a_long_axis(rng):
    x = rng.random(5000)
    f = mobydic.fit(
        1e5 + x, 900 + np.sin(5 * x), grid=1000, lam=1e-8, constraints=Convex(0)
    ).function
    assert violation(f, Convex(0), rng) <= 1e-9


@pytest.mark.parametrize("terms", [None, [(0, 1), (1, 2), (0, 2)]])
@pytest.mark.parametrize("kind", ["slices", "point", "line"])
def test_redundant_equalities_far_from_zero(rng, kind, terms):
    X = rng.random((300, 3))
    y = np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] + 0.1 * rng.normal(size=300)

    def values(level):
        cut = Fixed({0: 0.39}, level + 0.3)
        constraints = {
            "slices": [cut, Fixed({1: 0.37}, level + 0.3), Bounds(level + 0.3, None)],
            "point": [cut, Fixed([0.39, 0.41, 0.77], level + 0.3)],
            "line": [Fixed([t, 0.01, 0.005], level + t) for t in (0.03, 0.07, 0.13, 0.19)],
        }[kind]
        options = {"grid": 4, "terms": terms, "lam": 1e-5, "domain": [[0] * 3, [1] * 3]}
        return mobydic.fit(X, y + level, constraints=constraints, **options).function(X) - level

    np.testing.assert_allclose(values(1e9), values(0.0), atol=1e-4)
