"""Fitting and evaluating, against the plain baseline and the fastest peers. Data are simulated.

python benchmarks/core.py [large] [small] [gcv] [evaluate] [point] [start]
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import baseline
import numpy as np
from interpn import interpn
from scipy.interpolate import RegularGridInterpolator
from sklearn.linear_model import RidgeCV
from timing import duration, print_table, race

import mobydic

Row = tuple[str, float, float]
SHAPES = [(2, 64), (3, 16), (4, 8), (6, 3)]
RANDOM = np.random.default_rng(0)


def simulate(rows: int, inputs: int) -> tuple[np.ndarray, np.ndarray]:
    X = RANDOM.random((rows, inputs))
    return X, np.sin(3 * X).sum(axis=1) + X[:, 0] * X[:, -1] + 0.05 * RANDOM.normal(size=rows)


def knots(inputs: int, intervals: int, even: bool = True) -> list[np.ndarray]:
    steps = np.ones((inputs, intervals)) if even else 0.3 + RANDOM.random((inputs, intervals))
    return [np.append(0, np.cumsum(axis)) / np.cumsum(axis)[-1] for axis in steps]


def regressions(rows: int) -> Iterator[Row]:
    """Order 1 with a given lambda. Even grids find their domain; the baseline is given it."""
    options = {"order": 1, "lambda": 1e-3, "gamma": 1.0}
    cases = [(*shape, "even") for shape in SHAPES]
    cases += [(*shape, kind) for shape in SHAPES[:2] for kind in ("uneven", "Fortran order")]
    for inputs, intervals, kind in cases:
        X, y = simulate(rows, inputs)
        X = np.asfortranarray(X) if kind == "Fortran order" else X
        axes = knots(inputs, intervals, kind != "uneven")
        ours = partial(
            mobydic.ridgeRegression, X, y, axes if kind == "uneven" else intervals, options
        )
        times = race(ours, partial(baseline.fit, [(axes, X)], y, 1e-3, 1), rounds=3)
        yield f"`ridgeRegression`, {inputs} x {intervals}, {kind}", *times
    X, y = simulate(rows, 12)
    parts = [np.ascontiguousarray(part) for part in np.hsplit(X, 4)]
    ours = partial(mobydic.hierarchicalRidgeRegression, parts, y, 5, options)
    theirs = partial(baseline.fit, [(knots(3, 5), part) for part in parts], y, 1e-3, 1)
    yield "`hierarchicalRidgeRegression`, four of 3 x 5", *race(ours, theirs, rounds=3)


def gcv() -> Iterator[Row]:
    """RidgeCV gets a ready G, and the best of its modes on the dense and the sparse form."""
    X, y = simulate(20_000, 2)
    G = baseline.basis(knots(2, 20), X)
    peer = RidgeCV(np.logspace(-6, 3, 30), fit_intercept=False)
    ours = {
        "`ridgeRegression`, order 0": partial(mobydic.ridgeRegression, X, y, 20),
        "`ridgeRegression`, order 1": partial(mobydic.ridgeRegression, X, y, 20, {"order": 1}),
        "`fit`, order 2": partial(mobydic.fit, X, y, grid=20),
    }
    peers = [partial(peer.fit, form, y) for form in (G, G.toarray())]
    times = race(*ours.values(), *peers, rounds=3)
    for name, seconds in zip(ours, times, strict=False):
        yield name, seconds, min(times[len(ours) :])


def evaluate() -> Iterator[Row]:
    """interpn gets what it likes best: a contiguous array an axis, and the kind of grid."""
    for inputs, intervals in [*SHAPES, (8, 3)]:
        X, _ = simulate(10**6, inputs)
        columns, values = list(X.T.copy()), RANDOM.random([intervals + 1] * inputs)
        for kind in ("even", "uneven", "Fortran order"):
            axes = knots(inputs, intervals, kind != "uneven")
            points = np.asfortranarray(X) if kind == "Fortran order" else X
            ours = partial(mobydic.PWASFunction.from_table(axes, values), points)
            grid_kind = "rectilinear" if kind == "uneven" else "regular"
            theirs = partial(interpn, columns, axes, values, grid_kind=grid_kind)
            yield f"{inputs} x {intervals}, {kind}", *race(ours, theirs)


def point() -> Iterator[Row]:
    for inputs, intervals in SHAPES:
        axes, values = knots(inputs, intervals), RANDOM.random([intervals + 1] * inputs)
        ours, x = mobydic.PWASFunction.from_table(axes, values), RANDOM.random(inputs)
        theirs = RegularGridInterpolator(axes, values)
        yield f"{inputs} x {intervals}", *race(partial(ours, x), partial(theirs, x))


def start() -> None:
    """A whole process that makes one small fit, before and after the kernels are cached."""
    script = (
        "import numpy as np, mobydic; X = np.random.default_rng(0).random((200, 2)); "
        "mobydic.ridgeRegression(X, X[:, 0] * X[:, 1], 8)[0].eval(X)"
    )
    with tempfile.TemporaryDirectory() as cache:
        environment, times = os.environ | {"NUMBA_CACHE_DIR": cache}, []
        for _ in range(3):
            began = perf_counter()
            subprocess.run([sys.executable, "-c", script], env=environment, check=True)
            times.append(duration(perf_counter() - began))
    print_table(["First process", "Second", "Third"], [times])


TABLES: dict[str, tuple[str, str, Callable[[], Iterator[Row]]]] = {
    "large": ("1,000,000 rows", "Baseline", partial(regressions, 10**6)),
    "small": ("200 rows", "Baseline", partial(regressions, 200)),
    "gcv": ("Lambda by GCV, 20,000 rows, 2 x 20", "`RidgeCV`", gcv),
    "evaluate": ("Evaluating 1,000,000 points", "`interpn`", evaluate),
    "point": ("Evaluating one point", "`RegularGridInterpolator`", point),
}

if __name__ == "__main__":
    for part in sys.argv[1:] or [*TABLES, "start"]:
        if part == "start":
            start()
            continue
        title, peer, measure = TABLES[part]
        print_table(
            [title, "mobydic", peer, "Ratio"],
            ((name, duration(a), duration(b), f"{b / a:.1f}") for name, a, b in measure()),
        )
