"""`generateC` and `generateVHDL` of a virtual sensor."""

from typing import Any

import numpy as np

from mobydic.arguments import one_of, positive
from mobydic.control.sensors import VirtualSensor, exporting, vhdl_code
from mobydic.control.sensors.signals import KINDS
from mobydic.errors import InputError
from mobydic.export import c_code, c_types
from mobydic.export.layout import TableLayout
from mobydic.export.rendering import render
from mobydic.export.vhdl_code import checked_bits
from mobydic.matlab import codegen
from mobydic.matlab.options import read_options, text
from mobydic.matlab.sensor_fitting import Windows

NAME = "virtualSensor"
VHDL_OPTIONS = codegen.VHDL_OPTIONS | {"outputRepresentation": None}


def generate_c(sensor: VirtualSensor, windows: Windows, opts: Any) -> dict[str, Any]:
    """Write the C function `estimate`, which reads past samples from the caller's buffers."""
    options, signals = read_options(opts, codegen.C_OPTIONS, "opts"), sensor.signals
    dtype = one_of(text(options["dtype"]), c_types.REALS, "dtype")
    numbers = c_types.numbers_for(TableLayout.of(sensor.function), dtype, options["tolerance"])
    ports, lengths = exporting.ports(sensor, "buf_{}[{}]", 0), np.array(windows.lengths)
    sizes = {kind: lengths[np.equal(signals.kinds, k)] for k, kind in enumerate(KINDS)}
    fields = {
        "T": dtype,
        "buffers": ", ".join(  # C has no arrays of length 0
            f"{dtype} buf_{kind}[{max(len(own), 1)}][{own.max(initial=1)}]"
            for kind, own in sizes.items()
        ),
        "reads": [f"{ports[k]}[{lag - (k >= signals.measured)}]" for k, lag in windows.taps],
        "unused": [kind for kind, own in sizes.items() if not own.any()],
    }
    folder, table = codegen.folder_for(options, "C_code"), f"{NAME}_table"
    texts = {f"{NAME}.{end}": render(f"sensor/toolbox.{end}", **fields) for end in "hc"}
    report = c_code.write_c(numbers, folder, c_code.Interface(table, table, None), wrappers=texts)
    return codegen.result_of(report)


def generate_vhdl(sensor: VirtualSensor, opts: Any) -> dict[str, Any]:
    """Write the entity `virtualSensor`, which keeps its own past."""
    options, measured = read_options(opts, VHDL_OPTIONS, "opts"), sensor.signals.measured
    positive(options["frequency"], "frequency")  # the circuit is the same at any
    bits = checked_bits(options["inputResolution"], "inputResolution")
    inputs = codegen.word_of(options, "input", bits, measured)
    width = bits if options["outputResolution"] is None else options["outputResolution"]
    if options["outputRepresentation"] is None:
        options["outputRepresentation"] = options["inputRepresentation"]
    output = codegen.word_of(options, "output", checked_bits(width, "outputResolution"), 1)
    if output[:2] != inputs[:2]:
        raise InputError(
            "A sensor's output is fed back as an input, so outputResolution and "
            "outputRepresentation must be those of the inputs"
        )
    word = inputs._replace(codes=np.hstack([inputs.codes, output.codes]))
    given = options["coeffResolution"]
    sum_bits = (
        bits + vhdl_code.SUM_BITS if given is None else checked_bits(given, "coeffResolution")
    )
    circuit = vhdl_code.SensorCircuit.of(
        NAME, text(options["architecture"]), sensor, word, sum_bits
    )
    report = vhdl_code.write_circuit(circuit, codegen.folder_for(options, "FPGA_circuit"))
    x, z = circuit.model.signals[:measured], circuit.model.signals[measured:]
    # The ports are the signals, and not the table's regressors and sums.
    x_ends, z_ends = (side.decode([side.lowest, side.highest]) for side in (x, z))
    limits = codegen.limits("x", x_ends, x) | codegen.limits("u", z_ends, z)
    return codegen.result_of(report.table) | codegen.circuit_facts(report, x, z) | {"range": limits}
