"""Random tables in random forms, against the numbers that were written."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from mobydic.errors import InputError
from mobydic.tables import open_table

NAMES = ["n", "T °C", "Höhe", "p [bar]", "Fuel flow", "y"]
STYLES = ["{!r}", "{:.17e}", "{:.3f}", "{:,.2f}", "{:,.0f}", "{:.0f}", "{:g}"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "data.csv"


@pytest.mark.exhaustive
@settings(max_examples=400)
@given(
    seed=st.integers(0, 2**32),
    rows=st.sampled_from([1, 2, 3, 10, 150]),
    columns=st.integers(2, 5),
    separator=st.sampled_from([",", ";", "\t", "|", ", ", "   "]),
    decimal=st.sampled_from(".,"),
    above=st.sampled_from(["", "Bench 4\n", "Bench 4, run 2\n\n", "# a b\n", "Rate: 10 Hz\n\n"]),
    below=st.sampled_from(["", "\n", "\nEnd of data\n"]),
    extra=st.sampled_from(["", "2024-01-02", "12:30:01.5", "ok"]),
    gaps=st.booleans(),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_no_form_is_misread(
    path, seed, rows, columns, separator, decimal, above, below, extra, gaps, end, encoding
):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-1, 6, columns)
    styles, names = rng.choice(STYLES, columns), rng.permutation(NAMES)[:columns].tolist()
    cells = [[style.format(x) for style, x in zip(styles, row)] for row in values.tolist()]  # noqa: B905
    if gaps and rows > 3:
        cells[rng.integers(rows)][rng.integers(columns)] = "NaN"
    expected = [[float(cell.replace(",", "")) for cell in row] for row in cells]
    marks = str.maketrans(".,", ",." if decimal == "," else ".,")
    table = [["t"] * bool(extra) + names]
    table += [[extra] * bool(extra) + [cell.translate(marks) for cell in row] for row in cells]
    quoted = [[f'"{cell}"' if separator[0] in cell else cell for cell in row] for row in table]
    text = above + "".join(separator.join(row) + "\n" for row in quoted) + below
    path.write_bytes(text.replace("\n", end).encode(encoding))

    assert_array_equal(open_table(path, decimal=decimal).read(names).values, expected)
    numbers = [cell.lstrip("-") for row in cells for cell in row]
    settled = any("." in cell and len(cell.split(".")[1]) != 3 for cell in numbers)
    if settled:
        opened = open_table(path)
        assert opened.numeric == tuple(names)
        assert_array_equal(opened.read().values, expected)
        assert opened.read().lines[0] == above.count("\n") + 2


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(["", "\u00a0"]))
@example([5e-324, 2.2250738585072011e-308, 1.7976931348623157e308, 9007199254740993.0], "")
def test_numbers_are_correctly_rounded(path, values, padding):
    """Padding that Arrow does not trim takes the cells down the careful path."""
    texts = [style.format(x) for x in values for style in ("{!r}", "{:.25e}", "{:.12g}")]
    path.write_text("x,y\n" + "".join(f"{text}{padding},0.5\n" for text in texts), "utf-8")
    assert_array_equal(open_table(path).read("x").values.ravel(), [float(t) for t in texts])


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*'12,,;;\t "\n\n\n\r.#-ab°\0', "1.5", "NA", "Total"]), max_size=40)
)
def test_any_text_gives_numbers_or_a_message(path, pieces):
    path.write_bytes("".join(pieces).encode())
    try:
        table = open_table(path)
        block, records = table.read(), list(table.records())
    except InputError:
        return
    assert block.values.shape == (len(block.lines), len(table.numeric))
    assert block.lines.tolist() == [line for each, _ in records for line in each.lines]
    assert sum(len(cells) for _, cells in records) == len(block.lines)


def test_plain_text_loads_no_other_reader(path):
    path.write_text("x,y\n1.5,2\n,4\n")
    code = (
        "import sys, mobydic.tables as t; t.open_table(sys.argv[1]).read();"
        "print(*{'pandas', 'numba', 'scipy', 'matio', 'python_calamine'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == ""
