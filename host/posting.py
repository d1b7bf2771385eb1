"""Posting JSON to a URL, for alerts and replies. A webhook's URL is a secret: no error has it."""

import logging
from collections.abc import Mapping
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from time import time
from typing import TYPE_CHECKING

import orjson
import trio

from tarry.actors.ports import PostError
from tarry.messages.limits import POST_SECONDS

if TYPE_CHECKING:
    import httpx2

_LONGEST_RETRY_AFTER_SECONDS = 3_600.0
_posting = ContextVar("posting", default=False)


def parse_retry_after(value: str | None) -> float | None:
    """`Retry-After` is a number of seconds or a date."""
    if value is None:
        return None
    try:
        is_number = value.strip().replace(".", "", 1).isdigit()
        seconds = float(value) if is_number else parsedate_to_datetime(value).timestamp() - time()
    except ValueError:
        return None
    return min(max(seconds, 0.0), _LONGEST_RETRY_AFTER_SECONDS)


def _is_not_ours(record: logging.LogRecord) -> bool:
    """httpx2 logs each request's URL, into whatever log the program around the host keeps."""
    return not _posting.get()


def _new_client() -> "httpx2.AsyncClient":
    import httpx2

    logging.getLogger("httpx2").addFilter(_is_not_ours)
    return httpx2.AsyncClient(timeout=None, limits=httpx2.Limits(max_connections=None))


class HttpPoster:
    """The `Poster` of a real host. It owns one HTTP client, which is made at the first post."""

    def __init__(self) -> None:
        self._client: httpx2.AsyncClient | None = None
        self._starting = trio.Lock()

    async def post(self, url: str, body: object, headers: Mapping[str, str]) -> None:
        async with self._starting:  # The import and the certificates would stall the loop.
            client = self._client = self._client or await trio.to_thread.run_sync(_new_client)
        import httpx2

        headers = {"Content-Type": "application/json", **headers}
        posting = _posting.set(True)
        try:
            with trio.fail_after(POST_SECONDS):
                response = await client.post(url, content=orjson.dumps(body), headers=headers)
        except (httpx2.HTTPError, httpx2.InvalidURL, trio.TooSlowError) as error:
            raise PostError(f"no answer ({type(error).__name__})") from None
        finally:
            _posting.reset(posting)
        if not response.is_success:
            wait = parse_retry_after(response.headers.get("Retry-After"))
            raise PostError(f"HTTP {response.status_code}", response.status_code, wait)

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()
