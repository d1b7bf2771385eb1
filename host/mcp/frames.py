"""Sorts the frames of a wire. MCPL's requests go to an inbox, in order, and the rest to the SDK."""

from contextlib import suppress
from typing import Any

import anyio
import pydantic
import trio
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from tarry.mcp.log import ServerLog
from tarry.mcp.rpc import Json, RequestInbox, RpcRequest, ServerError
from tarry.mcp.wires import Wire
from tarry.messages import json, limits
from tarry.plugin import Signal

_MOST_UNSENT_CHARS = 2 * limits.REQUEST_BYTES
# The host pauses for each line that is not JSON-RPC, so that a flood of them does not slow it.
_SKIPPED_LINE_SECONDS = 0.0001
_FRAMES_AT_ONCE = 512
_LAST_ANSWERS_SECONDS = 1.0
# A write reaches the recovery file within this time, even if the store is stuck.
_LAST_REQUESTS_SECONDS = 5.0


class FrameRouter:
    """Is the only reader and writer of one wire, and owns the frames that wait to be sent."""

    def __init__(self, wire: Wire, log: ServerLog) -> None:
        self.inbox = RequestInbox()
        self._to_sdk, self.sdk_reads = anyio.create_memory_object_stream[
            SessionMessage | Exception
        ]()
        self.sdk_writes, self._from_sdk = anyio.create_memory_object_stream[SessionMessage]()
        self._wire = wire
        self._log = log
        self._unsent: list[str] = []
        self._unsent_chars = 0
        self._queued = Signal()
        self._is_writing = False
        self._written = Signal()
        self._is_closed = False  # After `close`, new frames are dropped.
        self._overflowed = trio.Event()

    def send(self, message: Json) -> None:
        """Queue a message. Waiting here could deadlock with a server that is waiting to write."""
        self._queue(json.lenient_dumps({"jsonrpc": "2.0", **message}))

    async def run(self) -> None:
        """Move frames until the connection ends. Raise why, once its last requests are handled."""
        with self._to_sdk, self._from_sdk:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._wire.watch)
                    nursery.start_soon(self._watch_unsent)
                    nursery.start_soon(self._take_from_sdk)
                    nursery.start_soon(self._write)
                    await self._read()
            except Exception:
                with trio.move_on_after(_LAST_REQUESTS_SECONDS) as waiting:
                    await self.inbox.wait_until_handled()
                if waiting.cancelled_caught:
                    self._log.warn("its connection ended before its last requests were handled")
                raise

    async def close(self) -> None:
        """Send the last answers, and ask the server to end. `run` reads on until it has ended."""
        with trio.move_on_after(_LAST_ANSWERS_SECONDS):
            await self.inbox.wait_until_handled()
            while self._unsent or self._is_writing:
                await self._written.wait()
        self._is_closed, self._unsent = True, []
        await self._wire.close()

    def _queue(self, frame: str) -> None:
        if self._is_closed:
            return
        self._unsent.append(frame)
        self._unsent_chars += len(frame)
        self._queued.notify()
        if self._unsent_chars > _MOST_UNSENT_CHARS:
            self._overflowed.set()

    async def _take_from_sdk(self) -> None:
        async for item in self._from_sdk:
            self._queue(item.message.model_dump_json(by_alias=True, exclude_unset=True))

    async def _watch_unsent(self) -> None:
        await self._overflowed.wait()
        raise ServerError("it has stopped reading what the host sends")

    async def _write(self) -> None:
        while True:
            while not self._unsent:
                await self._queued.wait()
            frames, self._unsent, self._unsent_chars = self._unsent, [], 0
            self._is_writing = True
            await self._wire.send(frames)
            self._is_writing = False
            self._written.notify()

    async def _read(self) -> None:
        while True:
            await self.inbox.wait_for_room()
            frames = await self._wire.receive()
            for start in range(0, len(frames), _FRAMES_AT_ONCE):
                batch = frames[start : start + _FRAMES_AT_ONCE]
                routed = [await self._route(frame) for frame in batch]
                if skipped := routed.count(False):
                    await trio.sleep(skipped * _SKIPPED_LINE_SECONDS)

    async def _route(self, frame: bytes | str) -> bool:
        """Pass a frame to the inbox or to the SDK. Return False if it is not JSON-RPC."""
        text = frame if isinstance(frame, str) else frame.decode("utf-8-sig", "replace")
        try:
            message = json.lenient_loads(text)
        except (ValueError, RecursionError):
            message = None
        match message:
            case {"method": str(method)} if not _is_for_sdk(method):
                request_id, params = message.get("id"), message.get("params", {})
                if isinstance(request_id, str | int | None):
                    self.inbox.put(RpcRequest(request_id, method, params, len(frame)))
                    return True
            case {"method": _} | {"result": _} | {"error": _}:
                with suppress(pydantic.ValidationError):
                    await self._pass_to_sdk(message)
                    return True
        if text.strip():
            self._log.warn(f"skipped output that is not JSON-RPC: {text}")
        return False

    async def _pass_to_sdk(self, message: dict[str, Any]) -> None:
        if message.get("result", {}) is None and not message.get("error"):
            message["result"] = {}  # JSON-RPC allows a null result, and the SDK would refuse it.
        parsed = jsonrpc_message_adapter.validate_python(message, by_name=False)
        with suppress(anyio.BrokenResourceError):  # The session is closing.
            await self._to_sdk.send(SessionMessage(parsed))


def _is_for_sdk(method: str) -> bool:
    return method == "ping" or method.startswith("notifications/")
