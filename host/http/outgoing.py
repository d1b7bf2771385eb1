"""What an event stream or a WebSocket has yet to send."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from tarry.actors.mailbox import Signal
from tarry.actors.runtime.nurseries import ungrouped
from tarry.http.link import Link

_BYTES_AHEAD = 256 << 10


class SendBuffer:
    """One task does the sending, so cancelling a writer tears nothing, and small writes merge."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._chunks: list[bytes] = []
        self._bytes = 0  # This includes the bytes that are being sent.
        self._added = Signal()
        self._sent = Signal()

    def write_nowait(self, data: bytes) -> None:
        self._link.hold_without_refusing(len(data))
        self._chunks.append(data)
        self._bytes += len(data)
        self._added.notify()

    async def flush(self, down_to: int = _BYTES_AHEAD) -> None:
        while self._bytes > down_to:
            await self._sent.wait()

    async def run(self) -> None:
        while True:
            while not self._chunks:
                await self._added.wait()
            data, self._chunks = b"".join(self._chunks), []
            if (sent := self._link.write_nowait(data)) < len(data):
                await self._link.write_slowly(memoryview(data)[sent:])
            self._link.let_go(len(data))
            self._bytes -= len(data)
            self._sent.notify()
            del data


@asynccontextmanager
async def open_send_buffer(link: Link) -> AsyncIterator[SendBuffer]:
    """The block ends once all is sent, or with `DisconnectedError` if the client has left."""
    outgoing = SendBuffer(link)
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(outgoing.run)
            yield outgoing
            await outgoing.flush(down_to=0)
            nursery.cancel_scope.cancel()
