"""The host's mode, its alerts and events, and its status."""

from typing import Any, Literal

import attrs

from tarry.messages.access import Grant


@attrs.frozen
class RunningJob:
    """A call of a background tool that a restart would cut off."""

    id: str
    agent: str
    tool: str


@attrs.frozen
class HostMode:
    """Whether the host is serving or quiesced, and whether it is safe to restart."""

    quiesced: bool
    drained: bool
    active_turns: int
    deferred_writes: int  # This counts the queued writes and the held ones.
    held_writes: int
    safe_to_restart: bool
    reason: str | None = None
    since: str | None = None  # ISO 8601.
    unabandonable: tuple[str, ...] = attrs.field(default=(), metadata={"always": True})
    quiesced_by: str | None = None  # This is the name of the token or the server that asked.
    jobs: tuple[RunningJob, ...] = ()  # These run on this host.

    def seen_by(self, grant: Grant) -> "HostMode":
        return attrs.evolve(
            self,
            unabandonable=tuple(filter(grant.covers, self.unabandonable)),
            jobs=tuple(job for job in self.jobs if grant.covers(job.agent)),
        )


@attrs.frozen
class ModeRecord:
    """The content of `recovery/host-mode.json`, which keeps a host quiesced across a restart."""

    quiesced: bool
    reason: str | None = None
    since: str | None = None
    by: str | None = None


@attrs.frozen
class Alert:
    """Something that an operator should know of."""

    at: str  # ISO 8601.
    agent: str | None
    kind: str
    reason: str
    data: dict[str, Any]

    def is_seen_by(self, grant: Grant) -> bool:
        """An alert about a whole agent may name any of its addresses."""
        if self.agent is None:
            return grant.covers_all
        return grant.covers(self.agent) if ":" in self.agent else grant.covers_agent(self.agent)


@attrs.frozen
class Event:
    """Something that happened in the host, as a subscriber receives it."""

    name: str
    data: Any


AddressState = Literal["idle", "waiting", "thinking", "tools", "parked", "restarting", "failed"]


@attrs.frozen
class AddressStatus:
    """What one address is doing, and what waits for it."""

    address: str
    state: AddressState
    step: str  # What the address is doing, such as the names of the tools that run.
    step_age_seconds: float
    why: str  # Why the address waits, if it does.
    queued: int
    held: int
    oldest_wait_seconds: float
    tokens: int  # The tokens that the address has used since it last woke.
    context_tokens: int
    context_budget_tokens: int


@attrs.frozen
class ActorStatus:
    """How often a supervised actor has been restarted, and how many messages wait for it."""

    name: str
    restarts: int
    mailbox_depth: int


@attrs.frozen
class LineStatus:
    """How many calls run in something that has a limited number of places, and how many wait."""

    name: str
    running: int
    places: int
    waiting: int
    oldest_wait_seconds: float
    why: str  # Why calls wait, if any do.


@attrs.frozen
class ModelStatus:
    """How the host speaks to one of an agent's models."""

    agent: str
    model: str
    server: str  # This is the kind of server that its URL or name has shown it to be, if any.
    api: str
    learnt: tuple[str, ...]  # These are what its rejections have taught the host.


@attrs.frozen
class Counters:
    """Totals since the host started."""

    writes: int
    turns: int
    commits: int
    commit_seconds: float


@attrs.frozen
class Status:
    """A snapshot of the whole host, which `tarry status` shows."""

    host_mode: HostMode
    uptime_seconds: float
    store_available: bool
    problems: tuple[str, ...]  # These say why work is not moving. A healthy host has none.
    oldest_wait_seconds: float
    agents: tuple[str, ...]
    active_addresses: int
    addresses: tuple[AddressStatus, ...]  # The busiest addresses come first.
    counters: Counters
    actors: tuple[ActorStatus, ...]
    alerts: tuple[Alert, ...]  # These are the latest alerts, oldest first.
    servers: tuple[dict[str, Any], ...]
    spend: tuple[dict[str, Any], ...]
    hosts: tuple[dict[str, Any], ...]
    # These are the lines that have calls running or waiting.
    lines: tuple[LineStatus, ...] = attrs.field(default=(), metadata={"always": True})
    models: tuple[ModelStatus, ...] = attrs.field(default=(), metadata={"always": True})
    version: str = ""  # The version of Tarry that is running.
    location: str = ""  # The folder that Tarry was imported from.
