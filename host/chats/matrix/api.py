"""Calling a homeserver, and naming its failures."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from tarry.chats.adapter import ChatError, Failure
from tarry.chats.web import Answer, Web
from tarry.messages import json, limits
from tarry.messages.config.chat import ChatConfig
from tarry.messages.text import printable

Object = dict[str, Any]

_ACCOUNT_ERRORS = ("M_CONSENT_NOT_GIVEN", "M_USER_DEACTIVATED", "M_USER_SUSPENDED")
_DOWNLOAD_SECONDS = 60.0


def object_at(value: object, *keys: str) -> Object:
    """The object under a path of keys. It is empty if anything else is there."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def text_at(value: object, *keys: str) -> str | None:
    """The text under a path of keys. It is None if the text is empty or anything else is there."""
    found = object_at(value, *keys[:-1]).get(keys[-1])
    return found if found and isinstance(found, str) else None


def list_at(value: object, *keys: str) -> list[Any]:
    """The list under a path of keys. It is empty if anything else is there."""
    found = object_at(value, *keys[:-1]).get(keys[-1])
    return found if isinstance(found, list) else []


def is_lasting(error: ChatError) -> bool:
    """Whether the failure belongs to one room or event, so that waiting will not mend it."""
    return error.kind in ("gone", "rejected")


class Api:
    """One account's requests to its homeserver. A path is given as a list of its segments."""

    def __init__(self, config: ChatConfig, web: Web) -> None:
        self._url = f"{config.api_url}/_matrix/client"
        self._token = config.token
        self._headers = {"Authorization": f"Bearer {config.token}"}
        self._web = web
        self._user_id: str | None = None

    async def user_id(self) -> str:
        """The account's id. The server is asked only once."""
        self._user_id = self._user_id or await self.ask_user_id()
        return self._user_id

    async def ask_user_id(self) -> str:
        return required(await self.call("GET", ["account", "whoami"]), "user_id")

    async def call(
        self,
        method: str,
        path: list[str],
        *,
        query: Mapping[str, Any] | None = None,
        body: object = None,
        seconds: float = limits.POST_SECONDS,
    ) -> Any:
        """The answer's JSON. It is not cleaned, so that one bad event cannot spoil the others."""
        answer = await self._web.call(
            method,
            f"{self._url}/v3/{_join(path)}",
            query=query,
            body=body,
            headers=self._headers,
            seconds=seconds,
        )
        self._raise_for(answer)
        try:
            return json.loads(answer.body)
        except json.JSONDecodeError:
            pass  # The strict parser refuses lone surrogates, which old rooms may hold.
        try:
            return json.lenient_loads(answer.body)
        except (ValueError, RecursionError):
            raise ChatError("unreachable", "the server's answer is not JSON") from None

    async def find(self, path: list[str]) -> Any:
        """Get something that may not exist, or that the account may not see. Then it is None."""
        try:
            return await self.call("GET", path)
        except ChatError as error:
            if is_lasting(error):
                return None
            raise

    async def download(self, server: str, media_id: str, most_bytes: int) -> bytes:
        url = f"{self._url}/v1/media/download/{_join([server, media_id])}"
        answer = await self._web.call(
            "GET", url, headers=self._headers, seconds=_DOWNLOAD_SECONDS, most_bytes=most_bytes
        )
        location = answer.headers.get("location", "")
        if answer.status in (307, 308) and location.startswith("https://"):
            # The server keeps its files elsewhere, and that place must not see the token.
            answer = await self._web.call(
                "GET", location, seconds=_DOWNLOAD_SECONDS, most_bytes=most_bytes
            )
        self._raise_for(answer)
        return answer.body

    def _raise_for(self, answer: Answer) -> None:
        if answer.status == 200:
            return
        body = answer.json()
        code = text_at(body, "errcode")
        said = f"{code}: {body.get('error', '')}" if code else "which is not an answer of Matrix"
        said = printable(said.replace(self._token, "***"))[:300]
        milliseconds = body.get("retry_after_ms")
        wait = milliseconds / 1000 if isinstance(milliseconds, int) else answer.retry_after_seconds
        raise ChatError(_trouble(answer.status, code), f"HTTP {answer.status}, {said}", wait)


def required(answer: object, key: str) -> str:
    """A field that every homeserver gives."""
    if found := text_at(answer, key):
        return found
    raise ChatError("unreachable", f"the server's answer has no {key}")


def _join(path: list[str]) -> str:
    return "/".join(quote(segment, safe="", errors="replace") for segment in path)


def _trouble(status: int, code: str | None) -> Failure:
    if status == 429:
        return "too_fast"
    if status == 401 or code in _ACCOUNT_ERRORS:
        return "refused"
    if status == 413:
        return "rejected"
    if code in (None, "M_UNRECOGNIZED", "M_RESOURCE_LIMIT_EXCEEDED"):
        return "unreachable"  # A proxy has answered, or the server's operator has to act.
    if status in (403, 404):
        return "gone"
    return "rejected" if status == 400 else "unreachable"
