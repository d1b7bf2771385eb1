"""Requests to one host, and the rule for trying them again.

A request that the host has not taken is always tried again. One that it may have taken is tried
again only if it is repeatable, which a write is because it has an id.
"""

import os
import random
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from datetime import date
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import anyio
import attrs
import httpx2

from tarry.config.file import find_data_dir
from tarry.messages import json
from tarry.messages.errors import ConfigError, InvalidInputError, OverloadedError, TarryError
from tarry.process.access import NoHostError, find_url, read_token
from tarry.remote.errors import (
    HostUnreachableError,
    OutcomeUnknownError,
    closed_error,
    name_write,
    rebuild_error,
)

ANSWER_SECONDS = 60.0  # A silent stream has a heartbeat several times within this.
_CONNECT_SECONDS = 10.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_GATEWAY_STATUSES = (502, 503, 504)


@attrs.frozen
class Location:
    """Where a host is. One on this machine is found anew each time, as its port may change."""

    place: str | Path  # This is a URL, or a data folder.
    token: str | None = attrs.field(repr=False)

    @classmethod
    def of(cls, where: str | os.PathLike[str], token: str | None) -> "Location":
        is_url = isinstance(where, str) and "://" in where
        if token is None and is_url:
            token = os.environ.get("TARRY_TOKEN", "")
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise ConfigError("the token must be one line of ASCII, since it goes in a header")
        if not is_url:
            return cls(_find_data_dir(Path(where)), token)
        if not _is_plain_url(str(where)):
            raise ConfigError(
                "the host's URL must be like http://127.0.0.1:8765, with no user, password or "
                "query. Give the token as token="
            )
        return cls(str(where).rstrip("/"), token)

    @property
    def is_local(self) -> bool:
        if isinstance(self.place, Path):
            return True
        name = urlsplit(self.place).hostname or ""
        try:
            address = ip_address(name)
        except ValueError:
            return name == "localhost"
        return address.is_loopback or address.is_unspecified

    def find(self) -> tuple[str, str]:
        """The URL and the token. Raises `NoHostError`."""
        if isinstance(self.place, Path):
            return find_url(self.place), self.token or read_token(self.place)
        return self.place, self.token or ""


def _find_data_dir(config_file: Path) -> Path:
    try:
        return find_data_dir(config_file)
    except ConfigError:
        if os.path.exists(config_file):
            raise
    raise ConfigError(
        f"there is no config file {config_file}. If you meant a host's URL, "
        "begin it with http:// or https://"
    )


def _is_plain_url(text: str) -> bool:
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        return False
    has_more = url.userinfo or url.query or url.fragment
    return url.scheme in ("http", "https") and bool(url.host) and not has_more


@attrs.frozen(kw_only=True)
class Request:
    """One request, and what is known of the harm in making it twice."""

    method: str = "POST"
    target: str
    body: object = None
    is_repeatable: bool = True
    write_id: str | None = None
    seconds: float | None = ANSWER_SECONDS  # The host may be silent for so long.


class SetbackError(Exception):
    """One attempt has failed, and a later one may work. Callers of the client never see this."""

    def __init__(self, cause: TarryError | str, *, may_have_run: bool = True) -> None:
        self.cause = cause  # This is the host's own error, or else why there was no answer.
        self.may_have_run = may_have_run


@attrs.define
class Retries:
    """Paces the attempts at one request, and gives up once they have failed for `seconds`."""

    _request: Request
    _seconds: float
    _failing_since: float | None = None
    _pause_seconds: float = _FIRST_PAUSE_SECONDS
    _may_have_run: bool = False  # The host may have taken one of the attempts so far.

    def note_success(self) -> None:
        self._failing_since, self._pause_seconds = None, _FIRST_PAUSE_SECONDS

    async def wait_or_raise(self, setback: SetbackError) -> None:
        request, cause, now = self._request, setback.cause, anyio.current_time()
        self._may_have_run |= setback.may_have_run
        if self._failing_since is None:
            self._failing_since = now
        left = self._failing_since + self._seconds - now
        is_safe = request.is_repeatable or not setback.may_have_run
        if is_safe and left > 0:
            await anyio.sleep(min(left, self._pause_seconds * random.uniform(0.5, 1)))
            self._pause_seconds = min(2 * self._pause_seconds, _LONGEST_PAUSE_SECONDS)
        elif isinstance(cause, TarryError):
            if request.write_id:
                name_write(cause, request.write_id, may_be_stored=self._may_have_run)
            raise cause from None
        elif is_safe:
            problem = f"The host gave no answer for {self._seconds:g} s ({cause})."
            raise HostUnreachableError(
                problem, request.write_id, may_be_stored=self._may_have_run
            ) from None
        else:
            raise OutcomeUnknownError(
                f"The host gave no answer ({cause}), and may have done what was asked. "
                "That is not safe to repeat, so check before you try again."
            ) from None


@contextmanager
def _as_setbacks() -> Iterator[None]:
    """Only the kind of a failure is told, since the library's message may quote a header."""
    try:
        yield
    except NoHostError as error:
        raise SetbackError(str(error).rstrip("."), may_have_run=False) from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        cause = f"cannot connect: {str(error) or type(error).__name__}"
        raise SetbackError(cause, may_have_run=False) from None
    except httpx2.RequestError as error:
        raise SetbackError(type(error).__name__) from None


def _read_answer(response: httpx2.Response, request: Request) -> Any:
    status = response.status_code
    try:
        answer = json.lenient_loads(response.content)
    except ValueError:
        answer = None
    else:
        if response.is_success:
            return answer
    if isinstance(answer, dict) and "error" in answer and "code" in answer:
        error = rebuild_error(answer, status, request.write_id)
        if error.code == "unauthorized" and response.request.headers["authorization"] == "Bearer":
            error.args = ("No token was given. Pass token=, or set TARRY_TOKEN.",)
        if status == 503:
            raise SetbackError(error, may_have_run=not isinstance(error, OverloadedError))
        raise error
    if status == 503 and (
        isinstance(answer, list) or (isinstance(answer, dict) and "ok" in answer)
    ):
        return answer  # These are the receipts of a list, or the report of an unhealthy host.
    if status in _GATEWAY_STATUSES:
        raise SetbackError(f"HTTP {status}")
    raise TarryError(f"The answer, with HTTP {status}, is not that of a Tarry host. Check the URL.")


@attrs.frozen
class Connection:
    """Makes requests to one host, over a pool of connections that its caller owns."""

    _http: httpx2.AsyncClient
    _location: Location
    _retry_seconds: float

    def retries(self, request: Request) -> Retries:
        return Retries(request, self._retry_seconds)

    async def call(self, request: Request) -> Any:
        """The JSON of the answer, after as many attempts as are safe and fit the time."""
        retries = self.retries(request)
        while True:
            try:
                return await self.call_once(request)
            except SetbackError as setback:
                await retries.wait_or_raise(setback)

    async def call_once(self, request: Request) -> Any:
        with _as_setbacks():
            return _read_answer(await self._http.send(self._build(request, {})), request)

    @asynccontextmanager
    async def open_events(
        self, request: Request, last_id: str = ""
    ) -> AsyncIterator[AsyncIterator[httpx2.ServerSentEvent]]:
        """One attempt at a stream of server-sent events. Raises `SetbackError` if it breaks."""
        with _as_setbacks():
            built = self._build(request, {"last-event-id": last_id} if last_id else {})
            async with aclosing(await self._http.send(built, stream=True)) as response:
                if not response.headers.get("content-type", "").startswith("text/event-stream"):
                    await response.aread()
                    _read_answer(response, request)
                    raise TarryError("The host is too old to stream a turn. Upgrade it.")
                yield aiter(httpx2.EventSource(response, max_event_size=None))

    def _build(self, request: Request, headers: Mapping[str, str]) -> httpx2.Request:
        if self._http.is_closed:
            raise closed_error()
        try:
            body = None if request.body is None else json.lenient_dumps(request.body, default=_text)
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"the request cannot be sent as JSON: {error}") from None
        url, token = self._location.find()
        return self._http.build_request(
            request.method,
            url + request.target,
            content=body,
            headers={
                "authorization": f"Bearer {token}".strip(),
                "content-type": "application/json",
                **headers,
            },
            timeout=httpx2.Timeout(request.seconds, connect=_CONNECT_SECONDS),
        )


def _text(value: object) -> str:
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"it holds a value of the type {type(value).__name__}")
