"""`mobydic.save` and `mobydic.load`. A path's suffix picks the format.

Each format is imported on first use, because each brings large libraries.
"""

import codecs
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mobydic.errors import InputError
from mobydic.io.saved import Saved
from mobydic.progress import working
from mobydic.writing import FilePath, checked_path, writable_file, write_file

if TYPE_CHECKING:
    from mobydic.simplicial.model import ModelLike

OTHER_FORMATS = (".mat", ".m", ".csv", ".tsv", ".xlsx", ".dcm")
SHEETS = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")  # that `load` reads


@working("Saving")
def save(
    model: "ModelLike",
    path: FilePath,
    *,
    name: str | None = None,
    kind: str | None = None,
    template: FilePath | None = None,
) -> Path:
    """Write a model to a JSON file that keeps every bit of it, and return the file's path.

    Args:
        model: A function, a sensor or a controller. Or what holds one, such as a `Fit`, a fitted
            `PWASRegressor` or one of the MATLAB classes.
        path: A path that ends in .json, or has no suffix. One that ends in .mat, .m, .csv, .tsv,
            .xlsx or .dcm gets the table in that format instead. A DCM file that exists keeps its
            other entries, byte for byte.
        name: The DCM entry to replace or to add. By default, that of the fit's base or the output.
        kind: Of a new DCM entry: "plain", "fixed" or "group".
        template: A DCM file whose entries a new file starts with.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> mobydic.save(f, "gain.json").name
        'gain.json'
        >>> mobydic.save(f, "gain.csv").read_text().split()
        ['x0,y', '0.0,0.0', '1.0,10.0', '3.0,12.0']
    """
    from mobydic.io import model_file

    target, saved = checked_target(path), _as_saved(model)
    if target.suffix.lower() == ".dcm":
        from mobydic.io.dcm import save_dcm

        source = None if template is None else checked_path(template, "template")
        return save_dcm(model, target, _checked_name(name), kind, source)
    _require_none(f"{target.name}, which is no DCM file", name=name, kind=kind, template=template)
    if target.suffix.lower() not in OTHER_FORMATS:
        return write_file(target, model_file.text_of(saved))
    _save_table(saved.model, target)
    return target


def checked_target(path: FilePath) -> Path:
    """Return the path, or raise if `save` could not write it. Call it before long work."""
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


def load(
    path: FilePath,
    name: str | None = None,
    *,
    interpolation: str | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Any:
    """Return the `PWASFunction`, `VirtualSensor` or `TableController` in a file.

    Args:
        path: A model file, a .mat file that holds a function, a DCM file, or a curve or a map in
            CSV or Excel.
        name: Which of several tables: a DCM entry; or a sheet's table by its title, its output, its
            sheet or its top left cell.
        interpolation: How a sheet's map is read. By default as its notes say, or else bilinearly.
        sheet: As in `open_table`. By default all sheets are searched.
        separator: As in `open_table`.
        decimal: As in `open_table`.
        encoding: As in `open_table`.

    Example:
        >>> import mobydic
        >>> f = mobydic.PWASFunction.from_table([0, 1, 3], [0, 10, 12])
        >>> path = mobydic.save(f, "gain.json")
        >>> mobydic.load(path)([0.5, 2.0])
        array([ 5., 11.])
        >>> from pathlib import Path
        >>> _ = Path("map.csv").write_text("rpm \\\\ load,20,40\\n1000,30,40\\n2000,32,46\\n")
        >>> float(mobydic.load("map.csv")([1500, 30]))
        37.0
    """
    form = {"sheet": sheet, "separator": separator, "decimal": decimal, "encoding": encoding}
    return read(path, name, interpolation=interpolation, **form).model


@working("Loading")
def read(path: FilePath, name: str | None = None, **options: Any) -> Saved:
    """Return the model in a file as `load` does, together with the record of its fit.

    Args:
        path: Any file that `load` takes.
        name: Which of several tables.
        options: The other options of `load`.

    Example:
        >>> import mobydic
        >>> result = mobydic.fit([0, 1, 2, 3], [1, 3, 5, 7], grid=1, lam=0)
        >>> f, record = mobydic.io.read(mobydic.save(result, "line.json"))
        >>> record["rows"]
        4
    """
    from mobydic.io import model_file
    from mobydic.simplicial import ComposedFunction
    from mobydic.simplicial.model import Approximant

    source, name = checked_path(path), _checked_name(name)
    if is_sheet(source):
        from mobydic.io.maps import load_sheet

        return Saved(load_sheet(source, name, **options))
    _require_none(f"{source.name}, which is no sheet", **options)
    if source.suffix.lower() == ".dcm":
        from mobydic.io.dcm import load_dcm

        return Saved(load_dcm(source, name))
    _require_none(f"{source.name}, which holds one model", name=name)
    if source.suffix.lower() == ".mat":
        from mobydic.io.toolbox import load_mat

        return Saved(load_mat(source))
    if source.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"{source} is not a model file. A model is loaded from .json, .mat, .dcm or a sheet"
        )
    saved = model_file.read(source)
    # An approximation's error is in its record, and its exports must state it.
    record = saved.record or {}
    if (measured := record.get("max_error")) is None:
        return saved
    if isinstance(saved.model, ComposedFunction):
        return saved._replace(model=saved.model.with_error(measured))
    return saved._replace(model=Approximant.of(saved.model, measured, record.get("export")))


def is_sheet(path: Path) -> bool:
    """Tell whether `load` takes a file for a sheet."""
    if path.suffix.lower() != ".txt" or not path.is_file():
        return path.suffix.lower() in SHEETS
    with path.open("rb") as file:  # a model file may have been given this suffix
        return not file.read(64).lstrip(codecs.BOM_UTF8 + b" \r\n\t").startswith(b"{")


def _checked_name(name: Any) -> str | None:
    if name is not None and not (isinstance(name, str) and name.strip()):
        raise InputError(f"name must be a table's name, not {name!r}")
    return name


def _require_none(file: str, **options: Any) -> None:
    if given := [key for key, value in options.items() if value is not None]:
        raise InputError(f"{given[0]} (--{given[0]}) does not apply to {file}")


def _as_saved(model: "ModelLike") -> Saved:
    """Return what a file keeps of a model. Of a fit, that is its function and a record."""
    from mobydic.io.records import export_record, record_of
    from mobydic.regression.result import Fit
    from mobydic.simplicial.model import parts_of

    if isinstance(model, Saved):
        return model._replace(model=_as_saved(model.model).model)
    parts = parts_of(model)
    if parts.kind != "function":
        return Saved(parts.source)
    if isinstance(parts.source, Fit):
        return Saved(parts.whole, record_of(parts.source))
    if parts.max_error is None:
        return Saved(parts.whole)
    return Saved(parts.whole, {"max_error": parts.max_error.tolist(), **export_record(parts)})


def _save_table(model: Any, target: Path) -> None:
    from mobydic.export import export_matlab
    from mobydic.io import sheets, toolbox

    match target.suffix.lower():
        case ".mat":
            toolbox.save_mat(_as_table(model), target)
        case ".m":
            export_matlab(model, target.parent, name=target.stem)
        case _:
            sheets.save_table(_as_table(model), target)


def _as_table(model: Any) -> Any:
    """Return a model for a format that holds only tables, with a warning if that changes it."""
    from mobydic.simplicial import ComposedFunction

    if not isinstance(function := model.model_parts().whole, ComposedFunction):
        return model
    table = function.at_vertices()
    warnings.warn(
        "This format holds only the function's values at the vertices. Between them, those do not "
        "follow its limits as it does. A .json or .m file holds the whole function",
        stacklevel=5,
    )
    return table
