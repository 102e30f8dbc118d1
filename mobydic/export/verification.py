"""Check exported code: choose test inputs, and build and run the code with gcc or GHDL."""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import FloatArray, IntArray
from mobydic.errors import InputError, MobydicError
from mobydic.export.fixed_point import FixedPoint
from mobydic.export.floating_point import FloatingPoint
from mobydic.export.layout import TableLayout
from mobydic.progress import working
from mobydic.writing import write_files

STRICT_C = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Werror")
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")

SHIPPED = 64  # about this many test vectors are written into an export's own test


class VerificationError(MobydicError, RuntimeError):
    """Exported code could not be built and run, or it differs from its model.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> report = mobydic.export_c(f, "code")
        >>> _ = report.files[1].write_text("no longer C")
        >>> report.verify()
        Traceback (most recent call last):
        mobydic.export.verification.VerificationError: ...gcc...
    """


class Verification(NamedTuple):
    """What a report's `verify` returns when the code has passed.

    Example:
        >>> from mobydic.export import Verification
        >>> print(Verification(points=20_000, error=[3e-7]))
        Passed on 20,000 points; largest error 3e-07
    """

    points: int
    """The number of points, or of a sensor's steps, that ran."""
    error: FloatArray
    """Each output's largest distance from Python inside the domain, in its own units."""

    def __str__(self) -> str:
        errors = ", ".join(f"{error:.3g}" for error in self.error)
        return f"Passed on {self.points:,} points; largest error {errors}"


def run_c(main: str, sources: Sequence[Path], inputs: Mapping[str, bytes], sanitize: bool) -> bytes:
    """Build a program around sources of one folder, and return the file "outputs" that it writes.

    It finds each of `inputs` in a file of that name.
    """
    flags = (*STRICT_C, "-O2", *(SANITIZERS if sanitize else ()), "-iquote", sources[0].parent)
    with TemporaryDirectory() as scratch:
        write_files(scratch, {"run.c": main, **inputs})
        _run("gcc", *flags, "run.c", *sources, "-o", "run.exe", folder=scratch)
        _run(Path(scratch, "run.exe"), folder=scratch)
        return Path(scratch, "outputs").read_bytes()


def build_library(sources: Sequence[Path], library: Path, *flags: str | Path) -> Path:
    """Compile sources into a shared library, and return its path."""
    options = ("-std=c99", "-O2", "-shared", "-fPIC", *flags)
    _run("gcc", *options, *sources, "-lm", "-o", library, folder=str(library.parent))
    return library


def run_bench(entity: str, bench: str, sources: Sequence[Path]) -> None:
    """Simulate the self-checking bench of an entity. A source comes after those that it uses."""
    with TemporaryDirectory() as scratch:
        # Copies, since GHDL trips on quotes in a path.
        texts = {f"source_{k}.vhd": path.read_bytes() for k, path in enumerate(sources)}
        write_files(scratch, {**texts, "bench.vhd": bench})
        _run("ghdl", "-a", "--std=93", *texts, "bench.vhd", folder=scratch)
        _run("ghdl", "--elab-run", "--std=93", f"{entity}_tb", folder=scratch)


@working("Running the exported code")
def _run(*command: str | Path, folder: str) -> None:
    program = str(command[0])
    if shutil.which(program) is None:
        raise VerificationError(f"This check needs {program}, which is not on the PATH")
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if done.returncode:
        said = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise VerificationError(f"{Path(program).name} failed: {said[-4000:]}")


def measure_codes(model: FixedPoint, codes: IntArray, results: IntArray) -> Verification:
    """Compare output codes with the Python function at the same input codes."""
    function = model.layout.function
    points = np.clip(model.x.decode(codes), *function.domain)
    errors = model.y.decode(results) - model.layout.of_codes(points).reshape(results.shape)
    return Verification(len(codes), np.abs(errors).max(axis=0))


def trial_codes(model: FixedPoint, count: int, X: ArrayLike | None = None) -> IntArray:
    """Return the codes of X, or about `count` rows with some at and past the ends of the range."""
    if X is not None:
        return model.x.encode(_given(model.layout, X))
    random, x = np.random.default_rng(0), model.x
    codes = x.encode(_inside(model.layout, count, random))
    far = 1 << x.word.bits
    edges = [x.lowest, x.highest, x.lowest - 1, x.highest + 1, x.lowest - far, x.highest + far]
    ends = np.clip(edges, *x.word.limits)
    return np.vstack([ends, codes, _mixed(codes[-count // 8 :], ends, random)])


def trial_points(plan: FloatingPoint, count: int, X: ArrayLike | None = None) -> NDArray[Any]:
    """Return X, or about `count` rows with some outside the domain, huge, infinite or NaN."""
    if X is not None:
        with np.errstate(over="ignore"):
            return _given(plan.layout, X).astype(plan.real)
    random, layout = np.random.default_rng(0), plan.layout
    points, (low, high) = _inside(layout, count, random), _box(layout)
    narrowest = high - low
    for axis in layout.axes:
        narrowest[axis.column] = min(narrowest[axis.column], np.diff(axis.knots).min())
    extremes: list[Any] = [np.nan]
    if layout.function.outside != "extend":  # far out, its error grows without bound
        extremes += [np.inf, -np.inf, np.finfo(plan.real).max, np.finfo(plan.real).min]
    ends = np.array(np.broadcast_arrays(low, high, low - narrowest, high + narrowest, *extremes))
    for k in layout.factors:  # it is not clamped, so a huge one would overflow
        ends[:, k] = ends[:, k].clip(2 * low[k] - high[k], 2 * high[k] - low[k])
    return np.vstack([ends, points, _mixed(points[-count // 8 :], ends, random)]).astype(plan.real)


def expected_values(plan: FloatingPoint, points: NDArray[Any]) -> tuple[FloatArray, FloatArray]:
    """Return the Python function's values, and how far the C may be from them: points x outputs."""
    layout, function = plan.layout, plan.layout.of_codes
    points = points.astype(np.float64)
    strict = function.outside in ("nan", "raise")
    values = (replace(function, outside="clamp") if strict else function)(points)
    values = values.reshape(len(points), function.outputs)
    if strict:
        is_beyond = (points < plan.bounds[0]) | (points > plan.bounds[1])
        values[is_beyond[:, layout.columns].any(axis=1)] = np.nan
    growth = np.ones(len(points))
    for axis in layout.axes:
        x, knots = points[:, axis.column], axis.knots
        if function.outside == "extend":  # each cell outward adds a difference of two values
            with np.errstate(over="ignore"):
                below, above = (knots[[0, -1], None] - x) / np.diff(knots)[[0, -1], None]
                cells = np.fmax(np.fmax(below, -above), 0)
                growth += 4 * cells * (growth if layout.has_blends else 1)
    for k in layout.factors:
        growth *= np.fmax(np.abs(points[:, k]) / np.abs(function.domain[:, k]).max(), 1)
    for k, levels in layout.levels.items():
        values[~np.isin(points[:, k], levels.codes)] = np.nan
    return values, np.outer(growth, plan.worst_error)


def _given(layout: TableLayout, X: ArrayLike) -> NDArray[Any]:
    points, _ = layout.function.as_points(X)
    if not len(points):
        raise InputError("X must hold at least one point")
    return points


def _box(layout: TableLayout) -> FloatArray:
    """Return the domain, with 0 to 1 for an input that is not read."""
    domain = layout.function.domain
    return np.where(np.isfinite(domain), domain, [[0.0], [1.0]])


def _inside(layout: TableLayout, count: int, random: np.random.Generator) -> FloatArray:
    """Return about `count` points in the domain.

    A quarter are vertices. An eighth lie on the domain's diagonal, where the fractions of even
    cells tie. The rest lie anywhere.
    """
    low, high = _box(layout)
    units = random.random((count * 3 // 4, len(low)))
    units[: count // 8] = units[: count // 8, :1]
    groups = []
    for table in layout.tables:
        share = 1 + count // 4 * table.weights.size // layout.size
        vertices = random.permutation(len(table.weights))[:share]
        points = low + (high - low) * random.random((len(vertices), len(low)))
        for number, knot in zip(
            table.axes, np.unravel_index(vertices, table.shape, "F"), strict=True
        ):
            points[:, layout.axes[number].column] = layout.axes[number].knots[knot]
        groups.append(points)
    points = np.vstack([*groups, low + (high - low) * units])
    for k, levels in layout.levels.items():
        strays = ~np.isin(points[:, k], levels.codes)
        points[strays, k] = random.choice(levels.codes, strays.sum())
    return points


def _mixed(points: NDArray[Any], ends: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    """Return the points with about one entry of each replaced from the same column of `ends`."""
    picks = np.take_along_axis(ends, random.integers(len(ends), size=points.shape), axis=0)
    return np.where(random.random(points.shape) * points.shape[1] < 1, picks, points)
