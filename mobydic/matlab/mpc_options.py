"""The options of the toolbox's exact controllers, and the MPC problem that they state."""

from copy import deepcopy
from typing import Any

import numpy as np

from mobydic.arguments import FloatArray, flag, number, one_of, positive
from mobydic.control.mpc import MPC, Limit, LinearSystem
from mobydic.control.mpc.matrices import cost_matrix, indices, vector
from mobydic.control.mpc.problem import SLACK_COST
from mobydic.errors import InputError
from mobydic.matlab.mpc_constraints import constraints
from mobydic.matlab.options import given_once, is_empty, read_options, text

REQUIRED = ("N", "Q", "R")
OPTIONS = {
    **dict.fromkeys([*REQUIRED, "Nu", "P", "ref", "xref", "trackvariable"]),
    **dict.fromkeys(["K", "O", "uref", "tracking", "constantInputAfterNu"], 0),
    "ctrlvariable": "state",
    "norm": 2,
    "rho": SLACK_COST,
}
ROUNDING = 1e-9  # a gradient this small, relative to its terms, is zero


def stated_problem(system: LinearSystem, dt: Any, constr: Any, options: dict[str, Any]) -> MPC:
    """Return the core problem for checked options."""
    on_outputs = options["ctrlvariable"] == "output"
    track = tracked_indices(options, system.sizes["y" if on_outputs else "x"])
    if on_outputs:
        cost = _output_cost(system, track, options)
    else:
        cost = {"Q": options["Q"], "P": options["P"], "track": track}
        cost |= {"reference": options["ref"], "input_reference": options["uref"]}
    sizes = system.sizes | {"r": len(track)}
    return MPC(
        system,
        options["N"],
        R=options["R"],
        dt=dt,
        limits=() if is_empty(constr) else _limits(constr, sizes, options["rho"]),
        control_horizon=options["Nu"],
        K=options["K"],
        offset=options["O"],
        hold_input=flag(options["constantInputAfterNu"], "constantInputAfterNu"),
        **cost,
    )


def _output_cost(
    system: LinearSystem, track: tuple[int, ...], options: dict[str, Any]
) -> dict[str, Any]:
    """Restate a cost on y - ref as one on the state, with the core's Q, P and targets.

    With w = ref - Ey p - Fy d - Gy, and an x* at which C' Q (C x* - w) = 0,

        (C x - w)' Q (C x - w) = (x - x*)' C' Q C (x - x*) + a constant.

    w, x* and uref are each held as a matrix on [p; d; r; 1], with ny, nx and nu rows.
    """
    C, sizes = system.C, system.sizes
    if not len(C):
        raise InputError("ctrlvariable is 'output', but the system has no outputs")
    Q, P = (cost_matrix(options[name], len(C), f"{name}, on the outputs,") for name in "QP")
    if ((Q + P) @ system.D).any():
        raise InputError("A cost on outputs that u acts on at once, through D, is not ported")
    from_r, fixed = np.eye(len(C))[:, list(track)], vector(options["ref"], len(C), "ref").copy()
    fixed[list(track)] = 0.0
    w = np.hstack([-system.Ey, -system.Fy, from_r, fixed[:, None] - system.Gy])
    uref = np.zeros((sizes["u"], w.shape[1]))
    uref[:, -1] = vector(options["uref"], sizes["u"], "uref")
    targets = np.vstack([_best_state(C, Q, P, w), uref])
    return {"Q": C.T @ Q @ C, "P": C.T @ P @ C, "targets": targets}


def _best_state(C: FloatArray, Q: FloatArray, P: FloatArray, w: FloatArray) -> FloatArray:
    """Return an x* that minimises the cost of C x - w under both Q and P, for each column of w."""
    is_weighed = (Q + P).diagonal() > 0
    if np.linalg.matrix_rank(C[is_weighed]) == is_weighed.sum():  # some state gives any w exactly
        return np.asarray(np.linalg.lstsq(C[is_weighed], w[is_weighed])[0])
    # The least of the two costs' sum serves both only if the gradient of each is zero there.
    best = np.linalg.lstsq(C.T @ (Q + P) @ C, C.T @ (Q + P) @ w)[0]
    terms = np.abs(C.T) @ np.abs(P) @ (np.abs(C) @ np.abs(best) + np.abs(w))
    if (np.abs(C.T @ P @ (C @ best - w)) > ROUNDING * terms).any():
        raise InputError("Where the outputs depend on each other, P must be a multiple of Q")
    return np.asarray(best)


def checked_options(opts: Any) -> dict[str, Any]:
    """Return a copy of the options, with their defaults and with the reference as `ref`."""
    options = deepcopy(read_options(opts, OPTIONS, "opts"))
    if missing := [name for name in REQUIRED if options[name] is None]:
        raise InputError(f"opts needs {', '.join(missing)}")
    norm = str(text(options["norm"])).lower().removesuffix(".0")  # 1, 1.0, inf or 'Inf'
    if norm in ("1", "inf"):
        raise InputError(f"The norm {norm} is not ported: mobydic's cost is quadratic, the norm 2")
    if number(options["norm"], "norm") != 2:
        raise InputError(f"norm must be 2, not {norm}")
    reference = given_once([options["ref"], options.pop("xref")], "ref, which xref also names,")
    return options | {
        "ref": 0.0 if reference is None else reference,
        "P": options["Q"] if options["P"] is None else options["P"],
        "Nu": options["N"] if options["Nu"] is None else options["Nu"],
        "ctrlvariable": one_of(text(options["ctrlvariable"]), ("state", "output"), "ctrlvariable"),
        "rho": positive(options["rho"], "rho"),
    }


def tracked_indices(options: dict[str, Any], count: int) -> tuple[int, ...]:
    """Return the states or outputs that follow a reference, from 0. The default is all of them."""
    tracking, given = flag(options["tracking"], "tracking"), options["trackvariable"]
    if given is None:
        return tuple(range(count)) if tracking else ()
    if not tracking:
        raise InputError("opts has trackvariable, which means nothing unless tracking is true")
    return indices(given, count, "trackvariable", first=1)


def _limits(constr: Any, sizes: dict[str, int], rho: float) -> list[Limit]:
    """Return the core limits, if `constr` was made for signals of these sizes.

    The core's slack costs SLACK_COST s^2. Scaling both sides of each soft row by c scales s by c,
    so c^2 = rho / SLACK_COST makes that cost rho s^2.
    """
    if not isinstance(constr, constraints):
        raise InputError(f"constr must come from constraints(...), not {type(constr).__name__}")
    limited = {signal for limit in constr.limits for signal in limit.signal}
    for signal in sorted(limited | {"x", "u"}):
        if constr.sizes[signal] != sizes[signal]:
            raise InputError(
                f"constr was made for {constr.sizes[signal]} entries of {signal}, but the system "
                f"and opts have {sizes[signal]}"
            )
    c = np.sqrt(rho / SLACK_COST)
    return [_scaled(limit, c) if limit.soft else limit for limit in constr.limits]


def _scaled(limit: Any, factor: float) -> Limit:
    """Return a soft limit with both sides of each row multiplied by a factor."""
    terms = {signal: factor * rows for signal, rows in limit.signal.items()}
    return Limit(terms, factor * limit.lower, factor * limit.upper, steps=limit.steps, soft=True)
