"""Units are validated and run by FMPy."""

import sys
import zipfile
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose

import mobydic
from mobydic import InputError, PWASFunction, export_fmu
from mobydic.control.embedded import EmbeddedSystem
from mobydic.control.mpc import MPC, IncrementalController, Limit, approximate_mpc, simulate
from tests.embedded.plants import BUCK, MASS, buck_law, buck_observer, random_plant
from tests.embedded.support import Instance
from tests.export.support import STRICT, needs, random_function, random_points, run

pytestmark = needs("gcc")
CURVE = PWASFunction.from_table([0, 1, 3], [0, 10, 12])


def test_a_function_follows_its_inputs(tmp_path):
    names = {"input_names": ("a <b> & 'c'", "Öl\n\0", "y"), "output_names": ("y", "y")}
    f = random_function(3, [[0, 1], [2]], outputs=2, **names)
    report = export_fmu(f, tmp_path / "2 maps.fmu")
    assert report.inputs + report.outputs == ("a <b> & 'c'", "Öl", "y", "y_2", "y_3")
    assert validate_fmu(str(report.path)) == []
    unit, X = Instance(report), random_points(f, 50, reach=0.1)
    assert_allclose([unit.step(x, 0.1) for x in X], f(X), rtol=1e-9, atol=1e-9)


def test_a_multilinear_table(tmp_path):
    f = PWASFunction.from_table([[0, 1], [0, 2]], [[0, 0], [0, 6]], interpolation="multilinear")
    assert Instance(export_fmu(f, tmp_path / "map.fmu")).step([0.5, 1], 1) == pytest.approx([1.5])


def test_fmpys_own_simulation_of_a_sampled_table(tmp_path):
    path = str(export_fmu(CURVE, tmp_path / "curve.fmu", period=1).path)
    ramp = np.array([(0, 0), (3, 3)], [("time", float), ("x0", float)])
    result = fmpy.simulate_fmu(path, stop_time=3, input=ramp, output_interval=0.5)
    assert_allclose(result["y"], [0, 0, 0, 10, 10, 11, 11])


def test_the_command_writes_a_unit(tmp_path):
    mobydic.save(CURVE, tmp_path / "curve.json")
    command = [sys.executable, "-m", "mobydic", "export", "curve.json", "-o", "curve.fmu"]
    assert "FMI 2" in run(*command, "--name", "gain", folder=tmp_path)
    result = fmpy.simulate_fmu(str(tmp_path / "curve.fmu"), start_values={"x0": 2})
    assert_allclose(result["y"], 11)


def test_a_sensor_takes_a_sample_in_each_step(tmp_path, rng):
    u, y = rng.random((2, 300))  # simulated
    z = np.convolve(u, [0.5, 0.3])[:300] + y**2
    sensor = mobydic.identify(u, y, z, windows=(2, 1, 1), structure="full", grid=2, lam=1e-3)
    report = export_fmu(sensor, tmp_path / "sensor.fmu")
    assert validate_fmu(str(report.path)) == []
    unit = Instance(report)
    for _ in range(2):
        estimates = [unit.step(row, 0.01)[0] for row in zip(u, y, strict=True)]
        assert_allclose(estimates, sensor.simulate(u, y), atol=1e-9)
        unit.restart()


def test_a_table_controller_is_its_law(tmp_path, rng):
    limits = [Limit("u", -1, 1), Limit("x", -2, 2)]
    table = approximate_mpc(MPC(MASS, 3, 1, 1, dt=0.5, limits=limits), 4)
    unit, X = Instance(export_fmu(table, tmp_path / "law.fmu")), rng.uniform(-2, 2, (50, 2))
    assert_allclose([unit.step(x, 0.5) for x in X], table(X), atol=1e-9)


def test_two_units_close_the_buck_converters_loop(tmp_path):
    controller, observer = IncrementalController.of(buck_law()), buck_observer()
    reports = [
        export_fmu(BUCK, tmp_path / "buck.fmu"),
        export_fmu(EmbeddedSystem(controller, observer), tmp_path / "control.fmu"),
    ]
    assert [validate_fmu(str(report.path)) for report in reports] == [[], []]
    (plant, target), h, states = map(Instance, reports), observer.dt / 3, []
    for _ in range(3 * 600):
        y, *x = plant.outputs()
        states.append(x)
        plant.step([*target.step([1.8, y], h), 0.8], h)
    task = {"d": 0.8, "reference": 1.8, "observer": observer, "plant": BUCK, "substeps": 3}
    assert_allclose(states, simulate(controller, 0, steps=600, **task).state[:-1], atol=1e-6)


@pytest.mark.parametrize(("dt", "h"), [(None, 2.0), (0.5, 0.25), (0.5, 1.0)])
def test_a_plant_is_exact_at_any_step(dt, h, tmp_path):
    plant = random_plant(5, dt)
    report = export_fmu(plant, tmp_path / "plant.fmu", x0=[1, 2, 3])
    assert validate_fmu(str(report.path)) == []
    unit = Instance(report)
    outputs = [unit.step([1, -1, 2, 3], h) for _ in range(round(2 / h))]
    run = simulate(None, [1, 2, 3], 2, plant=plant.discretize(0.5), u=[1, -1], p=2, d=3)
    assert_allclose(outputs[-1], [*run.output[-1], *run.state[-1]], rtol=1e-11)
    if h < 0.5:
        assert_allclose(outputs[0][2:], [1, 2, 3])


@pytest.mark.parametrize("model", [CURVE, BUCK, buck_observer()], ids=type)
def test_the_sources_build_against_the_standards_headers(model, tmp_path):
    report = export_fmu(model, tmp_path / "unit.fmu", binary=False)
    with zipfile.ZipFile(report.path) as archive:
        assert not any(name.startswith("binaries") for name in archive.namelist())
        archive.extractall(tmp_path)
    listed = fmpy.read_model_description(report.path).buildConfigurations[0].sourceFileSets[0]
    headers = Path(fmpy.__file__).parent / "c-code"
    flags = [*STRICT, "-shared", "-fPIC", "-Wl,--no-undefined", "-I", headers]
    run("gcc", *flags, *listed.sourceFiles, folder=tmp_path / "sources")


@pytest.mark.parametrize(
    ("model", "file", "options", "message"),
    [
        (CURVE, "a.zip", {}, "end in .fmu"),
        (CURVE, "a.fmu", {"name": "a b"}, "cannot be used"),
        (CURVE, "a.fmu", {"x0": 0}, "first state of a plant"),
        (CURVE, "a.fmu", {"period": 0}, "above 0"),
        (BUCK, "a.fmu", {"period": 1}, "own timing"),
        (np.sin, "a.fmu", {}, "approximated first"),
    ],
)
def test_errors_leave_no_file(model, file, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_fmu(model, tmp_path / file, **options)
    assert not list(tmp_path.iterdir())


def test_a_binary_needs_a_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="binary=False"):
        export_fmu(CURVE, tmp_path / "a.fmu")
    assert export_fmu(CURVE, tmp_path / "a.fmu", binary=False).platform is None
