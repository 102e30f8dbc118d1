"""A fit on combinations of the inputs, through the commands."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mobydic

FIT = "fit data.csv --target force --max-weights 100"


@pytest.fixture
def frame(run, rng):
    """Simulated rows in data.csv. The column e has no effect."""
    frame = pd.DataFrame(rng.uniform(-1, 1, (300, 5)).round(4), columns=list("abcde"))
    force = np.sin(2 * (frame.a - 0.8 * frame.b + 0.7 * frame.c + 0.5 * frame.d))
    frame.assign(force=force + 0.02 * rng.normal(size=300)).to_csv("data.csv", index=False)
    return frame


def test_every_command_takes_the_model(run, frame):
    assert "z0 = a - 0." in run(f"{FIT} -o model.json --report page.html")
    f = mobydic.load("model.json")
    formula = f.combinations["z0"]
    assert formula in Path("page.html").read_text()
    assert formula in run("info model.json")
    assert json.loads(run("info model.json --json"))["combinations"] == {"z0": formula}
    frame.drop(columns="e").to_csv("points.csv", index=False)
    predicted = pd.read_csv(io.StringIO(run("predict model.json points.csv")))
    assert_allclose(predicted.force_predicted, f(frame), atol=1e-12)
    for kind in ("terms", "residuals"):
        run(f"plot model.json data.csv --kind {kind} -o {kind}.png")
        assert Path(f"{kind}.png").stat().st_size
    assert json.loads(run("diff model.json model.json --json"))["changes"] == []


def test_the_switch_and_a_sheet_keep_plain_tables(run, frame):
    assert "combinations" not in run(f"{FIT} --no-combinations")
    run(f"{FIT} -o model.xlsx")
    assert type(mobydic.load("model.xlsx")) is mobydic.PWASFunction
    assert "can hold no combinations" in run.fails(f"{FIT} --combinations -o other.xlsx")
