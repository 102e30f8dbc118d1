"""Numbers as source text that reads back to the same bits."""

from math import isfinite
from typing import Any

import numpy as np

from mobydic.arguments import IntArray
from mobydic.export.scaling import Word


def c_number(value: Any) -> str:
    """Write a NumPy float or double with the fewest digits that round-trip, or an integer."""
    if not isinstance(value, (np.floating, float)):
        return str(value)
    if not isfinite(number := float(value)):
        return {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}[str(number)]
    plain = number == 0 or 1e-4 <= abs(number) < 1e7
    digits = np.format_float_positional if plain else np.format_float_scientific
    return digits(value, trim="0") + "f" * isinstance(value, np.float32)


def vhdl_sized(value: int, bits: int) -> str:
    """Write a bit string of any width in decimal. A negative value is in two's complement."""
    return f'{bits}d"{int(value) % (1 << bits)}"'


def vhdl_code(value: int, word: Word) -> str:
    """Write a code of a word's type, as an integer wherever VHDL's integers reach it."""
    kind = "signed" if word.signed else "unsigned"
    if abs(value) < 2**31:
        return f"to_{kind}({value}, {word.bits})"
    return f"{kind}'({vhdl_sized(value, word.bits)})"


def vhdl_packed(codes: IntArray, word: Word) -> str:
    """Write several codes as one bit string, the first on the left."""
    return " & ".join(vhdl_sized(code, word.bits) for code in codes)
