"""A host in another process. Each request finds it anew, so a restart may change its port."""

from collections.abc import AsyncIterable, AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import attrs
import httpx2
import orjson

from tarry.client import RefusedError, path_of
from tarry.console.source import SENDER, TURN_EVENTS
from tarry.messages.codec import converter
from tarry.messages.errors import TarryError
from tarry.messages.history import Entry
from tarry.messages.status import Event, HostMode, Status
from tarry.messages.text import clean_json
from tarry.messages.work import Approval
from tarry.process.access import find_url, read_token

T = TypeVar("T")

_ANSWER_SECONDS = 60.0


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


def _entry(fields: dict[str, Any]) -> Entry:
    at = datetime.fromisoformat(fields["at"]).timestamp()
    return converter.structure({**fields, "at": at, "message": fields}, Entry)


@attrs.frozen
class RemoteSource:
    data_dir: Path
    client: httpx2.AsyncClient

    async def status(self, most_addresses: int) -> Status:
        with _explained():
            return converter.structure(await self._get("/status", addresses=most_addresses), Status)

    async def history(self, address: str, after: int, limit: int) -> Sequence[Entry]:
        with _explained():
            path = path_of("agents", address, "history")
            page = await self._get(path, after=after, limit=limit, newest=True)
            return [_entry(fields) for fields in page["entries"]]

    @asynccontextmanager
    async def turn_events(self, address: str) -> AsyncIterator[AsyncIterable[Event]]:
        query = {"names": ",".join(TURN_EVENTS), "address": address}
        with _explained():
            async with self.client.sse(**self._to("/events"), params=query, timeout=None) as events:
                yield (Event(each.event, each.json()) async for each in events)

    async def approvals(self) -> Sequence[Approval]:
        with _explained():
            return converter.structure((await self._get("/approvals"))["approvals"], list[Approval])

    async def decide(self, id: str, decision: str) -> None:
        await self._post(path_of("approvals", id), dict, decision=decision)

    async def send(self, address: str, text: str, id: str) -> None:
        path = path_of("agents", address, "messages")
        await self._post(path, dict, text=text, id=id, sender=SENDER, wake=True)

    async def cancel(self, address: str) -> bool:
        return bool((await self._post(path_of("agents", address, "cancel"), dict))["cancelled"])

    async def quiesce(self, reason: str | None, timeout: float, abandon: bool) -> HostMode:
        fields = {"reason": reason, "timeoutMs": timeout * 1000, "abandon": abandon}
        return await self._post("/quiesce", HostMode, _ANSWER_SECONDS + timeout, **fields)

    async def resume(self, force: bool) -> HostMode:
        return await self._post("/resume", HostMode, force=force)

    def _to(self, path: str) -> dict[str, Any]:
        url = find_url(self.data_dir) + path
        return {"url": url, "headers": {"x-admin-token": read_token(self.data_dir)}}

    async def _get(self, path: str, **query: Any) -> Any:
        return _body(await self.client.get(**self._to(path), params=query, timeout=_ANSWER_SECONDS))

    async def _post(
        self, path: str, answer: type[T], seconds: float = _ANSWER_SECONDS, /, **fields: Any
    ) -> T:
        with _explained():
            body = orjson.dumps(clean_json(fields))
            response = await self.client.post(**self._to(path), content=body, timeout=seconds)
            return converter.structure(_body(response), answer)


def _body(response: httpx2.Response) -> Any:
    body = orjson.loads(response.content)
    if response.is_error:
        raise RefusedError(body)
    return body
