"""Pages: an urgent write that no model answers reaches the chat, and not before its time."""

import trio

import tarry
from tests.simulator import adapter
from tests.simulator.feature import DivertedPoster, Feature
from tests.simulator.features.clock import ClockJumps
from tests.simulator.features.writes import Writes
from tests.simulator.hosts import LIFE

URL = "https://pages.invalid/hook"
ADDRESS = "b:asleep"  # Nothing wakes it, so no model answers there.
PAGE_SECONDS = 30


class Pages(Feature):
    """Sends urgent writes that ask for no turn, and plays a chat that often fails."""

    chance = 0.25
    needs = (Writes,)
    checks = ("page",)
    events = ("page arrived", "page failed")

    def __init__(self, world):
        super().__init__(world)
        self._sent_at = {}
        self._paged = set()
        self._failures_left = 4

    def configure(self, setup):
        setup.for_all_agents(page_to=URL)
        for machine in self.world.machines:
            machine.poster = DivertedPoster(URL, self.receive, machine.poster)

    def actions(self):
        return {self.send_urgent: 3}

    async def send_urgent(self, life):
        writes = self.world.get(Writes)
        write = writes.new(ADDRESS, key=self.rng.choice([None, "x"]))
        write.id, write.wakes = write.name, False
        writes.homes[write.name] = ADDRESS
        coalesce = write.key and tarry.Coalesce(write.key)
        write.draft = tarry.Draft(
            write.text, id=write.id, wake=False, tags=write.tags, coalesce=coalesce, urgent=True
        )
        self._sent_at[write] = trio.current_time()
        await writes.deliver(life, [write])

    async def receive(self, url, body):
        life = LIFE.get()
        await trio.sleep(self.rng.choice([0, 0.5]))
        if self._failures_left and self.rng.random() < 0.3:
            self._failures_left -= 1
            self.world.saw("page failed")
            raise adapter.PostError("HTTP 503", 503)
        for write, sent_at in self._sent_at.items() if life.alive else ():
            if write.name in body["text"]:
                self.world.saw("page arrived", write.name)
                self._paged.add(write)
                waited = trio.current_time() - sent_at
                in_time = waited >= PAGE_SECONDS - 0.01 or self.world.get(ClockJumps)
                self.check("page", in_time, f"{write.name} was paged after {waited:.1f} s")

    def unfinished(self):
        for write in self._sent_at:
            is_owed = write.acknowledged or (write.held_in and write.held_in.alive)
            is_out_of_reach = write.waits_on and not write.waits_on.current.alive
            if is_owed and not is_out_of_reach and write not in self._paged:
                yield "page", f"nobody was paged for {write.name}"
