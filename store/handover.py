"""Handing a conversation to a person and back: pause, say and nudge."""

import math
from itertools import islice

import attrs

from tarry.messages.codec import from_json
from tarry.messages.conversations import Turns
from tarry.messages.errors import ConflictError
from tarry.messages.history import Channel, Message, Reply
from tarry.messages.turns import Turn
from tarry.messages.work import Outgoing
from tarry.messages.writes import AT_ONCE, Write
from tarry.store import alarms, approvals, erased, queue, steps
from tarry.store.address import Address
from tarry.store.admission import Accept
from tarry.store.marks import BetweenTurns
from tarry.store.operation import AddressOperation
from tarry.store.outbox import Post
from tarry.store.outline import Walker
from tarry.store.schema import Place
from tarry.store.transaction import Transaction

_LOOK_BACK = 1_000  # The last question, or a repeat of a `say`, is looked for in so many entries.
_MOST_LANDINGS = 10
_SAID = "SELECT 1 FROM entries WHERE address = ? AND seq > ? AND closes_turn = 1 AND body LIKE ?"
_UNREAD_IDS = "SELECT id FROM entries WHERE address = ? AND seq > ? ORDER BY seq DESC LIMIT 1000"


def _last_channel(tx: Transaction, address: Address) -> Channel | None:
    """The channel of the latest write that asked for a turn, where the agent would answer."""
    walker = Walker(tx, address)
    own_after = address.stretches()[-1].after  # A fork does not answer where its parent did.
    recent = islice(walker.walk(own_after, address.head, backwards=True), _LOOK_BACK)
    question = next((entry for entry in recent if entry.wakes), None)
    return walker.entry(question.seq).message.channel if question else None


@attrs.frozen
class SetPaused(AddressOperation[Turns]):
    """Hold an address's turns, or let them go on. One that has begun runs to its end."""

    is_paused: bool

    def apply(self, tx: Transaction) -> Turns:
        pending = tx.address(self.address).pending
        pending.is_paused = self.is_paused
        return Turns(self.is_paused, in_turn=pending.turn is not None)


@attrs.frozen
class Nudge(AddressOperation[Turns]):
    """Have the address take a turn with no new write, after any that it is in."""

    def apply(self, tx: Transaction) -> Turns:
        address = tx.address(self.address)
        pending = address.pending
        if pending.turn:
            pending.turn.is_followed = True
        elif address.head and not alarms.has_landed_cause(pending.alarms):
            channel = _last_channel(tx, address)
            steps.owe_turn(tx, address, channel.key if channel else None)
        return Turns(pending.is_paused, in_turn=pending.turn is not None)


@attrs.frozen
class Say(BetweenTurns[Reply]):
    """Store and post a person's reply, as the end of a turn that has read all before it."""

    message: Message  # It has its `ending` and its `reply_id`.
    has_reply_url: bool

    def change(self, tx: Transaction, address: Address) -> Reply | ConflictError:
        name, reply_id, text = address.name, self.message.reply_id, self.message.text
        assert reply_id
        is_repeat = tx.entries(
            _SAID, (name, address.head - _LOOK_BACK, f'%"replyId":"{reply_id}"%')
        )
        if is_repeat or erased.is_erased_id(tx.db, name, reply_id):
            return Reply(reply_id, name, text, in_reply_to=())
        if address.queued > _MOST_LANDINGS * queue.LANDING_WRITES or (
            address.queued and not tx.serving
        ):
            why = "Wait until they have" if tx.serving else "Resume the host first"
            return ConflictError(f"{name} has writes that have not landed. {why}.")
        approving = _take_out_approving_writes(tx, address)
        for _ in range(_MOST_LANDINGS):
            queue.land(tx, address, budget_bytes=math.inf, most_returned_bytes=0)
        answered = tuple(id for (id,) in tx.entries(_UNREAD_IDS, (name, address.read_mark)))[::-1]
        channel = _last_channel(tx, address)
        steps.mark_read(tx, address)
        steps.append(tx, address, Turn(tx.host, address.read_mark), self.message)
        address.pending.blocked = False
        tx.signals.add(f"{queue.REPLY_SIGNAL} {name}")
        if (channel or self.has_reply_url) and not address.pending.is_muted:
            Post(Outgoing(reply_id, name, text, tx.now, answered, channel)).apply(tx)
        for write in approving:
            Accept(write).apply(tx)
        return Reply(reply_id, name, text, answered)


def _take_out_approving_writes(tx: Transaction, address: Address) -> list[Write]:
    """An approved call runs only in a turn that reads its write, so that must follow the `say`."""
    writes = []
    for stored in approvals.unread_approving(tx, address):
        sql = "SELECT id, at, body FROM entries WHERE n = ?"
        [(id, at, body)] = tx.db.query(sql, (stored.n,))
        queue.remove(tx, address, stored, Place.RETRACTED)
        tx.db.query("DELETE FROM entries WHERE n = ?", (stored.n,))
        writes.append(Write.of(address.name, id, at, from_json(body, Message), AT_ONCE))
    return writes
