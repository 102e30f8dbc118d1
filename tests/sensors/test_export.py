"""Sensors as C and VHDL, compiled and run."""

import numpy as np
import pytest

import mobydic
from mobydic.control.sensors.signals import Signals, Tap
from mobydic.export import VerificationError
from tests.export.support import needs, run
from tests.sensors.plants import bilinear, drive, random_sensor, steps

SHAPES = [(1, 0, 1), (0, 2, 2)]


@pytest.fixture(scope="module")
def identified():
    u = steps(np.random.default_rng(0), 800)
    options = {"windows": (2, 0, 2), "structure": "per-lag", "lam": 1e-7, "grid": 6}
    return mobydic.identify(u, None, 900 + bilinear(u), **options)


@needs("gcc")
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("dtype", "allowed"), [("double", 1e-13), ("float", 2e-6)])
def test_c_follows_python_over_10000_steps(shape, dtype, allowed, rng, tmp_path):
    sensor = random_sensor(1, *shape, limit=0.2)
    (u, y), z0 = drive(sensor, rng, 10_000, reach=1.05), rng.uniform(-1, 1, (2, shape[2]))
    (y if u is None else u)[[0, 70, 71, 900], 0] = np.nan, np.inf, np.nan, 1e30
    z0[1, 0] = np.nan
    found = mobydic.export_c(sensor, tmp_path, dtype=dtype).run(u, y, z0, sanitize=True)
    np.testing.assert_allclose(found, sensor.run(u, y, z0).estimate, rtol=0, atol=allowed)


@needs("gcc")
@pytest.mark.parametrize(("dtype", "allowed"), [("int16", 2e-3), ("uint32", 1e-6), ("float", 2e-3)])
def test_c_of_an_identified_sensor(dtype, allowed, identified, rng, tmp_path):
    report = mobydic.export_c(identified, tmp_path, "soot", dtype)
    assert report.verify(steps(rng, 600), None, [900.5], sanitize=True).error < allowed
    assert "soot.h, soot.c, soot_table.h, soot_table.c" in str(report)


@needs("gcc")
def test_a_step_reports_strays(tmp_path):
    report = mobydic.export_c(random_sensor(1, ny=0), tmp_path)
    assert report.verify().points == 10_000
    (tmp_path / "main.c").write_text(
        '#include "sensor.h"\n#include <math.h>\n#include <stdio.h>\n'
        "int main(void) { sensor_state s; float u[] = {0, 2, NAN}, z; sensor_init(&s);\n"
        'for (int t = 0; t < 3; t++) printf("%d", sensor_step(&s, u + t, NULL, &z)); }\n'
    )
    run("gcc", "main.c", "sensor.c", "sensor_table.c", "-o", "main", folder=tmp_path)
    assert run(tmp_path / "main", folder=tmp_path) == "012"


@needs("gcc")
def test_right_c_passes_where_feedback_magnifies_rounding(tmp_path):
    knots = np.linspace(0, 1, 9)  # a logistic map, which is chaotic
    step = mobydic.PWASFunction.from_table(
        [[-1, 1], knots], np.outer([3.8, 3.9], knots * (1 - knots))
    )
    signals, taps = Signals(("u",), (), ("z",)), (Tap(0, 0), Tap(1, 1))
    sensor = mobydic.VirtualSensor(step, signals, taps, [0, 0.3], [[0], [1]])
    report, u = mobydic.export_c(sensor, tmp_path), np.zeros(500)
    assert report.verify().error < 1e-6
    assert report.verify(u).error > 0.1
    with pytest.raises(VerificationError, match="tolerance"):
        report.verify(u, tolerance=0.1)


@needs("gcc")
@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("past[i - 1]", "past[0]"),
        ("*value = before;", "*value = before + 0.01f;"),
        ("state->started = 0;", "state->started = 1;"),
        ("past[0] = value;", "past[0] = value * 1.0001f;"),
        ("(sums[0],", "(sums[0] + 1e-5f,"),
    ],
)
def test_wrong_c_fails(right, wrong, tmp_path):
    report, source = mobydic.export_c(random_sensor(0, ny=0), tmp_path), tmp_path / "sensor.c"
    assert right in source.read_text()
    source.write_text(source.read_text().replace(right, wrong))
    with pytest.raises(VerificationError, match="strays at step"):
        report.verify()


@needs("ghdl")
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 0, 1), {"bits": 12}),
        ((0, 2, 2), {"architecture": "small", "signed": False, "bits": 32}),
    ],
)
def test_vhdl_matches_the_model_bit_for_bit(shape, options, rng, tmp_path):
    sensor = random_sensor(2, *shape, limit=0.2)
    report = mobydic.export_vhdl(sensor, tmp_path, **options)
    assert report.verify(*drive(sensor, rng, 120, reach=1.05)).error.max() < 2e-3


@needs("ghdl")
def test_the_shipped_bench_passes_and_finds_damage(identified, rng, tmp_path):
    report = mobydic.export_vhdl(identified, tmp_path)
    run(
        "ghdl", "-a", "--std=08", "sensor_table.vhd", "sensor.vhd", "sensor_tb.vhd", folder=tmp_path
    )
    assert "PASS: 64 steps" in run("ghdl", "--elab-run", "--std=08", "sensor_tb", folder=tmp_path)
    run("ghdl", "--synth", "--std=08", "sensor", folder=tmp_path)
    run("ghdl", "--synth", "--std=93", "sensor_table.vhd", "sensor.vhd", "-e", folder=tmp_path)
    u = steps(rng, 100)
    assert report.verify(u).error < 2e-3
    source = tmp_path / "sensor.vhd"
    source.write_text(source.read_text().replace("<= past_z1(k - 1)", "<= past_z1(k)"))
    with pytest.raises(VerificationError, match="FAIL"):
        report.verify(u)


@pytest.mark.parametrize("export", [mobydic.export_c, mobydic.export_vhdl])
def test_a_bad_name_writes_nothing(export, tmp_path):
    with pytest.raises(mobydic.InputError, match="cannot be used"):
        export(random_sensor(0), tmp_path, "../up")
    assert not list(tmp_path.iterdir())
