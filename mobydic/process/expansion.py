"""The posterior mean as a sum of functions of a few inputs, and the table of each.

The kernel is a product over the inputs. So with each factor expanded in orthonormal functions
phi_r of its input (a Karhunen-Loeve expansion), k_i(x, X_ji) = sum over r of phi_r(x) U_i[r, j],
the posterior mean is

    c + sum over r_1 .. r_d of  core[r_1, .., r_d] phi_r1(x_1) .. phi_rd(x_d)
    core[r_1, .., r_d] = sum over rows j of  a_j U_1[r_1, j] .. U_d[r_d, j]

Here phi_0 is 1. The entries with r > 0 on one group of inputs, and r = 0 on the others, are that
group's effect in the functional ANOVA. The sum of their squares is its variance.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations
from math import prod
from operator import imul
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mobydic.arguments import FloatArray
from mobydic.process.kernel import ROWS_AT_ONCE, Posterior
from mobydic.simplicial import Basis

Group = tuple[int, ...]
"""Some input columns, in rising order."""

ANCHORS = 40
"""The eigenfunctions come from the kernel centred at this many nodes."""
DETECTABLE = 0.02
"""An eigenvalue below this share of the noise ratio over the rows leaves no trace in the mean."""
MOST_FUNCTIONS = {1: 39, 2: 39, 3: 16, 4: 7}
"""On each axis, by an effect's number of inputs. A table of as many could not resolve more."""
MARGIN_WEIGHT = 1e-3
"""Of a node outside the rows' range, against one inside. The tables are spent where rows are."""
REACH = 2.0
"""The range is first widened by so many mean gaps between the rows, where new rows often fall."""
LONE_KNOT_PULL = 1e-10
"""Towards the value at the next node. It decides a knot that has no node in its two cells."""


class AxisExpansion(NamedTuple):
    """One input's R functions besides phi_0. They are orthonormal in the mean over its Q nodes."""

    nodes: FloatArray
    """Rising values of the input, (Q,)."""
    weights: FloatArray
    """Of the nodes in that mean. They add up to 1."""
    functions: FloatArray
    """At the nodes, (Q, R)."""
    eigenvalues: FloatArray
    """The prior variance along each function, (R,)."""
    loadings: FloatArray
    """U for those functions, (R, m)."""
    means: FloatArray
    """U for phi_0, (m,)."""


class Expansion:
    """The effects of a posterior mean."""

    def __init__(self, posterior: Posterior, nodes: Mapping[int, FloatArray]) -> None:
        """`nodes` holds, for each column of the kernel, the values over which it is averaged."""
        self._posterior = posterior
        self._least_eigenvalue = DETECTABLE / np.sum(1 / posterior.row_noise)
        self.axes = {column: self._axis(column, own) for column, own in nodes.items()}
        self._cores: dict[Group, FloatArray] = {}

    def prior_variance(self, group: Group) -> float:
        """Return that of the group's leading function, over the least that the rows could show."""
        return float(prod(self.axes[k].eigenvalues[0] for k in group) / self._least_eigenvalue)

    def core(self, group: Group) -> FloatArray:
        """Return the entries of the group's effect, with an axis for each of its inputs."""
        if group not in self._cores:
            loadings, prior_variance = [], self.prior_variance(group)
            for axis in map(self.axes.__getitem__, group):
                count = np.count_nonzero(axis.eigenvalues * prior_variance > axis.eigenvalues[0])
                loadings.append(axis.loadings[: min(max(count, 1), MOST_FUNCTIONS[len(group)])])
            others = prod(axis.means for k, axis in self.axes.items() if k not in group)
            weighted, half = (self._posterior.coefficients * others)[None], len(group) // 2
            left = reduce(_khatri_rao, loadings[:half], weighted)
            core = left @ reduce(_khatri_rao, loadings[half:]).T
            self._cores[group] = core.reshape(list(map(len, loadings)))
        return self._cores[group]

    def at(self, points: FloatArray) -> FloatArray:
        """Return the whole mean (p,) at points (p, d) among the nodes, quicker than the kernel."""
        factors = []
        for column, axis in self.axes.items():
            values = [np.interp(points[:, column], axis.nodes, own) for own in axis.functions.T]
            functions = np.column_stack([np.ones(len(points)), *values])
            factors.append((functions, np.vstack([axis.means, axis.loadings])))
        means = np.empty(len(points))
        for start in range(0, len(points), ROWS_AT_ONCE):
            some = slice(start, start + ROWS_AT_ONCE)
            covariance = reduce(imul, (own[some] @ loadings for own, loadings in factors))
            means[some] = covariance @ self._posterior.coefficients
        return means + self._posterior.level

    def weights(self, basis: Basis) -> FloatArray:
        """Return the weights (n,). Each effect goes into the first smallest table that holds it."""
        tables, projections = {}, {}
        placed: set[Group] = set()
        for place, (grid, columns) in sorted(enumerate(basis.terms), key=lambda t: len(t[1][1])):
            knots, table = dict(zip(columns, grid.knots, strict=True)), np.zeros(grid.shape)
            for group in (group for group in subgroups(columns) if group not in placed):
                placed.add(group)
                effect = self.core(group)
                for k in group:
                    if (key := (k, knots[k].tobytes())) not in projections:
                        projections[key] = _projected(self.axes[k], knots[k])
                    effect = np.tensordot(effect, projections[key][:, : len(effect)], (0, 1))
                table += effect.reshape([len(knots[k]) if k in group else 1 for k in columns])
            if not basis.is_multilinear:
                has_inside = [len(knots[k]) < len(self.axes[k].nodes) for k in columns]
                table -= _simplicial_bias(table, np.flatnonzero(has_inside).tolist())
            tables[place] = table.ravel(order="F")
        means = prod(axis.means for axis in self.axes.values())
        tables[0] += self._posterior.level + np.dot(self._posterior.coefficients, means)
        return np.concatenate([tables[place] for place in sorted(tables)])

    def _axis(self, column: int, nodes: FloatArray) -> AxisExpansion:
        """Find the eigenfunctions of one input's centred factor, by Nystrom's method."""
        kernel = self._posterior.kernel
        own = kernel.inputs[column]
        is_inside = np.abs((nodes - own.low) / own.width - 0.5) < 0.5 + REACH / len(
            self._posterior.rows.y
        )
        weights = np.where(is_inside, 1, MARGIN_WEIGHT)
        weights /= weights.sum()
        roots = np.sqrt(weights)[:, None]
        anchors = np.linspace(0, len(nodes) - 1, min(ANCHORS, len(nodes))).astype(int)
        centred = kernel.along(column, nodes, nodes[anchors])
        centred -= weights @ centred
        centred -= centred.mean(axis=1, keepdims=True)
        vectors, values, _ = linalg.svd(roots * centred, full_matrices=False, check_finite=False)
        eigenvalues = values[:-1] / np.sqrt(len(anchors))
        count = max(np.count_nonzero(eigenvalues > self._least_eigenvalue), 1)
        # The QR restores the orthogonality to 1, which rounding spoils for small eigenvalues.
        functions = np.linalg.qr(np.hstack([roots, vectors[:, :count]]))[0][:, 1:] / roots
        at_rows = kernel.along(column, nodes, self._posterior.rows.X[:, column])
        loadings = functions.T * weights @ at_rows
        return AxisExpansion(
            nodes, weights, functions, eigenvalues[:count], loadings, weights @ at_rows
        )


def subgroups(columns: Sequence[int]) -> list[Group]:
    """Return the groups of these columns that can have an effect, from small to large."""
    return [group for size in MOST_FUNCTIONS for group in combinations(columns, size)]


def _khatri_rao(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the products of each row of (a, m) with each of (b, m), as (a b, m)."""
    return (first[:, None] * second).reshape(-1, first.shape[1])


def _projected(axis: AxisExpansion, knots: FloatArray) -> FloatArray:
    """Return the values at the knots (k, R) of each function's least-squares broken line."""
    places = np.interp(axis.nodes, knots, np.arange(len(knots)))
    hats = np.maximum(1 - np.abs(places - np.arange(len(knots))[:, None]), 0)
    nearest = np.searchsorted(axis.nodes, knots).clip(max=len(axis.nodes) - 1)
    weighted = hats * axis.weights
    gram = weighted @ hats.T + LONE_KNOT_PULL * np.eye(len(knots))
    moments = weighted @ axis.functions + LONE_KNOT_PULL * axis.functions[nearest]
    return np.linalg.solve(gram, moments)


def _simplicial_bias(table: FloatArray, axes: Sequence[int]) -> FloatArray:
    """Return by how much simplices read a table too high on average, against multilinear cells.

    That is the sum over pairs of axes of f_ij h_i h_j / 12, in cells of the widths h.
    """
    bias = np.zeros_like(table)
    for i, j in combinations(axes, 2):
        bias += np.gradient(np.gradient(table, axis=i), axis=j) / 12
    return bias
