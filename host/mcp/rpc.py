"""What a server asks of the host, and how a request in either direction can fail."""

from collections import deque
from typing import Any

import attrs

from tarry.messages import limits
from tarry.messages.errors import TarryError
from tarry.plugin import Signal

Json = dict[str, Any]

INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
UNAVAILABLE = -32000
FEATURE_SET_DISABLED = -32001
CAPABILITY_DENIED = -32002
UNKNOWN_FEATURE_SET = -32003
CHANNEL_NOT_PERMITTED = -32017
UNKNOWN_CHANNEL = -32023

_INBOX_REQUESTS = 4_096
_INBOX_BYTES = limits.REQUEST_BYTES
_TAKE_REQUESTS = 128
_TAKE_BYTES = 128 << 10


class ServerError(TarryError):
    """The server gave no answer. It may have acted on the request."""


class NotSentError(ServerError):
    """The request did not reach the server."""


class RpcError(ServerError):
    """A JSON-RPC error, from the server or for it."""

    def __init__(self, number: int, message: str, **data: object) -> None:
        super().__init__(message)
        self.number = number
        self.data = data


@attrs.frozen
class RpcRequest:
    id: str | int | None  # None for a notification.
    method: str
    params: Any
    size: int


class Inbox:
    """A server's requests, in wire order. While it is full, no more are read from the server."""

    def __init__(self) -> None:
        self.arrived = Signal()
        self._requests: deque[RpcRequest] = deque()
        self._bytes = 0
        self._taken = Signal()
        self._is_handling = False  # What was last taken is not yet stored and answered.
        self._handled = Signal()

    @property
    def is_flooded(self) -> bool:
        return len(self._requests) > 2 * _TAKE_REQUESTS

    def put(self, request: RpcRequest) -> None:
        self._requests.append(request)
        self._bytes += request.size
        self.arrived.notify()

    async def wait_for_room(self) -> None:
        while len(self._requests) >= _INBOX_REQUESTS or self._bytes >= _INBOX_BYTES:
            await self._taken.wait()

    def take(self) -> list[RpcRequest]:
        """The oldest requests: few enough that checking them holds nobody else up."""
        taken: list[RpcRequest] = []
        size = 0
        while self._requests and len(taken) < _TAKE_REQUESTS and size < _TAKE_BYTES:
            taken.append(self._requests.popleft())
            size += taken[-1].size
        self._release(taken)
        self._is_handling = bool(taken)
        return taken

    def note_handled(self) -> None:
        """What `take` last gave has been stored and answered."""
        self._is_handling = False
        self._handled.notify()

    async def wait_until_handled(self) -> None:
        while self._requests or self._is_handling:
            await self._handled.wait()

    def take_only(self, *methods: str) -> list[RpcRequest]:
        taken = [request for request in self._requests if request.method in methods]
        self._requests = deque(each for each in self._requests if each.method not in methods)
        self._release(taken)
        self._handled.notify()
        return taken

    def _release(self, taken: list[RpcRequest]) -> None:
        self._bytes -= sum(request.size for request in taken)
        self._taken.notify()
