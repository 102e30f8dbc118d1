"""The options that feed the rules for lam: noise, repeats and folds."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from mobydic.data.columns import Schema
from mobydic.data.rows import Rows, Samples, in_memory, rereadable
from mobydic.regularisation.choosing import require_needs
from mobydic.regularisation.folds import (
    Split,
    checked_count,
    checked_folds,
    is_count,
)
from mobydic.regularisation.noise import Noise, checked_noise

LISTED_ROWS = 2**20  # past which random folds are not listed, so they need no rows in memory

Given = TypeVar("Given", bound=Schema)


@dataclass(frozen=True, eq=False)
class Hints:
    """What the user has said of the noise and the folds."""

    noise: Noise = field(default_factory=Noise)
    splits: list[Split] | int = field(default_factory=list)
    """The folds, or for many rows a count of random ones."""
    per_weight: bool = False
    """Whether the user's lam weighs against the mean, so that a fold's RSS meets less of it."""
    is_log: bool = False
    """Whether consecutive rows were found to share their errors."""


def with_hints(
    source: Given,
    rule: Any,
    test: Rows | None,
    noise: Any,
    folds: Any,
    repeats: Any,
    *,
    per_weight: bool,
) -> tuple[Given | Samples, Hints]:
    """Check the options that feed the rules. A noise level for each row joins its weight."""
    name = rule if isinstance(rule, str) else None
    is_known = noise is not None or repeats is not None
    require_needs(rule, noise=is_known, test=test is not None, folds=folds is not None)
    if name in ("loo", "kfold"):
        rereadable(source, f'The rule "{name}"')
    known = Noise()
    data: Given | Samples = source
    if repeats is not None or (is_known and np.size(noise) not in (1, data.outputs)):
        data = in_memory(data, "noise for each row" if repeats is None else "repeats")
    if isinstance(data, Samples):
        weights = None if data.weights is None else data.weights.values[:, 0]
        known = checked_noise(noise, repeats, data.rows, data.outputs, weights)
        data = data if known.by_row is None else data.reweighted(known.by_row**-2.0)
    elif is_known:
        known = checked_noise(noise, None, 0, data.outputs)
    if name != "kfold":
        return data, Hints(known, [], per_weight)
    if is_count(folds) and (count := rereadable(data, "folds").rows) > LISTED_ROWS:
        return data, Hints(known, checked_count(folds, count), per_weight)
    samples = in_memory(data, "folds that name their rows")
    return samples, Hints(known, checked_folds(folds, samples.in_use), per_weight)
