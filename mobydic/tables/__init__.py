"""Tables of data from delimited text, Excel, Parquet, MAT, MDF and TDMS, through one reader."""

from mobydic.tables.mat import mat_variables
from mobydic.tables.opening import open_table
from mobydic.tables.table import Table, TableBlock

__all__ = ["Table", "TableBlock", "mat_variables", "open_table"]
