"""The .m export against `interpn`, and the cost of a drop-in call, under GNU Octave.

python benchmarks/matlab.py
"""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.io import savemat
from timing import duration, print_table

from mobydic import PWASFunction, export_matlab
from mobydic.matlab import dropin

SHAPES = [(17, 2), (17, 3), (9, 4), (5, 6)]
ROWS = (1, 1_000, 1_000_000)

# Prints the median seconds a call of each of `contenders`, warm, with their turns interleaved.
RACE = """
for turn = 1:4
    for k = 1:numel(contenders)
        calls = 0; start = tic;
        while toc(start) < 0.05, y = contenders{k}(); calls++; end
        times(turn, k) = toc(start) / calls;
    end
end
printf('%g ', median(times(2:end, :)));
"""


def octave(script: str, folder: Path) -> list[float]:
    command = ["octave-cli", "--norc", "--path", str(dropin.folder()), "--eval", script]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return list(map(float, done.stdout.split()))


def lookup_row(count: int, dims: int, even: bool, folder: Path) -> list[str]:
    rng = np.random.default_rng(0)
    knots = np.linspace(0, 1, count) ** (1 if even else 2)
    values = rng.normal(size=(count,) * dims)
    export_matlab(PWASFunction.from_table([knots] * dims, values), folder)
    savemat(folder / "table.mat", {"knots": knots, "values": values})
    cells = []
    for rows in ROWS:
        setup = f"""
            load table.mat; X = rand({rows}, {dims});
            axes = repmat({{knots}}, 1, {dims}); columns = num2cell(X, 1);
            contenders = {{@() lookup_table(X), @() interpn(axes{{:}}, values, columns{{:}})}};
        """
        ours, theirs = octave(setup + RACE, folder)
        cells.append(f"{duration(ours)}, {duration(theirs)} ({theirs / ours:.2g}x)")
    return [f"{count}^{dims}" + ", uneven" * (not even), *cells]


def fit_row(rows: int, folder: Path) -> list[str]:
    setup = f"""
        X = rand({rows}, 2); Y = sin(3 * X(:, 1)) .* X(:, 2);
        contenders = {{@() ridgeRegression(X, Y, 16, struct('lambda', 0.01))}};
    """
    return [f"{rows:,}", duration(*octave(setup + RACE, folder))]


def loading_row(count: int, folder: Path) -> list[str]:
    values = np.random.default_rng(0).normal(size=(count, count))
    report = export_matlab(PWASFunction.from_table([np.arange(count)] * 2, values), folder)
    seconds = octave("tic; lookup_table([0 0]); disp(toc)", folder)
    return [
        f"{values.size:,}",
        f"{report.files[0].stat().st_size / 1e6:.3g} MB",
        duration(*seconds),
    ]


def main() -> None:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        print_table(
            ["Knots", *(f"{rows:,} point{'s' * (rows > 1)}" for rows in ROWS)],
            (lookup_row(*shape, even, folder) for shape in SHAPES for even in (True, False)),
        )
        print_table(
            ["Weights", "File", "First call"], (loading_row(n, folder) for n in (100, 2048))
        )
        print_table(["Rows", "A drop-in fit"], (fit_row(n, folder) for n in (100, 1_000_000)))


if __name__ == "__main__":
    main()
