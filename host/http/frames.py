"""A WebSocket's handshake and frames, on wsproto.

No compression is offered, since a small frame could then unpack to any size.
"""

from collections import deque
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import RemoteProtocolError

from tarry.actors.mailbox import Signal
from tarry.actors.runtime.nurseries import until
from tarry.http.link import DisconnectedError, Link
from tarry.http.outgoing import SendBuffer, open_send_buffer
from tarry.http.parsing import HttpError
from tarry.http.request import Request
from tarry.messages import limits
from tarry.messages.errors import OverloadedError

_MESSAGES_AHEAD = 1_024
_BYTES_A_MESSAGE = 4_096  # A request's task takes about this much memory beside its text.


class WebSocket:
    """Owns the messages that have come and are not answered. They count as bytes in flight."""

    def __init__(self, link: Link, protocol: WSConnection, outgoing: SendBuffer) -> None:
        self._link = link
        self._protocol = protocol
        self._outgoing = outgoing
        self._messages: deque[bytes] = deque()
        self._unanswered = 0
        self._changed = Signal()
        self._refusal: events.CloseConnection | None = None

    async def receive(self) -> bytes | None:
        """The next message, or None if the socket takes no more. Call `let_go` for each."""
        while not self._messages:
            if self._refusal:
                return None
            await self._changed.wait()
        self._changed.notify()
        return self._messages.popleft()

    def let_go(self, size: int) -> None:
        """A message of this size has been answered."""
        self._link.let_go(size + _BYTES_A_MESSAGE)
        self._unanswered -= 1
        self._changed.notify()

    async def send(self, text: bytes) -> None:
        self._send_nowait(events.TextMessage(text.decode()))
        await self._outgoing.flush()

    def close(self) -> None:
        self._send_nowait(self._refusal or events.CloseConnection(CloseReason.SERVICE_RESTART))

    async def read(self) -> None:
        """Read ahead and answer pings. Returns when the client has closed the socket or left."""
        with suppress(DisconnectedError):
            try:
                return await self._read_messages()
            except OverloadedError as error:
                self._refuse(CloseReason.TRY_AGAIN_LATER, str(error))
            except _TooBigError:
                problem = f"A message may have {limits.REQUEST_BYTES} bytes."
                self._refuse(CloseReason.MESSAGE_TOO_BIG, problem)
            while True:  # The requests that came before are still to be answered.
                await self._link.read()

    def _refuse(self, code: int, reason: str) -> None:
        self._refusal = events.CloseConnection(code, reason)
        self._changed.notify()

    def _send_nowait(self, event: events.Event) -> None:
        if self._protocol.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            self._outgoing.write_nowait(self._protocol.send(event))

    async def _read_messages(self) -> None:
        message = bytearray()
        with ExitStack() as unfinished:
            while True:
                self._protocol.receive_data(await self._link.read())
                for event in self._protocol.events():
                    if isinstance(event, events.CloseConnection):
                        return self._send_nowait(event.response())
                    if isinstance(event, events.Ping):
                        self._send_nowait(event.response())
                        await self._outgoing.flush()
                    elif isinstance(event, events.Message):
                        part = event.data.encode() if isinstance(event.data, str) else event.data
                        if len(message) + len(part) > limits.REQUEST_BYTES:
                            raise _TooBigError
                        await self._hold(len(part) + _BYTES_A_MESSAGE * event.message_finished)
                        if part and not message and not event.message_finished:
                            unfinished.enter_context(self._link.transfer())
                        message += part
                        if event.message_finished:
                            unfinished.close()
                            self._messages.append(bytes(message))
                            message.clear()
                            self._unanswered += 1
                            self._changed.notify()

    async def _hold(self, size: int) -> None:
        """A socket waits for room as long as answers to its own requests may make some."""
        while len(self._messages) >= _MESSAGES_AHEAD or (
            self._unanswered and not self._link.make_room(size)
        ):
            await self._changed.wait()
        self._link.hold(size)


class _TooBigError(Exception):
    """A message is over the limit on a request."""


@asynccontextmanager
async def open_websocket(request: Request) -> AsyncIterator[WebSocket]:
    """Accept the handshake. The block is cancelled when the client closes the socket or leaves."""
    protocol, head = WSConnection(ConnectionType.SERVER), request.head
    try:
        if not head.is_http_1_1 or request.left != 0:
            raise HttpError(400, "A WebSocket's handshake is HTTP/1.1, and has no body.")
        protocol.initiate_upgrade_connection(list(head.headers.items()), head.target)
        next(protocol.events())
        accepted = protocol.send(events.AcceptConnection())
    except (RemoteProtocolError, ValueError) as error:
        raise HttpError(400, f"The WebSocket's handshake is not valid: {error}") from None
    request.is_answered, head.keep_alive = True, False
    async with open_send_buffer(request.link) as outgoing:
        outgoing.write_nowait(accepted)
        socket = WebSocket(request.link, protocol, outgoing)
        async with until(socket.read):
            yield socket
        socket.close()
