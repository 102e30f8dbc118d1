"""One HTML page with a summary and its plots, which needs no other file."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

import mobydic
from mobydic import plot
from mobydic.arguments import FloatArray
from mobydic.control.sensors import Validation
from mobydic.plot.values import SHIFTED
from mobydic.regression.changes import Changes
from mobydic.regression.result import Fit
from mobydic.writing import write_file

MOST_PANELS = 24  # a figure with more would be too small to read
Picture = tuple[str, Any]
"""A heading, and the axes of one figure."""


def write_report(
    path: Path, title: str, sources: Sequence[Path], summary: str, pictures: Iterable[Picture]
) -> None:
    """Draw the pictures one at a time, and write the page."""
    plt.switch_backend("agg")
    pages = Environment(
        loader=PackageLoader("mobydic.cli"), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(
        title=title,
        version=mobydic.__version__,
        sources=[source.name for source in sources],
        summary=summary,
        pictures=[
            (heading, _is_shifted(axes), b64encode(image(axes, "png")).decode())
            for heading, axes in pictures
        ],
    )
    write_file(path, page.encode(errors="replace"))  # a file's name need not be valid text


def _is_shifted(axes: Any) -> bool:
    return any(text.get_gid() == SHIFTED for ax in np.ravel(axes) for text in ax.texts)


def image(axes: Any, kind: str) -> bytes:
    """Return the figure that holds these axes in a format, and close it."""
    figure, file = np.ravel(axes)[0].figure, BytesIO()
    figure.savefig(file, format=kind, dpi=110)
    plt.close(figure)
    return file.getvalue()


def fit_pictures(result: Fit, X: FloatArray, y: FloatArray) -> Iterator[Picture]:
    """Yield the function, its terms and its residuals for each output, then the data's coverage."""
    function = result.function
    few_inputs = np.isfinite(function.domain[0]).sum() <= MOST_PANELS
    if result.base is not None:
        yield from change_pictures(result.changes)
    for k, name in enumerate(function.output_labels):
        if few_inputs:
            yield f"The function for {name}", plot.function(function, X, y, output=k)
        if 1 < len(result.terms) <= MOST_PANELS:
            yield f"The terms of {name}", plot.terms(result, X, y, output=k)
        yield f"Residuals of {name}", plot.residuals(function, X, y, output=k)
    largest = int(np.argmax([term.grid.size for term in result.structure.basis.terms]))
    yield "The coverage: data on the largest table", plot.coverage(result, term=largest)


def change_pictures(changes: Changes) -> Iterator[Picture]:
    """Yield the change of each table, beside its coverage if that is known."""
    for k, name in enumerate(changes.new.output_labels):
        for term in range(min(len(changes.new.terms), MOST_PANELS)):
            yield f"The changes of {name}", plot.changes(changes, term=term, output=k)


def run_pictures(run: Validation, what: str) -> Iterator[Picture]:
    """Yield a free run of each estimated signal."""
    for name in run.names:
        yield f"{name} on the {what}", plot.validation(run, output=name)
