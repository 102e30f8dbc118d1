"""Simulated plants, and random sensors with a plain free run to judge them by."""

import math

import numpy as np
from scipy.signal import lfilter

from mobydic import Basis, Grid, PWASFunction, VirtualSensor
from mobydic.control.sensors.signals import Signals, Tap


def steps(rng, count, hold=5):
    return np.repeat(rng.uniform(-1, 1, count // hold + 1), hold)[:count]


def lagged(u, pole=0.8):
    """z[t] = pole z[t-1] + (1 - pole) u[t]."""
    return lfilter([1 - pole], [1, -pole], u)


def bilinear(u):
    z = np.zeros(len(u))
    for t in range(1, len(u)):
        z[t] = 0.5 * z[t - 1] + 0.4 * z[t - 1] * u[t - 1] + np.tanh(2 * u[t - 1])
    return z


def mass_in_closed_loop(push=0.0, rate=50):
    """A mass with dry friction that follows one path four times. Return u, and x in mm.

    `push` is added to u for the first fifth of each second.
    """

    def control(t, x, v):
        angle = 2 * math.pi * t / 6
        reference = 0.12 * (1 - math.cos(angle)) + 0.02 * (1 - math.cos(3 * angle))
        return 150 * (reference - x) - 8 * v + push * (t % 1 < 0.2)

    return mass(control, rate)[:2]


def mass(control, rate=50, spring=lambda x: 0.0):
    """Run a mass with dry friction for 24 s under u = control(t, x, v).

    Return u, averaged over each sample, and x and v at its start, in mm and mm/s.
    """
    x, v, log = 0.0, 0.0, []
    for t in np.arange(24_000) / 1000:
        u = control(t, x, v)
        log.append((u, 1000 * x, 1000 * v))
        v += (0.4 * u - 2 * v - 0.2 * math.tanh(v / 0.001) - spring(x)) / 1000
        x += v / 1000
    samples = np.reshape(log, (-1, 1000 // rate, 3))
    return samples[:, :, 0].mean(axis=1), samples[:, 0, 1], samples[:, 0, 2]


def random_sensor(seed, nu=1, ny=1, nz=1, limit=0.8, gain=0.15):
    """A rough sensor with terms of one to three axes. A small gain makes it forget its past."""
    rng = np.random.default_rng(seed)
    kinds = zip("uyz", (nu, ny, nz), strict=True)
    signals = Signals(*(tuple(f"{kind}{k}" for k in range(count)) for kind, count in kinds))
    taps = [Tap(k, lag + (k >= nu + ny)) for k in range(nu + ny + nz) for lag in (0, 2)]

    def knots():
        axis = np.linspace(-1, 1, rng.integers(2, 7))
        axis[1:-1] += rng.integers(2) * rng.uniform(-0.19, 0.19, len(axis) - 2)
        return axis

    groups = [rng.permutation(len(taps))[:dims] for dims in (1, 3, 2, 1)] + [[0, len(taps) - 1]]
    basis = Basis([(Grid([knots() for _ in group]), group) for group in groups], len(taps))
    weights = gain * rng.uniform(-1, 1, (basis.size, nz) if nz > 1 else basis.size)
    level, limits = rng.uniform(-0.5, 0.5, nu + ny + nz), np.repeat([[-limit], [limit]], nz, axis=1)
    return VirtualSensor(PWASFunction(basis, weights), signals, tuple(taps), level, limits)


def drive(sensor, rng, count, reach=1.0):
    kinds = sensor.signals.u, sensor.signals.y
    return [rng.uniform(-reach, reach, (count, len(names))) if names else None for names in kinds]


def plain_run(sensor, u, y, z0=()):
    """The definition, a step at a time through the function's own evaluation."""
    measured = np.hstack([each for each in (u, y) if each is not None])
    width, rows = measured.shape[1], []
    for t, sample in enumerate(measured):
        row = np.append(sample, z0[t] if t < len(z0) else sensor.level[width:])
        rows.append(row)
        if not t:
            before = row.copy()
        if t >= len(z0):
            point = [(rows[t - lag] if lag <= t else before)[k] for k, lag in sensor.taps]
            row[width:] = np.clip(sensor.function(point), *sensor.limits)
    return np.array(rows)[:, width:].reshape(len(rows), *sensor.function.weights.shape[1:])
