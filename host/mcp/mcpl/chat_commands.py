"""`undo`, `hide`, `nudge` and `unstick`: what a person in a chat asks of the host, by its server.

Each runs the host's own commands under the server's grant, so it needs the right "manage", and is
recorded with the name of the person who asked.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Annotated, Any

import attrs
import msgspec
import trio

from tarry.commands.command import Caller, convert
from tarry.mcp.log import ServerLog
from tarry.mcp.rpc import Json
from tarry.messages import limits
from tarry.messages.access import Grant
from tarry.messages.conversations import NothingToChangeError
from tarry.messages.errors import ConflictError, InvalidInputError, NotFoundError, TarryError
from tarry.messages.history import Channel, Entry
from tarry.messages.text import printable
from tarry.plugin import PluginContext, PostError
from tarry.store import reads
from tarry.store.address import Address, find_address

NAMES = ("undo", "hide", "nudge", "unstick")
_PREVIEW_CHARS = 400
_REQUESTER_CHARS = 100
_PAGE = 200
_MOST_SEARCHED = 50_000  # A chat waits 30 s for its answer, so a search goes back only this far.
_TURN_SECONDS = 600.0
_MOST_UNSTICKS = 16
# A write with one of these tags has the id of the message that it refers to.
_REACTIONS = frozenset({"chat:reaction", "chat:reaction-remove", "chat:deleted"})
_EDITED = "chat:edited"

Publish = Callable[[Channel, str, str], Awaitable[None]]


class _Request(msgspec.Struct, rename="camel"):
    """The members of all four commands. Unknown ones are ignored, as servers add their own."""

    agent_name: str | None = None
    requester_id: str | int | None = None
    requester_name: str | None = None
    messages: Annotated[int, msgspec.Meta(ge=1, le=50)] | None = None
    turns: Annotated[int, msgspec.Meta(ge=1, le=20)] = 1
    from_message_id: str | None = None
    to_message_id: str | None = None
    max_rewinds: Annotated[int, msgspec.Meta(ge=1, le=10)] = 3
    channel_id: str | None = None


@attrs.frozen
class _Asked:
    """One request, with the address that it is for and the grant that it runs under."""

    request: _Request
    address: str
    grant: Grant


def _message_id(entry: Entry) -> str | None:
    message = entry.message
    return message.message_id or (message.channel.message_id if message.channel else None)


class ChatCommands:
    """Runs the four commands for one server, and owns the unsticks that it has yet to finish."""

    def __init__(
        self, context: PluginContext, server: str, agents: Sequence[str], log: ServerLog
    ) -> None:
        self._context = context
        self._server = server
        self._agents = agents
        self._log = log
        self._unsticking: set[str] = set()
        self._to_unstick, self._unsticks = trio.open_memory_channel[_Asked](_MOST_UNSTICKS)

    async def run(self, name: str, given: Json, grant: Grant) -> Json:
        """The members of the answer, other than `ok`. Raises `TarryError`."""
        grant.require("manage")
        request = convert(given, _Request)
        address = request.agent_name or next(iter(self._agents), "")
        grant.require("manage", address)
        self._context.intake.agent(address)
        names = (request.requester_name, request.requester_id and f"({request.requester_id})")
        if who := " ".join(str(each)[:_REQUESTER_CHARS] for each in names if each):
            grant = attrs.evolve(grant, name=f"{grant.name} for {' '.join(printable(who).split())}")
        handlers = {
            "undo": self._undo,
            "hide": self._hide,
            "nudge": self._nudge,
            "unstick": self._start_unstick,
        }
        return await handlers[name](_Asked(request, address, grant))

    async def serve_unsticks(self, publish: Publish) -> None:
        """Run for the length of a connection. An unstick outlasts the request that began it."""
        async with trio.open_nursery() as nursery:
            async for asked in self._unsticks:
                nursery.start_soon(self._unstick_and_report, asked, publish)

    async def _command(self, asked: _Asked, name: str, fields: Json) -> Any:
        command = self._context.commands.find(name)
        return await command.run({"address": asked.address, **fields}, Caller(grant=asked.grant))

    async def _row(self, address: str) -> Address:
        return await self._context.reader.read(find_address, address) or Address(address)

    async def _visible(self, address: str) -> AsyncGenerator[Entry, None]:
        """The entries that the model can see or look up, newest first."""
        row = await self._row(address)
        view, through = row.pending.view, row.head
        after = max(view.reset, through - _MOST_SEARCHED)
        read = self._context.reader.read_long
        while page := await read(reads.history, address, after, through, _PAGE, newest=True):
            for entry in reversed(page):
                if entry.role != "summary" and not view.hides(entry):
                    yield entry
            through = page[0].seq - 1

    async def _newest(self, address: str, most: int) -> list[Entry]:
        found = []
        async with aclosing(self._visible(address)) as entries:
            async for entry in entries:
                found.append(entry)
                if len(found) == most:
                    break
        return found

    async def _last_visible(self, asked: _Asked) -> Json | None:
        """A server that may not read is shown text only of an agent that it serves."""
        may_read = asked.address in self._agents or "read" in asked.grant.rights
        for entry in await self._newest(asked.address, 1):
            name = asked.address if entry.role == "assistant" else entry.message.sender
            return {
                "participant": (name or entry.role) if may_read else entry.role,
                "role": entry.role,
                "preview": entry.text[:_PREVIEW_CHARS] if may_read else "",
            }
        return None

    async def _undo(self, asked: _Asked) -> Json:
        request = asked.request
        if request.messages is None:
            answer = {"undone": 0, "requested": request.turns}
            with suppress(NothingToChangeError):
                change = await self._command(asked, "agent.undo", {"turns": request.turns})
                answer["undone"] = change.count
        else:
            most = len(await self._newest(asked.address, request.messages + 1)) - 1
            if most < 1:
                raise ConflictError("There is nothing to undo: one message must remain.")
            change = await self._command(asked, "agent.undo", {"entries": most})
            answer = {"messagesRemoved": change.count}
        return {**answer, "lastVisible": await self._last_visible(asked)}

    async def _hide(self, asked: _Asked) -> Json:
        first, last = asked.request.from_message_id, asked.request.to_message_id
        if not first:
            raise InvalidInputError("hide needs fromMessageId")
        ends, writes = await self._find_messages(asked.address, {first, last or first})
        start, end = min(ends), max(ends)
        within = [seq for seq in sorted(writes) if seq <= end and not writes[seq].is_reference]
        ids = {writes[seq].id for seq in within}
        count = (await self._command(asked, "agent.hide", {"from": start, "to": end})).count
        for seq, write in writes.items():  # A later edit has the text of its message too.
            if seq > end and write.is_edit and write.id in ids:
                count += (await self._command(asked, "agent.hide", {"from": seq, "to": seq})).count
        refs = [{"channelId": writes[seq].channel, "messageId": writes[seq].id} for seq in within]
        return {
            "hidden": count,
            "hiddenRefs": [ref for ref in refs if ref["channelId"]],
            "lastVisible": await self._last_visible(asked),
        }

    async def _find_messages(
        self, address: str, ids: set[str]
    ) -> tuple[list[int], dict[int, "_Posted"]]:
        """The seqs of the messages, and this server's writes from the oldest of them onwards."""
        seqs: dict[str, int] = {}
        writes: dict[int, _Posted] = {}
        missing = set(ids)
        async with aclosing(self._visible(address)) as entries:
            async for entry in entries:
                id, message = _message_id(entry), entry.message
                if not id or message.source != f"server:{self._server}":
                    continue
                is_edit, is_reaction = _EDITED in message.tags, bool(_REACTIONS & {*message.tags})
                channel = message.channel.id if message.channel else None
                writes[entry.seq] = _Posted(id, channel, is_edit, is_edit or is_reaction)
                if id in missing and not is_reaction:
                    seqs[id] = entry.seq  # An edit stands for a message that it has replaced.
                    if not is_edit:
                        missing.remove(id)
                    if not missing:
                        break
        if unknown := ids - seqs.keys():
            id = min(unknown)[: limits.ID_CHARS]
            raise NotFoundError(f"The agent has no visible message with the id {id!r}.")
        oldest = min(seqs.values())
        return list(seqs.values()), {seq: each for seq, each in writes.items() if seq >= oldest}

    async def _nudge(self, asked: _Asked) -> Json:
        pending = (await self._row(asked.address)).pending
        await self._command(asked, "agent.nudge", {})
        status = "paused" if pending.is_paused else "busy" if pending.turn else "idle"
        quiesced = {"quiesced": True} if self._context.mode.current().quiesced else {}
        return {"agentStatus": status, **quiesced}

    async def _start_unstick(self, asked: _Asked) -> Json:
        address = asked.address
        pending = (await self._row(address)).pending
        if pending.turn:
            raise ConflictError(f"{address} is in a turn. Wait for its end, or cancel it.")
        if pending.is_paused or self._context.mode.current().quiesced:
            raise ConflictError(f"{address} cannot take a turn: it is paused, or the host is.")
        last = await self._turn_ends(address, 1)
        if not last or last[0].message.ending != "refused":
            raise ConflictError(f"{address} is not stuck: its last turn was not refused.")
        if address in self._unsticking or len(self._unsticking) >= _MOST_UNSTICKS:
            raise ConflictError("An earlier unstick is still running.")
        self._unsticking.add(address)
        self._to_unstick.send_nowait(asked)
        return {"started": True, "cap": asked.request.max_rewinds}

    async def _turn_ends(self, address: str, most: int) -> list[Entry]:
        """The newest visible entries that end a turn, newest first."""
        ends = []
        async with aclosing(self._visible(address)) as entries:
            async for entry in entries:
                if entry.message.ending:
                    ends.append(entry)
                    if len(ends) == most:
                        break
        return ends

    async def _unstick_and_report(self, asked: _Asked, publish: Publish) -> None:
        try:
            outcome = await self._unstick(asked)
        except TarryError as error:
            outcome = f"The unstick stopped: {error}"
        finally:
            self._unsticking.remove(asked.address)
        if channel_id := asked.request.channel_id:
            key = f"unstick_{self._context.intake.new_id()}"
            try:
                await publish(Channel(self._server, channel_id), outcome, key)
            except PostError as error:
                self._log.warn_once(f"the outcome of an unstick could not be posted: {error}")

    async def _unstick(self, asked: _Asked) -> str:
        """Hide the refused turn with what it read, and then one earlier turn at each refusal."""
        address, cap = asked.address, asked.request.max_rewinds
        for rewinds in range(1, cap + 1):
            # After the first rewind, the newest turn is the nudge's own, which read nothing new.
            turns = 1 if rewinds == 1 else 2
            ends = await self._turn_ends(address, turns + 1)
            if len(ends) < turns:
                return f"The model still refuses, with no turn left to hide after {rewinds - 1}."
            row = await self._row(address)
            start = 1 + (ends[turns].seq if len(ends) > turns else row.pending.view.reset)
            await self._command(asked, "agent.hide", {"from": start, "to": ends[0].seq})
            await self._command(asked, "agent.nudge", {})
            ending = await self._next_ending(address, row.head)
            if ending is None:
                return f"Turns hidden: {rewinds}. The next turn has not ended yet."
            if ending in ("cancelled", "stopped"):
                return f"Turns hidden: {rewinds}. The next turn was {ending}."
            if ending != "refused":
                return f"Unstuck. Turns hidden: {rewinds}."
        return f"The model still refuses. Turns hidden: {cap}."

    async def _next_ending(self, address: str, after: int) -> str | None:
        watch = self._context.events.watch("turn:reply", address=address)
        with trio.move_on_after(_TURN_SECONDS), watch as events:
            while True:
                if last := await self._context.reader.read(reads.closing_entry, address, after):
                    return last.message.ending
                # A turn that another host runs sends no event here.
                with trio.move_on_after(5):
                    await anext(events, None)
        return None


@attrs.frozen
class _Posted:
    """What a hide needs to know of a write that brings a chat's message, or refers to one."""

    id: str
    channel: str | None
    is_edit: bool
    is_reference: bool
