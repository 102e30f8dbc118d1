import control
import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal

from mobydic import InfeasibleError, InputError, TooLargeError
from mobydic.control.mpc import MPC, Limit, LinearSystem
from tests.mpc.problems import INTEGRATOR, buck_converter, double_integrator

POINTS = [[0, 0, 5], [0, 0.9, 5], [4, 0.5, 5], [4.5, 0, 5], [1, 0, 0]]
MOVES = [0.3, 0.1, -0.11557, 0.10429, -0.20857]
SAMPLED = [[1, 1], [0, 1]], [[0.5], [1]], [[1, 0]], [[0]]


@pytest.mark.parametrize(
    "model",
    [
        INTEGRATOR,
        signal.StateSpace(*INTEGRATOR, [[1, 0]], [[0]]),
        signal.StateSpace(*SAMPLED, dt=1),
        control.ss(*INTEGRATOR, [[1, 0]], [[0]]),
        control.ss(*SAMPLED, 1),
        control.ss(*SAMPLED, True),
    ],
)
def test_the_double_integrator_from_any_model(model):
    np.testing.assert_allclose(double_integrator(model)(POINTS)[:, 0], MOVES, atol=1e-5)


def test_the_buck_converter():
    moves = buck_converter()([[0, 0, 0.8, 1.8], [0.8, 1.8, 0.8, 1.8], [1, 1.75, 0.8, 1.8]])
    np.testing.assert_allclose(moves[:, 0], [0.32949, 0.57384, 0.32297], atol=1e-5)


@given(st.integers(0, 10**6), st.booleans(), st.integers(1, 4))
def test_random_problems_match_cvxpy_with_the_states_kept(seed, hold, moves):
    normal, N = np.random.default_rng(seed).normal, 4
    shapes = {"A": (3, 3), "B": (3, 2), "C": (2, 3), "D": (2, 2), "Ex": (3, 1), "Ey": (2, 1)}
    shapes |= {"Fx": (3, 1), "Fy": (2, 1), "Gx": 3, "Gy": 2}
    m = {name: normal(0, 0.4, shape) for name, shape in shapes.items()}
    K, offset = (not hold) * normal(0, 0.1, (2, 3)), (not hold) * normal(0, 0.1, 2)
    ref, uref, mix = normal(size=3), normal(0, 0.3, 2), normal(size=3)
    limits = [
        Limit("u", -0.5, [0.4, 0.6]),
        Limit("x", -2, 2, index=[0, 2], steps=[1, 3]),
        Limit("y", -1, 1, soft=True),
        Limit({"x": mix, "u": [1, 1], "r": 0.2}, upper=1.5, steps=1),
    ]
    tail = {"control_horizon": moves, "hold_input": hold, "K": K, "offset": offset}
    goals = {"track": 1, "reference": ref, "input_reference": uref}
    mpc = MPC(LinearSystem(**m, dt=0.1), N, [1, 2, 0], 0.5, P=3, limits=limits, **tail, **goals)

    point, x, u, s = (
        cp.Parameter(6),
        cp.Variable((N + 1, 3)),
        cp.Variable((N + 1, 2)),
        cp.Variable(),
    )
    p, d, goal = point[3:4], point[4:5], cp.hstack([ref[0], point[5], ref[2]])
    rows = [x[0] == point[:3], mix @ x[1] + cp.sum(u[1]) + 0.2 * point[5] <= 1.5]
    rows += [cp.abs(x[i, j]) <= 2 for i in (1, 3) for j in (0, 2)]
    cost = 3 * cp.sum_squares(x[N] - goal) + 1e4 * s**2
    for i in range(N + 1):
        y = m["C"] @ x[i] + m["D"] @ u[i] + m["Ey"] @ p + m["Fy"] @ d + m["Gy"]
        rows += [cp.abs(y) <= 1 + s]
        if i >= moves:
            rows += [u[i] == (u[i - 1] if hold else K @ x[i] + offset)]
        if i < N:
            rows += [
                x[i + 1] == m["A"] @ x[i] + m["B"] @ u[i] + m["Ex"] @ p + m["Fx"] @ d + m["Gx"]
            ]
            rows += [u[i] >= -0.5, u[i] <= [0.4, 0.6]]
            cost += cp.square(x[i] - goal) @ [1, 2, 0] + 0.5 * cp.sum_squares(u[i] - uref)
    problem, points = cp.Problem(cp.Minimize(cost), rows), normal(size=(6, 6))
    for point.value, ours in zip(points, mpc(points), strict=True):
        problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
        np.testing.assert_allclose(ours, np.nan if u.value is None else u.value[0], atol=1e-4)


def test_a_long_horizon_on_an_unstable_plant_gives_the_lqr_gain():
    A, B = np.array([[1.6, 1], [0, 1.3]]), np.array([[0.0], [1]])
    P = linalg.solve_discrete_are(A, B, np.eye(2), np.eye(1))
    gain = np.linalg.solve(1 + B.T @ P @ B, B.T @ P @ A)
    mpc = MPC(LinearSystem(A, B, dt=1), 100, 1, 1, limits=Limit("u", -1, 1))
    np.testing.assert_allclose(mpc(0.01 * np.eye(2)), -0.01 * gain.T, rtol=1e-9)
    assert mpc([1.05 / gain[0, 0], 0]) == pytest.approx([-1])


@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_units_do_not_change_the_law(unit, rng):
    limits = [
        Limit("u", -0.3 * unit, 0.3 * unit, steps=0),
        Limit("x", [-8 * unit, -unit], [8 * unit, unit], steps=[1, 2]),
    ]
    X = rng.uniform([-9, -1.4, -8], [9, 1.4, 8], (2000, 3))
    scaled = double_integrator(limits=limits)(unit * X) / unit
    np.testing.assert_allclose(scaled, double_integrator()(X), atol=1e-8)


def test_the_feasible_set_and_its_edge():
    mpc = double_integrator()
    np.testing.assert_allclose(mpc.domain, [[-9.15, -1.3, -8], [9.15, 1.3, 8]])
    moves = mpc([[0, 1.3, 8], [0, 1.3001, 0], [0, 0, 8.001], [np.nan, 0, 0], [np.inf, 0, 0]])
    np.testing.assert_allclose(moves[:, 0], [-0.3, *[np.nan] * 4])
    assert mpc(np.empty((0, 3))).shape == (0, 1)


def test_a_terminal_equality():
    mpc = MPC(INTEGRATOR, 2, 1, 1, dt=1, limits=Limit("x", 0, 0, steps=2))
    np.testing.assert_allclose(mpc([[1, 0], [0, 1]])[:, 0], [-1, -1.5], atol=1e-9)


def test_discretisation_matches_scipy(rng):
    A, B, E, G = (rng.normal(size=(3, n)) for n in (3, 2, 1, 1))
    ours = LinearSystem(A, B, Ex=E, Gx=G).discretize(0.3)
    theirs = signal.cont2discrete((A, np.hstack([B, E, G]), np.eye(3), np.zeros((3, 4))), 0.3)
    np.testing.assert_allclose(ours.state_map, np.hstack(theirs[:2]), atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dt": None}, "sampling time"),
        ({"dt": -1}, "above 0"),
        ({"system": signal.StateSpace(*SAMPLED, dt=0.5)}, "step of 0.5"),
        ({"system": (np.eye(2), [1, 2, 3])}, "B must be 2 x n"),
        ({"system": "plant"}, "state-space"),
        ({"P": [1, -1]}, "P must be positive semidefinite"),
        ({"control_horizon": 6}, "at most 5"),
        ({"track": 2}, "tracked state"),
        ({"hold_input": True, "K": [1, 1]}, "not both"),
        ({"limits": [("u", 0, 1)]}, "Limit"),
        ({"limits": Limit("u", 1, 0)}, "no value"),
        ({"limits": Limit("x", [0, 0, 0])}, "2 rows but 3 bounds"),
        ({"limits": Limit("x", 0, steps=6)}, "at most 5"),
        ({"limits": Limit("p", 0)}, "no such signal"),
    ],
)
def test_bad_problems(changes, message):
    with pytest.raises(InputError, match=message):
        double_integrator(**changes)


def test_problems_that_have_no_law():
    with pytest.raises(InputError, match="positive definite"):
        MPC(INTEGRATOR, 3, 0, 0, dt=1)
    with pytest.raises(TooLargeError):
        MPC((np.eye(2), np.eye(2)), 600, 1, 1, dt=1)
    with pytest.raises(InfeasibleError):
        _ = double_integrator(limits=[Limit("u", 1), Limit("u", upper=0)]).domain


def test_a_first_point_whose_limits_round_to_nothing_is_infeasible():
    mpc = MPC(
        ([[-1]], [1]), 2, 1, 1, dt=1, control_horizon=1, offset=1e18, limits=Limit("x", -1, 1)
    )
    assert np.isnan(mpc([0.5])).all()


def motor(lower, unit=1.0):
    """A simulated motor's current and speed, with a load torque and a speed reference."""
    system = LinearSystem([[-200, -16], [200, -0.025]], [200, 0], Ex=[0, -2500])
    limits = [
        Limit("u", -24 * unit, 24 * unit),
        Limit("x", [lower * unit, -250 * unit], [5 * unit, 250 * unit]),
    ]
    return MPC(system, 10, [0, 1], 1e-3, dt=1e-3, limits=limits, track=1)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.sampled_from([-5, 0]), st.sampled_from([1e-6, 1, 1e6]))
def test_a_state_may_ride_its_limit(seed, lower, unit):
    mpc, rng = motor(lower, unit), np.random.default_rng(seed)
    points = unit * rng.uniform([lower, -100, 0, -200], [5, 100, 0.1, 200], (30, 4))
    currents = []
    for _ in range(50):
        signals = np.c_[points[:, :2], mpc(points), points[:, 2], np.ones(30)]
        points[:, :2] = signals @ mpc.system.state_map.T
        currents.append(points[:, 0] / unit)
    assert lower <= np.min(currents) < lower + 1e-6
    assert 5 - 1e-6 < np.max(currents) <= 5


def test_a_point_may_pass_a_limit_by_rounding_alone():
    moves = motor(-5)([[5, 0, 0, 200], [5 + 5e-10, 0, 0, 200], [5.00001, 0, 0, 200]])[:, 0]
    np.testing.assert_allclose(moves, [moves[0], moves[0], np.nan])
    assert np.isfinite(moves[0])


def test_limits_that_the_input_after_the_free_moves_breaks():
    def heater(limits, **tail):
        return MPC(([[-1]], [1]), 8, 1, 1, dt=1, control_horizon=2, limits=limits, **tail)

    with pytest.raises(InfeasibleError, match=r"control_horizon of 2.*offset, \[0.0\]"):
        heater(Limit("u", 5, 60))
    with pytest.raises(InfeasibleError, match=r"control_horizon of 2.*K x"):
        _ = heater([Limit("u", 5, 60), Limit("x", 1, 50)], K=-1).domain
    with pytest.raises(InfeasibleError, match="contradict each other"):
        heater([Limit("u", 5, 60), Limit("u", upper=4)])
    for advice in ({"hold_input": True}, {"offset": 5}):
        assert heater(Limit("u", 5, 60), **advice)([0]) == pytest.approx([5])
