"""One axis of a candidate grid: its knots, its roughness and its modes of bending."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.penalties.roughness import AxisRoughness, GridRoughness, LevelRoughness
from mobydic.solvers.pencil import Entries
from mobydic.structure.knots import KnotPlacement


@dataclass(frozen=True, eq=False)
class Axis:
    """An input's k knots. M0, M1 and M2 (k, k) integrate squared values, slopes and curvatures.

    A categorical axis has no M2, and its M1 is the variance of the levels.
    """

    knots: FloatArray
    positions: FloatArray
    """Of the knots, on the scale that roughness is measured on."""
    roughness: AxisRoughness
    order: int
    """Of the highest derivative that the axis has and the penalty may charge, but at least 1."""

    @classmethod
    def of(cls, placement: KnotPlacement, intervals: int, order: int) -> Self:
        """Return the axis with about this many intervals, which all grids then share."""
        if (intervals, order) not in placement.axes:
            knots = placement.knots(intervals)
            positions, unit = placement.knot_positions(knots), (knots - knots[0]) / np.ptp(knots)
            levels = [0] if placement.is_categorical else []
            integral = GridRoughness.integral([unit], [positions], {(0,) * order: 1.0}, levels)
            highest = 2 if order == 2 and len(knots) > 2 and not levels else 1
            placement.axes[intervals, order] = cls(knots, positions, integral.axes[0], highest)
        axis: Self = placement.axes[intervals, order]
        return axis

    @cached_property
    def entries(self) -> list[Entries]:
        """The non-zeros of M0, M1 and any M2."""
        matrices = []
        for order in range(self.order + 1):
            parts = []
            for offset, band in self.roughness.bands(order).items():
                columns = np.flatnonzero(band)
                parts.append(Entries(columns - offset, columns, band[columns]))
            matrices.append(Entries.joined(parts))
        return matrices

    @cached_property
    def traces(self) -> list[float]:
        """The traces of those matrices."""
        return [values[rows == columns].sum() for rows, columns, values in self.entries]

    @cached_property
    def modes(self) -> FloatArray:
        """U (k, k): the eigenvectors of the highest M against M0, from smooth to rough.

        U' M0 U = I. The first is the constant, and under an M2 the second is the straight line.
        """
        roots = np.sqrt(self.roughness.values)[:, None]
        rows, columns, values = self.entries[-1]
        stiffness = np.zeros((len(roots), len(roots)))
        stiffness[rows, columns] = values
        vectors = np.linalg.eigh(stiffness / roots / roots.T)[1]
        # The eigensolver may return any mixture of the free modes, and only to within rounding.
        vectors[:, : self.order] = roots * np.vander(self.roughness.knots, self.order, True)
        return np.asarray(np.linalg.qr(vectors)[0] / roots)

    @cached_property
    def mode_forms(self) -> FloatArray:
        """U' M U for each of the matrices, (order + 1, k, k).

        They are taken as sums of squared differences, which rounding cannot make indefinite.
        """
        axis, count = self.roughness, len(self.knots)
        forms = np.array([np.eye(count)] * (self.order + 1))
        if not isinstance(axis, LevelRoughness):
            rises = np.diff(self.modes, axis=0)
            forms[1] = (rises.T * axis.rises) @ rises
            if self.order == 2:
                kinks = np.diff(rises / np.diff(axis.knots)[:, None], axis=0)
                forms[2] = (kinks.T * axis.kinks) @ kinks
        for order, form in enumerate(forms):
            form[:order] = form[:, :order] = 0.0
        return forms
