"""What a default fit does, and admits, where it has no rows or its grid is too coarse."""

from itertools import product

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from scipy.interpolate import RegularGridInterpolator

from benchmarks.recordings import NOISE, truth
from mobydic import fit


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def covered(result, points, values):
    return np.mean(np.abs(result.function(points) - values) < 1.96 * result.standard_errors(points))


def test_a_hole_is_bridged_and_admitted():
    hole, errors = np.linspace(0.4, 0.6, 21)[:, None], []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.uniform(0, 0.6, (400, 1))
        x[x > 0.3] += 0.4
        result = fit(x, truth(x) + NOISE * rng.normal(size=400))
        errors.append(rms(result.function(hole) - truth(hole)))
        assert not result.coverage(hole).any()
        assert result.coverage(x).min() == 1
        assert result.standard_errors(hole).min() > 2 * np.median(result.standard_errors(x))
    assert np.median(errors) < 0.04


def test_bands_admit_what_a_factorial_did_not_measure(rng):
    X, fresh = np.array(list(product([-1.0, 0, 1], repeat=4))), rng.uniform(-1, 1, (1000, 4))
    y, values = (x[:, 0] ** 2 + x[:, 0] * x[:, 1] for x in (X, fresh))
    assert covered(fit(X, y + 0.02 * rng.normal(size=81)), fresh, values) > 0.88


def test_bands_include_the_error_of_a_coarse_grid(rng):
    X, fresh = rng.random((5000, 2)), rng.uniform(0.01, 0.99, (1000, 2))
    result = fit(X, truth(X) + 0.02 * rng.normal(size=5000), grid=3)
    assert 0.88 < covered(result, fresh, truth(fresh)) < 0.99


def test_bands_cover_terrain(rng):
    with get_sample_data("jacksboro_fault_dem.npz") as model:
        heights = model["elevation"].astype(float)
    terrain = RegularGridInterpolator([np.linspace(0, 1, n) for n in heights.shape], heights)
    X, fresh = rng.random((20_000, 2)), rng.uniform(0.01, 0.99, (2000, 2))
    assert 0.9 < covered(fit(X, terrain(X)), fresh, terrain(fresh)) < 0.98


def test_pure_noise_in_many_inputs_gives_the_mean():
    found = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        result = fit(rng.random((50, 100)), rng.normal(size=50))
        found.append((rms(result.function(rng.random((500, 100)))), result.cv_rmse))
    error, cv_rmse = np.median(found, axis=0)
    assert error < 0.3
    assert 0.8 < cv_rmse < 1.25


@pytest.mark.parametrize("noise", [0.001, 0.1])
@pytest.mark.parametrize("rows", [20, 300])
@pytest.mark.parametrize("law", ["random", "standard_normal"])
def test_a_plane_goes_on_as_far_as_new_rows_fall(law, rows, noise):
    ratios = []
    for seed in range(9):
        rng = np.random.default_rng(seed)
        X, fresh = (getattr(rng, law)((count, 2)) for count in (rows, 1000))
        y = 1 + X @ [2, -1] + noise * rng.normal(size=rows)
        line = np.linalg.lstsq(np.c_[X, np.ones(rows)], y)[0]
        values = 1 + fresh @ [2, -1]
        linear = rms(fresh @ line[:2] + line[2] - values)
        ratios.append(rms(fit(X, y).function(fresh) - values) / linear)
    assert np.median(ratios) < 1.5


def test_far_from_the_rows_the_table_still_clamps(rng):
    x = rng.random(50)
    function = fit(x, 2 * x).function
    assert function(10.0) == function(1e6) < 4


def test_a_stated_domain_gets_no_margin(rng):
    x = rng.random(50)
    assert fit(x, 2 * x, domain=[[0], [1]]).function.domain.tolist() == [[0], [1]]


def test_set_points_that_are_even_but_for_rounding_get_no_margin(rng):
    codes = np.linspace(60, 1000, 40).round()
    result = fit(codes, np.log(codes) + rng.normal(0, 0.01, 40))
    assert result.function.domain.ravel().tolist() == [60, 1000]
