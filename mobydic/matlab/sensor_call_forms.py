"""The arguments of a `virtualSensor`'s `identify`, in the forms of both releases."""

from dataclasses import dataclass
from typing import Any

from mobydic.arguments import positive
from mobydic.control.sensors.signals import (
    KINDS,
)
from mobydic.errors import InputError
from mobydic.matlab import call_forms
from mobydic.matlab.options import fields, given_once, is_empty, is_struct, read_options

OPTIONS = call_forms.DEFAULTS | {"np": None, "Ts": None, "domain": None, "lambda": 1e-6}
BOUNDS = [kind + end for kind in KINDS for end in ("min", "max")]
KEYWORDS = ("P", "ut", "yt", "zt", "D")


@dataclass(frozen=True)
class Request:
    """What follows u, y and z in either release's `identify`."""

    P: Any
    test: tuple[Any, Any, Any] | None
    D: Any
    Ts: float | None
    options: dict[str, Any]
    version: int

    @classmethod
    def of(cls, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> "Request":
        """Sort out `opts`, or `P, [ut, yt, zt], [D], [options]`."""
        given = read_options(keywords, dict.fromkeys((*KEYWORDS, "options", "opts")), "identify")
        rest, structs = list(arguments), [given["options"], given["opts"]]
        if rest and is_struct(rest[-1]) and not set(BOUNDS) & set(fields(rest[-1], "options")):
            structs.append(rest.pop())
        elif len(rest) in (3, 6) and is_empty(rest[-1]):
            rest.pop()
        if len(rest) not in (0, 1, 2, 4, 5):
            raise InputError("After u, y and z come P, [ut, yt, zt], [D], [options]; or opts alone")
        for key, value in zip(("P", "D") if len(rest) == 2 else KEYWORDS, rest, strict=False):
            given[key] = given_once([given[key], value], key)
        options = given_once(structs, "opts")
        version = 2 if is_empty(given["P"]) else 1
        known = read_options(options, OPTIONS | ({"lambda": None} if version == 1 else {}), "opts")
        P, D, Ts = known.pop("np"), known.pop("domain"), known.pop("Ts")
        if version == 2 and (P is None or Ts is None):
            raise InputError(f"opts needs the field {'np' if P is None else 'Ts'!r}")
        if (version == 1 and P is not None) or (D is not None and not is_empty(given["D"])):
            raise InputError("The partition or the domain is given twice")
        test = given["ut"], given["yt"], given["zt"]
        return cls(
            given["P"] if P is None else P,
            None if all(map(is_empty, test)) else test,
            given["D"] if D is None else D,
            None if Ts is None else positive(Ts, "Ts"),
            known,
            version,
        )
