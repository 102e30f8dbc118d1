"""Parquet files, streamed."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from mobydic.arguments import IntArray
from mobydic.tables.arrays import as_numbers, text_table
from mobydic.tables.clocks import own_clocks
from mobydic.tables.table import BLOCK_CELLS, BLOCK_ROWS, Table, TableBlock, reading


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        with reading(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
            self._schema = file.schema_arrow
        super().__init__(path, [name.strip() for name in self._schema.names])
        self.clocks = own_clocks(self.names)

    def holds_text(self, column: int) -> bool:
        kind = self._schema.types[column]
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        return kind in (pa.string(), pa.large_string()) or self.holds_stamps(column)

    def holds_stamps(self, column: int) -> bool:
        kind = self._schema.types[column]
        return pa.types.is_temporal(kind) and not pa.types.is_duration(kind)

    def cells(self, like: int) -> Iterator[tuple[IntArray, pa.Table]]:
        for lines, batch in self._batches(list(range(len(self.names)))):
            yield lines, text_table(batch, self.names)

    def _column_cells(self, column: int) -> Iterator[tuple[IntArray, pa.Array]]:
        for lines, batch in self._batches([column]):
            yield lines, text_table(batch, [""])[0].combine_chunks()

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        self._require_numbers(columns)
        for lines, batch in self._batches(columns):
            yield TableBlock(as_numbers(list(map(_doubles, batch))), lines)

    def _records(self, columns: list[int]) -> Iterator[tuple[TableBlock, pa.Table]]:
        self._require_numbers(columns)
        for lines, batch in self._batches(list(range(len(self.names)))):
            values = as_numbers([_doubles(batch[column]) for column in columns])
            yield TableBlock(values, lines), text_table(batch, self.names)

    def _require_numbers(self, columns: list[int]) -> None:
        for column in columns:
            if not _is_number(kind := self._schema.types[column]):
                raise self._error(f"column {self.names[column]!r} holds {kind}, not numbers")

    def _batches(self, columns: list[int]) -> Iterator[tuple[IntArray, list[pa.Array]]]:
        """Yield the rows' numbers, with Arrow's array for each of `columns`."""
        stored = self._schema.names
        # Arrow picks columns by name, so all are loaded if a name is there twice.
        if len(set(stored)) < len(stored) or len(set(columns)) == len(stored):
            wanted, loaded = None, list(range(len(stored)))
        else:
            loaded = sorted(set(columns))
            wanted = [stored[column] for column in loaded]
        first, rows = 1, min(BLOCK_ROWS, BLOCK_CELLS // len(loaded) + 1)
        # Without a buffer of its own, Arrow holds a whole row group of each column.
        with (
            reading(self.path, "Parquet"),
            pyarrow.parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(rows, columns=wanted):
                lines = np.arange(first, first + len(batch))
                yield lines, [batch[loaded.index(column)] for column in columns]
                first += len(batch)


def _is_number(kind: pa.DataType) -> bool:
    types = pa.types
    tests = (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean)
    return any(test(kind) for test in tests) or types.is_duration(kind)


def _doubles(column: pa.Array) -> pa.Array:
    if pa.types.is_duration(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"))
    if pa.types.is_decimal(column.type):  # Arrow's direct cast is not correctly rounded
        column = column.cast(pa.string())
    return column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
