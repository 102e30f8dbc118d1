"""Functions, sensors, controllers and plants as FMI 2 co-simulation units."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import matrix_balance

from mobydic.arguments import flag, positive
from mobydic.control.embedded import EmbeddedSystem
from mobydic.control.embedded.exporting import drafted
from mobydic.control.mpc import MPC, IncrementalController, LinearSystem, Observer
from mobydic.control.mpc.matrices import vector
from mobydic.control.sensors import VirtualSensor
from mobydic.errors import InputError
from mobydic.export import export_c
from mobydic.export.fmu import FMUReport, Unit, Variable, require_compiler, write_fmu
from mobydic.export.names import checked_name, identifier
from mobydic.export.rendering import render
from mobydic.progress import working
from mobydic.simplicial.composed import whole_function
from mobydic.simplicial.model import parts_of
from mobydic.writing import FilePath, writable_file

INNER = "model"  # the name of the C inside every unit, whatever the unit's own
STEP = f"status = {INNER}_step(&unit->state, {{}}, unit->outputs);"
START = f"{INNER}_init(&unit->state);"


@working("Exporting")
def export_fmu(
    model: Any,
    path: FilePath,
    name: str | None = None,
    *,
    period: float | None = None,
    x0: ArrayLike | None = None,
    binary: bool = True,
) -> FMUReport:
    """Write a model as an FMI 2 co-simulation unit, for Simulink, Modelica and other simulators.

    The unit holds the model's C in `double`, and a binary of that for this platform.

    Args:
        model: A function or any model that holds one, a sensor, a controller, an `Observer`, an
            `EmbeddedSystem`, or a plant as a `LinearSystem`.
        path: The file, which ends in .fmu.
        name: The model identifier. None makes one from the file's name.
        period: For a table or a sensor, the time between its samples. Without one, a table's
            outputs follow its inputs, and a sensor takes a sample in each communication step.
        x0: For a plant, the default of its first state, which is a parameter of the unit.
        binary: Whether to build the binary, which needs gcc.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> report = mobydic.export_fmu(f, "gain.fmu")
        >>> report.name, report.inputs, report.outputs
        ('gain', ('x0',), ('y',))
    """
    target = writable_file(path)
    if target.suffix.lower() != ".fmu":
        raise InputError(f"path must end in .fmu, but is {target.name!r}")
    name = identifier(target.stem, "C") if name is None else checked_name(name, "C")
    if flag(binary, "binary"):
        require_compiler()
    model = _unwrapped(model)
    if x0 is not None and not isinstance(model, LinearSystem):
        raise InputError("x0 is the first state of a plant, but this model is none")
    if period is not None and isinstance(model, LinearSystem | EmbeddedSystem):
        raise InputError("period is for a table or a sensor. This model has its own timing")
    period = None if period is None else positive(period, "period")
    if isinstance(model, LinearSystem):
        unit, code = _plant_unit(model, x0), None
    elif isinstance(model, EmbeddedSystem):
        unit, code = _embedded_unit(model)
    elif isinstance(sensor := parts_of(model).source, VirtualSensor):
        unit, code = _sensor_unit(sensor, period)
    else:
        unit, code = _table_unit(model, period)
    return write_fmu(unit, target, name, binary, code)


def _unwrapped(model: Any) -> Any:
    """Return what has no table of its own as an embedded system, or as a plant."""
    if isinstance(model, Observer):
        return EmbeddedSystem(observer=model)
    if isinstance(model, MPC | IncrementalController):
        return EmbeddedSystem(model)
    return model


def _variables(names: Iterable[str], starts: Any = 0.0) -> list[Variable]:
    listed = list(names)
    return list(map(Variable, listed, np.broadcast_to(starts, len(listed))))


def _table_unit(model: Any, period: float | None) -> tuple[Unit, Any]:
    function = whole_function(parts_of(model))
    code, sources = drafted(export_c, model, name=INNER, dtype="double")
    del sources[f"{INNER}_test.c"]
    # An input that is not connected starts inside the domain, where every table is defined.
    starts = np.clip(0.0, *function.domain)
    for k, levels in function.input_levels.items():
        starts[k] = levels.codes[0]
    inputs = _variables(function.input_labels, starts)
    call = f"{INNER}(unit->inputs, unit->outputs);"
    outputs = _variables(function.output_labels)
    unit = Unit("A lookup table", sources, f"{INNER}.h", inputs, outputs)
    if period is None:
        return replace(unit, read=call, feedthrough=True), code
    return replace(unit, start=call, step=call, period=period), code


def _sensor_unit(sensor: VirtualSensor, period: float | None) -> tuple[Unit, Any]:
    signals = sensor.signals
    code, sources = drafted(export_c, sensor, name=INNER, dtype="double")
    measured, estimated = np.split(sensor.level, [signals.measured])
    first = (f"unit->outputs[{k}] = {float(level)!r};" for k, level in enumerate(estimated))
    unit = Unit(
        "A virtual sensor",
        sources,
        f"{INNER}.h",
        _variables([*signals.u, *signals.y], measured),
        _variables(signals.z),
        state=f"{INNER}_state",
        start="\n".join([START, *first]),
        step=STEP.format(f"unit->inputs, unit->inputs + {len(signals.u)}"),
        period=period,
    )
    return unit, code


def _embedded_unit(system: EmbeddedSystem) -> tuple[Unit, Any]:
    options = {"name": INNER, "dtype": "double", "bits": None}
    code, sources = drafted(EmbeddedSystem.export_c, system, **options)
    sources.pop(f"{INNER}_law_test.c", None)
    unit = Unit(
        f"It runs {code.lines[0]}",
        sources,
        f"{INNER}.h",
        _variables(system.ports("inputs"), np.clip(0.0, *system.box("inputs"))),
        _variables(system.ports("outputs")),
        state=f"{INNER}_state",
        start=f"{START}\nmemcpy(unit->outputs, unit->state.outputs, sizeof unit->state.outputs);",
        step=STEP.format("unit->inputs"),
        period=system.dt,
        has_globals="osqp.h" in sources,
    )
    return unit, code


def _plant_unit(plant: LinearSystem, x0: ArrayLike | None) -> Unit:
    """Return a plant's unit. In continuous time, its C sums the matrix exponential's series."""

    def ports(signals: str) -> list[str]:
        return [f"{signal}{k + 1}" for signal in signals for k in range(plant.sizes[signal])]

    first = vector(0.0 if x0 is None else x0, len(plant.A), "x0")
    # A change of units leaves the series as it is, so the norm in the best units bounds its terms.
    rate = np.linalg.norm(matrix_balance(plant.A, permute=False)[0], np.inf)
    return Unit(
        "A linear plant",
        {f"{INNER}.h": render("fmu/plant.h", name=INNER, plant=plant, rate=rate)},
        f"{INNER}.h",
        _variables(ports("upd")),
        _variables(ports("yx")),
        _variables((f"{port}_start" for port in ports("x")), first),
        state=f"{INNER}_state",
        start="memcpy(unit->state.x, unit->parameters, sizeof unit->state.x);",
        step=f"status = {INNER}_advance(&unit->state, unit->inputs, h);",
        read=f"{INNER}_read(&unit->state, unit->inputs, unit->outputs);",
        feedthrough=bool(plant.output_map[:, len(first) : -1].any()),
        period=plant.dt,
        at_end=True,
    )
