"""Measure the figures of docs/performance.md again, write them into it, and draw its chart.

    python benchmarks/figures.py [--data FOLDER] [--chart] [WORD ...]

Each block of that page names the benchmark that prints it. With words, only the blocks whose
commands hold one of them run. Blocks on public data need FOLDER.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt

from mobydic.writing import write_file

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "performance.md"
BLOCK = re.compile(r"<!-- (\w+\.py[^\n]*) -->\n(.*?)<!-- end -->", re.DOTALL)
CHARTED = {
    "core.py large": "A million rows, against NumPy and SciPy",
    "core.py small": "200 rows, against NumPy and SciPy",
    "large_grids.py fits": "Large grids, against NumPy and SciPy",
    "core.py gcv": "Lambda by GCV, against RidgeCV",
    "constraints.py peer": "Monotone fits, against cvxpy",
    "core.py evaluate": "A million points, against interpn",
    "core.py point": "One point, against RegularGridInterpolator",
    "survey.py": "Every other job, against its best peer",
}


def measure(command: str, data: Path | None) -> bool:
    """Run one block's benchmark and put its output on the page. Tell whether that worked."""
    script, *words = command.split()
    arguments = [word.replace("DATA", str(data)) for word in words]
    print(command, flush=True)
    done = subprocess.run([sys.executable, HERE / script, *arguments], stdout=subprocess.PIPE)
    if done.returncode == 0:
        block = f"<!-- {command} -->\n{done.stdout.decode().strip()}\n<!-- end -->"
        text = BLOCK.sub(lambda old: block if old[1] == command else old[0], read_page())
        write_file(PAGE, text)
    return done.returncode == 0


def read_page() -> str:
    return PAGE.read_text("utf-8")


def ratios(table: str) -> list[float]:
    header, _, *rows = (line.split("|") for line in table.strip().splitlines())
    column = header.index(" Ratio ")
    return [float(row[column].split()[-1]) for row in rows]


def draw() -> None:
    blocks = dict(BLOCK.findall(read_page()))
    figure, axes = plt.subplots(figsize=(8, 3.5), layout="constrained")
    for place, command in enumerate(CHARTED):
        values = ratios(blocks[command])
        axes.plot(values, [place] * len(values), "o", color="C0", alpha=0.6)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.axvline(2, color="grey", linewidth=0.8, linestyle="--")
    axes.set(xscale="log", xlabel="Times as fast as the peer (a dot for each case)")
    axes.set_yticks(range(len(CHARTED)), CHARTED.values())
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    figure.savefig(PAGE.with_suffix(".png"), dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--chart", action="store_true", help="only draw the chart")
    options = parser.parse_args()
    commands = [
        command
        for command, _ in BLOCK.findall(read_page())
        if not options.chart
        and (options.data or "DATA" not in command)
        and any(word in command for word in options.words or [""])
    ]
    failed = [command for command in commands if not measure(command, options.data)]
    draw()
    if failed:
        sys.exit(f"These keep their old figures, since they failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
