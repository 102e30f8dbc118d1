import json
import re
import shlex
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import mobydic
from mobydic import Bounds, Concave, Convex, Fixed, Monotone
from mobydic.cli import values
from tests.cli.test_saved_models import frame_of, needs
from tests.io.test_model_file import bits

FIT = "fit data.csv --target torque"


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--grid 4,2 --order 1 --lam 1e-3", {"grid": [4, 2], "order": 1, "lam": 1e-3}),
        ("--grid 3 --grid LOAD=0,0.2,1", {"grid": [3, [0, 0.2, 1]]}),
        ("--grid 0:0.25:1,2 --outside nan", {"grid": [np.arange(5) / 4, 2], "outside": "nan"}),
        ("--grid 3 --terms speed --terms load", {"grid": 3, "terms": [0, 1]}),
        ("--grid speed=5 --max-weights 40", {"grid": {0: 5}, "max_weights": 40}),
        (
            "--grid 3 --domain load=0:2 --domain speed=-1:1",
            {"grid": 3, "domain": [[-1, 0], [1, 2]]},
        ),
        (
            "--grid speed=0,0.3,1,load=2 --domain load=0:2,speed=0:1",
            {"grid": [[0, 0.3, 1], 2], "domain": [[0, 0], [1, 2]]},
        ),
        ("--grid 3 --lam kfold --folds 3", {"grid": 3, "lam": "kfold", "folds": 3}),
        ("--grid 3 --lam upre --noise 0.02", {"grid": 3, "lam": "upre", "noise": 0.02}),
        ("--grid 3 --loss huber", {"grid": 3, "loss": "huber"}),
        ("--grid 3 --l1-ratio 1 --lam 1e-4", {"grid": 3, "l1_ratio": 1, "lam": 1e-4}),
    ],
)
def test_flags_give_the_model_of_the_python_options(run, engine, flags, options):
    expected = mobydic.fit(engine[["speed", "load"]], engine["torque"], **options)
    facts = json.loads(run(f"{FIT} {flags} -o model.json --json"))
    np.testing.assert_allclose(
        mobydic.load("model.json")(engine), expected.function(engine), 0, 1e-9
    )
    assert facts["rmse"] == pytest.approx([expected.rmse])
    assert facts == json.loads(run("info model.json --json"))


@pytest.mark.parametrize(
    ("flags", "constraints"),
    [
        ("--bounds -1e-1:.5", [Bounds(-0.1, 0.5)]),
        ("--bounds :0.2 --monotone Load", [Bounds(None, 0.2), Monotone("load")]),
        ("--monotone speed:decreasing", [Monotone("speed", False)]),
        ("--monotone speed:Decreasing,load", [Monotone("speed", False), Monotone("load")]),
        ("--constraint 'mobydic.Bounds(-inf, +0.2)'", [Bounds(-np.inf, 0.2)]),
        ("--convex speed --concave load", [Convex("speed"), Concave("load")]),
        ("--fixed load=0:0", [Fixed({"load": 0}, 0)]),
        ("--fixed speed=0.5,load=1:-1", [Fixed({"speed": 0.5, "load": 1}, -1)]),
        (
            "--constraint 'Monotone(SPEED, False, min_slope=-1, output=\"Torque\")'",
            [Monotone("speed", False, min_slope=-1, output="torque")],
        ),
        ("--constraint \"Fixed({'load': 0}, value=0)\"", [Fixed({"load": 0}, 0)]),
    ],
)
def test_flags_state_constraints(run, engine, flags, constraints):
    X, y = engine[["speed", "load"]], engine["torque"]
    expected = mobydic.fit(X, y, grid=3, constraints=constraints)
    facts = json.loads(run(f"{FIT} --grid 3 {flags} -o model.json --json"))
    np.testing.assert_allclose(mobydic.load("model.json")(X), expected.function(X), 0, 1e-8)
    assert facts["constraints"] == list(map(str, constraints))


def test_several_targets_weights_and_a_test(run, engine):
    frame = engine.assign(power=engine["torque"] * engine["speed"], w=np.arange(300) % 3)
    frame[:200].to_csv("data.csv", index=False)
    frame[200:].iloc[:, ::-1].to_csv("test.csv", index=False)
    line = "fit data.csv -t torque,power --weights W --grid 3 --test test.csv --lam test --json"
    (X, Xt), (y, yt) = (
        (frame[names][:200], frame[names][200:])
        for names in (["speed", "load"], ["torque", "power"])
    )
    expected = mobydic.fit(X, y, grid=3, weights=frame["w"][:200], test=(Xt, yt), lam="test")
    assert json.loads(run(line))["test_rmse"] == pytest.approx(expected.test_rmse)


def test_rows_with_empty_cells_are_reported(run, engine):
    engine.assign(load=engine["load"].mask(engine.index < 7)).to_csv("data.csv", index=False)
    assert re.search(r"(skipped|empty).*\b7\b|\b7\b.*(skipped|empty)", run(f"{FIT} --grid 2"))
    facts = json.loads(run(f"{FIT} --grid 2 --json"))
    assert (facts["rows"], facts["skipped_rows"]) == (293, 7)


def test_every_kind_of_file_gives_the_same_model(run, engine):
    engine.to_csv("abroad.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    engine.to_excel("data.xlsx", index=False, sheet_name="run 2")
    engine.to_parquet("data.parquet")
    savemat("data.mat", {name: column.to_numpy() for name, column in engine.items()})
    run(f"{FIT} --grid 3 -o model.json")
    told = "abroad.csv --separator ';' --decimal , --header 1 --encoding utf-16"
    for source in ("abroad.csv", told, "data.xlsx --sheet 'run 2'", "data.parquet", "data.mat"):
        run(f"fit {source} --target torque --grid 3 -o other.json")
        assert bits(mobydic.load("other.json")) == bits(mobydic.load("model.json"))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_names_and_paths_stay_text(run, engine):
    names = ["$\\frac{a$, b", "=cmd|' /C calc'!A0", '"><script>x()</script> °{{7*7}}']
    data, model = 'it\'s a "file" $(x).csv', "my 'model'.json"
    engine.set_axis(names, axis=1).to_csv(data, index=False)
    flags = ["--target", names[2], "--inputs", ",".join(names[:2]), "--grid", f"{names[1]}=2"]
    run(shlex.join(["fit", data, *flags, "--grid", "3", "-o", model, "--report", "a b.html"]))
    page = Page(Path("a b.html").read_text("utf-8"))
    assert "script" not in page.tags
    assert all(name in page.text for name in [*names, data, "training RMSE"])
    assert [source[:22] for source in page.sources] == ["data:image/png;base64,"] * 3
    columns = frame_of(run(shlex.join(["predict", model, data]))).columns
    assert list(columns[:3]) == [names[0], "'" + names[1], names[2]]


@given(st.lists(st.text("ab,", min_size=1, max_size=5), min_size=1, max_size=4, unique=True))
def test_any_one_name_can_be_typed(names):
    assert [values.names([name], values.among(names, "column"))[0] for name in names] == names


def test_a_long_list_of_names_takes_few_tries():
    names, tried = [f"x{i}" for i in range(100)], []
    resolve = values.among(names, "column", lambda name: tried.append(name) or name)
    assert values.names([",".join(names)], resolve) == names
    assert len(tried) < 5 * len(names)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o data.csv", "is an input"),
        ("--report link.csv", "is an input"),
        ("-o a.json --report a.json", "two results"),
        ("-o nowhere/model.json", "no folder"),
        ("--inputs sped", "speed, load, torque"),
        ("--inputs speed --monotone load", "Unknown input 'load'"),
        ("--grid 2,3,4", "each of speed, load"),
        ("--grid x", "needs a number"),
        ("--grid 0:0.3:1", "end on LAST"),
        ("--grid 0:1e-300:1", "end on LAST"),
        ("--grid load=2 --grid LOAD=3", "twice"),
        ("--domain sped=0:1", "Did you mean 'speed'"),
        ("--bounds 1", "colon"),
        ("--fixed 0:1", "speed=0:1.5"),
        ('--constraint \'Bounds(open("x", "w"))\'', "plain values"),
        ("--constraint 'Monotone(0, nope=1)'", "nope"),
        ("--constraint 'exec(1)'", "Unknown constraint"),
        ("--constraint '1 +'", "--constraint needs"),
        ("--constraint 'Bounds(0, label=3)'", "label"),
        ("-o 1x.m", "MATLAB"),
        ("--loss l2", "huber"),
        ("-o table.c", "come from an export"),
        ("--lam 1 --lambda 2", "only once"),
        ("--solver osqp", "only for constraints"),
        ("--grid 2,3 --grid load=4", "two entries for 'load'"),
        ("--terms speed --grid load=4", "none of the --terms"),
        ("--grid 0:1e-7:1", "1,000,000 steps"),
        ("--constraint 'Bounds(lower=0, lower=1)'", "twice"),
        ("--constraint 'Fixed({0: 0, 0: 1}, 0)'", "twice"),
        pytest.param(f"--constraint 'Bounds({'-' * 1900}x)'", "--constraint needs", id="deep"),
        pytest.param(f"--constraint 'Bounds({'-' * 9999}1)'", "2,000 characters", id="long"),
    ],
)
def test_bad_input_gets_one_line_before_any_fit(run, engine, monkeypatch, flags, message):
    monkeypatch.setattr("mobydic.cli.fitting.fit", lambda *_, **__: pytest.fail("It fitted"))
    Path("link.csv").symlink_to("data.csv")
    assert message in run.fails(f"{FIT} {flags}")


def test_a_fit_that_cannot_be_made_gets_one_line(run, engine):
    assert "has: speed, load, torque" in run.fails("fit data.csv")
    assert "limit" in run.fails(f"{FIT} --grid 100000")
    assert "too large" in run.fails(f"{FIT} --grid 2 --bounds 1e300:")
    assert "closer than" in run.fails(f"{FIT} --grid 2 --grid load=0,1e-300,1")
    assert "Fixed" in run.fails(f"{FIT} --grid 2 --bounds 0:1 --fixed load=0:2 -o model.json")


@needs("gcc")
@needs("ghdl")
def test_the_documented_commands_run(run, engine, log):
    page = (Path(__file__).parents[2] / "docs/reference/command-line.md").read_text("utf-8")
    shutil.copy("log.csv", "check.csv")
    lines = re.findall(r"^mobydic (.*)", page.replace("\\\n", ""), re.MULTILINE)
    assert len(lines) > 10
    for line in lines:
        run(line.split(" > ")[0])


def test_groups_and_remarks_reach_the_summary(run, engine):
    engine["day"] = np.array(list("abcdef")).repeat(50)
    engine.loc[17, "torque"] = -999
    engine.to_csv("data.csv", index=False)
    assert "6 groups" in run(f"{FIT} --grid 3 --groups day -o model.json")
    assert "-999" in run.errors
    expected = mobydic.fit(engine, "torque", grid=3, groups="day").function
    np.testing.assert_allclose(mobydic.load("model.json")(engine), expected(engine), 0, 1e-9)
