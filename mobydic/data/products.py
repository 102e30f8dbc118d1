"""Two ways to sum G'G and G'y over blocks of rows."""

from itertools import combinations
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray
from mobydic.simplicial import Basis, kernels
from mobydic.threads import BLOCK_ROWS

MAX_TABLE = 2**24  # entries; each block in flight has a table of its own
ACROSS_ROWS = 2**14  # long enough for a pair's products to settle in the cache


class Products(Protocol):
    """A layout for the products of hat functions, in which blocks add with `+=`."""

    block_rows: int

    def of(
        self, X: FloatArray, targets: FloatArray, scales: FloatArray
    ) -> tuple[Any, FloatArray, int]:
        """Return a block's products, its moments (a row an output) and a count of stray points.

        Row k of G is multiplied by `scales[k]`, unless that array is empty.
        """

    def gram(self, products: Any) -> sparse.csr_array:
        """Turn summed products into G'G."""


def choose_products(basis: Basis, rows: int) -> Products:
    """Take the tables, unless they would be larger than the products that go into them."""
    tables = TabledProducts(basis)
    fits = tables.size <= min(MAX_TABLE, 4 * rows * basis.slots[-1].stop ** 2 + 2**12)
    return tables if fits else SparseProducts(basis)


class TabledProducts:
    """Flat tables that the kernels add to with no search.

    Each term has one of vertices x 2^n, and each pair of terms one of vertices x vertices.
    """

    def __init__(self, basis: Basis) -> None:
        self.basis = basis
        sizes = [term.grid.size for term in basis.terms]
        self.pairs = list(combinations(range(len(sizes)), 2))
        lengths = [term.grid.size << term.grid.dims for term in basis.terms]
        self.starts = np.cumsum([0, *lengths, *(sizes[a] * sizes[b] for a, b in self.pairs)])
        self.size = int(self.starts[-1])
        # A block must bring enough work to pay for clearing and adding its table.
        rows = 32 * self.size // basis.slots[-1].stop ** 2
        self.block_rows = min(max(rows, BLOCK_ROWS), 4 * BLOCK_ROWS)

    def of(
        self, X: FloatArray, targets: FloatArray, scales: FloatArray
    ) -> tuple[FloatArray, FloatArray, int]:
        products, moments = np.zeros(self.size), np.zeros((len(targets), self.basis.size))
        strays = sum(
            kernels.accumulate(dims)(
                *arrays, X, targets, scales, self.starts[members], products, moments
            )
            for dims, members, arrays in self.basis.groups
        )
        for start in range(0, len(X) if self.pairs else 0, ACROSS_ROWS):
            rows = slice(start, start + ACROSS_ROWS)
            self._add_pairs(X[rows], scales[rows], products)
        return products, moments, strays

    def gram(self, products: FloatArray) -> sparse.csr_array:
        basis, entries = self.basis, []
        tables = np.split(products, self.starts[1:-1])
        for (grid, _), span, table in zip(basis.terms, basis.slices, tables, strict=False):
            offsets = np.zeros(1, np.int64)  # of the second vertex, for each set of bits
            for stride in grid.strides:
                offsets = np.concatenate([offsets, offsets + stride])
            table[:: len(offsets)] /= 2  # the transpose adds the diagonal again
            found = np.flatnonzero(table != 0)
            rows = span.start + (found >> grid.dims)
            entries.append((table[found], rows, rows + offsets[found & (len(offsets) - 1)]))
        for (a, b), table in zip(self.pairs, tables[len(basis.terms) :], strict=True):
            found = np.flatnonzero(table != 0)
            rows, columns = np.divmod(found, basis.terms[b].grid.size)
            entries.append(
                (table[found], basis.slices[a].start + rows, basis.slices[b].start + columns)
            )
        values, *places = map(np.concatenate, zip(*entries, strict=True))
        coords = tuple(place.astype(np.int32) for place in places)
        upper = sparse.csr_array((values, coords), (basis.size, basis.size))
        return upper + upper.T

    def _add_pairs(self, X: FloatArray, scales: FloatArray, products: FloatArray) -> None:
        basis = self.basis
        shares, vertices, _ = basis.locate(X)
        if len(scales):
            shares *= scales
        slots = [(shares[span], vertices[span]) for span in basis.slots]
        for (a, b), start in zip(self.pairs, self.starts[len(slots) :], strict=False):
            grid = basis.terms[b].grid
            origin = start - basis.slices[a].start * grid.size - basis.slices[b].start
            add = kernels.accumulate_across(grid.dims)
            add((0,) * grid.dims, *slots[a], *slots[b], origin, grid.size, products)


class SparseProducts:
    """Sparse products of a block of G at a time, in memory proportional to the non-zeros."""

    def __init__(self, basis: Basis) -> None:
        self.basis = basis
        self.block_rows = max(2**21 // basis.slots[-1].stop, 1)

    def of(
        self, X: FloatArray, targets: FloatArray, scales: FloatArray
    ) -> tuple[sparse.csr_array, FloatArray, int]:
        shares, vertices, strays = self.basis.locate(X)
        block = self.basis.assemble(shares * scales if len(scales) else shares, vertices)
        transposed = block.T.tocsr()
        return transposed @ block, (transposed @ targets.T).T, strays

    def gram(self, products: sparse.csr_array) -> sparse.csr_array:
        products.sort_indices()
        return products
