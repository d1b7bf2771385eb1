"""A plugin with commands of many shapes, and a hook. `install` lets a real host find it."""

import dataclasses
import shutil
from typing import Literal

import attrs

from tarry import NotFoundError
from tarry.messages.errors import InvalidInputError
from tarry.plugin import Command, Parts, WithStatus

CONFIG = "[plugins.notes]\n"


@attrs.frozen
class Note:
    text: str
    times_read: int
    tags: tuple[str, ...] = ()


@dataclasses.dataclass
class Status:
    """It has the name of one of Tarry's own classes."""

    note_count: int


def notes(context):
    stored = {}

    async def add(
        note_id: str, text: str, times_read: int = 0, tags: list[str] | None = None
    ) -> Note:
        """Keep a note.

        A second note with the same id replaces the first.
        """
        stored[note_id] = Note(text, times_read, tuple(tags or ()))
        return stored[note_id]

    async def get(note_id: str) -> Note:
        """Read a note."""
        if note_id not in stored:
            raise NotFoundError("There is no such note.")
        return stored[note_id]

    async def forget(note_id: str) -> None:
        """Forget a note."""
        stored.pop(note_id, None)

    async def search(tag: list[str] | None = None, exact: bool = False) -> dict[str, Note]:
        """Find the notes that have all of these tags."""
        return {id: note for id, note in stored.items() if set(tag or ()) <= set(note.tags)}

    async def count() -> Status:
        """Count the notes."""
        return Status(len(stored))

    async def misbehave(how: Literal["raise", "odd keys"]):
        """Do what a careless plugin might."""
        if how == "raise":
            raise RuntimeError("the s3cret is in this text")
        return {1: "\ud800"}

    async def hook(headers, read_body):
        if headers.get("x-password") != "open":
            raise InvalidInputError("wrong password")
        return WithStatus({"bytes": len(await read_body(10))}, 202)

    return Parts(
        commands=[
            Command("notes.add", add, "send"),
            Command("notes.get", get, "read", "GET /notes/{noteId}"),
            Command("notes.forget", forget, "manage", "DELETE /notes/{noteId}"),
            Command("notes.search", search, "read", "GET /notes"),
            Command("notes.count", count, "operate"),
            Command("notes.misbehave", misbehave, "operate"),
        ],
        routes={"notes": hook},
    )


def install(folder):
    """Returns the environment in which the plugin is installed."""
    info = folder / "notes_plugin-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: notes-plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[tarry.plugins]\nnotes = notes_plugin:notes\n")
    shutil.copy(__file__, folder)
    return {"PYTHONPATH": str(folder)}
