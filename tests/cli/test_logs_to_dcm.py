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
