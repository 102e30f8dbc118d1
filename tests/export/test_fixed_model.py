"""The fixed-point model against the float function."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mobydic import Basis, Grid, InputError, PWASFunction
from mobydic.export import FixedPoint, word_length
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import Word
from tests.export.support import (
    FUNCTIONS,
    error_in_codes,
    random_codes,
    random_function,
    random_points,
)

WORDS = st.builds(Word, st.integers(2, 32), st.booleans(), st.none())


def model_of(f, bits=12, **options):
    return FixedPoint.of(TableLayout.of(f), Word(bits), Word(bits), **options)


@settings(max_examples=200)
@given(FUNCTIONS, WORDS, WORDS)
def test_the_error_is_within_the_bound_and_the_bound_within_one_code(f, x, y):
    model = FixedPoint.of(TableLayout.of(f), x, y)
    codes = random_codes(model, 300)
    results = model(codes)
    assert (error_in_codes(f, model, codes, results) <= model.error_codes).all()
    assert (model.error_codes <= 1).all()
    assert ((results >= model.y.lowest) & (results <= model.y.highest)).all()


@given(FUNCTIONS, st.integers(2, 24))
def test_any_width_of_weights_keeps_its_bound_and_never_overflows(f, weight_bits):
    model = model_of(f, weight_bits=weight_bits)
    codes = random_codes(model, 500)
    results = model(codes)
    assert (error_in_codes(f, model, codes, results) <= model.error_codes).all()
    assert np.abs(results).max() <= 2047


@pytest.mark.parametrize(
    "knots",
    [
        np.linspace(0, 1, 8),
        np.linspace(0, 1, 9000),
        [0, 1e-9, 2e-9, 0.5, 0.5 + 1e-4, 0.5 + 4e-4, 1 - 1e-9, 1],
        np.geomspace(1e-6, 1, 300),
    ],
    ids=["even", "more cells than codes", "cells that hold no code", "geometric"],
)
def test_every_code_of_one_input(knots, rng):
    f = PWASFunction.from_table([knots], rng.normal(size=len(knots)))
    model, codes = model_of(f), np.arange(-2048, 2048)[:, None]
    assert error_in_codes(f, model, codes, model(codes)) <= model.error_codes <= 1


def test_rounding_does_not_add_up_over_many_terms():
    f = random_function(0, [(k % 5,) for k in range(60)])
    model = model_of(f, 8)
    codes = random_codes(model, 5000)
    assert error_in_codes(f, model, codes, model(codes)) <= model.error_codes <= 1


def test_the_range_of_a_sum_is_the_sum_of_the_ranges():
    f = PWASFunction(Basis.of(Grid([[0, 1]]), Grid([[0, 1]])), [1, 2, 10, 30])
    model = model_of(f)
    assert model([[-2047, -2047], [2047, 2047]]).tolist() == [-2047, 2047]
    np.testing.assert_allclose(model.y.decode([-2047, 2047]), [11, 32], rtol=1e-15)


@pytest.mark.parametrize("value", [100.0, 0.0, -0.1, 1e-200])
@pytest.mark.parametrize("signed", [True, False])
def test_equal_weights_decode_exactly_at_every_code(value, signed):
    f = PWASFunction.from_table([[0, 0.1, 1]], [value] * 3)
    model = FixedPoint.of(TableLayout.of(f), Word(12), Word(12, signed))
    assert (model.y.decode(model(np.arange(-2048, 2048))) == value).all()


def test_rounding_noise_in_a_constant_is_not_spread_over_the_codes():
    model = model_of(PWASFunction.from_table([[0, 1, 2]], [900, 900 + 2e-13, 900 - 1e-13]))
    assert not model(np.arange(-2048, 2048)).any()
    assert model.predict(0.3) == pytest.approx(900, rel=1e-15)


def test_codes_outside_the_range_count_as_the_nearest_inside():
    f = PWASFunction.from_table([[0, 1]], [5, 7], outside="nan")
    model = FixedPoint.of(TableLayout.of(f), Word(12, codes=(-100, 1000)), Word(12))
    assert model.y.decode(model([-2048, -101, 1001, 2047])) == pytest.approx([5, 5, 7, 7])
    assert model.x.encode([-np.inf, -1, 1e308]).tolist() == [-100, -100, 1000]


def test_under_extend_no_code_lies_outside_the_domain():
    f = PWASFunction.from_table([[0, 1]], [5, 7], outside="extend")
    assert model_of(f).x.decode([-2048, 2047]) == pytest.approx([0, 1])
    with pytest.raises(InputError, match="cannot extend"):
        FixedPoint.of(TableLayout.of(f), Word(12, codes=(0, 1000)), Word(12))


@given(FUNCTIONS, st.floats(1e-3, 1))
def test_word_length_is_the_shortest_whose_bound_meets_the_tolerance(f, share):
    tolerance = share * np.ptp(f.weights, axis=0) / 10
    bits = word_length(f, tolerance)
    points, shorter = random_points(f, 500), model_of(f, bits - 1)
    assert (np.abs(model_of(f, bits).predict(points) - f(points)) <= tolerance).all()
    assert (shorter.worst_error + shorter.input_error > tolerance).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: word_length(f, 1e-15), "32-bit inputs.*more than the tolerance"),
        (lambda f: word_length(f, 0), "tolerance must be positive"),
        (lambda f: word_length(f, [1, 2]), "one an output"),
        (lambda f: word_length("f", 1), "must be a PWAS function"),
        (lambda f: model_of(f)([[0.5, 1]]), "whole numbers from -2048 to 2047, not 0.5"),
        (lambda f: model_of(f)([[0, 2048]]), "not 2048"),
        (lambda f: model_of(f).predict([0, np.nan]), "NaN"),
        (lambda f: model_of(f).x.decode([1, 2, 3]), "2 columns"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call(random_function(0, [(0, 1)]))
