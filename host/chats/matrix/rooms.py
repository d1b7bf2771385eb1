"""What is known of each room. It is a cache of the server's state, so a restart changes nothing."""

import attrs

from tarry.chats.matrix.api import Api, Object, list_at, object_at, text_at
from tarry.messages.text import clean


@attrs.define
class Room:
    """The part of a room's state that says how to read its messages."""

    id: str
    us: str  # This is the bot's own user id.
    members: dict[str, str | None] = attrs.Factory(dict)  # Each has joined or is invited.
    name: str | None = None
    alias: str | None = None
    was_made_direct: bool = False
    is_encrypted: bool = False

    @property
    def is_direct(self) -> bool:
        """A third member makes any room shared. So does a name, unless it was made as direct."""
        is_named = bool(self.name or self.alias)
        return 0 < len(self.members) <= 2 and (self.was_made_direct or not is_named)

    def apply(self, event: object) -> None:
        """Follow a change of state. Any other event is ignored."""
        content = object_at(event, "content")
        match event:
            case {"type": "m.room.member", "state_key": str(user)}:
                if content.get("membership") in ("join", "invite"):
                    name = text_at(content, "displayname")
                    self.members[user] = name and clean(name)
                else:
                    self.members.pop(user, None)
                if user == self.us and object_at(event, "unsigned", "prev_content").get(
                    "is_direct"
                ):
                    self.was_made_direct = True
            case {"type": "m.room.name", "state_key": ""}:
                self.name = text_at(content, "name")
            case {"type": "m.room.canonical_alias", "state_key": ""}:
                self.alias = text_at(content, "alias")
            case {"type": "m.room.encryption", "state_key": ""}:
                self.is_encrypted = True


class Rooms:
    """Loads a room's state when its first event comes. The reader of its events keeps it fresh."""

    def __init__(self, api: Api, us: str) -> None:
        self._api = api
        self._us = us
        self._direct_path = ["user", us, "account_data", "m.direct"]
        self._rooms: dict[str, Room] = {}

    async def get(self, room_id: str) -> Room:
        if room_id not in self._rooms:
            room = Room(room_id, self._us)
            state = await self._api.find(["rooms", room_id, "state"])
            for event in state if isinstance(state, list) else ():
                room.apply(event)
            direct = await self._direct_chats()
            room.was_made_direct |= any(room_id in list_at(direct, user) for user in direct)
            self._rooms[room_id] = room
        return self._rooms[room_id]

    def forget(self, room_id: str) -> None:
        self._rooms.pop(room_id, None)

    async def join(self, room_id: str, direct_with: str | None) -> None:
        """Accept an invitation. The mark of a direct chat is put where every client keeps it."""
        if direct_with:
            direct = await self._direct_chats()
            if room_id not in (known := list_at(direct, direct_with)):
                body = {**direct, direct_with: [*known, room_id]}
                await self._api.call("PUT", self._direct_path, body=body)
        await self._api.call("POST", ["rooms", room_id, "join"], body={})

    async def _direct_chats(self) -> Object:
        return object_at(await self._api.find(self._direct_path))
