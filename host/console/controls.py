"""What each key does. No single key changes the host: each action asks first."""

import uuid
from collections.abc import Awaitable, Callable
from functools import partial

import attrs
import trio

from tarry.client import RefusedError
from tarry.console.managing import Managing
from tarry.console.source import Source
from tarry.console.state import Page, Prompt, Question, Refusal, State
from tarry.console.terminal import Key, Paste
from tarry.console.watch import FAILURES, Watch
from tarry.messages import json
from tarry.messages.errors import ModeChangeError
from tarry.messages.status import HostMode
from tarry.messages.work import Approval
from tarry.messages.writes import Receipt

_DRAIN_MS = 120_000
_NOTE_SECONDS = 6.0
_PAGE_LINES = 8
_ABANDON = (
    "This quiesces the host and cancels every live turn now. The turns are not retried. If "
    "writes are in memory only, resume before any restart."
)


def edit(prompt: Prompt, key: Key) -> None:
    before, after = prompt.before, prompt.after
    match key:
        case Paste(text):
            before += text
        case "backspace":
            before = before[:-1]
        case "delete":
            after = after[1:]
        case "left":
            before, after = before[:-1], before[-1:] + after
        case "right":
            before, after = before + after[:1], after[1:]
        case "home" | "c-a":
            before, after = "", before + after
        case "end" | "c-e":
            before, after = before + after, ""
        case "c-u":
            before = ""
        case "c-w":
            before = "".join(before.rstrip().rpartition(" ")[:2])
        case str() if len(key) == 1:
            before += key
    prompt.before, prompt.after = before, after


def _ways_out(error: Exception) -> tuple[str, ...]:
    if isinstance(error, RefusedError):
        return tuple(error.answer.get("commands", ()))
    return error.commands if isinstance(error, ModeChangeError) else ()


@attrs.define
class Controls:
    """Turns keys into changes of the state and into commands. It owns the unsent messages."""

    source: Source
    state: State
    watch: Watch
    nursery: trio.Nursery  # The actions run here. Cancelling it quits.
    on_change: Callable[[], None]
    quit_warning: str = ""  # It is set if quitting does more than detach.
    # Each address's draft is kept until the host has it.
    _drafts: dict[str, Prompt] = attrs.Factory(dict)
    # The id of a failed send is kept by its address and text, so that a retry is the same write.
    _failed: dict[tuple[str, str], str] = attrs.Factory(dict)

    def press(self, key: Key) -> None:
        dialog = self.state.dialog
        if key == "c-c":
            self.nursery.cancel_scope.cancel()
        elif key == "escape":
            self._open(None)
            if dialog is None:
                if self.state.page == "main" and not self.state.refusal:
                    self.state.prefix, self.state.found = None, ()
                self._turn_to("main")
        elif isinstance(dialog, Prompt) and key == "enter":
            self._open(None)
            dialog.accept(dialog.text)
        elif isinstance(dialog, Prompt):
            edit(dialog, key)
        elif not self._scroll(key):
            if not isinstance(dialog, Question):
                self._command(key)
            elif key in ("y", "n"):
                self._open(None)
                if key == "y":
                    dialog.accept()

    def _scroll(self, key: Key) -> bool:
        """A transcript and the log scroll back from their end, and all else down from its top."""
        state = self.state
        steps = {"pageup": -_PAGE_LINES, "pagedown": _PAGE_LINES}
        if state.front or state.page != "main":
            steps |= {"up": -1, "k": -1, "down": 1, "j": 1}
        if key not in steps:
            return False
        from_end = not state.front and state.page in ("main", "log")
        state.scroll = max(0, state.scroll + steps[key] * (-1 if from_end else 1))
        return True

    def _command(self, key: Key) -> None:
        address = self.state.transcript.address
        match key:
            case "up" | "k":
                self._move(-1)
            case "down" | "j":
                self._move(1)
            case "/":
                self._open(Prompt("Go to address", self._go_to))
            case "f":
                self._open(Prompt("Find the addresses that start with", self._find))
            case "enter" | "m" | Paste() if address:
                blank = Prompt(f"To {address}", partial(self._send, address))
                prompt = self._drafts.setdefault(address, blank)
                if isinstance(key, Paste):
                    edit(prompt, key)
                self._open(prompt)
            case "c" if address:
                text = "Its history stays valid, and the turn is not retried."
                self._ask(f"Cancel the turn of {address}?", text, partial(self._cancel, address))
            case "p":
                self._open(Prompt("Quiesce, with the reason", self._quiesce))
            case "x":
                abandon = partial(self._change_mode, "host.quiesce", timeout_ms=0, abandon=True)
                self._ask("Abandon?", _ABANDON, abandon)
            case "r" | "R":
                title = "Resume, even if an agent cannot run?" if key == "R" else "Resume?"
                resume = partial(self._change_mode, "host.resume", force=key == "R")
                self._ask(title, "Queued writes land, and turns start again.", resume)
            case "a" | "d":
                self._ask_about_approval("approve" if key == "a" else "deny")
            case "tab":
                self._choose_next_approval()
            case "i":
                self._turn_to("details")
            case "l":
                self._turn_to("log")
            case "?":
                self._turn_to("help")
            case "q" if self.quit_warning:
                self._open(Question("Quit?", self.quit_warning, self.nursery.cancel_scope.cancel))
            case "q":
                self.nursery.cancel_scope.cancel()
            case _ if address:
                managing = Managing(self.source, self.state, self.watch, self._start, address)
                if dialog := managing.dialog_for(key):
                    self._open(dialog)

    def _open(self, dialog: Prompt | Question | None) -> None:
        self.state.dialog, self.state.scroll = dialog, 0

    def _turn_to(self, page: Page) -> None:
        self.state.refusal, self.state.scroll = None, 0
        self.state.page = "main" if self.state.page == page else page

    def _move(self, rows: int) -> None:
        if names := self.state.names:
            place = names.index(self.state.transcript.address) + rows
            self.watch.select(names[min(max(place, 0), len(names) - 1)])

    def _go_to(self, address: str) -> None:
        if address := address.strip():
            self.state.page = "main"
            self.watch.select(address)

    def _find(self, prefix: str) -> None:
        state = self.state
        state.page, state.prefix, state.found = "main", prefix.strip(), ()

        async def find() -> str:
            await self.watch.find(prefix.strip())
            if not state.found:
                return "No address starts with that. Press esc to see the busiest again."
            self.watch.select(state.found[0].address)
            return "Press esc to see the busiest again."

        self._start(find)

    def _choose_next_approval(self) -> None:
        state = self.state
        if approval := state.approval:
            if approval.agent == state.transcript.address:
                place = state.approvals.index(approval) + 1
                approval = state.approvals[place % len(state.approvals)]
            state.chosen = approval.id
            self._go_to(approval.agent)

    def _ask_about_approval(self, decision: str) -> None:
        approval = self.state.approval
        if approval is None:
            self.nursery.start_soon(self._show_note, "No approval is pending.")
            return

        async def decide() -> str:
            await self.source.call("approval.decide", Approval, id=approval.id, decision=decision)
            return f"{'Approved' if decision == 'approve' else 'Denied'} {approval.tool}."

        arguments = json.lenient_dumps(approval.arguments, indent=2, ensure_ascii=False)
        tool = f"{approval.tool} of {approval.server}" if approval.server else approval.tool
        text = f"{approval.agent} asks to call {tool} with {arguments}"
        self._ask(f"{decision.title()} {approval.tool}?", text, decide)

    def _send(self, address: str, text: str) -> None:
        """A text that failed has the same id when it is sent again, so it cannot land twice."""
        draft = self._drafts.pop(address)
        if not text.strip():
            return
        id = self._failed.pop((address, text), f"console-{uuid.uuid4().hex}")

        async def send() -> str:
            try:
                await self.source.call(
                    "message.send",
                    Receipt,
                    address=address,
                    text=text,
                    id=id,
                    sender="console",
                    wake=True,
                )
            except FAILURES:
                self._failed[address, text] = id
                self._drafts.setdefault(address, draft)
                raise
            return f"Sent to {address}, and on disk."

        self._start(send)

    async def _cancel(self, address: str) -> str:
        cancelled = await self.source.call("agent.cancel", bool, address=address)
        return f"Cancelled the turn of {address}." if cancelled else f"{address} has no turn."

    def _quiesce(self, reason: str) -> None:
        drain = {"reason": reason.strip() or None, "timeout_ms": _DRAIN_MS}
        self._start(partial(self._change_mode, "host.quiesce", **drain))

    async def _change_mode(self, command: str, **parameters: object) -> str:
        mode = await self.source.call(command, HostMode, **parameters)
        if mode.held_writes:
            return f"Done, but writes are still in memory only: {mode.held_writes:,}."
        if not mode.quiesced:
            return "The host is serving."
        return "Quiesced and drained." if mode.drained else "Quiesced, but turns are still alive."

    def _ask(self, title: str, text: str, action: Callable[[], Awaitable[str]]) -> None:
        self._open(Question(title, text, partial(self._start, action)))

    def _start(self, action: Callable[[], Awaitable[str]]) -> None:
        """Actions run beside the keys, so a resume can end a quiesce that is still draining."""
        self.state.refusal = None
        self.nursery.start_soon(self._run, action)

    async def _run(self, action: Callable[[], Awaitable[str]]) -> None:
        try:
            note = await action()
        except FAILURES as error:
            self.state.refusal, self.state.scroll = Refusal(str(error), _ways_out(error)), 0
            self.watch.refresh()
        else:
            self.watch.refresh()
            await self._show_note(note)

    async def _show_note(self, note: str) -> None:
        self.state.note = note
        self.on_change()
        await trio.sleep(_NOTE_SECONDS)
        if self.state.note is note:
            self.state.note = ""
