"""C sources as an FMI 2 co-simulation unit: a zip of its description, its sources and a binary."""

import io
import re
import shutil
import struct
import sys
import uuid
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from xml.etree import ElementTree

from mobydic.errors import InputError
from mobydic.export.rendering import render
from mobydic.export.verification import build_library
from mobydic.writing import write_file, write_files

PLATFORMS = {"linux": ("linux", "so"), "darwin": ("darwin", "dylib"), "win32": ("win", "dll")}
NOT_IN_A_NAME = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")  # XML or FMI forbids these


class Variable(NamedTuple):
    """A real input, output or parameter of a unit."""

    name: str
    start: float = 0.0


@dataclass(frozen=True)
class Unit:
    """A model's C, and the statements by which a unit runs it.

    The statements may use `unit->inputs`, `unit->outputs`, `unit->parameters` and `unit->state`.
    """

    description: str
    sources: Mapping[str, str]
    header: str
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    parameters: Sequence[Variable] = ()
    state: str = "char"
    """The C type of the state."""
    start: str = ""
    """Sets the state for the start of a run."""
    step: str = ""
    """Advances the state by a sample, or by the time `h`. It may set `status` to warn."""
    read: str = ""
    """Brings the outputs up to date before they are read."""
    feedthrough: bool = False
    """Whether an input can change an output before the next step."""
    period: float | None = None
    """The time between samples. None makes each communication step one."""
    at_end: bool = False
    """Whether a sample is taken at the end of its period, as a discrete plant's step is."""
    has_globals: bool = False
    """Whether the C keeps anything outside its state."""


@dataclass(frozen=True, eq=False)
class FMUReport:
    """What `export_fmu` returns. Print it for a summary."""

    name: str
    """The model identifier."""
    path: Path
    """The file written."""
    inputs: tuple[str, ...]
    """The names of the input variables."""
    outputs: tuple[str, ...]
    """The names of the output variables."""
    platform: str | None
    """That of the binary, such as "linux64". None if the unit has only its sources."""
    code: Any = field(repr=False)
    """The report on the C inside, with its errors. A plant has none."""

    def __str__(self) -> str:
        binary = f"and a binary for {self.platform}" if self.platform else "only"
        return (
            f"{self.path.name}: an FMI 2 co-simulation unit, with C sources {binary}\n"
            f"  inputs: {', '.join(self.inputs)}\n  outputs: {', '.join(self.outputs)}"
        )


def require_compiler() -> None:
    """Refuse before any work if no binary can be built here."""
    if sys.platform not in PLATFORMS or shutil.which("gcc") is None:
        raise InputError(
            "A unit's binary needs gcc on the PATH, under Linux, macOS or Windows. Pass "
            "binary=False for a unit of sources, which its importer compiles"
        )


def write_fmu(unit: Unit, path: Path, name: str, binary: bool, code: Any = None) -> FMUReport:
    """Pack a unit. The same sources always get the same GUID."""
    variables = _distinct([*unit.inputs, *unit.outputs, *unit.parameters])
    guid = f"{{{uuid.uuid5(uuid.NAMESPACE_OID, repr((name, unit)))}}}"
    glue = render("fmu/unit.c", name=name, unit=unit, guid=guid, variables=variables)
    sources = {f"{name}_fmi2.c": glue, **unit.sources}
    members: dict[str, str | bytes] = {
        "modelDescription.xml": _description(unit, name, guid, variables, list(sources)),
        **{f"sources/{file}": text for file, text in sources.items()},
    }
    platform = None
    if binary:
        system, suffix = PLATFORMS[sys.platform]
        platform = f"{system}{8 * struct.calcsize('P')}"
        members[f"binaries/{platform}/{name}.{suffix}"] = _compiled(sources, suffix)
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    names, inputs = [variable.name for variable in variables], len(unit.inputs)
    ports = tuple(names[:inputs]), tuple(names[inputs : inputs + len(unit.outputs)])
    return FMUReport(name, write_file(path, packed.getvalue()), *ports, platform, code)


def _distinct(variables: list[Variable]) -> list[Variable]:
    """Return the variables under names that are valid, and numbered where they would repeat."""
    found: dict[str, Variable] = {}
    for variable in variables:
        stem = name = NOT_IN_A_NAME.sub(" ", variable.name).strip() or "signal"
        copies = 1
        while name in found:
            copies += 1
            name = f"{stem}_{copies}"
        found[name] = variable._replace(name=name)
    return list(found.values())


def _compiled(sources: Mapping[str, str], suffix: str) -> bytes:
    with TemporaryDirectory() as scratch:
        paths = [path for path in write_files(scratch, sources) if path.suffix == ".c"]
        # Hidden symbols let two units with the same inner names share a process.
        flags = "-DWITHOUT_FMI_HEADERS", "-fvisibility=hidden"
        return build_library(paths, Path(scratch, f"unit.{suffix}"), *flags).read_bytes()


def _description(
    unit: Unit, name: str, guid: str, variables: list[Variable], files: list[str]
) -> bytes:
    """Return modelDescription.xml. A variable's value reference is its place among them all."""
    add = ElementTree.SubElement
    root = ElementTree.Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=name,
        guid=guid,
        description=unit.description,
        generationTool="mobydic",
    )
    simulation = add(
        root,
        "CoSimulation",
        modelIdentifier=name,
        canHandleVariableCommunicationStepSize="true",
        canNotUseMemoryManagementFunctions="true",
        canBeInstantiatedOnlyOncePerProcess=str(unit.has_globals).lower(),
    )
    listed = add(simulation, "SourceFiles")
    for file in files:
        if file.endswith(".c"):
            add(listed, "File", name=file)
    if unit.period:
        add(root, "DefaultExperiment", startTime="0", stepSize=repr(float(unit.period)))
    declared, structure = add(root, "ModelVariables"), add(root, "ModelStructure")
    outputs, initial = add(structure, "Outputs"), add(structure, "InitialUnknowns")
    kinds = ["input"] * len(unit.inputs) + ["output"] * len(unit.outputs)
    kinds += ["parameter"] * len(unit.parameters)
    for k, (variable, kind) in enumerate(zip(variables, kinds, strict=True)):
        scalar = add(declared, "ScalarVariable", name=variable.name, valueReference=str(k))
        scalar.set("causality", kind)
        scalar.set("variability", "fixed" if kind == "parameter" else "continuous")
        add(scalar, "Real", {} if kind == "output" else {"start": repr(float(variable.start))})
        if kind == "output":  # with no list of dependencies, an output depends on every input
            direct = {} if unit.feedthrough else {"dependencies": ""}
            add(outputs, "Unknown", {"index": str(k + 1), **direct})
            add(initial, "Unknown", index=str(k + 1))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="UTF-8", xml_declaration=True))
