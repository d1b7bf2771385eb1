"""Learns when the tools of a connected server may have changed.

Until 2025-11-25, a server sends `notifications/tools/list_changed` unasked. From 2026-07-28, it
sends that only within a `subscriptions/listen` request, which the host has to keep open.

A server that speaks both versions agrees on the older one in the handshake, and may yet announce
changes only in the newer way. Over HTTP, the host listens to it in a second session. A pipe or a
WebSocket is bound to one version, so there the host looks at the tools again after calls.
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import trio
from mcp import ClientSession
from mcp.client.subscriptions import listen

from tarry.mcp.log import ServerLog
from tarry.plugin import backoff_seconds, root_cause

# A stream can die without a sign, as when a router forgets it, so none is trusted for longer.
_RENEW_SECONDS = 600.0
_FIRST_BACKOFF_SECONDS = 1.0
_MOST_BACKOFF_SECONDS = 60.0
_STEADY_SECONDS = 30.0  # A subscription that lasts this long resets the backoff.
_FAILURES_TO_WARN = 3
_LOOK_SECONDS = 10.0  # Calls make the host list the tools no more often than this.

OpenSession = Callable[[], AbstractAsyncContextManager[ClientSession]]


class ToolChanges:
    """Owns the subscription of one connection, and whether its list of tools is stale."""

    def __init__(self, log: ServerLog) -> None:
        self._log = log
        self._changed = trio.Event()
        self._called = trio.Event()
        self._is_subscribed = False

    def note_change(self) -> None:
        self._changed.set()

    def note_call(self) -> None:
        """Record that a tool has answered. A call is what most often changes a server's tools."""
        self._called.set()

    async def wait(self) -> None:
        """Wait until the tools may have changed, since this last returned."""
        await self._changed.wait()
        self._changed = trio.Event()

    async def suspect_calls(self) -> None:
        """Take each call for a change, while there is no subscription. This never returns."""
        while True:
            await self._called.wait()
            self._called = trio.Event()
            if not self._is_subscribed:
                self.note_change()
                await trio.sleep(_LOOK_SECONDS)

    async def keep_subscribed(self, open_session: OpenSession, *, can_listen: bool) -> None:
        """Subscribe again whenever the subscription ends. No failure here ends the connection.

        Unless `can_listen`, the server is asked once whether it has subscriptions. This returns
        if it has none.
        """
        failures = 0
        while True:
            started_at, why = trio.current_time(), "it ended the subscription"
            try:
                with trio.move_on_after(_RENEW_SECONDS):
                    async with open_session() as session:
                        tools = (await session.discover()).capabilities.tools
                        if not (tools and tools.list_changed):
                            return
                        can_listen = True
                        await self._listen(session)
            except* Exception as errors:
                why = type(root_cause(errors)).__name__  # Its text may quote a secret URL.
            if not can_listen:
                return
            failures = 1 if trio.current_time() - started_at > _STEADY_SECONDS else failures + 1
            if failures == _FAILURES_TO_WARN:
                self._log.warn(f"subscriptions/listen keeps failing ({why}). Tools may be stale.")
            await trio.sleep(
                backoff_seconds(failures, _FIRST_BACKOFF_SECONDS, _MOST_BACKOFF_SECONDS)
            )

    async def _listen(self, session: ClientSession) -> None:
        async with listen(session, tools_list_changed=True) as subscription:
            if not subscription.honored.tools_list_changed:
                return
            self._is_subscribed = True
            try:
                self.note_change()  # A server does not replay what changed before it subscribed.
                async for _ in subscription:
                    self.note_change()
            finally:
                self._is_subscribed = False
