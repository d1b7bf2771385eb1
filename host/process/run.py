"""Running a host as a process: its ports, its signals, and its stop or restart."""

import gc
import logging
import os
import resource
import secrets
import signal
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs
import trio

from tarry.actors.runtime.nurseries import ungrouped
from tarry.api.host import Host
from tarry.api.opening import open_host, open_platform
from tarry.config.load import naming
from tarry.http import hooks
from tarry.http.app import App, Route
from tarry.http.capacity import Capacity, connections_allowed
from tarry.http.connection import Handler
from tarry.http.port import Port
from tarry.http.routes import Routes
from tarry.http.server import HttpServer
from tarry.http.tokens import Tokens, check_owner_token
from tarry.http.tracing import answer_in_trace
from tarry.messages import json
from tarry.messages.config import Config
from tarry.messages.errors import TarryError
from tarry.process import access
from tarry.process.restart import Handover, Launch, Restarter
from tarry.process.sockets import notify_systemd, open_ports
from tarry.store.disk import Disk

logger = logging.getLogger("tarry.host")

_OPEN_FILES = 65_536
# Before a restart, slow requests get this long to end, while others are still served.
_SLOW_REQUEST_SECONDS = 5.0
_LAST_POST_SECONDS = 30.0  # This is longer than the deadline of any post that is in flight.
_GRACE_SECONDS = 2.5  # In this time a write can reach the recovery file if the store is stuck.

Show = Callable[[Host], Awaitable[object]]


def run(config: Config, config_file: Path, hide: Callable[[str], None], show: Show | None) -> None:
    """Serve until a signal comes, or `show` returns. `hide` keeps a secret out of the log."""
    with naming(config_file):
        check_owner_token(config, access.read_token(config.data_dir))
    _allow_many_connections()
    gc.freeze()  # Imported objects live for ever, so the garbage collector need not walk them.
    handover = Handover.take()
    launch = Launch(str(config_file))
    process = HostProcess(config, launch, open_ports(config, handover.ports), hide)
    with naming(config_file), ungrouped():
        successor = trio.run(process.run, handover.resume, show)
    if successor:
        launch.replace_process(successor)


def _allow_many_connections() -> None:
    """Raise the limit on open files. At the usual 1,024, senders could leave none for the store."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _handler(host: Host, app: App) -> Handler:
    tracer = host.wiring.tracer
    return partial(answer_in_trace, tracer, app.answer) if tracer else app.answer


def _alert_restart_failed(host: Host, reason: str) -> None:
    host.wiring.alerts.alert("restart-failed", reason)


class HostProcess:
    """The owner of the listening ports and the signal handlers, which runs one host between them.

    It stops serving for one of two reasons. A signal stops the process. A restart leaves a
    `Handover`, and keeps the ports open for the next process.
    """

    def __init__(
        self, config: Config, launch: Launch, ports: dict[str, Port], hide: Callable[[str], None]
    ) -> None:
        self._config = config
        self._launch = launch
        self._ports = ports
        self._hide = hide
        self._systemd = os.environ.pop("NOTIFY_SOCKET", None)
        self._capacity = Capacity(connections_allowed())
        self._closing = trio.Event()
        self._stopping = False
        self._successor: Handover | None = None

    async def run(self, resume: bool, show: Show | None) -> Handover | None:
        """Run the host. Returns what the next process inherits, if this one is to be replaced."""
        hang_up = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, *hang_up) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._watch_signals, signals, nursery.cancel_scope)
                with open_platform(self._config, own_modules=()) as platform:
                    async with open_host(self._config, platform=platform) as host:
                        await self._serve(host, resume, show)
                nursery.cancel_scope.cancel()
        return None if self._stopping else self._successor

    async def _watch_signals(
        self, signals: AsyncIterator[int], everything: trio.CancelScope
    ) -> None:
        """Stop in order at the first signal, and at once if SIGINT follows it."""
        async for number in signals:
            if self._stopping and number == signal.SIGINT:
                everything.cancel()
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
        token = self._announce()
        host.wiring.secrets.add(token)
        try:
            async with trio.open_nursery() as nursery:
                if resume:
                    nursery.start_soon(self._resume, host)
                if show:
                    nursery.start_soon(self._show, show, host)
                await self._serve_ports(host, token)
                # A write that was held at the last moment would be lost in the restart.
                while self._successor and not self._stopping and host.host_mode().held_writes:
                    _alert_restart_failed(
                        host, "The restart was called off: writes are in memory only."
                    )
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
        """Serve until a stop or a restart begins.

        The ports keep the connections that are still open.
        """
        tables, tokens = self._route_tables(host), Tokens(self._config, token)
        servers = [
            HttpServer(_handler(host, App(tables[key], tokens)), port, self._capacity)
            for key, port in self._ports.items()
        ]
        async with trio.open_nursery() as nursery:
            for server in servers:
                nursery.start_soon(server.run)
            await self._closing.wait()
            # A restart does its slow work first, while the ports still take writes.
            if not self._stopping:
                await host.wiring.services.stop_service("outbox", _LAST_POST_SECONDS)
                await host.wiring.services.stop_service("servers")
                for server in servers:
                    await server.outlast_requests(_SLOW_REQUEST_SECONDS)
            for server in servers:
                server.stop(_GRACE_SECONDS)

    def _route_tables(self, host: Host) -> dict[str, list[Route]]:
        restart = Restarter(host, self._launch, self._hand_over).command()
        admin = Routes(host, self._closing, self._capacity, [restart]).table()
        if "hooks_listen" in self._ports:
            return {"listen": admin, "hooks_listen": hooks.routes(host)}
        return {"listen": admin + hooks.routes(host)}

    def _announce(self) -> str:
        """Tell commands and systemd where the host listens. Returns the admin token."""
        folder, url = self._config.data_dir, self._ports["listen"].url
        if not (token := access.read_token(folder)):
            token = secrets.token_urlsafe(32)
            Disk().replace(folder / access.TOKEN_FILE, f"{token}\n".encode())
        self._hide(token)
        details: dict[str, object] = {"url": url, "pid": os.getpid(), "python": sys.executable}
        if hooks_port := self._ports.get("hooks_listen"):
            details["hooksUrl"] = hooks_port.url
        try:
            Disk().replace(folder / access.HOST_FILE, json.dumps(details) + b"\n")
        except OSError as error:  # The host must start even on a full disk.
            logger.warning("Commands may not find this host: %s", error)
        notify_systemd(self._systemd, f"READY=1\nSTATUS=Listening on {url}")
        logger.info("Listening on %s, with data in %s", url, folder)
        return token

    async def _resume(self, host: Host) -> None:
        try:
            await host.wiring.mode.resume(force=False)  # The restart was the action.
        except (TarryError, OSError) as error:
            _alert_restart_failed(host, f"The host is still quiesced after its restart. {error}")

    async def _show(self, show: Show, host: Host) -> None:
        await show(host)
        self._stop()
