"""The toolbox's buck converter with a load that is not measured, and its double integrator."""

import numpy as np

from mobydic.control.mpc import LinearSystem, Observer
from tests.mpc.problems import buck_problem

VIN, L, RL, C, VD, F = 6, 47e-6, 0.4, 1320e-6, 0.9, 30e3
BUCK = LinearSystem(
    [[-RL / L, -1 / L], [1 / C, 0]],
    [-(VIN + VD) / L, 0],
    [0, 1],
    Fx=[0, -1 / C],
    Gx=[VIN / L, 0],
)
MASS = LinearSystem([[0, 1], [0, 0]], [0, 1], [1, 0])


def buck_law():
    return buck_problem(BUCK, load="d")


def buck_observer(kind="filter", ratio=4):
    return Observer(BUCK, [1e-4, 1e-6, 1e-2], 1e-4, dt=1 / F / ratio, kind=kind)


def random_plant(seed, dt=0.1, feedthrough=True):
    """Return a stable plant with 3 x, 2 u, 2 y, 1 p and 1 d, in which every matrix takes part."""
    rng = np.random.default_rng(seed)
    shapes = {"B": (3, 2), "C": (2, 3), "D": (2, 2), "Ex": (3, 1), "Ey": (2, 1)}
    shapes |= {"Fx": (3, 1), "Fy": (2, 1), "Gx": (3, 1), "Gy": (2, 1)}
    matrices = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    if not feedthrough:
        del matrices["D"]
    A = rng.normal(size=(3, 3))
    system = LinearSystem(A - (np.linalg.eigvals(A).real.max() + 1) * np.eye(3), **matrices)
    return system.discretize(dt) if dt else system
