"""Generated observers and controllers against the Python loop, on a simulated buck converter.

python benchmarks/embedded.py
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from timing import print_table

from mobydic.control.embedded import EmbeddedSystem
from mobydic.control.mpc import IncrementalController, Trajectory, simulate

sys.path.append(str(Path(__file__).parents[1]))
from tests.embedded.plants import buck_law, buck_observer

TASK = {"x0": 0, "duration": 0.01, "d": 0.8, "reference": 1.8}
RATIO = 2  # the observer's steps for each of the controller's
SETTLED = 100  # the last rows, over which the offset is taken
HEADER = ["Controller", "Runs as", "Offset (mV)", "From Python (mV)", "Stated (mV)"]


def millivolts(volts: float) -> str:
    return f"{1e3 * volts:.2g}"


def offset(run: Trajectory) -> str:
    return millivolts(np.abs(run.output[-SETTLED:] - TASK["reference"]).max())


def loops(folder: str) -> Iterator[list[str]]:
    observer = buck_observer(ratio=RATIO)

    def compared(run: Trajectory, system: EmbeddedSystem, bound: np.ndarray) -> list[str]:
        exact = simulate(system.controller, observer=observer, **TASK)
        apart = np.abs(run.state - exact.state)[::RATIO, 1].max()
        return [offset(run), millivolts(apart), millivolts(bound[1])]

    plain = buck_law()
    yield ["Cost on u", "Python", offset(simulate(plain, observer=observer, **TASK)), "", ""]
    label, exact = "Cost on increments", EmbeddedSystem(IncrementalController.of(plain), observer)
    circuit = exact.export_vhdl(folder)
    for name, system in ((label, exact), ("Its table", circuit.system)):
        yield [
            name,
            "Python",
            offset(simulate(system.controller, observer=observer, **TASK)),
            "",
            "",
        ]
        code = system.export_c(folder)
        yield [name, "C in `float`", *compared(code.simulate(**TASK), system, code.state_error)]
        coded = code.simulate(**TASK, codes=True)
        yield [name, "C on 12-bit codes", *compared(coded, system, code.errors_with_codes[0])]
    run = circuit.simulate(**TASK)
    yield [name, "VHDL on 12-bit codes", *compared(run, circuit.system, circuit.state_error)]


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        print_table(HEADER, loops(scratch))
