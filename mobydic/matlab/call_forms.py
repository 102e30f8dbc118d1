"""The regressions' arguments, in the positional forms of version 1 or the struct of version 2."""

from dataclasses import dataclass
from typing import Any

from mobydic.arguments import number, one_of, positive, real_array, whole_number
from mobydic.errors import InputError
from mobydic.matlab.constraint_structs import read_solver
from mobydic.matlab.options import is_empty, is_struct, read_options, text
from mobydic.selection.select import CRITERIA
from mobydic.simplicial.points import is_pandas
from mobydic.solvers.qp import Backend

DEFAULTS = {
    "order": 0,
    "lambda": None,
    "noise": None,
    "folds": None,
    "repeats": None,
    "nsplits": 1,
    "gamma": 1.1,
    "solver": "quadprog",
    "constraints": None,
    "verbose": 0,
}
KEYWORDS = ("P", "Xt", "Yt", "D", "options", "opts")

# What the arguments after P are, by their number, once a struct of options is taken off the end.
POSITIONS = {0: (), 1: ("D",), 2: ("Xt", "Yt"), 3: ("Xt", "Yt", "D")}


@dataclass(frozen=True)
class Call:
    """Everything after X and Y. An argument that was left out or empty is None."""

    version: int
    P: Any
    Xt: Any
    Yt: Any
    D: Any
    order: int
    lam: float | str | None
    noise: Any
    folds: Any
    repeats: Any
    gamma: float
    verbose: bool
    constraints: Any
    backend: Backend | None

    @property
    def partition_name(self) -> str:
        """What the user called the partition."""
        return "P" if self.version == 1 else "np"


def parse_call(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
    """Sort out `P, [Xt, Yt], [D], [options]` or `opts`, given by position or by keyword."""
    given = _by_position(list(arguments))
    for key, value in keywords.items():
        name = "options" if one_of(key, KEYWORDS, "argument") == "opts" else key
        if name in given:
            raise InputError(f"{key} is given twice")
        if not is_empty(value):
            given[name] = value

    version = 1 if "P" in given else 2
    in_struct = {"np": None, "D": given.get("D")} if version == 2 else {}
    options = read_options(given.get("options"), DEFAULTS | in_struct)
    if version == 2 and options["np"] is None:
        raise InputError("The partition is missing: give P, or options with the field 'np'")
    if "D" in given and options.get("D", given["D"]) is not given["D"]:
        raise InputError("D is given twice")
    if ("Xt" in given) != ("Yt" in given):
        raise InputError("Xt and Yt must be given together")
    # Rows are always read in blocks, so there is no memory left for more splits to save.
    whole_number(options["nsplits"], "nsplits", least=1)
    return Call(
        version,
        options.get("np", given.get("P")),
        given.get("Xt"),
        given.get("Yt"),
        options.get("D", given.get("D")),
        whole_number(options["order"], "order", most=1),
        _lambda(options["lambda"]),
        _noise(options["noise"]),
        _folds(options["folds"]),
        options["repeats"],
        number(options["gamma"], "gamma", least=1),
        bool(whole_number(options["verbose"], "verbose")),
        options["constraints"],
        read_solver(options["solver"]),
    )


def _by_position(arguments: list[Any]) -> dict[str, Any]:
    given = {}
    if arguments and is_struct(arguments[-1]):
        given["options"] = arguments.pop()
    while arguments and is_empty(arguments[-1]):
        arguments.pop()
    if arguments:
        given["P"], *rest = arguments
        if len(rest) not in POSITIONS or any(map(is_struct, arguments)):
            raise InputError("After X and Y come P, [Xt, Yt], [D], [options]; or opts alone")
        given |= zip(POSITIONS[len(rest)], rest, strict=True)
    return {name: value for name, value in given.items() if not is_empty(value)}


def _lambda(value: Any) -> float | str | None:
    if value is None:
        return None
    if isinstance(text(value), str):
        return one_of(text(value), CRITERIA, "rule for lambda")
    return positive(value, "lambda")


def _noise(value: Any) -> Any:
    given = text(value)
    if given is None or isinstance(given, str) or is_pandas(given):  # its index pairs the rows
        return given
    return real_array(given, "noise")


def _folds(value: Any) -> Any:
    """Lists of rows would count from 1 here, so only the forms without indices are taken."""
    if value is None or (is_pandas(value) and value.ndim == 1):
        return value
    return real_array(value, "folds (a count, or a label a row)").ravel()
