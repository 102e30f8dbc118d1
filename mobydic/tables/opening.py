"""Open a data file with the reader for its kind."""

import codecs
import os
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from mobydic.arguments import one_of, whole_number
from mobydic.errors import InputError
from mobydic.tables.table import Table, reading

SEPARATOR_NAMES = {
    **{"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|"},
    **{"space": " ", "spaces": " ", "whitespace": " ", "\\s+": " "},
}
DECIMAL_NAMES = {".": ".", ",": ",", "point": ".", "dot": ".", "comma": ","}
# For each kind of file: its reader, which is loaded only when needed, and the options it takes.
READERS = {
    "text": ("text:TextTable", "separator", "decimal", "header", "encoding"),
    "a workbook": ("excel:SheetTable", "sheet", "decimal", "header"),
    "Parquet": ("parquet:ParquetTable",),
    "a MAT file": ("mat:MatTable",),
}
MAT_VERSIONS = (b"\0\1IM", b"\0\2IM", b"\1\0MI", b"\2\0MI")  # a header's last four bytes


def open_table(
    path: str | os.PathLike[str],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | bool | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> Table:
    """Open a table in delimited text, Excel, Parquet or a MAT file.

    What is not given is found from the file, and what the file leaves open is an error.

    Args:
        path: The file. Its kind is told from its first bytes.
        separator: One character, or "comma", "semicolon", "tab", "pipe" or "space" (any run).
        decimal: "." or ",". The other one may then separate thousands.
        header: The number of the row that names the columns, from 1; 0 or False if none does.
        sheet: A name, or a number from 1. By default the first sheet with a table of numbers.
        encoding: Any that Python knows. Unicode and Western European Windows text need none.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("bench.csv").write_text("Speed;Fuel\\nrpm;kg/h\\n1.000;1,5\\n2.000;7,25\\n")
        >>> open_table("bench.csv").read(["speed", "fuel"]).values.tolist()
        [[1000.0, 1.5], [2000.0, 7.25]]
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, not be a {type(path).__name__}")
    file = Path(path).expanduser()
    given = (separator, decimal, header, sheet, encoding)
    pairs = zip(_CHECKS, given, strict=True)
    options = {name: _CHECKS[name](value) for name, value in pairs if value is not None}
    reader, *known = READERS[kind := _kind(file)]
    if name := next((name for name in options if name not in known), None):
        raise InputError(f"{name} (--{name}) does not apply to {file.name}, which is {kind}")
    return resolve_name(f"mobydic.tables.{reader}")(file, **options)


def _kind(path: Path) -> str:
    """Tell the kind by the first bytes, since loggers write text under any extension."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a pipe, not a file")
    with reading(path, "a table"), path.open("rb") as file:
        start = file.read(128)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):  # ZIP, and the container of .xls
        return "a workbook"
    if start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isalnum() and b"\0" in start:
        return "Parquet"
    version_4 = path.suffix.lower() == ".mat" and b"\0" in start[:4]
    return "a MAT file" if version_4 or start[124:] in MAT_VERSIONS else "text"


def _separator(value: Any) -> str:
    if isinstance(value, str) and len(value) == 1:
        if not value.isascii() or value.isalnum() or value in '"\r\n\0.+-':
            raise InputError(f"separator cannot be {value!r}")
        return value
    return SEPARATOR_NAMES[one_of(str(value).lower(), SEPARATOR_NAMES, "separator")]


def _header(value: Any) -> int:
    text = value.lower() if isinstance(value, str) else ""
    number = 0 if text in ("none", "no", "false") else int(text) if text.isdecimal() else value
    return whole_number(number, "header")


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"Unknown encoding {value!r}. Examples: utf-8, cp1252, gbk") from None
    return codecs.lookup(value).name


# In the order of the arguments of `open_table`.
_CHECKS: dict[str, Any] = {
    "separator": _separator,
    "decimal": lambda mark: DECIMAL_NAMES[one_of(str(mark).lower(), DECIMAL_NAMES, "decimal mark")],
    "header": _header,
    "sheet": lambda sheet: sheet if isinstance(sheet, str) else whole_number(sheet, "sheet"),
    "encoding": _encoding,
}
