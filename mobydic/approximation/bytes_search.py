"""Approximate for an export: in the fewest bytes that meet an error, or best within some bytes.

Three choices pull against each other. Uneven knots need fewer weights, but must be stored. Narrow
weights are small, but their rounding leaves less of the error for the grid, which must then be
finer. So each useful width is tried with uneven and with even knots, and every candidate is sized
by the export itself.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from math import ceil

import numpy as np

from mobydic.approximation.error_search import MOST_CODES, measure_every_code
from mobydic.approximation.fitting import Fitter
from mobydic.approximation.result import Approximation, Exported
from mobydic.approximation.sampling import Sampled, affordable_steps, between_codes, sample_cells
from mobydic.approximation.search import (
    GRIDS_PER_HALVING,
    SCAN_VOLUME,
    GridSearch,
    GridSequence,
    needed_knots,
    with_mirrored_knots,
)
from mobydic.arguments import FloatArray
from mobydic.constraints.base import required_knots
from mobydic.errors import ConvergenceError, InputError, TooLargeError
from mobydic.export.c_types import constant_bytes, type_name
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.scaling import ShortWordError
from mobydic.export.sizing import ExportFormat
from mobydic.export.storage import WEIGHT_BITS
from mobydic.simplicial import Basis, Grid, PWASFunction

# A width is tried if its predicted size is within this factor of the best. The prediction is that
# n inputs need error^(-n/2) weights, which is rough for small tables.
WORTH_TRYING = 1.3
TIGHTENING, MOST_TRIES = 0.96, 12  # of the error aimed at, each time that a table just misses
ANY_ERROR = 1e200  # a tolerance under which an export takes its smallest form
FLOAT_BITS = 22  # the halvings of the range after which a finer grid gains nothing in `float`
CODE_A_BYTE = 32  # roughly the code that each byte of the word adds, which a longer word must save
MARGIN = 1 + 1e-9  # on a tolerance that an export must accept again, whatever its rounding

Numbers = FixedPoint | FloatingPoint


def best_export(
    fitter: Fitter,
    domain: FloatArray,
    target: ExportFormat,
    scan: Sampled,
    tolerance: FloatArray | None,
    max_bytes: int | None,
) -> Approximation:
    """Return the smallest table within a tolerance or, with none, the closest within `max_bytes`.

    Each word that `target` allows has its own codes, and so its own search.
    """
    found: list[tuple[float, Approximation]] = []
    words = target.words
    for word in words:
        try:
            search = BytesSearch(fitter, domain, word, scan)
            own = (
                search.closest(max_bytes or 0) if tolerance is None else search.smallest(tolerance)
            )
        except (InputError, ConvergenceError):
            if word is words[-1] and not found:
                raise
        else:
            size = _export_of(own).bytes + CODE_A_BYTE * word.word_bytes
            found.append((search.whole_error(own) if tolerance is None else size, own))
    return min(found, key=lambda each: each[0])[1]


class BytesSearch:
    """Searches knots, spacing and the weights' width together.

    Args:
        fitter: The function, the loss and the constraints.
        domain: A row of minima and a row of maxima.
        target: How the export holds its numbers, in one word.
        scan: Scattered samples, which reveal features that fall between the knots.
    """

    def __init__(
        self, fitter: Fitter, domain: FloatArray, target: ExportFormat, scan: Sampled
    ) -> None:
        self._fitter, self._domain, self._target, self._scan = fitter, domain, target, scan
        self._kept = needed_knots(domain, fitter)
        ranges = np.ptp(scan.values, axis=0)
        self._ranges = np.where(ranges > 0, ranges, 1.0)
        # Any table on the domain has the same input codes. This also checks the scalings early.
        plain = self._numbers(self._interpolant(self._kept))
        self._x = x = plain.x if isinstance(plain, FixedPoint) else None
        self._given = fitter
        self._can_prove = bool(
            x and x.is_stated and np.prod(x.highest - x.lowest + 1.0) <= MOST_CODES
        )
        if x and self._can_prove:
            self._fitter = replace(fitter, target=between_codes(fitter.target, x, domain))
            self._scan = Sampled.of(scan.points, self._fitter.target(scan.points), scan.volumes)

    def smallest(self, tolerance: FloatArray) -> Approximation:
        """Return the table whose export is within the tolerance in the fewest bytes."""
        rough = GridSearch(self._fitter, self._domain, tolerance, self._scan).run()
        found = []
        for width, aim in self._aims(rough, tolerance):
            found.append(self._uneven(aim, tolerance))
            budget = min(_export_of(each).bytes for each in found)
            found += self._even(_grid_of(found[-1]), width, budget, tolerance)
        return min(found, key=lambda each: (_export_of(each).bytes, self.whole_error(each)))

    def closest(self, max_bytes: int) -> Approximation:
        """Return the table of at most these bytes whose export errs least, for its range."""
        found: list[tuple[float, Approximation]] = []
        widths = [bits for bits in WEIGHT_BITS if bits <= 8 * self._target.word_bytes]
        for width in widths if self._target.is_fixed else [None]:
            uneven, most = self._uneven_grids(width)
            if (last := self._last_within(uneven, most, max_bytes, width)) is not None:
                found += self._fitted_within(uneven, last, max_bytes, width)
            like = uneven(last or 0)
            # If the rounding and not the bytes ended the uneven grids, even ones need few more.
            most = 2 * max(like.intervals) if last == most else max_bytes
            even = partial(self._even_grid, like)
            if (last := self._last_within(even, most, max_bytes, width)) is not None:
                found += self._fitted_within(even, last, max_bytes, width)
        if not found:
            least = self._size(self._kept, widths[0] if self._target.is_fixed else None)
            raise InputError(f"max_bytes is {max_bytes:,}, but the smallest table takes {least:,}")
        return self.described(min(found, key=lambda each: each[0])[1], max_bytes=max_bytes)

    def described(self, found: Approximation, max_bytes: int | None) -> Approximation:
        """Check every code if there are few enough, and attach the options of the export.

        The export is the default one, or if that passes `max_bytes`, the closest that does not.
        """
        found, is_proven = self._checked(found)
        return self._exported(found, is_proven, None, max_bytes)

    def _checked(self, found: Approximation) -> tuple[Approximation, bool]:
        """Return the table with its errors at every input code, if they can all be tried."""
        if not (self._can_prove and (x := self._x)):
            return found, False
        errors = partial(self._given.errors, found.function)
        return Approximation.of(found, measure_every_code(errors, x, self._domain)), True

    def _exported(
        self,
        found: Approximation,
        is_proven: bool,
        tolerance: FloatArray | None,
        max_bytes: int | None = None,
    ) -> Approximation:
        """Attach the smallest export within `tolerance`, or the closest within `max_bytes`."""
        target = self._target
        tolerance = tolerance if target.is_fixed else None
        numbers = target.numbers(found, tolerance)
        if max_bytes and target.is_fixed and constant_bytes(numbers) > max_bytes:
            forms = [self._numbers(found, width) for width in WEIGHT_BITS]
            within = [form for form in forms if constant_bytes(form) <= max_bytes] or forms[:1]
            tolerance = MARGIN * min(map(_error, within), key=lambda e: (e / self._ranges).max())
            numbers = target.numbers(found, tolerance)
        options = {
            "dtype": type_name(numbers).removesuffix("_t"),
            "input_scaling": target.input_scaling,
            "output_scaling": target.output_scaling,
            "tolerance": None if tolerance is None else tolerance.tolist(),
        }
        stated = {key: value for key, value in options.items() if value is not None}
        exported = Exported(stated, constant_bytes(numbers), _error(numbers), is_proven)
        return replace(found, exported=exported)

    def _aims(
        self, rough: Approximation, tolerance: FloatArray
    ) -> list[tuple[int | None, FloatArray]]:
        """Return the widths worth trying, each with the error that its rounding leaves the grid."""
        on_codes, costs, aims = self._interpolant(self._on_codes(_grid_of(rough))), {}, {}
        for width in WEIGHT_BITS if self._target.is_fixed else [None]:
            numbers = self._numbers(on_codes, width)
            if ((aim := tolerance - _error(numbers)) > 0).all():
                aims[width] = aim
                costs[width] = (width or 1) * (tolerance / aim).max() ** (on_codes.inputs / 2)
        if not aims:
            k = int(np.argmin(aim))
            raise InputError(
                f"No table in {self._target.dtype} meets max_error. Rounding alone can put output "
                f"{k} off by {numbers.worst_error[k]:.3g}, plus {numbers.input_error[k]:.3g} from "
                "rounding the inputs. Use a finer scaling or a longer word. If the inputs are "
                "exact codes, write func in those codes and give input_scaling=(1, 0)"
            )
        worth_it = WORTH_TRYING * min(costs.values())
        return [(width, aim) for width, aim in aims.items() if costs[width] <= worth_it]

    def _uneven(self, aim: FloatArray, tolerance: FloatArray) -> Approximation:
        """Search for uneven knots. If the export misses, aim lower and heed its worst points."""
        for _ in range(MOST_TRIES):
            search = GridSearch(self._fitter, self._domain, aim, self._scan, self._on_codes)
            found, is_proven = self._checked(search.run())
            if passed := self._within(found, is_proven, tolerance):
                return passed
            worst = np.atleast_2d(found.worst_point)
            more = Sampled.of(worst, self._fitter.target(worst), SCAN_VOLUME)
            self._scan, aim = Sampled.joined(self._scan, more), TIGHTENING * aim
        self._numbers(found)  # raises if it is the scaling that cannot hold the table
        raise ConvergenceError(
            f"No table in {self._target.dtype} was found that meets max_error. The error is "
            f"largest near {worst.tolist()}"
        )

    def _even(
        self, like: Grid, width: int | None, budget: int, tolerance: FloatArray
    ) -> list[Approximation]:
        """Return the smallest even table that passes within the budget, if the largest does."""
        grids = partial(self._even_grid, like)

        @cache
        def passing(index: int) -> Approximation | None:
            found = self._within(self._fitted(grids(index)), False, tolerance)
            return (
                found
                if found and _export_of(found).bytes <= self._size(grids(index), width)
                else None
            )

        last = self._last_within(grids, budget, budget, width)
        if last is None or not passing(last):
            return []
        first = bisect_left(range(last), True, key=lambda index: bool(passing(index)))
        for index in range(first, last + 1):  # the check of every code may fail the first
            if (found := passing(index)) and (
                found := self._within(*self._checked(found), tolerance)
            ):
                return [found]
        return []

    def _within(
        self, found: Approximation, is_proven: bool, tolerance: FloatArray
    ) -> Approximation | None:
        """Return the table with its export, if that meets the tolerance."""
        with suppress(ShortWordError):
            if (found.model_parts().approximation_error < tolerance).all():
                found = self._exported(found, is_proven, tolerance)
                if (_export_of(found).worst_error <= tolerance).all():
                    return found
        return None

    def _uneven_grids(self, width: int | None) -> tuple[Callable[[int], Grid], int]:
        """Return ever finer grids by index, and the last that is not lost in the rounding."""
        scan = self._scan._replace(values=self._scan.values / self._ranges)
        target, reading = self._fitter.target, self._fitter.interpolation
        grids = GridSequence(lambda x: target(x) / self._ranges, self._kept, scan, reading)

        def grid(index: int) -> Grid:
            on_codes = self._on_codes(grids.candidate(index).grid)
            return with_mirrored_knots(on_codes, self._fitter)

        if not grids.nominal_error(0):  # a constant
            return grid, 0
        return grid, GRIDS_PER_HALVING * min((width or FLOAT_BITS) + 2, FLOAT_BITS)

    def _even_grid(self, like: Grid, index: int) -> Grid:
        """Return index + 1 even cells on the finest axis of `like`, and the others in proportion.

        An axis on which a constraint needs a knot stays as it is.
        """
        axes = []
        for axis, (knots, cells) in enumerate(zip(like.knots, like.intervals, strict=True)):
            count = ceil((index + 1) * cells / max(like.intervals))
            is_needed = len(required_knots(self._fitter.constraints, axis)) > 0
            axes.append(knots if is_needed else np.linspace(knots[0], knots[-1], count + 1))
        return with_mirrored_knots(Grid(axes), self._fitter)

    def _on_codes(self, grid: Grid) -> Grid:
        """Move the knots to the nearest input codes, but for the ends and those of constraints."""
        if (x := self._x) is None:
            return grid
        axes = []
        for k, (knots, kept) in enumerate(zip(grid.knots, self._kept.knots, strict=True)):
            own = x[k : k + 1]
            free = np.unique(own.encode(np.setdiff1d(knots, kept)))
            is_apart = np.abs(free[:, None] - own.unrounded(kept)).min(axis=1) > 0.5
            axes.append(np.union1d(kept, own.decode(free[is_apart])))
        return Grid(axes)

    def _last_within(
        self, grids: Callable[[int], Grid], most: int, max_bytes: int, width: int | None
    ) -> int | None:
        """Return the last index up to `most` whose grid fits the bytes, or None."""

        def fits(index: int) -> bool:
            try:
                grid = grids(index)
                return grid.size <= max_bytes and self._size(grid, width) <= max_bytes
            except (InputError, TooLargeError, ConvergenceError):  # too fine to build or to hold
                return False

        return _last_true(fits, most)

    def _fitted_within(
        self, grids: Callable[[int], Grid], last: int, max_bytes: int, width: int | None
    ) -> Iterator[tuple[float, Approximation]]:
        """Yield the error and the fit of the last grid whose fit, too, is within the bytes."""
        for index in range(last, -1, -1):
            found = self._fitted(grids(index))
            if constant_bytes(numbers := self._numbers(found, width)) <= max_bytes:
                yield float((_error(numbers) / self._ranges).max()), found
                return

    def _fitted(self, grid: Grid) -> Approximation:
        own = sample_cells(self._fitter.target, grid, affordable_steps(grid))
        return self._fitter.approximation(grid, Sampled.joined(own, self._scan))

    def _interpolant(self, grid: Grid) -> PWASFunction:
        """Return a table that is quick to make, and exports much as the fit on its grid will."""
        values = self._fitter.target(grid.vertices())
        basis = Basis([(grid, range(grid.dims))], interpolation=self._fitter.interpolation)
        return PWASFunction(basis, np.where(np.isnan(values), self._scan.values[0], values))

    def _numbers(self, model: PWASFunction | Approximation, width: int | None = None) -> Numbers:
        """Return the smallest form of an export with weights of this width."""
        return self._target.numbers(model, ANY_ERROR if self._target.is_fixed else None, width)

    def _size(self, grid: Grid, width: int | None) -> int:
        return constant_bytes(self._numbers(self._interpolant(grid), width))

    def whole_error(self, found: Approximation) -> float:
        """Return the largest error of a table's export, as a share of that output's range."""
        return float((_export_of(found).worst_error / self._ranges).max())


def _error(numbers: Numbers) -> FloatArray:
    """Return what an export's tolerance limits."""
    return numbers.layout.approximation_error + numbers.worst_error + numbers.input_error


def _export_of(found: Approximation) -> Exported:
    assert found.exported is not None
    return found.exported


def _grid_of(found: Approximation) -> Grid:
    return found.function.basis.terms[0].grid


def _last_true(holds: Callable[[int], bool], most: int) -> int | None:
    """Return the last index from 0 to `most` at which a falling condition holds, or None.

    A step is one halving of the error, or about an eighth of the index, since a grid far past the
    answer can be too costly to build.
    """
    if not holds(0):
        return None
    low = 0
    while low < most and holds(high := min(low + GRIDS_PER_HALVING * max(1, low // 128), most)):
        low = high
    while low < most and high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low
