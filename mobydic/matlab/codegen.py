"""`generateC` and `generateVHDL`, with the toolbox's files, entry points, ports and options."""

from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from mobydic.arguments import flag, one_of, positive
from mobydic.export import Report, Scaling, c_code, c_types, vhdl_code
from mobydic.export.fixed_point import FixedPoint, guard_bits_for
from mobydic.export.layout import Layout
from mobydic.export.scaling import Word
from mobydic.matlab.options import is_struct, output_indices, read_options, text
from mobydic.simplicial import PWASFunction
from mobydic.writing import checked_path

C_OPTIONS = {"folder": None, "generateMain": 0, "dtype": "float", "tolerance": None}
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


class GeneratesCode:
    """The toolbox's code generators, for a class that has a core `function`."""

    _c_names = ("pwas_fun", "calculatePWAS")  # of the files, and of the entry point

    @property
    def function(self) -> PWASFunction:
        """The core object."""
        raise NotImplementedError

    def generateC(self, opts: Any = None) -> dict[str, Any]:
        """Write `void calculatePWAS(float *x, float *u)` to pwas_fun.h and pwas_fun.c.

        A controller writes `control` to controller.h and controller.c. `opts` has `folder`,
        `dtype`, `tolerance`, and `generateMain` for a main.c that runs test vectors. The result
        has `memory_size` in bytes, `range`, the `folder`, and the core `report`.
        """
        options, function = read_options(opts, C_OPTIONS, "opts"), self.function
        with_main = flag(options["generateMain"], "generateMain")
        interface = c_code.Interface(
            *self._c_names,
            test_file="main.c" if with_main else None,
            test_has_main=True,
            output="u",
            const_input=False,
            macros={
                "nDim": function.inputs,
                "nY": function.outputs,
                "nWeight": function.basis.size,
            },
        )
        layout = Layout.of(function)
        numbers = c_types.numbers_for(layout, text(options["dtype"]), options["tolerance"])
        return result_of(c_code.write_c(numbers, folder_for(options, "C_code"), interface))

    def generateVHDL(self, idx: Any = None, opts: Any = None) -> dict[str, Any]:
        """Write the entity `pwasFunction` and its test bench, for the outputs `idx` or for all.

        The result adds to that of `generateC`: `latency` in seconds and its `cycles`, the count
        `multiplier`, `scale_x` (code = A * x + b) and `scale_u` (value = A * code + b).
        """
        if opts is None and is_struct(idx):
            idx, opts = None, idx
        options = read_options(opts, VHDL_OPTIONS, "opts")
        architecture = one_of(
            text(options["architecture"]), vhdl_code.ARCHITECTURES, "architecture"
        )
        frequency = positive(options["frequency"], "frequency")
        model = _fixed_point(_picked(self.function, idx), options)
        circuit = vhdl_code.Circuit("pwasFunction", architecture, model)
        report = vhdl_code.write_vhdl(circuit, folder_for(options, "FPGA_circuit"))
        return result_of(report) | circuit_facts(report, frequency, model.x, model.y)


def _picked(function: PWASFunction, idx: Any) -> PWASFunction:
    picks, names = output_indices(idx, function.outputs), function.output_names
    weights = function.weights.reshape(function.basis.size, -1)[:, picks]
    return replace(function, weights=weights, output_names=names and tuple(names[k] for k in picks))


def _fixed_point(function: PWASFunction, options: dict[str, Any]) -> FixedPoint:
    widths: list[int] = []
    for key in ("inputResolution", "coeffResolution", "outputResolution"):
        given = options[key]
        widths.append(widths[-1] if given is None else vhdl_code.checked_bits(given, key))
    x = word_of(options, "input", widths[0], function.inputs)
    y = word_of(options, "output", widths[2], function.outputs)
    weight_bits = widths[1] + guard_bits_for(len(function.basis.terms))
    return FixedPoint.of(Layout.of(function), x, y, weight_bits)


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
    (xmin, xmax), (umin, umax) = report.numbers.layout.function.domain.copy(), report.output_range
    return {
        "memory_size": report.bytes,
        "range": {"xmin": xmin, "xmax": xmax, "umin": umin, "umax": umax},
        "folder": str(report.files[0].parent),
        "report": report,
    }


def circuit_facts(report: Any, frequency: float, x: Scaling, y: Scaling) -> dict[str, Any]:
    """Return the fields that `generateVHDL` adds."""
    return {
        "report": report,
        "latency": report.latency / frequency,
        "cycles": report.latency,
        "multiplier": report.multipliers,
        "scale_x": {"A": 1 / x.step, "b": -x.offset / x.step},
        "scale_u": {"A": y.step.copy(), "b": y.offset.copy()},
    }
