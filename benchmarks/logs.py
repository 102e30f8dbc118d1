"""Time the alignment of a simulated log against pandas' merge_asof, and measure its memory.

    python benchmarks/logs.py [ROWS]

The target has 100 samples a second, and two inputs have 50 and 10, at other times.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd

from mobydic import open_table
from mobydic.tables import Table, TableBlock
from mobydic.tables.alignment import Channel, Resampler
from mobydic.tables.logs import Logs
from mobydic.tables.table import BLOCK_ROWS

REPEATS = 3


class InMemory(Table):
    """Columns that are already read, so that only their alignment is timed."""

    def __init__(self, frame):
        super().__init__(Path("memory"), list(frame))
        self._columns = [frame[name].to_numpy() for name in frame]

    def _blocks(self, columns):
        for start in range(0, len(self._columns[0]), BLOCK_ROWS):
            values = np.array([self._columns[k][start : start + BLOCK_ROWS] for k in columns]).T
            yield TableBlock(values, np.arange(start, start + len(values)) + 1)


def channels(rows):
    for name, step, start in (("y", 0.01, 0), ("a", 0.02, 0.003), ("b", 0.1, 0.007)):
        t = start + step * np.arange(round(rows * 0.01 / step))
        yield pd.DataFrame({"t": t, name: np.sin(t)})


def interleaved(frames):
    return pd.concat(frames).sort_values("t", kind="stable", ignore_index=True)


def merged(left, *others):
    for right in others:
        left = pd.merge_asof(left, right, on="t", tolerance=0.55)
    return len(left)


def split_and_merged(frame):
    return merged(*(frame[["t", name]].dropna() for name in "yab"))


def aligned(table):
    logs = Logs.of(table)
    columns = list(map(logs.column, "yab"))
    return sum(len(block.lines) for block in logs.samples(columns, columns[0]))


def resampled(left, *others):
    at = left["t"].to_numpy()
    for right in others:
        resampler = Resampler(Channel(*(right[name].to_numpy() for name in right)), False, 0.55, 0)
        for start in range(0, len(at), BLOCK_ROWS):
            resampler(at[start : start + BLOCK_ROWS])


def cpu_seconds(*calls):
    """Return the least CPU time of each call, taking turns."""
    times = np.empty((REPEATS, len(calls)))
    for turn, k in np.ndindex(times.shape):
        start = time.process_time()
        calls[k]()
        times[turn, k] = time.process_time() - start
    return times.min(axis=0)


def peak_megabytes(paths):
    tracemalloc.start()
    aligned(open_table(paths))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main(rows, folder):
    frame = interleaved(frames := list(channels(rows)))
    frame.to_parquet(path := folder / "log.parquet")
    print(f"| {rows:,} rows of the target, from | mobydic, s | `merge_asof`, s |\n|---|---|---|")
    cases = {
        "One table in memory": (lambda: aligned(InMemory(frame)), lambda: split_and_merged(frame)),
        "A Parquet file": (
            lambda: aligned(open_table(path)),
            lambda: split_and_merged(pd.read_parquet(path)),
        ),
        "Channels that are already apart": (lambda: resampled(*frames), lambda: merged(*frames)),
    }
    for name, calls in cases.items():
        print(f"| {name} | {' | '.join(f'{seconds:.2f}' for seconds in cpu_seconds(*calls))} |")

    small, paths = interleaved(channels(rows // 20)), [folder / f"{k}.parquet" for k in range(20)]
    for each in paths:
        small.to_parquet(each)
    print(f"\n| Files of {rows // 20:,} rows | Peak of NumPy's arrays, MB |\n|---|---|")
    for count in (2, 5, 20):
        print(f"| {count} | {peak_megabytes(paths[:count]):.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(float(sys.argv[1])) if sys.argv[1:] else 10**7, Path(scratch))
