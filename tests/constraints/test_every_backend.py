"""One suite for all back ends: optimal against a dense statement, and exact everywhere."""

import numpy as np
import pytest

import mobydic
from mobydic import Bounds, Concave, Convex, Fixed, LinearRows, Locked, Monotone
from tests.constraints.judges import (
    BACKENDS,
    dense_conditions,
    dense_objective,
    least_squares_under,
    violation,
)
from tests.oracles import smooth_data

pytestmark = pytest.mark.parametrize("solver", BACKENDS)

KNOTS = [[0, 0.1, 0.35, 0.6, 0.8, 1], [0, 0.25, 0.5, 0.75, 1], [0, 0.4, 1]]
CASES = {
    "bounds": [Bounds(0.5, 2)],
    "increasing": [Monotone(0)],
    "decreasing": [Monotone(1, increasing=False)],
    "slopes": [Monotone(0, min_slope=0.2, max_slope=1.5)],
    "convex": [Convex(0)],
    "concave": [Concave(1)],
    "point": [Fixed([0.3, 0.6, 0.2], 0.0)],
    "slice on knots": [Fixed({1: 0.25}, 1.0)],
    "slice off knots": [Fixed({1: 0.3}, 1.0)],
    "line off knots": [Fixed({0: 0.7, 2: 0.1}, 1.0)],
    "together": [Bounds(0, 2), Monotone(0), Concave(1), Fixed({1: 0.0}, 0.0)],
}


@pytest.mark.parametrize("order", [0, 2])
@pytest.mark.parametrize("case", CASES)
def test_the_optimum_is_that_of_the_dense_problem(case, order, solver, rng):
    X, y = smooth_data(rng, 300, 3)
    options = {"order": order, "lam": 1e-5, "constraints": CASES[case], "solver": solver}
    result = mobydic.fit(X, y, grid=KNOTS, **options)
    f = result.function
    A, b = dense_objective(f, X, y, order, 1e-5)
    least, _ = least_squares_under(
        A, b, lambda w: [row for each in CASES[case] for row in dense_conditions(f, each, w, rng)]
    )
    assert result.solver == solver
    assert np.sum((A @ f.weights - b) ** 2) == pytest.approx(least, rel=1e-7)
    assert result.rmse == pytest.approx(np.sqrt(np.mean((f(X) - y) ** 2)))


@pytest.mark.parametrize("terms", [None, [(0, 1), (0, 2), (1,)]])
@pytest.mark.parametrize(
    ("level", "size", "x_level", "x_size"), [(900, 30, 1e5, 1), (0, 1e-6, 0, 1e5)]
)
def test_nothing_is_broken_anywhere_in_any_units(level, size, x_level, x_size, terms, solver, rng):
    X, y = smooth_data(rng, 400, 3)
    constraints = [
        Bounds(level + 0.5 * size, level + 2.2 * size),
        Monotone(0, max_slope=2 * size / x_size),
        Concave(2),
        Fixed({1: x_level + 0.07 * x_size}, level + size),
    ]
    options = {"grid": 4, "terms": terms, "constraints": constraints, "solver": solver}
    result = mobydic.fit(x_level + x_size * X, level + size * y, **options)
    assert result.solver == solver
    for constraint in constraints:
        assert violation(result.function, constraint, rng) <= 1e-9 * size


def test_an_increasing_fit_pools_its_violators(solver):
    options = {"grid": 3, "lam": 0, "constraints": [Monotone(0)], "solver": solver}
    result = mobydic.fit(np.arange(4), [1, 3, 2, 4], **options)
    np.testing.assert_allclose(result.function.weights, [1, 2.5, 2.5, 4], atol=1e-8)
    assert result.dof == pytest.approx(3, abs=1e-5)


def test_a_least_slope(solver):
    options = {"grid": 3, "lam": 0, "constraints": [Monotone(0, min_slope=0.5)], "solver": solver}
    weights = mobydic.fit(np.arange(4), [0, 1, 1, 3], **options).function.weights
    np.testing.assert_allclose(weights, [0, 0.75, 1.25, 3], atol=1e-8)


def test_locked_entries_and_own_rows(solver, rng):
    X, y = smooth_data(rng, 200, 2)
    rows = rng.normal(size=(3, 30))
    constraints = [Locked({(1, 2): 0.3, 0: -1.0}), LinearRows(rows, [0, -np.inf, 2], [0, -1, 3])]
    f = mobydic.fit(X, y, grid=KNOTS[:2], lam=1e-5, constraints=constraints, solver=solver).function
    A, b = dense_objective(f, X, y, 2, 1e-5)

    def conditions(w):
        values = rows @ w
        return [
            w[13] == 0.3,
            w[0] == -1,
            values[0] == 0,
            values[1] <= -1,
            values[2] >= 2,
            values[2] <= 3,
        ]

    np.testing.assert_allclose(f.weights, least_squares_under(A, b, conditions)[1], atol=1e-6)
    assert (f.to_table()[1][1, 2], f.weights[0]) == (0.3, -1.0)


def test_a_stiff_fit_is_the_best_plane_that_keeps_the_bounds(solver, rng):
    X = rng.random((200, 2))
    y = X @ [2, -1] + 0.1 * rng.normal(size=200)
    options = {"grid": KNOTS[:2], "lam": 1e16, "constraints": Bounds(-0.5, 1), "solver": solver}
    design, corners = np.c_[np.ones(200), X], np.array([[1, 0, 0], [1, 0, 1], [1, 1, 0], [1, 1, 1]])
    _, plane = least_squares_under(design, y, lambda w: [corners @ w >= -0.5, corners @ w <= 1])
    np.testing.assert_allclose(mobydic.fit(X, y, **options).function(X), design @ plane, atol=1e-6)


def test_a_conflict_names_its_constraints_and_no_others(solver, rng):
    X, y = smooth_data(rng, 100, 2)
    guilty = [Monotone(0), Fixed([0.2, 0.5], 1.0), Fixed([0.8, 0.5], 0.9)]
    constraints = [Bounds(-5, 5), guilty[0], Convex(1), *guilty[1:]]
    with pytest.raises(
        mobydic.InfeasibleError, match=r"Monotone\(0.* and Fixed.* contradict"
    ) as error:
        mobydic.fit(X, y, grid=4, constraints=constraints, solver=solver)
    assert list(map(str, error.value.conflict)) == list(map(str, guilty))


def test_nothing_is_printed(solver, rng, capfd):
    mobydic.fit(*smooth_data(rng, 100, 2), grid=4, constraints=Monotone(0), solver=solver)
    assert capfd.readouterr() == ("", "")
