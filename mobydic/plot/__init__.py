"""Pictures of functions and fits. Each takes matplotlib axes, labels them and returns them.

`model` is a function, a fit, a fitted estimator, a sensor, a table controller or one of the MATLAB
classes. `X` and `y` are data to draw with it. Inputs and `output` go by index or by name. Inputs
that a picture does not show are held at `at`, a mapping from input to value, or else at their
medians. Nothing is shown or saved: call `plt.show()` or `ax.figure.savefig(...)`.
"""

from mobydic.plot.diagnostics import coverage, lambda_curve, residuals
from mobydic.plot.differences import changes
from mobydic.plot.runs import closed_loop, validation
from mobydic.plot.values import contour, curve, function, partition, slices, surface, terms

__all__ = [
    "changes",
    "closed_loop",
    "contour",
    "coverage",
    "curve",
    "function",
    "lambda_curve",
    "partition",
    "residuals",
    "slices",
    "surface",
    "terms",
    "validation",
]
