"""One round's proposals: finer axes and new terms, as many as the room allows."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations
from math import comb, log
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.data.rows import Samples
from mobydic.structure.evidence import AKAIKE, Evidence
from mobydic.structure.pieces import Piece, Shape, total_size
from mobydic.structure.screening import SURE
from mobydic.structure.workshop import SCREENED_ROWS, Workshop

# Other pieces hide part of a weak effect from the screen, so a small model also tries hunches.
HUNCH_ROOM = 2500  # weights
ROWS_A_HUNCH = 20
HINT = 1.0  # the screening score that a hunch about three or more inputs needs
MOST_PIECES = 200
MOST_GROUPS = 1500  # screened in one round, for each size of group
BUSY = 0.005  # dof for each vertex, below which a finer grid is not even tried
VERY_BUSY = 0.1  # and above which it is worth a hunch


class Move(NamedTuple):
    """A proposal, and the fall in deviance that it promises."""

    gain: float
    piece: Piece
    axis: int | None = None
    """The axis to refine, of a piece that is in the model; None to add the piece."""
    hunch: bool = False


def refinements(
    shop: Workshop, evidence: Evidence, residuals: FloatArray, room: int, filling: bool
) -> list[Move]:
    """Try each axis of each busy piece at twice the intervals, with the other pieces held still."""
    moves: list[Move] = []
    # Where joint pieces overlap, the others have already taken up part of the finer detail.
    crowded = sum(piece.joint for piece in evidence.pieces) > 2
    terms = zip(evidence.pieces, evidence.function.terms, evidence.piece_dofs, strict=True)
    for piece, function, dofs in terms:
        load = dofs.sum() / piece.shape.size
        if load >= BUSY:
            own = shop.samples_of(residuals + function(shop.X))
            least = 0.0 if crowded and piece.joint and load > VERY_BUSY else AKAIKE
            with suppress(np.linalg.LinAlgError):
                moves += _doublings(shop, piece, own, evidence.noise, least, room, filling)
    return moves


def _doublings(
    shop: Workshop,
    piece: Piece,
    own: Samples,
    noise: FloatArray,
    least: float,
    room: int,
    filling: bool,
) -> Iterator[Move]:
    """Yield the doublings that gain more than `least`. A curve is cheap, so it may get several."""

    @cache
    def deviance(shape: Shape) -> float:
        return shop.weigh([piece.on(shape)], own).deviance(noise)

    for axis in range(len(piece.shape.columns)):
        start, shape, steps = piece.shape, piece.shape, 0
        # One doubling can gain nothing by the luck of where its knots fall, so look past it.
        while steps < 2 and (finer := _finer(shape, axis, room, filling)):
            shape, steps = finer, steps + 1
            if (gain := (deviance(start) - deviance(shape)) / steps) > least:
                yield from [Move(gain, piece, axis, hunch=gain <= AKAIKE)] * steps
                start, steps = shape, 0
            if piece.joint:
                break


def clear_slopes(shop: Workshop, ranked: list[int]) -> list[int]:
    """Pick among inputs that are so many, for the rows, that some of them would fit any noise.

    All are kept if a plane through them passes an F test. Otherwise forward selection takes as
    many as minimise the extended BIC, m log RSS + k log m + 2 log C(n, k), and at least one.
    """
    from scipy.special import fdtrc  # loaded on use

    roots = np.sqrt(np.ones(len(shop.y)) if shop.weights is None else shop.weights)[:, None]
    X = shop.X[:, ranked]
    X, y = roots * (X - np.average(X, axis=0, weights=shop.weights)), roots * shop.y
    X /= np.linalg.norm(X, axis=0) + 1e-300
    rows, count, total = shop.rows, len(ranked), np.sum(y**2) + 1e-300
    if (spare := rows - count - 1) >= 1:
        rss = np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2) + 1e-20 * total
        if fdtrc(count, spare, (total - rss) / count / (rss / spare)) < 0.01:
            return ranked
    picks, scores = [], []
    for k in range(1, max(min(rows // 3, count), 1) + 1):
        lengths = np.sum(X**2, axis=0)
        gains = np.sum((y.T @ X) ** 2, axis=0) / np.where(lengths > 1e-12, lengths, np.inf)
        picks.append(best := int(np.argmax((gains / total).round(10))))
        direction = X[:, [best]] / np.sqrt(max(lengths[best], 1e-12))
        X, y = X - direction @ (direction.T @ X), y - direction @ (direction.T @ y)
        fit = rows * np.log(np.sum(y**2) / total + 1e-20)
        scores.append(fit + k * np.log(rows) + 2 * log(comb(count, k)))
    return [ranked[i] for i in picks[: 1 + int(np.argmin(scores))]]


def new_lines(shop: Workshop, evidence: Evidence, residuals: FloatArray) -> Iterator[Move]:
    """Offer back inputs that were dropped while the noise still hid their slopes."""
    used = int(np.isfinite(evidence.basis.domain[0]).sum())
    for column in shop.rulers:
        if np.isinf(evidence.basis.domain[0, column]) and evidence.dof < shop.rows / 2:
            gain = shop.slope_gain(column, residuals / np.sqrt(evidence.noise))
            if gain > 1 + shop.negligible + shop.luck(1 + used):
                yield Move(gain, shop.line(column))


def new_curves(
    shop: Workshop, evidence: Evidence, residuals: FloatArray, most_inputs: int
) -> Iterator[Move]:
    """Screen the groups of inputs that have no curved piece yet."""
    present = {piece.shape.columns for piece in evidence.pieces if not piece.line}
    groups = [group for group in _groups(shop, evidence, most_inputs) if group not in present]
    leads = shop.screen.leads(groups, residuals[:SCREENED_ROWS])
    hunches = [
        lead.columns
        for lead in leads
        if lead.score < SURE
        and lead.columns not in shop.tried
        and (len(lead.columns) <= 2 or lead.score >= HINT)
    ]
    chosen = {lead.columns for lead in leads if lead.score >= SURE}
    chosen.update(hunches[: 1 + int(max(shop.rows - evidence.dof, 0)) // ROWS_A_HUNCH])
    # Alone, a group would take on what some of its inputs do without the others, and keep them all.
    chosen.update([part for group in chosen for part in combinations(group, len(group) - 1)])
    for lead in (lead for lead in leads if lead.columns in chosen):
        dims, hunch = len(lead.columns), lead.score < SURE
        # Pairs start coarse, which leaves room to try them all, and finer only if that has failed.
        again = not hunch and (dims != 2 or lead.columns in shop.tried)
        intervals = max(shop.starting_intervals(dims), lead.bins * again)
        shape = shop.shape(lead.columns, intervals, damped=dims > 1)
        piece = Piece.fresh(shape, shop.rows, max(lead.noise_to_signal, 0.1))
        if not piece.line:  # leads with no gain still rank by their scores
            yield Move(lead.gain + 1e-3 * np.exp(min(lead.score, 0)), piece, hunch=hunch)


def grown(
    shop: Workshop, pieces: Sequence[Piece], moves: Sequence[Move], limit: int, filling: bool
) -> list[Piece]:
    """Make the moves that gain most for each new weight, up to `limit` weights in all."""
    current = {piece: piece for piece in pieces}  # what each piece has become
    for move in sorted(moves, key=_worth, reverse=True):
        room = (min(limit, HUNCH_ROOM) if move.hunch else limit) - total_size([*current.values()])
        if move.axis is None:
            _add(shop, current, move.piece, room, shrink=filling and not move.hunch)
        elif (piece := current.get(move.piece)) and (
            shape := _finer(piece.shape, move.axis, room, filling)
        ):
            current[move.piece] = piece.on(shape)
    return list(current.values())


def _add(shop: Workshop, current: dict[Piece, Piece], new: Piece, room: int, shrink: bool) -> None:
    """Add a piece if it fits. Each input in use has one line or curve, which carries its slope."""
    columns, keys = new.shape.columns, {key.shape.columns: key for key in current}
    lines = [shop.line(column) for column in columns if new.joint and (column,) not in keys]
    replaced = keys.get(columns)
    if (replaced and new.line) or len(current) >= MOST_PIECES:
        return
    room += (current[replaced].shape.size if replaced else 0) - total_size(lines)
    if shape := within(new.shape, room, shrink):
        if replaced:
            del current[replaced]
        current |= {piece: piece for piece in (*lines, new.on(shape))}


def within(shape: Shape, room: int, shrink: bool = True) -> Shape | None:
    """Halve the finest axis until the shape has at most `room` vertices."""
    while shape.size > room:
        counts = [
            0 if ruler.given else count
            for ruler, count in zip(shape.rulers, shape.intervals, strict=True)
        ]
        if max(counts) <= 1 or not shrink:
            return None
        shape = shape.regridded(int(np.argmax(counts)), max(counts) // 2)
    return shape


def _worth(move: Move) -> tuple[bool, int, float]:
    simplicity = -len(move.piece.shape.columns) * move.hunch
    return (
        not move.hunch,
        simplicity,
        round(float(np.log(move.gain / move.piece.shape.size + 1e-300)), 4),
    )


def _finer(shape: Shape, axis: int, room: int, filling: bool) -> Shape | None:
    """Double an axis or, if there is less room and `filling` is set, use what there is."""
    knots, intervals = len(shape.knots[axis]), shape.intervals[axis]
    most = shape.rulers[axis].most_intervals
    fitting = intervals + room // (shape.size // knots)
    for count in (min(2 * intervals, most), min(fitting, most))[: 1 + filling]:
        if count == most or 1.15 * intervals <= count <= 2 * intervals:
            finer = shape.regridded(axis, count)
            if 0 < finer.size - shape.size <= room:
                return finer
    return None


def _groups(shop: Workshop, evidence: Evidence, most_inputs: int) -> Iterator[tuple[int, ...]]:
    """Yield every group of each size or, if they are too many, extensions of the busiest pieces."""
    inputs = sorted(shop.rulers)
    busiest = np.argsort([-round(dofs.sum(), 3) for dofs in evidence.piece_dofs], kind="stable")
    for size in range(1, most_inputs + 1):
        if size == 1 or (size <= 3 and comb(len(inputs), size) <= MOST_GROUPS):
            yield from combinations(inputs, size)
            continue
        parents = [evidence.pieces[i].shape.columns for i in busiest]
        extended = (
            tuple(sorted((*parent, column)))
            for parent in parents
            for column in inputs
            if len(parent) == size - 1 and column not in parent
        )
        yield from list(dict.fromkeys(extended))[:MOST_GROUPS]
