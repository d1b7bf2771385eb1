"""`/metrics`, read from the host's status at each scrape. No label names an address."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import attrs
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from tarry.api.host import Host
from tarry.http.capacity import HttpStatus
from tarry.http.responses import Response
from tarry.messages.access import Grant
from tarry.messages.status import Status
from tarry.store.folder import Folder


async def scrape(host: Host, http: HttpStatus, grant: Grant) -> Response:
    registry = CollectorRegistry()
    registry.register(_Collector(host.status(0), http, Folder(host.config.data_dir)))
    ProcessCollector(registry=registry)
    content_type = f"content-type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n".encode()
    return Response(200, generate_latest(registry), content_type)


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

    status: Status
    http: HttpStatus
    folder: Folder

    def collect(self) -> Iterator[Metric]:
        status, mode, counters = self.status, self.status.host_mode, self.status.counters
        store, recovery_file, http = self.folder.store, self.folder.recovery_file, self.http
        for name, about, value in (
            ("writes_total", "Writes acknowledged.", counters.writes),
            ("turns_total", "Turns ended.", counters.turns),
            ("commits_total", "Commits to the store.", counters.commits),
            ("commit_seconds_total", "Time spent in commits.", counters.commit_seconds),
            ("healthy", "1 while work is moving.", not status.problems),
            ("quiesced", "1 while quiesced.", mode.quiesced),
            ("safe_to_restart", "1 when a restart would disturb nothing.", mode.safe_to_restart),
            ("store_available", "1 while the store takes writes.", status.store_available),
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
        for unit in ("tokens", "usd"):
            spent = {each["agent"]: each.get(unit) or 0 for each in status.spend}
            yield _family(f"spent_today_{unit}", "What an agent has used today.", spent, "agent")
        for field, about in (
            ("waiting", "Calls that wait in a line."),
            ("running", "Calls that have one of a line's places."),
            ("places", "How many calls a line lets run at once."),
            ("oldest_wait_seconds", "Age of a line's oldest waiting call."),
        ):
            by_line = {line.name: getattr(line, field) for line in status.lines}
            yield _family(f"line_{field}", about, by_line, "line")
