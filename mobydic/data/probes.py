"""Sum the rows into the probes of Hutchinson's trace estimator.

The estimate of the degrees of freedom is the mean of p' (H + lam Q)^-1 p over p = G' W^1/2 z, for
vectors z with a random sign for each row (see `mobydic.solvers.traces`). Each p is a sum over the
rows, like the normal equations, so one pass finds it for every lam.
"""

import numpy as np
from numba import float64, uint32, uint64
from numpy.typing import NDArray

from mobydic.arguments import FloatArray
from mobydic.compiling import kernel, reads, writes
from mobydic.data.rows import Samples
from mobydic.simplicial import Basis
from mobydic.solvers.traces import random_bits
from mobydic.threads import map_blocks

FEWEST_PROBES = 4  # the iterative solver takes this many columns at once
MOST_PROBES = 32  # each takes one of a row's 64 random bits, and a solve at every lam
RUN_ROWS = 2**13  # whose vertices and shares stay in the cache


def probes_of(basis: Basis, count: int, samples: Samples) -> FloatArray:
    """Return a piece's share of G' W^1/2 z, of shape (basis.size, count).

    A row's signs follow from its index alone, so it does not matter how rows are cut into pieces.
    """

    def sum_block(rows: slice) -> FloatArray:
        (X, _, weights), indices = samples.read(rows), np.arange(rows.start, rows.stop)
        if samples.weights is not None:
            indices = indices[samples.weights.values[rows, 0] > 0]
        probes = np.zeros((basis.size, count))
        for start in range(0, len(X), RUN_ROWS):
            run = slice(start, start + RUN_ROWS)
            shares, vertices, _ = basis.locate(X[run])
            if weights is not None:
                shares *= np.sqrt(weights[run])
            _scatter()(shares, vertices, random_bits(indices[run] + (samples.start or 0)), probes)
        return probes

    return np.asarray(sum(map_blocks(sum_block, samples.rows)))


@kernel(reads(float64, 2), reads(uint32, 2), reads(uint64, 1), writes(float64, 2))
def _scatter(
    shares: FloatArray, vertices: NDArray[np.uint32], bits: NDArray[np.uint64], probes: FloatArray
) -> None:
    """Add each row of G to each probe, with the sign that one of the row's bits gives.

    `shares` and `vertices` hold the rows' values and columns, in the shape (entries, rows).
    """
    for probe in range(probes.shape[1]):
        for row in range(len(bits)):
            sign = 1.0 - 2.0 * np.int32((bits[row] >> np.uint64(probe)) & np.uint64(1))
            for slot in range(len(shares)):
                probes[vertices[slot, row], probe] += sign * shares[slot, row]
