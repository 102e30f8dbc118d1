"""Constraints stated a second time: densely for cvxpy, and as checks on sampled points."""

import cvxpy as cp
import numpy as np
from scipy import linalg

from mobydic import Bounds, Concave, Convex, Fixed, Monotone
from tests.oracles import roughness_rows

BACKENDS = ["native", "piqp", "osqp", "highs", "cvxpy"]


def points_on(f, rng, count, at=()):
    low, high = np.nan_to_num(f.domain, posinf=1.0, neginf=0.0)
    points = rng.uniform(low, high, (count, f.inputs))
    for column in at:
        points[:, column] = at[column]
    return points


def slope_limits(monotone):
    least, greatest = (0, np.inf) if monotone.increasing else (-np.inf, 0)
    return monotone.min_slope or least, monotone.max_slope or greatest


def violation(f, constraint, rng, count=100_000):
    """The most by which the constraint is broken at random points, in the output's units."""
    if isinstance(constraint, Fixed):
        return np.abs(f(points_on(f, rng, count, constraint.fixes)) - constraint.value).max()
    points = points_on(f, rng, count)
    if isinstance(constraint, Bounds):
        return max(constraint.lower - f(points).min(), f(points).max() - constraint.upper)
    column = constraint.input
    if not isinstance(constraint, Monotone):
        for other in set(range(f.inputs)) - {column}:
            points[:, other] = rng.choice(common_knots(f, other), count)
    places = np.sort(rng.uniform(*f.domain[:, column], (3, count)), axis=0)
    first, middle, last = (
        f(np.where(np.arange(f.inputs) == column, x[:, None], points)) for x in places
    )
    width = places[2] - places[0]
    if isinstance(constraint, Monotone):
        least, greatest = slope_limits(constraint)
        return np.maximum(least * width - (last - first), last - first - greatest * width).max()
    bulge = middle - first - (last - first) * (places[1] - places[0]) / width
    return (bulge if isinstance(constraint, Convex) else -bulge).max()


def common_knots(f, column):
    axes = [
        grid.knots[columns.index(column)] for grid, columns in f.basis.terms if column in columns
    ]
    return min(axes, key=len, default=[0.0])


def dense_objective(f, X, y, order, lam):
    """Return A and b such that `fit` says it minimises |A w - b|^2."""
    G = f.basis.matrix(X).toarray()
    L = linalg.block_diag(*(roughness_rows(grid.knots, order) for grid, _ in f.basis.terms))
    prior = f.basis.constant() * y.mean()
    A = np.vstack([G / np.sqrt(len(y)), np.sqrt(lam) * L])
    return A, np.append(y / np.sqrt(len(y)), np.sqrt(lam) * L @ prior)


def slice_rows(f, fixed, rng):
    """Orthonormal rows that span the values at very many points of the slice."""
    return linalg.orth(f.basis.matrix(points_on(f, rng, 4000, fixed.fixes)).toarray().T, 1e-10).T


def dense_conditions(f, constraint, w, rng):
    """The exact conditions on a single table."""
    if isinstance(constraint, Fixed):
        return [slice_rows(f, constraint, rng) @ (w - constraint.value) == 0]
    if isinstance(constraint, Bounds):
        return [w >= constraint.lower, w <= constraint.upper]
    grid = f.basis.terms[0].grid
    tables = np.moveaxis(
        np.eye(grid.size).reshape(-1, *grid.shape, order="F"), 1 + constraint.input, -1
    )
    slopes = np.diff(tables) / np.diff(grid.knots[constraint.input])
    if isinstance(constraint, Monotone):
        least, greatest = np.clip(slope_limits(constraint), -1e3, 1e3)
        values = slopes.reshape(grid.size, -1).T @ w
        return [values >= least, values <= greatest]
    sign = -1 if isinstance(constraint, Concave) else 1
    return [sign * np.diff(slopes).reshape(grid.size, -1).T @ w >= 0]


def least_squares_under(A, b, conditions):
    """The least |A w - b|^2, where `conditions(w)` lists the constraints."""
    w = cp.Variable(A.shape[1])
    cost = cp.quad_form(w, A.T @ A, assume_PSD=True) - 2 * (b @ A) @ w
    problem = cp.Problem(cp.Minimize(cost), conditions(w))
    problem.solve(solver=cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12, tol_feas=1e-10)
    return np.sum((A @ w.value - b) ** 2), w.value
