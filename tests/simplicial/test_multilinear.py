"""Multilinear tables, against SciPy's interpolator and dense least squares."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook
from scipy.interpolate import RegularGridInterpolator

import mobydic
from mobydic import Basis, Grid, InputError, PWASFunction
from mobydic.data.products import SparseProducts, TabledProducts
from tests import oracles


def table(knots, values, **options):
    return PWASFunction.from_table(knots, values, interpolation="multilinear", **options)


def scipy_matrix(knots, X):
    """The basis matrix, with the first axis fastest."""
    shape = [len(axis) for axis in knots]
    units = np.eye(np.prod(shape)).reshape(*shape, -1, order="F")
    return RegularGridInterpolator(knots, units)(X)


@given(oracles.seeds, st.integers(1, 3))
@settings(max_examples=40, deadline=None)
def test_values_and_slopes_equal_scipys(seed, dims):
    rng = np.random.default_rng(seed)
    knots = oracles.random_knots(rng, dims)
    values = rng.normal(size=(*map(len, knots), 2))
    f, X = table(knots, values), oracles.points_in(rng, knots, 600)
    scipys = RegularGridInterpolator(knots, values, bounds_error=False, fill_value=None)
    np.testing.assert_allclose(f(X), scipys(X), rtol=0, atol=1e-12)
    np.testing.assert_allclose(f.basis.matrix(X) @ f.weights, scipys(X), rtol=0, atol=1e-12)
    for i, axis in enumerate(knots):  # linear along each axis, so a chord of the cell is exact
        cells, below, above = np.searchsorted(axis, X[:, i]) - 1, X.copy(), X.copy()
        below[:, i], above[:, i] = axis[cells], axis[cells + 1]
        chords = (scipys(above) - scipys(below)) / np.diff(axis)[cells, None]
        np.testing.assert_allclose(f.gradient(X)[:, :, i], chords, rtol=1e-7, atol=1e-9)


def test_the_rules_for_points_outside():
    knots, values = [[0, 1, 3], [0, 20]], [[0, 4], [2, 8], [3, 19]]
    X = np.array([[-1, 10], [4, 30], [2, 5], [np.nan, 5], [np.inf, 20]])
    scipys = RegularGridInterpolator(knots, values, bounds_error=False, fill_value=None)
    clamped = scipys(X.clip([0, 0], [3, 20]))
    np.testing.assert_allclose(table(knots, values)(X), clamped)
    np.testing.assert_allclose(table(knots, values, outside="extend")(X[:4]), scipys(X[:4]))
    blanked = np.where([0, 0, 1, 0, 0], clamped, np.nan)
    np.testing.assert_allclose(table(knots, values, outside="nan")(X), blanked)
    with pytest.raises(mobydic.OutsideDomainError, match="row 0, column 0"):
        table(knots, values, outside="raise")(X)
    for rule in ("clamp", "extend"):
        f = table(knots, values, outside=rule)
        steps = [(f(X[:4] + step) - f(X[:4] - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
        np.testing.assert_allclose(f.gradient(X[:4]), np.transpose(steps), atol=1e-8)


@pytest.mark.parametrize("products", [TabledProducts, SparseProducts])
def test_the_sums_equal_dense_products(products):
    rng = np.random.default_rng(0)
    knots = oracles.random_knots(rng, 3)
    groups = [(0, 1), (2,), (2, 0, 1)]
    terms = [(Grid(knots[k] for k in group), group) for group in groups]
    X, y, scales = oracles.points_in(rng, knots, 700), rng.normal(size=(2, 700)), rng.random(700)
    G = np.hstack([scipy_matrix(grid.knots, X[:, group]) for grid, group in terms])
    G *= scales[:, None]
    layout = products(Basis(terms, interpolation="multilinear"))
    sums, moments, outsiders = layout.of(X, y, scales)
    np.testing.assert_allclose(layout.gram(sums).toarray(), G.T @ G, atol=1e-11)
    np.testing.assert_allclose(moments, y @ G, atol=1e-11)
    assert not outsiders


def test_a_fit_equals_dense_ridge_regression_and_is_saved(tmp_path):
    X, y = oracles.smooth_data(np.random.default_rng(1), 400, 2)
    knots = [np.array([0, 0.2, 0.7, 1]), np.linspace(0, 1, 5)]
    result = mobydic.fit(X, y, grid=knots, interpolation="multilinear", lam=1e-5)
    weights, dof = oracles.ridge(scipy_matrix(knots, X), y, oracles.roughness_rows(knots, 2), 4e-3)
    np.testing.assert_allclose(result.function.weights, weights, atol=1e-9)
    assert result.dof == pytest.approx(dof)
    assert mobydic.fit(X, y, grid=result).function.interpolation == "multilinear"
    loaded = mobydic.load(mobydic.save(result, tmp_path / "f.json"))
    assert loaded.interpolation == loaded.terms[0].interpolation == "multilinear"
    np.testing.assert_array_equal(loaded(X), result.function(X))


@pytest.mark.parametrize("terms", [[(0, 1, 2)], [(0, 1, 2), (1, 2)]])
def test_constraints_hold_inside_the_cells(terms):
    rng = np.random.default_rng(2)
    X, y = oracles.smooth_data(rng, 800, 3)
    options = {"grid": 3, "terms": terms, "interpolation": "multilinear", "lam": 1e-6}
    options["domain"], points = [[0, 0, 0], [1, 1, 1]], rng.random((2000, 3))
    shape = [mobydic.Bounds(0, 2), mobydic.Monotone(1), mobydic.Concave(2)]
    f = mobydic.fit(X, y, constraints=shape, **options).function
    assert -1e-7 <= f(points).min() <= f(points).max() <= 2 + 1e-7
    assert f.gradient(points)[:, 1].min() >= -1e-6
    assert (f.gradient(points * [1, 1, 0.5]) - f.gradient(points))[:, 2].min() >= -1e-6
    f = mobydic.fit(X, y, constraints=mobydic.Fixed({0: 0.4, 1: 0.55}, 1.0), **options).function
    np.testing.assert_allclose(f(points * [0, 0, 1] + [0.4, 0.55, 0]), 1.0, atol=1e-7)


def test_bad_interpolations_are_refused():
    with pytest.raises(InputError, match="Did you mean 'multilinear'"):
        mobydic.fit([0, 1], [0, 1], interpolation="bilinear")
    with pytest.raises(mobydic.TooLargeError, match="limit is 10 inputs"):
        table([[0, 1]] * 11, np.zeros([2] * 11))


def test_an_approximation_spends_no_knot_on_what_a_cell_holds_exactly():
    def func(X):
        return X[:, 0] * X[:, 1] * np.sin(3 * X[:, 2])

    box, X = [[0, 0, 0], [1, 1, 1]], np.random.default_rng(0).random((20_000, 3))
    result = mobydic.approximate(func, box, max_error=0.01, interpolation="multilinear")
    knots, values = result.function.to_table()
    assert values.shape[:2] == (2, 2)
    assert abs(RegularGridInterpolator(knots, values)(X) - func(X)).max() <= 0.01


@pytest.mark.parametrize("dims", [2, 3])
def test_a_sheet_states_how_far_a_multilinear_reading_is_off(tmp_path, dims):
    knots = [[0, 1, 3], [0, 1], [0, 2]][:dims]
    values = np.random.default_rng(dims).normal(size=tuple(map(len, knots)))
    lattice = Grid(np.linspace(0, axis[-1], 40 * axis[-1] + 1) for axis in knots).vertices()
    f = PWASFunction.from_table(knots, values)
    largest = abs(f(lattice) - RegularGridInterpolator(knots, values)(lattice)).max()

    def notes(function):
        return str(list(load_workbook(mobydic.save(function, tmp_path / "f.xlsx"))["Notes"].values))

    assert float(re.search(r"by up to (\S+) in y", notes(f))[1]) == pytest.approx(largest, rel=2e-3)
    assert "differs" not in notes(table(knots, values))
