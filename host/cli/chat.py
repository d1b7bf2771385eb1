"""`tarry chat` at a terminal: streamed Markdown, tool calls, and approvals to decide."""

import os
import select
import signal
import sys
import termios
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import attrs
from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.segment import Segment
from rich.spinner import Spinner
from rich.text import Text

from tarry.approvals.texts import call_text
from tarry.client import Client
from tarry.messages import json
from tarry.messages.codec import converter
from tarry.messages.errors import ForbiddenError, TarryError
from tarry.messages.history import Reply
from tarry.messages.stream import StreamEvent, TextDelta, TextVoid, ToolEnded, ToolStarted
from tarry.messages.text import printable
from tarry.messages.work import Approval, decision_id
from tarry.printing import say
from tarry.remote import BlockingHost

Fields = dict[str, Any]
Decision = Literal["approve", "deny"]

# With HTML on, rich would leave out whatever a model writes between angle brackets.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_POLL_SECONDS = 0.2
_REDRAW_SECONDS = 0.1
_LOCAL_MODES = 3  # This is the place of the echo flag in what `tcgetattr` gives.
_DECISIONS: dict[str, Decision] = {"y": "approve", "yes": "approve", "n": "deny", "no": "deny"}
_TAIL_CHARS = 20_000  # While a text grows, only so much of its end is drawn again and again.


@attrs.define
class ModelText:
    """A model's Markdown. While it grows, only the lines that fit the screen are drawn."""

    text: str = ""
    is_growing: bool = False
    _spinner: Spinner = attrs.Factory(lambda: Spinner("line", style="dim"))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        markdown = Markdown("", hyperlinks=False)  # A link shows where it leads.
        text = self.text[-_TAIL_CHARS:] if self.is_growing else self.text
        markdown.parsed = _PARSER.parse(printable(text))
        lines = console.render_lines(markdown, options.update(height=None), pad=False)
        for line in lines[-max(console.height - 2, 1) :] if self.is_growing else lines:
            # An entity such as `&#x202e;` becomes a control code only when it is parsed.
            yield from (Segment(printable(part.text), part.style) for part in line)
            yield Segment.line()
        if self.is_growing:
            yield self._spinner


@contextmanager
def _redrawn(console: Console, text: ModelText) -> Iterator[threading.Lock]:
    """Keep drawing `text` below the other output. Whoever prints must hold the lock.

    Rich's own thread can redraw in the middle of a print, which then erases too many lines.
    """
    drawing, done = threading.Lock(), threading.Event()

    def redraw() -> None:
        while not done.wait(_REDRAW_SECONDS):
            with drawing:
                live.refresh()

    with Live(text, console=console, transient=True, auto_refresh=False) as live:
        thread = threading.Thread(target=redraw, daemon=True)
        thread.start()
        try:
            yield drawing
        finally:
            done.set()
            thread.join()


@contextmanager
def _without_echo() -> Iterator[None]:
    """Typed keys wait unseen, since their echo would move the cursor under a redrawn text."""
    modes = termios.tcgetattr(sys.stdin)
    quiet = list(modes)
    quiet[_LOCAL_MODES] &= ~(termios.ECHO | termios.ECHONL)
    # By default these signals end the process at once, which would leave the echo off.
    handlers = {
        each: signal.signal(each, lambda number, _: sys.exit(128 + number))
        for each in (signal.SIGTERM, signal.SIGQUIT)
    }
    try:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, quiet)
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)
        for each, handler in handlers.items():
            signal.signal(each, handler)


def _take_typed_lines() -> list[str]:
    """Empty the terminal's input, and give the lines in it that were ended with Enter."""
    typed = b""
    while select.select([sys.stdin], [], [], 0)[0] and (more := os.read(sys.stdin.fileno(), 4096)):
        typed += more
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    *lines, _unended = typed.decode(sys.stdin.encoding, "replace").replace("\r", "\n").split("\n")
    return [line for line in lines if line.strip()]


def show_turn(console: Console, events: Iterable[StreamEvent]) -> None:
    growing = ModelText(is_growing=True)

    def finish_text(text: str) -> None:
        growing.text = ""
        if text.strip():
            console.print(ModelText(text))

    def show_line(text: str, style: str) -> None:
        line = Text(printable(" ".join(text[:1_000].split())), style)
        console.print(line, no_wrap=True, overflow="ellipsis")

    def show(event: StreamEvent) -> None:
        match event:
            case TextDelta(text):
                growing.text += text
            case TextVoid():
                growing.text = ""
            case ToolStarted(call):
                finish_text(growing.text)
                arguments = json.lenient_dumps(call.arguments, ensure_ascii=False)
                show_line(f"calls {call.name} {arguments}", "cyan")
            case ToolEnded(_, text, is_error):
                show_line(
                    f"{'failed' if is_error else 'got'}: {text}", "red" if is_error else "dim"
                )
            case Reply():
                unfinished = growing.text if event.ending == "cut_off" else ""
                finish_text(event.text or unfinished)
                if not event.text:
                    show_line(f"(no reply: {event.ending})", "dim")

    with _redrawn(console, growing) as drawing:
        for event in events:
            with drawing:
                show(event)


@attrs.frozen
class StreamedTurns:
    """The turns of a host of this version."""

    _host: BlockingHost

    def stream(self, address: str, text: str) -> Iterator[StreamEvent]:
        return self._host.stream(address, text)

    def decide(self, approval: Approval, decision: Decision, reason: str) -> Iterator[StreamEvent]:
        """The decision reaches the agent as a write, and this gives the turn that reads it."""
        decided = self._host.features.approvals.decide(approval.id, decision, reason or None)
        return self._host.follow(approval.agent, decision_id(approval.id, decided.state))


@attrs.frozen
class UnstreamedTurns:
    """The turns of a host of the first release, which gives only their replies."""

    _client: Client
    _wait_for_reply: Callable[[Fields], Fields]

    def stream(self, address: str, text: str) -> Iterator[StreamEvent]:
        id = uuid.uuid4().hex
        self._client.call("message.send", address=address, text=text, id=id, wake=True)
        return self._follow(address, id)

    def decide(self, approval: Approval, decision: Decision, reason: str) -> Iterator[StreamEvent]:
        """Such a host takes no reason, and only the history has the id of the decision's write."""
        self._client.call("approval.decide", id=approval.id, decision=decision)
        if reason:
            say("This host is too old to pass the reason on.")
        while True:
            page = self._client.call(
                "agent.history", address=approval.agent, limit=100, newest=True
            )
            for entry in page["entries"]:
                if entry.get("source") == "approval" and approval.id in entry["text"]:
                    yield from self._follow(approval.agent, entry["writeId"])
                    return
            time.sleep(_POLL_SECONDS)

    def _follow(self, address: str, id: str) -> Iterator[StreamEvent]:
        receipt = self._wait_for_reply(self._client.call("message.receipt", address=address, id=id))
        yield Reply("", address, receipt.get("reply", ""), (id,), receipt.get("ending", "silent"))


@attrs.frozen
class Chat:
    """One person's talk with one address. It asks about each approval once."""

    _address: str
    _client: Client
    _turns: StreamedTurns | UnstreamedTurns
    _console: Console = attrs.Factory(lambda: Console(markup=False, emoji=False, highlight=False))
    _asked: set[str] = attrs.Factory(set)
    _typed_ahead: deque[str] = attrs.Factory(deque)  # These were typed before a question came.

    def run(self) -> None:
        try:
            self._offer_approvals()
            while True:
                if (text := self._next_line()).strip():
                    with self._errors_shown():
                        self._show(self._turns.stream(self._address, text))
                        self._offer_approvals()
        except EOFError:
            self._console.print()
        except KeyboardInterrupt:
            self._console.print()
            raise

    def _next_line(self) -> str:
        if not self._typed_ahead:
            return input("> ")
        self._say(f"> {self._typed_ahead[0]}", "")
        return self._typed_ahead.popleft()

    def _show(self, events: Iterable[StreamEvent]) -> None:
        with _without_echo():
            show_turn(self._console, events)

    @contextmanager
    def _errors_shown(self) -> Iterator[None]:
        try:
            yield
        except TarryError as error:
            self._say(str(error), "red")

    def _say(self, text: str, style: str) -> None:
        self._console.print(Text(printable(text), style), soft_wrap=True)

    def _offer_approvals(self) -> None:
        while approval := self._next_approval():
            self._asked.add(approval.id)
            decision, reason = self._ask_person(approval)
            commands = f"`tarry approve {approval.id}` or `tarry deny {approval.id}`"
            if decision is None:
                self._say(f"It waits for {commands}.", "dim")
                continue
            with self._errors_shown():
                try:
                    events = self._turns.decide(approval, decision, reason)
                except ForbiddenError as error:
                    self._say(str(error), "red")
                    self._say(f"It waits for an approver to run {commands}.", "yellow")
                else:
                    self._show(events)

    def _next_approval(self) -> Approval | None:
        for each in self._client.call("approval.list")["approvals"]:
            is_open = each["state"] == "pending" and each["id"] not in self._asked
            if is_open and each["agent"] == self._address:
                return converter.structure(each, Approval)
        return None

    def _ask_person(self, approval: Approval) -> tuple[Decision | None, str]:
        """The decision, or None for later, and its reason."""
        self._say(f"Approval needed: {call_text(approval)}", "bold yellow")
        if approval.why:
            self._say(f"It needs a person because {approval.why}.", "yellow")
        self._say(f"Its id is {approval.id}.", "dim")
        self._typed_ahead.extend(_take_typed_lines())  # What was typed ahead is no consent.
        while answer := input("Run it? y, n [reason], or Enter for later: ").strip():
            word, _, reason = answer.partition(" ")
            if decision := _DECISIONS.get(word.lower().rstrip(",")):
                return decision, reason.strip()
            self._say("That was not sent. To write to the agent, first press Enter.", "yellow")
        return None, ""
