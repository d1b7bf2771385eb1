"""`tarry check`: all that can be known of a config without running it."""

from contextlib import closing, suppress
from typing import Any

from tarry.actors.platform import Platform
from tarry.api.installation import LOCATION
from tarry.api.opening import choose_backend
from tarry.api.wiring import Wiring
from tarry.messages.config import Config
from tarry.messages.errors import ConfigError, StoreUnavailableError
from tarry.messages.status import ModeRecord
from tarry.posting import HttpPoster
from tarry.store import schema
from tarry.store.folder import Folder


def fixed_settings(config: Config) -> dict[str, Any]:
    """The settings that a restart cannot change, since the new process inherits what they name."""
    host = config.host
    return {
        "dataDir": str(config.data_dir.resolve()),
        "listen": host.listen,
        "hooksListen": host.hooks_listen,
        # A change of store would leave the old store's queues behind.
        "store": host.store and choose_backend(config).name,
    }


async def check(config: Config, for_restart: bool) -> dict[str, Any]:
    """Check a config, and return the report. Raises `ConfigError` if no host could start on it.

    In the report, `problems` lists the servers and agents that would not work. `notes` has what is
    worth knowing and is no fault, such as an event that the check has dropped.

    A check `for_restart` runs beside a host. It starts no servers, since a second copy of a server
    might take events that were meant for the first.
    """
    platform = Platform(choose_backend(config), Folder(config.data_dir), HttpPoster())
    wiring = Wiring(config, platform, ModeRecord(quiesced=False), plugins={})
    problems: list[str] = []
    notes: list[str] = []
    if for_restart:
        store = wiring.store
        with suppress(StoreUnavailableError), closing(store):  # A host can boot without its store.
            store.read(lambda db: schema.check_version(db, store.backend.name))
    else:
        for parts in wiring.plugins.values():
            for finding in await parts.check() if parts.check else ():
                (problems if finding.is_problem else notes).append(finding.text)
    try:
        wiring.validate()  # The servers have listed their tools by now.
    except ConfigError as error:
        if not notes:
            raise
        problems.append(str(error))  # Raising it would leave a dropped event unreported.
    problems += [f"agents.{name}: {verdict}." for name, verdict in wiring.verdicts().items()]
    if not for_restart:
        problems += platform.backend.problems()
    tables = ("agents", "servers", "webhooks", "schedules", "plugins")
    names = {table: list(getattr(config, table)) for table in tables}
    verdict = {"ok": not problems, "problems": problems, "notes": notes}
    return {**verdict, **names, **fixed_settings(config), "location": LOCATION}
