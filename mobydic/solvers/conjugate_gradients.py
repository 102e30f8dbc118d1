"""Conjugate gradients on H + lam Q, preconditioned by multigrid and deflated of the null space."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from mobydic.arguments import BoolArray, FloatArray, IntArray
from mobydic.progress import progress
from mobydic.solvers import cost
from mobydic.solvers.kernels import LANES, combine, dot_and_maxima, project
from mobydic.solvers.multigrid import Cycle
from mobydic.threads import for_blocks

BURST_WORK = 4.5e9  # Ctrl-C cannot stop a thread, so each returns after this many flops
PACE_STEPS = 16  # after which the pace of convergence says something
BATCHES_AT_ONCE = 4  # each holds a workspace, so this bounds the memory
ACCURACY = 1e-11  # of every weight, against the largest: about that of a direct method
ROUNDING = 1e-15  # the same, below which no step can help


def conjugate_gradients(
    multigrid: Cycle,
    rhs: FloatArray,
    tolerances: FloatArray,
    most_steps: int,
    start: FloatArray | None = None,
    *,
    is_impatient: bool = False,
) -> tuple[FloatArray, int]:
    """Solve (H + lam Q) x = rhs. Return x, and the steps that the slowest column took.

    `rhs` and `start` have the shape (n, columns), and `rhs` must be deflated. A column is done
    once its relative error in the energy norm is under its entry of `tolerances`, or its error is
    negligible in every weight. Both are judged by the preconditioned residual, since the plain
    one is blind to errors in holes of the data.

    It raises `ConvergenceError` after `most_steps`. If it `is_impatient`, it does so as soon as it
    gains digits too slowly to be done by then.
    """
    batches = [
        _Batch(multigrid, columns, rhs, tolerances, start) for columns in _grouped(tolerances)
    ]
    burst = 1 + int(BURST_WORK / cost.multigrid_step(multigrid.pencil))
    burst, solution = min(burst, PACE_STEPS) if is_impatient else burst, np.empty_like(rhs)
    with progress("Solving", unit="steps") as report:
        while active := [batch for batch in batches if not batch.done][:BATCHES_AT_ONCE]:
            is_late = is_impatient and any(batch.is_behind(most_steps) for batch in active)
            if is_late or max(batch.steps for batch in active) >= most_steps:
                raise multigrid.pencil.failure("conjugate gradients")
            for_blocks(lambda k: active[k.start].advance(burst, most_steps), len(active), 1)
            report(burst)
    for batch in batches:
        solution[:, batch.columns] = batch.solution[:, : len(batch.columns)]
    return solution, max(batch.steps for batch in batches)


def _grouped(tolerances: FloatArray) -> Iterator[IntArray]:
    """Group the columns that need the same accuracy, and so about as many steps."""
    for tolerance in np.unique(tolerances):
        columns = np.flatnonzero(tolerances == tolerance)
        yield from np.split(columns, range(LANES, len(columns), LANES))


class _Batch:
    """The iteration for up to `LANES` columns, which can pause."""

    def __init__(
        self,
        multigrid: Cycle,
        columns: IntArray,
        rhs: FloatArray,
        tolerances: FloatArray,
        start: FloatArray | None,
    ) -> None:
        self.columns, self.steps, self.done = columns, 0, False
        self._gained: Callable[[], float] = lambda: 0.0
        # Kernels are compiled for one lane and for all, so spare lanes repeat a column.
        lanes = np.resize(columns, LANES if len(columns) > 1 else 1)
        self.solution = np.zeros((len(rhs), len(lanes))) if start is None else start.take(lanes, 1)
        self._iteration = _iterate(multigrid, rhs, lanes, self.solution, tolerances[columns[0]])

    def advance(self, burst: int, most_steps: int) -> None:
        """Take up to `burst` more steps."""
        wanted = min(burst, most_steps - self.steps)
        gains = [self._gained, *islice(self._iteration, wanted)]
        self._gained, taken = gains[-1], len(gains) - 1
        self.steps, self.done = self.steps + taken, taken < wanted

    def is_behind(self, most_steps: int) -> bool:
        """Tell whether, at its pace so far, some column would need more steps than that."""
        return self.steps >= PACE_STEPS and self._gained() < self.steps / most_steps


def _iterate(
    multigrid: Cycle, all_rhs: FloatArray, lanes: IntArray, x: FloatArray, tolerance: float
) -> Iterator[Callable[[], float]]:
    """Improve x in place, pausing after each step. `lanes` picks the columns of `all_rhs`.

    Each pause gives a function for the share of the wanted digits that the slowest lane has gained.
    """
    pencil, matrix = multigrid.pencil, multigrid.levels[0].matrix
    workspace, rhs = multigrid.workspace(len(lanes)), all_rhs.take(lanes, 1)
    residual, direction, image = rhs.copy(), np.zeros_like(rhs), np.empty_like(rhs)
    if x.any():
        project(x, pencil.identified, pencil.gram_identified)
        matrix.times(x, image)
        residual -= image
    # A cycle underestimates the error if it lacks a coarse grid, or if lam is small.
    visible_share = min(multigrid.lam / pencil.balance, 1.0) if multigrid.has_coarse_grid else 0.0
    negligible = max(ACCURACY * visible_share, ROUNDING)
    ones = error_energy = np.ones(len(lanes))
    while True:
        # Rounding adds a part in the null space to the residual, which would make it diverge.
        project(residual, pencil.residual_deflation, pencil.penalty.null_space)
        error = multigrid.cycle(residual, workspace)
        project(error, pencil.identified, pencil.gram_identified)
        previous_energy = error_energy
        error_energy, largest_error, _ = dot_and_maxima(error, residual)
        energy, largest, _ = dot_and_maxima(x, rhs)
        going = largest_error > negligible * largest
        going &= error_energy > tolerance**2 * np.abs(energy)
        if not going.any():
            return
        combine(direction, _ratio(error_energy, previous_energy, going), error, ones)
        matrix.times(direction, image)
        curvature = dot_and_maxima(direction, image)[0]
        length = _ratio(error_energy, curvature, going)
        if not length.any():  # only rounding is left; the caller checks the answer
            return
        combine(x, ones, direction, length)
        combine(residual, ones, image, -length)
        yield partial(
            _share_gained,
            (largest_error, largest, negligible),
            (error_energy, energy, tolerance**2),
        )


@np.errstate(all="ignore")  # a lane of zeros has no error, and a tolerance of 0 is never met
def _share_gained(*tests: tuple[FloatArray, FloatArray, float]) -> float:
    """Each test is (error, size, goal), and a lane is done once any has error <= goal * size."""
    shares = [np.log(np.abs(error / size)) / np.log(goal) for error, size, goal in tests]
    return float(np.nan_to_num(np.fmax.reduce(shares), nan=1.0).min())


def _ratio(top: FloatArray, bottom: FloatArray, wanted: BoolArray) -> FloatArray:
    """Return top / bottom, or 0 for a lane that is done or has broken down."""
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=wanted & (bottom > 0)))
