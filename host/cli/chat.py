"""`tarry chat` at a terminal: streamed Markdown, tool calls, and approvals to decide."""

import sys
import termios
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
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
from tarry.messages.errors import TarryError
from tarry.messages.history import Reply
from tarry.messages.stream import StreamEvent, TextDelta, TextVoid, ToolEnded, ToolStarted
from tarry.messages.text import printable
from tarry.messages.work import Approval
from tarry.printing import say
from tarry.remote import BlockingHost

Fields = dict[str, Any]
Decision = Literal["approve", "deny"]

# With HTML on, rich would leave out whatever a model writes between angle brackets.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_POLL_SECONDS = 0.2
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


def show_turn(console: Console, events: Iterable[StreamEvent]) -> None:
    growing = ModelText(is_growing=True)

    def finish_text(text: str) -> None:
        growing.text = ""
        if text.strip():
            console.print(ModelText(text))

    def show_line(text: str, style: str) -> None:
        line = Text(printable(" ".join(text[:1_000].split())), style)
        console.print(line, no_wrap=True, overflow="ellipsis")

    with Live(growing, console=console, transient=True, refresh_per_second=10):
        for event in events:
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


@attrs.frozen
class StreamedTurns:
    """The turns of a host of this version."""

    _host: BlockingHost

    def stream(self, address: str, text: str) -> Iterator[StreamEvent]:
        return self._host.stream(address, text)

    def decide(self, approval: Approval, decision: Decision, reason: str) -> Iterator[StreamEvent]:
        """The decision reaches the agent as a write, and this gives the turn that reads it."""
        decided = self._host.features.approvals.decide(approval.id, decision, reason or None)
        return self._host.follow(approval.agent, f"approval:{approval.id}:{decided.state}")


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

    def run(self) -> None:
        with suppress(EOFError):
            self._offer_approvals()
            while True:
                if (text := input("> ")).strip():
                    with self._errors_shown():
                        show_turn(self._console, self._turns.stream(self._address, text))
                        self._offer_approvals()
        self._console.print()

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
            if decision is None:
                self._say(f"It waits for `tarry approve {approval.id}` or `tarry deny`.", "dim")
                continue
            with self._errors_shown():
                show_turn(self._console, self._turns.decide(approval, decision, reason))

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
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed ahead is no consent.
        while answer := input("Run it? y, n [reason], or Enter for later: ").strip():
            word, _, reason = answer.partition(" ")
            if decision := _DECISIONS.get(word.lower().rstrip(",")):
                return decision, reason.strip()
        return None, ""
