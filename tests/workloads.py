"""Small jobs that between them use every thread pool, lock and lazy import of the library.

Run as a script, it starts them all at once in a process that has loaded nothing yet.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np

import mobydic


def rows(count):
    rng = np.random.default_rng(0)
    X = rng.random((count, 2))
    return X, np.sin(3 * X[:, 0]) * X[:, 1] + 0.05 * rng.normal(size=count)


def many_rows(folder):
    X, y = rows(300_000)
    return mobydic.fit(X, y, grid=9).function(X)[::1000]


def multigrid(folder):
    X, y = rows(20_000)
    result = mobydic.fit(X**3, y, grid=300, lam=1e-5)
    assert "multigrid" in result.solver
    return result.function.weights


def table(folder):
    return mobydic.fit(Path(folder, "log.csv"), "y", grid=5).function.weights


def search(folder):
    result = mobydic.fit(*rows(300), max_weights=60)
    return np.append(result.standard_errors(rows(5)[0]), result.cv_rmse)


def constrained(folder):
    return mobydic.fit(*rows(300), grid=5, constraints=mobydic.Monotone(0)).function.weights


def incremental(folder):
    model = mobydic.IncrementalFit(grid=5, domain=[[0, 0], [1, 1]])
    return model.partial_fit(*rows(140_000)).result.function.weights


def matlab(folder):
    return np.ravel(mobydic.ridgeRegression(*rows(300), 5)[1]["residual"])


JOBS = [many_rows, multigrid, table, search, constrained, incremental, matlab]


def write_table(folder):
    values = np.column_stack(rows(20_000))
    np.savetxt(Path(folder, "log.csv"), values, "%.6f", ",", header="a,b,y", comments="")


def all_at_once(jobs, folder):
    barrier = Barrier(len(jobs))

    def run(job):
        barrier.wait()
        return job(folder)

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


if __name__ == "__main__":
    np.savez(Path(sys.argv[1], "found.npz"), *all_at_once(JOBS, sys.argv[1]))
