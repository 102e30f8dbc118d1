"""Choose the tables that hold a posterior mean: the fewest weights for a given error.

With k_i intervals on axis i of the unit box, an effect f loses about the mean square

    sum over i of  mean(f_ii^2) / (720 k_i^4) + sum over i < j of  mean(f_ij^2) / (240 k_i^2 k_j^2)

to its table, and its whole variance if it gets none. The effects are orthogonal, so these losses
add. Each effect takes the choice of least loss + price * weights, at one price for all (Lagrange).
"""

from collections import Counter
from collections.abc import Collection
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.process.expansion import AxisExpansion, Expansion, Group, subgroups

INTERVALS = np.array([1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 76, 96, 128])
"""The choices on an axis."""
MOST_INTERVALS = {1: 128, 2: 128, 3: 64, 4: 16}
"""By a table's number of axes. Pricing finer ones would take long, and none would fit."""
CURVATURE_LOSS, TWIST_LOSS = 1 / 720, 1 / 240
"""Of a least-squares line on a parabola, and of two triangles on a saddle, less their bias."""
MOST_EFFECTS = 200
"""Only so many groups of inputs, those of the largest prior variance, are looked at."""
MAX_TABLE_INPUTS = 3
"""Up to this many inputs, one table is preferred to a sum, since it is easier to read."""
ONE_TABLE_ALLOWANCE = 2.5
"""It may lose so many times the tolerance, if it cannot be larger."""
NEGLIGIBLE = 5e-3
"""An effect with a smaller share of the tolerance as its variance is not worth a table."""
NEARLY_LEAST = 1.03
"""Where the tolerance is out of reach, a loss within this factor of the least is enough."""
PRICES = np.geomspace(1, 1e-7, 150)
"""Of a weight, as shares of the tolerance or of the variance. From the dearest to the cheapest."""

Roughness = dict[tuple[int, ...], float]
"""The mean square of each first and second derivative on the unit box, by the columns it is in."""


class PlannedTable(NamedTuple):
    """A term for the posterior mean."""

    columns: Group
    intervals: tuple[int, ...]
    roughness: Roughness


class _Choices(NamedTuple):
    """An effect's tables, from small to large, of which each loses less than all before it."""

    columns: Group
    roughness: Roughness
    variance: float
    intervals: IntArray
    """(choices, axes)."""
    sizes: IntArray
    losses: FloatArray

    def planned(self, choice: int) -> PlannedTable:
        intervals = tuple(self.intervals[choice].tolist())
        return PlannedTable(self.columns, intervals, self.roughness)


class TablePlanner:
    """Plans tables that lose a mean square of `tolerance`, or the least that their size allows."""

    def __init__(
        self, expansion: Expansion, tolerance: float, chance: float, is_multilinear: bool
    ) -> None:
        """Price each effect that is not negligible. Multilinear cells lose nothing to twist.

        An input whose effects have less variance than `chance` in all is taken to be idle.
        """
        self._expansion, self._tolerance = expansion, tolerance
        self._twist_loss = 0.0 if is_multilinear else TWIST_LOSS
        self._squares = {k: _derivative_products(axis) for k, axis in expansion.axes.items()}
        groups = subgroups(sorted(expansion.axes))
        likely = set(sorted(groups, key=expansion.prior_variance)[-MOST_EFFECTS:])
        self._effects = []
        for group in groups:
            if len(group) == 1 or (group in likely and expansion.prior_variance(group) > 1):
                variance = float(np.sum(expansion.core(group) ** 2))
                if len(group) == 1 or variance > NEGLIGIBLE * tolerance:
                    self._effects.append(self._choices(group, self._roughness(group), variance))
        totals = dict.fromkeys(expansion.axes, 0.0)
        for effect in self._effects:
            for column in effect.columns:
                totals[column] += effect.variance
        self._idle = {column for column, total in totals.items() if total < chance}

    @property
    def interaction(self) -> float:
        """The variance of the effects of several inputs."""
        return sum(effect.variance for effect in self._effects if len(effect.columns) > 1)

    def tables(self, max_weights: int, needed: Collection[int] = ()) -> list[PlannedTable]:
        """Return one table if it does about as well as a sum, or else `sum_of_tables`."""
        tables, loss = self._cheapest_sum(max_weights, needed)
        inputs = tuple(sorted({column for table in tables for column in table.columns}))
        if 1 < len(inputs) <= MAX_TABLE_INPUTS:
            held = [effect for effect in self._effects if set(effect.columns) <= set(inputs)]
            roughness: Counter[tuple[int, ...]] = Counter()
            for effect in held:
                roughness.update(effect.roughness)
            whole = self._choices(inputs, dict(roughness), sum(each.variance for each in held))
            losses = whole.losses[whole.sizes <= max_weights]
            if (losses <= max(ONE_TABLE_ALLOWANCE * self._tolerance, loss)).any():
                return [whole.planned(int(np.argmax(losses <= max(self._tolerance, losses[-1]))))]
        return tables

    def sum_of_tables(self, max_weights: int) -> list[PlannedTable]:
        """Return a table for each effect that is worth its weights. There may be none."""
        return self._cheapest_sum(max_weights, ())[0]

    def _cheapest_sum(
        self, max_weights: int, needed: Collection[int]
    ) -> tuple[list[PlannedTable], float]:
        """Lower the price of a weight until the loss is within the tolerance, or room runs out."""
        idle, tolerance = self._idle.difference(needed), self._tolerance
        effects = [effect for effect in self._effects if idle.isdisjoint(effect.columns)]
        dearest = sum(effect.variance for effect in effects) + tolerance
        prices = np.append(np.geomspace(dearest, tolerance, len(PRICES)), PRICES * tolerance)
        picks, sizes, losses = [], np.zeros(len(prices), int), np.zeros(len(prices))
        for effect in effects:  # the last choice is to have no table
            own_sizes = np.append(effect.sizes, 0)
            own_losses = np.append(effect.losses, effect.variance)
            picks.append(pick := np.argmin(own_losses + prices[:, None] * own_sizes, axis=1))
            sizes += own_sizes[pick]
            losses += own_losses[pick]
        # Each input of an interaction needs at least a line, in which its slope is free.
        fits = np.flatnonzero(sizes <= max(max_weights - 2 * len(self._squares), 0))
        best = np.argmax(losses <= max(tolerance, NEARLY_LEAST * losses[fits[-1]]))
        chosen = {
            effect.columns: effect.planned(pick[best])
            for effect, pick in zip(effects, picks, strict=True)
            if pick[best] < len(effect.sizes)
        }
        used = {(column,) for columns in (*chosen, needed) for column in columns}
        tables = [
            chosen.get(effect.columns) or effect.planned(0)
            for effect in effects
            if effect.columns in chosen or effect.columns in used
        ]
        return tables, float(losses[best])

    def _choices(self, group: Group, roughness: Roughness, variance: float) -> _Choices:
        """Return the tables worth considering. A knot on every node of an axis loses nothing."""
        usual = INTERVALS[MOST_INTERVALS[len(group)] >= INTERVALS]
        most = [len(self._expansion.axes[k].nodes) - 1 for k in group]
        counts = np.ix_(*(np.append(usual[usual < n], min(n, usual[-1])) for n in most))
        squares = {k: (own < n) / own**2 for k, own, n in zip(group, counts, most, strict=True)}
        sizes = reduce(np.multiply, (count + 1 for count in counts))
        losses = np.zeros(sizes.shape)
        for key, value in roughness.items():
            if len(key) == 2:
                constant = CURVATURE_LOSS if key[0] == key[1] else self._twist_loss
                losses += constant * value * squares[key[0]] * squares[key[1]]
        order = np.lexsort((losses.ravel(), sizes.ravel()))
        kept = order[np.diff(np.minimum.accumulate(losses.flat[order]), prepend=np.inf) < 0]
        places = np.unravel_index(kept, sizes.shape)
        intervals = np.column_stack([own.flat[at] for own, at in zip(counts, places, strict=True)])
        return _Choices(group, roughness, variance, intervals, sizes[places], losses[places])

    def _roughness(self, group: Group) -> Roughness:
        core, roughness = self._expansion.core(group), {}
        for key in [*((k,) for k in group), *((k, k) for k in group), *combinations(group, 2)]:
            product = core
            for k in dict.fromkeys(key):
                count = core.shape[i := group.index(k)]
                squares = self._squares[k][key.count(k) - 1][:count, :count]
                product = (product.swapaxes(i, -1) @ squares).swapaxes(i, -1)
            roughness[key] = float(np.vdot(core, product))
        return roughness


def _derivative_products(axis: AxisExpansion) -> tuple[FloatArray, FloatArray]:
    """Return the mean products (R, R) of the functions' slopes, and those of their curvatures.

    The unit of length is the width that one interval would have, at the nodes' local density.
    """
    gaps = np.diff(axis.nodes)[:, None] / np.ptp(axis.nodes)
    count, weights = len(gaps), np.minimum(axis.weights[1:], axis.weights[:-1])
    slopes = np.diff(axis.functions, axis=0) / gaps
    curvatures = np.diff(slopes, axis=0) * np.minimum(gaps[1:], gaps[:-1]) * count**2
    slopes *= gaps * count
    return slopes.T * weights @ slopes / weights.sum(), (
        curvatures.T * axis.weights[1:-1] @ curvatures
    )
