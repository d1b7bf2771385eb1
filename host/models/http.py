"""One streamed request to a provider, under an idle and a total deadline."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import urlsplit, urlunsplit

import attrs
import orjson
import trio

from tarry.actors.ports import ModelError, Progress, ToolSpec
from tarry.actors.runtime.jobs import Job, StartJob
from tarry.messages import limits
from tarry.messages.config import AgentConfig
from tarry.messages.history import Message
from tarry.messages.text import printable
from tarry.models.wire import classify, describe
from tarry.posting import parse_retry_after

if TYPE_CHECKING:
    import httpx2

_CONNECT_SECONDS = 15.0
_CLOSE_SECONDS = 1.0  # For what follows the last event. Reading it keeps the connection usable.
_DETAIL_CHARS = 500
# What an event raises when it is not JSON, or not of the shape that the API documents.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@attrs.frozen
class Endpoint:
    model: str
    base_url: str = attrs.field(repr=False)
    api_key: str | None = attrs.field(repr=False)
    options: Mapping[str, Any]
    is_providers_own: bool

    def url(self, path: str) -> str:
        parts = urlsplit(self.base_url)
        return urlunsplit(parts._replace(path=parts.path.rstrip("/").removesuffix(path) + path))


class Assembler(Protocol):
    """Builds an answer from the events of one stream."""

    ended: bool  # No event that matters is still to come.

    def feed(self, event: Any) -> None:
        """`event` is None for `[DONE]`."""

    def answer(self) -> Message:
        """Raises `ModelError` if the stream stopped early."""


def new_client() -> "httpx2.AsyncClient":
    """Not for the loop: the import and the certificates would stall it."""
    import httpx2

    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    return httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits(max_connections=None))


class HttpModel:
    """A provider's subclass gives `_settings`, and conversations that call `head` and `stream`."""

    # Words by which a server's rejection shows that it needs to be asked in a plainer way.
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
        self.refuses: frozenset[str] = frozenset()  # The quirks that this server has shown.
        self._config = config
        self._start_job = start_job
        self._client: Job[httpx2.AsyncClient] | None = None
        self._head: tuple[str, Sequence[ToolSpec], bytes] | None = None

    def _url(self) -> str:
        raise NotImplementedError

    def _headers(self) -> dict[str, str]:
        raise NotImplementedError

    def _settings(self, system: str, tools: Sequence[ToolSpec]) -> dict[str, Any]:
        """What the request holds beside the model's name, the options and the history."""
        raise NotImplementedError

    def head(self, system: str, tools: Sequence[ToolSpec]) -> bytes:
        """The request's bytes up to where the history begins."""
        if not self._head or self._head[0] != system or self._head[1] is not tools:
            settings = {"model": self.endpoint.model, "stream": True, **self.endpoint.options}
            head = orjson.dumps(self._settings(system, tools) | settings | {"messages": None})
            self._head = system, tools, head.removesuffix(b"null}") + b"["
        return self._head[2]

    async def stream(
        self, body: Callable[[], bytes], assembler: Assembler, progress: Progress
    ) -> Message:
        allowed_for = self.refuses
        try:
            await self._exchange(body(), assembler, progress)
            return assembler.answer()
        except ModelError as error:
            detail = str(error)
            if error.kind == "rejected" and not progress.billed:
                self.refuses |= {quirk for quirk in self.quirks if quirk in detail}
            if progress.billed or self.refuses == allowed_for:
                if len(key := self.endpoint.api_key or "") > 7:  # Servers quote a key they refuse.
                    detail = detail.replace(key, "[key]")
                error.args = (printable(" ".join(detail[:_DETAIL_CHARS].split())),)
                raise
        self._head = None
        return await self.stream(body, assembler, progress)

    async def aclose(self) -> None:
        if self._client and self._client.done and not self._client.failed:
            await self._client.result().aclose()

    async def _connect(self) -> "httpx2.AsyncClient":
        job = self._client = self._client or self._start_job(new_client)
        await job.wait()
        try:
            return job.result()
        except (OSError, ValueError, ImportError) as error:  # From proxy or certificate settings.
            self._client = None
            raise ModelError("auth", f"no HTTP client could be made: {error}") from None

    async def _exchange(self, body: bytes, assembler: Assembler, progress: Progress) -> None:
        client = await self._connect()
        import httpx2

        idle, total = self._config.stream_idle_seconds, self._config.stream_total_seconds
        headers = {"Content-Type": "application/json", **self._headers()}
        progress.billed = True
        try:
            with trio.move_on_after(total) as whole, trio.move_on_after(idle) as quiet:
                async with client.stream(
                    "POST", self._url(), content=body, headers=headers
                ) as response:
                    if not response.is_success:
                        progress.billed = False
                        raise await _refusal(response)
                    await _read(response, assembler, progress, quiet, idle)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL):
                progress.billed = False
            if not assembler.ended:
                reason = f"the connection failed: {type(error).__name__} {error}"
                raise ModelError("transient", reason) from None
        if not assembler.ended and whole.cancelled_caught:
            raise ModelError("transient", f"the answer took over {total:g} s")
        if not assembler.ended and quiet.cancelled_caught:
            raise ModelError("transient", f"the answer made no progress for {idle:g} s")


async def _refusal(response: "httpx2.Response") -> ModelError:
    await response.aread()
    try:
        detail = describe(response.json())
    except _MALFORMED:
        detail = response.text
    status = response.status_code
    wait = parse_retry_after(response.headers.get("Retry-After"))
    kind = classify(status, detail)
    return ModelError(kind, f"HTTP {status}: {detail}", retry_after_seconds=wait)


async def _read(
    response: "httpx2.Response",
    assembler: Assembler,
    progress: Progress,
    quiet: trio.CancelScope,
    idle_seconds: float,
) -> None:
    """Only output moves the idle deadline: comments, pings and empty deltas do not."""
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
                quiet.deadline = -math.inf
            elif assembler.ended:
                quiet.relative_deadline = _CLOSE_SECONDS
            elif progress.characters > before:
                quiet.relative_deadline = idle_seconds
    finally:
        if failure:
            raise failure


def _feed(assembler: Assembler, data: str) -> ModelError | None:
    try:
        assembler.feed(None if data.strip() == "[DONE]" else json.loads(data))
    except ModelError as error:
        return error
    except _MALFORMED:
        return ModelError("transient", f"the server sent what is not an answer: {data[:200]}")
    return None
