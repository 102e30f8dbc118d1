"""The closed loop under a law or a table: its steps, its equilibria and its poles.

A point is a row [x, p, d, r]. The loop changes x, and p, d and r stay as they are.
"""

from itertools import permutations, product
from typing import Any

import numpy as np

from mobydic.approximation.sampling import (
    Function,
    from_cell_units,
    to_cell_units,
)
from mobydic.arguments import FloatArray, finite_array
from mobydic.control.mpc.problem import MPC
from mobydic.control.mpc.system import LinearSystem
from mobydic.errors import InputError
from mobydic.simplicial import PWASFunction
from mobydic.simplicial.composed import AnyFunction, mapped

# A share "of an axis" is relative to the width of the domain along it.
NEWTON_STEPS = 8  # the law is piecewise affine, so one step within the right piece is exact
NUDGE = 1e-6  # the step of a finite difference, of an axis or of a cell
RANK_TOLERANCE = 1e-8  # smaller singular values of a Jacobian by differences are its rounding
AT_REST = 1e-11  # of an axis: the most that the state moves in one step at an equilibrium
MOST_STATES = 7  # listing the pieces at a point takes n! 2^n gradients
SAMPLED_PIECES = 4096  # random directions that stand in for those, with more states
WAITING_STEPS = 100  # of the loop, before Newton's method is tried again


def equilibrium_map(mpc: MPC) -> FloatArray:
    """Return the matrix that takes [p; d; r; 1] to the point at rest, if no limit binds.

    The loop is then affine, x+ = M x + c, so x = (I - M)^+ c.
    """
    system, (states, inputs) = mpc.system, mpc.system.B.shape
    pushes = np.hstack([system.Ex, system.Fx, np.zeros((states, mpc.sizes["r"])), system.Gx])
    pushes += system.B @ mpc.program.unconstrained_law[:inputs, states:]
    resting = np.linalg.pinv(np.eye(states) - unconstrained_loop(mpc)) @ pushes
    return np.vstack([resting, np.eye(pushes.shape[1] - 1, pushes.shape[1])])


def unconstrained_equilibria(mpc: MPC, held: FloatArray) -> FloatArray:
    """Return the equilibrium for each row [p, d, r], as a point, supposing that no limit binds."""
    return mapped(equilibrium_map(mpc), held)


def equilibria(mpc: MPC, law: Function, points: FloatArray, spans: FloatArray) -> FloatArray:
    """Move the states of these points to equilibria of the loop under `law`, by Newton's method.

    Where that fails, it is tried again from where the loop is after a while. A row for which that
    fails too is NaN. `spans` holds the width of the domain along each state.
    """
    found = _newton(mpc, law, points, spans)
    if (failed := np.isnan(found[:, 0])).any():
        found[failed] = _newton(mpc, law, run_loop(mpc, law, points[failed], WAITING_STEPS), spans)
    return found


def local_poles(mpc: MPC, law: AnyFunction, point: FloatArray) -> np.ndarray:
    """Return the loop's poles under each affine piece of the law that meets at the point.

    They are the eigenvalues of A + B du/dx, as pieces x states, with the slowest piece first.
    """
    states, spans = mpc.sizes["x"], np.ptp(law.domain, axis=0)
    # Simplices meet on a knot, and where two axes are equally far through their cells. Small steps
    # with every sign and every order of size reach each simplex that touches the point.
    if states <= MOST_STATES:
        orders = np.array(list(permutations(range(1, states + 1))))
        steps = (orders[:, None] * list(product((-1, 1), repeat=states))).reshape(-1, states)
    else:
        steps = np.random.default_rng(0).normal(size=(SAMPLED_PIECES, states))
    steps = NUDGE * steps @ np.eye(states, len(spans))
    if isinstance(law, PWASFunction):
        grid = law.basis.terms[0].grid
        beside = from_cell_units(grid, to_cell_units(grid, point[None]) + steps)
    else:
        beside = np.clip(point + spans * steps, *law.domain)
    is_beyond = np.abs(point - np.clip(point, *law.domain)) > NUDGE * spans
    slopes = law.gradient(np.where(is_beyond, point, beside))
    gains = slopes.reshape(len(beside), -1, len(spans))[:, :, :states]
    _, distinct = np.unique((gains / (np.abs(gains).max() or 1)).round(9) + 0.0, True, axis=0)
    poles = np.linalg.eigvals(mpc.system.A + mpc.system.B @ gains[distinct])
    return np.sort_complex(poles)[np.argsort(-np.abs(poles).max(axis=1))]


def run_loop(mpc: MPC, law: Function, points: FloatArray, steps: int) -> FloatArray:
    """Return the points after some steps of the loop. A state that overflows is NaN."""
    points = points.copy()
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(steps):
            points[:, : mpc.sizes["x"]] += _drift(mpc, points, law(points))
    return np.where(np.isfinite(points), points, np.nan)


def _newton(mpc: MPC, law: Function, points: FloatArray, spans: FloatArray) -> FloatArray:
    """Solve x+ - x = 0 from each point, with a Jacobian by differences. NaN marks a failure."""
    states, points = len(spans), points.copy()
    nudges = NUDGE * spans[:, None] * np.eye(states, points.shape[1])

    def drift(points: FloatArray) -> FloatArray:
        return _drift(mpc, points, law(points)) / spans

    for _ in range(NEWTON_STEPS):
        now = drift(points)
        moving = np.flatnonzero(np.abs(now).max(axis=1) > AT_REST)
        if not len(moving):
            break
        slopes = np.stack([drift(points[moving] + nudge) - now[moving] for nudge in nudges], 2)
        inverses = np.linalg.pinv(np.nan_to_num(slopes) / NUDGE, rtol=RANK_TOLERANCE)
        points[moving, :states] -= spans * np.einsum("kij,kj->ki", inverses, now[moving])
    points[~(np.abs(drift(points)).max(axis=1) <= AT_REST)] = np.nan
    return points


def unconstrained_loop(mpc: MPC) -> FloatArray:
    """Return the closed loop's matrix where no limit binds."""
    states, inputs = mpc.system.B.shape
    return np.asarray(mpc.system.A + mpc.system.B @ mpc.program.unconstrained_law[:inputs, :states])


def next_states(system: LinearSystem, points: FloatArray, inputs: FloatArray) -> FloatArray:
    """Return x+ for each point and its inputs."""
    states = len(system.A)
    measured = states + system.Ex.shape[1] + system.Fx.shape[1]
    signals = np.hstack([points[:, :states], inputs, points[:, states:measured]])
    return mapped(system.state_map, signals)


def _drift(mpc: MPC, points: FloatArray, inputs: FloatArray) -> FloatArray:
    """Return x+ - x, the change of the state in one step under these inputs."""
    return next_states(mpc.system, points, inputs) - points[:, : mpc.sizes["x"]]


def held_signals(mpc: MPC, count: int, p: Any, d: Any, reference: Any) -> FloatArray:
    """Return [p, d, r] at each of `count` instants."""
    given = {"p": p, "d": d, "reference": reference}
    return np.hstack([signal_rows(given[k], count, mpc.sizes[k[0]], k) for k in given])


def signal_rows(value: Any, count: int, size: int, name: str) -> FloatArray:
    """Return a signal at each of `count` instants, given as a constant or as such rows."""
    if value is None and size:
        raise InputError(f"{name} is missing: it is of length {size} here")
    array = finite_array(() if value is None else value, name)
    if array.size == size:
        return np.tile(array.ravel(), (count, 1))
    if array.shape == (count, size) or (size == 1 and array.shape in ((count,), (1, count))):
        return array.reshape(count, size)
    raise InputError(
        f"{name} must have {size} entries, or a row of them for each of the {count} instants, "
        f"not the shape {array.shape}"
    )
