"""Every link in the manual leads somewhere, and the index leads to every page."""

import pytest

from tests.docs.pages import DOCS, PAGES, ROOT, anchors, links


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize(
    "page",
    [*PAGES, *sorted(ROOT.glob("examples/*/README.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_every_relative_link_and_anchor_resolves(page):
    relative = [link for link in links(page) if "://" not in link]
    assert [link for link in relative if not leads_somewhere(page, link)] == []


def test_the_index_lists_every_page():
    listed = {link.partition("#")[0] for link in links(DOCS / "README.md")}
    assert {page.name for page in DOCS.glob("*.md")} - listed == {"README.md"}
