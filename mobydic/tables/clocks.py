"""Which columns of a file tell the time or count the rows, and time stamps as seconds."""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError
from mobydic.tables.alignment import Channel
from mobydic.tables.table import option, split_unit

LONGEST_SWEEP = 400  # steps of 1. A longer run counts rows, and is no sweep of percent or degrees
MANY_TICKS = 50  # more levels than a planned experiment would give to a duration
DATE_ORDERS = ("day-first", "month-first")

_TIME_UNIT = re.compile(r"[mnuµμ]?s|m?secs?|seconds?|min|h|hours?").fullmatch
_TIME = (
    r"((elapsed|rel|relative|abs|absolute|log|test|run|total|unix|utc|gps|system)?"
    r"(time|timestamps?|datetime|date|elapsed|epoch|clock|uptime|millis|micros|seconds|tout"
    r"|(mess|lauf)?zeit(stempel)?|temps|tempo|tiempo|tijd|tid|czas|aika|время|时间|時間|시간)"
    r"|t)([mnuµμ]?s|sec|min|h)?"
)
_COUNT = (
    r"(lfd)?(index|idx|id|counter|count|cnt|ticks?|samples?|record|row|line|scan|frame|seq|sequence"
    r"|(data)?point|(mess)?punkt|zähler|zeile|nummer|number|num|no|nr|#)"
    r"(no|nr|num|number|id|index|#)?"
)
_STRUCT = re.compile(r"^(\w+\.)+(?=[^\W\d])")
_HALF_DAY = r"(?i)(\d+):[\d:.]+ ?([AP])M$"
_DURATION = r"^(?:(\d+) days?,? )?(\d+):(\d\d(?:\.\d+)?)(?::(\d\d(?:\.\d+)?))?$"


def is_clock(name: str, values: FloatArray) -> bool:
    """Tell whether a column is a time or a row count.

    A swept input rises just as steadily, so the column's name or unit must say so too. Only a long
    run in steps of exactly 1 needs neither.
    """
    steps, (stem, unit) = np.diff(values), split_unit(name)
    if not len(steps) or not _may_be_time(unit):
        return False
    if len(steps) > LONGEST_SWEEP and (steps == 1).all():
        return True
    if _matches(f"{_TIME}|{_COUNT}", stem):
        # Stamps may be coarser than the samples, and start again where logs were joined.
        rises, falls = np.sum(steps > 0), np.sum(steps < 0)
        return bool(rises >= min(len(steps) / 2, MANY_TICKS) and falls <= rises / MANY_TICKS)
    return bool(_TIME_UNIT(unit.lower())) and len(steps) > MANY_TICKS and bool((steps > 0).all())


def names_time(name: str, unit: str, is_first: bool) -> bool:
    """Tell a time by its name. In the first column, a unit of time is enough."""
    is_named = _matches(_TIME, split_unit(name)[0]) and _may_be_time(unit)
    return is_named or (is_first and bool(_TIME_UNIT(unit.lower())))


def own_clocks(names: Sequence[str]) -> list[int] | None:
    """Return each column's time column, if the names show that the channels have their own.

    These are numbered (`time_1`, `time_2`), named after the next column (`t_rpm`, `rpm`) or fields
    of structs (`rpm.time`). A channel has that of its struct, or else the nearest on its left.
    """
    stems = [split_unit(name)[0] for name in names]
    kinds: dict[str, list[int]] = {}
    for place, (stem, following) in enumerate(zip(stems, [*stems[1:], ""], strict=True)):
        rest = re.sub(
            r"[\s_.]*\d+$", "", stem if following == stem else stem.replace(following, "")
        )
        if _matches(_TIME, rest.strip("_ ")) and _may_be_time(split_unit(names[place])[1]):
            kinds.setdefault(_letters(rest), []).append(place)
    clocks = max(kinds.values(), key=len, default=[])
    structs = [found[0] if (found := _STRUCT.match(name)) else "" for name in names]
    by_struct = {structs[clock]: clock for clock in clocks if structs[clock]}
    if len(clocks) < 2 or (not by_struct and (np.diff([*clocks, len(names)]) == 1).any()):
        return None
    left = (
        max((c for c in clocks if c <= place), default=clocks[0]) for place in range(len(names))
    )
    return [by_struct.get(struct, clock) for struct, clock in zip(structs, left, strict=True)]


def is_own_time(name: str, values: FloatArray) -> bool:
    """Check one of `own_clocks` by its values. As t1 may be a temperature, it must tick evenly."""
    steps = np.diff(values)
    if re.fullmatch(r"t[\s_.]*\d+", name) and not Channel(values, values).has_steady_rate:
        return False
    return bool(np.sum(steps < 0) <= np.sum(steps > 0) / MANY_TICKS)


def seconds(stamps: Any, dates: str | None) -> FloatArray:
    """Return time stamps as seconds: dates since 1970 in UTC, and times of day since midnight.

    Args:
        stamps: Texts, none of them empty.
        dates: One of `DATE_ORDERS`, for dates such as 01/02/2024 that could be either.
    """
    import pandas as pd  # a file without time stamps need not load it

    texts = pd.Series(stamps, dtype=str).str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    if re.search(_HALF_DAY, texts[0]):
        hour, half = texts.str.extract(_HALF_DAY).T.to_numpy()
        shift = 12 * ((pd.Series(half).str.upper() == "P") * 1 - (hour == "12"))
        plain = texts.str.replace(r"(?i) ?[AP]M$", "", regex=True)
        return seconds(plain, dates) + 3600 * shift.to_numpy(float)
    if re.match(_DURATION, first := texts[0]):
        days, hours, minutes, rest = texts.str.extract(_DURATION).to_numpy(float, na_value=np.nan).T
        found = 86400 * np.nan_to_num(days) + 3600 * hours + 60 * minutes + np.nan_to_num(rest)
        if "." in first and first.count(":") == 1:  # 12:34.5 is minutes and seconds
            found = found / 60
        if np.isnan(found).any():
            raise InputError(f"{texts[np.isnan(found).argmax()]!r} is no time like {first!r}")
        return found
    if re.match(r"\d{4}", first):  # the month always follows a leading year
        return _dated(texts, day_first=False)
    if dates or re.match(r"\d+\.", first):  # no country writes the month first with dots
        return _dated(texts, day_first=dates != "month-first")
    readings = []
    for day_first in (True, False):
        with suppress(InputError):
            readings.append(_dated(texts, day_first))
    if len(readings) == 2 and not np.array_equal(readings[0], readings[1]):
        either = " or ".join(option("dates", order) for order in DATE_ORDERS)
        raise InputError(f"{first!r} may have the day or the month first. Give {either}")
    return readings[0] if readings else _dated(texts, day_first=False)


def _dated(texts: Any, day_first: bool) -> FloatArray:
    """Parse dates in the format of the first, with or without fractions of a second."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    forms = ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # that the other order is the only one possible
        guessed = guess_datetime_format(texts[0], dayfirst=day_first)
    if guessed and not re.match(r"\d{4}-\d\d-\d\d( \d\d:[\d:.]+)?$|\d{4}-?\d\d-?\d\dT", texts[0]):
        whole = guessed.replace(".%f", "")
        forms = [whole, whole.replace("%S", "%S.%f")]
    found = np.full(len(texts), np.nan)
    for form in forms:
        parsed = pd.to_datetime(texts, format=form, errors="coerce", utc=True)
        since = (parsed - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        found = np.fmax(found, since.to_numpy(float, na_value=np.nan))
    if np.isnan(found).any():
        raise InputError(
            f"{texts[np.isnan(found).argmax()]!r} cannot be read as a date. Write all like "
            "2024-01-31 13:45:00.5"
        )
    return found


def _may_be_time(unit: str) -> bool:
    return not unit.strip("-#") or bool(_TIME_UNIT(unit.lower()))


def _matches(pattern: str, stem: str) -> bool:
    is_temperature = _STRUCT.sub("", stem) == "T"
    return not is_temperature and bool(re.fullmatch(pattern, _letters(stem)))


def _letters(stem: str) -> str:
    return re.sub(r"[\s_.-]", "", _STRUCT.sub("", stem).lower())
