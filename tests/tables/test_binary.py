"""Workbooks, Parquet and MAT files."""

import datetime
import os
import subprocess
import sys
import warnings
from decimal import Decimal

import matio
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
from numpy.testing import assert_array_equal

from mobydic.errors import InputError
from mobydic.isolating import isolated
from mobydic.tables import mat_variables, open_table

X, Y = np.array([1.5, -3, 0.1]), np.array([20, 1234.25, 7])
XY = np.column_stack([X, Y])


@pytest.fixture
def workbook(tmp_path):
    def write(hidden=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return write


def test_a_sheet_as_people_lay_it_out(workbook):
    day = datetime.datetime(2024, 3, 1, 12)
    rows = [[], [None, "Bench 4"], [], [None, "t", "x", "y"], [None, None, "V", "rpm"]]
    rows += [[None, day, 1.5, 20], [], [None, day, -3, "1.234,25"], [None, day, 0.1, 7]]
    table = open_table(workbook(Data=[*rows, [None, "Total", -1.4, 1261.25]]))
    assert (table.names, table.numeric) == (("t", "x", "y"), ("x", "y"))
    ((block, cells),) = table.records()
    assert_array_equal(block.values, XY)
    assert block.lines.tolist() == [6, 8, 9]
    assert cells.to_pylist()[1] == {"t": "2024-03-01 12:00:00", "x": "-3", "y": "1234.25"}


def test_error_cells_are_empty_and_text_is_an_error(workbook):
    rows = [["x", "y", "z"], [1, 2, 3], ["#DIV/0!", "#N/A", "#REF!"], [None, 5, "hot"], [6, 7, 8]]
    table = open_table(workbook(Data=rows))
    assert np.isnan(table.read(["x", "y"]).values).sum(axis=1).tolist() == [0, 2, 1, 0]
    with pytest.raises(InputError, match="row 4, column 'z': 'hot'"):
        table.read()


def test_a_decimal_mark_applies_to_text_cells_only(workbook):
    path = workbook(Data=[["x", "y"], [1.234, "1.234"], [2.5, "2.500"]])
    with pytest.raises(InputError, match="--decimal"):
        open_table(path).read()
    assert open_table(path, decimal=",").read().values.tolist() == [[1.234, 1234], [2.5, 2500]]


def test_sheets(workbook):
    def rows(first):
        return [["x", "y"], [first, 2], [3, 4]]

    cover = [["Bench", 4], ["Rate", 10]]
    path = workbook(["Old"], Cover=cover, Old=rows(0), Cold=rows(5), Hot=rows(9), Empty=[])
    table = open_table(path)
    assert table.read().values[0, 0] == 5
    assert "'Cold' of Cover, Cold, Hot" in table.notes[0]
    for sheet, first in (("hot ", 9), (4, 9), ("4", 9), ("Old", 0)):
        assert open_table(path, sheet=sheet).read().values[0, 0] == first
    for sheet, message in (("Warm", "Choose from: Cover"), (0, "from 1"), ("Empty", "no rows")):
        with pytest.raises(InputError, match=message):
            open_table(path, sheet=sheet)


def test_a_sheet_from_pandas(tmp_path):
    pd.DataFrame(XY).to_excel(tmp_path / "a.xlsx")
    table = open_table(tmp_path / "a.xlsx")
    assert table.numeric == ("0", "1")
    assert_array_equal(table.read().values, XY)


def test_parquet_types(tmp_path):
    columns = {
        "single": pa.array([0.1, None], pa.float32()),
        "whole": pa.array([2**60 + 1, 3]),
        "flag": pa.array([True, None]),
        "exact": pa.array([Decimal("0.30"), Decimal("1234.57")]),
        "label": pa.array(["a", None]).dictionary_encode(),
        "list": pa.array([[1], []]),
        "__index_level_0__": pa.array([5, 6]),
    }
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "data")
    table = open_table(tmp_path / "data")
    assert table.numeric == ("single", "whole", "flag", "exact")
    expected = [[np.float32(0.1), 2.0**60, 1, 0.3], [np.nan, 3, np.nan, 1234.57]]
    assert_array_equal(table.read().values, np.array(expected, float))
    ((block, cells),) = table.records(["exact", "whole", "exact"])
    assert block.values[1].tolist() == [1234.57, 3, 1234.57]
    assert cells.select(["label", "list"]).to_pydict() == {
        "label": ["a", ""],
        "list": ["[1]", "[]"],
    }
    with pytest.raises(InputError, match="column 'label' holds"):
        table.read("label")


def test_parquet_streams(tmp_path):
    x = np.arange(300_000.0)
    data = pa.Table.from_arrays([pa.array(x, mask=x % 7 == 3), -x, x], ["x", "y", "x.a"])
    pyarrow.parquet.write_table(data, tmp_path / "a.parquet", row_group_size=70_001)
    blocks = list(open_table(tmp_path / "a.parquet").blocks(["y", "x"]))
    assert len(blocks) > 1
    values = np.concatenate([block.values for block in blocks])
    assert_array_equal(values, np.column_stack([-x, np.where(x % 7 == 3, np.nan, x)]))
    assert_array_equal(np.concatenate([block.lines for block in blocks]), x + 1)


@pytest.fixture
def mat(tmp_path):
    def write(version="5", **variables):
        path = tmp_path / "data.mat"
        if version == "7.3":
            matio.save_to_mat(str(path), variables, version="v7.3")
        else:
            scipy.io.savemat(path, variables, format=version, do_compression=version == "5")
        return path

    return write


@pytest.mark.parametrize("version", ["4", "5", "7.3"])
def test_vectors_and_columns_of_matrices(mat, version):
    table = open_table(mat(version, A=XY, row=Y[None], rate=np.array([[5.0]])))
    assert table.names == ("A_1", "A_2", "row")
    assert_array_equal(table.read(["A(:,1)", "row"]).values, XY)


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_fields_of_structs(mat, version):
    stamps = np.empty((3, 1), object)
    stamps[:, 0] = [np.array([text]) for text in "abc"]
    path = mat(version, meas={"Stamp": stamps, "Voltage": X[:, None], "cell": {"T": Y[:, None]}})
    table = open_table(path)
    assert table.numeric == ("meas.Voltage", "meas.cell.T")
    ((block, cells),) = table.records(["meas.Voltage", "T"])
    assert_array_equal(block.values, XY)
    assert cells["meas.Stamp"].to_pylist() == mat_variables(path)["meas"]["Stamp"] == [*"abc"]
    with pytest.raises(InputError, match="holds text"):
        table.read("Stamp")


def test_a_matlab_table(mat):
    frame = pd.DataFrame({"x": X, "y": Y})
    assert_array_equal(open_table(mat("7.3", T=frame)).read(["T.x", "y"]).values, XY)


def test_struct_arrays_and_cells(mat):
    log = np.array([(x, y) for x, y in XY], [("x", object), ("y", object)])
    runs = np.array([(X,), (Y,)], [("u", object)])
    path = mat(log=log, runs=runs, grid=np.array([X, Y[:2]], object), name="bench")
    table = open_table(path)
    for names in (["log.x", "log.y"], ["runs(1).u", "runs(2).u"], ["grid{1}", "log.y"]):
        assert_array_equal(table.read(names).values, XY)
    variables = mat_variables(path)
    assert variables["name"] == "bench"
    assert [each.shape for each in variables["grid"]] == [(1, 3), (1, 2)]


def test_doubles_stored_as_big_endian_integers(tmp_path):
    header = np.array([1040, 2, 2, 0, 2], ">i4")  # version 4: big-endian, stored as uint16
    data = np.array([1, 2, 300, 40000], ">u2")
    (tmp_path / "a.mat").write_bytes(header.tobytes() + b"A\0" + data.tobytes())
    matrix = mat_variables(tmp_path / "a.mat")["A"]
    assert matrix.dtype == np.float64
    assert matrix.tolist() == open_table(tmp_path / "a.mat").read().values.tolist()
    assert matrix.tolist() == [[1, 300], [2, 40000]]


@pytest.mark.parametrize("form", ["grids", "breakpoints"])
@pytest.mark.parametrize("sizes", [(4, 3), (4, 60), (3, 4, 5)])
def test_a_map_gives_a_row_to_each_node(mat, form, sizes):
    axes = [np.arange(size) ** 2.0 for size in sizes]
    grids = np.meshgrid(*axes)
    inputs = dict(zip("abc", grids if form == "grids" else axes, strict=False))
    values = open_table(mat(z=grids[0] + 10 * grids[1], **inputs)).read(["a", "b", "z"]).values
    assert len(np.unique(values, axis=0)) == sizes[0] * sizes[1]
    assert_array_equal(values[:, 2], values[:, 0] + 10 * values[:, 1])


def test_limits_beside_signals_are_no_breakpoints(mat, rng):
    signals = rng.random((50, 2))
    table = open_table(mat(t=np.arange(50.0), X=signals, limits=[0.0, 1.0]))
    assert table.numeric == ("t", "X_1", "X_2")
    assert_array_equal(table.read().values[:, 1:], signals)


def test_matrices_that_are_taken_for_maps_are_noted(mat, rng):
    table = open_table(mat(**{name: rng.random((20, 3)) for name in "UVW"}))
    assert table.notes == ["Taken for maps, with a row for each node: 'U', 'V', 'W'"]


def test_mat_files_leave_pandas_and_the_warnings_alone(tmp_path):
    code = (
        "import sys, warnings, pandas as pd, mobydic;"
        "warnings.simplefilter('ignore'); pd.set_option('future.infer_string', False);"
        "warnings.simplefilter('error');"
        "f = mobydic.PWASFunction.from_table([[0, 1]], [0, 1], input_names=['a']);"
        "assert mobydic.load(mobydic.save(f, sys.argv[1])).input_names == ('a',);"
        "warnings.simplefilter('ignore'); assert not pd.get_option('future.infer_string')"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "f.mat"], check=True)


def test_a_square_map_does_not_show_its_orientation(mat):
    table = open_table(mat(a=[1.0, 2, 3], b=[4.0, 5, 7], z=np.arange(9.0).reshape(3, 3)))
    with pytest.raises(InputError, match="ndgrid"):
        table.read()
    assert table.read(["a", "z_1"]).values.tolist() == [[1, 0], [2, 3], [3, 6]]


def test_matrices_of_samples_are_no_grids(mat):
    a, b = np.random.default_rng(0).random((2, 50, 2))
    assert_array_equal(open_table(mat(a=a, b=b)).read().values, np.hstack([a, b]))
    assert_array_equal(open_table(mat(a=a.T)).read().values, a)
    assert_array_equal(open_table(mat(a=a[:2])).read().values, a[:2])


def test_variables_of_several_lengths(mat):
    table = open_table(mat(p=[1.0, 2], q=[3.0, 4], x=X, y=Y, fine=np.arange(9.0), c=X * 1j))
    assert table.numeric == ("x", "y")
    assert table.read(["p", "q"]).values.tolist() == [[1, 3], [2, 4]]
    with pytest.raises(InputError, match="'x' has 3 rows but 'q' has 2"):
        table.read(["x", "q"])
    with pytest.raises(InputError, match="complex"):
        table.read("c")


def test_damaged_files_and_options_that_do_not_apply(tmp_path, mat, workbook):
    pyarrow.parquet.write_table(pa.table({"x": X}), tmp_path / "a.parquet")
    for path in (tmp_path / "a.parquet", workbook(Data=XY.tolist()), mat(x=np.arange(99.0))):
        with pytest.raises(InputError, match="--separator"):
            open_table(path, separator=";")
        path.write_bytes(path.read_bytes()[:-40])
        with pytest.raises(InputError, match=f"Cannot read .*{path.name}"):
            open_table(path)


def test_an_empty_column_of_parquet_is_left_out(tmp_path):
    frame = pd.DataFrame({"x": X, "never": np.nan, "late": [np.nan, np.nan, 1]})
    frame.to_parquet(tmp_path / "a.parquet")
    table = open_table(tmp_path / "a.parquet")
    assert table.numeric == ("x", "late")
    assert "'never'" in table.notes[0]


def test_a_duration_in_years(mat):
    years = np.array([[1], [2], [3]], "timedelta64[Y]")
    with warnings.catch_warnings(action="ignore"):
        path = mat("7.3", age=years, x=X[:, None])
    assert open_table(path).read("age").values.ravel().tolist() == [31556952 * n for n in (1, 2, 3)]


def test_a_changed_byte_in_a_mat_file_is_an_error_and_no_crash(tmp_path):
    scipy.io.savemat(path := tmp_path / "a.mat", {"x": X, "y": Y}, do_compression=False)
    sound = path.read_bytes()
    path.write_bytes(sound[:177] + b"\x7f" + sound[178:])  # in the type of the numbers of x
    with pytest.raises(InputError, match=r"Cannot read .*a\.mat"):
        open_table(path)
    path.write_bytes(sound)
    assert_array_equal(open_table(path).read().values, XY)


def test_a_crash_ends_only_the_child():
    first = isolated(os.getpid)
    assert isolated(os.getpid) == first != os.getpid()
    with pytest.raises(ChildProcessError, match="crashed"):
        isolated(os._exit, 1)
    assert isolated(os.getpid) != first
