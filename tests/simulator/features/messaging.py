"""One agent writing to another: a message that is said to be sent lands once, and no other does."""

from collections import Counter

from tarry.testing import call
from tests.simulator.feature import Feature


class Messaging(Feature):
    """Lets `a` write to `b`. The model of `b` tries to write back, which no config allows."""

    chance = 0.3
    checks = ("message",)
    events = ("message",)

    def configure(self, setup):
        setup.agents["a"]["may_message"] = ["b"]

    def calls(self, address, name):
        return [call("message_agent", agent="a" if address == "b" else "b", text=name)]

    def _sent(self):
        calls = self.store.calls_of("message_agent")
        return {n: it for n, it in calls if it.succeeded and "Sent" in it.result.message.text}

    def _arrived(self):
        return [e for e in self.store.entries() if e.message.source.startswith("agent:")]

    def unfinished(self):
        for name in sorted(self._sent().keys() - {entry.name for entry in self._arrived()}):
            yield "message", f"the message {name} never arrived"

    def judge(self):
        sent, arrived = self._sent(), self._arrived()
        times = Counter(entry.name for entry in arrived)
        for entry in arrived:
            name = entry.name
            self.world.seen["message"] += 1
            self.world.depart("message", name, sent[name].result if name in sent else None)
            self.check("message", times[name] == 1, f"the message {name} arrived twice")
            self.check("message", entry.address == "b", f"{name} was sent without permission")
