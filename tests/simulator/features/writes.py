"""Senders: what is acknowledged is on disk, and lands once and in order."""

from collections import Counter

import attrs
import trio

import tarry
from tests.simulator import adapter
from tests.simulator.feature import ADDRESSES, Feature
from tests.simulator.records import origin_of

ANSWER_SECONDS = 40  # Each stall may cost a sender one deadline, and a few can come in a row.


@attrs.define(eq=False)
class Sent:
    """A write, as its sender knows it."""

    address: str
    name: str
    text: str
    kind: str = "plain"  # Or "retract", or "notice" for one that awaits a render.
    key: object = None  # Equal for the writes that can replace each other.
    origins: tuple = (None,)  # Those that it may be stored with.
    wakes: bool = True
    tags: tuple = ()
    id: str | None = None
    draft: tarry.Draft | None = None  # Of a write that goes through the API.
    follows: "Sent | None" = None  # The write before it in the same list.
    may_vanish: bool = False  # A feature knows of a good cause, and checks that itself.
    sent: int = 0
    sent_to: set = attrs.Factory(set)  # Machines.
    acknowledged: int | None = None
    waits_on: object = None  # The machine whose recovery file alone had it when acknowledged.
    held_in: object = None  # The life that promised to keep it.

    def precedes(self, other):
        """Whether it must land first. Hosts import their recovery files independently."""
        in_time = self.acknowledged and self.acknowledged < other.sent
        return in_time and (self.waits_on is None or other.sent_to == {self.waits_on})


class Writes(Feature):
    """Sends through the API, and judges the writes of all senders."""

    checks = ("durable", "once-in-order", "same-id")
    events = ("held", "duplicate True", "duplicate None", "other content")

    def __init__(self, world):
        super().__init__(world)
        self.all = []
        self.homes = {}  # The address of each write that went to one address only, by name.

    def configure(self, setup):
        setup.host.update(
            recovery_file=self.rng.random() < 0.7,
            queue_cap_bytes=self.rng.choice([400, 1 << 20, 1 << 20]),
            stop_seconds=1,
        )

    def actions(self):
        return {self.send: 13, self.send_again: 2, self.send_other_content: 0.5}

    # Sending.

    def new(self, address, **details):
        name = self.world.new_name("w")
        write = Sent(address, name, name, sent=self.world.tick(), **details)
        self.world.tell("prepare_write", write)
        self.all.append(write)
        return write

    def new_for_api(self, address, follows=None):
        rng = self.rng
        retract = rng.random() < 0.1
        key = rng.choice("xy") if retract or rng.random() < 0.3 else None
        write = self.new(address, kind="retract" if retract else "plain", key=key, follows=follows)
        self.homes[write.name] = address
        write.id = write.name if rng.random() < 0.75 else None
        wake = rng.choices([None, False, True], [13, 6, 1])[0]
        write.wakes = write.wakes if wake is None else wake
        write.text = "" if retract and rng.random() < 0.5 else write.text
        coalesce = key and tarry.Coalesce(key, retract=retract)
        is_urgent = wake is True and rng.random() < 0.5
        write.draft = tarry.Draft(
            write.text, None, write.id, None, wake, write.tags, coalesce, is_urgent
        )
        return write

    async def send(self, life):
        address, writes = self.rng.choice(ADDRESSES), []
        for _ in range(self.rng.choice([1, 1, 1, 4])):
            writes.append(self.new_for_api(address, writes[-1] if writes else None))
        await self.deliver(life, writes)

    async def send_again(self, life):
        if earlier := [write for write in self.all if write.draft and write.draft.id]:
            write = self.rng.choice(earlier)
            if not write.acknowledged or write.waits_on not in (None, life.machine):
                for other in self.all:  # This try may be the one that lands, in a new place.
                    other.follows = None if write in (other, other.follows) else other.follows
            await self.deliver(life, [write])

    async def send_other_content(self, life):
        if stored := [w for w in self.all if w.draft and w.id and w.text and self.is_in_store(w)]:
            write = self.rng.choice(stored)
            draft = attrs.evolve(write.draft, id=write.id, text=f"{write.name} altered")
            [receipt] = await life.host.send_many(write.address, [draft])
            if life.alive and receipt.duplicate is not None and receipt.durable:
                self.world.saw("other content", write.name)
                differs = getattr(receipt, "content_differs", False)
                self.check("same-id", differs, f"other content passed for {write.name}")

    async def deliver(self, life, writes):
        started, address = trio.current_time(), writes[0].address
        for write in writes:
            write.sent_to.add(life.machine)
            self.world.note(f"send to {address} on {life.machine.name}: {write.draft}")
        receipts = await adapter.submit(life.host, address, [write.draft for write in writes])
        for write, wait in zip(writes, receipts, strict=True):
            try:
                receipt = await wait()
            except tarry.TarryError as error:
                self.world.note(f"{write.name} is refused: {error}")
            else:
                if life.alive:
                    self._note_receipt(write, receipt, life)
        self.note_wait(started)

    def note_wait(self, started):
        waited = trio.current_time() - started
        self.check("bounded", waited < ANSWER_SECONDS, f"a sender waited {waited:.0f} s")

    def _note_receipt(self, write, receipt, life):
        if receipt.durable or receipt.kept:  # The id of any other names no write.
            write.id = receipt.id
        self.world.saw(f"duplicate {receipt.duplicate}" if receipt.durable else "held", write.name)
        differs = getattr(receipt, "content_differs", False)
        self.check("same-id", not differs, f"a retry of {write.name} is said to differ")
        if receipt.durable:
            self.note_acknowledged(write, life)
        elif receipt.kept:
            write.held_in = life

    def note_acknowledged(self, write, life):
        on_disk = self.is_on_disk(write, life.machine)
        self.check("durable", on_disk, f"{write.name} was acknowledged before a sync")
        if not write.acknowledged:
            write.acknowledged = self.world.tick()
            write.waits_on = None if self.is_in_store(write) else life.machine

    def check_safe_to_restart(self, life):
        for write in self.all:
            if write.held_in is life:
                on_disk = self.is_on_disk(write, life.machine)
                self.check("durable", on_disk, f"safe to restart without {write.name}")

    # Where a write is.

    def row(self, write):
        """The write as the store first had it, if it has."""
        return self.store.accepted.get((write.address, write.id or write.name))

    def is_in_store(self, write):
        return self.store.is_synced(self.row(write))

    def is_on_disk(self, write, machine):
        where = machine, write.address, write.id or write.name
        return (
            self.is_in_store(write)
            or adapter.is_in_recovery_file(*where)
            or adapter.is_set_aside(*where)
        )

    def landed(self):
        """Each write that is in its history, with its entry."""
        entries = {(it.address, it.name): it for it in self.store.entries() if it.write_id}
        return {w: entries[w.address, w.name] for w in self.all if (w.address, w.name) in entries}

    def _may_be_gone(self, write):
        """Only its sender removes a write, by one under the same key that did not come first."""
        if write.may_vanish or (write.kind == "retract" and self.row(write)):
            return True
        rivals = [w for w in self.all if (w.address, w.key) == (write.address, write.key)]
        return write.key and any(
            other is not write and not other.precedes(write) and self._may_have_arrived(other)
            for other in rivals
        )

    def _may_have_arrived(self, write):
        return self.row(write) or not (write.text or write.id)  # Nothing tells such a one apart.

    # Judging.

    def unfinished(self):
        landed = self.landed()
        for write in self.all:
            is_owed = write.acknowledged or (write.held_in and write.held_in.alive)
            is_out_of_reach = write.waits_on and not write.waits_on.current.alive
            if (
                is_owed
                and write not in landed
                and not (is_out_of_reach or self._may_be_gone(write))
            ):
                check = "rendered" if write.kind == "notice" else "once-in-order"
                yield check, f"{write.name} never reached {write.address}"

    def judge(self):
        landed = self.landed()
        texts = [(it.address, it.name) for it in self.store.entries() if it.write_id]
        times = Counter(texts)
        for write, entry in landed.items():
            name, message = write.name, entry.message
            self.check("once-in-order", times[write.address, name] == 1, f"{name} landed twice")
            self.check("same-id", "altered" not in message.text, f"a retry changed {name}")
            self.check("wake", entry.wakes == write.wakes, f"{name} has the wrong wake")
            self.check("origin", origin_of(message) in write.origins, f"{name} has a wrong origin")
        in_line = [write for write in landed if write.kind != "notice"]
        for first in in_line:
            for second in in_line:
                if first.address == second.address and self._must_precede(first, second):
                    in_order = landed[first].seq < landed[second].seq
                    self.check("once-in-order", in_order, f"{second.name} passed {first.name}")

    @staticmethod
    def _must_precede(first, second):
        listed = second.follows is first and not first.held_in
        return first.precedes(second) or (listed and first.acknowledged and second.acknowledged)
