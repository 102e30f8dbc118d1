"""Instruments' layouts, summary rows and cut files. All data are made up."""

import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mobydic.errors import InputError
from mobydic.tables import chunks, open_table, written

FILES = Path(__file__).parent / "files"
RANDOM = np.random.default_rng(0)
XY = np.column_stack([RANDOM.integers(800, 6000, 12), RANDOM.uniform(20, 200, 12).round(1)])


def lines(rows=XY, form="{x:g},{y:g}"):
    return "".join(form.format(n=n, x=x, y=y) + "\n" for n, (x, y) in enumerate(rows))


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    path = tmp_path_factory.mktemp("layouts") / "data.csv"

    def write_and_open(text, **options):
        path.write_text(text, "utf-8")
        return open_table(path, **options)

    return write_and_open


@pytest.mark.parametrize(
    ("file", "numeric", "last", "remark"),
    [
        ("footer_count.csv", "rpm,torque", [2100, 31], "row 15, 16, 17"),
        ("footer_range.csv", "rpm,torque", [2100, 31], "row 15, 16, 17"),
        ("stats_above.csv", "rpm,torque", [2100, 31], "3 rows under the names"),
        ("merged.xlsx", "speed,load,fuel", [3000, 80, 18], ""),
        ("cut_off.csv", "t,load,rpm", [11, 0.21, 3011], "Row 14, the last"),
        ("toa5_blank_units.dat", "RECORD,Batt,AirT,Ratio", [11, 12.11, 14.5, 11.25], "Min, Avg"),
        ("rigol.csv", "X,CH1,CH2", [11, 1.15, 11.25], "Sequence"),
        ("hptuners.csv", "Offset,Engine RPM,MAP", [0.55, 1240, 41], "4 rows above"),
        ("labview.lvm", "Force,Bridge", [11.5, 11.25], "'X_Value', 'Comment'"),
        ("r_write_table.txt", "speed,load", [1077, 0.21], "row index"),
        ("ltspice_steps.txt", "vds,Id", [3, 0.009], "2 rows of text among the data, from row 7"),
        ("xflr5.txt", "alpha,CL,CD,CDp,Cm,Top Xtr,Bot Xtr,Cpmin,Chinge,XCp", [6, 1.21], "xtrf"),
        ("all_nan.mat", "meas.I,meas.V", [11, 3.45], "meas.Wh"),
    ],
)
def test_files_of_twelve_rows(file, numeric, last, remark):
    table = open_table(FILES / file)
    values = table.read().values
    assert table.numeric == tuple(numeric.split(","))
    assert len(values) == 12
    assert np.isfinite(values).all()
    assert_allclose(values[-1, : len(last)], last)
    assert remark in " ".join(table.notes)


def test_points_called_min_and_max_are_data():
    assert open_table(FILES / "labelled_points.csv").read().values[5:, 0].tolist() == [600, 6500]


BODY, TABS, SPACED = lines(), lines(form="{x:g}\t{y:g}"), lines(form="{x:g} {y:g}")
TIMED, NAMED = lines(form="10:00:{n:02},{x:g},{y:g}"), lines(form="P{n},{x:g},{y:g}")
LAYOUTS = {
    "sections": "[Setup]\nRate=10\n[Names]\nx,y\n[Units]\nrpm,Nm\n[Data]\n" + BODY,
    "channel numbers above": "Logger 3\n101,102\nx,y\n" + BODY,
    "a table of settings": "Gain,Offset\n1.5,0\n\nx,y\n" + BODY,
    "settings for each channel": "Model,A,B\nScale,1,2\nDelay,0,0\nt,x,y\n" + TIMED,
    "settings beside the names": "x,y,Period\nVolt,Volt,0.002\n" + BODY,
    "three rows under the names": "t,x,y\nTS,rpm,\n,Avg,\n,Smp,Max\n" + TIMED,
    "units that are partly unknown": "t,x,y\nhh:mm,rpm,Nm\n,Min,Avg\n" + TIMED,
    "a full row under the units": "x,y\nrpm,%\nMin,Avg\n" + BODY,
    "limits under the names": "t,x,y\nLimit,7000,250\n" + TIMED,
    "zones": "x y\nZONE T=cold, I=6\n" + SPACED.replace("\n", "\nZONE T=hot, I=6\n", 1),
    "padded section titles": "x,y\nLauf A,\n" + BODY.replace("\n", "\nLauf B,\n", 1),
    "events": "t,x,y\n" + TIMED.replace("\n", "\nPaused by the user,,\n", 1),
    "events among labels": "p,x,y\n" + NAMED.replace("\n", "\nSecond day\n", 1),
    "joined logs": "Rate,10\nx,y\n" + BODY.replace("\n", "\nRate,20\nx,y\n", 1),
    "segments in a margin": "Len\t1\t1\nX\tx\ty\n\t"
    + TABS.replace("\n", "\nLen\t11\t11\nX\tx\ty\n", 1)
    .replace("\n", "\n\t")
    .replace("\n\tLen", "\nLen")
    .replace("\n\tX", "\nX"),
    "names behind a marker": "! Analyser 8753\n! Date 2020\n! x y\n" + SPACED,
    "a saved index and a mean": ",x,y\n"
    + lines(form="{n},{x:g},{y:g}")
    + "mean,{},{}\n".format(*XY.mean(axis=0)),
    "row names from R": '"x","y"\n' + lines(form='"car {n}",{x:g},{y:g}'),
    "a printed frame": pd.DataFrame(XY, columns=["x", "y"]).to_string() + "\n",
    "a padded remark below labels": "p,x,y\n" + NAMED + ",,\nEnd of data,,\n",
    "settings below": "x,y\n" + BODY + "\nRate,1000\nGain,2\n",
    "a summary with its own names": "p,x,y\n" + NAMED + "\nStatistic,x,y\nN,12,12\n",
    "a total that is out of date": "t,x,y\n" + TIMED + "Total,99999,999\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_layouts(opened, layout):
    table = opened(LAYOUTS[layout])
    assert table.numeric == ("x", "y")
    assert_array_equal(table.read().values, XY)
    assert_array_equal(table.read("y").values[:, 0], XY[:, 1])
    ((block, cells),) = table.records("y")
    assert [float(cell) for cell in cells["y"].to_pylist()] == block.values[:, 0].tolist()
    assert table.notes


def test_words_belong_to_the_column_that_they_stand_over(opened):
    table = opened("    n eng M eff\n" + lines(form="{x:9.3f} {y:.2f}"))
    assert table.names == ("n eng", "M eff")


STATISTICS = {
    "Summe": np.sum,
    "Moyenne": np.mean,
    "中央値": np.median,
    "Мин": np.min,
    "Suurin": np.max,
    "Spannweite": np.ptp,
    "Écart type": lambda x: np.std(x, ddof=1),
    "Varianza": np.var,
    "Effektivwert": lambda x: np.sqrt(np.mean(x**2)),
    "Q3": lambda x: np.percentile(x, 75),
    "Anzahl": len,
}


def summary(labels, rows=XY, form="{},{:.2f},{:.2f}\n"):
    return "".join(form.format(each, *map(STATISTICS[each], rows.T)) for each in labels)


@pytest.mark.parametrize("labels", [*([each] for each in STATISTICS), list(STATISTICS)], ids=str)
@pytest.mark.parametrize("where", ["above", "below"])
@pytest.mark.parametrize("first", ["P{n}", "{n}", "words"])
def test_a_summary_is_known_by_its_numbers(opened, labels, where, first):
    body = lines(form=first + ",{x:g},{y:g}")
    for word in "idle low part cruise high peak min max sum mean total end".split():  # noqa: SIM905
        body = body.replace("words", word, 1)
    parts = [summary(labels), body] if where == "above" else [body, summary(labels)]
    table = opened("p,x,y\n" + "".join(parts))
    assert_array_equal(table.read(["x", "y"]).values, XY)
    assert "Passed over" in " ".join(table.notes)


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n" + BODY + summary(["Summe"], form="{1:g},{2:g}\n"),
        "x,y\n" + BODY + "\n" + summary(["Summe", "Moyenne"], form="{1:g},{2:g}\n"),
        "x,y\n" + summary(["Summe"], form="{1:g},{2:g}\n") + BODY,
        "x,y\n" + BODY + f",{XY[:, 1].sum():g}\n",
        "t,x,y\n" + TIMED + summary(["Summe"], form=",{1:g},{2:g}\n"),
        "x,y,p\n" + lines(form="{x:g},{y:g},ok") + summary(["Suurin"], form="{1:g},{2:g},{0}\n"),
        "p,x,y\n" + NAMED + f"All,{XY[:, 0].mean():.0f},{XY[:, 1].sum():.0f}\n",
        "p,x,y\n" + NAMED + "Skew,0.1,0.3\n" + summary(["Moyenne", "Écart type"]),
        "p,x,y\n" + summary(["Мин", "Suurin"]) + NAMED + summary(["Summe"]),
        "p,x,y\n" + NAMED + pd.DataFrame(XY).describe().to_csv(header=False),
        ("p,x,y\n" + NAMED + summary(["Moyenne"])).replace(",", ";").replace(".", ","),
        "x,y\n" + summary(["Мин", "Suurin", "Summe"], form="{1:g},{2:g}\n") + BODY,
        "p,x,y\n" + NAMED + summary(["Moyenne"], form='"{}\nof all",{:g},{:g}\n'),
    ],
    ids=range(13),
)
def test_other_summaries(opened, text):
    table = opened(text)
    assert_array_equal(table.read(["x", "y"]).values, XY)
    assert "Passed over" in " ".join(table.notes)


@pytest.mark.parametrize("labels", [["Summe"], ["Moyenne", "Écart type"]], ids=str)
def test_subtotals(opened, labels):
    parts = zip("ABC", np.split(XY, 3), strict=True)
    text = "".join(
        lines(rows, name + ",{x:g},{y:g}") + summary(labels, rows) for name, rows in parts
    )
    total = summary(["Summe"]).replace("Summe", "Gesamt")
    assert_array_equal(opened("p,x,y\n" + text + total).read().values, XY)


@pytest.mark.parametrize(
    "text",
    [
        "p,x,y\n" + NAMED + summary(["Summe"], XY[:9]),
        "p,x,y\n" + NAMED + summary(["Moyenne"], XY[:9]),
        "x,y\n" + BODY + summary(["Summe"], XY[:9], "{1:g},{2:g}\n"),
    ],
    ids=range(3),
)
def test_a_summary_that_is_out_of_date_is_named(opened, text):
    table = opened(text)
    assert len(table.read().values) == 13
    assert "Row 14, the last, stands out" in table.notes[-1]


def test_a_narrower_table_below_the_data_is_refused(opened):
    text = "t,x,y\n" + lines(form="{n},{x:g},{y:g}") + "\nResults\nk,v\n1,2\n3,4\n5,6\n"
    with pytest.raises(InputError, match="row 16 names the columns anew"):
        opened(text).read(["t", "x"])
    assert opened(text, header=16).read(["k", "v"]).values.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_a_summary_in_a_sheet(tmp_path):
    frame = pd.DataFrame(XY, [f"P{n}" for n in range(12)], ["x", "y"])
    pd.concat([frame, frame.agg(["mean", "std", "sem"])]).to_excel(tmp_path / "a.xlsx")
    assert_array_equal(open_table(tmp_path / "a.xlsx").read().values, XY)


LONG = np.random.default_rng(1).normal([3000, 0], [500, 20], (6000, 2)).round(1)


@pytest.mark.parametrize("where", ["above", "below", "unlabelled"])
def test_a_summary_of_a_streamed_file(opened, monkeypatch, where):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 5000)
    body, rows = lines(LONG, "P{n},{x:g},{y:g}"), summary(["中央値", "Summe"], LONG)
    total = summary(["Summe"], LONG).replace("Summe", "P0")
    table = opened(
        "p,x,y\n" + {"above": rows + body, "below": body + rows}.get(where, body + total)
    )
    for _ in range(2):
        assert_array_equal(table.read().values, LONG)


def test_subtotals_far_apart_in_a_streamed_file_are_refused(opened, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 5000)
    parts = (lines(rows, "A,{x:g},{y:g}") + summary(["Summe"], rows) for rows in np.split(LONG, 2))
    table = opened("p,x,y\n" + "".join(parts))
    with pytest.raises(InputError, match="row 3002 is a subtotal"):
        table.read()
    assert_array_equal(table.read().values, LONG)


@pytest.mark.parametrize("form", ["{x:g},{y:g}", "P{n},{x:g},{y:g}", "{n},{x:g},{y:g}"])
def test_a_long_clean_file_is_not_searched(opened, monkeypatch, form):
    monkeypatch.delattr(written.SummarySearch, "found")
    assert len(opened(lines(LONG, form)).read().lines) == len(LONG)


@settings(max_examples=50)
@given(st.integers(0, 2**32), st.integers(2, 30), st.sampled_from(["", "P{n},", "{n},"]))
def test_sweeps_grids_and_steady_logs_keep_their_rows(opened, seed, size, first):
    rng = np.random.default_rng(seed)
    x = rng.choice([-10, 0, 1, 100]) + rng.choice([1, 10, 0.5]) * np.arange(size)
    grid = np.array(np.meshgrid(x[:4], x[:3])).reshape(2, -1).T
    steady = rng.normal([3000, 50], [1, 0.1], (size + 20, 2)).round(1)
    for rows in (np.column_stack([x, 2 * x]), np.vstack([grid, grid[:1]]), steady):
        table = opened("p," * bool(first) + "x,y\n" + lines(rows, first + "{x:g},{y:g}"))
        assert_array_equal(table.read(["x", "y"]).values, rows)


@pytest.mark.parametrize(
    ("end", "rows", "remark"),
    [
        ("0.5,30", 8, "left out as cut off"),
        ("0.", 8, "left out as cut off"),
        ("0.5,3008.", 9, "may be cut off"),
        ("0.5,3008.25", 9, None),
        ("0.5,30\n", 9, None),
    ],
)
def test_a_last_row_without_its_end(opened, end, rows, remark):
    table = opened("x,y\n" + "".join(f"0.{n}5,300{n}.25\n" for n in range(8)) + end)
    assert len(table.read().lines) == rows
    assert [remark in note and "Row 10" in note for note in table.notes] == [True] * bool(remark)


@pytest.mark.parametrize(
    ("text", "cause", "names", "rows"),
    [
        ((FILES / "new_order.csv").read_text(), "row 7 names the columns anew", "t,load,rpm", 5),
        ("x,y\n1,2\n3,4\ny,x\n" + BODY, "row 4", "y,x", 12),
        ("x,y\n1,2\n3,4\nx,y,z\n5,6,7\n", "row 4", "x,y,z", 1),
        ("x,y,z\n" + lines(form="{n},{x:g},{y:g}") + "x,y\n" + BODY, "row 14", "x,y", 12),
        ("# x y\n1 2\n3 4\n# x z\n" + SPACED, "row 4 names the columns anew", "x,z", 12),
        ("a,b\n" + BODY + "\nx,y\n" + BODY, "row 15", "x,y", 12),
        ("101,102\nx,y\n" + BODY, "row 2", "x,y", 12),
        ("x,y\n" + lines(form="{n},{x:g},{y:g}"), "names 2 columns", "column1,column2,column3", 12),
        ("engine speed fuel flow\n" + SPACED, "4 words", "column1,column2", 12),
        ("x~y\n" + BODY.replace(",", "~"), "no rows of numbers", "x,y", 12),
    ],
    ids=range(10),
)
def test_the_advice_of_a_refusal_works(opened, text, cause, names, rows):
    with pytest.raises(InputError, match=cause) as caught:
        opened(text).read()
    option, value = re.findall(r"(\w+)='?(\S+?)'? \(--", str(caught.value))[-1]
    table = opened(text, **{option: value})
    assert (table.names, len(table.read().lines)) == (tuple(names.split(",")), rows)


def test_joined_logs_in_other_units_are_refused(opened):
    with pytest.raises(InputError, match="row 16, column 'x': 'rpm'"):
        opened("t,x,y\n,rpm,Nm\n" + TIMED + "t,x,y\n,rpm,lbft\n" + TIMED).read()


def test_merged_titles_names_and_values(tmp_path):
    book = openpyxl.Workbook()
    rows = [
        ["Bench 4"],
        ["speed", "fuel"],
        [None, "cold", "hot"],
        [1000, 1, 2],
        [None, 3],
        [9, 4, 5],
    ]
    for row in rows:
        book.active.append(row)
    for cells in ("A1:C1", "A2:A3", "B2:C2", "A4:A5", "B5:C5", "F20:G21"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    table = open_table(tmp_path / "a.xlsx")
    assert table.names == ("speed", "cold", "hot")
    assert table.read().values.tolist() == [[1000, 1, 2], [1000, 3, 3], [9, 4, 5]]


def test_a_file_too_long_to_search_says_so(opened, monkeypatch):
    monkeypatch.setattr(written, "MOST_SEARCHED", 1000)
    table = opened("p,x,y\n" + lines(LONG, "P{n},{x:g},{y:g}") + "stop,0,0\n")
    assert len(table.read().lines) == len(LONG) + 1
    assert "too long" in " ".join(table.notes)
