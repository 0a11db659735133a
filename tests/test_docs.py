"""The manual must name only what exists."""

import importlib
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page))


def test_the_reference_is_what_the_docstrings_give():
    maker = runpy.run_path(str(ROOT / "docs" / "make_settings.py"))
    assert maker["PAGE"].read_text() == maker["page"](), "Run python docs/make_settings.py"


@pytest.mark.parametrize("name", ["lerl", "lerl.networks", "darlei"])
def test_the_api_has_every_public_name(name):
    shown = re.findall(r"^::: (\S+)|`([\w.]+)`", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    entries, mentioned = map(set, zip(*shown, strict=True))
    if name == "lerl.networks":  # Dopamine's have no docstrings of ours, and are only listed.
        entries |= {f"{name}.{network}" for network in mentioned}
    public = {f"{name}.{each}" for each in importlib.import_module(name).__all__}
    assert public - entries - mentioned == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = []
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_every_page_and_picture_is_linked():
    linked = {(p.parent / link.partition("#")[0]).resolve() for p in PAGES for link in links(p)}
    assert {*PAGES, *(ROOT / "docs" / "images").iterdir()} - linked == {ROOT / "README.md"}


def test_every_page_is_in_the_sites_menu():
    listed = re.findall(r"\S+\.md$", (ROOT / "mkdocs.yml").read_text(), flags=re.MULTILINE)
    assert {ROOT / name for name in listed} == set(PAGES)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem != "CHANGELOG"], ids=lambda page: page.name
)
def test_every_source_file_that_is_named_exists(page):
    named = set(re.findall(r"[\w/]+/\w+\.(?:py|gin)\b", page.read_text()))
    folders = ("lerl", "darlei", "gin_configs", "benchmarks", "tests", "docs", "examples")
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.*")]
    ours = {name.lstrip("/") for name in named if not name.startswith("runs/")}
    assert {name for name in ours if not any(file.endswith(f"/{name}") for file in files)} == set()
