"""From logs to a calibration file and back, with the command alone. The engine is simulated."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator

import mobydic
from tests.export.support import needs
from tests.io.test_dcm import MADE_UP, read_by_dcmreader
from tests.tables.test_logs import sparse, write_mdf

SPEEDS, LOADS = np.linspace(1000, 6000, 11), np.linspace(10, 100, 10)
OLD = np.round(10 + SPEEDS[:, None] / 250 - LOADS / 8, 2)
TRUE = OLD + 3 * np.exp(-(((SPEEDS[:, None] - 2000) / 700) ** 2) - ((LOADS - 40) / 20) ** 2)


def calibration():
    lines = [
        "KENNFELD KFZW 11 10",
        '  LANGNAME "Zündwinkel"',
        "  ST/X " + " ".join(map(str, SPEEDS)),
    ]
    for load, row in zip(LOADS, OLD.T, strict=True):
        lines += [f"  ST/Y {load}", "  WERT " + " ".join(f"{value:.2f}" for value in row)]
    text = "\n".join([MADE_UP, *lines, "END", "", "FESTWERT LAST", "  WERT 1", "END", ""])
    return text.replace("\n", "\r\n").encode("cp1252")


def drive(rng):
    """Spark at 50 Hz, speed at 20 Hz, load at 10 Hz and the gear at 2 Hz, for a minute.

    In neutral the spark is not the map's. The speed drops out for 6 s, and the load's sensor
    sometimes reports 250.
    """
    phases = rng.uniform(0, 6, 2)

    def state(t):
        return 2000 + 1000 * np.sin(0.37 * t + phases[0]), 40 + 30 * np.sin(0.93 * t + phases[1])

    fast, middle, slow, rare = (
        np.arange(k / 1000, 60, step) for k, step in [(1, 0.02), (7, 0.05), (13, 0.1), (0, 0.5)]
    )
    middle = middle[(middle < 20) | (middle > 26)]
    spark = RegularGridInterpolator((SPEEDS, LOADS), TRUE)(np.column_stack(state(fast)))
    spark = np.where(fast // 5 % 4 == 2, -5, spark) + rng.normal(0, 0.3, len(fast))
    return {
        "spark": (fast, spark),
        "speed": (middle, state(middle)[0]),
        "load": (slow, np.where(rng.random(len(slow)) < 0.02, 250, state(slow)[1])),
        "gear": (rare, np.array(["first", "second", "N", "third"])[(rare // 5 % 4).astype(int)]),
    }


@pytest.fixture
def logs(run, rng):
    Path("engine.dcm").write_bytes(calibration())
    sparse(**drive(rng)).to_csv("monday.csv", index=False)
    other = sparse(**drive(rng))[["gear", "t", "load", "speed", "spark"]]
    other.rename(columns={"t": "Zeit", "speed": "Speed [rpm]"}).to_csv(
        "tuesday.csv", sep=";", decimal=",", index=False
    )
    write_mdf("wednesday.mf4", drive(rng))
    return {path: path.read_bytes() for path in Path().iterdir()}


@needs("gcc")
def test_three_logs_and_a_dcm_file_give_a_dcm_file_a_report_and_c(run, logs):
    run(
        "fit '*day.csv' wednesday.mf4 -t spark --inputs speed,load --missing load=250 "
        "--where \"gear != 'N'\" --base engine.dcm --name KFZW -o new.dcm --report fit.html"
    )
    said = run.errors
    assert all(words in said for words in ("Interpolated 'speed'", "Held 'gear'", "3 files is a"))
    assert {path: path.read_bytes() for path in logs} == logs

    before, after = (
        Path(name).read_bytes().split(b"KENNFELD KFZW") for name in ("engine.dcm", "new.dcm")
    )
    assert (after[0], after[1].partition(b"END")[2]) == (before[0], before[1].partition(b"END")[2])
    Path("plain.dcm").write_text(
        "KONSERVIERUNG_FORMAT 2.0\nKENNFELD KFZW" + after[1].decode("cp1252"), "utf-8"
    )
    entries = read_by_dcmreader("plain.dcm")["KFZW"][1]
    new = np.array([[entries[speed, load] for load in LOADS] for speed in SPEEDS])
    assert_allclose(new[:5, :7], TRUE[:5, :7], atol=0.25)  # where the engine ran
    assert (new[7:] == OLD[7:]).all()

    page = Path("fit.html").read_text("utf-8")
    assert all(words in page for words in ("The changes of spark", "coverage", "wednesday.mf4"))
    assert "shifted" not in page
    exported = json.loads(run("export new.dcm --name KFZW -o code --verify --json"))
    assert exported["verification"]
    assert Path("code/KFZW.c").exists()
    compared = json.loads(run("diff engine.dcm new.dcm --json"))
    assert list(compared["tables"]) == ["KFZW"]
    assert len(compared["tables"]["KFZW"]["changes"]) == (new != OLD).sum()


def test_a_text_gear_is_an_input_and_shifted_samples_are_labelled(run, logs):
    run(
        "fit monday.csv wednesday.mf4 -t spark --inputs speed,load,gear "
        "--missing 250 --grid 3 --lam 1e-6 -o m.json --report fit.html"
    )
    assert list(mobydic.load("m.json").levels["gear"]) == ["N", "first", "second", "third"]
    assert "shifted onto the slice" in Path("fit.html").read_text("utf-8")
    for log in ("monday.csv", "wednesday.mf4"):
        run(f"predict m.json {log} --missing 250 -o out.csv")
        rows = pd.read_csv("out.csv")
        assert rows.spark_predicted[rows.gear == "N"].median() == pytest.approx(-5, abs=0.3)
        assert rows.spark_predicted.notna().mean() > 0.8
    assert "speed" in run("columns wednesday.mf4")
    assert "--where" in run.fails("fit monday.csv -t spark --inputs speed,gear -o a.dcm")


def test_the_base_may_be_the_output_and_nothing_else_may(run, logs):
    line = "fit monday.csv -t spark --inputs speed,load --missing 250 --base engine.dcm"
    assert "--name" in run.fails(f"{line} -o engine.dcm")
    assert "is an input" in run.fails(f"{line} --name KFZW --report engine.dcm")
    assert "is an input" in run.fails("fit '*.csv' -t spark -o monday.csv")
    run(f"{line} --name KFZW --max-change 1 --where 'spark > 0' -o engine.dcm")
    change = mobydic.load("engine.dcm", name="KFZW").to_table()[1] - OLD
    assert np.abs(change).max() == pytest.approx(1)


def test_a_new_dcm_entry_is_multilinear_and_converts_to_a_sheet(run, engine):
    run("fit data.csv -t torque -o t.dcm --name KFMI")
    run("export t.dcm -o t.xlsx")
    run("export t.xlsx -o t.dcm --name SHARED --kind group")
    assert read_by_dcmreader("t.dcm")["SHARED"] == ("group", read_by_dcmreader("t.dcm")["KFMI"][1])
    assert "multilinear" in run("info t.dcm --name KFMI")
    assert "none of" in run("diff t.xlsx t.dcm --name SHARED")
    assert "none of" in run("diff t.dcm t.dcm --name KFMI --new-name SHARED")
    assert len(run("predict t.dcm data.csv --name KFMI").splitlines()) == 301


def test_diff_lists_the_changed_entries(run):
    Path("old.csv").write_text("rpm \\ load;20;40\n1.000;1;2\n2.000;3;4\n")
    Path("new.csv").write_text("load \\ rpm;1.000;2.000\n20;1;3\n40;2;7\n")
    assert "--decimal" in run.fails("diff old.csv new.csv")
    printed = run("diff old.csv new.csv --decimal , --changes d.csv --report d.html")
    assert printed.split()[-5:] == ["2000", "40", "4", "7", "+3"]
    assert pd.read_csv("d.csv").to_numpy().tolist() == [[2000, 40, 4, 7, 3]]
    assert "1 of 4 entries changed" in Path("d.html").read_text()

    f = mobydic.PWASFunction.from_table([0, 4], [0, 8])
    mobydic.save(f, "a.json")
    mobydic.save(mobydic.PWASFunction.from_table([0, 1, 4], [0, 3, 8]), "b.json")
    assert run("diff a.json b.json").split()[-4:] == ["1", "2", "3", "+1"]
    assert "breakpoints differ" in run.errors
    mobydic.save(replace(f, weights=np.eye(2)), "c.json")
    assert "1 and 2 outputs" in run.fails("diff a.json c.json")


FIXED = """KONSERVIERUNG_FORMAT 2.0
FESTKENNFELD KF 3 2
  EINHEIT_X "1/min"
  EINHEIT_Y "°C"
  ST/X 1000 2000 4000
  ST/Y 20
  WERT 1 2 3
  ST/Y 80
  WERT 4 5 6
END
"""
SHEET = "KF [ms]\n,,n [1/min]\n,,1000,2000,4000\nT [°C],20,1,2,3\n,80,4,5,7.5\n"


def test_diff_labels_the_axes_of_a_dcm_and_turns_a_sheet_to_match(run):
    Path("old.dcm").write_text(FIXED, "cp1252")
    Path("new.dcm").write_text(FIXED.replace("5 6", "5 7.5"), "cp1252")
    Path("new.csv").write_text(SHEET, "utf-8")
    assert mobydic.load("new.csv").output_names == ("KF [ms]",)
    for files, header in {
        "old.dcm new.dcm": "X [1/min] Y [°C]",
        "old.dcm new.csv": "n [1/min] T [°C]",
    }.items():
        assert " ".join(run(f"diff {files}").split()) == (
            f"1 of 6 entries changed, by at most 1.5 {header} old new change 4000 80 6 7.5 +1.5"
        )
    assert "swapped" in run.errors


def test_a_fit_keeps_the_breakpoints_of_a_fixed_entry(run, rng, monkeypatch):
    Path("ecu.dcm").write_text(FIXED, "cp1252")
    n, T = rng.uniform(1200, 3800, 50), rng.uniform(30, 70, 50)
    pd.DataFrame({"n": n, "T": T, "y": n / 1000 + T}).to_csv("log.csv", index=False)
    command = "fit log.csv --target y --name KF -o ecu.dcm"
    run(command)
    assert "breakpoints of KF" in run.errors
    _, table = mobydic.load("ecu.dcm").to_table()
    assert_allclose(table, [[21, 81], [22, 82], [24, 84]], atol=1e-6)
    monkeypatch.setattr("mobydic.cli.fitting.fit", lambda *_, **__: pytest.fail("It fitted"))
    for flags in ("--grid 5", "--grid n=1000,3000,4000"):
        assert "fixed in the ECU" in run.fails(f"{command} {flags}")
    assert "has 2 inputs" in run.fails(f"{command} --inputs n")


def test_the_remarks_say_which_rows_they_are_about(run):
    head = "Bench 4\nx;y\nbar;Nm\n"
    Path("a.csv").write_text(head + "1;2\n2;4\n3;6\n4;8\n")
    Path("b.csv").write_text(head + "1;2\n2;\n3;6\n")
    assert "1 to 4 bar" in run("columns a.csv")
    run("fit a.csv --target y --grid 1 --test b.csv")
    assert run.errors.count("Bench 4") == 1
    assert "Test rows: Left out 1 of 3" in run.errors
