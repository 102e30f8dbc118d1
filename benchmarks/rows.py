"""How time and memory grow with the rows, from each kind of source. Data are simulated.

python benchmarks/rows.py [scaling] [memory] [files] [dask]

`memory` and `files` write up to 2.4 GB to the temporary folder.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from timing import duration, print_table, race

import mobydic
from mobydic.regression.incremental import IncrementalFit

BLOCK = 10**5
GRID = {"grid": 64, "domain": [[0, 0], [1, 1]]}
GIVEN = {**GRID, "lam": 1e-8}


def simulate(seed: int, rows: int = BLOCK) -> np.ndarray:
    """Return two inputs and a target, side by side."""
    random = np.random.default_rng(seed)
    a, b, noise = random.random((3, rows))
    return np.column_stack([a, b, a * b * (1 - a) + b * b + 0.1 * (noise - 0.5)])


def split(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return rows[:, :2], rows[:, 2]


def blocks_of(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return (split(rows[start : start + BLOCK]) for start in range(0, len(rows), BLOCK))


def incrementally(rows: np.ndarray) -> mobydic.Fit:
    model = IncrementalFit(**GIVEN)
    for block in blocks_of(rows):
        model.partial_fit(*block)
    return model.result


def scaling() -> None:
    """The rows are in memory beforehand, so that only the fit is timed."""
    ways: dict[str, Callable[[np.ndarray], object]] = {
        "Arrays": lambda rows: mobydic.fit(*split(rows), **GIVEN),
        "A generator of blocks": lambda rows: mobydic.fit(blocks_of(rows), **GIVEN),
        "`partial_fit`": incrementally,
    }
    data = simulate(0, 10**7)
    times = [
        race(*(partial(way, data[: 10**power]) for way in ways.values()), rounds=3)
        for power in (5, 6, 7)
    ]
    lines = zip(ways, *([*map(duration, own)] for own in times), strict=True)
    print_table(["Rows", "1e5", "1e6", "1e7"], lines)


def alone(kind: str, argument: str) -> None:
    """Make one fit in this process, and print its seconds and the peak resident megabytes."""
    mobydic.fit(*split(simulate(0)), **GIVEN)
    began = perf_counter()
    if kind == "generator":
        mobydic.fit((split(simulate(i)) for i in range(int(argument) // BLOCK)), **GIVEN)
    elif kind == "map":
        mobydic.fit(*split(np.load(argument, mmap_mode="r")), **GIVEN)
    else:
        mobydic.fit(argument, "y", **GIVEN)
    seconds = perf_counter() - began
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(seconds, int(peak) * 1024 / 1e6)


def measured(kind: str, argument: object) -> tuple[str, str]:
    output = subprocess.check_output([sys.executable, __file__, "--alone", kind, str(argument)])
    seconds, peak = map(float, output.split())
    return duration(seconds), f"{peak:.0f} MB"


def memory() -> None:
    def lines(folder: str) -> Iterator[tuple[str, ...]]:
        for power in (5, 7, 8):
            yield f"A generator that simulates 1e{power} rows", *measured("generator", 10**power)
        path = Path(folder, "rows.npy")
        rows = np.lib.format.open_memmap(path, "w+", shape=(10**8, 3))
        rows.reshape(-1, 10**6, 3)[:] = simulate(0, 10**6)
        rows.flush()
        yield "A memory map of 1e8 rows, 2.4 GB", *measured("map", path)

    with tempfile.TemporaryDirectory() as folder:
        print_table(["Source", "Time", "Peak memory"], lines(folder))


def files() -> None:
    import pyarrow as pa
    from pyarrow import csv, parquet

    table = pa.table(dict(zip("aby", simulate(0, 10**6).round(5).T, strict=True)))

    def lines(folder: str) -> Iterator[tuple[str, ...]]:
        text = pa.BufferOutputStream()
        csv.write_csv(table, text, csv.WriteOptions(include_header=False))
        with (path := Path(folder, "rows.csv")).open("wb") as file:
            file.writelines([b"a,b,y\n", *[text.getvalue().to_pybytes()] * 100])
        yield f"CSV, 1e8 rows, {path.stat().st_size / 1e9:.1f} GB", *measured("file", path)
        path.unlink()
        path = Path(folder, "rows.parquet")
        with parquet.ParquetWriter(path, table.schema, use_dictionary=False) as writer:
            for _ in range(100):
                writer.write_table(table)
        yield f"Parquet, 1e8 rows, {path.stat().st_size / 1e9:.1f} GB", *measured("file", path)

    with tempfile.TemporaryDirectory() as folder:
        print_table(["Source", "Time", "Peak memory"], lines(folder))


def partition(block_id: tuple[int, ...] = (0,), marker: Path | None = None) -> np.ndarray:
    """Simulate a million rows. With `marker`, the first worker to reach partition 5 dies."""
    if marker is not None and block_id[0] == 5 and not marker.exists():
        marker.touch()
        os._exit(1)
    return simulate(block_id[0], 10**6)


def on_dask() -> None:
    import dask.array as da
    from distributed import Client, LocalCluster

    def lazy(count: int, marker: Path | None = None) -> tuple[da.Array, da.Array]:
        chunks, make = ((10**6,) * count, (3,)), partial(partition, marker=marker)
        return split(da.map_blocks(make, chunks=chunks, meta=np.empty((0, 3))))

    def lines(folder: str) -> Iterator[tuple[str, ...]]:
        mobydic.fit(*lazy(4), **GIVEN)
        for name, count, options, marker in (
            ("1e7 rows", 10, GIVEN, None),
            ("1e8 rows", 100, GIVEN, None),
            ("1e7 rows, lambda by GCV", 10, GRID, None),
            ("1e7 rows, a worker stopped midway", 10, GIVEN, Path(folder, "stopped")),
        ):
            began = perf_counter()
            found = mobydic.fit(*lazy(count, marker), **options)
            seconds = perf_counter() - began
            assert marker is None or marker.exists()
            rows = np.concatenate([partition((i,)) for i in range(count)])
            local = mobydic.fit(*split(rows), **options)
            gap = np.abs(found.function.weights - local.function.weights).max()
            yield name, duration(seconds), f"{gap:.0e}"

    private = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    private["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **private) as cluster,
        Client(cluster),
        tempfile.TemporaryDirectory() as folder,
    ):
        print_table(["Two workers", "Time", "Largest gap to the local weights"], lines(folder))


PARTS = {"scaling": scaling, "memory": memory, "files": files, "dask": on_dask}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        alone(*sys.argv[2:])
    else:
        for part in sys.argv[1:] or PARTS:
            PARTS[part]()
