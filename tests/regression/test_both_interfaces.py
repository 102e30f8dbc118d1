"""Awkward data, through `fit` and through `ridgeRegression`."""

import tracemalloc
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mobydic
from mobydic import InputError
from tests.oracles import smooth_data


class Outcome(NamedTuple):
    function: mobydic.PWASFunction
    residual: float
    lam: float


def python(X, y, grid, domain=None, lam=None, order=1):
    lam = "gcv" if lam is None else lam
    result = mobydic.fit(X, y, grid=grid, domain=domain, lam=lam, order=order)
    return Outcome(result.function, result.rmse * np.sqrt(len(y)), result.lam)


def matlab(X, y, grid, domain=None, lam=None, order=1):
    fpwas, info = mobydic.ridgeRegression(X, y, grid, domain, {"lambda": lam, "order": order})
    return Outcome(fpwas.function, info["residual"], info["lambda"])


@pytest.fixture(params=[python, matlab])
def regress(request):
    return request.param


UNIT_SQUARE = [[0, 0], [1, 1]]


@pytest.mark.parametrize("order", [0, 1])
def test_square_data_are_never_read_transposed(regress, order):
    X = [[0, 0], [1, 0]]
    assert_allclose(regress(X, [10, 20], 1, UNIT_SQUARE, 1e-12, order).function(X), [10, 20])


@pytest.mark.parametrize("lam", [None, 1e-3])
def test_one_row(regress, lam):
    assert_allclose(regress([[0.3, 0.4]], [7], 2, UNIT_SQUARE, lam).function.weights, 7)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("domain", [None, UNIT_SQUARE])
def test_values_that_are_not_finite_are_named(regress, rng, bad, domain):
    (X, y), first = smooth_data(rng, 200_000, 2), regress is matlab
    y[150_000] = bad
    with pytest.raises(InputError, match=f"(?i)y has {bad} in row {150_000 + first}"):
        regress(X, y, 3, domain)
    X[17, 1] = bad
    with pytest.raises(InputError, match=f"X has {bad} in row {17 + first}, column {1 + first}"):
        regress(X, y, 3, domain)


def test_masked_values_are_not_fitted(regress):
    with pytest.raises(InputError, match="nan in row"):
        regress([0, 1, 2], np.ma.masked_equal([1, -999, 3], -999), 2)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int16),
        lambda a: a.astype(">u2"),
        np.asfortranarray,
        lambda a: a.repeat(2, axis=0)[::2],
        read_only,
        lambda a: a.tolist(),
    ],
)
def test_any_type_and_layout_gives_the_float64_fit(regress, rng, convert):
    X, y = rng.integers(0, 30_000, (300, 2)).astype(float), rng.integers(0, 30_000, 300) * 1.0
    converted = regress(convert(X), convert(y), 4)
    assert_array_equal(converted.function.weights, regress(X, y, 4).function.weights)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"grid": 0}, "grid|P"),
        ({"grid": [[0, 0.5, 0.5, 1], [0, 1]]}, "grid|P"),
        ({"order": 3}, "order"),
        ({"lam": -1}, "lam"),
    ],
)
def test_bad_arguments_are_named(regress, rng, options, name):
    with pytest.raises(InputError, match=name):
        regress(*smooth_data(rng, 20, 2), **{"grid": 2} | options)


@pytest.mark.parametrize("lam", [1e14, 1e16])
def test_a_huge_lambda_gives_the_mean(regress, rng, lam):
    X, y = rng.random((300, 2)), rng.uniform(900, 930, 300)
    assert_allclose(regress(X, y, 8, lam=lam).function.weights, y.mean(), rtol=1e-12)


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("noise", [1e-3, 1e-5])
def test_a_large_offset_drowns_neither_residual_nor_gcv(regress, rng, order, noise):
    X = rng.random((2000, 2))
    truth = mobydic.PWASFunction.from_table([np.linspace(0, 1, 6)] * 2, rng.random((6, 6)))
    y = 1e9 + truth(X) + noise * rng.normal(size=2000)
    found = regress(X, y, 5, UNIT_SQUARE, order=order)
    assert found.residual == pytest.approx(np.linalg.norm(found.function(X) - y), rel=1e-2)
    assert found.residual == pytest.approx(noise * np.sqrt(2000), rel=0.05)


def peak_bytes(call):
    call()  # compiling takes memory too
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_eight_inputs_take_memory_in_proportion_to_the_non_zeros(regress, rng):
    X, y = smooth_data(rng, 5000, 8)
    non_zeros = 5000 * 9**2 + 4**8 * 17
    assert peak_bytes(lambda: regress(X, y, 3, lam=0.1)) < 80 * non_zeros


def test_memory_does_not_grow_with_the_rows(regress, rng):
    X, y = (array.astype(np.float32) for array in smooth_data(rng, 6_000_000, 2))
    threads = min(mobydic.threads.thread_count(), 46)
    assert peak_bytes(lambda: regress(X, y, 8, lam=0.1)) < (1 + threads) * 5e6
