"""From the user's rows and wishes to a structure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.progress import progress
from mobydic.regression.automatic.constrained import better, pliant
from mobydic.regression.automatic.growth import within
from mobydic.regression.automatic.pieces import Piece
from mobydic.regression.automatic.rulers import Ruler
from mobydic.regression.automatic.search import SMALL, Model, Search
from mobydic.regression.automatic.workshop import Workshop
from mobydic.regression.constraints import Constraint, Fixed
from mobydic.regression.rows.source import Block, Source
from mobydic.regression.structure import Smoothness, Structure
from mobydic.simplicial import Basis, Grid

EFFORT = 4.0  # estimated seconds
FIRST_ROWS = 2**15  # the terms are found on these
MOST_ROWS = 2**20  # and then refined on these, with as much effort again twice over
SLICE_SHARE = 0.05  # made-up rows on each fixed slice, against the real ones


@dataclass(frozen=True)
class Wishes:
    """What the user has decided, which the search keeps."""

    domain: FloatArray
    inputs: Sequence[int]
    """The columns that may be used."""
    order: int
    max_weights: int
    """For each output."""
    terms: Sequence[Sequence[int]] | None = None
    knots: Mapping[int, FloatArray] = field(default_factory=dict)
    needed: frozenset[int] = frozenset()
    """The columns that must be used."""
    constraints: Sequence[Constraint] = ()


def choose_structure(samples: Source, wishes: Wishes) -> Structure:
    """Search for the terms, knots and smoothness that the wishes leave open."""
    samples.check(
        Basis([(Grid([wishes.domain[:, i]]), [i]) for i in wishes.inputs], samples.inputs)
    )
    block, rows = _working_rows(samples, wishes)
    weights = np.ones(len(block.y)) if block.weights is None else block.weights
    rulers = {
        column: Ruler.for_knots(wishes.knots[column])
        if column in wishes.knots
        else Ruler.for_values(
            block.X[:, column],
            weights,
            wishes.domain[:, column],
            [each.fixes[column] for each in wishes.constraints if column in each.fixes],
        )
        for column in wishes.inputs
    }
    many = len(block.y) > FIRST_ROWS
    with progress("Choosing the structure", EFFORT * (3 if many else 1)) as report:
        some = slice(FIRST_ROWS)
        first = Block(
            block.X[some], block.y[some], None if block.weights is None else weights[some]
        )
        search = Search(
            Workshop(first, rulers, wishes.order, report), wishes.max_weights, wishes.needed
        )
        if wishes.terms is None:
            model = search.from_scratch(EFFORT)
        else:
            pieces = _given_pieces(search.shop, wishes.terms, wishes.max_weights)
            model = search.grow(pieces, wishes.max_weights, EFFORT, regroup=False)
        if many:
            search.shop = Workshop(block, rulers, wishes.order, report)
            regroup = wishes.terms is None and len(model.pieces) > 1
            model = search.grow(model.pieces, wishes.max_weights, 2 * EFFORT, regroup)
        model = search.smoothed(model)

    def finished(model: Model) -> Structure:
        structure = _structure(
            model if wishes.terms else model.in_order(), samples.inputs, wishes.order, rows
        )
        # Outputs differ in noise, so the lam that they shared in the search suits none of them.
        return structure if samples.outputs == 1 else replace(structure, lam=None)

    other = pliant(search.shop, model, wishes.constraints, wishes.max_weights, not wishes.terms)
    if other is None:
        return finished(model)
    return better(finished(model), finished(other), samples, wishes.constraints)


def _working_rows(samples: Source, wishes: Wishes) -> tuple[Block, float]:
    """Return rows in random order with outputs scaled to 1, and how many rows they stand for."""
    random = np.random.default_rng(0)
    count = min(samples.rows, MOST_ROWS)
    X, y, weights = samples.read(np.sort(random.choice(samples.rows, count, replace=False)))
    X, y, weights = _merge_copies(X, y, np.ones(len(y)) if weights is None else weights)
    order = random.permutation(len(y))
    X, y, weights = X[order], y[order], weights[order] / weights.mean()
    real_rows = len(y)
    for fixed in wishes.constraints:
        # The search knows no constraints, so show it rows on each fixed slice.
        if isinstance(fixed, Fixed) and len(fixed.fixes) < len(wishes.inputs):
            rows = random.choice(len(y), int(SLICE_SHARE * real_rows) + 1)
            moved, values = X[rows], y[rows]
            moved[:, list(fixed.fixes)] = list(fixed.fixes.values())
            values[:, slice(None) if fixed.output is None else fixed.output] = fixed.value
            X, y = np.insert(X, rows, moved, axis=0), np.insert(y, rows, values, axis=0)
            weights = np.insert(weights, rows, 1.0)
    y = y - y[0]  # exact for a constant output, where the mean is not
    y -= np.average(y, axis=0, weights=weights)
    spread = np.sqrt(np.average(y**2, axis=0, weights=weights))
    block = Block(
        X, y / np.where(spread > 0, spread, 1.0), None if np.ptp(weights) == 0 else weights
    )
    return block, real_rows * samples.rows / count


def _merge_copies(
    X: FloatArray, y: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Sort the rows, and count exact copies as weight, since they would hide the noise.

    Where repeated inputs often differ in y, equal rows are chance, and each is a measurement.
    """
    order = np.lexsort((*y.T, *X.T))
    X, y, weights = X[order], y[order], weights[order]
    new_point = np.append(True, (X[1:] != X[:-1]).any(axis=1))
    new_row = new_point | np.append(True, (y[1:] != y[:-1]).any(axis=1))
    if new_row.sum() > 1.1 * new_point.sum():
        return X, y, weights
    return X[new_row], y[new_row], np.add.reduceat(weights, np.flatnonzero(new_row))


def _given_pieces(shop: Workshop, terms: Sequence[Sequence[int]], max_weights: int) -> list[Piece]:
    shapes = [shop.shape(term, max(shop.starting_intervals(len(term)), 2)) for term in terms]
    smallest = [shop.shape(term, 1) for term in terms]
    spare = min(max_weights, 2 * SMALL) - sum(shape.size for shape in smallest)
    return [
        Piece.fresh(within(shape, least.size + max(spare, 0) // len(terms)) or least, shop.rows)
        for shape, least in zip(shapes, smallest, strict=True)
    ]


def _structure(model: Model, inputs: int, order: int, rows: float) -> Structure:
    """Split the pieces' lams into one overall lam, and factors whose typical value is 1."""
    typical = model.lam
    smoothness = tuple(
        Smoothness(
            piece.shape.positions,
            dict(zip(piece.shape.derivatives, (piece.lams / typical).tolist(), strict=True)),
        )
        for piece in model.pieces
    )
    basis = Basis((piece.shape.term for piece in model.pieces), inputs)
    return Structure(basis, order, smoothness, np.array([typical / rows]))
