"""The host beyond its addresses: approvals, alerts, spend, servers, other hosts and actors."""

from collections.abc import Mapping
from typing import Any

import attrs
from rich.text import Text

from tarry.console.state import State
from tarry.console.view import parts
from tarry.console.view.parts import amount, plain, spread
from tarry.messages import json
from tarry.messages.status import ActorStatus, Status
from tarry.printing import count

_APPROVALS = 100
_GAUGE = 6
_ACTOR_COLUMNS = 19


@attrs.frozen
class Section:
    """The title and the lines of one box."""

    title: str
    lines: list[Text]
    style: str = "dim"


def approval_line(state: State) -> Text:
    assert state.approval
    arguments = json.lenient_dumps(state.approval.arguments, ensure_ascii=False)
    return Text.assemble(
        plain(state.approval.agent),
        (" asks for " if state.approval.state == "pending" else " is approved to run ", "dim"),
        (f"{plain(state.approval.tool)} ", "bold cyan"),
        (plain(arguments), "cyan"),
    )


def _approvals(state: State) -> list[Text]:
    """List the approvals from the marked one on, in the order that tab takes them."""
    marked = state.approvals.index(state.approval) if state.approval else 0
    waiting = [*state.approvals[marked:], *state.approvals[:marked]]
    return [
        Text.assemble(
            ("  " if index else "❯ ", "bold yellow"),
            (plain(approval.tool), "cyan"),
            f" {plain(approval.agent)}",
            ("" if approval.state == "pending" else " (approved)", "dim"),
        )
        for index, approval in enumerate(waiting[:_APPROVALS])
    ]


def _alerts(status: Status, now: float, width: int) -> list[Text]:
    lines = []
    for alert in reversed(status.alerts):
        what = Text.assemble((plain(alert.kind), "red"), f" {plain(alert.agent or '')}")
        lines.append(spread(what, Text(f"{parts.age_of(alert.at, now)} ago", "dim"), width))
        lines += [Text(line, "dim") for line in parts.wrap(alert.reason, width)]
    return lines


def _cost(*rows: Mapping[str, Any]) -> str:
    """Tokens and dollars. An unknown price is not zero."""
    tokens, usd = sum(row["tokens"] for row in rows), sum(row["usd"] or 0 for row in rows)
    dollars = f"${usd:,.2f}"
    if any(row["unpricedTokens"] for row in rows):
        dollars = f"{dollars}+?" if usd else "$?"
    return f"{amount(tokens)} tok {dollars}"


def _spend(row: Mapping[str, Any], width: int) -> Text:
    used = (row["tokens"], row["dailyTokens"]), (row["usd"], row["dailyUsd"])
    shares = [spent / most if most else 1.0 for spent, most in used if None not in (spent, most)]
    figures = Text(_cost(row))
    if shares:
        figures = Text.assemble(parts.gauge(max(shares), _GAUGE), " ", figures)
    return spread(Text(plain(row["agent"])), figures, width)


def _is_up(server: Mapping[str, Any]) -> bool:
    return bool(server["state"] == "ready")


def _server(server: Mapping[str, Any], width: int) -> list[Text]:
    mark, colour = (
        ("●", "green") if _is_up(server) else ("◌", "red" if "error" in server else "yellow")
    )
    name = Text.assemble((mark, colour), f" {plain(server['name'])}")
    name.append(f" {count(server['tools'], 'tool')} ↻{server['restarts']}", "dim")
    lines = [spread(name, Text(plain(server["state"]), colour), width)]
    if problem := server.get("error"):
        lines += [Text(line, "dim") for line in parts.wrap(plain(problem), width)]
    return lines


def _host(host: Mapping[str, Any], width: int) -> Text:
    mode, colour = ("quiesced", "yellow") if host["quiesced"] else ("serving", "green")
    if not host["alive"]:
        mode, colour = "gone", "red"
    name = Text.assemble(
        ("● ", colour),
        plain(host["name"]),
        (f" pid {host['pid']}{', this one' if host['self'] else ''}", "dim"),
    )
    return spread(name, Text(mode, colour), width)


def _actor(actor: ActorStatus, width: int) -> Text:
    figures = Text.assemble(
        (str(actor.mailbox_depth), "yellow" if actor.mailbox_depth else "dim"),
        (f" ↻{actor.restarts}", "bold red" if actor.restarts else "dim"),
    )
    return spread(Text(plain(actor.name)), figures, width)


def _actors(status: Status, width: int) -> list[Text]:
    """List the actors in columns, with those that have crashed first."""
    across = max(1, width // _ACTOR_COLUMNS)
    each = (width - 2 * (across - 1)) // across
    actors = sorted(status.actors, key=lambda actor: not actor.restarts)
    cells = [_actor(actor, each) for actor in actors]
    return [Text("  ").join(cells[at : at + across]) for at in range(0, len(cells), across)]


def sections(state: State, width: int) -> list[Section]:
    """The sections that have something to show."""
    status = state.status
    if status is None:
        return []
    every = [
        Section("Approvals", _approvals(state), "yellow"),
        Section("Alerts", _alerts(status, state.now, width) or [Text("None", "dim")]),
        Section("Servers", [line for each in status.servers for line in _server(each, width)]),
        Section("Hosts", [_host(host, width) for host in status.hosts]),
        Section("Spend today", [_spend(row, width) for row in status.spend]),
        Section("Actors · mailbox, ↻ restarts", _actors(status, width)),
    ]
    return [section for section in every if section.lines]


def summary(status: Status) -> Text:
    """The sections in one line, for a small screen."""
    restarts = sum(actor.restarts for actor in status.actors)
    deepest = max((actor.mailbox_depth for actor in status.actors), default=0)
    facts = [(count(len(status.alerts), "alert"), bool(status.alerts))]
    if servers := status.servers:
        up = sum(map(_is_up, servers))
        facts.append((f"servers {up}/{len(servers)}", up < len(servers)))
    if hosts := status.hosts:
        alive = sum(host["alive"] for host in hosts)
        facts.append((f"hosts {alive}/{len(hosts)}", alive < len(hosts)))
    facts += [(count(restarts, "restart"), bool(restarts)), (f"mailbox {deepest}", False)]
    facts.append((_cost(*status.spend), False))
    return Text(" · ", "dim").join(
        Text(fact, "bold red not dim" if bad else "") for fact, bad in facts
    )
