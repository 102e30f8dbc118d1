"""The problem of a fit and its solution: the steps `assemble` and `solve` of the pipeline.

For each output, the weights w minimise

    (y - G w)' W (y - G w) + lam (w - prior)' Q (w - prior)

under the constraints. G (rows x vertices) holds the basis functions at the inputs, W the rows'
weights, and Q the roughness. Here and below, lam weighs against this *sum* of squares, the RSS.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints import Constraint
from mobydic.constraints.active_set import DegreesOfFreedom
from mobydic.constraints.solving import (
    ConstrainedProblem,
    ConstrainedSolution,
    constrained_problems,
    solve_lowering_lam,
)
from mobydic.data.assembly import penalised_system
from mobydic.data.rows import Data
from mobydic.penalties.elastic_net import ElasticNet
from mobydic.regression.spec import FitSpec
from mobydic.selection.search import Curve
from mobydic.simplicial import Basis, PWASFunction
from mobydic.solvers import NormalEquations, Penalty, Problem
from mobydic.solvers.traces import dof_at

# An RSS computed from the sums is good to about 1e-14 of their energy. Below this share of it,
# the rows are read again.
REPORTABLE = 1e-4


@dataclass(frozen=True, eq=False)
class FitProblem:
    """Some rows, the basis to fit them with, and the linear system that both come to."""

    basis: Basis
    rows: Data
    system: Problem
    """The rows' sums G'WG, G'Wy and y'Wy, with Q and the prior."""
    elastic_net: ElasticNet | None = None
    """The penalty's L1 part, if it has one. Such a problem is solved one output at a time."""
    prior: FloatArray | None = None
    """The weights of a base table, which the penalty pulls to whatever the rows are."""

    def with_rows(self, rows: Data) -> Self:
        """Return the same problem for other rows, such as these with other weights."""
        system = penalised_system(self.basis, rows, self.system.pencil.penalty, towards="mean")
        if self.prior is not None:
            system = replace(system, prior=self.prior)
        return replace(self, rows=rows, system=system)

    def output(self, k: int) -> Self:
        """Return the problem of one output."""
        equations, prior = self.system.equations.output(k), self.system.prior[:, [k]]
        system = replace(self.system, equations=equations, prior=prior)
        own_prior = None if self.prior is None else prior
        return replace(self, rows=self.rows.output(k), system=system, prior=own_prior)

    def with_elastic_net(self, unscaled: ElasticNet | None) -> Self:
        """Add an L1 penalty to a problem of one output, in the units of that output's spread."""
        if unscaled is None:
            return self
        spread = float(self.system.equations.spread(self.basis.constant())[0]) or 1.0
        return replace(self, elastic_net=replace(unscaled, spread=spread))

    def constrained(self, spec: FitSpec) -> list[ConstrainedProblem]:
        """Return each output's problem, with the constraints that apply to it as rows."""
        return list(constrained_problems(self.system, self.basis, spec.constraints, spec.backend))

    def rss(self, weights: FloatArray) -> FloatArray:
        """Return each output's RSS: from the sums, or from the rows where those lack the digits."""
        equations = self.system.equations
        if ((rss := equations.rss(weights)) >= REPORTABLE * equations.energy).all():
            return rss
        return self.rows.residual_squares(PWASFunction(self.basis, weights))


class Lambda(NamedTuple):
    """Each output's lam, and how it came about."""

    values: FloatArray
    curve: Curve | None = None
    """The trials of the criterion, if one searched for it."""
    lowered_by: Literal["gcv", "test"] | None = None
    """The criterion that may lower it, where constraints force a bend that it is too stiff for."""


@dataclass(frozen=True, eq=False)
class FitSolution:
    """The solution, with a column or an entry for each output. It holds sums, and no rows."""

    system: Problem
    weights: FloatArray
    """Of shape (vertices, outputs)."""
    lam: FloatArray
    rss: FloatArray
    solver: str
    curve: Curve | None
    """The trials for lam, which know nothing of the constraints."""
    constrained: tuple[ConstrainedSolution, ...] = ()
    """What the constraints or an L1 penalty did to each output. Empty without them."""
    variance: FloatArray | None = None
    """Of the noise in a row of weight 1, where the RSS is not the best guide to it."""
    inefficiency: float = 1.0
    """The variance of the weights under a robust loss, over that under least squares."""
    outliers: BoolArray | None = None
    """Of shape (rows, outputs), under a robust loss."""
    has_l1: bool = False
    is_rounded: bool = False
    """Whether the weights were then rounded to a step."""
    known_dof: float | None = None
    """Of a Gaussian process, whose weights do not come from `system`."""

    @classmethod
    def joined(cls, parts: Sequence[Self], system: Problem) -> Self:
        """Join the solutions of single outputs, given the system of them all."""
        if len(parts) == 1:
            return parts[0]

        def stacked(name: str) -> Any:
            values = [getattr(part, name) for part in parts]
            return None if values[0] is None else np.concatenate(values, axis=-1)

        constrained = tuple(
            part.constrained[0] if part.constrained else ConstrainedSolution(part.weights[:, 0])
            for part in parts
        )
        return replace(
            parts[0],
            system=replace(system, probes=parts[0].system.probes),
            solver=", ".join(dict.fromkeys(part.solver for part in parts)),
            curve=None,
            constrained=constrained,
            **{name: stacked(name) for name in ("weights", "lam", "rss", "variance", "outliers")},
        )

    @property
    def has_active_set(self) -> bool:
        """Whether constraints or an L1 penalty hold some output's weights in place."""
        return any(output.active_set for output in self.constrained)

    @property
    def active(self) -> tuple[Constraint, ...]:
        """The constraints that changed the fit of some output."""
        by_identity = {id(each): each for output in self.constrained for each in output.active}
        return tuple(by_identity.values())

    def dof(self) -> FloatArray:
        """Return the trace of each output's hat matrix. Active constraints count as equalities."""
        return np.array([own.value for own in self._dof])

    @property
    def dof_is_estimated(self) -> bool:
        """Whether random probes estimate any of those traces."""
        if self.has_active_set:
            return any(own.is_estimated for own in self._dof)
        return self.system.probes is not None

    @cached_property
    def _dof(self) -> tuple[DegreesOfFreedom, ...]:
        if self.known_dof is not None:
            return (DegreesOfFreedom(self.known_dof, False),)
        curve, is_estimated, known = self.curve, self.system.probes is not None, {}
        if curve and curve.dof_is_estimated == is_estimated:
            known = dict(zip(curve.lam, curve.dof, strict=True))

        def of(output: int, lam: float) -> DegreesOfFreedom:
            if self.constrained and (active_set := self.constrained[output].active_set):
                return active_set.dof
            if lam not in known:
                known[lam] = dof_at(self.system, lam)
            return DegreesOfFreedom(float(known[lam]), is_estimated)

        return tuple(of(output, lam) for output, lam in enumerate(self.lam))


def assemble(
    basis: Basis, penalty: Penalty, rows: Data, towards: Literal["zero", "mean"] = "mean"
) -> FitProblem:
    """Sum the rows in one pass. A penalty on the values pulls `towards` 0 or the targets' mean."""
    return FitProblem(basis, rows, penalised_system(basis, rows, penalty, towards))


def support_of(basis: Basis, equations: NormalEquations) -> FloatArray:
    """Return each vertex's rows' worth of data: the row sums of its term's block of G'WG."""
    if basis.has_factors:
        sums = [equations.gram[span, span].sum(axis=1) for span in basis.slices]
        return np.concatenate([equations.rows * own / (own.sum() or 1.0) for own in sums])
    return np.asarray(equations.gram @ basis.constant() * (equations.rows / equations.total_weight))


def solve(problem: FitProblem, lam: Lambda, spec: FitSpec) -> FitSolution:
    """Find the weights. This is the one place where a fit meets its constraints.

    The unconstrained solution comes first. Most often it keeps the constraints anyway, and
    otherwise each output's quadratic program starts from it.
    """
    lams, outputs = lam.values, []
    if problem.elastic_net is not None:
        outputs = [problem.elastic_net.solve(problem.constrained(spec)[0], float(lams[0]))]
        solver = "free part"  # unless a program ran, only the penalty's null space is left
    else:
        weights, solver, _ = problem.system.solve(lams)
        if spec.constraints:
            outputs, lams = _under_constraints(problem, weights, lam, spec)
    if outputs:
        weights = np.column_stack([output.weights for output in outputs])
        solver = ", ".join(dict.fromkeys(own.solver for own in outputs if own.solver)) or solver
    return FitSolution(
        problem.system,
        weights,
        lams,
        problem.rss(weights),
        solver,
        lam.curve,
        tuple(outputs),
        spec.noise.variance,
        has_l1=problem.elastic_net is not None,
    )


def _under_constraints(
    problem: FitProblem, unconstrained: FloatArray, lam: Lambda, spec: FitSpec
) -> tuple[list[ConstrainedSolution], FloatArray]:
    """Return each output's constrained solution, and its lam, which may have been lowered."""
    lams, outputs, test = lam.values.copy(), [], None
    if lam.lowered_by == "test" and spec.test is not None:
        test = spec.test.normal_equations(problem.basis, unconstrained, clamp=True)
    for k, own in enumerate(problem.constrained(spec)):
        start = unconstrained[:, k], float(lams[k])
        if lam.lowered_by is None:
            solution = own.solve(*start)
        else:
            solution, lams[k] = solve_lowering_lam(own, *start, test and test.output(k))
        outputs.append(solution)
    return outputs, lams
