"""The short cuts of small fits give what the long way gives."""

import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_info, threadpool_limits

from mobydic import Basis, Grid, fit
from mobydic.penalties.quadratic import edge_sum, unit_free
from mobydic.solvers import cost, direct, pencil, problem
from mobydic.threads import one_blas_thread


def basis_over(*knots):
    return Basis.of(Grid(knots))


@pytest.mark.parametrize("lam", 10.0 ** np.arange(-14, 16, 3))
@pytest.mark.parametrize(
    "layout", ["spread", "on a line", "nearly on a line", "in a corner", "sum"]
)
def test_solving_the_whole_system_changes_nothing(rng, monkeypatch, layout, lam):
    X = rng.random((150, 2))
    if "line" in layout:  # so that the data leave a plane unidentified, or almost
        X[:, 1] = X[:, 0] + (1e-7 * X[:, 1] if "nearly" in layout else 0)
    X *= 0.2 if layout == "in a corner" else 0.99
    y, terms = np.sin(4 * X).sum(axis=1), [(0,), (1,)] if layout == "sum" else None
    options = {"grid": 7, "lam": lam, "terms": terms, "domain": [[0, 0], [1, 1]]}
    quick = fit(X, y, **options)
    monkeypatch.setattr(problem, "SMALL_WORK", 0)
    usual = fit(X, y, **options)
    np.testing.assert_allclose(quick.function.weights, usual.function.weights, rtol=0, atol=1e-9)
    assert quick.solver == usual.solver


@pytest.mark.parametrize("count", [0, 1, pencil.FEW_ENTRIES, pencil.FEW_ENTRIES + 1])
def test_mirrored_entries_add_up_to_the_symmetric_matrix(rng, count):
    rows, columns = np.sort(rng.integers(40, size=(2, count)), axis=0)
    values, triangle = rng.normal(size=count), np.zeros((40, 40))
    np.add.at(triangle, (rows, columns), values)
    matrix = pencil.Entries(rows, columns, values).mirrored(40)
    np.testing.assert_allclose(matrix.toarray(), triangle + np.triu(triangle, 1).T, atol=1e-14)
    assert matrix.has_canonical_format


def test_only_grids_with_the_same_penalty_share_it():
    even, shifted = basis_over(np.linspace(0, 1, 8)), basis_over(np.linspace(-0.3, 47.1, 8))
    assert unit_free(even, 2) is unit_free(shifted, 2)
    assert unit_free(even, 2) is not unit_free(even, 1)
    assert unit_free(even, 2) is not unit_free(basis_over(np.linspace(0, 1, 8) ** 1.001), 2)
    slopes = [edge_sum(basis, 1).matrix.toarray() for basis in (even, shifted)]
    np.testing.assert_allclose(slopes[0], 47.4**2 * slopes[1])
    with pytest.raises(ValueError, match="read-only"):
        unit_free(even, 2).matrix.data[0] = 0


def test_the_outermost_limit_gives_blas_its_threads_back():
    def counts():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = counts()
        with one_blas_thread():
            with one_blas_thread():
                pass
            assert 1 in counts()
        assert counts() == before


@pytest.mark.parametrize("size", [2, 24, 25, 131])
@pytest.mark.parametrize("width", [0, 1, 2, direct.NARROW_WIDTH, direct.NARROW_WIDTH + 1])
def test_a_narrow_band_gives_the_entries_of_its_inverse(rng, size, width):
    root = np.triu(np.tril(rng.normal(size=(size, size))), -width)
    matrix = root @ root.T + 0.01 * np.eye(size)
    own = pencil.Pencil.alone(sparse.csr_array(matrix))
    rows, columns = np.indices(matrix.shape)
    found = direct.BandedCholesky(own, [own.lower_gram]).inverse_at(rows, columns)
    expected = np.where(abs(rows - columns) <= cost.MIN_BAND_WIDTH, np.linalg.inv(matrix), np.nan)
    np.testing.assert_allclose(found, expected, atol=1e-9)
