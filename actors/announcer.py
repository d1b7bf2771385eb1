"""Posting an alert or a page to a URL or to a chat's room. It needs neither store nor outbox."""

from collections.abc import Mapping
from typing import Any

import attrs

from tarry.actors.ports import ChannelSink, ChatSink, Poster
from tarry.messages.config.chat import room_named
from tarry.messages.work import Outgoing


@attrs.frozen(kw_only=True)
class Announcement:
    """One post. All attempts at it are the same, so that a chat can tell a repeat."""

    key: str
    at: float
    address: str | None  # An answer to it in a chat goes to this address.
    is_own_topic: bool  # The address's later replies do not go into its thread.
    body: dict[str, Any]  # A URL gets this, and a room gets its `content`.


@attrs.frozen
class Announcer:
    """Knows the two kinds of place that `alert_webhook` and `page_to` may name."""

    _poster: Poster
    _sinks: Mapping[str, ChannelSink | ChatSink]

    async def post(self, target: str, announcement: Announcement, *, was_tried: bool) -> None:
        """Make one attempt. Raises `PostError`."""
        key, body = announcement.key, announcement.body
        room = room_named(target)
        if room is None:
            await self._poster.post(target, body, {"Idempotency-Key": key})
            return
        sink = self._sinks[room.server]
        assert isinstance(sink, ChatSink)
        room = attrs.evolve(room, message_id=key if announcement.is_own_topic else None)
        item = Outgoing(key, announcement.address or "", body["content"], announcement.at, (), room)
        while item.sent_chars < len(item.text):
            item = attrs.evolve(item, sent_chars=await sink.announce(item, was_tried))
