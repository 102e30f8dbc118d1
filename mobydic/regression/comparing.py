"""Choose between two structures by how well each does under the constraints."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mobydic.constraints import Constraint
from mobydic.data.assembly import assemble
from mobydic.data.rows import Rows
from mobydic.errors import ConvergenceError, InfeasibleError
from mobydic.regression.regress import Regression, constrain, regress
from mobydic.structure.structure import Structure

HARMLESS = 0.03  # a relative rise of the squared error


class Trial(NamedTuple):
    """A structure with its lam under the constraints, and the log of its GCV score both ways."""

    structure: Structure
    free: float
    constrained: float


def better(
    searched: Structure, other: Structure, samples: Rows, constraints: Sequence[Constraint]
) -> Structure:
    """Return the structure that does better under the constraints, by GCV."""
    first = _trial(searched, samples, constraints)
    if first.constrained <= first.free + HARMLESS:
        return first.structure
    second = _trial(other, samples, constraints)
    conflicting = first.constrained == second.constrained == np.inf
    return (second if conflicting or second.constrained < first.constrained else first).structure


def _trial(structure: Structure, samples: Rows, constraints: Sequence[Constraint]) -> Trial:
    problem = assemble(structure.basis, samples, structure.penalty(), towards="mean")
    total = problem.equations.total_weight
    lam = "auto" if structure.lam is None else structure.lam * total
    free = regress(problem, structure.basis, samples, lam)
    try:
        held = constrain(free, structure.basis, samples, constraints, rule="gcv")
    except (InfeasibleError, ConvergenceError):  # the fit itself says so, if nothing does better
        return Trial(structure, 0.0, np.inf)
    structure = replace(structure, lam=held.lam / total)
    return Trial(structure, *((_score(free), _score(held)) if held.active else (0.0, -np.inf)))


def _score(found: Regression) -> float:
    equations = found.problem.equations
    spare = 1 - found.dofs() / equations.independent
    squares = np.maximum(found.rss, 1e-12 * equations.energy + 1e-300)
    return float(np.mean(np.log(squares / np.maximum(spare, 1e-3) ** 2)))
