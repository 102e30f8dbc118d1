import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mobydic
from mobydic.cli import main
from mobydic.cli.commands import mobydic as commands
from tests.io.damage import KINDS, VERSIONS
from tests.io.test_model_file import bits

COMMAND = [sys.executable, "-m", "mobydic"]


def needs(tool):
    return pytest.mark.skipif(not (shutil.which(tool) or os.environ.get("CI")), reason=f"no {tool}")


@pytest.fixture
def f(engine):
    function = mobydic.fit(engine[["speed", "load"]], engine["torque"], grid=3, lam=1e-6).function
    mobydic.save(function, "model.json")
    return function


def frame_of(text):
    return pd.read_csv(io.StringIO(text), dtype=str).map(float)


def test_predict_keeps_the_rows_and_adds_every_bit(run, engine, f):
    found = frame_of(run("predict model.json data.csv"))
    pd.testing.assert_frame_equal(found, engine.assign(torque_predicted=f(engine)))
    assert run("predict model.json data.csv -o out.csv") == ""
    pd.testing.assert_frame_equal(frame_of(Path("out.csv").read_text()), found)
    assert list(frame_of(run("predict model.json out.csv")))[-1] == "torque_predicted1"


def test_predict_matches_names_and_gives_a_row_for_every_row(run, f):
    text = 'note;LOAD;Speed\n"a, ""b""";0,5;0,25\n=1+1;;0,5\n-;0,5;-7,5\n'
    Path("new.csv").write_text(text)
    assert list(csv.reader(io.StringIO(run("predict model.json new.csv")))) == [
        ["note", "LOAD", "Speed", "torque_predicted"],
        ['a, "b"', "0.5", "0.25", str(f([0.25, 0.5]))],
        ["'=1+1", "", "0.5", ""],
        ["'-", "0.5", "-7.5", str(f([-7.5, 0.5]))],
    ]
    assert "1 row with an empty input" in run.errors
    assert "1 row outside the domain" in run.errors
    mobydic.save(replace(f, outside="raise"), "strict.json")
    assert "speed is -7.5 in row 4" in run.fails("predict strict.json new.csv")


def test_predict_goes_by_position_only_where_the_model_has_no_names(run, engine, f):
    engine[["speed", "load"]].set_axis(["a", "b"], axis=1).to_csv("new.csv", index=False)
    assert "--inputs" in run.fails("predict model.json new.csv")
    mobydic.save(replace(f, input_names=None), "nameless.json")
    for line in ("model.json new.csv --inputs a,b", "nameless.json new.csv"):
        np.testing.assert_array_equal(frame_of(run(f"predict {line}")).iloc[:, -1], f(engine))
    assert "Read a, b as x0, x1" in run.errors
    assert "--inputs" in run.fails("predict nameless.json data.csv")
    assert "--inputs" not in run.fails("export model.json -o code --test new.csv")


def test_predict_needs_no_column_that_the_model_leaves_out(run, engine):
    result = mobydic.fit(engine[["speed", "load"]], engine["torque"], grid=3, terms=["load"])
    mobydic.save(result, "model.json")
    engine[["load"]].to_csv("new.csv", index=False)
    found = frame_of(run("predict model.json new.csv"))
    np.testing.assert_array_equal(found.iloc[:, -1], result.function(engine))


def test_inputs_that_are_not_read_take_no_memory(run, engine, f):
    basis = mobydic.Basis([(f.basis.terms[0].grid, (9999, 0))])
    mobydic.save(mobydic.PWASFunction(basis, f.weights), "wide.json")
    pd.concat([engine] * 10).set_axis(["x9999", "x0", "y"], axis=1).to_csv("new.csv", index=False)
    run("predict model.json data.csv")  # so that what is measured loads and compiles nothing
    tracemalloc.start()
    found = frame_of(run("predict wide.json new.csv"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(found["y_predicted"][:300], f(engine))
    assert peak < 2e7


def test_predict_runs_a_sensor_across_blocks(run, rng, monkeypatch):
    monkeypatch.setattr("mobydic.tables.chunks.CHUNK_BYTES", 2000)
    shutil.copy(VERSIONS / "1-sensor.json", "sensor.json")
    u = rng.uniform(-1, 1, 1000)
    pd.DataFrame({"u": u}).to_csv("log.csv", index=False)
    found = frame_of(run("predict sensor.json log.csv --z0 -0.5"))
    np.testing.assert_array_equal(
        found["z_predicted"], mobydic.load("sensor.json").simulate(u, None, -0.5)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_info_describes_every_kind(run, kind):
    shutil.copy(VERSIONS / f"1-{kind}.json", "model.json")
    model = mobydic.load("model.json")
    facts = json.loads(run("info model.json --json"), parse_constant=pytest.fail)
    assert (facts["kind"], facts["weights"]) == (kind, model.size)
    assert all(name in run("info model.json") for name in facts["inputs"])


def test_info_shows_how_a_fit_was_made(run):
    shutil.copy(VERSIONS / "1-function.json", "model.json")
    lines = {" ".join(line.split()) for line in run("info model.json").splitlines()}
    assert lines >= {"rows 200", "lambda 0.001, 0.002", "training RMSE 0.1, 0.2"}
    assert "constraints Monotone('speed', True), Bounds(-5.0, None)" in lines


def test_columns_lists_ranges_and_gaps(run):
    Path("data.csv").write_text("a,b,note\n1,2,x\n3,,y\n-1,5,z\n")
    assert json.loads(run("columns data.csv --json")) == {
        "rows": 3,
        "columns": [
            {"name": "a", "min": -1, "max": 3, "empty": 0},
            {"name": "b", "min": 2, "max": 5, "empty": 1},
            {"name": "note"},
        ],
    }


@needs("gcc")
def test_export_writes_what_python_does_and_checks_it(run, f):
    flags = "--name torque --dtype int16 --input-units rpm,% --input-codes -100:100"
    facts = json.loads(run(f"export model.json -o code {flags} --test data.csv --json"))
    options = {"input_units": ["rpm", "%"], "input_codes": (-100, 100)}
    files = mobydic.export_c(f, "python", "torque", "int16", **options).files
    assert [Path(path).read_text() for path in facts["files"]] == [p.read_text() for p in files]
    assert facts["verification"]["points"] == 300
    shutil.copy(VERSIONS / "1-sensor.json", "sensor.json")
    assert "Passed on 10,000" in run("export sensor.json -o code --verify")


@needs("gcc")
def test_rows_that_a_check_or_a_plot_leaves_out_are_counted(run, engine, f):
    engine.assign(load=engine["load"].mask(engine.index < 7)).to_csv("data.csv", index=False)
    for line in ("export model.json -o code --test data.csv", "plot model.json data.csv -o a.svg"):
        run(line)
        assert "Left out 7 of 300 rows" in run.errors


def test_export_takes_codes_for_each_input(run, f):
    run("export model.json -o a.b -f c --dtype uint16 --input-codes 0:4095,100:1023")
    files = mobydic.export_c(
        f, "python", dtype="uint16", input_codes=([0, 100], [4095, 1023])
    ).files
    assert Path("a.b/table.h").read_text() == files[0].read_text()


def test_export_takes_scalings_and_a_value_for_reset(run, f):
    flags = "--input-scaling 0.001:0,0.002:-1 --output-scaling 0.01:0 --default-output 2"
    run(f"export model.json -o hdl -f vhdl --bits 24 {flags}")
    scalings = {"input_scaling": [(0.001, 0), (0.002, -1)], "output_scaling": (0.01, 0)}
    written = mobydic.export_vhdl(f, "python", bits=24, default_output=2, **scalings).files[0]
    assert Path("hdl", written.name).read_text() == written.read_text()


def test_export_states_the_whole_error_of_a_saved_approximation(run):
    result = mobydic.approximate(lambda x: x[:, 0] ** 2, [[0], [1]], 2)
    mobydic.save(result, "square.json")
    facts = json.loads(run("export square.json -o code --json"))
    assert facts["worst_error"] == pytest.approx([result.max_error], rel=1e-4)


@pytest.mark.parametrize(
    ("command", "function", "without"),
    [
        ("fit", mobydic.fit, {"X", "y", "repeats", "constraints"}),
        ("identify", mobydic.identify, {"constraints"}),
        ("export", mobydic.export_c, {"f", "folder"}),
        ("export", mobydic.export_vhdl, {"f", "folder"}),
        ("export", mobydic.export_matlab, {"f", "folder"}),
    ],
)
def test_each_python_option_has_a_flag_of_its_name(command, function, without):
    flags = {name for flag in commands.commands[command].params for name in flag.opts}
    options = signature(function).parameters
    assert {name for name in options if f"--{name.replace('_', '-')}" not in flags} == without


@needs("ghdl")
def test_export_checks_vhdl(run, f):
    assert "Passed on 300" in run("export model.json -f vhdl -o hdl --bits 8 --test data.csv")


def test_a_fit_within_bytes_exports_as_weights_to_rewrite(run, f):
    run("fit data.csv --target torque --max-bytes 200 -o small.json")
    said = run("export small.json -o code --storage ram --section .cal --json")
    assert 0 < json.loads(said)["bytes"] <= 200
    assert 'section(".cal")' in Path("code/table.c").read_text()


def test_export_goes_by_the_suffix(run, f):
    for name in ("t.mat", "t.csv", "t.xlsx", "lookup.m", "lookup.c", "lookup.vhd"):
        run(f"export model.json -o {name}")
        assert Path(name).stat().st_size > 100
    run("export t.mat -o back.json")
    assert bits(mobydic.load("back.json")) == bits(f)


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        ("", "torque"),
        ("data.csv --inputs LOAD --at speed=0.25", "at speed = 0.25"),
        ("data.csv --kind residuals", "residual of torque"),
        ("data.csv --kind partition", "3 x 3 intervals"),
        ("data.csv --term 0", "3 x 3 intervals"),
        ("--inputs load,speed", "load"),
    ],
)
def test_plot_draws_what_is_asked(run, f, flags, label):
    run(f"plot model.json {flags} -o picture.svg")
    assert f"<!-- {label} -->" in Path("picture.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("frobnicate", "No such command"),
        ("info missing.json", "missing.json"),
        ("info data.csv", "not a model"),
        ("info model.json --jsno", "--json"),
        ("predict model.json data.csv -o data.csv", "is an input"),
        ("predict model.json data.csv -o out.xlsx", "writes CSV"),
        ("predict model.json data.csv -o out.csv.gz", "writes CSV"),
        ("predict model.json data.csv --z0 1", "--z0"),
        ("predict model.json data.csv --inputs speed", "each of speed, load"),
        ("export model.json -o ./model.json", "is an input"),
        ("export model.json -o code --bits 8", "--bits does not apply"),
        ("export model.json -o t.csv --name x", "--name does not apply"),
        ("export model.json -o t.csv -f c", "be a folder"),
        ("export model.json -o t -f xlsx", "end in .xlsx"),
        ("export model.json -o t.m --verify", "C and VHDL only"),
        ("export model.json -o code --name 'a;b'", "name"),
        ("export model.json -o table.xls", "end in one of"),
        ("export model.json -o table.a2l", "end in one of"),
        ("export model.json -o lookup.M", "cannot end in .M"),
        ("export model.json -o code --dtype int16 --input-codes 0:", "both ends"),
        (
            "export model.json -o code -f vhdl --signed --unsigned",
            "--signed may be given only once",
        ),
        ("export model.json -o code --test data.csv --test data.csv", "only once"),
        ("columns data.csv --encoding \udcff", "Unknown encoding"),
        ("plot model.json -o p.png --inputs load --at load=1", "cannot hold 'load'"),
        ("plot model.json", "--output"),
        ("plot model.json -o p.doc", "png"),
        ("plot model.json -o p.png --kind residuals", "data file"),
        ("plot model.json -o p.png --kind slices --term 0", "--term"),
        ("plot model.json -o p.png --sheet 1", "--sheet"),
    ],
)
def test_bad_input_gets_one_line(run, f, line, message):
    assert message in run.fails(line)


def test_matlab_path_prints_the_folder(run):
    assert Path(run("matlab-path").strip(), "ridgeRegression.m").is_file()


def test_help_loads_no_large_library():
    code = "import sys; from mobydic.cli import main; main(['fit', '-h']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "--target" in words
    assert not {"numpy", "numba", "pyarrow", "matplotlib"} & set(words)


def test_an_interruption_is_not_a_traceback(run, f, monkeypatch, capsys):
    def interrupt(*_):
        signal.default_int_handler(signal.SIGINT, None)  # a background job ignores the signal

    monkeypatch.setattr("mobydic.cli.describing.take_model", interrupt)
    assert main(["info", "model.json"]) == 130
    assert capsys.readouterr().err.strip() == "mobydic: error: interrupted"


def test_a_closed_pipe_is_quiet(engine, f):
    pd.concat([engine] * 100).to_csv("long.csv", index=False)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "predict", "model.json", "long.csv"], **pipes) as process:
        assert process.stdout.readline() == b"speed,load,torque,torque_predicted\n"
        process.stdout.close()
        assert process.stderr.read() == b""
