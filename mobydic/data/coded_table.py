"""A data file whose columns of labels read as numbers: the codes of their levels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobydic.data.categories import require_repeated
from mobydic.errors import InputError
from mobydic.simplicial.levels import MAX_LEVELS, Levels
from mobydic.tables import Table, TableBlock

NO_LABEL = ("NaN", "nan", "NaT", "NA", "N/A", "n/a", "#N/A", "NULL", "null")  # count as empty


class CodedTable(Table):
    """Another table, read with codes in place of the labels of some columns.

    Args:
        table: The file.
        levels: The levels of each such column, by its index. Any other label is an error.
    """

    def __init__(self, table: Table, levels: Mapping[int, Levels]) -> None:
        super().__init__(table.path, table.names)
        self._table, self._levels, self.notes = table, levels, table.notes

    def column(self, column: str | int) -> int:
        return self._table.column(column)

    def _blocks(self, columns: list[int]) -> Iterator[TableBlock]:
        return (block for block, _ in self._records(columns))

    def _records(self, columns: list[int]) -> Iterator[tuple[TableBlock, Any]]:
        numeric = [column for column in columns if column not in self._levels]
        for block, cells in _records(self._table, numeric):
            values = dict(zip(numeric, block.values.T, strict=False))
            for column in set(columns) - set(numeric):
                labels = labels_in(cells, self.names[column])
                title = f"{self.path.name}: column {self.names[column]!r}"
                values[column] = self._levels[column].encode(labels, title)
            yield TableBlock(np.column_stack([values[k] for k in columns]), block.lines), cells


def with_codes(table: Table, columns: Sequence[str], levels: Mapping[int, Levels]) -> Table:
    """Return the table with codes in those of `columns` whose places are the keys of `levels`."""
    by_column = {table.column(columns[k]): own for k, own in levels.items()}
    return CodedTable(table, by_column) if by_column else table


def levels_in(table: Table, inputs: Sequence[int], others: Sequence[int]) -> dict[int, Levels]:
    """Return the levels of each of the `inputs` that holds text, by its place among them.

    Only rows with a number in all `others`, such as the targets, count.
    """
    faults = {k: fault for k, column in enumerate(inputs) if (fault := _text_in(table, column))}
    if not faults:
        return {}
    numeric = [column for k, column in enumerate(inputs) if k not in faults]
    seen: dict[int, set[str]] = {k: set() for k in faults}
    rows = 0
    for block, cells in table.records([*numeric, *others]):
        complete = ~np.isnan(block.values).any(axis=1)
        rows += int(complete.sum())
        for k, labels in seen.items():
            if len(labels) <= MAX_LEVELS:
                labels.update(labels_in(cells, table.names[inputs[k]])[complete])
    found = {}
    for k, labels in seen.items():
        try:
            found[k] = Levels.found(sorted(labels), "It")
            require_repeated(found[k], rows, "It")
        except InputError as error:  # the reader's own error names the row
            raise InputError(f"{faults[k]}. It cannot be a categorical input: {error}") from None
    return found


def labels_in(cells: Any, name: str) -> NDArray[Any]:
    """Return one column of an Arrow table of text, with "" for each cell that counts as empty."""
    if name not in cells.column_names:
        raise InputError(f"{name!r} does not have a label for each row of the table")
    labels = np.char.strip(np.array(cells[name].to_pylist(), str))
    labels[np.isin(labels, NO_LABEL)] = ""
    return labels


def _text_in(table: Table, column: int) -> InputError | None:
    """Return the error from reading the start of a column as numbers, if there is one."""
    try:
        next(table.blocks([column]), None)
    except InputError as error:
        return error
    return None


def _records(table: Table, numeric: Sequence[int]) -> Iterator[tuple[TableBlock, Any]]:
    """Yield the records. A reader needs some column of numbers, even if none is wanted."""
    return table.records(numeric or table.numeric[:1])
