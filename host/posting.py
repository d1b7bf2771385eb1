"""Posting JSON to a URL, for alerts and replies. A webhook's URL is a secret: no error has it."""

from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from time import time
from typing import TYPE_CHECKING

import trio

from tarry.actors.ports import PostError
from tarry.messages import json
from tarry.messages.limits import POST_SECONDS
from tarry.messages.secret_urls import urls_unlogged

if TYPE_CHECKING:
    import httpx2

_LONGEST_RETRY_AFTER_SECONDS = 3_600.0


def parse_retry_after(value: str | None) -> float | None:
    """Read `Retry-After`, which is a number of seconds or a date. A bad value counts as none."""
    if value is None:
        return None
    try:
        is_number = value.strip().replace(".", "", 1).isdigit()
        seconds = float(value) if is_number else parsedate_to_datetime(value).timestamp() - time()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER_SECONDS)


def _new_client() -> "httpx2.AsyncClient":
    import httpx2

    return httpx2.AsyncClient(timeout=None, limits=httpx2.Limits(max_connections=None))


class HttpPoster:
    """The `Poster` of a real host. It owns one HTTP client, which is made at the first post."""

    def __init__(self) -> None:
        self._client: httpx2.AsyncClient | None = None
        self._making_client = trio.Lock()

    async def post(self, url: str, body: object, headers: Mapping[str, str]) -> None:
        # The client is made on a thread, as the import and the certificates are slow.
        async with self._making_client:
            client = self._client = self._client or await trio.to_thread.run_sync(_new_client)
        import httpx2

        headers = {"Content-Type": "application/json", **headers}
        try:
            with urls_unlogged(), trio.fail_after(POST_SECONDS):
                response = await client.post(url, content=json.dumps(body), headers=headers)
        except (httpx2.HTTPError, httpx2.InvalidURL, trio.TooSlowError) as error:
            raise PostError(f"no answer ({type(error).__name__})") from None
        if not response.is_success:
            wait = parse_retry_after(response.headers.get("Retry-After"))
            raise PostError(f"HTTP {response.status_code}", response.status_code, wait)

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()
