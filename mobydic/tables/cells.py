"""What a cell holds (a number in some notation, a date, text or nothing), and what a row does."""

import re
from enum import Enum
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

Cell: TypeAlias = str | float  # spreadsheets hold numbers that were never text
Row: TypeAlias = list[Cell]

SPREADSHEET_ERRORS = (
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"),
    *("#NV", "#WERT!", "#ZAHL!", "#BEZUG!", "#N/D", "#N/B", "#VALEUR!", "#VALORE!", "#¡DIV/0!"),
    *("#ERROR!", "#NOM?", "#NOMBRE!", "#¡VALOR!", "#¡REF!", "#¡NUM!"),
)
EMPTY_SPELLINGS = (
    *("", "NA", "N/A", "n/a", "n.a.", "NaN", "nan", "-nan", "-nan(ind)", "NULL", "null", "None"),
    *(
        "<NA>",
        "NaT",
        "<missing>",
        "missing",
        "-",
        "--",
        "---",
        "\N{EN DASH}",
        "\N{EM DASH}",
        "?",
        ".",
    ),
    *("1.#QNAN", "-1.#QNAN", "1.#IND", "-1.#IND", *SPREADSHEET_ERRORS),
)
EMPTY = frozenset(spelling.lower() for spelling in EMPTY_SPELLINGS)

LEVELS_TOO = ("none", "missing")  # empty among numbers, but words like any other among text

MINUS = "\N{MINUS SIGN}"
# What may stand between thousands: spaces of four widths, and apostrophes of two shapes.
GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
# Where a spreadsheet would start a formula. One set to semicolons starts a cell after each of them.
FORMULA, NO_FORMULA = r'(^|;)([\s"]*[-+=@])', r"\1'\2"
OTHER_MARK = {".": ",", ",": "."}  # a "mark" is always the decimal mark


def _number_pattern(mark: str) -> str:
    """Match a number in lower case, in the syntax that Python and Arrow share."""
    grouped = f"[1-9][0-9]{{0,2}}(?:[{OTHER_MARK[mark]}{GAPS}][0-9]{{3}})+(?:[{mark}][0-9]+)?"
    whole = r"[0-9]+\.?" if mark == "." else "[0-9]+"
    plain = f"(?:{whole}|[0-9]*[{mark}][0-9]+)(?:[ed][+{MINUS}-]?[0-9]+)?"
    return f"^(?:[+{MINUS}-]?(?:{plain}|{grouped}|inf|infinity)|true|false)$"


NUMBER = {mark: _number_pattern(mark) for mark in OTHER_MARK}
_MATCHERS = {mark: re.compile(pattern).match for mark, pattern in NUMBER.items()}
_PLAIN = {m: str.maketrans(m + MINUS, ".-", other + GAPS) for m, other in OTHER_MARK.items()}
_WHOLE_WITH_POINT = re.compile(r"-?\d+\.0*").fullmatch
_DATE = re.compile(r"\d+([-/.])\w+\1\d|\d+:\d\d|\d{4}-\d\d$|\d{8}T\d|\d+ days?,? \d+:").match
# What a spreadsheet shows for a failed formula, or for a number too wide for its column.
_NO_COMMENT = re.compile(r"#\S+[!?]|###+").fullmatch
_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|A|V|W|J|N|Pa|Hz|K|l|L|Ω|[Oo]hm|bar|Wh|Ah|Nm|Vs|Wb|VA|rad|mol)"
    r"|[°º] ?[CFK]?|[Dd]eg ?\w*|C|%|‰|1|h|min|sec|rpm|RPM|U|rev|psi|ppm|dB|mph|kph|ft|in|lbf?|hp"
    r"|[cm]m ?Hg|pu|(?i:days?|hours?|seconds?|volts?|amps?|units?))(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|-|{_SYMBOL}(?:[/*·. ]{_SYMBOL})*").fullmatch
SETTING = re.compile(r".*:$|\w* ?=").match  # "Rate:" or "T=20"
# What an instrument or a person writes in place of a value.
FAILURE = re.compile(
    r"#?(err(or)?|fault|fail(ed|ure)?|fehler|erreur|invalid|ungültig|bad|off|open|time ?out|o\.?l"
    r"|(over|under) ?(flow|range|load)|out of range|no (data|value|signal)|not available|unknown"
    r"|undefined|tbd)[\W\d]*|[<>] ?[-+]?[\d.,]+|\*\*\*+",
    re.IGNORECASE,
).fullmatch
# What loggers and instruments write for "missing" or "overload", and the limits of integer types.
_MISSING_CODE = re.compile(r"-?(999+(\.9+|\.25)?|9\.9\d*e\+\d+|32767|32768|65535|2\.147484e\+09)")


class Kind(Enum):
    EMPTY = "empty"
    NUMBER = "number"
    DATE = "date or time"
    WORD = "text"


def marks_of(cell: str) -> str:
    """Return the decimal marks with which a cell is a number: both for 12 and for 1,234."""
    text = cell.strip().lower()
    return "".join(mark for mark, matches in _MATCHERS.items() if matches(text))


@lru_cache(maxsize=2**13)
def kind_of(cell: Cell) -> Kind:
    if not isinstance(cell, str) or marks_of(cell):
        return Kind.NUMBER
    if cell.strip().lower() in EMPTY:
        return Kind.EMPTY
    return Kind.DATE if _DATE(cell.strip()) else Kind.WORD


def text_of(cell: Cell) -> str:
    """Spell a cell on one line, without the spaces around it."""
    return " ".join(cell.split()) if isinstance(cell, str) else repr(cell).removesuffix(".0")


def number_in(cell: Cell, mark: str) -> float:
    """Return a cell's number, or NaN. It is lenient, and serves only to compare rows."""
    try:
        return float(cell.translate(_PLAIN[mark]) if isinstance(cell, str) else cell)
    except ValueError:
        return float("nan")


def is_missing_code(value: float) -> bool:
    """Tell a number that loggers write for "missing", such as -999 or 65535."""
    return _MISSING_CODE.fullmatch(f"{value:.7g}") is not None


def level_of(text: str) -> str:
    """Spell a label in one way: without spaces around it, 1.0 as 1, and "n/a" as nothing."""
    text = " ".join(text.split())
    if text.lower() in EMPTY and text.lower() not in LEVELS_TOO:
        return ""
    return text[: text.index(".")] if _WHOLE_WITH_POINT(text) else text


def inert(text: str) -> str:
    """Return text for a CSV file that a spreadsheet will not run."""
    return re.sub(FORMULA, NO_FORMULA, text)


def without_guard(text: str) -> str:
    """Undo `inert`."""
    return re.sub(FORMULA.replace(")(", ")'("), r"\1\2", text)


def is_blank(row: Row) -> bool:
    return not any(cell.strip() if isinstance(cell, str) else True for cell in row)


def is_comment(row: Row) -> bool:
    """Tell a row that starts with #, % or //, unless that is a column's name or an error."""
    first = row[0].strip() if row and isinstance(row[0], str) else ""
    if not first.startswith(("#", "%", "//")) or first.lower() in EMPTY:
        return False
    return not (_NO_COMMENT(first) and Kind.NUMBER in map(kind_of, row))


def count_filled(row: Row) -> int:
    return sum(bool(text_of(cell)) for cell in row)


def names_in(row: Row) -> list[str]:
    """Return a row's cells as names, without the sign that starts a comment."""
    names = [text_of(cell) for cell in row]
    if is_comment(row) and not any(name.startswith(names[0][0]) for name in names[1:]):  # %CO,%O2
        names[0] = names[0].lstrip("#%/ ") or names[0]
    return names


def count_units(row: Row) -> int:
    return sum(bool(_UNIT(text)) for text in names_in(row))


def is_underline(row: Row) -> bool:
    """Tell a row that is blank or only underlines the names."""
    return not any(text_of(cell).strip("-=:_") for cell in row)


def rises(cells: Row) -> bool:
    """Tell cells that are increasing numbers, as a map's breakpoints are."""
    values = [number_in(text_of(cell).replace(",", "."), ".") for cell in cells if text_of(cell)]
    return len(values) > 1 and all(low < high for low, high in pairwise(values))
