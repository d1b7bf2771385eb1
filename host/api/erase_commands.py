"""The command that erases an address."""

from tarry.api.bodies import Address
from tarry.api.host import Host
from tarry.commands.command import Caller, Command
from tarry.messages.access import Grant
from tarry.messages.erasure import Erased
from tarry.messages.errors import ConflictError, ForbiddenError, NotFoundError, UnknownAgentError
from tarry.store import erased
from tarry.store.address import find_address
from tarry.store.database import Database
from tarry.store.family import Family, family_of

_FORKS_NAMED = 20


def _is_known(db: Database, address: str) -> bool:
    return bool(find_address(db, address) or erased.erased_among(db, [address]))


def _check_forks(family: Family, grant: Grant, *, erases_forks: bool) -> None:
    address, forks = family.addresses[0], family.forks
    covered = list(grant.only_covered(forks))
    if forks and not erases_forks:
        names = covered[:_FORKS_NAMED]
        names += [f"{len(forks) - len(names)} not named here"] * (len(names) < len(forks))
        raise ConflictError(
            f"{address} has forks, which share its history: {', '.join(names)}. Nothing was "
            "erased. Erase those first, or set forks to erase them with it."
        )
    if len(covered) < len(forks):
        raise ForbiddenError(f"{address} has forks that {grant.name} does not reach.")


def erase_commands(host: Host) -> list[Command]:
    wiring = host.wiring

    async def check_exists(address: str) -> None:
        """An address can be erased though its agent has left the config."""
        unknown: NotFoundError = NotFoundError(f"Nothing is stored for {address}.")
        try:
            wiring.intake.agent(address)
        except UnknownAgentError as error:
            unknown = error
        if wiring.disk.held.count(address) or wiring.disk.recovery_log.counts[address]:
            return
        if not (address.isprintable() and await wiring.reader.read(_is_known, address)):
            raise unknown

    async def erase(address: Address, caller: Caller, forks: bool = False) -> Erased:
        """Erase the address for good, with its delegated tasks. `forks` erases its forks too."""
        await check_exists(address)
        eraser = wiring.erasing.eraser
        while True:
            family = await wiring.reader.read(family_of, address)
            _check_forks(family, caller.grant, erases_forks=forks)
            if await eraser.begin(family):
                break
        await eraser.wait_finished(family.addresses)
        return Erased(tuple(caller.grant.only_covered(family.addresses)))

    return [Command("agent.erase", erase, "manage", "DELETE /agents/{address}")]
