"""What an observer outside the host has seen. The checks judge these records.

Every write, call and reply has a *name* such as `w0012`, which is part of its text or arguments,
so it can be followed wherever it goes. A *tick* is a place in the order in which things happened,
since many things happen at one instant of the mock clock.
"""

import re
from collections import defaultdict

import attrs

import tarry

_NAME = re.compile(r"\b[wtrs]\d{4}\b")  # Writes, tool calls, replies and schedules.


def name_in(text):
    found = _NAME.search(text)
    return found and found[0]


def origin_of(message):
    """Where a write came from: a channel and a thread, or None for no channel."""
    return message.channel and (message.channel.id, message.channel.thread_id)


@attrs.frozen
class Stamp:
    """When a commit was handed to the store, and when the store took it."""

    began: int
    tick: int
    time: float


@attrs.define(eq=False)
class Stored:
    """A write or a step that the store has. `seq` and `turn` are None until it is in a history."""

    address: str
    seq: int | None
    write_id: str | None
    wakes: bool
    date: float  # On the wall clock of the host that accepted it.
    message: tarry.Message
    stamp: Stamp
    turn: int | None = None  # How many turns of its address had ended before it.

    @property
    def name(self):
        return name_in(self.message.text)


@attrs.define(eq=False)
class StoredCall:
    call: tarry.ToolCall
    entry: Stored
    result: Stored | None = None

    @property
    def succeeded(self):
        return self.result is not None and not self.result.message.is_error


@attrs.define(eq=False)
class Work:
    """A model's request or a tool's run."""

    life: object
    address: str
    turn: int
    tick: int
    time: float
    ended: int | None = None
    interrupted: bool = False


@attrs.define(eq=False, kw_only=True)
class Run(Work):
    name: str
    call: StoredCall
    remote: bool  # A server runs it, and hears of it a little after the host has started it.
    output: str = ""


@attrs.frozen
class Departure:
    """Something that a turn sent out: a post, a message to an agent, or a reminder."""

    kind: str
    name: str
    source: Stored  # The entry whose commit let it go.
    tick: int


class StoreView:
    """The store's content as of its last commit, with the moment at which each part came."""

    def __init__(self):
        self.histories = defaultdict(list)
        self.read_marks = {}
        self.synced_marks = {}
        self.synced_tick = 0
        self.accepted = {}  # Writes as first stored, by address and id, and by address and name.
        self.calls = defaultdict(list)  # By name. An approved call is there twice.
        self.replies = {}  # By name.
        self._open_calls = {}

    def add(self, entry):
        message = entry.message
        if entry.write_id:
            self.accepted.setdefault((entry.address, entry.write_id), entry)
            self.accepted.setdefault((entry.address, entry.name), entry)
        if entry.seq is None:
            return
        entry.turn = self.turns_ended(entry.address)
        self.histories[entry.address].append(entry)
        for call in message.calls:
            self._open_calls[call.id] = stored = StoredCall(call, entry)
            self.calls[name_in(str(call.arguments))].append(stored)
        if message.call_id in self._open_calls:
            self._open_calls[message.call_id].result = entry
        if message.ending == "replied":
            self.replies[entry.name] = entry

    def remove(self, entry, *, undone):
        """A row has moved or gone. If a power cut has `undone` it, it was never there."""
        if undone:
            self.accepted = {key: it for key, it in self.accepted.items() if it is not entry}
            self.replies = {key: it for key, it in self.replies.items() if it is not entry}
            for calls in self.calls.values():
                calls[:] = [call for call in calls if call.entry is not entry]
                for call in calls:
                    call.result = None if call.result is entry else call.result
        if entry.seq is not None:
            self.histories[entry.address].remove(entry)

    def is_synced(self, entry):
        return entry is not None and entry.stamp.tick <= self.synced_tick

    def turns_ended(self, address):
        history = self.histories[address]
        return history[-1].turn + bool(history[-1].message.ending) if history else 0

    def is_in_turn(self, address):
        """A turn is open from when it has read something until its last entry."""
        mark = self.read_marks.get(address, 0)
        read = (entry for entry in reversed(self.histories[address]) if entry.seq <= mark)
        return not next((entry.message.ending for entry in read), "none yet")

    def turn(self, address, number):
        return [entry for entry in self.histories[address] if entry.turn == number]

    def origin(self, entry):
        """The origin of the question that the entry's turn answers."""
        questions = (it for it in self.turn(entry.address, entry.turn) if it.wakes)
        return next((origin_of(question.message) for question in questions), None)

    def entries(self):
        return [entry for history in self.histories.values() for entry in history]

    def calls_of(self, tool):
        """Pairs of a name and its latest call."""
        latest = ((name, calls[-1]) for name, calls in self.calls.items() if calls)
        return [(name, call) for name, call in latest if call.call.name.endswith(tool)]
