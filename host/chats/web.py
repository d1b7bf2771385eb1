"""Calling a platform over HTTP. A URL may hold the token, so no error or log line has one."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import attrs
import trio

from tarry.chats.adapter import ChatError
from tarry.messages import json, limits
from tarry.messages.errors import InvalidInputError
from tarry.messages.network_errors import name_failure
from tarry.messages.secret_urls import urls_unlogged
from tarry.messages.text import parse_json
from tarry.plugin import new_http_client, parse_retry_after

if TYPE_CHECKING:
    import httpx2

ANSWER_BYTES = 64 * limits.MIB


@attrs.frozen
class Answer:
    """A platform's answer, whatever its status."""

    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def retry_after_seconds(self) -> float | None:
        return parse_retry_after(self.headers.get("retry-after"))

    def json(self) -> dict[str, Any]:
        """The body's object. It is empty if the body is anything else, such as a proxy's page."""
        try:
            value = parse_json(self.body)
        except InvalidInputError:
            return {}
        return value if isinstance(value, dict) else {}


class Web:
    """Owns one chat's HTTP client, which is made at the first call. It follows no redirect."""

    def __init__(self) -> None:
        self._client: httpx2.AsyncClient | None = None
        self._making_client = trio.Lock()

    async def call(
        self,
        method: str,
        url: str,
        *,
        query: Mapping[str, Any] | None = None,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        seconds: float = limits.POST_SECONDS,
        most_bytes: int = ANSWER_BYTES,
    ) -> Answer:
        """Make one request, with `body` as JSON. Raises `ChatError` if no whole answer comes."""
        async with self._making_client:
            client = self._client = self._client or await new_http_client()
        import httpx2

        content = None if body is None else json.dumps(body)
        kind = {} if body is None else {"Content-Type": "application/json; charset=utf-8"}
        try:
            request = client.build_request(
                method, url, params=query, content=content, headers={**kind, **(headers or {})}
            )
            with urls_unlogged(), trio.fail_after(seconds):
                async with aclosing(await client.send(request, stream=True)) as response:
                    data = await _read(response, most_bytes)
        except (httpx2.HTTPError, httpx2.InvalidURL, trio.TooSlowError) as error:
            raise ChatError("unreachable", f"no answer ({name_failure(error)})") from None
        return Answer(response.status_code, response.headers, data)

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()


async def _read(response: "httpx2.Response", most_bytes: int) -> bytes:
    data = bytearray()
    async with aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            data += chunk
            if len(data) > most_bytes:
                raise ChatError("rejected", f"it is larger than {most_bytes:,} bytes")
    return bytes(data)
