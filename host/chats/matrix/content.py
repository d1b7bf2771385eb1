"""The content of the events that the bot sends."""

import re
from functools import cache
from typing import TYPE_CHECKING

from tarry.chats.adapter import Post
from tarry.chats.matrix.api import Object
from tarry.messages import json
from tarry.messages.text import clean

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

KEY_FIELD = "tarry.key"  # This field of a message's content holds `Post.key`.

# An event has at most 65,536 bytes. A character takes up to 6 in JSON, so a part's plain text
# always fits in `_TEXT_BYTES`. The rest is for an edit's fallback and the server's own fields.
PART_CHARS = 8_000
_TEXT_BYTES = 54_000
_FALLBACK_CHARS = 1_000

_AT_ROOM = re.compile("@(?=room)", re.IGNORECASE)
_AT_ROOM_OR_CODE = re.compile(r"(<code\b.*?</code>|<[^>]*>)|@(?=room)", re.IGNORECASE | re.DOTALL)
_HARMLESS_AT = "@\N{WORD JOINER}"


def message(post: Post) -> Object:
    content = {**_text(post.text), KEY_FIELD: post.key}
    if post.thread:
        content["m.relates_to"] = {
            "rel_type": "m.thread",
            "event_id": post.thread,
            "is_falling_back": True,  # Only a client without threads shows it as a reply.
            "m.in_reply_to": {"event_id": post.replies_to or post.thread},
        }
    elif post.replies_to:
        content["m.relates_to"] = {"m.in_reply_to": {"event_id": post.replies_to}}
    return content


def edit(message_id: str, post: Post) -> Object:
    new = _text(post.text)
    return {
        "msgtype": "m.text",
        "body": f"* {new['body'][:_FALLBACK_CHARS]}",
        "m.mentions": {},
        "m.new_content": {**new, KEY_FIELD: post.key},
        "m.relates_to": {"rel_type": "m.replace", "event_id": message_id},
    }


def _text(markdown: str) -> Object:
    """Markdown with its HTML, or alone if both would not fit in an event.

    It is `m.text`, because phones stay silent for an `m.notice`, and a page must be noticed. The
    empty `m.mentions` stops every ping, except on old servers and clients, which look for "@room".
    """
    markdown = clean(markdown)
    plain = {"msgtype": "m.text", "body": _AT_ROOM.sub(_HARMLESS_AT, markdown), "m.mentions": {}}
    html = _AT_ROOM_OR_CODE.sub(lambda found: found[1] or _HARMLESS_AT, _parser().render(markdown))
    rich = {**plain, "format": "org.matrix.custom.html", "formatted_body": html.strip()}
    return rich if len(json.dumps(rich)) <= _TEXT_BYTES else plain


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # Clients show only images that are on a homeserver, so an image is left as a link.
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True})
    return parser.enable(["table", "strikethrough"]).disable("image")
