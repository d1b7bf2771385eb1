"""The commands that list addresses, and move a history out or in."""

from collections.abc import Sequence
from typing import Annotated, Any

from tarry.api.bodies import Address
from tarry.api.exporting import read_page
from tarry.api.host import Host
from tarry.api.importing import history_from
from tarry.commands.command import Caller, Command, documented
from tarry.messages.errors import ConflictError, InvalidInputError
from tarry.messages.transfer import Export, Format, ListedAddress
from tarry.store import listing
from tarry.store.reads import LAST_SEQ
from tarry.store.seeding import Seed

MOST_LISTED = 1_000

_After = Annotated[str, documented("The last address of the page before.")]
_Count = Annotated[int, documented("How many addresses.", minimum=1, maximum=MOST_LISTED)]
_Seq = Annotated[int, documented("The seq of an entry, or 0.", minimum=0)]
_Messages = Annotated[list[Any], documented("Messages as in OpenAI's Chat Completions.")]


async def seed_from(host: Host, address: str, messages: Sequence[object], source: str) -> Seed:
    """Check and convert the messages, off the loop. Nothing is stored yet."""
    wiring = host.wiring
    now, new_id = wiring.platform.now(), wiring.intake.new_id

    def convert() -> Seed:
        return Seed.of(address, history_from(messages, source=source, now=now, new_id=new_id))

    return await wiring.platform.start_job(convert).wait_result() if messages else convert()


def transfer_commands(host: Host) -> list[Command]:
    reader = host.wiring.reader

    def check(address: str, after: int) -> None:
        host.wiring.intake.agent(address)
        if not 0 <= after < LAST_SEQ:
            raise InvalidInputError("after must be the seq of an entry, or 0")

    async def list_addresses(
        caller: Caller, prefix: str = "", after: _After = "", limit: _Count = 100
    ) -> list[ListedAddress]:
        """List the addresses by name, sleeping ones too. The last page is a short one."""
        if not 1 <= limit <= MOST_LISTED:
            raise InvalidInputError(f"limit must be from 1 to {MOST_LISTED}")
        if not f"{prefix}{after}".isprintable():
            raise InvalidInputError("prefix and after must be text without control characters")
        grant = caller.grant
        return await reader.read_long(
            lambda db, _: listing.addresses(db, grant, prefix, after, limit), grant.name
        )

    async def export(address: Address, format: Format = "json", after: _Seq = 0) -> Export:
        """Export a history as OpenAI-style messages or as Markdown, hidden entries included.

        Its own HTTP route sends the whole history. Called by name, it gives one page.
        """
        check(address, after)
        return await reader.read_long(read_page, address, format, after)

    async def hidden(address: Address, after: _Seq = 0) -> list[int]:
        """List the seqs that are hidden or undone, among the next 1,000 entries past `after`."""
        check(address, after)
        return await reader.read_long(listing.hidden_seqs, address, after)

    async def import_(caller: Caller, address: Address, messages: _Messages) -> int:
        """Give an empty address a history, from OpenAI-style messages. No turn or tool runs."""
        host.wiring.intake.agent(address)
        seed = await seed_from(host, address, messages, caller.grant.source)
        if not seed.rows:
            raise InvalidInputError("messages has nothing to import")
        if not await host.wiring.writer.commit_soon(seed):
            raise ConflictError(f"{address} has a history already. Import onto a new address.")
        return len(seed.rows)

    agent = "/agents/{address}"
    return [
        Command(
            "agent.list",
            list_addresses,
            "read",
            "GET /agents",
            key="addresses",
            checks_addresses=True,
        ),
        Command("agent.export", export, "read", f"GET {agent}/export"),
        Command("agent.hidden", hidden, "read", f"GET {agent}/hidden", key="seqs"),
        Command("agent.import", import_, "manage", f"POST {agent}/import", key="entries"),
    ]
