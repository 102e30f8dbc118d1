"""The cost model, the trace estimator and the split of the null space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from mobydic import Basis, Grid
from mobydic.penalties.quadratic import unit_free
from mobydic.solvers import Pencil, cost, direct
from mobydic.solvers.traces import hutchinson, random_signs


def pencil_of(X, intervals):
    basis = Basis.of(Grid([np.linspace(0, 1, intervals + 1)] * X.shape[1]))
    G = basis.matrix(X)
    return Pencil(sparse.csr_array(G.T @ G), unit_free(basis, 2))


@pytest.mark.parametrize(
    ("inputs", "intervals", "method"),
    [(2, 4, "dense Cholesky"), (2, 40, "banded Cholesky"), (2, 450, "SuperLU")],
)
def test_the_estimate_is_that_of_the_method_that_runs(rng, inputs, intervals, method):
    pencil = pencil_of(rng.random((500, inputs)), intervals)
    chosen, invertible = direct.cheapest(pencil), direct.cheapest(pencil, direct.INVERTIBLE)
    assert chosen.name == method
    assert cost.factorisation(pencil) == chosen.work(pencil)
    assert cost.invertible_factorisation(pencil) == invertible.work(pencil)


def test_hutchinson_s_estimate_is_within_its_standard_error(rng):
    root = rng.normal(size=(60, 60))
    A, signs = root @ root.T, random_signs((60, 400))
    variance = 2 * (np.sum(A**2) - np.sum(A.diagonal() ** 2)) / 400
    assert abs(hutchinson(signs, A @ signs) - np.trace(A)) < 3 * np.sqrt(variance)
    assert hutchinson(signs, A.diagonal()[:, None] * signs) == pytest.approx(np.trace(A))


def test_rows_on_a_line_leave_the_slope_across_it_unidentified(rng):
    pencil = pencil_of(np.repeat(rng.random((100, 1)), 2, axis=1), 5)
    H, Q, Z = pencil.gram.toarray(), pencil.penalty.matrix.toarray(), pencil.identified
    assert_allclose(Z.T @ H @ Z, np.eye(2), atol=1e-12)
    assert_allclose(Q @ Z, 0, atol=1e-10)
    unseen = linalg.null_space(H + Q, rcond=1e-12)
    assert unseen.shape == pencil.unidentified.shape == (36, 1)
    assert_allclose(linalg.subspace_angles(unseen, pencil.unidentified), 0, atol=1e-8)
