"""The lifetimes of addresses: each starts when it has work, and sleeps when it has none."""

import math
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial

import attrs
import trio

from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.alerts import Alerts
from tarry.actors.host_mode.gate import Activity, Gate
from tarry.actors.mailbox import Mailbox, ReplyTo
from tarry.actors.runtime.nurseries import root_cause
from tarry.actors.runtime.timeouts import Timeouts
from tarry.actors.writer import DiskView, Writer
from tarry.messages.protocol.store import Retire, StoreMessage, Wake
from tarry.messages.status import LineStatus
from tarry.messages.turns import StepResult
from tarry.messages.writes import agent_of
from tarry.store.steps import BeginTurn
from tarry.supervisor.restarts import keep_running
from tarry.supervisor.sleepers import Sleepers

REST_SECONDS = 15 * 60  # An address that kept crashing stays stopped for this long.
_URGENT_SHARE = 0.1  # Urgent addresses may go this far past `max_awake`.

# It builds the store actor and the agent actor of an address, and runs them until it sleeps.
RunActors = Callable[[str, Mailbox[StoreMessage], Activity], Awaitable[None]]


@attrs.define
class AwakeAddress:
    """What the supervisor keeps of an address, across restarts of its two actors."""

    mailbox: Mailbox[StoreMessage] = attrs.Factory(Mailbox)
    activity: Activity = attrs.Factory(Activity)
    begun: ReplyTo[StepResult] | None = None  # It answers the last `BeginTurn` sent with a write.
    is_retiring: bool = False
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)  # Cancelling it ends both actors.
    ended: trio.Event = attrs.Factory(trio.Event)

    @property
    def is_beginning(self) -> bool:
        """Whether the store actor is to wait for a `BeginTurn` that is not yet stored."""
        return self.begun is not None and not self.begun.answered

    def retire(self) -> None:
        self.is_retiring = True
        self.mailbox.send(Retire())


class AddressSupervisor:
    """Owns which addresses are awake, and the line of those that wait for a place."""

    def __init__(
        self,
        agents: Mapping[str, AgentDefinition],
        run_actors: RunActors,
        gate: Gate,
        writer: Writer,
        disk: DiskView,
        alerts: Alerts,
        now: Callable[[], float],
    ) -> None:
        self.awake: dict[str, AwakeAddress] = {}
        self.restarts = 0
        self.idle_timeouts = {name: Timeouts(it.config.idle_seconds) for name, it in agents.items()}
        self._agents = agents
        self._run_actors = run_actors
        self._gate = gate
        self._writer = writer
        self._disk = disk
        self._alerts = alerts
        self._now = now
        self._counts: Counter[str] = Counter()
        # Each agent has a line of addresses that wait for a place, with the time when each joined.
        self._in_line: dict[str, OrderedDict[str, float]] = {}
        self._urgent_in_line: dict[str, OrderedDict[str, float]] = {}
        self._nursery: trio.Nursery | None = None
        self._unknown_agents: set[str] = set()

    async def run(self) -> None:
        self.awake.clear()  # After a crash, it starts over from the queues.
        self._counts.clear()
        self._in_line = {name: OrderedDict() for name in self._agents}
        self._urgent_in_line = {name: OrderedDict() for name in self._agents}
        # These addresses of each agent could be asked to give their places up.
        self._not_retiring: dict[str, dict[str, None]] = {name: {} for name in self._agents}
        self._sleepers = Sleepers(self.wake)
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._sleepers.run)
            for timeouts in self.idle_timeouts.values():
                self._nursery.start_soon(timeouts.run)
            try:
                while True:
                    await self._gate.wait_open()
                    for address in list(self._disk.queues):
                        self.wake(address)
                    await self._gate.moved.wait()
            finally:
                self._nursery = None

    def wake(self, address: str) -> None:
        """Have an address look at its queue. This never blocks."""
        queue = self._disk.queues.get(address)
        if awake := self.awake.get(address):
            if queue and queue.is_urgent:
                self._hurry(address)
            # The store actor looks in any case after a message, and a live turn ends with one.
            if not (awake.mailbox.depth or awake.is_beginning or address in self._gate.turns):
                awake.mailbox.send(Wake())
        elif queue and self._nursery and (seconds := queue.wait_seconds(self._now())):
            self._sleepers.add(address, seconds)
        elif queue and not queue.elsewhere:
            self._start(address, is_urgent=queue.is_urgent)

    async def evict(self, addresses: Iterable[str]) -> None:
        """End these addresses' actors at once, and with them their turns and cached contexts."""
        evicted = [self.awake[address] for address in addresses if address in self.awake]
        for awake in evicted:
            awake.scope.cancel()
        for awake in evicted:
            await awake.ended.wait()

    def line_statistics(self) -> list[LineStatus]:
        """The agents' lines for a place in memory. One in which nobody waits is left out."""
        lines, now = [], trio.current_time()
        for agent, others in self._in_line.items():
            if waiting := [line for line in (self._urgent_in_line[agent], others) if line]:
                oldest = min(next(iter(line.values())) for line in waiting)
                lines.append(
                    LineStatus(
                        name=f"awake addresses of {agent}",
                        running=self._counts[agent],
                        places=self._agents[agent].config.max_awake,
                        waiting=sum(map(len, waiting)),
                        oldest_wait_seconds=round(now - oldest, 3),
                        why="max_awake of the agent's addresses are awake",
                    )
                )
        return lines

    def _hurry(self, address: str) -> None:
        """An urgent write has come for a turn that may be waiting in some line."""
        if (turn := self._gate.turns.get(address)) and not turn.is_urgent:
            turn.is_urgent = True
            for line in self._agents[agent_of(address)].lines:
                line.hurry(address)

    def expect_write(self, address: str) -> None:
        """A waking write is on its way to disk. At an idle address, its commit begins its turn."""
        # A live turn with no queue is one that another host has ended, and it must unwind first.
        if not self._gate.is_open or address in self._disk.queues or address in self._gate.turns:
            return
        awake = self.awake.get(address) or self._start(address)
        if awake and not awake.is_beginning:
            budget_bytes = self._agents[agent_of(address)].budget.landing_bytes
            operation = BeginTurn(address, budget_bytes, may_resume=False)
            awake.begun = self._writer.commit_nowait(operation)
            awake.mailbox.send(Wake(awake.begun))

    def _start(self, address: str, *, is_urgent: bool = False) -> AwakeAddress | None:
        agent = agent_of(address)
        if not self._nursery or not self._gate.is_open:
            return None
        if agent not in self._agents:
            self._warn_unknown(agent)
            return None
        others, urgent = self._in_line[agent], self._urgent_in_line[agent]
        if not self._has_room(agent, is_urgent=is_urgent):
            line = urgent if is_urgent else others
            if address not in line and address not in urgent:
                line[address] = others.pop(address, trio.current_time())
                self._make_room(agent)
            return None
        awake = self.awake[address] = AwakeAddress()
        self._counts[agent] += 1
        others.pop(address, None)
        urgent.pop(address, None)
        if others or urgent:
            awake.retire()
        else:
            self._not_retiring[agent][address] = None
        self._nursery.start_soon(self._supervise, address, awake, name=f"address {address}")
        return awake

    def _has_room(self, agent: str, *, is_urgent: bool) -> bool:
        most = self._agents[agent].config.max_awake
        return self._counts[agent] < most + (math.ceil(most * _URGENT_SHARE) if is_urgent else 0)

    def _make_room(self, agent: str) -> None:
        """Ask the addresses that have been awake longest to sleep, up to one that can at once."""
        candidates = self._not_retiring[agent]
        while candidates:
            address = next(iter(candidates))
            del candidates[address]
            self.awake[address].retire()
            queue = self._disk.queues.get(address)
            if not queue or queue.wait_seconds(self._now()) != 0:
                return

    async def _supervise(self, address: str, awake: AwakeAddress) -> None:
        def on_crash() -> None:
            self.restarts += 1
            awake.activity.show("restarting", why="its actor crashed")
            awake.mailbox.take_waiting()  # They are about turns that the new actors find stored.
            awake.begun = None
            if awake.is_retiring:
                awake.retire()

        with awake.scope:
            try:
                run = partial(self._run_actors, address, awake.mailbox, awake.activity)
                await keep_running(address, run, on_crash)
            except Exception as error:
                await self._rest(address, awake, error)
            finally:
                awake.ended.set()
        agent = agent_of(address)
        del self.awake[address]
        self._counts[agent] -= 1
        self._not_retiring[agent].pop(address, None)
        for line, is_urgent in ((self._urgent_in_line[agent], True), (self._in_line[agent], False)):
            while line and self._has_room(agent, is_urgent=is_urgent):
                self.wake(line.popitem(last=False)[0])
        if self._in_line[agent] and self._counts[agent] >= self._agents[agent].config.max_awake:
            self._make_room(agent)  # An urgent address may have taken the count past the limit.
        self.wake(address)  # Work may have come while it was falling asleep.

    async def _rest(self, address: str, awake: AwakeAddress, error: Exception) -> None:
        reason = f"It keeps crashing with {root_cause(error)!r}"
        awake.activity.show("failed", why=reason)
        self._alerts.alert(
            "address-stopped",
            f"{reason}. Its writes are still accepted, and it will try again in "
            f"{REST_SECONDS // 60} minutes or at the next resume.",
            agent=address,
        )
        with trio.move_on_after(REST_SECONDS):
            await self._gate.moved.wait()

    def _warn_unknown(self, agent: str) -> None:
        if agent not in self._unknown_agents:
            self._unknown_agents.add(agent)
            reason = "It has work waiting and is not in the config. The work is kept."
            self._alerts.alert("unknown-agent", reason, agent=agent)
