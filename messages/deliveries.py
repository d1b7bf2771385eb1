"""Webhook deliveries that are unrouted: kept from every agent, as a filter or an address failed."""

import base64
from typing import Literal

import attrs


@attrs.frozen
class Unrouted:
    """What a list shows of an unrouted delivery."""

    id: str
    webhook: str
    received_at: str  # ISO 8601.
    problem: str  # Which template failed when it came, and how.
    preview: str  # The start of its body.


@attrs.frozen
class StoredRequest:
    """All that it takes to put a delivery through the templates again. It holds no proof."""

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
    """What became of an unrouted delivery under today's config. One that failed is still kept."""

    id: str
    outcome: Literal["delivered", "duplicate", "filtered", "failed"]
    agent: str | None = None  # The address that has it,
    write_id: str | None = None  # and its id there.
    problem: str | None = None
