"""One streamed request to a provider, under an idle and a total deadline."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit, urlunsplit

import attrs
import trio

from tarry.actors.ports import ModelError, Progress, ToolSpec
from tarry.actors.runtime.jobs import Job, StartJob
from tarry.messages import json, limits
from tarry.messages.config import AgentConfig
from tarry.messages.history import Message
from tarry.messages.secret_urls import urls_unlogged
from tarry.messages.text import printable
from tarry.models.failures import classify, describe
from tarry.posting import parse_retry_after

if TYPE_CHECKING:
    import httpx2

_CONNECT_SECONDS = 15.0
# The host reads on for this long after the last event, so that the connection can be used again.
_CLOSE_SECONDS = 1.0
_DETAIL_CHARS = 500
_SHORTEST_KEY_CHARS = 8  # A shorter key is a placeholder, and hiding it would garble an error.
# Reading an event raises one of these if it is not JSON, or not of the shape that the API gives.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@attrs.frozen
class Endpoint:
    """Where a model is served, under what name, and with what key and options it is asked."""

    model: str
    base_url: str = attrs.field(repr=False)
    api_key: str | None = attrs.field(repr=False)
    options: Mapping[str, Any]
    is_providers_own: bool  # It is False for a proxy, and for a server that copies the API.

    def url(self, path: str) -> str:
        """Add `path` to the base URL, unless that ends with it already. Any query is kept."""
        parts = urlsplit(self.base_url)
        return urlunsplit(parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path))


class Assembler(Protocol):
    """Builds an answer from the events of one stream."""

    ended: bool  # No event that matters is still to come.

    def feed(self, event: Any) -> None:
        """Take the next event's JSON value, or None for the `[DONE]` that ends a stream."""

    def answer(self) -> Message:
        """Return the whole answer. Raises `ModelError` if the stream stopped early."""


def new_client() -> "httpx2.AsyncClient":
    """Make an HTTP client. Call this on a thread, as the import and the certificates are slow."""
    import httpx2

    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    return httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits(max_connections=None))


class HttpModel(ABC):
    """Owns the HTTP client of one model, and what it has learned of the server's quirks.

    A subclass for each API gives `_url`, `_headers` and `_settings`. Its conversations build each
    request from `request_head` and their history, and send it with `stream`.
    """

    # Some servers lack a part of the API. If a rejection has one of these words, the request is
    # sent again in a plainer form, as are all later ones.
    quirks: tuple[str, ...] = ()

    def __init__(
        self,
        name: str,
        endpoint: Endpoint,
        config: AgentConfig,
        start_job: StartJob,
    ) -> None:
        self.name = name
        self.endpoint = endpoint
        self.quirks_seen: frozenset[str] = frozenset()
        self._config = config
        self._start_job = start_job
        self._client: Job[httpx2.AsyncClient] | None = None
        self._head: tuple[str, Sequence[ToolSpec], bytes] | None = None

    @abstractmethod
    def _url(self) -> str:
        """Where the request is posted."""

    @abstractmethod
    def _headers(self) -> dict[str, str]:
        """The headers that the API needs, such as the one with its key."""

    @abstractmethod
    def _settings(self, system: str, tools: Sequence[ToolSpec]) -> dict[str, Any]:
        """What the request holds beside the model's name, the options and the history."""

    def request_head(self, system: str, tools: Sequence[ToolSpec]) -> bytes:
        """Encode a request as far as `"messages":[`. The bytes are reused while they hold."""
        if not self._head or self._head[0] != system or self._head[1] is not tools:
            settings = {"model": self.endpoint.model, "stream": True, **self.endpoint.options}
            head = json.dumps(self._settings(system, tools) | settings | {"messages": None})
            self._head = system, tools, head.removesuffix(b"null}") + b"["
        return self._head[2]

    async def stream(
        self, build_body: Callable[[], bytes], assembler: Assembler, progress: Progress
    ) -> Message:
        """Send a request and return its answer, or raise `ModelError`.

        If the server rejects it for a quirk that the body did not allow for, build it anew.
        """
        allowed_for = self.quirks_seen
        try:
            await self._exchange(build_body(), assembler, progress)
            return assembler.answer()
        except ModelError as error:
            detail = str(error)
            if error.kind == "rejected" and not progress.billed:
                self.quirks_seen |= {quirk for quirk in self.quirks if quirk in detail}
            if progress.billed or self.quirks_seen == allowed_for:
                error.args = (self._fit_to_show(detail),)
                raise
        self._head = None
        return await self.stream(build_body, assembler, progress)

    def _fit_to_show(self, detail: str) -> str:
        """Make one short line of a server's error, without the key, which servers may quote."""
        if len(key := self.endpoint.api_key or "") >= _SHORTEST_KEY_CHARS:
            detail = detail.replace(key, "[key]")
        return printable(" ".join(detail[:_DETAIL_CHARS].split()))

    async def aclose(self) -> None:
        if self._client and self._client.done and not self._client.failed:
            await self._client.result().aclose()

    async def _get_client(self) -> "httpx2.AsyncClient":
        job = self._client = self._client or self._start_job(new_client)
        await job.wait()
        try:
            return job.result()
        except (OSError, ValueError, ImportError) as error:
            # The environment has a bad proxy or certificate setting.
            self._client = None
            raise ModelError("auth", f"no HTTP client could be made: {error}") from None

    async def _exchange(self, body: bytes, assembler: Assembler, progress: Progress) -> None:
        client = await self._get_client()
        import httpx2

        idle, total = self._config.stream_idle_seconds, self._config.stream_total_seconds
        headers = {"Content-Type": "application/json", **self._headers()}
        progress.billed = True
        try:
            with (
                urls_unlogged(),
                trio.move_on_after(total) as total_scope,
                trio.move_on_after(idle) as idle_scope,
            ):
                async with client.stream(
                    "POST", self._url(), content=body, headers=headers
                ) as response:
                    if not response.is_success:
                        progress.billed = False
                        raise await _read_error(response)
                    await _read_answer(response, assembler, progress, idle_scope, idle)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL):
                progress.billed = False
            if not assembler.ended:
                reason = f"the connection failed: {type(error).__name__} {error}"
                raise ModelError("transient", reason) from None
        if not assembler.ended and total_scope.cancelled_caught:
            raise ModelError("transient", f"the answer took over {total:g} s")
        if not assembler.ended and idle_scope.cancelled_caught:
            raise ModelError("transient", f"the answer made no progress for {idle:g} s")


async def _read_error(response: "httpx2.Response") -> ModelError:
    await response.aread()
    try:
        detail = describe(response.json())
    except _MALFORMED:
        detail = response.text
    status = response.status_code
    wait = parse_retry_after(response.headers.get("Retry-After"))
    kind = classify(status, detail)
    return ModelError(kind, f"HTTP {status}: {detail}", retry_after_seconds=wait)


async def _read_answer(
    response: "httpx2.Response",
    assembler: Assembler,
    progress: Progress,
    idle_scope: trio.CancelScope,
    idle_seconds: float,
) -> None:
    """Feed the assembler. Output moves the idle deadline, and pings and empty deltas do not."""
    import httpx2

    if "text/event-stream" not in response.headers.get("Content-Type", "").lower():
        await response.aread()  # Some servers ignore `stream`, and give the answer whole.
        if failure := _feed(assembler, response.text) or _feed(assembler, "[DONE]"):
            raise failure
        return
    failure = None
    try:
        async for event in httpx2.EventSource(response, limits.WRITE_BYTES):
            if failure or assembler.ended or not event.data:
                continue
            before = progress.characters
            failure = _feed(assembler, event.data)
            if progress.characters > limits.WRITE_BYTES:
                failure = ModelError("transient", "the answer is larger than a message may be")
            if failure:  # Leaving the loop by cancellation closes the generators under it.
                idle_scope.deadline = -math.inf
            elif assembler.ended:
                idle_scope.relative_deadline = _CLOSE_SECONDS
            elif progress.characters > before:
                idle_scope.relative_deadline = idle_seconds
    finally:
        if failure:
            raise failure


def _feed(assembler: Assembler, data: str) -> ModelError | None:
    """Feed one event, and return its failure, which `_read_answer` raises after its loop."""
    try:
        assembler.feed(None if data.strip() == "[DONE]" else json.lenient_loads(data))
    except ModelError as error:
        return error
    except _MALFORMED:
        return ModelError("transient", f"the server sent what is not an answer: {data[:200]}")
    return None
