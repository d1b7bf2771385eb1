"""What Slack and Discord are sent: parts, code fences and Slack's own markup."""

import html
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tarry.actors.outbox.formats import ReplyUrl
from tarry.messages.work import Outgoing

SLACK = "https://hooks.slack.com/services/T0/B0/token"
DISCORD = "https://discord.com/api/webhooks/123/to-ken"
LIMITS = {SLACK: 4_000, DISCORD: 2_000}
CODE = "".join(f"value_{number} = compute({number}) + the_rest_of_it\n" for number in range(300))
chats = pytest.mark.parametrize("url", LIMITS, ids=["slack", "discord"])


def bodies(url, text, sent=0, id="r"):
    found = []
    while sent < len(text):
        item = Outgoing(id, "oncall", text, 0, sent_chars=sent)
        body, sent = ReplyUrl.of(url, "auto").next_body(item)
        assert sent > item.sent_chars
        found.append(body)
    return found


def parts(url, text, sent=0):
    return [body["text"] for body in bodies(url, text, sent)]


def sections(body):
    return [block["text"]["text"] for block in body.get("blocks", [])]


def fits(text, limit):
    return text.strip() and len(text.encode("utf-16-le")) <= 2 * limit


@chats
@pytest.mark.parametrize("fence", ["```", "~~~", "`````", "   ```"])
def test_a_code_block_is_closed_and_opened_again_with_its_language(url, fence):
    found = parts(url, f"{fence}python\n{CODE}{fence}")
    assert len(found) > 2
    assert all(p.startswith(f"{fence}python\n") and p.endswith(f"\n{fence}") for p in found)
    assert "".join(part.split("\n", 1)[1].removesuffix(fence) for part in found) == CODE


@chats
@pytest.mark.parametrize("inner", ["```", "~~~~", "````js", "    ````"])
def test_only_a_matching_fence_ends_a_code_block(url, inner):
    first, *others = parts(url, f"````md\n{inner}\n{CODE}````\nDone.")
    assert first.endswith("\n````") and all(part.startswith("````md\n") for part in others)
    assert others[-1].endswith("\n````\nDone.")


@chats
@pytest.mark.parametrize("start", ["```a```\n", "- ```sh\n  ls\n  ```\n", "~~~\nx\n~~~~\n"])
def test_text_outside_a_code_block_gets_no_fence(url, start):
    assert "".join(parts(url, start + CODE)) == start + CODE


def test_a_cut_next_to_a_fence_leaves_no_empty_block():
    for length in range(1_975, 2_001):
        for text in (f"{'a' * length}\n```py\nb\n```\nc", f"```py\n{'a' * length}\n`````\nc"):
            for part in parts(DISCORD, text):
                assert fits(part, 2_000) and not re.search("```py\n```", part)
                assert len(re.findall("^```", part, re.MULTILINE)) % 2 == 0


@chats
def test_a_reply_goes_on_from_an_offset_that_was_stored_without_fences(url):
    text = f"Here:\n```python\n{CODE}```"
    sent = text.index("value_50 ")
    found = parts(url, text, sent)
    code = "".join(part.removeprefix("```python\n").removesuffix("```") for part in found)
    assert found[0].startswith("```python\nvalue_50 ")
    assert text[:sent] + code + "```" == text


@pytest.mark.parametrize(
    ("markdown", "mrkdwn"),
    [
        ("**Bold**, *slanted*, ***both***, ~~gone~~", "*Bold*, _slanted_, *_both_*, ~gone~"),
        ("**a *b* c** and *d **e** f* **g *h***", "*a _b_ c* and _d *e* f_ *g _h_*"),
        ("## A **big** deal\n- one\n  * two\n> said", "*A big deal*\n• one\n  • two\n> said"),
        ("[a & b](https://x.example/@all?a&b)", "<https://x.example/@all?a&amp;b|a &amp; b>"),
        ("**https://x.example/a_(b)**.", "*<https://x.example/a_(b)>*."),
        ("这是**重点**。", "这是\u200b*重点*\u200b。"),
        ("See https://x.example/a.", "See <https://x.example/a>."),
        ("**x** `**y**` 2*3*4 a * b * c src/*.py", "*x* `**y**` 2*3*4 a * b * c src/*.py"),
        ("~~~py\n# **a** < b\n```\n~~~", "```\n# **a** &lt; b\n``\u200b`\n```\n"),
        ("| a |\n|---|\n| 1 |\nEnd", "```\n| a |\n|---|\n| 1 |\n```\nEnd"),
        ("**<!channel> @here** [x](!here)", "*&lt;!channel&gt; @\u200bhere* [x](!here)"),
        ("[><!here](https://x.example)", "<https://x.example|&gt;&lt;!here>"),
    ],
)
def test_slack_is_shown_markdown_in_its_own_markup(markdown, mrkdwn):
    (body,) = bodies(SLACK, markdown)
    text = {"type": "mrkdwn", "text": mrkdwn, "verbatim": True}
    assert body["blocks"] == [{"type": "section", "text": text, "expand": True}]
    assert html.unescape(body["text"]).replace("\u200b", "") == markdown


def test_plain_text_and_requests_for_approval_get_no_blocks():
    assert "blocks" not in bodies(SLACK, "1 < 2, and `x` is _fine_.")[0]
    assert "blocks" not in bodies(SLACK, 'run("[ok](https://x.example)")', id="approval_1")[0]


def test_each_section_of_a_long_slack_post_has_whole_fences():
    found = [each for body in bodies(SLACK, f"```python\n{CODE}```") for each in sections(body)]
    assert "".join(each.removeprefix("```\n").removesuffix("```\n") for each in found) == CODE


PIECES = ["a", " ", "\n", "<!here>", "&", "😀", "word ", "@all ", "**b** ", "*", "`", "~", "- c\n"]
FENCES = ["\n```\n", "\n```lang\n", "\n~~~~lang\n", "\n~~~~\n", "\n  ````\n", "\n```"]
runs = st.tuples(st.sampled_from(PIECES), st.integers(1, 2_500)).map(lambda run: run[0] * run[1])


def without_fences(text):
    """Leave out what a cut may add or drop: white space, and the marks and language of a fence."""
    return re.sub(r"[\s`~\u200b]", "", text).replace("lang", "")


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.lists(runs | st.sampled_from(FENCES), max_size=7), st.sampled_from(list(LIMITS)))
def test_parts_fit_are_not_blank_and_lose_no_text(pieces, url):
    text = "".join(pieces) + "\nend"
    found = bodies(url, text)
    assert all(fits(body["text"], LIMITS[url]) for body in found)
    posted = html.unescape("".join(body["text"] for body in found))
    if "```" in text or "~~~" in text:
        # A fence's language is repeated with it, and may be any of the pieces.
        remaining = iter(without_fences(posted))
        assert all(char in remaining for char in without_fences(text))
    else:
        assert "".join(posted.replace("\u200b", "").split()) == "".join(text.split())
    for body in found:
        assert len(sections(body)) <= 50
        assert all(fits(each, 3_000) and "<!" not in each for each in sections(body))


@settings(derandomize=True, max_examples=60, database=None, deadline=None)
@given(
    st.lists(st.sampled_from(FENCES[:-1]) | st.integers(1, 700), max_size=9),
    st.sampled_from(list(LIMITS)),
    st.floats(0, 1),
)
def test_from_any_offset_each_word_is_posted_once(pieces, url, share):
    text = "".join(
        piece if isinstance(piece, str) else "".join(f"{at}.{n} " for n in range(piece))
        for at, piece in enumerate([*pieces, 1])
    )
    sent = int(share * (len(text) - 2))
    posted = "".join(parts(url, text, sent))
    assert re.sub(r"[^\d.]", "", posted) == re.sub(r"[^\d.]", "", text[sent:])
