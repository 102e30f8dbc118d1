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
SECONDS = {"ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
SPAN = re.compile(r"\{(.*?): (.*?)\}")  # {command: heading} is that column's least to greatest
HEADLINES = {
    "[Accuracy with no tuning](#automatic-structure)": (
        "{automatic.py public DATA: Over CatBoost's} times CatBoost's error on six public data sets"
    ),
    "[Few rows of a smooth function](#few-smooth-rows)": (
        "{gaussian_process.py large: 200 rows} times a Gaussian process's error on 200 rows"
    ),
    "[The automatic fit](#the-automatic-fit) of 1,500 rows": (
        "{automatic.py speed: Time}, or {automatic.py speed: Ratio} times as fast as CatBoost"
    ),
    "[A million rows](#fitting) on a given grid": (
        "{core.py large: mobydic}, or {core.py large: Ratio} times as fast as NumPy and SciPy"
    ),
    "[A monotone fit](#constraints)": "{constraints.py peer: Ratio} times as fast as cvxpy",
    "[Evaluating](#evaluating) a million points": "{core.py evaluate: mobydic}",
    "[A call of the exported C](#exported-code)": "{export.py speed: mobydic}, for 2 to 6 inputs",
    "[A controller](#mpc) in place of an MPC solver": "{mpc.py controllers: Bytes} bytes",
}
CHARTED = {
    "core.py large": "A million rows, against NumPy and SciPy",
    "core.py small": "200 rows, against NumPy and SciPy",
    "large_grids.py fits": "Large grids, against NumPy and SciPy",
    "automatic.py speed": "The automatic fit, against CatBoost",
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


def column(table: str, name: str) -> list[str]:
    """Return the cells under a heading, in the first table of a block."""
    header, _, *rows = (line.split("|") for line in table.strip().split("\n\n")[0].splitlines())
    return [row[header.index(f" {name} ")].strip() for row in rows]


def size(cell: str) -> float:
    """Return a cell's first number, in seconds if it is a time."""
    number, unit = re.match(r"([\d.,]+) ?(\w*)", cell).groups()
    return float(number.replace(",", "")) * SECONDS.get(unit, 1.0)


def write_headlines() -> None:
    """Sum the tables up at the top of the page, so that the two always agree."""
    blocks = dict(BLOCK.findall(read_page()))

    def span(found: re.Match[str]) -> str:
        cells = sorted(column(blocks[found[1]], found[2]), key=size)
        return " to ".join(dict.fromkeys([cells[0], cells[-1]]))

    rows = (f"| {job} | {SPAN.sub(span, figure)} |\n" for job, figure in HEADLINES.items())
    table = f"<!-- headlines -->\n| Job | On two cores |\n|---|---|\n{''.join(rows)}<!-- end -->"
    old = re.compile(r"<!-- headlines -->.*?<!-- end -->", re.DOTALL)
    write_file(PAGE, old.sub(lambda _: table, read_page()))


def draw() -> None:
    blocks = dict(BLOCK.findall(read_page()))
    figure, axes = plt.subplots(figsize=(8, 3.5), layout="constrained")
    for place, command in enumerate(CHARTED):
        values = [size(cell) for cell in column(blocks[command], "Ratio")]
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
    parser.add_argument(
        "--chart", action="store_true", help="only renew the headlines and the chart"
    )
    options = parser.parse_args()
    commands = [
        command
        for command, _ in BLOCK.findall(read_page())
        if not options.chart
        and (options.data or "DATA" not in command)
        and any(word in command for word in options.words or [""])
    ]
    failed = [command for command in commands if not measure(command, options.data)]
    write_headlines()
    draw()
    if failed:
        sys.exit(f"These keep their old figures, since they failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
