"""Calling the Bot API, and saying what each of its refusals means."""

import re
from typing import Any
from urllib.parse import quote

from tarry.chats.adapter import ChatError
from tarry.chats.web import Answer, Web
from tarry.messages import limits

# Telegram answers 400 both for a room that is gone and for a bad request. Only the words differ.
_GONE = re.compile(
    r"chat not found|thread not found|topic_(closed|deleted)|not enough rights|have no rights"
    r"|chat_write_forbidden|chat_restricted|peer_id_invalid|chat was deactivated",
    re.IGNORECASE,
)
WEBHOOK_IS_SET = (
    "the bot has a webhook, so Telegram lets nobody poll for its messages. Call the Bot API's "
    "deleteWebhook, or give Tarry a bot of its own"
)


class MigratedError(ChatError):
    """A group has become a supergroup, which has another id."""

    def __init__(self, room: str) -> None:
        super().__init__("gone", f"the group has become the supergroup {room}")
        self.room = room


class BotApi:
    """One bot's calls. The token is in each URL, so it is taken out of whatever a server says."""

    def __init__(self, url: str, token: str, web: Web) -> None:
        self._url = url
        self._token = token
        self._bot = f"bot{quote(token, safe=':')}"
        self._web = web

    async def call(
        self, method: str, *, seconds: float = limits.POST_SECONDS, **fields: Any
    ) -> Any:
        """Return a method's result. Fields that are None are left out."""
        body = {key: value for key, value in fields.items() if value is not None}
        url = f"{self._url}/{self._bot}/{method}"
        answer = await self._web.call("POST", url, body=body, seconds=seconds)
        found = answer.json()
        if answer.status == 200 and found.get("ok") is True and "result" in found:
            return found["result"]
        raise self._error(answer)

    async def download(self, path: str, most_bytes: int) -> bytes:
        url = f"{self._url}/file/{self._bot}/{quote(path)}"
        answer = await self._web.call("GET", url, seconds=60, most_bytes=most_bytes)
        if answer.status == 404:
            raise ChatError("rejected", "Telegram no longer has the file")
        if answer.status != 200:
            raise self._error(answer)
        return answer.body

    def _error(self, answer: Answer) -> ChatError:
        found = answer.json()
        words = str(found.get("description") or "an answer that is not the Bot API's")
        secret = self._token.rpartition(":")[2] or self._token
        words = words.replace(self._bot, "...").replace(secret, "...")[:200]
        said = f"Telegram answered {answer.status} ({words})"
        if answer.status != 429 and found.get("ok") is not False:
            return ChatError("unreachable", said)  # A proxy's page says nothing about the bot.
        match answer.status, found.get("parameters"):
            case _, {"migrate_to_chat_id": int(room)}:
                return MigratedError(str(room))
            case 429, {"retry_after": int(seconds)}:
                return ChatError("too_fast", said, seconds)
            case 429, _:
                return ChatError("too_fast", said, answer.retry_after_seconds)
            case 401 | 404, _:
                return ChatError("refused", f"{said}. Get the bot's token from @BotFather")
            case 409, _ if "webhook" in words.lower():
                return ChatError("refused", WEBHOOK_IS_SET)
            case 409, _:
                problem = "another program is polling with this bot's token, and takes its messages"
                return ChatError("unreachable", f"{problem}. Stop it, or use another bot")
            case status, _ if status == 403 or (status == 400 and _GONE.search(words)):
                return ChatError("gone", said)
            case 400 | 413, _:
                return ChatError("rejected", said)
        return ChatError("unreachable", said)
