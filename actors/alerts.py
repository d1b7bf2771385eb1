"""Ops alerts, and their three sinks: the event stream, `failures.log` and a webhook.

One fault may raise an alert at every address. So the log and the webhook get the first alerts of
each kind and agent, and later one that counts the rest. A flood of one kind thus hides no other.
"""

import html
import logging
from collections import Counter, deque
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import trio

from tarry.actors.alert_groups import AlertGroup, GroupKey
from tarry.actors.announcer import Announcement, Announcer
from tarry.actors.events import Events
from tarry.actors.platform import Platform
from tarry.actors.ports import PostError
from tarry.actors.runtime.retry import retrying
from tarry.messages import json
from tarry.messages.codec import iso_time, to_plain
from tarry.messages.status import Alert
from tarry.messages.text import clean
from tarry.store.erased_files import drop_lines, names_any

logger = logging.getLogger("tarry.alerts")

COOLDOWN_SECONDS = 15 * 60
LOG_SECONDS = 60
PASSED_OF_A_GROUP = 20  # So many are logged in a minute, or posted as urgent in a cooldown.
_LATEST = 20
_MOST_WAITING = 4_096
_POSTS_AT_ONCE = 64
_POST_ATTEMPTS = 12
_CHAT_CHARS = 2_000  # This is Discord's limit, which is lower than Slack's.


def webhook_body(alert: Alert) -> dict[str, Any]:
    line = f"[tarry] {alert.kind}{f' ({alert.agent})' if alert.agent else ''}: {alert.reason}"
    if len(line) > _CHAT_CHARS:  # The advice comes last, so the middle goes.
        line = f"{line[: _CHAT_CHARS - 503]} … {line[-500:]}"
    return body_showing(line, alert)


def body_showing(line: str, alert: Alert) -> dict[str, Any]:
    """Slack reads `text` and Discord reads `content`. In neither can the alert ping anyone."""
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

    def __init__(
        self, platform: Platform, events: Events, webhook: str | None, announcer: Announcer
    ) -> None:
        self.latest: deque[Alert] = deque()
        self._platform = platform
        self._events = events
        self._webhook = webhook
        self._announcer = announcer
        self._numbers = count()
        self._to_log, self._logs = trio.open_memory_channel[Alert](_MOST_WAITING)
        self._to_post, self._posts = trio.open_memory_channel[tuple[Alert, GroupKey | None]](
            _MOST_WAITING
        )
        self._logged_groups: dict[GroupKey, AlertGroup] = {}
        self._posted_groups: dict[GroupKey, AlertGroup] = {}  # These are in their cooldown.
        self._minute_begun = trio.Event()
        self._unlogged = 0
        self._log_lock = trio.Lock()  # Whoever changes `failures.log` holds it.

    def alert(
        self,
        kind: str,
        reason: str,
        *,
        agent: str | None = None,
        data: dict[str, Any] | None = None,
        urgent: bool = False,
        is_page: bool = False,
    ) -> None:
        """Raise an alert, without waiting. An urgent one ignores the webhook's cooldown.

        A page is always logged, and is not posted from here, since the pager does that.
        """
        alert = Alert(iso_time(self._platform.now()), agent, kind, clean(reason), data or {})
        key = GroupKey.of(alert)
        self._keep_latest(alert)
        self._events.publish("ops:alert", alert)
        if is_page:
            self._log(alert)
            return
        self._log_or_withhold(key, alert)
        if self._webhook:
            self._post_or_withhold(key, alert, urgent=urgent)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._log_each)
            nursery.start_soon(self._end_each_minute)
            if self._webhook:
                places = trio.Semaphore(_POSTS_AT_ONCE)
                async for alert, key in self._posts:
                    if key:
                        nursery.start_soon(self._post_group, self._webhook, key, places)
                    else:
                        nursery.start_soon(self._post, self._webhook, alert, places)

    async def wait_logged(self) -> None:
        """Log what has been withheld, and wait up to a second for it to reach the file."""
        self._end_minute()
        for _ in range(100):
            if not self._unlogged:
                return
            await trio.sleep(0.01)

    async def erase(self, addresses: Collection[str]) -> None:
        """Drop each alert that names one of these addresses. Raises `OSError`."""

        def is_erased(alert: Alert) -> bool:
            return names_any(json.dumps(to_plain(alert), default=str), addresses)

        self.latest = deque(alert for alert in self.latest if not is_erased(alert))
        for group in (*self._logged_groups.values(), *self._posted_groups.values()):
            group.erase(addresses, is_erased)
        for _ in range(self._logs.statistics().current_buffer_used):
            if is_erased(alert := self._logs.receive_nowait()):
                self._unlogged -= 1
            else:
                self._to_log.send_nowait(alert)
        await trio.sleep(0.001)  # An alert that has left the queue gets the lock first.
        folder, is_dropped = self._platform.folder, partial(names_any, addresses=addresses)
        async with self._log_lock:
            drop = partial(drop_lines, folder.disk, folder.failures_log, is_dropped)
            await self._platform.start_job(drop).wait_result()

    def _keep_latest(self, alert: Alert) -> None:
        """The most frequent kind makes room, so that a flood pushes no other kind out."""
        self.latest.append(alert)
        if len(self.latest) > _LATEST:
            [(kind, _)] = Counter(each.kind for each in self.latest).most_common(1)
            self.latest.remove(next(each for each in self.latest if each.kind == kind))

    def _log_or_withhold(self, key: GroupKey, alert: Alert) -> None:
        self._minute_begun.set()
        group = self._logged_groups.setdefault(key, AlertGroup(alert))
        if group.passed < PASSED_OF_A_GROUP:
            group.passed += 1
            self._log(alert)
        else:
            group.withhold(alert)

    def _log(self, alert: Alert) -> None:
        where = f" ({alert.agent})" if alert.agent else ""
        logger.error("%s%s: %s", alert.kind, where, alert.reason)
        with suppress(trio.WouldBlock):
            self._to_log.send_nowait(alert)
            self._unlogged += 1

    async def _end_each_minute(self) -> None:
        while True:
            await self._minute_begun.wait()
            await trio.sleep(LOG_SECONDS)
            self._minute_begun = trio.Event()
            self._end_minute()

    def _end_minute(self) -> None:
        groups, self._logged_groups = self._logged_groups, {}
        for group in groups.values():
            if summary := group.take_summary():
                self._log(summary)

    async def _log_each(self) -> None:
        folder = self._platform.folder
        async for alert in self._logs:
            line = json.dumps(to_plain(alert), default=str) + b"\n"
            try:
                append = partial(folder.disk.write, folder.failures_log, None, line)
                async with self._log_lock:
                    await self._platform.start_job(append).wait_result()
            except OSError as error:
                logger.warning("Could not add an alert to %s: %s", folder.failures_log, error)
            finally:
                self._unlogged -= 1

    def _post_or_withhold(self, key: GroupKey, alert: Alert, *, urgent: bool) -> None:
        group = self._posted_groups.get(key)
        with suppress(trio.WouldBlock):
            if group is None:
                self._to_post.send_nowait((alert, key))
                self._posted_groups[key] = AlertGroup(alert)
            elif urgent and group.passed < PASSED_OF_A_GROUP:
                self._to_post.send_nowait((alert, None))
                group.passed += 1
            elif urgent or alert.agent != group.first.agent:  # A mere repeat is no news.
                group.withhold(alert)

    async def _post_group(self, url: str, key: GroupKey, places: trio.Semaphore) -> None:
        """Post a group's first alert, and after each cooldown one for those that it withheld."""
        group = self._posted_groups[key]
        alert: Alert | None = group.first
        try:
            while alert:
                if await self._post(url, alert, places):
                    await trio.sleep(COOLDOWN_SECONDS)
                alert, group.passed = group.take_summary(), 0
        finally:
            del self._posted_groups[key]

    async def _post(self, url: str, alert: Alert, places: trio.Semaphore) -> bool:
        """Returns whether the alert has arrived."""
        retry = retrying(PostError, first_seconds=1, most_seconds=120, attempts=_POST_ATTEMPTS)
        announcement = Announcement(
            key=f"alert_{self._platform.run_id}{next(self._numbers):06x}",
            at=self._platform.now(),
            address=alert.agent,
            is_own_topic=True,
            body=webhook_body(alert),
        )
        try:
            async with places:
                async for attempt in retry:
                    with attempt:
                        was_tried = attempt.retry_state.attempt_number > 1
                        await self._announcer.post(url, announcement, was_tried=was_tried)
        except PostError as error:
            logger.warning("Could not post the %s alert to alert_webhook: %s", alert.kind, error)
            return False
        return True
