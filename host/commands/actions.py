"""Recording who did what. A record never keeps its action from happening.

An action is stored when it ends. A commit before it would stand in the way of a quiesce or a
cancel, which must work even if the store hangs.
"""

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import attrs
import trio

from tarry.actors.mailbox import ReplyTo
from tarry.actors.reader import Reader
from tarry.actors.writer import DiskView, Writer
from tarry.messages import limits
from tarry.messages.access import Grant
from tarry.messages.actions import Action
from tarry.messages.codec import iso_time
from tarry.messages.errors import InvalidInputError, TarryError
from tarry.messages.text import printable
from tarry.messages.work import Approval
from tarry.store import actions

T = TypeVar("T")

logger = logging.getLogger("tarry.actions")

MOST_LISTED = 1_000
_MOST_UNSTORED = 10_000
_STORE_SECONDS = 1.0  # An answer waits this long for its record to reach the disk.


def _name(value: object) -> str | None:
    """A command that fails may have been given anything."""
    return printable(value[: limits.ID_CHARS]) if isinstance(value, str) else None


@attrs.define(eq=False)
class ActionLog:
    """Owns the records that the store has yet to take. They wait in memory while it is away."""

    _writer: Writer
    _reader: Reader
    _disk: DiskView
    _new_id: Callable[[], str]
    _now: Callable[[], float]
    _unstored: deque[ReplyTo[None]] = attrs.Factory(deque)

    async def run(
        self,
        work: Callable[[], Awaitable[T]],
        grant: Grant,
        command: str,
        address: object = None,
        target: object = None,
    ) -> T:
        """Do the work, and record it however it ends."""
        at, outcome = iso_time(self._now()), "interrupted"
        try:
            result = await work()
            outcome = "done"
            if isinstance(result, Approval):
                outcome, address = result.state, result.agent
        except TarryError as error:
            outcome = error.code
            raise
        except Exception as error:
            outcome = "io_error" if isinstance(error, OSError) else "internal"
            raise
        finally:
            id = self._new_id()
            stored = self._store(
                Action(id, at, grant.name, command, outcome, _name(address), _name(target))
            )
        if stored and self._disk.store_available:
            with trio.move_on_after(_STORE_SECONDS), suppress(TarryError):
                await stored.wait()
        return result

    async def newest(self, grant: Grant, before: str | None, limit: int) -> list[Action]:
        if not 1 <= limit <= MOST_LISTED:
            raise InvalidInputError(f"limit must be from 1 to {MOST_LISTED}")
        with trio.move_on_after(_STORE_SECONDS):
            while self._unstored and not self._unstored[-1].answered:
                await self._disk.answered.wait()
        return await self._reader.read(actions.newest, grant, before, limit)

    def _store(self, action: Action) -> ReplyTo[None] | None:
        where = " ".join(filter(None, [action.command, action.address, action.target]))
        logger.info("%s ran %s: %s", action.by, where, action.outcome)
        while self._unstored and self._unstored[0].answered:
            self._unstored.popleft()
        if len(self._unstored) >= _MOST_UNSTORED:
            logger.warning("That is only in this log: %d records wait already", _MOST_UNSTORED)
            return None
        with suppress(TarryError):  # A host that has stopped stores nothing more.
            self._unstored.append(self._writer.commit_nowait(actions.RecordAction(action)))
            return self._unstored[-1]
        return None
