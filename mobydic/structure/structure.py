"""Everything about a model but its weights: the terms, their knots and their smoothness."""

from dataclasses import dataclass
from functools import cached_property

from mobydic.arguments import FloatArray
from mobydic.penalties.quadratic import penalty_of, unit_free
from mobydic.penalties.roughness import Derivative, GridRoughness
from mobydic.process.kernel import Kernel
from mobydic.simplicial import Basis
from mobydic.solvers import Penalty


@dataclass(frozen=True, eq=False)
class Smoothness:
    """One term's roughness: the sum over derivatives D of factor_D * integral of (D f)^2."""

    positions: tuple[FloatArray, ...]
    """For each axis, the knots' coordinates in that integral. The rows span about 0 to 1."""
    factors: dict[Derivative, float]
    """By the axes that D differentiates along. (0, 0) is the curvature along axis 0."""


@dataclass(frozen=True, eq=False)
class Combinations:
    """Learned combinations of the d inputs, z = M x + c, on which tables are fitted."""

    coordinates: FloatArray
    """[M, c], (K, d + 1)."""
    domain: FloatArray
    """Of x, (2, d). It is infinite for an input that no combination reads."""
    dof: float
    """The degrees of freedom that learning them took from the rows, for each output."""
    rows: float
    """The independent rows that they were learned from. A later fit on more improves none."""
    unresolved: FloatArray | float = 0.0
    """For each output, the mean square of what more combinations would still explain."""


@dataclass(frozen=True, eq=False)
class ProcessPrior:
    """What a structure keeps of a Gaussian process, so that it can be fitted to other rows."""

    kernel: Kernel
    nodes: dict[int, FloatArray]
    """For each column of the kernel, the values over which it is averaged."""
    noise_per_lam: float
    """Times lam and the number of rows, it gives the noise ratio."""
    tuned_dof: float
    share: float = 1.0
    """Of the process in the fit. The rest is that of a penalised fit on `partner`."""
    partner: "Structure | None" = None
    partner_lam_ratio: float = 1.0
    """The partner's lam, over the structure's own."""


@dataclass(frozen=True, eq=False)
class Structure:
    """What `fit` chose or was given. Pass it back as `grid` to fit again with no search.

    Args:
        basis: The terms, each a grid on some input columns.
        order: What counts as roughness: the distance from the mean (0), slopes (1) or
            curvatures (2).
        smoothness: How each term's roughness is measured. None measures every term on the unit
            box, with all factors 1.
        lam: What a fit with this structure uses unless it is given another.
        input_names: The columns to read from a data frame or a file. None takes them by position.
        search_dof: The degrees of freedom that the search spent on choosing terms and smoothness.
            `cv_rmse` is raised to allow for them.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> X = np.random.default_rng(0).random((200, 2))
        >>> structure = mobydic.fit(X, np.sin(5 * X[:, 1])).structure
        >>> [term.columns for term in structure.basis.terms]
        [(1,)]
        >>> mobydic.fit(X, np.cos(5 * X[:, 1]), grid=structure).terms
        [(1,)]
    """

    basis: Basis
    order: int
    smoothness: tuple[Smoothness, ...] | None = None
    lam: FloatArray | None = None
    input_names: tuple[str, ...] | None = None
    search_dof: float = 0.0
    left_out: tuple[int, ...] = ()
    """The inputs that are not used because they were constant."""
    search_error: FloatArray | None = None
    """The search's own estimate of each output's squared error on new rows, if it made one."""
    combinations: Combinations | None = None
    """If given, the columns of `basis` are these combinations, and not the inputs."""
    process: ProcessPrior | None = None
    """The Gaussian process that takes the place of `smoothness`, in the fits that allow one."""

    def penalty(self) -> Penalty:
        """Return the roughness, as a quadratic form in the weights."""
        return self._penalty

    @cached_property
    def _penalty(self) -> Penalty:
        if self.smoothness is None:
            return unit_free(self.basis, self.order)
        terms, orders = [], []
        for k, (term, own) in enumerate(zip(self.basis.terms, self.smoothness, strict=True)):
            knots, levels = term.grid.unit_knots, self.basis.categorical_axes(k)
            terms.append(GridRoughness.integral(knots, own.positions, own.factors, levels))
            shared = [len(key) for key in own.factors if set(levels).isdisjoint(key)]
            orders.append(min(shared, default=max(self.order, 1)))
        return penalty_of(terms, orders)
