"""What is stored of a chat: where each message belongs, the cursor, and which host receives.

The text of a person's message is only in its write. A row here is stored after that write is on
disk, so a message that has a row needs no second look.
"""

from collections.abc import Collection, Sequence

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.store import erased, leases
from tarry.store.database import Database
from tarry.store.facts import fact, lock_of, set_fact
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

_MOST_THREADS = 1_000
_INSERT = (
    "INSERT INTO chat_messages (chat, room, id, address, thread, at, post_key, body) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id, room, chat) DO "
)


@attrs.frozen(kw_only=True)
class ChatMessage:
    """One message that the bot has heard or posted."""

    chat: str
    room: str
    id: str
    address: str  # It is empty for an alert or a page that is about no one address.
    thread: str | None  # An answer to it goes into this thread. A direct chat needs none.
    at: float
    # These fields belong to a person's message.
    author: str | None = None
    write_id: str | None = None  # This write has its latest version.
    digest: str | None = None  # This tells an edit that changes nothing.
    wakes: bool = False  # Its latest version has asked for a turn.
    has_woken: bool = False  # Some version has.
    # These fields belong to one of the bot's posts.
    post_key: str | None = None
    topic: str | None = None  # An address's unasked posts of one topic share a thread.
    text: str | None = None  # It is kept only for a request for approval, which is changed later.


def _select(db: Database, where: str, *values: object) -> list[ChatMessage]:
    rows = db.query(f"SELECT body FROM chat_messages WHERE {where}", values)
    return [from_json(body, ChatMessage) for (body,) in rows]


def find_all(db: Database, chat: str, ids: Collection[str]) -> list[ChatMessage]:
    """The chat's messages that have these ids, in any room."""
    rows = db.query_in("SELECT chat, body FROM chat_messages WHERE id IN ?", ids) if ids else []
    return [from_json(body, ChatMessage) for its_chat, body in rows if its_chat == chat]


def find_post(db: Database, key: str) -> ChatMessage | None:
    return next(iter(_select(db, "post_key = ? ORDER BY n DESC LIMIT 1", key)), None)


def latest_of(db: Database, address: str) -> ChatMessage | None:
    return next(iter(_select(db, "address = ? ORDER BY at DESC, n DESC LIMIT 1", address)), None)


def thread_of_topic(
    db: Database, address: str, chat: str, room: str, topic: str, since: float
) -> str | None:
    """The thread in which the address has last posted on this topic, if it has since the date."""
    where = "address = ? AND at > ? AND chat = ? AND room = ? ORDER BY at DESC, n DESC LIMIT 100"
    posts = _select(db, where, address, since, chat, room)
    return next((post.thread for post in posts if post.topic == topic), None)


def threads_since(db: Database, chat: str, since: float) -> list[tuple[str, str]]:
    sql = (
        "SELECT room, thread FROM chat_messages WHERE chat = ? AND at > ? AND thread IS NOT NULL "
        "GROUP BY room, thread ORDER BY max(at) DESC LIMIT ?"
    )
    return [(room, thread) for room, thread in db.query(sql, (chat, since, _MOST_THREADS))]


def _without_erased(db: Database, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """A post or a write may have been on its way while its address was erased."""
    addresses = erased.erased_among(db, {message.address for message in messages})
    kept = []
    for it in messages:
        if it.address in addresses and (
            erased.is_erased_id(db, it.address, it.write_id)
            if it.write_id
            else erased.is_gone(db, it.address)
        ):
            erased.note_ids(db, [erased.hash_of(it.chat, it.room, it.id)])
        else:
            kept.append(it)
    return kept


@attrs.frozen
class NoteMessages(Operation[None]):
    """Store messages. With `replaces`, each takes the place of any row that it has already."""

    messages: Sequence[ChatMessage]
    replaces: bool = True

    def apply(self, tx: Transaction) -> None:
        rows = [
            (m.chat, m.room, m.id, m.address, m.thread, m.at, m.post_key, to_json(m).decode())
            for m in _without_erased(tx.db, self.messages)
        ]
        action = "UPDATE SET body = excluded.body" if self.replaces else "NOTHING"
        tx.db.execute_many(_INSERT + action, rows)


@attrs.frozen
class Receiver:
    """Which host receives a chat's events, and how far it has come."""

    host: str
    cursor: str | None = None


def receiver_of(db: Database, name: str) -> Receiver | None:
    body = fact(db, name)
    return from_json(body, Receiver) if body else None


@attrs.frozen
class Receive(Operation[Receiver]):
    """Become the receiver, unless another live host is, and then store `cursor` if it is given."""

    name: str  # This is the name of the fact.
    cursor: str | None = None

    def locks(self, db: Database) -> tuple[str]:
        return (lock_of(self.name),)

    def apply(self, tx: Transaction) -> Receiver:
        stored = receiver_of(tx.db, self.name) or Receiver(tx.host)
        if tx.shared and stored.host != tx.host and leases.is_alive(tx.db, stored.host):
            return stored
        receiver = Receiver(tx.host, self.cursor or stored.cursor)
        set_fact(tx.db, self.name, to_json(receiver).decode())
        return receiver
