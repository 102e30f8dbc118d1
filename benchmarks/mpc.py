"""MPC tables against the exact law and online solvers, and chosen knots against even ones.

The closed loops are simulated.

python benchmarks/mpc.py [loop] [step] [knots]
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import daqp
import numpy as np
import osqp
import piqp
from export import load
from scipy import sparse
from timing import duration, print_table, race

import mobydic
from mobydic.control.mpc import MPC, approximate_mpc, simulate

sys.path.append(str(Path(__file__).parents[1]))
from tests.mpc.problems import buck_converter, double_integrator, paired_runs

BUCK_TASK = {"x0": [0, 0], "duration": 0.01, "p": 0.8, "reference": 1.8}
FEATURES = {
    "sqrt(x)": (lambda X: np.sqrt(X[:, 0]), 1, 1e-2),
    "Peak of width 0.01": (lambda X: np.exp(-(((X[:, 0] - 0.37) / 0.01) ** 2)), 1, 1e-2),
    "Peak of width 0.05 in 2-D": (lambda X: np.exp(-np.sum((X - 0.37) ** 2, 1) / 0.05**2), 2, 2e-2),
    "sin(9x), with no local feature": (lambda X: np.sin(9 * X[:, 0]), 1, 1e-3),
}


def integrator_table():
    return approximate_mpc(double_integrator(), [8, 9, 8], samples=4)


def buck_table():
    return approximate_mpc(buck_converter(), [9, 9, 1, 9], samples=4)


def loops() -> Iterator[list[str]]:
    start, table = perf_counter(), integrator_table()
    first = perf_counter() - start
    warm, warm_buck = race(integrator_table, buck_table, rounds=3)
    yield ["Double integrator: built in", f"{duration(warm)} (first call {duration(first)})"]
    batches = [paired_runs(table, seed) for seed in range(10)]
    costs = np.array([[[run.cost for run in pair] for pair in batch] for batch in batches])
    extra, each = costs[..., 1].sum(1) / costs[..., 0].sum(1) - 1, costs[..., 1] / costs[..., 0] - 1
    yield ["Extra cost of 60 runs, ten draws", f"{extra.min():.2%} to {extra.max():.2%}"]
    yield ["Extra cost of one run: median, mean", f"{np.median(each):.2%}, {each.mean():.2%}"]
    runs = [run for batch in batches for _, run in batch]
    yield ["Largest input", f"{max(np.abs(run.input).max() for run in runs):.7f}"]
    past = max((np.abs(run.state[1:]) - [8, 1]).max() for run in runs)
    yield ["State limits broken by: a step, a run", f"{table.violation:.2f}, {past:.2f}"]
    ends = [simulate(table, 0, 300, reference=r).state[-1, 0] - r for r in np.linspace(-8, 8, 33)]
    yield ["`settled`", f"{table.settled:.0%}"]
    yield ["Largest offset over the references", f"{np.abs(ends).max():.1e}"]
    poles = (table.poles(reference=5), np.linalg.eigvals(free_loop(table.mpc)))
    yield [
        "Slowest pole at r = 5: table, exact",
        ", ".join(f"{np.abs(p).max():.2f}" for p in poles),
    ]

    buck = buck_table()
    yield ["Buck converter: built in", duration(warm_buck)]
    for name, law in (("table", buck), ("exact law", buck.mpc)):
        run = simulate(law, **BUCK_TASK)
        settled = run.time[np.flatnonzero(np.abs(run.state[:, 1] / 1.8 - 1) > 0.01)[-1] + 1]
        yield [f"The {name}", f"{run.state[-1, 1]:.4f} V, within 1% from {duration(settled)}"]
    tasks = [
        BUCK_TASK | {"duration": 0.03, "p": p, "reference": r}
        for p in (0.2, 0.8, 1.2, 1.6)
        for r in np.linspace(0.5, 3.3, 15)
    ]
    ends = [abs(simulate(buck, **task).state[-1, 1] - task["reference"]) for task in tasks]
    yield ["Offset at 60 other settings: median, worst", f"{median(ends):.3f}, {max(ends):.3f} V"]
    yield ["`settled`", f"{buck.settled:.0%}"]


def free_loop(mpc: MPC) -> np.ndarray:
    return mpc.system.A + mpc.system.B @ mpc.program.free_law[:1, :2]


def daqp_steps(H, A, programs, warm):
    model, cold = daqp.Model(), np.zeros(len(A), np.intc)
    q, lower, upper = programs[0]
    model.setup(H, q, A, upper, lower, cold)
    for q, lower, upper in programs:
        model.update(f=q, bupper=upper, blower=lower, sense=None if warm else cold)
        z, _, _, info = model.solve()
        yield z[0], info["solve_time"]


def osqp_steps(H, A, programs):
    model, (q, lower, upper) = osqp.OSQP(), programs[0]
    matrices = sparse.csc_matrix(H), sparse.csc_matrix(A)
    model.setup(matrices[0], q, matrices[1], lower, upper, verbose=False, check_termination=5)
    for q, lower, upper in programs:
        model.update(q=q, l=lower, u=upper)
        found = model.solve(raise_error=False)
        yield found.x[0], found.info.solve_time


def piqp_steps(H, A, programs):
    model, (q, lower, upper) = piqp.DenseSolver(), programs[0]
    model.settings.compute_timings, model.settings.eps_abs = True, 1e-4
    model.setup(np.asfortranarray(H), q, None, None, np.asfortranarray(A), lower, upper)
    for q, lower, upper in programs:
        model.update(c=q, h_l=lower, h_u=upper)
        model.solve()
        yield model.result.x[0], model.result.info.solve_time


SOLVERS = {
    "DAQP, warm": partial(daqp_steps, warm=True),
    "DAQP, cold": partial(daqp_steps, warm=False),
    "OSQP, warm": osqp_steps,
    "PIQP": piqp_steps,
}


def own_time(solver: Callable, mpc: MPC, points: np.ndarray) -> float:
    """Return the mean time that a solver reports for solving alone, with its set-up left out."""
    qp, rows = mpc.program, mpc.program.movable
    t = np.column_stack([points, np.ones(len(points))])
    shifts = t @ qp.on_point[rows].T
    sides = (np.clip(side[rows] - shifts, -1e30, 1e30) for side in (qp.lower, qp.upper))
    programs = list(zip(t @ qp.linear.T, *sides, strict=True))
    moves, seconds = np.transpose(list(solver(qp.hessian.copy(), qp.on_z[rows], programs)))
    assert np.median(np.abs(moves - mpc(points)[:, 0])) < 1e-2
    return seconds.mean()


def feasible_points(mpc: MPC) -> np.ndarray:
    points = np.random.default_rng(0).uniform(*mpc.domain, (2000, len(mpc.labels)))
    return points[~np.isnan(mpc(points)[:, 0])]


def steps() -> Iterator[list[str]]:
    """The points are those of the exact closed loops in their order, or random feasible ones."""
    table, buck = integrator_table(), buck_table()
    runs = [np.column_stack([run.state, run.reference[:, 0]]) for run, _ in paired_runs(table, 0)]
    states = simulate(buck.mpc, **BUCK_TASK).state
    cases = {
        "Double integrator, in the loop": (table, np.vstack(runs)),
        "Double integrator, random": (table, feasible_points(table.mpc)),
        "Buck converter, random": (buck, feasible_points(buck.mpc)),
        "Buck converter, in the loop": (
            buck,
            np.column_stack([states, np.tile([0.8, 1.8], (len(states), 1))]),
        ),
    }
    for name, (controller, points) in cases.items():
        with TemporaryDirectory() as scratch:
            X = np.tile(points, (20, 1)).astype(np.float32, order="C")
            u = np.empty(len(X), np.float32)
            mobydic.export_c(controller, scratch)
            call, rounds = load(Path(scratch), "table", X, u), []
            for _ in range(7):
                theirs = [own_time(solver, controller.mpc, points) for solver in SOLVERS.values()]
                rounds.append([race(call, rounds=1, least=0.03)[0] / len(X), *theirs])
        np.testing.assert_allclose(u, controller(X)[:, 0], atol=1e-5)
        ours, *theirs = np.median(rounds, axis=0)
        yield [name, duration(ours), *(f"{duration(t)} ({t / ours:.0f}x)" for t in theirs)]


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


SECTIONS = {
    "loop": (["Figure", "Measured"], loops),
    "step": (["Problem", "Exported C", *SOLVERS], steps),
    "knots": (["Function", "Asked", "Found", "Weights", "Even grid", "Ratio", "Time"], knots),
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        header, rows = SECTIONS[section]
        print_table(header, rows())
