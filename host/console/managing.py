"""The keys that manage the selected conversation. Each asks before it changes anything."""

import re
import uuid
from collections.abc import Awaitable, Callable
from functools import partial

import attrs
import trio

from tarry.console.source import Source
from tarry.console.state import Prompt, Question, State
from tarry.console.watch import Watch
from tarry.messages.errors import InvalidInputError
from tarry.messages.transfer import Export, ExportWriter, Format, messages_in

_UNDO = (
    "The model no longer sees the turn. Its waiting approvals, reminders and unsent reply are "
    "withdrawn. What its tools did stays done."
)
_REDO = "The model sees the turn again."
_RESET = "The history is kept, and the model can no longer reach it."
_PAUSE = "It keeps accepting messages, and takes no turn. Press s to answer in the agent's place."
_UNPAUSE = "The agent reads it all, and answers what came after the last thing that you said."
_ERASE = "Its history, delegated tasks, notes, reminders, approvals and replies are gone for good."

Action = Callable[[], Awaitable[str]]


@attrs.frozen
class Managing:
    """Makes the dialog that each key opens for one address, and runs what the user accepts."""

    _source: Source
    _state: State
    _watch: Watch
    _start: Callable[[Action], None]
    _address: str

    def dialog_for(self, key: object) -> Prompt | Question | None:
        address = self._address
        match key:
            case "u":
                undo = partial(self._run, "agent.undo", "The turn is undone.")
                return self._question(f"Undo the last turn of {address}?", _UNDO, undo)
            case "U":
                redo = partial(self._run, "agent.redo", "The turn is back.")
                return self._question(f"Redo a turn of {address}?", _REDO, redo)
            case "h":
                prompt = self._prompt("Hide the entries FIRST [LAST]", self._hide)
                return attrs.evolve(prompt, shows_seqs=True)
            case "z":
                reset = partial(self._run, "agent.reset", f"{address} starts afresh.")
                return self._question(f"Reset {address}?", _RESET, reset)
            case "F":
                prompt = self._prompt("Fork to ADDRESS [SEQ]", self._fork)
                return attrs.evolve(prompt, before=f"{address}-fork", shows_seqs=True)
            case "C":
                return self._prompt("Own context, or - for none", partial(self._set, "context"))
            case "M":
                return self._prompt("Own model, or - for none", partial(self._set, "model"))
            case "P" if self._state.is_paused(address):
                unpause = partial(self._run, "agent.unpause", f"{address} is back with its agent.")
                return self._question(f"Unpause {address}?", _UNPAUSE, unpause)
            case "P":
                pause = partial(self._run, "agent.pause", f"{address} is paused.")
                return self._question(f"Pause {address}?", _PAUSE, pause)
            case "s":
                return self._prompt(f"Say as {address}", self._say)
            case "e":
                return self._prompt("Export to a new .json or .md file", self._export)
            case "I":
                return self._prompt("Import from the file", self._import)
            case "E":
                erase = partial(self._run, "agent.erase", f"{address} is erased.")
                return self._question(f"Erase {address}?", _ERASE, erase)
        return None

    def _question(self, title: str, text: str, action: Action) -> Question:
        return Question(title, text, partial(self._start, action))

    def _prompt(self, label: str, action: Callable[[str], Awaitable[str]]) -> Prompt:
        def accept(text: str) -> None:
            if text.strip():
                self._start(partial(action, text.strip()))

        return Prompt(label, accept)

    async def _run(self, command: str, note: str, **parameters: object) -> str:
        await self._source.call(command, object, address=self._address, **parameters)
        return note

    async def _hide(self, text: str) -> str:
        found = re.fullmatch(r"#?(\d{1,18})(?:[\s-]+#?(\d{1,18}))?", text)
        if not found:
            raise InvalidInputError("Give the number of an entry, or those of the first and last.")
        seqs = {"from": int(found[1]), "to": int(found[2] or found[1])}
        return await self._run("agent.hide", "The model no longer sees those entries.", **seqs)

    async def _fork(self, text: str) -> str:
        found = re.fullmatch(r"(.*\S)\s+#?(\d{1,18})", text)
        to, at = (found[1], int(found[2])) if found else (text, None)
        note = await self._run("agent.fork", f"{to} is a fork, and posts nowhere.", to=to, at=at)
        self._watch.select(to)
        return note

    async def _set(self, name: str, text: str) -> str:
        value = "" if text == "-" else text
        note = f"{self._address} has {'its' if value else 'no'} own {name}."
        return await self._run("agent.settings", note, **{name: value})

    async def _say(self, text: str) -> str:
        return await self._run("agent.say", "Said.", text=text, id=f"console-{uuid.uuid4().hex}")

    async def _export(self, name: str) -> str:
        format: Format = "markdown" if name.endswith(".md") else "json"
        path, writer, page = (
            await trio.Path(name).expanduser(),
            ExportWriter(format),
            Export(next=0),
        )
        async with await path.open("xb") as file:
            try:
                while page.next is not None:
                    page = await self._source.call(
                        "agent.export",
                        Export,
                        address=self._address,
                        format=format,
                        after=page.next,
                    )
                    await file.write(writer.part(page.messages, page.markdown))
                await file.write(writer.end())
            except BaseException:  # A part of a history must not pass for the whole.
                with trio.CancelScope(shield=True):
                    await path.unlink()
                raise
        return f"Exported to {name}."

    async def _import(self, name: str) -> str:
        messages = messages_in(await (await trio.Path(name).expanduser()).read_bytes())
        return await self._run("agent.import", f"Imported {name}.", messages=messages)
