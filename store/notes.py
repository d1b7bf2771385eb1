"""Agents' notes. A notebook has those of one address, or those that an agent's addresses share."""

import re
import unicodedata
from collections.abc import Sequence

import attrs

from tarry.messages.codec import from_json, to_json
from tarry.messages.notes import Note
from tarry.store.database import Database
from tarry.store.facts import lock_of
from tarry.store.operation import Operation
from tarry.store.transaction import Transaction

SHARED = "agent/"  # The name of a shared notebook starts with this.


def _folded(text: str) -> str:
    """The form that searches compare. The databases differ on case, and PostgreSQL takes no NUL."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")


def _select(db: Database, where: str, *values: object) -> list[Note]:
    rows = db.query(f"SELECT body FROM notes WHERE notebook = ? {where}", values)
    return [from_json(body, Note) for (body,) in rows]


def find(db: Database, notebook: str, name: str) -> Note | None:
    return next(iter(_select(db, "AND name = ?", notebook, name)), None)


def count(db: Database, notebook: str) -> int:
    total: int = db.query("SELECT count(*) FROM notes WHERE notebook = ?", (notebook,))[0][0]
    return total


def page(db: Database, notebook: str, after: str, limit: int) -> list[Note]:
    return _select(db, "AND name > ? ORDER BY name LIMIT ?", notebook, after, limit)


def search(db: Database, notebook: str, words: Sequence[str], skip: int, limit: int) -> list[Note]:
    """The notes that have the most of the words come first, and among those the newest."""
    newest = "at DESC, name LIMIT ? OFFSET ?"
    if not words:
        return _select(db, f"ORDER BY {newest}", notebook, limit, skip)
    patterns = ["%" + re.sub(r"[!%_]", r"!\g<0>", _folded(word)) + "%" for word in words]
    score = " + ".join(["CASE WHEN words LIKE ? ESCAPE '!' THEN 1 ELSE 0 END"] * len(words))
    where = f"AND {score} > 0 ORDER BY {score} DESC, {newest}"
    return _select(db, where, notebook, *patterns, *patterns, limit, skip)


def erase(db: Database, address: str) -> None:
    """Delete the address's own notes, and the shared ones that it was the last to write."""
    db.query("DELETE FROM notes WHERE address = ?", (address,))


def leave_shared(db: Database, address: str) -> None:
    """Have the shared notes that the address was the last to write outlast its erasure."""
    sql = "UPDATE notes SET address = NULL WHERE address = ? AND notebook LIKE ?"
    db.query(sql, (address, f"{SHARED}%"))


def _lock(notebook: str) -> str:
    return lock_of(f"notes/{notebook}")


@attrs.frozen
class SetNote(Operation[Note]):
    """Store a note in the place of any that has its name. Gives the note as it is stored.

    A person's correction may keep some of the old text, so it keeps the old source too.
    """

    notebook: str
    note: Note

    def locks(self, db: Database) -> tuple[str]:
        return (_lock(self.notebook),)

    def apply(self, tx: Transaction) -> Note:
        tx.require_lock(_lock(self.notebook))
        note = self.note
        if note.set_by and (old := find(tx.db, self.notebook, note.name)):
            origins = tuple(dict.fromkeys([*old.origins, *note.origins]))
            note = attrs.evolve(note, address=old.address, call_id=old.call_id, origins=origins)
        DeleteNote(self.notebook, note.name).apply(tx)
        words, body = _folded(f"{note.name}\n{note.text}"), to_json(note).decode()
        tx.db.query(
            "INSERT INTO notes (notebook, name, address, at, words, body) "
            "VALUES (?, ?, ?, ?, ?, ?)",
            (self.notebook, note.name, note.address, tx.now, words, body),
        )
        return note


@attrs.frozen
class DeleteNote(Operation[bool]):
    """Delete a note. Gives whether there was one."""

    notebook: str
    name: str

    def locks(self, db: Database) -> tuple[str]:
        return (_lock(self.notebook),)

    def apply(self, tx: Transaction) -> bool:
        tx.require_lock(_lock(self.notebook))
        sql = "DELETE FROM notes WHERE notebook = ? AND name = ? RETURNING 1"
        return bool(tx.db.query(sql, (self.notebook, self.name)))
