"""The two steps that a base table b adds to the pipeline of a fit.

`anchored` puts the penalty on the change d = w - b (see `change_penalty`). So the base keeps its
own kinks, and a large lam leaves it as it is. `finished` rounds the solution.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints import Constraint, Locked, Periodic, Symmetric
from mobydic.constraints.solving import constrained_problems
from mobydic.constraints.terms import constraint_rows
from mobydic.data.rows import in_memory
from mobydic.regression.base_table import BaseTable
from mobydic.regression.change_penalty import ChangePenalty
from mobydic.regression.lambda_selection import select_lambda
from mobydic.regression.problem import FitProblem, FitSolution, solve, support_of
from mobydic.regression.rounding import rounded
from mobydic.regression.spec import FitSpec
from mobydic.simplicial import Basis
from mobydic.solvers import NormalEquations, Penalty, Pencil, Problem

ADAPTATIONS = 2  # of the penalty to the estimated change. A third hardly alters the fit
EVIDENCE = 8.0  # the gain in Akaike's criterion that shows a change. Noise seldom reaches it
SOLVER_NOISE = 1e-11  # of the largest entry: a smaller move is none
KEPT = "the base's entries far from the data"


class Anchored(NamedTuple):
    """A problem whose penalty is on the change, and the spec to solve it with."""

    problem: FitProblem
    spec: FitSpec
    search_dof: float
    """What adapting the penalty took from the rows: the dof of the estimate that it began from."""


def anchored(
    problem: FitProblem, spec: FitSpec, base: BaseTable, outliers: BoolArray | None
) -> Anchored:
    """Put the penalty on the change.

    With a given lam its costs are even. Where a criterion selects lam they are adapted, on the rows
    that are no `outliers`; and if those show no change, lam is infinite.
    """
    basis, equations = problem.basis, problem.system.equations
    support = _shared_along_ties(support_of(basis, equations), basis, spec.constraints)
    terms = [
        ChangePenalty(term.grid.shape, basis.categorical_axes(k), support[span], spec.order)
        for k, (term, span) in enumerate(zip(basis.terms, basis.slices, strict=True))
    ]
    problem, search_dof = _with_penalty(problem, [own.even() for own in terms], base), 0.0

    if isinstance(spec.lam, str):
        pilot = problem
        if outliers is not None:
            pilot = pilot.with_rows(in_memory(pilot.rows, "loss").reweighted(~outliers.any(axis=1)))
        found = _unconstrained(pilot, spec)
        if (has_changed := _shows_change(found, pilot, base)).any():
            search_dof, blocks = (
                float(found.dof().max()),
                _adapted(terms, pilot, found, has_changed),
            )
            for _ in range(ADAPTATIONS - 1):
                found = _unconstrained(_with_penalty(pilot, blocks, base), spec)
                blocks = _adapted(terms, pilot, found, has_changed)
            problem = _with_penalty(problem, blocks, base)
        else:
            lam = problem.system.infinite_lam / equations.total_weight
            spec = replace(spec, lam=lam, lam_is_searched=True)

    # Without constraints nothing moves a far entry. With them, it must be locked.
    is_far = np.concatenate([own.is_far for own in terms])
    if spec.constraints and is_far.any():
        spec = replace(spec, constraints=(*spec.constraints, *_locks(base, is_far, spec)))
    return Anchored(problem, spec, search_dof)


def finished(
    solution: FitSolution, problem: FitProblem, spec: FitSpec, base: BaseTable
) -> FitSolution:
    """Return the solution of an `anchored` problem as the user gets it: rounded, with no locks."""
    weights = _without_noise(solution.weights, base.weights)
    if base.step is not None:
        outputs = weights.T, base.weights.T, base.step, problem.constrained(spec)
        weights = np.column_stack(list(map(rounded, *outputs)))
        solution = replace(solution, rss=problem.rss(weights), is_rounded=True)
    constrained = tuple(
        output._replace(active=tuple(each for each in output.active if each.label != KEPT))
        for output in solution.constrained
    )
    return replace(solution, weights=weights, constrained=constrained)


def _shared_along_ties(
    support: FloatArray, basis: Basis, constraints: Sequence[Constraint]
) -> FloatArray:
    """Give each entry the data of its mirror image, or of the other end of its period."""
    ties = (each for each in constraints if isinstance(each, Periodic | Symmetric))
    if not (blocks := [abs(rows.matrix) for each in ties for rows in constraint_rows(each, basis)]):
        return support
    matrix = sparse.vstack(blocks)
    _, labels = sparse.csgraph.connected_components(matrix.T @ matrix, directed=False)
    return np.asarray(np.bincount(labels, support)[labels])


def _factor_squares(problem: FitProblem) -> list[float]:
    """Return the mean square of each term's factor over the rows, or 1 where it has none."""
    gram, weight = problem.system.equations.gram, problem.system.equations.total_weight
    return [gram[span, span].sum() / weight or 1.0 for span in problem.basis.slices]


def _with_penalty(
    problem: FitProblem, blocks: Sequence[sparse.csr_array], base: BaseTable
) -> FitProblem:
    """Return the problem that pulls towards the base, given each term's Q in the output's units."""
    scaled = [size * own for size, own in zip(_factor_squares(problem), blocks, strict=True)]
    penalty = Penalty.without_null_space(sparse.block_diag(scaled, format="csr"))
    equations = problem.system.equations
    system = Problem(equations, Pencil(equations.gram, penalty), base.weights)
    return replace(problem, system=system, prior=base.weights)


def _unconstrained(problem: FitProblem, spec: FitSpec) -> FitSolution:
    spec = replace(spec, constraints=())
    return solve(*select_lambda(problem, spec), spec)


def _adapted(
    terms: Sequence[ChangePenalty], problem: FitProblem, found: FitSolution, outputs: BoolArray
) -> list[sparse.csr_array]:
    """Return each term's Q, adapted to the change that a fit found in these outputs."""
    equations, changes = (
        problem.system.equations,
        (found.weights - problem.system.prior)[:, outputs],
    )
    squares = np.sum(changes * (equations.gram @ changes), axis=0) / equations.total_weight
    changes /= np.sqrt(np.where(squares > 0, squares, 1.0))  # to an RMS of 1 over the rows
    parts = zip(terms, _factor_squares(problem), problem.basis.slices, strict=True)
    return [own.adapted(np.sqrt(size) * changes[span]) for own, size, span in parts]


def _shows_change(found: FitSolution, problem: FitProblem, base: BaseTable) -> BoolArray:
    """Tell, for each output, whether a fit explains the rows clearly better than the base.

    With s^2 the noise in one independent row, Akaike's criterion gains
    (RSS of the base - RSS) / s^2 - 2 dof.
    """
    equations, dof = found.system.equations, found.dof()
    noise = found.rss / np.maximum(equations.independent - dof, 1.0)
    if found.variance is not None:
        noise = found.variance * equations.rows / equations.independent
    return np.asarray(problem.rss(base.weights) - found.rss > (2 * dof + EVIDENCE) * noise)


def _locks(base: BaseTable, is_far: BoolArray, spec: FitSpec) -> Iterator[Constraint]:
    """Lock each output's far entries at the nearest table to the base that keeps the constraints.

    That is the base itself, unless it breaks one.
    """
    weights, basis = base.weights, base.function.basis
    identity = sparse.eye_array(basis.size, format="csr")
    zeros = np.zeros_like(weights)
    distance = NormalEquations(identity, zeros, zeros[0], weights, basis.size, basis.size)
    nearest = Problem(distance, Pencil(identity, Penalty.without_null_space(identity)), weights)
    for k, own in enumerate(constrained_problems(nearest, basis, spec.constraints, spec.backend)):
        found = _without_noise(own.solve(weights[:, k], 1.0).weights, weights[:, k])
        yield Locked(np.where(is_far, found, np.nan), output=k, label=KEPT)


def _without_noise(weights: FloatArray, old: FloatArray) -> FloatArray:
    """Return the weights with the old ones' own bits, wherever they have not really moved."""
    has_moved = np.abs(weights - old) > SOLVER_NOISE * np.abs(weights).max(axis=0)
    return np.where(has_moved, weights, old)
