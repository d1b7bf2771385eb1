"""The tools with which an agent keeps notes.

No note is ever put into the system prompt or a tool's description. Notes reach a model only as
results, at the end of its history, so they leave the cached prefix as it is.
"""

import string
from collections.abc import Callable

import attrs

from tarry.messages import json
from tarry.messages.codec import iso_time
from tarry.messages.errors import ConflictError, InvalidInputError
from tarry.messages.history import Text
from tarry.messages.notes import Note
from tarry.plugin import Invocation, Reader, Tool, ToolOutput, function_tool
from tarry.remembering.notebooks import Notebooks, checked_name
from tarry.store import notes

_RESULTS = 10
_WORDS = 12
_WORD_CHARS = 100
_MOST_PAGES = 10_000


def instructions(*, is_shared: bool) -> str:
    whose = (
        "All your conversations share them, so keep out what only one person may see."
        if is_shared
        else "Only this conversation sees them."
    )
    return (
        f"You have notes, which outlast your context. {whose} Use search_notes when something "
        "learnt earlier may help, and write_note for what will matter later."
    )


def _line(note: Note) -> str:
    """As JSON, no text can pass for a note of its own."""
    return json.to_text({"name": note.name, "text": note.text, "at": note.at})


@attrs.frozen
class NoteTools:
    """The notes are in the store. A tool's docstring here is written for the model."""

    _notebooks: Notebooks
    _reader: Reader
    _now: Callable[[], float]

    def tools(self) -> list[Tool]:
        return [
            attrs.evolve(function_tool(self.write_note), atomic=True),
            attrs.evolve(function_tool(self.search_notes), atomic=True, idempotent=True),
            attrs.evolve(function_tool(self.delete_note), atomic=True),
        ]

    async def write_note(self, invocation: Invocation, name: str, text: str) -> ToolOutput:
        """Keep a note under a short name. It replaces any note that has that name."""
        notebook = self._notebooks.of(invocation.address)
        try:
            note = Note(
                name=checked_name(name),
                text=text,
                at=iso_time(self._now()),
                address=invocation.address,
                call_id=invocation.call.id,
                origins=invocation.origins,
            )
            replaces = await self._notebooks.check(notebook, note)
        except (InvalidInputError, ConflictError) as error:
            return ToolOutput.error(str(error))
        answer = f"The note {note.name!r} is {'replaced' if replaces else 'written'}."
        return ToolOutput.of(answer, notes.SetNote(notebook, note))

    async def search_notes(
        self, invocation: Invocation, query: str = "", page: int = 1
    ) -> ToolOutput:
        """Find the notes that have the most of the query's words. No query gives the newest."""
        if not 1 <= page <= _MOST_PAGES:
            return ToolOutput.error(f"page must be from 1 to {_MOST_PAGES}.")
        stripped = (word.strip(string.punctuation) or word for word in query.split())
        words = [word[:_WORD_CHARS] for word in dict.fromkeys(stripped)][:_WORDS]
        notebook, skip = self._notebooks.of(invocation.address), (page - 1) * _RESULTS
        found = await self._reader.read(notes.search, notebook, words, skip, _RESULTS + 1)
        shown = found[:_RESULTS]
        lines = [_line(note) for note in shown] or ["No note was found."]
        if len(found) > _RESULTS:
            lines.append(f"There are more on page {page + 1}.")
        origins = tuple(dict.fromkeys(origin for note in shown for origin in note.origins))
        return ToolOutput((Text("\n".join(lines)),), origins=origins)

    async def delete_note(self, invocation: Invocation, name: str) -> ToolOutput:
        """Delete the note that has this name."""
        notebook = self._notebooks.of(invocation.address)
        try:
            name = checked_name(name)
        except InvalidInputError as error:
            return ToolOutput.error(str(error))
        if not await self._reader.read(notes.find, notebook, name):
            return ToolOutput.error(f"There is no note {name!r}.")
        return ToolOutput.of(f"The note {name!r} is deleted.", notes.DeleteNote(notebook, name))
