"""Exported code: speed against multilinear lookup, size on Cortex-M, and latency.

The tables are simulated.

python benchmarks/export.py [speed] [size] [latency]
"""

import ctypes
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from export_peers import PEERS, multilinear
from scipy.interpolate import RegularGridInterpolator
from timing import duration, print_table, race

from mobydic import PWASFunction
from mobydic.export import export_c, export_vhdl

RANDOM = np.random.default_rng(0)
POINTS = 100_000
CORES = {
    "M0": ["-mcpu=cortex-m0"],
    "M4F": ["-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard"],
}
DRIVER = """
void table(const float *x, float *y);
void run(const float *x, float *y) { for (int k = 0; k < %d; k++) table(x + %d * k, y + k); }
"""


def smooth_table(inputs: int, intervals: int, even: bool = True) -> PWASFunction:
    unit = np.linspace(0, 1, intervals + 1) ** (1 if even else 1.5)
    knots = [0.3 + k + (1.7 + k) * unit for k in range(inputs)]
    mesh = np.meshgrid(*knots, indexing="ij")
    return PWASFunction.from_table(knots, np.sin(sum(mesh)) + mesh[0] * mesh[-1] / 10)


def tool(*command: str, folder: Path) -> str:
    return subprocess.check_output(command, cwd=folder, text=True)


def load(folder: Path, stem: str, X: np.ndarray, y: np.ndarray) -> partial:
    """Compile a lookup apart from the loop that calls it, so that no contender is inlined."""
    (folder / "driver.c").write_text(DRIVER % X.shape)
    flags = ["-std=c99", "-O2", "-fPIC", "-shared", "-Wl,-Bsymbolic"]
    tool("gcc", *flags, "driver.c", f"{stem}.c", "-o", f"{stem}.so", folder=folder)
    library = ctypes.CDLL(str(folder / f"{stem}.so"))
    return partial(library.run, *(ctypes.c_void_p(array.ctypes.data) for array in (X, y)))


def speeds(scratch: Path) -> Iterator[list[str]]:
    for inputs, intervals in [(2, 16), (3, 16), (4, 8), (4, 16), (4, 32), (5, 8), (6, 4)]:
        f, folder = smooth_table(inputs, intervals), scratch / f"{inputs}_{intervals}"
        X = RANDOM.uniform(*f.domain, (POINTS, inputs)).astype(np.float32)
        y = np.empty(POINTS, np.float32)
        export_c(f, folder)
        calls = [load(folder, "table", X, y)]
        for number, variant in enumerate(product(PEERS, (False, True))):
            (folder / f"peer{number}.c").write_text(multilinear(f, *variant))
            calls.append(load(folder, f"peer{number}", X, y))
        peer_values = RegularGridInterpolator(*f.to_table(), bounds_error=False, fill_value=None)(X)
        for call, expected in zip(calls, [f(X)] + [peer_values] * 2 * len(PEERS), strict=True):
            call()
            np.testing.assert_allclose(y, expected, atol=1e-4)
        ours, *theirs = (seconds / POINTS for seconds in race(*calls))
        best = map(min, theirs[::2], theirs[1::2])
        cells = [f"{duration(seconds)} ({seconds / ours:.2f}x)" for seconds in best]
        yield [f"{intervals + 1}^{inputs}", duration(ours), *cells]


def footprint(folder: Path, core: list[str]) -> str:
    """Return the flash of a program of the lookup alone, and the sum of its own stack frames."""
    compiler = ["arm-none-eabi-gcc", *core, "-mthumb", "-O2"]
    tool(*compiler, "-fstack-usage", "-c", "table.c", folder=folder)
    tool(*compiler, "-nostdlib", "-Wl,-e,table", "table.o", "-lgcc", folder=folder)
    flash = int(tool("arm-none-eabi-size", "a.out", folder=folder).split()[6])
    frames = (folder / "table.su").read_text().splitlines()
    return f"{flash:,} / {sum(int(frame.split()[1]) for frame in frames)}"


def sizes(folder: Path) -> Iterator[list[str]]:
    for inputs, intervals, even in [(2, 16, True), (2, 16, False), (4, 8, True)]:
        f = smooth_table(inputs, intervals, even)
        for dtype in ("float", "int16", "int32"):
            report = export_c(f, folder, dtype=dtype)
            label = f"{intervals + 1}^{inputs}{'' if even else ', uneven'}"
            used = [footprint(folder, core) for core in CORES.values()]
            yield [label, dtype, f"{report.bytes:,}", *used]


def latencies(folder: Path) -> Iterator[list[object]]:
    """The test bench fails unless `done` comes in exactly the reported cycle."""
    for inputs in (2, 3, 4):
        even, uneven = smooth_table(inputs, 8), smooth_table(inputs, 8, even=False)
        reports = []
        for f, architecture in ((even, "fast"), (uneven, "fast"), (uneven, "small")):
            reports.append(export_vhdl(f, folder, architecture=architecture))
            error = reports[-1].verify().error / reports[-1].model.y.step
        cycles = [report.latency for report in reports]
        yield [inputs, *cycles, reports[0].multipliers, f"{error[0]:.2f}"]


SECTIONS = {
    "speed": (["Knots", "mobydic", *PEERS], speeds),
    "size": (["Knots", "Type", "Constants", *(f"{core} flash / stack" for core in CORES)], sizes),
    "latency": (
        ["Inputs", "Fast, even", "Fast, uneven", "Small", "Fast multipliers", "Error, codes"],
        latencies,
    ),
}

if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for section in sys.argv[1:] or SECTIONS:
            header, rows = SECTIONS[section]
            print_table(header, rows(Path(scratch)))
