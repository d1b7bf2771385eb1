"""Ops alerts, and their three sinks: the event stream, `failures.log` and a webhook."""

import html
import logging
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from tarry.actors.events import Events
from tarry.actors.platform import Platform
from tarry.actors.ports import PostError
from tarry.actors.runtime.retry import retrying
from tarry.messages import json
from tarry.messages.codec import iso_time, to_plain
from tarry.messages.status import Alert
from tarry.messages.text import clean

logger = logging.getLogger("tarry.alerts")

COOLDOWN_SECONDS = 15 * 60
_MOST_WAITING = 1_024
_POSTS_AT_ONCE = 64
_POST_ATTEMPTS = 12
_CHAT_CHARS = 2_000  # This is Discord's limit, which is lower than Slack's.


def webhook_body(alert: Alert) -> dict[str, Any]:
    """Slack reads `text` and Discord reads `content`. In neither can the alert ping anyone."""
    line = f"[tarry] {alert.kind}{f' ({alert.agent})' if alert.agent else ''}: {alert.reason}"
    if len(line) > _CHAT_CHARS:  # The advice comes last, so the middle goes.
        line = f"{line[: _CHAT_CHARS - 503]} … {line[-500:]}"
    return {
        **to_plain(alert),
        "text": html.escape(line, quote=False),
        "content": line,
        "allowed_mentions": {"parse": []},
    }


class Alerts:
    """Owns the latest alerts, and those on their way out.

    Each sink has its own queue and task, so one that fails or hangs stops no other.
    """

    def __init__(self, platform: Platform, events: Events, webhook: str | None) -> None:
        self.latest: deque[Alert] = deque(maxlen=20)
        self._platform = platform
        self._events = events
        self._webhook = webhook
        self._to_log, self._logs = trio.open_memory_channel[Alert](_MOST_WAITING)
        self._to_post, self._posts = trio.open_memory_channel[tuple[Alert, bool]](_MOST_WAITING)
        self._quiet_until: dict[tuple[str, str | None], float] = {}
        self._unlogged = 0

    def alert(
        self,
        kind: str,
        reason: str,
        *,
        agent: str | None = None,
        data: dict[str, Any] | None = None,
        urgent: bool = False,
    ) -> None:
        """Raise an alert, without waiting. An urgent one ignores the webhook's cooldown."""
        alert = Alert(iso_time(self._platform.now()), agent, kind, clean(reason), data or {})
        logger.error("%s%s: %s", kind, f" ({agent})" if agent else "", alert.reason)
        self.latest.append(alert)
        self._events.publish("ops:alert", alert)
        with suppress(trio.WouldBlock):
            self._to_log.send_nowait(alert)
            self._unlogged += 1
        if self._webhook:
            with suppress(trio.WouldBlock):
                self._to_post.send_nowait((alert, urgent))

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._log_each)
            if self._webhook:
                await self._post_each(nursery, self._webhook)

    async def wait_logged(self) -> None:
        for _ in range(100):
            if not self._unlogged:
                return
            await trio.sleep(0.01)

    async def _log_each(self) -> None:
        folder = self._platform.folder
        async for alert in self._logs:
            line = json.dumps(to_plain(alert), default=str) + b"\n"
            try:
                append = partial(folder.disk.write, folder.failures_log, None, line)
                job = self._platform.start_job(append)
                await job.wait_result()
            except OSError as error:
                logger.warning("Could not add an alert to %s: %s", folder.failures_log, error)
            finally:
                self._unlogged -= 1

    async def _post_each(self, nursery: trio.Nursery, url: str) -> None:
        places = trio.Semaphore(_POSTS_AT_ONCE)
        self._quiet_until = {k: t for k, t in self._quiet_until.items() if t < float("inf")}
        async for alert, urgent in self._posts:
            now = trio.current_time()
            self._quiet_until = {k: t for k, t in self._quiet_until.items() if t > now}
            if urgent or (alert.kind, alert.agent) not in self._quiet_until:
                # Its cooldown has no end until the post has succeeded or been given up.
                self._quiet_until[alert.kind, alert.agent] = float("inf")
                await places.acquire()
                nursery.start_soon(self._post, url, alert, places)

    async def _post(self, url: str, alert: Alert, places: trio.Semaphore) -> None:
        retry = retrying(PostError, first_seconds=1, most_seconds=120, attempts=_POST_ATTEMPTS)
        try:
            await retry(self._platform.poster.post, url, webhook_body(alert), {})
            self._quiet_until[alert.kind, alert.agent] = trio.current_time() + COOLDOWN_SECONDS
        except PostError as error:
            logger.warning("Could not post the %s alert to alert_webhook: %s", alert.kind, error)
            self._quiet_until.pop((alert.kind, alert.agent), None)
        finally:
            places.release()
