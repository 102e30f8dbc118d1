"""Grow, tune and prune pieces in rounds, for as long as the cross-validated error falls."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.solvers.cost import NOMINAL_FLOPS_PER_SECOND
from mobydic.structure.evidence import Evidence
from mobydic.structure.growth import (
    HUNCH_ROOM,
    MOST_PIECES,
    clear_slopes,
    grown,
    new_curves,
    new_lines,
    refinements,
    within,
)
from mobydic.structure.pieces import Piece, total_size
from mobydic.structure.pruning import pruned
from mobydic.structure.workshop import Workshop
from mobydic.threads import blas_threads_for

EXACT = 4e-8  # a mean squared error, of outputs scaled to 1, that no finer grid needs to beat
PROGRESS = 1e-3  # the relative fall in the error that makes a round worth another
SMALL = 1000  # weights
MOST_DOUBLINGS = 3
TABLE_INPUTS = 3
TABLE_ALLOWANCE = 1.05, 2.5e-5  # one table may have this times the sum's squared error, plus this


@dataclass(frozen=True)
class Model:
    """Tuned pieces, with their degrees of freedom and each output's estimated squared error."""

    pieces: Sequence[Piece]
    dofs: Sequence[FloatArray]
    error: FloatArray

    @property
    def inputs(self) -> list[int]:
        """The columns that some piece reads."""
        return sorted({column for piece in self.pieces for column in piece.shape.columns})

    @property
    def lam(self) -> float:
        """The typical lam: the geometric mean, weighted by degrees of freedom."""
        lams = np.concatenate([piece.lams for piece in self.pieces])
        return (
            float(np.exp(np.average(np.log(lams), weights=np.concatenate(self.dofs))))
            if lams.size
            else 1.0
        )

    def in_order(self) -> "Model":
        """Return the model with its pieces sorted by their columns."""
        keys = [(len(piece.shape.columns), piece.shape.columns) for piece in self.pieces]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return Model([self.pieces[i] for i in order], [self.dofs[i] for i in order], self.error)

    def against(self, errors: FloatArray) -> float:
        """Return the log of this model's error over another's, on average over the outputs."""
        return float(np.mean(np.log(self.error / errors)))


@dataclass
class Search:
    """The search on one set of rows. Inputs in `needed` always stay in the model."""

    shop: Workshop
    max_weights: int
    needed: frozenset[int]

    def from_scratch(self, effort: float) -> Model:
        """Choose the terms too: a sum, or one table if that is about as good."""
        limit = SMALL if len(self.shop.rulers) <= TABLE_INPUTS else HUNCH_ROOM
        small = self.grow(
            self._lines(), min(self.max_weights, limit), effort, regroup=True, rounds=range(1, 4)
        )
        table = self._table(small, self.shop.spent + effort / 3)
        if table is not None and len(small.inputs) < TABLE_INPUTS and _will_do(table, small):
            return table
        large = self.grow(small.pieces, self.max_weights, effort, regroup=True)
        large = large if large.against(small.error) < 0 else small
        return table if table is not None and _will_do(table, large) else large

    def grow(
        self,
        pieces: Sequence[Piece],
        limit: int,
        until: float,
        regroup: bool,
        rounds: range = range(4, 30),
    ) -> Model:
        """Refine the pieces, and if `regroup` add and drop them, up to the effort `until`."""
        shop = self.shop
        if total_size(pieces) > self.max_weights:
            raise InputError(
                f"max_weights allows {self.max_weights:,} weights an output, but the given terms, "
                f"knots and constraints need at least {total_size(pieces):,}"
            )
        evidence, best = self._settle(pieces, regroup, until)
        with suppress(np.linalg.LinAlgError):  # a model past what doubles resolve ends the search
            for number in rounds:
                size = total_size(evidence.pieces)
                room = self._affordable(evidence.pieces, limit, until)
                if best.error.max() < EXACT or room < size:
                    break
                filling = room == self.max_weights
                residuals = shop.y - evidence.function(shop.X)
                moves = refinements(shop, evidence, residuals, room - size, filling)
                if regroup:
                    moves += new_lines(shop, evidence, residuals)
                    moves += new_curves(shop, evidence, residuals, min(number, 4))
                pieces = grown(shop, evidence.pieces, moves, room, filling)
                fall = 0.0
                if set(pieces) != set(evidence.pieces):
                    shop.tried |= {piece.shape.columns for piece in pieces if not piece.line}
                    evidence, model = self._settle(pieces, regroup, until)
                    fall = -model.against(best.error)
                    best = model if fall > 0 else best
                if fall < min(PROGRESS, 2 / shop.rows) and number > 3:
                    break
        return best

    def smoothed(self, model: Model) -> Model:
        """Double all lams for as long as GCV gains by it.

        The likelihood smooths too little where the truth is smoother than its prior. GCV does not,
        but is too erratic to be trusted downward.
        """
        with (
            suppress(np.linalg.LinAlgError),
            blas_threads_for(self.shop.cost(model.pieces) * NOMINAL_FLOPS_PER_SECOND),
        ):
            evidence = self.shop.weigh(model.pieces)
            for _ in range(MOST_DOUBLINGS):
                trial = evidence.with_lams(
                    [replace(piece, lams=2 * piece.lams) for piece in evidence.pieces]
                )
                if not np.log(trial.gcv / evidence.gcv).sum() < -1e-6:
                    break
                evidence, model = trial, replace(model, pieces=trial.pieces)
        return model

    def _affordable(self, pieces: Sequence[Piece], limit: int, until: float) -> int:
        """Return the next round's size: at most double, with effort left to tune it."""
        size = min(
            limit,
            max(total_size(pieces) * (2 if pieces[1:] else 8), HUNCH_ROOM if pieces[1:] else SMALL),
        )
        while size > 50 and 3.5 * self.shop.cost(pieces, size) > until - self.shop.spent:
            size = int(0.97 * size)
        return size

    def _settle(self, pieces: Sequence[Piece], prune: bool, until: float) -> tuple[Evidence, Model]:
        """Tune the lams and drop weak pieces until little changes, or the steps become too dear."""
        shop, evidence = self.shop, self.shop.weigh(pieces)
        for step in count(1):
            cost = shop.cost(evidence.pieces)
            shop.spend(cost)
            with blas_threads_for(cost * NOMINAL_FLOPS_PER_SECOND):
                tuned = evidence.tuned()
                pieces = pruned(shop, evidence, tuned, self.needed) if prune else tuned
                moving = sum(
                    np.sum(dofs * piece.steps**2)
                    for dofs, piece in zip(evidence.piece_dofs, tuned, strict=True)
                )
                young = any(piece.age < 3 for piece in tuned if len(piece.lams))
                steps = np.clip((until - shop.spent) / 12 / cost, 3 if young else 2, 15)
                if step >= steps or (moving < 0.3 and pieces == tuned and not (prune and young)):
                    break
                evidence = evidence.with_lams(tuned) if pieces == tuned else shop.weigh(pieces)
        dofs = dict(zip(tuned, evidence.piece_dofs, strict=True))
        return evidence, Model(
            pieces, [dofs.get(piece, piece.lams) for piece in pieces], evidence.error
        )

    def _lines(self) -> list[Piece]:
        """Start with a line in each input or, of too many, in those that clearly matter."""
        shop, columns = self.shop, sorted(self.shop.rulers)
        ranked = sorted(columns, key=lambda i: -round(shop.slope_gain(i, shop.y) / shop.rows, 8))
        if len(columns) > shop.rows / 2:
            ranked = clear_slopes(shop, ranked)
        most = max(min(shop.rows - 4, self.max_weights // 2, MOST_PIECES - 50), len(self.needed), 1)
        chosen = list(dict.fromkeys([*self.needed, *ranked]))[:most]
        return [shop.line(column) for column in sorted(chosen)]

    def _table(self, model: Model, until: float) -> Model | None:
        """Grow one table of the model's inputs, if they are few."""
        inputs = model.inputs
        if len(inputs) > TABLE_INPUTS or not any(len(piece.lams) for piece in model.pieces):
            return None
        finest = dict.fromkeys(inputs, 4)
        for piece in model.pieces:
            for column, intervals in zip(piece.shape.columns, piece.shape.intervals, strict=True):
                finest[column] = max(finest[column], intervals)
        shape = within(self.shop.shape(inputs, list(finest.values())), min(self.max_weights, SMALL))
        if shape is None:
            return None
        return self.grow(
            [Piece.fresh(shape, self.shop.rows)], self.max_weights, until, regroup=False
        )


def _will_do(table: Model, other: Model) -> bool:
    factor, margin = TABLE_ALLOWANCE
    return table.against(factor * other.error + margin) < 0
