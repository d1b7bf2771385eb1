"""Polling for updates.

Telegram repeats an update until a poll passes a higher offset, so an offset is passed only after
its updates are on disk. After a quiet week the next id is random, and an old offset would then
confirm a message that nobody has read. So an offset is forgotten once Telegram has taken it.

Telegram keeps an update for a day. The cursor therefore holds the date at which nothing was left to
read, and a longer silence is reported.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import attrs

from tarry.chats.adapter import ChatError, Event, Inbox, Missed
from tarry.chats.telegram.api import BotApi
from tarry.chats.telegram.shapes import User, result_as
from tarry.chats.telegram.updates import KINDS, event_of
from tarry.messages import json, limits

_KEPT_SECONDS = 24 * 3600
_POLL_SECONDS = 50
_NOTE_SECONDS = 600  # While nothing comes, the cursor's date is stored this often.
_PAGE = 100


@attrs.frozen
class _Cursor:
    """How far one bot's updates have been stored."""

    bot: int
    caught_up_at: float
    offset: int | None = None

    @property
    def text(self) -> str:
        return json.to_text(attrs.asdict(self))


async def poll(api: BotApi, stored: str | None, inbox: Inbox, now: Callable[[], float]) -> NoReturn:
    bot = result_as(User, await api.call("getMe"))
    cursor = _Cursor(**json.loads(stored)) if stored else None
    if cursor is None or cursor.bot != bot.id:
        # This offset gives only the last update, and drops those before it.
        offset = _offset_after(await _get_updates(api, offset=-1, wait_seconds=0))
        changes = [_other_bot(cursor.bot)] if cursor else []
        cursor = _Cursor(bot.id, now(), offset)
        await inbox.take(changes, cursor.text)
    wait_seconds = 0  # The first poll returns at once, to show that the connection works.
    while True:
        silent_seconds = now() - cursor.caught_up_at
        has_gap = silent_seconds > _KEPT_SECONDS
        updates = await _get_updates(api, None if has_gap else cursor.offset, wait_seconds)
        events: list[Event] = [_gap(silent_seconds)] if has_gap else []
        events += filter(None, (event_of(update, bot) for update in updates))
        if updates or not wait_seconds or silent_seconds > _NOTE_SECONDS:
            is_behind = len(updates) >= _PAGE and not has_gap
            cursor = _Cursor(
                bot.id, cursor.caught_up_at if is_behind else now(), _offset_after(updates)
            )
            await inbox.take(events, cursor.text)
        else:
            cursor = attrs.evolve(cursor, offset=None)
        wait_seconds = _POLL_SECONDS


async def _get_updates(api: BotApi, offset: int | None, wait_seconds: int) -> list[Any]:
    result = await api.call(
        "getUpdates",
        seconds=wait_seconds + limits.POST_SECONDS,
        offset=offset,
        limit=_PAGE,
        timeout=wait_seconds,
        allowed_updates=KINDS,
    )
    return result_as(list[Any], result)


def _offset_after(updates: list[Any]) -> int | None:
    for update in reversed(updates):
        match update:
            case {"update_id": int(id)}:
                return id + 1
    if updates:
        raise ChatError("unreachable", "the answer is not the Bot API's (no update has an id)")
    return None


def _gap(silent_seconds: float) -> Missed:
    return Missed(
        f"Telegram was last read {silent_seconds / 3600:.0f} hours ago, and keeps messages for 24, "
        "so any older ones are lost."
    )


def _other_bot(old: int) -> Missed:
    return Missed(
        f"The token was that of the bot {old}, and is now another's. Each bot numbers its messages "
        "from the start, so new ones may be taken for repeats. Give the chat's table a new name."
    )
