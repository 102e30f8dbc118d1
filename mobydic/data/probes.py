"""Random probes of the hat matrix's trace, the same however the rows are cut into pieces."""

import numpy as np
from numba import float64, uint32, uint64
from numpy.typing import NDArray

from mobydic.arguments import FloatArray
from mobydic.compiling import kernel, reads, writes
from mobydic.data.rows import Samples
from mobydic.simplicial import Basis
from mobydic.solvers.traces import random_bits
from mobydic.threads import map_blocks

FEWEST_PROBES, MOST_PROBES = 4, 32
RUN_ROWS = 2**13  # whose slots stay in the cache


def probes_of(basis: Basis, count: int, samples: Samples) -> FloatArray:
    """Return a piece's share of G' W^1/2 z. A row's signs in z follow from its index alone."""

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
    for probe in range(probes.shape[1]):
        for row in range(len(bits)):
            sign = 1.0 - 2.0 * np.int32((bits[row] >> np.uint64(probe)) & np.uint64(1))
            for slot in range(len(shares)):
                probes[vertices[slot, row], probe] += sign * shares[slot, row]
