"""From the user's rows and search space to a structure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import comb, log, prod

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.constraints import Constraint, Fixed
from mobydic.data.rows import Block, Rows, Samples
from mobydic.dependence.finding import Dependence
from mobydic.progress import progress
from mobydic.simplicial import Basis, Grid
from mobydic.structure.constrained import pliant
from mobydic.structure.forward import SMALL, Model, Search
from mobydic.structure.growth import within
from mobydic.structure.pieces import Piece
from mobydic.structure.rulers import Ruler, margins
from mobydic.structure.structure import Smoothness, Structure
from mobydic.structure.workshop import Workshop

EFFORT = 4.0  # estimated seconds
FIRST_ROWS = 2**15  # the terms are found on these
MOST_ROWS = 2**20  # and then refined on these, with as much effort again twice over
SLICE_SHARE = 0.05  # made-up rows on each fixed slice, against the real ones
FLAT_LAM = 1e32


@dataclass(frozen=True)
class SearchSpace:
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
    has_margins: bool = False
    """Whether the domain may reach past the rows, where the knots are not given."""


def search_structure(samples: Rows, space: SearchSpace) -> list[Structure]:
    """Search for the terms, knots and smoothness that the space leaves open.

    Returns the best structure and, if constraints may call for one, a more flexible rival.
    """
    samples.check(Basis([(Grid([space.domain[:, i]]), [i]) for i in space.inputs], samples.inputs))
    block, independent, rows = _working_rows(samples, space)
    weights = np.ones(len(block.y)) if block.weights is None else block.weights
    rulers = {
        column: _ruler(block.X[:, column], weights, round(independent), space, column)
        for column in space.inputs
    }
    many = independent > FIRST_ROWS
    with progress("Choosing the structure", EFFORT * (3 if many else 1)) as report:
        some = slice(FIRST_ROWS)
        first = Block(
            block.X[some], block.y[some], None if block.weights is None else weights[some]
        )
        shop = Workshop(first, min(independent, FIRST_ROWS), rulers, space.order, report)
        search = Search(shop, space.max_weights, space.needed)
        if space.terms is None:
            model = search.from_scratch(EFFORT)
        else:
            pieces = _given_pieces(search.shop, space.terms, space.max_weights)
            model = search.grow(pieces, space.max_weights, EFFORT, regroup=False)
        if many:
            search.shop = Workshop(block, independent, rulers, space.order, report)
            regroup = space.terms is None and len(model.pieces) > 1
            model = search.grow(model.pieces, space.max_weights, 2 * EFFORT, regroup)
        model = search.smoothed(model)
    choices = _choices(model, len(rulers), space)
    if not (space.terms or space.needed or space.constraints or _beats_mean(model, shop, choices)):
        return [_constant(model, samples, space.order)]

    def finished(model: Model) -> Structure:
        structure = _structure(
            model if space.terms else model.in_order(), samples.inputs, space.order, rows
        )
        structure = replace(structure, search_dof=choices)
        # Outputs differ in noise, so the lam that they shared in the search suits none of them.
        return structure if samples.outputs == 1 else replace(structure, lam=None)

    other = pliant(search.shop, model, space.constraints, space.max_weights, not space.terms)
    return [finished(model)] if other is None else [finished(model), finished(other)]


def _ruler(
    values: FloatArray, weights: FloatArray, independent: int, space: SearchSpace, column: int
) -> Ruler:
    if column in space.knots:
        return Ruler.for_knots(space.knots[column])
    low, high = ends = space.domain[:, column]
    required = [each.fixes[column] for each in space.constraints if column in each.fixes]
    ruler = Ruler.for_values(values, weights, ends, required)
    if not space.has_margins:
        return ruler
    below, above = margins(values, independent)
    return ruler.widened(max(low - values.min() + below, 0), max(values.max() + above - high, 0))


def _choices(model: Model, inputs: int, space: SearchSpace) -> float:
    """Return what the search's choices are worth in degrees of freedom.

    Each tuned lam counts as one. Picking k of n candidates counts as log C(n, k), which is half of
    what it would gain on pure noise.
    """
    tuned = float(np.minimum(np.concatenate(model.dofs), 1).sum())
    if space.terms:
        return tuned
    used = len(model.inputs)
    joint = Counter(len(piece.shape.columns) for piece in model.pieces if piece.joint)
    ways = comb(inputs, used) * prod(comb(comb(used, size), k) for size, k in joint.items())
    return tuned + log(max(ways, 1))


def _beats_mean(model: Model, shop: Workshop, choices: float) -> bool:
    """Tell whether the model predicts some output better than its mean, whose error is about 1."""
    return bool((model.error < np.exp(-2 * (choices - 1) / shop.rows)).any())


def _constant(model: Model, samples: Rows, order: int) -> Structure:
    """Return one cell of one input, with a slope so costly that only the mean is left."""
    grid, columns = model.pieces[0].shape.term
    basis = Basis([(Grid([grid.domain[:, 0]]), columns[:1])], samples.inputs)
    flat = Smoothness((np.array([0.0, 1.0]),), {(0,): 1.0})
    return Structure(basis, order, (flat,), np.full(samples.outputs, FLAT_LAM))


def _working_rows(samples: Rows, space: SearchSpace) -> tuple[Block, float, float]:
    """Return rows in random order with outputs scaled to 1, and how many independent rows they
    are worth, and all the rows are."""
    random, share = np.random.default_rng(0), min(MOST_ROWS / samples.rows, 1.0)
    picked = np.sort(random.choice(samples.rows, min(samples.rows, MOST_ROWS), replace=False))
    if not isinstance(samples, Samples):
        samples = Dependence.of(Samples.of(*samples.read(picked))).balanced
        picked, whole_share = np.arange(samples.rows), share
    else:
        whole_share = 1.0
    X, y, weights = samples.read(picked)
    # Outputs share the structure, so it must suit the one that has the most to tell.
    redundancy = 1.0 if samples.redundancy is None else samples.redundancy.min()
    total = np.count_nonzero(samples.in_use) / redundancy
    X, y, weights = _merge_copies(X, y, np.ones(len(y)) if weights is None else weights, total)
    order = random.permutation(len(y))
    X, y, weights = X[order], y[order], weights[order] / weights.mean()
    real_rows = len(y)
    for fixed in space.constraints:
        # The search knows no constraints, so show it rows on each fixed slice.
        if isinstance(fixed, Fixed) and len(fixed.fixes) < len(space.inputs):
            rows = random.choice(len(y), int(SLICE_SHARE * real_rows) + 1)
            moved, values = X[rows], y[rows]
            moved[:, list(fixed.fixes)] = list(fixed.fixes.values())
            values[:, slice(None) if fixed.output is None else fixed.output] = fixed.value
            X, y = np.insert(X, rows, moved, axis=0), np.insert(y, rows, values, axis=0)
            weights = np.insert(weights, rows, 1.0)
    y = y - y[0]  # exact for a constant output, where the mean is not
    y -= np.average(y, axis=0, weights=weights)
    spread = np.sqrt(np.average(y**2, axis=0, weights=weights))
    is_even = np.ptp(weights) < 1e-12
    block = Block(X, y / np.where(spread > 0, spread, 1.0), None if is_even else weights)
    independent = min(total, real_rows)
    return (
        block,
        independent * len(y) / real_rows,
        (total / whole_share if share < 1 else independent),
    )


def _merge_copies(
    X: FloatArray, y: FloatArray, weights: FloatArray, independent: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Sort the rows, so that their order changes nothing, and join the copies that do not count."""
    order = np.lexsort((*y.T, *X.T))
    X, y, weights = X[order], y[order], weights[order]
    is_new = np.append(True, (X[1:] != X[:-1]).any(axis=1) | (y[1:] != y[:-1]).any(axis=1))
    if is_new.sum() < round(min(independent, len(y))) and is_new.sum() > X.shape[1] + 1:
        return X, y, weights
    return X[is_new], y[is_new], np.add.reduceat(weights, np.flatnonzero(is_new))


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
