"""Each example runs, and its results are what it sets out to show."""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(request, tmp_path, monkeypatch, capsys):
    """Run the example that the test is named after. Give its variables, and what it `printed`."""
    path = EXAMPLES / f"{request.node.name.removeprefix('test_')}.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", [str(path)])
    variables = runpy.run_path(str(path), run_name="__main__")
    plt.close("all")
    if "savefig" in path.read_text(encoding="utf-8"):
        assert plt.imread(f"{path.stem}.png").std() > 0.01, "the picture is blank"
    return SimpleNamespace(**variables, printed=capsys.readouterr().out)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_c_follows_the_table(runs):
    if shutil.which("gcc"):
        assert_allclose(runs["C"].state, runs["table"].state, atol=1e-3)


def test_every_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLES.glob("*.py")} <= globals().keys()


def test_battery(example):
    soc = example.soc
    assert rms(example.ocv(soc) - example.true_ocv(soc)) < 0.01
    assert rms(example.ohms(soc) - example.true_resistance(soc)) < example.RELAXATION
    assert example.result.test_rmse < min(0.02, example.free.test_rmse / 4)


def test_buck_converter(example):
    assert example.signals["output"][-1, 0] == pytest.approx(1.8, rel=0.01)
    for run in example.runs.values():
        assert run.state[-1, 1] == pytest.approx(1.8, rel=0.01)
        assert run.state[:, 0].max() <= 4
        assert 0.2 - 1e-6 <= run.input.min() <= run.input.max() <= 0.8 + 1e-6
    assert_c_follows_the_table(example.runs)


def test_constrained_map(example):
    points, free, f = example.points, *(each.function for each in example.fits.values())
    assert free(points).min() < 0, "without constraints the map should leave its range"
    assert -1e-9 <= f(points).min() <= f(points).max() <= 1 + 1e-9
    by_demand, by_pressure = f.gradient(points).T
    assert -1e-9 <= by_demand.min() <= by_demand.max() <= 0.04 + 1e-9
    assert by_pressure.max() <= 1e-9
    assert_allclose(f(points * [0, 1]), 0, atol=1e-9)
    assert rms(f(points) - example.true_opening(points)) < 0.04  # the noise


def test_data_to_c(example):
    assert rms(example.fit.function(example.X) - example.exhaust) < 1  # a third of the noise
    if shutil.which("gcc"):
        in_python = example.fit.function(example.point)
        assert example.in_float.run(example.point) == pytest.approx(in_python, abs=1e-3)
        assert example.model.y.decode(example.code).item() == pytest.approx(in_python, abs=0.02)
        assert example.printed.count("Passed") == 2


def test_deblurring(example):
    _, blurred, *sharpened = (rms(image - example.scene) for image in example.images.values())
    assert len(sharpened) == 2
    assert max(sharpened) < 0.8 * blurred


def test_double_integrator(example):
    for run in example.runs.values():
        assert run.state[-1, 0] == pytest.approx(5, abs=0.1)
        assert abs(run.input).max() <= 0.3 + 1e-6
        assert run.cost < 1.05 * example.runs["exact"].cost
    assert abs(example.table.poles(reference=5)).max() < 1
    assert_c_follows_the_table(example.runs)


@pytest.mark.exhaustive
def test_lambda_rules(example):
    rows = [line.split(", ")[2:] for line in example.printed.splitlines() if ", L = " in line]
    errors = [dict(map(str.split, row)) for row in rows]
    assert [list(each) for each in errors] == [example.RULES] * 4
    # Shaw's problem hides much of x. Phillips's does not, so its errors are near the noise's 10%.
    for each, most in zip(errors, [0.7, 0.7, 0.15, 0.15], strict=True):
        assert max(float(each[rule]) for rule in example.DRAWN) < most


def test_motor_inverse(example):
    assert example.inverse.function.size <= 1000
    assert example.errors.max() <= 1.02 * example.inverse.max_error.max() < 0.3
    true = example.true_fluxes(example.points)  # on both halves, of which one was measured
    assert rms(example.inverse.function(true) - example.points) < 0.15


def test_ridge_lasso_robust(example):
    lines = (line.split(": error ") for line in example.printed.splitlines())
    error = {case: float(value) for case, value in lines}
    suited = "smooth, ridge", "kinked, lasso", "5% outliers, Huber"
    assert max(error[case] for case in suited) < 0.05  # half the noise
    assert error["smooth, ridge"] < error["smooth, lasso"]
    assert error["kinked, lasso"] < error["kinked, ridge"]
    assert error["5% outliers, Huber"] < error["5% outliers, ridge"] / 3


def test_spark_map(example):
    change = example.result.function.to_table()[1] - example.old_table
    assert np.abs(change - example.true_change).max() < example.STEP
    assert_allclose(change / example.STEP, np.round(change / example.STEP), atol=1e-9)
    assert not change[10:].any()
    assert "Left out as wild" in example.printed


def test_terrain(example):
    assert rms((example.fitted - example.Y)[example.held_out]) < 20
    assert f"Held-out error: {example.error:.1f} m" in example.printed


@pytest.mark.exhaustive
def test_virtual_sensor(example):
    assert example.result.rmse < 1.5  # the thermocouple's own noise is 1
    assert "1 missing" in example.printed
    assert Path("generated/winding.c").exists()
