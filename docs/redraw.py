"""Run the manual's code, and write its pictures and printed output back into the manual.

    python docs/redraw.py [PAGE.md | SCRIPT.py ...]

With no argument it redraws every page, example and drawing. A page runs from top to bottom in one
empty folder:

- A `python` block is run. A `text` block directly after it shows what it printed.
- In a `console` block, each command after a `$` is run, and its output stands under it.
- The figures that a block leaves open become the next images in docs/pictures, in order.

Code and images inside an HTML comment count too, which hides a page's set-up, or lets a picture
stand above the code that draws it. An `sh` block is not run.

An example's figure goes to docs/pictures/examples, and those of drawings.py to
docs/pictures/drawings, under their labels.
"""

import io
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from PIL import Image

from mobydic import cli

ROOT = Path(__file__).resolve().parents[1]
PICTURES = ROOT / "docs/pictures"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("matlab_ref/*.md")]
SCRIPTS = [ROOT / "docs/drawings.py", *sorted(ROOT.glob("examples/*.py"))]

WIDTH = 1100  # pixels: one and a half times the site's column of text
COLOURS = 128  # few enough for a small file, and enough for a smooth colour bar

PARTS = re.compile(
    r"^```python\n(?P<python>.*?)^```\n(?:\n```text\n(?P<printed>.*?)^```\n)?"
    r"|^```console\n(?P<console>.*?)^```\n"
    r"|!\[[^\]]*\]\((?P<image>[^)]+)\)",
    re.DOTALL | re.MULTILINE,
)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)", re.MULTILINE)


def run_page(page: Path) -> tuple[str, dict[Path, Figure]]:
    """Run a page in the working folder. Return its text with fresh output, and its figures."""
    variables: dict[str, Any] = {"__file__": str(page)}
    waiting: list[Figure] = []
    figures: dict[Path, Figure] = {}

    def run_part(part: re.Match[str]) -> str:
        if part["image"]:
            path = (page.parent / part["image"]).resolve()
            if waiting and path.parent == PICTURES:
                figures[path] = waiting.pop(0)
            return part[0]
        waiting.clear()
        if part["console"]:
            commands = COMMAND.findall(part["console"])
            session = "".join(f"$ {command}\n{run_command(command)}" for command in commands)
            return f"```console\n{session}```\n"
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(part["python"], str(page), "exec"), variables)
        waiting.extend(take_figures())
        if part["printed"] is None:
            return part[0]
        return f"```python\n{part['python']}```\n\n```text\n{tidy(printed.getvalue())}```\n"

    plt.close("all")
    return PARTS.sub(run_part, page.read_text("utf-8")), figures


def run_command(command: str) -> str:
    """Run a command and return its output. Ours runs in this process, which saves seconds."""
    program, *arguments = shlex.split(command.replace("\\\n", " "), comments=True)
    if program == "mobydic":
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(printed):
            status = cli.main(arguments)
        output = printed.getvalue()
    else:
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        status, output = done.returncode, done.stdout + done.stderr
    if status:
        raise RuntimeError(f"`{command}` ended with status {status}:\n{output}")
    return tidy(output)


def run_script(script: Path) -> dict[Path, Figure]:
    """Run a script in the working folder, and return its figures."""
    runpy.run_path(str(script), run_name="__main__")
    folder = PICTURES / ("examples" if script.parent.name == "examples" else script.stem)
    return {folder / f"{each.get_label() or script.stem}.png": each for each in take_figures()}


def take_figures() -> list[Figure]:
    figures = [plt.figure(number) for number in plt.get_fignums()]
    plt.close("all")
    return figures


def tidy(output: str) -> str:
    """Drop trailing blanks, and the scratch folder's name, which changes from run to run."""
    lines = output.replace(str(Path.cwd()), ".").rstrip().splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def save(figure: Figure, path: Path) -> None:
    full = io.BytesIO()
    figure.savefig(full, dpi=min(110, WIDTH / figure.get_figwidth()), bbox_inches="tight")
    path.parent.mkdir(exist_ok=True)
    small = Image.open(full).convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE, kmeans=2)
    small.save(path, optimize=True)


def redraw(source: Path) -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        if source.suffix == ".md":
            text, figures = run_page(source)
            source.write_text(text, "utf-8")
        else:
            with redirect_stdout(io.StringIO()):
                figures = run_script(source)
    print(source.relative_to(ROOT))
    for path, figure in figures.items():
        save(figure, path)
        print(f"    {path.relative_to(ROOT)}, {path.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for source in [Path(name).resolve() for name in sys.argv[1:]] or PAGES + SCRIPTS:
        redraw(source)
