"""Dense textbook formulas and simulated problems. Nothing here calls mobydic."""

from itertools import combinations

import numpy as np
from hypothesis import strategies as st

seeds = st.integers(0, 2**32 - 1)


def random_knots(rng, dims, most=5):
    """Knots with offsets and scales: even, mildly uneven or crowded at one end."""
    axes = []
    for _ in range(dims):
        count = rng.integers(1, most + 1)
        steps = [np.ones(count), 0.3 + rng.random(count), 6.0 ** np.arange(count)][rng.integers(3)]
        unit = np.append(0, np.cumsum(steps)) / steps.sum()
        axes.append((rng.normal() + unit) * 10.0 ** rng.integers(-1, 2))
    return axes


def points_in(rng, knots, rows):
    return np.column_stack([rng.uniform(axis[0], axis[-1], rows) for axis in knots])


def smooth_data(rng, rows, dims, noise=0.1):
    X = rng.random((rows, dims))
    return X, np.sin(4 * X).sum(axis=1) + X[:, 0] * X[:, -1] + noise * rng.normal(size=rows)


def roughness_rows(knots, order):
    """L such that |L w|^2 is the finite-difference integral over the unit box."""
    units = [(axis - axis[0]) / (axis[-1] - axis[0]) for axis in knots]
    shape = [len(axis) for axis in units]
    tables = np.eye(np.prod(shape)).reshape(*shape, -1, order="F")
    along = {0: [()], 1: [(i,) for i in range(len(shape))]}
    along[2] = [(i, i) for i in range(len(shape))] + 2 * list(combinations(range(len(shape)), 2))
    blocks = []
    for axes in along[order]:
        rows = tables
        for i, unit in enumerate(units):
            rows, places = np.moveaxis(rows, i, -1), unit
            widths = np.diff(np.r_[0, (unit[1:] + unit[:-1]) / 2, 1])
            for _ in range(axes.count(i)):
                widths, places = np.diff(places), (places[1:] + places[:-1]) / 2
                rows = np.diff(rows) / widths
            rows = np.moveaxis(rows * np.sqrt(widths), -1, i)
        blocks.append(rows.reshape(-1, tables.shape[-1]))
    return np.vstack(blocks)


def ridge(G, y, L, lam):
    """The weights and dof of min |G w - y|^2 + lam |L w|^2, by an SVD of the stacked problem."""
    inverse = np.linalg.pinv(np.vstack([G, np.sqrt(lam) * L]), rcond=1e-13)[:, : len(G)]
    return inverse @ y, np.sum(G * inverse.T)


def gcv(G, y, L, lam):
    weights, dof = ridge(G, y, L, lam)
    return len(y) * np.sum((G @ weights - y) ** 2) / (len(y) - dof) ** 2
