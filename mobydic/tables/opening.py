"""Open a data file with the reader for its kind."""

import codecs
import glob
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from mobydic.arguments import is_sequence, one_of, positive, whole_number
from mobydic.errors import InputError
from mobydic.progress import working
from mobydic.tables.alignment import METHODS
from mobydic.tables.cells import marks_of
from mobydic.tables.clocks import DATE_ORDERS
from mobydic.tables.condition import Condition
from mobydic.tables.log import LogOptions
from mobydic.tables.logs import Logs
from mobydic.tables.table import Table, reading
from mobydic.writing import FilePath

SEPARATOR_NAMES = {
    "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|",
    "space": " ", "spaces": " ", "whitespace": " ", "\\s+": " ",
}  # fmt: skip
DECIMAL_NAMES = {".": ".", ",": ",", "point": ".", "dot": ".", "comma": ","}
# For each kind of file: its reader, which is loaded only when needed, and the options it takes.
READERS = {
    "text": ("text:TextTable", "separator", "decimal", "header", "encoding"),
    "a workbook": ("excel:SheetTable", "sheet", "decimal", "header"),
    "Parquet": ("parquet:ParquetTable",),
    "a MAT file": ("mat:MatTable",),
    "ASAM MDF": ("channels:mdf_table",),
    "TDMS": ("channels:tdms_table",),
}
OWN_TIMES = ("ASAM MDF", "TDMS")  # whose channels share no rows until they are aligned
# How other binary files start, and what to do with those that have no reader.
SIGNATURES = {
    b"MDF     ": "ASAM MDF",
    b"UnFinMF ": "ASAM MDF",
    b"TDSm": "TDMS",
    b"TDSh": "a TDMS index",
    b"\x89HDF\r\n": "HDF5",
    b"CDF\1": "NetCDF",
    b"CDF\2": "NetCDF",
    b"\x93NUMPY": "a NumPy array",
    b"LOGG": "a Vector BLF log",
    b"SQLite format 3": "an SQLite database",
    b"ARROW1": "Arrow IPC",
    b"#ROSBAG": "a ROS bag",
    b"\x89MCAP": "an MCAP log",
    b"ULog\1": "a PX4 ULog",
    b"RIFF": "WAV",
    b"MLVLG": "a MegaLogViewer log",
    b"\x80\4": "a Python pickle",
    b"\x80\5": "a Python pickle",
}
REMEDIES = defaultdict(
    lambda: "Export its channels as CSV, Parquet, MAT or MDF",
    {
        "a TDMS index": "Give the .tdms file beside it",
        "a Vector BLF log": "Decode its frames with their DBC file, and export them as MDF or CSV",
        "a NumPy array": "Pass numpy.load(path) to fit, or save it as CSV",
    },
)
_PLAIN_NUMBER = re.compile(r"[-+]?(inf|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", re.IGNORECASE).fullmatch
MAT_VERSIONS = (b"\0\1IM", b"\0\2IM", b"\1\0MI", b"\2\0MI")  # a header's last four bytes


@working("Opening the file")
def open_table(
    path: FilePath | Sequence[FilePath],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | bool | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    missing: Any = None,
    where: str | None = None,
    align: str | Mapping[str, str] | None = None,
    time: str | None = None,
    max_gap: float | None = None,
    text: str | Sequence[str] | None = None,
    dates: str | None = None,
) -> Table:
    """Open a table in delimited text, Excel, Parquet, MAT, MDF or TDMS, or several as one.

    What is not given is found from the file, and what the file leaves open is an error.

    Args:
        path: The file, whose kind is told from its first bytes. Or a pattern such as "logs/*.csv",
            or a list of files and patterns. Their columns are matched by name.
        separator: One character, or "comma", "semicolon", "tab", "pipe" or "space" (any run).
        decimal: "." or ",". The other one may then separate thousands.
        header: The number of the row that names the columns, from 1; 0 or False if none does.
        sheet: A name, or a number from 1. By default the first sheet with a table of numbers.
        encoding: Any that Python knows. Unicode and Western European Windows text need none.
        missing: A number or a word that stands for an empty cell, a list of them, or either by
            column.
        where: A condition that a row must meet, such as "coolant > 80 and gear != 'N'".
        align: How a channel is read between its samples: "interpolate", "hold" or "none", for all
            or by column. By default, text and states are held and other numbers interpolated.
        time: The column to align on, if its name does not show it.
        max_gap: The longest time between two samples that is bridged, in the unit of the time
            column. By default that is 5.5 of each channel's usual steps.
        text: Columns to read as text, though they hold numbers.
        dates: "day-first" or "month-first", for time stamps such as 01/02/2024.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("bench.csv").write_text("Speed;Fuel\\nrpm;kg/h\\n1.000;1,5\\n2.000;7,25\\n")
        >>> open_table("bench.csv").read(["speed", "fuel"]).values.tolist()
        [[1000.0, 1.5], [2000.0, 7.25]]
        >>> open_table("bench*.csv", where="speed > 1500").read("fuel").values.tolist()
        [[7.25]]
    """
    files = files_of(path)
    options = file_options(
        separator=separator, decimal=decimal, header=header, sheet=sheet, encoding=encoding
    )
    kinds = {file: kind_of_file(file) for file in files}
    for name in options:
        if not any(name in READERS[kind] for kind in kinds.values()):
            raise InputError(
                f"{name} (--{name}) does not apply to {files[0].name}, which is {kinds[files[0]]}"
            )

    def opened(file: Path) -> Table:
        reader, *known = READERS[kinds[file]]
        own = {name: value for name, value in options.items() if name in known}
        return resolve_name(f"mobydic.tables.{reader}")(file, **own)

    meanings = LogOptions(
        _by_column(missing, _missing_codes),
        None if where is None else Condition(where),
        _by_column(align, lambda how: one_of(how, (*METHODS, "none"), "align")),
        None if time is None else str(time),
        None if max_gap is None else _gap(max_gap),
        () if text is None else tuple(map(str, text if is_sequence(text) else [text])),
        None if dates is None else one_of(dates, DATE_ORDERS, "order of dates"),
    )
    if len(files) == 1 and meanings == LogOptions() and kinds[files[0]] not in OWN_TIMES:
        return opened(files[0])
    return Logs(files, opened, meanings)


def files_of(path: FilePath | Sequence[FilePath]) -> list[Path]:
    """List the files that paths and patterns name. A pattern's files are sorted by name."""
    files = []
    for each in path if isinstance(path, list | tuple) and path else [path]:
        if not isinstance(each, str | os.PathLike):
            raise InputError(f"path must name a file, not be a {type(each).__name__}")
        file = Path(os.path.expanduser(each))
        if os.path.lexists(file) or not glob.has_magic(str(file)):
            files.append(file)
        elif found := sorted(filter(os.path.isfile, glob.glob(str(file), recursive=True))):
            files += map(Path, found)
        else:
            raise InputError(f"No file matches {file}")
    for real, count in Counter(map(os.path.realpath, files)).items():
        if count > 1:
            raise InputError(f"{real} is named {count} times")
    return files


def file_options(**given: Any) -> dict[str, Any]:
    """Check the options that say how a file is written, and leave out those that are None."""
    return {name: _CHECKS[name](value) for name, value in given.items() if value is not None}


def kind_of_file(path: Path) -> str:
    """Tell the kind by the first bytes, since loggers write text under any extension."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder or a pipe, not a file")
    with reading(path, "a table"), path.open("rb") as file:
        start = file.read(128)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):  # ZIP, and the container of .xls
        return "a workbook"
    if start.startswith(b"PAR1") and not start[4:5].decode("latin-1").isalnum() and b"\0" in start:
        return "Parquet"
    if (path.suffix.lower() == ".mat" and b"\0" in start[:4]) or start[124:] in MAT_VERSIONS:
        return "a MAT file"  # version 4 has no header
    for signature, kind in SIGNATURES.items():
        if start.startswith(signature) and b"\0" in start:
            if kind in READERS:
                return kind
            raise InputError(
                f"{path.name} is {kind}, which mobydic does not read. {REMEDIES[kind]}"
            )
    return "text"


def _by_column(value: Any, check: Callable[[Any], Any]) -> dict[str | None, Any]:
    """Return an option by column name, with the key None for all columns."""
    if isinstance(value, Mapping):
        return {None if name is None else str(name): check(own) for name, own in value.items()}
    return {} if value is None else {None: check(value)}


def _gap(value: Any) -> float:
    return math.inf if isinstance(value, Real) and value == math.inf else positive(value, "max_gap")


def _missing_codes(value: Any) -> tuple[str, ...]:
    codes = value if is_sequence(value) or isinstance(value, set) else [value]
    if not all(isinstance(code, str | Real) for code in codes):
        raise InputError(f"missing must be numbers or words, not {value!r}")
    texts = [code.strip() if isinstance(code, str) else repr(float(code)) for code in codes]
    if odd := [text for text in texts if marks_of(text) and not _PLAIN_NUMBER(text)]:
        raise InputError(f"missing cannot be {odd[0]!r}. Write -999.5, and several as a list")
    return tuple(texts)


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


_CHECKS: dict[str, Any] = {
    "separator": _separator,
    "decimal": lambda mark: DECIMAL_NAMES[one_of(str(mark).lower(), DECIMAL_NAMES, "decimal mark")],
    "header": _header,
    "sheet": lambda sheet: sheet if isinstance(sheet, str) else whole_number(sheet, "sheet"),
    "encoding": _encoding,
}
