import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mobydic
from benchmarks import baseline
from mobydic import Basis, Grid
from mobydic.data.columns import Columns
from mobydic.data.products import SparseProducts, TabledProducts
from mobydic.data.rows import Samples
from tests.oracles import smooth_data

KNOTS = [np.linspace(0, 1, 4), np.array([0, 0.2, 1]), np.linspace(0, 1, 3)]
GROUPS = [(1, 0), (2,), (0, 1, 2), (2, 1)]
BASIS = Basis((Grid(KNOTS[i] for i in group), group) for group in GROUPS)


def samples(X, y, weights):
    return Samples((Columns.of(X, "X"),), Columns.of(y, "y"), Columns.of(weights, "weights"))


@pytest.mark.parametrize("layout", [SparseProducts, TabledProducts])
def test_both_layouts_give_the_dense_sums(rng, monkeypatch, layout):
    monkeypatch.setattr("mobydic.data.rows.choose_products", lambda basis, rows: layout(basis))
    X, y, weights = rng.random((200_000, 3)), rng.normal(size=(200_000, 2)), rng.random(200_000)
    G = np.hstack([baseline.basis(g.knots, X[:, c]).toarray() for g, c in BASIS.terms])
    sums, trial = (
        samples(X, y, weights).normal_equations(BASIS),
        rng.random((BASIS.size, 2)),
    )
    assert_allclose(sums.gram.toarray(), (G.T * weights) @ G, atol=1e-8)
    assert_allclose(sums.moment_about(0 * trial), (G.T * weights) @ y, atol=1e-7)
    assert_allclose(sums.rss(trial), weights @ (G @ trial - y) ** 2)


def test_sums_over_parts_add_up(rng):
    rows = rng.random((500, 3)), np.sort(rng.normal(size=500)), rng.random(500)
    whole, first, second = (
        samples(*(array[part] for array in rows)).normal_equations(BASIS)
        for part in (slice(None), slice(100), slice(100, None))
    )
    trial = rng.random((BASIS.size, 1))
    assert_allclose((first + second).rss(trial), whole.rss(trial))
    assert (first + second).rows == 500


def large_fit(_=None):
    X, y = smooth_data(np.random.default_rng(1), 600_000, 2)
    return mobydic.fit(X, y, grid=9).function.weights


@pytest.mark.exhaustive
def test_the_thread_count_changes_nothing():
    script = "from tests.regression.test_sums import *; print(large_fit().tobytes().hex())"
    for threads in ("1", "3"):
        environment = os.environ | {
            "NUMBA_NUM_THREADS": threads,
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
        assert_array_equal(np.frombuffer(bytes.fromhex(output)), large_fit())


def test_calls_from_several_threads():
    with ThreadPoolExecutor(3) as pool:
        for weights in pool.map(large_fit, range(3)):
            assert_array_equal(weights, large_fit())


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_forked_child_can_fit():
    expected = large_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_fit).get(60), expected)


@pytest.mark.parametrize("interpolation", ["simplicial", "multilinear"])
def test_the_gram_matrix_of_many_terms(rng, interpolation):
    groups = [*combinations(range(5), 2), (0,), (3,), (1, 2, 4)]
    grids = [(Grid([np.linspace(0, 1, 3 + k) for k in group]), group) for group in groups]
    basis, X = Basis(grids, interpolation=interpolation), rng.random((60, 5))
    tables, G = TabledProducts(basis), basis.matrix(X).toarray()
    gram = tables.gram(tables.of(X, np.ones((1, len(X))), np.empty(0))[0])
    assert_allclose(gram.toarray(), G.T @ G, atol=1e-12)
