"""The iterative solver, against direct ones, and the limits on size."""

import signal
import subprocess
import sys
import time
import tracemalloc
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.linalg import splu

from benchmarks import baseline
from benchmarks.clusters import clustered
from mobydic import Basis, Grid, TooLargeError, fit, ridgeRegression
from mobydic.data.assembly import penalised_system
from mobydic.data.columns import Columns
from mobydic.data.rows import Samples
from mobydic.penalties.quadratic import unit_free
from mobydic.selection import paths
from mobydic.solvers import cost, direct, solve, subspaces
from mobydic.solvers.direct import SUPERLU_SYMMETRIC
from mobydic.solvers.multigrid import Multigrid
from tests import oracles

KNOTS = {
    "even": lambda rng, count: np.linspace(0, 1, count + 1),
    "random": lambda rng, count: np.r_[0, np.sort(rng.random(count - 1)), 1],
    "geometric": lambda rng, count: (np.geomspace(1, 100, count + 1) - 1) / 99,
}


def posed(basis, X, y, order):
    samples = Samples((Columns.of(X, "X"),), Columns.of(y, "y"))
    return penalised_system(basis, samples, unit_free(basis, order), towards="zero")


def iterated(problem, lam, rhs=None, **options):
    """Solve as if nothing but the coarsest grid could be factored."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mobydic.solvers.problem.cheapest", lambda pencil: Unaffordable)
        return solve(problem.pencil, lam, problem.rhs if rhs is None else rhs, **options)


class Unaffordable:
    work = staticmethod(lambda pencil: np.inf)


def factored(problem, lam):
    pencil = problem.pencil
    return pencil.break_ties(
        direct.factorise(pencil, lam, direct.cheapest(pencil)).solve(problem.rhs)
    )


@given(
    seed=st.integers(0, 99),
    counts=st.lists(st.integers(1, 7), min_size=1, max_size=3),
    order=st.integers(0, 2),
    decades=st.integers(-4, 8),
)
def test_iterating_gives_the_dense_solution(seed, counts, order, decades):
    rng = np.random.default_rng(seed)
    knots = [np.r_[0, rng.uniform(0.2, 1, count).cumsum()] for count in counts]
    knots = [axis / axis[-1] for axis in knots]
    X, y = oracles.smooth_data(rng, 40, len(counts))
    problem = posed(Basis.of(Grid(knots)), X, y, order)
    lam = problem.pencil.balance * 10.0**decades
    G, L = baseline.basis(knots, X).toarray(), oracles.roughness_rows(knots, order)
    expected, _ = oracles.ridge(G, y[:, None], L, lam)
    assert_allclose(problem.prior + iterated(problem, lam).weights, expected, atol=1e-7)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("spacing", KNOTS)
@pytest.mark.parametrize("shape", [(71, 58), (19, 12, 9)])
def test_it_is_as_accurate_as_factoring_in_the_holes_too(rng, shape, spacing, order):
    X, y = clustered(rng, 3000, len(shape))
    problem = posed(Basis.of(Grid(KNOTS[spacing](rng, count) for count in shape)), X, y, order)
    assert problem.pencil.support < 0.7 * problem.pencil.size
    for lam in problem.pencil.balance * np.array([1e-5, 1, 1e5, 1e20]):
        found, expected = iterated(problem, lam), factored(problem, lam)
        assert found.solver == "multigrid"
        assert found.steps < 130
        assert_allclose(found.weights, expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("spacing", KNOTS)
def test_the_steps_barely_grow_with_the_grid(rng, spacing, order):
    def steps(count):
        X, y = clustered(rng, count**2, 2)
        problem = posed(Basis.of(Grid([KNOTS[spacing](rng, count)] * 2)), X, y, order)
        return iterated(problem, 100 * problem.pencil.balance).steps

    assert steps(256) <= 1.5 * steps(64) < 50


@pytest.mark.parametrize(("rows_a_vertex", "searches"), [(30, False), (2, True)])
def test_a_covered_grid_is_searched_for_weak_spots_only_if_it_stalls(
    rng, monkeypatch, rows_a_vertex, searches
):
    X, y = oracles.smooth_data(rng, rows_a_vertex * 13**3, 3)
    problem = posed(Basis.of(Grid([np.linspace(0, 1, 13)] * 3)), X, y, 2)
    assert problem.pencil.support > 0.9 * problem.pencil.size
    monkeypatch.setattr(subspaces, "_weak_spots", spy := Mock(wraps=subspaces._weak_spots))
    lam = 1e-6 * problem.pencil.balance
    assert_allclose(iterated(problem, lam).weights, factored(problem, lam), atol=1e-8)
    assert spy.called == searches


@pytest.mark.parametrize("ratio", [1e-2, 1e2])
def test_sums_whose_terms_share_inputs(rng, ratio):
    X, y = oracles.smooth_data(rng, 20_000, 3)
    grid = Grid([np.linspace(0, 1, 28)] * 2)
    basis = Basis([(grid, (0, 1)), (grid, (1, 2)), (grid, (0, 2))], 3)
    problem = posed(basis, X, y, 2)
    lam = ratio * problem.pencil.balance
    found = iterated(problem, lam)
    assert found.steps < 60
    assert_allclose(found.weights, factored(problem, lam), atol=1e-7)


@pytest.fixture
def holed(rng):
    X, y = clustered(rng, 3000, 2)
    return posed(Basis.of(Grid([np.linspace(0, 1, 65)] * 2)), X, y, 2)


def test_columns_do_not_disturb_each_other(holed, rng):
    columns = holed.pencil.gram @ rng.normal(size=(holed.pencil.size, 6))
    columns *= [1, 1e-30, 0, 1e30, 1, 1]
    together = iterated(holed, holed.pencil.balance, columns).weights
    for k, column in enumerate(columns.T):
        alone = iterated(holed, holed.pencil.balance, column[:, None]).weights[:, 0]
        assert_allclose(together[:, k], alone, rtol=0, atol=1e-9 * np.abs(alone).max())


def test_a_warm_start_and_a_tolerance_save_steps(holed):
    lam = holed.pencil.balance
    cold, near = iterated(holed, lam), iterated(holed, 1.01 * lam).weights
    warm = iterated(holed, lam, start=near)
    assert_allclose(warm.weights, cold.weights, atol=1e-8)
    assert iterated(holed, lam, start=near, tolerance=1e-4).steps < warm.steps < cold.steps


def test_the_cycle_is_symmetric_and_positive(holed, rng):
    multigrid = Multigrid(holed.pencil, 1e-4 * holed.pencil.balance)
    assert multigrid.levels[0].subspaces
    vectors = rng.normal(size=(holed.pencil.size, 4))
    forms = vectors.T @ multigrid.cycle(vectors, multigrid.workspace(4))
    assert_allclose(forms, forms.T, atol=1e-8 * forms.max())
    assert np.linalg.eigvalsh(forms).min() > 0


@pytest.mark.parametrize("order", [1, 2])
def test_a_smooth_function_is_as_rough_on_the_coarser_grid(rng, order):
    grid = Grid([KNOTS["geometric"](rng, 150), np.linspace(0, 1, 120)])
    penalty = unit_free(Basis.of(grid), order)
    spread, coarse = penalty.coarser
    places = (spread == 1).T @ grid.vertices()

    def roughness(matrix, points):
        values = np.sin(3 * points[:, 0] + 2 * points[:, 1])
        return values @ matrix @ values

    assert len(places) < grid.size
    expected = roughness(penalty.matrix, grid.vertices())
    assert roughness(coarse.matrix, places) == pytest.approx(expected, rel=0.01)


def test_the_toolbox_s_regression_takes_multigrid_by_itself(rng):
    X, y = clustered(rng, 5000, 3)
    knots, box = [np.linspace(0, 1, 21)] * 3, [[0] * 3, [1] * 3]
    fpwas, info = ridgeRegression(X, y, 20, box, {"order": 1, "lambda": 1e-4})
    assert info["solver"] == "multigrid"
    expected, _ = baseline.fit([(knots, X)], y, 1e-4, 1)
    assert_allclose(np.ravel(fpwas.getWeights()), expected, atol=1e-9)


def test_lambda_by_probes_and_multigrid_is_as_good_as_the_exact_choice(rng, monkeypatch):
    X, y = clustered(rng, 4000, 3)
    options = {"grid": 14, "domain": [[0] * 3, [1] * 3]}
    exact = fit(X, y, **options)
    with monkeypatch.context() as patch:
        patch.setattr(cost, "EXACT_TRACE_BUDGET", 0)
        patch.setattr("mobydic.solvers.problem.cheapest", lambda pencil: Unaffordable)
        estimated = fit(X, y, **options)
        assert fit(X, y, **options).lam == estimated.lam
    assert (estimated.solver, estimated.dof_is_estimated) == ("multigrid", True)
    check = fit(X, y, lam=estimated.lam, **options)
    assert (check.rmse / (1 - check.dof / len(y))) ** 2 < 1.005 * exact.curve.score.min()


def test_warm_starts_leave_the_spare_rows_of_a_near_interpolation_right(rng, monkeypatch):
    X, y = oracles.smooth_data(rng, 300, 3)
    problem = posed(Basis.of(Grid([np.linspace(0, 1, 15)] * 3)), X, y, 2)
    G = baseline.basis([np.linspace(0, 1, 15)] * 3, X)
    probes = G.T @ rng.choice([-1.0, 1.0], (len(y), 4))
    path, pencil = paths.EstimatedPath(problem, probes), problem.pencil
    monkeypatch.setattr("mobydic.solvers.problem.cheapest", lambda pencil: Unaffordable)
    for lam in pencil.balance * np.logspace(-2, -5, 7):
        echoes = direct.factorise(pencil, lam, direct.cheapest(pencil)).solve(probes)
        spare = len(y) - np.sum(probes * echoes) / 4
        assert len(y) - path.at(lam).dof == pytest.approx(spare, rel=0.05)


@pytest.mark.parametrize(
    ("inputs", "options", "size"),
    [
        (20, {"grid": 10}, r"6.73e\+20 vertices"),
        (400, {"grid": 10}, r"e\+416 vertices"),
        (7, {"grid": 11}, r"35,831,808 vertices, would take about \d+ GB"),
        (22, {"grid": 1}, r"4,194,304 vertices, would take about \d+ GB"),
        (2, {"grid": 2500, "terms": [(0, 1)] * 3}, "3 terms"),
    ],
)
def test_too_large_a_fit_is_refused_before_allocating(rng, inputs, options, size):
    X, y = rng.random((50, inputs)), rng.random(50)
    fit(X[:, :1], y, grid=2)
    tracemalloc.start()
    try:
        with pytest.raises(TooLargeError, match=f"{size}.* sum of terms"):
            fit(X, y, **options)
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def test_too_many_outputs_for_the_grid_are_refused(rng):
    with pytest.raises(TooLargeError, match="GB"):
        fit(rng.random((50, 2)), rng.random((50, 2000)), grid=250, lam=1.0)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_search():
    script = """if True:
        import numpy as np, mobydic
        from mobydic.solvers import conjugate_gradients as solver
        combine = solver.combine
        solver.combine = lambda *arguments: (print(flush=True), combine(*arguments))
        X = np.random.default_rng(0).random((5000, 3))
        while True:
            mobydic.fit(X, np.sin(9 * X.sum(axis=1)), grid=40)
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            for _ in range(30):
                process.stdout.readline()
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()


def test_the_counted_work_is_that_of_superlu_s_factor(rng):
    G = Basis.of(Grid([np.linspace(0, 1, 9)] * 4)).matrix(rng.random((1500, 4)))
    matrix = sparse.csr_array(G.T @ G + sparse.eye_array(G.shape[1]))
    counts = np.diff(splu(matrix.tocsc(), **SUPERLU_SYMMETRIC).L.indptr)
    work = subspaces.column_squares(matrix)
    assert work == pytest.approx(np.sum(counts**2 - 1), rel=0.1)


def test_scattered_rows_of_many_inputs_are_interpolated_in_few_steps(rng):
    X, y = oracles.smooth_data(rng, 2000, 5)
    problem = posed(Basis.of(Grid([np.linspace(0, 1, 8)] * 5)), X, y, 2)
    found = iterated(problem, 1e-9 * problem.pencil.balance)
    assert found.steps < 100
    assert problem.equations.rss(problem.prior + found.weights) < 1e-10 * len(y)


def test_gcv_on_a_mid_size_table_probes_its_trials_but_not_its_dof(rng):
    X = rng.random((9000, 4))
    y = np.sin(4 * X).sum(axis=1) + 0.1 * rng.normal(size=len(X))
    found = fit(X, y, grid=6)
    around = [fit(X, y, grid=6, lam=found.lam * factor) for factor in (1, 0.7, 1.4)]
    scores = [(each.rmse / (len(X) - each.dof)) ** 2 for each in around]
    assert found.curve.dof_is_estimated
    assert not found.dof_is_estimated
    assert found.dof == pytest.approx(around[0].dof)
    assert scores[0] <= 1.001 * min(scores)
