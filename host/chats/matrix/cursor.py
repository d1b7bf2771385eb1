"""The place that a Matrix chat has read up to."""

from collections.abc import Callable, Mapping

import attrs

from tarry.chats.matrix.api import Object, list_at, object_at, text_at
from tarry.messages import json

_KEPT_INVITATIONS = 100


@attrs.frozen
class Invitation:
    """An invitation to a room that the bot has not joined yet."""

    inviter: str
    is_direct: bool


@attrs.frozen
class Cursor:
    """A sync token, and the open invitations, which the server tells of only once."""

    user_id: str
    since: str | None = None
    invitations: Mapping[str, Invitation] = attrs.Factory(dict)  # The keys are the ids of rooms.

    @classmethod
    def parse(cls, text: str | None, user_id: str) -> "Cursor":
        """Another account's cursor means nothing here, so the chat is then new."""
        try:
            fields = json.loads(text or "{}")
        except json.JSONDecodeError:
            fields = {}
        if text_at(fields, "user_id") != user_id:
            return cls(user_id)
        invitations = {room: Invitation(**each) for room, each in fields["invitations"].items()}
        return cls(user_id, fields["since"], invitations)

    def to_text(self) -> str:
        return json.to_text(attrs.asdict(self))

    def after(self, since: str, rooms: Object, is_welcome: Callable[[str], bool]) -> "Cursor":
        """The cursor that follows a sync. Of strangers' invitations, it keeps only the latest."""
        settled = {*object_at(rooms, "join"), *object_at(rooms, "leave")}
        invitations = {room: each for room, each in self.invitations.items() if room not in settled}
        for room, invited in object_at(rooms, "invite").items():
            for event in list_at(invited, "invite_state", "events"):
                match event:
                    case {
                        "type": "m.room.member",
                        "state_key": self.user_id,
                        "sender": str(inviter),
                        "content": {"membership": "invite", **content},
                    }:
                        invitations[room] = Invitation(inviter, content.get("is_direct") is True)
        unwelcome = [room for room, each in invitations.items() if not is_welcome(each.inviter)]
        for room in unwelcome[:-_KEPT_INVITATIONS]:
            del invitations[room]
        return Cursor(self.user_id, since, invitations)

    def without_invitation(self, room_id: str) -> "Cursor":
        rest = {room: each for room, each in self.invitations.items() if room != room_id}
        return attrs.evolve(self, invitations=rest)
