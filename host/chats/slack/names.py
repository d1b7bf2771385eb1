"""Putting people's names into messages, where Slack has only their ids."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import attrs
import trio

from tarry.chats.adapter import ChatError, Edited, Event, Person, Said
from tarry.chats.slack.api import Api
from tarry.chats.slack.events import mentioned_ids, plain_text

_LOOKUP_SECONDS = 1.0  # Slack waits only 3 s for an acknowledgement.
_KEPT_SECONDS = 3600.0


class Names:
    """Remembers names for an hour. A name that cannot be had at once is done without."""

    def __init__(self, api: Api, now: Callable[[], float]) -> None:
        self._api = api
        self._now = now
        self._names: dict[str, str | None] = {}
        self._expires_at = 0.0

    async def readable(
        self, events: Sequence[Event], hears: Callable[[Person], bool]
    ) -> list[Event]:
        """Give the events with names, and with plain text in place of Slack's markup."""
        if self._now() > self._expires_at:
            self._names, self._expires_at = {}, self._now() + _KEPT_SECONDS
        names, us = self._names, await self._api.identity()
        names[us.user_id] = us.name
        with trio.move_on_after(_LOOKUP_SECONDS):
            for event in events:
                said = event.said if isinstance(event, Edited) else event
                if isinstance(said, Said) and hears(said.author):
                    for id in (said.author.id, *mentioned_ids(said.text)):
                        if id not in names:
                            names[id] = await self._look_up(id)
        return [_named(event, names) for event in events]

    async def _look_up(self, id: str) -> str | None:
        with suppress(ChatError):
            match (await self._api.read("users.info", {"user": id})).get("user"):
                case {"profile": {"display_name": str(name)}} if name:
                    return name
                case {"real_name": str(name)} | {"name": str(name)}:
                    return name
        return None


def _named(event: Event, names: dict[str, str | None]) -> Event:
    def named(said: Said) -> Said:
        author = attrs.evolve(said.author, name=names.get(said.author.id) or said.author.name)
        return attrs.evolve(said, author=author, text=plain_text(said.text, names))

    if isinstance(event, Edited):
        return Edited(named(event.said), event.edit_id)
    return named(event) if isinstance(event, Said) else event
