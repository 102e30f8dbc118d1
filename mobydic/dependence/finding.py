"""Find which rows share their errors, and how many independent rows they are worth.

That number is the effective sample size:

- n rows of one group, whose errors correlate by rho, count as n / (1 + (n - 1) rho). The divisor
  is Kish's design effect. Copies have rho = 1.
- m consecutive rows of a log count as m / tau, with tau the errors' correlation time.

`RowPattern` finds the candidates from the rows alone. `Dependence` then measures rho and tau in
the residuals, first of polynomials and later of the fitted table.

A row is in use if its weight is not 0, and distinct if it also copies no earlier row. A group is
either an operating point, whose rows have about the same inputs, or a batch, whose rows spread
over the inputs. Only the user can state batches.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import tee
from typing import Any, NamedTuple, Self

import numpy as np

from mobydic.arguments import FloatArray, IntArray
from mobydic.data.rows import Block, Samples
from mobydic.dependence import repeats, serial
from mobydic.dependence.pilot import PilotResiduals, polynomial_fits, unit_box
from mobydic.dependence.repeats import Groups
from mobydic.simplicial import PWASFunction

ALL_COMPARED = 2**15  # rows, past which repeats are first sought in a random sample
PILOT_ROWS = 2**13  # of a log: enough to measure tau, in a few milliseconds
JUDGED_GROUPS = 2**11  # enough to measure rho, so of far more groups only every k-th is read
STRETCHES = 4  # of consecutive rows, which make up the sample of a long log
ROWS_A_COEFFICIENT = 15  # a polynomial with more coefficients would absorb the errors themselves
GROUPS_A_COEFFICIENT = 3  # likewise, for a polynomial through the means of operating points
# The least `Series.clearance`, m / (tau dof), at which the residuals' correlation is believed: for
# a polynomial, and for the table. A feature that the fit has missed gives 2 to 4.
PILOT_CLEARANCE, FIT_CLEARANCE = 5.0, 3.0
# Through fewer than MANY_POINTS operating points, a polynomial may be too stiff for the function.
# If it leaves more than WIDEST_ERROR of their means' variance, that is taken for misfit, not error.
MANY_POINTS, WIDEST_ERROR = 40, 1 / 3
COMPACT = 0.02  # groups that hold more of the inputs' variance within them are batches
LEAST_PER_BATCH = 10  # independent rows: whatever its offset, a batch shows the function's shape
INTERMIXED = 0.5  # a `locality` below which a row's neighbours are mostly of other batches
WORTH_A_REFIT = 1.6  # a smaller factor on the number of independent rows barely moves the fit
BLOCK_TIMES = 4  # the length of a held-out block of a log, in correlation times
FEWEST_BLOCKS = 10  # however slow its errors, a log has a block for each of ten folds

PilotFits = Callable[[Block, float], Iterator[PilotResiduals]]
"""Given rows and the most dof to spend, yields the residuals of ever closer fits."""
TimeEstimator = Callable[[Iterable[serial.Series]], float]
"""Given one output's residuals under those fits, returns its errors' correlation time."""


class Correlation(NamedTuple):
    """How the errors of the distinct rows correlate: within groups, along a log, or not at all."""

    counts: FloatArray
    """How many independent rows they are worth, of shape (outputs,)."""
    groups: Groups | None = None
    """The rows that a cross-validation must hold out together."""
    shares: FloatArray | None = None
    """For each distinct row, the part of an independent row that it is worth. None is all alike.

    The outputs share the rows' weights, so the output with the largest rho decides.
    """
    finding: str = ""
    """What was found, in words for the summary."""
    is_serial: bool = False
    """Whether the rows are a log."""


@dataclass(frozen=True, eq=False)
class RowPattern:
    """What the rows show with no fit: their copies, the groups of the others, and their order."""

    samples: Samples
    copies: Groups | None = None
    """The rows in use, grouped with their exact copies. None if there are no copies."""
    groups: Groups | None = None
    """Of the distinct rows: the operating points, or the groups that the user stated."""
    is_stated: bool = False
    """Whether `groups` are the user's."""

    @classmethod
    def of(cls, samples: Samples, stated: IntArray | None = None) -> Self:
        """Find the copies and the operating points. `stated` numbers the user's own groups."""
        labels = None if stated is None else stated[samples.in_use]
        if labels is None and not _may_repeat(samples):
            return cls(samples)
        X, y, _ = samples.read(slice(None))
        if labels is None and (points := repeats.find_same_inputs(X)) is None:
            return cls(samples, None, _operating_points(X, None))
        copies = repeats.find_copies(X if labels is None else np.c_[X, labels], y)
        if copies and len(copies) <= samples.inputs + 1:  # a plane fits them: no error shows
            return cls(samples)
        kept = slice(None) if copies is None else copies.firsts
        if labels is not None:
            return cls(samples, copies, Groups.of_equal(labels[kept]), is_stated=True)
        points = points if copies is None else repeats.find_same_inputs(X[kept])
        return cls(samples, copies, _operating_points(X[kept], points))

    @cached_property
    def distinct(self) -> IntArray | None:
        """The rows that are in use and copy no earlier one, or None if that is all of them."""
        if self.copies is None and self.samples.weights is None:
            return None
        used = np.flatnonzero(self.samples.in_use)
        return used if self.copies is None else used[self.copies.firsts]

    @property
    def rows(self) -> int:
        """The number of distinct rows."""
        return self.samples.rows if self.distinct is None else len(self.distinct)

    def read(self, rows: Any = slice(None)) -> Block:
        """Return some of the distinct rows."""
        return self.samples.read(rows if self.distinct is None else self.distinct[rows])

    def on_all_rows(self, values: Any, unused: Any) -> Any:
        """Spread a value for each distinct row over its copies, and fill the rows not in use."""
        if (copies := self.copies) is not None:
            by_label = np.empty_like(values)
            by_label[copies.labels[copies.firsts]] = values
            values = by_label[copies.labels]
        spread = np.full(self.samples.rows, unused, values.dtype)
        spread[self.samples.in_use] = values
        return spread

    @cached_property
    def has_batches(self) -> bool:
        """Whether the stated groups are batches, and not operating points."""
        if not self.is_stated or self.groups is None or len(self.groups) == self.rows:
            return False
        if not (points := unit_box(self.read().X)).size:
            return False
        within = points - self.groups.means(points)[self.groups.labels]
        return bool(np.sum(within**2) > COMPACT * len(points) * points.var(axis=0).sum())

    @cached_property
    def locality(self) -> float:
        """1 if each group has a region of the inputs to itself, down to 0 if they are mixed."""
        if self.groups is None or not self.has_batches:
            return 1.0
        return repeats.locality(self.groups, self.read().X)

    @cached_property
    def views(self) -> list[tuple[Block, int]]:
        """Samples of the log in which to measure tau, as (rows, stride). Empty if it is no log.

        A short log is taken whole. A long one gives two: every stride-th row, which shows slow
        errors, and a few unbroken stretches, which show fast ones.
        """
        stride = -(-self.rows // PILOT_ROWS)
        picks: list[tuple[Any, int]] = [(slice(None, None, stride), stride)]
        if stride > 1:
            length = PILOT_ROWS // STRETCHES
            starts = np.linspace(0, self.rows - length, STRETCHES).astype(int)
            picks.append(((starts[:, None] + np.arange(length)).ravel(), 1))
        blocks = ((self.read(rows), step) for rows, step in picks)
        return [(block, step) for block, step in blocks if serial.is_ordered(block.X)]


@dataclass(frozen=True, eq=False)
class Dependence:
    """Which rows share their errors, and how much."""

    pattern: RowPattern
    correlation: Correlation
    may_only_relax: bool = True
    """Whether outputs that already count as fewer rows may be revised only towards more rows.

    Their fit is smoother, and so leaves residuals that correlate more. To count even fewer rows
    for that would run away. The exception is a count that came from the residuals of an overfitted
    table, which had absorbed much of the correlation.
    """
    has_base: bool = False
    """Whether the fit changes a base table. Then whatever correlation it leaves counts as error.

    No finer grid could explain it, and to follow a drift does more harm than to keep the base.
    """

    @classmethod
    def of(
        cls, samples: Samples, stated: IntArray | None = None, base: PWASFunction | None = None
    ) -> Self:
        """Measure rho and tau in polynomials' residuals. `stated` numbers each row's group.

        The polynomials are added to any `base` table, whose kinks they could not follow.
        """

        def fits(block: Block, most: float) -> Iterator[PilotResiduals]:
            if base is not None:
                block = block._replace(y=block.y - base(block.X).reshape(block.y.shape))
            return polynomial_fits(block, most, samples.levels)

        pattern = RowPattern.of(samples, stated)
        estimate_time = partial(serial.correlation_time_of, clearance=PILOT_CLEARANCE)
        return cls(pattern, _correlation(pattern, fits, estimate_time), has_base=base is not None)

    @classmethod
    def of_copies(cls, samples: Samples) -> Self:
        """Look for exact copies alone."""
        copies = (
            repeats.find_copies(*samples.read(slice(None))[:2]) if _may_repeat(samples) else None
        )
        pattern = RowPattern(samples, copies)
        return cls(pattern, Correlation(np.full(samples.outputs, float(pattern.rows))))

    def revised(self, function: PWASFunction, dof: Callable[[], FloatArray]) -> Self | None:
        """Measure rho and tau again in a fit's residuals. None if a refit would change little."""
        pattern = self.pattern
        if pattern.groups is None and not pattern.views:
            return None
        function = replace(function, outside="clamp")

        def fits(block: Block, most: float) -> Iterator[PilotResiduals]:
            yield PilotResiduals(block.y - function(block.X).reshape(block.y.shape), dof())

        def estimate_time(fits: Iterable[serial.Series]) -> float:
            series = next(iter(fits))
            if not (self.correlation.is_serial or self.has_base):
                return serial.correlation_time_of([series], FIT_CLEARANCE)
            return series.correlation_time

        correlation = _correlation(pattern, fits, estimate_time)
        changes = np.log(correlation.counts / self.correlation.counts)
        was_discounted = self.correlation.counts < pattern.rows
        changes = np.where(was_discounted & self.may_only_relax, changes, np.abs(changes))
        if changes.max() <= np.log(WORTH_A_REFIT):
            return None
        return replace(self, correlation=correlation, may_only_relax=bool(was_discounted.any()))

    @property
    def is_found(self) -> bool:
        """Whether any rows share their errors."""
        return self.pattern.copies is not None or self.correlation.groups is not None

    @cached_property
    def counted(self) -> Samples:
        """The rows with their own weights, counted as the independent rows that they are worth."""
        samples = self.pattern.samples
        if not self.is_found:
            return samples
        return replace(
            samples, redundancy=np.count_nonzero(samples.in_use) / self.correlation.counts
        )

    @cached_property
    def balanced(self) -> Samples:
        """The `counted` rows, with each weight times the row's share of an independent row.

        That is 1 / (1 + (n - 1) rho) in a group of n, split evenly among the row's copies. The
        factors are scaled to a mean of 1.
        """
        pattern, shares = self.pattern, self.correlation.shares
        if shares is None and pattern.copies is None:
            return self.counted
        shares = np.ones(pattern.rows) if shares is None else shares
        if (copies := pattern.copies) is not None:
            shares = shares / copies.sizes[copies.labels[copies.firsts]]
        if shares.min() == shares.max():
            return self.counted
        factors = pattern.on_all_rows(shares, 0.0)
        return self.counted.reweighted(factors / factors[factors > 0].mean())

    @cached_property
    def labels(self) -> IntArray:
        """A number for each row: the same where rows share their errors, and -1 if unused."""
        groups = self.correlation.groups
        labels = np.arange(self.pattern.rows) if groups is None else groups.labels
        return np.asarray(self.pattern.on_all_rows(labels.astype(np.int64), -1))

    def independent_rows(self, most: int) -> Block:
        """Return up to `most` rows whose neighbours share no errors with them.

        That is one row of each group or block of a log. Of mixed batches, any rows will do.
        """
        pattern, groups = self.pattern, self.correlation.groups
        if groups is None or (pattern.has_batches and pattern.locality < INTERMIXED):
            return pattern.read(slice(None, None, 1 + pattern.rows // most))
        return pattern.read(groups.firsts[:: 1 + len(groups) // most])

    @property
    def findings(self) -> tuple[str, ...]:
        """What was found, in words."""
        findings = [self.correlation.finding] if self.correlation.finding else []
        if (copies := self.pattern.copies) is not None:
            count = len(copies.labels) - len(copies)
            findings.insert(0, f"{count:,} {'copy' if count == 1 else 'copies'} of other rows")
        return tuple(findings)


def described(findings: tuple[str, ...], counts: FloatArray) -> str:
    """Say in one line what was found, and how many independent rows that leaves each output."""
    if not findings:
        return "none found"
    worth = " / ".join(dict.fromkeys(f"{count:,.0f}" for count in counts))
    return f"{'; '.join(findings)}; the rows count as {worth}"


def _may_repeat(samples: Samples) -> bool:
    """Tell whether it is worth comparing all the rows, by whether any inputs repeat in a sample.

    If each of m rows came twice, a sample of 8 sqrt(m) would hold about 32 pairs. A sample in
    which most rows have no weight proves nothing.
    """
    if samples.rows <= ALL_COMPARED:
        return True
    count = int(8 * np.sqrt(samples.rows))
    X = samples.read(np.random.default_rng(0).choice(samples.rows, count, replace=False)).X
    return len(X) < count / 2 or repeats.count_distinct(repeats.row_keys(X)) < len(X)


def _operating_points(X: FloatArray, same: Groups | None) -> Groups | None:
    """Group the distinct rows by their inputs, given the groups whose inputs are exactly equal."""
    if (runs := repeats.find_runs(X)) and (same is None or len(runs) < len(same)):
        return runs
    places = X if same is None else same.means(X)
    clusters = repeats.find_clusters(places) if len(places) <= ALL_COMPARED else None
    if clusters is not None:
        return clusters if same is None else Groups(clusters.labels[same.labels])
    return same if same is not None and len(same) >= repeats.FEWEST_POINTS else None


def _correlation(pattern: RowPattern, fits: PilotFits, estimate_time: TimeEstimator) -> Correlation:
    """Measure the correlation within groups and along the log, and return the stronger one.

    Groups are preferred, since they also tell which rows to weigh less, unless the log leaves
    clearly fewer independent rows. A log is cut into blocks, which folds then hold out whole.
    """
    grouped = Correlation(np.full(pattern.samples.outputs, float(pattern.rows)))
    if pattern.groups is not None:
        grouped = _by_groups(pattern, pattern.groups, fits) or grouped
    if not pattern.views or (pattern.is_stated and not pattern.has_batches):
        return grouped
    times = _correlation_times(pattern, fits, estimate_time)
    counts = np.minimum(pattern.rows / times, grouped.counts)
    if (times == 1).all() or (grouped.groups and (WORTH_A_REFIT * counts > grouped.counts).all()):
        return grouped
    finding = f"a log whose errors persist over about {times.max():,.0f} rows"
    if pattern.is_stated:
        finding = f"{grouped.finding}, in {finding}"
        return grouped._replace(counts=counts, finding=finding, is_serial=True)
    length = int(min(BLOCK_TIMES * times.max(), pattern.rows / FEWEST_BLOCKS))
    return Correlation(counts, Groups(np.arange(pattern.rows) // length), None, finding, True)


def _by_groups(pattern: RowPattern, groups: Groups, fits: PilotFits) -> Correlation | None:
    """Count a group of n rows as n / (1 + (n - 1) rho). None if not stated, and rho is 0.

    rho is scaled by the locality: where batches are mixed, a fit cannot follow their offsets.
    """
    rho = np.zeros(pattern.samples.outputs)
    if len(groups) < pattern.rows:
        rho = _correlation_in_groups(pattern, groups, fits) * pattern.locality
    if not rho.any() and not pattern.is_stated:
        return None
    sizes = groups.sizes[:, None]
    worth = sizes / (1 + (sizes - 1) * rho)  # groups x outputs
    if pattern.has_batches:
        worth = np.maximum(worth, np.minimum(sizes, LEAST_PER_BATCH))
    shares = (worth.min(axis=1) / groups.sizes)[groups.labels] if rho.any() else None
    finding = f"{len(groups):,} groups"
    if not pattern.is_stated:
        finding = f"repeats at {np.count_nonzero(groups.sizes > 1):,} operating points"
    return Correlation(worth.sum(axis=0), groups, shares, finding)


def _correlation_in_groups(pattern: RowPattern, groups: Groups, fits: PilotFits) -> FloatArray:
    """Return each output's intraclass correlation rho, from the residuals of `fits`.

    Batches are fitted row by row. Misfit only adds to rho, so the least over the fits is taken.
    Operating points are fitted through their means, and the fit that GCV prefers is taken.
    """
    rows: Any = slice(None)
    if (stride := len(groups) // JUDGED_GROUPS) > 1:
        rows = np.flatnonzero(groups.labels % stride == 0)
        groups = Groups(groups.labels[rows] // stride)
        if len(groups) == len(rows):  # too few rows repeat to matter
            return np.zeros(pattern.samples.outputs)
    block, count = pattern.read(rows), len(groups)
    if pattern.has_batches:
        # A fit can follow the batches' offsets only where they lie apart. So it takes about
        # locality * dof from their means, which must leave half of those free.
        most = min(count / 2 / max(pattern.locality, 1e-9), pattern.rows / ROWS_A_COEFFICIENT)
        residuals = [fit._replace(dof=1 + pattern.locality * fit.dof) for fit in fits(block, most)]
    else:
        totals, levels = groups.totals(block.weights), groups.means(block.y, block.weights)
        means = Block(groups.means(block.X, block.weights), levels, totals / totals.mean())
        scatter = block.y - levels[groups.labels]
        best = min(fits(means, count / GROUPS_A_COEFFICIENT), key=lambda fit: _log_gcv(fit, means))
        residuals = [best._replace(values=scatter + best.values[groups.labels])]
        if not pattern.is_stated and count < MANY_POINTS:
            errors = np.sum(best.values**2, axis=0) / np.maximum(count - best.dof, 1)
            is_error = errors <= WIDEST_ERROR * levels.var(axis=0)
            residuals[0] = best._replace(values=np.where(is_error, residuals[0].values, scatter))
    rhos = [
        repeats.intraclass_correlation(groups, fit.values, block.weights, fit.dof)
        for fit in residuals
    ]
    return np.asarray(np.min(rhos, axis=0))


def _log_gcv(fit: PilotResiduals, block: Block) -> float:
    """Return the log of the GCV score, summed over the outputs."""
    squares = np.average(fit.values**2, axis=0, weights=block.weights) + 1e-300
    return float(np.log(squares / np.maximum(len(block.y) - fit.dof, 1) ** 2).sum())


def _correlation_times(
    pattern: RowPattern, fits: PilotFits, estimate_time: TimeEstimator
) -> FloatArray:
    """Return each output's correlation time, in rows, from the first of `views` with one."""
    times = np.ones(pattern.samples.outputs)
    for block, stride in pattern.views:
        scales = 1.0 if block.weights is None else np.sqrt(block.weights)
        for k, own in enumerate(tee(fits(block, len(block.y) / ROWS_A_COEFFICIENT), len(times))):
            if times[k] == 1:
                series = (serial.Series(block.X, scales * r[:, k], dof[k]) for r, dof in own)
                time = estimate_time(series)
                times[k] = stride * time if time > 1 else 1.0
    return times
