"""Reading from Slack's history what may not have been delivered.

Slack's deliveries come in any order, to any host, or never. So no delivery moves the cursor. Only a
*sweep* does: it reads every conversation from the cursor on, hands all of that in, and then moves
the cursor to a little before the date at which it began. The cursor is that date.

A conversation's history leaves out replies, but a thread's first message has the date of its latest
reply. So a sweep looks back a week for threads that have grown. It asks after older threads one by
one, if the host knows of them.
"""

from collections.abc import Callable
from typing import NoReturn

import attrs
import trio

from tarry.chats.adapter import ChatError, Event, Inbox, Missed, Said
from tarry.chats.slack.api import Api, Json, SlackError, next_cursor, objects
from tarry.chats.slack.events import date_of, from_history
from tarry.chats.slack.names import Names
from tarry.chats.slack.posts import key_of

SWEEP_SECONDS = 15 * 60.0
_CLOCK_ERROR_SECONDS = 5 * 60.0  # The host's clock may be this far ahead of Slack's.
_LOOK_BACK_SECONDS = 7 * 24 * 3600.0
_THREADS_BEFORE_LIVE = 40  # Slack allows about 50 such calls a minute, and live events are waiting.
# For the history of one room, these codes say nothing of the token.
_CLOSED_ROOM = ("access_denied", "ekm_access_denied", "no_permission")
_MOST_PAGES = 100
_BATCH_EVENTS = 200


def _ts(date: float) -> str:
    return f"{max(date, 0):.6f}"


async def _read(api: Api, room: str, thread: str | None, since: float) -> list[Json]:
    """Give the pages of a room's history, or of one thread's."""
    arguments = {"channel": room, "oldest": _ts(since), "include_all_metadata": "true"}
    if thread:
        return await api.read_pages(
            "conversations.replies", {**arguments, "ts": thread}, _MOST_PAGES
        )
    return await api.read_pages("conversations.history", arguments, _MOST_PAGES)


def _messages(pages: list[Json]) -> list[Json]:
    return [message for page in pages for message in objects(page.get("messages"))]


async def find_post(api: Api, room: str, thread: str | None, key: str, since: float) -> str | None:
    """Give the id of the bot's own post with this key, if an attempt at it has arrived."""
    us = await api.identity()
    try:
        pages = await _read(api, room, thread, since - _CLOCK_ERROR_SECONDS)
    except ChatError as error:
        if error.kind == "gone":  # The attempt to post will say whether that is so for posts too.
            return None
        raise
    ours = (message for message in _messages(pages) if us.wrote(message))
    return next((str(message.get("ts")) for message in ours if key_of(message) == key), None)


@attrs.define
class _Found:
    """What one sweep has read so far. The keys are a room and a `ts`."""

    messages: dict[tuple[str, str], Json] = attrs.Factory(dict)
    missed: list[Event] = attrs.Factory(list)


class Sweeper:
    """Owns the cursor for as long as one call of `receive` lasts."""

    def __init__(
        self, api: Api, names: Names, inbox: Inbox, now: Callable[[], float], cursor: str | None
    ) -> None:
        self._api = api
        self._names = names
        self._inbox = inbox
        self._now = now
        self._is_new = not date_of(cursor)
        self._since = date_of(cursor) or now()
        self._is_behind = False

    async def catch_up(self) -> None:
        """Make the sweep that comes before live events. A new chat only gets its first cursor."""
        if self._is_new:
            await self._inbox.take([], _ts(self._since))
        else:
            await self._sweep(most_known_threads=_THREADS_BEFORE_LIVE)

    async def keep_sweeping(self) -> NoReturn:
        while True:
            await trio.sleep(0 if self._is_behind else SWEEP_SECONDS)
            await self._sweep(most_known_threads=None)

    async def _sweep(self, most_known_threads: int | None) -> None:
        began, found = self._now(), _Found()
        rooms = await self._rooms()
        for room in rooms:
            await self._read_into(found, room, None, self._since - _LOOK_BACK_SECONDS)
        latest = {key: date_of(first.get("latest_reply")) for key, first in found.messages.items()}
        grown = [key for key, date in latest.items() if date > self._since]
        known = await self._inbox.threads_since(self._since - _LOOK_BACK_SECONDS)
        # Servers that copy Slack's API give no such date, so each known thread is read there.
        dated = latest if any(latest.values()) else {}
        others = [
            (room, thread)
            for room, thread in known
            if room in rooms and date_of(thread) and (room, thread) not in dated
        ]
        for room, thread in grown + others[:most_known_threads]:
            await self._read_into(found, room, thread, self._since)
        events = await self._events(found)
        for start in range(0, len(events), _BATCH_EVENTS):
            batch = events[start : start + _BATCH_EVENTS]
            await self._inbox.take(await self._names.readable(batch, self._inbox.hears), None)
        self._is_behind = most_known_threads is not None and len(others) > most_known_threads
        if not self._is_behind:
            self._since = max(self._since, began - _CLOCK_ERROR_SECONDS)
        await self._inbox.take(found.missed, _ts(self._since))

    async def _rooms(self) -> list[str]:
        kinds = {"types": "public_channel,private_channel,mpim,im"}
        try:
            pages = await self._api.read_pages("users.conversations", kinds, _MOST_PAGES)
        except SlackError as error:
            if error.slack_code not in ("unknown_method", "HTTP 404"):
                raise
            # Servers that copy Slack's API have only the list of the whole workspace.
            pages = await self._api.read_pages("conversations.list", kinds, _MOST_PAGES)
        rooms = (room for page in pages for room in objects(page.get("channels")))
        return [str(room.get("id")) for room in rooms if room.get("is_member", True)]

    async def _read_into(self, found: _Found, room: str, thread: str | None, since: float) -> None:
        try:
            pages = await _read(self._api, room, thread, since)
        except SlackError as error:
            if error.kind not in ("gone", "rejected") and error.slack_code not in _CLOSED_ROOM:
                raise
            if error.slack_code != "thread_not_found":  # A deleted thread has nothing to miss.
                found.missed.append(Missed(f"{error}.", room))
            return
        if next_cursor(pages[-1]):
            if since < self._since:  # It may be only the look back that is too long.
                await self._read_into(found, room, thread, self._since)
                return
            why = f"More was said than the {_MOST_PAGES} pages of history that are read."
            found.missed.append(Missed(why, room))
        elif any(page.get("is_limited") for page in pages):
            found.missed.append(Missed("The workspace's plan hides the older messages.", room))
        for message in _messages(pages):
            found.messages[room, str(message.get("ts"))] = message

    async def _events(self, found: _Found) -> list[Event]:
        us, events = await self._api.identity(), []
        for room, ts in sorted(found.messages, key=lambda key: date_of(key[1])):
            message = found.messages[room, ts]
            edited = message.get("edited")
            if not 0 < date_of(ts) <= self._since:
                events += from_history(room, message, us)
            elif isinstance(edited, dict) and date_of(edited.get("ts")) >= int(self._since):
                news = from_history(room, message, us)
                events += [event for event in news if not isinstance(event, Said)]
        return events
