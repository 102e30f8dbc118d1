"""Round a table's changed entries to an ECU's step, without breaking a constraint.

An entry is origin + step * k for a whole number k. With t the fitted value of k, the nearest k is
tried first. If that breaks a constraint, a mixed-integer linear program finds the k that

    minimise  sum of importance * z    subject to the constraints' rows, and z >= each chord

where the chords join the values of (k - t)^2 at the whole numbers around t.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from mobydic.arguments import BoolArray, FloatArray
from mobydic.constraints.rows import ConstraintRows
from mobydic.constraints.solving import ConstrainedProblem, owners
from mobydic.errors import ConvergenceError, InfeasibleError

ON_STEP = 1e-3  # of a step: a base that was kept in single precision is still on its steps
ROW_SLACK = 1e-6  # of a step, by which a row may seem broken. It is the solver's own tolerance
CHORDS = (-2, -1, 0, 1, 2)  # where they start, from floor(t). Farther out, the cost is linear
LEAST_IMPORTANCE = 0.05  # of an entry without data, against the mean of those with some
GAP = 0.02  # by which the cost may exceed the least. Proving the last percent can take hours
SECONDS = 30.0  # after which the best table so far is taken


def is_on_steps(old: FloatArray, step: float) -> bool:
    """Tell whether all of one output's entries are whole steps apart."""
    codes = (old - old[0]) / step
    return bool(np.abs(codes - codes.round()).max() <= ON_STEP)


def rounded(
    weights: FloatArray, old: FloatArray, step: float, constrained: ConstrainedProblem
) -> FloatArray:
    """Return one output's weights, with those that differ from the `old` ones on the steps.

    If the old entries are whole steps apart, each moves by whole steps, which keeps the ECU's
    offset. Otherwise the changed ones become multiples of the step.
    """
    origin = old if is_on_steps(old, step) else np.where(weights == old, old, 0.0)
    targets = (weights - origin) / step
    codes = targets.round()
    if not constrained.blocks:
        return origin + step * codes
    rows = ConstraintRows.joined([block.rows for block in constrained.blocks])
    if not rows.region.contains(rows.with_auxiliaries(origin + step * codes), ROW_SLACK * step):
        data = constrained.problem.pencil.diagonals[0]
        importance = np.maximum(data / data[data > 0].mean(), LEAST_IMPORTANCE)
        may_move = (weights != old) | (origin == old)
        found = _best_codes(rows, origin, step, targets, importance, may_move)
        if found is None:
            culprits = owners(constrained.blocks)
            raise InfeasibleError(
                f"No table in steps of {step:g} keeps {_listed(culprits)}. Use a finer step, or "
                "limits and fixed values that lie on the steps",
                culprits,
            )
        codes = found
    # A sum of steps can pass a bound by its last bit.
    return rows.region.clipped(rows.with_auxiliaries(origin + step * codes))[: rows.size]


def _best_codes(
    rows: ConstraintRows,
    origin: FloatArray,
    step: float,
    targets: FloatArray,
    importance: FloatArray,
    may_move: BoolArray,
) -> FloatArray | None:
    """Solve the program in [k; auxiliaries; z], or return None if it has no solution."""
    from scipy.optimize import Bounds, LinearConstraint, milp  # loaded on use

    size, extra = rows.size, rows.auxiliaries
    # The unknowns count from the nearest codes, so that they stay small.
    nearest = targets.round()
    offsets = targets - nearest
    steps = rows.region.around(rows.with_auxiliaries(origin + step * nearest), step)
    matrix = sparse.hstack([steps.rows, sparse.csr_array((len(steps.lower), size))])
    conditions = [LinearConstraint(matrix, steps.lower, steps.upper)]
    for start in np.floor(offsets) + np.array(CHORDS)[:, None]:
        slopes = 2 * (start - offsets) + 1
        chord = [
            sparse.diags_array(-slopes),
            sparse.csr_array((size, extra)),
            sparse.eye_array(size),
        ]
        conditions.append(
            LinearConstraint(sparse.hstack(chord), (start - offsets) ** 2 - slopes * start)
        )
    reach = np.r_[np.where(may_move, np.inf, 0.0), np.full(extra + size, np.inf)]
    found = milp(
        np.r_[np.zeros(size + extra), importance],
        integrality=np.arange(len(reach)) < size,
        bounds=Bounds(-reach, reach),
        constraints=conditions,
        options={"mip_rel_gap": GAP, "time_limit": SECONDS},
    )
    if found.x is not None:
        return np.asarray(nearest + found.x[:size].round())
    if found.status == 2:  # SciPy's code for infeasible
        return None
    raise ConvergenceError(
        f"No table in steps of {step:g} that keeps the constraints was found in {SECONDS:g} s. "
        "Use a finer step, or fewer constraints"
    )


def _listed(constraints: Sequence[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, constraints)))
