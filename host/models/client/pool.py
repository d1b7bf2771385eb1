"""The connections to one server: how a new one is made, and the idle ones."""

import re
import ssl
from base64 import b64encode
from collections import deque
from collections.abc import Mapping

import attrs
import trio

from tarry.models.client import sockets
from tarry.models.client.direct import DirectLink
from tarry.models.client.link import Link, NotConnectedError, Target

# Many servers close a connection after 5 idle seconds, and a request must not cross with that.
_IDLE_SECONDS = 4.0
_MOST_IDLE = 512
_HEADER = re.compile(r"[-!#$%&'*+.^_`|~0-9a-z]+: [^\0\r\n]*")
_USUAL_HEADERS = {"accept": "*/*", "accept-encoding": "gzip", "user-agent": "tarry"}
_FRAMING_HEADERS = ("content-length", "transfer-encoding")


@attrs.frozen(kw_only=True)
class Route:
    """How a server is reached."""

    host: str
    port: int
    tls: ssl.SSLContext | None
    may_use_proxy: bool

    async def open_link(self) -> Link:
        if not self.may_use_proxy:
            return DirectLink(await sockets.connect(self.host, self.port, self.tls))
        from tarry.models.client import proxied

        assert self.tls
        await sockets.wait_turn_to_connect()
        return proxied.ProxiedLink(proxied.new_client(self.tls))


def find_route(url: str) -> Route:
    """Call this on a thread, as the imports and the certificates are slow.

    A bad proxy or certificate setting raises `OSError`, `ValueError` or `ImportError`.
    """
    import httpx2

    from tarry.models.client import proxied

    try:
        parts = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise NotConnectedError(f"the URL is invalid: {error}") from None
    host, is_secure = parts.raw_host.decode(), parts.scheme == "https"
    if not host or parts.scheme not in ("http", "https"):
        raise NotConnectedError("the URL must start with http:// or https:// and a host")
    may_use_proxy = _may_use_proxy(parts.scheme, host)
    tls = new_tls_context() if is_secure or may_use_proxy else None
    if may_use_proxy and tls:
        try:
            proxied.new_client(tls)  # This checks the settings, and loads what a client needs.
        except httpx2.InvalidURL as error:
            raise ValueError(f"the proxy's URL is invalid: {error}") from None
    port = parts.port or (443 if is_secure else 80)
    return Route(host=host, port=port, tls=tls, may_use_proxy=may_use_proxy)


def new_tls_context() -> ssl.SSLContext:
    """Trust `SSL_CERT_FILE`, or else `SSL_CERT_DIR`, or else the system's certificates."""
    import httpx2

    context = httpx2.create_ssl_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


def _may_use_proxy(scheme: str, host: str) -> bool:
    """Only the plain forms of `NO_PROXY` are known here. httpx2 applies the others."""
    from urllib.request import getproxies

    proxies = getproxies()
    if not proxies.get(scheme) and not proxies.get("all"):
        return False
    exempt = [name.strip().lower() for name in proxies.get("no", "").split(",")]
    return not any(
        name in ("*", host) or host.endswith("." + name.removeprefix("."))
        for name in exempt
        if name
    )


def make_target(url: str, given: Mapping[str, str]) -> Target:
    """Encode the start of a request. Credentials in the URL take the place of any others."""
    import httpx2

    parts = httpx2.URL(url)
    headers = {"host": parts.netloc.decode(), **_USUAL_HEADERS}
    headers |= {name: value for name, value in given.items() if name not in _FRAMING_HEADERS}
    if parts.username or parts.password:
        credentials = b64encode(f"{parts.username}:{parts.password}".encode())
        headers["authorization"] = f"Basic {credentials.decode()}"
    lines = [f"POST {parts.raw_path.decode()} HTTP/1.1"]
    for name, value in headers.items():
        lines.append(line := f"{name}: {value}")
        if not (line.isascii() and _HEADER.fullmatch(line)):
            raise NotConnectedError(f"the header {name!r} has a character that HTTP forbids")
    return Target(url, headers, "\r\n".join([*lines, "content-length: "]).encode())


class Pool:
    """Owns the idle links to one server. A call costs the same however many others there are."""

    def __init__(self) -> None:
        self._idle: deque[tuple[float, Link]] = deque()  # Each has the time when it expires.
        self._is_closed = False

    async def take(self, route: Route) -> Link:
        """Return the newest idle link that the server has not closed, or else a new one."""
        while self._idle and self._idle[0][0] <= trio.current_time():
            await self._idle.popleft()[1].aclose()
        while self._idle:
            _, link = self._idle.pop()
            if link.is_reusable():
                return link
            await link.aclose()
        return await route.open_link()

    async def give_back(self, link: Link) -> None:
        """Keep the link or close it, even in a task that has been cancelled."""
        if not self._is_closed and len(self._idle) < _MOST_IDLE and link.is_reusable():
            self._idle.append((trio.current_time() + _IDLE_SECONDS, link))
        else:
            await link.aclose()

    async def aclose(self) -> None:
        self._is_closed = True
        while self._idle:
            await self._idle.pop()[1].aclose()
