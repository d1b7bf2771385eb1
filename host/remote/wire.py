"""The JSON forms of what the client sends, and the types of what it gets back."""

import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import attrs

from tarry.messages.actions import Action
from tarry.messages.codec import camel_case, converter, stored_entry, to_plain
from tarry.messages.conversations import Fork, Turns, ViewChange
from tarry.messages.erasure import Erased
from tarry.messages.history import Block, Entry, Reply, check_content
from tarry.messages.notes import Note
from tarry.messages.offloading import Job, Task
from tarry.messages.status import Alert, Event, HostMode, Status
from tarry.messages.stream import EVENT_NAMES, StreamEvent
from tarry.messages.transfer import Export, ListedAddress
from tarry.messages.turns import Settings
from tarry.messages.work import Approval, Undelivered, Upcoming
from tarry.messages.writes import Draft, Receipt
from tarry.store.spend_lists import Spend

Fields = dict[str, Any]


@attrs.frozen
class KnownCommand:
    """How to read one command's answer, and whether running it twice is as good as once."""

    result: Any = Any
    key: str | None = None  # JSON has the result under this key.
    is_repeatable: bool = False
    # This turns the result into the form that the codec reads.
    prepare: Callable[[Any], Any] | None = None

    def read(self, answer: Any) -> Any:
        value = answer[self.key] if self.key else answer
        return converter.structure(self.prepare(value) if self.prepare else value, self.result)


def _stored_change(change: Fields) -> Fields:
    last = change["lastVisible"]
    return {**change, "lastVisible": last and stored_entry(last)}


def _repeatable(result: Any, key: str | None = None) -> KnownCommand:
    return KnownCommand(result, key, is_repeatable=True)


_VIEW_CHANGE = KnownCommand(ViewChange, prepare=_stored_change)
# A command that is not listed gives its JSON, and is never repeated.
COMMANDS = {
    "action.list": _repeatable(list[Action], "actions"),
    "agent.cancel": KnownCommand(bool, "cancelled"),
    "agent.erase": KnownCommand(Erased),
    "agent.export": _repeatable(Export),
    "agent.fork": KnownCommand(Fork),
    "agent.get_settings": _repeatable(Settings),
    "agent.hidden": _repeatable(list[int], "seqs"),
    "agent.hide": _VIEW_CHANGE,
    "agent.history": KnownCommand(
        list[Entry], "entries", is_repeatable=True, prepare=lambda page: map(stored_entry, page)
    ),
    "agent.import": KnownCommand(int, "entries"),
    "agent.list": _repeatable(list[ListedAddress], "addresses"),
    "agent.nudge": KnownCommand(Turns),
    "agent.pause": _repeatable(Turns),
    "agent.redo": _VIEW_CHANGE,
    "agent.reset": KnownCommand(int, "through"),
    "agent.say": _repeatable(Reply),
    "agent.settings": _repeatable(Settings),
    "agent.undo": _VIEW_CHANGE,
    "agent.unpause": _repeatable(Turns),
    "approval.decide": _repeatable(Approval),
    "approval.get": _repeatable(Approval),
    "approval.list": _repeatable(list[Approval], "approvals"),
    "host.health": _repeatable(Any),
    "host.mode": _repeatable(HostMode),
    "host.quiesce": KnownCommand(HostMode),
    "host.resume": KnownCommand(HostMode),
    "host.status": _repeatable(Status),
    "job.cancel": KnownCommand(str, "cancelled"),
    "job.list": _repeatable(list[Job], "jobs"),
    "message.receipt": _repeatable(Receipt),
    "message.send": _repeatable(Receipt),
    "message.trace": _repeatable(Any),
    "note.delete": KnownCommand(bool, "deleted"),
    "note.list": _repeatable(list[Note], "notes"),
    "note.set": _repeatable(Note),
    "reply.discard": KnownCommand(bool, "discarded"),
    "reply.list": _repeatable(list[Undelivered], "replies"),
    "reply.resend": KnownCommand(int, "resent"),
    "reply.resend_all": KnownCommand(int, "resent"),
    "schedule.list": _repeatable(list[Upcoming], "schedules"),
    "spend.list": _repeatable(list[Spend], "spend"),
    "task.list": _repeatable(list[Task], "tasks"),
}
WRITING_COMMANDS = ("message.send", "agent.say")  # Their ids are what makes these repeatable.
_RENAMED = {("agent.hide", "first"): "from", ("agent.hide", "last"): "to"}
_STREAM_TYPES = {name: cls for cls, name in EVENT_NAMES.items()}
_EVENT_TYPES: dict[str, type] = {
    "turn:reply": Reply,
    "host:mode": HostMode,
    "ops:alert": Alert,
    **{f"approval:{each}": Approval for each in ("requested", "approved", "denied", "expired")},
}


def escape(name: str) -> str:
    """Make one part of a path. Dots are escaped too, or else `..` would be resolved."""
    return quote(name, safe="", errors="replace").replace(".", "%2E")


def command_body(name: str, parameters: dict[str, object]) -> Fields:
    body = {
        _RENAMED.get((name, key)) or camel_case(key): to_plain(value)
        for key, value in parameters.items()
    }
    if name in WRITING_COMMANDS and not body.get("id"):
        body["id"] = uuid.uuid4().hex
    return body


def message_body(draft: Draft) -> Fields:
    """The message always has an id, so that sending it again is the same write."""
    fields = attrs.asdict(draft, recurse=False)
    body = {camel_case(key): to_plain(value) for key, value in fields.items() if value is not None}
    if draft.content is not None and not isinstance(draft.content, str):
        check_content(draft.content)
        body["content"] = converter.unstructure(tuple(draft.content), tuple[Block, ...])
    body.setdefault("id", uuid.uuid4().hex)
    return body


def read_receipt(answer: Fields, draft: Draft) -> Receipt:
    """A write whose id the client made can be a duplicate only of the client's own first try."""
    receipt = converter.structure(answer, Receipt)
    is_own_repeat = receipt.duplicate and draft.id is None
    return attrs.evolve(receipt, duplicate=False) if is_own_repeat else receipt


def read_stream_event(name: str, data: Any) -> StreamEvent | None:
    """The receipt gives None, and so does an event that only a newer host knows."""
    cls = _STREAM_TYPES.get(name)
    return converter.structure(data, cls) if cls else None


def read_event(name: str, data: Any) -> Event:
    return Event(name, converter.structure(data, _EVENT_TYPES.get(name, Any)))
