import inspect
import re
from pathlib import Path

import pytest

import wgf

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_code_in_the_manual_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"__name__": "__main__"}
    for block in blocks(page):
        exec(compile(block, str(page), "exec"), scope)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "module",
    [wgf, wgf.problems, wgf.terms, wgf.extend, wgf.data, wgf.plots, wgf.lazy, wgf.estimators],
)
def test_the_reference_has_every_public_name(module):
    text = (ROOT / "docs/reference.md").read_text()
    names = [name for name in module.__all__ if not inspect.ismodule(getattr(module, name))]
    assert [name for name in names if not re.search(rf"\.{name}(`|$)", text, re.M)] == []


def test_each_figure_stands_once_in_the_manual():
    text = "".join(page.read_text() for page in PAGES)
    figures = (ROOT / "docs/figures").iterdir()
    assert [figure.name for figure in figures if text.count(f"figures/{figure.name}") != 1] == []


def test_the_citation_has_the_librarys_version():
    assert f"\nversion: {wgf.__version__}\n" in (ROOT / "CITATION.cff").read_text()
