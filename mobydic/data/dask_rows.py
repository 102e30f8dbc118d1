"""Rows in Dask arrays and data frames. Each chunk is summed on its worker, and only sums travel.

Everything is an ordinary task of Dask's, so it runs on the scheduler in force, and the work of a
worker that is lost is done again.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
from dask import delayed

from mobydic.data.columns import Columns, by_label, columns_of
from mobydic.data.rows import Samples
from mobydic.data.stream import Stream
from mobydic.errors import InputError
from mobydic.simplicial.points import is_dask, is_dask_frame, is_pandas, shuffles, unfixed_order

FAN_IN = 8  # sums added by one task. The tree is fixed, so every run rounds alike


class Argument(NamedTuple):
    """An argument, lazy or not, and what errors should call it."""

    value: Any
    name: str


class DaskRows(Stream):
    """Inputs, targets and optional weights, of which at least one is a Dask collection.

    Their chunks may differ. All are cut at the same rows, and one task makes each piece.
    `parts` and `first` are as in `Schema` and `Columns`.
    """

    def __init__(
        self,
        parts: Sequence[Argument],
        targets: Argument,
        weights: Argument | None = None,
        first: int = 0,
    ) -> None:
        given = [*parts, targets, *([weights] if weights else [])]
        templates = [_empty_columns(*each, first) for each in given]
        chunks = _chunks([each.value for each in given])
        _require_one_order(given, chunks)
        (lengths,) = dask.compute(
            [_lengths(own, each.value) for own, each in _pairs(chunks, given)]
        )
        edges = [np.cumsum([0, *own]) for own in lengths]
        rows = int(edges[len(parts)][-1])
        for (_, name), own in _pairs(given, edges):
            if own[-1] != rows:
                raise InputError(
                    f"{name} has {own[-1]} rows but {targets.name} has {rows}. Each needs a row "
                    "a sample"
                )
        if not rows:
            raise InputError(f"{targets.name} has no rows")
        blanks = [like.holding(np.zeros((1, like.width))) for like in templates]
        super().__init__(_samples(blanks, len(parts), 0), rows)

        # Cut along the first lazy argument, which is X as a rule, so that the least data moves.
        cuts = next(own for own, each in _pairs(edges, given) if is_dask(each.value))
        self._tasks = [
            delayed(partial(_piece, templates, len(parts), int(start)))(
                *(_cut(*own, start, stop) for own in _pairs(chunks, edges))
            )
            for start, stop in pairwise(np.unique(cuts))
        ]

    def _pieces(self) -> Iterator[Samples]:
        return (task.compute() for task in self._tasks)

    def _together(self) -> Iterable[Samples]:
        return dask.compute(*self._tasks)

    def _total(self, work: Callable[[Samples], Any], combine: Callable[[Any, Any], Any]) -> Any:
        # The work holds the basis, so it goes into the graph once and not once a piece.
        shared = delayed(partial(work), traverse=False)
        sums = [delayed(_summed)(shared, task) for task in self._tasks]
        while len(sums) > 1:
            sums = [
                delayed(reduce)(partial(combine), sums[i : i + FAN_IN])
                for i in range(0, len(sums), FAN_IN)
            ]
        return sums[0].compute()


def _pairs(left: Sequence[Any], right: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(left, right, strict=True)


def _empty_columns(value: Any, name: str, first: int) -> Columns:
    """Check an argument's shape and types with no computation, and return its columns empty."""
    if is_dask_frame(value):
        value = value._meta_nonempty.head(1)
    elif is_dask(value):
        if value.ndim not in (1, 2) or not all(width > 0 for width in value.shape[1:]):
            raise InputError(
                f"{name} must have a row a sample and a known number of columns, not the shape "
                f"{value.shape}"
            )
        value = np.zeros((1, *value.shape[1:]), value.dtype)
    like = columns_of(value, name)
    return like._replace(values=np.empty((0, like.width)), first=first)


def _chunks(values: Sequence[Any]) -> list[list[Any]]:
    """Return each argument's chunks of whole rows: tasks, or else its one array."""
    frames = [value for value in values if is_dask_frame(value)]
    bundles = None
    if len(frames) > 1 and len({frame.npartitions for frame in frames}) == 1:
        from dask.dataframe import map_partitions

        # Bundled into one expression, X and y are read once, and a shuffle orders them alike.
        bundles = map_partitions(
            _bundle, *frames, meta=frames[0]._meta, enforce_metadata=False, align_dataframes=False
        ).to_delayed()
    chunks, places = [], iter(range(len(frames)))
    for value in values:
        if not is_dask(value):
            chunks.append([value if is_pandas(value) else columns_of(value, "").values])
        elif not is_dask_frame(value):
            whole_rows = value if value.ndim == 1 else value.rechunk({1: -1})
            chunks.append(list(whole_rows.to_delayed(optimize_graph=False).ravel()))
        elif bundles is None:
            chunks.append(value.to_delayed())
        else:
            place = next(places)
            chunks.append([bundle[place] for bundle in bundles])
    return chunks


def _bundle(*partitions: Any) -> tuple[Any, ...]:
    return partitions


def _require_one_order(given: Sequence[Argument], chunks: Sequence[list[Any]]) -> None:
    """Refuse arguments whose rows are shuffled, unless the same shuffles order them all.

    A shuffle gives another order on each run, so rows that missed it would be paired wrongly.
    """
    shuffled = [
        shuffles(own[0].__dask_graph__()) if is_dask(each.value) else set()
        for each, own in _pairs(given, chunks)
    ]
    if not (together := set().union(*shuffled)):
        return
    # Bundled frames share one graph, so each one's own shuffles are counted apart from it.
    counts = [
        len(shuffles(each.value.optimize().__dask_graph__()) if is_dask_frame(each.value) else own)
        for each, own in _pairs(given, shuffled)
    ]
    if min(counts) < len(together):
        raise unfixed_order(
            given[int(np.argmax(counts))].name,
            "Pass X, y and any weights as columns of one data frame, without .values, or persist "
            "that frame first",
        )


def _lengths(chunks: list[Any], value: Any) -> list[Any]:
    """Return each chunk's number of rows, or a task that counts them."""
    if not is_dask(value):
        return [len(chunks[0])]
    if is_dask_frame(value) or np.isnan(value.shape[0]):
        return [delayed(len)(chunk) for chunk in chunks]
    return list(value.chunks[0])


def _cut(chunks: list[Any], edges: Any, start: int, stop: int) -> list[Any]:
    """Return the parts of the chunks that hold the rows from `start` to `stop`.

    Chunk i holds the rows from `edges[i]` to `edges[i + 1]`.
    """
    parts = []
    for i in range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)):
        low, high = max(start, edges[i]), min(stop, edges[i + 1])
        rows = slice(int(low - edges[i]), int(high - edges[i]))
        if not dask.is_dask_collection(chunks[i]):
            parts.append(getattr(chunks[i], "iloc", chunks[i])[rows])
        elif high > low:
            parts.append(delayed(_rows)(chunks[i], rows, int(edges[i + 1] - edges[i])))
    return parts


def _rows(chunk: Any, rows: slice, expected: int) -> Any:
    if len(chunk) != expected:
        raise InputError(
            f"A partition gave {len(chunk):,} rows where {expected:,} were due. It must give the "
            "same rows each time it is computed: persist it first"
        )
    return getattr(chunk, "iloc", chunk)[rows]


def _piece(templates: Sequence[Columns], parts: int, start: int, *cuts: list[Any]) -> Samples:
    """Make one piece on a worker. `cuts` holds each argument's computed parts of chunks."""
    columns = []
    for like, chunks in _pairs(templates, _paired(templates, cuts)):
        arrays = [columns_of(chunk, like.name).values for chunk in chunks]
        columns.append(like.holding(arrays[0] if len(arrays) == 1 else np.concatenate(arrays)))
    return _samples(columns, parts, start)


def _paired(templates: Sequence[Columns], cuts: Sequence[list[Any]]) -> list[list[Any]]:
    """Put the rows of a piece's series and data frames in the order of the first one's index."""
    paired = list(cuts)
    labelled = [k for k, chunks in enumerate(cuts) if is_pandas(chunks[0])]
    for k in labelled[1:]:
        first, name, owner = cuts[labelled[0]], templates[k].name, templates[labelled[0]].name
        # Dask numbers each partition of a file from 0, so the labels of matching rows may
        # differ. Where both indexes rise, nothing was reordered and position decides.
        if all(chunk.index.is_monotonic_increasing for chunk in (*first, *cuts[k])):
            continue
        import pandas as pd

        index = first[0].index.append([chunk.index for chunk in first[1:]])
        own = pd.concat(cuts[k])
        if not (index.equals(own.index) or index.isin(own.index).all()):
            raise InputError(
                f"The partitions of {owner} and {name} hold rows with different labels. Join them "
                "into one data frame, or pass .values to pair the rows by position"
            )
        paired[k] = [by_label(own, name, index, owner)]
    return paired


def _samples(columns: Sequence[Columns], parts: int, start: int) -> Samples:
    """Give the columns their roles: `parts` of inputs, then the targets, then any weights."""
    weights = columns[parts + 1] if columns[parts + 1 :] else None
    return Samples(tuple(columns[:parts]), columns[parts], weights, start)


def _summed(work: Callable[[Samples], Any], piece: Samples) -> Any:
    return work(piece)
