"""Whose notes an address has, and the limits that hold for agents and people alike."""

import unicodedata

import attrs

from tarry.messages.errors import ConflictError, InvalidInputError
from tarry.messages.notes import Note
from tarry.messages.writes import agent_of
from tarry.plugin import Intake, Reader
from tarry.store import notes

NAME_CHARS = 100
TEXT_CHARS = 4_000
MOST_NOTES = 10_000


def checked_name(name: str) -> str:
    """The name as it is stored. Raises `InvalidInputError`."""
    name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(name) <= NAME_CHARS or not name.isprintable():
        raise InvalidInputError(f"A note's name must be 1 to {NAME_CHARS} printable characters.")
    return name


@attrs.frozen
class Notebooks:
    """Reads the config and the store, and changes nothing."""

    _intake: Intake
    _reader: Reader

    def is_shared(self, address: str) -> bool:
        return self._intake.agent(address).memory == "agent"

    def of(self, address: str) -> str:
        """The name of the address's notebook. Raises `ConflictError` if it has none."""
        if not self._intake.agent(address).memory:
            raise ConflictError(f"{agent_of(address)} has no notes, as its memory is not set.")
        return notes.SHARED + agent_of(address) if self.is_shared(address) else f"address/{address}"

    async def check(self, notebook: str, note: Note) -> bool:
        """Whether the note would replace another. Raises if it is not within the limits."""
        if not note.text.strip() or len(note.text) > TEXT_CHARS:
            raise InvalidInputError(f"A note's text must have from 1 to {TEXT_CHARS} characters.")
        if await self._reader.read(notes.find, notebook, note.name):
            return True
        if await self._reader.read(notes.count, notebook) >= MOST_NOTES:
            raise ConflictError(f"There are {MOST_NOTES} notes already. Delete one first.")
        return False
