"""Automatic lam under constraints: start from the unconstrained choice, and lower it if need be.

Constraints only take freedom away, so they give no reason to smooth more. But they can force a
bend that the data alone did not ask for, and then the unconstrained lam is too stiff.
"""

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.constraints.enforcing import Enforced, Enforcer
from mobydic.constraints.objective import knee
from mobydic.regularisation.normal_equations import NormalEquations
from mobydic.regularisation.paths import dof_at
from mobydic.solvers.automatic import FAINT

NOTICEABLE = 0.02  # a relative change of the squared error
STEP = 10.0


def relaxed(
    enforcer: Enforcer, free_fit: FloatArray, lam: float, test: NormalEquations | None
) -> tuple[Enforced, float]:
    """Return the constrained fit and its lam. The error on `test` judges, or else GCV does."""
    problem, found = enforcer.problem, enforcer.enforce(free_fit, lam)
    judge = test or problem.equations

    def error(weights: FloatArray) -> float:
        return float(judge.rss(weights[:, None])[0])

    def score(fit: Enforced, lam: float) -> float:
        if test is not None:
            return error(fit.weights)
        dof = dof_at(problem, lam) if fit.face is None else fit.face.freedom.dof
        spare = 1 - dof / judge.independent[0]
        return error(fit.weights) / spare**2 if spare > 1e-3 else np.inf

    if found.face is None or error(found.weights) <= (1 + NOTICEABLE) * error(free_fit):
        return found, lam
    best, trial_lam = score(found, lam), min(lam, knee(problem.pencil))
    while (trial_lam := trial_lam / STEP) >= FAINT * problem.pencil.balance:
        trial = enforcer.enforce(problem.solve(np.array([trial_lam])).weights[:, 0], trial_lam)
        if not (trial_score := score(trial, trial_lam)) < (1 - NOTICEABLE) * best:
            break
        found, lam, best = trial, trial_lam, trial_score
    return found, lam
