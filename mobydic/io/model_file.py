"""The model file, which docs/reference/model-file.md specifies.

Every release reads every earlier version. So any change to what is written, even one more key,
takes a new version, a reader that still takes the old ones, and new files in tests/io/versions/.
"""

from pathlib import Path
from types import ModuleType
from typing import Any

from mobydic.arguments import one_of
from mobydic.errors import InputError, TooLargeError
from mobydic.io import functions, json_text
from mobydic.io.json_text import Fields
from mobydic.io.records import read_record
from mobydic.io.saved import Saved

FORMAT, VERSION = "mobydic", 2
KINDS = ("function", "sensor", "controller")
# These keep a damaged or hostile file from using up the memory.
MAX_BYTES = 2**29
MAX_WEIGHTS = 2**24
# Values, and lists, objects and strings, take far more memory once parsed than as text. So they
# are counted in the text first.
MAX_VALUES, MAX_PARTS = 2**25, 2**20


def part_for(kind: str) -> ModuleType:
    """Return the module that writes and reads the "sensor" or the "controller" of a file.

    It is imported only now, so that a plain function loads without the control package.
    """
    if kind == "sensor":
        from mobydic.io import sensors

        return sensors
    from mobydic.io import controllers

    return controllers


def text_of(saved: Saved) -> str:
    """Return the file for a model, once it is certain that the file would open again."""
    model, kind = saved.model, saved.kind
    if model.size > MAX_WEIGHTS:
        raise TooLargeError(
            f"The model has {model.size:,} weights, and the limit for a file is {MAX_WEIGHTS:,}"
        )
    content: dict[str, Any] = {"format": FORMAT, "version": VERSION, "kind": kind}
    if saved.record is not None:
        content["fit"] = saved.record
    if kind != "function":
        content[kind] = part_for(kind).written(model)
    content["function"] = functions.written(saved.function)
    content = json_text.plain(content)
    text = json_text.laid_out(content | {"checksum": json_text.checksum(content)}) + "\n"
    _opened(text.encode(), "The model's file")
    return text


def read(path: Path) -> Saved:
    """Return what a file holds."""
    size = path.stat().st_size
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    _require_few(size, MAX_BYTES, "bytes", str(path))
    return _opened(path.read_bytes(), str(path))


def _opened(data: bytes, name: str) -> Saved:
    """Return what the bytes of a file hold. `name` stands for the file in errors."""
    _require_few(len(data), MAX_BYTES, "bytes", name)
    _require_few(data.count(b","), MAX_VALUES, "values", name)
    parts = data.count(b"[") + data.count(b"{") + data.count(b'"') // 2
    _require_few(parts, MAX_PARTS, "lists, objects and strings", name)
    try:
        content = json_text.parsed(data)
        fields = Fields(content)
        if not fields.has("format") or fields.text("format") != FORMAT:
            raise InputError(f'it lacks "format": "{FORMAT}"')
        if (version := fields.count("version")) <= VERSION:
            return _contents(content, fields)
    except RecursionError:
        raise InputError(f"{name} is not a model file: it is nested too deeply") from None
    except TooLargeError as error:
        raise TooLargeError(f"{name} is past a limit: {error}") from error
    except InputError as error:
        raise InputError(f"{name} is damaged, or is not a model file: {error}") from error
    raise InputError(
        f"{name} is from a newer mobydic: it has format version {version}, and this release reads "
        f"up to version {VERSION}. Upgrade mobydic to open it"
    )


def _contents(content: dict[str, Any], fields: Fields) -> Saved:
    """Read a file of any version so far. Version 2 only adds keys, which may all be absent."""
    if fields.count("version") == 0:
        raise InputError("there is no version 0")
    if fields.has("checksum"):
        values = {key: value for key, value in content.items() if key != "checksum"}
        if fields.text("checksum") != json_text.checksum(values):
            raise InputError(
                'its values have changed since it was saved. If you edited it, delete "checksum"'
            )
    kind = one_of(fields.text("kind")[:80], KINDS, "kind")
    model: Any = functions.read(fields.part("function"))
    record = read_record(fields.part("fit"), model.outputs) if fields.has("fit") else None
    if kind != "function":
        model = part_for(kind).read(fields.part(kind), model)
    fields.require_all_read()
    return Saved(model, record)


def _require_few(count: int, most: int, what: str, name: str) -> None:
    if count > most:
        raise TooLargeError(f"{name} has {count:,} {what}, and the limit for a model is {most:,}")
