"""The commands and their flags. Each one's work is in a module that loads when it runs.

That module's `run` gets the flags by name, as `given`. Functions called `take_...` remove the flags
that they deal with, and what remains goes to the Python function of the same name as the command.
"""

import gc
from importlib import import_module
from types import ModuleType
from typing import Any

import click
from click import Choice, argument, option

from mobydic.cli import flags
from mobydic.cli.console import say
from mobydic.cli.flags import FILE, many

FORMATS = ("c", "vhdl", "matlab", "fmu", "mat", "csv", "tsv", "xlsx", "dcm", "json")
PICTURES = ("function", "curve", "contour", "surface", "slices", "terms", "partition", "residuals")


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="mobydic")
def mobydic() -> None:
    """Fit lookup tables to data files, check them, and export them as code.

    \b
      mobydic fit data.csv --target NAME -o model.json
      mobydic predict model.json data.csv
      mobydic export model.json -o code --verify
    """


mobydic.command_class = flags.Command


@mobydic.command()
@argument("data", type=flags.FilesType(), nargs=-1, required=True)
@many("-t", "--target", metavar="NAMES", help="The column to fit, or several.  [required]")
@many(
    "--inputs",
    metavar="NAMES",
    help="The input columns. By default the other columns of numbers, less clocks, "
    "counters and mostly empty ones. One of text that is named here is categorical.",
)
@flags.output("The model's file: .json, or for its table alone .dcm, .mat, .m, .csv or .xlsx.")
@many(
    "--grid", metavar="GRID", help="Intervals: 8, or 8,4, or NAME=8. Knots: NAME=0,1,5 or 0:4:264."
)
@many(
    "--terms",
    metavar="NAMES",
    help="The inputs of one summed function. Repeat it for each. "
    "I*a,b is a table of a and b, times I.",
)
@option(
    "--interpolation",
    type=Choice(["simplicial", "multilinear"]),
    help="How a table is read between its knots.",
)
@many("--domain", metavar="NAME=LOW:HIGH", help="An input's range. By default, the data's.")
@option(
    "--base",
    type=FILE,
    help="A model, a DCM file or a sheet to start from. It changes where the data say so.",
)
@option("--name", metavar="NAME", help="Which table of --base, and which entry of a DCM --output.")
@option("--max-change", metavar="SIZE", help="With --base: the most by which an entry may move.")
@option("--step", metavar="SIZE", help="With --base: round the changes to this step.")
@flags.changes
@option("--order", type=int, metavar="0|1|2", help="Penalise the level, slope or curvature.")
@option("--lam", "--lambda", metavar="LAM", help="The smoothing: a number, or a rule such as gcv.")
@option(
    "--combinations/--no-combinations",
    default=None,
    help="Fit on learned combinations of inputs, or never. By default, where that clearly pays.",
)
@flags.max_weights
@option(
    "--max-bytes", type=int, metavar="N", help="A cap on the bytes of its weights and knots in C."
)
@option("--dtype", metavar="TYPE", help="With --max-bytes: the type of that C. By default, float.")
@option(
    "--test", type=flags.FilesType(), help="Held-out rows, for the test RMSE and for --lam test."
)
@option("--noise", metavar="SIGMA", help="The errors' standard deviation.")
@option("--folds", type=int, metavar="N", help="The number of folds for --lam kfold.")
@option("--weights", metavar="NAME", help="The column that holds each row's weight.")
@option(
    "--groups", metavar="NAME", help="The column whose equal labels mark rows that share errors."
)
@option("--loss", type=Choice(["squared", "huber", "absolute"]), help="What a residual costs.")
@option("--l1-ratio", type=float, metavar="SHARE", help="Up to 1, for flat patches or few kinks.")
@flags.constraints
@option("--solver", metavar="NAME", help="The QP back end for constraints.")
@option(
    "--outside",
    type=Choice(["clamp", "extend", "nan", "raise"]),
    help="The rule for points past the domain.",
)
@flags.report
@flags.as_json
@flags.logs
def fit(**given: Any) -> None:
    """Fit a table to CSV, Excel, Parquet, MAT, MDF or TDMS files.

    DATA is one or more files or patterns. Channels of different rates are aligned on time.
    Whatever is not given is chosen from the data. NAMES is a name, or several between commas.
    """
    _loaded("fitting").run(**given)


@mobydic.command()
@argument("model", type=FILE)
@argument("data", type=FILE)
@many("--inputs", metavar="NAMES", help="The columns to read, if not those the model names.")
@option("--z0", metavar="VALUES", help="A sensor's first estimates.")
@flags.output("Write the CSV to this file instead.")
@flags.name
@flags.logs
def predict(**given: Any) -> None:
    """Print the rows of DATA as CSV, with the prediction last."""
    _loaded("predicting").run(**given)


@mobydic.command()
@argument("model", type=FILE)
@many("--input", metavar="NAMES", help="The inputs to solve for, one an output. By default, all.")
@flags.output("The inverse's file: .json, or for its table alone .mat, .m, .csv or .xlsx.")
@many("--grid", metavar="GRID", help="The inverse's intervals: 8, or 8,4. Knots: NAME=0,1,5.")
@option("--max-error", metavar="ERROR", help="The round-trip error to meet. By default 1%.")
@flags.max_weights
@many("--domain", metavar="NAME=LOW:HIGH", help="The part of an input's range to invert.")
@option(
    "--interpolation",
    type=Choice(["simplicial", "multilinear"]),
    help="How the inverse is read. By default, as the model is.",
)
@option(
    "--outside",
    type=Choice(["clamp", "extend", "nan", "raise"]),
    help="The rule for points past the inverse's domain.",
)
@flags.as_json
@flags.name
@flags.sheet
def invert(**given: Any) -> None:
    """Tabulate the inverse of a model, and state its round-trip error."""
    _loaded("inverting").run(**given)


@mobydic.command()
@argument("model", type=FILE)
@flags.output("The table's file: .json, which keeps the C type and scalings, or a sheet or .dcm.")
@option("--max-error", metavar="ERROR", help="The error to meet. By default 1% of the range.")
@option("--max-bytes", type=int, metavar="N", help="A cap on the bytes of weights and knots in C.")
@many("--grid", metavar="GRID", help="In place of --max-error: 8, or 8,4. Knots: NAME=0,1,5.")
@many("--domain", metavar="NAME=LOW:HIGH", help="An input's range. By default, the model's.")
@option("--dtype", metavar="TYPE", help="The C type, whose rounding --max-error then includes.")
@flags.scalings
@option(
    "--interpolation",
    type=Choice(["simplicial", "multilinear"]),
    help="How the table is read between its knots.",
)
@flags.as_json
@flags.name
@flags.sheet
def approximate(**given: Any) -> None:
    """Make one small table that is within an error of MODEL."""
    _loaded("approximating").run(**given)


@mobydic.command()
@argument("model", type=FILE)
@flags.as_json
@flags.name
@flags.sheet
def info(**given: Any) -> None:
    """Describe a model, and how it was made."""
    _loaded("describing").run(**given)


@mobydic.command()
@argument("old", type=FILE)
@argument("new", type=FILE)
@flags.name
@option(
    "--new-name", metavar="NAME", help="Which table of NEW, if it has another name than in OLD."
)
@option("--all", "lists_all", is_flag=True, help="List every changed entry, not the 20 largest.")
@flags.changes
@flags.report
@flags.as_json
@flags.sheet
def diff(**given: Any) -> None:
    """List the entries in which two tables differ.

    Each is a model file, a DCM file or a sheet. Of two DCM files, all tables are compared unless
    --name picks one.
    """
    _loaded("comparing").run(**given)


@mobydic.command()
@argument("data", type=FILE)
@flags.as_json
@flags.table
def columns(**given: Any) -> None:
    """List the columns of a data file."""
    _loaded("listing").run(**given)


@mobydic.command()
@argument("model", type=FILE)
@argument("data", type=FILE, required=False)
@flags.output("The picture's file, such as .png, .svg or .pdf. Without it, a window opens.")
@option("--kind", type=Choice([*PICTURES, "validation"]), help="By default, what suits the model.")
@many("--inputs", metavar="NAMES", help="The one or two inputs to draw along.")
@many("--at", metavar="NAME=X", help="Where to hold another input.")
@option("--target", metavar="NAME", help="The output to draw. By default, the first.")
@option("--term", type=int, metavar="N", help="The term whose partition to draw, from 0.")
@flags.name
@flags.logs
def plot(**given: Any) -> None:
    """Draw a model, with the rows of DATA if that is given."""
    _loaded("plotting").run(**given)


@mobydic.command()
@argument("model", type=FILE)
@flags.output("The folder for code, or the file for a table.", required=True)
@option(
    "-f",
    "--format",
    type=Choice(FORMATS, case_sensitive=False),
    help="By default, that of the suffix of --output, or else c.",
)
@option(
    "--name",
    metavar="NAME",
    help="Names the function and its files, or the DCM entry. It also picks among MODEL's tables.",
)
@flags.dcm
@option(
    "--interpolation",
    type=Choice(["simplicial", "multilinear"]),
    help="How MODEL is read, if it is a sheet.",
)
@option("--dtype", metavar="TYPE", help="C: float, double, int16, int32, uint16, uint32 or fixed.")
@option("--tolerance", metavar="ERROR", help="The largest error to accept, in the output's units.")
@option("--bits", type=int, metavar="N", help="VHDL: the width of the inputs.")
@option("--output-bits", type=int, metavar="N", help="VHDL: the width of the outputs.")
@option("--weight-bits", type=int, metavar="N", help="The width of the table's entries.")
@option("--storage", type=Choice(["flash", "ram"]), help="C: constants, or weights to rewrite.")
@option("--section", metavar="NAME", help="With --storage ram: the weights' linker section.")
@option("--architecture", type=Choice(["fast", "small"]), help="VHDL: speed, or one multiplier.")
@option("--signed/--unsigned", default=None, help="VHDL: the type of the inputs.")
@option("--output-signed/--output-unsigned", default=None, help="VHDL: that of the outputs.")
@option("--default-output", metavar="VALUE", help="VHDL: what the outputs show in reset.")
@flags.scalings
@option("--input-codes", metavar="LOW:HIGH", help="The codes to stretch the inputs' ranges over.")
@option("--output-codes", metavar="LOW:HIGH", help="The same for the outputs.")
@option("--input-units", metavar="UNITS", help="A unit for each input, for the comments.")
@option("--output-units", metavar="UNITS", help="The same for the outputs.")
@option("--verify", is_flag=True, help="Run the code with gcc or GHDL, and check its results.")
@option("--test", type=FILE, help="The rows for --verify, in place of made-up ones.")
@flags.as_json
@flags.logs
def export(**given: Any) -> None:
    """Write a model as C, VHDL, MATLAB, an FMU, MAT, CSV, Excel or DCM."""
    _loaded("exporting").run(**given)


@mobydic.command()
@argument("data", type=FILE, nargs=-1, required=True)
@many("-u", "--u", "--inputs", "u", metavar="NAMES", help="The plant's inputs.")
@many("-y", "--y", "y", metavar="NAMES", help="Its measured outputs.")
@many("-z", "--z", "--target", "z", metavar="NAMES", help="The signals to estimate.  [required]")
@flags.output("The sensor's file: .json.")
@option("--rows", metavar="FIRST:LAST", help="The rows to train on, counted from 1.")
@option("--windows", metavar="MU,MY,MZ", help="How many samples of u, y and z are read.")
@many(
    "--structure",
    metavar="NAME",
    help="linear, additive, per-lag, full or mechanical. Or each term, such as 'u[t],z[t-1]'.",
)
@many("--grid", metavar="GRID", help="Intervals: 8, or one count a signal. Knots: NAME=0,1,5.")
@option("--lam", "--lambda", type=float, metavar="LAM", help="The smoothing.")
@many("--domain", metavar="NAME=LOW:HIGH", help="A signal's range.")
@flags.constraints
@option("--current/--no-current", default=None, help="Whether z[t] may read u[t] and y[t].")
@option("--refine/--no-refine", default=None, help="Whether to refine on the free-run error.")
@option("--cold-start/--no-cold-start", default=None, help="Whether to find z with no start value.")
@flags.max_weights
@option("--test", type=FILE, help="A recording for a free run.")
@many("--test-columns", metavar="NAMES", help="The test's u, y and z, if they have other names.")
@option("--test-rows", metavar="FIRST:LAST", help="The rows of the test.")
@option("--given", type=click.IntRange(0), metavar="N", help="True values that start the test.")
@flags.report
@flags.as_json
@flags.table
@flags.missing
def identify(**given: Any) -> None:
    """Fit a virtual sensor to recordings, one a file.

    Whatever is not given is chosen from the data. NAMES is a name, or several between commas.
    """
    _loaded("identifying").run(**given)


@mobydic.command("matlab-path")
def matlab_path() -> None:
    """Print the folder of the drop-in .m files."""
    from mobydic.matlab.dropin import folder

    say(str(folder()))


def _loaded(module: str) -> ModuleType:
    """Import a command's module, with garbage collection paused: loading libraries makes none."""
    gc.disable()
    try:
        return import_module(f"mobydic.cli.{module}")
    finally:
        gc.freeze()
        gc.enable()
