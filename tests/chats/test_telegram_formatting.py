"""What Telegram is sent for a piece of Markdown."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tarry.chats.telegram import TelegramAdapter
from tarry.chats.telegram.formatting import from_markdown, units
from tests.chats.telegram_driver import check_text, marked, pings


@pytest.mark.parametrize(
    ("markdown", "text", "marks"),
    [
        (
            "😀 **a** *b* ~~c~~",
            "😀 a b c",
            [("bold", "a"), ("italic", "b"), ("strikethrough", "c")],
        ),
        (
            "# Big\n3. a\n   - b\n4. `c`",
            "Big\n\n3. a\n  • b\n4. c",
            [("bold", "Big"), ("code", "c")],
        ),
        ("> a\n> > b", "a\n\nb", [("blockquote", "a\n\nb")]),
        ("[a](https://x.example) [b](c.md)", "a b (c.md)", [("text_link", "a")]),
        (
            "| a |\n|---|\n| 1 | 2 |",
            "| a |\n|---|\n| 1 | 2 |",
            [("pre", "| a |\n|---|\n| 1 | 2 |")],
        ),
        ("````\n@al **a** &lt; ```\n````", "@al **a** &lt; ```", [("pre", "@al **a** &lt; ```")]),
    ],
)
def test_markdown_becomes_entities(markdown, text, marks):
    found = from_markdown(markdown)
    assert found.text == text
    assert [(each["type"], marked(text, each)) for each in found.entities] == marks


@pytest.mark.parametrize(
    "text",
    [
        "<!channel> <b>a</b> &amp; **open",
        "__init__.py, 2*3*4, a/*/b/*/c and a_b_c",
        "[1]: https://x.example",
        "me@x.example",
        "```\n```",
        f"{'> ' * 30}deep",
        f"{'*' * 1400}a{'*' * 1400}",
        "`a` " * 101,
    ],
    ids=range(8),
)
def test_literal_text_is_kept(text):
    assert from_markdown(text).text == text


def test_a_url_with_a_name_in_it_still_works():
    found = from_markdown("See https://x.example/@alice.")
    assert [each["url"] for each in found.entities] == ["https://x.example/@alice"]


PIECES = [
    "word",
    " ",
    "\n",
    "\n\n",
    "@al",
    "@",
    "😀",
    "*",
    "**",
    "_",
    "`",
    "\n```\n",
    "- ",
    "> ",
    "\\",
]
LINKS = ["[", "](tg://user?id=1)", "](https://x.example/@al)", "![", "<", ">", "|", "\n|-|\n", "#"]
runs = st.tuples(st.sampled_from(PIECES + LINKS), st.sampled_from([1, 1, 1, 2, 150]))


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.lists(runs, max_size=25))
def test_any_part_fits_pings_nobody_and_keeps_its_words(pieces):
    markdown = "word " + "".join(piece * count for piece, count in pieces)
    while units(markdown) > TelegramAdapter.part_chars:
        markdown = markdown[:-50]
    found = from_markdown(markdown)
    check_text(found.text, found.entities)
    assert not pings(found.text, found.entities)
    assert f"{found.text} {found.entities}".count("word") >= markdown.count("word")
