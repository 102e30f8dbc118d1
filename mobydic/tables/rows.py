"""What one row may be, given what the columns hold: names, units, text or data."""

import re
from collections.abc import Iterable
from itertools import pairwise

from mobydic.tables.cells import Kind, Row, is_blank, is_comment, kind_of, number_in, text_of

MEASURED = (Kind.NUMBER, Kind.STAMP)

_SYMBOL = (
    r"(?:[pnuµμmcdhkMG]?(?:m|g|s|A|V|W|J|N|Pa|Hz|K|l|L|Ω|[Oo]hm|bar|Wh|Ah|Nm|Vs|Wb|VA|rad|mol)"
    r"|[°º] ?[CFK]?|[Dd]eg ?\w*|C|%|‰|1|h|min|sec|rpm|RPM|U|rev|psi|ppm|dB|mph|kph|ft|in|lbf?|hp"
    r"|[cm]m ?Hg|pu|(?i:days?|hours?|seconds?|volts?|amps?|units?))(?:\^?-?\d|[²³])?"
)
_UNIT = re.compile(rf"\[.*\]|\(.*\)|-|{_SYMBOL}(?:[/*·. ]{_SYMBOL})*").fullmatch
_SETTING = re.compile(r".*:$|\w* ?=").match  # "Rate:" or "T=20"
# What an instrument or a person writes in place of a value.
_FAILURE = re.compile(
    r"#?(err(or)?|fault|fail(ed|ure)?|fehler|erreur|invalid|ungültig|bad|off|open|time ?out|o\.?l"
    r"|(over|under) ?(flow|range|load)|out of range|no (data|value|signal)|not available|unknown"
    r"|undefined|tbd)[\W\d]*|[<>] ?[-+]?[\d.,]+|\*\*\*+",
    re.IGNORECASE,
).fullmatch


class Kinds(tuple[Kind, ...]):
    """What each column mostly holds. `content` and `numeric` list the places of columns."""

    def __init__(self, _: Iterable[Kind]) -> None:
        self.content = [place for place, kind in enumerate(self) if kind is not Kind.EMPTY]
        self.numeric = [place for place in self.content if self[place] is Kind.NUMBER]
        margin = min(self.content, default=0)
        self._wordless = [i for i, kind in enumerate(self) if kind in MEASURED or i < margin]

    def numbers(self, row: Row) -> int:
        """Count the numbers that stand where they belong."""
        return sum(kind_of(row[i]) is Kind.NUMBER for i in self.numeric if i < len(row))

    def misfits(self, row: Row) -> int:
        """Count the words that stand where numbers or dates belong, or left of all content."""
        return sum(kind_of(row[i]) is Kind.WORD for i in self._wordless if i < len(row))

    def starts_amiss(self, row: Row) -> bool:
        """Tell whether a row's first filled cell is such a word."""
        first = next((i for i, cell in enumerate(row) if text_of(cell)), None)
        return first in self._wordless and kind_of(row[first or 0]) is Kind.WORD

    def lacks_stamp(self, row: Row) -> bool:
        """Tell a row that starts with a word where the data have their date or time."""
        return self[self.content[0]] is Kind.STAMP and self.starts_amiss(row)

    def is_remark(self, row: Row) -> bool:
        """Tell a comment from a row that starts with a label such as #4, in a column of labels."""
        return is_comment(row) and (self[0] is not Kind.WORD or not self.numbers(row))

    def is_failed(self, row: Row) -> bool:
        """Tell a row of data that has only words such as "error" or "n/a" for its numbers."""
        cells = [text for i in self.numeric if i < len(row) and (text := text_of(row[i]))]
        failed = all(_FAILURE(cell) or kind_of(cell) is Kind.EMPTY for cell in cells)
        return bool(cells) and failed and not is_rule(row) and not is_comment(row)

    def is_text(self, row: Row) -> bool:
        """Tell a comment, or a row that starts with a word and lacks the shape of the data."""
        if is_comment(row) or self.is_failed(row):
            return self.is_remark(row)
        other_width = len(row) <= self.numeric[-1] or not is_blank(row[len(self) :])
        if self.starts_amiss(row):
            return other_width or not (self.numbers(row) or all(row[i] for i in self.numeric))
        return other_width and {*map(kind_of, row)} - {Kind.EMPTY} == {Kind.WORD}

    def is_heading(self, row: Row) -> bool:
        """Tell a row that could name the columns: words, or a label and breakpoints."""
        states = any(map(_SETTING, map(text_of, row if len(row) > len(self) else row[:1])))
        if not (words := self.misfits(row)) or states or is_rule(row):
            return False
        corner, *breakpoints = row[self.content[0] :] or [""]
        beside_index = len(self.content) == 2 and breakpoints and not text_of(corner)
        too_few = count_filled(row) < min(2, len(self.content)) and not beside_index
        if too_few or kind_of(row[0]) is Kind.STAMP:
            return False
        is_axis = not re.search(r"\d", text_of(corner)) and rises(breakpoints)
        return words > self.numbers(row) or is_axis

    def names_all(self, row: Row) -> bool:
        """Tell a heading with a word for each column."""
        full = count_filled(row) >= len(self.content) and not self.numbers(row)
        return full and self.is_heading(row) and not self.is_failed(row)


def count_filled(row: Row) -> int:
    return sum(bool(text_of(cell)) for cell in row)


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


def rises(cells: Row) -> bool:
    values = [number_in(text_of(cell).replace(",", "."), ".") for cell in cells if text_of(cell)]
    return len(values) > 1 and all(low < high for low, high in pairwise(values))
