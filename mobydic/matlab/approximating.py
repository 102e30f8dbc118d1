"""The toolbox's `approximate`: least squares on even samples of each cell."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mobydic.approximation.error_search import measure_errors
from mobydic.approximation.polytopes import Polytope
from mobydic.approximation.sampling import Target, sample_cells
from mobydic.arguments import FloatArray, finite_array, whole_number
from mobydic.control.mpc.matrices import matrix
from mobydic.data.assembly import penalised_system
from mobydic.errors import InputError
from mobydic.matlab.options import fields, is_empty, is_struct, read_box, read_options
from mobydic.penalties.quadratic import edge_sum
from mobydic.simplicial import Basis, PWASFunction
from mobydic.simplicial.model import Approximant
from mobydic.simplicial.partition import checked_axes, checked_domain, checked_grid, spanned

OPTIONS = {"np": None, "P": None, "nsamples": 5, "domain": None}  # the toolbox's defaults


class ApproximateOptions(NamedTuple):
    """The options of `approximate`, checked."""

    axes: Any
    """A count of intervals or the knots, for each input."""
    samples: int
    """The points along each axis of a cell, both ends included."""
    domain: Polytope | None
    """Where to approximate. None is the function's own domain."""

    @classmethod
    def of(cls, opts: Any, dims: int) -> "ApproximateOptions":
        """Check the options for a function of this many inputs."""
        options = read_options(opts, OPTIONS, "opts")
        given = [name for name in ("np", "P") if options[name] is not None]
        if len(given) != 1:
            raise InputError("opts needs np, the counts of intervals, or P, the knots: one of them")
        axes = checked_axes(options[given[0]], dims, given[0])
        domain = read_polytope(options["domain"], dims)
        return cls(axes, whole_number(options["nsamples"], "nsamples", least=2), domain)

    @property
    def box(self) -> FloatArray | None:
        """The box around the domain."""
        return None if self.domain is None else _bounded(self.domain.box)

    @property
    def has_slanted_domain(self) -> bool:
        """Whether a face of the domain involves several inputs, so that it is no box."""
        if self.domain is None:
            return False
        return bool((np.count_nonzero(self.domain.rows, axis=1) > 1).any())


def approximated(
    on_rows: Callable[[FloatArray], FloatArray], box: FloatArray, outputs: int, opts: Any
) -> Approximant:
    """Fit a table to a function of rows of points, which is NaN where it is not defined.

    The weights minimise |G w - f|^2 on an even lattice in each cell, which as in the toolbox leaves
    out the upper faces. Weights that the samples leave open take the least slopes.

    Args:
        on_rows: From N x n points to N x outputs values.
        box: 2 x n, the function's own domain, which the options may replace.
        outputs: The number of its outputs.
        opts: The struct of `approximate`.
    """
    options = ApproximateOptions.of(opts, box.shape[1])
    domain, extent = options.domain, options.box
    if extent is None:
        extent = _bounded(spanned(options.axes, box))
    grid = checked_grid(options.axes, extent, "P")

    def within(points: FloatArray) -> FloatArray:
        values = np.full((len(points), outputs), np.nan)
        inside = np.ones(len(points), bool) if domain is None else domain.contains(points)
        values[inside] = on_rows(points[inside]).reshape(-1, outputs)
        return values

    target = Target(within, name="The function")
    sampled = sample_cells(target, grid, options.samples - 1, upper_faces=False)
    basis = Basis.of(grid)
    problem = penalised_system(basis, sampled.for_regression(), edge_sum(basis, 1), towards="mean")
    table = PWASFunction(basis, problem.solve(np.zeros(outputs)).weights)

    def errors(points: FloatArray) -> FloatArray:
        exact = within(points)
        return np.abs(table(points).reshape(exact.shape) - exact)

    with np.errstate(all="ignore"):  # as for the samples, NaN says "undefined"
        return Approximant.of(table, measure_errors(errors, grid).worst)


def read_polytope(domain: Any, dims: int) -> Polytope | None:
    """Read `xmin` and `xmax`; or `Hd` and `Kd`; or two rows, as D is."""
    if is_empty(domain):
        return None
    if not is_struct(domain):
        return Polytope.of_box(checked_domain(domain, dims, "domain"))
    if "Hd" in fields(domain, "domain"):
        given = read_options(domain, {"Hd": None, "Kd": None}, "domain")
        upper = finite_array(given["Kd"], "Kd").ravel()
        return Polytope(matrix(given["Hd"], len(upper), dims, "Hd"), upper)
    return Polytope.of_box(read_box(domain, dims))


def _bounded(box: FloatArray) -> FloatArray:
    if not np.isfinite(box).all():
        raise InputError("The domain is unbounded or empty. Give opts a domain with xmin and xmax")
    return checked_domain(box, None, "The domain")


def box_rows(box: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return Hd and Kd, for which Hd x <= Kd is a box. An infinite side has no row."""
    polytope = Polytope.of_box(box)
    is_finite = np.isfinite(polytope.upper)
    return polytope.rows[is_finite] + 0.0, polytope.upper[is_finite]  # adding 0 turns -0 into 0
