"""Notes: a note is in the store if, and only if, its call's result says so."""

from tarry.testing import call
from tests.simulator.feature import ADDRESSES, Feature


class Notes(Feature):
    """Has the model write notes, which one agent's addresses keep apart and the other's share."""

    chance = 0.2
    checks = ("note",)
    events = ("note",)

    def configure(self, setup):
        setup.agents["a"]["memory"] = "address"
        setup.agents["b"]["memory"] = "agent"

    def calls(self, address, name):
        return [call("write_note", name=name, text=name)]

    async def cross_check(self, host):
        written = {
            (stored.entry.address, name)
            for name, stored in self.store.calls_of("write_note")
            if stored.succeeded and "The note" in stored.result.message.text
        }
        kept = {
            (address, note.name)
            for address in ADDRESSES
            for note in await host.features.memory.page(address, limit=1_000)
        }
        self.world.seen["note"] += len(kept)
        self.check("note", written <= kept, f"these notes were lost: {sorted(written - kept)}")
        self.check("note", kept <= written, f"no result tells of {sorted(kept - written)}")
