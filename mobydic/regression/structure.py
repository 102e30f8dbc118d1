"""Everything about a model but its weights: the terms, their knots and their smoothness."""

from dataclasses import dataclass

from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.regression.penalties import Derivative, joined, squared_derivatives, unit_free
from mobydic.regression.stencils import kronecker_sum
from mobydic.simplicial import Basis, Grid
from mobydic.solvers import Penalty


@dataclass(frozen=True, eq=False)
class Smoothness:
    """How one term's roughness is measured."""

    positions: tuple[FloatArray, ...]
    """Where each knot counts as lying, from 0 to 1."""
    factors: dict[Derivative, float]
    """What each squared derivative is multiplied by. (0, 0) is the curvature along axis 0."""

    def matrix(self, grid: Grid) -> sparse.csr_array:
        """Return the term's penalty matrix."""
        products = []
        for order in sorted(set(map(len, self.factors))):
            for derivative, (first, *rest) in squared_derivatives(
                grid, order, self.positions
            ).items():
                factor = self.factors[derivative]
                products.append([{step: factor * band for step, band in first.items()}, *rest])
        return kronecker_sum(grid, products)


@dataclass(frozen=True, eq=False)
class Structure:
    """What `fit` chose or was given. Pass it back as `grid` to fit again with no search."""

    basis: Basis
    order: int
    smoothness: tuple[Smoothness, ...] | None = None
    """One for each term; None measures every term on the unit box, with all factors 1."""
    lam: FloatArray | None = None
    """What a fit with this structure uses unless it is given another."""
    input_names: tuple[str, ...] | None = None

    def penalty(self) -> Penalty:
        """Return the roughness, as a quadratic form in the weights."""
        if self.smoothness is None:
            return unit_free(self.basis, self.order)
        grids = [term.grid for term in self.basis.terms]
        orders = [min(map(len, own.factors), default=self.order) for own in self.smoothness]
        return joined(self.basis, list(map(Smoothness.matrix, self.smoothness, grids)), orders)
