"""Reading and writing Matrix's events, which needs no server."""

import pytest

from tarry.chats.adapter import Deleted, Malformed, Post
from tarry.chats.matrix import content
from tarry.chats.matrix.events import translate
from tarry.chats.matrix.rooms import Room

US = "@bot:example.org"


def read(fields, kind="m.room.message", **outer):
    event = {"type": kind, "event_id": "$1", "sender": "@ann:example.org", "content": fields}
    return translate(Room("!r", US, {US: "Tarry"}), event | outer)


def read_text(body, **fields):
    return read({"msgtype": "m.text", "body": body, **fields})


@pytest.mark.parametrize(
    ("body", "is_mention"),
    [
        ("tarry: hello", True),
        (f"ask {US}.", True),
        ("a starry night", False),
        (f"ask {US}.uk", False),
    ],
)
def test_an_older_client_mentions_by_id_or_name(body, is_mention):
    assert read_text(body).mentions_us == is_mention
    assert not read_text(body, **{"m.mentions": {}}).mentions_us


def test_only_a_replys_fallback_is_stripped():
    body = f"> <{US}> one\n> two\n\n> my own quotation\n\nyes"
    said = read_text(body, **{"m.relates_to": {"m.in_reply_to": {"event_id": "$0"}}})
    assert (said.text, said.replies_to) == ("> my own quotation\n\nyes", "$0")
    assert not said.mentions_us
    assert read_text(body).text == body


def test_a_files_name_is_not_its_caption():
    said = read({"msgtype": "m.image", "body": "a.png", "url": "mxc://example.org/abc"})
    assert (said.text, said.files[0].name) == ("", "a.png")


def test_another_hosts_post_is_a_bots():
    assert read(content.message(Post(room="!r", text="hello", key="1"))).author.is_bot


@pytest.mark.parametrize(
    ("key", "decision"),
    [("👍", "approve"), ("👍🏿", "approve"), ("👎\ufe0f", "deny"), ("👍 not", None), ("🎉", None)],
)
def test_only_a_thumb_decides(key, decision):
    relation = {"rel_type": "m.annotation", "event_id": "$0", "key": key}
    pressed = read({"m.relates_to": relation}, "m.reaction")
    assert (pressed and pressed.decision) == decision


def test_a_redaction_of_any_room_version_deletes():
    old, new = (
        read({}, "m.room.redaction", redacts="$0"),
        read({"redacts": "$0"}, "m.room.redaction"),
    )
    assert old == new == Deleted("!r", "$0")
    assert read({}, unsigned={"redacted_because": {}}) is None


@pytest.mark.parametrize(
    "fields",
    [
        None,
        {"msgtype": "m.text", "body": 7},
        {"msgtype": "m.file", "body": "a", "url": "mxc://../x"},
        {"msgtype": "m.file", "body": "a", "url": "https://example.org/a"},
        {"m.relates_to": {"rel_type": "m.replace", "event_id": "$0"}},
    ],
)
def test_what_cannot_be_read_is_malformed(fields):
    assert isinstance(read(fields), Malformed)


def test_a_post_has_no_raw_html_and_no_ping_but_keeps_its_code():
    sent = content.message(Post(room="!r", text="<b>hi</b> @room `@room`", key="1"))
    assert sent["m.mentions"] == {} and "@room" not in sent["body"]
    assert sent["formatted_body"] == "<p>&lt;b&gt;hi&lt;/b&gt; @\u2060room <code>@room</code></p>"
