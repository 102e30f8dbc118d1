"""Wild values of z are left out of training, and true peaks are not."""

import numpy as np
import pytest

import mobydic
from tests.sensors.plants import lagged, steps


def test_wild_values_do_not_decide_the_sensor():
    rng = np.random.default_rng(0)
    u = [steps(rng, 300) for _ in range(3)]
    z = [lagged(each) + rng.normal(0, 0.02, 300) for each in u[:2]]
    z[0][100], z[1][200:202] = 50, -9
    sensor = mobydic.identify(u[:2], None, z, structure="linear")
    assert sensor.identification.glitches == ((0, 100), (1, 200), (1, 201))
    assert "wild value of z: 3" in str(sensor)
    assert sensor.validate(u[2], None, lagged(u[2]), skip=30).rmse < 0.01
    assert z[0][100] == 50


@pytest.mark.parametrize("row", [0, 299])
def test_a_wild_value_at_either_end(row):
    u = steps(np.random.default_rng(0), 300)
    z = np.where(np.arange(300) == row, -999, lagged(u))
    sensor = mobydic.identify(u, None, z, structure="linear")
    assert sensor.identification.glitches == ((0, row),)
    assert sensor.validate(u, None, lagged(u), skip=60).rmse < 1e-4


def test_peaks_that_the_input_explains_are_kept():
    rng = np.random.default_rng(0)
    u = rng.normal(0, 0.01, 400)
    u[30::60] = 1
    z = 5 * np.roll(u, 2) + rng.normal(0, 0.01, 400)
    sensor = mobydic.identify(u, None, z, structure="linear")
    assert not sensor.identification.glitches
    assert sensor.validate(u, None, z, skip=5).max_error < 0.1
