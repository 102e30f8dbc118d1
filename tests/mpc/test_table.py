import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mobydic
from mobydic import InputError
from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc, simulate
from tests.export.support import needs
from tests.mpc.problems import INTEGRATOR, buck_converter, double_integrator, paired_runs


@pytest.fixture(scope="module")
def table():
    return approximate_mpc(double_integrator(), [8, 9, 8], samples=4)


@pytest.fixture(scope="module")
def around(table):
    """Points of the domain, and far beyond it."""
    return np.random.default_rng(3).uniform(*1.2 * table.function.domain, (100_000, 3))


def test_the_double_integrator_costs_little_more_than_the_exact_law(table):
    exact, ours = zip(*paired_runs(table, seed=0), strict=True)
    assert sum(run.cost for run in ours) <= 1.015 * sum(run.cost for run in exact)
    assert max(np.abs(run.input).max() for run in ours) <= 0.3


def test_the_input_limits_hold_where_the_law_is_infeasible(table, around):
    assert np.isnan(table.mpc(around)).mean() > 0.3
    assert np.abs(table(around)).max() <= 0.3


@needs("gcc")
def test_the_input_limits_hold_in_float(table, around, tmp_path):
    assert np.abs(mobydic.export_c(table, tmp_path).run(around).astype(float)).max() <= 0.3


@pytest.mark.parametrize("reference", [-7.9, -3.3, 0, 5, 7.5])
def test_the_loop_settles_on_its_reference(table, reference):
    state = simulate(table, [0, 0], 200, reference=reference).state[-1]
    np.testing.assert_allclose(state, [reference, 0], atol=1e-4)
    np.testing.assert_allclose(table.equilibrium(reference=reference), state, atol=1e-7)


def test_the_report_matches_a_dense_lattice(table):
    """Its steps of 0.05 meet the corners of the feasible set, where the worst cases are."""
    X = mobydic.Grid(map(np.linspace, *table.function.domain, (367, 53, 33))).vertices()
    errors = np.abs(table(X) - table.mpc(X))[:, 0]
    assert table.rmse == pytest.approx(np.sqrt(np.nanmean(errors**2)), rel=0.15, abs=2e-4)
    assert table.max_error >= 0.95 * np.nanmax(errors)  # the search may find more, as shown below
    assert table.violation < 1e-9
    at_worst = abs(table(table.worst_point) - table.mpc(table.worst_point))
    assert at_worst[0] == pytest.approx(table.max_error)
    assert "810 weights" in str(table)


def test_the_next_state_keeps_its_limits_wherever_the_exact_law_is_feasible(table, around):
    X = around[~np.isnan(table.mpc(around)[:, 0])]
    following = X[:, :2] @ [[1, 0], [1, 1]] + table(X) * [0.5, 1]
    assert (np.abs(following) <= np.add([8, 1], 1e-9)).all()


def test_the_buck_converter_settles_on_the_toolbox_grid():
    buck = approximate_mpc(buck_converter(), [9, 9, 1, 9], samples=4)
    run = simulate(buck, [0, 0], 0.01, p=0.8, reference=1.8)
    assert run.state.shape == (301, 2)
    np.testing.assert_allclose(run.state[-100:, 1], 1.8, rtol=0.01)
    assert 0.2 <= run.input.min() <= run.input.max() <= 0.8


@pytest.mark.parametrize("reference", [[0, 0], [1.234, 0], [1, 0.2]])
def test_a_regulator_is_exact_at_rest_and_at_its_reference(reference):
    limits = [Limit("u", -0.3, 0.2), Limit("x", [-4, -1], [5, 1])]
    mpc = MPC(INTEGRATOR, 6, 1, 10, dt=1, limits=limits, reference=reference)
    regulator = approximate_mpc(mpc, 7)
    np.testing.assert_allclose(regulator(reference), mpc(reference), atol=1e-10)
    exact, ours = (simulate(law, [-2, 0], 300).state[-1] for law in (mpc, regulator))
    np.testing.assert_allclose(ours, exact, atol=1e-9)


def test_equilibria_that_a_limit_holds_are_matched_too():
    limits = [
        Limit("u", -1, 1),
        Limit("x", upper=0.5, steps=1),
        Limit("x", -3, 3),
        Limit("r", 1, 2),
    ]
    mpc = MPC(LinearSystem(0.8, 1, dt=1), 4, 1, 0.1, track=0, limits=limits)
    held = approximate_mpc(mpc, [5, 2])
    assert held.equilibrium(reference=1.5) == pytest.approx([0.5], abs=1e-4)
    assert held.equilibrium_error < 1e-4


def test_poles_are_those_of_every_piece_at_the_equilibrium():
    mpc = MPC(INTEGRATOR, 5, 1, 1, dt=1)
    linear = approximate_mpc(mpc, 3, domain=[[-1, -1], [2, 2.5]])
    closed = mpc.system.A + mpc.system.B @ mpc(np.eye(2)).T
    np.testing.assert_allclose(linear.poles()[0], np.sort_complex(np.linalg.eigvals(closed)), 1e-4)

    # The equilibrium's input lies on its limit, so on one side the loop is open.
    lag = MPC(LinearSystem(0.9, 1, dt=1), 3, 1, 1, limits=[Limit("u", 0, 1), Limit("x", -1, 1)])
    np.testing.assert_allclose(
        approximate_mpc(lag).poles()[:, 0], [0.9, 0.9 - lag([-0.1]).item() / 0.1]
    )


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::mobydic.control.mpc.AuditWarning")
@settings(max_examples=3)
@given(st.integers(0, 10**6), st.booleans())
def test_coupled_limits_on_two_inputs_hold_everywhere(seed, measured):
    rng = np.random.default_rng(seed)
    A, B, Ex = rng.normal(0, 0.6, (2, 2)), rng.normal(size=(2, 2)), rng.normal(0, 0.2, 2)
    limits = [Limit("u", [-1, 0], 1), Limit({"u": [1, 1]}, -0.5, 1.2), Limit("x", -3, 3)]
    limits += [Limit("p", -1, 1)] * measured
    system = LinearSystem(A, B, Ex=Ex if measured else None, dt=1)
    controller = approximate_mpc(MPC(system, 3, 1, 0.3, limits=limits), 4, samples=4)
    u = controller(rng.uniform(*2 * controller.function.domain, (5000, 2 + measured)))
    assert (u >= [-1, 0]).all()
    assert (u <= 1).all()
    assert -0.5 <= u.sum(axis=1).min() <= u.sum(axis=1).max() <= 1.2


def test_an_unbounded_feasible_set_needs_a_domain():
    mpc = double_integrator(limits=Limit("x", -1, 1))
    with pytest.raises(InputError, match="unbounded along the 1st reference"):
        approximate_mpc(mpc, 2)
    assert approximate_mpc(mpc, [2, 2, [-1, 0, 1]], samples=3).size == 27


def test_simulation_follows_the_model_and_its_signals():
    mpc, references = double_integrator(), np.repeat([2.0, -1], [5, 6])
    run = simulate(mpc, [1, 0], steps=10, reference=references)
    x, u = run.state, run.input
    np.testing.assert_allclose(x[1:], (x @ [[1, 0], [1, 1]] + u * [0.5, 1])[:-1], atol=1e-12)
    np.testing.assert_allclose(u, mpc(np.column_stack([x, references])))
    assert run.cost == pytest.approx(np.sum(((x[:, 0] - references) ** 2 + 10 * u[:, 0] ** 2)[:-1]))

    heavier = (INTEGRATOR[0], INTEGRATOR[1] / 2)
    pushed = simulate(mpc, [0, 0], 2, reference=0, plant=heavier, law=lambda point: 1.0)
    np.testing.assert_allclose(pushed.state[-1], [1, 1])

    lost = simulate(mpc, [0, 5], 3, reference=0)
    assert not lost.feasible
    assert np.isnan(lost.state[1:]).all()
    for options in ({}, {"reference": [1, 2]}, {"reference": 1, "p": 1}):
        with pytest.raises(InputError, match=r"^(reference|p) "):
            simulate(mpc, [0, 0], 3, **options)


def test_the_plot_shows_both_runs(table):
    runs = {k: simulate(law, 0, 30, reference=5) for k, law in (("a", table.mpc), ("b", table))}
    position, _, force = mobydic.plot.closed_loop(runs)
    assert [line.get_label() for line in position.lines] == ["a", "b", "reference"]
    np.testing.assert_array_equal(force.lines[1].get_ydata(), runs["b"].input[:, 0])
    plt.close("all")
