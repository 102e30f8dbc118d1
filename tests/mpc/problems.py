"""The toolbox's two examples, through the Python names."""

import numpy as np

from mobydic.control.mpc import MPC, Limit, LinearSystem, simulate

INTEGRATOR = np.array([[0.0, 1], [0, 0]]), np.array([[0.0], [1]])


def double_integrator(system=INTEGRATOR, **changes):
    limits = [
        Limit("u", -0.3, 0.3, steps=0),
        Limit("x", [-8, -1], [8, 1], steps=[1, 2]),
        Limit("r", -8, 8),
    ]
    options = {"dt": 1, "control_horizon": 3, "track": 0, "limits": limits}
    return MPC(system, 5, [1, 0], 10, **options | changes)


def buck_converter():
    vin, L, RL, C, vd = 6, 47e-6, 0.4, 1320e-6, 0.9
    system = LinearSystem(
        [[-RL / L, -1 / L], [1 / C, 0]], [-(vin + vd) / L, 0], Ex=[0, -1 / C], Gx=[vin / L, 0]
    )
    return buck_problem(system, load="p")


def buck_problem(system, load):
    """The converter's cost and limits, with the load as a parameter "p" or a disturbance "d"."""
    L, f = 47e-6, 30e3
    c = 0.8 / (2 * f * L)
    limits = [
        Limit("u", 0.2, 0.8, steps=0),
        Limit("x", [0, -0.1], [4, 3.75], steps=0),
        Limit({"x": [1, -c]}, upper=4 - 6 * c, steps=1),
        Limit(load, 0, 4.5),
        Limit("r", -0.1, 3.75),
    ]
    options = {"control_horizon": 3, "hold_input": True, "track": 1, "limits": limits}
    return MPC(system, 5, [0, 150], 1, dt=1 / f, **options)


def paired_runs(table, seed, count=60):
    """Run the exact law and the table from random starts at which the exact loop stays feasible."""
    rng, pairs = np.random.default_rng(seed), []
    while len(pairs) < count:
        *x0, r = rng.uniform(*table.function.domain)
        if (exact := simulate(table.mpc, x0, 30, reference=r)).feasible:
            pairs.append((exact, simulate(table, x0, 30, reference=r)))
    return pairs
