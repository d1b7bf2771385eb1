"""What each address is doing, and whether work is moving, for `status` and `/health`."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping, Set

import attrs
import trio

from tarry.actors.host_mode.gate import Activity, Gate
from tarry.messages.access import Grant
from tarry.messages.config import Config
from tarry.messages.status import AddressStatus, LineStatus, Status
from tarry.messages.writes import agent_of
from tarry.supervisor.addresses import AwakeAddress
from tarry.supervisor.flushes.state import FlushState

STALL_SECONDS = 60.0  # A host is unhealthy once a turn has been parked for longer than this.


def narrowed(status: Status, grant: Grant) -> Status:
    """A status of the grant's addresses, with nothing of other agents or of the machine."""
    return Status(
        host_mode=status.host_mode.seen_by(grant),
        uptime_seconds=status.uptime_seconds,
        store_available=status.store_available,
        problems=status.problems,
        oldest_wait_seconds=status.oldest_wait_seconds,
        agents=tuple(filter(grant.reaches_agent, status.agents)),
        active_addresses=status.active_addresses,
        addresses=status.addresses,
        counters=status.counters,
        actors=(),
        alerts=tuple(alert for alert in status.alerts if alert.is_seen_by(grant)),
        servers=(),
        spend=tuple(each for each in status.spend if grant.covers_agent(each["agent"])),
        hosts=(),
        models=tuple(each for each in status.models if grant.covers_agent(each.agent)),
        version=status.version,
    )


@attrs.frozen
class StatusReader:
    """Describes the addresses from what their supervisors know. It changes nothing."""

    config: Config
    gate: Gate
    disk: FlushState
    awake: Mapping[str, AwakeAddress]
    resting_services: Set[str]
    now: Callable[[], float]
    awake_lines: Callable[[], list[LineStatus]]

    def active_addresses(self, grant: Grant) -> set[str]:
        disk = self.disk
        active = {*self.awake, *disk.queues, *disk.held.addresses, *disk.recovery_log.counts}
        return active if grant.covers_all else set(grant.only_covered(active))

    def busiest(self, names: set[str], most: int) -> list[AddressStatus]:
        def load(address: str) -> tuple[int, bool, int, float, str]:
            queue, awake = self.disk.queues.get(address), self.awake.get(address)
            return (
                self.disk.held.count(address),
                queue is not None,
                queue.queued if queue else 0,
                awake.activity.since if awake else 0.0,
                address,
            )

        return [self._describe(name) for name in heapq.nlargest(most, names, key=load)]

    def oldest_wait_seconds(self, among: Set[str] | None = None) -> float:
        now, by_name = self.now(), self.disk.queues
        queues = by_name.values() if among is None else filter(None, map(by_name.get, among))
        oldest = min((each.since for each in queues if each.queued), default=now)
        return round(max(0.0, now - oldest), 3)

    def parked_lines(self) -> list[LineStatus]:
        """For each agent, the parked turns that no other line shows."""
        waits = defaultdict(list)
        for address, awake in self.awake.items():
            if awake.activity.state == "parked" and not awake.activity.line:
                waits[agent_of(address)].append(awake.activity.stalled_seconds())
        return [
            LineStatus(
                name=f"parked turns of {agent}",
                running=0,
                places=0,
                waiting=len(seconds),
                oldest_wait_seconds=round(max(seconds), 3),
                # An address's own reason may quote a provider, and `/health` needs no token.
                why="something holds them, such as a failing model; each address says what",
            )
            for agent, seconds in waits.items()
        ]

    def problems(self) -> list[str]:
        """Why work is not moving. They name no address, since `/health` needs no token."""
        found = []
        if not self.disk.store_available:
            found.append("the store is unavailable")
        if held := self.disk.held_writes:
            found.append(f"{held} writes are in memory only")
        activities = [awake.activity for awake in self.awake.values()]
        if failed := sum(activity.state == "failed" for activity in activities):
            found.append(f"{failed} addresses are stopped after repeated crashes")
        found += [f"the service {name} keeps crashing" for name in sorted(self.resting_services)]
        stuck = sum(activity.stalled_seconds() > STALL_SECONDS for activity in activities)
        if stuck and not self.gate.quiesced:
            found.append(f"{stuck} turns have been parked for over {STALL_SECONDS:g} s")
        for line in self.awake_lines() if not self.gate.quiesced else ():
            if line.oldest_wait_seconds > STALL_SECONDS:
                found.append(f"addresses have waited over {STALL_SECONDS:g} s for max_awake")
        return found

    def _describe(self, address: str) -> AddressStatus:
        disk, agent = self.disk, self.config.agents.get(agent_of(address))
        awake, queue = self.awake.get(address), disk.queues.get(address)
        activity = awake.activity if awake else Activity()
        held = disk.held.count(address)
        queued = (queue.queued if queue else 0) + disk.recovery_log.counts[address]
        state, why = activity.state, activity.why
        age = trio.current_time() - activity.since
        waited = max(0.0, self.now() - queue.since) if queue and queue.queued else 0.0
        if state in ("idle", "waiting") and (queue or queued or held):
            state = "parked" if queue and queue.in_turn and not queue.elsewhere else "waiting"
            age = waited or age
            if queue and queue.elsewhere:
                why = "another host is running its turn"
            elif self.gate.quiesced:
                why = "the host is quiesced"
            elif agent is None:
                why = "its agent is not in the config"
            elif queue and queue.is_paused:
                why = "it is paused"
            elif queue and queue.set_aside:
                why = queue.set_aside.why
            elif queue and queue.wait_seconds(self.now()):
                why = "a wake rule is holding its turn back"
            elif awake is None:
                why = "max_awake of its agent's addresses are awake"
        if state != "idle" and not disk.store_available:
            why = "the store is unavailable"
        return AddressStatus(
            address=address,
            state=state,
            step=activity.step,
            step_age_seconds=round(age, 3),
            why=why,
            queued=queued,
            held=held,
            oldest_wait_seconds=round(waited, 3),
            tokens=activity.tokens,
            context_tokens=activity.context_tokens,
            context_budget_tokens=agent.context_tokens if agent else 0,
        )
