"""Rows taken at the same point: exact copies, and repeated measurements at an operating point."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray
from mobydic.dependence.pilot import unit_box

FEWEST_POINTS = 10  # fewer cannot tell an error at each point from the function itself
SIGNIFICANT = 2.4  # standard deviations of the log of an F ratio: a level of about 1%

# Copies. y is coarsely rounded if it has fewer values than ROUNDED times the distinct rows. Rows
# at one point often differ if the distinct rows are more than OFTEN_DIFFERENT times the points.
ROUNDED, OFTEN_DIFFERENT = 0.9, 1.1

# Runs of consecutive rows at a set point
END_ROWS = 2**13  # at each end of a long log. If neither end dwells, no runs are sought
JUMP = 6.0  # times the median step from row to row, which jitter almost never reaches
SHORT_STEP = 0.2  # of the range. Independent rows step 0.3 or more
WIDEST_RUN = 0.05  # the RMS jitter around a set point, on the unit box
ISOLATION = 6.0  # the least distance to the next run or cluster, over its own radius

# Clusters of rows in any order
COARSEST_CELL, FINEST_CELL = 5, 24  # halvings of the domain, between which clusters are sought
CELL_SHIFT = 0.382  # of a cell, so that set points at round numbers lie on no cell's edge
SCATTERED = 0.9  # occupied cells for each row, from which too few rows are left to form clusters
# The count of occupied cells pauses if one halving raises it by less than the factor PLATEAU, and
# two leave STILL_TOGETHER of the surplus of rows over cells.
PLATEAU, STILL_TOGETHER = 1.35, 0.7
MOSTLY_ISOLATED = 0.6  # of the repeats must lie in isolated clusters: some set points are close

# A batch's locality is a mean, for which some hundreds of rows and a few neighbours each suffice.
LOCALITY_ROWS, LOCALITY_NEIGHBOURS = 512, 5


class Groups:
    """A partition of some rows. `labels` numbers each row's group from 0."""

    def __init__(self, labels: IntArray) -> None:
        self.labels = labels
        self.sizes = np.bincount(labels)

    @classmethod
    def of_equal(cls, keys: Any) -> Self:
        """Group the rows whose keys are equal."""
        return cls(np.unique(keys, return_inverse=True)[1])

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def firsts(self) -> IntArray:
        """The first row of each group, in the order of the rows."""
        firsts = np.empty(len(self), np.int64)
        firsts[self.labels[::-1]] = np.arange(len(self.labels))[::-1]
        return np.sort(firsts)

    def totals(self, weights: FloatArray | None) -> FloatArray:
        """Return each group's weight."""
        return np.bincount(self.labels, weights).astype(np.float64)

    def means(self, values: FloatArray, weights: FloatArray | None = None) -> FloatArray:
        """Return each group's weighted mean of each column, as groups x columns."""
        columns = values.T if weights is None else values.T * weights
        sums = np.column_stack([np.bincount(self.labels, column) for column in columns])
        return np.asarray(sums / self.totals(weights)[:, None])


def row_keys(*arrays: FloatArray) -> Any:
    """Hash each row of some arrays to 64 bits, so that equal rows can be found by one sort."""
    keys = np.zeros(len(arrays[0]), np.uint64)
    for array in arrays:
        for column in array.T:
            keys ^= (column + 0.0).view(np.uint64)  # adding 0 turns -0 into 0
            keys ^= keys >> np.uint64(32)
            keys *= np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(29)
    return keys


def count_distinct(keys: Any) -> int:
    """Return the number of different keys."""
    ordered = np.sort(keys)
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def find_copies(X: FloatArray, y: FloatArray) -> Groups | None:
    """Group the rows that are equal in every column, unless there are none or they are chance.

    They are chance where y is coarsely rounded and rows at the same point often differ in it.
    """
    keys = row_keys(X, y)
    distinct = count_distinct(keys)
    if distinct == len(keys):
        return None
    is_rounded = count_distinct(row_keys(y)) < ROUNDED * distinct
    if is_rounded and distinct > OFTEN_DIFFERENT * count_distinct(row_keys(X)):
        return None
    return Groups.of_equal(keys)


def find_same_inputs(X: FloatArray) -> Groups | None:
    """Group the rows whose inputs are equal, unless there are none."""
    keys = row_keys(X)
    return None if count_distinct(keys) == len(keys) else Groups.of_equal(keys)


def find_runs(X: FloatArray) -> Groups | None:
    """Group consecutive rows that dwell at one set point, between jumps to the next."""
    if len(X) > 4 * END_ROWS and not _dwells(X[:END_ROWS]) and not _dwells(X[-END_ROWS:]):
        return None
    points = unit_box(X)
    if not points.size or len(X) < 3 * FEWEST_POINTS:
        return None
    steps = np.sqrt(np.square(np.diff(points.T)).sum(axis=0))
    is_jump = steps > JUMP * np.partition(steps, len(steps) // 2)[len(steps) // 2]
    if is_jump.sum() < FEWEST_POINTS:
        return None
    runs = Groups(np.append(0, np.cumsum(is_jump)))
    radius = np.sqrt(np.square(points - runs.means(points)[runs.labels]).sum() / len(X))
    return runs if radius < min(WIDEST_RUN, np.median(steps[is_jump]) / ISOLATION) else None


def _dwells(X: FloatArray) -> bool:
    """Tell whether most steps from row to row are short against the inputs' ranges."""
    steps = np.abs(np.diff(unit_box(X), axis=0)).max(axis=1, initial=0.0)
    return bool(np.median(steps) < SHORT_STEP)


def find_clusters(X: FloatArray) -> Groups | None:
    """Group rows that lie in tight, isolated clusters: set points that were held with some jitter.

    This is box counting. As cells are halved, scattered rows occupy ever more of them until each
    row has its own. With clusters the count pauses, far below the number of rows.
    """
    points, rows = unit_box(X), len(X)
    if not points.size:
        return None

    def cells(halvings: int) -> Any:
        return row_keys(np.floor(points * 2.0**halvings + CELL_SHIFT))

    counts: list[int] = []
    for halvings in range(COARSEST_CELL, FINEST_CELL):
        counts.append(count_distinct(cells(halvings)))
        if counts[-1] > SCATTERED * rows:
            break
        if len(counts) >= 3:
            coarse, middle, fine = counts[-3:]
            pauses = middle < PLATEAU * coarse and rows - fine > STILL_TOGETHER * (rows - coarse)
            if pauses and coarse >= FEWEST_POINTS:
                occupied = Groups.of_equal(cells(halvings - 1))
                if clusters := _joined(points, occupied, 2.0 ** -(halvings - 1)):
                    return clusters
    return None


def _joined(points: FloatArray, cells: Groups, width: float) -> Groups | None:
    """Join the parts of clusters that a cell's edge has split. None unless most are isolated."""
    from scipy.spatial import KDTree  # loaded on use

    pairs = KDTree(cells.means(points)).query_pairs(width, p=np.inf, output_type="ndarray")
    links = sparse.coo_array((np.ones(len(pairs)), pairs.T), shape=(len(cells),) * 2)
    clusters = Groups(sparse.csgraph.connected_components(links, directed=False)[1][cells.labels])
    if len(clusters) < FEWEST_POINTS:
        return None
    centres = clusters.means(points)
    gaps = KDTree(centres).query(centres, 2)[0][:, 1]
    radii = np.sqrt(clusters.means((points - centres[clusters.labels]) ** 2).sum(axis=1))
    repeats = clusters.sizes - 1
    return (
        clusters if repeats @ (gaps > ISOLATION * radii) > MOSTLY_ISOLATED * repeats.sum() else None
    )


def intraclass_correlation(
    groups: Groups, residuals: FloatArray, weights: FloatArray | None, dof: FloatArray
) -> FloatArray:
    """Return the share of each output's error variance that the rows of a group have in common.

    It is the estimate of a one-way analysis of variance, (B - W) / (B + (n - 1) W), from the mean
    squares between and within groups of typical size n. It is 0 unless an F test tells B from W.
    `residuals` is rows x outputs. `dof`, one for each output, is what the fit has taken from the
    groups' means, so B has (groups - dof) degrees of freedom and W has (rows - groups).
    """
    rows, totals = len(residuals), groups.totals(weights)
    means = groups.means(residuals, weights)
    spare = np.maximum(len(groups) - dof, 1.0)
    between = totals @ means**2 / spare
    scatter = (residuals - means[groups.labels]) ** 2
    within = (scatter.sum(axis=0) if weights is None else weights @ scatter) / (rows - len(groups))
    size = (rows - groups.sizes @ groups.sizes / rows) / max(len(groups) - 1, 1)
    chance = np.exp(SIGNIFICANT * np.sqrt(2 / spare + 2 / (rows - len(groups))))
    shared = (between - within) / (between + (size - 1) * within + 1e-300)
    return np.where(between > chance * within, shared, 0.0)


def locality(groups: Groups, X: FloatArray) -> float:
    """Return how often, beyond chance, a row's nearest neighbours are of its own group: 0 to 1.

    A fit mistakes a group's error for signal only where no other group contradicts it.
    """
    from scipy.spatial import KDTree  # loaded on use

    some = np.flatnonzero(groups.sizes[groups.labels] > 1)
    some = some[:: 1 + len(some) // LOCALITY_ROWS]
    if not (points := unit_box(X)).size:
        return 0.0
    count = int(np.clip(np.median(groups.sizes[groups.labels[some]]) - 1, 1, LOCALITY_NEIGHBOURS))
    near = KDTree(points).query(points[some], count + 1)[1]
    own = (np.sum(groups.labels[near] == groups.labels[some, None], axis=1).mean() - 1) / count
    chance = groups.sizes @ (groups.sizes - 1) / (len(X) * (len(X) - 1))
    return float(np.clip((own - chance) / max(1 - chance, 1e-9), 0, 1))
