"""Receiving: the loop over `/sync`, and the filling of its gaps.

A sync only reads, and an old token works again. So each sync's events are handed in first, and its
token last, and a crash in between repeats some events but loses none.

Where a room's events begin depends on how the room is new to us:

- In the chat's first sync, they begin when the host started.
- In a room that the bot has just joined, they begin at its invitation.
- In any other room, they begin at the last token. If the sync has only the latest events, it is
  `limited`, and the gap before them is paged through.
"""

from collections.abc import Callable
from contextlib import aclosing
from typing import Any, NoReturn

import attrs

from tarry.chats.adapter import ChatError, Encrypted, Event, Inbox, Missed, Person
from tarry.chats.matrix import timeline
from tarry.chats.matrix.api import Api, Object, is_lasting, list_at, object_at, required, text_at
from tarry.chats.matrix.cursor import Cursor
from tarry.chats.matrix.events import edited_id, translate
from tarry.chats.matrix.rooms import Rooms
from tarry.messages import json

SYNC_EVENTS = 100  # A sync has at most this many events of one room.
_BATCH_EVENTS = 1_000  # A gap is handed in so many at a time, as each batch may cost a turn.
_POLL_SECONDS = 30  # Proxies commonly hang up after a minute of silence.
_ANSWER_SECONDS = 60  # The server may take this much longer than it was asked to wait.
_JOIN_AGAIN_SECONDS = 60
_NOTHING = {"not_types": ["*"]}


def _filter(timeline_events: int) -> str:
    room = {
        "timeline": {"limit": timeline_events},
        "state": {"lazy_load_members": True},
        "ephemeral": _NOTHING,
        "account_data": _NOTHING,
    }
    return json.to_text({"room": room, "presence": _NOTHING, "account_data": _NOTHING})


class Sync:
    """One connection's reading. After an error, a new one starts from the stored cursor."""

    def __init__(
        self, api: Api, inbox: Inbox, cursor: Cursor, now: Callable[[], float], started_at: float
    ) -> None:
        self._api = api
        self._inbox = inbox
        self._cursor = cursor
        self._now = now
        self._started_at = started_at
        self._us = cursor.user_id
        self._rooms = Rooms(api, cursor.user_id)
        self._events: list[Event] = []  # These have been read, and are not yet handed in.
        self._join_again_at: dict[str, float] = {}

    async def run(self) -> NoReturn:
        is_first = True
        while True:
            answer = await self._sync(wait_seconds=0 if is_first else _POLL_SECONDS)
            token, rooms = required(answer, "next_batch"), object_at(answer, "rooms")
            for section in ("join", "leave"):
                for room_id, update in object_at(rooms, section).items():
                    await self._read_room(room_id, update, token)
            for room_id in object_at(rooms, "leave"):
                self._rooms.forget(room_id)
            self._cursor = self._cursor.after(token, rooms, self._is_welcome)
            if is_first or rooms or self._events:  # An idle chat writes nothing.
                await self._hand_in(self._cursor.to_text())
            await self._accept_invitations()
            is_first = False

    async def _sync(self, wait_seconds: int) -> Any:
        since = self._cursor.since
        query: Object = {
            "timeout": wait_seconds * 1000,
            "filter": _filter(SYNC_EVENTS if since else 1),
        }
        if since:
            query["since"] = since
        try:
            seconds = wait_seconds + _ANSWER_SECONDS
            return await self._api.call("GET", ["sync"], query=query, seconds=seconds)
        except ChatError as error:
            if error.kind != "rejected" or not since:
                raise
            self._events.append(Missed(f"The server cannot go on from the last sync: {error}."))
        self._cursor = attrs.evolve(self._cursor, since=None)
        return await self._sync(wait_seconds=0)

    async def _hand_in(self, cursor: str | None) -> None:
        events, self._events = self._events, []
        await self._inbox.take(events, cursor)

    async def _read_room(self, room_id: str, update: object, token: str) -> None:
        latest = list_at(update, "timeline", "events")
        if not self._cursor.since:
            if not (latest and self._is_before_start(latest[-1])):
                await self._read_back(room_id, token, self._is_before_start)
            return
        gap = None
        if object_at(update, "timeline").get("limited"):
            end = text_at(update, "timeline", "prev_batch") or token
            gap = {"dir": "f", "from": self._cursor.since, "to": end}
        try:
            if joined := await self._find_join(room_id, latest, gap):
                await self._read_new_room(room_id, token, joined)
                return
            if gap:
                async with aclosing(timeline.pages(self._api, room_id, gap)) as pages:
                    async for page in pages:
                        await self._read(room_id, page)
        except ChatError as error:
            self._note_missed(room_id, error)
        if state := list_at(update, "state", "events"):
            room = await self._rooms.get(room_id)
            for event in state:
                room.apply(event)
        await self._read(room_id, latest)

    async def _find_join(self, room_id: str, latest: list[Any], gap: Object | None) -> object:
        """The event by which the bot joined the room, if it did so since the last sync."""
        own = list(latest)
        if gap and not any(map(self._is_our_join, own)):
            query = {**gap, "filter": timeline.only(types=["m.room.member"], senders=[self._us])}
            async with aclosing(timeline.pages(self._api, room_id, query)) as pages:
                own = [event async for page in pages for event in page]
        return next(filter(self._is_our_join, own), None)

    def _is_our_join(self, event: object) -> bool:
        change = timeline.membership_change(event, self._us)
        return change is not None and change[1] == "join"

    async def _read_new_room(self, room_id: str, token: str, joined: object) -> None:
        """The events begin at the invitation, or at the join if there was no invitation."""
        was_invited = timeline.membership_change(joined, self._us) == ("invite", "join")
        first = "invite" if was_invited else "join"

        def is_first(event: object) -> bool:
            change = timeline.membership_change(event, self._us)
            return change is not None and change[1] == first

        self._rooms.forget(room_id)
        if (await self._rooms.get(room_id)).is_encrypted:
            self._add(Encrypted(room_id))
        await self._read_back(room_id, token, is_first)

    def _is_before_start(self, event: object) -> bool:
        now = self._now()
        return timeline.age_seconds(event, now) > now - self._started_at

    async def _read_back(
        self, room_id: str, token: str, is_too_old: Callable[[object], bool]
    ) -> None:
        try:
            events, is_all = await timeline.look_back(
                self._api, room_id, {"from": token}, is_too_old
            )
        except ChatError as error:
            self._note_missed(room_id, error)
            return
        if not is_all:
            why = f"Only the latest {len(events):,} events of a new room were read."
            self._add(Missed(why, room_id))
        await self._read(room_id, events)

    async def _read(self, room_id: str, events: list[Any]) -> None:
        for event in events:
            room = await self._rooms.get(room_id)
            room.apply(event)
            original = None
            edited = edited_id(event) or ""
            # The id goes into a URL, and another server's user may have made it up.
            if (
                edited.startswith("$")
                and len(edited) <= 255
                and text_at(event, "sender") != self._us
            ):
                original = await self._api.find(["rooms", room_id, "event", edited])
            if translated := translate(room, event, original):
                self._add(translated)
            if len(self._events) >= _BATCH_EVENTS:
                await self._hand_in(None)

    def _add(self, event: Event) -> None:
        if not (isinstance(event, Encrypted) and event in self._events):
            self._events.append(event)

    def _note_missed(self, room_id: str, error: ChatError) -> None:
        """A room that is closed to us must not hold up the others. Any other error is raised."""
        if not is_lasting(error):
            raise error
        self._add(Missed(f"The room's earlier messages cannot be read: {error}.", room_id))

    def _is_welcome(self, inviter: str) -> bool:
        return self._inbox.hears(Person(inviter))

    async def _accept_invitations(self) -> None:
        """An invitation stays in the cursor until a sync shows the room as joined or left."""
        for room_id, invitation in self._cursor.invitations.items():
            is_due = self._now() >= self._join_again_at.get(room_id, 0)
            if not (is_due and self._is_welcome(invitation.inviter)):
                continue
            try:
                await self._rooms.join(
                    room_id, invitation.inviter if invitation.is_direct else None
                )
            except ChatError as error:
                if is_lasting(error):
                    self._add(Missed(f"The bot was invited, but cannot join: {error}.", room_id))
                    self._cursor = self._cursor.without_invitation(room_id)
                    await self._hand_in(self._cursor.to_text())
                else:  # The room's own server may be down, which must not hold up other rooms.
                    wait = error.retry_after_seconds or _JOIN_AGAIN_SECONDS
                    self._join_again_at[room_id] = self._now() + wait
