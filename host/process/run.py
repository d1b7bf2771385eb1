"""A host with its ports, from the first connection to the last."""

import gc
import logging
import os
import resource
import secrets
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import attrs
import orjson
import trio
from starlette.routing import BaseRoute, Route

from tarry.actors.runtime.nurseries import ungrouped
from tarry.api.host import Host
from tarry.api.opening import open_host
from tarry.config.load import naming
from tarry.http import hooks, work
from tarry.http.app import App
from tarry.http.port import Port
from tarry.http.routes import Routes
from tarry.http.server import HttpServer
from tarry.messages.config import Config
from tarry.messages.errors import TarryError
from tarry.process import access
from tarry.process.restart import Handover, Launch, Restarter
from tarry.process.sockets import notify_systemd, open_ports
from tarry.store.disk import Disk

logger = logging.getLogger("tarry.host")

_OPEN_FILES = 65_536
_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # More than the requests in flight hold, which end by then.
_SLOW_REQUEST_SECONDS = 5.0  # Waited for before a restart, while other requests are served.
_LAST_POST_SECONDS = 30.0  # More than the deadline of any post that is in flight.
_GRACE_SECONDS = 2.5  # Enough for a write to reach the recovery file when the store is stuck.

Show = Callable[[Host], Awaitable[object]]


def run(config: Config, config_file: Path, hide: Callable[[str], None], show: Show | None) -> None:
    """Serve until a signal comes, or `show` returns. `hide` keeps a secret out of the log."""
    _allow_many_connections()
    gc.freeze()  # What has been imported lives for ever, so collections need not walk it.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    handover = Handover.take()
    launch = Launch(str(config_file))
    process = Process(config, launch, open_ports(config, handover.ports), hide)
    with naming(config_file), ungrouped():
        successor = trio.run(process.run, handover.resume, show)
    if successor:
        launch.replace_process(successor)


def _allow_many_connections() -> None:
    """At the usual limit of 1,024 open files, senders could leave the store without one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _alert(host: Host, reason: str) -> None:
    host.wiring.alerts.alert("restart-failed", reason)


class Process:
    def __init__(
        self, config: Config, launch: Launch, ports: dict[str, Port], hide: Callable[[str], None]
    ) -> None:
        self._config = config
        self._launch = launch
        self._ports = ports
        self._hide = hide
        self._systemd = os.environ.pop("NOTIFY_SOCKET", None)
        self._closing = trio.Event()
        self._stopping = False
        self._successor: Handover | None = None

    async def run(self, resume: bool, show: Show | None) -> Handover | None:
        """Returns what the next process inherits, if this one is to be replaced."""
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hang_up) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch_signals, signals, nursery.cancel_scope)
                async with open_host(self._config) as host:
                    await self._serve(host, resume, show)
                nursery.cancel_scope.cancel()
        return None if self._stopping else self._successor

    async def _watch_signals(self, signals: AsyncIterator[int], whole: trio.CancelScope) -> None:
        async for number in signals:
            if self._stopping and number == signal.SIGINT:
                whole.cancel()
            elif not self._stopping:
                logger.info(
                    "Stopping. Turns get %g s to store a step", self._config.host.stop_seconds
                )
                self._stop()

    def _stop(self) -> None:
        self._stopping = True
        self._closing.set()
        notify_systemd(self._systemd, "STOPPING=1")

    def _hand_over(self, successor: Handover) -> None:
        self._successor = successor
        self._closing.set()

    async def _serve(self, host: Host, resume: bool, show: Show | None) -> None:
        token = self._publish()
        try:
            async with trio.open_nursery() as nursery:
                if resume:
                    nursery.start_soon(self._resume, host)
                if show:
                    nursery.start_soon(self._show, show, host)
                await self._serve_ports(host, token)
                while self._successor and not self._stopping and host.host_mode().held_writes:
                    _alert(host, "The restart was called off: writes are in memory only.")
                    host.wiring.services.start_service("servers")
                    host.wiring.services.start_service("outbox")
                    if self._successor.resume:
                        nursery.start_soon(self._resume, host)
                    self._successor, self._closing = None, trio.Event()
                    await self._serve_ports(host, token)
                nursery.cancel_scope.cancel()
        finally:
            if self._stopping or not self._successor:
                with suppress(OSError):
                    (self._config.data_dir / access.HOST_FILE).unlink()
                for port in self._ports.values():
                    port.close()
        if self._successor:
            self._successor = attrs.evolve(self._successor, ports=self._ports)

    async def _serve_ports(self, host: Host, token: str) -> None:
        """Serve until closing. The ports are left with the connections that are still open."""
        tables = self._route_tables(host)
        servers = [HttpServer(App(tables[key], token), port) for key, port in self._ports.items()]
        async with trio.open_nursery() as nursery:
            for server in servers:
                nursery.start_soon(server.run)
            await self._closing.wait()
            if not self._stopping:  # What is slow is done while intake is still open.
                await host.wiring.services.stop_service("outbox", _LAST_POST_SECONDS)
                await host.wiring.services.stop_service("servers")
                for server in servers:
                    await server.outlast_requests(_SLOW_REQUEST_SECONDS)
            for server in servers:
                server.stop(_GRACE_SECONDS)

    def _route_tables(self, host: Host) -> dict[str, list[BaseRoute]]:
        restart = Restarter(host, self._launch, self._hand_over).route
        admin = [*Routes(host, self._closing).table(), Route("/restart", restart, methods=["POST"])]
        admin += work.routes(host)
        if "hooks_listen" in self._ports:
            return {"listen": admin, "hooks_listen": hooks.routes(host)}
        return {"listen": admin + hooks.routes(host)}

    def _publish(self) -> str:
        """Say where the host is. Returns the token."""
        folder, url = self._config.data_dir, self._ports["listen"].url
        if not (token := access.read_token(folder)):
            token = secrets.token_urlsafe(32)
            Disk().replace(folder / access.TOKEN_FILE, f"{token}\n".encode())
        self._hide(token)
        found: dict[str, object] = {"url": url, "pid": os.getpid(), "python": sys.executable}
        if hooks_port := self._ports.get("hooks_listen"):
            found["hooksUrl"] = hooks_port.url
        try:
            Disk().replace(folder / access.HOST_FILE, orjson.dumps(found) + b"\n")
        except OSError as error:  # On a full disk a host is needed all the more.
            logger.warning("Commands may not find this host: %s", error)
        notify_systemd(self._systemd, f"READY=1\nSTATUS=Listening on {url}")
        logger.info("Listening on %s, with data in %s", url, folder)
        return token

    async def _resume(self, host: Host) -> None:
        try:
            await host.resume()
        except (TarryError, OSError) as error:
            _alert(host, f"The host is still quiesced after its restart. {error}")

    async def _show(self, show: Show, host: Host) -> None:
        await show(host)
        self._stop()
