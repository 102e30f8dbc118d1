"""Grids on which rounding, or one long library call, would spoil a fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.interpolate import make_smoothing_spline

import mobydic
from benchmarks import baseline
from mobydic import TooLargeError, fit
from mobydic.selection import paths
from mobydic.solvers import Pencil, cost, direct
from mobydic.solvers.kernels import SymmetricMatrix
from mobydic.solvers.multigrid import Multigrid
from mobydic.solvers.pencil import Entries
from tests import oracles


def with_twins(gap, count):
    return np.sort(np.r_[np.linspace(0, 1, 7), 0.5 + gap * np.arange(1, count + 1)])


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("gap", [1e-9, 1e-12, 2e-16])
def test_knots_that_nearly_coincide(rng, gap, count, order):
    X, y = oracles.smooth_data(rng, 400, 2)
    knots = [with_twins(gap, count)] * 2
    found = fit(X, y, grid=knots, order=order, lam=1e-4)
    apart = [with_twins(1e-6, count)] * 2  # as close as the dense formula bears
    G, L = baseline.basis(knots, X).toarray(), oracles.roughness_rows(apart, order)
    expected, _ = oracles.ridge(G, y, L, 1e-4 * len(y))
    # A kink between two short cells is stiffer still, so runs of them keep a digit less.
    assert_allclose(found.function.weights, expected, atol=1e-4 if count == 1 else 1e-3)
    chosen = [
        fit(X, y, grid=grid, order=order).lam for grid in (knots, [with_twins(1e-3, count)] * 2)
    ]
    assert chosen[0] == pytest.approx(chosen[1], rel=0.3)


@pytest.mark.parametrize("knots", [[0, 1, 1e6], [-1e6, 0, 0.2, 0.5, 1, 1e6]])
def test_far_off_knots_leave_planes_free(rng, knots):
    X = np.r_[rng.random(50), knots][:, None]
    found = fit(X, 2 * X[:, 0], grid=[knots], lam=1e40)
    assert_allclose(found.function.weights, 2 * np.array(knots), atol=1e-6)


def test_geometric_knots_keep_their_exact_penalty(rng):
    knots = [np.r_[0, np.geomspace(1e-6, 1, 13)]]
    X = 10 ** rng.uniform(-6, 0, (200, 1))
    y = np.sin(np.log(X[:, 0]))
    G, L = baseline.basis(knots, X).toarray(), oracles.roughness_rows(knots, 2)
    expected, _ = oracles.ridge(G, y, L, 1e-17 * len(y))
    assert_allclose(fit(X, y, grid=knots, lam=1e-17).function.weights, expected, atol=1e-6)


@pytest.mark.parametrize("lam", [1e-9, 1e-5, 1e-2])
def test_a_very_long_axis_gives_the_smoothing_spline(rng, lam):
    x = np.linspace(0, 1, 300)
    y = np.sin(6 * x) + 0.1 * rng.normal(size=len(x))
    found = fit(x[:, None], np.c_[y, -y], grid=100_003, lam=lam)
    spline = make_smoothing_spline(x, y, lam=lam * len(x))
    between = rng.random(500)
    assert_allclose(found.function(between[:, None]), np.outer(spline(between), [1, -1]), atol=5e-4)
    short = fit(x[:, None], y, grid=1500, lam=lam)
    assert found.dof == pytest.approx(short.dof, rel=1e-3)
    assert found.cv_rmse == pytest.approx([short.cv_rmse] * 2, rel=1e-3)


def test_lambda_on_a_very_long_axis_is_that_of_a_shorter_one(rng):
    X, y = oracles.smooth_data(rng, 3000, 1)
    long, short = (fit(X, y, grid=count) for count in (100_000, 500))
    assert long.dof == pytest.approx(short.dof, rel=0.15)
    assert_allclose(long.function(X), short.function(X), atol=3e-3)


@pytest.mark.parametrize("rule", ["loo", "reml"])
def test_rules_that_must_factor_are_refused_before_any_trial(rng, rule, monkeypatch):
    monkeypatch.delattr(paths.EstimatedPath, "at")
    with pytest.raises(TooLargeError, match=f'"{rule}" must factor.*38,416 weights.*"gcv"'):
        fit(*oracles.smooth_data(rng, 20_000, 4), grid=13, lam=rule)


def test_a_search_by_probes_stops_where_only_the_free_part_is_left(rng, monkeypatch):
    X, y = oracles.smooth_data(rng, 500, 2)
    exact = fit(X, y, grid=12, lam="lcurve")
    monkeypatch.setattr(cost, "EXACT_TRACE_BUDGET", 0)
    estimated = fit(X, y, grid=12, lam="lcurve")
    assert estimated.dof_is_estimated
    assert estimated.curve.lam.max() < 11 * exact.curve.lam.max()


def test_outputs_that_a_plane_explains_cost_no_trials(rng, monkeypatch):
    monkeypatch.setattr(cost, "EXACT_TRACE_BUDGET", 0)
    X, y = oracles.smooth_data(rng, 500, 2)
    alone, beside = fit(X, y, grid=12), fit(X, np.c_[0 * y, y, X[:, 0]], grid=12)
    assert_allclose(beside.curve.lam, alone.curve.lam)
    assert_allclose(beside.dof, [3, alone.dof, 3])


def definite(size, width, coupling=1.0):
    diagonals = [-coupling, -1.0, 2.1 + 2 * coupling, -1.0, -coupling]
    offsets = [-width, -1, 0, 1, width]
    return sparse.diags_array(diagonals, offsets=offsets, shape=(size, size), format="csr")


@pytest.mark.parametrize("size", [31, 60, 90, 121, 300])
@pytest.mark.parametrize(
    ("method", "wide_band"),
    [(direct.BandedCholesky, 1000), (direct.BandedCholesky, 0), (direct.DenseCholesky, 0)],
)
def test_factoring_in_steps_changes_nothing(rng, method, wide_band, size, monkeypatch):
    for module in ("direct", "dense"):
        monkeypatch.setattr(f"mobydic.solvers.{module}.WIDE_BAND", wide_band)
    monkeypatch.setattr(cost, "UNINTERRUPTED_WORK", 0)
    for name, value in {"LARGE_SIZE": 0, "PANEL": 20, "BLOCK": 50}.items():
        monkeypatch.setattr(f"mobydic.solvers.dense.{name}", value)
    matrix, rhs, places = definite(size, 30), rng.normal(size=(size, 2)), np.arange(size)
    factors, inverse = (
        method(Pencil.alone(matrix), [Entries.below(matrix)]),
        np.linalg.inv(matrix.toarray()),
    )
    assert_allclose(factors.solve(rhs), inverse @ rhs, atol=1e-12)
    assert_allclose(factors.inverse_at(places, places), inverse.diagonal())
    assert_allclose(factors.inverse_at(places[20:], places[:-20]), inverse.diagonal(20))
    matrix[size - 1, size - 1] = -1.0
    with pytest.raises(np.linalg.LinAlgError):
        method(Pencil.alone(matrix), [Entries.below(matrix)])


@pytest.mark.parametrize("coupling", [1.0, 1e-22])
def test_many_columns_are_solved_by_blocks(coupling):
    matrix = definite(1000, 60, coupling)
    rhs = np.eye(1000, 400) * np.r_[0, 1e-30, 1e30, np.ones(397)]
    pencil = Pencil.alone(matrix)
    found = direct.BandedCholesky(pencil, [Entries.below(matrix)]).solve(rhs)
    scale = np.maximum(rhs.max(axis=0), 1e-300)
    assert_allclose(found / scale, np.linalg.solve(matrix.toarray(), rhs) / scale, atol=1e-13)


def test_the_inverse_of_a_thin_plate_stays_accurate_along_its_band():
    def laplacian(count):
        return sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(count, count))

    membrane = sparse.kronsum(laplacian(33), laplacian(50), format="csr")
    plate, places = membrane @ membrane, np.arange(33 * 50)
    factors = direct.BandedCholesky(Pencil.alone(plate), [Entries.below(plate)])
    expected = np.linalg.inv(plate.toarray()).diagonal()
    assert_allclose(factors.inverse_at(places, places), expected, rtol=1e-7)


def test_both_sweeps_at_once_are_symmetric_gauss_seidel(rng):
    matrix, rhs = definite(50, 7), rng.normal(size=(50, 4))
    x, lower = np.empty_like(rhs), np.tril(matrix.toarray())
    SymmetricMatrix.sum(matrix, 0.0, matrix).sweep_down_and_up(rhs, x)
    assert_allclose(lower @ (lower.T @ x / lower.diagonal()[:, None]), rhs, atol=1e-12)


def test_an_iteration_that_is_too_slow_gives_way_early(rng, monkeypatch):
    """With few rows a vertex and a faint penalty, sweeps alone would take thousands of steps."""
    cycles, cycle = [], Multigrid.cycle
    monkeypatch.setattr(Multigrid, "cycle", lambda *given: cycles.append(1) or cycle(*given))
    X = rng.random((2000, 4))
    result = mobydic.fit(X, np.sin(3 * X).sum(axis=1), grid=6, lam=1e-11)
    assert result.solver == "banded Cholesky"
    assert 0 < len(cycles) < 100
