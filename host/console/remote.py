"""A host in another process. Each request finds it anew, so a restart may change its port."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import attrs
import httpx2

from tarry.client import ANSWER_SECONDS, RefusedError, request_for
from tarry.console.source import TURN_EVENTS, Source
from tarry.messages import json
from tarry.messages.codec import camel_case, converter, stored_entry
from tarry.messages.errors import TarryError
from tarry.messages.history import Entry
from tarry.messages.status import Event
from tarry.process.access import find_url, read_token

T = TypeVar("T")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPError as error:
        raise TarryError(f"The host gave no answer: {str(error) or type(error).__name__}") from None
    except TarryError:
        raise
    except (ValueError, LookupError, TypeError) as error:
        raise TarryError(
            f"The host's answer cannot be read ({error!r}). If it was upgraded, start the "
            "console again."
        ) from None


@attrs.frozen
class RemoteSource(Source):
    """The host that runs on a data folder, reached over HTTP."""

    data_dir: Path
    client: httpx2.AsyncClient

    async def call(self, name: str, result: type[T], /, **parameters: Any) -> T:
        params = {camel_case(key): value for key, value in parameters.items()}
        method, target, body = request_for(name, params)
        seconds = ANSWER_SECONDS + params.get("timeoutMs", 0) / 1000
        with _explained():
            response = await self.client.request(
                method, **self._to(target), content=body, timeout=seconds
            )
            answer = json.loads(response.content)
            if response.is_error:
                raise RefusedError(answer)
            if result is object:  # The caller has no use for the result.
                return cast(T, answer)
            if not attrs.has(result):  # A list or a flag comes under a key.
                (answer,) = answer.values()
            if result == list[Entry]:
                answer = map(stored_entry, answer)
            return converter.structure(answer, result)

    @asynccontextmanager
    async def turn_events(self, address: str) -> AsyncIterator[AsyncIterable[Event]]:
        query = {"names": ",".join(TURN_EVENTS), "address": address}
        with _explained():
            async with self.client.sse(**self._to("/events"), params=query, timeout=None) as events:
                yield (Event(each.event, each.json()) async for each in events)

    def _to(self, target: str) -> dict[str, Any]:
        url = find_url(self.data_dir) + target
        return {"url": url, "headers": {"x-admin-token": read_token(self.data_dir)}}
