"""Give each output of a problem its own constraints. The outputs do not affect each other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.regression.constraints.blocks import Block
from mobydic.regression.constraints.enforcing import Enforcer
from mobydic.regression.constraints.kinds import Constraint
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.problem import Problem
from mobydic.simplicial import Basis
from mobydic.solvers.qp import Backend


def enforcers(
    problem: Problem, basis: Basis, constraints: Sequence[Constraint], backend: Backend | None
) -> Iterator[Enforcer]:
    """Yield an enforcer for each output, given resolved constraints."""
    blocks = [Block(each, rows) for each in constraints for rows in each.rows(basis)]
    for k, spread in enumerate(_spreads(problem.equations, basis.constant())):
        own = [block for block in blocks if block.constraint.output in (None, k)]
        equations = of_output(problem.equations, k)
        single = replace(problem, equations=equations, prior=problem.prior[:, [k]])
        yield Enforcer(single, basis, own, float(spread), backend)


def of_output(equations: NormalEquations, k: int) -> NormalEquations:
    """Return the sums of one output."""
    moment, origin = equations.moment[:, [k]], equations.origin[:, [k]]
    return replace(equations, moment=moment, energy=equations.energy[[k]], origin=origin)


def _spreads(equations: NormalEquations, constant: FloatArray) -> FloatArray:
    """Return the standard deviation of each output's targets."""
    totals = constant @ equations.moment + (equations.gram @ constant) @ equations.origin
    flat = np.outer(constant, totals / equations.total_weight)
    return np.sqrt(equations.rss(flat) / equations.total_weight)
