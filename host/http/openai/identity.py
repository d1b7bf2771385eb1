"""The write id and the address of a request. A retry gets those of its first attempt.

A write's id holds a digest of its token and its body, and then its date. So the store's index of
ids finds the latest request like a retry, and a first attempt has nothing more to read or store.
"""

import re
from collections import OrderedDict
from hashlib import sha256
from urllib.parse import quote

from tarry.api.wiring import Wiring
from tarry.messages import limits
from tarry.messages.access import OWNER, Grant
from tarry.messages.errors import StoreUnavailableError
from tarry.store import requests, tasks
from tarry.supervisor.expiry import IDLE_SECONDS

_FRESH = "~"  # The key of a fresh address starts with this, and that of a user never does.
_MOST_REMEMBERED = 10_000
_DATED_ID = re.compile(r":openai-[0-9a-f]{32}(\d{17})")


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:32]


def fresh_address(agent: str, write_id: str) -> str:
    """If the id has a date, that comes first, so new addresses share the pages of each index."""
    dated = _DATED_ID.search(write_id)
    milliseconds = f"{int(dated[1]) // 1_000:011x}" if dated else ""
    return f"{agent}:{_FRESH}{milliseconds}{digest(write_id.encode())[len(milliseconds) :]}"


def user_address(agent: str, user: str) -> str:
    """Ordinary text stays as it is. No two users get the same address.

    People often choose their own `user`, so none gets an address that the host makes up: a fresh
    one, a task's, or that of a chat's room, which has a slash.
    """
    room = limits.ADDRESS_CHARS - len(agent) - 1
    key = user[: room + 1]
    key = "".join(it if it.isprintable() and it not in "%/" else quote(it, safe="") for it in key)
    if key.startswith(_FRESH) or tasks.may_be_child(f"{agent}:{key}"):
        key = f"%{ord(key[0]):02X}{key[1:]}"
    if len(key) > room:
        end = f"%%{digest(user.encode())}"  # Escaping never gives two percent signs in a row.
        key = key[: max(0, room - len(end))] + end
    return f"{agent}:{key}"


class WriteIds:
    """Owns the ids of the newest requests, whose writes may not have reached the store yet."""

    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._latest: OrderedDict[str, str] = OrderedDict()  # The key is the id's prefix.

    async def choose(self, grant: Grant, headers: dict[bytes, bytes], body: bytes) -> str:
        # No other token may send an id that starts like this (`api/write_ids.py`).
        own = "token:" if grant.source == OWNER.source else grant.source
        if key := headers.get(b"idempotency-key"):
            return f"{own}:openai-key-{digest(key)}"
        prefix, now = f"{own}:openai-{digest(body)}", self._wiring.platform.now()
        count = headers.get(b"x-stainless-retry-count", b"")
        is_retry = count.isdigit() and count.strip(b"0") != b""
        id = await self._find(prefix, _date(now - IDLE_SECONDS)) if is_retry else None
        id = id or f"{prefix}{_date(now)}{self._wiring.intake.new_id()}"
        self._latest[prefix] = id
        self._latest.move_to_end(prefix)
        if len(self._latest) > _MOST_REMEMBERED:
            self._latest.popitem(last=False)
        return id

    async def _find(self, prefix: str, since: str) -> str | None:
        try:
            stored = await self._wiring.reader.read(requests.latest_id, prefix, since)
        except StoreUnavailableError:
            if self._latest.get(prefix, "") < prefix + since:
                raise
            stored = None
        latest = max(stored or "", self._latest.get(prefix, ""))
        return latest if latest >= prefix + since else None


def _date(seconds: float) -> str:
    return f"{max(0, int(seconds * 1e6)):017d}"
