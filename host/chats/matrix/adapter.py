"""The adapter itself: sending, downloading and checking. `sync.py` does the receiving."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import aclosing
from typing import NoReturn

from tarry.chats.adapter import Adapter, ChatError, File, Inbox, Post
from tarry.chats.matrix import content, timeline
from tarry.chats.matrix.api import Api, Object, list_at, required, text_at
from tarry.chats.matrix.cursor import Cursor
from tarry.chats.matrix.events import MEDIA_URL
from tarry.chats.matrix.sync import Sync
from tarry.chats.web import Web
from tarry.messages import json
from tarry.messages.config.chat import ChatConfig
from tarry.plugin import Finding

_CLOCK_ERROR_SECONDS = 10 * 60  # The host that made an attempt may have had another time.
_TYPING_MILLISECONDS = 30_000


class MatrixAdapter(Adapter):
    """One account on one homeserver. It keeps nothing that a restart would need."""

    part_chars = content.PART_CHARS
    typing_seconds = 20.0
    how_to_decide = "An approver can also react to this with 👍 or 👎."

    def __init__(self, config: ChatConfig, web: Web, now: Callable[[], float]) -> None:
        self._api = Api(config, web)
        self._config = config
        self._now = now
        self._started_at = now()  # A new chat reads what was said from this date on.

    async def receive(self, cursor: str | None, inbox: Inbox) -> NoReturn:
        place = Cursor.parse(cursor, await self._api.user_id())
        await Sync(self._api, inbox, place, self._now, self._started_at).run()

    async def post(self, post: Post) -> str:
        return await self._find_sent(post) or await self._send(
            post.room, [post.key], content.message(post)
        )

    async def replace(self, message_id: str, post: Post) -> None:
        await self._send(post.room, [message_id, post.text], content.edit(message_id, post))

    async def _send(self, room: str, identity: list[str], body: Object) -> str:
        """The server makes one event of all attempts that have the same identity."""
        transaction = hashlib.sha256(json.lenient_dumps(identity).encode()).hexdigest()
        path = ["rooms", room, "send", "m.room.message", transaction]
        return required(await self._api.call("PUT", path, body=body), "event_id")

    async def _find_sent(self, post: Post) -> str | None:
        """Look for an earlier attempt, as a transaction id lasts only a while, on one device."""
        since = post.maybe_sent_since
        if since is None:
            return None

        def is_too_old(event: object) -> bool:
            now = self._now()
            return now - timeline.age_seconds(event, now) < since - _CLOCK_ERROR_SECONDS

        own = timeline.only(types=["m.room.message"], senders=[await self._api.user_id()])
        query = {"dir": "b", "filter": own}
        async with aclosing(timeline.pages(self._api, post.room, query)) as pages:
            async for page in pages:
                for event in page:
                    if text_at(event, "content", content.KEY_FIELD) == post.key:
                        return text_at(event, "event_id")
                    if is_too_old(event):
                        return None
        return None

    async def show_typing(self, room: str, thread: str | None, is_typing: bool) -> None:
        body = {"typing": True, "timeout": _TYPING_MILLISECONDS} if is_typing else {"typing": False}
        await self._api.call("PUT", ["rooms", room, "typing", await self._api.user_id()], body=body)

    async def download(self, file: File, most_bytes: int) -> bytes:
        found = MEDIA_URL.fullmatch(file.reference)
        if not found:
            raise ChatError("rejected", "the file has no mxc:// URL")
        return await self._api.download(found[1], found[2], most_bytes)

    async def check(self) -> Sequence[Finding]:
        user_id = await self._api.ask_user_id()
        rooms = list_at(await self._api.call("GET", ["joined_rooms"]), "joined_rooms")
        findings = [
            Finding(f"{key}: {entry!r} matches nobody, as Matrix's ids are like @name:example.org.")
            for key in ("allow", "approvers")
            for entry in getattr(self._config, key)
            if not entry.startswith(("@", "*"))
        ]
        if not rooms:
            findings.append(
                Finding(f"{user_id} is in no room yet. Invite it to one.", is_problem=False)
            )
        for room in rooms:
            if await self._api.find(["rooms", room, "state", "m.room.encryption", ""]):
                findings.append(
                    Finding(
                        f"The room {room} is encrypted, so {user_id} cannot read it. Remove the "
                        "bot from it, and use a room that was made without encryption."
                    )
                )
        return findings

    async def check_room(self, room: str) -> None:
        if room not in list_at(await self._api.call("GET", ["joined_rooms"]), "joined_rooms"):
            advice = "It joins by invitation, while the host runs. Give the room's id, not an alias"
            raise ChatError("gone", f"the bot is not in it. {advice}")
