"""Files written whole or not at all."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

from mobydic.errors import InputError

FilePath = str | os.PathLike[str]
Folder = FilePath
LONGEST_NAME = 255  # of a file or a folder, on every common file system


def write_file(path: FilePath, content: str | bytes) -> Path:
    """Write one file in a folder that exists. Text is UTF-8, with its line ends as they are."""
    target = writable_file(path)
    _replace({target: content})
    return target


def write_files(folder: Folder, contents: Mapping[str, str | bytes]) -> tuple[Path, ...]:
    """Write the files of one export, and touch no other. None is replaced until all are written."""
    home = checked_path(folder, "folder")
    if home.exists() and not home.is_dir():
        raise InputError(f"folder must be a folder, but {home} is a file")
    home.mkdir(parents=True, exist_ok=True)
    files = {writable_file(home / name): content for name, content in contents.items()}
    _replace(files)
    return tuple(files)


def checked_path(path: FilePath, name: str = "path") -> Path:
    """Return a user's path as an absolute one."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} must be a path, not {type(path).__name__}")
    if not isinstance(text := os.fspath(path), str) or "\0" in text:
        raise InputError(f"{name} must be a path, not {text!r}")
    if max(map(len, Path(text).parts), default=0) > LONGEST_NAME:
        raise InputError(f"{name} holds a name of over {LONGEST_NAME} characters")
    return Path(os.path.expanduser(text)).absolute()  # Path's own refuses "~draft.json"


def writable_file(path: FilePath) -> Path:
    """Return the path if a file can be written there. Ask before long work."""
    target = checked_path(path)
    real = Path(os.path.realpath(target))
    if os.path.lexists(real) and not real.is_file():
        kind = "a folder" if real.is_dir() else "a device, a pipe or a loop of links"
        raise InputError(f"{target} is {kind}, so the file of that name cannot be written")
    home = real.parent
    if not home.is_dir():
        raise InputError(f"{target} cannot be written, because there is no folder {home}")
    if not os.access(home, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise InputError(f"{target} cannot be written, because it or its folder is read-only")
    return target


def _replace(files: Mapping[Path, str | bytes]) -> None:
    """A file that is replaced keeps its permissions, and a link to it stays a link."""
    targets = [path.resolve() for path in files]
    drafts = [target.with_name(f".{target.name[:48]}.{uuid4().hex}") for target in targets]
    try:
        for draft, target, content in zip(drafts, targets, files.values(), strict=True):
            _store(draft, content)
            if target.exists():
                shutil.copymode(target, draft)
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def _store(draft: Path, content: str | bytes) -> None:
    if isinstance(content, str):
        draft.write_text(content, encoding="utf-8", newline="")
    else:
        draft.write_bytes(content)
    with draft.open("r+b") as file:
        os.fsync(file.fileno())  # or a power cut could leave the new name on no data
