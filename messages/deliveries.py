"""Webhook deliveries that reach no agent.

A *filtered* one was left out on purpose. For an *unrouted* one, the `filter` or `address` failed.
"""

import base64
import hashlib
from typing import Literal

import attrs

from tarry.messages.text import clean

NAME_CHARS = 128


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def as_key(name: str) -> str:
    """The name itself, or its digest if it is too long or too odd to be an id or a key."""
    is_plain = len(name) <= NAME_CHARS and name.isascii() and name.isprintable()
    return name if is_plain else digest(clean(name).encode())


@attrs.frozen
class FilteredDelivery:
    """All that is kept of a delivery that its webhook's filter has left out."""

    webhook: str
    id: str  # The sender's id for it, or else one that the host has made.
    received_at: str  # ISO 8601.


@attrs.frozen
class Unrouted:
    """What a list shows of an unrouted delivery."""

    id: str
    webhook: str
    received_at: str  # ISO 8601.
    problem: str  # Which template failed when the delivery came, and how.
    preview: str  # The start of the delivery's body.


@attrs.frozen
class StoredRequest:
    """What it takes to put a delivery through the templates again. It has no signature or token."""

    at: float
    headers: dict[str, str]
    body_base64: str

    @classmethod
    def of(cls, at: float, headers: dict[str, str], body: bytes) -> "StoredRequest":
        return cls(at, headers, base64.b64encode(body).decode())

    def decode_body(self) -> bytes:
        return base64.b64decode(self.body_base64)


@attrs.frozen
class UnroutedReceipt:
    """What the sender of an unrouted delivery is told. It has the fields of a write's receipt."""

    id: str
    agent: str
    state: Literal["unrouted"]
    durable: bool
    duplicate: bool


@attrs.frozen
class Redelivery:
    """What became of an unrouted delivery when it was tried again.

    If it failed, it is still kept.
    """

    id: str
    outcome: Literal["delivered", "duplicate", "filtered", "failed"]
    agent: str | None = None  # The address that received it.
    write_id: str | None = None  # The id that it has at that address.
    problem: str | None = None
