"""Open a data file with the reader for its kind."""

import codecs
import os
from pathlib import Path
from typing import Any

from mobydic.arguments import one_of, whole_number
from mobydic.errors import InputError
from mobydic.tables.table import Table, reading

SEPARATOR_NAMES = {
    **{"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|"},
    **{"space": " ", "spaces": " ", "whitespace": " ", "\\s+": " "},
}
DECIMAL_NAMES = {".": ".", ",": ",", "point": ".", "dot": ".", "comma": ","}
OPTIONS = {
    "text": ("separator", "decimal", "header", "encoding"),
    "a workbook": ("sheet", "decimal", "header"),
    "Parquet": (),
    "a MAT file": (),
}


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

    separator: one character, or "comma", "semicolon", "tab", "pipe" or "space" (any run of them).
    decimal: "." or ",". The other one may then separate thousands.
    header: the number of the row that names the columns, from 1; 0 or False if none does.
    sheet: a name, or a number from 1. By default the first sheet that holds a table of numbers.
    encoding: any that Python knows. Unicode and Western European Windows text need none.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, not be a {type(path).__name__}")
    file = Path(path).expanduser()
    given: dict[str, Any] = {
        "separator": separator,
        "decimal": decimal,
        "header": header,
        "sheet": sheet,
        "encoding": encoding,
    }
    options = {name: _CHECKS[name](value) for name, value in given.items() if value is not None}
    kind = _kind(file)
    for name in options.keys() - OPTIONS[kind]:
        raise InputError(f"{name} (--{name}) does not apply to {file.name}, which is {kind}")
    return _reader(kind)(file, **options)


def _kind(path: Path) -> str:
    """Tell the kind by the first bytes, since loggers write text under any extension."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a pipe, not a file")
    with reading(path, "a table"), path.open("rb") as file:
        start = file.read(128)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return "a workbook"
    if start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isalnum() and b"\0" in start:
        return "Parquet"
    version_4 = path.suffix.lower() == ".mat" and b"\0" in start[:4]
    return "a MAT file" if version_4 or start[124:] in _MAT_VERSIONS else "text"


_MAT_VERSIONS = (b"\0\1IM", b"\0\2IM", b"\1\0MI", b"\2\0MI")


def _reader(kind: str) -> Any:
    """Load the reader, and with it the one library that it needs."""
    if kind == "text":
        from mobydic.tables.text import TextTable

        return TextTable
    if kind == "a workbook":
        from mobydic.tables.excel import SheetTable

        return SheetTable
    if kind == "Parquet":
        from mobydic.tables.parquet import ParquetTable

        return ParquetTable
    from mobydic.tables.mat import MatTable

    return MatTable


def _separator(value: Any) -> str:
    if isinstance(value, str) and len(value) == 1:
        if not value.isascii() or value.isalnum() or value in '"\r\n\0.+-':
            raise InputError(f"separator cannot be {value!r}")
        return value
    return SEPARATOR_NAMES[one_of(str(value).lower(), SEPARATOR_NAMES, "separator")]


def _decimal(value: Any) -> str:
    return DECIMAL_NAMES[one_of(str(value).lower(), DECIMAL_NAMES, "decimal mark")]


def _header(value: Any) -> int:
    if isinstance(value, str) and value.lower() in ("none", "no", "false"):
        return 0
    return whole_number(
        int(value) if isinstance(value, str) and value.isdecimal() else value, "header"
    )


def _sheet(value: Any) -> str | int:
    return value if isinstance(value, str) else whole_number(value, "sheet")


def _encoding(value: Any) -> str:
    try:
        "".encode(value)
    except (LookupError, TypeError, ValueError):
        raise InputError(f"Unknown encoding {value!r}. Examples: utf-8, cp1252, gbk") from None
    return codecs.lookup(value).name


_CHECKS = {
    "separator": _separator,
    "decimal": _decimal,
    "header": _header,
    "sheet": _sheet,
    "encoding": _encoding,
}
