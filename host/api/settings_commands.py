"""The commands that give an address its own context and model."""

from tarry.api.bodies import Address
from tarry.api.host import Host
from tarry.commands.command import Command
from tarry.messages.errors import ConfigError, ConflictError, InvalidInputError
from tarry.messages.text import clean
from tarry.messages.turns import Settings
from tarry.store.address import find_address
from tarry.store.settings import ChangeSettings, changed

# The settings are in the address's row, which each of its commits writes.
CONTEXT_CHARS = 50_000
_MODEL_CHARS = 200


def _checked(context: str | None, model: str | None) -> Settings:
    if context is None and model is None:
        raise InvalidInputError('Give context, model or both. To clear one, give it as "".')
    if context and len(context) > CONTEXT_CHARS:
        raise InvalidInputError(f"context may have at most {CONTEXT_CHARS} characters.")
    if model and (len(model) > _MODEL_CHARS or not model.isprintable()):
        raise InvalidInputError(f"model may have at most {_MODEL_CHARS} printable characters.")
    return Settings(context=context and clean(context), model=model)


def settings_commands(host: Host) -> list[Command]:
    wiring = host.wiring

    async def get(address: Address) -> Settings:
        """Show the address's own context and model, if it has them."""
        wiring.intake.agent(address)
        found = await wiring.reader.read(find_address, address)
        return (found.pending.settings if found else None) or Settings()

    async def check_runs(address: str, change: Settings) -> None:
        wanted = changed(await get(address), change)
        try:
            agent = await wiring.variants.define(address, Settings(wanted.context, change.model))
        except ConfigError as error:
            raise InvalidInputError(f"The model cannot be used: {error}") from None
        if change.context and (verdict := agent.budget.verdict()):
            raise InvalidInputError(f"The context is too long for {address}, as {verdict}.")

    async def change(
        address: Address, context: str | None = None, model: str | None = None
    ) -> Settings:
        """Give the address a `context`, which follows the system prompt, or its own `model`.

        One that is left out stays as it is, and an empty string clears it.
        """
        given = _checked(context, model)
        await check_runs(address, Settings(given.context, given.model or None))
        settings = await wiring.writer.commit_soon(ChangeSettings(address, given))
        if settings is None:
            raise ConflictError(f"{address} is in a turn. Wait for its end, or cancel it.")
        return settings

    path = "/agents/{address}/settings"
    return [
        Command("agent.settings", change, "manage", f"POST {path}"),
        Command("agent.get_settings", get, "read", f"GET {path}"),
    ]
