"""A condition on a row, such as `coolant > 80 and gear in ('3', '4')`. It is parsed, never run."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mobydic.arguments import BoolArray, FloatArray
from mobydic.errors import InputError

LONGEST = 2000  # characters, which bounds the parser's depth
COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne,
}  # fmt: skip
# What MATLAB, C, SQL and pandas write for the operators of Python.
SPELLINGS = {
    "&&": " and ", "&": " and ", "AND": "and", "||": " or ", "|": " or ", "OR": "or",
    "!": " not ", "~": " not ", "NOT": "not", "IN": "in", "=": "==", "~=": "!=", "<>": "!=",
}  # fmt: skip
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[<>!~=]=|<>|&&|\|\||[&|!~=]|\w+""")


class Name(NamedTuple):
    """A column in a condition."""

    text: str


Operand: TypeAlias = Name | str | float
Test: TypeAlias = Callable[[Mapping[str, FloatArray]], BoolArray]
Coder: TypeAlias = Callable[[str, Operand, bool], float | None]
"""Takes a column's name, what it is compared with, and whether by order. It returns the number
that stands for a constant in that column, or raises if the comparison makes no sense."""


class Condition:
    """Comparisons of columns and constants, joined by `and`, `or` and `not`."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str) or not 0 < len(text.strip()) <= LONGEST:
            raise InputError(f"where (--where) must be a condition of up to {LONGEST} characters")
        self.text = " ".join(text.split())
        self.names: list[str] = []
        """The columns that it reads, as they were typed."""
        self._quoted: dict[str, str] = {}
        try:
            self._tree = ast.parse(_TOKEN.sub(self._in_python, self.text).strip(), mode="eval").body
            self.test(lambda *_: 0.0)  # which checks the form, and lists the names
        except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
            raise InputError(
                f"where (--where) cannot read {self.text!r}. Compare columns with <, <=, >, >=, "
                "==, != or in, and join the comparisons with and, or, not. Put text in quotes, and "
                "a name with spaces in backticks: `oil temp` > 80 and gear in ('3', '4')"
            ) from None

    def test(self, coder: Coder) -> Test:
        """Return a function from the columns, by their `names`, to the rows that are kept."""
        return self._test(self._tree, coder)

    def _in_python(self, token: re.Match[str]) -> str:
        if not token[0].startswith("`"):
            return SPELLINGS.get(token[0], token[0])
        self._quoted[stand_in := f"_quoted_{len(self._quoted)}"] = token[0][1:-1]
        return f" {stand_in} "

    def _test(self, node: ast.expr, coder: Coder) -> Test:
        match node:
            case ast.BoolOp(join, parts):
                tests = [self._test(part, coder) for part in parts]
                return _joined(tests, operator.and_ if isinstance(join, ast.And) else operator.or_)
            case ast.UnaryOp(ast.Not(), part):
                return _negated(self._test(part, coder))
            case ast.Compare(left, [ast.In() | ast.NotIn() as sign], [listed]):
                each = listed.elts if isinstance(listed, ast.Tuple | ast.List) else [listed]
                equals = [self._comparison(left, ast.Eq, right, coder) for right in each]
                test = _joined(equals, operator.or_)
                return test if isinstance(sign, ast.In) else _negated(test)
            case ast.Compare(left, signs, rights):
                chain = zip([left, *rights], map(type, signs), rights, strict=False)
                return _joined([self._comparison(*link, coder) for link in chain], operator.and_)
        return self._comparison(node, ast.NotEq, ast.Constant(0), coder)  # a switch alone

    def _comparison(self, left: ast.expr, sign: type, right: ast.expr, coder: Coder) -> Test:
        sides = self._operand(left), self._operand(right)
        if sign not in COMPARISONS or not any(isinstance(side, Name) for side in sides):
            raise SyntaxError
        by_order, numbers = sign not in (ast.Eq, ast.NotEq), {}
        for side, other in (sides, sides[::-1]):
            if isinstance(side, Name):
                numbers[other] = coder(side.text, other, by_order)
        return lambda columns: COMPARISONS[sign](
            *(columns[side.text] if isinstance(side, Name) else numbers[side] for side in sides)
        )

    def _operand(self, node: ast.expr) -> Operand:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.Constant(int(value) | float(value)):
                return float(value)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, ast.Constant(int(x) | float(x))):
                return float(-x if isinstance(sign, ast.USub) else x)
        if not re.fullmatch(r"[^\W\d][\w.]*", name := ast.unparse(node)):  # such as meas.Voltage
            raise SyntaxError
        if (name := self._quoted.get(name, name)) not in self.names:
            self.names.append(name)
        return Name(name)


def _joined(tests: Sequence[Test], join: Callable[[Any, Any], Any]) -> Test:
    if not tests:
        raise SyntaxError
    return lambda columns: reduce(join, (test(columns) for test in tests))


def _negated(test: Test) -> Test:
    return lambda columns: np.logical_not(test(columns))
