"""The sums that stand in for the rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.errors import InputError


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The sums that a least-squares fit needs, over any number of rows.

    They are taken of the residual r = y - G origin. The nearer `origin` is to the solution, the
    fewer digits cancel in `rss`.
    """

    gram: sparse.csr_array  # G'WG
    moment: FloatArray  # G'Wr, a column an output
    energy: FloatArray  # r'Wr, one an output
    origin: FloatArray
    rows: int  # of non-zero weight
    total_weight: float
    redundancy: FloatArray | None = None  # rows to one independent row, one an output. None is 1

    @property
    def independent(self) -> FloatArray:
        """How many independent rows the rows are worth, for each output."""
        rows = np.full(len(self.energy), float(self.rows))
        return rows if self.redundancy is None else rows / self.redundancy

    def __add__(self, other: Self) -> Self:
        if self.moment.shape != other.moment.shape:
            raise InputError("Only sums over the same basis and outputs can be added")
        redundancy = None
        if self.redundancy is not None or other.redundancy is not None:
            redundancy = (self.rows + other.rows) / (self.independent + other.independent)
        return type(self)(
            self.gram + other.gram,
            self.moment + other.moment_about(self.origin),
            self.energy + other.rss(self.origin),
            self.origin,
            self.rows + other.rows,
            self.total_weight + other.total_weight,
            redundancy,
        )

    def about(self, origin: FloatArray) -> Self:
        """Return the same sums about another origin."""
        moment, energy = self.moment_about(origin), self.rss(origin)
        return replace(self, moment=moment, energy=energy, origin=origin)

    def times(self, factor: float) -> Self:
        """Return the sums with every row's weight multiplied."""
        return replace(
            self,
            gram=factor * self.gram,
            moment=factor * self.moment,
            energy=factor * self.energy,
            total_weight=factor * self.total_weight,
        )

    def output(self, k: int) -> Self:
        """Return the sums of one output."""
        moment, origin = self.moment[:, [k]], self.origin[:, [k]]
        redundancy = None if self.redundancy is None else self.redundancy[[k]]
        return replace(
            self, moment=moment, energy=self.energy[[k]], origin=origin, redundancy=redundancy
        )

    def mean(self, constant: FloatArray) -> FloatArray:
        """Return each output's weighted mean, given the weights whose function is 1."""
        level = self.origin[0]  # about which constant targets leave nothing to round
        totals = constant @ self.moment_about(np.outer(constant, level))
        return np.asarray(level + totals / self.total_weight)

    def spread(self, constant: FloatArray) -> FloatArray:
        """Return each output's weighted standard deviation, given the same."""
        return np.sqrt(self.rss(np.outer(constant, self.mean(constant))) / self.total_weight)

    def moment_about(self, weights: FloatArray) -> FloatArray:
        """Return G'W(y - G weights)."""
        return np.asarray(self.moment - self.gram @ (weights - self.origin))

    def rss(self, weights: FloatArray) -> FloatArray:
        """Return each output's weighted sum of squared residuals."""
        step = weights - self.origin
        gain = np.einsum("ij,ij->j", step, 2 * self.moment - self.gram @ step)
        return np.asarray(np.maximum(self.energy - gain, 0.0))
