"""Every feature through every interface, against the best peer for the same job, worst first.

    python benchmarks/survey.py [WORD ...]

With words, only the jobs whose names hold one of them run. All data are simulated. The ratio is
the peer's time over ours.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import baseline
import numpy as np
import pandas as pd
import survey_peers as plain
from interpn import interpn
from pygam import LinearGAM
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator, make_smoothing_spline
from sklearn.linear_model import BayesianRidge, Lasso, LassoCV, Ridge, RidgeCV
from sklearn.model_selection import KFold
from timing import duration, print_table, race

import mobydic
from mobydic import Bounds, Convex, Monotone, fit, ridgeRegression
from mobydic.matlab import pwas, pwasFunction
from mobydic.penalties.quadratic import unit_free
from mobydic.sklearn import PWASRegressor

SLOW = 0.5  # seconds for a turn of both; such a job is timed once
ALPHAS = np.logspace(-6, 3, 30)


class Job(NamedTuple):
    name: str
    ours: Callable[[], object]
    peer: str
    theirs: Callable[[], object]


def truth(X):
    return np.cos(4 * X).sum(axis=1) + np.exp(X[:, 0] * X[:, -1])


def simulate(rows, inputs, layout="even"):
    rng = np.random.default_rng([rows, inputs])
    X = rng.random((rows, inputs))
    if layout == "clustered":
        X = np.clip(rng.random((9, inputs))[rng.integers(9, size=rows)] + 0.1 * (X - 0.5), 0, 1)
    X[0], X[1] = 0, 1
    if layout == "sorted":
        X = X[np.lexsort(X.T)]
    return X, truth(X) + 0.1 * rng.normal(size=rows)


def even(inputs, intervals):
    return [np.linspace(0, 1, intervals + 1)] * inputs


def sized(rows, inputs, intervals):
    return f"{inputs} x {intervals}, {rows:,} rows"


def given_lambda():
    def plainly(knots, X, y, order=1):
        return "baseline", partial(baseline.fit, [(knots, X)], y, 0.01, order)

    for *size, order in [(200, 2, 64, 0), (200, 2, 64, 1), (60, 2, 5, 1), (300, 1, 30, 1)]:
        (X, y), options = simulate(*size[:2]), {"order": order, "lambda": 0.01}
        ours = partial(ridgeRegression, X, y, size[2], options)
        name = f"`ridgeRegression`, order {order}, {sized(*size)}"
        yield Job(name, ours, *plainly(even(*size[1:]), X, y, order))
    for size in [(100, 1, 12), (10**6, 1, 500), (400, 2, 10), (3000, 3, 9), (10**5, 2, 150)]:
        X, y = simulate(*size[:2])
        ours, theirs = partial(fit, X, y, grid=size[2], lam=1e-6), even(*size[1:])
        yield Job(f"`fit`, {sized(*size)}", ours, "SciPy", partial(plain.smooth, theirs, X, y))

    first_order = partial(fit, order=1, lam=1e-6)
    X, y = simulate(5000, 10)
    ours = partial(first_order, X, y, grid=1)
    yield Job(f"`fit`, order 1, {sized(5000, 10, 1)}", ours, *plainly(even(10, 1), X, y))
    knots, size = even(3, 10), sized(200_000, 3, 10)
    for layout in ("clustered", "sorted"):
        X, y = simulate(200_000, 3, layout)
        ours = partial(first_order, X, y, grid=10)
        yield Job(f"`fit`, {size}, {layout}", ours, *plainly(knots, X, y))
    X, y = simulate(200_000, 3)
    uneven, frame = [axis**2 for axis in knots], pd.DataFrame(X, columns=list("abc"))
    forms = {
        "uneven knots": (partial(first_order, X, y, grid=uneven), uneven),
        "float32": (partial(first_order, X.astype("f4"), y.astype("f4"), grid=10), knots),
        "data frame": (partial(first_order, frame, pd.Series(y), grid=10), knots),
    }
    for form, (ours, axes) in forms.items():
        yield Job(f"`fit`, {size}, {form}", ours, *plainly(axes, X, y))
    for rows in (500, 200_000):
        X, y = simulate(rows, 2)
        ours = partial(PWASRegressor(grid=14, lam=1e-6).fit, X, y)
        theirs = partial(plain.smooth, even(2, 14), X, y)
        yield Job(f"`PWASRegressor.fit`, {sized(rows, 2, 14)}", ours, "SciPy", theirs)


def outputs():
    for rows, count in [(1000, 200), (100_000, 30)]:
        X, y = simulate(rows, 2)
        Y = y[:, None] + np.random.default_rng(0).normal(size=(rows, count)) * np.arange(count) / 99
        name, knots = f"{count} outputs, {sized(rows, 2, 18)}", even(2, 18)
        ours = partial(fit, X, Y, grid=18)
        theirs = partial(plain.smooth, knots, X, Y)
        yield Job(f"`fit`, {name}", partial(ours, lam=1e-6), "SciPy", theirs)
        if rows <= 1000:
            peer = RidgeCV(ALPHAS, fit_intercept=False, alpha_per_target=True)
            theirs = partial(peer.fit, baseline.basis(knots, X).toarray(), Y)
            yield Job(f"GCV, {name}", ours, "`RidgeCV`", theirs)


def sums():
    X, y = simulate(10_000, 10)
    for terms, intervals in [(list(combinations(range(10), k)), n) for k, n in ((1, 25), (2, 4))]:
        parts = [np.ascontiguousarray(X[:, term]) for term in terms]
        knots = even(len(terms[0]), intervals)
        theirs = "baseline", partial(baseline.fit, [(knots, x) for x in parts], y, 0.01, 0)
        name = f"{len(terms)} terms of {sized(len(y), len(knots), intervals)}"
        ours = partial(fit, X, y, terms=terms, grid=intervals, lam=1e-6)
        yield Job(f"`fit`, {name}", ours, *theirs)
        ours = partial(mobydic.hierarchicalRidgeRegression, parts, y, intervals, {"lambda": 0.01})
        yield Job(f"`hierarchicalRidgeRegression`, {name}", ours, *theirs)


def rules():
    X, y = simulate(400, 1, "sorted")
    theirs = partial(make_smoothing_spline, X[:, 0], y)
    ours = partial(fit, X, y, grid=50)
    yield Job(f"GCV, {sized(400, 1, 50)}", ours, "`make_smoothing_spline`", theirs)
    for size in [(30_000, 2, 60), (30_000, 2, 110), (30_000, 3, 18)]:
        X, y = simulate(*size[:2])
        theirs = partial(plain.probed_gcv, even(*size[1:]), X, y)
        yield Job(f"GCV, {sized(*size)}", partial(fit, X, y, grid=size[2]), "SciPy, probes", theirs)
    (X, y), knots, size = simulate(3000, 2), even(2, 15), sized(3000, 2, 15)
    G, folds = baseline.basis(knots, X).toarray(), list(KFold(5).split(X))
    ridge = "`RidgeCV`", partial(RidgeCV(ALPHAS, fit_intercept=False).fit, G, y)
    peers = {
        "loo": ridge,
        "bic": ridge,
        "reml": ("`BayesianRidge`", partial(BayesianRidge().fit, G, y)),
        "kfold": ("SciPy", partial(plain.held_out, knots, X, y, folds)),
    }
    for rule, peer in peers.items():
        yield Job(f'`lam="{rule}"`, {size}', partial(fit, X, y, grid=15, lam=rule), *peer)
    yield Job(f"`ridgeRegression`, GCV, {size}", partial(ridgeRegression, X, y, 15), *ridge)
    train, test = folds[1]
    ours = partial(ridgeRegression, X[train], y[train], 15, X[test], y[test], {"order": 1})
    theirs = partial(plain.held_out, knots, X, y, [folds[1]])
    yield Job(f"`ridgeRegression`, test set, {size}", ours, "SciPy", theirs)


def automatic():
    def gam(X, y, **options):
        return "pyGAM", lambda: LinearGAM(**options).gridsearch(X, y, progress=False)

    for rows, inputs in [(300, 1), (2000, 2), (2000, 7)]:
        X, y = simulate(rows, inputs)
        yield Job(f"Automatic, {rows:,} x {inputs} data", partial(fit, X, y), *gam(X, y))
    X, y = simulate(2000, 2)
    ours = partial(fit, X, y, constraints=[Monotone(0, increasing=False), Bounds(0, 2.5)])
    theirs = gam(X, y, constraints=["monotonic_dec", None])
    yield Job("Automatic with constraints, 2,000 x 2 data", ours, *theirs)


def constraints():
    def both_peers(name, size, constraint, axes, lower, upper=np.inf):
        (X, y), knots = simulate(*size[:2]), even(*size[1:])
        name, lam = f"`{name}`, {sized(*size)}", 1e-7
        ours = partial(fit, X, y, grid=size[2], lam=lam, constraints=constraint)
        basis = mobydic.Basis([(mobydic.Grid(knots), range(size[1]))])
        Q, rows = lam * len(y) * unit_free(basis, 2).matrix, plain.differences(knots, *axes)
        theirs = partial(plain.constrained, knots, X, y, Q, rows, lower, upper)
        yield Job(name, ours, "PIQP, given its matrices", theirs)

        def from_the_start():
            Q = lam * len(y) * size[2] ** (4 - size[1]) * plain.curvature(knots)
            return plain.constrained(knots, X, y, Q, plain.differences(knots, *axes), lower, upper)

        if len(y) <= 5000:  # beside more rows, building the matrices takes no time
            yield Job(name, ours, "PIQP, SciPy", from_the_start)

    yield from both_peers("Monotone", (500, 1, 40), Monotone(0), [0], 0.0)
    yield from both_peers("Monotone", (30_000, 2, 60), Monotone(0), [0], 0.0)
    yield from both_peers("Convex", (5000, 2, 20), Convex(0), [0, 0], 0.0)
    yield from both_peers("Bounds", (20_000, 3, 10), Bounds(-1, 3), [], -1.0, 3.0)
    (X, y), knots = simulate(2000, 2), even(2, 12)
    options = {"lambda": 0.01, "constraints": [{"type": "bounds", "lbound": 0, "ubound": 2}]}
    unit = sparse.eye_array(13**2)
    theirs = partial(plain.constrained, knots, X, y, 0.01 * unit, unit, 0.0, 2.0)
    ours = partial(ridgeRegression, X, y, 12, options)
    yield Job(f"`ridgeRegression`, bounds, {sized(2000, 2, 12)}", ours, "PIQP", theirs)
    (X, y), terms = simulate(5000, 6), list(combinations(range(6), 2))
    ours = partial(fit, X, y, terms=terms, grid=8, lam=1e-6, constraints=Bounds(-3, 4))
    theirs = partial(plain.bounded_sum, [(even(2, 8), X[:, t]) for t in terms], y, 0.3, -3, 4)
    yield Job(f"`Bounds`, 15 terms of {sized(5000, 2, 8)}", ours, "cvxpy", theirs)


def losses():
    for size in [(400, 1, 25), (50_000, 2, 20)]:
        X, y = simulate(*size[:2])
        y[::23] += 6
        ours = partial(fit, X, y, grid=size[2], lam=1e-7, loss="huber")
        theirs = partial(plain.huber, even(*size[1:]), X, y)
        yield Job(name := f"Huber loss, {sized(*size)}", ours, "SciPy, with no screening", theirs)
        if len(y) < 1000:
            theirs = partial(plain.screened_huber, even(*size[1:]), X, y)
            yield Job(name, ours, "SciPy, dense", theirs)
    X, y = simulate(3000, 2)
    ours = partial(fit, X, y, grid=16, lam=1e-3, order=1, l1_ratio=1)
    theirs = partial(plain.total_variation, even(2, 16), X, y, 1e-3 * len(y) * y.std() / 16**2)
    yield Job(f"`l1_ratio=1`, {sized(3000, 2, 16)}", ours, "cvxpy", theirs)


def evaluation():
    (X, y), knots = simulate(2000, 3), even(3, 7)
    model = PWASRegressor(grid=7, lam=1e-6).fit(X, y)
    f, table = model.function_, model.function_.to_table()[1]
    peer, old, new = RegularGridInterpolator(knots, table), pwas.of(f), pwasFunction.of(f)
    for count in (10, 300_000):
        points = simulate(count, 3)[0]
        columns = np.ascontiguousarray(points.T)
        theirs = "`interpn`", partial(interpn, list(columns), knots, np.ascontiguousarray(table))
        calls = {
            "`f(X)`": partial(f, points),
            "`pwas.eval`": partial(old.eval, points),
            "`pwasFunction.eval`": partial(new.eval, columns),
            "`PWASRegressor.predict`": partial(model.predict, points),
        }
        for name, ours in calls.items():
            yield Job(f"{name}, 3 x 7, {count:,} points", ours, *theirs)
        theirs = partial(plain.gradient, knots, f.weights, points)
        yield Job(
            f"`gradient`, 3 x 7, {count:,} points", partial(f.gradient, points), "NumPy", theirs
        )
    frame = pd.DataFrame(X, columns=list("abc"))
    named = PWASRegressor(grid=7, lam=1e-6).fit(frame, y)
    ours, theirs = partial(named.predict, frame[:10]), partial(peer, frame[:10])
    yield Job("`PWASRegressor.predict`, a data frame of 10 rows", ours, "SciPy", theirs)
    points = simulate(20_000, 3)[0]
    yield Job(
        "`fit` and `standard_errors`, 3 x 7, 20,000 points",
        lambda: fit(X, y, grid=7, lam=1e-6).standard_errors(points),
        "SciPy",
        partial(plain.standard_errors, knots, X, y, points),
    )
    (axis,), x = even(1, 40), simulate(300_000, 1)[0][:, 0]
    curve = mobydic.PWASFunction.from_table([axis], np.cos(axis))
    for name, at in {"10 points": x[:10], "300,000 sorted points": np.sort(x)}.items():
        theirs = partial(np.interp, at, axis, curve.weights)
        yield Job(f"`f(X)`, 1 x 40, {name}", partial(curve, at[:, None]), "`np.interp`", theirs)


def inverse_problems():
    rng = np.random.default_rng(0)
    for rows, size in [(100, 20), (3000, 400)]:
        A = rng.normal(size=(rows, size))
        b, shape = A[:, :5].sum(axis=1) + rng.normal(size=rows), f"{rows:,} x {size}"
        ours = partial(mobydic.tikhonov, A, b)
        theirs = partial(Ridge(2.0, fit_intercept=False).fit, A, b)
        yield Job(f"`tikhonov`, given lambda, {shape}", partial(ours, lam=2.0), "`Ridge`", theirs)
        theirs = partial(RidgeCV(ALPHAS, fit_intercept=False).fit, A, b)
        yield Job(f"`tikhonov`, GCV, {shape}", ours, "`RidgeCV`", theirs)
    ours, theirs = partial(mobydic.lasso, A, b), partial(Lasso(0.05).fit, A, b)
    yield Job(f"`lasso`, given alpha, {shape}", partial(ours, alpha=0.05), "`Lasso`", theirs)
    yield Job(f"`lasso`, cross-validated, {shape}", ours, "`LassoCV`", partial(LassoCV().fit, A, b))
    series, unit = simulate(50_000, 1, "sorted")[1], sparse.eye_array(50_000, format="csr")
    yield Job(
        "`tikhonov`, given lambda, a series of 50,000",
        partial(mobydic.tikhonov, unit, series, L=2, lam=1e4),
        "SciPy",
        lambda: plain.factor(unit + 1e4 * plain.curvature([series])).solve(series),
    )


def approximation():
    peers = {
        "squared": ("baseline", plain.least_squares),
        "minimax": ("`linprog`", plain.minimax),
    }
    for loss, (peer, plain_fit) in peers.items():
        ours = partial(mobydic.approximate, truth, [[0, 0], [1, 1]], grid=14, samples=5, loss=loss)
        name, task = f"`approximate`, {loss}, 2 x 14", (truth, even(2, 14), 5)
        alone = partial(plain_fit, *task)
        yield Job(name, ours, f"{peer}, with no search for the worst error", alone)
        yield Job(name, ours, f"{peer}, NumPy", partial(plain.with_worst_error, plain_fit, *task))


def files(folder):
    knots = even(3, 30)
    f = mobydic.PWASFunction.from_table(knots, np.random.default_rng(0).random((31, 31, 31)))
    theirs = "the numbers alone", partial(plain.write_array, f.weights, folder / "array.txt")
    yield Job("`export_c`, 3 x 30", partial(mobydic.export_c, f, folder), *theirs)
    yield Job("`export_vhdl`, 3 x 30", partial(mobydic.export_vhdl, f, folder, name="lut"), *theirs)
    yield Job(
        "`export_matlab`, 3 x 30", partial(mobydic.export_matlab, f, folder / "lut.m"), *theirs
    )
    ours = partial(mobydic.save, f, folder / "ours.json")
    theirs = partial(plain.save, knots, f.weights, folder / "theirs.json")
    ours(), theirs()
    yield Job("`save`, 3 x 30", ours, "`json`", theirs)
    ours, theirs = partial(mobydic.load, folder / "ours.json"), folder / "theirs.json"
    yield Job("`load`, 3 x 30", ours, "`json`", partial(plain.load, theirs))


def processes(folder):
    # An installed package has its bytecode, which a checkout may lack.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder)}

    def python(*arguments):
        command, here = [sys.executable, *map(str, arguments)], Path(__file__).parent
        return partial(subprocess.run, command, check=True, capture_output=True, cwd=here, env=env)

    start = "import numpy as np; X = np.random.rand(200, 2); y = X[:, 0]; "
    knots = "[np.linspace(0, 1, 17)] * 2"
    plain_fit = f"import baseline; baseline.fit([({knots}, X)], y, 0.01, 1)"
    ours = python("-c", start + "import mobydic; mobydic.fit(X, y, grid=16, lam=1e-6)")
    yield Job(
        "A new process with one small `fit`", ours, "baseline", python("-c", start + plain_fit)
    )
    for rows in (1000, 500_000):
        (X, y), data, model = simulate(rows, 2), folder / f"{rows}.csv", folder / "model.json"
        pd.DataFrame(X, columns=["a", "b"]).assign(y=y).to_csv(
            data, index=False, float_format="%.6f"
        )
        read = (
            "import sys, numpy as np, pandas, baseline; table = pandas.read_csv(sys.argv[1]); "
            "X, y = table[['a', 'b']].to_numpy(), table.y.to_numpy(); "
        )
        ours = python("-m", "mobydic", "fit", data, "--target", "y", "--grid", 16, "--lam", 1e-6)
        theirs = python("-c", read + plain_fit, data)
        yield Job(f"`mobydic fit`, {sized(rows, 2, 16)}", ours, "pandas, baseline", theirs)
    mobydic.save(fit(pd.read_csv(data), "y", grid=16, lam=1e-6), model)
    write = f"table.assign(p=baseline.basis({knots}, X) @ np.random.rand(289)).to_csv(sys.stdout)"
    ours, theirs = python("-m", "mobydic", "predict", model, data), python("-c", read + write, data)
    yield Job(f"`mobydic predict`, {sized(rows, 2, 16)}", ours, "pandas, baseline", theirs)


def jobs(folder):
    for group in (given_lambda, outputs, sums, rules, automatic, constraints, losses, evaluation):
        yield from group()
    yield from (*inverse_problems(), *approximation(), *files(folder), *processes(folder))


def measure(job):
    """Return our seconds and the peer's, both warm."""
    start = perf_counter()
    job.ours(), job.theirs()
    if perf_counter() - start < SLOW:
        return race(job.ours, job.theirs, rounds=3, least=0.03)
    return [once(job.ours), once(job.theirs)]


def once(call):
    start = perf_counter()
    call()
    return perf_counter() - start


def main(words):
    with TemporaryDirectory() as folder:
        chosen = (job for job in jobs(Path(folder)) if any(word in job.name for word in words))
        timed = [(job.name, job.peer, *measure(job)) for job in chosen]
    timed.sort(key=lambda row: row[3] / row[2])
    print_table(
        ["Job", "mobydic", "Peer", "Peer's time", "Ratio"],
        ((name, duration(a), peer, duration(b), f"{b / a:.3g}") for name, peer, a, b in timed),
    )


if __name__ == "__main__":
    main(sys.argv[1:] or [""])
