"""A page: what the host tells people itself, when no model has answered an urgent write."""

import hashlib
from functools import cached_property
from typing import Self

import attrs

from tarry.messages import json
from tarry.messages.codec import from_json
from tarry.messages.history import Message
from tarry.messages.writes import Write

PAGE_SECONDS = 30.0  # A model has this long to answer an urgent write.
# Far more is kept than is shown, so that a secret is still whole when it is masked.
KEPT_CHARS = 4_000


def page_name(address: str, write_id: str) -> str:
    """One short name for a write, since an address and an id together may not fit an index."""
    return hashlib.sha256(json.dumps([address, write_id])).hexdigest()[:32]


@attrs.frozen
class Page:
    """What to say of one urgent write or unrouted delivery, if it comes to that."""

    address: str
    id: str
    source: str
    since: float  # When the host accepted it.
    text: str  # The start of what it says, with no secret masked yet.
    problem: str | None = None  # No model will ever see it, for this reason.

    @classmethod
    def of(cls, write: Write) -> Self:
        message = from_json(write.body, Message)
        text = message.text.strip()[:KEPT_CHARS]
        return cls(write.address, write.id, message.source or "api", write.at, text)

    @cached_property
    def name(self) -> str:
        return page_name(self.address, self.id)


@attrs.frozen
class Paged:
    """The record of a page that has arrived."""

    paged_at: str  # ISO 8601.
    why: str
