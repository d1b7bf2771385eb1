"""A write that comes while the model thinks keeps its calls from starting, twice a turn."""

from tests.simulator.feature import Feature
from tests.simulator.features.writes import Writes
from tests.simulator.records import origin_of

MOST_TIMES = 2
NOT_RUN = "The call did not run"


class SecondThoughts(Feature):
    """Only checks. The senders and the model of other features bring the case about."""

    checks = ("second-thoughts",)
    events = ("call held back",)

    def judge(self):
        for address in list(self.store.histories):
            for number in range(self.store.turns_ended(address)):
                self._judge_turn(self.store.turn(address, number))

    def _judge_turn(self, turn):
        rounds = {}
        for name, calls in self.store.calls.items():
            if calls and calls[0].entry in turn and calls[0].result:
                rounds.setdefault(calls[0].entry, []).append((name, calls[0]))
        held_back = 0
        for entry in sorted(rounds, key=lambda entry: entry.seq):
            results = [(name, it.call.name, it.result.message.text) for name, it in rounds[entry]]
            if any(text.startswith(NOT_RUN) for _, _, text in results):
                held_back += 1
                self.world.seen["call held back"] += turn[-1].message.ending != "cancelled"
            elif held_back < MOST_TIMES and (unread := self._unread_question(entry)):
                for name, tool, text in results:
                    ran = tool == "act" and text == name
                    self.check("second-thoughts", not ran, f"{name} ran with {unread} unread")

    def _unread_question(self, answer):
        """The name of the next waking write, if it was this turn's and came before `answer`."""
        later = [e for e in self.store.histories[answer.address] if e.seq > answer.seq and e.wakes]
        if not later or origin_of(later[0].message) != self.store.origin(answer):
            return None
        writes = self.world.get(Writes)
        for write in writes.all:
            if (write.address, write.name) == (answer.address, later[0].name) and not write.key:
                came_first = writes.row(write).stamp.tick < answer.stamp.tick
                return write.name if came_first and later[0].turn == answer.turn else None
        return None
