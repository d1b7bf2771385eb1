"""The model and its tools: whole turns, nothing read changes, no blind repeat, no lost wake."""

from collections import defaultdict
from contextlib import contextmanager
from functools import partial

import trio

import tarry
from tarry.testing import ScriptedModel, call
from tests.simulator import adapter
from tests.simulator.feature import ADDRESSES, Feature
from tests.simulator.features.writes import Writes
from tests.simulator.hosts import LIFE
from tests.simulator.records import Run, Work, name_in, origin_of

MOST_RUNS = 3  # Of an idempotent call: a turn's third recovery repeats nothing.


def shape(message):
    return message.role, message.text, message.call_id, [call.id for call in message.calls]


class Turns(Feature):
    """Plays the model and the tools, and keeps a record of each request and run."""

    checks = ("whole-turns", "read-is-final", "wake", "no-blind-repeat")
    events = ("tool", "tool repeated", "model failed", "outcome unknown")

    def __init__(self, world):
        super().__init__(world)
        self.requests = []
        self.runs = []
        self.homes = {}  # The address of each call and reply, by name.
        self._read = defaultdict(list)  # The longest history that each address's model has had.

    def configure(self, setup):
        setup.for_all_agents(
            idle_seconds=self.rng.choice([0.05, 60]),
            max_awake=self.rng.choice([1, 100]),
            max_calls_at_once=self.rng.choice([None, 1]),
        )
        setup.add_to_all_agents("tools", self.tool("act"), self.tool("look", idempotent=True))
        for name, agent in setup.agents.items():
            agent["model"] = ScriptedModel(default=partial(self._answer, name))

    def calls(self, address, name):
        return [call("act", name=name), call("look", name=name)]

    # The model.

    async def _answer(self, agent, messages):
        life, rng, world = LIFE.get(), self.rng, self.world
        if not life.alive:
            await trio.sleep_forever()
        if adapter.asks_for_summary(messages):
            await trio.sleep(rng.choice([0, 0.5]))
            return rng.choice(["A summary.", "A summary.", "", self._failure()])
        address = self._address_of(agent, messages)
        turn = self.store.turns_ended(address)
        request = Work(life, address, turn, world.tick(), trio.current_time())
        world.note(f"{life.machine.name} asks the model of {address}")
        self.requests.append(request)
        self._check_request(address, messages)
        world.tell("on_request", request)
        with self._working(request):
            await trio.sleep(rng.choice([0, 0.05, 1]))
        for feature in world.features.values():
            if odd := feature.odd_answer(address):
                return odd
        roll, is_healing = rng.random(), world.healing_since is not None
        if roll < 0.08 and not is_healing:
            world.saw("model failed", address)
            return self._failure()
        if roll < (0.15 if is_healing else 0.5):
            calls = [self._choose_call(address) for _ in range(rng.randint(1, 3))]
            return [self._text(address, "Wait."), *calls]
        return "NO_REPLY" if roll > 0.95 else self._text(address, self._name("r", address))

    @staticmethod
    def _failure():
        return tarry.ModelError("transient", "overloaded")

    def _name(self, letter, address):
        name = self.world.new_name(letter)
        self.homes[name] = address
        return name

    def _text(self, address, text):
        for feature in self.world.features.values():
            text = feature.answer_text(address, text)
        return text

    def _choose_call(self, address):
        """Once the storm is over, the model sets nothing more in motion."""
        name, world = self._name("t", address), self.world
        features = world.features.values() if world.healing_since is None else [self]
        return self.rng.choice([it for each in features for it in each.calls(address, name)])

    def _address_of(self, agent, messages):
        """A request does not name its address, but the names in it belong to one."""
        homes = self.world.get(Writes).homes
        for message in reversed(messages):
            name = name_in(message.text)
            if message.source.startswith("server:"):
                return agent
            if not message.source.startswith("agent:") and name in homes:
                return homes[name]
            if message.role in ("assistant", "tool") and name in self.homes:
                return self.homes[name]
        last = shape(messages[-1])
        known = dict.fromkeys([*ADDRESSES, *self.store.histories])  # Chat rooms have their own.
        own = [each for each in known if each.partition(":")[0] == agent]
        fits = (it for it in own if last in [shape(e.message) for e in self.store.histories[it]])
        return next(fits, agent)

    def _check_request(self, address, messages):
        self.check_whole(messages)
        ends_well = messages[-1].role != "assistant"
        self.check("whole-turns", ends_well, "a request ends with the model's answer")
        mark, history = self.store.synced_marks.get(address, 0), self.store.histories[address]
        marked = [
            shape(e.message) for e in history if e.seq <= mark and e.message.role != "summary"
        ]
        shown = [shape(message) for message in messages if message.role != "summary"]
        # A summary stands in for the start, and a host that has lost the turn may lack the end.
        reset = adapter.reset_mark(self.world.machines[0].db, address)
        is_partial = reset or messages[0].role == "summary"
        starts = range(len(marked) - len(shown), -1, -1) if is_partial else [0]
        start = next((it for it in starts if marked[it : it + len(shown)] == shown), None)
        complaint = f"a request of {address} is not the history that a synced mark covers"
        self.check("read-is-final", start is not None, complaint)
        if start is not None and len(self.world.machines) == 1:
            out_of_reach = sum(e.seq <= reset and e.message.role != "summary" for e in history)
            self.check("reset", start >= out_of_reach, f"{address} was shown what a reset took")
        self._check_still_there(address, marked)
        read = marked[: start + len(shown)] if start is not None else []
        self._read[address] = max(read, self._read[address], key=len)

    def _check_still_there(self, address, shapes):
        read = self._read[address]
        self.check("read-is-final", shapes[: len(read)] == read, f"what {address} read has changed")

    def check_whole(self, messages):
        unanswered = set()
        for message in messages:
            if message.role == "tool":
                self.check("whole-turns", message.call_id in unanswered, "a result has no call")
                unanswered.discard(message.call_id)
            else:
                self.check("whole-turns", not unanswered, "a call is parted from its result")
                unanswered = {call.id for call in message.calls}
        self.check("whole-turns", not unanswered, "a call has no result")

    # The tools.

    def tool(self, tool_name, *, idempotent=False):
        async def function(name: str) -> str:
            run = self.start_run(LIFE.get(), name, idempotent=idempotent)
            return await self.finish_run(run) if run else name

        function.__name__ = tool_name
        return tarry.idempotent(function) if idempotent else function

    def start_run(self, life, name, *, idempotent=False, remote=False):
        if not life.alive:
            return None
        stored = self.store.calls[name][-1] if self.store.calls[name] else None
        is_stored = stored and self.store.is_synced(stored.entry)
        self.check("no-blind-repeat", is_stored, f"{name} ran before it was stored")
        if not stored:
            return None
        earlier = len(self.runs_of(name))
        self.world.saw("tool repeated" if earlier else "tool", f"{name} on {life.machine.name}")
        # An orderly stop shows that the call did not end the process, so it spends no repeat.
        stopped = sum(run.life.stopped_in_order for run in self.runs_of(name))
        may_run = earlier - stopped < MOST_RUNS if idempotent else not earlier
        self.check("no-blind-repeat", may_run, f"{name} ran {earlier + 1} times")
        when = stored.entry.address, stored.entry.turn, self.world.tick(), trio.current_time()
        run = Run(life, *when, name=name, call=stored, remote=remote, output=name)
        self.runs.append(run)
        self.world.tell("on_run", run)
        return run

    async def finish_run(self, run):
        with self._working(run):
            await trio.sleep(self.rng.choice([0, 0.1, 3]))
        for feature in self.world.features.values():
            run.output = feature.result_text(run, run.output)
        return run.output

    def runs_of(self, name):
        return [run for run in self.runs if run.name == name]

    @contextmanager
    def _working(self, work):
        work.interrupted = True
        try:
            yield
            work.interrupted = False
        finally:
            work.ended = self.world.tick()

    # Judging.

    def unfinished(self):
        for address in ADDRESSES:
            ended = self.store.turns_ended(address)
            if self.store.is_in_turn(address):
                yield "wake", f"a turn of {address} never ended"
            for entry in self.store.turn(address, ended):
                if entry.wakes:
                    yield "wake", f"{entry.name or entry.write_id} never had its turn at {address}"

    def judge(self):
        for address, history in self.store.histories.items():
            messages = [entry.message for entry in history if entry.message.role != "summary"]
            if not self.store.is_in_turn(address):
                self.check_whole(messages)
            self._check_still_there(address, [shape(message) for message in messages])
            for number in range(self.store.turns_ended(address)):
                questions = [entry for entry in self.store.turn(address, number) if entry.wakes]
                self.check("wake", questions, f"nothing had asked for turn {number} of {address}")
                origins = {origin_of(entry.message) for entry in questions}
                self.check("origin", len(origins) < 2, f"turn {number} of {address} mixes origins")
        for name, calls in self.store.calls.items():
            for stored in calls:
                if stored.result:
                    self._check_result(name, stored)

    def _check_result(self, name, stored):
        text, runs = stored.result.message.text, [r for r in self.runs if r.call is stored]
        if text == name:
            self.check("no-blind-repeat", runs, f"{name} has a result and never ran")
        elif "unknown" in text:
            self.world.seen["outcome unknown"] += 1
        elif runs:
            was_changed = any(run.output != name for run in runs) and "did not run" not in text
            self.check("no-blind-repeat", was_changed, f"{name} ran, and is said not to have")
