"""Writes, results and answers that the store rejects: each fails alone, and someone is told."""

import trio

from tests.simulator import adapter
from tests.simulator.feature import Feature
from tests.simulator.features.turns import Turns
from tests.simulator.features.writes import Writes

POISON = "POISON"
ALERTS_SHOWN = 20


class Rejections(Feature):
    """Has the store refuse any row with a certain word in it, and slips that word in."""

    chance = 0.25
    checks = ("rejection",)
    events = ("rejected write", "write set aside", "rejected result", "rejected answer")

    def __init__(self, world):
        super().__init__(world)
        self._answers = []  # The address, the turn and the time of each poisoned answer.

    def configure(self, setup):
        for machine in self.world.machines:
            machine.db.rejects = POISON

    def _strikes(self, event, detail):
        if self.world.healing_since is not None or self.rng.random() > 0.1:
            return False
        self.world.saw(event, detail)
        return True

    def prepare_write(self, write):
        if not write.key and self._strikes("rejected write", write.name):
            write.text, write.may_vanish = f"{write.text} {POISON}", True

    def result_text(self, run, text):
        return f"{text} {POISON}" if self._strikes("rejected result", run.name) else text

    def answer_text(self, address, text):
        if not self._strikes("rejected answer", address):
            return text
        self._answers.append((address, self.store.turns_ended(address), trio.current_time()))
        return f"{POISON} {text}"

    def judge(self):
        world = self.world
        for write in world.get(Writes).all:
            if POISON in write.text and write.acknowledged:
                world.seen["write set aside"] += 1
                where = write.address, write.name
                is_kept = any(adapter.is_set_aside(machine, *where) for machine in world.machines)
                self.check("rejection", is_kept, f"{write.name} was acknowledged and not set aside")
        for address, number, time in self._answers:
            last = self.store.turn(address, number)[-1:]
            if last and last[0].message.ending and world.was_calm(time, last[0].stamp.time):
                ending = last[0].message.ending
                complaint = f"a turn of {address} ended as {ending} after a rejected answer"
                self.check("rejection", ending in ("stopped", "cancelled"), complaint)
        for run in world.get(Turns).runs:
            result = run.call.result
            if POISON in run.output and result and world.was_calm(run.time, result.stamp.time):
                self._judge_result(run, result.message)

    def _judge_result(self, run, result):
        if "cancelled" in result.text:
            return
        is_honest = result.is_error and "unknown" not in result.text
        self.check("rejection", is_honest, f"the rejected result of {run.name} reads {result.text}")
        if run.life.host and len(alerts := run.life.host.status().alerts) < ALERTS_SHOWN:
            was_told = any(alert.kind == "step-rejected" for alert in alerts)
            self.check("rejection", was_told, "a rejected step raised no alert")
