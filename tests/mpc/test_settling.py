import numpy as np
import pytest

import mobydic
from mobydic.control.mpc import MPC, Limit, approximate_mpc, simulate
from mobydic.control.mpc.table import graded_grids
from tests.export.support import needs
from tests.mpc.problems import INTEGRATOR, double_integrator

SPRING = [[0, 1], [-1, -0.05]], [0, 1]


def regulator(system, dt, lowest):
    limits = [Limit("u", lowest, 1), Limit("x", [-2, -2], [3, 2])]
    return MPC(system, 10, 1, 0.1, dt=dt, limits=limits)


def knots_of(table):
    return table.function.basis.terms[0].grid.knots


@pytest.mark.parametrize(
    ("system", "dt", "lowest"), [(SPRING, 0.3, 0), (SPRING, 0.3, -0.003), (INTEGRATOR, 1, -0.03)]
)
def test_a_regulator_settles_at_or_beside_an_input_limit(system, dt, lowest):
    mpc = regulator(system, dt, lowest)
    even = [np.linspace(low, high, 6) for low, high in mpc.domain.T]
    kept, moved = (approximate_mpc(mpc, grid, samples=5) for grid in (even, 5))
    exact, before, after = (simulate(law, [0.03, 0], steps=400) for law in (mpc, kept, moved))
    assert np.abs(exact.state[-1]).max() < 1e-4
    assert np.abs(after.state[-1]).max() < 1e-4
    assert np.abs(before.state[-50:]).max() > 0.01
    assert moved.size == kept.size
    assert lowest <= moved.function.weights.min() <= moved.function.weights.max() <= 1
    np.testing.assert_array_equal(knots_of(kept), even)
    assert kept.settled < 0.5 < 0.95 < moved.settled
    assert "settle only under the exact law" in str(kept)


@needs("gcc")
def test_moved_knots_reach_the_c(tmp_path):
    table = approximate_mpc(regulator(SPRING, 0.3, 0), 5, samples=5)
    X = np.random.default_rng(0).uniform(*table.function.domain, (2000, 2))
    u = mobydic.export_c(table, tmp_path).run(X)
    np.testing.assert_allclose(u, table(X), atol=1e-5)
    assert u.min() >= 0


def test_knots_stay_even_where_the_loop_settles():
    table = approximate_mpc(regulator(SPRING, 0.3, -1), 5, samples=5)
    np.testing.assert_allclose(np.diff(knots_of(table), 2), 0, atol=1e-12)
    assert table.settled == 1


def test_the_report_says_when_the_exact_law_does_not_settle():
    out_of_reach = [[1, 0], [0, -1]], [0, 1]
    table = approximate_mpc(regulator(out_of_reach, 0.1, -1), 4, samples=4)
    assert np.isnan(table.settled)
    assert "not even under the exact law" in str(table)


def test_the_tracking_table_settles_in_every_trial():
    assert approximate_mpc(double_integrator(), [8, 9, 8], samples=4).settled == 1


@pytest.mark.parametrize("count", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("centre", [-1, -1 + 1e-9, -0.99, 0.123, 2])
def test_closer_grids_keep_their_size_and_domain(count, centre):
    grid = mobydic.Grid([np.linspace(-1, 2, count + 1), [0, 0.1, 1]])
    for closer in graded_grids(grid, np.array([centre, 0.5]), [True, False]):
        assert closer.size == grid.size
        np.testing.assert_array_equal(closer.domain, grid.domain)
        np.testing.assert_array_equal(closer.knots[1], grid.knots[1])
        assert np.abs(closer.knots[0] - centre).min() < 1e-8
