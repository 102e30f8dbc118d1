"""The toolbox's `generateC` and `generateVHDL`, for what runs as an embedded system."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from mobydic.arguments import finite_array, flag
from mobydic.control.embedded import EmbeddedSystem, c_code
from mobydic.control.embedded.exporting import Converters, EmbeddedReport
from mobydic.control.embedded.online_solver import MAX_ITERATIONS, PENALTY
from mobydic.control.embedded.vhdl_code import GUARD_BITS
from mobydic.errors import InputError
from mobydic.export.scaling import MAX_BITS, Word
from mobydic.export.vhdl_code import DEFAULT_BITS, checked_bits
from mobydic.matlab.codegen import VHDL_OPTIONS, circuit_facts, folder_for, limits, word_of
from mobydic.matlab.options import given_once, read_options, text

RANGE_FIELDS = {"x": "x", "u": "u", "p": "p", "d": "d", "r": "xref", "y": "y"}
ADMM_DEFAULTS = {"regPar": 2, "maxIter": 40}  # the toolbox's, for a struct that lacks one
CONVERTER_OPTIONS = {
    "inputResolution": DEFAULT_BITS,
    **dict.fromkeys(["outputResolution", "inputRange", "outputRange"]),
    **dict.fromkeys(["inputRepresentation", "outputRepresentation"]),
}
COMMON_OPTIONS = dict.fromkeys(["folder", "range", "defaultOutput", "ADMMparameters"])
C_OPTIONS = {"dtype": "float", "generate_main": None, "generateMain": None}
GRID_OPTIONS = dict.fromkeys(["np", "P", "nsamples"])
# Scripts pass these, and the circuit is the same whatever they say: it always has its timer and
# its converters' scaling, and it holds no solver.
IGNORED_IN_VHDL = ("useADC", "useDAC", "generateInterface", "coeffIntResolution", "fpgaBoard")


class GeneratesEmbeddedCode:
    """The toolbox's code generators, for a class that can give a core `EmbeddedSystem`."""

    _code_name: ClassVar[str]  # of the C module and of the entity

    def generateC(self, opts: Any = None) -> dict[str, Any]:
        """Write a C module that takes a step at each tick, and a main.c around the converters.

        `opts` has `folder`, `range`, `dtype`, `defaultOutput`, `generate_main` (1), the converters'
        `inputResolution`, `outputResolution`, `inputRange` and `outputRange`, and for an exact law
        `ADMMparameters`. The result has `memory_size`, `range`, `folder` and the core `report`.
        """
        options = read_options(opts, COMMON_OPTIONS | CONVERTER_OPTIONS | C_OPTIONS, "opts")
        system, dtype = self._embedded_for(options), c_code.real_type(text(options["dtype"]))
        iterations, penalty = MAX_ITERATIONS, PENALTY
        if options["ADMMparameters"] is not None:
            given = read_options(options["ADMMparameters"], ADMM_DEFAULTS, "ADMMparameters")
            iterations, penalty = given["maxIter"], given["regPar"]
        law = c_code.law_code(system, f"{self._code_name}_law", dtype, iterations, penalty)
        return write_module(system, self._code_name, self._with_extras(law, system, dtype), options)

    def generateVHDL(self, opts: Any = None) -> dict[str, Any]:
        """Write one entity with its timer, the table inside it, and their test benches.

        `opts` has those of a function's `generateVHDL`, and `range`. An exact law is replaced by
        the table that approximates it, on the grid `np` or `P` if one is given. The report is then
        printed, `approximates` in the result is true, and `audit` holds what is known of the table.
        """
        known = COMMON_OPTIONS | VHDL_OPTIONS | CONVERTER_OPTIONS | GRID_OPTIONS
        options = read_options(opts, known | dict.fromkeys(IGNORED_IN_VHDL), "opts")
        system, law_bits = self._embedded_for(options), options["coeffResolution"]
        if law_bits is not None:
            law_bits = min(checked_bits(law_bits, "coeffResolution") + GUARD_BITS, MAX_BITS)
        report = system.export_vhdl(
            folder_for(options, "FPGA_circuit"),
            self._code_name,
            frequency=options["frequency"],
            architecture=text(options["architecture"]),
            law_bits=law_bits,
            grid=given_once([options["np"], options["P"]], "The grid, as np and as P,"),
            samples=options["nsamples"],
            **_words(system, options),
        )
        if report.approximates:
            print(report)
        facts = circuit_facts(report, *report.circuit.model.converters)
        return (
            _result(report) | facts | {"approximates": report.approximates, "audit": report.audit}
        )

    @property
    def _core_parts(self) -> tuple[Any, Any]:
        """The core objects of the controller and the observer, or None for each."""
        raise NotImplementedError

    def _embedded_for(self, options: dict[str, Any]) -> EmbeddedSystem:
        """Return the core system that the options describe."""
        bare = EmbeddedSystem(*self._core_parts)  # which knows how long each signal is
        ranges = self._ranges_for(bare, options)
        return replace(bare, ranges=ranges, default_output=options.get("defaultOutput"))

    def _ranges_for(self, bare: EmbeddedSystem, options: dict[str, Any]) -> dict[str, Any]:
        """Return the core's `ranges`, for a system that has none yet."""
        return read_ranges(options["range"], bare.sizes)

    def _with_extras(
        self, law: c_code.LawCode | None, system: EmbeddedSystem, dtype: str
    ) -> c_code.LawCode | None:
        """Return the law's code, with any further files that the class writes."""
        return law


def read_ranges(given: Any, sizes: Mapping[str, int]) -> dict[str, Any]:
    """Return the core's `ranges` for a struct with xmin, xmax and so on.

    The fields of a signal that has no entries are passed over.
    """
    names = {signal: (f"{word}min", f"{word}max") for signal, word in RANGE_FIELDS.items()}
    fields = read_options(given, {name: None for pair in names.values() for name in pair}, "range")
    ranges = {}
    for signal, (low, high) in names.items():
        if (fields[low] is None) != (fields[high] is None):
            raise InputError(f"range needs both {low} and {high}, or neither")
        if fields[low] is not None and sizes[signal]:
            ranges[signal] = fields[low], fields[high]
    return ranges


def write_module(
    system: EmbeddedSystem, name: str, law: c_code.LawCode | None, options: dict[str, Any]
) -> dict[str, Any]:
    """Write the C module around a law, and return the toolbox's result."""
    asked = given_once([options["generate_main"], options["generateMain"]], "generate_main")
    has_main = asked is None or flag(asked, "generate_main")
    has_ranges = np.isfinite(np.hstack([system.box("inputs"), system.box("outputs")])).all()
    converters = None
    if has_main or has_ranges:  # a main loop needs them, so there a missing range is an error
        converters = Converters.of(system, **_words(system, options))
    folder, dtype = folder_for(options, "C_code"), c_code.real_type(text(options["dtype"]))
    main_file = "main.c" if has_main else None
    return _result(c_code.write_c(system, folder, name, dtype, law, converters, main_file))


def _words(system: EmbeddedSystem, options: dict[str, Any]) -> dict[str, Any]:
    """Return the core's options for the converters' words, by default equally wide."""
    x = _word(system, options, "input", DEFAULT_BITS)
    y = _word(system, options, "output", x.bits)
    inputs = {"bits": x.bits, "signed": x.signed, "input_codes": x.codes}
    return inputs | {"output_bits": y.bits, "output_signed": y.signed, "output_codes": y.codes}


def _word(system: EmbeddedSystem, options: dict[str, Any], side: str, default_bits: int) -> Word:
    """Return the word of the converters on one side, "input" or "output"."""
    resolution, kind, span = f"{side}Resolution", f"{side}Representation", f"{side}Range"
    given = options[resolution]
    bits = checked_bits(default_bits if given is None else given, resolution)
    if options[kind] is None:
        # Scripts for C give codes such as 0 to 4095 with no word on their representation.
        highest = read_options(options[span], {"min": None, "max": 0}, span)["max"]
        fits_signed = (finite_array(highest, span) < 2 ** (bits - 1)).all()
        options = options | {kind: "signed" if fits_signed else "unsigned"}
    return word_of(options, side, bits, len(system.ports(f"{side}s")))


def _result(report: EmbeddedReport) -> dict[str, Any]:
    """Return the fields that both generators give. As for a table, "x" stands for all inputs."""
    system, (x, u) = report.system, report.converters or (None, None)
    return {
        "memory_size": report.weights,
        "range": limits("x", system.box("inputs"), x) | limits("u", system.box("outputs"), u),
        "folder": str(report.files[0].parent),
        "report": report,
    }
