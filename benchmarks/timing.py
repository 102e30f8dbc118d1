"""Side-by-side timing, and the tables that the benchmarks print."""

from collections.abc import Callable, Iterable, Sequence
from statistics import median
from time import perf_counter


def race(*contenders: Callable[[], object], rounds: int = 5, least: float = 0.1) -> list[float]:
    """Return each contender's median seconds a call, warm, with their turns interleaved.

    A turn repeats a short call until `least` seconds have passed.
    """
    turns: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds + 1):
        for call, times in zip(contenders, turns, strict=True):
            start, calls = perf_counter(), 0
            while not calls or perf_counter() - start < least:
                for _ in range(batch := 1 + calls // 4):  # reading the clock has a cost too
                    call()
                calls += batch
            times.append((perf_counter() - start) / calls)
    return [median(times[1:]) for times in turns]


def duration(seconds: float) -> str:
    """Format a time with three digits and a fitting unit."""
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-9:.3g} ns"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|", flush=True)
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
