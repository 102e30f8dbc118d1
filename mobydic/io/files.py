"""`mobydic.save` and `mobydic.load`. A path's suffix picks the format.

Each format is imported on first use, because each brings large libraries.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from mobydic.errors import InputError
from mobydic.io.saved import Saved
from mobydic.writing import FilePath, checked_path, writable_file, write_file

if TYPE_CHECKING:
    from mobydic.simplicial.model import ModelLike

OTHER_FORMATS = (".mat", ".m", ".csv", ".tsv", ".xlsx")


def save(model: "ModelLike", path: FilePath) -> Path:
    """Write a function, a sensor or a controller to a JSON file that keeps every bit of it.

    `model` may also hold one, as a `Fit`, a fitted `PWASRegressor` and the MATLAB classes do. A
    path that ends in .mat, .m, .csv, .tsv or .xlsx gets the table in that format instead. Any
    other suffix is refused.
    """
    from mobydic.io import model_file

    target, saved = checked_target(path), _as_saved(model)
    if target.suffix.lower() not in OTHER_FORMATS:
        return write_file(target, model_file.text_of(saved))
    _save_table(saved.model, target)
    return target


def checked_target(path: FilePath) -> Path:
    """Return the path if `save` can write what its name promises. Ask before long work."""
    target = writable_file(path)
    if (suffix := target.suffix.lower()) not in ("", ".json", *OTHER_FORMATS):
        raise InputError(
            f"A model is saved as .json, or its table as {', '.join(OTHER_FORMATS)}, but not as "
            f"{suffix}. Name it {target.name}.json. C and VHDL come from an export"
        )
    if suffix == ".m":
        from mobydic.export.names import checked_name

        checked_name(target.stem, "MATLAB")
    return target


def load(path: FilePath) -> Any:
    """Return the `PWASFunction`, `VirtualSensor` or `TableController` in a .json or .mat file."""
    return read(path).model


def read(path: FilePath) -> Saved:
    """Return what `load` does, with the record of its fit."""
    from mobydic.io import model_file
    from mobydic.simplicial.model import Approximant

    source = checked_path(path)
    if source.suffix.lower() == ".mat":
        from mobydic.io.toolbox import load_mat

        return Saved(load_mat(source))
    if source.suffix.lower() in OTHER_FORMATS:
        raise InputError(f"{source} is not a model file. A model is loaded from .json or .mat")
    saved = model_file.read(source)
    if (measured := (saved.record or {}).get("max_error")) is None:
        return saved
    return saved._replace(model=Approximant.of(saved.model, measured))  # for its exports to state


def _as_saved(model: "ModelLike") -> Saved:
    """Return what a file keeps of a model. Of a fit, that is its function and a record."""
    from mobydic.io.records import record_of
    from mobydic.regression.results.result import Fit
    from mobydic.simplicial.model import parts_of

    if isinstance(model, Saved):
        return model._replace(model=_as_saved(model.model).model)
    parts = parts_of(model)
    if parts.kind != "function":
        return Saved(parts.source)
    return Saved(parts.function, record_of(parts.source) if isinstance(parts.source, Fit) else None)


def _save_table(model: Any, target: Path) -> None:
    from mobydic.export import export_matlab
    from mobydic.io import sheets, toolbox

    match target.suffix.lower():
        case ".mat":
            toolbox.save_mat(model, target)
        case ".m":
            export_matlab(model, target.parent, name=target.stem)
        case _:
            sheets.save_table(model, target)
