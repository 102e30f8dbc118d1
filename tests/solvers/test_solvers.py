import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks import baseline
from mobydic import Basis, ConvergenceError, Grid, fit
from mobydic.data.assembly import penalised_system
from mobydic.data.columns import Columns
from mobydic.data.rows import Samples
from mobydic.penalties.quadratic import unit_free
from mobydic.selection import paths
from mobydic.solvers import cost, direct, solve
from tests import oracles

KNOTS = [np.linspace(0, 1, 90), np.array([0, 0.1, 0.5, 0.6, 1])]  # worth reordering


@pytest.fixture(params=[0, 1, 2])
def holed(request, rng):
    """A problem with a hole in its data, and a dense solver for it."""
    X, y = oracles.smooth_data(rng, 600, 2)
    X, y = (array[np.abs(X[:, 0] - 0.5) > 0.1] for array in (X, y - y.mean()))
    basis, order = Basis.of(Grid(KNOTS)), request.param
    samples = Samples((Columns.of(X, "X"),), Columns.of(y, "y"))
    problem = penalised_system(basis, samples, unit_free(basis, order), towards="zero")
    G, L = baseline.basis(KNOTS, X).toarray(), oracles.roughness_rows(KNOTS, order)
    return problem, lambda lam: oracles.ridge(G, y[:, None], L, lam)


@pytest.mark.parametrize("method", direct.METHODS)
@pytest.mark.parametrize("ratio", [1e-6, 1e8])
def test_direct_methods(holed, method, ratio):
    problem, dense = holed
    lam = ratio * problem.pencil.balance
    factors, (weights, dof) = direct.Factorisation(problem.pencil, lam, method), dense(lam)
    assert_allclose(problem.prior + factors.solve(problem.rhs), weights, atol=1e-6)
    if method in direct.INVERTIBLE:
        assert_allclose(factors.dof(), dof, rtol=1e-6)


@pytest.mark.parametrize("path", [paths.FactoredPath, paths.SpectralPath])
def test_paths_follow_the_dense_solution(holed, path):
    problem, dense = holed
    for lam in problem.pencil.balance * np.array([1e-3, 1e3]):
        for found, expected in zip(path(problem).at(lam)[:2], dense(lam), strict=True):
            assert_allclose(found, expected, atol=1e-6)


def test_an_estimated_trace_chooses_as_well_as_the_exact_one(rng, monkeypatch):
    X, y = oracles.smooth_data(rng, 4000, 2)
    exact = fit(X, y, grid=20)
    monkeypatch.setattr(cost, "EXACT_TRACE_BUDGET", 0)
    estimated, given = fit(X, y, grid=20), fit(X, y, grid=20, lam=exact.lam)
    assert estimated.dof_is_estimated
    assert given.dof == pytest.approx(exact.dof, rel=0.15)
    monkeypatch.undo()
    check = fit(X, y, grid=20, lam=estimated.lam)
    assert (check.rmse / (1 - check.dof / 4000)) ** 2 < 1.001 * exact.curve.score.min()


def test_the_solver_follows_the_structure(rng):
    X, y = oracles.smooth_data(rng, 50_000, 4)
    assert fit(X[:, :2], y, grid=20, lam=1e-6).solver == "banded Cholesky"
    assert fit(X, y, grid=7, lam=1e-6).solver == "conjugate gradients"
    assert fit(X, y, grid=6, terms=[(0, 1), (2, 3)], lam=1e-6).solver == "dense Cholesky"


def test_a_wrong_answer_is_caught(holed, monkeypatch):
    for factors in (direct.Factorisation, *direct.METHODS):
        monkeypatch.setattr(factors, "solve", lambda self, rhs: 1e-3 * rhs)
    with pytest.raises(ConvergenceError):
        solve(holed[0].pencil, 1.0, holed[0].rhs, most_steps=0)


def test_running_out_of_steps_raises(holed, monkeypatch):
    for method in direct.METHODS:
        monkeypatch.setattr(method, "work", lambda pencil: np.inf)
    with pytest.raises(ConvergenceError, match="conjugate gradients"):
        solve(holed[0].pencil, 1e-3, holed[0].rhs, most_steps=3)


@pytest.mark.parametrize("grid", [[3], [9, 14], [60, 2]])
def test_many_outputs_are_solved_as_each_alone(rng, grid):
    X, Y = rng.random((400, len(grid))), rng.normal(size=(400, 40))
    together = fit(X, Y, grid=grid, lam=1e-5).function.weights
    alone = [fit(X, y, grid=grid, lam=1e-5).function.weights for y in Y.T]
    assert_allclose(together.T, alone, atol=1e-9)
