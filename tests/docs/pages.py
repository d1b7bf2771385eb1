"""Reading the manual's Markdown: its examples, tables, headings and links."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]

_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_HEADING = re.compile(r"^#+ (.*)$", re.MULTILINE)


class Example(NamedTuple):
    """One fenced block. `place` is its file and line, for the name of a test."""

    language: str
    text: str
    place: str


def examples(*pages, language=None):
    found = []
    for page in pages:
        text = page.read_text()
        for fence in _FENCE.finditer(text):
            line = text.count("\n", 0, fence.start()) + 1
            found.append(Example(fence[1], fence[2], f"{page.relative_to(ROOT)}:{line}"))
    return [example for example in found if language in (None, example.language)]


def prose(page):
    return _FENCE.sub("", page.read_text())


def sections(page):
    """The prose under each heading, up to the next heading of any level."""
    _, *parts = _HEADING.split(prose(page))
    return dict(zip(parts[::2], parts[1::2], strict=True))


def rows(text):
    """The rows of all the tables in the text, each as a dict from a column's title to its cell."""
    found = []
    for table in re.findall(r"(?:^\|.*\|\n)+", text, re.MULTILINE):
        titles, _, *lines = (
            [cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
            for line in table.splitlines()
        )
        found += [dict(zip(titles, line, strict=True)) for line in lines]
    return found


def anchors(page):
    """The anchors that GitHub gives the page's headings. It numbers those that repeat."""
    found = set()
    for heading in _HEADING.findall(prose(page)):
        anchor = first = re.sub(r"[^\w\- ]", "", without_links(heading).lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{first}-{repeats}"
        found.add(anchor)
    return found


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def without_links(text):
    return re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", text)
