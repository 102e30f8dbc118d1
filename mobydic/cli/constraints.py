"""Constraints from flags. Their text is parsed, and never run."""

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mobydic.arguments import one_of
from mobydic.cli import values
from mobydic.cli.flags import CONSTRAINT_OPTIONS
from mobydic.cli.values import Resolver
from mobydic.constraints import (
    Bounds,
    Concave,
    Constraint,
    Convex,
    Fixed,
    Monotone,
    Periodic,
    Symmetric,
)
from mobydic.errors import InputError, TooLargeError

KINDS = {
    kind.__name__: kind for kind in (Bounds, Monotone, Convex, Concave, Fixed, Periodic, Symmetric)
}
MOST_CHARACTERS = 2000  # far longer text could overflow the stack of Python's parser


def take_constraints(
    given: dict[str, Any], input_named: Resolver, output_named: Resolver
) -> list[Constraint]:
    """Remove the constraints' flags from `given`, and return what they state."""
    texts = {flag: given.pop(flag) for flag in CONSTRAINT_OPTIONS}
    written = [
        _respelled(_parsed_call(text), input_named, output_named) for text in texts["constraint"]
    ]
    return [*_from_flags(texts, input_named), *written]


def _from_flags(texts: Mapping[str, Sequence[str]], named: Resolver) -> Iterator[Constraint]:
    for text in texts["bounds"]:
        yield Bounds(*values.ends(text, "--bounds"))
    for text in texts["monotone"]:
        yield from _monotone(text, named)
    yield from map(Convex, values.names(texts["convex"], named))
    yield from map(Concave, values.names(texts["concave"], named))
    for text in texts["fixed"]:
        place, colon, value = text.rpartition(":")
        if not colon or "=" not in place:
            raise InputError(
                f"--fixed needs such as speed=0:1.5 or speed=0,load=2:1.5, not {text!r}"
            )
        at = values.by_name([place], named, "--fixed")
        yield Fixed(
            {name: _coordinate(x) for name, x in at.items()},
            values.numbers(value, "--fixed"),
        )
    for name, period in _with_optional_values(texts["periodic"], named, "--periodic"):
        yield Periodic(name, between=period and values.ends(period, "--periodic"))
    for parity in ("even", "odd"):
        for name, centre in _with_optional_values(texts[parity], named, f"--{parity}"):
            yield Symmetric(name, parity, about=centre and values.number(centre, f"--{parity}"))


def _with_optional_values(
    texts: Sequence[str], named: Resolver, flag: str
) -> Iterator[tuple[str, str | None]]:
    """Read NAME or NAME=VALUE from each text."""
    for text in texts:
        if "=" in text:
            yield from values.by_name([text], named, flag).items()
        else:
            yield from ((name, None) for name in values.names([text], named))


def _coordinate(text: str) -> float | str:
    """Read a number, or else the label of a level, which the fit checks."""
    try:
        return values.number(text, "--fixed")
    except InputError:
        return text


def _monotone(text: str, named: Resolver) -> Iterator[Constraint]:
    """Read "a,b:decreasing,c". A direction applies to all names since the last direction."""
    *pieces, rest = re.split(r"(?i)[:=] *(increasing|decreasing) *(?:,|$)", text)
    pieces += [rest, "increasing"] if rest or not pieces else []
    for listed, way in zip(pieces[::2], pieces[1::2], strict=True):
        yield from (Monotone(name, way.casefold()) for name in values.names([listed], named))


def _parsed_call(text: str) -> Constraint:
    """Read a call such as Monotone("speed", max_slope=2), whose arguments are plain values."""
    if len(text) > MOST_CHARACTERS:
        raise TooLargeError(f"--constraint may have up to {MOST_CHARACTERS:,} characters")
    try:
        match ast.parse(text.strip().removeprefix("mobydic."), mode="eval").body:
            case ast.Call(ast.Name(name), arguments, keywords):
                kind = KINDS[one_of(name, KINDS, "constraint")]
                options = _distinct([(str(each.arg), _value(each.value)) for each in keywords])
                if not isinstance(options.get("label", ""), str):
                    raise TypeError("label must be text")
                return kind(*map(_value, arguments), **options)
        raise SyntaxError("it is not a call")
    except InputError:
        raise
    # Deep nesting gives the last two, when the parser runs out of stack.
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"--constraint needs such as \"Monotone('speed', max_slope=2)\", not {text!r}: {error}"
        ) from error


def _value(node: ast.AST | None) -> Any:
    """Read a literal, as `ast.literal_eval` does, but also `inf` and names without quotes."""
    match node:
        case ast.Name("inf") | ast.Attribute(ast.Name("np" | "math"), "inf"):
            return math.inf
        case ast.Constant(value) | ast.Name(value):  # a bare word is a column's name
            return value
        case ast.UnaryOp(ast.USub(), size):
            return -_value(size)
        case ast.UnaryOp(ast.UAdd(), size):
            return +_value(size)
        case ast.List(entries) | ast.Tuple(entries):
            return list(map(_value, entries))
        case ast.Dict(keys, entries):
            return _distinct(list(zip(map(_value, keys), map(_value, entries), strict=True)))
    raise SyntaxError("its arguments must be plain values")


def _distinct(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise SyntaxError("it names something twice")
    return found


def _respelled(constraint: Constraint, input_named: Resolver, output_named: Resolver) -> Constraint:
    """Spell the constraint's columns as the data do."""
    if isinstance(constraint.output, str):
        constraint = replace(constraint, output=output_named(constraint.output))
    if isinstance(getattr(constraint, "at", None), tuple):
        return constraint
    return constraint.indexed(lambda name: input_named(name) if isinstance(name, str) else name, 0)
