"""What a connection to a model's server has to give, and how it fails."""

from collections.abc import Mapping
from typing import Protocol

import attrs

CONNECT_SECONDS = 15.0


class LinkError(Exception):
    """The connection broke, or the server did not speak HTTP. It may have had the request."""


class NotConnectedError(LinkError):
    """The server cannot have had the request."""


@attrs.frozen
class Target:
    """Where requests go and with what headers, and the same as bytes, up to the body's length."""

    url: str = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.field(repr=False)
    head: bytes = attrs.field(repr=False)


@attrs.frozen
class ResponseHead:
    """The status of a response, and its headers by their names in lower case."""

    status: int
    headers: Mapping[str, str]


class Link(Protocol):
    """One connection, which carries one request at a time. Its methods raise `LinkError`."""

    def is_reusable(self) -> bool:
        """Whether its last response was read to the end, and the server has kept it open."""

    async def post(self, target: Target, body: bytes) -> ResponseHead: ...

    async def receive(self, pause_seconds: float = 0.0) -> bytes:
        """Return more of the decoded body, or nothing at its end.

        If the link has nothing at hand, it may let data gather for `pause_seconds` first.
        """

    async def aclose(self) -> None:
        """Close it, even in a task that has been cancelled."""
