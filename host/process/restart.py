"""Replacing the process with the code now installed, while its sockets stay open.

The old process checks the config in a child, quiesces, stops reading between two requests, and
closes the host. It then becomes the new one by `exec`, so the pid stays, and names in the
environment the sockets that it leaves open. Senders see only a slow answer.

The check and the new process use the installation that `tarry restart` ran from. See `upgrade`.
"""

import logging
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import attrs
import trio

from tarry.api.host import Host
from tarry.commands.command import Caller, Command, WithStatus
from tarry.commands.mode import DRAIN_MS, DrainMs
from tarry.http.port import Port
from tarry.messages import json
from tarry.messages.codec import iso_time
from tarry.messages.errors import ConflictError, ModeChangeError, TarryError
from tarry.process.check import fixed_settings
from tarry.process.sockets import adopt
from tarry.process.upgrade import Installation, take_offer

logger = logging.getLogger("tarry.restart")

_HANDOVER_VARIABLE = "TARRY_HANDOVER"
_RESUME_SECONDS = 5.0
_CHECK_SECONDS = 120.0


@attrs.frozen
class RestartPlan:
    """When a restart began, and whether the next process is to resume."""

    resume: bool
    at: str


class RestartBlockedError(ModeChangeError):
    """The host refused to restart, and the old process goes on."""

    code = "restart_blocked"


@attrs.frozen
class Handover:
    """What one process leaves to the next. Other versions of Tarry read it too, as JSON."""

    ports: dict[str, Port] = attrs.Factory(dict)
    resume: bool = False
    # The new process runs this installation, or the same one as before if this is None.
    installation: Installation | None = None

    @classmethod
    def take(cls) -> "Handover":
        """Read the handover from the environment. It is empty unless this process was restarted."""
        inherited = json.lenient_loads(os.environ.pop(_HANDOVER_VARIABLE, "{}"))
        if inherited.get("pid") != os.getpid():
            return cls()
        ports = {
            key: Port(adopt(listener), [adopt(each) for each in connections])
            for key, (listener, *connections) in inherited["ports"].items()
        }
        return cls(ports, inherited["resume"])


@attrs.frozen
class Launch:
    """How this process was started, noted before any tool could change it."""

    config_file: str
    folder: str = attrs.Factory(os.getcwd)
    environment: dict[str, str] = attrs.Factory(lambda: dict(os.environ))

    def command(self, installation: Installation | None, *arguments: str) -> list[str]:
        """The command that runs Tarry from `installation`, or else as this process was run."""
        # With -P, Python does not import a folder named tarry that is beside the config.
        if installation:
            return [installation.python, "-P", "-m", "tarry", *arguments]
        program = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
        return [sys.executable, *program, *arguments]

    def replace_process(self, handover: Handover) -> NoReturn:
        ports = {
            key: [each.fileno() for each in (port.listener, *port.connections)]
            for key, port in handover.ports.items()
        }
        for descriptors in ports.values():
            for descriptor in descriptors:
                os.set_inheritable(descriptor, True)
        # Without spaces, the most connections that a host has fit in one variable.
        inherited = json.to_text({"pid": os.getpid(), "ports": ports, "resume": handover.resume})
        sys.stdout.flush()
        sys.stderr.flush()
        os.chdir(self.folder)
        command = self.command(handover.installation, *sys.argv[1:])
        os.execve(command[0], command, {**self.environment, _HANDOVER_VARIABLE: inherited})


def _there_are(number: int, noun: str) -> str:
    return f"1 {noun} is" if number == 1 else f"{number} {noun}s are"


@attrs.define(eq=False)
class Restarter:
    """The handler of `host.restart`, which lets one restart run at a time.

    It checks the config, quiesces the host, and then calls `hand_over` to have the process
    replaced.
    """

    _host: Host
    _launch: Launch
    _hand_over: Callable[[Handover], None]
    _is_restarting: bool = False

    def command(self) -> Command:
        return Command("host.restart", self._restart, "operate", "POST /restart", statuses=(202,))

    async def _restart(
        self,
        caller: Caller,
        timeout_ms: DrainMs = DRAIN_MS,
        abandon: bool = False,
        upgrade: str | None = None,
    ) -> WithStatus[RestartPlan]:
        """Replace the process, refusing no request. The answer comes as the restart begins.

        `upgrade` is the key under which `tarry restart` has named another installation.
        """
        if self._is_restarting:
            raise ConflictError("A restart is under way already.")
        self._is_restarting = True
        try:
            self._check_nothing_is_held()
            data_dir = self._host.config.data_dir
            installation = None if upgrade is None else take_offer(data_dir, upgrade)
            await self._check_config(installation)
            resume = await self._quiesce(timeout_ms, abandon, caller.grant.name)
        except BaseException:
            self._is_restarting = False
            raise
        logger.info("Restarting%s", f" into {installation.location}" if installation else "")
        self._hand_over(Handover(resume=resume, installation=installation))
        return WithStatus(RestartPlan(resume, iso_time(time.time())), 202)

    async def _check_config(self, installation: Installation | None) -> None:
        launch, config = self._launch, self._host.config
        arguments = "check", "--for-restart", "--json", "-c", launch.config_file
        command = launch.command(installation, *arguments)
        try:
            with trio.move_on_after(_CHECK_SECONDS) as timer:
                checker = await trio.run_process(
                    command,
                    capture_stdout=True,
                    capture_stderr=True,
                    check=False,
                    cwd=launch.folder,
                    env=launch.environment,
                )
        except OSError as error:
            raise self._blocked(f"the host cannot run {command[0]}: {error.strerror}.") from None
        if timer.cancelled_caught:
            raise self._blocked(f"the config's check did not end within {_CHECK_SECONDS:g} s.")
        if checker.returncode:
            problem = checker.stderr.decode(errors="replace").strip().removeprefix("tarry: ")
            raise self._blocked(f"the check failed. {problem[-2_000:]}")
        report = json.lenient_loads(checker.stdout.splitlines()[-1])
        if installation and not installation.has_location(report.get("location", "/")):
            raise self._blocked(
                f"in the host's environment, {installation.python} does not import Tarry from "
                f"{installation.location}. PYTHONPATH may differ. Stop the host and start it."
            )
        for key, current in fixed_settings(config).items():
            if report[key] != current:
                raise self._blocked(f"{key} has changed, and that takes a stop and a start.")
        if report["problems"] and not self._host.host_mode().quiesced:
            raise self._blocked(f"the new host could not resume. {' '.join(report['problems'])}")

    async def _quiesce(self, timeout_ms: float, abandon: bool, by: str) -> bool:
        """Quiesce until a restart is safe, and return whether the host was serving.

        If a restart does not become safe, this puts the host back in its earlier mode, and raises.
        """
        control = self._host.wiring.mode  # The restart is the action, and these are its steps.
        was_serving = not control.current().quiesced
        try:
            mode = await control.quiesce("restart", timeout_ms / 1000, abandon=False, by=by)
            if abandon and mode.quiesced and (mode.active_turns or mode.jobs):
                mode = await control.quiesce("restart", timeout_seconds=0, abandon=True, by=by)
        except trio.Cancelled:  # The caller has left, so nobody would ever resume the host.
            if was_serving:
                with trio.move_on_after(_RESUME_SECONDS, shield=True), suppress(TarryError):
                    await control.resume(force=True)
            raise
        if mode.safe_to_restart:
            return was_serving
        if was_serving:
            await control.resume(force=True)
        self._check_nothing_is_held()
        if mode.unabandonable:
            stuck = ", ".join(mode.unabandonable)
            raise self._blocked(f"no abandon ends the turn of {stuck}. Stop the host and start it.")
        if turns := mode.active_turns:
            raise self._blocked(
                f"{_there_are(turns, 'turn')} still running. Wait longer, or abandon them.",
                "tarry restart --timeout 600",
                "tarry restart --abandon",
            )
        if mode.jobs:
            raise self._blocked(
                f"{_there_are(len(mode.jobs), 'job')} still running. Wait longer, or abandon them.",
                "tarry jobs",
                "tarry restart --abandon",
            )
        raise self._blocked("it did not come to rest. See `tarry status`, and try again.")

    def _check_nothing_is_held(self) -> None:
        if held := (mode := self._host.host_mode()).held_writes:
            raise self._blocked(
                f"{_there_are(held, 'write')} in memory only, and would be lost. Held writes "
                "reach disk once it is mended, or once their queue has landed.",
                *["tarry resume"] * mode.quiesced,
                "tarry status",
            )

    def _blocked(self, why: str, *commands: str) -> RestartBlockedError:
        message = f"Not restarted, and the old host goes on: {why}"
        return RestartBlockedError(message, self._host.host_mode(), commands)
