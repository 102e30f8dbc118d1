"""`fit(X, y)` with nothing else given, on simulated problems whose truth is known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.cbook import get_sample_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from mobydic import Bounds, Fixed, InputError, Locked, Monotone, fit
from tests.oracles import seeds, smooth_data


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def friedman(X):
    return 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3]


def simulate(rng, truth, rows, inputs, noise=0.1):
    X, fresh = rng.random((rows, inputs)), rng.random((3000, inputs))
    return X, truth(X) + noise * rng.normal(size=rows), fresh


def knots_on(result, column):
    terms = result.function.basis.terms
    return max((g.knots[at.index(column)] for g, at in terms if column in at), key=len)


@pytest.mark.exhaustive(sample=3)
@pytest.mark.parametrize(
    ("truth", "inputs"),
    [
        (lambda X: np.sin(5 * X[:, 0]) * np.cos(4 * X[:, 1]), 2),
        (lambda X: np.abs(X[:, 0] - 0.3) + np.maximum(X[:, 1], X[:, 2]), 3),
        (lambda X: friedman(X) / 5, 7),
    ],
)
def test_half_the_error_of_boosted_trees(rng, truth, inputs):
    X, y, fresh = simulate(rng, truth, 1500, inputs, noise=0.05)
    trees = HistGradientBoostingRegressor(random_state=0).fit(X, y).predict(fresh)
    assert rms(fit(X, y).function(fresh) - truth(fresh)) < rms(trees - truth(fresh)) / 2


def test_terrain_is_one_table_and_beats_the_trees(rng):
    with get_sample_data("jacksboro_fault_dem.npz") as model:
        heights = model["elevation"]
    X, y = np.indices(heights.shape).reshape(2, -1).T, heights.ravel()
    train, test = np.split(rng.permutation(len(y))[:10_000], [5000])
    result = fit(X[train], y[train])
    trees = HistGradientBoostingRegressor(random_state=0).fit(X[train], y[train])
    assert result.terms == [(0, 1)]
    assert result.function.size <= 6000
    assert rms(result.function(X[test]) - y[test]) < 0.7 * rms(trees.predict(X[test]) - y[test])


def test_it_finds_the_interaction_and_drops_idle_inputs(rng):
    X, y, _ = simulate(rng, friedman, 4000, 7, noise=0.5)
    terms = fit(X, y).terms
    assert [term for term in terms if len(term) > 1] == [(0, 1)]
    assert set().union(*terms) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("rows", "inputs", "slope"), [(20, 3, 1), (20, 8, 1), (20, 4, 0), (200, 4, 0)]
)
def test_never_clearly_worse_than_a_line(rng, rows, inputs, slope):
    ours, lines = [], []
    for _ in range(10):
        X, y, fresh = simulate(rng, lambda X: slope * X.sum(axis=1), rows, inputs, noise=0.2)
        target = slope * fresh.sum(axis=1) + 0.2 * rng.normal(size=len(fresh))
        ours.append(fit(X, y).function(fresh) - target)
        lines.append(LinearRegression().fit(X, y).predict(fresh) - target)
    assert rms(ours) < 1.1 * rms(lines)


def test_knots_follow_skewed_and_few_valued_inputs(rng):
    X = np.column_stack([np.exp(2 * rng.normal(size=1500)), rng.choice([1, 2, 7, 30], 1500)])
    truth = np.sin(np.log(X[:, 0])) + (X[:, 1] == 2)
    result = fit(X, truth + 0.1 * rng.normal(size=1500))
    assert rms(result.function(X) - truth) < 0.04
    assert np.median(knots_on(result, 0)) < X[:, 0].max() / 20
    assert_array_equal(knots_on(result, 1), [1, 2, 7, 30])


def test_planes_are_free_on_skewed_inputs(rng):
    X = np.exp(rng.normal(size=(300, 4)))
    plane = 900 + X @ [1, -2, 3, 0.5]
    assert_allclose(fit(X, plane).function(X), plane, rtol=1e-10)
    y = plane + np.sin(X[:, 0]) * X[:, 1] + 0.1 * rng.normal(size=300)
    assert_allclose(fit(X, y, lam=1e16).function(X), LinearRegression().fit(X, y).predict(X))


@settings(max_examples=6)
@given(seeds, st.integers(1, 4))
def test_units_and_offsets_change_no_prediction(seed, inputs):
    rng = np.random.default_rng(seed)
    X, y = smooth_data(rng, 200, inputs)
    X[:, 0], X[:, -1] = X[:, 0].round(1), X[:, -1] ** 3
    units, offsets = 10 ** rng.uniform(-6, 6, inputs), rng.uniform(-1000, 1000, inputs)
    changed = (X + offsets) * units
    values = (fit(changed, (y + 273.15) * 1e-5).function(changed) / 1e-5) - 273.15
    assert_allclose(values, fit(X, y).function(X), atol=1e-6 * np.ptp(y))


@settings(max_examples=40)
@given(seeds, st.integers(1, 12), st.integers(1, 5), st.integers(0, 2))
def test_degenerate_data_still_give_a_sane_fit(seed, rows, inputs, order):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, rng.integers(1, 5), (rows, inputs))[:, rng.integers(0, inputs, inputs)]
    y = rng.integers(0, rng.integers(1, 4), rows)
    result = fit(X, y, order=order)
    assert result.rmse <= y.std() + 1e-9
    assert str(result)


@pytest.mark.parametrize("limit", [2, 12, 60, 300])
def test_max_weights_caps_the_size(rng, limit):
    X, y, _ = simulate(rng, friedman, 600, 4)
    assert fit(X, y, max_weights=limit).function.size <= limit
    assert fit(X, np.c_[y, -y], max_weights=2 * limit).function.size <= 2 * limit
    with pytest.raises(InputError, match="max_weights"):
        fit(X, y, grid=4, max_weights=limit)


def test_what_is_given_is_kept(rng):
    X, y = smooth_data(rng, 400, 3)
    domain = [[-1, 0, 0], [1, 1, 2]]
    result = fit(
        X, y, terms=[(2, 0), (1,)], grid={1: [0, 0.2, 1]}, domain=domain, order=1, lam=1e-4
    )
    assert (result.terms, result.lam, result.structure.order) == ([(2, 0), (1,)], 1e-4, 1)
    assert_array_equal(result.function.domain, domain)
    assert_array_equal(knots_on(result, 1), [0, 0.2, 1])
    assert len(knots_on(fit(X, y, grid=[None, 5, None]), 1)) == 6


def test_a_result_repeats_without_the_search(rng):
    X, y = smooth_data(rng, 400, 4)
    first = fit(X, y)
    assert_array_equal(fit(X, y).function.weights, first.function.weights)
    on_noise = fit(X, rng.normal(size=400), grid=first)  # a search would find no terms in this
    assert (on_noise.terms, on_noise.function.size) == (first.terms, first.function.size)
    for options in (
        {"grid": first},
        {"grid": first.structure, "terms": first.terms, "lam": first.lam},
    ):
        assert_allclose(fit(X, y, **options).function(X), first.function(X), atol=1e-9)
    with pytest.raises(InputError, match="its own order"):
        fit(X, y, grid=first, order=1)


def test_weights_steer_the_search(rng):
    X, y, fresh = simulate(rng, lambda X: np.sin(6 * X[:, 0]), 600, 2)
    trusted = rng.random(600) < 0.5
    y += ~trusted * 5 * rng.normal(size=600)
    result = fit(X, y, weights=np.where(trusted, 1 / 0.1**2, 1 / 5**2))
    assert rms(result.function(fresh) - np.sin(6 * fresh[:, 0])) < 0.04


def test_each_output_gets_its_own_smoothness(rng):
    X, y, fresh = simulate(rng, lambda X: np.sin(9 * X[:, 0]), 500, 2, noise=0.01)
    values = fit(X, np.c_[y, 1e6 * (X[:, 1] + 0.3 * rng.normal(size=500))]).function(fresh)
    assert rms(values[:, 0] - np.sin(9 * fresh[:, 0])) < 0.02
    assert rms(values[:, 1] / 1e6 - fresh[:, 1]) < 0.06


@pytest.mark.parametrize("inputs", [2, 4])
def test_the_search_works_with_constraints(rng, inputs):
    def truth(X):
        return (X[:, 0] - 0.37) * (1 + X[:, 1] ** 2 + X[:, -1])

    X, y, fresh = simulate(rng, truth, 500, inputs)
    wanted = [Monotone(0), Bounds(-1.2, 1.5), Fixed({0: 0.37}, value=0.0)]
    result = fit(X, y, constraints=wanted)
    values = result.function(fresh)
    assert 0.37 in knots_on(result, 0)
    assert rms(values - truth(fresh).clip(max=1.5)) < 0.05
    assert values.max() <= 1.5 + 1e-9
    assert result.function.gradient(fresh)[:, 0].min() >= -1e-8
    fresh[:, 0] = 0.37
    assert_allclose(result.function(fresh), 0, atol=1e-9)


def test_constraints_on_weights_need_a_grid(rng):
    with pytest.raises(InputError, match="needs a grid"):
        fit(*smooth_data(rng, 50, 1), constraints=Locked({0: 1.0}))


def test_many_rows_refine_what_a_few_have_found(rng):
    X, y, fresh = simulate(rng, lambda X: np.sin(20 * X[:, 0]), 150_000, 2, noise=0.3)
    result = fit(X, y)
    assert result.terms == [(0,)]
    assert rms(result.function(fresh) - np.sin(20 * fresh[:, 0])) < 0.008


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (2, {"constraints": Bounds(0, 1)}),
        (1, {"constraints": Bounds(0, 1.1), "domain": [[0], [3]]}),
        (1, {"constraints": Fixed({0: -0.5}, 1.0)}),
        (2, {"constraints": Bounds(0, 1), "terms": [(0, 1)]}),
    ],
)
def test_a_constraint_away_from_the_data_does_not_tilt_the_fit(rng, inputs, options):
    X = rng.random((600, inputs))
    X = X[X.sum(axis=1) < 1]
    result = fit(X, X.sum(axis=1) + 0.01 * rng.normal(size=len(X)), **options)
    assert rms(result.function(X) - X.sum(axis=1)) < 0.01


@pytest.mark.parametrize("inputs", [2, 6])
def test_corners_can_be_fixed_where_the_data_ask_for_a_plane(rng, inputs):
    X, y, _ = simulate(rng, lambda X: X.sum(axis=1), 400, inputs, noise=0.02)
    corners = np.zeros((4, inputs))
    corners[:, :2], values = [[0, 0], [1, 0], [0, 1], [1, 1]], [0, 1, 1, 2.02]
    result = fit(X, y, constraints=list(map(Fixed, corners, values)))
    assert_allclose(result.function(corners), values, atol=1e-9)
    assert result.rmse < 0.025


def test_a_narrow_peak_without_noise_is_resolved(rng):
    x = rng.random(1500)
    y = np.exp(-(((x - 0.5) / 0.02) ** 2))
    assert np.abs(fit(x, y).function(x) - y).max() < 0.005
