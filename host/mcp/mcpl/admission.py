"""Turns a server's events into writes, and the receipts of those writes into the server's answer.

An event makes one write for each agent that lists the server.
"""

from collections.abc import Callable, Sequence
from typing import Any

import attrs
from msgspec import UNSET

from tarry.mcp import rpc
from tarry.mcp.content import content_of
from tarry.mcp.log import ServerLog
from tarry.mcp.mcpl import schemas
from tarry.mcp.mcpl.channels import Channels
from tarry.mcp.mcpl.identity import EventIds
from tarry.mcp.mcpl.origin import Origin, closed_channel_note, read_origin
from tarry.mcp.mcpl.policy import Policy, log_refusal
from tarry.mcp.rpc import Json, RpcError
from tarry.messages import limits
from tarry.messages.codec import to_plain
from tarry.messages.errors import InvalidInputError, NotDurableError
from tarry.messages.history import Channel, Message
from tarry.messages.writes import Coalesced, Keyed, Notice, Receipt, Write
from tarry.plugin import Intake, subject_name

# If an event has different outcomes at different agents, the server is told the earliest here.
_OUTCOME_ORDER = ("noted", "consumed", "appended", "replaced", "first", "retracted")
_REFUSAL_REASONS = {
    rpc.CHANNEL_NOT_PERMITTED: "channel_not_permitted",
    rpc.UNKNOWN_CHANNEL: "unknown_channel",
    rpc.INVALID_PARAMS: "invalid_message",
}
_NO_ROUTE = (
    "a push that addresses the agent gives no route, so its reply goes to no channel. A route "
    "needs origin.mcplChannelId, a channel that is registered and permitted, and channels.publish"
)


@attrs.frozen
class Admitted:
    """A request that has passed its checks. `make_result` takes the receipts of its writes."""

    writes: Sequence[Write]
    make_result: Callable[[Sequence[Receipt]], Json]


def _accepted(receipts: Sequence[Receipt]) -> Json:
    """Make the answer to one event. Raises `RpcError` unless all its writes are on disk."""
    for receipt in receipts:
        if not receipt.durable:
            raise RpcError(rpc.UNAVAILABLE, str(NotDurableError(receipt)), reason="not_durable")
    answers = [receipt.coalesce for receipt in receipts if receipt.coalesce]
    if not answers:
        return {"accepted": True}
    outcome = min([answer.outcome for answer in answers], key=_OUTCOME_ORDER.index)
    prior_ids = {answer.prior_event_id for answer in answers}
    merged = Coalesced(outcome, prior_ids.pop() if len(prior_ids) == 1 else None)
    return {"accepted": True, "coalesce": to_plain(merged)}


def _refused(error: RpcError) -> Json:
    """Make the answer to one refused message. Any other error fails the whole request."""
    if error.number not in _REFUSAL_REASONS:
        raise error
    is_about_coalesce = str(error.data.get("field")).startswith("coalesce")
    return {
        "accepted": False,
        "reason": "coalesce_invalid" if is_about_coalesce else _REFUSAL_REASONS[error.number],
    }


@attrs.frozen
class Admission:
    """Checks one server's events against its policy, and makes writes of them."""

    intake: Intake
    run_id: str
    server: str
    agents: Sequence[str]
    identity: EventIds
    channels: Channels
    log: ServerLog

    def require_authority(self, policy: Policy, feature_set: str, channel_id: str | None) -> None:
        """Refuse a push that the policy forbids. A deferred push is checked again at its render."""
        policy.require_push(feature_set)
        if channel_id:
            policy.require("channels.incoming", rpc.CHANNEL_NOT_PERMITTED)
            self.channels.require(policy, channel_id)

    def push(self, policy: Policy, params: Any) -> Admitted:
        """Admit the params of `push/event`, or raise `RpcError`."""
        policy.require("pushEvents")
        push = schemas.read(params, schemas.Push)
        content, keyed, tags = push.payload.content, None, schemas.expand_tags(push.tags)
        origin = read_origin(push.origin, tags, self.server, self.channels, policy)
        route = origin.channel
        if push.coalesce is None:
            policy.require_push(push.feature_set)
            write_id = self.identity.plain_write_id(push.event_id, content, push.timestamp)
        else:
            coalesce = schemas.read_coalesce(push.coalesce, policy.config.coalescing, pushed=True)
            self.require_authority(policy, push.feature_set, coalesce.channel_id or None)
            scope = Channel(self.server, coalesce.channel_id) if coalesce.channel_id else None
            write_id = self.identity.keyed_write_id(push.event_id)
            keyed = self._keyed(policy, coalesce, push.event_id, scope, push.feature_set)
            if coalesce.deferred:
                keyed = self._deferred(keyed, push, coalesce)
            if route:
                keyed = attrs.evolve(keyed, target=route if route.message_id else None)
            elif scope:
                origin = attrs.evolve(origin, channel=scope)
            elif "chat:edited" in tags:
                # An edit may replace an unread question, so it takes over that question's route.
                keyed = attrs.evolve(keyed, target=Channel(self.server, ""))
        note = None
        if "chat:addressed" in tags:
            if route and route.id not in self.channels.open:
                note = closed_channel_note(policy, self.channels.registered[route.id])
            elif not origin.channel and not (keyed and keyed.target):
                self.log.warn_once(_NO_ROUTE)
        writes = self._writes(policy, write_id, content, origin, tags=tags, keyed=keyed, note=note)
        return Admitted(writes, _accepted)

    def incoming(self, policy: Policy, params: Any) -> Admitted:
        """Admit the params of `channels/incoming`. A bad message does not stop the others."""
        policy.require("channels.incoming")
        writes: list[Write] = []
        # Each message has its id, and either its refusal or the place of its writes in `writes`.
        verdicts: list[tuple[Any, Json | slice]] = []
        for message in schemas.read(params, schemas.IncomingBatch).messages:
            message_id = message.get("messageId") if isinstance(message, dict) else None
            try:
                start = len(writes)
                writes += self._message(policy, schemas.read(message, schemas.IncomingMessage))
                verdicts.append((message_id, slice(start, len(writes))))
            except RpcError as error:
                verdicts.append((message_id, _refused(error)))
                log_refusal(self.log, error)

        def make_result(receipts: Sequence[Receipt]) -> Json:
            results = []
            for message_id, verdict in verdicts:
                answer = _accepted(receipts[verdict]) if isinstance(verdict, slice) else verdict
                results.append({"messageId": message_id, **answer})
            return {"results": results}

        return Admitted(writes, make_result)

    def _message(self, policy: Policy, message: schemas.IncomingMessage) -> list[Write]:
        self.channels.require(policy, message.channel_id)
        channel = Channel(self.server, message.channel_id, message.message_id, message.thread_id)
        content, keyed = message.content, None
        if message.coalesce is None:
            event_id = message.event_id or f"{message.channel_id}/{message.message_id}"
            write_id = self.identity.plain_write_id(event_id, content, message.timestamp)
        elif message.event_id:
            config = policy.config.coalescing
            coalesce = schemas.read_coalesce(message.coalesce, config, pushed=False)
            write_id = self.identity.keyed_write_id(message.event_id)
            keyed = self._keyed(policy, coalesce, message.event_id, channel)
        else:
            raise schemas.invalid("coalesce", "the message needs an eventId")
        author = message.author and (message.author.name or message.author.id)
        sender = str(author)[: limits.SENDER_CHARS] if author else None
        origin, tags = Origin(channel, sender), schemas.expand_tags(message.tags)
        return self._writes(policy, write_id, content, origin, tags=tags, keyed=keyed)

    def _keyed(
        self,
        policy: Policy,
        coalesce: schemas.CoalesceParams,
        event_id: str,
        channel: Channel | None,
        feature_set: str = "",
    ) -> Keyed:
        """Name the event's subject. A key counts within its channel, or else its feature set."""
        config = policy.config.coalescing
        scope = ("channel", channel.id) if channel else ("featureSet", feature_set)
        run = () if config.across_restarts else (self.run_id,)
        return Keyed(
            subject_name(self.identity.binding, *scope, coalesce.key, *run),
            coalesce.retract,
            coalesce.initial,
            event_id=event_id,
            target=channel,
            most_subjects=config.max_subjects,
            recipients=tuple(self.agents),
        )

    def _deferred(
        self, keyed: Keyed, push: schemas.Push, coalesce: schemas.CoalesceParams
    ) -> Keyed:
        """Add the notice of a deferred push, and what `render` will need to ask for its content."""
        subject = {"featureSet": push.feature_set, "key": coalesce.key}
        if coalesce.channel_id:
            subject["channelId"] = coalesce.channel_id
        data = None if coalesce.data is UNSET else coalesce.data
        context = {"server": self.server, "binding": self.identity.binding, "subject": subject}
        notice = Notice(push.event_id, push.timestamp, data)
        return attrs.evolve(keyed, notice=notice, context=context)

    def _writes(
        self,
        policy: Policy,
        write_id: str,
        blocks: Any,
        origin: Origin,
        *,
        tags: tuple[str, ...],
        keyed: Keyed | None,
        note: str | None = None,
    ) -> list[Write]:
        if not self.agents:
            raise RpcError(rpc.UNAVAILABLE, "no agent has this server in its servers")
        write, wake = self.intake.write, policy.config.wake
        try:
            content = content_of(blocks)
            if not content:
                if not (keyed and keyed.retract):
                    raise InvalidInputError("it is empty")
                keyed = attrs.evolve(keyed, empty=True)
            source, channel = f"server:{self.server}", origin.channel
            message_id = None if channel and channel.message_id else origin.message_id
            message = Message(
                "user",
                content,
                origin.sender,
                source,
                tags,
                channel,
                message_id=message_id,
                note=note,
            )
            return [write(to, message, id=write_id, policy=wake, keyed=keyed) for to in self.agents]
        except InvalidInputError as error:
            raise schemas.invalid("content", str(error)) from None
