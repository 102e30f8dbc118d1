"""Strict JSON, laid out for people to read, and a checksum of its values."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import numpy as np

from mobydic.errors import InputError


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
    values = dict(pairs)
    if len(values) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InputError(f"it has the key {key[:80]!r} twice")
    return values


def _refuse(word: str) -> NoReturn:
    raise InputError(f"it holds {word}, which is not JSON")
