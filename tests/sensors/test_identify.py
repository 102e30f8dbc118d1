"""`mobydic.identify` on simulated plants."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import mobydic
from mobydic import identify
from tests.sensors.plants import bilinear, lagged, steps

LINE = {"windows": (1, 0, 1), "structure": "linear"}


def slopes(sensor):
    found = sensor.function.gradient(sensor.level[[tap.signal for tap in sensor.taps]])
    return dict(zip(sensor.regressors, found.T, strict=True))


@pytest.mark.exhaustive
def test_defaults_learn_a_nonlinear_plant_to_below_its_noise(rng):
    u, fresh = steps(rng, 1500, 2), 0.9 * steps(rng, 500, 2)
    sensor = identify(u, None, bilinear(u) + rng.normal(0, 0.05, 1500))
    assert sensor.validate(fresh, None, bilinear(fresh), skip=20).rmse < 0.03
    assert sensor.size <= 2000
    assert "held-out free-run RMSE" in str(sensor)


def test_no_lag_crosses_recordings():
    sensor = identify([[1, 0, 1, 0], [0, 1, 1, 0]], None, [[0, 1, 0.5, 1.25], [4, 2, 2, 2]])
    assert slopes(sensor) == pytest.approx({"u[t]": 0, "u[t-1]": 1, "z[t-1]": 0.5}, abs=1e-7)


def test_gaps_in_any_signal(rng):
    u = steps(rng, 600)
    z = lagged(u)
    u[[100, 101, 350]], z[rng.random(600) < 0.2], z[400:450] = np.nan, np.nan, np.inf
    assert slopes(identify(u, None, z, **LINE)) == pytest.approx({"u[t]": 0.2, "z[t-1]": 0.8})


def test_z_known_only_now_and_then(rng):
    u = steps(rng, 900)
    z = np.where(np.arange(900) % 7 == 0, lagged(u), np.nan)
    found = slopes(identify(u, None, z, **LINE))
    assert found == pytest.approx({"u[t]": 0.2, "z[t-1]": 0.8}, abs=0.01)


def test_a_plant_that_saturates_gets_a_limit(rng):
    u, z = steps(rng, 800, 10), np.zeros(800)
    for t in range(1, 800):
        z[t] = min(0.9 * z[t - 1] + 0.2 * u[t], 0.5)
    sensor = identify(u, None, z, **LINE)
    assert sensor.limits[1] == 0.5
    assert sensor.validate(u, None, z, z[:1]).rmse < 1e-3


def test_curves_carry_their_trend_past_the_data(rng):
    u, wider = steps(rng, 2000, 2), 1.3 * steps(rng, 500, 2)
    z = lagged(u**3) + rng.normal(0, 0.01, 2000)
    sensor = identify(u, None, z, windows=(1, 0, 1), structure="additive")
    assert sensor.validate(wider, None, lagged(wider**3), skip=30).rmse < 0.02


def test_refinement_removes_the_bias_of_a_noisy_past(rng):
    u = steps(rng, 2000)
    z = lagged(u, 0.9) + rng.normal(0, 0.1, 2000)
    plain, refined = identify(u, None, z, refine=False, **LINE), identify(u, None, z, **LINE)
    assert slopes(plain)["z[t-1]"] < 0.8
    assert slopes(refined)["z[t-1]"] == pytest.approx(0.9, abs=0.01)
    assert (plain.identification.refined, refined.identification.refined) == (False, True)


def test_a_run_starts_from_the_level_of_the_data(rng):
    u = steps(rng, 400)
    estimate = identify(u, None, 900 + lagged(u)).simulate(u)
    assert np.abs(estimate - 900).max() < 1
    np.testing.assert_allclose(estimate[100:], 900 + lagged(u)[100:], atol=1e-6)


def test_a_given_domain_a_window_of_0_and_mixed_scales(rng):
    u, y = steps(rng, 400), 1e5 * (2 + steps(rng, 400, 3))
    options = {"windows": (2, [1, 0], 0), "structure": "full", "grid": 2, "domain": {"u": (-3, 4)}}
    sensor = identify(u, np.column_stack([y, u**3]), u + y / 1e5, **options)
    assert sensor.regressors == ("u[t]", "u[t-1]", "y0[t]")
    assert sensor.function.basis.terms[0].grid.intervals == (2, 2, 2)
    assert sensor.domain[:, 0].tolist() == [-3, 4]
    assert 0.8e5 < sensor.domain[0, 1] < 1e5
    assert sensor.validate(u, np.column_stack([y, u]), u + y / 1e5).max_error < 1e-6


@pytest.mark.parametrize(
    ("structure", "terms"),
    [
        ("full", [(0, 1, 2)]),
        ("per-lag", [(0,), (1, 2)]),
        ("additive", [(0,), (1,), (2,)]),
        ([("u[t-1]", "z"), 0], [(1, 2), (0,)]),
    ],
)
def test_structures(structure, terms, rng):
    u = steps(rng, 300)
    sensor = identify(u, None, lagged(u), windows=(2, 0, 1), structure=structure, grid=2, lam=1e-6)
    assert [term.columns for term in sensor.function.basis.terms] == terms
    assert sensor.validate(u, None, lagged(u), lagged(u)[:1]).max_error < 1e-6


def test_coupled_estimates_with_names(rng):
    u, z = steps(rng, 800), np.zeros((800, 2))
    for t in range(1, 800):
        z[t] = [[0.7, 0.2], [-0.3, 0.8]] @ z[t - 1] + [u[t], 0]
    truth = pd.DataFrame(z * [1, 1e4], columns=["a", "b"])
    noisy = truth + rng.normal(0, [0.1, 1e3], z.shape)
    inputs = pd.DataFrame({"speed": u, "idle": 1.0})
    sensor = identify(inputs, None, noisy, **LINE)
    assert sensor.regressors == ("speed[t]", "idle[t]", "a[t-1]", "b[t-1]")
    result = sensor.validate(inputs[["idle", "speed"]], None, truth, skip=50)
    assert (result.rmse < [0.02, 200]).all()


def test_constraints_survive_refinement(rng):
    u = steps(rng, 600)
    z = lagged(np.sin(2.5 * u)) + rng.normal(0, 0.1, 600)
    constraints = [mobydic.Monotone("u"), mobydic.Bounds(-0.6, 0.7)]
    options = {"windows": (1, 0, 1), "structure": "additive", "grid": 8, "lam": 1e-7}
    free, sensor = (identify(u, None, z, constraints=c, **options) for c in (None, constraints))
    assert np.diff(free.function.weights[:9]).min() < -0.01
    assert np.diff(sensor.function.weights[:9]).min() > -1e-10
    assert sensor.identification.refined
    assert (sensor.simulate(u).min(), sensor.simulate(u).max()) == (-0.6, 0.7)


def test_an_integrator_gets_an_observer_if_the_data_allow_one(rng):
    u = steps(rng, 4000, 20)
    z = lfilter([0.01], [1, -1], u) + np.linspace(0, 4, 4000)
    y = z + rng.normal(0, 0.1, 4000)
    observer = identify(u, y, z, windows=1, structure="linear")
    assert observer.identification.cold_start
    assert observer.validate(u, y, z, skip=200).rmse < 0.03
    counter = identify(u, None, z, **LINE)
    assert counter.validate(u, None, z, z[:1]).rmse < 1e-6


def test_current_off_reads_only_the_past(rng):
    u = steps(rng, 200)
    assert identify(u, None, lagged(u), current=False, **LINE).regressors == ("u[t-1]", "z[t-1]")


def test_constant_signals(rng):
    assert identify(steps(rng, 50), None, np.full(50, 7.0)).simulate([0.0]) == pytest.approx(7)
    assert identify(np.ones(50), None, np.full(50, 7.0)).simulate([1.0]) == pytest.approx(7)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"u": None}, "nothing to estimate z from"),
        ({"u": np.zeros(99)}, "z has 100 rows but u has 99"),
        ({"u": np.zeros((1, 100))}, "Transpose"),
        ({"u": [np.zeros(100)] * 2}, "2 recordings but z holds 1"),
        ({"z": np.full(100, np.nan)}, "z has no finite value"),
        ({"windows": (1, 1)}, "windows must be"),
        ({"windows": (-1, 0, 1)}, "window of u"),
        ({"windows": 0}, "all 0"),
        ({"windows": 200}, "in a row"),
        ({"structure": "ful"}, "Did you mean 'full'"),
        ({"structure": [["z[t]"]]}, "cannot read z"),
        ({"structure": "full", "windows": 12}, "max_weights"),
        ({"domain": {"u": (0, 0.5)}}, "outside the domain"),
        ({"constraints": ["monotone"]}, "constraints must hold"),
        ({"lam": -1}, "lam"),
    ],
)
def test_bad_input_is_named(changes, message):
    data = {"u": np.linspace(0, 1, 100), "y": None, "z": np.arange(100.0) ** 2}
    with pytest.raises(mobydic.InputError, match=message):
        identify(**data | changes)
