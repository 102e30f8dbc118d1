"""The "controller" of a model file: the MPC problem as stated, and what is known of its law."""

from dataclasses import asdict
from typing import Any

import numpy as np

from mobydic.arguments import finite_array
from mobydic.control.mpc import MPC, Audit, Certificate, Limit, LinearSystem, TableController
from mobydic.control.mpc.limits import SIGNALS, LimitRows
from mobydic.control.mpc.problem import MAX_HORIZON, MAX_ROWS
from mobydic.control.mpc.runs import MOST_STEPS
from mobydic.errors import InputError, TooLargeError
from mobydic.export.composed_numbers import Rounding
from mobydic.io.json_text import Fields
from mobydic.simplicial import ComposedFunction
from mobydic.simplicial.composed import AnyFunction

PLANT = ("A", "B", "C", "D", "Ex", "Ey", "Fx", "Fy", "Gx", "Gy")
MATRICES, VECTORS = ("Q", "R", "P", "K"), ("reference", "input_reference", "offset")
ERRORS = ("rmse", "max_error", "equilibrium_error")
OTHER_ERRORS = ("worst_point", "violation", "settled")
AUDIT_FIGURES = ("settled", "kept", "violation", "offset", "extra_cost")
MAX_CERTIFIED_STEPS = 10 * MOST_STEPS  # well above any that a search gives
MAX_PREDICTED = 2**27  # numbers in the prediction matrices, which are built as a file is opened
MAX_SIGNALS = 1000  # of one kind, since the plant's matrices are dense


def written(controller: TableController) -> dict[str, Any]:
    """Return the fields. A matrix with no columns is left out."""
    mpc, certificate = controller.mpc, controller.certificate
    return {
        "dt": mpc.dt,
        "plant": {key: matrix for key in PLANT if (matrix := getattr(mpc.system, key)).size},
        "horizon": mpc.horizon,
        "control_horizon": mpc.control_horizon,
        **{key: getattr(mpc, key) for key in (*MATRICES, *VECTORS)},
        "hold_input": mpc.hold_input,
        "track": mpc.track,
        **({"track_outputs": mpc.track_outputs} if mpc.track_outputs else {}),
        **({"targets": mpc.targets} if mpc.has_given_targets else {}),
        "limits": [_written_limit(limit, mpc.sizes) for limit in mpc.limits if limit.matrix.size],
        "errors": {key: getattr(controller, key) for key in (*ERRORS, *OTHER_ERRORS)},
        **({"audit": _present(asdict(controller.audit))} if controller.audit else {}),
        **({"certificate": _written_certificate(certificate)} if certificate else {}),
    }


def read(fields: Fields, function: AnyFunction) -> TableController:
    """Return the controller that these fields and its function make up."""
    system = _read_plant(fields.part("plant"), fields.number("dt"))
    horizon, track = fields.count("horizon", MAX_HORIZON), fields.counts("track")
    outputs = fields.counts("track_outputs") if fields.has("track_outputs") else ()
    moves = fields.count("control_horizon", horizon)
    sizes = system.sizes | {"r": len(track + outputs)}
    targets = fields.matrix("targets") if fields.has("targets") else None
    if targets is not None:
        sizes["r"] = targets.shape[1] - sizes["p"] - sizes["d"] - 1
    _require_matching(function, sizes)
    if (horizon + 1) * sum(sizes.values()) * (moves * sizes["u"] + function.inputs) > MAX_PREDICTED:
        raise TooLargeError(f"its prediction needs more than {MAX_PREDICTED:,} numbers")
    stated: dict[str, Any] = {key: fields.matrix(key) for key in MATRICES}
    stated |= {key: fields.array(key) for key in VECTORS}
    stated |= {"limits": _read_limits(fields), "hold_input": fields.flag("hold_input")}
    stated["targets"] = targets
    mpc = MPC(system, horizon, track=track, track_outputs=outputs, control_horizon=moves, **stated)
    errors = fields.part("errors")
    return TableController(
        mpc,
        function,
        worst_point=errors.matrix("worst_point", function.outputs, function.inputs),
        violation=errors.number("violation"),
        settled=errors.number("settled"),
        **{key: errors.array(key, function.outputs) for key in ERRORS},
        audit=_read_audit(fields.part("audit"), function.inputs) if fields.has("audit") else None,
        certificate=_read_certificate(fields, mpc, function),
    )


def _present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _read_audit(fields: Fields, inputs: int) -> Audit:
    figures: dict[str, Any] = {key: fields.number(key) for key in AUDIT_FIGURES}
    if fields.has("failing_start"):
        figures["failing_start"] = fields.array("failing_start", inputs)
    return Audit(
        fields.matrix("domain", 2, inputs), fields.count("tried"), fields.count("runs"), **figures
    )


def _written_certificate(certificate: Certificate) -> dict[str, Any]:
    own = {key: getattr(certificate, key) for key in ("root", "equilibria", "steps", "coverage")}
    return _present(own) | {"rounding": certificate.rounding._asdict()}


def _read_certificate(parent: Fields, mpc: MPC, function: AnyFunction) -> Certificate | None:
    """Return the certificate, if there is one. It checks its own claims each time it is used."""
    if not parent.has("certificate"):
        return None
    if not isinstance(function, ComposedFunction) or function.affine is None:
        raise InputError("only a function with an affine law can have a certificate")
    fields, states, inputs = parent.part("certificate"), mpc.sizes["x"], function.outputs
    part, lengths = fields.part("rounding"), (inputs, function.inputs + inputs, inputs)
    rounding = Rounding(*map(part.array, Rounding._fields, lengths))
    if not all((errors >= 0).all() for errors in rounding):
        raise InputError("a certificate's rounding must be at least 0")
    return Certificate(
        mpc,
        function,
        finite_array(fields.matrix("root", states, states), "root") if fields.has("root") else None,
        finite_array(
            fields.matrix("equilibria", states, function.inputs - states + 1), "equilibria"
        ),
        rounding,
        fields.count("steps", MAX_CERTIFIED_STEPS),
        fields.number("coverage"),
    )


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


def _require_matching(function: AnyFunction, sizes: dict[str, int]) -> None:
    shape = (function.inputs, *function.value_shape)
    reads_all = np.isfinite(function.domain).all()
    if shape != (sum(sizes[name] for name in "xpdr"), sizes["u"]) or not reads_all:
        raise InputError("a controller's function must read [x, p, d, r] and give a vector u")
