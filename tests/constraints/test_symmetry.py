"""Periodic and symmetric functions, and shapes on part of an axis."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg

import mobydic
from mobydic import Concave, Convex, InputError, Monotone, Periodic, Symmetric
from mobydic.sklearn import PWASRegressor
from tests.constraints.judges import BACKENDS, dense_objective, least_squares_under, points_on

CUBE = [[-1, -1, -1], [1, 1, 1]]


def rows(rng, count=300, inputs=3):
    X = rng.uniform(-1, 1, (count, inputs))
    return X, np.exp(X[:, 0]) * (2 + X[:, -1]) + X.sum(axis=1) + 0.1 * rng.normal(size=count)


def moved(points, x):
    return np.column_stack([np.broadcast_to(x, len(points)), points[:, 1:]])


def tied_points(constraint, points):
    """Return points a and b, a sign and a total, such that f(a) + sign f(b) must be the total."""
    if isinstance(constraint, Periodic):
        return moved(points, -1.0), moved(points, 1.0), -1, 0.0
    mirrored = moved(points, 2 * constraint.centre - points[:, 0])
    return points, mirrored, 1 if constraint.odd else -1, 2 * (constraint.value or 0.0)


TIES = [Periodic(0), Symmetric(0), Symmetric(0, "odd", value=1.5)]


@pytest.mark.parametrize("constraint", TIES, ids=str)
@pytest.mark.parametrize("intervals", [4, 5])
@pytest.mark.parametrize(
    "terms", [[(0, 1, 2)], [(0,), (1,), (2,)], [(0,), (1, 0), (1, 2)], [(0, 1), (2, 0)]], ids=str
)
def test_the_fit_is_the_least_among_all_that_keep_the_tie(constraint, intervals, terms, rng):
    X, y = rows(rng)
    options = {"grid": [intervals, 2, 3], "terms": terms, "domain": CUBE, "lam": 1e-4}
    f = mobydic.fit(X, y, constraints=constraint, **options).function
    lattice = mobydic.Grid(np.linspace(-1, 1, n + 1) for n in options["grid"]).vertices()
    a, b, sign, total = tied_points(constraint, lattice)
    assert_allclose(f(a) + sign * f(b), total, atol=1e-9)
    A, target = dense_objective(f, X, y, 2, 1e-4)
    tie = (f.basis.matrix(a) + sign * f.basis.matrix(b)).toarray()
    free, start = linalg.null_space(tie, 1e-10), f.basis.constant() * total / 2
    best = start + free @ linalg.lstsq(A @ free, target - A @ start, 1e-10)[0]
    least = np.sum((A @ best - target) ** 2)
    assert np.sum((A @ f.weights - target) ** 2) == pytest.approx(least, rel=1e-6)


@pytest.mark.exhaustive(sample=4)
@pytest.mark.parametrize("constraint", TIES, ids=str)
@pytest.mark.parametrize("options", [{"grid": 5}, {"grid": 3, "terms": [(0, 1), (2, 0)]}, {}])
def test_a_multilinear_fit_keeps_the_tie_inside_its_cells(constraint, options, rng):
    X, y = rows(rng)
    options = options | {"domain": CUBE, "interpolation": "multilinear"}
    result = mobydic.fit(X, y, constraints=constraint, **options)
    a, b, sign, total = tied_points(constraint, points_on(result.function, rng, 2000))
    assert_allclose(result.function(a) + sign * result.function(b), total, atol=1e-9)
    assert not result.remarks


@pytest.mark.parametrize("solver", BACKENDS)
def test_every_back_end_keeps_ties_that_overlap(solver, rng):
    X, y = rows(rng, inputs=2)
    ties = [Symmetric(0, odd=True), Symmetric(1), Periodic(0)]
    options = {"grid": [5, 4], "domain": [[-1, -1], [1, 1]], "lam": 1e-5}
    _, table = mobydic.fit(X, y, constraints=ties, solver=solver, **options).function.to_table()
    assert_allclose(table, -table[::-1], atol=1e-9)
    assert_allclose(table, table[:, ::-1], atol=1e-9)
    assert_allclose(table[0], 0, atol=1e-9)
    assert np.abs(table).max() > 1


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-50, 50), st.floats(0.01, 100), st.booleans(), st.sampled_from([None, 7, 8]))
def test_rows_on_one_side_serve_both(centre, width, odd, grid):
    rng = np.random.default_rng(0)
    t = rng.random(200)
    y = (np.sin(2 * t) if odd else np.cos(2 * t)) + 0.02 * rng.normal(size=200)
    tie = Symmetric(0, odd, about=centre)
    f = mobydic.fit(centre + width * t, y, grid=grid, constraints=tie).function
    assert_allclose(f(centre - width * t), (-1 if odd else 1) * f(centre + width * t), atol=1e-8)
    assert np.std(f(centre + width * t) - y) < 0.04


def test_a_longer_side_is_free_past_the_mirror_of_the_shorter(rng):
    x = rng.uniform(-1, 3, 400)
    f = mobydic.fit(
        x, x**2, grid=[[-1, -0.5, 0, 0.5, 1, 1.7, 3]], constraints=Symmetric(0)
    ).function
    assert f(-0.7) == pytest.approx(f(0.7))
    assert f(3.0) == pytest.approx(9, abs=0.5)
    searched = mobydic.fit(x, x**2, domain=[[-1], [3]], constraints=Symmetric(0)).function
    assert searched(-0.7) == pytest.approx(searched(0.7))
    assert np.abs(searched(x) - x**2).max() < 0.05


def test_the_search_finds_a_periodic_and_odd_map(rng):
    X = rng.uniform([0, 0], [360, 20], (600, 2))

    def truth(X):
        return X[:, 1] * (1 + 0.3 * np.sin(np.radians(X[:, 0])))

    ties = [Periodic(0, between=(0, 360)), Symmetric(1, odd=True)]
    model = PWASRegressor(constraints=ties).fit(X, truth(X) + 0.2 * rng.normal(size=600))
    f, points = model.function_, rng.uniform([0, -20], [360, 20], (1000, 2))
    assert f.domain[:, 0].tolist() == [0, 360]
    assert_allclose(f(moved(points, 0)), f(moved(points, 360)), atol=1e-8)
    assert np.std(f(points) - truth(points)) < 0.2
    assert "holds on the grid lines" in model.result_.remarks[0]


@pytest.mark.parametrize("term", [None, 1])
def test_ties_hold_in_a_product_and_in_one_of_its_terms(term, rng):
    X, y = rows(rng, inputs=2)
    options = {"terms": [0, mobydic.Times(1, 0)], "grid": 6, "domain": [[-1, -1], [1, 1]]}
    f = mobydic.fit(
        X, y, constraints=[Symmetric(0, term=term), Periodic(0, term=0)], **options
    ).function
    level, gain = (table.weights for table in f.tables)
    assert_allclose(gain, gain[::-1], atol=1e-9)
    assert np.ptp(gain) > 0.1
    assert level[0] == pytest.approx(level[-1])
    assert np.allclose(level, level[::-1]) == (term is None)
    odd = mobydic.fit(X, y, constraints=Symmetric(1, odd=True), **options).function
    assert_allclose(odd(X * [1, -1]), -odd(X), atol=1e-9)
    assert np.std(odd(X)) > 0.5


def test_a_period_that_comes_from_the_rows_is_stated():
    hours = np.arange(24.0)
    assert "0 to 23" in mobydic.fit(hours, np.sin(hours), constraints=Periodic(0)).remarks[0]
    stated = mobydic.fit(hours, np.sin(hours), grid=6, domain=[0, 24], constraints=Periodic(0))
    assert not stated.remarks


def test_an_approximation_places_mirrored_knots(rng):
    found = mobydic.approximate(
        lambda X: np.tanh(3 * X[:, 0]), [[-2], [2]], max_error=0.003, constraints=Symmetric(0, True)
    )
    x = rng.uniform(0, 2, 1000)
    assert_allclose(found.function(-x), -found.function(x), atol=1e-10)
    assert np.abs(found.function(x) - np.tanh(3 * x)).max() <= 0.003


@pytest.mark.parametrize("turn", [0.3, 0.33])
def test_an_s_curve_is_the_least_that_keeps_its_shape(turn, rng):
    x, knots = rng.random(150), np.linspace(0, 1, 11)
    y = np.sin(9 * x) + 0.3 * rng.normal(size=150)
    shape = [Convex(0, between=(None, turn)), Concave(0, between=(turn, np.inf))]
    shape.append(Monotone(0, False, between=(0.7, 0.85)))
    f = mobydic.fit(x, y, grid=[knots], lam=1e-7, constraints=shape).function
    convex_knots = 2 if turn == 0.3 else 3

    def conditions(w):
        kinks = cp.diff(w, 2)
        return [kinks[:convex_knots] >= 0, kinks[3:] <= 0, cp.diff(w)[7:9] <= 0]

    _, weights = least_squares_under(*dense_objective(f, x[:, None], y, 2, 1e-7), conditions)
    assert_allclose(f.weights, weights, atol=1e-5)


def test_a_sum_rises_on_one_part_and_is_free_on_the_rest(rng):
    X = rng.uniform(-1, 1, (500, 2))
    y = np.sin(5 * X[:, 0]) * (2 + X[:, 1])
    grids = [mobydic.Grid([np.linspace(-1, 1, 14)]), mobydic.Grid([np.linspace(-1, 1, 6), [-1, 1]])]
    structure = mobydic.Structure(mobydic.Basis(zip(grids, [(0,), (0, 1)], strict=True)), 2)
    rising = Monotone(0, between=(0.1, 0.7))
    f = mobydic.fit(X, y, grid=structure, lam=1e-7, constraints=rising).function
    points = points_on(f, rng, 5000)
    slopes, is_inside = f.gradient(points)[:, 0], np.abs(points[:, 0] - 0.4) < 0.3
    assert slopes[is_inside].min() >= -1e-9
    assert slopes[points[:, 0] < 0].min() < -5


def test_the_search_puts_a_knot_where_a_shape_ends(rng):
    x = rng.random(300)
    hill = [Monotone(0, between=(None, 0.37)), Monotone(0, False, between=(0.37, None))]
    f = mobydic.fit(x, -np.abs(x - 0.37) + 0.02 * rng.normal(size=300), constraints=hill).function
    (knots,), values = f.to_table()
    assert knots[values.argmax()] == 0.37


@pytest.mark.parametrize(
    ("constraint", "options", "words"),
    [
        (lambda: Symmetric(0), {"grid": [[-1, 0.3, 1]]}, "0.3 has no mirror image"),
        (lambda: Symmetric(0, about=1), {"grid": [[-1, 0, 1]]}, "inside the domain"),
        (lambda: Symmetric(0, "both"), {}, "odd must be"),
        (lambda: Symmetric(0, value=1), {}, "Only an odd"),
        (lambda: Periodic(0, between=(0, 1)), {}, "Wrap the input"),
        (lambda: Periodic(0, between=(-2, 2)), {"grid": [[-1, 0, 1]]}, "exactly that period"),
        (lambda: Periodic(0, between=(0, None)), {}, "both ends"),
        (lambda: Convex(0, between=(2, 3)), {"grid": 4}, "outside the domain"),
        (lambda: Convex(0, between=(1, 0)), {}, "must rise"),
        (lambda: Monotone(0, between=3), {}, r"must be \(low, high\)"),
    ],
)
def test_what_cannot_hold_is_refused(constraint, options, words):
    x = np.linspace(-1, 1, 30)
    with pytest.raises(InputError, match=words):
        mobydic.fit(x, x, constraints=constraint(), **options)
