"""The "controller" of a model file: the MPC problem as stated, and the table's measured errors."""

from typing import Any

import numpy as np

from mobydic.control.mpc import MPC, Limit, LinearSystem, TableController
from mobydic.control.mpc.limits import SIGNALS, LimitRows
from mobydic.control.mpc.problem import MAX_HORIZON, MAX_ROWS
from mobydic.errors import InputError, TooLargeError
from mobydic.io.json_text import Fields
from mobydic.simplicial import PWASFunction

PLANT = ("A", "B", "C", "D", "Ex", "Ey", "Fx", "Fy", "Gx", "Gy")
MATRICES, VECTORS = ("Q", "R", "P", "K"), ("reference", "input_reference", "offset")
ERRORS = ("rmse", "max_error", "equilibrium_error")
OTHER_ERRORS = ("worst_point", "violation", "settled")
MAX_PREDICTED = 2**27  # numbers in the prediction matrices, which are built as a file is opened
MAX_SIGNALS = 1000  # of one kind, since the plant's matrices are dense


def written(controller: TableController) -> dict[str, Any]:
    """Return the fields. A matrix with no columns is left out."""
    mpc = controller.mpc
    return {
        "dt": mpc.dt,
        "plant": {key: matrix for key in PLANT if (matrix := getattr(mpc.system, key)).size},
        "horizon": mpc.horizon,
        "control_horizon": mpc.control_horizon,
        **{key: getattr(mpc, key) for key in (*MATRICES, *VECTORS)},
        "hold_input": mpc.hold_input,
        "track": mpc.track,
        "limits": [_written_limit(limit, mpc.sizes) for limit in mpc.limits if limit.matrix.size],
        "errors": {key: getattr(controller, key) for key in (*ERRORS, *OTHER_ERRORS)},
    }


def read(fields: Fields, function: PWASFunction) -> TableController:
    """Return the controller that these fields and its function make up."""
    system = _read_plant(fields.part("plant"), fields.number("dt"))
    horizon, track = fields.count("horizon", MAX_HORIZON), fields.counts("track")
    moves, sizes = fields.count("control_horizon", horizon), system.sizes | {"r": len(track)}
    _require_matching(function, sizes)
    if (horizon + 1) * sum(sizes.values()) * (moves * sizes["u"] + function.inputs) > MAX_PREDICTED:
        raise TooLargeError(f"its prediction needs more than {MAX_PREDICTED:,} numbers")
    stated: dict[str, Any] = {key: fields.matrix(key) for key in MATRICES}
    stated |= {key: fields.array(key) for key in VECTORS}
    stated |= {"limits": _read_limits(fields), "hold_input": fields.flag("hold_input")}
    mpc = MPC(system, horizon, track=track, control_horizon=moves, **stated)
    errors = fields.part("errors")
    controller = TableController(
        mpc,
        function,
        worst_point=errors.matrix("worst_point", function.outputs, function.inputs),
        violation=errors.number("violation"),
        **{key: errors.array(key, function.outputs) for key in ERRORS},
    )
    # Fill the cached property, which would otherwise be simulated again when it is printed.
    vars(controller)["settled"] = errors.number("settled")
    return controller


def _written_limit(limit: LimitRows, sizes: dict[str, int]) -> dict[str, Any]:
    blocks = np.hsplit(limit.matrix, np.cumsum([sizes[signal] for signal in SIGNALS[:-1]]))
    return {
        **{signal: block for signal, block in zip(SIGNALS, blocks, strict=True) if block.size},
        "lower": limit.lower,
        "upper": limit.upper,
        "steps": limit.steps,
        "soft": limit.soft,
    }


def _read_limits(fields: Fields) -> list[Limit]:
    """Return the limits. Their rows are counted first, since each will be padded with zeros."""
    limits, rows = [], 0
    for own in fields.parts("limits"):
        terms = {signal: own.matrix(signal) for signal in SIGNALS if own.has(signal)}
        if (rows := rows + max(map(len, terms.values()), default=1)) > MAX_ROWS:
            raise TooLargeError(f"its limits have more than {MAX_ROWS:,} rows")
        sides = own.array("lower"), own.array("upper")
        limits.append(Limit(terms, *sides, steps=own.counts("steps"), soft=own.flag("soft")))
    return limits


def _read_plant(fields: Fields, dt: float) -> LinearSystem:
    """Return the plant. Its sizes are checked first, since absent matrices become zeros."""
    found = {key: fields.matrix(key) for key in PLANT if key in ("A", "B") or fields.has(key)}
    if any(max(matrix.shape) > MAX_SIGNALS for matrix in found.values()):
        raise TooLargeError(f"its plant has more than {MAX_SIGNALS:,} signals of one kind")
    return LinearSystem(**found, dt=dt)


def _require_matching(function: PWASFunction, sizes: dict[str, int]) -> None:
    shape = (function.inputs, *function.weights.shape[1:])
    reads_all = np.isfinite(function.domain).all()
    if shape != (sum(sizes[name] for name in "xpdr"), sizes["u"]) or not reads_all:
        raise InputError("a controller's function must read [x, p, d, r] and give a vector u")
