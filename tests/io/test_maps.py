"""Curves and maps on sheets, as people lay them out. All are made up."""

import csv
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import RegularGridInterpolator

from mobydic import InputError, PWASFunction, Times, fit, load, save
from tests.export.support import FUNCTIONS

RPM, LOAD = [1000, 2000, 3500, 4000], [20, 40, 60.5]
VALUES = np.array([[30.5, 40, 52], [31, 42.25, 53], [-2, 44, 51], [33, 6, 55]])


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def grid(corner="", values=VALUES):
    return [[corner, *LOAD], *([rpm, *row] for rpm, row in zip(RPM, values.tolist(), strict=True))]


def written(rows, form=","):
    if form == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([None if cell == "" else cell for cell in row])
        book.save("map.xlsx")
        return "map.xlsx"
    if form == ";":
        rows = [[c if isinstance(c, str) else str(c).replace(".", ",") for c in r] for r in rows]
    with open(
        "map.csv", "w", newline="", encoding={"\t": "utf-16", ";": "cp1252"}.get(form, "utf-8")
    ) as file:
        csv.writer(file, delimiter=form).writerows(rows)
    return "map.csv"


def text(lines):
    Path("map.csv").write_text(lines.replace("|", "\n") + "\n", "utf-8")
    return "map.csv"


def assert_is_the_map(f, values=VALUES):
    knots, found = f.to_table()
    assert [axis.tolist() for axis in knots] == [RPM, LOAD]
    assert_array_equal(found, values)


@pytest.mark.parametrize("form", [",", ";", "\t", "xlsx"])
def test_a_map_is_read_whichever_way_it_lies(form):
    for bottom, right, upside_down, backwards, spaced in product((False, True), repeat=5):
        head, *body = grid("rpm \\ load")
        body = body[::-1] if upside_down else body
        rows = [*body, head] if bottom else [head, *body]
        rows = [[row[0], *row[:0:-1]] if backwards else row for row in rows]
        rows = [["", *row[1:], row[0]] if right else ["", *row] for row in rows]
        rows = [each for row in rows for each in (row, [])] if spaced else rows
        f = load(
            written([["Zündwinkel [°]"], ["Stand", "2024-01-31"], [], *rows, [], ["End"]], form)
        )
        assert_is_the_map(f)
        assert f.input_names == ("rpm", "load")
    points = np.random.default_rng(0).uniform([1000, 20], [4000, 60], (50, 2))
    assert_allclose(f(points), RegularGridInterpolator((RPM, LOAD), VALUES)(points))


def with_units(rows):
    head, *body = rows
    return [[head[0], *(f"{x} %" for x in head[1:])], *([f"{r[0]} rpm", *r[1:]] for r in body)]


LAYOUTS = {
    "names by the axes": (
        [["", "", "load"], ["", *grid()[0]], ["rpm", *grid()[1]], *(["", *r] for r in grid()[2:])],
        ("rpm", "load"),
    ),
    "name in the corner": ([["", "load"], *grid("rpm")], ("rpm", "load")),
    "pandas": ([grid("load")[0], ["rpm"], *grid()[1:]], ("rpm", "load")),
    "slash": (grid("n [1/min]/p [kPa]"), ("n [1/min]", "p [kPa]")),
    "unit in the corner": (grid("Nm/rad"), None),
    "row of units": ([grid()[0], ["rpm", "%", "%", "%"], *grid()[1:]], None),
    "units in the cells": (with_units(grid()), None),
    "no corner": ([LOAD, *grid()[1:]], None),
    "breakpoints at both ends": ([*grid(), grid()[0]], None),
    "a gap after the side": ([[row[0], "", *row[1:]] for row in grid()], None),
    "means": ([[*grid()[0], "mean"], *([*r, 9] for r in grid()[1:]), ["mean", 1, 2, 3]], None),
    "row numbers": ([["No.", *grid("rpm")[0]], *([k, *r] for k, r in enumerate(grid()[1:]))], None),
    "settings": ([["Version", 3], ["Date", 2024, 1], *grid()], None),
}


@pytest.mark.parametrize(("rows", "names"), LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(rows, names):
    assert_is_the_map(f := load(written(rows)))
    assert f.input_names == names


@pytest.mark.parametrize(
    ("lines", "names"),
    [
        ("T,k|0,1.5|10,2|30,1", ("T", "k")),
        ("Gain|T,k|degC,-|30,1|10,2|0,1.5", ("T", "k")),
        ("V,I|0,1.5||10,2||30,1|mean,1.5", ("V", "I")),
        ("0,1.5|10,2|30,1", ("x0", "y")),
        ("Gain||T,0,10,30|k,1.5,2,1", ("T", "k")),
        ("k,1.5,2,1|T,0,10,30", ("T", "k")),
        ("0,10,30|1.5,2,1", ("x0", "y")),
        ("oil temp  gain|0  1.5|10  2|30  1", ("oil temp", "gain")),
    ],
)
def test_curves_run_down_or_across(lines, names):
    (knots,), values = (f := load(text(lines))).to_table()
    assert (knots.tolist(), values.tolist()) == ([0, 10, 30], [1.5, 2, 1])
    assert (*f.input_labels, *f.output_labels) == names


@pytest.mark.parametrize("form", [",", "xlsx"])
def test_several_tables_are_picked_by_name(form):
    beside = [[*a, "", *b] for a, b in zip(grid(), grid(values=2 * VALUES), strict=True)]
    below = [["Boost target"], *grid(values=3 * VALUES), [], ["T", "gain"], [0, 1], [9, 2]]
    path = written([["Spark [deg]", "", "", "", "", "Spark limit"], *beside, [], *below], form)
    for name, factor in {"spark": 1, "Spark limit": 2, "boost": 3}.items():
        assert_is_the_map(load(path, name=name), factor * VALUES)
    assert load(path, name="gain")(4.5) == 1.5
    with pytest.raises(InputError, match=r"4 tables.*--name.*'Spark limit' at (Sheet!)?F2"):
        load(path)
    with pytest.raises(InputError, match="no table is called 'fuel'"):
        load(path, name="fuel")


def test_tables_without_titles_are_picked_by_their_cell_or_their_sheet():
    assert_is_the_map(load(written([*grid(), [], *grid(values=-VALUES)]), name="A7"), -VALUES)
    with pd.ExcelWriter("maps.xlsx") as book:
        for name, factor in {"warm": 1, "cold": 2}.items():
            pd.DataFrame(factor * VALUES, RPM, LOAD).to_excel(book, sheet_name=name)
    assert_is_the_map(load("maps.xlsx", name="cold"), 2 * VALUES)
    assert_is_the_map(load("maps.xlsx", sheet=1))


@pytest.mark.parametrize("form", [",", "xlsx"])
@pytest.mark.parametrize("fault", ["", "4O", "#N/A", "ca. 5"])
def test_no_single_bad_cell_gives_part_of_a_table(form, fault):
    curve = [["T", "k"], [0, 1], [5, 3], [7, 2], [9, 8]]
    for rows in (
        grid("a \\ b"),
        grid()[::-1],
        curve,
        [list(row) for row in zip(*curve, strict=True)],
    ):
        for r, c in product(range(len(rows)), range(len(rows[0]))):
            if not isinstance(rows[r][c], str):
                broken = [
                    [fault if (i, j) == (r, c) else x for j, x in enumerate(row)]
                    for i, row in enumerate(rows)
                ]
                with pytest.raises(InputError):
                    print(broken, load(written(broken, form)).to_table())


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("0,20,40|1000,1,2|2000,3,4", "a map or curves. For a map, empty its corner"),
        ("20,40|1000,1,2|2000,3,4", "on the left or the right. Insert a cell at A1"),
        (",20,40|1000,1,x|2000,3,4", "cell C2 has 'x'"),
        (",20,40,30|1000,1,2,3|2000,3,4,5", "30 in D1 follows 40"),
        (";20;40|1.000;1;2|2.000;3;4", "--decimal"),
        (",1,2|1,1.5,2|2,3.5-,4", "B3 has '3.5-'"),
        (",1 V,900 mV|1,1,2|2,3,4", "mix the units"),
        ("x,y,z|0,0,1|0,1,2|1,0,3|1,1,4", "fit them"),
        ("just words", "no curve or map"),
        ("", "empty"),
    ],
)
def test_an_error_says_what_settles_it(lines, message):
    with pytest.raises(InputError, match=message):
        load(text(lines))


def assert_loads_back(f, path):
    g = load(save(f, path))
    assert_array_equal(g.weights, f.weights, strict=True)
    for key in ("input_labels", "output_labels", "outside", "interpolation", "levels"):
        assert getattr(g, key) == getattr(f, key)
    assert g.basis.factors == f.basis.factors
    for mine, theirs in zip(g.basis.terms, f.basis.terms, strict=True):
        assert mine.columns == theirs.columns
        assert all(map(np.array_equal, mine.grid.knots, theirs.grid.knots))


@given(FUNCTIONS, st.sampled_from([".csv", ".tsv", ".xlsx"]))
def test_our_own_sheets_load_back_whole(tmp_path_factory, f, suffix):
    assert_loads_back(f, tmp_path_factory.mktemp("t") / f"f{suffix}")


@pytest.mark.parametrize("path", ["f.csv", "f.xlsx"])
def test_so_do_levels_products_and_odd_names(path, rng):
    log = pd.DataFrame(rng.random((200, 4)), columns=["=a", "b \\ c", "-I, [A]", "°y"])
    log["gear"], log["mode"] = rng.choice(["-1", "2", "N"], 200), rng.choice(["dry", "wet"], 200)
    for terms in (
        ["gear", ("=a", "b \\ c", "mode"), Times("-I, [A]", ("gear", "=a"))],
        [("mode", "gear")],
        [Times("=a", "b \\ c")],
    ):
        f = fit(log, "°y", terms=terms, grid=2, lam=1, interpolation="multilinear").function
        assert_loads_back(replace(f, outside="extend"), path)


def test_a_sheet_without_notes_is_bilinear_unless_told_otherwise():
    f = PWASFunction.from_table([[0, 1], [0, 1], [2, 3]], np.arange(8).reshape(2, 2, 2) ** 2)
    tables = save(f, "f.csv").read_text().split("# ")[0]
    Path("f.csv").write_text(tables)
    assert load("f.csv").interpolation == "multilinear"
    assert load("f.csv", interpolation="simplicial")([0.2, 0.7, 2.5]) == f([0.2, 0.7, 2.5])


def test_a_breakpoint_with_the_other_decimal_mark_does_not_cut_a_map_in_two():
    rows = "".join(f"{x};{k},25;{k},5\n" for k, x in enumerate([10, 30, 50.5, 80, 120]))
    Path("map.csv").write_text(f"load \\ speed;800;1500\n{rows}")
    with pytest.raises(
        InputError, match=r"A4 has '50\.5', but needs a number with the decimal mark"
    ):
        load("map.csv", name="A1")
