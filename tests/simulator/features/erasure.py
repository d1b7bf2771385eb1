"""Erasure: what was stored is gone for good, and what is sent afterwards is kept."""

from tarry.store import schema
from tests.simulator.feature import Feature

ADDRESSES = ("b:gone1", "b:gone2")  # Nothing wakes them, and no other feature writes there.


class Erasure(Feature):
    """Sends, erases and sends the same again, through crashes and faults."""

    chance = 0.25
    checks = ("erasure",)
    events = ("erased", "erased write sent again")

    def __init__(self, world):
        super().__init__(world)
        self._sent = []  # Pairs of an address and a text, which is also the write's id.
        self._erased = []
        self._to_keep = set()
        self._begun = dict.fromkeys(ADDRESSES, 0)
        self._unfinished = dict.fromkeys(ADDRESSES, 0)  # A refused erasure may still happen.

    def actions(self):
        return {self.send_private: 4, self.erase: 2, self.send_again: 2}

    def _dump(self):
        query = self.world.machines[0].db.real.query
        return repr([query(f"SELECT * FROM {table}") for table in schema.table_names()])

    async def send_private(self, life):
        write = address, text = self.rng.choice(ADDRESSES), self.world.new_name("private")
        self._sent.append(write)
        begun, is_calm = self._begun[address], not self._unfinished[address]
        await life.host.send(address, text, id=text, wake=False)
        if is_calm and begun == self._begun[address] and life.alive:
            self._to_keep.add((write, life.machine))

    async def erase(self, life):
        address, dump = self.rng.choice(ADDRESSES), self._dump()
        stored = [
            write
            for write in self._sent
            if write[0] == address
            and write[1] in dump
            and self.store.is_synced(self.store.accepted.get(write))
        ]
        self._to_keep = {each for each in self._to_keep if each[0][0] != address}
        self._begun[address] += 1
        self._unfinished[address] += 1
        await life.host.command("agent.erase", address=address)
        if life.alive:
            self._unfinished[address] -= 1
            self.world.saw("erased", address)
            self._erased += stored
            self._check_gone()

    async def send_again(self, life):
        if self._erased:
            address, text = self.rng.choice(self._erased)
            self.world.saw("erased write sent again", text)
            await life.host.send(address, text, id=text, wake=False)

    def _check_gone(self):
        dump = self._dump()
        for _, text in self._erased:
            self.check("erasure", text not in dump, f"{text} was erased, and is in the store")

    def unfinished(self):
        if self.world.machines[0].db.real.query("SELECT 1 FROM erasures"):
            yield "erasure", "an erasure has not finished"
        dump = self._dump() if self._to_keep else ""
        lost = (it for (_, it), at in self._to_keep if at.current.alive and it not in dump)
        for text in sorted(lost):
            yield "erasure", f"{text} came after the erasure, and is not in the store"

    def judge(self):
        self._check_gone()
