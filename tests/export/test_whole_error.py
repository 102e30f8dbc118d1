"""An export's error is that against what the user asked to approximate."""

import re
from dataclasses import replace

import numpy as np
import pytest

import mobydic
from mobydic import InputError
from mobydic.control.mpc import MPC, Limit, approximate_mpc
from mobydic.export import export_c, export_vhdl, word_length
from tests.export.support import needs

X = np.linspace(0, 3, 20_001)[:, None]


def waves(X):
    return np.hstack([np.sin(2 * X), 10 * np.cos(X)])


@pytest.fixture(scope="module")
def result():
    return mobydic.approximate(waves, [[0], [3]], 6)


def stated(report):
    return np.array(re.findall(r"worst error (\S+),", report.files[0].read_text()), float)


@needs("gcc")
@pytest.mark.parametrize("dtype", ["float", "double", "int16"])
def test_the_header_states_the_error_against_the_function(dtype, result, tmp_path):
    report = export_c(result, tmp_path, dtype=dtype)
    values = report.model.predict(X) if report.model else report.run(X)
    true = np.abs(values - waves(X)).max(axis=0)
    assert (true <= stated(report) + report.input_error).all()
    np.testing.assert_allclose([stated(report), report.worst_error], [true] * 2, rtol=0.02)
    assert (report.verify().error <= report.rounding_error).all()


def test_a_tolerance_covers_the_approximation(result, tmp_path):
    tolerance = 1.01 * result.max_error
    model = export_vhdl(result, tmp_path, tolerance=tolerance).model
    assert (np.abs(model.predict(X) - waves(X)) <= tolerance).all()
    assert model.x.word.bits == word_length(result, tolerance)
    assert model.x.word.bits > word_length(result.function, tolerance)
    for dtype in ("float", "double", "fixed"):
        with pytest.raises(InputError, match="Before any rounding, output 1 is off by"):
            export_c(result, tmp_path, dtype=dtype, tolerance=result.max_error.mean())


def test_a_controller_states_its_error_against_the_law(tmp_path):
    limits = [Limit("x", -3, 3), Limit("u", -5, 5), Limit("x", -0.1, 0.1, steps=2)]
    law = MPC(([[-1]], [1]), 2, 1, 5, dt=1, limits=limits)
    report, points = export_vhdl(approximate_mpc(law, 4), tmp_path), 2 * X - 3
    true = np.abs(report.model.predict(points) - law(points)).max()
    assert stated(report) == pytest.approx(true, rel=0.05)


def test_other_weights_do_not_inherit_the_error(result, tmp_path):
    table = mobydic.load(mobydic.save(result, tmp_path / "waves.json"))
    assert (export_c(table, tmp_path).approximation_error == result.max_error).all()
    changed = replace(table, weights=2 * table.weights)
    assert not export_c(changed, tmp_path).approximation_error.any()
