"""What people do in a chat besides talking: deciding approvals, stopping a turn, asking for status.

Each goes through the host's command table, with a grant for that one person at that one address. So
it is checked and recorded as a token's command would be.
"""

import glob
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import attrs

from tarry.chats.adapter import Adapter, ChatError, Person, Pressed, Said
from tarry.chats.names import Names
from tarry.chats.people import is_listed
from tarry.messages.access import Right
from tarry.messages.errors import ConflictError, NotFoundError
from tarry.messages.status import Status
from tarry.plugin import Caller, CommandTable, Grant, Reader
from tarry.store import approvals, tasks

logger = logging.getLogger("tarry.chats")

Control = Literal["stop", "status"]

# Slack and Matrix clients keep a leading slash for themselves, so `!` does as well.
_CONTROL = re.compile(r"(?P<mention>@\S+\s+|\S+:\s+)?[!/](?P<word>stop|status)(@\w+)?", re.I)
_DOING = {"thinking": "thinking", "tools": "running tools", "idle": "idle"}


def control_in(said: Said) -> Control | None:
    """The control that a message is, alone or after a mention of the bot."""
    found = _CONTROL.fullmatch(said.text.strip())
    if not found or said.files or (found["mention"] and not said.mentions_us):
        return None
    return "stop" if found["word"].lower() == "stop" else "status"


@attrs.frozen
class Controls:
    """Carries out the controls and presses of one chat."""

    _names: Names
    _approvers: Sequence[str]
    _adapter: Adapter
    _commands: CommandTable
    _reader: Reader

    async def run(self, control: Control, person: Person, address: str) -> str:
        """Gives what to answer."""
        try:
            if control == "stop":
                stopped = await self._call(
                    "agent.cancel", person, "manage", address, address=address
                )
                return "Stopped." if stopped else "Nothing was running here."
            return _status_text(await self._call("host.status", person, "read", address))
        except NotFoundError:
            return "The agent of this conversation is not in the config."

    async def press(self, pressed: Pressed, approval_id: str) -> None:
        answer = await self._decide(pressed, approval_id)
        with suppress(ChatError):  # The request itself will show the outcome.
            await self._adapter.answer_press(pressed, answer)

    async def _decide(self, pressed: Pressed, id: str) -> str:
        if not is_listed(pressed.person, self._approvers):
            logger.info("chats.%s.approvers does not have %r", self._names.chat, pressed.person.id)
            return "Only an approver can decide this."
        record = await self._reader.read(approvals.find, id) if id.isprintable() else None
        channel = record and record.channel
        if record and not channel:  # A task's child asks where its first delegator was asked.
            lineage = await self._reader.read(tasks.lineage, record.approval.agent)
            channel = lineage[-1].terms.channel if lineage else None
        if not record or not channel or (channel.server, channel.id) != self._place(pressed):
            return "No such request was made here."
        fields = {"id": id, "decision": pressed.decision}
        try:
            approval = await self._call(
                "approval.decide", pressed.person, "approve", record.approval.agent, **fields
            )
        except (ConflictError, NotFoundError) as error:
            return str(error)
        return f"{approval.state.title()}."

    def _place(self, pressed: Pressed) -> tuple[str, str]:
        return self._names.source, pressed.room

    async def _call(
        self, name: str, person: Person, right: Right, at: str, /, **fields: str
    ) -> Any:
        grant = Grant.of(person.label, self._names.source, [right], [glob.escape(at)])
        return await self._commands.find(name).run(fields, Caller(grant=grant))


def _status_text(status: Status) -> str:
    """The reason for a wait may quote a provider, so the chat is not told it."""
    mode = " The host is paused for maintenance." if status.host_mode.quiesced else ""
    if not status.addresses:
        return f"I am idle here.{mode}"
    here = status.addresses[0]
    doing = _DOING.get(here.state, "waiting")
    tools = f" ({here.step})" if here.state == "tools" else ""
    since = "" if here.state == "idle" else f", and have been for {here.step_age_seconds:.0f} s"
    unread = f" Unread messages: {here.queued}." if here.queued else ""
    return f"I am {doing}{tools} here{since}.{unread}{mode}"
