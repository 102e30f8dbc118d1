import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from mobydic import matlab

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("matlab_ref/*.md")]


def code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for block in code_blocks(page):
        exec(compile(block, str(page), "exec"), namespace)
    plt.close("all")


def test_the_matlab_page_lists_every_name():
    page = (ROOT / "docs/reference/matlab.md").read_text("utf-8")
    names = page.split("## The names")[1].split("\n## ")[0]
    assert [name for name in matlab.__all__ if f"`{name}`" not in names] == ["dropin"]


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
