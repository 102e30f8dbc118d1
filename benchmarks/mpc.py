"""MPC controllers against the exact law and DAQP, and chosen knots against even ones.

The plants and their closed loops are simulated.

python benchmarks/mpc.py [controllers [PLANT ...]] [knots]
"""

import sys
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import daqp
import numpy as np
from export import load
from timing import duration, print_table, race

import mobydic
from mobydic.control.mpc import MPC, AuditWarning, TableController, approximate_mpc

sys.path.append(str(Path(__file__).parents[1]))
from tests.mpc import plants

PLANTS = ("double_integrator", "buck_converter", "motor", "tanks", "cart", "cart_weak", "quadrotor")
TIMED_RUNS, TIMED_STEPS = 40, 25  # the first steps of each exact run, in which limits bind
COPIES, ROUNDS = 256, 5  # calls of the C at one point, and timings of which the least counts
FEATURES = {
    "sqrt(x)": (lambda X: np.sqrt(X[:, 0]), 1, 1e-2),
    "Peak of width 0.01": (lambda X: np.exp(-(((X[:, 0] - 0.37) / 0.01) ** 2)), 1, 1e-2),
    "Peak of width 0.05 in 2-D": (lambda X: np.exp(-np.sum((X - 0.37) ** 2, 1) / 0.05**2), 2, 2e-2),
    "sin(9x), with no local feature": (lambda X: np.sin(9 * X[:, 0]), 1, 1e-3),
}


def controllers(names: list[str]) -> None:
    """Build each with the defaults, audit it independently, and time a step."""
    warnings.simplefilter("ignore", AuditWarning)  # the table shows the failures
    results, steps = [], []
    for name in names:
        plant, start = getattr(plants, name)(), process_time()
        controller = approximate_mpc(plant.mpc)
        seconds, found = process_time() - start, plants.audit(plant, controller.function)
        own, function = controller.audit, controller.function
        results.append(
            [
                f"`{name}`",
                f"{found['settle']:.1%} ({own.settled:.1%})",
                f"{found['keep limits']:.1%} ({own.kept:.1%})",
                f"{found['cost'] - 1:.2%} ({own.extra_cost:.2%})",
                f"{controller.certificate.coverage:.1%}",
                f"{function.size}, {function.projection.row_count}",
                f"{controller.bytes:,}",
                f"{seconds:.0f} s",
            ]
        )
        steps.append([f"`{name}`", *step_times(plant, controller)])
    quality = ["Settle", "Keep the limits", "Extra cost", "Certified"]
    print_table(["Plant", *quality, "Weights, rows", "Bytes", "Built in"], results)
    print()
    print_table(["Plant", "C, mean", "C, worst", "DAQP, mean", "DAQP, worst"], steps)


def step_times(plant: plants.Plant, controller: TableController) -> list[str]:
    """Time both at the points of exact runs. DAQP gets the better of a warm and a cold start."""
    starts = np.random.default_rng(1).uniform(*plant.starts, (50 * TIMED_RUNS, len(plant.starts.T)))
    starts = starts[np.isfinite(plant.mpc(starts)[:, 0])][:TIMED_RUNS]
    states = plants.run(plant._replace(steps=TIMED_STEPS), plant.mpc, starts)[0].transpose(1, 0, 2)
    held = np.repeat(starts[:, len(plant.A) :], TIMED_STEPS + 1, axis=0)
    points = np.hstack([states.reshape(len(held), -1), held])
    points = points[np.isfinite(plant.mpc(points)[:, 0])]
    ours = c_times(controller, points)
    theirs = [
        np.min([daqp_times(plant.mpc, points, warm) for _ in range(ROUNDS)], axis=0)
        for warm in (False, True)
    ]
    cells = [duration(ours.mean()), duration(ours.max())]
    for figure in (np.mean, np.max):
        best = min(map(figure, theirs))
        cells.append(f"{duration(best)} ({best / figure(ours):.1f}x)")
    return cells


def c_times(controller: TableController, points: np.ndarray) -> np.ndarray:
    X = np.empty((COPIES, points.shape[1]), np.float32)
    u, seconds = (
        np.empty((COPIES, controller.function.outputs), np.float32),
        np.empty((ROUNDS, len(points))),
    )
    with TemporaryDirectory() as scratch:
        mobydic.export_c(controller, scratch)
        call = load(Path(scratch), "table", X, u)
        for index in np.ndindex(seconds.shape):
            X[:], start = points[index[1]], perf_counter()
            call()
            seconds[index] = (perf_counter() - start) / COPIES
    # The driver moves on by one output a call, so each call overwrites the others of the last.
    np.testing.assert_allclose(u[0, 0], controller(X[0])[0], atol=1e-3)
    return seconds.min(axis=0)


def daqp_times(mpc: MPC, points: np.ndarray, warm: bool) -> np.ndarray:
    """Return the time that DAQP reports for each solve, without its set-up or its update."""
    qp, rows = mpc.program, mpc.program.depends_on_z
    t = np.column_stack([points, np.ones(len(points))])
    shifts = t @ qp.on_point[rows].T
    lower, upper = (np.clip(side[rows] - shifts, -1e30, 1e30) for side in (qp.lower, qp.upper))
    linear, model, cold = t @ qp.linear.T, daqp.Model(), np.zeros(rows.sum(), np.intc)
    model.setup(qp.hessian.copy(), linear[0], qp.on_z[rows], upper[0], lower[0], cold)
    moves, seconds = np.empty((2, len(points)))
    for k in range(len(points)):
        model.update(f=linear[k], bupper=upper[k], blower=lower[k], sense=None if warm else cold)
        z, _, _, info = model.solve()
        moves[k], seconds[k] = z[0], info["solve_time"]
    assert np.median(np.abs(moves - mpc(points)[:, 0])) < 1e-4
    return seconds


def knots() -> Iterator[list[object]]:
    """The even grid is the smallest whose minimax fit meets the error, tried count by count."""
    for name, (func, dims, error) in FEATURES.items():
        fitted = partial(mobydic.approximate, func, [[0] * dims, [1] * dims])
        chosen, seconds = fitted(max_error=error), race(partial(fitted, max_error=error), rounds=1)
        for cells in count(1):
            if (
                even := fitted(cells, loss="minimax", samples=33 if dims == 1 else 5)
            ).max_error <= error:
                break
        sizes = chosen.function.size, even.function.size
        found = f"{chosen.max_error:.2g}"
        yield [name, error, found, *sizes, f"{sizes[0] / sizes[1]:.2f}", duration(seconds[0])]


if __name__ == "__main__":
    words = sys.argv[1:] or ["controllers", "knots"]
    if "controllers" in words:
        controllers([word for word in words if word in PLANTS] or list(PLANTS))
    if "knots" in words:
        print_table(
            ["Function", "Asked", "Found", "Weights", "Even grid", "Ratio", "Time"], knots()
        )
