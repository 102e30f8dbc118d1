"""`mobydic.approximate`: from a function to a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from mobydic.approximation.bytes_search import BytesSearch, best_export
from mobydic.approximation.clipped import ClippedFitter, checked_clip
from mobydic.approximation.fitting import Fitter
from mobydic.approximation.result import Approximation
from mobydic.approximation.sampling import (
    Sampled,
    Target,
    checked_steps,
    latin_hypercube,
    require_samples,
    sample_cells,
)
from mobydic.approximation.search import SCAN_VOLUME, GridSearch
from mobydic.arguments import FloatArray, finite_array, flag, one_of, whole_number
from mobydic.constraints import Constraint, Fixed, resolve
from mobydic.errors import InputError
from mobydic.export.sizing import ExportFormat
from mobydic.progress import working
from mobydic.simplicial import ComposedFunction, PWASFunction
from mobydic.simplicial.basis import checked_interpolation
from mobydic.simplicial.composed import AnyFunction
from mobydic.simplicial.function import OUTSIDE_RULES, checked_names
from mobydic.simplicial.model import Model
from mobydic.simplicial.partition import checked_domain, checked_grid, checked_ranges, with_ranges
from mobydic.solvers.qp import backend

LOSSES = ("squared", "minimax")
# The first scan must hit a narrow feature for the search to resolve it. This many points find one
# that spans about 1e-4 of a single axis, or 1% of each of two.
SCAN_POINTS = 2**15
DEFAULT_ERROR = 0.01  # of each output's range
# These are shares of an output's largest value.
LEAST_ERROR = 1e-14  # a smaller max_error would be lost in the rounding of the values
CONSTANT_ERROR = 1e-12  # the default for an output that has no range


@working("Approximating")
def approximate(
    func: Callable[[FloatArray], ArrayLike] | Model,
    domain: ArrayLike | Mapping[Any, ArrayLike] | None = None,
    grid: Any = None,
    max_error: ArrayLike | None = None,
    *,
    max_bytes: int | None = None,
    dtype: Any = None,
    input_scaling: Any = None,
    output_scaling: Any = None,
    interpolation: str = "simplicial",
    loss: str | None = None,
    constraints: Constraint | Sequence[Constraint] | None = None,
    equilibrium: ArrayLike | None = None,
    clip: tuple[Any, Any] | None = None,
    samples: int | None = None,
    vectorized: bool = True,
    solver: Any = None,
    outside: str = "clamp",
    input_names: Sequence[str] | str | None = None,
    output_names: Sequence[str] | str | None = None,
) -> Approximation:
    """Minimise the mean squared or the largest difference between a table and `func`.

    Args:
        func: Maps rows of points to a value, or a row of values, each. NaN means undefined, and
            such points are skipped. Or a fit or a table, to make a smaller one with its names.
        domain: Two rows, the minima and the maxima; or each input's range by its name, as in
            `{"code": (0, 4095)}`. For a fit or a table, what is left out is its own.
        grid: One count of intervals, or a count or knots for each input.
        max_error: In place of a grid: the absolute error to meet, as one number or one an output.
            With neither, it is 1% of each output's range.
        max_bytes: A cap on the `bytes` of the export. Alone, it asks for the best table that fits.
        dtype: The export's type, as in `export_c`. With it, `max_error` includes the export's
            rounding, and is met in the fewest bytes. None is "float" for `max_bytes`.
        input_scaling: The export's, in fixed point. Up to 2^24 combinations of input codes are then
            all checked, which proves the error.
        output_scaling: The export's, in fixed point.
        interpolation: How the table is read between its knots: "simplicial" or "multilinear".
        loss: "squared" or "minimax". None is "squared" on a given grid, and else "minimax".
        constraints: Such as `Bounds(0, 1)` or `Monotone(0)`. They hold on the whole domain.
        equilibrium: A point at which the table equals `func`, so that a loop rests where it should.
        clip: (lower, upper), each None, one number or one an output. Both `func` and the table are
            clipped to these, so the table needs no knots along the kink where a law saturates.
        samples: On a given grid, the points along each axis of a cell, both ends included.
        vectorized: False if `func` takes one point at a time.
        solver: The QP back end for constraints and for minimax.
        outside: The table's rule for points outside its domain, as in `fit`.
        input_names: A name for each input, for constraints, summaries, plots and exports.
        output_names: The same for each output.

    Returns:
        The table as `.function`, with its errors at points that it was not fitted to.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> result = mobydic.approximate(lambda X: np.sqrt(X[:, 0]), [[0], [4]], max_error=0.01)
        >>> result.max_error <= 0.01
        True
        >>> print(f"{result.function(2.0):.1f}")
        1.4
    """
    one_of(outside, OUTSIDE_RULES, "outside rule")
    checked_interpolation(interpolation)
    minimax = grid is None if loss is None else one_of(loss, LOSSES, "loss") == "minimax"
    if table := _table_in(func):
        func, output_names = table, output_names or table.output_names
    target = Target(func, flag(vectorized, "vectorized"))
    box, names = _checked_inputs(domain, input_names, table)
    chosen = backend(solver)
    export = ExportFormat.checked(dtype, input_scaling, output_scaling)
    is_sized = dtype is not None or max_bytes is not None
    if max_bytes is not None:
        max_bytes = whole_number(max_bytes, "max_bytes", least=1)
    if export.is_fixed and outside == "extend":
        raise InputError("Fixed point cannot extend a table: use outside='clamp'")
    if clip is not None and (outside, interpolation) != ("clamp", "simplicial"):
        raise InputError('clip needs outside="clamp" and interpolation="simplicial"')
    if clip is not None and is_sized:
        raise InputError("clip takes no dtype or max_bytes. Read the bytes from its export")
    pins = [] if equilibrium is None else _pinned(target, equilibrium, box)

    def fitter(sampled: Sampled) -> Fitter:
        outputs = sampled.values.shape[1]
        labels = checked_names(output_names, outputs, "output_names")
        kept = resolve(constraints, box.shape[1], names, outputs, labels)
        return Fitter(target, minimax, (*kept, *pins), chosen, interpolation)

    def clipping(sampled: Sampled) -> ClippedFitter:
        return ClippedFitter(fitter(sampled), checked_clip(clip, sampled.values.shape[1]))

    def named(found: Approximation, **changes: Any) -> Approximation:
        labels = checked_names(output_names, found.function.outputs, "output_names")
        function = replace(found.function, input_names=names, output_names=labels, **changes)
        return replace(found, function=function)

    if grid is None:
        if samples is not None:
            raise InputError("samples needs a grid: the search for max_error chooses its own")
        points = latin_hypercube(box, SCAN_POINTS, np.random.default_rng(SCAN_POINTS))
        scan = require_samples(Sampled.of(points, target(points), SCAN_VOLUME))
        own, tolerance = fitter(scan), _tolerance(max_error, scan.values)
        for constraint in own.constraints:
            if constraint.needs_grid:
                raise InputError(f"{constraint} refers to particular weights, so it needs a grid")
        if clip is not None:
            return named(_searched_with_clip(clipping(scan), box, max_error, scan))
        if not is_sized:
            found = GridSearch(own, box, tolerance, scan).run()
        else:
            by_bytes_alone = max_error is None and max_bytes is not None
            found = best_export(
                own, box, export, scan, None if by_bytes_alone else tolerance, max_bytes
            )
    elif max_error is None:
        cells = checked_grid(grid, box, "grid")
        sampled = sample_cells(target, cells, checked_steps(samples, cells))
        if clip is not None:
            return named(clipping(sampled).approximation(cells, sampled))
        found = fitter(sampled).approximation(cells, sampled)
        if is_sized:
            search = BytesSearch(fitter(sampled), cells.domain, export, sampled)
            found = search.described(found, max_bytes=max_bytes)
    else:
        raise InputError("Give a grid or max_error, not both. On a grid, read result.max_error")
    if max_bytes is not None and found.exported and found.exported.bytes > max_bytes:
        needs = "max_error" if grid is None else "this grid"
        raise InputError(f"max_bytes is {max_bytes:,}, but {needs} takes {found.exported.bytes:,}")
    return named(found, outside=outside)


def _table_in(func: Any) -> AnyFunction | None:
    """Return the function of a table or a fit. Any other callable is used as it is."""
    if isinstance(func, PWASFunction | ComposedFunction):
        function = func
    elif callable(func) or not isinstance(func, Model) or func.model_parts().kind != "function":
        return None
    else:
        function = cast(AnyFunction, func.model_parts().whole)
    if function.input_levels:
        raise InputError("A categorical input has no values between its levels to approximate")
    return function


def _checked_inputs(
    domain: Any, names: Any, table: AnyFunction | None
) -> tuple[FloatArray, tuple[str, ...] | None]:
    """Return the box and the inputs' names. A table's own fill in what the user left out."""
    if table is not None:
        names = checked_names(names or table.input_names, table.inputs, "input_names")
        if domain is None or isinstance(domain, Mapping):
            domain = with_ranges(table.domain, checked_ranges(domain or {}, table.inputs, names))
            if len(unread := np.flatnonzero(np.isinf(domain[0]))):
                raise InputError(
                    f"The model does not read {table.input_labels[unread[0]]!r}, so that has no "
                    "range. Fit it with inputs that leave it out, or give it a range in domain"
                )
        return checked_domain(domain, table.inputs, "domain"), names
    if domain is None:
        raise InputError("domain is needed, unless func is a fit or a table")
    if isinstance(domain, Mapping):
        names = checked_names(names or list(domain), len(domain), "The names of the inputs")
        ranges = checked_ranges(domain, len(domain), names)
        domain = with_ranges(np.empty((2, len(domain))), ranges)
    box = checked_domain(domain, None, "domain")
    return box, checked_names(names, box.shape[1], "input_names")


class _Pin(Fixed):
    """A value at a point, which the table meets inside a cell, with no knots of its own."""

    @property
    def required_knots(self) -> Mapping[int, Sequence[float]]:
        """None."""
        return {}


def _pinned(target: Target, equilibrium: ArrayLike, domain: FloatArray) -> Sequence[Constraint]:
    """Return the constraint that the table equals the function at its equilibrium."""
    point = finite_array(equilibrium, "equilibrium").ravel()
    if point.shape != domain[0].shape or (np.clip(point, *domain) != point).any():
        raise InputError(f"equilibrium must be one point of the domain, not {point.tolist()}")
    value = target(point[None])[0]
    if np.isnan(value).any():
        raise InputError(f"func is undefined at the equilibrium {point.tolist()}")
    return resolve(_Pin(point, value), len(point), outputs=len(value))


def _searched_with_clip(
    fitter: ClippedFitter, domain: FloatArray, max_error: Any, scan: Sampled
) -> Approximation:
    """Return the table of the function as it is, clipped, or a smaller one if there is any."""
    clipped = np.clip(scan.values, *fitter.limits)
    tolerance = _tolerance(max_error, clipped)
    known = fitter.wrapped(GridSearch(fitter.plain, domain, tolerance, scan).run())
    is_saturated = (clipped == fitter.limits[:, None]).any()
    return fitter.smaller_than(known, tolerance) if is_saturated else known


def _tolerance(max_error: Any, values: FloatArray) -> FloatArray:
    """Return the error allowed in each output, given samples of the function (N x outputs)."""
    sizes = np.abs(values).max(axis=0)
    if max_error is None:
        return np.maximum(
            DEFAULT_ERROR * np.ptp(values, axis=0), np.where(sizes, CONSTANT_ERROR * sizes, 1)
        )
    given = finite_array(max_error, "max_error").ravel()
    if len(given) not in (1, len(sizes)) or (given <= 0).any():
        raise InputError(
            f"max_error must be above 0, as one number or one for each of the {len(sizes)} "
            f"outputs, not {max_error}"
        )
    if (given < LEAST_ERROR * sizes).any():
        raise InputError(f"max_error is below the rounding of values as large as {sizes.max():g}")
    return np.broadcast_to(given, len(sizes))
