"""Choose lam for a PWAS fit: give each rule the sums or rows that it needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import add, itemgetter
from typing import Any

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.errors import ConvergenceError, InputError
from mobydic.regression.assembly import normal_equations
from mobydic.regression.samples import Samples
from mobydic.regression.source import Columns, Source
from mobydic.regularisation import rules
from mobydic.regularisation.choosing import Aids, Choice, choose, require_needs
from mobydic.regularisation.folds import (
    Split,
    checked_count,
    checked_folds,
    is_count,
    restricted,
    scrambled,
)
from mobydic.regularisation.noise import Noise, checked_noise
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.paths import FactoredPath, Path, choose_path
from mobydic.regularisation.problem import Problem
from mobydic.simplicial import Basis
from mobydic.solvers import Pencil
from mobydic.solvers.automatic import FAINT

# An RSS computed from the sums is good to about 1e-14 of their energy. Below this share of it,
# the rows are read again.
SEARCHABLE = 1e-8
BLOCK_ROWS = 2**12
LISTED_ROWS = 2**20  # past which random folds are not listed, so they need no rows in memory
SPECTRAL_ENTRIES = 2**23  # rows times modes, past which leverages are cheaper from a factorisation


@dataclass(frozen=True, eq=False)
class Hints:
    """What the user has said of the noise and the folds."""

    noise: Noise = field(default_factory=Noise)
    splits: list[Split] | int = field(default_factory=list)
    """The folds, or for many rows a count of random ones."""
    per_weight: bool = False
    """Whether the user's lam weighs against the mean, so that a fold's RSS meets less of it."""


def with_hints(
    source: Source,
    rule: Any,
    test: Source | None,
    noise: Any,
    folds: Any,
    repeats: Any,
    *,
    per_weight: bool,
) -> tuple[Source, Hints]:
    """Check the options that feed the rules. A noise level for each row joins its weight."""
    name = rule if isinstance(rule, str) else None
    is_known = noise is not None or repeats is not None
    require_needs(rule, noise=is_known, test=test is not None, folds=folds is not None)
    if name in ("loo", "kfold"):
        source.require_passes(f'The rule "{name}"')
    known = Noise()
    if repeats is not None or (is_known and np.size(noise) not in (1, source.outputs)):
        source = source.in_memory("noise for each row" if repeats is None else "repeats")
    if isinstance(source, Samples):
        weights = None if source.weights is None else source.weights.values[:, 0]
        known = checked_noise(noise, repeats, source.rows, source.outputs, weights)
        source = source if known.by_row is None else source.reweighted(known.by_row**-2.0)
    elif is_known:
        known = checked_noise(noise, None, 0, source.outputs)
    if name != "kfold":
        return source, Hints(known, [], per_weight)
    if is_count(folds) and source.rows > LISTED_ROWS:
        return source, Hints(known, checked_count(folds, source.rows), per_weight)
    samples = source.in_memory("folds that name their rows")
    return samples, Hints(known, checked_folds(folds, rows_in_use(samples)), per_weight)


def rows_in_use(samples: Samples) -> BoolArray:
    """Tell which rows have some weight."""
    if samples.weights is None:
        return np.ones(samples.rows, bool)
    return np.asarray(samples.weights.values[:, 0] > 0)


def choose_lam(
    name: str, problem: Problem, basis: Basis, samples: Source, test: Source | None, hints: Hints
) -> tuple[Problem, Choice]:
    """Apply a rule. The problem that comes back may have its sums taken about another origin."""

    def about(origin: FloatArray) -> Problem:
        return replace(problem, equations=normal_equations(basis, samples, origin))

    pencil, free_part = problem.pencil, problem.solve(problem.rigid).weights
    explained = problem.equations.rss(free_part) <= SEARCHABLE * problem.equations.energy
    if explained.any():  # too close to tell from the sums
        problem = about(free_part)
        rounding = (1e-14 * np.abs(free_part).max(axis=0)) ** 2 * problem.equations.total_weight
        explained = problem.equations.rss(free_part) <= rounding
    if explained.all() or min(problem.equations.rows, pencil.size) <= pencil.free.shape[1]:
        return problem, Choice(problem.rigid)
    variance, equations = hints.noise.variance, problem.equations
    if variance is not None and (variance * equations.rows < SEARCHABLE * equations.energy).any():
        problem = about(problem.solve(np.full(samples.outputs, FAINT * pencil.balance)).weights)

    origin = None
    for _ in range(3):
        judge, aids = problem.equations, _aids(name, problem, basis, samples, hints)
        if name == "test" and test is not None:
            judge = normal_equations(basis, test, origin, clamp=True)
            aids = replace(aids, test=rules.test_error(judge))
        choice = choose(name, _path(name, problem), aids, explained, fine=name != "gcv")
        if (explained | (_rss(name, problem, judge, choice) >= SEARCHABLE * judge.energy)).all():
            break
        problem = about(origin := problem.solve(choice.lam).weights)
    return problem, choice


def fold_problems(
    problem: Problem, basis: Basis, source: Source, splits: list[Split] | int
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
        return normal_equations(basis, samples.changed(itemgetter(rows)), origin)

    used = rows_in_use(samples)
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
    return [normal_equations(basis, piece.reweighted(folds == k), origin) for k in range(count)]


def _add_each(left: list[NormalEquations], right: list[NormalEquations]) -> list[NormalEquations]:
    return list(map(add, left, right))


def _all_but_each(held: list[NormalEquations]) -> list[NormalEquations]:
    return [reduce(add, held[:i] + held[i + 1 :]) for i in range(len(held))]


def _rss(name: str, problem: Problem, judge: NormalEquations, choice: Choice) -> FloatArray:
    """Return the judge's RSS at the choice. The usual rules' scores give it with no solve."""
    if (curve := choice.curve) is None or name not in ("gcv", "test"):
        return judge.rss(problem.solve(choice.lam).weights)
    spare = 1 if name == "test" else 1 - curve.dof[curve.best] / judge.rows
    return np.asarray(curve.score.min(axis=0) * spare**2 * judge.total_weight)


def _path(name: str, problem: Problem) -> Path:
    entries = problem.equations.rows * min(problem.equations.rows, problem.pencil.size)
    if name == "loo" and entries > SPECTRAL_ENTRIES and problem.probes is None:
        return FactoredPath(problem)
    return choose_path(problem)


def _aids(name: str, problem: Problem, basis: Basis, samples: Source, hints: Hints) -> Aids:
    def blocks() -> Iterator[rules.RowBlock]:
        for piece in samples.pieces():
            for start in range(0, piece.rows, BLOCK_ROWS):
                X, y, weights = piece.read(slice(start, start + BLOCK_ROWS))
                if len(X):
                    yield basis.matrix(X), y, weights

    aids = Aids(hints.noise.variance, blocks=blocks)
    if name == "kfold":
        pairs = fold_problems(problem, basis, samples, hints.splits)
        return replace(aids, folds=[_fold(*pair, problem, hints.per_weight) for pair in pairs])
    if name == "chi2" and hints.noise.mean is not None:
        means = replace(
            samples.in_memory("repeats"), targets=Columns.of(hints.noise.mean, "repeats")
        )
        equations = normal_equations(basis, means, problem.equations.origin)
        return replace(aids, mean=choose_path(replace(problem, equations=equations)))
    return aids


def _fold(fitted: Problem, held: NormalEquations, whole: Problem, per_weight: bool) -> rules.Fold:
    share = fitted.equations.total_weight / whole.equations.total_weight if per_weight else 1.0
    solve = _solver(fitted, iterative=whole.probes is not None)

    def rss(lam: float) -> FloatArray:
        weights = solve(lam * share)
        return held.energy + np.inf if weights is None else held.rss(weights)

    return rules.Fold(held.total_weight, rss)


def _solver(problem: Problem, iterative: bool) -> Callable[[float], FloatArray | None]:
    """Return the cheapest way to the weights at many lams, with no need of their dof."""
    path = None if iterative else choose_path(problem)

    def solve(lam: float) -> FloatArray | None:
        if path is not None and not isinstance(path, FactoredPath):
            trial = path.at(lam)
            return None if trial is None else problem.pencil.settle(trial.weights)
        try:
            return problem.solve(np.full(problem.prior.shape[1], lam)).weights
        except ConvergenceError:
            return None

    return solve
