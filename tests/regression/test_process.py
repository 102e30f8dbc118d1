"""Automatic fits whose prior is a Gaussian process, on simulated rows whose truth is known."""

import itertools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from benchmarks.smooth_functions import DEVELOPMENT, plain_process, rms
from mobydic import Bounds, Monotone, Times, fit, load, save
from mobydic.cli import main
from mobydic.data.rows import Block
from mobydic.export.sizing import ExportFormat
from mobydic.process.distilling import distilled, points_among
from mobydic.process.kernel import SMOOTHNESSES, InputKernel, Kernel, Posterior
from mobydic.process.tuning import _Tuner
from mobydic.process.variance import PosteriorVariance
from mobydic.simplicial import Basis, Grid
from mobydic.sklearn import PWASRegressor

BOREHOLE, BRANIN = DEVELOPMENT["Borehole"], DEVELOPMENT["Branin"]


def is_process(result):
    return result.solver.startswith("Gaussian process")


@pytest.fixture(scope="module")
def borehole():
    X, y, fresh, truth = BOREHOLE.simulate(80, seed=1)
    result = fit(X, y)
    assert is_process(result)
    return result, X, y, fresh[:300], truth[:300]


@pytest.mark.parametrize("smoothness", SMOOTHNESSES)
def test_the_posterior_is_scikit_learns(rng, smoothness):
    X, weights, fresh = rng.random((30, 1)), rng.uniform(0.5, 2, 30), rng.random((50, 1))
    y = np.sin(5 * X) + 0.1 * rng.normal(size=X.shape)
    kernel = Kernel({0: InputKernel(low=0, width=1, warp=0, length=0.3, share=1)}, smoothness)
    ours = Posterior.of(kernel, 0.01, Block(X, y, weights))

    def theirs(rows):  # a large constant stands for the level's flat prior
        covariance = kernels.Matern(0.3, nu=smoothness) + kernels.ConstantKernel(1e6)
        model = GaussianProcessRegressor(covariance, alpha=0.01 / weights[rows], optimizer=None)
        return model.fit(X[rows], y[rows, 0])

    mean, deviation = theirs(slice(None)).predict(fresh, return_std=True)
    assert_allclose(ours.level + kernel.between(fresh, X) @ ours.coefficients, mean, atol=1e-4)
    assert_allclose(PosteriorVariance(ours)(fresh) / ours.variance, deviation**2, rtol=0.02)
    left_out = y[0, 0] - theirs(slice(1, None)).predict(X[:1])
    assert_allclose(ours.left_out_residuals[0], left_out, atol=1e-4)


@pytest.mark.parametrize("smoothness", SMOOTHNESSES)
def test_the_likelihoods_gradient_is_its_finite_difference(rng, smoothness):
    X, parameters = rng.random((25, 3)), rng.normal(size=10)
    rows = Block(X, X.prod(axis=1, keepdims=True), rng.uniform(0.5, 2, 25))
    tuner = _Tuner(rows, range(3), 25, smoothness)
    differences = approx_fprime(parameters, lambda p: tuner.trial(p).cost, 1e-6)
    assert_allclose(tuner.derivatives(tuner.trial(parameters))[0], differences, atol=1e-4)


@pytest.mark.parametrize("name", ["Branin", "Hartmann 3", "Park", "Borehole"])
def test_as_accurate_as_a_plain_process_and_honest(name):
    ratios, covered, stated = [], [], []
    for seed in range(4):
        X, y, fresh, truth = DEVELOPMENT[name].simulate(100, seed)
        result, fresh, truth = fit(X, y), fresh[:1000], truth[:1000]
        errors = result.function(fresh) - truth
        assert result.function.size <= 6000
        ratios.append(rms(errors) / rms(plain_process(X, y, restarts=1)(fresh) - truth))
        covered.append(np.abs(errors) < 1.96 * result.standard_errors(fresh))
        stated.append(result.cv_rmse / np.hypot(rms(errors), 0.03 * truth.std()))
    assert np.mean(ratios) < 1.1
    assert 0.88 < np.mean(covered) < 0.99
    assert 0.8 < np.mean(stated) < 1.3


def test_kinks_stay_with_the_search(rng):
    X = rng.random((400, 3))
    y = np.abs(X[:, 0] - 0.3) + X[:, 1:].max(axis=1) + 0.01 * rng.normal(size=400)
    assert_allclose(fit(X, y).function(X), fit(X, y, order=2).function(X))


def test_units_order_and_copies_change_nothing(rng, borehole):
    result, X, y, fresh, _ = borehole
    units, rows = 10 ** rng.uniform(-6, 6, 8), rng.permutation(np.r_[:80, :80, :9])
    other = fit((X[rows] + 100) * units, (y[rows] + 273.15) * 1e-5)
    values = other.function((fresh + 100) * units) / 1e-5 - 273.15
    assert_allclose(values, result.function(fresh), atol=1e-6 * np.ptp(y))
    assert_allclose(other.cv_rmse / 1e-5, result.cv_rmse, rtol=1e-4)


def test_the_structure_repeats_the_fit_and_takes_new_rows(borehole):
    result, X, y, fresh, truth = borehole
    for options in ({}, {"lam": result.lam}):
        again = fit(X, y, grid=result.structure, **options)
        assert_allclose(again.function.weights, result.function.weights, atol=1e-9)
    assert fit(X, y, grid=result, lam=100 * result.lam).dof < result.dof - 5
    more, values, *_ = BOREHOLE.simulate(400, seed=2)
    inside = ((more >= X.min(axis=0)) & (more <= X.max(axis=0))).all(axis=1)
    refitted = fit(more[inside], values[inside], grid=result)
    assert rms(refitted.function(fresh) - truth) < rms(result.function(fresh) - truth)


def test_the_structure_serves_fits_that_cannot_use_the_process():
    X, y, fresh, truth = DEVELOPMENT["Park"].simulate(150, seed=0)
    result = fit(X, y, max_weights=500)
    assert is_process(result)
    assert result.function.size <= 500
    falling = fit(X, y, grid=result, constraints=Monotone(0, False))
    assert not is_process(falling)
    assert falling.function.gradient(fresh)[:, 0].max() <= 1e-8
    others = fit(X, y, grid=result, loss="huber"), fit(X, y, grid=result, lam="gcv")
    streamed = fit(iter([(X[:70], y[:70]), (X[70:], y[70:])]), grid=result)
    for other in (*others, streamed):
        assert not is_process(other)
        assert other.terms == result.terms
        assert rms(other.function(fresh) - truth) < 0.05 * truth.std()


def test_weights_discount_noisy_rows(rng):
    errors = []
    for seed in range(5):
        X, y, fresh, truth = BRANIN.simulate(200, seed)
        noisy = rng.random(200) < 0.5
        y += noisy * 0.3 * truth.std() * rng.normal(size=200)
        result = fit(X, y, weights=np.where(noisy, 0.01, 1))
        errors.append(rms(result.function(fresh) - truth) / truth.std())
    assert np.median(errors) < 0.03


def test_repeats_at_an_operating_point_count_once(rng):
    X, y, fresh, truth = BRANIN.simulate(60, seed=0)
    samples = y.repeat(20) + 0.003 * truth.std() * rng.normal(size=1200)
    result, of_means = fit(X.repeat(20, axis=0), samples), fit(X, y)
    assert is_process(result)
    assert rms(result.function(fresh) - truth) < 1.1 * rms(of_means.function(fresh) - truth)
    assert_allclose(result.cv_rmse, of_means.cv_rmse, rtol=0.15)


def test_a_pickle_keeps_the_figures_and_no_row(borehole):
    result, X, _, fresh, _ = borehole
    data = pickle.dumps(result)
    copy = pickle.loads(data)
    assert not any(row[:2].tobytes() in data for row in X)
    assert_allclose(copy.standard_errors(fresh), result.standard_errors(fresh))
    assert str(copy) == str(result)
    assert 0.01 < copy.curve.lam[copy.curve.best[0]] / result.lam < 100


def test_levels_skew_and_no_noise(rng):
    X = np.column_stack([rng.choice([1, 2, 7.0], 150), rng.exponential(size=150), rng.random(150)])
    y = np.log(X[:, 0] + X[:, 1] + 1) * np.cos(2 * X[:, 2])
    with warnings.catch_warnings(action="error"):
        result = fit(X[:120], y[:120], interpolation="multilinear")
    searched = fit(X[:120], y[:120], interpolation="multilinear", order=2)
    assert is_process(result)
    assert rms(result.function(X[120:]) - y[120:]) < rms(searched.function(X[120:]) - y[120:])


def test_bands_and_cv_rmse_hold_on_very_few_rows():
    covered, stated = [], []
    for seed in range(8):
        X, y, fresh, truth = DEVELOPMENT["Wing weight"].simulate(60, seed)
        result, fresh, truth = fit(X, y), fresh[:300], truth[:300]
        errors = result.function(fresh) - truth
        covered.append(np.nanmean(np.abs(errors) < 1.96 * result.standard_errors(fresh)))
        stated.append(result.cv_rmse / np.hypot(rms(errors), 0.03 * truth.std()))
    assert 0.88 < np.mean(covered) < 0.99
    assert 0.75 < np.median(stated) < 1.3


def test_an_average_with_the_search_beats_it_and_can_be_fitted_again():
    def truth(X):  # a kink suits the search, and the product of five inputs the process
        return np.abs(X[:, 0] - 0.4) + np.exp(X[:, 1:].mean(axis=1) ** 2 * 2) * np.sin(2 * X[:, 1])

    random = np.random.default_rng(0)
    X, fresh = random.random((120, 6)), random.random((500, 6))
    y = truth(X) + (X[:, 2] > 0.5) / 4 + 0.02 * random.normal(size=120)
    exact = truth(fresh) + (fresh[:, 2] > 0.5) / 4
    result, searched = (fit(X, y, order=order, combinations=False) for order in (None, 2))
    assert 0 < result.structure.process.share < 1
    assert rms(result.function(fresh) - exact) < rms(searched.function(fresh) - exact)
    assert result.function.size <= 6000
    again = fit(X, y, grid=result.structure)
    assert_allclose(again.function(fresh), result.function(fresh), atol=1e-6)
    copy = pickle.loads(pickle.dumps(result))
    assert_allclose(copy.standard_errors(fresh), result.standard_errors(fresh))


def test_distilling_recovers_what_correlated_inputs_allow(rng):
    t = rng.random(200)
    X = np.column_stack([t, t + 0.01 * rng.normal(size=200)])
    curves = Basis([(Grid([np.linspace(-0.1, 1.1, 25)]), [k]) for k in (0, 1)], 2)
    weights, lost = distilled(curves, np.zeros(50), lambda points: points.prod(axis=1), X)
    assert rms(curves.matrix(X) @ weights - X.prod(axis=1)) < 1e-3  # ab is about (a^2 + b^2) / 2
    assert lost < 1e-6


def test_a_grid_of_rows_is_interpolated_by_curves(rng):
    X, fresh = (
        np.array(list(itertools.product(np.linspace(0, 1, 10), repeat=2))),
        rng.random((500, 2)),
    )
    straight = RegularGridInterpolator([np.linspace(0, 1, 10)] * 2, BRANIN(X).reshape(10, 10))
    errors = fit(X, BRANIN(X)).function(fresh) - BRANIN(fresh)
    assert rms(errors) < 0.2 * rms(straight(fresh) - BRANIN(fresh))


def test_idle_inputs_seldom_get_a_table(rng):
    used = []
    for _ in range(12):
        X = rng.random((150, 4))
        result = fit(X, np.exp(2 * X[:, 0] * X[:, 2]) + 0.03 * rng.normal(size=150))
        used.append(np.isfinite(result.function.domain[0]))
    assert np.all(used, axis=0)[[0, 2]].all()
    assert np.mean(used, axis=0)[[1, 3]].mean() < 0.3


def test_true_constraints_hold_and_keep_the_accuracy():
    X, y, fresh, truth = DEVELOPMENT["Park"].simulate(100, seed=0)
    constraints = [Monotone(0), Monotone(1), Bounds(0.5, None)]
    result, searched = (fit(X, y, constraints=constraints, order=order) for order in (None, 2))
    assert is_process(result)
    low, high = result.function.domain
    anywhere = low + (high - low) * fresh
    assert result.function.gradient(anywhere)[:, :2].min() >= -1e-8
    assert result.function(anywhere).min() >= 0.5 - 1e-8
    assert rms(result.function(fresh) - truth) < rms(searched.function(fresh) - truth)


def test_max_bytes_holds(borehole):
    _, X, y, fresh, truth = borehole
    result = fit(X, y, max_bytes=1500)
    assert is_process(result)
    assert ExportFormat.checked(None).bytes(result) <= 1500
    assert rms(result.function(fresh) - truth) < 0.06 * truth.std()


def test_what_a_process_cannot_take_goes_to_the_search():
    X, y, *_ = BRANIN.simulate(60, seed=0)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "kind": ["p", "q"] * 30})
    for rows, targets, options in [
        (frame, y, {}),
        (X, np.column_stack([y, y**2]), {}),
        (X, y, {"loss": "absolute"}),
        (X, y, {"terms": [0, Times(1, (0,))]}),
        (X, y, {"groups": np.arange(60) % 6}),
    ]:
        result, searched = (fit(rows, targets, order=order, **options) for order in (None, 2))
        assert_allclose(result.function(rows), searched.function(rows))


def test_the_estimator_the_command_and_the_model_file_agree(borehole, tmp_path):
    result, X, y, fresh, _ = borehole
    values, errors = PWASRegressor().fit(X, y).predict(fresh, return_std=True)
    assert_allclose(values, result.function(fresh))
    assert_allclose(errors, result.standard_errors(fresh))
    assert_allclose(load(save(result, tmp_path / "saved.json"))(fresh), values)
    pd.DataFrame(X, columns=list("abcdefgh")).assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    assert not main(
        ["fit", str(tmp_path / "rows.csv"), "--target", "y", "-o", str(tmp_path / "m.json")]
    )
    assert_allclose(load(tmp_path / "m.json")(fresh), values, rtol=1e-6)


@pytest.mark.parametrize("weight", [1, 25])
def test_a_stated_noise_widens_the_bands_to_the_scatter_that_it_would_cause(rng, weight):
    X, weights, noise = rng.random((60, 2)), np.full(60, weight), 0.1
    y = np.sin(3 * X[:, 0] * X[:, 1]) + 0.01 * rng.normal(size=60)
    result = fit(X, y, weights=weights, noise=noise * np.sqrt(weight))
    assert is_process(result)
    refits = [fit(X, y + noise * rng.normal(size=60), grid=result).function(X) for _ in range(20)]
    assert rms(result.standard_errors(X)) == pytest.approx(rms(np.std(refits, axis=0)), rel=0.25)


def test_distilling_repeats_the_values_of_levels_and_of_no_other_input(rng):
    X = np.column_stack([rng.random(100), rng.integers(4, size=100)])
    points = points_among(X, 4000)
    assert np.isin(points[:, 0], X[:, 0]).mean() < 0.02  # only where clipped to the range
    assert np.isin(points[:, 1], X[:, 1]).mean() > 0.6
