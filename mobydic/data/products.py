"""Two ways to sum G'G and G'y over blocks of rows: in dense tables, or as sparse products.

G (rows x vertices) holds the basis functions at the inputs. Each of its rows has n + 1 entries for
each term of n inputs, or 2^n if that is multilinear, so it is never built whole. The tables are
faster, but take memory for every pair of vertices that could share a row.
"""

from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from mobydic.arguments import FloatArray, IntArray
from mobydic.simplicial import Basis, Grid, kernels
from mobydic.simplicial.layout import Group
from mobydic.solvers.pencil import Entries
from mobydic.threads import BLOCK_ROWS

MAX_TABLE = 2**24  # entries; each block in flight has a table of its own
SMALL_TABLE = 2**12  # entries, which cost too little to matter however few the rows
MOST_ENTRIES_A_PRODUCT = 4  # in an emptier table, clearing and scanning it outweigh the sums
PRODUCTS_AN_ENTRY = 32  # that a block should bring, to pay for clearing and adding its table
MANY_TERMS = 12  # from which G'G is so full that a dense copy is quicker than sorting its entries
ACROSS_ROWS = 2**14  # summed for one pair of terms at a time, whose table then stays in the cache
SPARSE_BLOCK_ENTRIES = 2**21  # non-zeros of G held at once by a thread, some 25 MB


class Products(Protocol):
    """A way to hold the entries of G'G, such that those of two blocks add with `+=`."""

    block_rows: int
    """How many rows to pass to `of` at a time."""

    def of(
        self, X: FloatArray, targets: FloatArray, scales: FloatArray
    ) -> tuple[Any, FloatArray, int]:
        """Return a block's share of G'G, `targets` G, and the count of points outside the domain.

        X is rows x inputs and `targets` is outputs x rows. Row k of G is multiplied by
        `scales[k]`, unless that array is empty.
        """

    def gram(self, products: Any) -> sparse.csr_array:
        """Turn summed products into G'G."""


def choose_products(basis: Basis, rows: int) -> Products:
    """Take the tables, unless they would be too large, or mostly empty with so few rows."""
    tables = TabledProducts(basis)
    products = rows * _entries_a_row(basis) ** 2
    if tables.size <= min(MAX_TABLE, MOST_ENTRIES_A_PRODUCT * products + SMALL_TABLE):
        return tables
    return SparseProducts(basis)


def _entries_a_row(basis: Basis) -> int:
    return int(basis.slots[-1].stop)


class TabledProducts:
    """Dense tables, end to end in one vector, in which an entry's place needs no search.

    Two vertices of a simplex differ by 0 or 1 step on each of the n axes. So each term has a table
    of vertices x 2^n, indexed by the lower vertex and by those steps as bits. Each pair of terms
    has a table of vertices x vertices. Together they hold the upper triangle of G'G.

    A multilinear term's own table is vertices x pairs of corners, by each cell's lowest vertex.
    """

    def __init__(self, basis: Basis) -> None:
        self.basis = basis
        sizes = [term.grid.size for term in basis.terms]
        self.pairs = list(combinations(range(len(sizes)), 2))
        lengths = [grid.size * self._width(grid.dims) for grid, _ in basis.terms]
        self.starts = np.array(
            [0, *lengths, *(sizes[a] * sizes[b] for a, b in self.pairs)]
        ).cumsum()
        self.size = int(self.starts[-1])
        rows = PRODUCTS_AN_ENTRY * self.size // _entries_a_row(basis) ** 2
        self.block_rows = min(max(rows, BLOCK_ROWS), 4 * BLOCK_ROWS)

    def of(
        self, X: FloatArray, targets: FloatArray, scales: FloatArray
    ) -> tuple[FloatArray, FloatArray, int]:
        products, moments = np.zeros(self.size), np.zeros((len(targets), self.basis.size))
        is_multilinear = self.basis.is_multilinear
        accumulate = kernels.accumulate_multilinear if is_multilinear else kernels.accumulate
        outsiders = sum(
            accumulate(dims)(*arrays, X, targets, own, self.starts[members], products, moments)
            for (dims, members, arrays), own in self._scaled_groups(X, scales)
        )
        outsiders += sum(bool(np.isnan(own.at(X)).any()) for own in self.basis.factors if own)
        if self.pairs:
            for start in range(0, len(X), ACROSS_ROWS):
                rows = slice(start, start + ACROSS_ROWS)
                self._add_pairs(X[rows], scales[rows], products)
        return products, moments, outsiders

    def gram(self, products: FloatArray) -> sparse.csr_array:
        basis, parts = self.basis, []
        tables = [products[start:stop] for start, stop in pairwise(self.starts)]
        for (grid, _), span, table in zip(basis.terms, basis.slices, tables, strict=False):
            lower, upper = self._pair_offsets(grid)
            (found,) = (table != 0).nonzero()
            vertices, pairs = np.divmod(found, len(lower))
            vertices += span.start
            parts.append(Entries(vertices + lower[pairs], vertices + upper[pairs], table[found]))
        across = dict(zip(self.pairs, tables[len(basis.terms) :], strict=True))
        if len(basis.terms) >= MANY_TERMS and basis.size**2 <= 3 * self.size:
            return self._gram_by_strips(parts, across)
        for (a, b), table in across.items():
            (found,) = (table != 0).nonzero()
            rows, columns = np.divmod(found, basis.terms[b].grid.size)
            parts.append(
                Entries(basis.slices[a].start + rows, basis.slices[b].start + columns, table[found])
            )
        return Entries.joined(parts).mirrored(basis.size)

    def _gram_by_strips(
        self, within: list[Entries], across: dict[tuple[int, int], FloatArray]
    ) -> sparse.csr_array:
        """Lay each term's rows of G'G out densely. Their non-zeros are then read off in order."""
        spans, size = self.basis.slices, self.basis.size
        numbers, values, columns, counts = np.arange(size, dtype=np.int32), [], [], [[0]]
        for a, (span, own) in enumerate(zip(spans, within, strict=True)):
            strip = np.zeros((span.stop - span.start, size))
            np.add.at(strip, (own.rows - span.start, own.columns), own.values)
            strip[:, span] += np.triu(strip[:, span], 1).T
            for b, other in enumerate(spans):
                if b > a:
                    strip[:, other] = across[a, b].reshape(len(strip), -1)
                elif b < a:
                    strip[:, other] = across[b, a].reshape(-1, len(strip)).T
            found = np.flatnonzero(is_filled := strip != 0)
            values.append(strip.take(found))
            columns.append(np.tile(numbers, len(strip)).take(found))
            counts.append(np.count_nonzero(is_filled, axis=1))
        starts = np.concatenate(counts).cumsum(dtype=np.int32)
        return sparse.csr_array(
            (np.concatenate(values), np.concatenate(columns), starts), (size, size)
        )

    def _scaled_groups(
        self, X: FloatArray, scales: FloatArray
    ) -> Iterator[tuple[Group, FloatArray]]:
        """Yield groups of terms with the scales of their rows, which take in a term's factor."""
        for group in self.basis.groups:
            if not self.basis.has_factors:
                yield group, scales
                continue
            unrolled, axes, knots = group.arrays
            for i, term in enumerate(group.members):
                alone = Group(group.dims, [term], (unrolled, axes[i : i + 1], knots))
                if factor := self.basis.factors[term]:
                    yield alone, factor.at(X) * (scales if len(scales) else 1.0)
                else:
                    yield alone, scales

    def _width(self, dims: int) -> int:
        """Return how many entries a term's own table has for each vertex."""
        corners = 1 << dims
        return corners * (corners + 1) // 2 if self.basis.is_multilinear else corners

    def _pair_offsets(self, grid: Grid) -> tuple[IntArray, IntArray]:
        """Return, for each of those entries, how far its two vertices lie above that vertex."""
        offsets = [0]
        for stride in grid.strides:
            offsets += [offset + stride for offset in offsets]
        corners = np.array(offsets)
        if not self.basis.is_multilinear:
            return 0 * corners, corners
        first, second = np.triu_indices(len(corners))
        return corners[first], corners[second]

    def _add_pairs(self, X: FloatArray, scales: FloatArray, products: FloatArray) -> None:
        """Add the products between the basis functions of different terms."""
        basis = self.basis
        shares, vertices, _ = basis.locate(X)
        if len(scales):
            shares *= scales
        slots = [(shares[span], vertices[span]) for span in basis.slots]
        for (a, b), start in zip(self.pairs, self.starts[len(slots) :], strict=False):
            grid = basis.terms[b].grid
            origin = start - basis.slices[a].start * grid.size - basis.slices[b].start
            unrolled = (0,) * (len(slots[b][0]) - 1)
            add = kernels.accumulate_across(len(unrolled))
            add(unrolled, *slots[a], *slots[b], origin, grid.size, products)


class SparseProducts:
    """Sparse products of a block of G at a time, in memory proportional to the non-zeros."""

    def __init__(self, basis: Basis) -> None:
        self.basis = basis
        self.block_rows = max(SPARSE_BLOCK_ENTRIES // _entries_a_row(basis), 1)

    def of(
        self, X: FloatArray, targets: FloatArray, scales: FloatArray
    ) -> tuple[sparse.csr_array, FloatArray, int]:
        shares, vertices, outsiders = self.basis.locate(X)
        block = self.basis.assemble(shares * scales if len(scales) else shares, vertices)
        transposed = block.T.tocsr()
        return transposed @ block, (transposed @ targets.T).T, outsiders

    def gram(self, products: sparse.csr_array) -> sparse.csr_array:
        products.sort_indices()
        return products
