"""Posting to a chat: a part at a time, in the right thread, and noting which message it became."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs

from tarry.chats.adapter import Adapter, ChatError, Post
from tarry.chats.names import Names
from tarry.chats.trouble import Trouble
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.history import Channel
from tarry.messages.work import REQUEST_PREFIX, Outgoing
from tarry.plugin import PostError, Reader, Writer, next_part
from tarry.store import chats
from tarry.store.chats import ChatMessage, NoteMessages

T = TypeVar("T")

TOPIC_SECONDS = 86_400  # An address that has not posted in a room for this long starts a thread.
_OUTCOME_CHARS = 600  # A request for approval leaves this much room for its outcome.
# The outbox tries any other failure again, so replies wait for a token to be mended.
_STATUSES = {"too_fast": 429, "gone": 404, "rejected": 400}


def item_id_of(key: str) -> str:
    """A post's key is its item's id. For any part but the last, a dot and an offset follow."""
    return key.partition(".")[0]


def approval_asked_by(key: str | None) -> str | None:
    if key and key.startswith(REQUEST_PREFIX):
        return item_id_of(key).removeprefix(REQUEST_PREFIX)
    return None


def _without_instructions(request: str) -> str:
    """A request's last line says how to decide it, which is of no use once that is done."""
    return request.rpartition("\n")[0] or " "


@attrs.frozen(kw_only=True)
class RoomPoster:
    """The two functions of a chat's `ChatSink`."""

    _names: Names
    _adapter: Adapter
    _trouble: Trouble
    _writer: Writer
    _reader: Reader
    _now: Callable[[], float]

    async def send(self, item: Outgoing, was_tried: bool) -> int:
        assert item.channel
        try:
            request = await self._reader.read(chats.find_post, item.amends) if item.amends else None
            thread = item.channel.thread_id or await self._find_thread(item, item.channel)
        except StoreUnavailableError as error:
            raise PostError(str(error)) from None
        if request and request.text:
            text = f"{item.text}\n\n{request.text}"
            post = Post(room=request.room, text=text, key=item.id, thread=thread)
            await self._attempt(self._adapter.replace(request.id, post))
            return len(item.text)
        return await self._post(item, item.channel, thread, was_tried)

    async def announce(self, item: Outgoing, was_tried: bool) -> int:
        assert item.channel
        return await self._post(item, item.channel, None, was_tried)

    async def _find_thread(self, item: Outgoing, channel: Channel) -> str | None:
        """The thread for a text that nobody in the room asked for, as for a webhook's reply."""
        if self._names.is_direct(item.agent, channel):
            return None
        chat, topic, since = self._names.chat, channel.message_id or "", self._now() - TOPIC_SECONDS
        read = self._reader.read
        return await read(chats.thread_of_topic, item.agent, chat, channel.id, topic, since)

    async def _post(
        self, item: Outgoing, channel: Channel, thread: str | None, was_tried: bool
    ) -> int:
        approval_id = approval_asked_by(item.id)
        most_chars = self._adapter.part_chars - _OUTCOME_CHARS * bool(approval_id)
        text, end = next_part(item.text, item.sent_chars, most_chars)
        is_last, is_direct = end == len(item.text), self._names.is_direct(item.agent, channel)
        post = Post(
            room=channel.id,
            text=f"{text} {self._adapter.how_to_decide}".rstrip()
            if approval_id and is_last
            else text,
            key=item.id if is_last else f"{item.id}.{item.sent_chars}",
            thread=thread,
            replies_to=channel.message_id if channel.thread_id else None,
            approval_id=approval_id if is_last else None,
            maybe_sent_since=item.at if was_tried else None,
        )
        id = await self._attempt(self._adapter.post(post))
        row = ChatMessage(
            chat=self._names.chat,
            room=channel.id,
            id=id,
            address=item.agent,
            thread=thread or (None if is_direct else id),
            at=self._now(),
            post_key=post.key,
            topic=None if channel.thread_id or is_direct else channel.message_id or "",
            text=_without_instructions(text) if post.approval_id else None,
        )
        # Commits keep their order, so this is stored no later than the outbox's report of success.
        self._writer.commit_nowait(NoteMessages([row]))
        return end

    async def _attempt(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except ChatError as error:
            self._trouble.note_error(error)
            status, seconds = _STATUSES.get(error.kind), error.retry_after_seconds
            raise PostError(self._trouble.describe(error), status, seconds) from None
