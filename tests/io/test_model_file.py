import hashlib
import json
import struct
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mobydic
from mobydic import Basis, Grid, InputError, PWASFunction, TooLargeError, load, matlab, save
from mobydic.control.mpc import MPC, Limit, LinearSystem, approximate_mpc
from mobydic.io import read
from tests.io.damage import KINDS, VERSIONS, places
from tests.mpc.problems import buck_converter, double_integrator
from tests.sensors.plants import lagged, random_sensor, steps


def through_a_file(model, folder):
    return load(save(model, folder / "model.json"))


def bits(function):
    terms = [(at, [axis.tobytes() for axis in grid.knots]) for grid, at in function.basis.terms]
    names = function.input_names, function.output_names
    weights = function.weights.shape, function.weights.tobytes()
    return function.inputs, terms, weights, function.outside, names


def exported(model, folder):
    reports = [
        mobydic.export_c(model, folder / "double", dtype="double"),
        mobydic.export_c(model, folder / "fixed", dtype="int16"),
        mobydic.export_vhdl(model, folder / "vhdl"),
    ]
    return [path.read_bytes() for report in reports for path in report.files]


def edited(kind, folder, change):
    content = json.loads((VERSIONS / f"1-{kind}.json").read_text())
    del content["checksum"]
    change(content)
    (folder / "edited.json").write_text(json.dumps(content))
    return folder / "edited.json"


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=16, max_size=16),
    st.none() | st.tuples(*[st.text(st.characters())] * 4),
    st.sampled_from(["clamp", "extend", "nan", "raise"]),
    st.sampled_from([(8,), (8, 1), (8, 2)]),
)
def test_a_function_keeps_every_bit(tmp_path_factory, values, names, outside, shape):
    knots = [-0.0, 0.1, 1 / 3]
    basis = Basis([(Grid([knots, [1e-300, 1e300]]), (2, 0)), (Grid([knots[::2]]), (2,))], 4)
    weights = np.reshape([-0.0, 5e-324, *values][: np.prod(shape)], shape)
    function = PWASFunction(basis, weights, outside=outside, input_names=names)
    assert bits(through_a_file(function, tmp_path_factory.mktemp("f"))) == bits(function)


@pytest.mark.parametrize(("counts", "limit"), [((1, 1, 1), 0.8), ((0, 2, 2), np.inf)])
def test_a_sensor_runs_and_exports_as_before(tmp_path, rng, counts, limit):
    sensor = random_sensor(3, *counts, limit=limit)
    again = through_a_file(sensor, tmp_path)
    u, y = (rng.uniform(-1, 1, (200, n)) if n else None for n in counts[:2])
    assert again.simulate(u, y).tobytes() == sensor.simulate(u, y).tobytes()
    assert exported(again, tmp_path / "a") == exported(sensor, tmp_path / "b")


def test_a_sensor_keeps_its_history(tmp_path, rng):
    u = steps(rng, 400)
    z = lagged(u) + 0.01 * rng.normal(size=400)
    z[200] = 50
    sensor = mobydic.identify(u, None, z, structure="linear", windows=1)
    again = through_a_file(sensor, tmp_path)
    assert again.identification.glitches == ((0, 200),)
    np.testing.assert_equal(tuple(again.identification), tuple(sensor.identification))
    assert (str(again), again.taps, again.signals) == (str(sensor), sensor.taps, sensor.signals)


def disturbed():
    system = LinearSystem([[0.9]], [[0.5]], [[2.0]], Fx=[[0.1]], Gy=[[0.2]], dt=0.1)
    limits = [Limit("u", -1, 1), Limit("y", upper=3, soft=True), Limit("x", -2, 2, steps=0)]
    options = {"P": 3, "K": -0.2, "offset": 0.1, "reference": 0.5, "input_reference": 0.1}
    return MPC(system, 4, 1, 0.5, limits=[*limits, Limit("d", -1, 1)], control_horizon=2, **options)


@pytest.mark.exhaustive(sample=3)
@pytest.mark.parametrize("problem", [double_integrator, buck_converter, disturbed])
def test_a_controller_keeps_its_table_its_law_and_its_errors(tmp_path, rng, monkeypatch, problem):
    table = approximate_mpc(problem(), 2)
    again = through_a_file(table, tmp_path)
    monkeypatch.setattr("mobydic.control.mpc.runs.Loop.run", lambda *_: pytest.fail("It ran"))
    assert str(again) == str(table)
    X = rng.uniform(*table.function.domain, (200, table.function.inputs))
    assert bits(again.function.table) == bits(table.function.table)
    np.testing.assert_array_equal(again(X), table(X))
    np.testing.assert_array_equal(again.mpc(X), table.mpc(X))
    for name in ("rmse", "max_error", "worst_point", "violation", "equilibrium_error"):
        np.testing.assert_array_equal(getattr(again, name), getattr(table, name))
    assert exported(again, tmp_path / "a") == exported(table, tmp_path / "b")


def test_a_fit_leaves_a_record(tmp_path, rng):
    X = pd.DataFrame(rng.random((200, 2)), columns=["speed", "T [°C]"])
    y = pd.Series(np.sin(4 * X["speed"]), name="torque")
    fit = mobydic.fit(X, y, grid=3, constraints=mobydic.Monotone("speed"), test=(X[:9], y[:9]))
    function, record = read(save(fit, tmp_path / "fit.json"))
    assert bits(function) == bits(fit.function)
    assert (record["rows"], record["active"]) == (200, ["Monotone('speed', True)"])
    for name in ("lam", "dof", "rmse", "cv_rmse", "test_rmse", "noise"):
        assert record[name] == [getattr(fit, name)]
    copy = save(read(tmp_path / "fit.json"), tmp_path / "copy.json")
    assert copy.read_bytes() == (tmp_path / "fit.json").read_bytes()


def test_the_record_tells_what_was_minimised(tmp_path, rng):
    X, y = rng.random((100, 2)), rng.random((100, 2))
    bounds = mobydic.Bounds(-9, [8, 9])
    fit = mobydic.fit(X, y, grid=2, lam=1e-3, loss="huber", l1_ratio=0.5, constraints=bounds)
    record = read(save(fit, tmp_path / "fit.json")).record
    assert (record["loss"], record["l1_ratio"]) == ("huber", 0.5)
    assert (record["constraints"], record["active"]) == ([str(bounds)], [])
    assert f"inactive constraints  {bounds}" in str(fit)


def test_whatever_holds_a_function_can_be_saved(tmp_path, rng):
    X, y = rng.random((80, 2)), rng.random(80)
    regressor = mobydic.sklearn.PWASRegressor(grid=2).fit(X, y)
    approximation = mobydic.approximate(np.sin, [0, 3], grid=4)
    table = mobydic.ridgeRegression(X, y, 2)[0]
    assert bits(through_a_file(regressor, tmp_path)) == bits(regressor.function_)
    for holder in (table, mobydic.Adapter(regressor.function_), approximation):
        assert bits(through_a_file(holder, tmp_path)) == bits(holder.function)
    assert read(tmp_path / "model.json").record["max_error"] == [approximation.max_error]
    parts = mobydic.hierarchicalRidgeRegression([X[:, :1], X[:, 1:]], y, [2, 3])[0]
    total = parts[0].function(X[:, 0]) + parts[1].function(X[:, 1])
    np.testing.assert_allclose(through_a_file(parts, tmp_path)(X), total, rtol=1e-14)


def test_a_toolbox_sensor_is_saved_whole(tmp_path, rng):
    u = steps(rng, 200)
    blank = matlab.virtualSensor(1, 0, 1, 1, 0, 1)
    with pytest.raises(InputError, match="not identified"):
        save(blank, tmp_path / "model.json")
    sensor = blank.identify(u, None, lagged(u), {"np": 2, "Ts": 1})
    np.testing.assert_array_equal(
        through_a_file(sensor, tmp_path).simulate(u), sensor.sensor.simulate(u)
    )


@pytest.mark.parametrize("model", ["text", None, [], {}, mobydic.sklearn.PWASRegressor()])
def test_anything_else_is_refused(tmp_path, model):
    with pytest.raises(InputError, match="model must be"):
        save(model, tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


def test_the_files_of_version_1_still_open():
    """The expected values follow from the numbers in the files, with pencil and paper."""
    function = load(VERSIONS / "1-function.json")
    assert function.input_names == ("speed", "T [°C]", "load")
    points = [[1, 20, 0], [0.5, 10, 1], [-1, 0, 0]]
    np.testing.assert_array_equal(function(points), [[8, 9], [4.5, 5.5], [-2, -1]])
    sensor = load(VERSIONS / "1-sensor.json")
    np.testing.assert_array_equal(sensor.simulate([0, 1, 1, 1], None, [0]), [0, 0.5, 0.75, 0.8])
    controller = load(VERSIONS / "1-controller.json")
    np.testing.assert_allclose(controller.mpc([[1.0], [4.0]]), [[-0.5], [-1]])
    np.testing.assert_allclose(controller([[1.0], [9.0]]), [[-0.4999995], [-0.999999]])


def test_a_projected_controller_of_version_2_still_opens(tmp_path):
    """Its law is -x / 2, clipped at 1, which halves the state at each step."""
    path = VERSIONS / "2-projected-controller.json"
    controller = load(path)
    np.testing.assert_allclose(controller([[1.0], [3.0]]), [[-0.5], [-1]])
    assert controller.certificate.check() == pytest.approx(0.5)
    assert controller.certificate.contains([[3.9], [4.1]]).tolist() == [True, False]
    assert save(controller, tmp_path / "new.json").read_text() == path.read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_written_changes_only_with_the_version(tmp_path, kind):
    old, newest = VERSIONS / f"1-{kind}.json", VERSIONS / f"2-{kind}.json"
    assert save(read(old), tmp_path / "new.json").read_text() == newest.read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_the_checksum_is_as_documented(kind):
    def spelled(value):
        if isinstance(value, dict):
            return spelled([each for pair in sorted(value.items()) for each in pair])
        if isinstance(value, list):
            return b"[" + b"".join(map(spelled, value)) + b"]"
        if isinstance(value, bool):
            return b"true" if value else b"false"
        return f'"{value}"'.encode() if isinstance(value, str) else struct.pack(">d", value)

    content = json.loads((VERSIONS / f"1-{kind}.json").read_text(), parse_constant=pytest.fail)
    assert content.pop("checksum") == hashlib.sha256(spelled(content)).hexdigest()


def test_another_layout_of_the_same_values_opens(tmp_path):
    old = VERSIONS / "1-function.json"
    text = json.dumps(json.loads(old.read_text()), indent=8, sort_keys=True, ensure_ascii=False)
    (tmp_path / "new").write_text(text.replace("20.0", "2e1"), "utf-8-sig", newline="\r\n")
    assert bits(load(tmp_path / "new")) == bits(load(old))


@pytest.mark.parametrize("kind", KINDS)
def test_no_cut_and_no_changed_byte_goes_unnoticed(tmp_path, kind):
    whole, path = (VERSIONS / f"1-{kind}.json").read_bytes(), tmp_path / "model.json"
    for at in range(0, len(whole) - 1, 3):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(data)
            with suppress(InputError):  # a change in a 17th digit may leave the same number
                assert save(read(path), path).read_bytes() == whole


@pytest.mark.parametrize("kind", KINDS)
def test_any_wrong_value_opens_or_is_an_input_error(tmp_path, kind):
    content, refused = json.loads((VERSIONS / f"1-{kind}.json").read_text()), 0
    del content["checksum"]
    for *path, last in places(content):
        for wrong in (None, "nan", "inf", -1, 0, 1e15, [], [[]], {}, True):

            def change(value, path=path, last=last, wrong=wrong):
                for key in path:
                    value = value[key]
                value[last] = wrong

            try:
                load(edited(kind, tmp_path, change))
            except InputError:
                refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(version=3, kind="new"), "newer mobydic.*version 3.*Upgrade"),
        (lambda c: c.pop("format"), "not a model file"),
        (lambda c: c["function"].pop("outside"), r"function\.outside is missing"),
        (lambda c: c["function"].update(scale=2), r"unknown key 'function\.scale'"),
        (lambda c: c["function"]["terms"][0]["weights"][1].pop(), r"terms\[0\]\.weights must"),
        (lambda c: c["function"].update(outside=np.nan), "NaN, which is not JSON"),
    ],
)
def test_errors_name_the_fault(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load(edited("function", tmp_path, change))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"[" * 100_000, "nested too deeply"),
        (b'{"a": 1, "a": 2}', "'a' twice"),
        (b"\x80\x04\x95 a pickle", "not text"),
        (b"[" + b"[]," * 2_000_000, "limit"),
    ],
    ids=["deep", "twice", "binary", "many"],
)
def test_files_that_are_no_models(tmp_path, data, message):
    (tmp_path / "model.json").write_bytes(data)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model.json")


def many_limits_on_many_outputs(content):
    content["controller"]["plant"] = {"A": [[1]], "B": [[1]], "C": [[1]] * 1000}
    rows = {"x": [[1]] * 30_000, "lower": [0], "upper": [1], "steps": [], "soft": False}
    content["controller"]["limits"] = [rows]


def test_values_that_would_fail_later_are_refused_at_once(tmp_path):
    close = {"knots": [[-1.9e-308, -6e-309, 0, 1.9e-308]], "weights": [[0, 1, 2, 3]]}
    terms = [{"columns": [0], "knots": [[0, 1]], "weights": [[0, 1]] * 2}] * 4000

    def overflowing(content):
        content["controller"]["plant"]["A"] = [[1e154]]
        content["controller"]["limits"][1]["x"] = [[1e200]]

    for kind, change, message in [
        ("sensor", lambda c: c["function"]["terms"][0].update(close), "too close"),
        ("sensor", lambda c: c["sensor"].update(lower=["inf"], upper=["inf"]), "limits in order"),
        ("function", lambda c: c["function"].update(inputs=10**4, terms=terms), "terms times"),
        ("controller", overflowing, "overflows"),
        ("controller", lambda c: c["controller"].update(P=[[1e300]], reference=[1e9]), "overflows"),
    ]:
        with pytest.raises(InputError, match=message):
            load(edited(kind, tmp_path, change))


def test_sizes_are_refused_before_they_are_allocated(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(2**29 + 1)
    changes = [
        ("function", lambda c: c["function"].update(inputs=10**9)),
        ("function", lambda c: c["function"]["terms"][0].update(knots=[[0, 1]] * 26)),
        ("sensor", lambda c: c["sensor"].update(lags=[0, 10**9])),
        (
            "sensor",
            lambda c: c["sensor"].update(y=list(map(str, range(10**4))), level=[0] * 10_002),
        ),
        ("controller", many_limits_on_many_outputs),
        ("controller", lambda c: c["controller"]["plant"].update(A=[[0]] * 20_000)),
    ]
    tracemalloc.start()
    with pytest.raises(TooLargeError, match="bytes"):
        load(tmp_path / "huge.json")
    for kind, change in changes:
        with pytest.raises(InputError):
            load(edited(kind, tmp_path, change))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    function = load(VERSIONS / "1-function.json")
    before = save(function, tmp_path / "model.json").read_bytes()

    def fill_the_disk(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        save(replace(function, outside="nan"), tmp_path / "model.json")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_saving_keeps_links_and_permissions_and_names_what_is_in_the_way(tmp_path):
    function, real = load(VERSIONS / "1-function.json"), tmp_path / "real.json"
    real.touch(0o600)
    (tmp_path / "link.json").symlink_to(real)
    save(function, tmp_path / "link.json")
    assert (bits(load(real)), real.stat().st_mode & 0o777) == (bits(function), 0o600)
    (tmp_path / "loop").symlink_to("loop")
    faults = {"": "is a folder", "a/b.json": "no folder", "loop": "loop", "a\0": "must be a path"}
    for name, message in (faults | {"table.xls": "not as .xls"}).items():
        with pytest.raises(InputError, match=message):
            save(function, tmp_path / name)


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert save(load(VERSIONS / "1-function.json"), "~draft.json") == tmp_path / "~draft.json"


def test_importing_the_package_loads_no_numbers():
    code = "import sys, mobydic.io; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_documented_example_opens(tmp_path):
    page = (Path(__file__).parents[2] / "docs/reference/model-file.md").read_text("utf-8")
    (tmp_path / "example.json").write_text(page.split("```json")[1].split("```")[0])
    assert load(tmp_path / "example.json")([1, 20]) == 8


def test_the_suffix_picks_the_format(tmp_path):
    function = load(VERSIONS / "1-function.json")
    assert bits(load(save(function, tmp_path / "table.MAT"))) == bits(function)
    assert "speed" in save(function, tmp_path / "table.csv").read_text("utf-8-sig")
    assert save(function, tmp_path / "table.xlsx").read_bytes().startswith(b"PK")
    assert "= torque_map(" in save(function, tmp_path / "torque_map.m").read_text()
    assert bits(load(tmp_path / "table.csv")) == bits(function)
    with pytest.raises(InputError, match="not a model file"):
        load(tmp_path / "torque_map.m")
    with pytest.raises(InputError, match="sensor"):
        save(load(VERSIONS / "1-sensor.json"), tmp_path / "sensor.mat")
