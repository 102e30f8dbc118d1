"""The text of flags as the values that the Python options take."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, column_index
from mobydic.errors import InputError

Resolver = Callable[[str], str]
"""From a name as it was typed to the name as it is. It raises an InputError for a wrong one."""

MOST_COMMAS = 3  # in a name that shares its flag with other names
MOST_STEPS = 10**6  # of FIRST:STEP:LAST, so that a slip cannot fill the memory
# The comma before "b" in "a=0,1,5,b=2": it follows a value, and another "=" lies ahead.
NUMBERS_THEN_NAME = re.compile(r"(=[^=,]*(?:,[-+.\deE :]+)*),(?=[^=]+=)")


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the options that were not given, so that the defaults stay in one place."""
    return {key: value for key, value in options.items() if value is not None}


def among(known: Sequence[str], what: str, spell: Resolver = str) -> Resolver:
    """Return a resolver for these names."""
    return lambda text: known[column_index(spell(text), len(known), known, what)]


def number(text: str, flag: str) -> float:
    """Read one number."""
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{flag} needs a number where it has {text!r}") from None


def numbers(text: str | None, flag: str) -> Any:
    """Read one number, or a list of them between commas."""
    if text is None:
        return None
    found = [number(part, flag) for part in text.split(",")]
    return found if len(found) > 1 else found[0]


def ends(text: str, flag: str) -> tuple[float | None, float | None]:
    """Read LOW:HIGH, either of which may be empty."""
    if text.count(":") != 1:
        raise InputError(f"{flag} needs two ends with a colon between them, not {text!r}")
    low, high = (number(end, flag) if end.strip() else None for end in text.split(":"))
    return low, high


def pairs(text: str, flag: str) -> list[Any]:
    """Read two numbers around a colon, for all signals or for each."""
    found = [ends(part, flag) for part in text.split(",")]
    if any(None in pair for pair in found):
        raise InputError(f"{flag} needs a number at both ends of each colon, not {text!r}")
    return found


def names(texts: Iterable[str], resolve: Resolver) -> list[str]:
    """Read names between commas. A name may itself hold commas, so the longest match counts."""
    found = []
    for text in texts:
        parts = [text] if is_name(text, resolve) else text.split(",")
        while parts:
            counts = range(min(len(parts), MOST_COMMAS + 1), 1, -1)
            count = next((n for n in counts if is_name(",".join(parts[:n]), resolve)), 1)
            found.append(resolve(",".join(parts[:count]).strip()))
            del parts[:count]
    return found


def by_name(texts: Iterable[str], resolve: Resolver, flag: str) -> dict[str, str]:
    """Read NAME=VALUE from each text, or several of those between commas."""
    found = {}
    for text in (pair for listed in texts for pair in _assignments(listed, resolve)):
        name, equals, value = text.rpartition("=")
        if not equals:
            raise InputError(f"{flag} needs a name, then = and its value, not {text!r}")
        if (name := resolve(name.strip())) in found:
            raise InputError(f"{flag} names {name!r} twice")
        found[name] = value
    return found


def ranges(texts: Iterable[str], resolve: Resolver, flag: str) -> dict[str, Any]:
    """Read NAME=LOW:HIGH from each text."""
    found = {name: ends(text, flag) for name, text in by_name(texts, resolve, flag).items()}
    if unbounded := [name for name, pair in found.items() if None in pair]:
        raise InputError(f"{flag} needs both ends of the range of {unbounded[0]!r}")
    return found


def grid(texts: Sequence[str], columns: Sequence[str], resolve: Resolver) -> list[Any] | None:
    """Return a count, knots or None for each column. Texts with no NAME= cover the others."""
    if not texts:
        return None
    named = by_name((text for text in texts if "=" in text), resolve, "--grid")
    general = [text for text in texts if "=" not in text]
    if len(general) == 1 and len(columns) > 1:
        general = general[0].split(",")
    if len(general) not in (0, 1, len(columns)):
        raise InputError(
            f"--grid needs one entry, or one for each of {', '.join(columns)}, not {len(general)}. "
            "Give knots as NAME=0,1,5"
        )
    for name in named:
        if len(general) > 1 and general[list(columns).index(name)].strip():
            raise InputError(f"--grid has two entries for {name!r}")
    axes = general * len(columns) if len(general) == 1 else general or [""] * len(columns)
    return [_axis(named.get(column, axis)) for column, axis in zip(columns, axes, strict=True)]


def _axis(text: str) -> Any:
    if not text.strip():
        return None
    return _stepped(text) if ":" in text else numbers(text, "--grid")


def _stepped(text: str) -> FloatArray:
    """Read MATLAB's FIRST:STEP:LAST. The steps must end on LAST, so that no range is cut short."""
    parts = [number(part, "--grid") for part in text.split(":")]
    count = (parts[2] - parts[0]) / parts[1] if len(parts) == 3 and parts[1] else 0
    if not 0.5 < count < MOST_STEPS + 0.5 or abs(count - round(count)) > 1e-6:
        raise InputError(
            f"--grid needs FIRST:STEP:LAST with up to {MOST_STEPS:,} steps that end on LAST, "
            f"not {text!r}"
        )
    return np.linspace(parts[0], parts[2], round(count) + 1)


def _assignments(text: str, resolve: Resolver) -> Iterator[str]:
    """Split "a=0,1,b=2" into "a=0,1" and "b=2", unless "a=0,1,b" is itself a name."""
    start = 0
    if not is_name(text.rpartition("=")[0], resolve):
        for match in NUMBERS_THEN_NAME.finditer(text):
            yield text[start : match.end(1)]
            start = match.end()
    yield text[start:]


def is_name(text: str, resolve: Resolver) -> bool:
    """Tell whether a text is one of the names."""
    try:
        resolve(text.strip())
    except InputError:
        return False
    return True
