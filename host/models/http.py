"""One streamed request to a provider, under an idle and a total deadline."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import trio

from tarry.actors.ports import Attempt, ModelError
from tarry.actors.runtime.jobs import Job, StartJob
from tarry.messages import json, limits
from tarry.messages.config import AgentConfig
from tarry.messages.history import Message
from tarry.messages.secret_urls import urls_unlogged
from tarry.models.apis import Assembler
from tarry.models.failures import DETAIL_CHARS, describe, http_error

if TYPE_CHECKING:
    import httpx2

_CONNECT_SECONDS = 15.0
# The host reads on for this long after the last event, so that the connection can be used again.
_CLOSE_SECONDS = 1.0
_ERROR_BYTES = 64 << 10
_STREAM_CHARS = 8 * limits.WRITE_BYTES  # An event is far longer than the token that it carries.
_TOO_LARGE = "the answer is larger than a message may be"
# Reading an event raises one of these if it is not JSON, or not of the shape that the API gives.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def new_client() -> "httpx2.AsyncClient":
    """Make an HTTP client. Call this on a thread, as the import and the certificates are slow."""
    import httpx2

    timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
    return httpx2.AsyncClient(timeout=timeout, limits=httpx2.Limits(max_connections=None))


class Connection:
    """Owns the HTTP client of one model."""

    def __init__(self, config: AgentConfig, start_job: StartJob) -> None:
        self._config = config
        self._start_job = start_job
        self._client: Job[httpx2.AsyncClient] | None = None

    async def ask(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        assembler: Assembler,
        attempt: Attempt,
    ) -> Message:
        """Send a request and return its answer, or raise `ModelError`."""
        client = await self._get_client()
        import httpx2

        idle, total = self._config.stream_idle_seconds, self._config.stream_total_seconds
        attempt.billed = True
        try:
            with (
                urls_unlogged(),
                trio.move_on_after(total) as total_scope,
                trio.move_on_after(idle) as idle_scope,
            ):
                async with client.stream("POST", url, content=body, headers=headers) as response:
                    if not response.is_success:
                        attempt.billed = False
                        raise await _read_error(response)
                    await _read_answer(response, assembler, attempt, idle_scope, idle)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.InvalidURL):
                attempt.billed = False
            if not assembler.ended:
                attempt.broke_off = attempt.characters > 0
                reason = f"the connection failed: {type(error).__name__} {error}"
                raise ModelError("transient", reason) from None
        if not assembler.ended and (total_scope.cancelled_caught or idle_scope.cancelled_caught):
            attempt.broke_off = True
            if total_scope.cancelled_caught:
                raise ModelError("transient", f"the answer took over {total:g} s")
            raise ModelError("transient", f"the answer made no progress for {idle:g} s")
        try:
            return assembler.answer()
        except _MALFORMED as error:
            reason = f"the server sent what is not an answer: {type(error).__name__} {error}"
            raise ModelError("transient", reason) from None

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


async def _read_up_to(response: "httpx2.Response", most_bytes: int) -> bytes:
    """Read a body, or a little more of its start than `most_bytes`."""
    body = bytearray()
    with trio.CancelScope() as scope:
        async for chunk in response.aiter_bytes():
            if len(body) > most_bytes:
                scope.cancel()  # Leaving the loop by cancellation closes the generators under it.
            else:
                body += chunk
    return bytes(body)


async def _read_error(response: "httpx2.Response") -> ModelError:
    text = (await _read_up_to(response, _ERROR_BYTES)).decode(errors="replace")
    try:
        detail = describe(json.lenient_loads(text))[:DETAIL_CHARS]
    except _MALFORMED:
        detail = text[:DETAIL_CHARS]
    return http_error(response.status_code, detail, response.headers)


async def _read_answer(
    response: "httpx2.Response",
    assembler: Assembler,
    attempt: Attempt,
    idle_scope: trio.CancelScope,
    idle_seconds: float,
) -> None:
    """Feed the assembler. Output moves the idle deadline, and so do pings during thinking."""
    import httpx2

    if "text/event-stream" not in response.headers.get("Content-Type", "").lower():
        # Some servers ignore `stream`, and give the answer whole.
        body = await _read_up_to(response, limits.WRITE_BYTES)
        if len(body) > limits.WRITE_BYTES:
            raise ModelError("transient", _TOO_LARGE)
        if failure := _feed(assembler, body.decode(errors="replace")) or _feed(assembler, "[DONE]"):
            raise failure
        return
    failure, received = None, 0
    response.encoding = "utf-8"  # An event stream is always UTF-8, whatever its header says.
    try:
        async for event in httpx2.EventSource(response, limits.WRITE_BYTES):
            if failure or assembler.ended or not event.data:
                continue
            before, received = attempt.characters, received + len(event.data)
            failure = _feed(assembler, event.data)
            if attempt.characters > limits.WRITE_BYTES or received > _STREAM_CHARS:
                failure, attempt.broke_off = ModelError("transient", _TOO_LARGE), True
            if failure:  # Leaving the loop by cancellation closes the generators under it.
                idle_scope.deadline = -math.inf
            elif assembler.ended:
                idle_scope.relative_deadline = _CLOSE_SECONDS
            elif attempt.is_thinking and not assembler.pings_while_thinking:
                idle_scope.deadline = math.inf
            elif attempt.characters > before or attempt.is_thinking:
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
