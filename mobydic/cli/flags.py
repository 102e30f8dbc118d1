"""The flags that several commands share."""

import glob
from collections import Counter
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import click
from click import Choice, option

PATH = click.Path(path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
TABLE_OPTIONS = ("separator", "decimal", "header", "sheet", "encoding")
LOG_OPTIONS = ("missing", "where", "align", "time", "max_gap", "text", "dates")
SHEET_OPTIONS = ("separator", "decimal", "sheet", "encoding")
CONSTRAINT_OPTIONS = (
    "bounds",
    "monotone",
    "convex",
    "concave",
    "fixed",
    "periodic",
    "even",
    "odd",
    "constraint",
)


class FilesType(click.Path):
    """A file, or a pattern that the shell did not expand."""

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return Path(value) if glob.has_magic(str(value)) else FILE.convert(value, param, ctx)


class Command(click.Command):
    """A command that refuses a second value for a flag, where click would drop the first."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for flag, count in Counter(given).items():
            is_switch = getattr(flag, "is_flag", False) and not flag.secondary_opts
            if count > 1 and not (flag.multiple or is_switch):
                raise click.UsageError(f"{max(flag.opts, key=len)} may be given only once")
        return super().parse_args(ctx, args)


def together(*decorators: Callable[..., Any]) -> Callable[..., Any]:
    """Join decorators, which then apply as if stacked in this order."""
    return lambda command: reduce(lambda inner, wrap: wrap(inner), reversed(decorators), command)


def many(*names: str, metavar: str, help: str, **settings: Any) -> Callable[..., Any]:
    """Return a flag that may be repeated."""
    return option(*names, multiple=True, metavar=metavar, help=help, **settings)


def output(help: str, *, required: bool = False) -> Callable[..., Any]:
    """Return the flag for where the result goes."""
    return option("-o", "--output", type=PATH, required=required, help=help)


as_json = option("--json", "as_json", is_flag=True, help="Print JSON instead of the summary.")
report = option("--report", type=PATH, help="Write an HTML page with the summary and plots.")
max_weights = option("--max-weights", type=int, metavar="N", help="A cap on the model's size.")

name = option("--name", metavar="NAME", help="Which table of a DCM file or a sheet.")
changes = option("--changes", type=PATH, help="Write the changed entries to a CSV file.")
dcm = together(
    option(
        "--kind", type=Choice(["plain", "fixed", "group"]), help="DCM: the kind of a new entry."
    ),
    option("--template", type=FILE, help="DCM: a file whose entries a new one starts with."),
)

scalings = together(
    option(
        "--input-scaling",
        metavar="STEP:OFFSET",
        help="value = STEP * code + OFFSET, for all inputs or for each. Raw codes are 1:0.",
    ),
    option("--output-scaling", metavar="STEP:OFFSET", help="The same for the outputs."),
)

sheet = together(
    option("--separator", metavar="CHAR", help="What parts the cells, such as ';' or tab."),
    option("--decimal", metavar="CHAR", help="The decimal mark: '.' or ','."),
    option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    option("--encoding", metavar="NAME", help="The text's encoding, such as cp1252."),
)
table = together(
    sheet, option("--header", metavar="ROW", help="The row that holds the names, or none.")
)

missing = many(
    "--missing",
    metavar="[NAME=]CODES",
    help="Numbers or words that stand for an empty cell, such as -999 or rpm=0,65535.",
)

logs = together(
    table,
    missing,
    option(
        "--where", metavar="TEXT", help="Keep the rows that meet it: \"oil > 80 and gear == 'D'\"."
    ),
    many(
        "--align",
        metavar="[NAME=]HOW",
        help="Between a channel's samples: interpolate, hold or none.",
    ),
    option("--time", metavar="NAME", help="The column to align on, if its name does not show it."),
    option("--max-gap", type=float, metavar="TIME", help="The longest gap to align across."),
    many("--text", metavar="NAME", help="A column to read as text, though it holds numbers."),
    option("--dates", type=Choice(["day-first", "month-first"]), help="How to read 01/02/2024."),
)

constraints = together(
    many("--bounds", metavar="LOW:HIGH", help="Limit the output. Either end may be empty."),
    many("--monotone", metavar="NAME[:decreasing]", help="Never fall, or rise, along an input."),
    many("--convex", metavar="NAME", help="Be convex along an input."),
    many("--concave", metavar="NAME", help="Be concave along an input."),
    many("--fixed", metavar="NAME=X[,...]:VALUE", help="Have this value where inputs have these."),
    many("--periodic", metavar="NAME[=START:END]", help="Be equal at both ends of an input."),
    many("--even", metavar="NAME[=CENTRE]", help="Be even along an input, by default about 0."),
    many("--odd", metavar="NAME[=CENTRE]", help="Be odd along an input, by default about 0."),
    many(
        "--constraint",
        metavar="TEXT",
        help="Any of these as in Python: \"Monotone('x', between=(0, 5), output='y')\".",
    ),
)
