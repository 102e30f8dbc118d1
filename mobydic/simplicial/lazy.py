"""Evaluation at the points of a Dask array or data frame, partition by partition and lazily."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import OutsideDomainError
from mobydic.simplicial.basis import Basis
from mobydic.simplicial.points import (
    as_points,
    in_order_of,
    is_dask_frame,
    shuffles,
    unfixed_order,
    wrong_columns,
)


def lazily(
    method: Callable[[Any], FloatArray], X: Any, basis: Basis, names: Sequence[str] | None
) -> Any:
    """Return the Dask array of `method(X)`, for a method that treats each point alone.

    A data frame that comes from a shuffle gives a series or frame with the same index instead.
    Computing an array would run the shuffle again, and its values would belong to other rows.
    """
    if is_dask_frame(X):
        X = in_order_of(X, names, "X")
        if basis.levels:
            coded = partial(_with_codes, basis, names)
            X = X.map_partitions(coded, meta=coded(X._meta))
        as_points(X._meta_nonempty.head(1), basis.inputs)  # refuses text now, not on a worker
        frame = X.astype(np.float64)
        X = frame.to_dask_array()
        if shuffles(X.__dask_graph__()):
            return _labelled(method, frame, basis.inputs)
    if basis.inputs == 1 and X.ndim < 2:
        X = X[..., None]
    if X.shape[-1:] != (basis.inputs,):
        raise wrong_columns(X.shape, basis.inputs)
    as_points(np.zeros(basis.inputs, X.dtype), basis.inputs)  # likewise
    each = method(np.empty((0, basis.inputs))).shape[1:]  # the shape of one point's value
    axes = X.ndim - 1
    return X.rechunk({axes: -1}).map_blocks(
        partial(_of_block, method, basis, X.chunks[0] if axes == 1 else None),
        drop_axis=[] if each else axes,
        new_axis=list(range(axes + 1, axes + len(each))),
        chunks=(*X.chunks[:-1], *((length,) for length in each)),
        meta=np.empty((0,) * (axes + len(each))),
    )


def _with_codes(basis: Basis, names: Sequence[str] | None, points: Any) -> Any:
    """Return a partition with the code of each level in place of its label."""
    import pandas as pd

    return pd.DataFrame(as_points(points, basis.inputs, names, basis.levels)[0], points.index)


def _labelled(method: Callable[[Any], FloatArray], frame: Any, inputs: int) -> Any:
    """Return the values as a Dask series or frame that keeps the points' index."""
    if method(np.empty((0, inputs))).ndim > 2:
        raise unfixed_order("X", "Persist it first")
    work = partial(_of_partition, method)
    return frame.map_partitions(work, meta=work(frame._meta))


def _of_partition(method: Callable[[Any], FloatArray], points: Any) -> Any:
    import pandas as pd

    values = method(points.to_numpy())
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(values, index=points.index)


def _of_block(
    method: Callable[[Any], FloatArray],
    basis: Basis,
    lengths: tuple[float, ...] | None,
    points: Any,
    block_id: tuple[int, ...] = (),
) -> FloatArray:
    """Evaluate one block. A point outside the domain is reported by its row in the whole array.

    That needs `lengths`, the rows in each block. Without them the error names the partition.
    """
    try:
        return method(points)
    except OutsideDomainError as error:
        if lengths is None or np.isnan(start := sum(lengths[: block_id[0]])):
            raise OutsideDomainError(f"In partition {block_id[0]}: {error}") from None
        basis.require_inside(np.asarray(points, np.float64), first_row=int(start))
        raise
