"""What a post of pages says. The text that it quotes may be a stranger's."""

import html
from collections.abc import Collection
from typing import Any

import attrs

from tarry.actors.alerts import body_showing
from tarry.messages.codec import iso_time
from tarry.messages.secrets import Secrets
from tarry.messages.status import Alert
from tarry.store.pages import DuePage

_EXCERPT_CHARS = 600
_FLOOD_PAGES = 10  # With more than this waiting, each gets a short excerpt.
_FLOOD_EXCERPT_CHARS = 120
_WHY_CHARS = 400
_NAME_CHARS = 200
_HEADING_CHARS = 200  # This much of a post is kept free for what comes before the pages.


@attrs.frozen
class Post:
    """Some pages, and the text that has them all."""

    pages: list[DuePage]
    text: str
    data: dict[str, Any]

    @property
    def address(self) -> str | None:
        """The pages' address, if they have only one."""
        addresses = {each.page.address for each in self.pages}
        return addresses.pop() if len(addresses) == 1 else None

    def webhook_body(self, at: float) -> dict[str, Any]:
        """An alert's body, which Slack and Discord can show, and in which nothing pings anyone."""
        alert = Alert(iso_time(at), self.address, "page", self.text, self.data)
        return body_showing(f"[tarry] page: {self.text}", alert)


def _one_line(text: str, most_chars: int, secrets: Secrets) -> str:
    """Secrets are masked before the cut, which could otherwise leave the start of one."""
    text = secrets.mask(text)
    if not text.isprintable():
        text = "".join(char if char.isprintable() else " " for char in text)
    line = " ".join(text.split())
    return line if len(line) <= most_chars else f"{line[: most_chars - 1]}…"


def _size(text: str) -> int:
    """A chat may count a character as two, and Slack counts what is escaped."""
    return len(html.escape(text, quote=False).encode("utf-16-le")) // 2


def next_post(waiting: Collection[DuePage], most_chars: int, secrets: Secrets) -> Post:
    """Word as many of the waiting pages as fit one post, from the front, and at least one."""
    excerpt_chars = _FLOOD_EXCERPT_CHARS if len(waiting) > _FLOOD_PAGES else _EXCERPT_CHARS
    room = most_chars - _HEADING_CHARS
    pages: list[DuePage] = []
    listed: list[dict[str, str]] = []
    lines_by_reason: dict[str, list[str]] = {}
    for each in waiting:
        page = each.page
        why = _one_line(each.why, _WHY_CHARS, secrets).rstrip(".")
        address, source = (_one_line(n, _NAME_CHARS, secrets) for n in (page.address, page.source))
        excerpt = _one_line(page.text, excerpt_chars, secrets) or "(no text)"
        # A backtick would end the code span, in which a chat shows no link or other markup.
        quoted = excerpt.replace("`", "'")
        heading, line = f"Reason: {why}.", f"{address}, from {source}:\n> `{quoted}`"
        room -= _size(line) + 1 + (0 if heading in lines_by_reason else _size(heading) + 1)
        if room < 0 and pages:
            break
        pages.append(each)
        lines_by_reason.setdefault(heading, []).append(line)
        listed.append(
            {
                "address": page.address,
                "id": page.id,
                "source": page.source,
                "since": iso_time(page.since),
                "why": why,
                "excerpt": excerpt,
            }
        )
    what = "An urgent message needs" if len(pages) == 1 else f"{len(pages)} urgent messages need"
    body = [line for heading, lines in lines_by_reason.items() for line in (heading, *lines)]
    return Post(pages, "\n".join([f"{what} a person.", *body]), {"pages": listed})
