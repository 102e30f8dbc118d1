"""Conjugate gradients, preconditioned by a multigrid cycle and deflated of the free part."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.solvers.lanes import WIDE, combine, compare, project
from mobydic.solvers.multigrid import Multigrid, step_cost
from mobydic.threads import for_blocks

BURST_SECONDS = 0.15  # a thread cannot be interrupted, so it returns this often
AT_ONCE = 4  # batches of columns, each with its own workspace
ACCURACY, UTMOST = 1e-11, 1e-15


def conjugate_gradients(
    multigrid: Multigrid,
    rhs: FloatArray,
    tolerances: FloatArray,
    most_steps: int,
    start: FloatArray | None = None,
) -> tuple[FloatArray, int]:
    """Solve for right-hand sides that have no free part. Return the solution and the steps taken.

    A column is done once its relative error is under its tolerance in the energy norm, or is
    negligible in every weight. The residual alone would be blind in holes of the data.
    """
    runs = [_Run(multigrid, columns, rhs, tolerances, start) for columns in _batches(tolerances)]
    burst = 1 + int(BURST_SECONDS / step_cost(multigrid.pencil))
    solution = np.empty_like(rhs)
    while active := [run for run in runs if not run.done][:AT_ONCE]:
        if max(run.steps for run in active) >= most_steps:
            raise multigrid.pencil.failure("conjugate gradients")
        for_blocks(lambda k: active[k.start].advance(burst, most_steps), len(active), 1)
    for run in runs:
        solution[:, run.columns] = run.solution[:, : len(run.columns)]
    return solution, max(run.steps for run in runs)


def _batches(tolerances: FloatArray) -> Iterator[IntArray]:
    """Group the columns that need the same accuracy, and so about as many steps."""
    for tolerance in np.unique(tolerances):
        columns = np.flatnonzero(tolerances == tolerance)
        yield from np.split(columns, range(WIDE, len(columns), WIDE))


class _Run:
    """The iteration for a few columns, which can pause."""

    def __init__(
        self,
        multigrid: Multigrid,
        columns: IntArray,
        rhs: FloatArray,
        tolerances: FloatArray,
        start: FloatArray | None,
    ) -> None:
        self.columns, self.steps, self.done = columns, 0, False
        lanes = np.resize(columns, WIDE if len(columns) > 1 else 1)
        self.solution = np.zeros((len(rhs), len(lanes))) if start is None else start.take(lanes, 1)
        self._iteration = _iterate(multigrid, rhs, lanes, self.solution, tolerances[columns[0]])

    def advance(self, burst: int, most_steps: int) -> None:
        """Take some steps."""
        wanted = min(burst, most_steps - self.steps)
        taken = sum(1 for _ in islice(self._iteration, wanted))
        self.steps, self.done = self.steps + taken, taken < wanted


def _iterate(
    multigrid: Multigrid, all_rhs: FloatArray, lanes: IntArray, x: FloatArray, tolerance: float
) -> Iterator[None]:
    """Improve x in place, pausing after each step."""
    pencil, matrix = multigrid.pencil, multigrid.levels[0].matrix
    workspace, rhs = multigrid.workspace(len(lanes)), all_rhs.take(lanes, 1)
    residual, direction, image = rhs.copy(), np.zeros_like(rhs), np.empty_like(rhs)
    if x.any():
        project(x, pencil.free, pencil.gram_free)
        matrix.times(x, image)
        residual -= image
    # The cycle shows an error only in part if it lacks a coarse grid, or if lam is small.
    shown = min(multigrid.lam / pencil.balance, 1.0) if multigrid.is_complete else 0.0
    negligible = max(ACCURACY * shown, UTMOST)
    ones = energy = np.ones(len(lanes))
    while True:
        # Rounding leaks into the directions that cost nothing, and would make it diverge.
        project(residual, pencil.leak, pencil.penalty.free)
        error = multigrid.cycle(residual, workspace)
        project(error, pencil.free, pencil.gram_free)
        previous, (energy, largest_error, _) = energy, compare(error, residual)
        whole, largest, _ = compare(x, rhs)
        going = (largest_error > negligible * largest) & (energy > tolerance**2 * np.abs(whole))
        if not going.any():
            return
        combine(direction, _ratio(energy, previous, going), error, ones)
        matrix.times(direction, image)
        curvature = compare(direction, image)[0]
        length = _ratio(energy, curvature, going)
        if not length.any():  # only rounding is left; the caller checks the answer
            return
        combine(x, ones, direction, length)
        combine(residual, ones, image, -length)
        yield


def _ratio(top: FloatArray, bottom: FloatArray, wanted: BoolArray) -> FloatArray:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=wanted & (bottom > 0)))
