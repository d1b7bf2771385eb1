"""Checking what senders give, and making writes of it. Every source comes through here."""

import difflib
import hashlib
import re
from collections.abc import Sequence
from itertools import count
from typing import Any

from tarry.actors.host_mode.gate import Gate
from tarry.actors.platform import Platform
from tarry.actors.tracer import Tracer
from tarry.messages import json, limits
from tarry.messages.codec import to_json
from tarry.messages.config import AgentConfig, Config
from tarry.messages.config.wake import WakePolicy, choose_wake
from tarry.messages.errors import (
    ConfigError,
    HostStoppedError,
    InvalidInputError,
    TooLargeError,
    UnknownAgentError,
)
from tarry.messages.history import Block, Channel, Message, Text, check_content
from tarry.messages.output import turn_key
from tarry.messages.text import clean
from tarry.messages.writes import AT_ONCE, URGENT, Coalesce, Draft, Keyed, Write

_TRIGGER_CHARS = 64


def _check_name(what: str, value: object, most: int) -> None:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise InvalidInputError(f"{what} must be text, not empty and without control characters")
    if len(value) > most:
        raise InvalidInputError(f"{what} has {len(value)} characters, and the limit is {most}")


def _label(what: str, value: object, most: int) -> str:
    if not isinstance(value, str) or len(value) > most:
        raise InvalidInputError(f"{what} must be text of up to {most} characters")
    return clean(value)


def _tags(tags: Sequence[str]) -> tuple[str, ...]:
    if isinstance(tags, str) or len(tags) > limits.TAGS:
        raise InvalidInputError(f"tags must be a list of up to {limits.TAGS} strings")
    return tuple(_label("a tag", tag, limits.TAG_CHARS) for tag in tags)


def subject_name(*identity: str) -> str:
    """One string for a subject's source, scope and key, which holds no control codes."""
    return json.dumps([clean(part) for part in identity]).decode()


def _keyed(coalesce: Coalesce, source: str, *, empty: bool) -> Keyed:
    key = coalesce.key
    if not isinstance(key, str) or not 1 <= len(clean(key).encode()) <= limits.KEY_BYTES:
        raise InvalidInputError(f"coalesce.key must be text of 1 to {limits.KEY_BYTES} bytes")
    if coalesce.retract and coalesce.initial:
        raise InvalidInputError("coalesce cannot have both retract and initial")
    # Subjects are never forgotten, so a key that the store has not seen is new.
    return Keyed(subject_name(source, key), coalesce.retract, not coalesce.retract, empty)


def _content(draft: Draft) -> tuple[Block, ...]:
    """The draft's blocks, without blank text, which providers reject."""
    if draft.content is None:
        if draft.text is not None and not isinstance(draft.text, str):
            raise InvalidInputError("text must be a string")
        return (Text(draft.text),) if draft.text and not draft.text.isspace() else ()
    if draft.text is not None:
        raise InvalidInputError("give text or content, not both")
    check_content(draft.content)
    return tuple(b for b in draft.content if not isinstance(b, Text) or b.text.strip())


def _output_schema(draft: Draft, agent: AgentConfig) -> dict[str, Any]:
    from tarry.actors.output_schemas import checked_schema

    if draft.wake is False:
        raise InvalidInputError(
            "a message with an output schema needs a turn, so wake must be true"
        )
    return checked_schema(draft.output_schema, agent.context_tokens)


class Intake:
    """Checks addresses and messages, chooses each write's wake, and hands out this run's ids."""

    def __init__(
        self, config: Config, platform: Platform, gate: Gate, tracer: Tracer | None = None
    ) -> None:
        self._agents = config.agents
        self._now = platform.now
        self._gate = gate
        self._tracer = tracer
        self._run_id = platform.run_id
        self._numbers = count(1)

    def new_id(self) -> str:
        """An id that no host has made before."""
        return f"{self._run_id}{next(self._numbers):06x}"

    def new_short_id(self) -> str:
        """A new id that people can type."""
        return hashlib.sha256(self.new_id().encode()).hexdigest()[:16]

    def agent(self, address: str) -> AgentConfig:
        """Check an address, and return the config of its agent."""
        _check_name("the address", address, limits.ADDRESS_CHARS)
        name, colon, key = address.partition(":")
        if name not in self._agents:
            near = difflib.get_close_matches(name, self._agents, 1)
            known = ", ".join(self._agents) or "none"
            hint = f"Did you mean {near[0]!r}?" if near else f"The agents are: {known}."
            raise UnknownAgentError(f"There is no agent {name!r}. {hint}")
        if colon and not key:
            raise InvalidInputError(f"the address {address!r} has nothing after its colon")
        return self._agents[name]

    def check_trigger(self, table: str, name: str, address: str) -> None:
        """A webhook's or a schedule's name goes into write ids, and its `agent` is an address."""
        if not re.fullmatch(rf"[\w. -]{{1,{_TRIGGER_CHARS}}}", name):
            rule = f"up to {_TRIGGER_CHARS} letters, digits, spaces, dots, hyphens and underscores"
            raise ConfigError(f"{table}: the name {name!r} must be made of {rule}")
        try:
            self.agent(address)
        except InvalidInputError as error:
            raise ConfigError(f"{table}.{name}.agent: {error}") from None

    def check_write_id(self, address: str, write_id: str) -> None:
        self.agent(address)
        _check_name("id", write_id, limits.ID_CHARS)

    def channel(self, server: str, channel_id: str) -> Channel:
        _check_name("the channel", channel_id, limits.ID_CHARS)
        return Channel(server, channel_id)

    def check_open(self) -> None:
        if self._gate.stopping:
            raise HostStoppedError("The host is stopping, and has not taken the write.")

    def from_draft(
        self,
        address: str,
        draft: Draft,
        *,
        source: str = "api",
        channel: Channel | None = None,
        keep: bool = False,
        id_prefix: str = "",
    ) -> Write:
        content = _content(draft)
        keyed = _keyed(draft.coalesce, source, empty=not content) if draft.coalesce else None
        if not content and not (keyed and keyed.retract):
            raise InvalidInputError("the message is empty: give text or content")
        sender = draft.sender and _label("sender", draft.sender, limits.SENDER_CHARS)
        tags = _tags(draft.tags) if draft.tags else ()
        schema = None if draft.output_schema is None else _output_schema(draft, self.agent(address))
        message = Message("user", content, sender, source, tags, channel, output_schema=schema)
        return self.write(
            address,
            message,
            id=draft.id,
            wake=True if schema is not None and draft.wake is None else draft.wake,
            urgent=draft.urgent,
            keyed=keyed,
            keep=keep,
            id_prefix=id_prefix,
        )

    def write(
        self,
        address: str,
        message: Message,
        *,
        id: str | None = None,
        wake: bool | None = None,
        urgent: bool = False,
        policy: WakePolicy = "always",
        keyed: Keyed | None = None,
        keep: bool = False,
        id_prefix: str = "",
    ) -> Write:
        """`wake` overrides the rules. The source's `policy` comes before the agent's own.

        If no disk takes the write, it is held in memory only if `keep` is set or if the sender's
        retry could not double it. A write with no `id` gets a new one that starts with `id_prefix`.
        """
        agent = self.agent(address)
        if id is not None:
            _check_name("id", id, limits.ID_CHARS)
        keep = keep or id is not None or bool(keyed and keyed.retract)
        id = id or id_prefix + self.new_id()
        body = to_json(self._tracer.stamp(message) if self._tracer else message)
        if len(body) > limits.WRITE_BYTES:
            limit = limits.WRITE_BYTES
            raise TooLargeError(f"the message has {len(body)} bytes, and the limit is {limit}")
        if urgent is not False and urgent is not True:
            raise InvalidInputError(f"urgent must be true or false, not {urgent!r}")
        if urgent and (wake is None or isinstance(wake, bool)):
            when = None if wake is False else URGENT
        elif wake is None:
            when = choose_wake(message, policy, agent.wake)
        elif isinstance(wake, bool):
            when = AT_ONCE if wake else None
        else:
            raise InvalidInputError(f"wake must be true or false, not {wake!r}")
        channel_key = turn_key(message, id)
        size = len(body) + len(id)
        return Write(
            address,
            id,
            self._now(),
            body.decode(),
            size,
            when,
            keyed,
            channel_key,
            keep,
            is_urgent=urgent,
            origins=message.all_origins,
        )
