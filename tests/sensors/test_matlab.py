"""`virtualSensor`. The recorded cases are replayed in tests/matlab."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import mobydic
from mobydic.matlab import pwas, virtualSensor, virtualsensor
from tests.export.support import STRICT, needs, run
from tests.sensors.plants import lagged, steps

OPTS = {"np": 2, "Ts": 0.1, "order": 1, "lambda": 1e-9}
RNG = np.random.default_rng(0)
U, Y = steps(RNG, 300, 2), steps(RNG, 300, 3)
Z = lagged(U + Y, 0.5)
FULL = virtualSensor(1, 1, 1, 2, 1, 1).identify(U, Y, Z, OPTS)


def test_a_full_sensor_evaluates():
    estimate = FULL.eval(U[:, None], Y[:, None], Z[0])
    assert estimate.shape == (300, 1)
    np.testing.assert_allclose(estimate[:, 0], Z, atol=1e-5)
    assert FULL.getFunction().getDomainDimensions() == FULL.getNumberOfDimensions() == 4
    assert FULL.getNumberOfPartitions().tolist() == [2] * 4


@pytest.mark.parametrize("value", [np.nan, 1.2])
def test_a_stray_sample_does_not_end_the_run(value):
    u = np.where(np.arange(300) == 100, value, U)
    with pytest.warns(mobydic.StraySampleWarning, match="row 101"):
        np.testing.assert_allclose(FULL.eval(u, Y)[130:], Z[130:], atol=1e-3)


def test_a_run_starts_from_0_and_recovers():
    estimate = virtualSensor(1, 1, 1, 2, 1, 1).identify(U, Y, 900 + Z, OPTS).eval(U, Y)
    assert estimate[0] == 0
    np.testing.assert_allclose(estimate[40:], 900 + Z[40:], atol=1e-4)


@pytest.mark.parametrize("shift", [-100, 100])
def test_a_constant_error_is_the_largest(shift):
    _, errors = FULL.validate(U, Y, Z + shift)
    assert errors == pytest.approx({"RMSE": 100, "MAX": 100})
    assert plt.get_fignums()
    plt.close("all")


def test_a_given_domain_a_window_of_0_and_mixed_scales():
    u = np.column_stack([U, 1e5 * (2 + Y)])
    domain = {"umin": [-2, 0], "umax": [2, 4e5]}
    sensor = virtualSensor(2, 1, 1, 1, 0, 0).identify(u, Z, U + Y, OPTS | {"domain": domain})
    assert sensor.getDomain()["umax"].tolist() == [2, 4e5]
    assert sensor.getNumberOfDimensions() == 2
    np.testing.assert_allclose(sensor.eval(u, Z), U + Y, atol=1e-6)


def test_signals_that_are_not_read_have_a_range_too():
    blank = virtualSensor(1, 1, 1, 1, 0, 0)
    domain = blank.identify(U, Y, Z, OPTS | {"domain": {"ymax": 9}}).getDomain()
    assert domain["ymax"] == 9
    assert domain["zmin"] == pytest.approx(Z.min() - 0.05 * np.ptp(Z))
    assert blank.identify(U, Y, Z, OPTS | {"domain": domain}).getDomain() == domain
    assert blank.identify(U, Y, Z, 2, [[-3, -4, -5], [3, 4, 5]]).getDomain()["zmax"] == 5


def test_tables_need_not_bear_the_default_names():
    frame = pd.DataFrame({"speed": U, "load": Y, "soot": Z})
    u, z = frame[["speed", "load"]], frame[["soot"]]
    sensor = virtualSensor(2, 0, 1, 1, 0, 1).identify(u, [], z, OPTS)
    np.testing.assert_allclose(sensor.eval(u)[30:], z[30:], atol=1e-5)


def test_no_lag_crosses_recordings():
    u, z = [[1, 0, 1, 0], [0, 1, 1, 0]], [[0, 1, 0.5, 1.25], [4, 2, 2, 2]]
    sensor = virtualSensor(1, 0, 1, 1, 0, 1, {"current": 0}).identify(u, [], z, OPTS | {"np": 1})
    np.testing.assert_allclose(sensor.sensor.function.gradient([0.5, 1.5]), [1, 0.5], atol=1e-6)
    assert len(sensor.validate(u[1], z[1], {"plot": 0})[0]) == 3


def test_version_1_forms():
    blank = virtualsensor(1, 1, 1, 2, 2, 1, {"reducedComplexity": 1})
    test, box = (U[:90], Y[:90], Z[:90]), [[-3] * 3, [3] * 3]
    for rest in [(), (box,), test, (*test, box), (*test, [], {"order": 1}), (box, {"order": 1})]:
        sensor = blank.identify(U, Y, Z, 2, *rest)
        info = sensor.getIdentificationInformation()
        assert (info["test_error"] is not None) == (len(rest) > 2)
        assert (sensor.getDomain()["zmax"] == 3) == any(each is box for each in rest)
        assert sensor.validate(U, Y, Z, {"plot": 0})[1]["MAX"] < 1e-2
    assert [type(f) for f in sensor.getFunction()] == [pwas, pwas]
    assert not blank.isIdentified()


def test_no_inputs_and_names():
    sensor = virtualSensor(0, 1, 1, 0, 1, 1).identify([], Y, lagged(Y), OPTS)
    np.testing.assert_array_equal(sensor.eval(Y, 0.5), sensor.eval([], Y, 0.5))
    assert sensor.eval(Y, 0.5)[0] == pytest.approx(0.4 + 0.2 * Y[0], abs=1e-6)
    named = sensor.setMeasurableOutputNames(["p"]).setUnmeasurableOutputNames("soot")
    assert named.sensor.regressors == ("p[t]", "soot[t-1]")
    assert sensor.getMeasurableOutputNames() == ["y1"]


@needs("gcc")
def test_generated_c_reads_the_callers_buffers(tmp_path):
    assert FULL.generateC({"folder": tmp_path})["memory_size"] == 81
    (tmp_path / "main.c").write_text(
        '#include "virtualSensor.h"\n#include <stdio.h>\n'
        "int main(void) { float u[1][2] = {{0.5f, -0.25f}}, y[1][1] = {{0.125f}};\n"
        'float past[1][1] = {{-0.5f}}, z; estimate(u, y, past, &z); printf("%.8f", z); }\n'
    )
    run("gcc", *STRICT, *tmp_path.glob("*.c"), "-o", "main", folder=tmp_path)
    expected = FULL.sensor.function([0.5, -0.25, 0.125, -0.5])
    assert float(run(tmp_path / "main", folder=tmp_path)) == pytest.approx(expected, abs=1e-6)


@needs("ghdl")
def test_generated_vhdl(tmp_path):
    result = FULL.generateVHDL({"folder": tmp_path, "inputRepresentation": "unsigned"})
    assert result["report"].verify(U[:60], Y[:60]).error < 4 * result["scale_u"]["A"]
    assert result["latency"] == result["report"].latency
    limits, scale = result["range"], result["scale_x"]
    np.testing.assert_allclose(scale["A"] * limits["xmax"] + scale["b"], limits["xmax_cir"])
    assert (limits["umin_cir"], limits["umax_cir"]) == (0, 4095)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: virtualSensor(1, 1, 2, 1, 1, 1), "nz must be 1"),
        (lambda: virtualSensor(2, 1, 1, [1, 2, 3], 1, 1), "mu must be one length"),
        (lambda: virtualSensor(1, 1, 1, 1, 1, 1, {"curent": 0}), "Did you mean 'current'"),
        (lambda: virtualSensor(1, 1, 1, 1, 1, 1).eval(U, Y), "not identified"),
        (lambda: FULL.identify(U, Y, Z, {"np": 2}), "Ts"),
        (lambda: FULL.identify(U, 0 * Y, Z, OPTS), "y1 is constant"),
        (lambda: FULL.identify(U, Y, Z, OPTS | {"domain": {"umax": 0}}), "outside the domain"),
        (lambda: FULL.identify(U, Y, Z, OPTS, opts=OPTS), "opts is given twice"),
        (lambda: FULL.identify(U, Y, Z, 2, P=3), "P is given twice"),
        (lambda: FULL.validate(U, Y, Z, {"plot": 0}, opts={"plot": 0}), "opts is given twice"),
        (lambda: FULL.eval(U), "eval takes"),
        (lambda: FULL.generateVHDL({"outputResolution": 8}), "fed back"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(mobydic.InputError, match=message):
        call()
