"""What a connection holds on its way in and out. Neither direction waits until it has plenty."""

from collections import deque
from contextlib import suppress

import trio
from starlette.types import Message

from tarry.actors.mailbox import Signal

_BYTES_AHEAD = 256 << 10
_BYTES_A_MESSAGE = 64  # Each message adds this to its size, so that empty ones count too.


def _size(message: Message) -> int:
    payload = message.get("body") or message.get("text") or message.get("bytes") or ""
    return len(payload) + _BYTES_A_MESSAGE


class ReceiveBuffer:
    """One request's messages. An app that answers without reading them all blocks nobody."""

    def __init__(self, kind: str) -> None:
        self._disconnect = {"type": f"{kind}.disconnect", "code": 1006}
        self._messages: deque[Message] = deque()
        self._bytes = 0
        self._ended = False
        self._changed = Signal()

    async def put(self, message: Message) -> None:
        if message["type"] == self._disconnect["type"]:
            self.end()
        if not self._ended:
            self._messages.append(message)
            self._bytes += _size(message)
            self._changed.notify()
        while self._bytes > _BYTES_AHEAD and not self._ended:
            await self._changed.wait()

    async def receive(self) -> Message:
        while not self._messages:
            if self._ended:
                return self._disconnect
            await self._changed.wait()
        message = self._messages.popleft()
        self._bytes -= _size(message)
        self._changed.notify()
        return message

    def end(self) -> None:
        self._ended = True
        self._changed.notify()


class SendBuffer:
    """One task does the sending, so cancelling a writer tears nothing, and small writes merge."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._chunks: list[bytes] = []
        self._bytes = 0  # This includes the bytes that are being sent.
        self._ended = False
        self._added = Signal()
        self._sent = Signal()

    async def write(self, data: bytes) -> None:
        if data and not self._ended:
            self._chunks.append(data)
            self._bytes += len(data)
            self._added.notify()
        await self.flush(down_to=_BYTES_AHEAD)

    async def flush(self, down_to: int = 0) -> None:
        while self._bytes > down_to:
            await self._sent.wait()

    def end(self) -> None:
        """Tell the peer, after what is written already, that nothing more will come."""
        self._ended = True
        self._added.notify()

    async def run(self) -> None:
        with suppress(trio.BrokenResourceError):
            while self._chunks or not self._ended:
                if not self._chunks:
                    await self._added.wait()
                    continue
                data, self._chunks = b"".join(self._chunks), []
                await self._stream.send_all(data)
                self._bytes -= len(data)
                self._sent.notify()
            await self._stream.send_eof()
        self._ended, self._bytes = True, 0
        self._sent.notify()
