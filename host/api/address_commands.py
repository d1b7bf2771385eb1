"""The commands that manage a conversation."""

from functools import partial
from typing import Any

import msgspec

from tarry.api.bodies import Address, plain_entry
from tarry.api.conversations import Conversations
from tarry.api.host import Host
from tarry.commands.command import Caller, Command, Params
from tarry.messages.codec import to_plain
from tarry.messages.conversations import Fork, Turns, ViewChange
from tarry.messages.history import Reply


class HideParams(Params):
    """The seqs of the first and the last entry to hide."""

    address: Address
    first: int = msgspec.field(name="from")
    last: int = msgspec.field(name="to")


def _plain_change(change: ViewChange) -> dict[str, Any]:
    last = change.last_visible
    return {**to_plain(change), "lastVisible": plain_entry(last) if last else None}


def address_commands(host: Host) -> list[Command]:
    wiring = host.wiring
    conversations = Conversations(wiring.intake, wiring.writer, wiring.reader, wiring.events)

    async def reset(address: Address) -> int:
        """Start the address afresh: its model can no longer reach the entries up to `through`."""
        return await conversations.reset(address)

    async def undo(
        address: Address, turns: int | None = None, entries: int | None = None
    ) -> ViewChange:
        """Take back the last turn, or so many turns, or so many entries of any role."""
        return await conversations.undo(address, turns, entries)

    async def redo(address: Address, turns: int = 1) -> ViewChange:
        """Put back turns that have just been undone."""
        return await conversations.redo(address, turns)

    async def hide(params: HideParams) -> ViewChange:
        """Take the entries from one seq to another out of the model's reach."""
        return await conversations.hide(params.address, params.first, params.last)

    async def fork(
        address: Address, to: Address, at: int | None = None, posts: bool = False
    ) -> Fork:
        """Start the address `to` from this history, up to the seq `at`."""
        return await conversations.fork(address, to, at, posts=posts)

    async def pause(address: Address) -> Turns:
        """Hold the address's turns while it keeps accepting. One that has begun runs to its end."""
        return await conversations.set_paused(address, is_paused=True)

    async def unpause(address: Address) -> Turns:
        """Let the address take turns again. It answers what came after the last `say`."""
        return await conversations.set_paused(address, is_paused=False)

    async def say(caller: Caller, address: Address, text: str, id: str | None = None) -> Reply:
        """Reply in the agent's place. Sending the same `id` again is the same reply."""
        return await conversations.say(address, text, id, caller.grant)

    async def nudge(address: Address) -> Turns:
        """Have the address take a turn with no new message, as after an undo."""
        return await conversations.nudge(address)

    def row(handler: Any, **options: Any) -> Command:
        name = handler.__name__
        route = f"POST /agents/{{address}}/{name}"
        return Command(f"agent.{name}", handler, "manage", route, **options)

    return [
        row(reset, key="through"),
        *map(partial(row, encode=_plain_change), (undo, redo, hide)),
        row(fork, address_params=("address", "to")),
        *map(row, (pause, unpause, say, nudge)),
    ]
