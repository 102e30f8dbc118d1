"""Large grids: whole fits against the baseline, and the solver against other preconditioners.

    python benchmarks/large_grids.py [fits] [growth] [solvers] [processes] [--data FOLDER]

FOLDER holds Iterative_Solver_Data.mat, from J. Nicholson's regularizeNd. The rest is simulated.
"""

import argparse
import multiprocessing
import resource
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import combinations
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

import baseline
import numpy as np
from clusters import clustered
from scipy import linalg, sparse
from scipy.io import loadmat
from scipy.sparse.linalg import LinearOperator, cg
from timing import duration, print_table, race

import mobydic
from mobydic.penalties.quadratic import unit_free
from mobydic.penalties.roughness import AxisRoughness, derivatives, kronecker_sum
from mobydic.solvers import Pencil, solve

BASELINE_SECONDS = 600
PEER_SECONDS = 30
PAIRS = list(combinations(range(8), 2))
ACCURACY = 1e-6  # of every weight, against the largest. Rounding can stop the peers at 1e-7


def even(dims: int, intervals: int) -> list[np.ndarray]:
    return [np.linspace(0, 1, intervals + 1)] * dims


def public(folder: Path) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    file = loadmat(folder / "Iterative_Solver_Data.mat")
    return file["inputs"], file["output"][:, 0], [axis.ravel() for axis in file["xGrid"].ravel()]


def without_pivoting(knots, X, y, lam):
    """The baseline, with SuperLU told that the matrix is definite. Pivoting fills its factors."""
    from survey_peers import factor  # its imports would count in the others' memory

    G, L = baseline.basis(knots, X), baseline.slopes(knots)
    return factor(G.T @ G + lam * (L.T @ L)).solve(G.T @ y)


def timed(call: str, dims: int, intervals: int) -> tuple[float, float]:
    """Return the seconds of one call on a million rows, and the process's peak in GB."""
    X, y = clustered(np.random.default_rng(1), 10**6, dims)
    knots, box = even(dims, intervals), [[0] * dims, [1] * dims]
    calls = {
        "baseline": lambda: baseline.fit([(knots, X)], y, 1e-3, 1),
        "no pivoting": lambda: without_pivoting(knots, X, y, 1e-3),
        "order 1": lambda: mobydic.ridgeRegression(
            X, y, intervals, box, {"order": 1, "lambda": 1e-3}
        ),
        "order 2": lambda: mobydic.fit(X, y, grid=knots, lam=1e-8),
        "GCV": lambda: mobydic.fit(X, y, grid=knots),
    }
    mobydic.fit(X[:999], y[:999], grid=round(3e4 ** (1 / dims)), lam=1e-3)  # loads the kernels
    start = perf_counter()
    calls[call]()
    return perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def apart(call: str, dims: int, intervals: int) -> tuple[float, float]:
    """Run `timed` in a process of its own, which is stopped if it takes too long."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(timed, (call, dims, intervals)).get(BASELINE_SECONDS)
        except multiprocessing.TimeoutError:
            return np.inf, np.nan


def fits() -> Iterator[list[str]]:
    for dims, intervals in ((2, 1024), (3, 64)):
        calls = "order 1", "baseline", "no pivoting", "order 2", "GCV"
        found = [apart(call, dims, intervals) for call in calls]
        cells = [
            f"{duration(seconds)}, {size:.1f} GB" if seconds < np.inf else "stopped"
            for seconds, size in found
        ]
        best = min(found[1][0], found[2][0])
        ratio = "over " * (best == np.inf) + f"{min(best, BASELINE_SECONDS) / found[0][0]:.0f}"
        yield [f"{dims} x {intervals}", *cells[:3], ratio, *cells[3:]]


def growth() -> Iterator[list[str]]:
    for dims, counts in ((2, (100, 316, 1000)), (3, (21, 45, 99)), (5, (5, 9, 15))):
        X, y = clustered(np.random.default_rng(1), 10**5, dims)
        for intervals in counts:
            knots = even(dims, intervals)
            (seconds,) = race(lambda: mobydic.fit(X, y, grid=knots, lam=1e-7), rounds=1)  # noqa: B023
            pencil, rhs = system(X, y, knots)
            steps = solve(pencil, 1e-7 * len(y), rhs[:, None]).steps
            each = duration(seconds / pencil.size)
            yield [f"{dims} x {intervals}", f"{pencil.size:,}", duration(seconds), each, str(steps)]


def system(X: np.ndarray, y: np.ndarray, knots: list[np.ndarray]) -> tuple[Pencil, np.ndarray]:
    G = baseline.basis(knots, X)
    penalty = unit_free(mobydic.Basis.of(mobydic.Grid(knots)), 2)
    return Pencil(sparse.csr_array(G.T @ G), penalty), G.T @ y


def jacobi(matrix, pencil, lam, knots):
    return sparse.diags_array(1 / matrix.diagonal())


def algebraic(matrix, pencil, lam, knots):
    """Smoothed aggregation, told of the planes that cost nothing."""
    import pyamg

    matrix = sparse.csr_matrix(matrix)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return pyamg.smoothed_aggregation_solver(matrix, B=pencil.penalty.null_space).aspreconditioner()


def tensor_product(matrix, pencil, lam, knots):
    """The inverse in each axis's modes of curvature, with the data spread evenly over the box."""
    bases, spectra = [], []
    for unit in mobydic.Grid(knots).unit_knots:
        axis = AxisRoughness.integrating(unit, unit)
        squares = [kronecker_sum([len(unit)], [[axis.bands(k)]]).toarray() for k in range(3)]
        bases.append(modes := linalg.eigh(squares[2] + 1e-3 * squares[1], squares[0])[1])
        spectra.append([np.einsum("ij,ij->j", modes, square @ modes) for square in squares])
    shape = [len(axis) for axis in knots]
    values = pencil.gram.sum() + lam * sum(
        len(set(key))
        * reduce(np.multiply.outer, [each[key.count(i)] for i, each in enumerate(spectra)])
        for key in derivatives(shape, 2)
    )
    values = values.ravel(order="F")

    def transform(x, matrices):
        for each in matrices:
            x = each @ x.reshape(-1, len(each)).T
        return x.ravel()

    def apply(x):
        return transform(transform(x, [basis.T for basis in bases]) / values, bases)

    return LinearOperator(matrix.shape, apply, dtype=float)


def peer(make: Callable, pencil: Pencil, lam: float, knots, rhs, exact) -> str:
    """Time SciPy's CG up to the first step that is accurate, which only `exact` can tell it."""
    start, steps, error = perf_counter(), 0, 1.0

    def watch(x):
        nonlocal steps, error, start
        paused = perf_counter()
        steps, error = steps + 1, np.abs(x - exact).max() / np.abs(exact).max()
        start += perf_counter() - paused
        if error < ACCURACY or perf_counter() - start > PEER_SECONDS:
            raise StopIteration

    matrix = pencil.gram + lam * pencil.penalty.matrix
    try:
        cg(matrix, rhs, rtol=0.0, M=make(matrix, pencil, lam, knots), callback=watch)
    except StopIteration:
        seconds = duration(perf_counter() - start)
    return f"{seconds}, {steps} steps" if error < ACCURACY else f"error {error:.0e} at {seconds}"


def solvers(folder: Path | None) -> Iterator[list[str]]:
    rng = np.random.default_rng(1)
    cases = [
        ("2 x 400", *clustered(rng, 10**5, 2), even(2, 400), 1e-8),
        ("3 x 48", *clustered(rng, 10**5, 3), even(3, 48), 1e-7),
    ]
    if folder:
        cases += [(f"5 inputs, lambda {lam:g}", *public(folder), lam) for lam in (1e-5, 1e-10)]
    for name, X, y, knots, lam in cases:
        pencil, rhs = system(X, y, knots)
        solve(system(X, y, knots)[0], lam * len(y), rhs[:, None])  # loads the kernels
        start = perf_counter()
        exact, _, steps = solve(pencil, lam * len(y), rhs[:, None])
        own = f"{duration(perf_counter() - start)}, {steps} steps"
        arguments = pencil, lam * len(y), knots, rhs, exact[:, 0]
        yield [name, own, *(peer(make, *arguments) for make in (jacobi, algebraic, tensor_product))]


def public_fits(folder: Path) -> Iterator[list[str]]:
    X, y, knots = public(folder)
    for lam in (1e-5, 1e-10, "gcv"):
        (seconds,) = race(lambda: mobydic.fit(X, y, grid=knots, lam=lam), rounds=1)  # noqa: B023
        yield [str(lam), duration(seconds)]


WORKLOADS = {
    "One table, 2 x 64, lambda chosen": (2, 20_000, {"grid": 64}),
    "One table, 4 x 6, lambda chosen": (4, 2000, {"grid": 6}),
    "One table, 3 x 40, lambda chosen": (3, 100_000, {"grid": 40}),
    "A sum of 4,732 weights": (8, 5000, {"grid": 12, "terms": PAIRS, "lam": 1e-9}),
    "Automatic, 7 inputs": (7, 1500, {}),
}


def workload(name: str) -> None:
    dims, rows, options = WORKLOADS[name]
    mobydic.fit(*clustered(np.random.default_rng(1), rows, dims), **options)


def serve(connection: Connection) -> None:
    while True:
        connection.send(workload(connection.recv()))


def processes() -> Iterator[list[str]]:
    """Time two warm processes that each make the same fit: in turn, and both at once."""
    ours, theirs = zip(*(multiprocessing.Pipe() for _ in range(2)), strict=True)
    for end in theirs:
        multiprocessing.get_context("spawn").Process(target=serve, args=(end,), daemon=True).start()

    def run(name: str, *groups: Sequence[Connection]) -> None:
        for group in groups:
            for end in group:
                end.send(name)
            for end in group:
                end.recv()

    for name in WORKLOADS:
        in_turn, at_once = partial(run, name, ours[:1], ours[1:]), partial(run, name, ours)
        times = race(in_turn, at_once, rounds=1)
        yield [name, *map(duration, times), f"{times[1] / times[0]:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["fits", "growth", "solvers", "processes"])
    parser.add_argument("--data", type=Path)
    arguments = parser.parse_args()
    if "fits" in arguments.parts:
        header = ["Order 1", "Baseline", "Without pivoting", "Ratio", "Order 2", "With GCV"]
        print_table(["1,000,000 clustered rows", *header], fits())
    if "growth" in arguments.parts:
        print_table(["Grid", "Vertices", "Fit", "A vertex", "Steps"], growth())
    if "processes" in arguments.parts:
        print_table(["Two fits", "One after the other", "At once", "Ratio"], processes())
    if "solvers" in arguments.parts:
        header = ["System", "mobydic", "SciPy's CG, Jacobi", "With PyAMG", "With a tensor product"]
        print_table(header, solvers(arguments.data))
        if arguments.data:
            print_table(["5 inputs: lambda", "Fit"], public_fits(arguments.data))


if __name__ == "__main__":
    main()
