"""`generateC` and `generateVHDL`, with the toolbox's files, entry points, ports and options."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mobydic.arguments import FloatArray, finite_array, flag, one_of, positive
from mobydic.errors import InputError
from mobydic.export import Report, Scaling, c_code, c_types, vhdl_code
from mobydic.export.composed_fixed import quantised
from mobydic.export.composed_numbers import layout_of
from mobydic.export.fixed_point import FixedPoint, guard_bits_for
from mobydic.export.layout import TableLayout
from mobydic.export.scaling import Word
from mobydic.matlab.options import is_struct, output_indices, read_options, text
from mobydic.simplicial import ComposedFunction, ModelParts
from mobydic.simplicial.model import Approximant
from mobydic.writing import checked_path

C_OPTIONS = {"folder": None, "dtype": "float", "tolerance": None}
VHDL_OPTIONS = {
    "architecture": "fast",
    "inputResolution": vhdl_code.DEFAULT_BITS,
    "coeffResolution": None,
    "outputResolution": None,
    "inputRepresentation": "signed",
    "outputRepresentation": "signed",
    "inputRange": None,
    "outputRange": None,
    "frequency": 50e6,
    "folder": None,
}


class Wrapper(NamedTuple):
    """The entity that `generateInterface` adds: its name, its ports, and its period in seconds."""

    entity: str
    inputs: list[str]
    outputs: list[str]
    Ts: float | None


class GeneratesCode:
    """The toolbox's code generators, for a class that has a core `function`."""

    _c_names = ("pwas_fun", "calculatePWAS")  # of the files, and of the entry point
    # The options that a class adds to the common ones, with their defaults.
    _c_options: ClassVar[Mapping[str, Any]] = {}
    _vhdl_options: ClassVar[Mapping[str, Any]] = {"defaultOutput": None, "Ts": None}

    @property
    def function(self) -> Any:
        """The core object."""
        raise NotImplementedError

    def model_parts(self) -> ModelParts:
        """Return what `save`, the plots and the exports read."""
        raise NotImplementedError

    def generateC(self, idx: Any = None, opts: Any = None) -> dict[str, Any]:
        """Write `void calculatePWAS(float *x, float *u)`, for the outputs `idx` or for all.

        The files are pwas_fun.h and pwas_fun.c; a controller writes `control` to controller.h and
        controller.c. `opts` has `folder`, `dtype`, `tolerance`, and `generateMain` (1) for a main.c
        that runs test vectors. The result has `memory_size` in stored weights, `range`, the
        `folder`, and the core `report`.
        """
        picks, options = self._read(idx, opts, {**C_OPTIONS, "generateMain": 1, **self._c_options})
        layout = self._layout(picks)
        interface = c_code.Interface(
            *self._c_names,
            test_file="main.c" if flag(options["generateMain"], "generateMain") else None,
            test_has_main=True,
            output="u",
            const_input=False,
            macros={
                "nDim": layout.function.inputs,
                "nY": layout.function.outputs,
                "nWeight": layout.function.size // layout.function.outputs,
            },
        )
        numbers = c_types.numbers_for(layout, text(options["dtype"]), options["tolerance"])
        return result_of(c_code.write_c(numbers, folder_for(options, "C_code"), interface))

    def generateVHDL(self, idx: Any = None, opts: Any = None) -> dict[str, Any]:
        """Write the entity `pwasFunction` and its test bench, for the outputs `idx` or for all.

        With `generateInterface`, a second entity runs it once every Ts. The result adds to that of
        `generateC`: `latency` in clock cycles, the count `multiplier`, `scale_x`
        (code = A * x + b) and `scale_u` (value = A * code + b), with an entry a signal.
        """
        known = {**VHDL_OPTIONS, "generateInterface": 0, **self._vhdl_options}
        picks, options = self._read(idx, opts, known)
        architecture = one_of(
            text(options["architecture"]), vhdl_code.ARCHITECTURES, "architecture"
        )
        frequency = positive(options["frequency"], "frequency")
        model, in_reset = _fixed_point(self._layout(picks), options), options["defaultOutput"]
        if in_reset is not None:
            in_reset = finite_array(in_reset, "defaultOutput").ravel()
            in_reset = in_reset[picks] if len(in_reset) == self.function.outputs else in_reset
        reset_codes = vhdl_code.default_codes(model.y, in_reset, "defaultOutput")
        circuit, wrappers = (
            vhdl_code.circuit_of("pwasFunction", architecture, model, reset_codes),
            {},
        )
        if flag(options["generateInterface"], "generateInterface"):
            wrappers = _interface(circuit, self._wrapper(len(picks), options), frequency)
        report = vhdl_code.write_vhdl(
            circuit, folder_for(options, "FPGA_circuit"), wrappers=wrappers
        )
        return result_of(report) | circuit_facts(report, model.x, model.y)

    def _read(
        self, idx: Any, opts: Any, known: Mapping[str, Any]
    ) -> tuple[list[int], dict[str, Any]]:
        """Return the outputs and the options of `([idx], [opts])`."""
        if opts is None and is_struct(idx):
            idx, opts = None, idx
        return output_indices(idx, self.function.outputs), read_options(opts, known, "opts")

    def _layout(self, picks: list[int]) -> TableLayout:
        """Return the table of just these outputs, with their errors of approximation."""
        parts = self.model_parts()
        if isinstance(parts.whole, ComposedFunction):
            if picks != list(range(parts.whole.outputs)):
                raise InputError(
                    "idx must name all outputs, in order: their limits tie them together"
                )
            return layout_of(self)
        function, names = self.function, self.function.output_names
        if picks != list(range(function.outputs)):
            weights = function.weights.reshape(function.basis.size, -1)[:, picks]
            names = names and tuple(names[k] for k in picks)
            function = replace(function, weights=weights, output_names=names)
        errors = self.model_parts().approximation_error[picks]
        return TableLayout.of(Approximant.of(function, errors))

    def _wrapper(self, outputs: int, options: dict[str, Any]) -> Wrapper:
        Ts = None if options["Ts"] is None else positive(options["Ts"], "Ts")
        return Wrapper("pwasFunctionInterface", ports(x=self.function.inputs), ports(y=outputs), Ts)


def ports(**counts: int) -> list[str]:
    """Number the ports of each kind: `ports(x=2, p=1)` gives x1, x2 and p1."""
    return [f"{kind}{k + 1}" for kind, signals in counts.items() for k in range(signals)]


def _interface(circuit: vhdl_code.Circuit, wrapper: Wrapper, frequency: float) -> dict[str, str]:
    """Return the wrapper's file. Without a Ts, each result starts the next."""
    cycles = circuit.latency if wrapper.Ts is None else wrapper.Ts * frequency
    if not circuit.latency - 0.5 < cycles < 2**63:
        raise InputError(
            f"At a frequency of {frequency:g}, Ts is {cycles:.6g} clock cycles. It must be from "
            f"{circuit.latency}, which the circuit takes, to 2^63"
        )
    source = circuit.render("interface", period=round(cycles), **wrapper._asdict())
    return {f"{wrapper.entity}.vhd": source}


def _fixed_point(layout: TableLayout, options: dict[str, Any]) -> FixedPoint:
    """Quantise a table. coeffResolution defaults to the inputs', and the outputs' to that."""
    function = layout.function
    widths: list[int] = []
    for key in ("inputResolution", "coeffResolution", "outputResolution"):
        given = options[key]
        widths.append(widths[-1] if given is None else vhdl_code.checked_bits(given, key))
    x = word_of(options, "input", widths[0], function.inputs)
    y = word_of(options, "output", widths[2], function.outputs)
    weight_bits = widths[1] + guard_bits_for(len(layout.tables) or 1)
    return quantised(layout, x, y, weight_bits)


def word_of(options: dict[str, Any], side: str, bits: int, signals: int) -> Word:
    """Return the word of the "input" or the "output" side, with each signal's codes."""
    kind, span = f"{side}Representation", f"{side}Range"
    word = Word(bits, one_of(text(options[kind]), ("signed", "unsigned"), kind) == "signed")
    ends = read_options(options[span], dict(zip(("min", "max"), word.limits, strict=True)), span)
    return word._replace(codes=word._replace(codes=ends.values()).code_range(signals, span))


def folder_for(options: dict[str, Any], stem: str) -> Path:
    """Return the folder asked for, or the first unused one of stem_1, stem_2 and so on."""
    unused = (path for k in count(1) if not (path := Path(f"{stem}_{k}")).exists())
    given = text(options["folder"])
    return next(unused) if given is None or str(given) == "" else checked_path(given, "folder")


def result_of(report: Report) -> dict[str, Any]:
    """Return the fields that every generator gives."""
    function, model = report.numbers.layout.function, report.model
    x, y = (model.x, model.y) if model else (None, None)
    return {
        "memory_size": function.size,
        "range": limits("x", function.domain, x) | limits("u", report.output_range, y),
        "folder": str(report.files[0].parent),
        "report": report,
    }


def limits(letter: str, ends: FloatArray, scaling: Scaling | None) -> dict[str, Any]:
    """Return the fields of `range` for "x" or "u". In floating point, a value is its own code."""
    codes = ends if scaling is None else scaling.encode(ends)
    names = (f"{letter}{end}{form}" for form in ("", "_cir") for end in ("min", "max"))
    return dict(zip(names, np.vstack([ends, codes]), strict=True))


def circuit_facts(report: Any, x: Scaling, y: Scaling) -> dict[str, Any]:
    """Return the fields that `generateVHDL` adds."""
    return {
        "report": report,
        "latency": report.latency,
        "cycles": report.latency,
        "multiplier": report.multipliers,
        "scale_x": {"A": 1 / x.step, "b": -x.offset / x.step},
        "scale_u": {"A": y.step.copy(), "b": y.offset.copy()},
    }
