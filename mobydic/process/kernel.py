"""The covariance of a Gaussian process, and its posterior given m rows.

The rows are y = c + f(x) + error, with a flat prior on the level c. In units of the variance of f,
an error has the variance noise_ratio / weight, and f has the covariance

    k(x, x') = product over inputs i of  1 - share_i + share_i E((u_i(x_i) - u_i(x'_i)) / length_i)

E is the squared exponential or, for a rougher f, one of Matern's correlations. A share below 1
favours effects of few inputs over interactions of many, as in an ANOVA kernel. The coordinate u is
the input or a shifted logarithm of it, since physical laws often change fastest at one end.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from mobydic.arguments import FloatArray
from mobydic.data.rows import Block

LEAST_NOISE_RATIO = 1e-10
"""Of a row's error. It keeps the rows' covariance positive definite, with digits to spare."""
LEAST_WARP = 1e-5
"""It stands in for a warp of 0, at which the logarithm's formula is 0 / 0."""
FARTHEST = 25.0
"""In lengths. No correlation is left there, and going further would only underflow, slowly."""
ROWS_AT_ONCE = 64
"""Of a covariance matrix, so that the passes over them stay in the processor's cache."""
SMOOTHNESSES = (np.inf, 2.5, 1.5)
"""Matern's nu: f has all derivatives, two, or one."""


def correlation(offsets: FloatArray, smoothness: float) -> FloatArray:
    """Return E(t). With a = sqrt(2 nu) |t|: e^(-t^2 / 2), (1 + a + a^2 / 3) e^-a, (1 + a) e^-a."""
    if smoothness == np.inf:
        exponents = np.square(offsets)
        np.minimum(exponents, FARTHEST**2, out=exponents)
        exponents *= -0.5
        return np.asarray(np.exp(exponents, out=exponents))
    a = np.abs(offsets)
    a *= np.sqrt(2 * smoothness)
    result = np.exp(-a)
    result *= 1 + a if smoothness == 1.5 else 1 + a * (1 + a / 3)
    return np.asarray(result)


def correlation_decay(offsets: FloatArray, smoothness: float) -> FloatArray:
    """Return -d log E / dt."""
    if smoothness == np.inf:
        return offsets
    a = np.sqrt(2 * smoothness) * np.abs(offsets)
    return np.asarray(offsets * (3 / (1 + a) if smoothness == 1.5 else 5 / (3 + a * a / (1 + a))))


class InputKernel(NamedTuple):
    """One input's factor of the covariance."""

    low: float
    width: float
    """With `low`, the range of the rows. Over it, u rises by 1."""
    warp: float
    """The log of u's slope at the lower end over that at the upper end."""
    length: float
    share: float

    def coordinates(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return u / length, and within the range its derivative by the warp.

        With z from -1/2 to 1/2, u = log(1 + b z) / warp and b = 2 tanh(warp / 2). Outside the
        range, u goes on straight.
        """
        warp, z = self.warp or LEAST_WARP, (values - self.low) / self.width - 0.5
        b, inside = 2 * np.tanh(warp / 2), np.minimum(np.maximum(z, -0.5), 0.5)
        reciprocal = 1 / (1 + b * inside)
        u = (np.log1p(b * inside) + b * reciprocal * (z - inside)) / warp
        return u / self.length, (inside * (1 - b * b / 4) * reciprocal - u) / (warp * self.length)

    def factor(self, offsets: FloatArray, smoothness: float) -> FloatArray:
        """Return 1 - share + share E, for differences of coordinates."""
        factor = correlation(offsets, smoothness)
        factor *= self.share
        factor += 1 - self.share
        return factor


@dataclass(frozen=True, eq=False)
class Kernel:
    """The covariance k of the module's formula."""

    inputs: dict[int, InputKernel]
    """For each column that it reads."""
    smoothness: float
    """One of `SMOOTHNESSES`."""

    def along(self, column: int, first: FloatArray, second: FloatArray) -> FloatArray:
        """Return one input's factor between its values (a,) and (b,), as (a, b)."""
        own = self.inputs[column]
        offsets = np.subtract.outer(own.coordinates(first)[0], own.coordinates(second)[0])
        return own.factor(offsets, self.smoothness)

    def between(self, first: FloatArray, second: FloatArray | None = None) -> FloatArray:
        """Return k between the points (a, d) and (b, d), as (a, b).

        Without `second`, it is that among the first, and only the upper triangle is valid.
        """
        product = np.ones((len(first), len(first if second is None else second)))
        for column, own in self.inputs.items():
            down = own.coordinates(first[:, column])[0]
            across = down if second is None else own.coordinates(second[:, column])[0]
            for start in range(0, len(first), ROWS_AT_ONCE):
                some, skipped = slice(start, start + ROWS_AT_ONCE), start if second is None else 0
                offsets = np.subtract.outer(down[some], across[skipped:])
                product[some, skipped:] *= own.factor(offsets, self.smoothness)
        return product


@dataclass(frozen=True, eq=False)
class Posterior:
    """The process given rows of one output, whose weights have a mean of about 1.

    Let C be the rows' covariance: k plus the errors'. With the level projected out, its inverse
    becomes P = C^-1 - C^-1 1 1' C^-1 / (1' C^-1 1). The posterior mean is c + k(x, X) Py.
    """

    kernel: Kernel
    rows: Block
    row_noise: FloatArray
    """The variance of each row's error, (m,)."""
    factor: FloatArray
    """The lower Cholesky factor of C, (m, m)."""
    of_ones: FloatArray
    """C^-1 1."""
    level: float
    """The estimate of c, by generalised least squares."""
    coefficients: FloatArray
    """Py."""
    variance: float
    """The restricted likelihood's estimate of the variance of f: y'Py / (m - 1)."""

    @classmethod
    def of(
        cls, kernel: Kernel, noise_ratio: float, rows: Block, among_rows: FloatArray | None = None
    ) -> Self:
        """Condition on the rows. `among_rows` is k at them, if known, and is overwritten."""
        y = rows.y[:, 0] - rows.y[0, 0]
        ratios = (
            np.full(len(y), noise_ratio) if rows.weights is None else noise_ratio / rows.weights
        )
        row_noise = np.maximum(ratios, LEAST_NOISE_RATIO)
        covariance = kernel.between(rows.X) if among_rows is None else among_rows
        covariance.flat[:: len(y) + 1] += row_noise
        factor = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        of_ones, of_y = lapack.dpotrs(factor, np.array([np.ones(len(y)), y]).T, lower=True)[0].T
        level = of_y.sum() / of_ones.sum()
        coefficients = of_y - level * of_ones
        variance = max(float(y @ coefficients), 0.0) / max(len(y) - 1, 1)
        level += rows.y[0, 0]
        return cls(kernel, rows, row_noise, factor, of_ones, level, coefficients, variance)

    @property
    def deviance(self) -> float:
        """-2 log of the restricted likelihood, up to a constant.

        That is (m - 1) log(y'Py) + log det C + log(1' C^-1 1).
        """
        determinants = 2 * np.log(self.factor.diagonal()).sum() + np.log(self.of_ones.sum())
        return float((len(self.factor) - 1) * np.log(self.variance) + determinants)

    @property
    def residuals(self) -> FloatArray:
        """Each row's y less the posterior mean, (m,)."""
        return self.row_noise * self.coefficients

    @property
    def dof(self) -> float:
        """The trace of the hat matrix."""
        return float(np.sum(1 - self.row_noise * self._precisions))

    @property
    def left_out_residuals(self) -> FloatArray:
        """Each row's residual in a fit to the other rows, (m,)."""
        return self.coefficients / self._precisions

    @property
    def left_out_variances(self) -> FloatArray:
        """The variance of c + f at each row, given the other rows, in the units of y squared."""
        return self.variance * np.maximum(1 / self._precisions - self.row_noise, 0)

    def mean(self, values: FloatArray) -> float:
        """Return the weighted mean of a value for each row."""
        return float(np.average(values, weights=self.rows.weights))

    @cached_property
    def _precisions(self) -> FloatArray:
        """The diagonal of P: the inverse of each row's variance given the others."""
        inverse, of_ones = lapack.dtrtri(self.factor, lower=True)[0], self.of_ones
        return np.asarray(np.einsum("ij,ij->j", inverse, inverse) - of_ones**2 / of_ones.sum())
