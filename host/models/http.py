"""One streamed request to a provider, under an idle and a total deadline."""

import math
from collections.abc import Mapping
from functools import partial

import trio

from tarry.actors.ports import Attempt, ModelError
from tarry.actors.runtime.jobs import Job, StartJob
from tarry.messages import json, limits
from tarry.messages.config import AgentConfig
from tarry.messages.history import Message
from tarry.models.apis import Assembler
from tarry.models.client.link import Link, LinkError, NotConnectedError, ResponseHead, Target
from tarry.models.client.pool import Pool, Route, find_route, make_target
from tarry.models.events import EventSplitter, parse_event
from tarry.models.failures import DETAIL_CHARS, describe, http_error
from tarry.models.pacing import current_pacer

# The host reads on for this long after the last event, so that the connection can be used again.
_CLOSE_SECONDS = 1.0
_ERROR_BYTES = 64 << 10
_STREAM_BYTES = 8 * limits.WRITE_BYTES  # An event is far longer than the token that it carries.
_TOO_LARGE = "the answer is larger than a message may be"
# Reading an event raises one of these if it is not JSON, or not of the shape that the API gives.
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Connection:
    """Owns the connections to the server of one model."""

    def __init__(self, config: AgentConfig, start_job: StartJob) -> None:
        self._config = config
        self._start_job = start_job
        self._route: Job[Route] | None = None
        self._targets: dict[str, Target] = {}
        self._pool = Pool()

    async def ask(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        assembler: Assembler,
        attempt: Attempt,
    ) -> Message:
        """Send a request once and return its answer, or raise `ModelError`.

        Every call must name the same server, and give a URL the same headers.
        """
        idle, total = self._config.stream_idle_seconds, self._config.stream_total_seconds
        try:
            route = await self._get_route(url)
            if url not in self._targets:
                self._targets[url] = make_target(url, headers)
            with trio.move_on_after(total) as total_scope, trio.move_on_after(idle) as idle_scope:
                link = await self._pool.take(route)
                try:
                    attempt.billed = True
                    head = await link.post(self._targets[url], body)
                    if not 200 <= head.status < 300:
                        attempt.billed = False
                        raise await _read_error(link, head)
                    if "text/event-stream" in head.headers.get("content-type", "").lower():
                        await _read_events(link, assembler, attempt, idle_scope, idle)
                    else:  # Some servers ignore `stream`, and give the answer whole.
                        await _read_whole(link, assembler)
                finally:
                    await self._pool.give_back(link)
        except LinkError as error:
            if isinstance(error, NotConnectedError):
                attempt.billed = False
            if not assembler.ended:
                attempt.broke_off = attempt.characters > 0
                raise ModelError("transient", f"the connection failed: {error}") from None
        if not assembler.ended and (total_scope.cancelled_caught or idle_scope.cancelled_caught):
            attempt.broke_off = attempt.billed
            if total_scope.cancelled_caught:
                raise ModelError("transient", f"the answer took over {total:g} s")
            raise ModelError("transient", f"the answer made no progress for {idle:g} s")
        try:
            return assembler.answer()
        except _MALFORMED as error:
            reason = f"the server sent what is not an answer: {type(error).__name__} {error}"
            raise ModelError("transient", reason) from None

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _get_route(self, url: str) -> Route:
        job = self._route = self._route or self._start_job(partial(find_route, url))
        await job.wait()
        if job.failed:
            self._route = None
        try:
            return job.result()
        except (OSError, ValueError, ImportError) as error:
            # The environment has a bad proxy or certificate setting.
            raise ModelError("auth", f"no HTTP client could be made: {error}") from None


async def _read_up_to(link: Link, most_bytes: int) -> bytes:
    """Read a body, or a little more of its start than `most_bytes`."""
    body = bytearray()
    while len(body) <= most_bytes and (received := await link.receive()):
        body += received
    return bytes(body)


async def _read_error(link: Link, head: ResponseHead) -> ModelError:
    text = (await _read_up_to(link, _ERROR_BYTES)).decode(errors="replace")
    try:
        detail = describe(json.lenient_loads(text))[:DETAIL_CHARS]
    except _MALFORMED:
        detail = text[:DETAIL_CHARS]
    return http_error(head.status, detail, head.headers)


async def _read_whole(link: Link, assembler: Assembler) -> None:
    body = await _read_up_to(link, limits.WRITE_BYTES)
    if len(body) > limits.WRITE_BYTES:
        raise ModelError("transient", _TOO_LARGE)
    _feed(assembler, [body, b"[DONE]"])


async def _read_events(
    link: Link,
    assembler: Assembler,
    attempt: Attempt,
    idle_scope: trio.CancelScope,
    idle_seconds: float,
) -> None:
    """Feed the assembler. Output moves the idle deadline, and so do pings during thinking."""
    splitter, pacer = EventSplitter(), current_pacer()
    total_bytes, pause, began = 0, 0.0, math.inf
    try:
        while not assembler.ended and (received := await link.receive(pause)):
            events, before, pause = splitter.split(received), attempt.characters, 0.0
            was_thinking = attempt.is_thinking
            _feed(assembler, events)
            total_bytes += sum(map(len, events))
            most_held = max(attempt.characters, splitter.held_bytes)
            if most_held > limits.WRITE_BYTES or total_bytes > _STREAM_BYTES:
                attempt.broke_off = attempt.characters > 0
                raise ModelError("transient", _TOO_LARGE)
            now, has_output = trio.current_time(), attempt.characters > before
            if has_output and not assembler.may_show_first_text:
                began = min(began, now)
                pause = pacer.note_output(splitter, began=began, now=now)
            if attempt.is_thinking and not assembler.pings_while_thinking:
                idle_scope.deadline = math.inf
            elif has_output or (events and (attempt.is_thinking or was_thinking)):
                idle_scope.deadline = now + pause + idle_seconds
    finally:
        pacer.forget(splitter)
    idle_scope.relative_deadline = _CLOSE_SECONDS
    while assembler.ended and await link.receive():
        pass


def _feed(assembler: Assembler, events: list[bytes]) -> None:
    """Feed events as far as the answer's end. Raises `ModelError`."""
    for data in events:
        try:
            assembler.feed(parse_event(data))
        except _MALFORMED:
            start = data[:800].decode(errors="replace")[:200]
            reason = f"the server sent what is not an answer: {start}"
            raise ModelError("transient", reason) from None
        if assembler.ended:
            return
