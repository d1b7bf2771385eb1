"""Managing the conversation at one address."""

import hashlib
from typing import TypeVar

import attrs

from tarry.actors.events import Events
from tarry.actors.intake import Intake
from tarry.actors.reader import Reader
from tarry.actors.writer import Writer
from tarry.messages import limits
from tarry.messages.access import Grant
from tarry.messages.conversations import Fork, NothingToChangeError, Turns, ViewChange
from tarry.messages.errors import ConflictError, InvalidInputError, TooLargeError
from tarry.messages.history import OUTSIDE_SOURCES, Message, Reply, Text
from tarry.store import marks
from tarry.store.address import LAST_SEQ, find_address
from tarry.store.branching import StartFork
from tarry.store.handover import Nudge, Say, SetPaused
from tarry.store.operation import Operation

T = TypeVar("T")

MOST_UNDONE = 100  # One call takes back at most so many turns or entries.


def _check_range(name: str, value: int, most: int) -> None:
    if not 1 <= value <= most:
        bounds = "the seq of an entry" if most == LAST_SEQ else f"from 1 to {most}"
        raise InvalidInputError(f"{name} must be {bounds}")


@attrs.frozen
class Conversations:
    """Each method is one commit, so one that is refused has changed nothing."""

    _intake: Intake
    _writer: Writer
    _reader: Reader
    _events: Events

    async def reset(self, address: str) -> int:
        return await self._commit(marks.Reset(address)) if await self._exists(address) else 0

    async def undo(self, address: str, turns: int | None, entries: int | None) -> ViewChange:
        if entries is None:
            _check_range("turns", turns := 1 if turns is None else turns, MOST_UNDONE)
            return await self._change(address, marks.Undo(address, turns))
        if turns is not None:
            raise InvalidInputError("give turns or entries, not both")
        _check_range("entries", entries, MOST_UNDONE)
        return await self._change(address, marks.UndoEntries(address, entries))

    async def redo(self, address: str, turns: int) -> ViewChange:
        _check_range("turns", turns, MOST_UNDONE)
        return await self._change(address, marks.Redo(address, turns))

    async def hide(self, address: str, first: int, last: int) -> ViewChange:
        _check_range("from", first, LAST_SEQ)
        _check_range("to", last, LAST_SEQ)
        return await self._change(address, marks.Hide(address, min(first, last), max(first, last)))

    async def fork(self, address: str, to: str, at: int | None, *, posts: bool) -> Fork:
        self._intake.agent(to)
        if at is not None:
            _check_range("at", at, LAST_SEQ)
        return await self._change(address, StartFork(address, to, at, posts))

    async def set_paused(self, address: str, *, is_paused: bool) -> Turns:
        self._intake.agent(address)
        turns = await self._writer.commit_soon(SetPaused(address, is_paused))
        self._events.publish("agent:paused", {"agent": address, "paused": is_paused}, address)
        return turns

    async def nudge(self, address: str) -> Turns:
        return await self._change(address, Nudge(address))

    async def say(self, address: str, text: str, id: str | None, by: Grant) -> Reply:
        agent, said = self._intake.agent(address), Text(text)
        if not text.strip():
            raise InvalidInputError("text must not be empty")
        if len(said.text.encode()) > limits.WRITE_BYTES:
            raise TooLargeError(f"text is larger than the limit of {limits.WRITE_BYTES} bytes")
        name = ascii((address, id)) if id else self._intake.new_id()
        message = Message(
            "assistant",
            (said,),
            sender=by.name,
            origins=(by.source,) if by.source.startswith(OUTSIDE_SOURCES) else (),
            ending="replied",
            reply_id=f"said_{hashlib.sha256(name.encode()).hexdigest()[:24]}",
        )
        reply = await self._commit(Say(address, message, bool(agent.reply_url)))
        self._events.publish("turn:reply", reply, address)
        return reply

    async def _exists(self, address: str) -> bool:
        self._intake.agent(address)
        return await self._reader.read(find_address, address) is not None

    async def _change(self, address: str, operation: Operation[T | ConflictError]) -> T:
        """A commit would give a row to an address that has none, so the store is asked first."""
        if not await self._exists(address):
            raise NothingToChangeError(f"{address} has no history.")
        return await self._commit(operation)

    async def _commit(self, operation: Operation[T | ConflictError]) -> T:
        result = await self._writer.commit_soon(operation)
        if isinstance(result, ConflictError):
            raise result
        return result
