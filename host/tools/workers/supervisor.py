"""All the workers of a host, and the tools that each agent gets from them."""

from collections.abc import Sequence
from functools import partial

import trio

from tarry.actors.alerts import Alerts
from tarry.actors.mailbox import Signal
from tarry.actors.platform import Platform
from tarry.actors.ports import Tool
from tarry.actors.service import StopRequest
from tarry.messages.config import Config
from tarry.messages.errors import ConfigError
from tarry.messages.secrets import Secrets
from tarry.tools.workers.pool import WorkerPool

# A host that is closed at once waits this long for its imports, so that their failure is heard of.
_LAST_LOAD_SECONDS = 5.0
_STOP_SECONDS = 2.0


class WorkerTools:
    """One agent's tools in workers, as a `ToolServer`. It has none until all are loaded."""

    name = "workers"
    is_connected = True

    def __init__(self, wanted: Sequence[tuple[WorkerPool, str]]) -> None:
        self.tools: Sequence[Tool] = ()
        self.has_listed = False
        self.is_starting = True
        self.changed = Signal()
        self._wanted = wanted  # Each is a pool, and the reference of a tool in it.

    async def wait_started(self) -> None:
        while self.is_starting:
            await self.changed.wait()

    def list_if_loaded(self) -> None:
        if self.is_starting and all(pool.tools for pool, _ in self._wanted):
            self.tools = [pool.tools[reference] for pool, reference in self._wanted]
            self.has_listed, self.is_starting = True, False
            self.changed.notify()


class WorkerSupervisor:
    """Owns a pool of workers for each module that has tools. It starts none before `run`."""

    def __init__(
        self, config: Config, platform: Platform, secrets: Secrets, alerts: Alerts
    ) -> None:
        self.pools: dict[str, WorkerPool] = {}
        self.stop = StopRequest(_STOP_SECONDS)
        self._config = config
        self._open_worker = platform.open_worker
        self._secrets = secrets
        self._alerts = alerts
        self._servers: list[WorkerTools] = []
        self._changed = Signal()

    def tools_for(self, references: Sequence[str]) -> WorkerTools:
        """Have these tools loaded, for one agent."""
        wanted = [(self._pool(reference.partition(":")[0]), reference) for reference in references]
        for pool, reference in wanted:
            if reference not in pool.references:
                pool.references.append(reference)
        self._servers.append(WorkerTools(wanted))
        return self._servers[-1]

    async def run(self) -> None:
        closing = trio.Event()
        async with trio.open_nursery() as nursery:
            for pool in self.pools.values():
                nursery.start_soon(pool.run, closing)
            await self.stop.asked.wait()
            with trio.move_on_after(_LAST_LOAD_SECONDS):
                while self._is_loading():
                    await self._changed.wait()
            closing.set()

    async def wait_loaded(self) -> None:
        """Wait until each module has been imported. Raises `ConfigError` for one that cannot be."""
        while self._is_loading():
            await self._changed.wait()
        if problem := self._first_problem():
            raise ConfigError(self._secrets.mask(problem))

    def _first_problem(self) -> str | None:
        return next((it.problem for it in self.pools.values() if it.problem and not it.tools), None)

    def _is_loading(self) -> bool:
        return not self._first_problem() and not all(pool.tools for pool in self.pools.values())

    def _pool(self, module: str) -> WorkerPool:
        assert self._open_worker
        if module not in self.pools:
            self.pools[module] = WorkerPool(
                module,
                self._config.host.tool_workers.get(module, 1),
                self._config.folder.absolute(),
                partial(self._open_worker, module, self._secrets.mask),
                self._alerts,
                self._note_load,
            )
        return self.pools[module]

    def _note_load(self) -> None:
        for server in self._servers:
            server.list_if_loaded()
        self._changed.notify()
