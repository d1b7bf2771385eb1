"""The methods by which a program manages conversations. Each runs the command of its name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, cast

from tarry.messages.conversations import Fork, Turns, ViewChange
from tarry.messages.erasure import Erased
from tarry.messages.history import Reply
from tarry.messages.transfer import Export, Format, ListedAddress
from tarry.messages.turns import Settings


class Managing(ABC):
    """A part of `Host`. An action that cannot be done raises `ConflictError`."""

    @abstractmethod
    async def command(self, name: str, /, **parameters: object) -> Any: ...

    async def reset(self, address: str) -> int:
        """Start an address afresh. Returns the last seq that its model can no longer reach."""
        return cast(int, await self.command("agent.reset", address=address))

    async def undo(
        self, address: str, turns: int | None = None, *, entries: int | None = None
    ) -> ViewChange:
        """Take back the last turn, or so many turns, or so many entries of any role."""
        change = await self.command("agent.undo", address=address, turns=turns, entries=entries)
        return cast(ViewChange, change)

    async def redo(self, address: str, turns: int = 1) -> ViewChange:
        return cast(ViewChange, await self.command("agent.redo", address=address, turns=turns))

    async def hide(self, address: str, first: int, last: int) -> ViewChange:
        """Take the entries from the seq `first` through `last` out of the model's reach."""
        change = await self.command("agent.hide", address=address, first=first, last=last)
        return cast(ViewChange, change)

    async def fork(
        self, address: str, to: str, at: int | None = None, *, posts: bool = False
    ) -> Fork:
        """Start the address `to` from this one's history, up to the seq `at`."""
        fork = await self.command("agent.fork", address=address, to=to, at=at, posts=posts)
        return cast(Fork, fork)

    async def pause(self, address: str) -> Turns:
        """Hold an address's turns while it keeps accepting."""
        return cast(Turns, await self.command("agent.pause", address=address))

    async def unpause(self, address: str) -> Turns:
        return cast(Turns, await self.command("agent.unpause", address=address))

    async def say(self, address: str, text: str, *, id: str | None = None) -> Reply:
        """Record a person's reply, and deliver it as the agent's would be."""
        return cast(Reply, await self.command("agent.say", address=address, text=text, id=id))

    async def nudge(self, address: str) -> Turns:
        """Have an address take a turn with no new message."""
        return cast(Turns, await self.command("agent.nudge", address=address))

    async def settings(
        self, address: str, *, context: str | None = None, model: str | None = None
    ) -> Settings:
        """Give an address its own context or model, and return its settings. "" clears one."""
        if context is None and model is None:
            return cast(Settings, await self.command("agent.get_settings", address=address))
        changed = await self.command(
            "agent.settings", address=address, context=context, model=model
        )
        return cast(Settings, changed)

    async def addresses(
        self, prefix: str = "", *, after: str = "", limit: int = 100
    ) -> list[ListedAddress]:
        """A page of the addresses, by name. Give the last one as `after` for the next page."""
        page = await self.command("agent.list", prefix=prefix, after=after, limit=limit)
        return cast(list[ListedAddress], page)

    async def export(self, address: str, format: Format = "json", *, after: int = 0) -> Export:
        """A page of a history, as OpenAI-style messages or as Markdown."""
        page = await self.command("agent.export", address=address, format=format, after=after)
        return cast(Export, page)

    async def import_history(self, address: str, messages: Sequence[Mapping[str, Any]]) -> int:
        """Give an empty address a history, from OpenAI-style messages. Returns its length."""
        return cast(int, await self.command("agent.import", address=address, messages=messages))

    async def erase(self, address: str, *, forks: bool = False) -> Erased:
        """Returns once none of the address's text is left in the data folder."""
        return cast(Erased, await self.command("agent.erase", address=address, forks=forks))
