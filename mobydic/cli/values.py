"""The text of flags as the values that the Python options take."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, one_of
from mobydic.errors import InputError
from mobydic.simplicial.grid import MAX_VERTICES

Resolver = Callable[[str], str]
"""From a name as it was typed to the name as it is. It raises an InputError for a wrong one."""


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the options that were not given, so that the defaults stay in one place."""
    return {key: value for key, value in options.items() if value is not None}


def among(known: Sequence[str], what: str, spell: Resolver = str) -> Resolver:
    """Return a resolver for these names, in any letter case."""

    def resolve(text: str) -> str:
        name = spell(text)
        alike = [each for each in known if each.casefold() == name.casefold()]
        return alike[0] if len(alike) == 1 else one_of(name, known, what)

    return resolve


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


def names(texts: Iterable[str], resolve: Resolver) -> list[str]:
    """Read names between commas. A name may itself hold commas, so the longest match counts."""
    found = []
    for text in texts:
        parts = text.split(",")
        while parts:
            count = next((n for n in range(len(parts), 1, -1) if _is(parts[:n], resolve)), 1)
            found.append(resolve(",".join(parts[:count]).strip()))
            del parts[:count]
    return found


def by_name(texts: Iterable[str], resolve: Resolver, flag: str) -> dict[str, str]:
    """Read NAME=VALUE from each text."""
    found = {}
    for text in texts:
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
    for name in (name for name, pair in found.items() if None in pair):
        raise InputError(f"{flag} needs both ends of the range of {name!r}")
    return found


def grid(texts: Sequence[str], columns: Sequence[str], resolve: Resolver) -> list[Any] | None:
    """Return a count, knots or None for each column. A text with no name serves the unnamed."""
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
    if not 0.5 < count < MAX_VERTICES or abs(count - round(count)) > 1e-6:
        raise InputError(f"--grid needs FIRST:STEP:LAST with steps that end on LAST, not {text!r}")
    return np.linspace(parts[0], parts[2], round(count) + 1)


def _is(parts: list[str], resolve: Resolver) -> bool:
    try:
        resolve(",".join(parts).strip())
    except InputError:
        return False
    return True
