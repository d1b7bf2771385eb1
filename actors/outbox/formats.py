"""The body of a posted reply: Tarry's own, or what Slack's or Discord's incoming webhooks take."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import attrs

from tarry.messages.work import Outgoing

# Chats are recognised by their paths, so that a relay in front of either is recognised too.
_SLACK_PATH = re.compile(r"/services/T\w*/B\w*/\w+/?$")
_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d+/[\w-]+(/slack)?/?$")
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
# Slack pings only on `<!here>`, but chats that copy its API also do on the bare word.
_BROADCAST = re.compile(r"@(?=(?:everyone|channel|here|all)\b)", re.IGNORECASE)
_VISIBLE = re.compile(r"\S|\Z")
SLACK_CHARS = 4_000
DISCORD_CHARS = 2_000


def _for_slack(text: str) -> str:
    return _BROADCAST.sub("@\u200b", html.escape(text, quote=False))


def _part_end(text: str, start: int, limit: int, escape: Callable[[str], str]) -> int:
    """Where the longest part that fits ends: after a line or a word, if one is near."""

    def size(end: int) -> int:
        return (
            len(escape(text[start:end]).encode("utf-16-le")) // 2
        )  # No chat counts more than this.

    ends = range(start + 1, min(len(text), start + limit) + 1)
    end = start + bisect_right(ends, limit, key=size)
    if end < len(text):
        for separator in "\n ":
            if (found := text.rfind(separator, (start + end) // 2, end)) >= 0:
                return found + 1
    return end


def _next_part(text: str, start: int, limit: int, escape: Callable[[str], str]) -> tuple[str, int]:
    """Both chats refuse a blank message, so no part is blank and no blank rest is left."""
    end = _part_end(text, start, limit, escape)
    found = _VISIBLE.search(text, start)
    if found and end <= found.start() < len(text):
        return _next_part(text, found.start(), limit, escape)
    return escape(text[start:end]), end if text[end:].strip() else len(text)


@attrs.frozen
class ReplyUrl:
    """An agent's `reply_url`, and the format of what is posted there."""

    url: str = attrs.field(repr=False)
    format: str

    @classmethod
    def of(cls, url: str, format: str) -> "ReplyUrl":
        parts = urlsplit(url)
        if format == "auto":
            is_slack = parts.hostname in _SLACK_HOSTS or _SLACK_PATH.search(parts.path)
            is_discord = _DISCORD_PATH.search(parts.path)
            format = "slack" if is_slack else "discord" if is_discord else "json"
        if format == "discord":  # Unless told to wait, it says yes to a message that it drops.
            query = urlencode(dict(parse_qsl(parts.query)) | {"wait": "true"})
            url = parts._replace(path=parts.path.removesuffix("/slack"), query=query).geturl()
        return cls(url, format)

    def next_body(self, item: Outgoing) -> tuple[dict[str, Any], int]:
        """What to post next, and how much of the text has been sent once that is delivered."""
        start = item.sent_chars
        body: dict[str, Any] = {
            "id": f"{item.id}.{start}" if start else item.id,
            "agent": item.agent,
            "inReplyTo": list(item.in_reply_to),
        }
        if item.ending != "replied":
            body["ending"] = item.ending
        if self.format == "slack":
            text, end = _next_part(item.text, start, SLACK_CHARS, _for_slack)
        elif self.format == "discord":
            text, end = _next_part(item.text, start, DISCORD_CHARS, str)
            body |= {"content": text, "allowed_mentions": {"parse": []}}
        else:
            text, end = item.text[start:], len(item.text)
        return body | {"text": text}, end
