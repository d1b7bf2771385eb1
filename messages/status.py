"""The host's mode, its alerts, and what it says of itself."""

from typing import Any, Literal

import attrs


@attrs.frozen
class HostMode:
    quiesced: bool
    drained: bool
    active_turns: int
    deferred_writes: int  # The held ones included.
    held_writes: int
    safe_to_restart: bool
    reason: str | None = None
    since: str | None = None  # ISO 8601.
    unabandonable: tuple[str, ...] = ()


@attrs.frozen
class ModeRecord:
    """`recovery/host-mode.json`."""

    quiesced: bool
    reason: str | None = None
    since: str | None = None


@attrs.frozen
class Alert:
    at: str  # ISO 8601.
    agent: str | None
    kind: str
    reason: str
    data: dict[str, Any]


@attrs.frozen
class Event:
    name: str
    data: Any


AddressState = Literal["idle", "waiting", "thinking", "tools", "parked", "restarting", "failed"]


@attrs.frozen
class AddressStatus:
    address: str
    state: AddressState
    step: str  # What it is doing, such as the names of the tools that run.
    step_age_seconds: float
    why: str  # Why it waits, if it does.
    queued: int
    held: int
    oldest_wait_seconds: float
    tokens: int  # Used since it last woke.
    context_tokens: int
    context_budget_tokens: int


@attrs.frozen
class ActorStatus:
    name: str
    restarts: int
    mailbox_depth: int


@attrs.frozen
class Counters:
    """Totals since the host started."""

    writes: int
    turns: int
    commits: int
    commit_seconds: float


@attrs.frozen
class Status:
    host_mode: HostMode
    uptime_seconds: float
    store_available: bool
    problems: tuple[str, ...]  # Why work is not moving. Empty on a healthy host.
    oldest_wait_seconds: float
    agents: tuple[str, ...]
    active_addresses: int
    addresses: tuple[AddressStatus, ...]  # The busiest, first.
    counters: Counters
    actors: tuple[ActorStatus, ...]
    alerts: tuple[Alert, ...]  # The latest, oldest first.
    servers: tuple[dict[str, Any], ...]
    spend: tuple[dict[str, Any], ...]
    hosts: tuple[dict[str, Any], ...]
    version: str = ""  # Of the Tarry that is running,
    location: str = ""  # and the folder that it was imported from.
