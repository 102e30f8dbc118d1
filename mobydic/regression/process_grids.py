"""The grids of a Gaussian process's tables: their knots, and how they join the search's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.simplicial import Grid
from mobydic.structure.knots import KnotPlacement
from mobydic.structure.structure import Smoothness, Structure

NODE_INTERVALS = 384  # an input is averaged over their knots: three to the finest table's cell
WIDE_MARGINS = 0.15  # of the rows' range, both together. Narrower ones are worth even knots
MARGIN_DENSITY = 0.15  # of the knots in wide margins, against that among the rows
SPACING_CELLS = 8  # the knots' density follows that of the rows in so many steps
KNOT_CLEARANCE = 0.4  # of a cell: a knot that is closer to one of the search's is not added


class PenalisedGrid(NamedTuple):
    """A table with its penalty, whose factors weigh against the mean squared residual."""

    grid: Grid
    columns: tuple[int, ...]
    smoothness: Smoothness


def between_values(placement: KnotPlacement, values: FloatArray) -> KnotPlacement:
    """Let knots go between an input's values too, where the process knows the curve.

    Wide margins get wide cells: in a table of four inputs they could take nine weights in ten.
    """
    sites, positions = placement.sites, placement.positions
    low, high = sites[0] - placement.margins[0], sites[-1] + placement.margins[1]
    inner = np.clip([values.min(), values.max()], low, high)
    margins = np.array([inner[0] - low, high - inner[1]]) / np.ptp(inner)
    is_even = placement.is_even or np.allclose(positions, (sites - sites[0]) / np.ptp(sites))
    if is_even and margins.sum() < WIDE_MARGINS:
        return KnotPlacement(
            np.linspace(low, high, len(sites)), np.linspace(0, 1, len(sites)), is_even=True
        )
    first, last = np.interp(inner, sites, positions)
    coarse = np.linspace(first, last, SPACING_CELLS + 1)
    corners = [low, *np.interp(coarse, positions, sites), high]
    below, above = MARGIN_DENSITY * margins
    cells = np.cumsum([0, below, *[1 / SPACING_CELLS] * SPACING_CELLS, above])
    fine = np.linspace(0, 1, NODE_INTERVALS + 1)
    return KnotPlacement(np.interp(fine * cells[-1], cells, corners), fine)


def spanning(knots: FloatArray, ends: FloatArray) -> FloatArray:
    """Move the first and the last knot to these ends, if finite, and leave no sliver of a cell."""
    if np.isinf(ends[0]):
        return knots
    inner, clearance = knots[1:-1], KNOT_CLEARANCE * np.diff(knots).min()
    inner = inner[(inner > ends[0] + clearance) & (inner < ends[1] - clearance)]
    return np.concatenate([ends[:1], inner, ends[1:]])


def joined(searched: Structure, added: list[PenalisedGrid]) -> list[PenalisedGrid]:
    """Return the search's terms, refined to hold those of `added` that they can, and the rest."""
    assert searched.smoothness is not None
    assert searched.lam is not None
    terms, lam = {}, float(searched.lam[0])
    for (grid, columns), own in zip(searched.basis.terms, searched.smoothness, strict=True):
        factors = {key: lam * factor for key, factor in own.factors.items()}
        terms[tuple(columns)] = PenalisedGrid(grid, tuple(columns), replace(own, factors=factors))
    only = next(iter(terms)) if len(terms) == 1 else ()
    for term in added:
        host = only if set(term.columns) <= set(only) else term.columns
        terms[host] = _refined(terms[host], term) if host in terms else term
    return list(terms.values())


def _refined(host: PenalisedGrid, guest: PenalisedGrid) -> PenalisedGrid:
    """Give the host the guest's knots, where it has none near them."""
    knots, positions = list(host.grid.knots), list(host.smoothness.positions)
    places = [host.columns.index(column) for column in guest.columns]
    for i, wanted in zip(places, guest.grid.knots, strict=True):
        cells = np.arange(len(wanted))
        distances = np.abs(np.interp(knots[i], wanted, cells) - cells[:, None]).min(axis=1)
        finer = np.union1d(knots[i], wanted[distances > KNOT_CLEARANCE])
        knots[i], positions[i] = finer, np.interp(finer, knots[i], positions[i])
    factors = {tuple(places[i] for i in key): v for key, v in guest.smoothness.factors.items()}
    return PenalisedGrid(
        Grid(knots), host.columns, Smoothness(tuple(positions), factors | host.smoothness.factors)
    )
