"""`tarry check`: all that can be known of a config without running it."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import trio

from tarry.actors.platform import Platform
from tarry.actors.runtime.nurseries import ungrouped
from tarry.api.installation import LOCATION
from tarry.api.opening import choose_backend
from tarry.api.wiring import Wiring
from tarry.approvals.reach import Exposure
from tarry.http.tokens import check_owner_token
from tarry.messages.config import Config
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.status import ModeRecord
from tarry.plugin import Finding
from tarry.posting import HttpPoster
from tarry.process.access import read_token
from tarry.process.trial_call import try_models
from tarry.store import schema
from tarry.store.folder import Folder
from tarry.tools.workers.process import open_worker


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


async def check(config: Config, for_restart: bool, *, calls_models: bool = False) -> dict[str, Any]:
    """Check a config, and return the report. Raises `ConfigError` if no host could start on it.

    In the report, `problems` lists the servers and agents that would not work. `notes` has what is
    worth knowing and is no fault, such as an event that the check has dropped. `reach` says
    which source can reach which tool without a person.

    A check `for_restart` runs beside a host. It starts no servers, since a second copy of a server
    might take events that were meant for the first.
    """
    folder = Folder(config.data_dir)
    platform = Platform(choose_backend(config), folder, HttpPoster(), open_worker=open_worker)
    wiring = Wiring(config, platform, ModeRecord(quiesced=False), plugins={})
    for pool in wiring.workers.pools.values():
        pool.finds_doubts = not for_restart
    with ungrouped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wiring.workers.run)
            await wiring.load_tools()
            wiring.workers.stop.asked.set()
    problems: list[str] = []
    notes: list[str] = []
    reach: list[str] = []
    if for_restart:
        check_owner_token(config, read_token(config.data_dir))
        store = wiring.store
        with suppress(StoreUnavailableError), closing(store):  # A host can boot without its store.
            store.read(lambda db: schema.check_version(db, store.backend.name))
    else:
        findings: list[Finding] = []
        for parts in wiring.plugins.values():
            findings += await parts.check() if parts.check else ()
        for agent in wiring.agents.values() if calls_models else ():
            findings += await try_models(agent)
        for finding in (*findings, *_check_tools(wiring)):
            others = reach if isinstance(finding, Exposure) else notes
            (problems if finding.is_problem else others).append(finding.text)
    problems += [f"agents.{name}: {verdict}." for name, verdict in wiring.verdicts().items()]
    if not for_restart:
        problems += platform.backend.problems()
    tables = ("agents", "servers", "webhooks", "schedules", "chats", "tokens", "plugins")
    names = {table: list(getattr(config, table)) for table in tables}
    verdict = {"ok": not problems, "problems": problems, "notes": notes, "reach": reach}
    return {**verdict, **names, **fixed_settings(config), "location": LOCATION}


def _check_tools(wiring: Wiring) -> Iterator[Finding]:
    for pool in wiring.workers.pools.values():
        yield from map(Finding, pool.doubts)
    for name, agent in wiring.agents.items():
        if all(server.has_listed for server in agent.toolbox.servers):
            for text, is_glob in agent.toolbox.find_unmatched():
                yield Finding(f"agents.{name}.{text}", is_problem=not is_glob)
