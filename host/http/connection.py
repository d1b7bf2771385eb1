"""One connection's requests, served in order by one task.

A kept-alive connection that is closed fails any request that is on its way. So a connection can
also stop *between* two requests, with every byte of the next still in the kernel, and another
process can take the socket over.
"""

import logging
from collections.abc import Awaitable, Callable

import trio
from trio.lowlevel import checkpoint, wait_readable

from tarry.actors.mailbox import Signal
from tarry.http import openai_errors, wire
from tarry.http.capacity import Capacity
from tarry.http.link import READ_BYTES, DisconnectedError, Link
from tarry.http.parsing import END_OF_HEAD, HEAD_BYTES, Head, HttpError, head_too_large
from tarry.http.request import Request
from tarry.http.responses import Response
from tarry.messages.errors import OverloadedError

logger = logging.getLogger("tarry.http")

HEAD_SECONDS = 60.0
_BYTES_A_HEADER = 128  # A parsed header takes about this much memory beside its text.

# A handler returns None if it has sent the answer itself.
Handler = Callable[[Request], Awaitable[Response | None]]


class Connection:
    """Owns the order of one link's requests, and knows whether the link is between two of them."""

    def __init__(self, link: Link, handler: Handler, capacity: Capacity) -> None:
        self.link = link
        self.request: Request | None = None  # This one is being answered.
        self.answered = Signal()
        self.is_between_requests = True
        self._handler = handler
        self._capacity = capacity
        self._releasing = False
        self._is_lingering = False

    def release(self) -> None:
        """Finish the request in flight, and read no other."""
        self._releasing = True
        if self.is_between_requests or self._is_lingering:
            self.link.scope.cancel()

    def end_request(self) -> None:
        self.request = None
        self.answered.notify()

    async def run(self) -> None:
        """Serve until the connection ends or is released."""
        try:
            await self._serve_requests()
        except DisconnectedError:
            self.is_between_requests = False
        except (HttpError, OverloadedError) as error:
            await self.refuse(error)

    async def refuse(self, error: Exception) -> None:
        """Answer with an error, and end the connection."""
        self.is_between_requests = False
        try:
            await self.link.write(wire.error_response(error).encode(keep_alive=False))
        except DisconnectedError:
            return
        await self._linger()

    async def _serve_requests(self) -> None:
        link, idle = self.link, self._capacity.idle
        while True:
            if link.unread:
                await checkpoint()  # A client that pipelines must not keep others waiting.
            while not link.unread:
                self.is_between_requests = True
                if self._releasing:
                    return None
                await wait_readable(link.socket)
                if self._releasing or link.is_closed:  # Either can come after the wake-up.
                    return None
                if data := link.read_nowait(READ_BYTES):
                    self.is_between_requests = False
                    if idle.pop(link, None) is None:
                        self._capacity.silent.pop(link, None)
                    link.hold(len(data))
                    link.unread = data.lstrip(b"\r\n")
                    if not link.unread:
                        self._become_idle()
            if not await self._answer(await self._read_head()):
                return await self._linger()
            self._become_idle()

    def _become_idle(self) -> None:
        """Stop counting the last request's bytes. Some clients end a body with an empty line."""
        link = self.link
        link.unread = link.unread.lstrip(b"\r\n")
        link.let_go(link.held - len(link.unread))
        if not link.unread and not link.is_closed:
            self._capacity.idle[link] = trio.current_time()

    async def _read_head(self) -> Head:
        link = self.link
        found = END_OF_HEAD.search(link.unread)
        end = found.end() if found else await self._wait_for_head()
        if end > HEAD_BYTES:
            raise head_too_large()
        head, link.unread = Head(link.unread[:end]), link.unread[end:]
        link.hold(_BYTES_A_HEADER * len(head.headers))
        return head

    async def _wait_for_head(self) -> int:
        """Read until the head is whole, and return where it ends."""
        link = self.link
        if not link.unread[:1].isupper():
            raise HttpError(400, "The request is not HTTP. For TLS, put a proxy before the host.")
        data, link.unread = bytearray(link.unread), b""
        with link.transfer(), trio.move_on_after(HEAD_SECONDS):
            while len(data) < HEAD_BYTES:
                # Before a handover, no byte of a later request may leave the kernel.
                more = await link.read(1 if self._releasing else READ_BYTES)
                link.hold(len(more))
                data += more
                if found := END_OF_HEAD.search(data, max(0, len(data) - len(more) - 2)):
                    link.unread = bytes(data)
                    return found.end()
            raise head_too_large()
        raise HttpError(408, f"The request's headers did not come within {HEAD_SECONDS:g} s.")

    async def _answer(self, head: Head) -> bool:
        """Returns whether another request may follow."""
        request = self.request = Request(head, self.link)
        try:
            response = await self._handler(request)
        except DisconnectedError:
            raise
        except Exception as error:
            if request.is_answered:
                logger.exception("An answer could not be finished")
                raise DisconnectedError from None
            is_openai = request.path.startswith("/v1/")
            response = (openai_errors if is_openai else wire).error_response(error)
        keep_alive = head.keep_alive and (request.left == 0 or request.can_skip_body())
        if response is not None:
            data = response.encode(keep_alive=keep_alive, with_body=head.method != "HEAD")
            del response
            await self.link.write(data)
        self.end_request()
        if keep_alive and request.left:
            try:
                await request.skip_body()
            except HttpError:  # The request has had its answer.
                raise DisconnectedError from None
        return keep_alive

    async def _linger(self) -> None:
        self._is_lingering = True
        if not self._releasing:
            await self.link.linger()
