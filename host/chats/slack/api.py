"""Calling Slack's Web API, which reports most failures as `{"ok": false}` with HTTP 200."""

import re
from collections.abc import Mapping
from typing import Any

import attrs
import trio

from tarry.chats.adapter import ChatError, Failure, File
from tarry.chats.web import Answer, Web
from tarry.messages.config.chat import ChatConfig

Json = dict[str, Any]

_PAGE_SIZE = 200
_RATE_LIMITS_IN_A_ROW = 3
_SLACK_FILE = re.compile(r"https://(?:[a-z0-9-]+\.)*slack(?:-gov)?\.com/")
_CODES: dict[Failure, str] = {
    "refused": """not_authed invalid_auth account_inactive token_revoked token_expired missing_scope
        no_permission not_allowed_token_type access_denied accesslimited ekm_access_denied
        org_login_required team_access_not_granted""",
    "too_fast": "ratelimited rate_limited message_limit_exceeded",
    "gone": """channel_not_found not_in_channel is_archived thread_not_found user_not_found
        restricted_action restricted_action_read_only_channel restricted_action_thread_locked
        restricted_action_thread_only_channel restricted_action_non_threadable_channel
        messages_tab_disabled""",
    "unreachable": """internal_error fatal_error service_unavailable request_timeout
        team_added_to_org""",
}
_FAILURES = {code: kind for kind, codes in _CODES.items() for code in codes.split()}


class SlackError(ChatError):
    """Slack has answered with an error, and `slack_code` is its name for it."""

    def __init__(self, method: str, answer: Answer) -> None:
        fields = answer.json()
        self.slack_code = _word(fields.get("error")) or f"HTTP {answer.status}"
        kind: Failure = "unreachable"
        if answer.status == 429:
            kind = "too_fast"
        elif answer.status == 401:
            kind = "refused"
        elif answer.status < 500 and "error" in fields:
            kind = _FAILURES.get(self.slack_code, "rejected")
        needed = _word(fields.get("needed"))
        hint = f": it needs the scope {needed}" if needed else ""
        message = f"Slack answered {method} with {self.slack_code}{hint}"
        super().__init__(kind, message, answer.retry_after_seconds)


def _word(value: object) -> str:
    """Only the name of an error or a scope is quoted, so that no message can hold a token."""
    return value if isinstance(value, str) and re.fullmatch(r"[\w:.,]{1,200}", value) else ""


def objects(value: object) -> list[Json]:
    """The objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


@attrs.frozen
class Identity:
    """Who the token belongs to."""

    user_id: str
    bot_id: str | None
    name: str
    scopes: frozenset[str] | None  # It is None if the server does not list them.

    def wrote(self, message: Json) -> bool:
        is_our_bot = self.bot_id is not None and message.get("bot_id") == self.bot_id
        return is_our_bot or message.get("user") == self.user_id


class Api:
    """Makes one bot's calls, and remembers who the bot is."""

    def __init__(self, config: ChatConfig, web: Web) -> None:
        self._config = config
        self._web = web
        self._root = config.api_url.removesuffix("/api")
        self._identity: Identity | None = None

    async def call(self, method: str, **arguments: object) -> Json:
        """Call a method that changes something. Arguments that are None are left out."""
        body = {name: value for name, value in arguments.items() if value is not None}
        return _checked(method, await self._post(method, body, self._config.token))

    async def read(self, method: str, arguments: Mapping[str, str]) -> Json:
        """Call a method that reads. Several of those ignore a body of JSON, so this uses GET."""
        url, token = f"{self._root}/api/{method}", self._config.token
        answer = await self._web.call("GET", url, query=arguments, headers=_bearer(token))
        if answer.status in (404, 405):  # Some servers that copy Slack's API take only POST.
            answer = await self._post(method, arguments, token)
        return _checked(method, answer)

    async def read_pages(self, method: str, arguments: Mapping[str, str], most: int) -> list[Json]:
        """Read a listing, up to `most` pages. Starting over would never get past a rate limit, so
        this waits one out, unless the wait does not help.
        """
        pages: list[Json] = []
        arguments, limited = {**arguments, "limit": str(_PAGE_SIZE)}, 0
        while len(pages) < most:
            try:
                pages.append(await self.read(method, arguments))
            except SlackError as error:
                limited += 1
                if error.kind != "too_fast" or limited == _RATE_LIMITS_IN_A_ROW:
                    raise
                await trio.sleep(error.retry_after_seconds or 1)
                continue
            if not (cursor := next_cursor(pages[-1])):
                break
            arguments, limited = {**arguments, "cursor": cursor}, 0
        return pages

    async def identity(self) -> Identity:
        return self._identity or await self.try_token()

    async def try_token(self) -> Identity:
        answer = await self._post("auth.test", {}, self._config.token)
        fields, scopes = _checked("auth.test", answer), answer.headers.get("x-oauth-scopes")
        self._identity = Identity(
            user_id=text_field(fields, "user_id"),
            bot_id=fields.get("bot_id"),
            name=str(fields.get("user") or fields["user_id"]),
            scopes=None if scopes is None else frozenset(re.findall(r"[^,\s]+", scopes)),
        )
        return self._identity

    async def socket_url(self) -> str:
        """Get an address for one connection in Socket Mode. It is a secret."""
        assert self._config.app_token
        method = "apps.connections.open"
        fields = _checked(method, await self._post(method, {}, self._config.app_token))
        return text_field(fields, "url")

    async def download(self, file: File, most_bytes: int) -> bytes:
        url = file.reference
        origin = "/".join(self._root.split("/")[:3])
        # A file that is shared from another service has that service's URL.
        if not (_SLACK_FILE.match(url) or url.startswith(f"{origin}/")):
            raise ChatError("rejected", "it is not stored by Slack")
        headers = _bearer(self._config.token)
        answer = await self._web.call("GET", url, headers=headers, most_bytes=most_bytes)
        if answer.status == 429 or answer.status >= 500:
            raise SlackError("a download", answer)
        # Slack answers a token that may not read the file with its page for signing in.
        is_page = answer.headers.get("content-type", "").startswith("text/html")
        if answer.status != 200 or (is_page and file.media_type != "text/html"):
            raise ChatError("rejected", "it was deleted, or the token lacks the scope files:read")
        return answer.body

    async def _post(self, method: str, body: Mapping[str, object], token: str) -> Answer:
        url = f"{self._root}/api/{method}"
        return await self._web.call("POST", url, body=body, headers=_bearer(token))


def next_cursor(page: Json) -> str:
    metadata = page.get("response_metadata")
    return str(metadata.get("next_cursor") or "") if isinstance(metadata, dict) else ""


def text_field(fields: Json, name: str) -> str:
    value = fields.get(name)
    if not (value and isinstance(value, str)):
        raise ChatError("unreachable", f"Slack's answer has no {name}")
    return value


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _checked(method: str, answer: Answer) -> Json:
    fields = answer.json()
    if answer.status != 200 or fields.get("ok") is not True:
        raise SlackError(method, answer)
    return fields
