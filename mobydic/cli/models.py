"""A command's models, which may be single tables of a DCM file or a sheet."""

import re
from pathlib import Path
from typing import Any

from mobydic.cli.flags import SHEET_OPTIONS
from mobydic.errors import InputError, SeveralTablesError
from mobydic.io import Saved, read
from mobydic.io.files import is_sheet

_ADVISES_FLAG = re.compile(rf"\(--({'|'.join(SHEET_OPTIONS)}) ").search


def is_dcm(path: Path | None) -> bool:
    """Tell a DCM file by its suffix, as `load` and `save` do."""
    return path is not None and path.suffix.lower() == ".dcm"


def take_model(
    given: dict[str, Any], path: Path, name: str | None, has_data: bool = False, **options: Any
) -> Saved:
    """Read a model. Without a data file, flags such as --decimal describe the model's sheet."""
    if not has_data and is_sheet(path):
        options |= {flag: given.pop(flag) for flag in SHEET_OPTIONS}
    elif not has_data and (stated := [flag for flag in SHEET_OPTIONS if given.pop(flag)]):
        raise InputError(f"--{stated[0]} describes a data file or a sheet, and none is given")
    try:
        return read(path, name, **options)
    except InputError as error:
        if not (has_data and _ADVISES_FLAG(str(error))):
            raise
        raise type(error)(
            f"{error}. Here that flag would describe the data, so first convert the sheet with it: "
            f"mobydic export {path.name} -o table.json"
        ) from None


def take_model_for(
    given: dict[str, Any], path: Path, name: str | None, has_data: bool = False, **options: Any
) -> Saved:
    """Read a model where `name` has another use too. It picks a table only if there are several."""
    try:
        saved = take_model(own := dict(given), path, None, has_data, **options)
    except SeveralTablesError:
        if name is None:
            raise
        return take_model(given, path, name, has_data, **options)
    for flag in given.keys() - own.keys():
        del given[flag]
    return saved
