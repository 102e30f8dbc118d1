"""From templates to text."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from mobydic.export import literals
from mobydic.export.names import quoted

if TYPE_CHECKING:
    from jinja2 import Environment

ROW_WIDTH = 92


def render(template: str, **facts: Any) -> str:
    """Fill in one of the files under templates/."""
    return _environment().get_template(template).render(facts)


def rows(entries: Iterable[str], length: int | None = None) -> str:
    """Align entries in columns, between commas. Each run of `length` starts a line."""
    listed = list(entries)
    width, length = max(map(len, listed)), length or len(listed)
    listed = [entry.rjust(width) for entry in listed]
    most = max(ROW_WIDTH // (width + 2), 1)
    runs = (listed[at : at + length] for at in range(0, len(listed), length))
    lines = (run[at : at + most] for run in runs for at in range(0, len(run), most))
    return ",\n".join(map(", ".join, lines))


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
        c_each=literals.c_numbers,
        sized=literals.vhdl_sized,
        sized_each=literals.vhdl_each_sized,
        code=literals.vhdl_code,
        packed=literals.vhdl_packed,
    )
    return environment
