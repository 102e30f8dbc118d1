"""Generated C, compiled by gcc and compared with Python."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobydic import Basis, Grid, InputError, PWASFunction, TooLargeError
from mobydic.export import VerificationError, export_c
from tests.export.support import (
    FUNCTIONS,
    STRICT,
    error_in_codes,
    needs,
    random_codes,
    random_function,
    random_points,
    run,
)

pytestmark = needs("gcc")
ACCURACY = {"float": 1e-5, "double": 1e-12}
RULES = ["clamp", "extend", "nan", "raise"]
SUM = [(0, 2), (2,), (3, 0, 2)]
table = PWASFunction.from_table


def assert_matches_python(f, report, points, **options):
    points = points.astype(np.float32 if report.dtype == "float" else np.float64)
    error = np.abs(report.run(points, **options) - f(points)).max(axis=0)
    assert (error <= report.worst_error).all()
    assert (error <= ACCURACY[report.dtype] * np.ptp(f(points), axis=0)).all()


def assert_matches_model(f, report):
    codes = random_codes(report.model, 2000)
    results = report.run(codes)
    np.testing.assert_array_equal(results, report.model(codes))
    assert (error_in_codes(f, report.model, codes, results) <= report.model.error_codes).all()


@pytest.mark.exhaustive(sample=5)
@pytest.mark.parametrize("dtype", ["float", "double", "int16", "int32"])
@pytest.mark.parametrize("inputs", range(1, 9))
def test_one_to_eight_inputs_run_clean_under_the_sanitizers(inputs, dtype, tmp_path):
    options = {"uneven": inputs % 2 / 2, "cells": 3, "outside": RULES[inputs // 2 % 4]}
    f = random_function(inputs, [range(inputs)], **options)
    report = export_c(f, tmp_path, dtype=dtype)
    if report.model:
        assert report.verify(sanitize=True).error <= report.model.y.step
        return
    inside = random_points(f, 3000)
    wild = np.tile(inside[0], (inputs, 5, 1))
    for column in range(inputs):
        wild[column, :, column] = [np.nan, np.inf, -np.inf, 1e38, -1e300]
    points = np.vstack([inside, f.domain, wild.reshape(-1, inputs), wild.diagonal(0, 0, 2)])
    results = report.run(points, sanitize=True)
    assert np.isnan(results[np.isnan(points).any(axis=1)]).all()
    assert np.isfinite(results[:3002]).all()
    rounded = inside.astype(results.dtype)
    assert np.abs(results[:3000] - f(rounded)).max() <= ACCURACY[dtype] * np.ptp(f.weights)


@settings(max_examples=16)
@given(FUNCTIONS, st.sampled_from(list(ACCURACY)))
def test_floating_point_matches_python(tmp_path_factory, f, dtype):
    report = export_c(f, tmp_path_factory.mktemp("c"), dtype=dtype)
    assert_matches_python(f, report, random_points(f, 2000, reach=0.1))


@settings(max_examples=20)
@given(
    FUNCTIONS,
    st.sampled_from(["int16", "uint16", "int32", "uint32"]),
    st.sampled_from([None, None, 8, 15, 31, 38]),
)
def test_fixed_point_matches_the_model_bit_for_bit(tmp_path_factory, f, dtype, weight_bits):
    report = export_c(f, tmp_path_factory.mktemp("c"), dtype=dtype, weight_bits=weight_bits)
    assert_matches_model(f, report)
    assert weight_bits or (report.model.error_codes <= 1).all()


@pytest.mark.parametrize("dtype", ACCURACY)
@pytest.mark.parametrize("outside", RULES)
def test_outside_points_follow_the_rule_of_the_function(outside, dtype, tmp_path):
    f = table([[0, 0.25, 1], [0, 1, 2]], [[1, 2, 2], [4, 3, 3], [8, 5, 5]], outside=outside)
    values = [-np.inf, -0.5, 0, 0.75, 1, 2, 1e8, np.inf, np.nan]
    points = np.array([p for p in itertools.product(values, values) if not np.isinf(p).all()])
    expected = replace(f, outside=outside.replace("raise", "nan"))(points)
    results = export_c(f, tmp_path, dtype=dtype).run(points, sanitize=True)
    np.testing.assert_allclose(results, expected, rtol=ACCURACY[dtype])


@pytest.mark.parametrize("dtype", ACCURACY)
def test_a_sum_extends_as_in_python(dtype, tmp_path):
    f = random_function(3, SUM, outputs=2, level=100.0, outside="extend")
    points = random_points(f, 2000, reach=1).astype(np.float32)
    error = np.abs(export_c(f, tmp_path, dtype=dtype).run(points) - f(points)).max(axis=0)
    assert (error <= ACCURACY[dtype] * np.ptp(f(points), axis=0)).all()


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_one_rounding_step_outside_gives_the_edge_value(real, tmp_path):
    report = export_c(table([[0.1, 0.7]], [1, 2], outside="nan"), tmp_path, dtype=real)
    edges = np.nextafter(real([0.1, 0.7]), real([0, 1]))
    np.testing.assert_allclose(report.run([*edges, 0.70001]), [1, 2, np.nan], rtol=1e-6)


@pytest.mark.parametrize("dtype", ACCURACY)
@pytest.mark.parametrize(
    ("knots", "values"),
    [
        ([0, 1e8, 2e8], [0, 3, 1]),
        ([0, 1, 2], [1e-7, 3e-7, 2e-7]),
        ([0, 1.4e-6, 4e-6], [0, 3, 1]),
        ([0, 1, 2], [900.1, 904.7, 902.3]),
        (np.linspace(1000.1, 1001.3, 7), np.arange(7) % 2),
        (np.linspace(0.1, 0.8, 1001), np.arange(1001) % 2),
        (np.geomspace(0.1, 0.8, 500), np.arange(500) % 2),
    ],
    ids=["wide", "tiny weights", "tiny knots", "level", "far", "rough even", "rough uneven"],
)
def test_awkward_scales_keep_their_accuracy(knots, values, dtype, tmp_path):
    f = table([knots], values)
    points = np.vstack([random_points(f, 5000), np.reshape(knots, (-1, 1))])
    assert_matches_python(f, export_c(f, tmp_path, dtype=dtype), points)


@pytest.mark.parametrize("real", [np.float32, np.float64])
@pytest.mark.parametrize("legacy", [False, "1.13"])
def test_constants_round_trip(real, legacy, tmp_path, rng):
    weights = rng.normal(size=50) * 10.0 ** rng.integers(-30, 30, 50)
    with np.printoptions(precision=3, legacy=legacy):
        source = export_c(table([range(50)], weights), tmp_path, dtype=real).files[1].read_text()
    written = re.search(r"weights\[50\] = \{(.*?)\}", source, re.DOTALL)[1].replace("f", "")
    np.testing.assert_array_equal(list(map(real, written.split(","))), weights.astype(real))


@pytest.mark.parametrize(
    ("knots", "values", "reason"),
    [
        ([1000000.1, 1000000.2], [0, 1], "float cannot resolve input 0.*0.0625 apart"),
        ([0, 1, 1 + 1e-8, 2], [0, 0, 1, 1], "float cannot resolve input 0 from 1.0"),
        ([0, 1], [0, 1e39], "overflow float"),
        ([0, 1], [-3e38, 3e38], "overflow float"),
        ([0, 1e39], [0, 1], "overflows float"),
        ([0, 1], [0, 1e-50], "more than 1e-05 of its range"),
        ([0, 1], [4000, 4000.5], "more than 1e-05 of its range"),
    ],
)
def test_what_float_cannot_hold_is_refused_and_right_in_double(knots, values, reason, tmp_path):
    f = table([knots], values)
    with pytest.raises(InputError, match=reason):
        export_c(f, tmp_path)
    assert not list(tmp_path.iterdir())
    assert_matches_python(f, export_c(f, tmp_path, dtype="double"), random_points(f, 500))


def test_a_narrow_output_far_from_zero_is_as_right_as_a_float_can_be(tmp_path):
    report = export_c(table([[0, 0.3, 1]], [300.1, 300.9, 300.4]), tmp_path)
    assert report.verify().error <= 0.51 * np.spacing(np.float32(300))


def test_a_tolerance_admits_or_refuses_float(tmp_path):
    f = table([[0, 1]], [4000, 4000.5])
    assert export_c(f, tmp_path, tolerance=1e-3).verify().error <= 1e-3
    with pytest.raises(InputError, match="more than the tolerance"):
        export_c(f, tmp_path, tolerance=1e-6)


def test_a_tolerance_chooses_the_word(tmp_path):
    f = table([[0, 0.1, 1]], [0, 1, 0])
    words = [export_c(f, tmp_path, dtype="fixed", tolerance=t).dtype for t in (1e-3, 1e-5)]
    assert words == ["int16_t", "int32_t"]
    with pytest.raises(InputError, match="16-bit inputs"):
        export_c(f, tmp_path, dtype="int16", tolerance=1e-5)


@pytest.mark.parametrize("dtype", ["float", "double", "int16", "int32"])
def test_equal_weights_give_exactly_that_value(dtype, tmp_path):
    report = export_c(table([[0, 0.1, 1]], [100] * 3), tmp_path, dtype=dtype)
    if report.model:
        codes = np.linspace(*report.model.x.word.limits, 2**16).round()
        assert (report.model.y.decode(report.run(codes)) == 100).all()
    else:
        assert (report.run(np.linspace(0, 1, 1000)) == 100).all()


def test_codes_of_a_converter_map_onto_the_domain(tmp_path):
    f = random_function(1, [(0, 1)])
    codes = {"input_codes": ([100, 0], [4000, 1023]), "output_codes": (0, 255)}
    report = export_c(f, tmp_path, dtype="uint16", **codes)
    np.testing.assert_allclose(report.model.x.decode(codes["input_codes"]), f.domain)
    assert_matches_model(f, report)


@pytest.mark.parametrize("outputs", [1, 3])
def test_four_axes_look_up_their_order_ties_included(outputs, tmp_path, rng):
    f = table([range(5)] * 4, rng.normal(size=(5, 5, 5, 5, outputs)))
    report = export_c(f, tmp_path)
    assert "table_starts0" in report.files[1].read_text()
    every_order = np.array(list(itertools.product([0, 1.25, 2.5, 3.75, 4], repeat=4)))
    assert_matches_python(f, report, every_order, sanitize=True)
    assert report.verify(sanitize=True).error.max() < 1e-5


def test_a_large_table_is_indexed_with_32_bits(tmp_path, rng):
    f = table([np.arange(200.0)] * 2, rng.normal(size=(200, 200)))
    report = export_c(f, tmp_path, dtype="int16")
    assert "int32_t cell" in report.files[1].read_text()
    assert_matches_model(f, report)


@pytest.mark.parametrize("dtype", ["float", "double", "int16", "int32"])
def test_the_object_has_only_constants_and_calls_nothing(dtype, tmp_path):
    report = export_c(random_function(2, SUM, outputs=2, uneven=1), tmp_path, dtype=dtype)
    flags = ["-O0", "-fno-stack-protector", "-Wshadow", "-Wdouble-promotion", "-Wcast-qual"]
    run("gcc", *STRICT, *flags, "-c", "table.c", folder=tmp_path)
    symbols = [line.split() for line in run("nm", "-S", "table.o", folder=tmp_path).splitlines()]
    assert {symbol[-2] for symbol in symbols} == {"T", "t", "r"}
    stored = sum(
        int(size, 16) for _, size, kind, name in symbols if kind == "r" and "nan" not in name
    )
    assert stored <= report.bytes <= stored + 12 * 8  # even axes are described in the code


@needs("g++")
def test_two_exports_and_their_tests_link_into_one_cpp_program(tmp_path):
    export_c(table([[0, 1]], [0, 2]), tmp_path, "first")
    export_c(random_function(0, SUM, outputs=2), tmp_path, "second", "int16")
    export_c(random_function(0, SUM, outside="extend"), tmp_path, "third", "double")
    (tmp_path / "main.cpp").write_text(
        '#include "first.h"\n#include "second.h"\n#include "third.h"\n'
        "int main() { float x = 0.25f; first(&x, &x);\n"
        "  return (x != 0.5f) + first_self_test() + second_self_test() + third_self_test(); }\n"
    )
    run("gcc", *STRICT, "-c", *tmp_path.glob("*.c"), folder=tmp_path)
    run("g++", "-Wall", "-Werror", "main.cpp", *tmp_path.glob("*.o"), folder=tmp_path)
    run("./a.out", folder=tmp_path)


@pytest.mark.parametrize(("dtype", "weight"), [("float", "3.0f"), ("int16", "65534")])
def test_a_wrong_weight_fails_both_checks(dtype, weight, tmp_path):
    report = export_c(table([[0, 1, 2]], [0, 3, 1], outside="nan"), tmp_path, dtype=dtype)
    build = ["gcc", *STRICT, "-DTABLE_TEST_MAIN", "table.c", "table_test.c"]
    run(*build, folder=tmp_path)
    assert "PASS" in run("./a.out", folder=tmp_path)
    wrong = {"3.0f": "3.0001f", "65534": "65533"}[weight]
    report.files[1].write_text(report.files[1].read_text().replace(weight + ",", wrong + ",", 1))
    with pytest.raises(VerificationError, match="The C is wrong at"):
        report.verify()
    run(*build, folder=tmp_path)
    with pytest.raises(AssertionError, match="FAIL"):
        run("./a.out", folder=tmp_path)


def test_verify_takes_the_users_points_and_names_a_missing_tool(tmp_path, monkeypatch):
    f = random_function(4, SUM, outside="extend")
    report = export_c(f, tmp_path)
    assert report.verify(random_points(f, 70, reach=50)).points == 70
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(VerificationError, match="needs gcc"):
        report.verify()


def test_the_header_and_the_report_state_units_ranges_size_and_error(tmp_path):
    f = table([[800, 6000], [0, 0.3, 1]], [[1, 2, 3], [4, 5, 9]], input_names=["speed", "load"])
    report = export_c(f, tmp_path, input_units=["rpm", ""], output_units="°C")
    for text in (report.files[0].read_text(), str(report)):
        assert '"speed" in "rpm", from 800 to 6000' in text
        assert 'in "degC", from 1 to 9' in text
        assert "6 weights on 2 x 3 knots" in text
        assert f"{report.bytes} bytes" in text
        assert 1 <= float(re.search(r"worst error (\S+),", text)[1]) / report.worst_error[0] < 1.01
    counts = {"weights read": 3, "multiplications": 3, "divisions": 1, "search steps": 1}
    assert report.operations == counts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "flaot"}, "Did you mean 'float'"),
        ({"dtype": np.int8}, "Unknown dtype"),
        ({"input_codes": (0, 10)}, "for fixed point"),
        ({"dtype": "int16", "input_codes": (0, 40000)}, "input_codes must lie from -32768"),
        ({"dtype": "int16", "output_codes": (5, 5)}, "output_codes must be whole numbers"),
        ({"dtype": "int16", "input_codes": 7}, "input_codes must be the lowest and the highest"),
        ({"dtype": "int32", "weight_bits": 48}, "overflow the sums"),
        ({"input_units": ["m"]}, "input_units must be 2 strings"),
    ],
)
def test_bad_options_are_named(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_c(random_function(0, [(0, 1)]), tmp_path, **options)


def test_too_many_weights_are_refused(tmp_path):
    basis = Basis.of(Grid([range(2049)] * 2))
    with pytest.raises(TooLargeError, match="4,194,304"):
        export_c(PWASFunction(basis, np.zeros(basis.size)), tmp_path)
