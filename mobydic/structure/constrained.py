"""Room for constraints. The data may be content with a plane or a sum that cannot bend to them.

A bound in an empty corner would then tilt the whole fit, and fixed points could conflict. So
where constraints cost the searched structure much, a more pliant one competes with it.
"""

from collections.abc import Sequence

import numpy as np

from mobydic.constraints import Bounds, Constraint, Fixed
from mobydic.structure.forward import SMALL, Model
from mobydic.structure.growth import within
from mobydic.structure.pieces import Piece, Shape, total_size
from mobydic.structure.workshop import Workshop

TABLE_INPUTS = 4
TABLE_WEIGHTS = 1300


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


def _with_shapes(model: Model, kept: list[Piece], shapes: Sequence[Shape]) -> Model:
    """Give the new shapes the model's typical lam. The constraints may then lower them all."""
    pieces = kept + [Piece(shape, np.full(len(shape.derivatives), model.lam)) for shape in shapes]
    return Model(pieces, [np.ones(len(piece.lams)) for piece in pieces], model.error)


def _fixed_apart(constraints: Sequence[Constraint]) -> list[int]:
    """Return the inputs that are fixed at several coordinates, which no sum can serve freely."""
    places = {place for constraint in constraints for place in constraint.fixes.items()}
    columns = [column for column, _ in places]
    return sorted({column for column in columns if columns.count(column) > 1})
