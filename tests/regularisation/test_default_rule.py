"""The default rule of `tikhonov`, against the best lambda and against GCV. All is simulated."""

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import sparse

from mobydic import tikhonov
from mobydic.regularisation.inverse.problems import blurred_scene, phillips, shaw
from tests.oracles import seeds


def gravity(size):
    t = (np.arange(size) + 0.5) / size
    A = 0.25 / (0.25**2 + np.subtract.outer(t, t) ** 2) ** 1.5 / size
    return A, np.sin(np.pi * t) + 0.5 * np.sin(2 * np.pi * t)


def draws(rng, A, x, level, count):
    clean = A @ x
    return clean[:, None] + level * np.sqrt(np.mean(clean**2)) * rng.normal(
        size=(len(clean), count)
    )


def errors(found, x):
    return np.linalg.norm(found - x[:, None], axis=0)


@pytest.mark.exhaustive(sample=5)
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize(("size", "level"), [(32, 0.01), (64, 0.001), (128, 0.1)])
@pytest.mark.parametrize("problem", [shaw, phillips, gravity])
def test_an_ill_posed_problem_seldom_gets_ten_times_the_best_error(
    rng, problem, size, level, order
):
    (A, x), L = problem(size), np.diff(np.eye(size), order, axis=0)
    B = draws(rng, A, x, level, 1000)
    each = (np.linalg.solve(A.T @ A + lam * L.T @ L, A.T @ B) for lam in np.logspace(-9, 3, 49))
    ratios = errors(tikhonov(A, B, L=L).x, x) / np.min([errors(found, x) for found in each], axis=0)
    assert np.mean(ratios > 10) < 0.01
    assert np.median(ratios) < 2.5


def ridge(rng, rows, columns):
    return rng.normal(size=(rows, columns)), rng.normal(size=columns), None, 40


def series(rng):
    return sparse.eye_array(3000), np.sin(60 * np.linspace(0, 1, 3000) ** 2), 2, 3


@pytest.mark.parametrize("level", [1.0, 0.05])
@pytest.mark.parametrize(
    "case",
    [
        lambda rng: ridge(rng, 50, 3),
        lambda rng: ridge(rng, 200, 50),
        lambda rng: ridge(rng, 50, 100),
        series,
        lambda rng: (*blurred_scene(64, 1.0), None, 1),
    ],
    ids=["few columns", "tall", "wide", "series", "image"],
)
def test_it_is_about_as_good_as_gcv_where_that_works(rng, case, level):
    A, x, L, count = case(rng)
    B = draws(rng, A, x, level, count)
    ours, gcv = (errors(tikhonov(A, B, L=L, lam=lam).x, x) for lam in (None, "gcv"))
    assert np.median(ours) < 1.1 * np.median(gcv)


@given(seeds)
def test_neither_the_method_nor_the_units_change_the_solution(seed):
    rng = np.random.default_rng(seed)
    (A, x), L = phillips(40), int(rng.integers(3)) or None
    b, (unit, scale) = draws(rng, A, x, 0.05, 1)[:, 0], 10 ** rng.uniform(-6, 6, 2)
    other = tikhonov(scale * A, unit * b, L=L, method="cholesky").x * scale / unit
    assert_allclose(other, tikhonov(A, b, L=L).x, atol=0.01)


@pytest.mark.parametrize("level", [1.0, 0.1])
def test_probes_that_misjudge_the_dof_do_not_mislead_it(rng, level):
    ratios = []
    for columns in range(20, 32):
        A, x = rng.normal(size=(100, columns)), rng.normal(size=columns)
        B = draws(rng, A, x, level, 1)
        probed, exact = (errors(tikhonov(A, B, method=each).x, x) for each in ("hybrid", "svd"))
        ratios.append(probed / exact)
    assert np.mean(ratios) < 1.1


def test_exact_data_with_rows_to_spare_are_solved_exactly(rng):
    A, x = rng.normal(size=(8, 5)), rng.normal(size=5)
    assert_allclose(tikhonov(A, A @ x).x, x, atol=1e-5)
