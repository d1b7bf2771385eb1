"""What a post looks like in Slack: its text, its blocks, its buttons and its key."""

import re
from typing import Literal

from tarry.chats.slack.api import Json
from tarry.plugin import next_part, slack_markup

DECISIONS: dict[str, Literal["approve", "deny"]] = {
    "tarry_approve": "approve",
    "tarry_deny": "deny",
}
_EVENT_TYPE = "tarry_post"
_TEXT_BYTES = 4_000  # Slack splits a longer post in two, and refuses it as an edit.
_SECTION_CHARS = 3_000
_MOST_BLOCKS = 50


def metadata(key: str) -> Json:
    return {"event_type": _EVENT_TYPE, "event_payload": {"key": key}}


def key_of(message: Json) -> str | None:
    match message.get("metadata"):
        case {"event_type": kind, "event_payload": {"key": str(key)}} if kind == _EVENT_TYPE:
            return key
    return None


def content(markdown: str, approval_id: str | None = None) -> Json:
    """The arguments that show Markdown. If there are blocks, `text` is for notifications."""
    text = slack_markup.escape(markdown)
    is_long = len(text.encode()) > _TEXT_BYTES
    pieces = _pieces(markdown)
    if is_long or approval_id or any(is_code for is_code, _ in pieces):
        exact = [
            block
            for is_code, piece in pieces
            for block in ([_code(piece)] if is_code else _sections(piece))
        ]
        blocks = exact if len(exact) < _MOST_BLOCKS else _sections(markdown)
    else:
        blocks = slack_markup.blocks(markdown)
    if is_long:
        start = text.encode()[: _TEXT_BYTES - 3].decode(errors="ignore")
        text = re.sub(r"&\w*$", "", start) + "…"
    if approval_id:
        blocks.append(_buttons(approval_id))
    return {"text": text, "blocks": blocks, "parse": "none", "link_names": False}


def _pieces(markdown: str) -> list[tuple[bool, str]]:
    """Cut Markdown into prose and the contents of code blocks, and say which each piece is."""
    if "```" not in markdown and "~~~" not in markdown:
        return [(False, markdown)]
    from markdown_it import MarkdownIt

    lines, pieces, start = re.split(r"\r\n?|\n", markdown), [], 0
    for token in MarkdownIt("zero").enable("fence").parse(markdown):
        if token.type == "fence" and token.map and token.content.strip():
            pieces.append((False, "\n".join(lines[start : token.map[0]])))
            pieces.append((True, token.content.removesuffix("\n")))
            start = token.map[1]
    pieces.append((False, "\n".join(lines[start:])))
    return [(is_code, piece) for is_code, piece in pieces if piece.strip()]


def _code(code: str) -> Json:
    """Rich text has no markup, so code shows exactly as it is and can mention nobody."""
    block = {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": code}]}
    return {"type": "rich_text", "elements": [block]}


def _sections(markdown: str) -> list[Json]:
    if formatted := slack_markup.blocks(markdown):
        return formatted
    sections, start = [], 0
    while start < len(markdown):
        part, start = next_part(markdown, start, _SECTION_CHARS, slack_markup.escape)
        text = {"type": "mrkdwn", "text": slack_markup.escape(part), "verbatim": True}
        sections.append({"type": "section", "text": text, "expand": True})
    return sections


def _buttons(approval_id: str) -> Json:
    buttons = [
        {
            "type": "button",
            "action_id": action_id,
            "text": {"type": "plain_text", "text": decision.capitalize()},
            "style": "primary" if decision == "approve" else "danger",
            "value": approval_id,
        }
        for action_id, decision in DECISIONS.items()
    ]
    return {"type": "actions", "elements": buttons}
