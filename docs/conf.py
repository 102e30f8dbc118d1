"""The manual's site. From the repository's root: `sphinx-build -W -c docs . site`."""

import re
from types import ModuleType

from sphinx.application import Sphinx

import mobydic

# The sidebar. A pattern adds the pages that are not named before it.
NAVIGATION = {
    "docs/index": {
        "Start": "tutorial gallery",
        "Guides": """guides/port-a-script guides/update-a-map guides/shape-a-map
            guides/model-a-battery guides/linearise-a-sensor guides/ship-a-controller guides/*""",
        "Explanations": """explanations/tables explanations/structure explanations/smoothness
            explanations/certificates""",
        "Reference": """reference/fitting reference/smoothing reference/functions
            reference/constraints reference/calibration reference/approximation reference/large-fits
            reference/plots reference/data-files reference/model-file reference/export
            reference/fixed-point reference/mpc reference/embedded reference/sensors
            reference/inverse-problems reference/command-line reference/matlab reference/*
            reference/api/index""",
        "Project": "performance architecture /CHANGELOG /matlab_ref/README",
    },
    "docs/reference/api/index": {"": "mobydic*"},
}

project = "mobydic"
release = mobydic.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinx-mathjax-offline",
]

# The sources start at the repository's root, so that one link works on a code host and here.
root_doc = "docs/index"
include_patterns = ["docs/**", "CHANGELOG.md", "matlab_ref/README.md"]
exclude_patterns = [".*", "site", "build"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 4
smartquotes_action = "D"  # dashes only: quotes in docstrings mostly mark Python strings
copybutton_exclude = ".linenos, .gp, .go"  # prompts and output

default_role = "code"  # docstrings mark code with single backticks
autosummary_generate = False
autodoc_typehints = "none"  # NumPy's array types would fill several lines each
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "object, tuple, BaseException",
    "member-order": "groupwise",
}
autodoc_preserve_defaults = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"mobydic {release}"
html_show_copyright = False
html_copy_source = False
templates_path = ["theme"]
html_additional_pages = {"index": "redirect.html"}
html_static_path = ["theme/manual.css"]
html_css_files = ["manual.css"]


def add_navigation(app: Sphinx, page: str, source: list[str]) -> None:
    """Append the sidebar's directives here, since a code host would show them raw on the pages."""
    for caption, pages in NAVIGATION.get(page, {}).items():
        options = [f":caption: {caption}"] if caption else []
        lines = ["```{toctree}", *options, ":glob:", ":hidden:", *pages.split(), "```"]
        source[0] += "\n" + "\n".join(lines) + "\n"


def escape_markup(
    app: Sphinx, what: str, name: str, obj: object, _: object, lines: list[str]
) -> None:
    """Keep |x| and * in docstrings as written, where reStructuredText would read markup."""

    def escape(found: re.Match[str]) -> str:
        if found["code"]:
            return found["code"] + (r"\ " if found["joined"] else "")
        return found["doctest"] or "\\" + found[0]

    marks = r"(?P<doctest>>>>.*(?:\n.+)*)|(?P<code>``[^`]+``|`[^`]+`)(?=(?P<joined>\w)?)|[|*]"
    lines[:] = re.sub(marks, escape, "\n".join(lines)).split("\n")
    if what in ("attribute", "property") and ":" in lines[0]:
        lines[:0] = ["..", ""]  # or napoleon would take the words before the colon for a type


def add_summary(
    app: Sphinx, what: str, name: str, obj: object, _: object, lines: list[str]
) -> None:
    """Open a package's page with a table of its public names, so that none can be forgotten."""
    if isinstance(obj, ModuleType) and hasattr(obj, "__all__"):
        names = [each for each in obj.__all__ if callable(getattr(obj, each))]
        names.sort(key=lambda each: (isinstance(getattr(obj, each), type), each))
        lines += ["", ".. autosummary::", "   :nosignatures:", "", *(f"   {n}" for n in names), ""]


def hide_private_arguments(
    app: Sphinx, what: str, name: str, obj: object, _: object, signature: str | None, returns: str
) -> tuple[str, str] | None:
    """Show no arguments for a result's class that only mobydic itself can construct."""
    return ("", returns) if what == "class" and re.search(r"[( ]_\w", signature or "") else None


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", escape_markup, priority=400)  # before napoleon
    app.connect("autodoc-process-docstring", add_summary, priority=600)
    app.connect("autodoc-process-signature", hide_private_arguments)
