"""What the chats' logic asks of Telegram, as calls of the Bot API."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tarry.chats.adapter import Adapter, ChatError, File, Inbox, Post, Pressed
from tarry.chats.telegram.api import WEBHOOK_IS_SET, BotApi, MigratedError
from tarry.chats.telegram.formatting import as_plain, from_markdown
from tarry.chats.telegram.polling import poll
from tarry.chats.telegram.shapes import Media, Message, User, result_as
from tarry.chats.telegram.updates import TOPIC
from tarry.chats.web import Web
from tarry.messages.config.chat import ChatConfig
from tarry.plugin import Finding

_BUTTON_BYTES = 64
_NOTICE_CHARS = 200


class TelegramAdapter(Adapter):
    """One bot. Telegram cannot say whether a post has arrived, so one in doubt is sent again."""

    part_chars = 3000  # This leaves room below 4,096 for the characters that defuse mentions.
    typing_seconds = 4.0
    has_drafts = True

    def __init__(self, config: ChatConfig, web: Web, now: Callable[[], float]) -> None:
        self._config = config
        self._api = BotApi(config.api_url, config.token, web)
        self._now = now

    async def receive(self, cursor: str | None, inbox: Inbox) -> NoReturn:
        await poll(self._api, cursor, inbox, self._now)

    async def post(self, post: Post) -> str:
        """A post that has followed its group to a supergroup gets the id `ROOM:MESSAGE`."""
        buttons = _buttons(post.approval_id) if post.approval_id else None
        place = _place(post.room, post.thread) | {"reply_parameters": _reply(post)}
        prefix = ""
        try:
            sent = await self._send("sendMessage", post.text, reply_markup=buttons, **place)
        except MigratedError as moved:
            place, prefix = _place(moved.room), f"{moved.room}:"
            sent = await self._send("sendMessage", post.text, reply_markup=buttons, **place)
        return f"{prefix}{result_as(Message, sent).message_id}"

    async def replace(self, message_id: str, post: Post) -> None:
        room, _, number = message_id.rpartition(":")
        place = _place(room or post.room)
        await self._send("editMessageText", post.text, message_id=int(number), **place)

    async def _send(self, method: str, markdown: str, **fields: Any) -> Any:
        """Send formatted text, or else plain text. A preview would have Telegram fetch a link."""
        formatted = from_markdown(markdown)
        fields["link_preview_options"] = {"is_disabled": True}
        try:
            entities = formatted.entities or None
            return await self._api.call(method, text=formatted.text, entities=entities, **fields)
        except ChatError as error:
            if "message is not modified" in str(error):
                return None  # An earlier attempt at this edit has arrived.
            if error.kind != "rejected" or not formatted.entities:
                raise
        return await self._api.call(method, text=as_plain(markdown).text, **fields)

    async def show_typing(self, room: str, thread: str | None, is_typing: bool) -> None:
        """Telegram has no call to end typing. It ends at the next post, or after five seconds."""
        if is_typing:
            await self._api.call("sendChatAction", action="typing", **_place(room, thread))

    async def show_draft(self, room: str, thread: str | None, number: int, text: str) -> None:
        draft = from_markdown(text)
        await self._api.call(
            "sendMessageDraft",
            draft_id=number,
            text=draft.text,
            entities=draft.entities or None,
            can_stop=True,
            **_place(room, thread),
        )

    async def answer_press(self, pressed: Pressed, text: str) -> None:
        notice = text[:_NOTICE_CHARS]
        await self._api.call(
            "answerCallbackQuery", callback_query_id=pressed.reference, text=notice
        )

    async def download(self, file: File, most_bytes: int) -> bytes:
        found = result_as(Media, await self._api.call("getFile", file_id=file.reference))
        if not found.file_path:
            raise ChatError("rejected", "Telegram does not give this file to bots")
        return await self._api.download(found.file_path, most_bytes)

    async def check(self) -> Sequence[Finding]:
        bot = result_as(User, await self._api.call("getMe"))
        findings = []
        if result_as(dict[str, Any], await self._api.call("getWebhookInfo")).get("url"):
            findings.append(Finding(f"@{bot.username}: {WEBHOOK_IS_SET}."))
        if not bot.can_read_all_group_messages:
            note = (
                f"@{bot.username} has privacy mode on. In a group where it is no admin, it can "
                "count only on commands and on answers to its messages. To have it hear mentions "
                "and whole threads, send /setprivacy to @BotFather, and add it to the group again."
            )
            findings.append(Finding(note, is_problem=False))
        for key in ("allow", "approvers"):
            for entry in getattr(self._config, key):
                if not set(entry) <= set("0123456789-*?[]!"):
                    problem = "matches nobody, as Telegram's ids are numbers and not usernames"
                    findings.append(Finding(f"{key}: {entry!r} {problem}."))
        return findings

    async def check_room(self, room: str) -> None:
        await self._api.call("getChat", **_place(room))


def _place(room: str, thread: str | None = None) -> dict[str, Any]:
    """A room is a number, or else the `@name` of a public group."""
    place: dict[str, Any] = {"chat_id": int(room) if room.removeprefix("-").isdecimal() else room}
    if thread and thread.startswith(TOPIC):
        place["message_thread_id"] = int(thread.removeprefix(TOPIC))
    return place


def _reply(post: Post) -> dict[str, Any] | None:
    """Answering a message is what keeps a post in its thread. A private chat needs none of that."""
    ids = [id for id in (post.replies_to, post.thread) if id and id.isdecimal()]
    if not ids or post.room.isdecimal():
        return None
    return {"message_id": int(ids[0]), "allow_sending_without_reply": True}


def _buttons(approval_id: str) -> dict[str, Any]:
    """An id that does not fit is left out. The host then knows the approval by its message."""
    carried = approval_id if len(f"approve:{approval_id}".encode()) <= _BUTTON_BYTES else ""
    row = [
        {"text": decision.title(), "callback_data": f"{decision}:{carried}"}
        for decision in ("approve", "deny")
    ]
    return {"inline_keyboard": [row]}
