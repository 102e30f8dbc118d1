"""Smooth test functions from the literature on computer experiments, and a peer to fit them."""

import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, pi, sin, sqrt
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

NOISE = 0.03  # as a share of the function's standard deviation


class Smooth(NamedTuple):
    """A formula with an argument for each input, and the range of each. Call it on the unit box."""

    formula: Callable[..., np.ndarray]
    ranges: list[tuple[float, float]]

    def __call__(self, X: np.ndarray) -> np.ndarray:
        low, high = np.transpose(self.ranges)
        return self.formula(*(low + X * (high - low)).T)

    def simulate(self, rows: int, seed: int, noise: float = NOISE) -> tuple[np.ndarray, ...]:
        """Return noisy rows X and y, then fresh points and the true values there."""
        random = np.random.default_rng(seed)
        X, fresh = (random.random((count, len(self.ranges))) for count in (rows, 4000))
        truth = self(fresh)
        return X, self(X) + noise * truth.std() * random.normal(size=rows), fresh, truth


def plain_process(
    X: np.ndarray, y: np.ndarray, restarts: int = 3
) -> Callable[[np.ndarray], np.ndarray]:
    """Fit scikit-learn's Gaussian process: squared exponential, with a length for each input.

    It starts from several lengths, since it often ends in a poor local optimum. On many rows, the
    best of those on the first 200 is the start for all.
    """

    def tuned(kernel, rows):
        return GaussianProcessRegressor(kernel, normalize_y=True).fit(X[:rows], y[:rows])

    starts = [
        ConstantKernel() * RBF(np.full(X.shape[1], length), (1e-2, 1e3))
        + WhiteKernel(1e-2, (1e-8, 1))
        for length in np.geomspace(1, 0.2, restarts) * sqrt(X.shape[1])
    ]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # of idle inputs
        fits = [tuned(start, 200) for start in starts]
        best = max(fits, key=lambda fit: fit.log_marginal_likelihood_value_)
        return (best if len(y) <= 200 else tuned(best.kernel_, len(y))).predict


def rms(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def franke(x, y):
    x, y = 9 * x, 9 * y
    return (
        0.75 * exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def branin(x, y):
    return (y - 5.1 * x**2 / (4 * pi**2) + 5 * x / pi - 6) ** 2 + 10 * (1 - 1 / (8 * pi)) * cos(x)


def currin(x, y):
    ratio = np.polyval([2300, 1900, 2092, 60], x) / np.polyval([100, 500, 4, 20], x)
    return (1 - exp(-1 / (2 * y))) * ratio


def hartmann(rates: list[list[float]], centres: list[list[int]]) -> Smooth:
    def formula(*x):
        offsets = np.transpose(x)[:, None] - 1e-4 * np.array(centres)
        return -exp(-(rates * offsets**2).sum(axis=2)) @ [1, 1.2, 3, 3.2]

    return Smooth(formula, [(0, 1)] * len(rates[0]))


def otl_circuit(b1, b2, f, c1, c2, beta):
    gain, base = beta * (c2 + 9), 12 * b2 / (b1 + b2)
    return ((base + 0.74) * gain + 11.35 * f + 0.74 * f * gain / c1) / (gain + f)


def piston(mass, area, volume, spring, pressure, ambient, gas):
    force, energy = pressure * area + 19.62 * mass - spring * volume / area, pressure * volume / gas
    swept = area / (2 * spring) * (sqrt(force**2 + 4 * spring * energy * ambient) - force)
    return 2 * pi * sqrt(mass / (spring + area**2 * energy * ambient / swept**2))


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    ratio = log(r / rw)
    resistance = ratio * (1 + tu / tl) + 2 * length * tu / (rw**2 * kw)
    return 2 * pi * tu * (hu - hl) / resistance


def wing_weight(area, fuel, aspect, sweep, q, taper, thickness, load, gross, paint):
    c = cos(np.radians(sweep))
    shape = (aspect / c**2) ** 0.6 * taper**0.04 * (100 * thickness / c) ** -0.3
    return (
        0.036 * area**0.758 * fuel**0.0035 * q**0.006 * shape * (load * gross) ** 0.49
        + area * paint
    )


def robot_arm(*x):
    return np.abs((np.array(x[4:]) * exp(1j * np.cumsum(x[:4], axis=0))).sum(axis=0))


def curved(a, b, c):
    return (
        4 * (a - 2 + 8 * b - 8 * b**2) ** 2 + (3 - 4 * b) ** 2 + 16 * sqrt(c + 1) * (2 * c - 1) ** 2
    )


def curved_8(*x):
    return curved(*x[:3]) + sum((i + 1) * log(1 + sum(x[2 : i + 1])) for i in range(3, 8))


def cantilever(modulus, x, y, width, thickness):
    return 4e6 / (modulus * width * thickness) * np.hypot(y / thickness**2, x / width**2)


def park_1(a, b, c, d):
    return (sqrt(a**2 + (b + c**2) * d) - a) / 2 + (a + 3 * d) * exp(1 + sin(c))


def rosenbrock(*x):
    return sum(100 * (b - a**2) ** 2 + (a - 1) ** 2 for a, b in pairwise(x))


def short_column(stress, moment, force, width, depth):
    return 1 - 4 * moment / (width * depth**2 * stress) - (force / (width * depth * stress)) ** 2


def speed_reducer(a, b, c, d, e, f, g):
    gears = 0.7854 * a * b**2 * (3.3333 * c**2 + 14.9334 * c - 43.0934) - 1.508 * a * (f**2 + g**2)
    return gears + 7.4777 * (f**3 + g**3) + 0.7854 * (d * f**2 + e * g**2)


def steel_column(stress, dead, first, second, breadth, thickness, height, deflection, modulus):
    load, area = dead + first + second, breadth * thickness
    euler = pi**2 * modulus * area * height**2 / (2 * 7500**2)
    return stress - load * (1 / (2 * area) + deflection * euler / (area * height * (euler - load)))


UNIT = [(0, 1)]
CIRCUIT = [(0, 100), (40 * pi, 560 * pi), (0, 1), (1, 11)]
# fmt: off
DEVELOPMENT = {
    "Franke": Smooth(franke, UNIT * 2),
    "Branin": Smooth(branin, [(-5, 10), (0, 15)]),
    "Currin": Smooth(currin, UNIT * 2),
    "Ishigami": Smooth(
        lambda a, b, c: sin(a) * (1 + 0.1 * c**4) + 7 * sin(b) ** 2, [(-pi, pi)] * 3
    ),
    "Hartmann 3": hartmann(
        [[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]],
        [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]],
    ),
    "Dette-Pepelyshev 3": Smooth(curved, UNIT * 3),
    "Park": Smooth(lambda a, b, c, d: 2 / 3 * exp(a + b) - d * sin(c) + c, UNIT * 4),
    "Friedman 1": Smooth(
        lambda a, b, c, d, e: 10 * sin(pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e, UNIT * 5
    ),
    "OTL circuit": Smooth(
        otl_circuit, [(50, 150), (25, 70), (0.5, 3), (1.2, 2.5), (0.25, 1.2), (50, 300)]
    ),
    "Piston": Smooth(
        piston,
        [(30, 60), (0.005, 0.02), (0.002, 0.01), (1e3, 5e3), (9e4, 11e4), (290, 296), (340, 360)],
    ),
    "Borehole": Smooth(
        borehole,
        [(0.05, 0.15), (100, 5e4), (63070, 115600), (990, 1110), (63.1, 116), (700, 820),
         (1120, 1680), (9855, 12045)],
    ),
    "Wing weight": Smooth(
        wing_weight,
        [(150, 200), (220, 300), (6, 10), (-10, 10), (16, 45), (0.5, 1), (0.08, 0.18), (2.5, 6),
         (1700, 2500), (0.025, 0.08)],
    ),
    "Lim": Smooth(lambda x, y: (30 + 5 * x * sin(5 * x)) * (4 + exp(-5 * y)) / 6, UNIT * 2),
    "Six-hump camel": Smooth(
        lambda x, y: (4 - 2.1 * x**2 + x**4 / 3) * x**2 + x * y + (4 * y**2 - 4) * y**2,
        [(-2, 2), (-1, 1)],
    ),
    "Genz's Gaussian peak": Smooth(lambda *x: exp(-4 * sum((v - 0.4) ** 2 for v in x)), UNIT * 3),
    "Friedman 2": Smooth(lambda r, w, h, c: np.hypot(r, w * h - 1 / (w * c)), CIRCUIT),
    "Genz's oscillation": Smooth(lambda *x: cos(1 + [2, 1.6, 1.2, 0.8] @ np.array(x)), UNIT * 4),
    "Cantilever": Smooth(cantilever, [(2.6e7, 3.2e7), (300, 700), (800, 1200), (2, 4), (2, 4)]),
    "Hartmann 6": hartmann(
        [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14], [3, 3.5, 1.7, 10, 17, 8],
         [17, 8, 0.05, 10, 0.1, 14]],
        [[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991],
         [2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]],
    ),
    "Dette-Pepelyshev 8": Smooth(curved_8, UNIT * 8),
    "Robot arm": Smooth(robot_arm, [(0, 2 * pi)] * 4 + UNIT * 4),
}
"""The functions on which the method's settings were chosen."""

HELD_BACK = {
    "Gramacy-Lee 2008": Smooth(lambda x, y: x * exp(-x**2 - y**2), [(-2, 6)] * 2),
    "McCormick": Smooth(
        lambda x, y: sin(x + y) + (x - y) ** 2 - 1.5 * x + 2.5 * y + 1, [(-1.5, 4), (-3, 4)]
    ),
    "Cheng-Sandu": Smooth(lambda x, y: cos(x + y) * exp(x * y), UNIT * 2),
    "Dette-Pepelyshev exponential": Smooth(
        lambda a, b, c: 100 * (exp(-2 / a**1.75) + exp(-2 / b**1.5) + exp(-2 / c**1.25)), UNIT * 3
    ),
    "Friedman 3": Smooth(lambda r, w, h, c: np.arctan2(w * h - 1 / (w * c), r), CIRCUIT),
    "Park 1": Smooth(park_1, UNIT * 4),
    "Rosenbrock": Smooth(rosenbrock, [(-2.048, 2.048)] * 4),
    "Genz's product peak": Smooth(
        lambda *x: 1 / np.prod([0.25 + (v - 0.5) ** 2 for v in x], axis=0), UNIT * 5
    ),
    "Short column": Smooth(short_column, [(4, 6), (1200, 2800), (300, 700), (5, 15), (15, 25)]),
    "Gramacy-Lee 2009": Smooth(
        lambda a, b, c, d, e, f: exp(sin((0.9 * (a + 0.48)) ** 10)) + b * c + d, UNIT * 6
    ),
    "Genz's corner peak": Smooth(lambda *x: (1 + 0.2 * sum(x)) ** -7.0, UNIT * 6),
    "Speed reducer": Smooth(
        speed_reducer,
        [(2.6, 3.6), (0.7, 0.8), (17, 28), (7.3, 8.3), (7.3, 8.3), (2.9, 3.9), (5, 5.5)],
    ),
    "Steel column": Smooth(
        steel_column,
        [(330, 470), (4e5, 6e5), (4.2e5, 7.8e5), (4.2e5, 7.8e5), (200, 400), (10, 30), (250, 500),
         (10, 50), (2e5, 2.2e5)],
    ),
    "Linkletter's sinusoid": Smooth(lambda *x: sin(x[0]) + sin(5 * x[1]), UNIT * 10),
}
"""The functions that were first tried once the design was fixed."""
# fmt: on
