"""Reading data files against pandas, and the memory that streaming takes.

python benchmarks/tables.py speed [--rows 1000000]
python benchmarks/tables.py memory [--rows 100000000]

The data are simulated. Every reading runs in a new process, as a command would.
"""

import argparse
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from timing import duration, print_table

TIMED = """
import sys, time, numpy
start = time.perf_counter()
{imports}
loaded = time.perf_counter()
values = {call}
end = time.perf_counter()
print(end - start, end - loaded, len(values))
"""
OURS = TIMED.format(
    imports="import mobydic.tables.text; from mobydic.tables import open_table",
    call="open_table(sys.argv[1]).read(list('abcy')).values",
)
# The high-water mark in /proc is the process's own; getrusage would count the parent's too.
STREAMED = """
import sys, time
from mobydic.tables import open_table
start = time.perf_counter()
rows = sum(len(block.lines) for block in open_table(sys.argv[1]).blocks())
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.perf_counter() - start, int(peak.split()[1]) * 1024 / 1e6, rows)
"""
# A form's name, how pandas writes it, and what pandas must be told to read it.
FORMS = [
    ("commas, 17 digits", {}, {}),
    ("commas, 6 digits", {"float_format": "%.6g"}, {}),
    (
        "semicolons, decimal commas, CRLF",
        {"sep": ";", "decimal": ",", "lineterminator": "\r\n", "float_format": "%.6g"},
        {"sep": ";", "decimal": ","},
    ),
    ("spaces", {"sep": " ", "float_format": "%.7e"}, {"sep": r"\s+"}),
    ("with a column of dates", {"index": True, "float_format": "%.6g"}, {"usecols": list("abcy")}),
]


def simulated(rows: int) -> pd.DataFrame:
    values = np.random.default_rng(0).normal(size=(rows, 4))
    dates = pd.date_range("2024-01-01", periods=rows, freq="s", name="time")
    return pd.DataFrame(values, dates, list("abcy"))


def run(code: str, path: Path, rows: int) -> list[float]:
    output = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    *figures, count = map(float, output.split())
    assert count == rows
    return figures


def pandas_code(options: dict[str, object]) -> str:
    call = f"pandas.read_csv(sys.argv[1], **{options!r}).to_numpy()"
    return TIMED.format(imports="import pandas", call=call)


def speed(folder: Path, rows: int, rounds: int = 5) -> None:
    frame, path = simulated(rows), folder / "data.csv"

    def measured(name: str, written: dict, read: dict) -> list[str]:
        frame.to_csv(path, **{"index": False} | written)
        codes = [OURS, pandas_code(read)]
        if read.get("sep") != r"\s+":  # which that engine does not take
            codes.append(pandas_code(read | {"engine": "pyarrow"}))
        turns = [[run(code, path, rows) for code in codes] for _ in range(rounds)]
        cells = [
            "{} ({})".format(*(duration(median(times)) for times in zip(*each, strict=True)))
            for each in zip(*turns, strict=True)
        ]
        return [name, *cells, "n/a"][:4]

    header = ["File", "`open_table`", "`pandas.read_csv`", 'with `engine="pyarrow"`']
    print_table(header, (measured(*form) for form in FORMS))


def memory(folder: Path, rows: int) -> None:
    piece = simulated(min(rows, 10**6))
    repeats = rows // len(piece)
    text, parquet = folder / "data.csv", folder / "data.parquet"
    body = piece.to_csv(index=False, header=False, float_format="%.4g").encode()
    with text.open("wb") as file:
        file.writelines([b"a,b,c,y\n", *[body] * repeats])
    table = pa.Table.from_pandas(piece, preserve_index=False)
    # Row groups as large as Arrow writes them are the hard case.
    pyarrow.parquet.write_table(pa.concat_tables([table] * repeats), parquet, row_group_size=rows)

    def measured(path: Path) -> list[str]:
        seconds, peak = run(STREAMED, path, repeats * len(piece))
        return [
            path.name,
            f"{path.stat().st_size / 1e9:.2f} GB",
            duration(seconds),
            f"{peak:.0f} MB",
        ]

    print_table(["File", "Size", "Time", "Peak memory"], map(measured, (text, parquet)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "memory"])
    parser.add_argument("--rows", type=int)
    arguments = parser.parse_args()
    with TemporaryDirectory() as name:
        if arguments.what == "speed":
            speed(Path(name), arguments.rows or 10**6)
        else:
            memory(Path(name), arguments.rows or 10**8)
