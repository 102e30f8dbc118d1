"""The sums of each fold of a cross-validation, and of the rows outside it."""

from dataclasses import replace
from functools import partial, reduce
from operator import add, itemgetter

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.data.rows import Rows, Samples
from mobydic.errors import InputError
from mobydic.regularisation.folds import (
    Split,
    restricted,
    scrambled,
)
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.problem import Problem
from mobydic.simplicial import Basis
from mobydic.solvers import Pencil


def fold_problems(
    problem: Problem, basis: Basis, source: Rows, splits: list[Split] | int
) -> list[tuple[Problem, NormalEquations]]:
    """Return each fold's problem, and the sums of the rows that it holds out."""
    origin, penalty = problem.equations.origin, problem.pencil.penalty
    if isinstance(splits, int):
        dealt = source.total(partial(_dealt_sums, basis, origin, splits), _add_each)
        held = [sums for sums in dealt if sums.rows]
        if len(held) < 2:
            raise InputError("Cross-validation over folds needs more rows that have some weight")
        fitted = _all_but_each(held)
    else:
        fitted, held = _listed_sums(basis, origin, splits, source.in_memory("folds"))
    return [
        (Problem(own, Pencil(own.gram, penalty), problem.prior), out)
        for own, out in zip(fitted, held, strict=True)
    ]


def _listed_sums(
    basis: Basis, origin: FloatArray, splits: list[Split], samples: Samples
) -> tuple[list[NormalEquations], list[NormalEquations]]:
    def sums(rows: IntArray) -> NormalEquations:
        return samples.changed(itemgetter(rows)).normal_equations(basis, origin)

    used = samples.in_use
    splits = restricted(splits, used)
    held = [sums(split.held) for split in splits]
    times_held = np.bincount(np.concatenate([split.held for split in splits]), minlength=len(used))
    if all(split.fitted is None for split in splits) and (times_held == used).all():
        return _all_but_each(held), held
    return [sums(split.training(used)) for split in splits], held


def _dealt_sums(
    basis: Basis, origin: FloatArray, count: int, piece: Samples
) -> list[NormalEquations]:
    """Sum each fold of a piece. A row's fold follows from its index alone, so none is listed."""
    start = piece.start or 0
    folds = scrambled(np.arange(start, start + piece.rows)) % np.uint64(count)
    piece = replace(piece, start=start)  # a fold may miss a piece altogether
    return [piece.reweighted(folds == k).normal_equations(basis, origin) for k in range(count)]


def _add_each(left: list[NormalEquations], right: list[NormalEquations]) -> list[NormalEquations]:
    return list(map(add, left, right))


def _all_but_each(held: list[NormalEquations]) -> list[NormalEquations]:
    return [reduce(add, held[:i] + held[i + 1 :]) for i in range(len(held))]
