"""Fill in the templates, and write numbers as source text that reads back to the same bits."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from mobydic.arguments import IntArray
from mobydic.export.names import quoted
from mobydic.export.scaling import Word

if TYPE_CHECKING:
    from jinja2 import Environment

ROW_WIDTH = 92  # leaves room for the indentation in a line of 100 characters
C_MACROS = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}


def render(template: str, **facts: Any) -> str:
    """Fill in one of the files under templates/."""
    return _environment().get_template(template).render(facts)


def rows(entries: Iterable[str], length: int | None = None) -> str:
    """Lay out entries in aligned columns, with commas. Every `length` entries start a new line."""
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
    suffix = "f" if array.dtype == np.float32 else ""
    return [C_MACROS.get(text) or text + suffix for text in texts]


def c_number(value: Any) -> str:
    """Write one number as `c_numbers` does."""
    return c_numbers([value])[0]


def vhdl_each_sized(values: Iterable[int], bits: int) -> list[str]:
    """Write integers as bit strings of this width, negative ones in two's complement.

    They are binary, because VHDL-93 has hexadecimal strings only for multiples of four bits.
    """
    pattern, modulus = f'"{{:0{bits}b}}"', 1 << bits
    return [pattern.format(int(value) % modulus) for value in values]


def vhdl_sized(value: int, bits: int) -> str:
    """Write one integer as `vhdl_each_sized` does."""
    return vhdl_each_sized([value], bits)[0]


def vhdl_code(value: int, word: Word) -> str:
    """Write a value of a word's type, in decimal if it fits VHDL's 32-bit integers."""
    kind = "signed" if word.signed else "unsigned"
    if abs(value) < 2**31:
        return f"to_{kind}({value}, {word.bits})"
    return f"{kind}'({vhdl_sized(value, word.bits)})"


def vhdl_packed(codes: IntArray, word: Word) -> str:
    """Write several codes as one bit string, the first on the left."""
    return " & ".join(vhdl_each_sized(codes, word.bits))
