"""The mark of an untrusted source follows its text through forks, notes, jobs, tasks and imports.

This module follows the text for itself. A stranger's write is *tainted*, and so is whatever a model
says while its history has something tainted since the last reset, hidden or not.
"""

import trio

import tarry
from tarry.testing import call
from tests.simulator import adapter
from tests.simulator.features.desk.base import AGENT, DeskPart, names_in
from tests.simulator.features.desk.errands import HELPER, Errands
from tests.simulator.features.desk.forks import Forks
from tests.simulator.features.desk.managing import Managing

_TRUSTED = ("echo", "dig", "delegate", "set_reminder", "*_note*", "*_skill*")
_TOKEN = tarry.TokenConfig(secret="a secret of the simulator", may=["send"], trusted_tools=_TRUSTED)
_GRANT = _TOKEN.grant("stranger")


class Strangers(DeskPart):
    """Writes with a token that is not trusted with `mail`, nor with notes that are shared."""

    needs = (Errands, Managing, Forks)
    checks = ("mark", "marked-note")
    events = (
        "distrusted mail approved",
        *(f"mark comes by {way}" for way in ("fork", "note", "job", "task", "delegator")),
    )

    def __init__(self, world):
        super().__init__(world)
        self._tainted = set()  # These are the names of what models have said.

    def configure(self, setup):
        setup.tokens["stranger"] = _TOKEN

    def steps(self):
        return {
            self.write_as_a_stranger: 0.3,
            self.pass_on_by_a_fork: 0.6,
            self.pass_on_by_a_note: 0.8,
            self.pass_on_by_work: 1.8,
        }

    async def write_as_a_stranger(self, life):
        await self.desk.send(life, self.desk.pick(), grant=_GRANT)

    async def pass_on_by_a_fork(self, life):
        await self.desk.have_it_call(life, parent := self.desk.pick(), grant=_GRANT)
        await self.desk.have_it_call(life, await self.world.get(Forks).fork(life, parent), "mail")

    async def pass_on_by_a_note(self, life):
        await self.desk.have_it_call(life, address := self.desk.pick(), "write_note", grant=_GRANT)
        await self.world.get(Errands).decide_at_the_desk(life)
        await trio.sleep(1)
        await self.world.get(Managing).reset(life, address)
        await self.desk.have_it_call(life, address, "search_notes", "mail")

    async def pass_on_by_work(self, life):
        """After the reset, only the outcome of the job or the task can bring the mark back."""
        address, tool = self.desk.pick(), self.rng.choice(["dig", "delegate"])
        await self.desk.have_it_call(life, address, tool, grant=_GRANT)
        await self.world.get(Managing).reset(life, address)
        self.desk.plan(address, "mail")

    def _is_tainted(self, name):
        return name in self._tainted or self.desk.written.get(name) is _GRANT

    def _carriers(self, request):
        """The entries that have brought tainted text. A refusal quotes no more than the call."""
        reset = adapter.reset_mark(self.desk.db, request.address)
        return [
            entry
            for entry in request.history
            if entry.seq > reset and any(map(self._is_tainted, names_in(entry.message)))
            if entry.message.source != "approval" or entry.message.approved
        ]

    def desk_calls(self, request, name):
        """Where it matters, the model tries the tool more often than it otherwise would."""
        return [call("mail", name=name)] * (4 if self._carriers(request) else 0)

    def on_desk_request(self, request):
        if carriers := self._carriers(request):
            self._tainted.update(request.names)
            self.world.seen[f"mark comes by {self._way_of(request, carriers[0])}"] += 1

    def _way_of(self, request, entry):
        if request.address.startswith(HELPER):
            return "delegator"
        if entry.message.source in ("job", "task"):
            return entry.message.source
        if entry.role == "tool":
            return "note"
        is_shared = self.desk.homes[min(names_in(entry.message))] != request.address
        return "fork" if is_shared and request.address in self.desk.parents else "another way"

    def on_tool(self, tool, name):
        if tool == "mail" and name in self._tainted:
            self.world.saw("distrusted mail approved", name)
            is_allowed = name in self.world.get(Errands).approved
            self.check("mark", is_allowed, f"a stranger's text led to {name}, unapproved")

    async def cross_check(self, host):
        errands = self.world.get(Errands)
        for note in await host.features.memory.page(AGENT) if errands.shares_notes else ():
            is_allowed = note.name not in self._tainted or note.name in errands.approved
            self.check("marked-note", is_allowed, f"a stranger's text led to the note {note.name}")
