"""Check what users say about the selection of lam: the criterion, the noise and the folds."""

from typing import Any, NamedTuple

import numpy as np

from mobydic.arguments import (
    BoolArray,
    FloatArray,
    IntArray,
    finite_array,
    is_sequence,
    one_of,
    whole_number,
)
from mobydic.errors import InputError
from mobydic.selection.select import CRITERIA, NEED_NOISE

USUAL_FOLDS = 5


def checked_lam(lam: Any, outputs: int) -> FloatArray | str:
    """Return the name of a criterion, or a lam for each output."""
    if isinstance(lam, str):
        return one_of(lam, CRITERIA, "rule for lam")
    values = finite_array(lam, "lam").ravel()
    if len(values) not in (1, outputs) or values.min() < 0:
        raise InputError(f"lam must be at least 0, as one number or one an output, not {lam}")
    return values.repeat(outputs // len(values))


def require_needs(lam: Any, *, noise: bool, test: bool, folds: bool) -> None:
    """Raise unless `lam`'s criterion has what it needs, given which options are present."""
    name = lam if isinstance(lam, str) else None
    if name in NEED_NOISE and not noise:
        raise InputError(f'The rule "{name}" needs noise, the standard deviation of the errors')
    if name == "test" and not test:
        raise InputError('The rule "test" needs held-out rows: test=(X, y), or Xt and Yt')
    if folds and name != "kfold":
        raise InputError('folds is only for the rule "kfold"')


class Noise(NamedTuple):
    """A standard deviation for each output, and a factor on it for each row if they differ."""

    level: FloatArray | None = None
    """Of shape (outputs,), or None if the noise is unknown."""
    by_row: FloatArray | None = None
    """Of shape (rows,)."""
    mean: FloatArray | None = None
    """The mean of repeated measurements, as a column."""

    @property
    def variance(self) -> FloatArray | None:
        """Each output's variance in a row of weight 1."""
        return None if self.level is None else self.level**2


def checked_noise(
    noise: Any, repeats: Any, rows: int, outputs: int, weights: FloatArray | None = None
) -> Noise:
    """Read the options `noise` and `repeats`, of which the second has a column a measurement.

    Where no level is stated the repeats give one for all rows, or with "rows" one for each.
    """
    mean = None
    if repeats is not None:
        measured = _checked_repeats(repeats, rows)
        if outputs > 1:
            raise InputError(f"repeats are measurements of one output, but there are {outputs}")
        mean = measured.mean(axis=1, keepdims=True)
        if noise is None or isinstance(noise, str):
            variances = measured.var(axis=1, ddof=1)
            if noise is None:
                variances = np.mean(
                    variances if weights is None else (weights * variances)[weights > 0]
                )
            else:
                one_of(noise, ["rows"], "noise")
            if not np.all(variances > 0):
                raise InputError("repeats must differ, or they say nothing of the noise")
            noise = np.sqrt(variances)
    if noise is None:
        return Noise()
    levels = finite_array(noise, "noise")
    if not (levels > 0).all():
        raise InputError(f"noise must be above 0, but holds {levels.min():g}")
    if levels.size == rows > 1 and levels.shape in ((rows,), (rows, 1)):
        return Noise(np.ones(outputs), levels.ravel(), mean)
    if levels.size not in (1, outputs):
        raise InputError(
            f"noise must be one number, one for each of the {rows} rows, or one an output, not of "
            f"shape {levels.shape}"
        )
    return Noise(np.broadcast_to(levels.ravel(), outputs), None, mean)


def _checked_repeats(repeats: Any, rows: int) -> FloatArray:
    """Return repeated measurements, a column each."""
    measured = finite_array(repeats, "repeats")
    if measured.ndim != 2 or len(measured) != rows or measured.shape[1] < 2:
        raise InputError(
            f"repeats must have {rows} rows and a column for each of two or more measurements, "
            f"not the shape {measured.shape}"
        )
    return measured


class Split(NamedTuple):
    """The rows that one fold holds out, and those that it fits (None: all the others)."""

    held: IntArray
    fitted: IntArray | None = None

    def training(self, used: BoolArray) -> IntArray:
        """List the rows to fit, given the mask of those in use."""
        if self.fitted is not None:
            return self.fitted
        others = used.copy()
        others[self.held] = False
        return np.flatnonzero(others)


def is_fold_count(folds: Any) -> bool:
    """Tell a number of random folds, or the default, from folds that name their rows."""
    if hasattr(folds, "get_n_splits") or hasattr(folds, "__next__"):
        return False
    return not is_sequence(folds) or getattr(folds, "size", 0) == 1


def checked_fold_count(folds: Any, rows: int) -> int:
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
    if is_fold_count(folds):
        count = checked_fold_count(folds, len(rows))
        shuffled = np.random.default_rng(0).permutation(rows)
        return [Split(np.sort(shuffled[i::count])) for i in range(count)]
    if isinstance(folds, list | tuple) and any(map(is_sequence, folds)):
        splits = [_listed(fold, used) for fold in folds]
    else:
        splits = _labelled(np.ravel(folds), used)
    return restricted(splits, used)


def group_folds(labels: IntArray, count: int) -> list[Split]:
    """Deal whole groups in turn into at most `count` folds. Rows labelled -1 are in none."""
    folds = np.where(labels < 0, -1, labels % count)
    return [Split(rows) for k in range(count) if len(rows := np.flatnonzero(folds == k))]


def restricted(splits: list[Split], used: BoolArray) -> list[Split]:
    """Take the rows that are not in use out of the splits, and drop those that hold out none."""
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
