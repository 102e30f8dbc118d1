"""The jobs of survey.py that no library does whole, as a competent SciPy user would write them."""

import json
from math import prod
from pathlib import Path

import baseline
import cvxpy as cp
import numpy as np
import piqp
from scipy import linalg, optimize, sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree


def differences(knots, *axes):
    """Return the differences of the weights along each of these axes in turn."""
    matrix = sparse.eye_array(1)
    for axis, points in enumerate(knots):
        along = sparse.eye_array(len(points), format="csr")
        for _ in range(axes.count(axis)):
            along = along[1:] - along[:-1]
        matrix = sparse.kron(along, matrix, format="csr")
    return matrix


def curvature(knots):
    """Return a penalty with the entries that order 2 has, for even knots."""
    pairs = [(i, j) for i in range(len(knots)) for j in range(i + 1)]
    L = sparse.vstack([differences(knots, *pair) for pair in pairs])
    return L.T @ L


def factor(matrix):
    options = {"SymmetricMode": True}
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)


def smooth(knots, X, y):
    G = baseline.basis(knots, X)
    return factor(G.T @ G + curvature(knots)).solve(G.T @ y)


def _search(score):
    return optimize.minimize_scalar(score, bounds=(-4, 6), options={"xatol": 0.05}).x


def probed_gcv(knots, X, y):
    """Brent's search, with the trace from eight random probes."""
    G, Q = baseline.basis(knots, X), curvature(knots)
    H = G.T @ G
    rhs = G.T @ np.c_[y, np.random.default_rng(0).choice([-1.0, 1.0], (len(y), 8))]

    def score(power):
        solved = factor(H + 10**power * Q).solve(rhs)
        dof = np.sum(solved[:, 1:] * rhs[:, 1:]) / 8
        return np.sum((G @ solved[:, 0] - y) ** 2) / (len(y) - dof) ** 2

    return _search(score)


def held_out(knots, X, y, folds):
    """Brent's search for the least error on each (training rows, test rows)."""
    G, Q = baseline.basis(knots, X), curvature(knots)
    parts = [(G[a].T @ G[a], G[a].T @ y[a], G[b], y[b]) for a, b in folds]

    def score(power):
        errors = (Gt @ factor(H + 10**power * Q).solve(rhs) - yt for H, rhs, Gt, yt in parts)
        return sum(error @ error for error in errors)

    return _search(score)


def huber(knots, X, y):
    """Reweighted least squares, with the scale from the median residual."""
    G, Q = baseline.basis(knots, X), curvature(knots)
    weights, fitted = np.ones(len(y)), np.zeros(len(y))
    while True:
        weighted = G.T * weights
        before, fitted = fitted, G @ factor(weighted @ G + Q).solve(weighted @ y)
        sizes = np.abs(y - fitted)
        scale = np.median(sizes) / 0.6745
        weights = 1.345 * scale / np.maximum(sizes, 1.345 * scale)
        if np.abs(fitted - before).max() < 1e-6 * scale:
            return fitted


def screened_huber(knots, X, y):
    """The same after two rounds of screening for outliers, in dense matrices, which suit few rows.

    Each round is a fit by GCV, five steps under nearly the absolute loss, and a comparison of each
    large residual with its neighbours'. One generalised eigendecomposition serves every lambda.
    """
    G, Q, tree = baseline.basis(knots, X).toarray(), curvature(knots).toarray(), KDTree(X)

    def fitted(weights, lam):
        weighted = G.T * weights
        return G @ linalg.lapack.dposv(weighted @ G + lam * Q, weighted @ y)[1]

    def inliers(sizes, scale):
        kept, far = np.ones(len(y), bool), np.flatnonzero(sizes > 4 * scale)
        near = tree.query(X[far], 11)[1]
        kept[far] = sizes[far] <= 4 * np.quantile(sizes[near], 0.3, axis=1)
        return kept

    def by_gcv(G, y):
        shares, modes = linalg.eigh(H := G.T @ G, H + Q)
        lams, squares = np.logspace(-6, 8, 225), (modes.T @ (G.T @ y)) ** 2
        gains = 1 / (shares + lams[:, None] * (1 - shares))
        rss = y @ y - (gains * (2 - gains * shares)) @ squares
        return lams[np.argmin(rss / (len(y) - gains @ shares) ** 2)]

    sizes = np.abs(y - np.median(y))
    kept = inliers(sizes, np.median(sizes) / 0.6745)
    for _ in range(2):
        sizes = np.abs(y - fitted(kept, lam := by_gcv(G[kept], y[kept])))
        scale = np.median(sizes[kept]) / 0.6745
        for _ in range(5):
            corner = np.median(sizes) / 0.6745
            sizes = np.abs(y - fitted(corner / np.maximum(sizes, corner), lam))
        kept = inliers(sizes, scale)
    values, before = fitted(kept, 1.0), np.inf
    while np.abs(values - before).max() >= 1e-6 * scale:
        weights = 1.345 * scale / np.maximum(np.abs(y - values), 1.345 * scale)
        before, values = values, fitted(weights, 1.0)
    return values


def constrained(knots, X, y, Q, rows, lower, upper):
    """PIQP on the normal equations, which is quicker than any statement in cvxpy."""
    G, solver = baseline.basis(knots, X), piqp.SparseSolver()
    limits = np.full(rows.shape[0], lower), np.full(rows.shape[0], upper)
    hessian, rows = sparse.csc_matrix(G.T @ G + Q).sorted_indices(), sparse.csc_matrix(rows)
    solver.setup(hessian, -(G.T @ y), None, None, rows, *limits)
    assert solver.solve() == piqp.PIQP_SOLVED
    return solver.result.x


def bounded_sum(terms, y, lam, lower, upper):
    """Each term between two levels of its own, which is an easier program than ours."""
    weights = [cp.Variable(prod(map(len, knots))) for knots, _ in terms]
    G = sparse.hstack([baseline.basis(*term) for term in terms], format="csr")
    Q, w = sparse.block_diag([curvature(knots) for knots, _ in terms]), cp.hstack(weights)
    limits = [sum(map(cp.min, weights)) >= lower, sum(map(cp.max, weights)) <= upper]
    cost = cp.quad_form(w, G.T @ G + lam * Q, assume_PSD=True) - 2 * (G.T @ y) @ w
    cp.Problem(cp.Minimize(cost), limits).solve(solver=cp.CLARABEL)


def total_variation(knots, X, y, lam):
    G, L = baseline.basis(knots, X), baseline.slopes(knots)
    w = cp.Variable(G.shape[1])
    cost = cp.quad_form(w, G.T @ G, assume_PSD=True) - 2 * (G.T @ y) @ w + lam * cp.norm1(L @ w)
    cp.Problem(cp.Minimize(cost)).solve(solver=cp.CLARABEL)


def standard_errors(knots, X, y, points):
    G, at = baseline.basis(knots, X), baseline.basis(knots, points)
    inverse = linalg.inv((G.T @ G + curvature(knots)).toarray())
    variance = np.var(G @ (inverse @ (G.T @ y)) - y)
    return np.sqrt(variance * at.multiply(at @ inverse).sum(axis=1))


def gradient(knots, weights, X):
    vertices = baseline.basis(knots, X).indices.reshape(len(X), -1)
    strides = np.cumprod([1, *map(len, knots[:-1])])
    slopes = np.empty(X.shape)
    axes = np.searchsorted(strides, np.diff(vertices))
    np.put_along_axis(slopes, axes, np.diff(weights[vertices]), axis=1)
    return slopes / [axis[1] - axis[0] for axis in knots]


def sampled(function, knots, samples):
    axes = [np.linspace(k[0], k[-1], (len(k) - 1) * (samples - 1) + 1) for k in knots]
    X = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(knots))
    return X, function(X)


def least_squares(function, knots, samples):
    X, y = sampled(function, knots, samples)
    return baseline.fit([(knots, X)], y, 1e-9, 0)[0]


def minimax(function, knots, samples):
    X, y = sampled(function, knots, samples)
    G, ones = baseline.basis(knots, X), np.ones((len(y), 1))
    rows, cost = sparse.block_array([[G, -ones], [-G, -ones]]), np.append(np.zeros(G.shape[1]), 1)
    return optimize.linprog(cost, rows, np.append(y, -y), bounds=(None, None)).x


def with_worst_error(fit, function, knots, samples):
    """Fit, and search for the worst error with as many trials as `approximate` makes.

    The worst of 16,384 random points climb by ever shorter random steps, in three rounds.
    """
    weights, rng = fit(function, knots, samples), np.random.default_rng(0)
    low, high = np.array([axis[[0, -1]] for axis in knots]).T

    def errors(X):
        G = baseline.basis(knots, X)
        return np.abs(G @ weights[: G.shape[1]] - function(X))

    points = rng.uniform(low, high, (2**14, len(knots)))
    heights = errors(points)
    for finalists in (256, 32, 4):
        best = np.resize(np.argpartition(-heights, finalists)[:finalists], 256)
        points, heights = points[best], heights[best]
        for stride in np.geomspace(0.3, 0.002, 12) * (knots[0][1] - knots[0][0]):
            trials = (points + rng.normal(0, stride, (4, *points.shape))).clip(low, high)
            scores = np.vstack([heights, errors(trials.reshape(-1, len(knots))).reshape(4, -1)])
            chosen = scores.argmax(axis=0), np.arange(256)
            points, heights = np.vstack([points[None], trials])[chosen], scores[chosen]
    return heights.max()


def write_array(weights, path):
    """The numbers alone, with no code, test or error bound."""
    Path(path).write_text("{" + ", ".join(f"{value:.9g}" for value in weights.tolist()) + "}")


def save(knots, weights, path):
    lists = {"knots": [axis.tolist() for axis in knots], "weights": weights.tolist()}
    Path(path).write_text(json.dumps(lists))


def load(path):
    return {name: np.array(lists) for name, lists in json.loads(Path(path).read_text()).items()}
