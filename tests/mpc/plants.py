"""Simulated plants, and a closed-loop audit that shares no code with the product's own."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mobydic.control.mpc import MPC, Limit, LinearSystem
from tests.mpc import problems


class Plant(NamedTuple):
    mpc: MPC
    A: np.ndarray
    B: np.ndarray  # the inputs' columns, then the measured parameters'
    Q: np.ndarray
    R: np.ndarray
    low: np.ndarray  # the state limits
    high: np.ndarray
    starts: np.ndarray  # minima over maxima of [x, p, r]
    steps: int
    track: int | None
    constant: np.ndarray | float = 0.0


def plant(A, B, dt, Q, R, u, x, horizon, steps, E=None, p=None, track=None, r=None):
    """A continuous plant under a zero-order hold. A regulator gets the LQR terminal cost."""
    n = len(A)
    B = np.reshape(B, (n, -1))
    m, both = B.shape[1], B if E is None else np.c_[B, E]
    held = linalg.expm(
        dt * np.block([[np.array(A), both], [np.zeros((both.shape[1], n + both.shape[1]))]])
    )
    A, both, Q, R = held[:n, :n], held[:n, n:], np.diag(np.array(Q, float)), R * np.eye(m)
    extra = {name: sides for name, sides in (("p", p), ("r", r)) if sides}
    limits = [
        Limit("u", *u),
        Limit("x", *x),
        *(Limit(name, *sides) for name, sides in extra.items()),
    ]
    system = LinearSystem(A=A, B=both[:, :m], dt=dt, **({} if E is None else {"Ex": both[:, m:]}))
    aim = (
        {"P": linalg.solve_discrete_are(A, both[:, :m], Q, R)}
        if track is None
        else {"track": track}
    )
    mpc = MPC(system, horizon=horizon, Q=Q, R=R, limits=limits, **aim)
    starts = np.column_stack([np.array(x, float), *extra.values()])
    return Plant(mpc, A, both, Q, R, *np.array(x, float), starts, steps, track)


def within(*sizes):
    return -np.array(sizes, float), np.array(sizes, float)


def cart(force=10.0):
    """An inverted pendulum on a cart: position, speed, angle, rate."""
    A = [[0, 1, 0, 0], [0, 0, -1.962, 0], [0, 0, 0, 1], [0, 0, 23.544, 0]]
    return plant(
        A, [0, 1, 0, -2], 0.05, [10, 1, 50, 1], 0.1, (-force, force), within(1, 2, 0.3, 2), 20, 500
    )


def cart_weak():
    return cart(force=3.0)


def motor():
    """A 24 V motor's current and speed, with a measured load torque and a speed reference."""
    return plant(
        [[-200, -16], [200, -0.025]],
        [200, 0],
        1e-3,
        [0, 1],
        1e-3,
        (-24, 24),
        within(5, 250),
        10,
        1500,
        E=[0, -2500],
        p=(-0.2, 0.2),
        track=1,
        r=(-200, 200),
    )


def tanks():
    """Four coupled tanks and two pumps, about their operating point."""
    A = [[-1 / 62, 0, 1 / 23, 0], [0, -1 / 90, 0, 1 / 30], [0, 0, -1 / 23, 0], [0, 0, 0, -1 / 30]]
    B = [[0.0833, 0], [0, 0.0628], [0, 0.0479], [0.0312, 0]]
    return plant(
        A, B, 3.0, [1, 1, 0, 0], 0.1, (-3, 7), ([-11, -11, -1.3, -1], [7, 7, 3, 3]), 15, 300
    )


def quadrotor():
    """A planar quadrotor at hover: two positions and the tilt, each with its rate. Two thrusts."""
    A, B = np.zeros((6, 6)), np.zeros((6, 2))
    A[0, 1] = A[2, 3] = A[4, 5] = 1
    A[1, 4], B[3], B[5] = -9.81, 2, [30, -30]
    return plant(
        A, B, 0.05, [10, 1, 10, 1, 5, 0.1], 1.0, (-2, 2), within(2, 2, 2, 2, 0.5, 4), 15, 300
    )


def toolbox_plant(mpc, starts, steps):
    """One of the toolbox's problems, with starts within its limits on the state."""
    system, starts = mpc.system, np.array(starts, float)
    B, n = np.hstack([system.B, system.Ex]), len(system.A)
    return Plant(
        mpc, system.A, B, mpc.Q, mpc.R, *starts[:, :n], starts, steps, mpc.track[0], system.Gx[:, 0]
    )


def double_integrator():
    return toolbox_plant(problems.double_integrator(), within(8, 1, 8), 200)


def buck_converter():
    return toolbox_plant(
        problems.buck_converter(), [[0, -0.1, 0, -0.1], [4, 3.75, 4.5, 3.75]], 1500
    )


def run(plant, law, starts):
    """Return the states of every run, step by step, and each run's cost. NaN ends a run."""
    n, m = len(plant.A), len(plant.R)
    x, rest, goal = starts[:, :n], starts[:, n:], np.zeros((len(starts), n))
    if plant.track is not None:
        goal[:, plant.track] = rest[:, -1]
    states, cost = [x], 0.0
    for _ in range(plant.steps):
        u, alive = np.full((len(x), m), np.nan), np.isfinite(x).all(axis=1)
        if alive.any():
            u[alive] = np.reshape(law(np.c_[x, rest][alive]), (-1, m))
        cost = (
            cost + ((x - goal) @ plant.Q * (x - goal)).sum(axis=1) + (u @ plant.R * u).sum(axis=1)
        )
        x = np.clip(
            x @ plant.A.T + np.c_[u, rest][:, : plant.B.shape[1]] @ plant.B.T + plant.constant,
            -1e9,
            1e9,
        )
        states.append(x)
    return np.array(states), cost


def audit(plant, law, runs=300, seed=0):
    """Compare a law with the exact one, from random starts that the exact one recovers."""
    starts = np.random.default_rng(seed).uniform(*plant.starts, (10 * runs, plant.starts.shape[1]))
    starts = starts[np.isfinite(plant.mpc(starts)).reshape(len(starts), -1).all(axis=1)][:runs]
    span = plant.high - plant.low
    exact, exact_cost = run(plant, plant.mpc, starts)
    recovered = (np.abs(exact[-1] - exact[-20]) < 1e-4 * span).all(axis=1)
    states, cost = run(plant, law, starts[recovered])
    offset = np.max(np.abs(states[-20:] - exact[-1, recovered]) / span, axis=(0, 2))
    violation = np.max(np.maximum(states - plant.high, plant.low - states) / span, axis=(0, 2))
    settled = offset < 1e-3
    return {
        "exact recovers": recovered.mean(),
        "settle": settled.mean(),
        "keep limits": (violation <= 1e-3).mean(),
        "cost": cost[settled].sum() / exact_cost[recovered][settled].sum()
        if settled.any()
        else np.inf,
    }
