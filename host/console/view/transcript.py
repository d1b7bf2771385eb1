"""The selected address's history, with the answer that is streaming in."""

import time
from collections.abc import Iterator, Mapping

import attrs
from rich.panel import Panel
from rich.text import Text

from tarry.console.state import ENTRY_CHARS, Prompt, State
from tarry.console.view import parts
from tarry.console.view.parts import plain
from tarry.messages import json
from tarry.messages.history import Entry
from tarry.messages.status import AddressStatus
from tarry.messages.writes import agent_of
from tarry.printing import count

_NAME_COLUMNS = 12
_TIMES_FROM_COLUMNS = 70
_RESULT_LINES = 6
_LATE_SECONDS = 1.0
_DAY_SECONDS = 86_400


@attrs.frozen
class Speech:
    """What one speaker said, and how it is drawn in the transcript."""

    name: str
    mark: str
    colour: str
    text: str
    style: str = ""
    tag: str = ""
    when: str = ""
    most_lines: int | None = None

    def lines(self, width: int) -> list[Text]:
        gutter = Text()
        if width >= _TIMES_FROM_COLUMNS:
            gutter.append(f"{self.when:9}", "dim")
        name = parts.fit(plain(self.name), _NAME_COLUMNS, right=True)
        gutter.append(f"{name} {self.mark} ", self.colour)
        indent = " " * gutter.cell_len
        width -= len(indent)
        rows = parts.wrap(self.text.strip(), width)
        body = [Text(row, self.style) for row in rows[: self.most_lines]]
        tag = self.tag or (f"+{len(rows) - len(body)} lines" if len(rows) > len(body) else "")
        if tag:
            if body[-1].cell_len + len(tag) >= width:
                body.append(Text())
            label = Text(tag, "italic yellow")
            label.truncate(max(1, width - 2), overflow="ellipsis")
            body[-1] = parts.spread(body[-1], label, width)
        return [Text.assemble(indent if index else gutter, row) for index, row in enumerate(body)]


def _speeches(entry: Entry, agent: str, tools: Mapping[str, str], now: float) -> Iterator[Speech]:
    message, text = entry.message, entry.text
    clock = "%H:%M:%S" if now - entry.at < _DAY_SECONDS else "%b %d"
    when = time.strftime(clock, time.localtime(entry.at))
    if message.role == "user":
        tags = ["coalesced"] if entry.coalesced else []
        if entry.late_seconds >= _LATE_SECONDS:
            tags.append(f"waited {parts.age(entry.late_seconds)}")
        tags.append(f"via {plain(message.source)}")  # It comes last, as a long one is cut.
        name = message.sender or message.source.partition(":")[2] or message.source
        mark, colour = ("≈", "yellow") if entry.coalesced else ("›", "green")
        yield Speech(name, mark, colour, text, tag=", ".join(tags), when=when)
    elif message.role == "tool":
        name = tools.get(message.call_id or "", "tool")
        mark, colour = ("✗", "red") if message.is_error else ("←", "cyan")
        yield Speech(name, mark, colour, text, "dim", when=when, most_lines=_RESULT_LINES)
    elif message.role == "assistant":
        if message.sender:
            yield Speech(message.sender, "◇", "blue", text, tag="said by a person", when=when)
        elif text:
            yield Speech(agent, "◆", "magenta", text, when=when)
        for call in message.calls:
            arguments = json.lenient_dumps(call.arguments, ensure_ascii=False)[:ENTRY_CHARS]
            text = f"{call.name} {arguments}"
            yield Speech(agent, "→", "magenta", text, "cyan", when=when, most_lines=_RESULT_LINES)
    else:
        yield Speech(message.role, "·", "dim", text, "italic", when=when, most_lines=_RESULT_LINES)


def _waiting(row: AddressStatus) -> Iterator[Speech]:
    """What the history does not show yet, and the whole of why."""
    places = ((row.queued, "queued on disk"), (row.held, "held in memory only"))
    facts = [f"{count(number, 'write')} {place}" for number, place in places if number]
    if text := ": ".join(filter(None, (", ".join(facts), row.why))):
        yield Speech(row.state if row.why else "next", "◌", "yellow", text, "yellow")


def _newest_first(state: State) -> Iterator[Speech]:
    transcript = state.transcript
    agent = agent_of(transcript.address)
    if transcript.problem and not state.lost:
        yield Speech("", "✗", "red", transcript.problem, "red")
    for row in state.rows:
        if isinstance(row, AddressStatus) and row.address == transcript.address:
            yield from _waiting(row)
    if transcript.streaming:
        yield Speech(agent, "◆", "magenta", transcript.streaming[-ENTRY_CHARS:] + "▌")
    tools = {call.id: call.name for entry in transcript.entries for call in entry.message.calls}
    shows_seqs = isinstance(state.dialog, Prompt) and state.dialog.shows_seqs
    for entry in reversed(transcript.entries):
        for speech in reversed(list(_speeches(entry, agent, tools, state.now))):
            tags = [f"#{entry.seq}"] if shows_seqs else []
            if entry.seq in transcript.hidden:
                speech = attrs.evolve(speech, colour="dim", style="dim strike")
                tags.append("hidden")
            yield attrs.evolve(speech, tag=", ".join(filter(None, (*tags, speech.tag))))


def transcript(state: State, width: int, height: int) -> Panel:
    width, room = width - parts.BORDER_COLUMNS, height - parts.BORDER_LINES
    scroll = 0 if state.front else state.scroll
    lines: list[Text] = []
    for speech in _newest_first(state):
        lines[:0] = speech.lines(width)
        if len(lines) >= room + scroll:
            break
    if not state.front:
        scroll = state.scroll = min(scroll, max(0, len(lines) - room))
    lines = lines[: len(lines) - scroll][-room:]
    if not lines and state.transcript.address:
        lines = [Text("Nothing here yet. Press enter to send a message.", "dim")]
    title = Text(plain(state.transcript.address) or "Transcript", "blue")
    if state.is_paused(state.transcript.address):
        title.append(" paused", "bold yellow")
    return parts.box(title, lines, f"{count(scroll, 'line')} below" if scroll else "")
