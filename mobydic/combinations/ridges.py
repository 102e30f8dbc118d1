"""A sum of smooth ridge functions, fitted by variable projection.

    y = sum over k of g_k(w_k' u),    u the standardised inputs, and each w_k' u of variance 1

Each g_k is a cubic B-spline, so that the error is smooth in the directions w_k. For given
directions, the splines' coefficients c minimise RSS + sum over k of lam_k c_k' S c_k. With them
eliminated, Levenberg-Marquardt steps move the directions (Golub and Pereyra's variable projection,
with Kaufman's Jacobian). Outputs share the directions and the lams, and have their own splines.

Throughout there are m rows, d inputs, q outputs, K ridges and B coefficients to a ridge.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import blas, lapack

from mobydic.arguments import BoolArray, FloatArray, IntArray

REACH = 3.0
"""The splines span so many standard deviations each way, and are constant beyond."""
SIZE_TO_CURVATURE = 0.05
"""S charges a spline's size too, so that no two ridges swing far and cancel only at the rows."""
FIRST_LAM, LEAST_LAM, MOST_LAM = 0.03, 1e-5, 1e6
LAM_STEP = 3.0
"""The largest factor on a lam in one step, so that a new ridge has time to find its direction."""
FIRST_DAMPING, LEAST_DAMPING, MOST_DAMPING = 1e-2, 1e-5, 10.0
"""Against the mean of the Gauss-Newton matrix's diagonal."""
DAMPING_STEP = 4.0
TINY = 1e-12

# The four cubic B-splines that are not zero in an interval, as coefficients of 1, t, t^2 and t^3.
CUBICS = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class RidgeRows(NamedTuple):
    """Standardised rows, in random order."""

    u: FloatArray
    """(m, d), each input with mean 0 and variance 1."""
    y: FloatArray
    """(m, q), each output with mean 0, and in units that make their errors alike."""
    weights: FloatArray
    """(m,). They add up to the number of independent rows."""

    def at(self, rows: slice | BoolArray) -> "RidgeRows":
        """Return some of the rows."""
        return RidgeRows(self.u[rows], self.y[rows], self.weights[rows])


@dataclass(frozen=True, eq=False)
class RidgeFit:
    """The splines that fit the rows best, for given directions and lams."""

    rows: RidgeRows
    directions: FloatArray
    """(K, d). An entry of exactly 0 stays 0."""
    lams: FloatArray
    """(K,)."""
    width: int
    """B, which is 3 more than a spline's intervals."""
    damping: float = FIRST_DAMPING

    @classmethod
    def of(cls, rows: RidgeRows, directions: FloatArray, lams: FloatArray, width: int) -> Self:
        """Scale each direction so that its combination has variance 1."""
        spreads = np.sqrt(np.mean((rows.u @ directions.T) ** 2, axis=0))
        return cls(rows, directions / np.maximum(spreads, TINY)[:, None], lams, width)

    @cached_property
    def coefficients(self) -> FloatArray:
        """c = (G'WG + lam S)^-1 G'Wy, (K B, q)."""
        return np.asarray(lapack.dpotrs(self._factor, self._basis.T @ self._targets, lower=1)[0])

    @cached_property
    def residuals(self) -> FloatArray:
        """W^1/2 (y - G c), (m, q)."""
        return self._targets - self._basis @ self.coefficients

    @cached_property
    def objective(self) -> float:
        """The RSS plus the penalty, over all outputs."""
        return float(np.sum(self.residuals**2) + self.lams @ self._roughness)

    @cached_property
    def dofs(self) -> FloatArray:
        """Each spline's degrees of freedom, B - lam_k trace(S V_k), (K,)."""
        traces = np.einsum("kij,ij->k", self._covariances, self._penalty)
        return np.asarray(np.maximum(self.width - self.lams * traces, TINY))

    @cached_property
    def direction_dofs(self) -> FloatArray:
        """Each direction's free entries, less one for its length, (K,)."""
        return np.count_nonzero(self.directions, axis=1) - 1.0

    @cached_property
    def noise(self) -> float:
        """The residual variance, with the dof of the splines and of the directions taken off."""
        rows, outputs = self.rows.weights.sum(), self.rows.y.shape[1]
        spare = outputs * (rows - self.dofs.sum()) - self.direction_dofs.sum()
        return max(float(np.sum(self.residuals**2) / max(spare, 1.0)), TINY)

    @property
    def gains(self) -> FloatArray:
        """Wald's statistic c_k' V_k^-1 c_k / noise: what each ridge's removal would cost, (K,)."""
        own = self._by_ridge
        return np.asarray(
            np.sum(own * np.linalg.solve(self._covariances, own), axis=(1, 2)) / self.noise
        )

    def __call__(self, u: FloatArray) -> FloatArray:
        """Return the values at other rows, (rows, q)."""
        return _spline_basis(u @ self.directions.T, self.width, np.ones(len(u))) @ self.coefficients

    def without(self, ridge: int) -> Self:
        """Return the fit of the other ridges, which needs no new sums over the rows."""
        kept = np.arange(len(self.lams)) != ridge
        rest = replace(self, directions=self.directions[kept], lams=self.lams[kept])
        columns = np.repeat(kept, self.width)
        vars(rest).update(_basis=self._basis[:, columns], _gram=self._gram[columns][:, columns])
        return rest

    def stepped(self) -> Self:
        """Take one Levenberg-Marquardt step if any lowers the objective, and update the lams."""
        matrix, gradient = self._normal_equations
        damping, unit = self.damping, max(matrix.diagonal().mean(), TINY) * np.eye(len(matrix))
        while damping < MOST_DAMPING:
            moved = self.directions.copy()
            moved[moved != 0] += np.linalg.solve(matrix + damping * unit, gradient)
            trial = self.of(self.rows, moved, self.lams, self.width)
            if trial.objective < self.objective:
                return trial._retuned(max(damping / DAMPING_STEP, LEAST_DAMPING))
            damping *= 2 * DAMPING_STEP
        return self._retuned(MOST_DAMPING / DAMPING_STEP)

    @property
    def direction_errors(self) -> FloatArray:
        """The standard error of each entry of the directions, by linearisation, (K, d)."""
        matrix, errors = self._normal_equations[0], np.zeros_like(self.directions)
        rows, free = self.rows.u, self.directions != 0
        # No change of a direction's length changes the fit, so each length is held.
        lengths = (self.directions @ rows.T @ rows / len(rows))[free]
        ridges = np.nonzero(free)[0]
        held = np.outer(lengths, lengths) * (ridges[:, None] == ridges)
        size = max(matrix.diagonal().max(), TINY)
        inverse = np.linalg.inv(matrix + size * (held + TINY * np.eye(len(matrix))))
        errors[free] = np.sqrt(self.noise * np.abs(inverse.diagonal()))
        return errors

    @property
    def step_work(self) -> float:
        """The floating-point operations of a step, which are mostly those of J'J, G'J and G'G."""
        (rows, outputs), splines = self.rows.y.shape, len(self.lams) * self.width
        entries = self.directions.size
        return float(rows * (splines**2 + outputs * entries * (entries + 2 * splines)))

    @cached_property
    def _normal_equations(self) -> tuple[FloatArray, FloatArray]:
        """The Gauss-Newton matrix and right-hand side for the directions' entries that are not 0.

        With J the derivative of the weighted values by the directions, they are
        J'J - J'G (G'G + lam S)^-1 G'J and J'r, each summed over the outputs.
        """
        u, count = self.rows.u, self.directions.size
        positions = u @ self.directions.T
        # A step is followed by a scaling to variance 1, which takes this part out of it.
        along = positions.T @ u / len(u)
        tangents = u[:, None, :] - positions[:, :, None] * along
        matrix, gradient = np.zeros((count, count)), np.zeros(count)
        for own, residuals in zip(self.coefficients.T, self.residuals.T, strict=True):
            slopes = _spline_slopes(positions, self.width, own) * self._scales[:, None]
            jacobian = (slopes[:, :, None] * tangents).reshape(len(u), count)
            explained = blas.dtrsm(1.0, self._factor, self._basis.T @ jacobian, lower=1)
            matrix += jacobian.T @ jacobian - explained.T @ explained
            gradient += residuals @ jacobian
        is_free = self.directions.ravel() != 0
        return matrix[is_free][:, is_free], gradient[is_free]

    def _retuned(self, damping: float) -> Self:
        """Take a Fellner-Schall step, lam_k = noise dof_k / (c_k' S c_k), with the sums kept."""
        best = self.noise * self.rows.y.shape[1] * self.dofs / np.maximum(self._roughness, TINY)
        lams = best.clip(self.lams / LAM_STEP, self.lams * LAM_STEP).clip(LEAST_LAM, MOST_LAM)
        retuned = replace(self, lams=lams, damping=damping)
        vars(retuned).update(_basis=self._basis, _gram=self._gram)
        return retuned

    @cached_property
    def _penalty(self) -> FloatArray:
        """S, (B, B): the integral of the squared curvature, and a little of the squared value."""
        step, unit = 2 * REACH / (self.width - 3), np.eye(self.width)
        curvatures = np.diff(unit, 2, axis=0) / step**2
        return np.asarray(step * (curvatures.T @ curvatures + SIZE_TO_CURVATURE * unit))

    @cached_property
    def _scales(self) -> FloatArray:
        return np.sqrt(self.rows.weights)

    @cached_property
    def _targets(self) -> FloatArray:
        return self.rows.y * self._scales[:, None]

    @cached_property
    def _basis(self) -> FloatArray:
        return _spline_basis(self.rows.u @ self.directions.T, self.width, self._scales)

    @cached_property
    def _gram(self) -> FloatArray:
        return self._basis.T @ self._basis

    @cached_property
    def _factor(self) -> FloatArray:
        return np.linalg.cholesky(self._gram + np.kron(np.diag(self.lams), self._penalty))

    @cached_property
    def _covariances(self) -> FloatArray:
        """V_k: the diagonal blocks of (G'WG + lam S)^-1, (K, B, B)."""
        inverse_factor = lapack.dtrtri(self._factor, lower=1)[0]
        columns = inverse_factor.T.reshape(len(self.lams), self.width, -1)
        return np.asarray(columns @ columns.transpose(0, 2, 1))

    @property
    def _by_ridge(self) -> FloatArray:
        return self.coefficients.reshape(len(self.lams), self.width, -1)

    @cached_property
    def _roughness(self) -> FloatArray:
        return np.asarray(np.sum(self._by_ridge * (self._penalty @ self._by_ridge), axis=(1, 2)))


def _located(positions: FloatArray, width: int) -> tuple[IntArray, FloatArray]:
    """Return each position's first coefficient among all K B, and its place in its interval."""
    places = (positions.clip(-REACH, REACH) + REACH) * ((width - 3) / (2 * REACH))
    intervals = np.minimum(places.astype(np.int64), width - 4)
    return intervals + width * np.arange(positions.shape[1]), places - intervals


def _spline_basis(positions: FloatArray, width: int, scales: FloatArray) -> FloatArray:
    """Return G (m, K B) at the positions (m, K), with each row times its scale."""
    firsts, t = _located(positions, width)
    basis = np.zeros((len(t), t.shape[1] * width))
    firsts += basis.shape[1] * np.arange(len(t))[:, None]
    for k, (a, b, c, d) in enumerate(CUBICS.T):
        basis.ravel()[firsts + k] = (a + t * (b + t * (c + t * d))) * scales[:, None]
    return basis


def _spline_slopes(positions: FloatArray, width: int, coefficients: FloatArray) -> FloatArray:
    """Return each g_k' at its positions, (m, K), for one output's coefficients (K B,)."""
    firsts, t = _located(positions, width)
    _, b, c, d = CUBICS @ np.lib.stride_tricks.sliding_window_view(coefficients, 4).T
    slopes = b[firsts] + t * (2 * c[firsts] + 3 * t * d[firsts])
    return np.asarray(slopes * (np.abs(positions) < REACH) * ((width - 3) / (2 * REACH)))
