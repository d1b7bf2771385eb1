"""Sockets in memory, so that the real client reads the fakes' HTTP on the mock clock."""

import h11
import httpx2
import trio

from tarry.models.client import pool, sockets
from tarry.models.client.link import NotConnectedError


def plug_in(transport, monkeypatch):
    """Make each connection of a model lead to a fake, or to a network of fakes."""

    async def connect(host, port, tls):
        await trio.lowlevel.checkpoint()
        origin = httpx2.URL(scheme="https" if tls else "http", host=host, port=port)
        return FakeSocket(transport, origin)

    monkeypatch.setattr(sockets, "connect", connect)
    monkeypatch.setattr(pool, "new_tls_context", object)
    monkeypatch.setenv("no_proxy", "*")


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


class FakeSocket:
    """Parses each request with h11, which is strict, and gives the response in chunks."""

    def __init__(self, transport, origin):
        self.transport, self.origin = transport, origin
        self.response = None

    def is_quiet(self):
        return self.response is None

    async def send(self, data):
        parser = h11.Connection(h11.SERVER)
        parser.receive_data(data)
        head, body, end = parser.next_event(), parser.next_event(), parser.next_event()
        assert isinstance(end, h11.EndOfMessage) and not parser.trailing_data[0]
        url = self.origin.copy_with(raw_path=head.target)
        request = httpx2.Request("POST", url, headers=list(head.headers), content=bytes(body.data))
        assert head.method == b"POST"
        try:
            response = await self.transport.handle_async_request(request)
        except httpx2.ConnectError as error:
            raise NotConnectedError(str(error)) from None
        self.response = self.frames(response)

    async def frames(self, response):
        headers = dict(response.headers) | {"transfer-encoding": "chunked"}
        headers.pop("content-length", None)
        lines = [f"HTTP/1.1 {response.status_code} Status", *map(": ".join, headers.items())]
        yield "\r\n".join([*lines, "", ""]).encode()
        body = aiter(response.stream)
        try:
            async for piece in body:
                if piece:
                    yield chunk(piece)
        except httpx2.ReadError as error:
            raise ConnectionResetError(str(error)) from None
        finally:
            if hasattr(body, "aclose") and body is not response.stream:
                await body.aclose()
        yield chunk(b"")

    async def receive(self, pause_seconds=0.0):
        await trio.lowlevel.checkpoint()
        data = await anext(self.response, b"")
        if data == chunk(b""):
            await self.aclose()
        return data

    async def aclose(self):
        if response := self.response:
            self.response = None
            await response.aclose()
