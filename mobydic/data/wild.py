"""Values so far from the rest of their column that they can only be faults or codes for "missing".

Sort a column's distances from its median, d_1 >= d_2 >= ... In a tail of index xi, which Hill's
estimator takes from the distances that follow, d_1 / d_2 passes R with a chance of R^(-1 / xi).
So a long tail needs a far wider gap before its end counts as wild than a short one does.

`_suspects` picks the columns worth a look, from a sample. `_wild_rows` then decides on all rows.
"""

from dataclasses import replace

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.data.rows import Block, Samples
from mobydic.errors import OutsideDomainError
from mobydic.simplicial import PWASFunction
from mobydic.tables.cells import is_missing_code

FEWEST_ROWS = 10  # fewer have no "rest of the column"
SAMPLED_ROWS = 2**10  # which show whether a column has any value worth a closer look
TAIL_VALUES = 20  # from which the tail's index is estimated
SURPRISE = 15.0  # log(R) / xi, which chance reaches in about one column of 50,000
FEWEST_TAIL_VALUES = 6  # inside a gap. A column with fewer is a switch or a few levels, not a tail
# The least R for a known code, for a target and for an input; and the R past which any value is
# treated as a code. An input needs more than a target, since designs often hold one far level.
CODE_GAP, TARGET_GAP, INPUT_GAP, ABSURD_GAP = 1.5, 4.0, 10.0, 1e4
# The most distinct wild values in a column, and the largest share of the rows that they may fill,
# in general and if they are codes. More are a region of real data.
MOST_VALUES, MOST_SHARE, MOST_SHARE_OF_CODES = 3, 0.01, 0.2
NEIGHBOURS = 4  # rows, of which one must be raised too for a value to be the tip of a peak
TIP_RATIO = 20  # a neighbour is raised if it is among the farthest 1%, and over 1/20 of the tip
NAMED = 5  # rows that a remark lists


def without_wild_rows(
    samples: Samples, inputs: BoolArray, *, targets: bool
) -> tuple[Samples, tuple[str, ...]]:
    """Give no weight to each row with a wild value, and return remarks that name the rows.

    Only the marked `inputs` are looked at, and the outputs only if `targets` is set.
    """
    return _without_wild(
        samples, samples, np.r_[inputs, [targets] * samples.outputs], "the rest of the column"
    )


def without_rows_wild_against(
    base: PWASFunction, samples: Samples
) -> tuple[Samples, tuple[str, ...]]:
    """Do the same for the targets' distances from a table, among which a fault stands out more."""
    values = base(samples.parts[0].values).reshape(samples.rows, -1)
    with np.errstate(invalid="ignore"):  # rows of no weight may hold anything
        distances = replace(
            samples, targets=samples.targets.holding(samples.targets.values - values)
        )
    is_target = np.arange(samples.inputs + samples.outputs) >= samples.inputs
    return _without_wild(samples, distances, is_target, "the base and from the other rows")


def without_rows_outside(base: PWASFunction, samples: Samples) -> tuple[Samples, tuple[str, ...]]:
    """Give no weight to the rows past a table's breakpoints, which say nothing of its entries."""
    X = samples.parts[0].values
    beyond = base.basis.beyond(X) & np.isfinite(X) & samples.in_use[:, None]
    if not (is_outside := beyond.any(axis=1)).any():
        return samples, ()
    row, column = np.argwhere(beyond)[0]
    low, high = base.domain[:, column]
    example = f"{samples.describe(row, column)}, where they run from {low:g} to {high:g}"
    if samples.start is None and not (samples.in_use & ~is_outside).any():
        raise OutsideDomainError(f"Every row lies outside the base's breakpoints: {example}")
    remark = f"Left out {is_outside.sum():,} of the rows, outside the base's breakpoints: {example}"
    return samples.reweighted(~is_outside), (remark,)


def _without_wild(
    samples: Samples, judged: Samples, looked_at: BoolArray, far_from: str
) -> tuple[Samples, tuple[str, ...]]:
    """Find the wild rows in some columns of `judged`, and leave those rows out of `samples`."""
    if not (suspects := _suspects(judged, looked_at)):
        return samples, ()
    block, used = judged.read(slice(None)), np.flatnonzero(samples.in_use)
    kept, remarks = np.ones(samples.rows, bool), []
    for column in suspects:
        if len(rows := used[_wild_rows(block, column, list(samples.levels))]):
            kept[rows] = False
            named = "; ".join(samples.describe(row, column) for row in rows[:NAMED])
            more = f"; and {len(rows) - NAMED:,} more" if len(rows) > NAMED else ""
            remarks.append(f"Left out as wild, far from {far_from}: {named}{more}")
    return samples.reweighted(kept) if remarks else samples, tuple(remarks)


def _suspects(samples: Samples, looked_at: BoolArray) -> list[int]:
    """Return the columns, inputs first, whose extremes lie well beyond those of most rows."""
    X, y, _ = samples.read(slice(None, None, 1 + samples.rows // SAMPLED_ROWS))
    if len(X) < FEWEST_ROWS or not looked_at.any():
        return []
    columns = np.vstack([X.T, y.T])
    extremes = np.array([columns.min(axis=1), columns.max(axis=1)])
    if samples.rows > len(X):
        extremes[:, samples.inputs :] = np.transpose(
            [[own.min(), own.max()] for own in samples.targets.values.T]
        )
        if looked_at[: samples.inputs].any():
            extremes[:, : samples.inputs] = samples.box
    if not np.isfinite(extremes).all():
        samples.check()  # which raises, unless such values are in rows of no weight
    suspects = []
    for column in np.flatnonzero(looked_at).tolist():
        centre = _centre(columns[column])
        tail = np.unique(np.abs(columns[column] - centre))[1:][::-1]
        usual = tail[: MOST_VALUES + 1].min(initial=np.inf)
        for value in extremes[:, column]:
            if not abs(value - centre) < usual * (
                CODE_GAP if is_missing_code(value) else TARGET_GAP
            ):
                suspects.append(column)
                break
    return suspects


def _centre(values: FloatArray) -> float:
    """Return the median of an evenly spaced sample."""
    some = values[:: 1 + len(values) // SAMPLED_ROWS]
    return float(np.partition(some, len(some) // 2)[len(some) // 2])


def _wild_rows(block: Block, column: int, categorical: list[int]) -> IntArray:
    """Return the rows beyond the innermost wide gap among a column's few farthest values.

    Columns are numbered inputs first. The gap after the k farthest values is R = d_k / d_(k+1).
    Known codes need only `CODE_GAP`. Other values need log R > `SURPRISE` xi too, with Hill's
    xi = mean of log(d_i / d_last) over the distances inside the gap.
    """
    inputs = block.X.shape[1]
    values = block.X[:, column] if column < inputs else block.y[:, column - inputs]
    distances = np.abs(values - _centre(values))
    tail = _largest_distinct(distances, MOST_VALUES + TAIL_VALUES)
    for count in range(min(MOST_VALUES, len(tail) - 2), 0, -1):
        gap = tail[count - 1] / tail[count]
        if gap < CODE_GAP:
            continue
        rows = np.flatnonzero(distances > tail[count])
        share = (len(rows) - 1) / len(values)  # less 1, so that one row is never too many
        are_codes = all(map(is_missing_code, np.unique(values[rows])))
        if share < MOST_SHARE_OF_CODES and (
            are_codes or (gap > ABSURD_GAP and tail[count:].size >= FEWEST_TAIL_VALUES)
        ):
            return rows
        rest = tail[count:][: 1 + min(TAIL_VALUES, len(values) // 4)]
        index = np.log(rest[:-1] / rest[-1]).mean()
        least = max(np.log(INPUT_GAP if column < inputs else TARGET_GAP), SURPRISE * index)
        if share < MOST_SHARE and np.log(gap) > least and len(rest) >= FEWEST_TAIL_VALUES:
            if column < inputs:
                return rows
            return rows[_stand_alone(block.X, distances, rows, categorical)]
    return np.empty(0, np.int64)


def _largest_distinct(distances: FloatArray, count: int) -> FloatArray:
    """Return up to `count` of the largest distances above 0, each once, from the largest down."""
    # A sample's own largest values are a floor that spares sorting nearly all of a long column.
    some = np.unique(distances[:: 1 + len(distances) // SAMPLED_ROWS])
    floor = some[-count - 1] if len(some) > count else 0.0
    return np.unique(distances[distances > floor])[::-1][:count]


def _stand_alone(
    X: FloatArray, distances: FloatArray, rows: IntArray, categorical: list[int]
) -> BoolArray:
    """Mark which of `rows` are lone spikes, and not the tip of a peak with raised neighbours.

    Rows of the same levels come first as neighbours, so a rare level may lie far from the others.
    """
    points = X / np.where((spread := X.std(axis=0)) > 0, spread, 1.0)
    raised = np.quantile(distances, 1 - MOST_SHARE, method="lower")
    alone = np.empty(len(rows), bool)
    for i, row in enumerate(rows):
        gaps = np.square(points - points[row]).sum(axis=1)
        gaps += gaps.max() * (X[:, categorical] != X[row, categorical]).any(axis=1)
        gaps[distances == distances[row]] = np.inf  # itself, and the same reading held
        near = np.argpartition(gaps, NEIGHBOURS)[:NEIGHBOURS]
        alone[i] = distances[near].max() <= max(raised, distances[row] / TIP_RATIO)
    return alone
