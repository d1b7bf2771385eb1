"""Notes: a note is in the store if its call's result says so, and nobody has deleted it."""

from tarry.testing import call
from tests.simulator.feature import ADDRESSES, Feature

NOTES_TOKENS = 450  # The tools and instructions of notes take up to this many of each request.


class Notes(Feature):
    """Has the model write notes, which one agent's addresses keep apart and the other's share."""

    chance = 0.2
    checks = ("note",)
    events = ("note", "note corrected", "note deleted")

    def __init__(self, world):
        super().__init__(world)
        self._corrected = set()
        self._deleted = set()
        self._fates = {}  # People either correct a note or delete it, so the two never race.

    def configure(self, setup):
        setup.agents["a"]["memory"] = "address"
        setup.agents["b"]["memory"] = "agent"
        # A small context must keep its room for the history. With less, the host rightly shows only
        # an excerpt of a padded answer, while `Turns` requires every entry word for word.
        for agent in setup.agents["a"], setup.agents["b"]:
            if "context_tokens" in agent:
                agent["context_tokens"] += NOTES_TOKENS

    def calls(self, address, name):
        return [call("write_note", name=name, text=name)]

    def actions(self):
        return {self.tend_a_note: 1.5}

    async def tend_a_note(self, life):
        memory = life.host.features.memory
        for address in ADDRESSES:
            for note in (await memory.page(address))[-1:] if life.host else ():
                fate = self._fates.setdefault(note.name, self.rng.choice(["corrected", "deleted"]))
                if fate == "corrected":
                    await memory.set(address, note.name, "Corrected.")
                else:
                    await memory.delete(address, note.name)
                if life.alive:
                    self.world.saw(f"note {fate}", note.name)
                    (self._corrected if fate == "corrected" else self._deleted).add(note.name)

    def _check_source(self, note):
        if stored := self.store.calls[note.name][-1:]:
            source = stored[0].entry.address, stored[0].call.id
            is_right = (note.address, note.call_id) == source
            self.check("note", is_right, f"the note {note.name} has a wrong source")
        if note.name in self._corrected:
            is_kept = note.text == "Corrected." and note.set_by
            self.check("note", is_kept, f"the correction of {note.name} is lost")

    async def cross_check(self, host):
        written = {
            (stored.entry.address, name)
            for name, stored in self.store.calls_of("write_note")
            if stored.succeeded and "The note" in stored.result.message.text
        }
        # A chat's rooms have addresses of their own, which are known only from the store.
        addresses = sorted(
            {*ADDRESSES, *(it for it in self.store.histories if it.startswith("a:"))}
        )
        kept = set()
        for address in addresses:
            for note in await host.features.memory.page(address, limit=1_000):
                kept.add((address, note.name))
                self._check_source(note)
        self.world.seen["note"] += len(kept)
        lost = [name for _, name in written - kept if self._fates.get(name) != "deleted"]
        self.check("note", not lost, f"these notes were lost: {sorted(lost)}")
        back = [name for _, name in kept if name in self._deleted]
        self.check("note", not back, f"these notes were deleted, and are there: {sorted(back)}")
        self.check("note", kept <= written, f"no result tells of {sorted(kept - written)}")
