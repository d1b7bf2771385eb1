"""`/health`: the host's own report, with its lines and the server's use of its limits."""

import time

import attrs

from tarry.api.commands import Health, health_of
from tarry.api.host import Host
from tarry.commands.command import Command, WithStatus
from tarry.http.capacity import Capacity, HttpStatus

# Anyone may ask, and a report looks at every address that has work. So a report that takes longer
# than this is used again, for fifty times as long as it took and at most a second.
_CHEAP_SECONDS = 0.002


@attrs.frozen
class HttpHealth(Health):
    """A host's health, with how much of its HTTP limits is in use."""

    http: HttpStatus


@attrs.define(eq=False)
class HealthCheck:
    """The handler of `host.health` in a host that serves HTTP. It owns the last report."""

    _host: Host
    _capacity: Capacity
    _report: HttpHealth | None = None
    _good_until: float = 0.0

    def command(self) -> Command:
        return attrs.evolve(self._host.commands.find("host.health"), handler=self._health)

    async def _health(self) -> WithStatus[HttpHealth]:
        """Say whether work is moving. The status is 503 if it is not."""
        if self._report is None or time.monotonic() >= self._good_until:
            started = time.thread_time()
            fields = attrs.asdict(health_of(self._host), recurse=False)
            self._report = HttpHealth(**fields, http=self._capacity.statistics())
            if (seconds := time.thread_time() - started) > _CHEAP_SECONDS:
                self._good_until = time.monotonic() + min(50 * seconds, 1.0)
        return WithStatus(self._report, 200 if self._report.ok else 503)
