"""Give each output of a problem its own constraints. The outputs do not affect each other."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mobydic.constraints.blocks import Block
from mobydic.constraints.enforcing import Enforcer
from mobydic.constraints.kinds import Constraint
from mobydic.regularisation.problem import Problem
from mobydic.simplicial import Basis
from mobydic.solvers.qp import Backend


def enforcers(
    problem: Problem, basis: Basis, constraints: Sequence[Constraint], backend: Backend | None
) -> Iterator[Enforcer]:
    """Yield an enforcer for each output, given resolved constraints."""
    blocks = [Block(each, rows) for each in constraints for rows in each.rows(basis)]
    for k, spread in enumerate(problem.equations.spread(basis.constant())):
        own = [block for block in blocks if block.constraint.output in (None, k)]
        equations = problem.equations.output(k)
        single = replace(problem, equations=equations, prior=problem.prior[:, [k]])
        yield Enforcer(single, basis, own, float(spread), backend)
