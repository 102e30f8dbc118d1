"""The error that `identify` states, against that on new recordings. All data are simulated."""

import json
import pickle

import numpy as np
import pytest
from scipy.signal import lfilter

import mobydic
from mobydic import identify
from mobydic.control.sensors.recorded_path import path_places
from tests.sensors.plants import lagged, mass_in_closed_loop, steps


def stated_over_real(sensor, recordings):
    squares = [sensor.validate(u, None, z, z[:30]).rmse ** 2 for u, z in recordings]
    return sensor.identification.held_out_rmse[0] / np.sqrt(np.mean(squares))


def soft_limit(rng, u):
    return u, lagged(np.tanh(2 * u)) + rng.normal(0, 0.02, len(u))


def regulated(rng, count):
    """A soft limit and a lag. Its noisy output follows random steps under P control."""
    reference, noise = 0.8 * steps(rng, count, 30), rng.normal(0, 0.01, count)
    u, z = np.zeros(count), np.zeros(count)
    for t in range(1, count):
        z[t] = 0.9 * z[t - 1] + 0.2 * np.tanh(u[t - 1])
        u[t] = 2 * (reference[t] - z[t] - noise[t])
    return u, z + noise


@pytest.mark.exhaustive
def test_a_closed_loop_along_one_path_is_not_trusted(tmp_path):
    u, z = mass_in_closed_loop()
    sensor = identify(u, None, z)
    # The data do not determine this sensor, so only the order of its error can be known.
    assert 1 / 4 < stated_over_real(sensor, [mass_in_closed_loop(push=2.0)]) < 4
    assert "closed loop" in str(sensor)
    mobydic.save(sensor, tmp_path / "mass.json")
    assert str(mobydic.load(tmp_path / "mass.json")) == str(sensor)


@pytest.mark.exhaustive(sample=4)
@pytest.mark.parametrize(
    "inputs",
    [
        lambda rng: [steps(rng, 700)],
        lambda rng: [steps(rng, 250) for _ in range(4)],
        lambda rng: [np.tile(steps(rng, 200, 2), 4)],
        lambda rng: [steps(rng, 200, 2)] * 4,
    ],
    ids=["one recording", "several", "a periodic input", "one input four times"],
)
def test_it_is_the_error_on_a_new_recording_in_open_loop(inputs, rng):
    ratios = []
    for _ in range(3):
        u, z = zip(*(soft_limit(rng, each) for each in inputs(rng)), strict=True)
        sensor = identify(list(u), None, list(z))
        ratios.append(stated_over_real(sensor, [soft_limit(rng, steps(rng, 2000))]))
        assert not sensor.identification.caveats
    assert 1 / 1.5 < np.median(ratios) < 1.5


@pytest.mark.exhaustive
def test_a_closed_loop_with_a_varied_reference_is_trusted(rng):
    u, z = regulated(rng, 1000)
    sensor = identify(u, None, z)
    assert 1 / 1.5 < stated_over_real(sensor, [regulated(rng, 2000)]) < 1.5
    assert not sensor.identification.caveats


def test_an_integrator_is_charged_for_its_drift(rng):
    def recording():
        flow = np.diff(steps(rng, 4000, 1), prepend=0)  # the level is bounded but for a random leak
        return flow, lfilter([1], [1, -1], flow + rng.normal(0, 0.002, 4000))

    ratios = []
    for _ in range(40):  # one recording holds one random walk, so single figures scatter widely
        u, z = recording()
        sensor = identify(u, None, z, windows=(1, 0, 1), structure="linear")
        ratios.append(stated_over_real(sensor, [recording() for _ in range(10)]))
    assert 1 / 2 < np.median(ratios) < 2


def test_repeats_share_their_place_whether_or_not_they_are_periodic(rng):
    lap, pause = steps(rng, 400, 2), steps(rng, 137, 2)
    u = np.concatenate([lap, pause, lap, lap])
    places = path_places(np.column_stack(soft_limit(rng, u)), 1)
    # Whole blocks of an eighth of the rows are matched, so a lap's ends can be missed.
    for start in (537, 937):
        assert np.mean(places[start : start + 400] == places[:400]) > 0.5
    assert len(set(places[:537])) == 537
    unique = path_places(np.column_stack(soft_limit(rng, steps(rng, 1000))), 1)
    assert unique.tolist() == list(range(1000))


def test_a_pickled_or_saved_sensor_holds_no_training_rows(rng, tmp_path):
    u, z = soft_limit(rng, rng.uniform(-1, 1, 600))
    sensor = identify(u, None, z)
    sensor.validate(u, None, z)  # fills whatever is cached
    pickled, saved = pickle.dumps(sensor), []
    mobydic.save(sensor, tmp_path / "sensor.json")
    json.loads((tmp_path / "sensor.json").read_text(), parse_float=lambda x: saved.append(float(x)))
    for signal in (u, z):
        inner = np.sort(signal)[1:-1]  # the extremes are knots
        assert not np.isin(inner, saved).any()
        assert not any(x.tobytes() in pickled or x.byteswap().tobytes() in pickled for x in inner)
    np.testing.assert_array_equal(pickle.loads(pickled).simulate(u), sensor.simulate(u))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(k, marks=pytest.mark.exhaustive) for k in (1, 2, 3))]
)
def test_a_run_that_leaves_the_data_comes_back(seed):
    rng = np.random.default_rng(seed)
    u, z = soft_limit(rng, np.tile(steps(rng, 200, 2), 4))
    sensor = identify(u, None, z)
    for start in sensor.limits[:, 0]:
        for level in (-1.0, 1.0):
            end = sensor.simulate(np.full(60, level), z0=start)[-1]
            assert end == pytest.approx(np.tanh(2 * level), abs=0.3)


@pytest.mark.parametrize("seed", [1, 3])
def test_curves_are_kept_only_if_their_stated_error_beats_that_of_lines(seed):
    """One discharge of a cell that warms up: a curve can read the charge off the temperature."""
    rng, count = np.random.default_rng(seed), 3000
    current = 1 + steps(rng, count, 20)
    charge = 1 - np.cumsum(current) / current.sum()
    drop = 0.05 * current + lfilter([0.002], [1, -0.98], current)
    voltage = 3.2 + 0.9 * charge + 0.1 * np.tanh(8 * charge) - drop + rng.normal(0, 0.005, count)
    warming = lfilter([0.002], [1, -0.998], current**2) + rng.normal(0, 0.02, count)
    log = current, np.column_stack([voltage, warming]), charge
    chosen, linear = (identify(*log, structure=kind).identification for kind in (None, "linear"))
    assert chosen.held_out_rmse[0] <= 1.05 * linear.held_out_rmse[0]
