"""Everything about a model but its weights: the terms, their knots and their smoothness."""

from dataclasses import dataclass

from mobydic.arguments import FloatArray
from mobydic.penalties.quadratic import penalty_of, unit_free
from mobydic.penalties.roughness import Derivative, GridRoughness
from mobydic.simplicial import Basis
from mobydic.solvers import Penalty


@dataclass(frozen=True, eq=False)
class Smoothness:
    """How one term's roughness is measured."""

    positions: tuple[FloatArray, ...]
    """Where each knot counts as lying. The rows lie from 0 to 1."""
    factors: dict[Derivative, float]
    """What each squared derivative is multiplied by. (0, 0) is the curvature along axis 0."""


@dataclass(frozen=True, eq=False)
class Structure:
    """What `fit` chose or was given. Pass it back as `grid` to fit again with no search."""

    basis: Basis
    """The terms, each a grid on some input columns."""
    order: int
    """What counts as roughness: the distance from the mean (0), slopes (1) or curvatures (2)."""
    smoothness: tuple[Smoothness, ...] | None = None
    """One for each term; None measures every term on the unit box, with all factors 1."""
    lam: FloatArray | None = None
    """What a fit with this structure uses unless it is given another."""
    input_names: tuple[str, ...] | None = None
    """The columns to read from a data frame or a file. None takes them by position."""
    search_dof: float = 0.0
    """What the search's own choices took from the rows, which `cv_rmse` pays for."""

    def penalty(self) -> Penalty:
        """Return the roughness, as a quadratic form in the weights."""
        if self.smoothness is None:
            return unit_free(self.basis, self.order)
        terms = [
            GridRoughness.integral(term.grid.unit_knots, own.positions, own.factors)
            for term, own in zip(self.basis.terms, self.smoothness, strict=True)
        ]
        orders = [min(map(len, own.factors), default=self.order) for own in self.smoothness]
        return penalty_of(terms, orders)
