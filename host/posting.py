"""Posting JSON to a URL, for alerts and replies. A webhook's URL is a secret: no error has it."""

import re
from collections.abc import Mapping
from contextlib import aclosing, suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import TYPE_CHECKING
from urllib.parse import unquote

import trio

from tarry.actors.outbox.formats import discord_headers, is_discord
from tarry.actors.ports import PostError
from tarry.messages import json
from tarry.messages.limits import POST_SECONDS
from tarry.messages.network_errors import name_failure
from tarry.messages.secret_urls import urls_unlogged

if TYPE_CHECKING:
    import httpx2

_LONGEST_RETRY_AFTER_SECONDS = 3_600.0
_ANSWER_BYTES = 4_096
_ANSWER_SECONDS = 1.0  # After the status has come, the body gets this long.
_QUOTED_CHARS = 300
_WORD = re.compile(r"[^\W_]+")
_TOKEN_CHARS = 8  # A word of this length may be a token, or enough of one to matter.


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


async def new_http_client() -> "httpx2.AsyncClient":
    """The client is made on a thread, as the import and the certificates are slow."""

    def make() -> "httpx2.AsyncClient":
        import httpx2

        return httpx2.AsyncClient(timeout=None, limits=httpx2.Limits(max_connections=None))

    return await trio.to_thread.run_sync(make)


async def _read_start(response: "httpx2.Response") -> str:
    """Read the start of an answer's body. The status stands even if the body is broken or slow."""
    import httpx2

    data, is_whole = b"", False
    with trio.move_on_after(_ANSWER_SECONDS), suppress(httpx2.HTTPError):
        async with aclosing(response.aiter_raw()) as chunks:
            async for chunk in chunks:
                data += chunk[: _ANSWER_BYTES - len(data)]
                if len(data) == _ANSWER_BYTES:
                    break
            else:
                is_whole = True
    if response.headers.get("Content-Encoding", "identity").lower() != "identity":
        return ""
    text = data.decode(errors="replace")
    # A word that was cut may be the start of a secret, and too short to be recognized as that.
    return text if is_whole else re.sub(r"(?<!\w)\w+\Z", "", text)


def _secret_words(request: "httpx2.Request") -> set[str]:
    """The words of a request that may be secret. A server may echo them, quoted in any way."""
    url = request.url
    values = [pair.split("=", 1)[-1] for pair in url.query.decode().split("&")]
    path = url.raw_path.decode().partition("?")[0]
    credentials = request.headers.get("Authorization", "").partition(" ")[2]
    text = " ".join([path, *values, url.userinfo.decode(), credentials])
    # Some services put the token in the host's name.
    labels = [word for word in _WORD.findall(url.host) if len(word) >= _TOKEN_CHARS]
    return {word.lower() for word in [*_WORD.findall(f"{text} {unquote(text)}"), *labels]}


def _quote(body: str, secrets: set[str]) -> str:
    """Make one short line of an error's body, without the words that are or hold a secret."""

    def hide(found: re.Match[str]) -> str:
        word = found[0].lower()
        # Percent-encoding joins a word to the code before it, as in `%2Fsecret`.
        is_secret = word in secrets or any(
            (len(secret) >= 4 and secret in word) or (len(word) >= _TOKEN_CHARS and word in secret)
            for secret in secrets
        )
        return "***" if is_secret else found[0]

    printable = "".join(char if char.isprintable() else " " for char in _WORD.sub(hide, body))
    line = " ".join(printable.split())
    return line if len(line) <= _QUOTED_CHARS else f"{line[:_QUOTED_CHARS]}…"


class HttpPoster:
    """The `Poster` of a real host. It owns one HTTP client, which is made at the first post."""

    def __init__(self) -> None:
        self._client: httpx2.AsyncClient | None = None
        self._making_client = trio.Lock()

    async def post(self, url: str, body: object, headers: Mapping[str, str]) -> None:
        async with self._making_client:
            client = self._client = self._client or await new_http_client()
        import httpx2

        # The answer is asked for uncompressed, so that a limit on its bytes is a limit on memory.
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", **headers}
        try:
            request = client.build_request("POST", url, content=json.dumps(body), headers=headers)
            if is_discord(url):  # Alerts go there too, and they have no format that says so.
                request.headers.update(discord_headers())
            with urls_unlogged(), trio.fail_after(POST_SECONDS):
                response = await client.send(request, stream=True)
        except (httpx2.HTTPError, httpx2.InvalidURL, trio.TooSlowError) as error:
            raise PostError(f"no answer ({name_failure(error)})") from None
        async with aclosing(response):
            # A success is read too, since only then can its connection be used again.
            answer = await _read_start(response)
        if not response.is_success:
            status, quote = response.status_code, _quote(answer, _secret_words(response.request))
            wait = parse_retry_after(response.headers.get("Retry-After"))
            raise PostError(f"HTTP {status} ({quote})" if quote else f"HTTP {status}", status, wait)

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()
