"""`generateSimulinkModel`, as FMI 2 units that Simulink imports."""

import shutil
from typing import Any

from mobydic.arguments import flag
from mobydic.control.embedded import EmbeddedSystem
from mobydic.control.fmu import export_fmu
from mobydic.control.mpc import LinearSystem
from mobydic.errors import InputError
from mobydic.matlab.codegen import folder_for
from mobydic.matlab.embedded_codegen import GeneratesEmbeddedCode
from mobydic.matlab.options import fields, read_options
from mobydic.writing import write_files


class _Attached(GeneratesEmbeddedCode):
    """The code generators for what is attached to a plant."""

    _code_name = "embeddedSystem"

    def __init__(self, system: EmbeddedSystem) -> None:
        self._system = system

    @property
    def _core_parts(self) -> tuple[Any, Any]:
        return self._system.controller, self._system.observer


def write_model(
    plant: LinearSystem, attached: EmbeddedSystem | None, opts: Any, vhdlOpts: Any
) -> dict[str, Any]:
    """Write plant.fmu, a unit for what is attached, and if asked its VHDL. Print what they are."""
    options = read_options(opts, {"folder": None, "simVHDL": 0}, "opts")
    folder, has_compiler = folder_for(options, "simulink_model"), bool(shutil.which("gcc"))
    result: dict[str, Any] = {"folder": str(folder)}
    note = "No Simulink model is written, but FMI 2 co-simulation units for its FMU block"
    note += "." if has_compiler else ", with only their sources, since gcc is not on the PATH."
    if flag(options["simVHDL"], "simVHDL"):
        if attached is None:
            raise InputError("simVHDL needs a controller or an observer")
        circuit = {"folder": folder / "vhdl"} | fields(vhdlOpts, "vhdlOpts")
        result["vhdl"] = _Attached(attached).generateVHDL(circuit)
        note += f" They run C. The VHDL, for an HDL simulator, is in {result['vhdl']['folder']}."
    models: dict[str, Any] = {"plant": plant}
    if attached is not None:
        models["observer" if attached.controller is None else "controller"] = attached
    write_files(folder, {})  # makes the folder
    units = [
        export_fmu(model, folder / f"{name}.fmu", binary=has_compiler)
        for name, model in models.items()
    ]
    print(note, *units, "Connect the ports that have the same name.", sep="\n")
    return result | {"files": [str(unit.path) for unit in units], "units": units, "note": note}
