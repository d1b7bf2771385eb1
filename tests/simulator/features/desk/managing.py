"""Undo, redo, hide and reset: the model sees all that they leave, and nothing that they take."""

from collections import defaultdict
from contextlib import contextmanager, suppress

import attrs
import trio

import tarry
from tests.simulator import adapter
from tests.simulator.features.desk.base import DeskPart, is_quotation, names_in
from tests.simulator.features.desk.errands import Errands


@attrs.frozen
class Mark:
    """An acknowledged hide, or an undo of so many turns."""

    first: int
    through: int
    turns: int = 0

    def covers(self, entry):
        is_a_persons = entry.write_id or entry.message.sender
        return self.first <= entry.seq <= self.through and not (self.turns and is_a_persons)


class Managing(DeskPart):
    """Plays an operator who takes things back, and keeps its own list of each address's marks."""

    checks = ("hidden", "shown", "withdrawn")
    events = ("undo", "redo", "hide", "reset at the desk", "undo of waiting work")

    def __init__(self, world):
        super().__init__(world)
        self._marks = defaultdict(list)
        self._inexact = set()  # These addresses may have more marks than are known.
        self._withdrawn = {}  # The time of the undo, and the history's last seq then, by name.

    def is_hidden(self, address, entry):
        return any(mark.covers(entry) for mark in self._marks[address])

    def is_exact(self, address):
        return address not in self._inexact and self.desk.is_known(address)

    # The operator.

    def steps(self):
        return {self.undo: 3, self.hide: 1.5, self.reset: 1}

    @contextmanager
    def _marking(self, life, verb, address):
        """The marks are inexact while the command runs, and for good if it gets no answer."""
        stays_inexact = [address] * (address in self._inexact)
        self._inexact.add(address)
        try:
            with self.desk.command(life, verb, address, lambda: stays_inexact.append(address)):
                yield
        finally:
            if not stays_inexact:
                self._inexact.remove(address)

    async def undo(self, life):
        address, errands = self.desk.pick(), self.world.get(Errands)
        if errands and self.rng.random() < 0.3:
            await errands.start_work(life, address)
        async with self.desk.operating(life, address):
            was_exact = self.is_exact(address)
            with self._marking(life, "undo", address):
                change = await life.host.undo(address, self.rng.choice([1, 1, 2]))
            mark = Mark(change.first, change.through, change.count)
            if was_exact:
                self._note_withdrawn(address, mark)
            self._marks[address].append(mark)
            if self.rng.random() < 0.3 and was_exact and life.host:
                await self._redo(life, address)

    def _note_withdrawn(self, address, mark):
        history = self.desk.history(address)
        taken = [it for it in history if mark.covers(it) and not self.is_hidden(address, it)]
        # A result may quote a call of an earlier turn, whose work goes on.
        for name in names_in(*[it.message for it in taken if it.role == "assistant"]):
            if self.desk.homes[name] == address:
                self._withdrawn.setdefault(name, (trio.current_time(), history[-1].seq))
        words = "waits for a person", "is set"
        if any(word in entry.text for entry in taken for word in words):
            self.world.saw("undo of waiting work")

    async def _redo(self, life, address):
        marks = self._marks[address]
        undone = marks.pop()
        with suppress(tarry.ConflictError):  # A turn has come between.
            with self._marking(life, "redo", address):
                await life.host.redo(address, undone.turns)
            return
        marks.append(undone)

    async def hide(self, life):
        async with self.desk.operating(life) as address:
            if ends := [it.seq for it in self.desk.history(address) if it.message.ending]:
                first = self.rng.randint(1, ends[-1])
                with self._marking(life, "hide", address):
                    change = await life.host.hide(address, first, self.rng.randint(first, ends[-1]))
                self._marks[address].append(Mark(change.first, change.through))

    async def reset(self, life, address=None):
        async with self.desk.operating(life, address) as address:
            with self._marking(life, "reset at the desk", address):
                await life.host.reset(address)

    def on_fork(self, fork):
        inherited = [it for it in self._marks[fork.parent] if it.first <= fork.at]
        marks = [attrs.evolve(it, through=min(it.through, fork.at)) for it in inherited]
        if not self.is_exact(fork.parent):
            self._inexact.add(fork.address)
        self._marks[fork.address] = marks

    # Judging.

    def on_desk_request(self, request):
        desk, address = self.desk, request.address
        if not desk.is_known(address):
            return
        reset = adapter.reset_mark(desk.db, address)
        left = [it for it in request.history if it.seq > reset and not self.is_hidden(address, it)]
        visible = names_in(*[entry.message for entry in left if not is_quotation(entry.message)])
        taken, missed = sorted(request.shown - visible), sorted(visible - request.shown)
        desk.check_request(request, "hidden", not taken, f"{address} was shown {taken}")
        if self.is_exact(address) and request.messages[0].role != "summary":
            desk.check_request(request, "shown", not missed, f"{address} was not shown {missed}")

    def on_tool(self, tool, name):
        if tool != "dig":  # An undo leaves jobs alone.
            self.check("withdrawn", name not in self._withdrawn, f"{name} ran after its undo")

    def on_post(self, kind, name, agent):
        """A reply that had been read from the store before the undo may still leave."""
        if kind == "reply" and name in self._withdrawn:
            undone_at, now = self._withdrawn[name][0], trio.current_time()
            is_late = now > undone_at + 0.1 and self.world.was_calm(undone_at, now)
            self.check("withdrawn", not is_late, f"the reply {name} was posted after its undo")

    def judge(self):
        for address in filter(self.desk.is_known, self.desk.addresses):
            for entry in self.desk.history(address):
                name = entry.message.source == "reminder" and min(names_in(entry.message))
                if name in self._withdrawn and self.desk.homes[name] == address:
                    came_before = entry.seq <= self._withdrawn[name][1]
                    self.check("withdrawn", came_before, f"{name} reminded after its undo")
