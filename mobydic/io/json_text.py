"""Strict JSON: written for people to read, parsed with typed access, and given a checksum."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from mobydic.arguments import FloatArray
from mobydic.errors import InputError

NOT_FINITE = ("inf", "-inf", "nan")  # JSON has no such numbers, so they are written as text


def plain(value: Any) -> Any:
    """Return values and arrays as JSON holds them: "inf", "-inf" and "nan" become text."""
    if isinstance(value, Mapping):
        return {key: plain(entry) for key, entry in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def laid_out(value: Any, indent: str = "") -> str:
    """Return plain values as JSON, with a line for each key and for each innermost list."""
    inner = indent + "  "
    if isinstance(value, dict) and value:
        ends, lines = "{}", [f"{json.dumps(key)}: {laid_out(value[key], inner)}" for key in value]
    elif isinstance(value, list) and value and isinstance(value[0], list | dict):
        ends, lines = "[]", [laid_out(entry, inner) for entry in value]
    else:
        return json.dumps(value, allow_nan=False)
    return f"{ends[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{ends[1]}"


def parsed(text: str | bytes) -> Any:
    """Return the values, with every number as a float, since JSON has only one kind."""
    try:
        return json.loads(text, parse_int=float, parse_constant=_refuse, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"it is cut short, or is not JSON, at {place}") from error
    except UnicodeDecodeError as error:
        raise InputError("it is not text") from error


def checksum(value: Any) -> str:
    """Return a digest that spacing, the order of keys and the spelling of numbers do not change."""
    digest = hashlib.sha256()
    for token in _tokens(value):
        digest.update(token)
    return digest.hexdigest()


def _tokens(value: Any) -> Iterator[bytes]:
    """Yield a canonical encoding: keys sorted, and each number as a big-endian double."""
    if isinstance(value, dict):
        yield from _tokens([entry for key in sorted(value) for entry in (key, value[key])])
    elif isinstance(value, list):
        yield b"["
        if set(map(type, value)) == {float}:
            yield np.array(value, ">f8").tobytes()
        else:
            yield from (token for entry in value for token in _tokens(entry))
        yield b"]"
    elif isinstance(value, str):
        yield b'"' + value.encode(errors="surrogatepass") + b'"'
    elif value is None or isinstance(value, bool):
        yield json.dumps(value).encode()
    else:
        yield np.array(value, ">f8").tobytes()


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object. A repeated key is refused, where `json` would silently keep the last."""
    values = dict(pairs)
    if len(values) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"it has the key {key[:80]!r} twice")
    return values


def _refuse(word: str) -> NoReturn:
    raise InputError(f"it holds {word}, which is not JSON")


class Fields:
    """Typed access to one parsed JSON object, with errors that name the key at fault.

    It notes which keys have been read, so that `require_all_read` can refuse the others.
    """

    def __init__(self, value: Any, place: str = "") -> None:
        if not isinstance(value, dict):
            raise InputError(f"{place or 'its content'} must be an object")
        self._values, self._prefix = value, f"{place}." if place else ""
        self._unread, self._parts = set(value), list[Fields]()

    def has(self, key: str) -> bool:
        """Tell whether an optional key is there."""
        return key in self._values

    def part(self, key: str) -> "Fields":
        """Return an object."""
        self._parts.append(Fields(self._take(key, dict, "an object"), self._prefix + key))
        return self._parts[-1]

    def parts(self, key: str) -> Iterator["Fields"]:
        """Yield a list of objects."""
        for i, value in enumerate(self._take(key, list, "a list")):
            self._parts.append(Fields(value, f"{self._prefix}{key}[{i}]"))
            yield self._parts[-1]

    def flag(self, key: str) -> bool:
        """Return true or false."""
        return bool(self._take(key, bool, "true or false"))

    def text(self, key: str) -> str:
        """Return a string."""
        return str(self._take(key, str, "text"))

    def texts(self, key: str) -> tuple[str, ...]:
        """Return a list of strings."""
        values = self._take(key, list, "a list")
        if not all(isinstance(value, str) for value in values):
            raise self._wrong(key, "a list of texts")
        return tuple(values)

    def number(self, key: str) -> float:
        """Return a number, which need not be finite."""
        return float(self._numbers(key, [self._take(key, object, "")])[0])

    def count(self, key: str, most: int = 2**53) -> int:
        """Return a whole number from 0 to `most`."""
        return self._whole(key, [self._take(key, float, "a number")], most)[0]

    def counts(self, key: str, most: int = 2**53) -> tuple[int, ...]:
        """Return a list of whole numbers from 0 to `most`."""
        return self._whole(key, self._take(key, list, "a list"), most)

    def array(self, key: str, length: int | None = None) -> FloatArray:
        """Return a list of numbers."""
        values = self._numbers(key, self._take(key, list, "a list"))
        if length not in (None, len(values)):
            raise self._wrong(key, f"{length} numbers, not {len(values)}")
        return values

    def arrays(self, key: str) -> list[FloatArray]:
        """Return a list of lists of numbers."""
        return [self._numbers(key, row) for row in self._take(key, list, "a list")]

    def matrix(self, key: str, rows: int | None = None, columns: int | None = None) -> FloatArray:
        """Return one or more lists of equally many numbers."""
        found = self.arrays(key)
        widths = set(map(len, found))
        if len(widths) != 1 or rows not in (None, len(found)) or columns not in (None, *widths):
            raise self._wrong(key, f"{rows or 'some'} lists of {columns or 'equally many'} numbers")
        return np.array(found)

    def require_all_read(self) -> None:
        """Refuse a key that nothing has read: ignoring it could change what the model means."""
        if self._unread:
            key = self._prefix + min(self._unread)
            raise InputError(f"it has the unknown key {key[:80]!r}")
        for part in self._parts:
            part.require_all_read()

    def _take(self, key: str, kind: type, wanted: str) -> Any:
        if key not in self._values:
            raise InputError(f"{self._prefix}{key} is missing")
        if not isinstance(self._values[key], kind):
            raise self._wrong(key, wanted)
        self._unread.discard(key)
        return self._values[key]

    def _numbers(self, key: str, values: Any) -> FloatArray:
        if not isinstance(values, list):
            raise self._wrong(key, "a list of lists")
        if not all(type(value) is float or value in NOT_FINITE for value in values):
            raise self._wrong(key, "made of numbers")
        return np.fromiter(map(float, values), np.float64, len(values))

    def _whole(self, key: str, values: list[Any], most: int) -> tuple[int, ...]:
        if not all(type(x) is float and x.is_integer() and 0 <= x <= most for x in values):
            raise self._wrong(key, f"whole, and from 0 to {most:,}")
        return tuple(map(int, values))

    def _wrong(self, key: str, wanted: str) -> InputError:
        return InputError(f"{self._prefix}{key} must be {wanted}")
