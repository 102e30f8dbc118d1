"""What a command says: results on standard output, and remarks on standard error."""

import re
import sys
from collections.abc import Mapping
from typing import Any

import click

from mobydic.progress import line_cleared

CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")  # a terminal would obey them


def say(text: str) -> None:
    """Print text, with whatever the terminal cannot show as an escape."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    with line_cleared():
        click.echo(_harmless(text).encode(encoding, "backslashreplace").decode(encoding))


def note(message: str) -> None:
    """Print one line to standard error."""
    with line_cleared():
        click.echo("mobydic: " + _harmless(re.sub(r"\s*\n\s*", " ", message)), err=True)


def answer(text: str, facts: Mapping[str, Any], as_json: bool) -> None:
    """Print a result for people, or for programs."""
    from mobydic.io.json_text import laid_out, plain

    say(laid_out(plain(facts)) if as_json else text)


def _harmless(text: str) -> str:
    return CONTROL_CHARACTERS.sub(" ", text)
