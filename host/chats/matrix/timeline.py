"""Paging through a room's events, for those that a sync has left out."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from tarry.chats.matrix.api import Api, Object, list_at, object_at, text_at
from tarry.messages import json

PAGE_EVENTS = 200  # So many of the largest events still make an answer of a bearable size.
LOOK_BACK_EVENTS = 20_000
_PAGE_SECONDS = 60.0


async def pages(api: Api, room_id: str, query: Object) -> AsyncGenerator[list[Any], None]:
    """Each page of `/messages`. An empty page is not the last, as it may hold hidden events."""
    query = {"limit": PAGE_EVENTS, **query}
    while True:
        path = ["rooms", room_id, "messages"]
        page = await api.call("GET", path, query=query, seconds=_PAGE_SECONDS)
        yield list_at(page, "chunk")
        end = text_at(page, "end")
        if not end or end in (query.get("from"), query.get("to")):
            return
        query["from"] = end


def only(**fields: list[str]) -> str:
    """A filter for `/messages`."""
    return json.to_text(fields)


def age_seconds(event: object, now: float) -> float:
    """The server's own figure is preferred, as it does not depend on this machine's clock."""
    match event:
        case {"unsigned": {"age": int(milliseconds)}}:
            return milliseconds / 1000
        case {"origin_server_ts": int(milliseconds)}:
            return now - milliseconds / 1000
    return 0.0


def membership_change(event: object, user: str) -> tuple[object, object] | None:
    """A user's membership before and after an event, if the event changes it."""
    if text_at(event, "type") != "m.room.member" or text_at(event, "state_key") != user:
        return None
    before = object_at(event, "unsigned", "prev_content").get("membership")
    after = object_at(event, "content").get("membership")
    return None if before == after else (before, after)


async def look_back(
    api: Api, room_id: str, query: Object, is_too_old: Callable[[object], bool]
) -> tuple[list[Any], bool]:
    """The events after the latest that is too old, oldest first, and whether those are all."""
    found: list[Any] = []
    async with aclosing(pages(api, room_id, {**query, "dir": "b"})) as backwards:
        async for page in backwards:
            for event in page:
                if is_too_old(event):
                    return found[::-1], True
                found.append(event)
            if len(found) >= LOOK_BACK_EVENTS:
                return found[::-1], False
    return found[::-1], True
