"""Sensors that read sums of samples and predict a change, and their search on simulated masses."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mobydic
from mobydic import Basis, Grid, InputError, PWASFunction, VirtualSensor, identify
from mobydic.control.sensors.refinement import sensitivities
from mobydic.control.sensors.signals import Combination, Signals, Tap, difference
from tests.export.support import needs, run
from tests.octave import needs_octave, octave
from tests.sensors.plants import drive, mass, mass_in_closed_loop

GIVEN = 10  # true values that start a run
exhaustive = pytest.mark.exhaustive


def two_positions(seed=0, incremental=True):
    """A random sensor for z0 and z1, with a table on a difference of y and one on a longer sum."""
    taps = (
        Tap(0, 0),
        Tap(1, 1),
        difference(1, 0),
        Combination(2, 1, ((Tap(2, 2), -1.0), (Tap(0, 3), 0.25))),
        Tap(3, 1),
    )
    terms = [([[-1, 1]] * 2, [0, 1]), ([[-2, -0.1, 0.1, 2]] * 2, [2, 3]), ([[-1, 0, 1]], [4])]
    basis = Basis([(Grid(knots), columns) for knots, columns in terms], len(taps))
    weights = np.random.default_rng(seed).uniform(-0.02, 0.02, (basis.size, 2))
    signals, limits = Signals(("u",), ("y",), ("z0", "z1")), [[-1, -1], [1, 1]]
    function = PWASFunction(basis, weights)
    return VirtualSensor(function, signals, taps, np.zeros(4), limits, incremental=incremental)


def written_out(sensor, u, y):
    """The run of `two_positions`, from its definition."""
    u, y = (np.clip(np.pad(each[:, 0], (3, 0), "edge"), -1, 1) for each in (u, y))
    z = np.zeros((len(u), 2))
    for t in range(3, len(u)):
        speed = z[t - 1, 0] - z[t - 2, 0] + 0.25 * u[t - 3]
        value = sensor.function([u[t], y[t - 1], y[t] - y[t - 1], speed, z[t - 1, 1]])
        z[t] = np.clip(value + sensor.incremental * z[t - 1], -1, 1)
    return z[3:]


def pushed(seed, **options):
    """The mass in open loop, under random steps."""
    levels = np.random.default_rng(seed).uniform(-1.5, 1.5, 96)
    return mass(lambda t, x, v: levels[int(4 * t)], **options)


def error_of(sensor, u, z):
    return sensor.validate(u, None, z, z[:GIVEN]).rmse


def four_number_error(training, test):
    """The free-run error of a least-squares model of the speed, its sign and two inputs."""
    (u, x), speeds = training, np.diff(training[1], prepend=0)
    design = np.column_stack([speeds[1:-1], np.sign(speeds[1:-1]), u[1:-1], u[:-2]])
    numbers = np.linalg.lstsq(design, speeds[2:])[0]
    (u, x), run = test, test[1].copy()
    for t in range(GIVEN, len(x)):
        speed = run[t - 1] - run[t - 2]
        run[t] = run[t - 1] + numbers @ [speed, np.sign(speed), u[t - 1], u[t - 2]]
    return np.sqrt(np.mean((run - x)[GIVEN:] ** 2))


@pytest.fixture(scope="module")
def identified():
    u, x, _ = pushed(0)
    return identify(u, None, x, structure="mechanical", windows=(3, 0, 2))


@given(st.integers(0, 999), st.booleans())
def test_the_run_follows_the_definition(seed, incremental):
    sensor = two_positions(seed, incremental)
    u, y = drive(sensor, np.random.default_rng(seed), 30, reach=1.3)
    estimate, live = sensor.run(u, y).estimate, sensor.start()
    np.testing.assert_allclose(estimate, written_out(sensor, u, y), atol=1e-12)
    np.testing.assert_array_equal(list(map(live.step, u, y)), estimate)


def test_sensitivities_match_finite_differences(rng):
    sensor = two_positions()
    u, y = drive(sensor, rng, 25)
    z, weights = sensor.simulate(u, y, np.zeros((3, 2))), sensor.function.weights
    found = sensitivities(sensor, sensor.points(np.hstack([u, y, z]))[3:], z[3:])
    direction = 1e-8 * rng.normal(size=weights.shape)
    moved = replace(sensor, function=replace(sensor.function, weights=weights + direction))
    change = moved.simulate(u, y, np.zeros((3, 2))) - z
    np.testing.assert_allclose(found @ direction.T.ravel(), change[3:].T, atol=1e-12)


def test_it_is_saved_with_its_sums(rng, tmp_path):
    sensor, path = two_positions(), tmp_path / "sensor.json"
    assert sensor.regressors[2:4] == ("y[t] - y[t-1]", "z0[t-1] - z0[t-2] + 0.25 u[t-3]")
    mobydic.save(sensor, path)
    loaded, (u, y) = mobydic.load(path), drive(sensor, rng, 20)
    assert (loaded.taps, str(loaded)) == (sensor.taps, str(sensor))
    np.testing.assert_array_equal(loaded.simulate(u, y), sensor.simulate(u, y))
    for key, wrong in (("signals", 9), ("lags", 0), ("gains", "inf"), ("inputs", 5)):
        content = json.loads(path.read_text())
        del content["checksum"]
        content["sensor"]["added"][key][1] = wrong
        (tmp_path / "wrong.json").write_text(json.dumps(content))
        with pytest.raises(mobydic.MobydicError):
            mobydic.load(tmp_path / "wrong.json")


@needs("gcc")
@pytest.mark.parametrize(
    ("dtype", "incremental", "allowed"),
    [
        ("float", True, 1e-5),
        ("int16", True, 1e-3),
        ("uint32", True, 1e-6),
        pytest.param("double", True, 1e-13, marks=exhaustive),
        pytest.param("uint16", True, 1e-3, marks=exhaustive),
        pytest.param("int16", False, 1e-4, marks=exhaustive),
    ],
)
def test_c_follows_python(dtype, incremental, allowed, rng, tmp_path):
    sensor = two_positions(1, incremental)
    report = mobydic.export_c(sensor, tmp_path, dtype=dtype)
    u, y = drive(sensor, rng, 200, reach=1.3)
    assert report.verify(u, y, [[0.3, -0.2]] * 2, sanitize=True).error.max() < allowed


@needs("gcc")
def test_changes_under_one_code_still_add_up(tmp_path):
    step = PWASFunction.from_table([-1, 1], [-1e-5, 1e-5])  # a code of z is 3e-5
    parts = step, Signals(("u",), (), ("z",)), (Tap(0, 0),), [0, 0], [[-1], [1]]
    sensor = VirtualSensor(*parts, incremental=True)
    found = mobydic.export_c(sensor, tmp_path, dtype="int16").run(np.ones(1000))
    np.testing.assert_allclose(found, 1e-5 * np.arange(1, 1001), atol=2e-5)
    with pytest.raises(InputError, match="wider word"):
        mobydic.export_c(sensor, tmp_path, dtype="int16", tolerance=1e-6)
    assert mobydic.export_c(sensor, tmp_path, dtype="fixed", tolerance=1e-6).dtype == "int32_t"
    with pytest.raises(InputError, match="tolerance must be over"):
        mobydic.export_c(sensor, tmp_path, tolerance=1e-9)


@needs("ghdl")
@pytest.mark.parametrize(
    "options", [{}, pytest.param({"signed": False, "bits": 32}, marks=exhaustive)]
)
def test_vhdl_follows_python(options, rng, tmp_path):
    sensor = two_positions(2)
    report = mobydic.export_vhdl(sensor, tmp_path, **options)
    assert report.verify(*drive(sensor, rng, 60, reach=1.3)).error.max() < 1e-3
    run("ghdl", "--synth", "--std=93", "sensor_table.vhd", "sensor.vhd", "-e", folder=tmp_path)


@needs_octave
def test_matlab_follows_python(rng, tmp_path):
    sensor = two_positions(3)
    u, y = drive(sensor, rng, 30, reach=1.3)
    mobydic.export_matlab(sensor, tmp_path, "sensor")
    out = octave("out.z = sensor(u, y);", tmp_path, {"u": u, "y": y})
    np.testing.assert_allclose(out["z"], written_out(sensor, u, y), atol=1e-13)


@pytest.mark.parametrize("rate", [20, *(pytest.param(r, marks=exhaustive) for r in (50, 200))])
def test_the_defaults_find_a_mass_in_closed_loop(rate):
    training, test = (mass_in_closed_loop(push, rate) for push in (0.0, 2.0))
    sensor = identify(training[0], None, training[1])
    assert sensor.identification.structure == "mechanical"
    assert error_of(sensor, *test) < 1.5 * four_number_error(training, test)


def test_a_mass_sticks_and_travels_past_its_data(identified):
    assert identified.function.output_names == ("change of z",)
    for level in (0.25, 0.75):  # it breaks away at 0.5
        u, x, _ = mass(lambda t, x, v, level=level: level)
        frictionless_travel = 0.4 * level / 2 * 24_000
        assert error_of(identified, u, x) < 0.05 * frictionless_travel
    assert x.max() > 3 * np.ptp(pushed(0)[1])


@needs("gcc")
@pytest.mark.parametrize("dtype", ["float", "int16"])
def test_rounding_adds_little_to_the_error(dtype, identified, tmp_path):
    u, x, _ = pushed(1)
    report = mobydic.export_c(identified, tmp_path, dtype=dtype)
    assert report.verify(u).error < 0.01 * x.std()


@exhaustive
@pytest.mark.parametrize("spring", [lambda x: 6 * x, lambda x: 0.6 * math.sin(x / 0.05)])
def test_springs_and_pendulums_with_a_noisy_position(spring, rng):
    (u, x, _), (u_new, x_new, _) = (pushed(seed, spring=spring) for seed in (0, 1))
    sensor = identify(u, None, x + rng.normal(0, 0.05, len(x)))
    assert error_of(sensor, u_new, x_new) < 0.05 * x_new.std()


def test_z_may_be_the_speed():
    (u, _, v), (u_new, _, v_new) = pushed(0, rate=20), pushed(1, rate=20)
    sensor, linear = (
        identify(u, None, v, structure=each, windows=(2, 0, 1)) for each in ("mechanical", "linear")
    )
    assert not sensor.incremental
    assert error_of(sensor, u_new, v_new) < 0.5 * error_of(linear, u_new, v_new)


def test_z_may_be_the_force_on_a_measured_position():
    def swept(rate):
        return mass(lambda t, x, v: 2 * math.sin(rate * t) + math.sin(2.3 * rate * t))

    (u, x, _), (u_new, x_new, _) = swept(2.0), swept(1.7)
    sensors = [
        identify(None, x, u, structure=each, windows=(0, 3, 0)) for each in ("mechanical", "linear")
    ]
    assert "y[t] - y[t-1]" in sensors[0].regressors
    own, linear = (each.validate(None, x_new, u_new, skip=GIVEN).rmse for each in sensors)
    assert own < 0.7 * linear


@pytest.mark.parametrize(
    ("options", "message"),
    [({"grid": 4}, "no grid"), ({"constraints": mobydic.Monotone("u")}, "only Bounds")],
)
def test_options_that_do_not_apply_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        identify(np.arange(99.0), None, np.arange(99.0), structure="mechanical", **options)
