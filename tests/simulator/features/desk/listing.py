"""The list of addresses, read a page at a time while others are written, forked and erased."""

import trio

from tests.simulator import desk_adapter
from tests.simulator.features.desk.base import AGENT, DeskPart
from tests.simulator.features.desk.erasure import Erasure


class Listing(DeskPart):
    """Goes through the list in small pages, and rests between them."""

    checks = ("listing",)
    events = ("list of several pages", "list after an erasure")

    def configure(self, setup):
        self.world.exits.enter_context(desk_adapter.listing_through_faults())

    def steps(self):
        return {self.list_addresses: 1.2}

    def _gone(self):
        erasure = self.world.get(Erasure)
        return erasure.gone() if erasure else set()

    async def list_addresses(self, life):
        desk, store, rng = self.desk, self.store, self.rng
        prefix, limit = rng.choice(["", "", AGENT, f"{AGENT}:"]), rng.choice([1, 2, 3])
        others = {name for name, it in store.histories.items() if it and store.is_synced(it[0])}
        # An address that has read nothing may lose all that it has to a retraction.
        existing = desk.stored | {name for name in others if store.synced_marks.get(name)}
        gone, listed = self._gone(), []
        while life.host:
            page = await life.host.addresses(prefix, after="".join(listed[-1:]), limit=limit)
            listed += [each.address for each in page]
            if len(page) < limit or len(listed) > len(set(listed)):
                break
            await trio.sleep(rng.choice([0, 0.1]))
        if not life.host:
            return
        self.world.seen["list of several pages"] += len(listed) > limit
        self.world.seen["list after an erasure"] += bool(gone)
        self.check("listing", listed == sorted(set(listed)), f"the list is {listed}")
        for address in sorted(existing - set(listed)):
            is_excused = desk.is_doomed(address) or not address.startswith(prefix)
            self.check("listing", is_excused, f"the list lacks {address}")
        for address in listed:
            self.check("listing", address.startswith(prefix), f"{address} is listed for {prefix}")
            is_gone = address in gone and address in self._gone()
            self.check("listing", not is_gone, f"{address} was erased, and is listed")
