"""Small inputs on which the toolbox's defaults, or a peer's, give a wrong table."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mobydic import fit
from tests.oracles import smooth_data


@pytest.mark.parametrize("order", [0, 1, 2])
def test_an_empty_vertex_is_not_pulled_to_zero(order):
    assert fit([0, 1], [900, 900], grid=2, order=order).function(0.5) == pytest.approx(900)


def test_a_hole_is_filled_and_kelvin_and_celsius_agree(rng):
    X = rng.random((3000, 2))
    hole = np.hypot(*(X - 0.5).T) < 0.2
    truth = 900 + 30 * X[:, 0] + 10 * X[:, 1] ** 2
    kelvin = (truth + rng.normal(size=3000))[~hole]
    filled = fit(X[~hole], kelvin, grid=20).function(X[hole])
    assert np.abs(filled - truth[hole]).max() < 1
    assert_allclose(fit(X[~hole], kelvin - 273.15, grid=20).function(X[hole]) + 273.15, filled)


def test_the_units_of_an_input_do_not_matter(rng):
    (X, y), units = smooth_data(rng, 300, 2), [1000, 1]
    assert_allclose(fit(X * units, y, grid=8).function(X * units), fit(X, y, grid=8).function(X))


def test_uneven_knots_do_not_bend_a_line():
    assert fit([0, 1], [0, 10], grid=[[0, 0.1, 1]]).function(0.1) == pytest.approx(1)


def test_a_trend_goes_on_past_the_data():
    result = fit([0, 0.25, 0.5], [0, 1, 2], grid=4, domain=[[0], [1]])
    assert result.function(1) == pytest.approx(4)


def test_repeated_rows_do_not_change_what_lam_means(rng):
    X, y = smooth_data(rng, 100, 2)
    once, tenfold = (fit(X.repeat(k, axis=0), y.repeat(k), grid=6, lam=1e-4) for k in (1, 10))
    assert_allclose(tenfold.function.weights, once.function.weights)


def test_a_plane_in_six_inputs_is_recovered(rng):
    X, fresh, slopes = rng.random((2000, 6)), rng.uniform(0.01, 0.99, (100, 6)), 100 * rng.random(6)
    assert_allclose(
        fit(X, 900 + X @ slopes, grid=3).function(fresh), 900 + fresh @ slopes, rtol=1e-12
    )


def test_a_constant_column_is_left_out(rng):
    X, y = smooth_data(rng, 100, 2)
    result = fit(np.insert(X, 1, 7.0, axis=1), y, grid=4)
    assert result.left_out == (1,)
    assert_allclose(result.function(np.insert(X, 1, 8.0, axis=1)), fit(X, y, grid=4).function(X))
