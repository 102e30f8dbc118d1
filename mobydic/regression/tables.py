"""The arrays and data frames that `fit` takes, as samples whose columns keep their names."""

from collections import Counter
from typing import Any

import numpy as np

from mobydic.arguments import real_array
from mobydic.errors import InputError
from mobydic.regression.samples import Columns, Samples
from mobydic.simplicial.points import by_name, column_names


def training_samples(X: Any, y: Any, weights: Any) -> Samples:
    """Return the rows to fit."""
    row_weights = None if weights is None else Columns.of(weights, "weights")
    return Samples((_columns(X, "X"),), _columns(y, "y"), row_weights)


def held_out_samples(test: Any, training: Samples) -> Samples:
    """Return the test rows, with their columns in the order of the training rows."""
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise InputError("test must be a pair: the test rows' X and y")
    likes = (training.parts[0], training.targets)
    X, y = (
        _columns(by_name(table, like.labels, name), name)
        for table, like, name in zip(test, likes, ("The test X", "The test y"), strict=True)
    )
    samples = Samples((X,), y)
    samples.require_like(training)
    samples.check()
    return samples


def _columns(table: Any, name: str) -> Columns:
    labels = column_names(table)
    if not labels:
        series = getattr(table, "name", None)
        return Columns.of(table, name, (series,) if isinstance(series, str) else None)
    for label, count in Counter(labels).items():
        if count > 1:
            raise InputError(f"{name} has {count} columns named {label!r}")
    # Column by column, so that an error can name the one that holds text or dates.
    columns = [real_array(table[label], f"Column {label!r} of {name}") for label in labels]
    return Columns.of(np.array(columns, np.float64).T, name, labels)
