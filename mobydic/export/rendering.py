"""From templates to text."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from mobydic.arguments import IntArray
from mobydic.export.names import quoted
from mobydic.export.scaling import Word

if TYPE_CHECKING:
    from jinja2 import Environment

ROW_WIDTH = 92

C_MACROS = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}


def render(template: str, **facts: Any) -> str:
    """Fill in one of the files under templates/."""
    return _environment().get_template(template).render(facts)


def rows(entries: Iterable[str], length: int | None = None) -> str:
    """Align entries in columns, between commas. Each run of `length` starts a line."""
    listed = list(entries)
    width, length = max(map(len, listed)), length or len(listed)
    listed = [entry.rjust(width) for entry in listed]
    most = max(ROW_WIDTH // (width + 2), 1)
    runs = (listed[at : at + length] for at in range(0, len(listed), length))
    lines = (run[at : at + most] for run in runs for at in range(0, len(run), most))
    return ",\n".join(map(", ".join, lines))


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # keeps `import mobydic` quick

    environment = Environment(
        loader=PackageLoader("mobydic.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["zip"] = zip
    environment.filters.update(
        rows=rows,
        quoted=quoted,
        c=c_number,
        c_each=c_numbers,
        sized=vhdl_sized,
        sized_each=vhdl_each_sized,
        code=vhdl_code,
        packed=vhdl_packed,
    )
    return environment


def c_numbers(values: Iterable[Any]) -> list[str]:
    """Write floats or doubles with the fewest digits that round-trip, or integers."""
    array = values.ravel() if isinstance(values, np.ndarray) else np.array(list(values))
    with np.printoptions(legacy=False):  # a user's legacy mode would drop digits
        texts = array.astype(str).tolist()
    suffix = "f" * (array.dtype == np.float32)
    return [C_MACROS.get(text) or text + suffix for text in texts]


def c_number(value: Any) -> str:
    """Write one such number."""
    return c_numbers([value])[0]


def vhdl_each_sized(values: Iterable[int], bits: int) -> list[str]:
    """Write bit strings in binary, the one base in which VHDL-93 has every width.

    A negative value is in two's complement.
    """
    pattern, modulus = f'"{{:0{bits}b}}"', 1 << bits
    return [pattern.format(int(value) % modulus) for value in values]


def vhdl_sized(value: int, bits: int) -> str:
    """Write one such bit string."""
    return vhdl_each_sized([value], bits)[0]


def vhdl_code(value: int, word: Word) -> str:
    """Write a code of a word's type, as an integer wherever VHDL's integers reach it."""
    kind = "signed" if word.signed else "unsigned"
    if abs(value) < 2**31:
        return f"to_{kind}({value}, {word.bits})"
    return f"{kind}'({vhdl_sized(value, word.bits)})"


def vhdl_packed(codes: IntArray, word: Word) -> str:
    """Write several codes as one bit string, the first on the left."""
    return " & ".join(vhdl_each_sized(codes, word.bits))
