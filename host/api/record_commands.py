"""The commands that say what happened, and what it cost."""

from datetime import date
from typing import Annotated, Any

from tarry.api.host import Host
from tarry.api.traces import Fields, read_trace
from tarry.commands.command import Caller, Command, documented
from tarry.messages.codec import to_plain
from tarry.messages.errors import InvalidInputError, NotFoundError, TarryError
from tarry.messages.text import clean
from tarry.store import spend_lists
from tarry.store.spend_lists import Grouping, Spend

MOST_SPEND_ROWS = 10_000

_Id = Annotated[str, documented("A write's id, or the id that a sender gave its delivery.")]
_Day = Annotated[date | None, documented("A UTC day, which is included.")]


def record_commands(host: Host) -> list[Command]:
    reader = host.wiring.reader

    async def trace(caller: Caller, id: _Id, address: str | None = None) -> dict[str, Any]:
        """Follow a write or a delivery to its model calls, tools, approvals, cost and reply."""
        grant, webhooks = caller.grant, list(host.config.webhooks)
        id, address = clean(id), address and clean(address)
        if address is not None:
            grant.require("read", address)
        found: Fields | TarryError = NotFoundError(f"There is no write with the id {id!r}.")
        if "\0" not in f"{id}{address}":  # Nothing is stored under such a name.
            found = await reader.read_long(
                lambda db, _: read_trace(db, id, webhooks, address, grant), address or grant.name
            )
        if isinstance(found, NotFoundError) and address is not None:
            held: Fields = to_plain(await host.receipt(address, id))  # It may not be stored yet.
            return held
        if isinstance(found, TarryError):
            raise found
        for turn in (found, *found.get("laterTurns", ())):
            if "ending" not in turn and turn["state"] in ("queued", "landed", "read"):
                turn["why"] = _why_waiting(host, turn["agent"])
        return found

    async def spend(
        caller: Caller,
        by: Grouping = "agent",
        since: _Day = None,
        until: _Day = None,
        limit: int = 100,
    ) -> list[Spend]:
        """List what was spent each day: in all, by agent or by address. The newest day is first."""
        if not 1 <= limit <= MOST_SPEND_ROWS:
            raise InvalidInputError(f"limit must be from 1 to {MOST_SPEND_ROWS}")
        grant, first, last = caller.grant, since or date.min, until or date.max
        return await reader.read_long(
            lambda db, _: spend_lists.listed(db, grant, by, str(first), str(last), limit),
            grant.name,
        )

    return [
        Command("message.trace", trace, "read", "GET /trace", checks_addresses=True),
        Command("spend.list", spend, "read", "GET /spend", key="spend", checks_addresses=True),
    ]


def _why_waiting(host: Host, address: str) -> str | None:
    """What holds the address's work, if anything does."""
    status = host.address_status(address)
    return status.why or None
