"""Sums of terms that overlap, on knots that differ."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from scipy import linalg

import mobydic
from mobydic import Basis, Bounds, Concave, Convex, Fixed, Grid, Monotone, Structure
from tests.constraints.judges import (
    dense_objective,
    least_squares_under,
    slice_rows,
    violation,
)
from tests.oracles import seeds, smooth_data

FINEST = np.array([0, 0.1, 0.3, 0.45, 0.7, 0.8, 1])


def nested_basis(rng):
    """Overlapping terms on subsets of the finest knots. Nothing reads input 4."""
    groups = [(0, 1), (1, 2, 3), *(rng.permutation(4)[: rng.integers(1, 4)] for _ in range(3))]
    subsets = ([FINEST[np.r_[True, rng.random(5) < 0.6, True]] for _ in group] for group in groups)
    return Basis(zip(map(Grid, subsets), groups, strict=True), 5)


@given(seeds)
def test_constraints_hold_on_nested_knots(seed):
    rng = np.random.default_rng(seed)
    X, y = smooth_data(rng, 300, 5)
    pool = [Bounds(1, 3), Monotone(0), Monotone(1, False, min_slope=-0.5), Convex(2), Concave(3)]
    pool.append(Fixed({3: rng.choice([0.0, 0.3, 0.52]), rng.integers(3): rng.random()}, 2.0))
    constraints = [pool[i] for i in rng.permutation(6)[: rng.integers(1, 5)]]
    structure = Structure(nested_basis(rng), order=2)
    f = mobydic.fit(X, y, grid=structure, lam=1e-6, constraints=constraints).function
    for constraint in constraints:
        if isinstance(constraint, Convex | Concave):  # only the ends are sure to be on every grid
            ends = np.where(
                np.arange(5) == constraint.input, FINEST[:, None], rng.integers(2, size=5)
            )
            kinks = np.diff(np.diff(f(ends)) / np.diff(FINEST))
            assert (kinks if isinstance(constraint, Convex) else -kinks).min() >= -1e-9
        else:
            assert violation(f, constraint, rng, 10_000) <= 1e-9


@pytest.mark.parametrize("at", [{1: 0.5}, {1: 0.4}, {0: 0.1, 2: 0.25}, {0: 0.3, 1: 0.2, 2: 0.9}])
def test_a_slice_takes_no_more_than_it_must(at, rng):
    X, y = smooth_data(rng, 400, 3)
    terms, fixed = [(0, 1), (1, 2), (2, 0), (0,)], Fixed(at, 1.0)
    options = {"grid": 4, "domain": [[0] * 3, [1] * 3], "lam": 1e-5, "constraints": fixed}
    f = mobydic.fit(X, y, terms=terms, **options).function
    A, b = dense_objective(f, X, y, 2, 1e-5)
    along = linalg.null_space(slice_rows(f, fixed, rng), 1e-10)
    rest = b - A @ f.basis.constant()
    least = np.sum((A @ along @ np.linalg.lstsq(A @ along, rest, rcond=1e-10)[0] - rest) ** 2)
    assert np.sum((A @ f.weights - b) ** 2) == pytest.approx(least, rel=1e-7)


def test_bounds_on_a_chain_of_terms_are_exact(rng):
    X, y = smooth_data(rng, 400, 4)
    options = {"grid": 3, "lam": 1e-5, "constraints": Bounds(1, 3)}
    f = mobydic.fit(X, y, terms=[(0, 1), (1, 2), (1,), (3,)], **options).function
    vertices = f.basis.matrix(Grid(np.linspace(*f.domain, 4).T).vertices())
    A, b = dense_objective(f, X, y, 2, 1e-5)
    least, _ = least_squares_under(A, b, lambda w: [cp.abs(vertices @ w - 2) <= 1])
    assert np.sum((A @ f.weights - b) ** 2) == pytest.approx(least, rel=1e-7)


def test_terms_may_fall_where_others_rise_more(rng):
    X, y = smooth_data(rng, 400, 3)
    options = {"grid": 3, "lam": 1e-5, "constraints": Monotone(0)}
    f = mobydic.fit(X, y, terms=[(0, 1), (0, 2)], **options).function
    vertices = f.basis.matrix(Grid(np.linspace(*f.domain, 4).T).vertices()).toarray()
    rises = np.diff(vertices.reshape(16, 4, -1), axis=1).reshape(48, -1)
    A, b = dense_objective(f, X, y, 2, 1e-5)
    least, _ = least_squares_under(A, b, lambda w: [rises @ w >= 0])
    assert np.sum((A @ f.weights - b) ** 2) == pytest.approx(least, rel=1e-7)


def test_bounds_that_hold_only_between_the_terms_are_inactive(rng):
    X = rng.random((500, 3))
    y = (X[:, 0] - X[:, 1]) * X[:, 2] + X[:, 1] * X[:, 2]
    options = {"grid": 3, "terms": [(0, 2), (1, 2), (0, 1)], "lam": 1e-6}
    result = mobydic.fit(X, y, constraints=Bounds(-0.1, 1.1), **options)
    assert not result.active
    assert (result.function.weights == mobydic.fit(X, y, **options).function.weights).all()


def test_an_input_that_no_term_reads_has_no_slope(rng):
    X, y = smooth_data(rng, 100, 2)
    options = {"grid": 3, "terms": [(0,)]}
    assert not mobydic.fit(X, y, constraints=[Monotone(1), Convex(1)], **options).active
    with pytest.raises(mobydic.InfeasibleError, match=r"Monotone\(1.* cannot hold"):
        mobydic.fit(X, y, constraints=Monotone(1, min_slope=1), **options)
