"""What one row may be: names, units, a remark or data. `kinds` says what the columns hold."""

import re
from collections.abc import Sequence
from itertools import pairwise

from mobydic.tables.cells import Kind, Row, is_comment, kind_of, text_of

MEASURED = (Kind.NUMBER, Kind.STAMP)

_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|A|V|W|J|N|Pa|Hz|K|l|L|Ω|[Oo]hm|bar|Wh|Ah|Nm|Vs|Wb|VA|rad|mol)"
    r"|[°º] ?[CFK]?|deg ?\w*|C|%|‰|1|h|min|sec|rpm|RPM|U|rev|psi|ppm|dB|mph|kph|ft|in|lbf?|hp"
    r"|cm ?Hg|mm ?Hg|pu|days?|hours?|seconds?|volts?|amps?|units?)(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|-|{_SYMBOL}(?:[/*·. ]{_SYMBOL})*").fullmatch
# What an instrument or a person writes in place of a value.
_FAILURE = re.compile(
    r"#?(err(or)?|fault|fail(ed|ure)?|fehler|erreur|invalid|ungültig|bad|off|open|time ?out|o\.?l"
    r"|(over|under) ?(flow|range|load)|out of range|no (data|value|signal)|not available|unknown"
    r"|undefined|tbd)[\W\d]*|[<>] ?[-+]?[\d.,]+|\*\*\*+",
    re.IGNORECASE,
).fullmatch


def count_filled(row: Row) -> int:
    return sum(bool(text_of(cell)) for cell in row)


def count_kind(row: Row, kinds: Sequence[Kind], kind: Kind) -> int:
    """Count the cells of a kind in the columns of numbers."""
    pairs = zip(row, kinds, strict=False)
    return sum(usual is Kind.NUMBER and kind_of(cell) is kind for cell, usual in pairs)


def count_misfits(row: Row, kinds: Sequence[Kind]) -> int:
    """Count the words that stand where numbers or dates belong."""
    pairs = zip(row, kinds, strict=False)
    return sum(usual in MEASURED and kind_of(cell) is Kind.WORD for cell, usual in pairs)


def names_in(row: Row) -> list[str]:
    names = [text_of(cell) for cell in row]
    if is_comment(row) and not any(name.startswith(names[0][0]) for name in names[1:]):  # %CO,%O2
        names[0] = names[0].lstrip("#%/ ") or names[0]
    return names


def count_units(row: Row) -> int:
    return sum(bool(_UNIT(text)) for text in names_in(row))


def is_rule(row: Row) -> bool:
    """Tell a row that is blank or only underlines the names."""
    return not any(text_of(cell).strip("-=:_") for cell in row)


def is_remark(row: Row, kinds: Sequence[Kind]) -> bool:
    """Tell a comment from a row that starts with a label such as #4, in a column of labels."""
    return is_comment(row) and (
        kinds[0] is not Kind.WORD or not count_kind(row, kinds, Kind.NUMBER)
    )


def is_failed(row: Row, kinds: Sequence[Kind]) -> bool:
    """Tell a row of data that has nothing but words such as "error" or "n/a" for its numbers."""
    pairs = zip(row, kinds, strict=False)
    cells = [text for cell, usual in pairs if usual is Kind.NUMBER and (text := text_of(cell))]
    failed = all(_FAILURE(cell) or kind_of(cell) is Kind.EMPTY for cell in cells)
    return bool(cells) and failed and not is_rule(row) and not is_comment(row)


def is_heading(row: Row, kinds: Sequence[Kind]) -> bool:
    """Tell a row that could name the columns: words above numbers, or a label and breakpoints."""
    if not (words := count_misfits(row, kinds)) or text_of(row[0]).endswith(":") or is_rule(row):
        return False
    content = [place for place, kind in enumerate(kinds) if kind is not Kind.EMPTY]
    beside_index = len(content) == 2 and not text_of(row[content[0]])
    if count_filled(row) < min(2, len(content)) and not beside_index:
        return False
    if any(kind_of(cell) is Kind.STAMP for cell in row[:1]):
        return False
    if words > count_kind(row, kinds, Kind.NUMBER):
        return True
    corner, *breakpoints = row[content[0] :]
    return not re.search(r"\d", text_of(corner)) and rises(breakpoints)


def rises(cells: Row) -> bool:
    try:
        values = [float(text_of(cell).replace(",", ".")) for cell in cells if text_of(cell)]
    except ValueError:
        return False
    return len(values) > 1 and all(low < high for low, high in pairwise(values))


def describes(row: Row, above: Row) -> bool:
    """Tell whether a row gives units or remarks for the names in the row above it."""
    cells, names = ([text for text in names_in(each) if text] for each in (row, above))
    if len(names) < len(cells) or len(names) > len(row):
        return False
    units = count_units(row)
    if 2 * units > len(cells) and units > count_units(above):
        return len(set(names)) > 1 or len(names) == 1
    repeats_or_lacks = len(set(cells)) < (len(names) if units or len(cells) < 2 else len(cells))
    return repeats_or_lacks and len(set(names)) == len(names)
