"""Why an address has not answered, in words for the person who is paged."""

from collections.abc import Callable, Mapping

import attrs

from tarry.actors.agent.definition import AgentDefinition
from tarry.actors.host_mode.gate import Gate
from tarry.actors.writer import DiskView
from tarry.messages.writes import agent_of

STORE_DOWN = "the store is unavailable"


@attrs.frozen
class Reasons:
    """Reads what this host knows of an address. It changes nothing."""

    _agents: Mapping[str, AgentDefinition]
    _gate: Gate
    _disk: DiskView
    _now: Callable[[], float]

    def is_another_hosts_work(self, address: str) -> bool:
        """On a shared store, whether another host is likely to know the reason better."""
        queue = self._disk.queues.get(address)
        return self._gate.quiesced or bool(queue and queue.elsewhere)

    def is_running(self, address: str) -> bool:
        """Whether some host is at work on the address's open turn."""
        live, queue = self._gate.turns.get(address), self._disk.queues.get(address)
        return bool((live and not live.parked) or (queue and queue.elsewhere))

    def why_not_stored(self, address: str) -> str:
        if not self._disk.store_available:
            return STORE_DOWN
        return f"the store has not taken it, and {self.why_unanswered(address)}"

    def why_unanswered(self, address: str) -> str:
        live, queue = self._gate.turns.get(address), self._disk.queues.get(address)
        agent = self._agents.get(agent_of(address))
        if not self._disk.store_available:
            return STORE_DOWN
        if queue and queue.elsewhere:
            return "another host is running its address's turn"
        if self._gate.quiesced:
            return "the host is quiesced"
        if agent is None:
            return "its agent is not in the config"
        if live is None:
            if queue and queue.set_aside:
                return queue.set_aside.why
            if queue is None or queue.wait_seconds(self._now()) is None:
                return "it asks for no turn, and none has come"
            return "its address is waiting in line for a turn"
        activity = live.activity
        if activity.state == "tools":
            return f"its address is busy with an earlier call of {activity.step}"
        if activity.state == "parked":
            return f"it is waiting in line: {activity.why}" if activity.line else activity.why
        # The call in flight may be one more try at a model that has been failing.
        failures = [state.reason for route in agent.router.routes if (state := route.breaker.state)]
        return failures[0] if failures else f"the model {activity.step} has not answered yet"
