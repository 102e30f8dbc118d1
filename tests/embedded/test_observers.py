"""Observers and simulated loops, against python-control."""

from dataclasses import replace

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from mobydic import InputError, TooLargeError
from mobydic.control.mpc import (
    MPC,
    IncrementalController,
    Limit,
    LinearSystem,
    Observer,
    deltau,
    simulate,
)
from mobydic.control.mpc.observer import is_observable
from tests.embedded.plants import BUCK, MASS, buck_law, buck_observer, random_plant

KINDS = ["filter", "predictor"]
BIASED = LinearSystem(MASS.A, MASS.B, MASS.C, Fy=1)  # a bias on the position looks like a position


def augmented(plant):
    A = np.block([[plant.A, plant.Fx], [np.zeros((1, 3)), np.ones((1, 1))]])
    return A, np.hstack([plant.C, plant.Fy])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(KINDS))
def test_gains_and_covariances_are_those_of_python_control(seed, kind):
    plant, Q, R = random_plant(seed), np.diag([1, 2, 3, 0.5]), np.array([[2, 0.3], [0.3, 1]])
    A, C = augmented(plant)
    gain, covariance, poles = control.dlqe(A, np.eye(4), C, Q, R)
    observer = Observer(plant, Q, R, kind=kind)
    assert_allclose(A @ observer.gain if kind == "filter" else observer.gain, gain, atol=1e-9)
    assert_allclose(observer.covariance, covariance, rtol=1e-8, atol=1e-9)
    assert_allclose(np.poly(observer.poles), np.poly(poles), atol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_a_step_follows_the_textbook_recursion(kind, rng):
    s, K = random_plant(1), rng.normal(size=(4, 2))
    observer, (A, C) = Observer(s, gain=K, kind=kind), augmented(s)
    z, u, p, y = (rng.normal(size=size) for size in (4, 2, 1, 2))
    direct = s.D @ u + s.Ey @ p + s.Gy[:, 0]
    e, forced = y - C @ z - direct, np.append(s.B @ u + s.Ex @ p + s.Gx[:, 0], 0)
    now = z + K @ e if kind == "filter" else z
    following = A @ now + forced + (K @ e if kind == "predictor" else 0)
    assert_allclose(observer.estimate(z, u=u, p=p, y=y), now)
    assert_allclose(observer.output(z, u=u, p=p, y=y), C @ now + direct)
    assert_allclose(observer.predict(z, u=u, p=p, y=y), following)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loop_with_no_limits_is_python_controls_lqg_loop(kind):
    plant = MASS.discretize(0.5)
    A, B, C = plant.A, plant.B, plant.C
    K, P, _ = control.dlqr(A, B, np.eye(2), 3)
    L = control.dlqe(A, np.eye(2), C, np.eye(2), 0.1)[0]
    M = np.linalg.solve(A, L) if kind == "filter" else 0 * L
    on_z, on_y = -K @ (np.eye(2) - M @ C), -K @ M
    regulator = control.ss(A - L @ C + B @ on_z, L + B @ on_y, on_z, on_y, 0.5)
    loop = control.feedback(control.ss(A, B, C, 0, 0.5), regulator, sign=1)
    expected = control.initial_response(loop, np.arange(41) * 0.5, [1, -1, 0.2, 0]).states.T
    law, observer = MPC(plant, 4, 1, 3, P=P), Observer(plant, 1, 0.1, kind=kind)
    run = simulate(law, [1, -1], 20, observer=observer, z0=[0.2, 0])
    assert_allclose(run.state, expected[:, :2], atol=1e-9)


def test_a_faster_observer_and_rows_between_its_instants():
    plant = random_plant(2, dt=None)
    law, observer = MPC(plant, 5, 1, 1, dt=0.3), Observer(plant, 1, 1, dt=0.1, kind="predictor")
    task = {"p": 0.5, "d": -1, "observer": observer}
    run = simulate(law, [1, 2, 3], 3, plant=plant, substeps=4, **task)
    assert_allclose(run.time, np.arange(121) * 0.025)
    assert_allclose(run.state[::4], simulate(law, [1, 2, 3], 3, **task).state, atol=1e-10)
    points = np.insert(run.estimate[::12], 3, 0.5, axis=1)
    assert_allclose(run.input, np.repeat(law(points), 12, axis=0)[:121], atol=1e-12)

    B, D = np.hsplit(plant.state_map, [3])[1], np.hsplit(plant.output_map, [3])[1]
    model = control.ss(plant.A, B, plant.C, D).sample(0.025)
    inputs = np.column_stack([run.input, np.tile([0.5, -1, 1], (121, 1))])
    expected = control.forced_response(model, run.time, inputs.T, [1, 2, 3])
    assert_allclose(run.output, expected.outputs.T, atol=1e-10)


def test_an_observer_finds_the_disturbance_in_open_loop(rng):
    plant = random_plant(3)
    task = {"steps": 400, "p": 1, "d": 0.7, "u": rng.normal(size=(401, 2))}
    run = simulate(None, [1, 2, 3], observer=Observer(plant, 1, 0.01), **task)
    assert_allclose(run.estimate[-1], [*run.state[-1], 0.7], atol=1e-6)
    assert_allclose(run.estimated_output[-1], run.output[-1], atol=1e-6)
    assert_allclose(simulate(None, [1, 2, 3], plant=plant, **task).state, run.state)
    coasting = simulate(None, [0, 2], 3, plant=MASS.discretize(1))
    assert_allclose(coasting.output.ravel(), [0, 2, 4, 6])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("load", "volts"), [(0.8, 1.8), (0.2, 3.3), (1.6, 1.0)])
def test_the_buck_converter_has_no_offset_under_an_unmeasured_load(kind, load, volts):
    controller = IncrementalController.of(buck_law())
    task = {"d": load, "reference": volts, "observer": buck_observer(kind)}
    run = simulate(controller, [0, 0], 0.01, **task)
    assert run.output[-1, 0] == pytest.approx(volts, abs=1e-6)
    assert run.estimate[-1, 2] == pytest.approx(load, abs=1e-5)
    assert 0.2 <= run.input.min() <= run.input.max() <= 0.8


def test_a_wrong_model_leaves_no_offset_either():
    worn = replace(BUCK, A=BUCK.A * [[1.3, 1], [1, 1]], Gx=BUCK.Gx * 0.95)
    task = {"d": 0.8, "reference": 1.8, "observer": buck_observer(), "plant": worn}
    run = simulate(IncrementalController.of(buck_law()), [0, 0], 0.02, **task)
    assert run.output[-1, 0] == pytest.approx(1.8, abs=1e-6)


@pytest.mark.parametrize("tail", [{}, {"K": [-0.1, -0.5], "offset": 0.05}])
def test_increments_minimise_their_stated_cost(tail):
    plant, x0, last = MASS.discretize(1), np.array([1.0, 0.3]), 0.2
    limits = [Limit("u", -0.25, 0.3, steps=[0, 1])]
    mpc = MPC(plant, 5, [1, 0.5], 2, track=0, control_horizon=2, limits=limits, **tail)

    def cost(moves):
        x, u, total = x0, last, 0
        for step in range(5):
            before, u = u, moves[min(step, 1)]
            if tail and step > 1:
                u = tail["K"] @ x + tail["offset"]
            x = plant.A @ x + plant.B[:, 0] * u
            total += (x[0] - 1.5) ** 2 + 0.5 * x[1] ** 2 + 2 * (u - before) ** 2
        return total

    best = minimize(cost, [0, 0], bounds=[(-0.25, 0.3)] * 2, tol=1e-12).x
    increment = IncrementalController.of(mpc).law([*x0, last, 1.5])
    assert last + increment == pytest.approx(best[0], abs=1e-6)


def test_deltau_gives_the_same_response(rng):
    plant, u = random_plant(4), rng.normal(size=(11, 2))
    task = {"steps": 10, "p": 1, "d": 2}
    plain = simulate(None, [1, 2, 3], plant=plant, u=u, **task)
    increments = np.diff(u, axis=0, prepend=0)
    run = simulate(None, [1, 2, 3, 0, 0], plant=deltau(plant), u=increments, **task)
    assert_allclose(run.output, plain.output)
    # A force that rises at the rate 6 moves a unit mass by t^3.
    ramp = simulate(None, 0, 2, plant=deltau(MASS).discretize(1), u=6)
    assert_allclose(ramp.output.ravel(), [0, 1, 8])


def test_observability_counts_the_disturbances():
    speed_only = replace(MASS, C=[0, 1])
    for dt in (None, 1e-7, 1e-4):
        plants = [BUCK, MASS, speed_only, BIASED]
        found = [is_observable(plant.discretize(dt) if dt else plant) for plant in plants]
        assert found == [True, True, False, False]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    hidden = LinearSystem(turn @ np.diag([1, 2, 3]) @ turn.T, [1, 1, 1], [1, 1, 0] @ turn.T)
    assert not is_observable(hidden)


LAW, WATCH = MPC(MASS, 3, 1, 1, dt=1), Observer(MASS, 1, 1, dt=0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Observer(MASS, 1, 1), "needs a sampling time"),
        (lambda: Observer(MASS.discretize(1), 1, 1, dt=2), "step of 1, not 2"),
        (lambda: Observer(MASS, 1, dt=1), "Q and R, or else a gain"),
        (lambda: Observer(BUCK, np.eye(2), 1, dt=1e-5), "must be 3 x 3"),
        (lambda: Observer(BUCK, [1, 1, 0], 1, dt=1e-5), "noise on every disturbance"),
        (lambda: Observer(BIASED, 1, 1, dt=1), "do not reveal"),
        (lambda: WATCH.predict([0, 0], u=1), "y is missing"),
        (lambda: simulate(LAW, 0, 1, observer=Observer(MASS, 1, 1, dt=0.4)), "whole multiple"),
        (lambda: simulate(LAW, 0, 1, observer=Observer(MASS, 1, 1, dt=2)), "whole multiple"),
        (lambda: simulate(LAW, 0, 1, observer=buck_observer()), "d has 1 entries"),
        (lambda: simulate(LAW, 0, 1, observer=WATCH, plant=replace(MASS, D=1)), "algebraic"),
        (lambda: simulate(LAW, 0, 1, z0=[1, 1]), "there is none"),
        (lambda: simulate(LAW, 0, 1, u=1), "open loop"),
        (lambda: simulate(LAW, 0, 1, substeps=2), "continuous"),
        (lambda: simulate(None, 0, 1, plant=MASS), "sampling time"),
        (lambda: IncrementalController(LAW), "deltau"),
    ],
)
def test_errors(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_substeps_count_towards_the_longest_run():
    with pytest.raises(TooLargeError):
        simulate(LAW, 0, 1e6, plant=MASS, substeps=100)
