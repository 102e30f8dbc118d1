"""The manual's code runs, and what the pages show is what it gives."""

import re
import shutil

import pytest

import mobydic
from docs.redraw import PAGES, PICTURES, ROOT, SCRIPTS, run_page, run_script
from mobydic import matlab

WITH_CODE = [page for page in PAGES if re.search("```(python|console)", page.read_text("utf-8"))]


def wording(text):
    """The words of each block of output. Digits differ between machines, so they are left out."""
    blocks = re.findall(r"^```(?:text|console)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [set(re.findall(r"\b[A-Za-z_]{3,}", block)) for block in blocks]


def images(page):
    targets = re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text("utf-8"))
    return {(page.parent / target).resolve() for target in targets}


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_shows_what_its_code_gives(page, tmp_path, monkeypatch):
    if re.search(r"\$ (gcc|mobydic export)", page.read_text("utf-8")) and not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    monkeypatch.chdir(tmp_path)
    fresh, figures = run_page(page)
    advice = f"run: python docs/redraw.py {page.relative_to(ROOT)}"
    assert wording(page.read_text("utf-8")) == wording(fresh), advice
    elsewhere = set().union(*(images(other) for other in PAGES if other != page))
    own = {path for path in images(page) - elsewhere if path.parent == PICTURES}
    assert own <= figures.keys(), "no code draws these pictures"


def test_the_drawings_can_be_redrawn():
    assert run_script(ROOT / "docs/drawings.py").keys() == set(PICTURES.glob("drawings/*"))


def test_every_picture_is_shown():
    assert set(PICTURES.rglob("*.png")) <= set().union(*map(images, PAGES))


def test_the_gallery_shows_every_example():
    names = {script.stem for script in SCRIPTS if script.parent.name == "examples"}
    assert {path.stem for path in images(ROOT / "docs/gallery.md")} == names


def test_the_api_reference_has_every_public_name():
    pages = "".join(page.read_text() for page in ROOT.glob("docs/reference/api/mobydic/*.rst"))
    public = {name for name in mobydic.__all__ if callable(getattr(mobydic, name))}
    assert public <= set(re.findall(r":: (\w+)", pages))


def test_the_matlab_page_lists_every_name():
    page = (ROOT / "docs/reference/matlab.md").read_text("utf-8")
    names = page.split("## The names")[1].split("\n## ")[0]
    assert [name for name in matlab.__all__ if f"`{name}`" not in names] == ["dropin"]


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
