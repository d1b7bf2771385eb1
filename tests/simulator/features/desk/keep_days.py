"""`keep_days`: an idle address is erased, but not early, and not while it has work waiting."""

import trio

from tarry.testing import call
from tests.simulator import adapter, desk_adapter
from tests.simulator.features.clock import ClockJumps
from tests.simulator.features.desk.base import AGENT, DeskPart, names_in

BRIEF = f"{AGENT}-brief"
KEEP_SECONDS = 10


class KeepDays(DeskPart):
    """Writes to an agent that keeps its addresses for seconds, and sets reminders for longer."""

    checks = ("expiry", "expiry-waits")
    events = ("address expired", "reminder outlasts keep_days", "pause outlasts keep_days")

    def __init__(self, world):
        super().__init__(world)
        self._addresses = []
        self._writes = []  # The address, and the dates of sending and of the acknowledgement.
        self._to_read = set()  # The model is owed a write or a reminder with each of these names.
        self._abandoned = set()  # The turns that took these names in were cancelled.
        self._paused = {}  # When each address was paused, with a write in its history.

    def configure(self, setup):
        self.desk.add_agent(setup, BRIEF, keep_days=KEEP_SECONDS / 86_400, reminders=True)

    def steps(self):
        return {self.write_briefly: 1.5}

    async def write_briefly(self, life):
        desk, rng = self.desk, self.rng
        if not self._addresses or rng.random() < 0.4:
            self._addresses.append(f"{BRIEF}:{self.world.new_name('c')}")
            desk.erasures[self._addresses[-1]] += 1
        address, sent = rng.choice(self._addresses), life.machine.now()
        name = desk.new_name(address)
        if not await desk.send(life, address, name):
            return
        self._writes.append((address, sent, life.machine.now()))
        self._to_read.add(name)
        if rng.random() < 0.2 and life.host:
            await life.host.pause(address)
            if life.alive and self.world.healing_since is None and desk.history(address):
                self._paused.setdefault(address, (trio.current_time(), desk.history(address)[0]))

    def desk_calls(self, request, name):
        is_brief = request.address in self._addresses
        return [call("set_reminder", text=name, in_seconds=KEEP_SECONDS * 1.4)] * (2 * is_brief)

    def on_quiesced(self, life, mode):
        self._note_abandoned()

    def _note_abandoned(self):
        """An abandon may end a turn before its first request. Only a history that is kept tells."""
        for address in self._addresses:
            in_turn = set()
            for entry in self.desk.history(address):
                in_turn |= names_in(entry.message) if entry.write_id else set()
                if entry.message.ending:
                    self._abandoned |= in_turn if entry.message.ending == "cancelled" else set()
                    in_turn = set()

    def _unread(self):
        """The writes and the reminders that no request has had."""
        self._note_abandoned()
        owed, read = set(self._to_read), set(self._abandoned)
        for request in self.desk.requests:
            calls = {it.id: it for message in request.messages for it in message.calls}
            for message in request.messages if request.address in self._addresses else ():
                if message.role == "tool" and "is set" in message.text:
                    owed.add(calls[message.call_id].arguments["text"])
                read |= names_in(message) if message.role == "user" else set()
        return owed - read

    def on_desk_request(self, request):
        if request.address in self._addresses and request.messages[-1].source == "reminder":
            self.world.saw("reminder outlasts keep_days")

    async def tend(self, life):
        for address, (since, entry) in list(self._paused.items()):
            if trio.current_time() > since + KEEP_SECONDS * 1.3:
                self.world.saw("pause outlasts keep_days", address)
                is_kept = entry in self.desk.history(address)
                self.check("expiry-waits", is_kept, f"{address} was paused, and has been erased")
                del self._paused[address]
        for address in self._addresses:
            if address not in self._paused and adapter.is_paused(self.desk.db, address):
                await life.host.unpause(address) if life.host else None

    def unfinished(self):
        for address in self._paused:
            yield "expiry-waits", f"{address} is still paused"
        for name in sorted(self._unread()):
            yield "expiry-waits", f"{name} never reached the model"
        # An address that was last used on a date far ahead is rightly kept until then.
        for address in () if self.world.get(ClockJumps) else self._addresses:
            if desk_adapter.has_rows(self.desk.db, "entries", address):
                yield "expiry", f"{address} is idle, and is never erased"

    def judge(self):
        for address, sent, acknowledged in () if self.world.get(ClockJumps) else self._writes:
            erased_at = desk_adapter.erased_at(self.desk.db, address)
            if erased_at and erased_at > acknowledged:
                self.world.seen["address expired"] += 1
                is_due = erased_at >= sent + KEEP_SECONDS
                self.check("expiry", is_due, f"{address} was erased early")
