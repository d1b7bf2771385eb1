"""Typed asks: each has a turn of its own, and no answer that breaks its schema is its reply."""

import json

import tarry
from tests.simulator.feature import ADDRESSES, Feature
from tests.simulator.features.writes import Writes

SCHEMA = {"type": "string"}


class TypedAsks(Feature):
    """Asks for a JSON string. The model often leaves out the quotes, which makes it wrong."""

    chance = 0.3
    checks = ("typed",)
    events = ("typed answer", "wrong typed answer")

    def actions(self):
        return {self.ask: 3}

    async def ask(self, life):
        writes, address = self.world.get(Writes), self.rng.choice(ADDRESSES)
        write = writes.new(address)
        writes.homes[write.name] = address
        write.id, write.wakes = write.name, True
        write.draft = tarry.Draft(write.text, id=write.id, tags=write.tags, output_schema=SCHEMA)
        await writes.deliver(life, [write])

    def answer_text(self, address, text):
        turn = self.store.turn(address, self.store.turns_ended(address))
        is_right = any(map(_is_typed_ask, turn)) and self.rng.random() < 0.7
        return json.dumps(text) if is_right else text

    def judge(self):
        for address in self.store.histories:
            for number in range(self.store.turns_ended(address)):
                self._judge_turn(self.store.turn(address, number), f"turn {number} of {address}")

    def _judge_turn(self, turn, name):
        last = turn[-1].message
        if not any(map(_is_typed_ask, turn)):
            self.check("typed", not last.has_output, f"{name} has output that nobody asked for")
            return
        is_alone = sum(entry.wakes for entry in turn) == 1
        self.check("typed", is_alone, f"a typed ask shares {name}")
        if any("What is wrong" in entry.message.text for entry in turn):
            self.world.saw("wrong typed answer")
        if last.ending == "replied":
            self.world.saw("typed answer")
            fits = last.has_output and last.text.startswith('"')
            self.check("typed", fits, f"{name} has replied {last.text!r}")
        self.check("typed", last.ending not in ("silent", "cut_off"), f"{name} is {last.ending}")


def _is_typed_ask(entry):
    return entry.message.role == "user" and entry.message.output_schema is not None
