"""Automatic fits whose prior is a Gaussian process, on simulated rows whose truth is known."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from benchmarks.smooth_functions import DEVELOPMENT, plain_process, rms
from mobydic import Monotone, fit
from mobydic.data.rows import Block
from mobydic.process.kernel import SMOOTHNESSES, InputKernel, Kernel, Posterior
from mobydic.process.tuning import _Tuner
from mobydic.process.variance import PosteriorVariance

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
        ratios.append(rms(errors) / rms(plain_process(X, y)(fresh) - truth))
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
    rising = fit(X, y, grid=result, constraints=Monotone(0))
    assert rising.function.gradient(fresh)[:, 0].min() >= -1e-8
    others = fit(X, y, grid=result, loss="huber"), fit(X, y, grid=result, lam="gcv")
    streamed = fit(iter([(X[:70], y[:70]), (X[70:], y[70:])]), grid=result)
    for other in (rising, *others, streamed):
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
