"""Fixed-point C beside the plain lookup: flash on Cortex-M4 and AVR, and cycles under simavr.

The tables are simulated.

python benchmarks/export_targets.py [plain] [multilinear] [full] [thermistor]
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from export_plain import plain_lookup
from timing import print_table

import mobydic

CALLS = 64
INTERVALS = {1: 32, 2: 16, 3: 8, 4: 4}
CODES = {"dtype": "uint16", "input_scaling": (1, 0)}
COMPILERS = {
    "arm-none-eabi": ["-mcpu=cortex-m4", "-mthumb"],
    "avr": ["-mmcu=atmega328p"],
}
# Timer 1 counts every cycle. The two reads of it take a few, for both contenders alike.
TIMED = """
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>
#include <stdio.h>

void table(const uint16_t *x, uint16_t *y);
static const uint16_t points[][%d] = {%s};

int main(void)
{
    UCSR0B = 1 << TXEN0;
    TCCR1B = 1;
    for (unsigned k = 0; k < sizeof points / sizeof *points; k++) {
        char line[32];
        uint16_t y, start = TCNT1;
        table(points[k], &y);
        uint16_t cycles = TCNT1 - start;
        sprintf(line, "<%%u %%u>\\n", cycles, y);
        for (char *c = line; *c; c++) {
            loop_until_bit_is_set(UCSR0A, UDRE0);
            UDR0 = *c;
        }
    }
    cli();
    sleep_mode();
}
"""


def tool(*command: str, folder: Path) -> str:
    return subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.STDOUT)


def flash(folder: Path, source: str, target: str) -> int:
    """Return the bytes of a program of the lookup alone, with the routines of libgcc it needs."""
    flags = [*COMPILERS[target], "-Os", "-nostdlib", "-Wl,-e,table"]
    tool(f"{target}-gcc", *flags, source, "-lgcc", "-o", "alone.elf", folder=folder)
    return sum(map(int, tool(f"{target}-size", "alone.elf", folder=folder).split()[6:8]))


def simulated(folder: Path, source: str, codes: np.ndarray) -> np.ndarray:
    """Return two rows: the cycles and the result of a call at each point, on an ATmega328P."""
    points = ", ".join("{" + ", ".join(map(str, row)) + "}" for row in codes)
    (folder / "main.c").write_text(TIMED % (codes.shape[1], points))
    tool("avr-gcc", *COMPILERS["avr"], "-Os", "main.c", source, "-o", "timed.elf", folder=folder)
    said = tool("simavr", "-m", "atmega328p", "-f", "16000000", "timed.elf", folder=folder)
    return np.array(re.findall(r"<(\d+) (\d+)>", said), int).T


def table_on_codes(inputs: int, spacing: str, interpolation: str) -> mobydic.PWASFunction:
    """Return a smooth table on 12-bit codes. Its values are not whole codes."""
    unit = np.linspace(0, 1, INTERVALS[inputs] + 1)
    knots = [
        {
            "power of two": 4096 * unit,
            "even": 4000 * unit,
            "uneven": np.rint(100 + 3900 * unit ** (1.3 + k / 10)),
        }[spacing]
        for k in range(inputs)
    ]
    mesh = np.array(np.meshgrid(*knots, indexing="ij")) / 4096
    values = 20_000 + 5000 * np.sin(3 * mesh.mean(axis=0)) + 5000 * mesh[0] * mesh[-1]
    return mobydic.PWASFunction.from_table(knots, values, interpolation=interpolation)


def beside_plain(interpolation: str, folder: Path) -> Iterator[list[object]]:
    for inputs, spacing in product(INTERVALS, ("power of two", "even", "uneven")):
        f = table_on_codes(inputs, spacing, interpolation)
        model = mobydic.export_c(f, folder, **CODES, output_scaling=(1, 0)).model
        (folder / "plain.c").write_text(plain_lookup(f, spacing))
        codes = np.random.default_rng(0).integers(0, 4000, (CALLS, inputs))
        (ours, results), (theirs, plain) = (
            simulated(folder, source, codes) for source in ("table.c", "plain.c")
        )
        np.testing.assert_array_equal(results, model(codes).ravel())
        read_alike = table_on_codes(inputs, spacing, "multilinear")(codes).ravel()
        np.testing.assert_allclose(plain, read_alike, atol=2 * inputs)
        pairs = [[flash(folder, c, target) for c in ("table.c", "plain.c")] for target in COMPILERS]
        pairs += [[round(ours.mean()), round(theirs.mean())], [ours.max(), theirs.max()]]
        yield [f"{INTERVALS[inputs] + 1}^{inputs}", spacing, *(f"{a:,} / {b:,}" for a, b in pairs)]


def filling_the_word(folder: Path) -> Iterator[list[object]]:
    """Outputs that span 60,000 codes leave no guard bit, so 1 code may need the long arithmetic."""
    for inputs, spacing in product(INTERVALS, ("even", "uneven")):
        f = table_on_codes(inputs, spacing, "simplicial")
        f = replace(f, weights=0.3 + 60_000 * (f.weights - f.weights.min()) / np.ptp(f.weights))
        codes = np.random.default_rng(0).integers(0, 4000, (CALLS, inputs))
        (folder / "plain.c").write_text(plain_lookup(f, spacing))
        row: list[object] = [f"{INTERVALS[inputs] + 1}^{inputs}", spacing]
        for source, tolerance in (("table.c", None), ("table.c", 2), ("plain.c", None)):
            mobydic.export_c(f, folder, **CODES, output_scaling=(1, 0), tolerance=tolerance)
            cycles = round(simulated(folder, source, codes)[0].mean())
            row.append(f"{flash(folder, source, 'arm-none-eabi'):,} B, {cycles:,}")
        yield row


def kelvin(codes: np.ndarray) -> np.ndarray:
    """A thermistor of 10 kOhm with B = 3950 K, below 10 kOhm in a divider, on 12-bit codes."""
    return 1 / (1 / 298.15 + np.log(codes[:, 0] / (4096 - codes[:, 0])) / 3950)


def thermistors(folder: Path) -> Iterator[list[object]]:
    """Approximate on the codes of -38 to 127 degrees Celsius, and run the C at every one."""
    codes, target = np.arange(135.0, 3978)[:, None], CODES | {"output_scaling": (0.01, 0)}
    for tolerance in (1, 0.1, 0.02):
        result = mobydic.approximate(kelvin, codes[[0, -1]], max_error=tolerance, **target)
        report = mobydic.export_c(result, folder, **result.exported.options)
        error = np.abs(0.01 * report.run(codes).ravel() - kelvin(codes)).max()
        sizes = [report.bytes, *(flash(folder, "table.c", each) for each in COMPILERS)]
        cycles = simulated(folder, "table.c", codes[:: len(codes) // CALLS].astype(int))[0].max()
        yield [tolerance, f"{error:.3g}", result.function.size, *sizes, cycles]


HEADER = ["Knots", "Spacing", "M4 flash", "AVR flash", "Mean cycles", "Most cycles"]
SECTIONS = {
    "plain": (HEADER, partial(beside_plain, "simplicial")),
    "multilinear": (HEADER, partial(beside_plain, "multilinear")),
    "full": (["Knots", "Spacing", "Within 1 code", "Within 2 codes", "Plain"], filling_the_word),
    "thermistor": (
        ["Asked, K", "Worst, K", "Knots", "Constants", "M4 flash", "AVR flash", "Most cycles"],
        thermistors,
    ),
}

if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        for section in sys.argv[1:] or SECTIONS:
            header, rows = SECTIONS[section]
            print_table(header, rows(Path(scratch)))
