"""All that the console knows. The view is a function of this and the terminal's size."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Literal

import attrs

from tarry.messages.history import Block, Document, Entry, Message, Text, ToolCall
from tarry.messages.status import AddressStatus, Status
from tarry.messages.transfer import ListedAddress
from tarry.messages.work import Approval
from tarry.messages.writes import agent_of

ENTRIES = 100  # The console keeps this many entries of the selected history.
ENTRY_CHARS = 4_000
_LOG_LINES = 1_000
_SAMPLES = 200
_SAMPLE_SECONDS = 0.45
_BUSY_PER_SECOND = 100


class Pulse:
    """Rates over time, from the differences of the host's counters."""

    def __init__(self) -> None:
        self.writes: deque[float] = deque(maxlen=_SAMPLES)
        self.turns: deque[float] = deque(maxlen=_SAMPLES)
        self.commit_ms: deque[float] = deque(maxlen=_SAMPLES)
        self._last: Status | None = None

    @property
    def busy(self) -> bool:
        return bool(self.writes) and self.writes[-1] + self.turns[-1] > _BUSY_PER_SECOND

    def sample(self, status: Status) -> None:
        last = self._last or status
        old, new = last.counters, status.counters
        seconds = status.uptime_seconds - last.uptime_seconds
        changes = [a - b for a, b in zip(attrs.astuple(new), attrs.astuple(old), strict=True)]
        if last is status or min(seconds, *changes) < 0:  # A restarted host counts from zero.
            self._last = status
        elif seconds >= _SAMPLE_SECONDS:
            self._last = status
            self.writes.append((new.writes - old.writes) / seconds)
            self.turns.append((new.turns - old.turns) / seconds)
            spent = new.commit_seconds - old.commit_seconds
            self.commit_ms.append(1000 * spent / max(1, new.commits - old.commits))


def _label(block: Block) -> str:
    if isinstance(block, Document) and block.name:
        return f"[document {block.name}]"
    return f"[{type(block).__name__.lower()}]"


def _excerpt(entry: Entry) -> Entry:
    """Keep what the screen can show of an entry, which may hold megabytes."""
    message = entry.message
    kept = (Text, ToolCall)
    parts = [message.text] if message.text.strip() else []
    parts += [_label(block) for block in message.content if not isinstance(block, kept)]
    text = " ".join(parts)
    if len(text) > ENTRY_CHARS:
        text = f"{text[:ENTRY_CHARS]}… ({len(text) - ENTRY_CHARS:,} more characters)"
    return attrs.evolve(entry, message=attrs.evolve(message, content=(Text(text), *message.calls)))


@attrs.define
class Transcript:
    """The end of one history, and the answer that is streaming in after it."""

    address: str = ""
    entries: list[Entry] = attrs.Factory(list)
    streaming: str = ""
    problem: str = ""  # This says why the history could not be read.
    hidden: frozenset[int] = frozenset()  # The model no longer sees the entries with these seqs.

    @property
    def settled(self) -> int:
        """Entries up to this seq never change. A write after it may yet be replaced."""
        return next((entry.seq for entry in reversed(self.entries) if not entry.write_id), 0)

    def extend(self, page: Sequence[Entry]) -> None:
        """Take in the newest page of what follows `settled`."""
        settled = self.settled
        kept = [entry for entry in self.entries if entry.seq <= settled]
        self.entries = [*kept, *map(_excerpt, page)][-ENTRIES:]
        self.problem = ""
        for entry in page:
            self._end_stream(entry.message)

    def _end_stream(self, message: Message) -> None:
        if message.role == "assistant" and message.text:
            _, found, rest = self.streaming.partition(message.text)
            self.streaming = rest if found else ""


@attrs.define
class Prompt:
    """A line that is being typed. The cursor is between `before` and `after`."""

    label: str
    accept: Callable[[str], None]
    before: str = ""
    after: str = ""
    shows_seqs: bool = False  # While it is open, the transcript numbers its entries.

    @property
    def text(self) -> str:
        return self.before + self.after


@attrs.frozen
class Question:
    """A box that asks before an action. `accept` is called if the user agrees."""

    title: str
    text: str
    accept: Callable[[], None]


@attrs.frozen
class Refusal:
    """Why the host refused an action, and the commands that are the ways out."""

    text: str
    commands: tuple[str, ...] = ()


def _urgency(row: AddressStatus) -> tuple[int, bool, bool, int, str]:
    """Rows that are equally urgent go by name, so that they do not keep trading places."""
    return -row.held, row.state != "failed", row.state == "idle", -row.queued, row.address


Page = Literal["main", "details", "log", "help"]


@attrs.define
class State:
    """Owns what the host last reported, and what the user has selected or is typing."""

    now: float = 0.0  # The date is in seconds since the epoch.
    status: Status | None = None
    lost: str = ""  # This says why the host does not answer, while `status` is its last answer.
    approvals: Sequence[Approval] = ()
    pulse: Pulse = attrs.Factory(Pulse)
    transcript: Transcript = attrs.Factory(Transcript)
    # The log has what this process printed.
    log: deque[str] = attrs.Factory(lambda: deque(maxlen=_LOG_LINES))
    caption: str = ""
    page: Page = "main"
    scroll: int = 0  # Whatever is in front is scrolled by this many lines.
    dialog: Prompt | Question | None = None
    refusal: Refusal | None = None  # A refusal stays until the next action, or escape.
    note: str = ""  # The note says what became of the last action.
    chosen: str = ""  # This is the id of the approval that the keys decide.
    prefix: str | None = None  # The user has asked for the addresses that start with this.
    found: Sequence[ListedAddress] = ()  # These are the first of them, sleeping ones too.
    selected: ListedAddress | None = None  # This is what the list says of the selected address.

    def listed(self, address: str) -> ListedAddress | None:
        known = (self.selected, *self.found)
        return next((each for each in known if each and each.address == address), None)

    def is_paused(self, address: str) -> bool:
        listed = self.listed(address)
        return listed is not None and listed.paused

    def report(self, status: Status) -> None:
        self.status, self.lost = status, ""
        self.pulse.sample(status)
        self.transcript.address = self.transcript.address or next(iter(self.names), "")

    @property
    def front(self) -> Question | Refusal | None:
        """What is in a box of its own, and takes the scrolling."""
        return self.dialog if isinstance(self.dialog, Question) else self.refusal

    @property
    def approval(self) -> Approval | None:
        """The approval that the keys decide."""
        chosen = [approval for approval in self.approvals if approval.id == self.chosen]
        return next(iter(chosen or self.approvals), None)

    @property
    def rows(self) -> list[AddressStatus | str]:
        """The busiest addresses. Then, by name alone, the selected one and the quiet agents.

        After a search, the rows are the addresses that it has found.
        """
        if self.status is None:
            return []
        listed = {row.address for row in self.status.addresses}
        active = set(map(agent_of, listed))
        names = [self.transcript.address, *(a for a in self.status.agents if a not in active)]
        if self.prefix is not None:
            by_name = {row.address: row for row in self.status.addresses}
            found = {self.transcript.address, *(each.address for each in self.found)}
            return [by_name.get(name, name) for name in sorted(found) if name]
        rest = sorted({name for name in names if name and name not in listed})
        return [*sorted(self.status.addresses, key=_urgency), *rest]

    @property
    def names(self) -> list[str]:
        return [row if isinstance(row, str) else row.address for row in self.rows]
