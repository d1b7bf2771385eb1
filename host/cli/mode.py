"""Commands that change the host's mode."""

import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import ExitStack
from typing import Any

from tarry.cli import NOT_SAFE, Add
from tarry.client import Client
from tarry.messages import limits
from tarry.messages.errors import TarryError
from tarry.printing import count, progress, say, say_answer
from tarry.process.access import find_host

_RESTART_SECONDS = 120.0
_GLANCE_SECONDS = 0.05
_STOP_AND_START = "Stop the host, and start it with this installation's `tarry run`."


def add_commands(add: Add) -> None:
    command = add("quiesce", quiesce)
    command.add_argument("--reason", help="shown to whoever asks for the status")
    _add_drain_options(command)
    about = "even if an agent's context is too small for it to run"
    add("resume", resume).add_argument("--force", action="store_true", help=about)
    _add_drain_options(add("restart", restart))


def _add_drain_options(command: ArgumentParser) -> None:
    def seconds(text: str) -> float:
        if not 0 <= float(text) <= limits.QUIESCE_SECONDS:
            raise ArgumentTypeError(f"must be from 0 to {limits.QUIESCE_SECONDS}")
        return float(text)

    about = "how long to wait for live turns and jobs (default: 120)"
    command.add_argument("--timeout", type=seconds, default=120.0, metavar="SECONDS", help=about)
    about = "cancel the turns and jobs that outlast it"
    command.add_argument("--abandon", action="store_true", help=about)


def _drain(args: Namespace) -> dict[str, Any]:
    return {"timeoutMs": args.timeout * 1_000, "abandon": args.abandon}


def describe_mode(mode: dict[str, Any]) -> str:
    lines = ["Serving."]
    if mode["quiesced"]:
        reason = f" ({mode['reason']})" if mode.get("reason") else ""
        safe = "Safe to restart." if mode["safeToRestart"] else "NOT safe to restart."
        by = f" by {mode['quiescedBy']}" if mode.get("quiescedBy") else ""
        lines = [f"Quiesced since {mode.get('since')}{by}{reason}. {safe}"]
    turns, writes = count(mode["activeTurns"], "live turn"), count(mode["deferredWrites"], "write")
    lines.append(f"{turns}, {writes} queued.")
    if held := mode["heldWrites"]:
        advice = "Resume before any restart." if mode["quiesced"] else "Do not restart."
        lines.append(f"HELD: {count(held, 'write')} in memory only. {advice}")
    for job in mode.get("jobs", ()):
        lines.append(f"Job {job['id']} of {job['agent']} is running {job['tool']}.")
    if stuck := mode.get("unabandonable"):
        lines.append(f"Unabandonable: {', '.join(stuck)}.")
    return "\n".join(line.replace("\n", "\\n") for line in lines)


def describe_installation(status: dict[str, Any]) -> str:
    if "version" not in status:
        return "an older Tarry, which does not tell its version"
    if "location" not in status:  # A token that is limited to some addresses is not told.
        return f"Tarry {status['version']}"
    return f"Tarry {status['version']} from {status['location']}"


def quiesce(args: Namespace) -> int:
    """Stop turns from starting and writes from landing. Intake goes on."""
    body = {"reason": args.reason, **_drain(args)}
    with progress("Waiting for live turns"):
        mode = Client(args.config).call("host.quiesce", **body, seconds=args.timeout + 60)
    say_answer(mode, describe_mode(mode), as_json=args.json)
    return 0 if mode["safeToRestart"] else NOT_SAFE


def resume(args: Namespace) -> int:
    """Serve again: queued writes land, and their turns run."""
    mode = Client(args.config).call("host.resume", force=args.force)
    say_answer(mode, describe_mode(mode), as_json=args.json)
    return NOT_SAFE if mode["heldWrites"] else 0


def restart(args: Namespace) -> None:
    """Replace the process with this installation's code and today's config, refusing no request."""
    from tarry.api.installation import LOCATION, VERSION
    from tarry.process.upgrade import Installation

    client, asked = Client(args.config), time.monotonic()
    with progress("Checking the config, and waiting for live turns"), ExitStack() as stack:
        upgrade = _propose_upgrade(client, stack)
        body = _drain(args) | ({"upgrade": upgrade} if upgrade else {})
        plan = client.call("host.restart", **body, seconds=args.timeout + 2 * _RESTART_SECONDS)
    with progress("Replacing the process"):
        status = _wait_for_successor(client, asked, plan)
    is_here = Installation.current().has_location(status.get("location", "/"))
    if not is_here or status["version"] != VERSION:
        raise TarryError(
            f"The host has started again, but not on this Tarry ({VERSION} in {LOCATION}). "
            f"It runs {describe_installation(status)}. {_STOP_AND_START}"
        )
    if not args.json:
        say(f"Restarted. The host runs {describe_installation(status)}.")
    if upgrade:
        say("If a service starts the host, point it at this installation too.", to_stderr=True)
    say_answer(status["hostMode"], describe_mode(status["hostMode"]), as_json=args.json)


def _propose_upgrade(client: Client, stack: ExitStack) -> str | None:
    """Propose this installation to the host. Returns the key, or None if the host runs on it."""
    from tarry.process.upgrade import Installation, offer, python_of

    here, host = Installation.current(), find_host(client.data_dir)
    status = client.call("host.status", addresses=0)
    if "location" not in status:  # The first release can only start its own interpreter again.
        python = python_of(host["pid"])
        if python and not here.has_python(python):
            raise TarryError(
                f"Not restarted, and the old host goes on: it runs on {python}, and is too old to "
                f"move to another installation. {_STOP_AND_START} Or upgrade its own installation, "
                "and run that one's `tarry restart`."
            )
        return None
    if here.has_location(status["location"]) and here.has_python(host.get("python", here.python)):
        return None
    try:
        return stack.enter_context(offer(client.data_dir, here))
    except OSError as error:
        raise TarryError(
            f"Not restarted, and the old host goes on: it runs {describe_installation(status)}, "
            f"and moving it here takes a file in {client.data_dir} ({error.strerror}). Run this as "
            "the host's user."
        ) from None


def _wait_for_successor(client: Client, asked: float, plan: dict[str, Any]) -> dict[str, Any]:
    """Returns the new process's status."""
    deadline = time.monotonic() + _RESTART_SECONDS
    while time.monotonic() < deadline:
        status: dict[str, Any] = client.call("host.status", addresses=0)
        is_new = status["uptimeSeconds"] < time.monotonic() - asked
        if is_new and not (plan["resume"] and status["hostMode"]["quiesced"]):
            return status
        for alert in status["alerts"]:
            if alert["kind"] == "restart-failed" and alert["at"] >= plan["at"]:
                raise TarryError(alert["reason"])
        time.sleep(_GLANCE_SECONDS)
    raise TarryError("The restart has not finished. See `tarry status` and the host's log.")
