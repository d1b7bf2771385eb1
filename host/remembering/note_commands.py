"""How people read and correct an agent's notes."""

from collections.abc import Callable

import attrs

from tarry.messages.access import OWNER, Grant, Right
from tarry.messages.codec import iso_time
from tarry.messages.errors import ForbiddenError, InvalidInputError, NotFoundError
from tarry.messages.notes import Note
from tarry.messages.text import clean
from tarry.messages.writes import agent_of
from tarry.plugin import Caller, Command, Reader, Writer
from tarry.remembering.notebooks import Notebooks, checked_name
from tarry.store import notes

MOST_LISTED = 1_000


@attrs.frozen
class Notes:
    """The notes as people reach them. Programs find this as `host.features.memory`."""

    _notebooks: Notebooks
    _writer: Writer
    _reader: Reader
    _now: Callable[[], float]

    async def page(
        self, address: str, after: str = "", limit: int = 100, *, by: Grant = OWNER
    ) -> list[Note]:
        """The notes that the address can search, in the order of their names."""
        notebook = self._open(address, "read", by)
        if not 1 <= limit <= MOST_LISTED:
            raise InvalidInputError(f"limit must be from 1 to {MOST_LISTED}.")
        return await self._reader.read(notes.page, notebook, after and checked_name(after), limit)

    async def set(self, address: str, name: str, text: str, *, by: Grant = OWNER) -> Note:
        """Write a note, or correct the one that has this name."""
        notebook = self._open(address, "manage", by)
        note = Note(
            name=checked_name(name),
            text=clean(text),
            at=iso_time(self._now()),
            address=None if self._notebooks.is_shared(address) else address,
            set_by=by.name,
            origins=() if by.source == OWNER.source else (by.source,),
        )
        await self._notebooks.check(notebook, note)
        return await self._writer.commit_soon(notes.SetNote(notebook, note))

    async def delete(self, address: str, name: str, *, by: Grant = OWNER) -> None:
        """Raises `NotFoundError` if there is no such note."""
        notebook = self._open(address, "manage", by)
        if not await self._writer.commit_soon(notes.DeleteNote(notebook, checked_name(name))):
            raise NotFoundError(f"{address} has no note {name!r}.")

    def _open(self, address: str, right: Right, grant: Grant) -> str:
        grant.require(right, address)
        notebook, agent = self._notebooks.of(address), agent_of(address)
        if self._notebooks.is_shared(address) and not grant.covers_agent(agent):
            raise ForbiddenError(
                f"All the addresses of {agent} share these notes, so {grant.name} needs both "
                f'"{agent}" and "{agent}:*" among its agents.'
            )
        return notebook


def note_commands(kept: Notes) -> list[Command]:
    async def listed(caller: Caller, address: str, after: str = "", limit: int = 100) -> list[Note]:
        """List the notes that an address can search, by name. `after` is a page's last name."""
        return await kept.page(address, after, limit, by=caller.grant)

    async def set_note(caller: Caller, address: str, name: str, text: str) -> Note:
        """Write a note, or correct the one that has this name."""
        return await kept.set(address, name, text, by=caller.grant)

    async def delete(caller: Caller, address: str, name: str) -> bool:
        """Delete a note."""
        await kept.delete(address, name, by=caller.grant)
        return True

    path = "/memory/{address}"
    return [
        Command("note.list", listed, "read", f"GET {path}", key="notes"),
        Command("note.set", set_note, "manage", f"POST {path}"),
        Command("note.delete", delete, "manage", f"DELETE {path}/{{name}}", key="deleted"),
    ]
