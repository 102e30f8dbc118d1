"""Adapt a table as samples arrive, by gradient steps."""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import float64, uint32
from numpy.typing import ArrayLike, NDArray

from mobydic.arguments import FloatArray, number, real_array, whole_number
from mobydic.compiling import kernel, reads, writes
from mobydic.data.columns import in_row_order
from mobydic.data.rows import Samples
from mobydic.errors import InputError
from mobydic.penalties.quadratic import unit_free
from mobydic.simplicial import ComposedFunction, ModelParts, PWASFunction
from mobydic.simplicial.function import PLAIN_TABLES_HINT
from mobydic.simplicial.points import as_points, in_order_of, is_pandas
from mobydic.threads import BLOCK_ROWS


class Adapter:
    """Adapts a table as samples arrive, by gradient steps on the squared error.

    `update` takes a step for each sample, and `descend` takes steps on a whole batch. Samples
    outside the domain are an error. The steps know nothing of constraints.

    Args:
        function: A `PWASFunction` or a `Fit`. Its weights are copied.
        rate: The share of a sample's error that one step removes if the sample lies on a vertex.
            It must lie between 0 and 2.
        decay: After t samples the rate has fallen to rate / (1 + decay t). Keep it at 0 to track
            a drift, or raise it to settle on the least-squares table.

    Example:
        >>> import mobydic
        >>> table = mobydic.PWASFunction.from_table([[0, 1, 2]], [0.0, 1.0, 2.0])
        >>> adapter = mobydic.Adapter(table, rate=0.5)
        >>> adapter.update([[1.0], [1.0]], [3.0, 3.0]).tolist()  # each step halves the error
        [2.0, 1.0]
        >>> adapter.function.weights.tolist()
        [0.0, 2.5, 2.0]
    """

    def __init__(self, function: Any, *, rate: float = 0.1, decay: float = 0.0) -> None:
        self._function = getattr(function, "function", function)
        if isinstance(self._function, ComposedFunction):
            raise InputError(f"An Adapter needs a plain table. {PLAIN_TABLES_HINT}")
        if not isinstance(self._function, PWASFunction):
            raise InputError(
                f"function must be a PWASFunction or a Fit, not {type(function).__name__}"
            )
        self._function.basis.require_plain("An Adapter", allow_multilinear=True)
        if not 0 < number(rate, "rate") < 2:
            raise InputError(f"rate must lie between 0 and 2, where steps are stable, not {rate}")
        self._rate, self._decay = number(rate, "rate"), number(decay, "decay", least=0)
        self._weights = self._function.weights.reshape(self._function.basis.size, -1).copy()
        self.samples = 0
        """The number of samples that `update` has taken."""

    @property
    def function(self) -> PWASFunction:
        """The function as it now is. Later steps do not change it."""
        return replace(self._function, weights=self._weights.reshape(self._function.weights.shape))

    def update(self, X: ArrayLike, y: ArrayLike) -> FloatArray:
        """Take one step of the least-mean-squares (LMS) rule for each sample in turn.

        With g the basis functions at the sample, the step is w += rate (y - g'w) g, and a sum of
        terms shares the rate between them. With n inputs it moves n + 1 weights of each term.

        Args:
            X: One point, or a row for each sample.
            y: The target of each, with a column for each output if there are several.

        Returns:
            Each sample's error y - f(x) just before its step, in the shape of y.
        """
        samples, basis = self._checked(X, y, None), self._function.basis
        errors = np.empty((samples.rows, samples.outputs))
        for start in range(0, samples.rows, BLOCK_ROWS):
            points, targets, _ = samples.read(block := slice(start, start + BLOCK_ROWS))
            shares, vertices, _ = basis.locate(points)
            times = self.samples + np.arange(len(points))
            rates = self._rate / len(basis.terms) / (1 + self._decay * times)
            _lms_steps()(shares, vertices, targets, rates, self._weights, errors[block])
            self.samples += len(points)
        return errors.reshape(np.shape(y))[()]

    def descend(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        steps: int = 1,
        lam: float = 0.0,
        order: int = 2,
        weights: ArrayLike | None = None,
    ) -> PWASFunction:
        """Take steps on a whole batch, with the objective of `fit`, and return the function.

        This is the l1-Jacobi iteration on the normal equations A w = b: w += (b - A w) / d, where
        d holds the row sums of |A|. Since diag(d) - A is positive semidefinite, no step can
        overshoot, and none needs a rate. Many steps on one batch reach the solution.

        Args:
            X: A row for each sample.
            y: The target of each, with a column for each output if there are several.
            steps: How many steps to take.
            lam: The weight of the roughness against the mean squared error, as in `fit`.
            order: What counts as roughness: values (0), slopes (1) or curvatures (2).
            weights: A weight for each sample.
        """
        basis, samples = self._function.basis, self._checked(X, y, weights)
        count, order = whole_number(steps, "steps"), whole_number(order, "order", most=2)
        equations = samples.normal_equations(basis, self._weights)
        hessian, gradient = equations.gram, -equations.moment
        if strength := number(lam, "lam", least=0) * equations.total_weight:
            penalty = strength * unit_free(basis, order).matrix
            _, targets, row_weights = samples.read(slice(None))
            prior = np.outer(basis.constant(), np.average(targets, axis=0, weights=row_weights))
            hessian, gradient = hessian + penalty, gradient + penalty @ (self._weights - prior)
        row_sums = abs(hessian).sum(axis=1)[:, None]
        scales = 1 / np.where(row_sums > 0, row_sums, np.inf)  # a weight that nothing sees stays
        moved = np.zeros_like(self._weights)
        for _ in range(count):
            moved -= scales * (gradient + hessian @ moved)
        self._weights += moved
        return self.function

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        return ModelParts(self.function)

    def _checked(self, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None) -> Samples:
        """Check every sample before any weight moves."""
        function = self._function
        points, _ = as_points(X, function.inputs, function.input_names)
        if is_pandas(X) and np.shape(X)[0] == len(points):  # a series may also be a single point
            y, weights = in_row_order(y, "y", X), in_row_order(weights, "weights", X)
        targets = real_array(in_order_of(y, function.output_names, "y"), "y")
        if targets.size != len(points) * function.outputs or (
            targets.ndim == 2 and len(targets) != len(points)
        ):
            raise InputError(
                f"y must have {function.outputs} values for each of the {len(points)} samples, "
                f"not the shape {targets.shape}"
            )
        samples = Samples.of(points, targets.reshape(len(points), function.outputs), weights)
        samples.check(function.basis)
        return samples


@kernel(
    reads(float64, 2),
    reads(uint32, 2),
    reads(float64, 2, "A"),
    reads(float64, 1),
    writes(float64, 2),
    writes(float64, 2),
)
def _lms_steps(
    shares: FloatArray,
    vertices: NDArray[np.uint32],
    targets: FloatArray,
    rates: FloatArray,
    weights: FloatArray,
    errors: FloatArray,
) -> None:
    """Update `weights` in place, sample after sample, and write each error before its step.

    `shares` and `vertices` have the shape (corners, samples): the values and the numbers of the
    basis functions that are not 0 at each sample. `targets` and `errors` are (samples, outputs).
    """
    for row in range(len(targets)):
        for output in range(targets.shape[1]):
            error = targets[row, output]
            for corner in range(len(shares)):
                error -= shares[corner, row] * weights[vertices[corner, row], output]
            for corner in range(len(shares)):
                weights[vertices[corner, row], output] += rates[row] * error * shares[corner, row]
            errors[row, output] = error
