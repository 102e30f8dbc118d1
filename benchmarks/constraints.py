"""Constrained fits: against cvxpy on G, across the back ends, when inactive, and when large.

    python benchmarks/constraints.py [peer] [backends] [inactive] [sums] [tables] [data=FOLDER]

All data are simulated, except for Constraint_and_Mapping.mat in FOLDER.
"""

import sys
from functools import partial
from itertools import combinations
from pathlib import Path
from time import perf_counter

import cvxpy as cp
import numpy as np
from scipy import io, sparse
from timing import duration, print_table, race

import mobydic
from mobydic.penalties.quadratic import unit_free

ROWS = 50_000
SIZES = ((2, 64), (3, 12))
LAM = 1e-8


def saturating(dims, rows=ROWS):
    """A step along input 0 with flat shoulders, where noise breaks monotonicity."""
    rng = np.random.default_rng(0)
    X = rng.random((rows, dims))
    y = np.tanh(8 * (X[:, 0] - 0.5)) * X[:, 1] + np.sin(3 * X[:, 1:]).sum(axis=1)
    return X, y + 0.1 * rng.normal(size=rows)


def opposed(dims):
    """A wave that falls over most of input 0, so that most rows of the constraint are tight."""
    X, y = saturating(dims)
    return X, y + 2 * np.sin(5 * X[:, 0])


def monotone(X, y, intervals, solver=None):
    return mobydic.fit(
        X, y, grid=intervals, lam=LAM, constraints=[mobydic.Monotone(0)], solver=solver
    )


def on_g(G, y, Q, intervals):
    """The same problem in cvxpy. G and Q are handed to it ready, outside the timing."""
    w = cp.Variable(G.shape[1])
    steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(intervals, intervals + 1))
    rises = sparse.kron(sparse.eye_array(G.shape[1] // (intervals + 1)), steps)
    cost = cp.sum_squares(G @ w - y) + LAM * len(y) * cp.quad_form(w, Q, assume_PSD=True)
    cp.Problem(cp.Minimize(cost), [rises @ w >= 0]).solve(solver=cp.CLARABEL)
    return w.value


def peer():
    def row(simulate, dims, intervals):
        X, y = simulate(dims)
        f = monotone(X, y, intervals).function
        G, Q = f.basis.matrix(X), unit_free(f.basis, 2).matrix
        theirs = partial(on_g, G, y, Q, intervals)
        own, other = (np.mean((G @ w - y) ** 2) + LAM * w @ Q @ w for w in (f.weights, theirs()))
        ours, cvxpy = race(partial(monotone, X, y, intervals), theirs, rounds=3)
        ratio, gap = f"{cvxpy / ours:.1f}", f"{own / other - 1:+.0e}"
        return (
            simulate.__name__,
            f"{dims} x {intervals}",
            duration(ours),
            duration(cvxpy),
            ratio,
            gap,
        )

    header = [
        "Data",
        "Inputs x intervals",
        "mobydic",
        "cvxpy on G, Clarabel",
        "Ratio",
        "Our objective, relative",
    ]
    print_table(header, (row(kind, *size) for kind in (saturating, opposed) for size in SIZES))


def backends():
    names = ["native", "piqp", "osqp", "cvxpy", "highs"]

    def row(dims, intervals):
        X, y = saturating(dims)
        tried = names if (intervals + 1) ** dims < 1000 else names[:-1]  # HiGHS suits small ones
        times = race(*(partial(monotone, X, y, intervals, name) for name in tried), rounds=3)
        return f"{dims} x {intervals}", *[*map(duration, times), "not run"][: len(names)]

    print_table(["Inputs x intervals", *names], (row(*size) for size in ((2, 8), (2, 24), *SIZES)))


def inactive():
    def row(dims, intervals, terms):
        X, y = saturating(dims)
        fit = partial(mobydic.fit, X, y + 20 * X[:, 0], grid=intervals, terms=terms, lam=1e-6)
        held = partial(fit, constraints=[mobydic.Bounds(-10, 40), mobydic.Monotone(0)])
        assert not held().active
        return f"{dims} x {intervals}", terms or "one", *map(duration, race(fit, held))

    cases = [(*size, None) for size in SIZES] + [(3, 12, [(0, 1), (0, 2), (1, 2)])]
    header = ["Inputs x intervals", "Terms", "No constraints", "Bounds and Monotone, inactive"]
    print_table(header, (row(*case) for case in cases))


def sums():
    X, y = saturating(8, 5000)
    pairs, triples = list(combinations(range(8), 2)), list(combinations(range(8), 3))[::7]
    singles = [(i,) for i in range(8)]
    structures = ((singles + pairs[::2], 8), (singles + pairs[:24] + triples, 7))
    kinds = {
        "None": [],
        "Monotone": [mobydic.Monotone(0)],
        "Bounds": [mobydic.Bounds(*np.quantile(y, [0.02, 0.98]))],
        "Fixed slice": [mobydic.Fixed({0: 0.0, 1: 0.0}, 3.0)],
    }

    def row(terms, intervals):
        times = []
        for constraints in kinds.values():
            start = perf_counter()
            result = mobydic.fit(
                X, y, grid=intervals, terms=terms, lam=1e-6, constraints=constraints
            )
            times.append(perf_counter() - start)
        return len(terms), f"{result.function.size:,}", *map(duration, times)

    row(singles + pairs[:1] + triples[:1], 2)  # compile
    print_table(["Terms", "Weights", *kinds], (row(*structure) for structure in structures))


def tables():
    X, y = saturating(4, 5000)
    constraints = [mobydic.Monotone(0), mobydic.Bounds(*np.quantile(y, [0.02, 0.98]))]

    def row(intervals, lam):
        fit = partial(mobydic.fit, X, y, grid=intervals, lam=lam)
        free, held = race(fit, partial(fit, constraints=constraints), rounds=1)
        cells = duration(free), duration(held), f"{held / free:.1f}"
        return f"4 x {intervals}", "chosen" if lam is None else f"{lam:g}", *cells

    header = ["Inputs x intervals", "Lambda", "No constraints", "Monotone and Bounds", "Ratio"]
    print_table(header, (row(*case) for case in ((8, 1e-6), (10, None), (13, None))))


def data(folder):
    found = io.loadmat(Path(folder) / "Constraint_and_Mapping.mat")
    x, y = found["x"].ravel(), found["y"].ravel()
    points = np.sort(np.random.default_rng(0).uniform(x.min(), x.max(), 100_000))

    def row(solver):
        constraints = [mobydic.Monotone(0), mobydic.Bounds(0, y.max())]
        result = mobydic.fit(x, y, grid=100, constraints=constraints, solver=solver)
        values = result.function(points)
        fall = (np.maximum.accumulate(values) - values).max()
        worst = max(fall, -values.min(), values.max() - y.max()) / np.ptp(y)
        return result.solver, f"{result.rmse:.6f}", f"{worst:.0e}"

    rows = map(row, ["native", "piqp", "osqp", "cvxpy", "highs"])
    print_table(["Solver", "RMSE", "Worst violation over the range"], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peer, backends, inactive, sums, tables, data)}
    for argument in sys.argv[1:] or ["peer", "backends", "inactive", "sums", "tables"]:
        name, *values = argument.split("=", 1)
        parts[name](*values)
