"""Carrying one line of the outbox: the replies of one address to one destination, in order.

Every attempt is claimed in the store first and reported after, so a courier keeps nothing that
a crash could lose.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import attrs
import trio

from tarry.actors.alerts import Alerts
from tarry.actors.mailbox import ReplyTo
from tarry.actors.outbox.throttle import (
    EARLY_RETRIES,
    FIRST_BACKOFF_SECONDS,
    MOST_BACKOFF_SECONDS,
    PLACE_SECONDS,
    Throttle,
)
from tarry.actors.ports import PostError
from tarry.actors.runtime.retry import retrying
from tarry.actors.writer import Writer
from tarry.messages.work import Outgoing
from tarry.messages.writes import agent_of
from tarry.store.atomic import Atomic
from tarry.store.outbox import Claim, Claimed, Report

logger = logging.getLogger("tarry.outbox")

ALERT_SECONDS = 5 * 60
GIVE_UP_SECONDS = 24 * 3_600
_REPORT_SECONDS = 1.5
_NEXT_CLAIM_SECONDS = 0.005
_TRY_LATER = (408, 425, 429)


def describe_destination(item: Outgoing) -> str:
    if item.channel:
        return f"channel {item.channel.id} of {item.channel.server}"
    return f"reply_url of {agent_of(item.agent)}"


class _StoppingError(Exception):
    """Ends a courier, whose work the next start takes up."""


@attrs.define(kw_only=True)
class Courier:
    """Posts the rows of one line, one at a time, until the line is empty.

    Cancelling `run` starts no further post. One that is in flight runs in the nursery `posts`,
    and so goes on to store its outcome.
    """

    line: str
    throttle: Throttle
    send: Callable[[Outgoing, bool], Awaitable[int]]  # It is called as a `ChatSink`'s is.
    writer: Writer
    alerts: Alerts
    posts: trio.Nursery
    stopping: trio.Event
    note_change: Callable[[], None]  # It is called when a row may have left the line.
    failures: int  # So many attempts in a row have failed.
    has_more: bool = False  # The line has been signalled since the last claim.
    _last_failure: tuple[str, float] | None = None  # It has the row's id, and trio's time.
    _unreported: Report | None = None  # This success has yet to be sent to the store.

    async def run(self) -> None:
        retry = retrying(
            PostError,
            first_seconds=FIRST_BACKOFF_SECONDS,
            most_seconds=MOST_BACKOFF_SECONDS,
            sleep=self._sleep,
        )
        try:
            while await retry(self._attempt) or self.has_more:
                self.failures = 0
                self.note_change()
                self.throttle.note_moving(self.line)
        except _StoppingError:
            return
        self.note_change()
        self.throttle.note_moving(self.line)

    async def _sleep(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            await self.stopping.wait()
            raise _StoppingError

    async def _attempt(self) -> bool:
        """False if the line has nothing for this host. Raises `PostError` to be tried again."""
        outcome: ReplyTo[PostError | None] = ReplyTo()
        async with self.throttle.place(self.failures):
            claimed = await self._claim()
            if claimed is None:
                return False
            self.posts.start_soon(self._post, claimed, outcome)
            with trio.move_on_after(PLACE_SECONDS):
                if await outcome.wait() and self.failures > EARLY_RETRIES:
                    # Keeping the place bounds how often the stuck lines, together, are retried.
                    await self.stopping.wait()
        if error := await outcome.wait():
            self.failures += 1
            raise error
        return True

    async def _claim(self) -> Claimed | None:
        """Take the front of the line, at a moment when the destination is not paused."""
        while True:
            while seconds := self.throttle.seconds_paused:
                await self._sleep(seconds)
            if self.failures > EARLY_RETRIES and self.stopping.is_set():
                raise _StoppingError
            self.has_more = False
            report, self._unreported = self._unreported, None
            if report:
                both = Atomic[Claimed | None]((report, Claim(self.line)))
                _, claimed = await self.writer.commit(both)
            else:
                claimed = await self.writer.commit(Claim(self.line))
            if claimed is None or not self.throttle.seconds_paused:
                return claimed

    async def _post(self, claimed: Claimed, outcome: ReplyTo[PostError | None]) -> None:
        """Answers `outcome` with the error if the row is to be tried again."""
        item = claimed.item
        try:
            sent_chars = await self.send(item, claimed.was_tried)
        except Exception as error:  # Whatever one destination does, the others go on.
            if not isinstance(error, PostError) and item.error is None:
                logger.exception("Posting %s raised an unexpected error", item.id)
            failure = error if isinstance(error, PostError) else PostError(type(error).__name__)
            outcome.answer(failure if await self._note_failure(claimed, failure) else None)
            return
        self.throttle.note_success()
        self._last_failure = None
        item = attrs.evolve(item, sent_chars=sent_chars, error=None)
        report = self._unreported = Report(item, "sending" if item.text[sent_chars:] else None)
        outcome.answer(None)
        # The next claim takes the report along, which saves a sync, unless it is slow to come.
        await trio.sleep(_NEXT_CLAIM_SECONDS)
        if self._unreported is report:
            self._unreported = None
            await self._report(report)

    async def _report(self, report: Report) -> None:
        """The report is in line before any other task runs. It stays there after the wait."""
        with trio.move_on_after(_REPORT_SECONDS):
            await self.writer.commit(report)

    async def _note_failure(self, claimed: Claimed, error: PostError) -> bool:
        """Returns whether to try again."""
        item, seconds, now = claimed.item, claimed.failing_seconds, trio.current_time()
        self.throttle.note_failure(error)
        if self._last_failure and self._last_failure[0] == item.id:
            seconds += now - self._last_failure[1]
        may_pass = error.status is None or error.status >= 500 or error.status in _TRY_LATER
        again = may_pass and seconds < GIVE_UP_SECONDS
        self._last_failure = (item.id, now) if again else None
        noted = attrs.evolve(item, error=str(error))
        await self._report(Report(noted, "sending", seconds) if again else Report(noted, "failed"))
        problem = f"{item.id} has not reached the {describe_destination(item)}: {error}."
        alert = partial(self.alerts.alert, agent=agent_of(item.agent), data={"id": item.id})
        if not again:
            alert("reply-failed", f"{problem} To try again: tarry resend {item.id}")
        elif item.error is None:
            logger.warning("%s It will be retried.", problem)
        elif seconds >= ALERT_SECONDS and self.throttle.note_delayed(self.line):
            waiting = (
                f"later replies of {item.agent} wait for it. `tarry replies` lists all that wait"
            )
            alert("reply-delayed", f"{problem} It is being retried, and {waiting}.")
        return again
