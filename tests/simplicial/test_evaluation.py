import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks import baseline
from mobydic import Basis, Grid, InputError, OutsideDomainError, PWASFunction, TooLargeError
from tests.oracles import points_in, random_knots, seeds


def random_sum(rng, outside="clamp"):
    knots = random_knots(rng, 4)
    groups = [(2, 0), (1,), (0, 1, 3), (3, 2)]
    basis = Basis((Grid(knots[i] for i in group), group) for group in groups)
    return knots, PWASFunction(basis, rng.normal(size=(basis.size, 2)), outside=outside)


def plane(outside):
    return PWASFunction.from_table([[0, 1], [0, 1]], [[0, 3], [2, 5]], outside=outside)


@given(seeds, st.integers(1, 6))
def test_values_and_basis_match_the_baseline(seed, dims):
    rng = np.random.default_rng(seed)
    knots = random_knots(rng, dims, most=12 // dims + 1)
    basis = Basis.of(Grid(knots))
    X = np.vstack([points_in(rng, knots, 600), basis.terms[0].grid.vertices()[:50]])
    weights, expected = rng.normal(size=basis.size), baseline.basis(knots, X)
    assert abs(basis.matrix(X) - expected).max() < 1e-12
    assert_allclose(PWASFunction(basis, weights)(X), expected @ weights, atol=1e-11)


@given(seeds)
def test_a_sum_is_its_terms_added(seed):
    rng = np.random.default_rng(seed)
    knots, function = random_sum(rng)
    X = points_in(rng, knots, 300)
    terms = zip(function.basis.terms, function.basis.slices, strict=True)
    expected = sum(baseline.basis(g.knots, X[:, c]) @ function.weights[s] for (g, c), s in terms)
    assert_allclose(function(X), expected, atol=1e-11)
    assert_allclose(function.basis.matrix(X) @ function.weights, expected, atol=1e-11)
    assert_allclose(sum(term(X) for term in function.terms), expected, atol=1e-11)


@pytest.mark.parametrize("outside", ["clamp", "extend"])
@given(seed=seeds)
def test_the_gradient_matches_differences_inside_and_outside(outside, seed):
    rng = np.random.default_rng(seed)
    _, function = random_sum(rng, outside)
    low, high = function.domain
    X = low + (high - low) * rng.uniform(-0.3, 1.3, (40, 4))
    for i, step in enumerate(np.diag(1e-9 * (high - low))):
        slopes = (function(X + step) - function(X - step)) / 2e-9
        scaled = function.gradient(X)[:, :, i] * (high - low)[i]
        assert_allclose(scaled, slopes, atol=1e-5 * np.abs(function(X)).max(), rtol=1e-4)


def test_the_error_falls_with_the_square_of_the_cell_size(rng):
    X, errors = rng.random((20_000, 2)), []
    for count in (9, 17, 33):
        axis = np.linspace(0, 1, count)
        function = PWASFunction.from_table([axis, axis], np.outer(np.sin(3 * axis), np.exp(axis)))
        errors.append(np.abs(function(X) - np.sin(3 * X[:, 0]) * np.exp(X[:, 1])).max())
    assert_allclose(np.divide(errors[:-1], errors[1:]), 4, rtol=0.15)


@pytest.mark.parametrize(
    ("outside", "value", "gradient"),
    [("clamp", 3.5, [0, 3]), ("extend", 5.5, [2, 3]), ("nan", np.nan, [np.nan, np.nan])],
)
def test_rules_for_outside_points(outside, value, gradient):
    assert_allclose(plane(outside)([2, 0.5]), value)
    assert_allclose(plane(outside).gradient([2, 0.5]), gradient)


def test_the_raise_rule_names_the_point():
    function, X = plane("raise"), [[0, 0], [0.5, -1]]
    for call in (function, function.gradient, lambda X: function.basis.matrix(X, outside="raise")):
        with pytest.raises(OutsideDomainError, match="row 1, column 1"):
            call(X)


def test_the_extension_is_continuous_across_knots(rng):
    function = PWASFunction.from_table([[0, 1, 3], [0, 1, 2]], rng.random((3, 3)), outside="extend")
    assert_allclose(function([7, 1 - 1e-10]), function([7, 1 + 1e-10]), atol=1e-8)


def test_a_clamped_point_takes_its_slope_from_the_face():
    function = PWASFunction.from_table([[0, 1], [0, 1]], [[0, 1], [0, 5]])
    assert_allclose(function.gradient([[-1, 0], [2, 1]]), [[0, 1], [0, 5]])


@pytest.mark.parametrize("outside", ["clamp", "extend", "nan", "raise"])
@pytest.mark.parametrize("knots", [[0.1, 0.4, 0.7], [0.1, 0.100001, 0.7], [0.1, 0.3, 0.7]])
def test_rounding_steps_and_nan(outside, knots):
    function = PWASFunction.from_table([knots], [1, 1, 4], outside=outside)
    X = [np.nextafter(0.1, 0), np.nan, np.nextafter(0.7, 1)]
    assert_allclose(function(X), [1, np.nan, 4])
    assert_array_equal(np.isnan(function.gradient(X)[:, 0]), [False, True, False])


@pytest.mark.parametrize("knots", [[0, 1, 2], [0, 0.3, 2], [0, 1e-9, 2]])
def test_huge_and_infinite_points_are_clamped(knots):
    function = PWASFunction.from_table([knots], [5, 6, 7])
    assert_array_equal(function([-np.inf, -1e308, 1e308, np.inf]), [5, 5, 7, 7])


def test_a_descending_axis():
    function = PWASFunction.from_table([(1, 2, 3), (6, 5, 4)], np.arange(10, 91, 10).reshape(3, 3))
    assert_allclose(function([[1.5, 4.5], [2.2, 5.8]]), [40, 48])


def test_a_table_of_several_outputs_round_trips(rng):
    knots, values = [[0, 1, 3], [0, 2]], rng.random((3, 2, 4))
    function = PWASFunction.from_table(knots, values)
    assert_allclose(function([3, 0]), values[2, 0])
    assert_array_equal(function.to_table()[1], values)
    assert function.size == 24


def test_the_shape_of_the_points_is_kept():
    assert plane("clamp")(np.zeros((3, 4, 2))).shape == (3, 4)
    assert plane("clamp")(np.zeros((0, 2))).shape == (0,)
    assert np.shape(plane("clamp")([0, 0])) == ()
    with pytest.raises(InputError, match="2 columns"):
        plane("clamp")(np.zeros((2, 3)))


def test_many_rows_in_any_layout(rng):
    knots, function = random_sum(rng)
    X = points_in(rng, knots, 300_000)
    values = function(X)
    assert_array_equal(values[-5:], function(X[-5:]))
    assert_array_equal(function(np.asfortranarray(X)), values)
    assert_array_equal(function(X[::-1].astype(">f8")), values[::-1])


def test_a_function_is_a_value(rng):
    values = rng.random(3)
    function = PWASFunction.from_table([[0, 1, 2]], values)
    before, values[:] = function(0.5), 0
    assert pickle.loads(pickle.dumps(function))(0.5) == function(0.5) == before


@pytest.mark.parametrize(
    ("knots", "values", "message"),
    [
        ([[0, 1, 1]], [1, 2, 3], r"knots\[0\] must increase"),
        ([[0]], [1], "two knots"),
        ([[0, np.nan]], [1, 2], "finite"),
        ([[0, 1]], [1, np.inf], "values must be finite"),
        ([[0, 1], [0, 1, 2]], np.ones((3, 2)), "shape"),
        ([[0, 1]], [1j, 2], "complex"),
    ],
)
def test_bad_tables(knots, values, message):
    with pytest.raises(InputError, match=message):
        PWASFunction.from_table(knots, values)


def test_a_huge_grid_is_refused_with_advice():
    with pytest.raises(TooLargeError, match="sum of terms"):
        Grid([np.arange(11)] * 20)
