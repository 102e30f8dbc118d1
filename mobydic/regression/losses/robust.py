"""Huber's and the absolute loss, by iteratively reweighted least squares.

With s the noise level, Huber's loss is r^2 up to |r| = 1.345 s and linear beyond. The absolute
loss is 1.6 s |r|. On normal noise, both then suit the same lam as the squared loss.
"""

from dataclasses import replace

import numpy as np

from mobydic.arguments import BoolArray
from mobydic.errors import ConvergenceError
from mobydic.regression.estimator import Estimator
from mobydic.regression.losses.outliers import Residuals
from mobydic.regression.regress import Regression
from mobydic.simplicial import PWASFunction

LOSSES = ("squared", "huber", "absolute")
HUBER = 1.345  # keeps 95% of least squares' efficiency on normal noise
ABSOLUTE = 1.6
SHARPEST = 1e-5  # the width to which the absolute loss's corner shrinks, against the noise
SHRINK = 0.7
SETTLED = {"huber": 1e-6, "absolute": 1e-5}  # a step's size, against the noise
VARIANCE = {"huber": 1 / 0.95, "absolute": np.pi / 2}  # of the estimate, against least squares'
MOST_STEPS = 2000


def robust_fit(
    estimator: Estimator, rows: Residuals, outliers: BoolArray, scale: float, loss: str
) -> Regression:
    """Fit one output. Its lam is chosen on the rows that are not outliers, and then all count."""
    basis, samples = estimator.structure.basis, rows.samples
    found = start = estimator.fit(samples.reweighted(~outliers))
    problem = replace(estimator.pose(samples), probes=start.problem.probes)
    growth = problem.equations.total_weight / start.problem.equations.total_weight
    lam, values = start.lam * growth, rows.values(basis, start.weights)

    corner = HUBER * scale
    pull, sharpest = (
        (corner, corner) if loss == "huber" else (ABSOLUTE / 2 * scale, SHARPEST * scale)
    )
    for _ in range(MOST_STEPS):
        sizes = rows.sizes(values)
        found = estimator.refit(samples.reweighted(pull / np.maximum(sizes, corner)), lam)
        before, values = values, rows.values(basis, found.weights)
        step = rows.rms((values - before) / rows.factors)
        if corner == sharpest and step <= SETTLED[loss] * scale + 10 * rows.least_scale:
            break
        corner = max(SHRINK * corner, sharpest)
    else:
        raise ConvergenceError(f"The fit with the {loss} loss did not settle. Try a larger lam")

    if rows.noise.level is None and not rows.y.any():
        scale = 0.0  # it only stood in for a level, so that no step divided by zero
    return replace(
        found,
        problem=problem,
        rss=samples.residual_squares(PWASFunction(basis, found.weights)),
        curve=start.curve and replace(start.curve, lam=start.curve.lam * growth),
        variance=np.array([scale**2 * rows.typical_weight]),
        inflation=VARIANCE[loss],
        outliers=outliers[:, None],
    )
