"""The manual's examples run, its links lead somewhere, and it names the whole public API."""

import ast
import inspect
import re
from textwrap import dedent

import pytest

import tailrace
import tailrace.testing
from tailrace.pipeline.notices import REPAIR_KINDS
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.stem
)


def read(page):
    return page.read_text(encoding="utf-8")


@each_page
async def test_the_examples_run(page, tmp_path, monkeypatch):
    """A block fenced as `py` needs a real provider, so it is only compiled."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for fence, source in re.findall(r"(?ms)^ *```(python|py)\n(.*?)^ *```", read(page)):
        code = compile(dedent(source), str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if fence == "python" and inspect.iscoroutine(result := eval(code, namespace)):
            await result


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"(?ms)^ *```.*?^ *```|`[^`\n]*`", "", read(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", read(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_public_name_is_in_the_reference():
    reference = read(ROOT / "docs" / "api.md")
    names = [*tailrace.__all__, *tailrace.testing.__all__, *REPAIR_KINDS]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []
    assert all(hasattr(tailrace, name) for name in tailrace.__all__)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in read(PAGES[0])] == []
