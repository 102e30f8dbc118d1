"""`max_bytes`: keep a fit within the real size of its export.

That size is known only after the fit, since the knots and the weights decide how both are stored.
So the search gets the weights that the bytes would hold with no knots. While the export is too
large, it runs again with fewer, in proportion.
"""

from collections.abc import Callable
from dataclasses import replace

from mobydic.errors import InputError
from mobydic.export.sizing import ExportFormat
from mobydic.regression.result import Fit
from mobydic.regression.spec import FitSpec
from mobydic.regression.structure_choice import usual_weights


def fit_within_bytes(
    fit_to: Callable[[FitSpec], Fit],
    spec: FitSpec,
    outputs: int,
    max_bytes: int,
    export: ExportFormat,
) -> Fit:
    """Return a fit whose export takes at most `max_bytes`, or raise `InputError`."""
    fewest = 2 * outputs  # the weights of a straight line
    most = min(max_bytes // export.word_bytes, spec.max_weights or usual_weights(outputs) * outputs)
    while True:
        own = replace(spec, max_weights=max(most, fewest)) if spec.needs_search else spec
        try:
            result = fit_to(own)
        except InputError as error:
            if own.max_weights != spec.max_weights and "max_weights" in str(error):
                raise InputError(f"max_bytes is {max_bytes:,}, so {error}") from error
            raise
        if (size := export.bytes(result)) <= max_bytes:
            return result
        if not spec.needs_search or most <= fewest:
            which = "the smallest model" if spec.needs_search else "this model"
            raise InputError(
                f"max_bytes is {max_bytes:,}, but {which} takes {size:,} in {export.dtype}"
            )
        most = min(result.function.size * max_bytes // size, most - 1)
