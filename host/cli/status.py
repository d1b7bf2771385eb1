"""`tarry status` and `tarry actions`."""

import re
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from tarry.cli import Add
from tarry.cli.mode import describe_installation, describe_mode
from tarry.client import Client
from tarry.printing import count, duration, say, say_json, say_table

_ALERTS_SHOWN = 5


def add_commands(add: Add) -> None:
    about = "how many addresses to list, the busiest first (default: 20)"
    add("status", status).add_argument("--addresses", type=int, default=20, metavar="N", help=about)
    command = add("actions", actions)
    about = "how many to list (default: 100)"
    command.add_argument("--limit", type=int, default=100, metavar="N", help=about)
    command.add_argument("--before", metavar="ID", help="list those older than this one")


def actions(args: Namespace) -> None:
    """List what operators have done, and who did it, newest first."""
    answer = Client(args.config).call("action.list", limit=args.limit, before=args.before)
    if args.json:
        say_json(answer)
    elif answer["actions"]:
        columns = ["at", "by", "command", "address", "target", "outcome", "id"]
        rows = ([each.get(key, "") for key in columns] for each in answer["actions"])
        say_table("Actions", columns, rows)
    else:
        say("No action has been recorded.")


def status(args: Namespace) -> None:
    """Show what the host is doing, and why anything waits."""
    found = Client(args.config).call("host.status", addresses=args.addresses)
    if args.json:
        say_json(found)
        return
    say(describe_mode(found["hostMode"]))
    counters = found["counters"]
    totals = f"{count(counters['writes'], 'write')} and {count(counters['turns'], 'turn')}"
    say(f"Up {duration(found['uptimeSeconds'])}: {totals}. Agents: {', '.join(found['agents'])}.")
    say(f"It runs {describe_installation(found)}.")
    for problem in found["problems"]:
        say(f"PROBLEM: {problem}.")
    say_table(
        f"Addresses ({len(found['addresses'])} of {found['activeAddresses']:,} active)",
        ["address", "state", "queued", "context", "why"],
        map(_address_row, found["addresses"]),
    )
    for title in ("lines", "models", "servers", "spend", "hosts"):
        _say_records(title.title(), found.get(title, ()))  # An older host lacks some.
    _say_records("Restarted actors", [actor for actor in found["actors"] if actor["restarts"]])
    alerts = found["alerts"][-_ALERTS_SHOWN:]
    _say_records("Latest alerts", [{**alert, "data": None} for alert in alerts])


def _address_row(address: dict[str, Any]) -> list[str]:
    state, queued = address["state"], f"{address['queued']:,}"
    if state != "idle":
        step = f" ({address['step']})" if address["step"] else ""
        state += f"{step} {duration(address['stepAgeSeconds'])}"
    if address["queued"]:
        queued += f", oldest {duration(address['oldestWaitSeconds'])}"
    if address["held"]:
        queued += f", {address['held']:,} HELD"
    context = f"{address['contextTokens']:,}/{address['contextBudgetTokens']:,}"
    return [address["address"], state, queued, context, address["why"]]


def _say_records(title: str, records: Sequence[dict[str, Any]]) -> None:
    columns = list({key: None for each in records for key in each if _cell(each[key])})
    headings = [re.sub("[A-Z]", lambda capital: f" {capital[0].lower()}", key) for key in columns]
    say_table(title, headings, ([_cell(each.get(key)) for key in columns] for each in records))


def _cell(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4f}".rstrip("0").rstrip(".")
        case list():
            return ", ".join(map(_cell, value))
        case dict():
            return ", ".join(f"{key}: {_cell(each)}" for key, each in value.items())
    return str(value)
