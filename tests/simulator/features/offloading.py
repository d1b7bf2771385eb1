"""Jobs and delegated tasks: each outcome comes back once, to the origin that asked."""

import re
from collections import defaultdict
from contextlib import suppress

import trio

import tarry
from tarry.testing import ScriptedModel, call
from tests.simulator.feature import Feature
from tests.simulator.features.crashes import HostCrashes
from tests.simulator.features.quiesce import Quiesce
from tests.simulator.features.turns import Turns
from tests.simulator.hosts import LIFE
from tests.simulator.records import Work, name_in, origin_of


class Offloading(Feature):
    """What jobs and tasks share: a call whose result names the work, and a write that ends it."""

    kind = tool = id_pattern = ""

    def started(self):
        """The calls that have set work in motion, by the id of that work."""
        found = {}
        for _, stored in self.store.calls_of(self.tool):
            if stored.succeeded and (id := re.search(self.id_pattern, stored.result.message.text)):
                found[id[0]] = stored
        return found

    def outcomes(self):
        found = defaultdict(list)
        for entry in self.store.entries():
            if entry.write_id and entry.message.source == self.kind:
                found[re.search(self.id_pattern, entry.message.text)[0]].append(entry)
        return found

    def unfinished(self):
        for id in sorted(self.started().keys() - self.outcomes().keys()):
            yield self.kind, f"the outcome of {id} never came"

    def judge(self):
        started = self.started()
        for id, entries in self.outcomes().items():
            self.check(self.kind, len(entries) == 1, f"the outcome of {id} came twice")
            self.check(self.kind, id in started, f"no stored call asked for {id}")
            if stored := started.get(id):
                name = name_in(str(stored.call.arguments))
                self.world.depart(self.kind, name, stored.result)
                home = stored.entry.address, self.store.origin(stored.entry)
                at_home = (entries[0].address, origin_of(entries[0].message)) == home
                self.check("origin", at_home, f"the outcome of {id} came back elsewhere")
                self.judge_outcome(id, name, entries[0].message.text)

    def judge_outcome(self, id, name, text):
        raise NotImplementedError


class Jobs(Offloading):
    """Gives the agents a background tool, and cancels some of its jobs."""

    chance = 0.25
    checks = ("job",)
    events = ("job finished", "job cut off", "job cancelled", "quiesce names a job")
    kind, tool, id_pattern = "job", "grind", r"(?<=[Jj]ob )[0-9a-f]{16}"

    def __init__(self, world):
        super().__init__(world)
        self._ran = set()
        self._running = {}  # The life that runs each job, and the time at which it began.

    def configure(self, setup):
        @tarry.background
        async def grind(name: str) -> str:
            if (life := LIFE.get()).alive:
                self._note_start(life, name)
            self._running[name] = life, trio.current_time()
            if (seconds := self.rng.choice([0, 1, 4, 4])) > 1:
                self.world.nursery.start_soon(self._interfere, life)
            try:
                await trio.sleep(seconds)
            finally:
                self._running.pop(name, None)
            return "It worked."

        setup.add_to_all_agents("tools", grind)

    def _note_start(self, life, name):
        self.world.note(f"{life.machine.name} starts the job of {name}")
        calls = self.store.calls[name]
        is_stored = calls and self.store.is_synced(calls[-1].result)
        self.check("job", is_stored, f"the job of {name} started before it was stored")
        self.check("job", name not in self._ran, f"the job of {name} ran twice")
        self._ran.add(name)
        if quiesce := self.world.get(Quiesce):
            quiesce.on_request(Work(life, "", 0, self.world.tick(), trio.current_time()))

    def on_quiesced(self, life, mode):
        running = sum(it is life and at < trio.current_time() for it, at in self._running.values())
        named = sum(job.tool == "grind" for job in mode.jobs)
        self.world.seen["quiesce names a job"] += bool(named)
        self.check("job", named >= running, f"a quiesce named {named} of {running} running jobs")

    def calls(self, address, name):
        return [call("grind", name=name)] * 4

    def actions(self):
        return {self.cancel_a_job: 1}

    async def _interfere(self, life):
        """Chance alone would seldom line up a running job with a cancel, a quiesce or a crash."""
        quiesce, crashes = self.world.get(Quiesce), self.world.get(HostCrashes)
        ways = self.cancel_a_job, quiesce and quiesce.quiesce, crashes and crashes.crash_host
        await trio.sleep(0.2)
        if life.host and self.world.healing_since is None:
            with suppress(tarry.TarryError, OSError):
                await self.rng.choice(list(filter(None, ways)))(life)

    async def cancel_a_job(self, life):
        jobs = life.host.features.jobs
        if listed := await jobs.list():
            await jobs.cancel(self.rng.choice(listed).id)
            self.world.saw("job cancelled")

    def judge_outcome(self, id, name, text):
        has_finished = "It worked." in text
        self.world.seen["job finished"] += has_finished
        self.world.seen["job cut off"] += "unknown" in text
        is_true = "unknown" in text or has_finished == (name in self._ran)
        self.check("job", is_true, f"the job of {name} is reported wrongly: {text}")


class Tasks(Offloading):
    """Lets `a` delegate to an agent of its own, which sometimes delegates in its turn."""

    chance = 0.25
    checks = ("task",)
    events = ("task answered", "task failed", "task below a task")
    kind, tool, id_pattern = "task", "delegate", r"helper:task-[0-9a-f]+"

    def configure(self, setup):
        setup.agents["a"]["may_delegate"] = ["helper"]
        setup.agents["helper"] = {
            "model": ScriptedModel(default=self._answer),
            "may_delegate": ["helper"],
            **{key: [] for key in ("tools", "wake", "approve")},
        }

    def calls(self, address, name):
        return [call("delegate", agent="helper", task=name)] * 2 * (address != "b")

    def on_stored(self, entries, life):
        """A child's replies have no name, and are owed to no receiver."""
        self.store.replies.pop(None, None)

    async def _answer(self, messages):
        if not LIFE.get().alive:
            await trio.sleep_forever()
        await trio.sleep(self.rng.choice([0, 1, 4]))
        if len(messages) == 1 and self.rng.random() < 0.6:
            name = self.world.new_name("t")
            self.world.get(Turns).homes[name] = None
            return call("delegate", agent="helper", task=name)
        is_waiting = messages[-1].role == "tool" and not messages[-1].is_error
        return "I am waiting." if is_waiting else f"Done with {messages[0].text.upper()}."

    def judge_outcome(self, id, name, text):
        is_answer = "answered]" in text
        self.world.seen["task answered" if is_answer else "task failed"] += 1
        self.world.seen["task below a task"] += self.started()[id].entry.address[0] == "h"
        if is_answer:
            first = self.store.histories[id][0].message.text
            self.check("task", first == name, f"{id} was given {first!r}, and not {name}")
            is_final = text.endswith(f"Done with {name.upper()}.")
            self.check("task", is_final, f"{id} had not finished when it was taken to have")
