"""From templates to files."""

import os
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from mobydic.errors import InputError
from mobydic.export import literals
from mobydic.export.names import quoted

if TYPE_CHECKING:
    from jinja2 import Environment

Folder = str | os.PathLike[str]
ROW_WIDTH = 92


def render(template: str, **facts: Any) -> str:
    """Fill in one of the files under templates/."""
    return _environment().get_template(template).render(facts)


def write_files(folder: Folder, texts: Mapping[str, str]) -> tuple[Path, ...]:
    """Write the files of one export, and touch no other. None is replaced until all are written."""
    if not isinstance(folder, str | os.PathLike):
        raise InputError(f"folder must be a path, not {type(folder).__name__}")
    home = Path(folder).expanduser().absolute()
    if home.exists() and not home.is_dir():
        raise InputError(f"folder must be a folder, but {home} is a file")
    drafts = {home / name: home / f".{name}.{uuid4().hex}" for name in texts}
    for path in filter(Path.is_dir, drafts):
        raise InputError(f"{path} is a folder, so the file of that name cannot be written")
    home.mkdir(parents=True, exist_ok=True)
    try:
        for draft, text in zip(drafts.values(), texts.values(), strict=True):
            draft.write_text(text, encoding="ascii", newline="\n")
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
    return tuple(drafts)


def rows(entries: Iterable[str], length: int | None = None) -> str:
    """Align entries in columns, between commas. Each run of `length` starts a line."""
    listed = list(entries)
    width, length = max(map(len, listed)), length or len(listed)
    most = max(ROW_WIDTH // (width + 2), 1)
    runs = (listed[at : at + length] for at in range(0, len(listed), length))
    lines = (run[at : at + most] for run in runs for at in range(0, len(run), most))
    return ",\n".join(", ".join(entry.rjust(width) for entry in line) for line in lines)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined  # keeps `import mobydic` quick

    environment = Environment(
        loader=PackageLoader("mobydic.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.globals["zip"] = zip
    environment.filters.update(
        rows=rows,
        quoted=quoted,
        c=literals.c_number,
        c_each=partial(map, literals.c_number),
        sized=literals.vhdl_sized,
        code=literals.vhdl_code,
        packed=literals.vhdl_packed,
    )
    return environment
