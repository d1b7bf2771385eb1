"""Answers that do not end well: refused, cut off, or with a call written as text."""

import tarry
from tests.simulator.feature import Feature
from tests.simulator.features.outbox import Outbox

FRAGMENT = "Half a sent"
CALL_AS_TEXT = '<tool_call>{"name": "act", "arguments": {}}</tool_call>'


class OddAnswers(Feature):
    """Spoils some of the model's answers. None of those may pass for a reply."""

    chance = 0.4
    needs = (Outbox,)
    checks = ("ended-well",)
    events = ("answer refused", "answer cut off", "answer with a call as text")

    def __init__(self, world):
        super().__init__(world)
        self._cut = set()  # The last answer at each of these addresses was cut off.

    def odd_answer(self, address):
        if address in self._cut:  # This is the second try, with more room.
            self._cut.remove(address)
            return None
        if self.world.healing_since is not None or self.rng.random() > 0.25:
            return None
        kind = self.rng.choice(self.events)
        endings = [entry.message.ending for entry in self.store.histories[address]]
        if kind == "answer refused" and "refused" in endings:
            return None  # A second refusal would set off probes, which hide entries.
        self.world.saw(kind, address)
        if kind == "answer cut off":
            self._cut.add(address)
            return tarry.Message("assistant", (tarry.Text(FRAGMENT),), ending="cut_off")
        return tarry.ModelError("refused", "no") if kind == "answer refused" else CALL_AS_TEXT

    def judge(self):
        for entry in self.store.entries():
            is_odd = entry.message.text in (FRAGMENT, CALL_AS_TEXT)
            is_reply = entry.message.ending == "replied"
            self.check("ended-well", not (is_odd and is_reply), f"{entry.message.text} is a reply")
