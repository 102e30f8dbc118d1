"""The commands of a calibration: ties, a base to start from, and inverses."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import mobydic


def test_ties_and_partial_shapes_have_flags(run, engine):
    run(
        "fit data.csv -t torque --grid 6 --periodic speed=0:1 --odd LOAD -o m.json "
        "--constraint \"Monotone('speed', between=(0.5, None))\""
    )
    (_, load), table = mobydic.load("m.json").to_table()
    assert load[0] == -load[-1]
    assert_allclose(table, -table[:, ::-1], atol=1e-9)
    assert_allclose(table[0], table[-1], atol=1e-9)
    assert np.diff(table[3:], axis=0).min() >= -1e-9
    assert np.abs(table).max() > 0.3
    assert "two ends" in run.fails("fit data.csv -t torque --periodic speed=1")


def saved_base():
    knots = np.linspace(0, 2, 9), np.linspace(0, 1, 5)
    table = np.round(np.outer(np.sin(4 * knots[0]), knots[1]) / 0.05) * 0.05 + 0.3
    names = {"input_names": ("speed", "load"), "output_names": "torque"}
    mobydic.save(mobydic.PWASFunction.from_table(knots, table, **names), "old.json")
    return table


def test_a_base_names_the_columns_and_its_changes_are_listed(run, engine):
    old = saved_base()
    engine[["torque", "load", "speed"]].to_csv("data.csv", index=False)
    line = "fit data.csv --base old.json --max-change 0.2 --step 0.05"
    printed = run(f"{line} -o new.json --changes moved.csv --report fit.html")
    change = mobydic.load("new.json").to_table()[1] - old
    assert_allclose(change[:5], -0.2, atol=0.051)
    assert not change[6:].any()
    listed = pd.read_csv("moved.csv")
    assert_allclose(listed["change"], change.T[change.T != 0])
    assert f"{len(listed)} of 45 entries changed, by at most 0.2" in printed
    assert "The changes of torque" in Path("fit.html").read_text()
    assert len(json.loads(run(f"{line} --json"))["changes"]) == len(listed)
    assert "is an input" in run.fails(f"{line} -o old.json")
    assert "needs --base" in run.fails("fit data.csv -t torque --changes moved.csv")


def test_invert_saves_the_table_and_names_a_place_without_one(run):
    saved_base()
    assert "no inverse where speed is" in run.fails("invert old.json --input load")
    part = "invert old.json --input load --domain speed=0.25:0.5"
    stated = json.loads(run(f"{part} --max-error 0.01 -o inverse.json --json"))
    f, g = mobydic.load("old.json"), mobydic.load("inverse.json")
    assert stated["inputs"] == ["speed", "torque"]
    assert abs(g([0.3, f([0.3, 0.6])]) - 0.6) <= stated["max_error"][0] <= 0.01
    assert "2 x 3 intervals" in run(f"{part} --grid 2 --grid torque=0.3,0.5,0.9,1.3")


def test_measurements_become_the_smallest_integer_code(run):
    code = np.arange(100, 1001, 10)
    pd.DataFrame({"code": code, "level": np.sqrt(code)}).to_csv("bath.csv", index=False)
    run("fit bath.csv --target level --grid 90 --lam 0 -o smooth.json")
    target = "--dtype uint16 --input-scaling 1:0 --output-scaling 0.01:0"
    text = run(
        f"approximate smooth.json --max-error 0.1 --domain code=200:1000 {target} -o small.json"
    )
    assert "level: RMS error" in text
    assert "dtype uint16" in run("info small.json")
    facts = json.loads(run("export small.json -o code --json"))
    assert facts["dtype"] == "uint16_t"
    assert f"{facts['bytes']} bytes" in text
    codes = np.arange(200, 1001)
    results = mobydic.export_c(mobydic.load("small.json"), "code").model(codes)
    assert abs(0.01 * results.ravel() - np.sqrt(codes)).max() < 0.105
