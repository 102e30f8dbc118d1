"""What `fit` returns: the function, its figures and their summary."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mobydic.aligning import aligned
from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints import Constraint
from mobydic.errors import InputError
from mobydic.progress import working
from mobydic.regression.change_penalty import SUPPORTED
from mobydic.regression.changes import Changes
from mobydic.regression.problem import FitSolution, support_of
from mobydic.regression.resolution import thinned
from mobydic.regression.uncertainty import Uncertainty
from mobydic.selection.criteria import gcv
from mobydic.selection.paths import cheapest_path
from mobydic.selection.search import Curve, search
from mobydic.simplicial import ModelParts, PWASFunction
from mobydic.simplicial.lazy import lazily
from mobydic.simplicial.points import is_dask
from mobydic.solvers import NormalEquations
from mobydic.structure.structure import Structure

MOST_TERMS = 15  # that the summary lists one by one


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted function, and how it came about. Print it for a summary.

    A figure is a number if y was a vector, and otherwise an array with an entry an output.

    Example:
        >>> import numpy as np
        >>> import mobydic
        >>> rng = np.random.default_rng(0)
        >>> x = rng.random(500)
        >>> result = mobydic.fit(x, np.sin(3 * x) + 0.1 * rng.normal(size=500), grid=10)
        >>> result.rows, result.terms, round(result.cv_rmse, 1)
        (500, [(0,)], 0.1)
        >>> bool(abs(result.function(0.5) - np.sin(1.5)) < 3 * result.standard_errors(0.5))
        True
    """

    function: PWASFunction
    """The fitted function: call it, save it or export it.

    On learned combinations of the inputs it is a `ComposedFunction`.
    """
    structure: Structure
    """The terms, knots and smoothness. Pass it to `fit` as `grid` to fit again with no search."""
    lam: Any
    """The weight of the roughness against the mean squared residual: as given, or as chosen."""
    constraints: tuple[Constraint, ...]
    """The constraints that were stated, whether `active` or not."""
    loss: str
    """What a residual cost: "squared", "huber" or "absolute"."""
    l1_ratio: float
    """The share of the roughness that was charged by absolute values."""
    _solution: FitSolution
    _uncertainty: Uncertainty
    _test_squares: FloatArray | None
    _training_squares: FloatArray | None
    """The mean squared residual under the user's weights, where the fit used others."""
    base: PWASFunction | None = field(default=None, kw_only=True)
    """The table that the fit started from, if any."""
    remarks: tuple[str, ...] = field(default=(), kw_only=True)
    """Sentences on each row or column that was left out, and on what a file's reader assumed."""
    skipped_rows: int = field(default=0, kw_only=True)
    """How many rows of a file were left out because a cell in a column in use is empty."""
    skipped_test_rows: int = field(default=0, kw_only=True)
    """How many rows of a file of test rows were left out for an empty cell."""

    @property
    def terms(self) -> list[Any]:
        """The input columns of each summed function, or a `Times` if an input multiplies it."""
        return self._table.basis.stated_terms

    @property
    def rows(self) -> int:
        """The number of training rows of non-zero weight."""
        return self._equations.rows

    @property
    def independent_rows(self) -> Any:
        """How many independent rows those are worth, given the errors that they share."""
        return self._figure(self._uncertainty.independent)

    @property
    def shared_errors(self) -> str:
        """One line on which rows share their errors: copies, repeats, a log or stated groups."""
        return self._uncertainty.finding

    @property
    def left_out(self) -> tuple[int, ...]:
        """The input columns that were left out because they are constant."""
        return self.structure.left_out

    @property
    @working("Estimating the noise")
    def noise(self) -> Any:
        """The errors' standard deviation in a row of weight 1, as given or else as estimated."""
        return self._figure(np.sqrt(self._uncertainty.noise()))

    @property
    def outliers(self) -> BoolArray | None:
        """Under a robust loss, which entries of y are gross outliers. Otherwise None."""
        marks = self._solution.outliers
        return marks if marks is None or self._table.weights.ndim == 2 else marks[:, 0]

    @property
    def solver(self) -> str:
        """The method that found the weights: a QP back end only if a constraint was active."""
        return self._solution.solver

    @property
    def active(self) -> tuple[Constraint, ...]:
        """The constraints that changed the fit. The others held anyway."""
        return self._solution.active

    @property
    @working("Counting degrees of freedom")
    def dof(self) -> Any:
        """The effective number of parameters: the trace of the hat matrix.

        It is one number if `lam` is, unless constraints have made the outputs differ.
        """
        dof = self._solution.dof()
        may_differ = np.ndim(self.lam) or (self._solution.has_active_set and len(dof) > 1)
        return dof if may_differ else float(dof[0])

    @property
    def dof_is_estimated(self) -> bool:
        """Whether the problem was so large that `dof` comes from seeded random probes."""
        return self._solution.dof_is_estimated

    @property
    def rmse(self) -> Any:
        """The weighted root-mean-square error on the training rows."""
        if self._training_squares is not None:
            return self._figure(np.sqrt(self._training_squares))
        return self._figure(np.sqrt(self._solution.rss / self._equations.total_weight))

    @property
    def test_rmse(self) -> Any:
        """The root-mean-square error on the test rows, or None without them."""
        return None if self._test_squares is None else self._figure(np.sqrt(self._test_squares))

    @property
    @working("Cross-validating")
    def cv_rmse(self) -> Any:
        """The error to expect on a new point, batch or recording, by cross-validation.

        Rows that share their errors are held out together, and others one at a time. The structure
        and lam stay as they are, and the figure is raised for what the search took from the rows.
        If "kfold" chose lam, this comes from its folds. Otherwise a stream gets GCV's estimate.
        """
        return self._figure(np.sqrt(self._uncertainty.cross_validated))

    @cached_property
    def curve(self) -> Curve:
        """The trials of the search for lam. If it kept none, a scan of GCV made on request."""
        solution = self._solution
        if solution.has_l1 and solution.curve is None:
            raise InputError(
                "With l1_ratio, there is a curve only if lam was chosen for one output"
            )
        curve = self._uncertainty.curve or search(
            cheapest_path(solution.system), gcv(self._equations)
        )
        return replace(curve, lam=curve.lam / self._equations.total_weight)

    @cached_property
    def shares(self) -> FloatArray:
        """Each term's share of the function's variance over the training rows: a row a term.

        It is the term's covariance with the whole, so the shares add up to 1. A term that
        offsets another can have a negative one.
        """
        basis, weights = self.structure.basis, self._solution.weights
        means = [
            np.average(weights[span], axis=0, weights=self.support[span]) * (factor is None)
            for span, factor in zip(basis.slices, basis.factors, strict=True)
        ]
        centred = weights - np.repeat(means, [term.grid.size for term in basis.terms], axis=0)
        products = centred * (self._equations.gram @ centred)
        covariances = np.array([products[span].sum(axis=0) for span in basis.slices])
        if basis.has_factors:  # no shift of its table centres a product, so take its mean off here
            weighted = (self._equations.gram @ basis.constant())[:, None] * centred
            sums = np.array([weighted[span].sum(axis=0) for span in basis.slices])
            covariances -= sums * sums.sum(axis=0) / self._equations.total_weight
        total = covariances.sum(axis=0)
        shares = np.divide(
            covariances, total, np.full_like(covariances, 1 / len(means)), where=total > 0
        )
        return np.asarray(shares.reshape(len(means), *self._table.weights.shape[1:]))

    @cached_property
    def support(self) -> FloatArray:
        """How many rows' worth of data each vertex has. Each row spreads 1 over each term.

        Where an input multiplies the term, rows count in proportion to its square.
        """
        return support_of(self.structure.basis, self._equations)

    @property
    def supported(self) -> BoolArray:
        """Which vertices any data touch. The penalty alone decides the others."""
        return self.support > SUPPORTED

    @cached_property
    def changes(self) -> Changes:
        """The entries that differ from those of `base`, each with its data. Print it for a list."""
        if self.base is None:
            raise InputError("Only a fit with base has changes. Use mobydic.Changes(old, new)")
        return Changes(self.base, self.function, self.support * self.supported)

    @working("Finding the coverage")
    def coverage(self, X: ArrayLike) -> FloatArray:
        """Return how much of each point's value comes from supported vertices, from 0 to 1.

        In a sum, the term with the least decides. It is also 0 in a wide gap between the rows along
        any input, however coarse the grid, and outside the domain. An automatic table with more
        vertices than rows is judged on fewer of its knots.
        """
        if is_dask(X):
            return lazily(self.coverage, X, self._table.basis, self.function.input_names)
        points, shape = self.function.as_points(X)
        shares = np.min([marks(points) for marks in self._marks_of_support], axis=0)
        if (gaps := self._uncertainty.gaps) is not None:
            shares = np.minimum(shares, gaps.coverage(points))
        return np.asarray(np.nan_to_num(shares).round(12).reshape(shape))

    @cached_property
    def _marks_of_support(self) -> list[PWASFunction]:
        """For each term, a table that is 1 at the vertices with data and 0 at the others."""
        basis, is_automatic = self._table.basis, self.structure.smoothness is not None
        marks = []
        whole = PWASFunction(basis.changed(factors=None), self.support, outside="nan")
        for k, support in enumerate(whole.terms):
            if is_automatic and support.size > self.rows:
                support = thinned(support, self.rows, basis.categorical_axes(k))
            marks.append(replace(support, weights=np.where(support.weights > SUPPORTED, 1.0, 0.0)))
        return marks

    @working("Finding standard errors")
    def standard_errors(self, X: ArrayLike) -> FloatArray:
        """Return the standard error of each value of `function(X)`.

        The value plus or minus 1.96 of them is a 95% band for the true function, not for new
        noisy rows. It includes the bias of smoothing, the error of too coarse a grid, and errors
        that rows share. It takes no credit for constraints. Outside the domain it is NaN.
        """
        function = self._table
        if self.base is not None:
            raise InputError(
                "A fit with base has no standard errors, since the base's own are unknown. Its "
                "changes tell how many rows stand behind each entry"
            )
        if is_dask(X):
            return lazily(self.standard_errors, X, function.basis, function.input_names)
        points, shape = function.as_points(X)
        rows = self.structure.basis.matrix(points, outside="nan")
        known = ~np.isnan(rows.sum(axis=1))
        errors = np.full((len(points), function.outputs), np.nan)
        errors[known] = self._uncertainty.standard_errors(points[known], rows[known])
        return errors.reshape(shape + function.weights.shape[1:])[()]

    @working("Summarising")
    def summary(self) -> str:
        """Return a few lines on the terms, size, lam, dof and errors."""
        return summary_of(self)

    @property
    def _table(self) -> PWASFunction:
        """The table that was fitted. A subclass may wrap it in a `function` of its own."""
        return self.function

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self.function, source=self)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Fit of {self.rows} rows: terms {self.terms}, weights {self.function.size}>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.summary())

    @property
    def _equations(self) -> NormalEquations:
        return self._solution.system.equations

    def _figure(self, values: Any) -> Any:
        return values if self._table.weights.ndim == 2 else float(values[0])


def summary_of(fit: Fit, notes: Sequence[str] = ()) -> str:
    """Return the figures, then a table of the terms with the largest share first, then `notes`."""
    function = fit.function
    names = function.input_labels
    unused = [i for i in np.flatnonzero(np.isinf(function.domain[0])) if i not in fit.left_out]
    active = list(map(str, fit.active))
    facts = {
        "rows skipped": _skipped(fit.skipped_rows),
        "test rows skipped": _skipped(fit.skipped_test_rows),
        "shared errors": fit.shared_errors,
        "interpolation": "multilinear" if function.interpolation == "multilinear" else "",
        **{f"levels of {names[k]}": str(own) for k, own in sorted(function.input_levels.items())},
        "lambda": _figures(fit.lam),
        "degrees of freedom": _figures(fit.dof) + (" (estimated)" if fit.dof_is_estimated else ""),
        "training RMSE": _figures(fit.rmse),
        "cross-validated RMSE": _figures(fit.cv_rmse),
        "test RMSE": "" if fit.test_rmse is None else _figures(fit.test_rmse),
        "outliers": "" if fit.outliers is None else _figures(fit.outliers.sum(axis=0), ","),
        "vertices with data": f"{fit.supported.mean():.0%}",
        "from the base": "" if fit.base is None else fit.changes.headline,
        "constant, left out": ", ".join(names[i] for i in fit.left_out),
        "not used": ", ".join(names[i] for i in unused),
        "active constraints": ", ".join(active),
        "inactive constraints": ", ".join(
            dict.fromkeys(str(each) for each in fit.constraints if str(each) not in active)
        ),
        "solver": fit.solver,
    }
    terms = len(fit.terms)
    title = (
        f"PWAS fit of {', '.join(function.output_labels)} to {fit.rows:,} rows: "
        f"{function.size:,} weights in {terms} {'term' if terms == 1 else 'terms'}"
    )
    lines = aligned((name, value) for name, value in facts.items() if value)
    remarks = ["", *fit.remarks] if fit.remarks else []
    return "\n".join([title, *lines, "", *aligned(_term_rows(fit)), *notes, *remarks])


def _term_rows(fit: Fit) -> Iterator[tuple[str, ...]]:
    function = fit._table
    shares = fit.shares.reshape(len(fit.terms), -1)
    ranked = np.argsort(-shares.mean(axis=1), kind="stable")
    yield "term", "intervals", "weights", "share"
    for i in ranked[:MOST_TERMS]:
        grid = function.basis.terms[i].grid
        yield (
            function.basis.term_title(i, function.input_labels),
            function.basis.term_shape(i),
            f"{grid.size * function.outputs:,}",
            _figures(shares[i], "z.1%"),
        )
    if len(rest := ranked[MOST_TERMS:]):
        size = sum(function.terms[i].size for i in rest)
        yield f"{len(rest)} more", "", f"{size:,}", _figures(shares[rest].sum(axis=0), "z.1%")


def _skipped(rows: int) -> str:
    return f"{rows:,}, for empty cells" if rows else ""


def _figures(values: Any, layout: str = ".4g") -> str:
    return ", ".join(format(value, layout) for value in np.ravel(values))
