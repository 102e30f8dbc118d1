"""Choose lam for a PWAS fit: give each rule the sums or rows that it needs."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.data.columns import Columns
from mobydic.data.rows import Data, Rows, in_memory, rereadable
from mobydic.errors import ConvergenceError
from mobydic.regression.judging.folds import fold_problems
from mobydic.regression.judging.hints import Hints
from mobydic.regularisation import rules
from mobydic.regularisation.choosing import Aids, Choice, choose
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.paths import FactoredPath, Path, choose_path
from mobydic.regularisation.problem import Problem
from mobydic.simplicial import Basis
from mobydic.solvers.automatic import FAINT

# An RSS computed from the sums is good to about 1e-14 of their energy. Below this share of it,
# the rows are read again.
SEARCHABLE = 1e-8
BLOCK_ROWS = 2**12
SPECTRAL_ENTRIES = 2**23  # rows times modes, past which leverages are cheaper from a factorisation


def choose_lam(
    name: str, problem: Problem, basis: Basis, samples: Data, test: Rows | None, hints: Hints
) -> tuple[Problem, Choice]:
    """Apply a rule. The problem that comes back may have its sums taken about another origin."""

    def about(origin: FloatArray) -> Problem:
        return replace(problem, equations=samples.normal_equations(basis, origin))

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
            judge = test.normal_equations(basis, origin, clamp=True)
            aids = replace(aids, test=rules.test_error(judge))
        choice = choose(
            name, _path(name, problem), aids, explained, fine=name not in ("auto", "gcv", "local")
        )
        if (explained | (_rss(name, problem, judge, choice) >= SEARCHABLE * judge.energy)).all():
            break
        problem = about(origin := problem.solve(choice.lam).weights)
    return problem, choice


def _rss(name: str, problem: Problem, judge: NormalEquations, choice: Choice) -> FloatArray:
    """Return the judge's RSS at the choice. The usual rules' scores give it with no solve."""
    curve = choice.curve
    if (
        curve is None
        or curve.rule not in ("gcv", "test")
        or (curve.lam[curve.best] < choice.lam).any()
    ):
        return judge.rss(problem.solve(choice.lam).weights)
    spare = 1 if name == "test" else 1 - curve.dof[curve.best] / judge.independent
    return np.asarray(curve.score.min(axis=0) * spare**2 * judge.total_weight)


def _path(name: str, problem: Problem) -> Path:
    entries = problem.equations.rows * min(problem.equations.rows, problem.pencil.size)
    if name == "loo" and entries > SPECTRAL_ENTRIES and problem.probes is None:
        return FactoredPath(problem)
    return choose_path(problem)


def _aids(name: str, problem: Problem, basis: Basis, samples: Data, hints: Hints) -> Aids:
    def blocks() -> Iterator[rules.RowBlock]:
        for piece in rereadable(samples, "This fit").pieces():
            for start in range(0, piece.rows, BLOCK_ROWS):
                X, y, weights = piece.read(slice(start, start + BLOCK_ROWS))
                if len(X):
                    yield basis.matrix(X), y, weights

    aids = Aids(hints.noise.variance, blocks=blocks)
    if name == "kfold":
        pairs = fold_problems(problem, basis, rereadable(samples, "folds"), hints.splits)
        return replace(aids, folds=[_fold(*pair, problem, hints.per_weight) for pair in pairs])
    if name == "chi2" and hints.noise.mean is not None:
        means = replace(
            in_memory(samples, "repeats"), targets=Columns.of(hints.noise.mean, "repeats")
        )
        equations = means.normal_equations(basis, problem.equations.origin)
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
