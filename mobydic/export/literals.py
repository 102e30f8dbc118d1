"""Numbers as source text that reads back to the same bits."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mobydic.arguments import IntArray
from mobydic.export.scaling import Word

C_MACROS = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}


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
