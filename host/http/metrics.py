"""`/metrics`, read from the status and the store at each scrape. No label names an address."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import trio
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from tarry.api.host import Host
from tarry.http.capacity import HttpStatus
from tarry.http.responses import Response
from tarry.messages.access import Grant
from tarry.messages.codec import to_plain
from tarry.messages.errors import StoreUnavailableError
from tarry.messages.status import Status
from tarry.store.database import Database
from tarry.store.folder import Folder
from tarry.store.spend import date_of
from tarry.store.spend_lists import Spend, listed
from tarry.store.waiting import Waiting, count_waiting

_UNITS = ("tokens", "usd")
_STORE_SECONDS = 3.0  # A scrape does without the store's figures if they take longer.


async def scrape(host: Host, http: HttpStatus, grant: Grant) -> Response:
    """A grant that is limited to some addresses gets only the figures that count those."""
    stored = await _read_store(host, grant)
    status = host.status(0)
    metrics = [*_state_metrics(status), *_stored_metrics(stored)]
    registry = CollectorRegistry()
    if grant.covers_all:
        metrics += _host_metrics(status, http, Folder(host.config.data_dir))
        metrics += _spend_metrics(host, status)
        ProcessCollector(registry=registry)
    elif stored:
        metrics += _spent_today([to_plain(row) for row in stored.spent_today])
    registry.register(_Collector(metrics))
    content_type = f"content-type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n".encode()
    return Response(200, generate_latest(registry), content_type)


@attrs.frozen
class _Stored:
    """What a scrape has read from the store, and when."""

    now: float
    waiting: Waiting
    spent_today: list[Spend]  # It is read only for a limited grant.


async def _read_store(host: Host, grant: Grant) -> _Stored | None:
    wiring = host.wiring
    now, today = wiring.platform.now(), date_of(wiring.spend_limits.today())

    def read(db: Database, _: str) -> _Stored:
        agents = len(host.config.agents)
        spent = [] if grant.covers_all else listed(db, grant, "agent", today, today, agents)
        return _Stored(now, count_waiting(db, grant, now), spent)

    if wiring.disk.store_available:
        with trio.move_on_after(_STORE_SECONDS), suppress(StoreUnavailableError):
            return await wiring.reader.read_long(read, grant.name)
    return None


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size  # Opening the store's files would drop SQLite's locks.
    return 0


def _family(name: str, about: str, values: float | dict[str, float], label: str = "") -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    if not isinstance(values, dict):
        return kind(f"tarry_{name}", about, value=values)
    family = kind(f"tarry_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


@attrs.frozen(eq=False)
class _Collector:
    """Gives Prometheus's client the metrics of one scrape."""

    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def _state_metrics(status: Status) -> Iterator[Metric]:
    yield _family("healthy", "1 while work is moving.", not status.problems)
    yield _family("quiesced", "1 while quiesced.", status.host_mode.quiesced)
    yield _family("store_available", "1 while the store takes writes.", status.store_available)


def _stored_metrics(stored: _Stored | None) -> Iterator[Metric]:
    """Figures that could not be read are left out, since a zero would clear their alerts."""
    yield _family("store_readable", "1 if this scrape could read the store.", stored is not None)
    if stored is None:
        return
    waiting, wake_at = stored.waiting, stored.waiting.oldest_wake_at
    wake_seconds = 0.0 if wake_at is None else round(max(0.0, stored.now - wake_at), 3)
    for name, about, value in (
        ("approvals_waiting", "Tool calls that wait for a person.", waiting.approvals),
        (
            "replies_undelivered",
            "Replies that wait or are being sent.",
            waiting.undelivered_replies,
        ),
        ("replies_failed", "Replies that the host has given up sending.", waiting.failed_replies),
        ("oldest_wake_seconds", "Age of the oldest wake that no turn has answered.", wake_seconds),
    ):
        yield _family(name, about, value)


def _spent_today(rows: Sequence[dict[str, Any]]) -> Iterator[Metric]:
    for unit in _UNITS:
        spent = {each["agent"]: each.get(unit) or 0 for each in rows}
        yield _family(f"spent_today_{unit}", "What an agent has used today.", spent, "agent")


def _spend_metrics(host: Host, status: Status) -> Iterator[Metric]:
    yield from _spent_today(status.spend)
    config, since_start = host.config, host.wiring.spend_limits.since_start
    for unit in _UNITS:
        spent = {agent: getattr(totals, unit) for agent, totals in since_start.items()}
        yield _family(f"spent_{unit}_total", "What this host's calls have used.", spent, "agent")
        by_agent = {name: getattr(it, f"daily_{unit}") for name, it in config.agents.items()}
        ceilings = {name: ceiling for name, ceiling in by_agent.items() if ceiling is not None}
        yield _family(f"daily_ceiling_{unit}", "An agent's ceiling for a day.", ceilings, "agent")
        if (ceiling := getattr(config.host, f"daily_{unit}")) is not None:
            yield _family(f"host_daily_ceiling_{unit}", "The host's ceiling for a day.", ceiling)


def _host_metrics(status: Status, http: HttpStatus, folder: Folder) -> Iterator[Metric]:
    mode, counters = status.host_mode, status.counters
    store, recovery_file = folder.store, folder.recovery_file
    for name, about, value in (
        ("writes_total", "Writes acknowledged.", counters.writes),
        ("turns_total", "Turns ended.", counters.turns),
        ("commits_total", "Commits to the store.", counters.commits),
        ("commit_seconds_total", "Time spent in commits.", counters.commit_seconds),
        ("safe_to_restart", "1 when a restart would disturb nothing.", mode.safe_to_restart),
        ("active_turns", "Turns running.", mode.active_turns),
        ("active_addresses", "Addresses awake or with work.", status.active_addresses),
        ("deferred_writes", "Writes that have not landed.", mode.deferred_writes),
        ("held_writes", "Writes in memory only.", mode.held_writes),
        ("oldest_wait_seconds", "Age of the oldest queued write.", status.oldest_wait_seconds),
        ("store_bytes", "Size of the SQLite file.", _size(store)),
        ("wal_bytes", "Size of its write-ahead log.", _size(Path(f"{store}-wal"))),
        ("recovery_file_bytes", "Size of the recovery file.", _size(recovery_file)),
        ("http_connections", "Open connections.", http.connections),
        ("http_most_connections", "The limit on connections.", http.most_connections),
        ("http_bytes_in_flight", "Bytes of requests and answers.", http.bytes_in_flight),
        ("http_most_bytes_in_flight", "The limit on those.", http.most_bytes_in_flight),
        ("http_refused_total", "Requests refused at a limit.", http.refused),
        ("http_evicted_total", "Connections closed to make room.", http.evicted),
    ):
        yield _family(name, about, value)
    restarts: dict[str, float] = {actor.name: actor.restarts for actor in status.actors}
    yield _family("actor_restarts_total", "Crashes of an actor.", restarts, "actor")
    depths: dict[str, float] = {actor.name: actor.mailbox_depth for actor in status.actors}
    yield _family("mailbox_depth", "Messages waiting for an actor.", depths, "actor")
    ready = {server["name"]: server["state"] == "ready" for server in status.servers}
    yield _family("server_up", "1 while an MCP server is connected.", ready, "server")
    for field, about in (
        ("waiting", "Calls that wait in a line."),
        ("running", "Calls that have one of a line's places."),
        ("places", "How many calls a line lets run at once."),
        ("oldest_wait_seconds", "Age of a line's oldest waiting call."),
    ):
        by_line = {line.name: getattr(line, field) for line in status.lines}
        yield _family(f"line_{field}", about, by_line, "line")
