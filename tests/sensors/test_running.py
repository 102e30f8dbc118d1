"""The free run, the live step and validation."""

import pickle
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mobydic
from mobydic.control.sensors.refinement import sensitivities
from mobydic.control.sensors.signals import Signals, Tap, delayed
from tests.sensors.plants import drive, plain_run, random_sensor


@given(st.integers(0, 999), st.integers(0, 2), st.integers(1, 2), st.integers(0, 4))
def test_the_run_follows_the_definition(seed, ny, nz, known):
    sensor, rng = random_sensor(seed, 1, ny, nz, limit=0.2), np.random.default_rng(seed)
    (u, y), z0 = drive(sensor, rng, 40, reach=1.2), rng.uniform(-1, 1, (known, nz))
    np.testing.assert_allclose(
        sensor.run(u, y, z0).estimate, plain_run(sensor, u, y, z0), atol=1e-12
    )


@given(st.lists(st.floats(-8, 0), min_size=1, max_size=40))
def test_any_knots_are_searched_right(powers):
    knots, rng = np.cumsum([0, *10.0 ** np.array(powers)]), np.random.default_rng(0)
    function = mobydic.PWASFunction.from_table(knots, rng.uniform(-0.5, 0.5, len(knots)))
    sensor = replace(random_sensor(0, ny=0), function=function, taps=(Tap(0, 0),))
    u = np.concatenate([knots, knots[1:] - np.diff(knots) / 3, [-1, 99]])
    expected = np.interp(u, knots, function.weights)
    np.testing.assert_allclose(sensor.run(u).estimate, expected, atol=1e-9)


@pytest.mark.parametrize(("nu", "ny", "nz"), [(1, 0, 1), (0, 2, 2), (2, 1, 1)])
def test_live_steps_equal_the_run(nu, ny, nz, rng):
    sensor = random_sensor(1, nu, ny, nz)
    (u, y), z0 = drive(sensor, rng, 2200, reach=1.01), rng.uniform(-1, 1, (2, nz))
    (y if u is None else u)[[0, 1024, 1025], 0] = np.nan, np.inf, np.nan
    live, run, estimates, marks = sensor.start(z0), sensor.run(u, y, z0), [], []
    for t in range(2200):
        estimates.append(live.step(*(None if x is None else x[t] for x in (u, y))))
        marks.append((live.missing, live.outside))
    np.testing.assert_array_equal(estimates, run.estimate)
    for found, rows in zip(np.transpose(marks), (run.missing, run.outside), strict=True):
        np.testing.assert_array_equal(np.flatnonzero(found), rows)


@pytest.mark.parametrize(
    ("value", "kind"),
    [(1.001, "outside"), (1e300, "outside"), (np.nan, "missing"), (-np.inf, "missing")],
)
def test_a_stray_sample_is_reported_and_the_run_recovers(value, kind, rng):
    sensor = random_sensor(2, gain=0.05)
    u, y = drive(sensor, rng, 200)
    clean = sensor.simulate(u, y)
    u[80] = value
    with pytest.warns(mobydic.StraySampleWarning, match=rf"1 sample {kind}.*row 80"):
        estimate = sensor.simulate(u, y)
    assert getattr(sensor.run(u, y), kind).tolist() == [80]
    assert np.isfinite(estimate).all()
    np.testing.assert_array_equal(estimate[:80], clean[:80])
    np.testing.assert_allclose(estimate[150:], clean[150:], atol=1e-9)


def test_z0_may_have_any_length():
    sensor = random_sensor(3, ny=0)
    assert sensor.simulate(np.zeros(3), None, 0.25)[0] == 0.25
    assert sensor.simulate(np.zeros(3), None, np.arange(9)).tolist() == [0, 1, 2]
    assert sensor.simulate(np.zeros(0)).shape == (0,)


def test_validation_figures_and_plot(rng):
    sensor = random_sensor(4)
    u, y = drive(sensor, rng, 100)
    z = sensor.simulate(u, y, [0.1, 0.2]) + 100
    z[:2], z[50] = 0, np.nan
    result = sensor.validate(u, y, z, [0.1, 0.2])
    assert (result.rmse, result.max_error, result.bias) == pytest.approx((100, 100, -100))
    assert "98 of 100" in str(result)
    top, bottom = mobydic.plot.validation(result, period=0.5)
    np.testing.assert_array_equal(top.lines[1].get_ydata(), result.estimate)
    np.testing.assert_array_equal(bottom.lines[0].get_xydata()[3], [1.5, result.error[3]])
    plt.close("all")


def test_sensitivities_match_differences(rng):
    sensor = random_sensor(5, nz=2, limit=0.2)
    u, y = drive(sensor, rng, 30)
    z0 = np.zeros((3, 2))
    history = np.hstack([u, y, sensor.simulate(u, y, z0)])
    jacobian = sensitivities(sensor, delayed(history, sensor.taps)[3:], history[3:, 2:])
    step = 1e-8 * rng.normal(size=sensor.function.weights.shape)
    moved = replace(
        sensor, function=replace(sensor.function, weights=sensor.function.weights + step)
    )
    change = moved.simulate(u, y, z0) - history[:, 2:]
    np.testing.assert_allclose(jacobian @ step.T.ravel(), change[3:].T, atol=1e-13)


def test_a_sensor_survives_pickling(rng):
    sensor = random_sensor(6)
    u, y = drive(sensor, rng, 20)
    np.testing.assert_array_equal(
        sensor.simulate(u, y), pickle.loads(pickle.dumps(sensor)).simulate(u, y)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.simulate(np.zeros(5), np.zeros(4)), "y has 4 rows but u has 5"),
        (lambda s: s.simulate(np.zeros((5, 2)), np.zeros(5)), "u must have a row a sample"),
        (lambda s: s.simulate(np.zeros(5), None), "y must be"),
        (lambda s: s.start().step([1.0, 2.0], 0.0), "u must hold one sample"),
        (lambda s: s.validate([0.0], [0.0], [0.0], skip=1), "no values to compare"),
        (lambda s: replace(s, taps=(Tap(7, 0), *s.taps[1:])), "signal of a tap"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mobydic.InputError, match=message):
        call(random_sensor(0))


def test_labelled_samples_are_read_by_name():
    signals = Signals(("speed", "load"), ("heat",), ("soot", "nox"))
    sensor = replace(random_sensor(0, 2, 1, 2), signals=signals)
    row = pd.Series({"nox": 0.1, "load": 0.5, "speed": -0.5, "soot": -0.1})
    live = sensor.start(row)
    expected = sensor.simulate([[-0.5, 0.5]] * 3, [0.2] * 3, [-0.1, 0.1])
    np.testing.assert_array_equal([live.step(row, 0.2) for _ in range(3)], expected)
    with pytest.raises(mobydic.InputError, match="no column 'load'"):
        live.step(row[["speed", "nox"]], 0.2)
    with pytest.raises(mobydic.InputError, match="y must be the signal 'heat', not 'load'"):
        sensor.simulate([[0.0, 0.0]], pd.Series([0.2], name="load"))


def test_one_number_starts_every_estimate():
    assert random_sensor(0, nz=2).simulate([0.1], [0.2], z0=0.25).tolist() == [[0.25, 0.25]]
