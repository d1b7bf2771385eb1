"""Unrouted webhook deliveries, which reach no agent because a `filter` or `address` failed."""

import base64
from typing import Literal

import attrs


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
