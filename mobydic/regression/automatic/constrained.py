"""Room for constraints. The data may be content with a plane or a sum that cannot bend to them.

A bound in an empty corner would then tilt the whole fit, and fixed points could conflict. So
where constraints cost the searched structure much, a more pliant one competes with it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mobydic.errors import ConvergenceError, InfeasibleError
from mobydic.regression.automatic.growth import within
from mobydic.regression.automatic.pieces import Piece, Shape, total_size
from mobydic.regression.automatic.search import SMALL, Model
from mobydic.regression.automatic.workshop import Workshop
from mobydic.regression.constraints import Bounds, Constraint, Fixed
from mobydic.regression.regress import Regression, constrain, pose, regress
from mobydic.regression.rows.source import Source
from mobydic.regression.structure import Structure

TABLE_INPUTS = 4
TABLE_WEIGHTS = 1300
HARMLESS = 0.03  # a relative rise of the squared error


class Trial(NamedTuple):
    """A structure with its lam under the constraints, and the log of its GCV score both ways."""

    structure: Structure
    free: float
    constrained: float


def pliant(
    shop: Workshop, model: Model, constraints: Sequence[Constraint], limit: int, regroup: bool
) -> Model | None:
    """Return a model of the same inputs that can bend more, if the constraints may call for one."""
    if not any(isinstance(constraint, Bounds | Fixed) for constraint in constraints):
        return None
    if regroup and len(model.inputs) <= TABLE_INPUTS:
        table = within(shop.shape(model.inputs, 64), min(limit, TABLE_WEIGHTS))
        if table is None or (len(model.pieces) == 1 and total_size(model.pieces) >= table.size):
            return None
        return _with_shapes(model, [], [table])

    shapes = []
    if regroup and len(columns := _fixed_apart(constraints)) > 1:
        shapes += [shop.shape(columns, 1, damped=True)]
    elif total_size(model.pieces) > SMALL:
        return None
    plain = [piece for piece in model.pieces if piece.line or not regroup]
    for piece in plain:
        fine = within(
            shop.shape(piece.shape.columns, 32), min(limit, TABLE_WEIGHTS) // len(model.pieces)
        )
        shapes += [fine if fine and fine.size > piece.shape.size else piece.shape]
    found = _with_shapes(model, [piece for piece in model.pieces if piece not in plain], shapes)
    return found if total_size(model.pieces) < total_size(found.pieces) <= limit else None


def better(
    searched: Structure, other: Structure, samples: Source, constraints: Sequence[Constraint]
) -> Structure:
    """Return the structure that does better under the constraints, by GCV."""
    first = _trial(searched, samples, constraints)
    if first.constrained <= first.free + HARMLESS:
        return first.structure
    second = _trial(other, samples, constraints)
    conflicting = first.constrained == second.constrained == np.inf
    return (second if conflicting or second.constrained < first.constrained else first).structure


def _with_shapes(model: Model, kept: list[Piece], shapes: Sequence[Shape]) -> Model:
    """Give the new shapes the model's typical lam. The constraints may then lower them all."""
    pieces = kept + [Piece(shape, np.full(len(shape.derivatives), model.lam)) for shape in shapes]
    return Model(pieces, [np.ones(len(piece.lams)) for piece in pieces], model.error)


def _fixed_apart(constraints: Sequence[Constraint]) -> list[int]:
    """Return the inputs that are fixed at several coordinates, which no sum can serve freely."""
    places = {place for constraint in constraints for place in constraint.fixes.items()}
    columns = [column for column, _ in places]
    return sorted({column for column in columns if columns.count(column) > 1})


def _trial(structure: Structure, samples: Source, constraints: Sequence[Constraint]) -> Trial:
    problem = pose(structure.basis, samples, structure.penalty(), towards="mean")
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
