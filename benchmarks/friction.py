"""Free-run error of `mobydic.identify` on a simulated mass with dry friction, at several rates.

python benchmarks/friction.py

The peer is a least-squares model of four numbers, which is told the physics.
"""

import math
import sys
from collections.abc import Callable
from time import perf_counter

import numpy as np
from timing import duration, print_table

import mobydic

GIVEN = 10  # true values that start each run, and are not scored

Data = tuple[np.ndarray, np.ndarray]


def simulated_mass(force: Callable[[float, float, float], float], rate: int) -> Data:
    """Integrate v' = 0.4 u - 2 v - 0.2 tanh(v / 0.001) for 24 s. Log the mean u, and x in mm."""
    x, v, log = 0.0, 0.0, []
    for t in np.arange(24_000) / 1000:
        u = force(t, x, v)
        log.append((u, 1000 * x))
        v += (0.4 * u - 2 * v - 0.2 * math.tanh(v / 0.001)) / 1000
        x += v / 1000
    samples = np.reshape(log, (-1, 1000 // rate, 2))
    return samples[:, :, 0].mean(axis=1), samples[:, 0, 1]


def closed_loop(is_test: bool, rate: int) -> Data:
    def force(t: float, x: float, v: float) -> float:
        angle = 2 * math.pi * t / 6
        reference = 0.12 * (1 - math.cos(angle)) + 0.02 * (1 - math.cos(3 * angle))
        return 150 * (reference - x) - 8 * v + 2 * (is_test and t % 1 < 0.2)

    return simulated_mass(force, rate)


def open_loop(is_test: bool, rate: int) -> Data:
    levels = np.random.default_rng(int(is_test)).uniform(-1.5, 1.5, 96)
    return simulated_mass(lambda t, x, v: levels[int(4 * t)], rate)


def four_number_run(training: Data, test: Data) -> np.ndarray:
    """Fit the position's change to the change before, its sign and two inputs. Then run freely."""
    (u, x), changes = training, np.diff(training[1], prepend=0)
    design = np.column_stack([changes[1:-1], np.sign(changes[1:-1]), u[1:-1], u[:-2]])
    numbers = np.linalg.lstsq(design, changes[2:])[0]
    u, x = test[0], test[1].copy()
    for t in range(GIVEN, len(x)):
        change = x[t - 1] - x[t - 2]
        x[t] = x[t - 1] + numbers @ [change, np.sign(change), u[t - 1], u[t - 2]]
    return x


def main() -> None:
    rows = []
    for record, rates in ((closed_loop, (20, 50, 100, 200)), (open_loop, (20, 50, 200))):
        for rate in rates:
            training, (u, x) = record(False, rate), record(True, rate)
            start = perf_counter()
            sensor = mobydic.identify(training[0], None, training[1])
            seconds = duration(perf_counter() - start)
            print(sensor, file=sys.stderr)
            runs = sensor.run(u, None, x[:GIVEN]).estimate, four_number_run(training, (u, x))
            errors = [np.sqrt(np.mean((run - x)[GIVEN:] ** 2)) for run in runs]
            errors.append(sensor.identification.held_out_rmse[0])
            name = f"{record.__name__.replace('_', ' ').capitalize()}, {rate} Hz"
            rows.append([name, *(f"{error:.2f}" for error in errors), sensor.size, seconds])
    print_table(["", "mobydic (mm)", "Four numbers", "Stated error", "Weights", "Time"], rows)


if __name__ == "__main__":
    mobydic.identify(np.arange(99.0) % 7, None, np.sin(np.arange(99.0)))  # compile first
    main()
