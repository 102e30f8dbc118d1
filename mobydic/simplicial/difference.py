"""How far a multilinear reading of a table lies from its reading on simplices."""

from itertools import combinations, product

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.simplicial.function import PWASFunction

EXACT_AXES = 3  # with more, the largest difference may lie off the diagonals that are searched
PLACES = np.linspace(0, 1, 121)[1:-1]  # along a diagonal. They find a cubic's peak to four digits


def multilinear_difference(table: PWASFunction) -> FloatArray:
    """Return each output's largest difference between the two readings of a function of one term.

    Within a simplex the difference is linear in each coordinate, so it peaks on the diagonal of a
    face of a cell. On a face of k axes, at the place t of that diagonal, the multilinear reading is

        sum over the corners c of w_c t^|c| (1 - t)^(k - |c|),

    where |c| counts the steps to c. The simplicial one is linear from the first corner to the last.
    With more than `EXACT_AXES` axes that are not categorical, the result is a lower bound.
    """
    knots, values = table.to_table()
    values = values.reshape(*map(len, knots), -1)
    axes = [i for i in range(len(knots)) if i not in table.basis.categorical_axes(0)]
    largest = np.zeros(table.outputs)
    for count in range(2, EXACT_AXES + 1):
        for face in combinations(axes, count):
            sums = _sums_by_steps(values, face)
            for t in PLACES if count > 2 else [0.5]:
                shares = t ** np.arange(count + 1) * (1 - t) ** np.arange(count, -1, -1)
                shares[[0, -1]] -= 1 - t, t
                largest = np.maximum(largest, np.abs(sums @ shares).max(axis=0))
    return largest


def _sums_by_steps(values: FloatArray, face: tuple[int, ...]) -> FloatArray:
    """Return faces x outputs x (k + 1): the sums of the corners that are 0, 1, ... steps along."""
    sums: list[FloatArray | float] = [0.0] * (len(face) + 1)
    for steps in product((0, 1), repeat=len(face)):
        corner = [slice(None)] * values.ndim
        for axis, step in zip(face, steps, strict=True):
            corner[axis] = slice(1, None) if step else slice(-1)
        sums[sum(steps)] = sums[sum(steps)] + values[tuple(corner)]
    return np.stack(sums, axis=-1).reshape(-1, values.shape[-1], len(face) + 1)
