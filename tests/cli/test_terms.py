"""Multilinear tables, products and categories, through every command."""

import json
import shutil
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mobydic
from mobydic import Bounds, Fixed, Times

FIT = (
    "fit cells.csv -t V --terms soc,make --terms 'I*(soc,T)' --grid soc=4,T=2 -o m.json "
    "--interpolation multilinear --constraint 'Bounds(0, term=1)' --fixed make=new,soc=1,I=0:4.2"
)


@pytest.fixture
def cells(run, rng):
    """Simulated cells of two makes, in cells.csv."""
    log = pd.DataFrame(rng.random((300, 3)).round(3), columns=["soc", "T", "I"])
    log["make"] = rng.choice(["new", "=old"], 300)
    log["V"] = (3.2 + log.soc - 0.1 * (log.make != "new") + log.I * 0.1 * (2 - log["T"])).round(4)
    log.to_csv("cells.csv", index=False)
    return log


def test_the_command_fits_and_predicts_as_python_does(run, cells):
    assert "I * (soc, T)" in run(f"{FIT} --report report.html")
    expected = mobydic.fit(
        cells,
        "V",
        terms=[("soc", "make"), Times("I", ("soc", "T"))],
        grid={"soc": 4, "T": 2},
        interpolation="multilinear",
        constraints=[Bounds(0, term=1), Fixed({"make": "new", "soc": 1, "I": 0}, 4.2)],
    ).function(cells)
    predicted = pd.read_csv(StringIO(run("predict m.json cells.csv")))
    assert_allclose(predicted.V_predicted, expected, atol=1e-7)
    facts = json.loads(run("info m.json --json"))
    assert (facts["interpolation"], facts["terms"][1]["factor"]) == ("multilinear", "I")
    assert facts["levels"] == {"make": {"=old": 0, "new": 1}}
    assert "4 x 2 levels" in run("info m.json")
    cells.assign(make="used").to_csv("other.csv")
    assert "unknown level 'used'" in run.fails("predict m.json other.csv")


def test_the_command_draws_and_exports(run, cells):
    run(FIT)
    for options in ("", "--kind terms", "--inputs soc --at make=new", "--inputs make,soc"):
        run(f"plot m.json cells.csv -o picture.png {options}")
    if shutil.which("gcc"):
        assert "Passed on 300 points" in run("export m.json -o code --test cells.csv")
    run("export m.json -o m.csv")
    sheet = Path("m.csv").read_text()
    assert "soc \\ make,'=old,new" in sheet
    assert "Term 2 of 2 in a sum, to be multiplied by I" in sheet
    assert "multilinear" in run.fails("export m.json -o m.vhd")


def test_a_sheet_of_a_simplicial_table_comes_with_its_bilinear_difference(run):
    mobydic.save(mobydic.PWASFunction.from_table([[0, 1]] * 2, np.diag([0, 6])), "m.json")
    run("export m.json -o m.csv")
    assert "differs from the function by up to 1.5 in y" in run.errors


def test_a_model_of_levels_alone_predicts(run, cells):
    run("fit cells.csv -t V --inputs make -o m.json")
    Path("makes.csv").write_text("make,serial\nnew,7\n=old,8\n")
    predicted = pd.read_csv(StringIO(run("predict m.json makes.csv"))).V_predicted
    assert_allclose(predicted, mobydic.load("m.json")(["new", "=old"]))
