"""Tables for calibration engineers."""

import csv
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from mobydic import InputError, PWASFunction, TooLargeError, save
from tests.export.support import FUNCTIONS

MAP = PWASFunction.from_table(
    [[800, 6000], [0, 0.5, 1]],
    [[1, 2, 3], [4, 5, 0.1 + 0.2]],
    input_names=["speed", "load"],
    output_names=["exhaust"],
)


def number_or_text(cell):
    try:
        return float(cell)
    except ValueError:
        return cell


def rows_of(path):
    """The filled cells of each row, but for the notes."""
    if path.suffix == ".xlsx":
        sheets = openpyxl.load_workbook(path).worksheets[:-1]
        return [[c for c in row if c is not None] for sheet in sheets for row in sheet.values]
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        tables = (row for row in rows if row and not row[0].startswith("# "))
        return [list(map(number_or_text, row)) for row in tables]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_a_map_and_a_curve_keep_every_digit(tmp_path, suffix):
    assert rows_of(save(MAP, tmp_path / f"map{suffix}")) == [
        ["exhaust"],
        ["speed \\ load", 0, 0.5, 1],
        [800, 1, 2, 3],
        [6000, 4, 5, 0.30000000000000004],
    ]
    curve = PWASFunction.from_table([-1, 1e-300], [[1, -2], [3, 1e300]])
    assert rows_of(save(curve, tmp_path / f"curve{suffix}")) == [
        ["x0", "y0", "y1"],
        [-1, 1, -2],
        [1e-300, 3, 1e300],
    ]


def entries_of(rows):
    """Read a sheet as its user would: yield each value with its output and its inputs."""
    title = down = columns = None
    for row in filter(None, rows):
        if not isinstance(row[0], str):
            for (output, at), value in zip(columns, row[1:], strict=True):
                yield output, at | {down: row[0]}, value
        elif "\\" in row[0]:
            down, across = row[0].split(" \\ ")
            layer = dict(zip(title[1::2], title[2::2], strict=True))
            columns = [(title[0], layer | {across: knot}) for knot in row[1:]]
        elif row[0].startswith("x"):
            down, columns = row[0], [(output, {}) for output in row[1:]]
        else:
            title = row


@given(FUNCTIONS, st.sampled_from([".csv", ".xlsx"]))
def test_every_value_stands_at_its_breakpoints(tmp_path_factory, f, suffix):
    entries = list(entries_of(rows_of(save(f, tmp_path_factory.mktemp("t") / f"f{suffix}"))))
    assert sorted(value for *_, value in entries) == sorted(f.weights.flat)
    remaining = iter(entries)
    for term in f.terms:
        for _, (output, at, value) in zip(range(term.size), remaining, strict=False):
            values = np.atleast_1d(term([at.get(name, 0) for name in f.input_labels]))
            assert_allclose(values[f.output_labels.index(output)], value, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@A1", " =1", "\t=1", "a;=1", "#N/A", "°\0"])
def test_names_stay_text(tmp_path, name):
    f = replace(MAP, input_names=[name, name], output_names=[name])
    sheet = openpyxl.load_workbook(save(f, tmp_path / "f.xlsx")).active
    assert (sheet["A1"].data_type, sheet["A2"].data_type) == ("s", "s")
    assert sheet["A1"].value == name.replace("\t", " ").replace("\0", " ")
    for row in rows_of(save(f, tmp_path / "f.csv"))[:2]:
        assert not any(part.strip().startswith(tuple("=+-@")) for part in row[0].split(";"))


def test_excel_is_told_of_utf_8(tmp_path):
    path = save(replace(MAP, output_names=["°C"]), tmp_path / "f.CSV")
    assert path.read_bytes().startswith("\ufeff°C\r\n".encode())


def test_what_cannot_be_written_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"but not as \.xls\."):
        save(MAP, tmp_path / "f.xls")
    wide = PWASFunction.from_table([[0, 1], np.arange(2**14)], np.zeros((2, 2**14)))
    with pytest.raises(TooLargeError, match="16,385 columns"):
        save(wide, tmp_path / "f.xlsx")
    assert not list(tmp_path.iterdir())
