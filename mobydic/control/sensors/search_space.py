"""The search space of `identify`: its options, checked. None leaves a choice to the search."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mobydic.arguments import (
    FloatArray,
    column_index,
    entries,
    is_sequence,
    one_of,
    whole_number,
)
from mobydic.constraints import Bounds, Constraint, Periodic, Symmetric, resolve
from mobydic.control.sensors.signals import (
    KINDS,
    OUTWARD,
    Regressor,
    Signals,
    Tap,
    require_within,
    window_lengths,
)
from mobydic.errors import InputError
from mobydic.simplicial.partition import (
    Axis,
    checked_axes,
    checked_domain,
    flat_axes,
    require_span,
    spanned,
)

STRUCTURES = ("linear", "additive", "per-lag", "full", "mechanical")
# The domain reaches past the data by these shares of a signal's range, on each side. A free run
# may leave the range, but the cells of a user's even grid should lie where the data are.
MARGIN, MARGIN_OF_GRID = 0.5, 0.05


@dataclass(frozen=True, eq=False)
class SensorSearchSpace:
    """The options of `identify` that shape the sensor. Each is checked when it is first read."""

    signals: Signals
    box: FloatArray
    """The data's minima over their maxima, as 2 x signals."""
    windows: Any
    structure: Any
    grid: Any
    given_domain: Any
    given_constraints: Any
    current: bool

    @cached_property
    def newest(self) -> list[int]:
        """Each signal's shortest lag."""
        return [int(KINDS[kind] == "z" or not self.current) for kind in self.signals.kinds]

    @cached_property
    def lengths(self) -> list[int | None]:
        """Each signal's window, or None where the search chooses it."""
        given = self.windows
        if isinstance(given, Mapping):
            by_kind = {one_of(key, KINDS, "key of windows"): value for key, value in given.items()}
            given = [by_kind.get(kind) for kind in KINDS]
        given = entries(given) if is_sequence(given) else [given] * len(KINDS)
        if len(given) != len(KINDS):
            raise InputError("windows must be one length, or three: those of u, y and z")
        return [
            length
            for kind, value in zip(KINDS, given, strict=True)
            for length in window_lengths(
                value, len(getattr(self.signals, kind)), f"The window of {kind}"
            )
        ]

    def taps(self, windows: Sequence[int]) -> tuple[Tap, ...]:
        """Return the regressors, given a window for each kind of signal where the user has none."""
        taps = {
            Tap(signal, self.newest[signal] + k)
            for signal, (length, kind) in enumerate(
                zip(self.lengths, self.signals.kinds, strict=True)
            )
            for k in range(windows[kind] if length is None else length)
        }
        return tuple(sorted(taps.union(self.constrained, *self.groups or ())))

    @cached_property
    def family(self) -> str | None:
        """One of `STRUCTURES`, or "grouped"."""
        if isinstance(self.structure, str):
            return one_of(self.structure, STRUCTURES, "structure")
        return None if self.structure is None else "grouped"

    @cached_property
    def groups(self) -> list[tuple[Tap, ...]] | None:
        """The user's own terms, each as its regressors."""
        if self.family != "grouped":
            return None
        groups = [
            tuple(map(self._tap, group if is_sequence(group) else [group]))
            for group in (self.structure if is_sequence(self.structure) else [])
        ]
        if not groups or not all(group and len(set(group)) == len(group) for group in groups):
            raise InputError("structure must be a name, or list groups of distinct regressors")
        return groups

    @cached_property
    def axes(self) -> list[Axis] | None:
        """Each signal's count of intervals or its knots."""
        if self.grid is not None and self.family in ("linear", "mechanical"):
            raise InputError(f'structure="{self.family}" has no grid to choose. Leave grid out')
        return None if self.grid is None else checked_axes(self.grid, len(self.box.T), "grid")

    @cached_property
    def domain(self) -> FloatArray:
        """Each signal's minimum, then its maximum."""
        return self.domain_with(MARGIN_OF_GRID if self.axes else MARGIN)

    def domain_with(self, margin: float) -> FloatArray:
        """Return the domain, with this margin around the data where the user has given none."""
        spread = np.ptp(self.box, axis=0)
        spread[self.constant] = np.maximum(np.abs(self.box[0, self.constant]), 1.0)
        domain = self.box + OUTWARD * spread * margin
        domain = spanned(self.axes or [], domain)
        if isinstance(self.given_domain, Mapping):
            for key, ends in self.given_domain.items():
                signal = column_index(key, len(spread), self.signals.names, "signal in domain")
                domain[:, signal] = checked_domain(ends, 1, f"domain[{key!r}]")[:, 0]
        elif self.given_domain is not None:
            domain = checked_domain(self.given_domain, len(spread), "domain")
        require_span(self.axes or [], domain, "grid")
        require_within(self.box, domain, self.signals.names)
        return domain

    @cached_property
    def constant(self) -> list[int]:
        """The signals that never change."""
        return flat_axes(self.box)

    @cached_property
    def limits(self) -> FloatArray:
        """The least over the greatest estimates: the domain of z, within the user's bounds."""
        return self.limits_within(self.domain)

    def limits_within(self, domain: FloatArray) -> FloatArray:
        """Return the same for another domain."""
        names = self.signals.z
        limits = np.repeat([[-np.inf], [np.inf]], len(names), axis=1)
        given = [each for each in self._constraints if isinstance(each, Bounds)]
        for bounds in resolve(given, 0, None, len(names), names):
            assert isinstance(bounds, Bounds)
            own = slice(None) if bounds.output is None else bounds.output
            if bounds.lower is not None:
                limits[0, own] = np.maximum(limits[0, own], bounds.lower)
            if bounds.upper is not None:
                limits[1, own] = np.minimum(limits[1, own], bounds.upper)
        if (limits[0] > limits[1]).any():
            raise InputError("The Bounds in constraints contradict each other")
        return np.clip(domain[:, self.signals.measured :], *limits)

    @property
    def allows_mechanical(self) -> bool:
        """Whether to try mechanical sensors, which have their own knots and regressors."""
        return self.family in (None, "mechanical") and not (self.axes or self._shape_constraints)

    @cached_property
    def constrained(self) -> set[Tap]:
        """The regressors that constraints name, which every sensor must therefore read."""
        taps: set[Tap] = set()

        def note(column: Any) -> Any:
            taps.add(self._tap(column))
            return column

        for each in self._shape_constraints:
            each.indexed(note, len(self._numbered))
        return taps

    def constraints(self, taps: Sequence[Regressor]) -> tuple[Constraint, ...]:
        """Return the shape constraints, with each regressor as its place in `taps`."""
        placed = [
            replace(
                each.indexed(lambda column: taps.index(self._tap(column)), len(self._numbered)),
                label=str(each),
            )
            for each in self._shape_constraints
        ]
        return resolve(placed, len(taps), None, len(self.signals.z), self.signals.z)

    @cached_property
    def _constraints(self) -> list[Constraint]:
        given = self.given_constraints
        listed = [] if given is None else list(given) if is_sequence(given) else [given]
        for each in listed:
            if not isinstance(each, Constraint):
                resolve([each], 0)  # raises the usual error
            if self.family == "mechanical" and not isinstance(each, Bounds):
                raise InputError(f'structure="mechanical" takes only Bounds, not {each}')
            if each.needs_grid and (None in self.lengths or not self.family or not self.axes):
                raise InputError(
                    f"{each} refers to particular weights, so it needs windows, structure and grid"
                )
            if isinstance(each, Periodic | Symmetric) and not self.axes:
                raise InputError(f"In a sensor, {each} needs knots that suit it. Give them as grid")
        return listed

    @property
    def _shape_constraints(self) -> list[Constraint]:
        """All but `Bounds`, which saturate the estimate and leave the weights free."""
        return [each for each in self._constraints if not isinstance(each, Bounds)]

    @cached_property
    def _numbered(self) -> list[Tap]:
        """The regressors in the order that users number them. An open window counts as one."""
        return [
            Tap(signal, self.newest[signal] + k)
            for signal, length in enumerate(self.lengths)
            for k in range(1 if length is None else length)
        ]

    def _tap(self, column: Any) -> Tap:
        """Read a regressor that the user gave by its label or its number."""
        if not isinstance(column, str):
            return self._numbered[whole_number(column, "A regressor", most=len(self._numbered) - 1)]
        tap = self.signals.parse(column, self.newest)
        if self.lengths[tap.signal] is not None and tap not in self._numbered:
            raise InputError(f"{column} lies outside the windows that were given")
        return tap
