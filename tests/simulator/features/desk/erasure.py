"""Erasure: all that an address had is gone for good, and what is sent afterwards is kept."""

from collections import Counter

import trio

import tarry
from tests.simulator import adapter, desk_adapter
from tests.simulator.features.desk.base import DeskPart
from tests.simulator.features.desk.errands import Errands
from tests.simulator.features.desk.forks import Forks

# An erasure is to meet each of these, which is known by a table that has it.
_WORK = ("approvals", "reminders", "notes", "outbox", "jobs", "tasks")


class Erasure(DeskPart):
    """Erases addresses in the midst of their work, and sends their writes again.

    It does not wait for the operator, so it also meets forks and commands that are on their way.
    """

    needs = (Errands, Forks)
    checks = ("erasure", "erased-work", "erasure-of-forks")
    events = (
        *("erase", "erased write sent again", "write after an erasure", "erasure in a turn"),
        *("erasure refused for its forks", "erasure with forks"),
        *(f"erasure with {work}" for work in _WORK),
    )

    def __init__(self, world):
        super().__init__(world)
        self._erased = {}  # The time at which each name was said to be gone.
        self._gone = {}  # The count of an erased address's changes, if none was on its way.
        self._to_keep = set()
        self._unfinished = Counter()  # An erasure that got no answer may still happen.

    def gone(self):
        """The addresses that have been erased, and that nothing has started afresh."""
        return {name for name, count in self._gone.items() if self.desk.changes[name] == count}

    def steps(self):
        return {self.erase: 1.5, self.send_again: 0.7, self.send_afterwards: 0.5}

    # Erasing.

    async def erase(self, life):
        desk, forks, rng = self.desk, self.world.get(Forks), self.rng
        address = rng.choice([desk.pick(), desk.pick(), rng.choice(desk.addresses)])
        if rng.random() < 0.5 and not desk.is_doomed(address):
            await self.world.get(Errands).start_work(life, address)
        if address not in desk.stored or not life.host:
            return
        with_forks = rng.random() < 0.6
        family = [address, *(it for it in desk.parents if address in desk.lineage(it)[1:])]
        sure = [it for it in family if it not in forks.tried or it in forks.made]
        sure = [it for it in sure if not desk.is_doomed(it)]
        sure_forks = [it for it in sure[1:] if it in forks.made]
        work, names = self._work_of(address), self._stored_names(sure)
        at_rest = {it: desk.changes[it] for it in sure if not desk.unsettled[it]}
        self._to_keep = {it for it in self._to_keep if address not in desk.lineage(it[0])}
        self.world.note(f"erase {address} on {life.machine.name}, with forks: {with_forks}")
        desk.erasures[address] += 1
        self._unfinished[address] += 1
        try:
            erased = (await life.host.erase(address, forks=with_forks)).erased
        except tarry.ConflictError as error:
            if life.alive:
                desk.erasures[address] -= 1
                self._unfinished[address] -= 1
                self._check_refusal(address, with_forks, sure_forks, str(error))
            return
        if not life.alive:
            return
        self._unfinished[address] -= 1
        self.world.saw("erase", address)
        self.world.seen.update(work + ["erasure with forks"] * bool(sure_forks))
        # Another erasure that has begun meanwhile may have taken some of the family first.
        if sum(desk.erasures[it] for it in {*family, *desk.lineage(address)}) == 1:
            is_right = set(sure) <= set(erased) and (with_forks or not sure_forks)
            self.check("erasure-of-forks", is_right, f"of the family {sure}, {erased} were erased")
            self._gone |= at_rest
        self._note_erased({it for it in names if desk.homes[it] in erased}, life.machine)

    def _work_of(self, address):
        db = self.desk.db
        work = [f"erasure with {it}" for it in _WORK if desk_adapter.has_rows(db, it, address)]
        return work + ["erasure in a turn"] * desk_adapter.is_in_turn(db, address)

    def _stored_names(self, addresses):
        dump, homes = desk_adapter.dump(self.desk.db, addresses), self.desk.homes
        return [name for name, home in homes.items() if home in addresses and name in dump]

    def _check_refusal(self, address, with_forks, sure_forks, reason):
        self.world.saw("erasure refused for its forks", address)
        tried = self.world.get(Forks).tried
        may_have_forks = any(address in self.desk.lineage(it)[1:] for it in tried)
        are_named = all(it in reason or self.desk.is_doomed(it) for it in sure_forks)
        is_right = may_have_forks and are_named and not with_forks
        self.check("erasure-of-forks", is_right, f"the erasure of {address} was refused: {reason}")

    def _note_erased(self, names, machine):
        """A turn that had read an erased text stores nothing more, so its answer is gone too."""
        for request in self.desk.requests:
            if any(self.desk.homes[it] == request.address for it in request.shown & names):
                names.update(request.names)
        self._erased = dict.fromkeys(sorted(names), trio.current_time()) | self._erased
        files = b"".join(machine.disk.files.values()).decode(errors="replace")
        for name in sorted(names):
            self.check("erasure", name not in files, f"{name} was erased, and is in a file")
        self._check_gone()

    def _check_gone(self):
        """Other addresses keep what the erased one has sent them."""
        for address in sorted({self.desk.homes[name] for name in self._erased}):
            for name in self._erased.keys() & self._stored_names([address]):
                self.check("erasure", False, f"{name} was erased, and is in the store")

    # Afterwards.

    async def send_again(self, life):
        if writes := [name for name in self._erased if name in self.desk.written]:
            name = self.rng.choice(writes)
            self.world.saw("erased write sent again", name)
            await life.host.send(self.desk.homes[name], name, id=name)

    async def send_afterwards(self, life):
        desk = self.desk
        if doomed := [it for it in desk.addresses if desk.is_doomed(it)]:
            address = self.rng.choice(doomed)
            name, lineage = desk.new_name(address), desk.lineage(address)
            begun = [desk.erasures[it] for it in lineage]
            is_over = not any(self._unfinished[it] for it in lineage)
            is_stored = await desk.send(life, address, name)
            if is_stored and is_over and begun == [desk.erasures[it] for it in lineage]:
                self.world.saw("write after an erasure", name)
                self._to_keep.add((address, name))

    def on_desk_request(self, request):
        own = [it for it in request.shown if self.desk.homes[it] == request.address]
        if old := sorted(self._erased.keys() & own):
            self._check_no_work(old[0], "was shown to its model")

    def on_tool(self, tool, name):
        self._check_no_work(name, "ran")

    def on_post(self, kind, name, agent):
        self._check_no_work(name, "was posted")

    def _check_no_work(self, name, what):
        """A host that is frozen or cut off hears of an erasure late."""
        if name in self._erased:
            erased_at, now = self._erased[name], trio.current_time()
            is_late = now > erased_at + 0.1 and self.world.was_calm(erased_at, now)
            self.check("erased-work", not is_late, f"{name} {what} after its erasure")

    def unfinished(self):
        if desk_adapter.has_unfinished_erasure(self.desk.db):
            yield "erasure", "an erasure has not finished"
        for address, name in sorted(self._to_keep):
            if not adapter.has_write(self.desk.db, address, name):
                yield "erasure", f"{name} came after the erasure, and is not in the store"

    def judge(self):
        self._check_gone()
        for address in sorted(self.gone()):
            is_back = desk_adapter.has_rows(self.desk.db, "entries", address)
            self.check("erasure", not is_back, f"{address} was erased, and has entries again")
