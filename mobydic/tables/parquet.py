"""Parquet files, streamed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from mobydic.tables.arrays import as_numbers, text_table
from mobydic.tables.table import BLOCK_CELLS, BLOCK_ROWS, Table, TableBlock, reading


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        with reading(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
            self._schema = file.schema_arrow
        super().__init__(path, [name.strip() for name in self._schema.names])

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        return (block for block, _ in self._batches(columns, columns))

    def _records(self, columns: list[int]) -> Iterator[tuple[TableBlock, pa.Table]]:
        for block, batch in self._batches(columns, list(range(len(self.names)))):
            yield block, text_table(batch.columns, self.names)

    def _batches(
        self, columns: list[int], loaded: list[int]
    ) -> Iterator[tuple[TableBlock, pa.RecordBatch]]:
        """Yield the numbers of `columns`, with Arrow's batch of at least the `loaded` columns."""
        for column in columns:
            if not _is_number(kind := self._schema.types[column]):
                raise self._error(f"column {self.names[column]!r} holds {kind}, not numbers")
        stored = self._schema.names
        # Arrow picks columns by name, so all are loaded if a name is there twice.
        if len(set(stored)) < len(stored) or len(set(loaded)) == len(stored):
            wanted, loaded = None, list(range(len(stored)))
        else:
            loaded = sorted(set(loaded))
            wanted = [stored[column] for column in loaded]
        first, rows = 1, min(BLOCK_ROWS, BLOCK_CELLS // len(loaded) + 1)
        # Without a buffer of its own, Arrow holds a whole row group of each column.
        with (
            reading(self.path, "Parquet"),
            pyarrow.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(rows, columns=wanted):
                values = as_numbers([_doubles(batch[loaded.index(column)]) for column in columns])
                yield TableBlock(values, np.arange(first, first + len(batch))), batch
                first += len(batch)


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean)
    return any(test(kind) for test in tests)


def _doubles(column: pa.Array) -> pa.Array:
    if pa.types.is_decimal(column.type):  # Arrow's direct cast is not correctly rounded
        column = column.cast(pa.string())
    return column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
