"""The body of a posted reply: Tarry's own, or what Slack's or Discord's incoming webhooks take."""

import re
from functools import cache
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import attrs

from tarry.actors.outbox import slack
from tarry.actors.outbox.parts import next_part
from tarry.messages.work import REQUEST_PREFIX, Outgoing

# Chats are recognised by their paths, so that a relay in front of either is recognised too.
_SLACK_PATH = re.compile(r"/services/T\w*/B\w*/\w+/?$")
_DISCORD_PATH = re.compile(r"/api(/v\d+)?/webhooks/\d+/[\w-]+(/slack)?/?$")
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")
SLACK_CHARS = 4_000
DISCORD_CHARS = 2_000


def is_discord(url: str) -> bool:
    return bool(_DISCORD_PATH.search(urlsplit(url).path))


@cache
def discord_headers() -> dict[str, str]:
    """Discord may block a client that does not name itself in this form."""
    from importlib.metadata import version

    return {"User-Agent": f"DiscordBot (tarry, {version('tarry')})"}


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
            format = "slack" if is_slack else "discord" if is_discord(url) else "json"
        if format == "discord":  # Unless told to wait, it says yes to a message that it drops.
            query = urlencode(dict(parse_qsl(parts.query)) | {"wait": "true"})
            url = parts._replace(path=parts.path.removesuffix("/slack"), query=query).geturl()
        return cls(url, format)

    def headers(self, key: str) -> dict[str, str]:
        return {"Idempotency-Key": key} | (discord_headers() if self.format == "discord" else {})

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
            part, end = next_part(item.text, start, SLACK_CHARS, slack.escape)
            text = slack.escape(part)
            # Whoever approves a call must see its arguments whole, and a link would hide its URL.
            if not item.id.startswith(REQUEST_PREFIX) and (blocks := slack.blocks(part)):
                body["blocks"] = blocks
        elif self.format == "discord":
            text, end = next_part(item.text, start, DISCORD_CHARS)
            body |= {"content": text, "allowed_mentions": {"parse": []}}
        else:
            text, end = item.text[start:], len(item.text)
        return body | {"text": text}, end
