"""The JSON-RPC requests that a server sends, and the errors of a request in either direction."""

from collections import deque
from typing import Any

import attrs

from tarry.messages import limits
from tarry.messages.errors import TarryError
from tarry.plugin import Signal

Json = dict[str, Any]

# The error codes of JSON-RPC and of MCPL.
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
# A batch is small enough that checking it does not hold up the host's other tasks.
_BATCH_REQUESTS = 128
_BATCH_BYTES = 128 << 10


class ServerError(TarryError):
    """The server gave no answer. It may have acted on the request."""


class NotSentError(ServerError):
    """The request did not reach the server."""


class RpcError(ServerError):
    """A JSON-RPC error, which the server sent or is to be sent. `number` is its error code."""

    def __init__(self, number: int, message: str, **data: object) -> None:
        super().__init__(message)
        self.number = number
        self.data = data


@attrs.frozen
class RpcRequest:
    """A request or a notification from a server. Its `params` have not been checked."""

    id: str | int | None  # A notification has no id, and gets no answer.
    method: str
    params: Any
    frame_size: int


class RequestInbox:
    """Owns the requests of one connection that have been read and not yet handled, oldest first.

    While the inbox is full, the host reads nothing more from that server.
    """

    def __init__(self) -> None:
        self.arrived = Signal()
        self._requests: deque[RpcRequest] = deque()
        self._bytes = 0
        self._taken = Signal()
        self._is_handling = False  # The last batch is not yet stored and answered.
        self._handled = Signal()

    @property
    def is_flooded(self) -> bool:
        return len(self._requests) > 2 * _BATCH_REQUESTS

    def put(self, request: RpcRequest) -> None:
        self._requests.append(request)
        self._bytes += request.frame_size
        self.arrived.notify()

    async def wait_for_room(self) -> None:
        while len(self._requests) >= _INBOX_REQUESTS or self._bytes >= _INBOX_BYTES:
            await self._taken.wait()

    async def next_batch(self) -> list[RpcRequest]:
        """Take the oldest requests, waiting for one if need be. Call `note_handled` after them."""
        while not self._requests:
            await self.arrived.wait()
        batch: list[RpcRequest] = []
        size = 0
        while self._requests and len(batch) < _BATCH_REQUESTS and size < _BATCH_BYTES:
            batch.append(self._requests.popleft())
            size += batch[-1].frame_size
        self._release(batch)
        self._is_handling = True
        return batch

    def note_handled(self) -> None:
        """Record that the last batch has been stored and answered."""
        self._is_handling = False
        self._handled.notify()

    async def wait_until_handled(self) -> None:
        while self._requests or self._is_handling:
            await self._handled.wait()

    def take_only(self, *methods: str) -> list[RpcRequest]:
        """Take these methods' requests out of turn. The caller must answer without waiting."""
        taken = [request for request in self._requests if request.method in methods]
        self._requests = deque(each for each in self._requests if each.method not in methods)
        self._release(taken)
        self._handled.notify()
        return taken

    def _release(self, taken: list[RpcRequest]) -> None:
        self._bytes -= sum(request.frame_size for request in taken)
        self._taken.notify()
