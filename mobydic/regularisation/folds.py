"""The ways to state the folds of a cross-validation."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobydic.arguments import BoolArray, IntArray, is_sequence, whole_number
from mobydic.errors import InputError

USUAL_FOLDS = 5


class Split(NamedTuple):
    """The rows that one fold holds out, and those that it fits (None: all the others)."""

    held: IntArray
    fitted: IntArray | None = None

    def training(self, used: BoolArray) -> IntArray:
        """List the rows to fit."""
        if self.fitted is not None:
            return self.fitted
        others = used.copy()
        others[self.held] = False
        return np.flatnonzero(others)


def scrambled(indices: IntArray) -> NDArray[np.uint64]:
    """Return 64 random-looking bits for each row, however the rows are cut up (SplitMix64)."""
    bits = (indices.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)


def is_count(folds: Any) -> bool:
    """Tell a number of random folds, or the default, from folds that name their rows."""
    if hasattr(folds, "get_n_splits") or hasattr(folds, "__next__"):
        return False
    return not is_sequence(folds) or getattr(folds, "size", 0) == 1


def checked_count(folds: Any, rows: int) -> int:
    """Return the number of random folds."""
    if rows < 2:
        raise InputError("Cross-validation over folds needs at least 2 rows")
    usual = min(USUAL_FOLDS, rows)
    return whole_number(usual if folds is None else folds, "folds", least=2, most=rows)


def checked_folds(folds: Any, used: BoolArray) -> list[Split]:
    """Return the splits of the rows in use.

    `folds` is a count of seeded random folds, a label for each row, a list of each fold's rows,
    a list of (training rows, test rows), or a scikit-learn splitter.
    """
    rows = np.flatnonzero(used)
    if hasattr(folds, "get_n_splits"):
        folds = folds.split(np.empty((len(used), 1)))
    if hasattr(folds, "__next__"):
        folds = list(folds)
    if is_count(folds):
        count = checked_count(folds, len(rows))
        shuffled = np.random.default_rng(0).permutation(rows)
        return [Split(np.sort(shuffled[i::count])) for i in range(count)]
    if isinstance(folds, list | tuple) and any(map(is_sequence, folds)):
        splits = [_listed(fold, used) for fold in folds]
    else:
        splits = _labelled(np.ravel(folds), used)
    return restricted(splits, used)


def dealt(labels: IntArray, count: int) -> list[Split]:
    """Deal whole groups in turn into at most `count` folds. Rows labelled -1 are in none."""
    folds = np.where(labels < 0, -1, labels % count)
    return [Split(rows) for k in range(count) if len(rows := np.flatnonzero(folds == k))]


def restricted(splits: list[Split], used: BoolArray) -> list[Split]:
    """Take the rows that are not in use out of the splits."""
    kept = [
        Split(held[used[held]], None if fitted is None else fitted[used[fitted]])
        for held, fitted in splits
        if used[held].any()
    ]
    if not kept or not all(len(split.training(used)) for split in kept):
        raise InputError("folds must hold out some rows, and each must leave some rows to fit")
    return kept


def _labelled(labels: Any, used: BoolArray) -> list[Split]:
    if len(labels) != len(used):
        raise InputError(f"folds needs a label for each of the {len(used)} rows, not {len(labels)}")
    try:
        names, numbers = np.unique(labels, return_inverse=True)
    except TypeError:
        raise InputError("The labels in folds must be all numbers or all text") from None
    return [Split(np.flatnonzero(numbers == i)) for i in range(len(names))]


def _listed(fold: Any, used: BoolArray) -> Split:
    if is_sequence(fold) and len(fold) == 2 and all(map(is_sequence, fold)):
        return Split(_indices(fold[1], len(used)), _indices(fold[0], len(used)))
    return Split(_indices(fold, len(used)))


def _indices(value: Any, rows: int) -> IntArray:
    indices = np.asarray(value)
    if indices.dtype == bool and indices.shape == (rows,):
        return np.flatnonzero(indices)
    listed = indices.ndim == 1 and indices.dtype.kind in "iu"
    if not listed or ((indices < 0) | (indices >= rows)).any():
        raise InputError(f"Each of folds must list rows by whole numbers from 0 to {rows - 1}")
    return indices.astype(np.int64)
